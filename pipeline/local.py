"""Running the DAG on this machine, in a run folder."""

import contextlib
import hashlib
import os
import time
from collections.abc import Iterator
from typing import Any

from apache_beam.options.pipeline_options import StandardOptions
from ml_metadata.proto import metadata_store_pb2 as pb
from tfx.orchestration.beam.beam_dag_runner import BeamDagRunner
from tfx.orchestration.local.local_dag_runner import LocalDagRunner
from tfx.orchestration.portable import launcher

from offnorm.base import progress
from offnorm.components import base
from offnorm.config import Config
from offnorm.data import listing, parallel
from offnorm.evaluation.results import Metrics
from offnorm.pipeline import dag, lineage, run_folder
from offnorm.pipeline.terminal import Terminal
from offnorm.runtime import card
from offnorm.runtime.entries import Listing


def train(config: Config, found: Listing, run: str, runner: str, terminal: Terminal) -> Metrics:
    # ML Metadata stores paths as it gets them. Relative ones keep a moved or copied run whole, and cached.
    inside = config.model_copy(update={"pipeline": config.pipeline.model_copy(update={"root": "."})})
    with _working_in(run):
        lineage.history(".", last=1)  # refuses a damaged store in plain words
        pipeline = dag.build(inside, dag.Bindings(baseline=_baseline(inside, found)))
        failures: list[BaseException] = []
        try:
            # BeamDagRunner takes no arguments, and its default runner would try to download a binary.
            with (
                _replaced(launcher, "Launcher", _reporting_launcher(terminal, failures)),
                _replaced(StandardOptions, "DEFAULT_RUNNER", parallel.IN_PROCESS_RUNNER),
            ):
                (BeamDagRunner if runner == "beam" else LocalDagRunner)().run(pipeline)
        except BaseException:
            if failures:  # as it was before Beam wrapped it
                raise failures[0] from None
            raise
        (this,) = lineage.history(".", last=1)
        served = this.output("Pusher", "pushed_model", "pushed_destination")
        run_folder.publish(".", config, this.steps["Evaluator"].uris["evaluation"], served)
        return Metrics.load(".")


def _baseline(config: Config, found: Listing) -> str:
    parts = (
        config.model_dump_json(),
        base.code_digest(),
        listing.training_fingerprint(found, config.data),
        listing.eval_fingerprint(found),
    )
    inputs = hashlib.sha256("".join(parts).encode(errors="replace")).hexdigest()
    state = run_folder.RunState.load(".") if run_folder.RunState.is_in(".") else run_folder.RunState()
    served = card.served_id(config.pipeline.serving)
    if state.inputs != inputs or served == "none":
        state = run_folder.RunState(inputs=inputs, baseline=served)
        state.save(".")
    return state.baseline


def _reporting_launcher(terminal: Terminal, failures: list[BaseException]) -> type:
    class Reporting(launcher.Launcher):
        """TFX's runners have no hook for progress, but both start each component through this class."""

        def launch(self) -> Any:
            terminal.title, began = f"{self._pipeline_node.node_info.id:<26}", time.monotonic()
            progress.advance("", 0, 1)
            try:
                result = super().launch()
            except BaseException as error:
                failures.append(error)
                raise
            with self._mlmd_connection as connection:
                (execution,) = connection.store.get_executions_by_id([result.execution_id])
            cached = execution.last_known_state == pb.Execution.CACHED
            progress.say(terminal.title + ("cached" if cached else f"done in {time.monotonic() - began:.1f} s"))
            return result

    return Reporting


@contextlib.contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextlib.contextmanager
def _working_in(folder: str) -> Iterator[None]:
    before = os.getcwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(before)
