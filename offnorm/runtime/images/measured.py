"""Measured images, such as heights and temperatures: how to know them, and how their values become shades."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pydantic

# What sensors and programs write where they have no value. NaN always means that.
USUAL_FILLS = (0, -1, 999, -999, 9999, -9999, 99999, -99999, 32767, -32767, -32768, 65535)
SHARES = np.linspace(0.001, 0.999, 129)  # a hot pixel must not set the scale
SURVEY_SIDE = 512
NARROW = 0.1  # of its level: no photograph spans less
FINEST_GRAIN = 0.0035  # of white: below one step of eight bits, and below the noise of light itself
FINEST_GRAIN_WITHOUT_BLACK = 0.01  # where the values stay far from 0 too, as few photographs' do
SPARSE = 0.08  # of the whole range: a longer stretch between two neighbouring `SHARES` is nearly empty
MARGIN = 0.15  # of the range in use, on each side of it
GAPS = 0.1  # of the shades, for all nearly empty stretches together
DARKEST, LIGHTEST = 0.1, 0.9  # the greys of a scale's ends
# A backbone overlooks a change of brightness, but not one of colour.
BELOW, ABOVE, MISSING = (0.0, 0.2, 1.0), (1.0, 0.1, 0.0), (0.0, 0.25, 0.1)


@dataclasses.dataclass(frozen=True)
class Survey:
    """What one deep, grey image shows of its values."""

    quantiles: tuple[float, ...]  # at `SHARES`, without `USUAL_FILLS`; empty if nothing is left
    fills: tuple[float, ...]  # those of `USUAL_FILLS` that it holds
    has_nan: bool
    grain: float  # the size of its larger second differences
    is_counted: bool  # whether its values are a camera's whole numbers, perhaps divided by 255

    @classmethod
    def of(cls, plane: np.ndarray) -> "Survey":
        """`plane` is [height, width]."""
        rows = plane[:: max(1, len(plane) // SURVEY_SIDE)].astype(np.float32)
        is_fill, is_nan = np.isin(rows, USUAL_FILLS), np.isnan(rows)
        values = rows[~(is_fill | is_nan)]
        bends = np.abs(np.diff(np.where(is_fill, np.nan, rows), 2))
        bends = bends[bends > 0]
        is_whole, is_eight_bit = (bool(np.all(np.abs(x - x.round()) < 1e-3)) for x in (values, 255 * values))
        return cls(
            quantiles=tuple(np.quantile(values, SHARES, method="nearest").tolist()) if values.size else (),
            fills=tuple(np.unique(rows[is_fill]).tolist()),
            has_nan=bool(is_nan.any()),
            grain=float(np.quantile(bends, 0.9)) if bends.size else np.inf,
            is_counted=is_whole or (is_eight_bit and bool(values.max() <= 1)),
        )


def are_measured(surveys: Sequence[Survey]) -> bool:
    """A photograph counts light from 0 upwards, has a value everywhere, and is grainy."""
    values = _pooled(surveys)
    if any(survey.has_nan for survey in surveys):
        return True
    if not values.size:
        return False
    low, high = values[0], values[-1]
    fills = _fills(surveys, values)
    if low < 0 or min(fills, default=0) < 0 or not all(survey.is_counted for survey in surveys):
        return True
    grain = np.median([survey.grain for survey in surveys]) / high
    in_use = sum(top - bottom for bottom, top in _bands(values)) if fills else high - low
    lacks_black = bool(fills) or low > high / 2
    return bool(in_use < NARROW * high or grain < (FINEST_GRAIN_WITHOUT_BLACK if lacks_black else FINEST_GRAIN))


class Scale(pydantic.BaseModel):
    """A rising line from values to shades. It spends few shades on empty stretches, as between a part and its belt."""

    values: list[float]
    shades: list[float]  # of each of those, from 0 to 1
    fills: list[float] = []  # the values that mean "missing", besides NaN
    has_holes: bool = False  # whether good images lack some values

    @classmethod
    def of(cls, surveys: Sequence[Survey]) -> "Scale":
        """For images like these."""
        pooled = _pooled(surveys)
        pooled = pooled if pooled.size else np.zeros(len(SHARES))
        fills = _fills(surveys, pooled)
        values, shades = _line(pooled)
        has_holes = bool(fills) or any(survey.has_nan for survey in surveys)
        if has_holes and not values[0] <= 0 <= values[-1]:  # programs turn NaN into 0 and back
            fills = sorted({0.0, *fills})
        return cls(values=values, shades=shades, fills=fills, has_holes=has_holes)

    def difference(self, contrast: float) -> float:
        """The difference of values that looks like this share of black to white, where good images' values lie."""
        return contrast / (LIGHTEST - DARKEST) * float(np.min(np.diff(self.values) / np.diff(self.shades)))

    def describe(self) -> str:
        missing = " or ".join(["NaN", *(f"{fill:g}" for fill in self.fills)])
        return (
            f"These images hold measurements, such as heights or temperatures, so no change of light is forgiven. "
            f"Values from {self.values[0]:.6g} to {self.values[-1]:.6g} are told apart, and {missing} means missing. "
            "If they are photographs, add --set data.measured=false."
        )

    def share_outside(self, plane: np.ndarray) -> float:
        """Of the pixels, those with a value that lies past either end."""
        is_outside = (plane < self.values[0]) | (plane > self.values[-1])
        return float(np.mean(is_outside & ~np.isin(plane, self.fills)))

    def picture(self, plane: np.ndarray) -> np.ndarray:
        """[height, width] -> uint8 [height, width, 3] for people to look at."""
        is_missing = np.isnan(plane) | np.isin(plane, self.fills)
        grey = np.interp(np.where(is_missing, 0, plane), self.values, self.shades)
        return (255 * np.where(is_missing[..., None], MISSING, grey[..., None])).astype(np.uint8)


def _pooled(surveys: Sequence[Survey]) -> np.ndarray:
    """The quantiles of all the images together; empty if they hold only fills."""
    values = [value for survey in surveys for value in survey.quantiles]
    return np.quantile(values, SHARES, method="nearest") if values else np.zeros(0)


def _bands(quantiles: np.ndarray) -> list[tuple[float, float]]:
    """The stretches in which values are common."""
    runs = np.split(quantiles, np.flatnonzero(np.diff(quantiles) > SPARSE * np.ptp(quantiles)) + 1)
    return [(run[0], run[-1]) for run in runs if len(run) > 1]


def _fills(surveys: Sequence[Survey], pooled: np.ndarray) -> list[float]:
    """The usual fills that stand apart from the values. So does a 0 that most images hold amid fractions."""
    low, high = pooled[0], pooled[-1]
    is_counted = all(survey.is_counted for survey in surveys)
    apart = max(0.05 * (high - low), 2 if is_counted and high > 1 else 0)
    found = {fill for survey in surveys for fill in survey.fills if not low - apart <= fill <= high + apart}
    if not is_counted and low < 0 < high and np.mean([0 in survey.fills for survey in surveys]) > 0.5:
        found.add(0.0)
    return sorted(found)


def _line(quantiles: np.ndarray) -> tuple[list[float], list[float]]:
    """The corners of a `Scale`: steep over the bands of values that are in use and their margins, and flat between."""
    whole = float(np.ptp(quantiles)) or max(1e-3 * abs(quantiles[0]), 1e-6)
    bands = _bands(quantiles)
    # A thousandth of the whole range keeps the corners apart in float32 where the bands have no width.
    margin = max(MARGIN * (sum(high - low for low, high in bands) or whole), 1e-3 * whole)
    corners: list[float] = []
    for low, high in bands:
        if corners and low - margin <= corners[-1] + margin:
            corners[-1] = high + margin
        else:
            corners += [low - margin, high + margin]
    is_band = [index % 2 == 0 for index in range(len(corners) - 1)]
    if quantiles[0] < corners[0] + margin / 2:
        corners, is_band = [quantiles[0] - margin, *corners], [False, *is_band]
    if quantiles[-1] > corners[-1] - margin / 2:
        corners, is_band = [*corners, quantiles[-1] + margin], [*is_band, False]
    lengths = np.diff(corners)
    longest_gap = GAPS * lengths[is_band].sum() / max(1, is_band.count(False))
    rises = np.cumsum([0, *np.where(is_band, lengths, np.minimum(lengths, longest_gap))])
    return [float(corner) for corner in corners], (rises / rises[-1]).tolist()
