"""The work of ErrorDistributionTrainer and ThresholdTrainer: passes over images that the reconstructor never saw."""

from collections.abc import Callable, Iterator

import numpy as np
import tensorflow as tf

from offnorm.base import progress
from offnorm.base.errors import OffnormError, UnreadableError
from offnorm.calibration import distribution, scoring, thresholds
from offnorm.config.parts import CalibrationSettings, ErrorSettings
from offnorm.data import records, splitting
from offnorm.engine import graphs
from offnorm.images import decoding
from offnorm.reconstructors.stored import Trained
from offnorm.runtime import masks

BATCH = 16
DISTRIBUTION_IMAGES = 48  # cross-fitted images make up a smaller split to this many
Function = Callable[[tf.Tensor, tf.Tensor | None], scoring.Named]
Arrays = dict[str, np.ndarray]


def _pass(
    trained: Trained, function: Function, dataset: tf.data.Dataset, count: int, cross_fit: bool
) -> Iterator[Arrays]:
    """Batches of records, with the function's results. With `cross_fit`, each is scored without its own fold."""

    def one(item: tuple[tf.Tensor, tf.Tensor]) -> scoring.Named:
        fold = item[1] % trained.description.folds if cross_fit else None
        return function(decoding.decode(item[0], trained.frame.levels), fold)

    specs = [tf.TensorSpec([None], tf.string), tf.TensorSpec([None], tf.int64)]
    run = tf.function(lambda data, blocks: graphs.for_each(one, (data, blocks)), specs, autograph=False)
    done = 0
    for batch in dataset.take(count).batch(BATCH).prefetch(1):
        results = {name: value.numpy() for name, value in run(batch[records.IMAGE], batch["block"]).items()}
        if not all(np.isfinite(value).all() for value in results.values()):
            raise OffnormError(
                "The reconstructor gives NaN or infinite errors. Train it again with a lower learning rate."
            )
        done += len(batch["block"])
        progress.advance("cross-fitting" if cross_fit else "scoring", done, count)
        yield {name: value.numpy() for name, value in batch.items()} | results


def _normal_batches(
    trained: Trained, function: Function, examples: records.Examples, split: str, extra: int, skip: int = 0
) -> Iterator[Arrays]:
    yield from _pass(trained, function, examples.dataset(split), examples.count(split), False)
    if extra:
        yield from _pass(trained, function, examples.dataset(splitting.RECONSTRUCTION).skip(skip), extra, True)


def _top_up(trained: Trained, examples: records.Examples, split: str, wanted: int) -> int:
    available = examples.count(splitting.RECONSTRUCTION) if trained.description.folds else 0
    return max(0, min(available, wanted - examples.count(split)))


def fit_distribution(examples: records.Examples, reconstructor: str, settings: ErrorSettings, out: str) -> None:
    trained = Trained(reconstructor)
    frame = trained.frame
    grid = [side // frame.stride for side in scoring.typical_size(frame)]
    roi = None
    if settings.roi:
        try:
            roi = masks.resize(masks.fit(masks.read_roi(settings.roi), frame.typical), frame.map_size)
        except UnreadableError as error:
            raise OffnormError(f"image.roi: cannot use {settings.roi}: {error}.") from error

    def errors(image: tf.Tensor, fold: tf.Tensor | None) -> scoring.Named:
        found = scoring.reconstruct(trained, image, fold)
        # Nearest, since interpolation would shrink the variance.
        on_grid = {"errors": tf.image.resize(found["errors"], grid, "nearest")}
        return on_grid | ({"diffuse": found["diffuse"]} if "diffuse" in found else {})

    extra = _top_up(trained, examples, splitting.ERROR_DISTRIBUTION, DISTRIBUTION_IMAGES)
    batches = _normal_batches(trained, errors, examples, splitting.ERROR_DISTRIBUTION, extra)
    pairs = ((batch["errors"], batch.get("diffuse")) for batch in batches)
    distribution.fit(pairs, settings.distribution, trained.description.distance, frame, roi).save(out)


def fit_thresholds(
    examples: records.Examples,
    labelled: records.Examples | None,
    reconstructor: str,
    error_distribution: str,
    settings: CalibrationSettings,
    out: str,
) -> None:
    trained, fitted = Trained(reconstructor), distribution.Distribution.load(error_distribution)

    def score(image: tf.Tensor, fold: tf.Tensor | None) -> scoring.Named:
        found = scoring.score(trained, fitted, image, fold)
        return {name: found[name] for name in ("score", "anomaly_map")}

    known = None
    if settings.threshold.method == "supervised":
        count = labelled.count(splitting.LABELLED) if labelled else 0
        known = _observe(
            _pass(trained, score, labelled.dataset(splitting.LABELLED), count, False) if labelled else iter(())
        )
        if not known.anomalous:
            raise OffnormError(
                "threshold.method: supervised needs two or more anomalous images. Add them, or use conformal."
            )
    # Per-position statistics flatter the images that they were fitted on, so those are left out.
    used = fitted.fit.images - examples.count(splitting.ERROR_DISTRIBUTION) if fitted.fit.per_position else 0
    available = _top_up(trained, examples, splitting.THRESHOLD, 2**31) - used
    extra = max(0, min(available, settings.most_images - examples.count(splitting.THRESHOLD)))
    normal = _observe(_normal_batches(trained, score, examples, splitting.THRESHOLD, extra, used))
    thresholds.choose(settings.threshold, normal, known, extra).save(out)


def _observe(batches: Iterator[Arrays]) -> thresholds.Observed:
    observed = thresholds.Observed()
    for batch in batches:
        for score, values, label, mask in zip(
            *(batch[key] for key in ("score", "anomaly_map", "label", records.MASK)), strict=True
        ):
            observed.add(score, values, bool(label), masks.resize(masks.decode(mask), values.shape) if mask else None)
    return observed
