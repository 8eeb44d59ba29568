"""The one definition of the pipeline."""

import dataclasses
from typing import Any

from tfx.orchestration import metadata, pipeline

from offnorm import components
from offnorm.base import files
from offnorm.base.errors import OffnormError
from offnorm.config import Config
from offnorm.config.by_component import TrainerSettings
from offnorm.data import parallel
from offnorm.pipeline.run_folder import METADATA


@dataclasses.dataclass(frozen=True)
class Bindings:
    """What a runner supplies in place of looking at the files now."""

    data: Any = None
    training_fingerprint: Any = None
    eval_fingerprint: Any = None
    baseline: str | None = None
    vertex_job: str | None = None


def create_pipeline(config: Config) -> pipeline.Pipeline:
    """The pipeline on `config.pipeline.data`, with its artifacts and metadata under `config.pipeline.root`."""
    return build(config, Bindings())


def build(config: Config, bindings: Bindings) -> pipeline.Pipeline:
    root, data = config.pipeline.root, bindings.data or config.pipeline.data
    if not root:
        raise OffnormError("pipeline.root is not set. Name the folder or bucket for the pipeline's artifacts.")

    prep = components.DataPrep(data, config, fingerprint=bindings.training_fingerprint)
    eval_prep = components.DataPrep(data, config, after=prep, fingerprint=bindings.eval_fingerprint)
    examples, properties, tests = prep.outputs["examples"], prep.outputs["properties"], eval_prep.outputs["examples"]

    statistics = components.StatisticsGen(properties)
    schema = components.SchemaGen(statistics.outputs["statistics"], config)
    validator = components.ExampleValidator(statistics.outputs["statistics"], schema.outputs["schema"])
    checks = {"anomalies": validator.outputs["anomalies"], "schema": schema.outputs["schema"], "properties": properties}

    choosers = [components.Chooser(examples, config)] if TrainerSettings.of(config).leaves_choices else []
    choices = choosers[0].outputs["choices"] if choosers else None
    trainer = components.ReconstructionTrainer(
        examples, config, **checks, vertex_job=bindings.vertex_job, choices=choices
    )
    first_long_work = choosers[0] if choosers else trainer
    first_long_work.add_upstream_nodes([eval_prep, validator])  # so that bad data is reported before it
    reconstructor = trainer.outputs["reconstructor"]
    errors = components.ErrorDistributionTrainer(examples, reconstructor, config)
    distribution = errors.outputs["distribution"]
    threshold = components.ThresholdTrainer(examples, reconstructor, distribution, config, labelled=tests)

    exporter = components.Exporter(reconstructor, distribution, threshold.outputs["thresholds"], properties, config)
    model = exporter.outputs["model"]
    changers: list[Any] = []
    if config.pipeline.adapt_to:
        changers.append(components.Adapter(model, config.pipeline.adapt_to, config))
        model = changers[-1].outputs["adapted"]
    if config.pipeline.learn_from:
        changers.append(components.Learner(model, config.pipeline.learn_from, config, tests))
        model, tests = changers[-1].outputs["learned"], changers[-1].outputs["unjudged"]
    evaluator = components.Evaluator(model, tests, config, reconstructor, **checks, baseline=bindings.baseline)
    pusher = components.Pusher(model, evaluator.outputs["blessing"], config, examples)

    for on_beam in (prep, eval_prep):
        on_beam.with_beam_pipeline_args(parallel.for_tfx(config.pipeline.beam_args))
    store = None if files.is_remote(root) else metadata.sqlite_metadata_connection_config(files.join(root, METADATA))
    return pipeline.Pipeline(
        pipeline_name=config.pipeline.name,
        pipeline_root=files.join(root, "tfx"),
        components=[
            prep,
            eval_prep,
            statistics,
            schema,
            validator,
            *choosers,
            trainer,
            errors,
            threshold,
            exporter,
            *changers,
            evaluator,
            pusher,
        ],
        metadata_connection_config=store,
        enable_cache=True,
    )
