"""Choosing the scale: the cheapest one at which a small model finds painted defects, or sees them as well as any."""

import functools
import math
import time
from collections.abc import Callable, Sequence

import numpy as np

from offnorm.base import progress
from offnorm.choosing import trial
from offnorm.config.by_component import TrainerSettings
from offnorm.config.choosing import ChooseSettings
from offnorm.data import painting
from offnorm.reconstructors.choices import Scale, Trial
from offnorm.runtime.model.frame import TILING_PIXELS

DEFECT_SHARE = 0.02  # of the image's side: the painted defects' width, unless the user states one
PAINTED = 20
ENOUGH = 0.9
AS_WELL = 0.85  # the share of the finest scale's rise that a cheaper one must reach
LEAST_RISE = 0.05  # below this the defects are hardly seen, and say nothing of which scale is better
NEARLY = 0.9  # a size within this share of the images' own shows all that they hold
TILING_GROWTH = 1.5  # of the side, from one tiled scale to the next


def side_of(typical: tuple[int, int]) -> float:
    """The side of a square with the images' area."""
    return math.sqrt(math.prod(typical))


def candidates(settings: TrainerSettings, typical: tuple[int, int], stride: int) -> list[Scale]:
    """From the cheapest up. They end with the first that shows all that the images hold."""
    image, side = settings.image, side_of(typical)
    sizes = settings.choose.sizes_for(stride)
    stated = settings.choose.smallest_defect or settings.choose.seconds
    is_large = math.prod(typical) > TILING_PIXELS
    if image.tiling is True or (image.tiling == "auto" and is_large and not stated):
        return [Scale(size=sizes[0], reduction=image.reduction)]
    scales = [Scale(size=size) for size in sizes if size < NEARLY * side]
    scales += [Scale(size=size) for size in sizes if size >= NEARLY * side][:1]
    if image.tiling == "auto" and (settings.choose.smallest_defect or is_large):
        shown = float(sizes[-1])
        while shown < NEARLY * side:
            shown *= TILING_GROWTH
            scales.append(Scale(size=sizes[-1], reduction=max(1.0, round(side / shown, 2))))
    return scales


def try_scale(scale: Scale, model: trial.TrialModel, probes: Sequence[trial.Image], width: float, seed: int) -> Trial:
    """Paint defects on the probes, the same at every scale. One is found if it scores above every clean probe."""

    within = model.frame.roi.mask if model.frame.roi else None

    def painted(number: int) -> np.ndarray:
        kind = painting.KINDS[number % len(painting.KINDS)]
        random = np.random.default_rng([seed, number])
        return painting.paint(probes[number % len(probes)](), kind, width, random, within)

    clean = np.array([trial.peak(one) for one in model.errors(probes)])
    began = time.perf_counter()
    errors = model.errors(functools.partial(painted, number) for number in range(PAINTED))
    seconds = (time.perf_counter() - began) / PAINTED
    peaks = np.array([trial.peak(one) for one in errors])
    rise = np.log((peaks + 1e-9) / (np.resize(clean, PAINTED) + 1e-9)).mean()
    return Trial(scale=scale, found=np.sum(peaks > clean.max()), painted=PAINTED, seconds=seconds, rise=rise)


def pick(
    scales: Sequence[Scale], run: Callable[[Scale], Trial], width: float, wishes: ChooseSettings
) -> tuple[Scale, list[Trial], str]:
    """The scale, the trials that were run, and the reason in words. A trial that could change nothing is not run."""
    trials: dict[int, Trial] = {}

    def tried(number: int) -> Trial:
        if number not in trials:
            progress.advance("trying sizes", len(trials), len(scales))
            trials[number] = run(scales[number])
        return trials[number]

    number, why = _picked(tried, len(scales) - 1, f"painted defects {width:.0f} px wide", wishes)
    return scales[number], [trials[at] for at in sorted(trials)], why


def _picked(tried: Callable[[int], Trial], finest: int, defects: str, wishes: ChooseSettings) -> tuple[int, str]:
    budget = wishes.seconds
    for number in range(finest + 1 if budget else finest):
        own = tried(number)
        if budget and own.seconds > budget:
            if number:
                return number - 1, f"the next takes over {budget:g} s an image"
            progress.warn(
                f"choose.seconds: even {own.scale.describe()} takes {own.seconds:.2g} s an image here. "
                "Use the preset fast, or add a smaller size to choose.sizes."
            )
            return number, "it is the cheapest, though slower than choose.seconds"
        if _finds_enough(own):
            return number, f"it is the cheapest at which a small trial model finds nine in ten {defects}"
        if budget or wishes.smallest_defect:  # the user has said what pixels are worth
            continue
        if own.rise >= max(LEAST_RISE, AS_WELL * tried(finest).rise):
            return number, f"more pixels would show {defects} hardly better"
        if not _finds_enough(tried(finest)):
            return finest, f"it is the finest, and even there a small trial model misses {defects}"
    return finest, f"it is the finest, and no cheaper one finds nine in ten {defects}"


def _finds_enough(result: Trial) -> bool:
    return result.found >= ENOUGH * result.painted
