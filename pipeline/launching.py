"""Running a TFX pipeline on this machine. Three things that TFX has no option for are each done by one function."""

import contextlib
import os
import time
from collections.abc import Iterator
from typing import Any
from unittest import mock

from apache_beam.options.pipeline_options import StandardOptions
from ml_metadata.proto import metadata_store_pb2 as pb
from tfx.orchestration.beam.beam_dag_runner import BeamDagRunner
from tfx.orchestration.local.local_dag_runner import LocalDagRunner
from tfx.orchestration.pipeline import Pipeline
from tfx.orchestration.portable import launcher

from offnorm.base import progress
from offnorm.data import parallel
from offnorm.pipeline.terminal import Terminal


def run(pipeline: Pipeline, runner: str, terminal: Terminal) -> None:
    """Run on the `local` or `beam` orchestrator, with one line for each component."""
    with _reporting_components(terminal), _beam_in_this_process():
        (BeamDagRunner if runner == "beam" else LocalDagRunner)().run(pipeline)


@contextlib.contextmanager
def working_in(folder: str) -> Iterator[None]:
    """Change the working directory for a while, so that a pipeline's root can be a relative path.

    ML Metadata stores each artifact's path as it gets it, and TFX has no base folder to resolve it against.
    With absolute paths, a moved run would train again, and a copied one would read the original's artifacts.
    """
    before = os.getcwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(before)


@contextlib.contextmanager
def _reporting_components(terminal: Terminal) -> Iterator[None]:
    """Say how each component ends, and raise a component's error as it was before Beam wrapped it.

    TFX's runners have no hook for either, but both start each component through `launcher.Launcher`.
    So a subclass stands in for it, and uses only its public constructor and `launch`.
    """
    failures: list[BaseException] = []

    class Reporting(launcher.Launcher):
        def __init__(self, pipeline_node: Any, mlmd_connection: Any, **others: Any) -> None:
            super().__init__(pipeline_node=pipeline_node, mlmd_connection=mlmd_connection, **others)
            self.component, self.metadata = pipeline_node.node_info.id, mlmd_connection

        def launch(self) -> Any:
            terminal.title, began = f"{self.component:<26}", time.monotonic()
            progress.advance("", 0, 1)
            try:
                result = super().launch()
            except BaseException as error:
                failures.append(error)
                raise
            with self.metadata as connection:
                (execution,) = connection.store.get_executions_by_id([result.execution_id])
            cached = execution.last_known_state == pb.Execution.CACHED
            progress.say(terminal.title + ("cached" if cached else f"done in {time.monotonic() - began:.1f} s"))
            return result

    try:
        with mock.patch.object(launcher, "Launcher", Reporting):
            yield
    except BaseException:
        if failures:
            raise failures[0] from None
        raise


def _beam_in_this_process() -> contextlib.AbstractContextManager[Any]:
    """BeamDagRunner takes no Beam arguments, and Beam's default runner would try to download a binary."""
    return mock.patch.object(StandardOptions, "DEFAULT_RUNNER", parallel.IN_PROCESS_RUNNER)
