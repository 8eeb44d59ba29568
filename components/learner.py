"""Learner: a model and verdicts on images -> a model that has learned from them."""

import json
import shlex
import uuid
from typing import Any

from tfx import types
from tfx.dsl.components.base import base_component, executor_spec
from tfx.types import artifact_utils
from tfx.types.standard_artifacts import Examples, Model

from offnorm.base import files, progress
from offnorm.components import base
from offnorm.config import Config
from offnorm.config.by_component import LearnSettings
from offnorm.data import listing, records
from offnorm.reviewing import verdict_lists
from offnorm.runtime.model import card
from offnorm.updating import doubt_page, learning
from offnorm.updating.verdicts import DoubtError


class Spec(types.ComponentSpec):
    PARAMETERS = base.parameters("settings", "verdicts", "fingerprint", "checked")
    INPUTS = base.channels(("examples",), model=Model, examples=Examples)
    OUTPUTS = base.channels(learned=Model, unjudged=Examples)


class Executor(base.Executor):
    def run(self, task: base.Task) -> None:
        settings = task.settings(LearnSettings)
        entries = verdict_lists.list_verdicts(task.parameters["verdicts"], settings.data)
        checked, learnable = json.loads(task.parameters.get("checked") or "[]"), settings.export.learnable
        with files.uploading(task.model("learned")) as folder:
            try:
                outcome = learning.learn(task.model(), entries, folder, settings.threshold, learnable, checked)
            except DoubtError as error:
                names = json.dumps([*checked, *(doubt.entry.name for doubt in error.doubts)], ensure_ascii=False)
                page = doubt_page.write(error.doubts, task.path("learned"))
                raise error.settled_by(f"--set {shlex.quote(f'pipeline.checked={names}')}", page) from None
            seen = card.Seen.by(folder)
        progress.say(outcome.describe())
        task.artifact("learned").set_string_custom_property("model_id", outcome.card.id)
        task.artifact("learned").set_string_custom_property("summary", outcome.describe())
        task.artifact("learned").set_int_custom_property("declined", int(bool(outcome.declined)))
        if task.has("examples"):
            unjudged = task.examples("unjudged")
            records.copy_without(task.examples("examples"), set(seen), unjudged)
            task.artifact("unjudged").split_names = artifact_utils.encode_split_names(sorted(unjudged.summary.counts))
            task.artifact("unjudged").set_string_custom_property("payload_format", "FORMAT_TF_EXAMPLE")


class Learner(base_component.BaseComponent):
    """`verdicts` is as for `offnorm learn`. A remote one is cached only if you give a `fingerprint` of its files.

    The output `unjudged` is the test images `examples` without those that have a verdict. Evaluate on these, since
    the model has learned the others. A verdict in doubt stops it, unless `pipeline.checked` names the image.
    """

    SPEC_CLASS = Spec
    EXECUTOR_SPEC = executor_spec.ExecutorClassSpec(Executor)

    def __init__(
        self,
        model: types.BaseChannel,
        verdicts: Any,
        config: Config,
        examples: types.BaseChannel | None = None,
        fingerprint: Any = None,
    ) -> None:
        settings = LearnSettings.of(config)
        if isinstance(verdicts, str) and not files.is_remote(verdicts):
            verdicts = files.absolute(verdicts)
            fingerprint = fingerprint or listing.fingerprint_entries(
                verdict_lists.list_verdicts(verdicts, settings.data)
            )
        given = {"verdicts": verdicts, "fingerprint": fingerprint or uuid.uuid4().hex}
        given["checked"] = json.dumps(config.pipeline.checked)
        super().__init__(base.new_spec(Spec, settings, model=model, examples=examples, **given))
