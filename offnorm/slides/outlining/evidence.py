"""Which groups of tiles score higher than chance explains. All arrays here are on the slide's grid of tiles.

The tiles' scores are smoothed, and each connected patch above a level is a candidate, whose mass is the sum of the
squares above that level, since normal tissue gives wide patches more often than high ones. A candidate counts if normal
tiles, laid out at random on this very tissue, seldom give such a mass.
"""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
from scipy import ndimage, special

from offnorm.base.robust import robust_scale
from offnorm.config.slides import SlideSettings
from offnorm.runtime.model.conformal import conformal

# Scores are in deviations of the calibration tiles' scores, from their median.
LEVEL = 1.4  # about midway between normal tissue and a lesion that single tiles barely show
# On a slide with enough tiles, the level lies so many of its own deviations above its own mean, but no lower than this.
OWN_LEVEL, LOWEST_LEVEL = 0.85, 1.0
LOWEST, HIGHEST = -1.5, 3.5  # beyond these a tile adds no more evidence, so that it cannot decide for its neighbours
MOST_SHIFT = 1.6  # by which a normal slide's median may lie higher, as after another scanner or compression
LOW_SHARE = 0.3  # a quantile of the slide's scores that is still normal tissue's when half the slide is a lesion
WIDTH, WIDEST = 0.8, 4.0  # of the kernel, in tiles
PATCH_WIDTH = 2.0  # of the patches in which normal tissue is taken to resemble itself
MOST_UNDERSTATED = 1.5  # the factor by which that resemblance may be, once the candidates are left out
# Less tissue than this under the kernel counts as this much, so that one odd crumb is no region.
LEAST_SUPPORT = 0.5
LEAST_TILES = 30  # from which a slide can speak for itself
BLATANT_SHARE = 0.2  # of the false-outline rate, which is spent on single tiles
DRAWS = 400
TILES_AT_ONCE = 1_000_000
TOUCHING = np.ones((3, 3), bool)


@dataclasses.dataclass(frozen=True)
class Evidence:
    """What stands out on a slide."""

    scores: np.ndarray  # in deviations, less `shift`; 0 without tissue
    patches: np.ndarray  # bool: the candidates that count
    blatant: np.ndarray  # bool: tiles that need no neighbour's support
    width: float  # of the kernel, in tiles
    shift: float = 0.0  # what was put down to the slide's stain or scanner
    usual: float = 0.0  # the mean of `scores` on the rest of the slide
    spread: float = 1.0  # and their deviation
    is_mostly_abnormal: bool = False


def local_mean(values: np.ndarray, tissue: np.ndarray, sigma: float) -> np.ndarray:
    """The kernel-weighted mean of `values` [..., height, width] over the `tissue` [height, width] nearby."""
    total = ndimage.gaussian_filter((values * tissue).astype(np.float32), sigma, mode="constant", axes=(-2, -1))
    support = ndimage.gaussian_filter(tissue.astype(np.float32), sigma, mode="constant")
    return total / np.maximum(support, LEAST_SUPPORT)


def weigh(
    scores: np.ndarray, tissue: np.ndarray, calibration: Sequence[float], settings: SlideSettings, smallest: float = 0
) -> Evidence:
    """`calibration` holds normal tiles' scores, and `smallest` is the smallest lesion's width in tiles."""
    normal, scores = in_deviations(calibration, calibration), np.where(tissue, in_deviations(scores, calibration), 0)
    width = float(np.clip(smallest / 4, WIDTH, WIDEST))
    if not tissue.any():
        return Evidence(scores, tissue, tissue, width)
    rate = settings.false_outline_rate
    can_speak = settings.stain_correction and tissue.sum() >= LEAST_TILES
    is_mostly_abnormal = bool(can_speak and np.median(scores[tissue]) > MOST_SHIFT)

    def against(own: np.ndarray, lift_of: Callable[[np.ndarray], float], likeness: float) -> tuple[np.ndarray, float]:
        """`own` has the scores of the tiles that are taken for normal."""
        if not can_speak or len(own) < LEAST_TILES or np.median(own) > MOST_SHIFT:
            return _Scan(tissue, width, rate, LEVEL).patches(scores, normal, likeness), 0.0
        shift = max(0.0, lift_of(own) - lift_of(normal))
        level = np.clip(_mean(own) + OWN_LEVEL * _bounded(own).std(), LOWEST_LEVEL, shift + LEVEL) - shift
        # Tissue in patches shows few kinds of itself, so its own scores understate how far normal ones spread.
        usual = np.concatenate([own - shift, normal]) if likeness else own - shift
        return _Scan(tissue, width, rate, float(level)).patches(scores - shift, usual, likeness), shift

    patches, shift = against(scores[tissue], lambda values: float(np.quantile(values, LOW_SHARE)), 0.0)
    rest = tissue & ~patches
    if patches.any() and rest.sum() >= LEAST_TILES:  # lesions have distorted what counted as normal, so look again
        # Without its highest patch a normal slide looks less patchy than it is, and with a lesion more so.
        likeness = min(MOST_UNDERSTATED * _likeness(scores, rest), _likeness(scores, tissue))
        patches, shift = against(scores[rest], _mean, likeness)
    scores = np.where(tissue, scores - shift, 0)
    blatant = tissue & (scores > conformal(normal, BLATANT_SHARE * rate / tissue.sum()))
    rest = tissue & ~patches
    usual = _bounded(scores[rest] if rest.sum() >= LEAST_TILES else normal)
    return Evidence(scores, patches, blatant, width, shift, float(usual.mean()), float(usual.std()), is_mostly_abnormal)


def in_deviations(scores: np.ndarray | Sequence[float], calibration: Sequence[float]) -> np.ndarray:
    centre, spread = robust_scale(np.array(calibration))
    return np.asarray((np.array(scores) - centre) / (spread or 1.0))


def _bounded(scores: np.ndarray) -> np.ndarray:
    return np.clip(scores, LOWEST, HIGHEST)


def _mean(scores: np.ndarray) -> float:
    return float(_bounded(scores).mean())


@dataclasses.dataclass(frozen=True)
class _Scan:
    tissue: np.ndarray
    width: float
    rate: float  # of false outlines
    level: float

    def patches(self, scores: np.ndarray, normal: np.ndarray, likeness: float) -> np.ndarray:
        """Those whose mass is rare among slides of `normal` scores, where neighbours have that correlation."""
        (labels,), masses = self._candidates(scores[None], self.tissue)
        if not masses.any():
            return labels > 0
        by_chance = self._masses_by_chance(np.sort(normal), likeness)
        return (masses > conformal(by_chance, (1 - BLATANT_SHARE) * self.rate))[labels]

    def _candidates(self, slides: np.ndarray, tissue: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Scores [slides, rows, columns] -> each tile's candidate or 0, and the mass under each of those numbers."""
        excess = (local_mean(_bounded(slides), tissue, self.width) - self.level).clip(0) * tissue
        labels, _ = ndimage.label(excess > 0, np.pad(TOUCHING[None], [(1, 1), (0, 0), (0, 0)]))
        return labels, np.bincount(labels.ravel(), excess.ravel() ** 2)

    def _masses_by_chance(self, normal: np.ndarray, likeness: float) -> np.ndarray:
        """The largest on each of many made-up normal slides. `normal` is ascending."""
        tissue, random = self._without_wide_gaps(), np.random.default_rng(0)
        shape = (min(DRAWS, max(1, TILES_AT_ONCE // tissue.size)), *tissue.shape)
        largest: list[float] = []
        while len(largest) < DRAWS:
            ranks = np.minimum(_shares(shape, likeness, random) * len(normal), len(normal) - 1).astype(int)
            labels, masses = self._candidates(normal[ranks], tissue)
            largest.extend(masses[labels].max((1, 2)))
        return np.array(largest)

    def _without_wide_gaps(self) -> np.ndarray:
        """Glass that no kernel crosses only costs time."""
        reach = 2 * round(2 * self.width) + 1
        rows, columns = (ndimage.maximum_filter1d(self.tissue.any(axis), reach) for axis in (1, 0))
        return self.tissue[rows][:, columns]


def _shares(shape: tuple[int, ...], likeness: float, random: np.random.Generator) -> np.ndarray:
    """[slides, rows, columns], uniform from 0 to 1, with about that correlation between neighbours."""
    if not likeness:
        return random.random(shape)
    own, noise = random.standard_normal((2, *shape), np.float32)
    shared = ndimage.gaussian_filter(noise, PATCH_WIDTH, mode="wrap", axes=(1, 2))
    return special.ndtr(np.sqrt(1 - likeness) * own + np.sqrt(likeness) * shared / shared.std())


def _likeness(scores: np.ndarray, tissue: np.ndarray) -> float:
    """The correlation of neighbouring tiles, less what chance gives. Real tissue lies in patches of one kind."""
    down, across = tissue[1:] & tissue[:-1], tissue[:, 1:] & tissue[:, :-1]
    scores = _bounded(scores)
    first = np.concatenate([scores[1:][down], scores[:, 1:][across]])
    second = np.concatenate([scores[:-1][down], scores[:, :-1][across]])
    if len(first) < LEAST_TILES or not (first.std() and second.std()):
        return 0.0
    return max(0.0, float(np.corrcoef(first, second)[0, 1] - len(first) ** -0.5))
