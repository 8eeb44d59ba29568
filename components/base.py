"""What the components share: short declarations, and executors that see paths."""

import dataclasses
import functools
import hashlib
import pathlib
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from tfx import types
from tfx.dsl.components.base import base_beam_executor, base_executor
from tfx.types import component_spec

import offnorm
from offnorm.base import files
from offnorm.config.base import Section
from offnorm.data.records import Examples

S = TypeVar("S", bound=Section)
Artifacts = Mapping[str, Sequence[types.Artifact]]


@functools.cache
def code_digest() -> str:
    """TFX's cache does not see code, so every component takes this as a parameter."""
    digest = hashlib.sha256()
    for root in (pathlib.Path(offnorm.__file__).parent, pathlib.Path(__file__).parent):
        for path in sorted(root.rglob("*")):
            if path.suffix in (".py", ".html") and path.relative_to(root).parts[0] not in ("components", "pipeline"):
                digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def parameters(*names: str) -> dict[str, Any]:
    """All are strings, which every orchestrator passes on unchanged."""
    return {name: component_spec.ExecutionParameter(type=str, optional=True) for name in ("code", *names)}


def channels(optional: Sequence[str] = (), **kinds: type) -> dict[str, Any]:
    return {name: component_spec.ChannelParameter(type=kind, optional=name in optional) for name, kind in kinds.items()}


def new_spec(spec: Any, settings: Section | None = None, **values: Any) -> Any:
    """An instance of a spec class, with fresh output channels."""
    outputs = {name: types.Channel(type=parameter.type) for name, parameter in spec.OUTPUTS.items()}
    given = {"code": code_digest(), "settings": settings and settings.model_dump_json(), **values}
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

    def model(self) -> str:
        return files.join(self.path("model"), "Format-Serving")

    def examples(self, key: str) -> Examples:
        return Examples(self.path(key))

    def settings(self, section: type[S]) -> S:
        return section.model_validate_json(self.parameters["settings"])


class Executor(base_executor.BaseExecutor):
    def Do(self, input_dict: Artifacts, output_dict: Artifacts, exec_properties: dict[str, Any]) -> None:
        self.run(Task({**input_dict, **output_dict}, exec_properties))

    def run(self, task: Task) -> None:
        raise NotImplementedError


class BeamExecutor(base_beam_executor.BaseBeamExecutor):
    def Do(self, input_dict: Artifacts, output_dict: Artifacts, exec_properties: dict[str, Any]) -> None:
        self.run(Task({**input_dict, **output_dict}, exec_properties, self._beam_pipeline_args))

    def run(self, task: Task) -> None:
        raise NotImplementedError
