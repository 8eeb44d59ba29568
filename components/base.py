"""What the components share: short declarations, and executors that see paths."""

import contextlib
import copy
import dataclasses
import functools
import pathlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

from tfx import types
from tfx.dsl.components.base import base_beam_executor, base_executor
from tfx.types import component_spec

import offnorm
from offnorm.base import digests, files
from offnorm.components import s3_files  # noqa: F401
from offnorm.config import carried
from offnorm.config.base import Section
from offnorm.data.records import Examples
from offnorm.engine import devices

S = TypeVar("S", bound=Section)
Artifacts = Mapping[str, Sequence[types.Artifact]]


@functools.cache
def code_digest() -> str:
    """TFX's cache does not see code, so every component takes this as a parameter."""
    sources = [
        path.read_bytes()
        for root in (pathlib.Path(offnorm.__file__).parent, pathlib.Path(__file__).parent)
        for path in sorted(root.rglob("*"))
        if path.suffix in (".py", ".html") and path.relative_to(root).parts[0] not in ("components", "pipeline")
    ]
    return digests.key_of(*sources)


def parameters(*names: str) -> dict[str, Any]:
    """All are strings, which every orchestrator passes on unchanged."""
    return {name: component_spec.ExecutionParameter(type=str, optional=True) for name in ("code", *names)}


def channels(optional: Sequence[str] = (), **kinds: type) -> dict[str, Any]:
    """A spec's inputs or outputs, from their names and artifact types."""
    return {name: component_spec.ChannelParameter(type=kind, optional=name in optional) for name, kind in kinds.items()}


def new_spec(spec: Any, settings: Section | None = None, **values: Any) -> Any:
    """An instance of a spec class, with fresh output channels."""
    outputs = {name: types.Channel(type=parameter.type) for name, parameter in spec.OUTPUTS.items()}
    given = {"code": code_digest(), "settings": settings and carried.dump(settings), **values}
    return spec(**outputs, **{name: value for name, value in given.items() if value is not None})


@dataclasses.dataclass(frozen=True)
class Task:
    """One execution's artifacts and parameters."""

    artifacts: Artifacts
    parameters: Mapping[str, Any]
    beam_args: Sequence[str] = ()

    def has(self, key: str) -> bool:
        return bool(self.artifacts.get(key))

    def artifact(self, key: str) -> types.Artifact:
        return self.artifacts[key][0]

    def path(self, key: str) -> str:
        """Absolute, since a Beam worker may have another working directory."""
        return files.absolute(self.artifact(key).uri)

    def model(self, key: str = "model") -> str:
        return files.join(self.path(key), "Format-Serving")

    def examples(self, key: str) -> Examples:
        return Examples(self.path(key))

    def settings(self, section: type[S]) -> S:
        """The settings that the component was declared with."""
        return carried.load(section, self.parameters["settings"])


class Executor(base_executor.BaseExecutor):
    """An executor that implements `run`."""

    def Do(self, input_dict: Artifacts, output_dict: Artifacts, exec_properties: dict[str, Any]) -> None:
        devices.prepare()
        self.run(Task({**input_dict, **output_dict}, exec_properties))

    def run(self, task: Task) -> None:
        raise NotImplementedError


class BeamExecutor(base_beam_executor.BaseBeamExecutor):
    """An executor that implements `run`, and gets the component's Beam arguments in its task."""

    def Do(self, input_dict: Artifacts, output_dict: Artifacts, exec_properties: dict[str, Any]) -> None:
        devices.prepare()
        self.run(Task({**input_dict, **output_dict}, exec_properties, self._beam_pipeline_args))

    def run(self, task: Task) -> None:
        raise NotImplementedError


@contextlib.contextmanager
def staged(inputs: Artifacts, outputs: Artifacts) -> Iterator[Artifacts]:
    """For TFX's own code, which cannot reach S3 and leaves empty folder objects in other buckets.

    Yields local copies of the inputs. The outputs point at local folders meanwhile, which are then uploaded.
    """
    with contextlib.ExitStack() as stack:
        local_inputs = copy.deepcopy(dict(inputs))
        for artifact in (artifact for group in local_inputs.values() for artifact in group):
            artifact.uri = stack.enter_context(files.downloaded(artifact.uri))
        for artifact in (artifact for group in outputs.values() for artifact in group):
            stack.callback(setattr, artifact, "uri", artifact.uri)
            artifact.uri = stack.enter_context(files.uploading(artifact.uri))
        yield local_inputs
