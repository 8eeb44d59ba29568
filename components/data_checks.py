"""TFX's three TFDV components, set up so that they can fail."""

from typing import Any

import pyarrow
import tensorflow_data_validation as tfdv
from google.protobuf import text_format
from tensorflow_data_validation.statistics import stats_impl
from tensorflow_metadata.proto.v0 import anomalies_pb2, schema_pb2
from tfx import components, types
from tfx.components.example_validator import executor as validator_executor
from tfx.components.statistics_gen import stats_artifact_utils
from tfx.dsl.components.base import base_component, executor_spec
from tfx.types import artifact_utils, standard_artifacts

from offnorm.base import files
from offnorm.base.errors import OffnormError
from offnorm.components import base
from offnorm.config import Config
from offnorm.config.data import CheckSettings
from offnorm.data import listing, splitting
from offnorm.evaluation import checks
from offnorm.runtime.images.properties import WORDS

SCHEMA_FILE, STATISTICS_FILE = "schema.pbtxt", "FeatureStats.pb"


class StatisticsExecutor(base.BeamExecutor):
    """Writes what TFX's own does. A few numbers for each image fit in memory, and Beam takes seconds to start."""

    def run(self, task: base.Task) -> None:
        properties, split_names = task.examples("examples"), task.artifact("examples").split_names
        for split in artifact_utils.decode_split_names(split_names):
            rows = [{name: [values[name]] for name in WORDS} for values in properties.values(split)]
            found = stats_impl.generate_statistics_in_memory(pyarrow.RecordBatch.from_pylist(rows))
            files.write(
                files.join(task.path("statistics"), f"Split-{split}", STATISTICS_FILE), found.SerializeToString()
            )
        task.artifact("statistics").split_names = split_names


class StatisticsGen(components.StatisticsGen):
    """Statistics of DataPrep's `properties`."""

    EXECUTOR_SPEC = executor_spec.BeamExecutorSpec(StatisticsExecutor)

    def __init__(self, properties: types.BaseChannel) -> None:
        super().__init__(examples=properties)


class ValidatorExecutor(validator_executor.Executor):
    def Do(self, input_dict: base.Artifacts, output_dict: base.Artifacts, exec_properties: dict[str, Any]) -> None:
        # TFX's result is dropped, since it repeats the output artifact with its local path.
        with base.staged(input_dict, output_dict) as local_inputs:
            super().Do(local_inputs, output_dict, exec_properties)


class ExampleValidator(components.ExampleValidator):
    """TFX's own, on local copies of remote artifacts."""

    EXECUTOR_SPEC = executor_spec.ExecutorClassSpec(ValidatorExecutor)


class SchemaSpec(types.ComponentSpec):
    PARAMETERS = base.parameters("settings", "fingerprint")
    INPUTS = base.channels(statistics=standard_artifacts.ExampleStatistics)
    OUTPUTS = base.channels(schema=standard_artifacts.Schema)


class SchemaExecutor(base.Executor):
    def run(self, task: base.Task) -> None:
        settings = task.settings(CheckSettings)
        if settings.schema_file:
            schema = read_schema(settings.schema_file)
        else:
            with base.staged({"statistics": task.artifacts["statistics"]}, {}) as local:
                loaded = stats_artifact_utils.load_statistics(local["statistics"][0], splitting.RECONSTRUCTION)
            statistics = loaded.proto()
            schema = tfdv.infer_schema(statistics)
            checks.add_ranges(schema, statistics, settings.tolerance)
        files.write(files.join(task.path("schema"), SCHEMA_FILE), text_format.MessageToString(schema))


class SchemaGen(base_component.BaseComponent):
    """Unlike TFX's own, it infers numeric ranges, and from the `reconstruction` split alone."""

    SPEC_CLASS = SchemaSpec
    EXECUTOR_SPEC = executor_spec.ExecutorClassSpec(SchemaExecutor)

    def __init__(self, statistics: types.BaseChannel, config: Config) -> None:
        settings = config.checks.model_copy(update={"on_anomaly": "warn"})
        fingerprint = listing.fingerprint_local([settings.schema_file])
        super().__init__(base.new_spec(SchemaSpec, settings, statistics=statistics, fingerprint=fingerprint))


def read_schema(path: str) -> Any:
    try:
        return text_format.Parse(files.read(path), schema_pb2.Schema())
    except (OSError, text_format.ParseError, UnicodeError) as error:
        raise OffnormError(
            f"checks.schema_file: cannot use {path} ({error}). Start from a run's {SCHEMA_FILE}."
        ) from error


def findings(task: base.Task) -> list[str] | None:
    """ExampleValidator's result in plain words, for a task that was given it."""
    if not task.has("anomalies"):
        return None
    found = {
        split: anomalies_pb2.Anomalies.FromString(
            files.read(files.join(task.path("anomalies"), f"Split-{split}", "SchemaDiff.pb"))
        )
        for split in artifact_utils.decode_split_names(task.artifact("anomalies").split_names)
    }
    return checks.explain(found, read_schema(files.join(task.path("schema"), SCHEMA_FILE)), task.examples("properties"))


CHECK_INPUTS = {
    "anomalies": standard_artifacts.ExampleAnomalies,
    "schema": standard_artifacts.Schema,
    "properties": standard_artifacts.Examples,
}
