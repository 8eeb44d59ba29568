"""Reading a run's history from ML Metadata."""

import dataclasses
import datetime
import os
from typing import Any

import ml_metadata
from ml_metadata.proto import metadata_store_pb2 as pb

from offnorm.base.errors import OffnormError
from offnorm.pipeline.run_folder import METADATA


def _plain(properties: Any) -> dict[str, Any]:
    return {name: getattr(value, value.WhichOneof("value")) for name, value in properties.items()}


@dataclasses.dataclass(frozen=True)
class Step:
    """One component's execution."""

    state: str  # COMPLETE, CACHED, FAILED, or RUNNING if it was killed
    parameters: dict[str, Any]
    uris: dict[str, str]
    outputs: dict[str, dict[str, Any]]  # each output's custom properties


@dataclasses.dataclass(frozen=True)
class PipelineRun:
    started: datetime.datetime
    steps: dict[str, Step]

    def output(self, component: str, key: str, name: str) -> Any:
        return self.steps[component].outputs.get(key, {}).get(name) if component in self.steps else None

    @property
    def model_id(self) -> str | None:
        """Of the model that was evaluated."""
        makers = (("Learner", "learned"), ("Adapter", "adapted"), ("Exporter", "model"))
        return next(filter(None, (self.output(*maker, "model_id") for maker in makers)), None)

    @property
    def outcome(self) -> str:
        pushed = self.output("Pusher", "pushed_model", "pushed")
        if pushed is not None:
            return (
                f"pushed as version {self.output('Pusher', 'pushed_model', 'pushed_version')}"
                if pushed
                else "not released"
            )
        failed = [name for name, step in self.steps.items() if step.state == "FAILED"]
        return f"failed in {failed[0]}" if failed else "interrupted"


def history(run: str, last: int | None = None) -> list[PipelineRun]:
    """Oldest first."""
    path = os.path.join(run, METADATA)
    if not os.path.exists(path):
        return []
    config = pb.ConnectionConfig()
    config.sqlite.filename_uri, config.sqlite.connection_mode = path, pb.SqliteMetadataSourceConfig.READWRITE
    try:
        store = ml_metadata.MetadataStore(config)
        contexts = sorted(store.get_contexts_by_type("pipeline_run"), key=lambda context: context.id)
    except (RuntimeError, ml_metadata.errors.StatusError) as error:
        raise OffnormError(
            f"Cannot read {path}. Delete its folder to start the history afresh; the model stays."
        ) from error
    return [_read_run(store, context) for context in contexts[-(last or 0) :]]


def _read_run(store: Any, context: Any) -> PipelineRun:
    steps = {}
    for execution in sorted(store.get_executions_by_context(context.id), key=lambda execution: execution.id):
        names = [other.name for other in store.get_contexts_by_execution(execution.id)]
        pipeline = next(name for name in names if any(other.startswith(f"{name}.") for other in names))
        node = next(name.removeprefix(f"{pipeline}.") for name in names if name.startswith(f"{pipeline}."))
        events = [event for event in store.get_events_by_execution_ids([execution.id]) if event.type == pb.Event.OUTPUT]
        outputs = {event.path.steps[0].key: store.get_artifacts_by_id([event.artifact_id])[0] for event in events}
        steps[node] = Step(
            pb.Execution.State.Name(execution.last_known_state),
            _plain(execution.custom_properties),
            {key: artifact.uri for key, artifact in outputs.items()},
            {key: _plain(artifact.custom_properties) for key, artifact in outputs.items()},
        )
    return PipelineRun(datetime.datetime.fromtimestamp(context.create_time_since_epoch / 1000), steps)
