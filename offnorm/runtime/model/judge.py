"""From a score and a map to a verdict and regions, by a model's thresholds and the user's options."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from ...base import progress
from ...base.errors import OffnormError
from . import regions
from .options import Options, named
from .prediction import Prediction
from .thresholds import Thresholds

GOOD, CHECK, BAD = "good", "check", "bad"
# Some of LiteRT's kernels turn NaN and infinity into the largest float, so a number ends below that.
LARGEST = 1e30


def is_rejected(thresholds: Thresholds, score: float, product: str | None = None) -> bool:
    """The verdict on an image that was inspected. `product` is as in a `Prediction`.

    The graph has the only other copy, in `export/saved_model/verdicts.py`, and one table of cases tests both.
    """
    if product == "" or not are_numbers(score):
        return True
    return bool(np.float32(score) > np.float32(thresholds.of(product).image))  # in the graph's precision


def answer(is_anomaly: bool, check: Thresholds | None, score: float, product: str | None) -> str:
    """Of the images that pass, those that the stricter thresholds `check` reject are to be checked."""
    if is_anomaly:
        return BAD
    return CHECK if check and is_rejected(check, score, product) else GOOD


def are_numbers(*values: float | np.ndarray) -> bool:
    return all(np.all(np.abs(value) < LARGEST) for value in values)


def product_named(thresholds: Thresholds, index: float | None) -> str | None:
    """From a graph's `product_index`, which is below 0 for a product that the model does not know."""
    if index is None:
        return None
    return list(thresholds.products)[int(index)] if index >= 0 else ""


class Judge:
    """Both runtimes decide here. `thresholds` are those in force."""

    def __init__(self, stored: Thresholds, options: Options) -> None:
        self.options, self.thresholds, self._check = options, stored, None
        confidence = stored.settings.confidence
        if options.false_alarm_rate is not None:
            self.thresholds = stored.at_rate(options.false_alarm_rate, confidence)
        elif options.threshold is not None:
            self.thresholds = _at_score(stored, options.threshold)
        if options.check_rate is not None:
            self._check = stored.at_rate(options.check_rate, confidence)
            if all(self._check.of(name).image >= self.thresholds.of(name).image for name in stored.products or [""]):
                raise OffnormError(
                    f"{named('check_rate')} {options.check_rate:g} leaves no score between good and bad. "
                    "Give a rate well above the false-alarm rate."
                )

    def tell(self) -> None:
        """Say what another false-alarm rate has led to, since too few calibration images make it an estimate."""
        if self.options.false_alarm_rate is not None:
            moved = "" if self.thresholds.products else f"The threshold is now {self.thresholds.image:.2f}. "
            progress.say(moved + self.thresholds.describe())

    def decide(
        self,
        found: Prediction,
        score: float,
        anomaly_map: np.ndarray,
        product_index: int | None = None,
        names: Mapping[str, regions.Names] | None = None,
    ) -> Prediction:
        """Completes what `prepare` found, with regions of any size."""
        assert found.size is not None
        product = product_named(self.thresholds, product_index)
        if not are_numbers(score, anomaly_map):
            failed = dataclasses.replace(
                found, error=found.error or "its score is not a number; check the range of its values"
            )
            return self.unscored(dataclasses.replace(failed, product=product))
        own = self.thresholds.of(product)
        places = regions.find_regions(anomaly_map, own.pixel, found.size, names=names)
        if names and not places and np.float32(score) > np.float32(own.image):
            places = [regions.whole_image(found.size, score, names)]
        found = dataclasses.replace(found, anomaly_map=anomaly_map, regions=places)
        is_anomaly = is_rejected(self.thresholds, score, product) or bool(found.error)
        return self._verdict(found, score, product, is_anomaly)

    def without_specks(self, found: Prediction) -> Prediction:
        """With the regions of `min_area` alone. Whether the others are all that is wrong takes another look."""
        counted = [region for region in found.regions if region.area >= self.options.min_area]
        return dataclasses.replace(found, regions=counted)

    def has_only_specks(self, found: Prediction) -> bool:
        """Whether an image is flagged by its score alone, and has no region of `min_area`."""
        has_reason = self.without_specks(found).regions or found.error or found.product == ""
        return bool(self.options.min_area and found.is_anomaly and not has_reason)

    def pardoned(self, found: Prediction) -> Prediction:
        """The verdict on an image whose only faults are specks."""
        assert found.score is not None
        return self._verdict(found, found.score, found.product, is_anomaly=False)

    def rejected(self, found: Prediction) -> Prediction:
        """The verdict on an image that was not inspected. `found.error` says why."""
        return dataclasses.replace(found, is_anomaly=True, answer=None if self._check is None else BAD)

    def unscored(self, found: Prediction) -> Prediction:
        """Like `rejected`, with a score and a p-value as the graph gives them for such an image."""
        return self._verdict(found, np.nan, found.product, is_anomaly=True)

    def outlined(self, found: Prediction) -> tuple[np.ndarray, float]:
        """The map to draw, in which only the regions that count lie above the threshold; and that threshold."""
        assert found.anomaly_map is not None and found.size is not None
        threshold = self.thresholds.of(found.product).pixel
        if any(region.reason == regions.AS_A_WHOLE for region in found.regions):
            return np.maximum(found.anomaly_map, threshold + regions.HAIR), threshold
        smallest = min([self.options.min_area, *(region.area for region in found.regions)])
        return regions.without_small(found.anomaly_map, threshold, found.size, smallest), threshold

    def _verdict(self, found: Prediction, score: float, product: str | None, is_anomaly: bool) -> Prediction:
        # As in the graph, an unknown product is ranked above all of the first one's scores.
        ranked_among = self.thresholds.of(product or next(iter(self.thresholds.products), None))
        p_value = float(np.float32(ranked_among.p_value(np.inf if product == "" else score)))
        answered = answer(is_anomaly, self._check, score, product) if self._check else None
        return dataclasses.replace(
            found, score=score, p_value=p_value, is_anomaly=is_anomaly, product=product, answer=answered
        )


def _at_score(stored: Thresholds, score: float) -> Thresholds:
    """The pixel threshold follows where it was the image's, so that a flagged image still has a region."""
    return stored.model_copy(
        update={
            "image": score,
            "pixel": score if stored.pixel == stored.image else stored.pixel,
            "rank": None,
            "sensitivity": None,
            "products": {name: _at_score(own, score) for name, own in stored.products.items()},
        }
    )
