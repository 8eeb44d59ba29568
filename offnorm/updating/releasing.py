"""Taking a changed model through the same test as a trained one, and on into a serving folder with its ONNX copy."""

import dataclasses
import posixpath
import tempfile
from collections.abc import Sequence
from typing import cast

from offnorm.base import files, outputs, progress
from offnorm.base.errors import OffnormError
from offnorm.config import loading
from offnorm.config.base import Section
from offnorm.config.by_component import PrepSettings
from offnorm.config.data import DataSettings
from offnorm.config.scoring import EvaluationSettings
from offnorm.data import listing, preparation, records, splitting
from offnorm.evaluation import evaluator, pushing, report
from offnorm.evaluation.results import Metrics
from offnorm.export.saved_model.model import Model
from offnorm.runtime.datasets.entries import Entry, Listing
from offnorm.runtime.model import card, onnx_scorer

RUN_CONFIG, RUN_TESTS = "config.yaml", "tfx/EvalDataPrep/examples"


class NotReleasedError(OffnormError):
    """The model failed the test."""


class _Limits(Section):
    evaluation: EvaluationSettings = EvaluationSettings()


@dataclasses.dataclass(frozen=True)
class Released:
    folder: str  # of the new version
    metrics: Metrics
    tested_on: str

    def describe(self) -> str:
        return f"It was tested on {self.tested_on}. {self.metrics.describe()}\nReleased: {self.folder}"


@dataclasses.dataclass(frozen=True)
class Gate:
    """What a model must pass to be served."""

    serving_dir: str
    limits: EvaluationSettings
    run: str | None  # that the model comes from
    tests: str | None
    listed: Listing | None  # of `tests`

    @classmethod
    def of(cls, serving_dir: str, origin: str, tests: str | None = None, assignments: Sequence[str] = ()) -> "Gate":
        """If the model `origin` or `serving_dir` lies in a run folder, that run gives the limits and the test images.

        `tests` and the `assignments` to `evaluation` take their place. This checks what it can before any long work.
        """
        serving_dir = files.absolute(serving_dir)
        outputs.check(serving_dir, (), "--release")
        if _is_run(serving_dir):
            raise OffnormError(f"--release {serving_dir} is a run folder. Name its folder serving/, or another.")
        if card.is_model(serving_dir) or files.exists(files.join(serving_dir, onnx_scorer.FILE)):
            raise OffnormError(
                f"--release {serving_dir} is one model. Name a folder that holds models as 1/, 2/ and so on, or a "
                "new one, and give that to the line."
            )
        above = (
            posixpath.dirname(place) for place in (card.find(origin), posixpath.dirname(card.find(origin)), serving_dir)
        )
        run = next(filter(_is_run, above), None)
        stated = loading.read_yaml(files.join(run, RUN_CONFIG)).get("evaluation", {}) if run else {}
        limits = loading.assigned(_Limits, assignments, {"evaluation": stated}).evaluation
        return cls(serving_dir, limits, run, tests, _listed(tests) if tests else None)

    def release(self, model: str, entries: Sequence[Entry], out: str | None = None) -> Released:
        """`entries` are the images that it has learned from. The report goes to `out`, also if the model fails."""
        with outputs.claim(self.serving_dir, (), "--release"), tempfile.TemporaryDirectory(prefix="offnorm-") as work:
            examples, tested_on = self._examples(model, entries, work)
            background = report.Background(data=tested_on)
            metrics = evaluator.evaluate(Model(model), examples, self.limits, self.serving_dir, background, out or work)
            if not metrics.blessed:
                raise NotReleasedError(
                    f"This model was not released, so any earlier one stays in use. It was tested on {tested_on}. "
                    + " ".join(metrics.objections)
                )
            progress.advance("exporting to ONNX", 0, 0)
            folder = pushing.push(model, metrics, self.serving_dir, examples, [entry.path for entry in entries])
        return Released(folder, metrics, tested_on)

    def _examples(self, model: str, entries: Sequence[Entry], work: str) -> tuple[records.Examples, str]:
        """The test images, and what they are."""
        seen = card.Seen.by(model)
        if self.listed:
            if (examples := _prepared(self.listed, seen, files.join(work, "named"))).count(splitting.EVAL):
                return examples, files.absolute(cast(str, self.tests))
            raise OffnormError(f"--test {self.tests} has no readable image that is new to the model. Name others.")
        if self.run and (stored := _newest_tests(self.run)):
            examples = records.Examples(files.join(work, "unjudged"))
            records.copy_without(records.Examples(stored), set(seen), examples)
            if examples.count(splitting.EVAL):
                return examples, f"the test images of {self.run}"
        judged = Listing("images", [dataclasses.replace(entry, role="test") for entry in entries], [])
        return _prepared(
            judged, (), files.join(work, "judged")
        ), "the judged images alone, which flatter it (see --test)"


def _is_run(folder: str) -> bool:
    return files.exists(files.join(folder, RUN_CONFIG)) and files.exists(files.join(folder, "tfx"))


def _newest_tests(run: str) -> str | None:
    numbers = sorted(filter(str.isdecimal, files.names(files.join(run, RUN_TESTS))), key=int, reverse=True)
    return next(filter(records.Summary.is_in, (files.join(run, RUN_TESTS, number) for number in numbers)), None)


def _listed(tests: str) -> Listing:
    found = listing.list_data(tests, DataSettings())
    if found.source == "slides":
        raise OffnormError(f"--test {tests} holds slides. Name labelled images.")
    for warning in found.warnings:
        progress.warn(warning)
    if any(entry.role != "train" for entry in found.entries):
        return found
    return dataclasses.replace(found, entries=[dataclasses.replace(entry, role="test") for entry in found.entries])


def _prepared(found: Listing, seen: Sequence[str], folder: str) -> records.Examples:
    out = preparation.Outputs(*(records.Examples(files.join(folder, name)) for name in ("examples", "properties")))
    preparation.prepare_eval(found, PrepSettings(), None, out, seen=seen)
    return out.examples
