"""Whether an image is of the kind that a model was trained on. The score of any other kind says nothing."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..images.levels import UNIT_RANGE_PEAK, Levels
from ..images.picture import Picture
from ..images.properties import sample as sample_of
from .frame import Frame

_AS_IN_TRAINING = "save it with the bits and range of the training images"
GREY = "it is grey, and the model was trained on colour images; give it the colour image"
COLOUR = "it is in colour, and the model was trained on grey images; give it the grey image"
SWAPPED = "its red and blue look swapped, unless the part is discoloured; use RGB, or bgr=True for BGR arrays only"
MAY_BE_SWAPPED = "its red and blue may be swapped, which changes this part no more than a tolerated lamp does"
TOO_LOW = f"its values are far lower than in training, as in a file of fewer bits; {_AS_IN_TRAINING}"
TOO_HIGH = f"its values lie outside the model's range from black to white; {_AS_IN_TRAINING}"
EIGHT_BIT = f"it has 8 bits, and is not on the scale of the model's deeper images; {_AS_IN_TRAINING}"
NOT_MEASURED = "the model was trained on measurements, which have one channel of more than 8 bits; give it those"

FAR = 0.6  # a ratio of brightness that no lamp explains. Two bits fewer give 0.25
QUARTER = 0.2501  # of white: what two bits fewer can hold
NEARLY_GREY = 0.01  # in saturation
COLOURED = 4 / 255  # between the channels of one pixel
LEAST_WARMTH = 0.005  # about one level in 255
SURE = 16  # how many times better a swap must fit. Rust on a bluish plate comes to 9
SIZE_SPREAD = 1.25  # beyond the training images' sizes, where those differ

Values = Any  # of NumPy or of TensorFlow: the graph holds these same rules
Mean = Callable[[Values], Values]


@dataclasses.dataclass(frozen=True)
class Intake:
    """What a model expects, from its frame and the properties of its good images."""

    frame: Frame
    properties: Mapping[str, Sequence[float]]

    def problem(self, picture: Picture) -> str:
        """Why the model cannot judge this image; empty if it can."""
        is_deep = np.bool_(picture.pixels.dtype != np.uint8)
        if self.frame.levels.scale:
            return "" if is_deep and picture.opaque().shape[2] == 1 else NOT_MEASURED
        slips = self.slips(_sample(picture, self.frame.levels), is_deep, _mean)
        return next((reason for reason, applies in slips.items() if applies), "")

    def slips(self, sample: Values, is_deep: Values, mean: Mean) -> dict[str, Values]:
        """Whether each reason applies. `sample` is RGB from 0 to 1, of the pixels of `properties.sample`."""
        if self.frame.levels.scale:
            return {NOT_MEASURED: ~is_deep}
        if not self._knows_colours:
            return {}
        # Bytes have only one scale. The graph cannot know beforehand that it is given bytes.
        has_scale = is_deep is not np.False_ or self.frame.levels.is_deep
        of_scale = self._of_scale(sample, is_deep, mean) if has_scale else {}
        return of_scale | self._of_colour(sample, mean, self.frame.tolerance.colour)

    def notes(self, picture: Picture) -> list[str]:
        """What differs from training, and was made up for."""
        found = (self._depth_note(picture), self._size_note(*picture.size), self._order_note(picture))
        return [note for note in found if note]

    @property
    def _knows_colours(self) -> bool:
        return all(self.properties.get(name) for name in ("brightness", "saturation", "warmth", "tint"))

    def _of_scale(self, sample: Values, is_deep: Values, mean: Mean) -> dict[str, Values]:
        levels, brightness = self.frame.levels, mean(sample)
        darkest, brightest = (levels.shade_of(value) for value in self._range("brightness"))
        is_dark, is_bright = brightness < FAR * darkest, FAR * brightness > brightest
        is_outside = (is_bright & (mean(sample > 1.05) > 0.001)) | (mean(sample > 2) > 0.01)
        if not levels.float_range:
            is_outside |= mean(sample < -0.25) > 0.01
        found = {TOO_HIGH: is_deep & is_outside, TOO_LOW: is_deep & is_dark & (mean(sample > QUARTER) < 0.001)}
        return found | ({EIGHT_BIT: ~is_deep & (is_dark | is_bright)} if levels.is_deep else {})

    def _of_colour(self, sample: Values, mean: Mean, colour_tolerance: float) -> dict[str, Values]:
        red, green, blue = (sample[..., channel] for channel in range(3))
        spread = (abs(red - green) + abs(green - blue) + abs(blue - red)) / 2
        saturations = sorted(self.properties["saturation"])
        if saturations[-1] < NEARLY_GREY / 3:
            return {COLOUR: mean(spread > COLOURED) > 0.2}
        # One grey file among many in colour is a slip itself.
        least = saturations[min(len(saturations) // 10, 1)]
        found = {GREY: mean(spread > 0) <= 0} if least > NEARLY_GREY else {}
        bluest, reddest = self._range("warmth")
        if bluest < -LEAST_WARMTH and reddest > LEAST_WARMTH:  # good images are of both kinds, as stained tissue is
            return found
        light = abs(mean(sample)) + 1e-6
        warmth, tint = mean(red - blue) / light, mean(green - (red + blue) / 2) / light
        # Warmth is red less blue, so a swap changes its sign. A coloured defect moves the other two as well.
        as_given = self._unusual_by("warmth", warmth)
        if_swapped = (
            self._unusual_by("warmth", -warmth)
            + self._unusual_by("tint", tint)
            + self._unusual_by("saturation", mean(spread) / light)
        )
        # Few images show little of their range. A lamp may move red and blue apart, each as far as is tolerated.
        unseen = (reddest - bluest) * max(0.2, 8 / len(saturations))
        explained = max(LEAST_WARMTH, unseen, 2 * colour_tolerance)
        return found | {SWAPPED: (as_given > explained) & (SURE * if_swapped < as_given)}

    def _range(self, name: str) -> tuple[float, float]:
        return min(self.properties[name]), max(self.properties[name])

    def _unusual_by(self, name: str, value: Values) -> Values:
        """The distance from the good images' range."""
        low, high = self._range(name)
        return (abs(value - low) + abs(value - high) - (high - low)) / 2

    def _depth_note(self, picture: Picture) -> str:
        levels, kind = self.frame.levels, picture.pixels.dtype
        if levels.scale:
            outside = levels.scale.share_outside(sample_of(picture.pixels)[0])
            return f"{outside:.0%} of its values lie outside the good images' range" if outside > 0.5 else ""
        if kind == np.uint8 and levels.is_deep:
            return "it has 8 bits, so 255 was taken as white"
        if kind == np.float32 and not levels.float_range:
            return f"the model was not trained on floats, so {_white(picture, levels):,g} was taken as white"
        return ""

    def _order_note(self, picture: Picture) -> str:
        """For a nearly grey part, where a swap changes no more than a tolerated lamp does."""
        tolerance = self.frame.tolerance.colour
        if (
            not self._knows_colours
            or picture.pixels.shape[2] < 3
            or max(map(abs, self._range("warmth"))) > 2 * tolerance
        ):
            return ""
        sample = _sample(picture, self.frame.levels)
        is_swapped = (self._of_colour(sample, _mean, allowed).get(SWAPPED) for allowed in (0, tolerance))
        return MAY_BE_SWAPPED if next(is_swapped) and not next(is_swapped) else ""

    def _size_note(self, height: int, width: int) -> str:
        heights = self.properties.get("height") or self.frame.scene[:1]
        widths = self.properties.get("width") or self.frame.scene[1:]
        shapes = np.divide(widths, heights)
        is_uniform = not (np.ptp(heights) or np.ptp(widths))
        spread = 1 if is_uniform else SIZE_SPREAD
        compared = ((height, heights), (width, widths), (width / height, shapes))
        fits = [min(known) / spread <= value <= max(known) * spread for value, known in compared]
        if all(fits):
            return ""
        usual = f"{'' if is_uniform else 'about '}{np.median(widths):.0f} x {np.median(heights):.0f}"
        what = "size" if fits[2] else "size and shape"
        return f"its {what} of {width} x {height} px is not that of the good images, {usual} px"


def _mean(values: np.ndarray) -> np.floating:
    """NumPy's takes several times as long on booleans."""
    return np.float64(np.count_nonzero(values) if values.dtype == bool else values.sum()) / values.size


def _white(picture: Picture, levels: Levels) -> float:
    if picture.pixels.dtype != np.float32:
        return 255.0 if picture.pixels.dtype == np.uint8 else levels.white_16
    if levels.float_range:
        return levels.float_range[1] - levels.float_range[0]
    return 1.0 if picture.pixels.max() <= UNIT_RANGE_PEAK else levels.integer_white


def _sample(picture: Picture, levels: Levels) -> np.ndarray:
    """Some of the pixels, as the graph decodes them."""
    values, white = sample_of(picture.pixels).transpose(1, 2, 0), _white(picture, levels)
    is_float = picture.pixels.dtype == np.float32
    if is_float and levels.float_range:
        values = values - levels.float_range[0]
    shades = values / white
    if values.shape[2] % 2 == 0:
        alpha = values[..., -1:] / (white if is_float else picture.white)
        shades = shades[..., :-1] * alpha + (1 - alpha)
    return np.broadcast_to(shades, (*shades.shape[:2], 3))
