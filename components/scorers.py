"""BatchScorer and SlideScorer: `offnorm predict` and `offnorm slide` as Beam components."""

import uuid
from typing import Any

from tfx import types
from tfx.dsl.components.base import base_beam_component, executor_spec
from tfx.types.standard_artifacts import Model

from offnorm.base import files, progress
from offnorm.components import artifacts, base
from offnorm.config.slides import SlideSettings
from offnorm.export.saved_model import batch
from offnorm.runtime.batch import batch_job
from offnorm.slides.outlining import job


class BatchSpec(types.ComponentSpec):
    PARAMETERS = base.parameters("images", "pictures", "fingerprint")
    INPUTS = base.channels(model=Model)
    OUTPUTS = base.channels(scores=artifacts.Scores)


class BatchExecutor(base.BeamExecutor):
    def run(self, task: base.Task) -> None:
        pictures = task.parameters["pictures"].split()
        request = batch_job.Request(task.model(), task.path("scores"), "maps" in pictures, "overlays" in pictures)
        outcome = batch.score_files(request, batch_job.expand([task.parameters["images"]]), task.beam_args)
        for name, count in (
            ("images", outcome.images),
            ("flagged", outcome.flagged + len(outcome.failures)),
            ("unreadable", len(outcome.failures)),
        ):
            task.artifact("scores").set_int_custom_property(name, count)
        task.artifact("scores").set_string_custom_property("warnings", " ".join(outcome.warnings))


class BatchScorer(base_beam_component.BaseBeamComponent):
    """Scores a folder or manifest. It is cached only if you give a `fingerprint` of the files."""

    SPEC_CLASS = BatchSpec
    EXECUTOR_SPEC = executor_spec.BeamExecutorSpec(BatchExecutor)

    def __init__(
        self, model: types.BaseChannel, images: Any, maps: bool = False, overlays: bool = False, fingerprint: Any = None
    ) -> None:
        pictures = "scores" + " maps" * maps + " overlays" * overlays
        fingerprint = fingerprint or uuid.uuid4().hex
        super().__init__(
            base.new_spec(BatchSpec, model=model, images=_located(images), pictures=pictures, fingerprint=fingerprint)
        )


class SlideSpec(types.ComponentSpec):
    PARAMETERS = base.parameters("settings", "slides", "annotations", "fingerprint")
    INPUTS = base.channels(model=Model)
    OUTPUTS = base.channels(outlines=artifacts.SlideOutlines)


class SlideExecutor(base.BeamExecutor):
    def run(self, task: base.Task) -> None:
        request = job.SlideRequest(
            task.model(), task.path("outlines"), task.settings(SlideSettings), task.parameters.get("annotations")
        )
        results, failures = job.run(request, job.expand([task.parameters["slides"]]), task.beam_args)
        for failure in failures:
            progress.warn(failure)
        task.artifact("outlines").set_int_custom_property("slides", len(results))
        task.artifact("outlines").set_string_custom_property("failures", " ".join(failures))


class SlideScorer(base_beam_component.BaseBeamComponent):
    """Outlines a slide, or a folder of them. It is cached only if you give a `fingerprint` of the files."""

    SPEC_CLASS = SlideSpec
    EXECUTOR_SPEC = executor_spec.BeamExecutorSpec(SlideExecutor)

    def __init__(
        self,
        model: types.BaseChannel,
        slides: Any,
        settings: SlideSettings | None = None,
        annotations: Any = None,
        fingerprint: Any = None,
    ) -> None:
        places = {"slides": _located(slides), "annotations": _located(annotations)}
        fingerprint = fingerprint or uuid.uuid4().hex
        super().__init__(
            base.new_spec(SlideSpec, settings or SlideSettings(), model=model, fingerprint=fingerprint, **places)
        )


def _located(place: Any) -> Any:
    return files.absolute(place) if isinstance(place, str) else place
