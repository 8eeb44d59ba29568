"""`offnorm evaluate`'s work: prepare the test images, then measure, going on from what an interrupted run saved."""

import offnorm
from offnorm.base import digests, files, progress
from offnorm.base.errors import OffnormError
from offnorm.config import Config
from offnorm.config.by_component import PrepSettings
from offnorm.data import listing, preparation, records
from offnorm.evaluation import evaluator, report
from offnorm.evaluation.results import Metrics
from offnorm.export.saved_model.model import Model
from offnorm.runtime.datasets.entries import Listing
from offnorm.runtime.model import card

WORK = ".evaluating"  # in the output folder, until the report is written


def evaluate(model: str, data: str, found: Listing, config: Config, out: str) -> Metrics:
    """Writes `metrics.json` and `report.html` to `out`. `found` is the listing of `data`."""
    work = files.join(files.absolute(out), WORK)
    settings = PrepSettings(data=config.data, split=config.split)
    examples = _prepared(found, settings, card.Seen.by(card.find(model)), files.join(work, "data"))
    summary = examples.summary
    if not summary.counts:
        files.remove(work)
        if summary.duplicates:
            raise OffnormError(f"The model was trained on the images in {data}. Name images that it has never seen.")
        raise OffnormError(f"{data} has no readable test images. Name a folder with good and bad ones.")
    background = report.Background(data=files.absolute(data))
    scores = files.join(work, "scores")
    metrics = evaluator.evaluate(Model(model), examples, config.evaluation, "", background, out, scores)
    files.remove(work)
    return metrics


def _prepared(found: Listing, settings: PrepSettings, seen: list[str], folder: str) -> records.Examples:
    key = digests.key_of(listing.eval_fingerprint(found), settings.model_dump_json(), offnorm.__version__, *seen)
    finished = files.join(folder, f"finished-{key}")
    examples = records.Examples(files.join(folder, "examples"))
    if files.exists(finished):
        for warning in examples.summary.warnings:
            progress.warn(warning)
        return examples
    for mark in (name for name in files.names(folder) if name.startswith("finished-")):
        files.remove(files.join(folder, mark))  # first, so that it never vouches for a half-deleted folder
    files.remove(folder)
    properties = records.Examples(files.join(folder, "properties"))
    preparation.prepare_eval(found, settings, None, preparation.Outputs(examples, properties), seen=seen)
    files.write(finished, key)
    return examples
