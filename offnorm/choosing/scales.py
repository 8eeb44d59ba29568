"""Choosing the scale: the cheapest one at which a small model finds painted defects."""

import functools
import math
import time
from collections.abc import Callable, Sequence

import numpy as np

from offnorm.base import progress
from offnorm.choosing import trial
from offnorm.config.by_component import TrainerSettings
from offnorm.data import painting
from offnorm.reconstructors.choices import Scale, Trial
from offnorm.runtime.model.frame import TILING_PIXELS

DEFECT_SHARE = 0.02  # of the image's side: the painted defects' width, unless the user states one
PAINTED = 20
ENOUGH = 0.9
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

    highest_clean = max(map(trial.peak, model.errors(probes)))
    began = time.perf_counter()
    errors = model.errors(functools.partial(painted, number) for number in range(PAINTED))
    seconds = (time.perf_counter() - began) / PAINTED
    found = sum(trial.peak(one) > highest_clean for one in errors)
    return Trial(scale=scale, found=found, painted=PAINTED, seconds=seconds)


def pick(
    scales: Sequence[Scale], run: Callable[[Scale], Trial], width: float, budget: float | None
) -> tuple[Scale, list[Trial], str]:
    """The scale, the trials that were run, and the reason in words.

    Without a `budget` in seconds, the last scale is taken without a trial, since its result could change nothing.
    """
    trials: list[Trial] = []
    defects = f"painted defects {width:.0f} px wide"
    for number, scale in enumerate(scales):
        progress.advance("trying sizes", number, len(scales))
        if not budget and scale is scales[-1]:
            break
        trials.append(run(scale))
        if budget and trials[-1].seconds > budget:
            if number == 0:
                progress.warn(
                    f"choose.seconds: even {scale.describe()} takes {trials[0].seconds:.2g} s an image here. "
                    "Use the preset fast, or add a smaller size to choose.sizes."
                )
                return scale, trials, "it is the cheapest, though slower than choose.seconds"
            return scales[number - 1], trials, f"the next takes over {budget:g} s an image"
        if trials[-1].found >= ENOUGH * PAINTED:
            return scale, trials, f"it is the cheapest at which a small trial model finds nine in ten {defects}"
    return scales[-1], trials, f"it is the finest, and no cheaper one finds nine in ten {defects}"
