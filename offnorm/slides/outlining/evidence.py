"""Which groups of tiles score higher than chance explains. All arrays here are on the slide's grid of tiles.

The tiles' scores are smoothed, and each connected patch above a level is a candidate, whose mass is what it holds above
that level. A candidate counts if normal tiles, laid out at random on this very tissue, seldom give such a mass.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy import ndimage, special

from offnorm.base.robust import robust_scale
from offnorm.config.slides import SlideSettings
from offnorm.runtime.model.conformal import conformal

# Scores are in deviations of the calibration tiles' scores, from their median.
LEVEL = 1.4  # about midway between normal tissue and a lesion that single tiles barely show
LOWEST, HIGHEST = -1.5, 3.5  # beyond these a tile adds no more evidence, so that it cannot decide for its neighbours
MOST_SHIFT = 1.0  # that stain is taken to explain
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
    shift: float  # what was put down to the slide's stain
    width: float  # of the kernel, in tiles


def local_mean(values: np.ndarray, tissue: np.ndarray, sigma: float) -> np.ndarray:
    """The kernel-weighted mean of `values` [..., height, width] over the `tissue` [height, width] nearby."""
    total = ndimage.gaussian_filter((values * tissue).astype(np.float32), sigma, mode="constant", axes=(-2, -1))
    support = ndimage.gaussian_filter(tissue.astype(np.float32), sigma, mode="constant")
    return total / np.maximum(support, LEAST_SUPPORT)


def weigh(
    scores: np.ndarray, tissue: np.ndarray, calibration: Sequence[float], settings: SlideSettings, smallest: float = 0
) -> Evidence:
    """`calibration` holds normal tiles' scores, and `smallest` is the smallest lesion's width in tiles."""
    centre, spread = robust_scale(np.array(calibration))
    spread = spread or 1.0
    normal, scores = (np.array(calibration) - centre) / spread, np.where(tissue, (scores - centre) / spread, 0)
    width = float(np.clip(smallest / 4, WIDTH, WIDEST))
    if not tissue.any():
        return Evidence(scores, tissue, tissue, 0.0, width)
    rate = settings.false_outline_rate
    scan = _Scan(tissue, width, (1 - BLATANT_SHARE) * rate)

    def against(presumed_normal: np.ndarray, quantile: float, likeness: float) -> tuple[np.ndarray, float]:
        own = scores[presumed_normal]
        if not settings.stain_correction or len(own) < LEAST_TILES:
            return scan.patches(scores, normal, likeness), 0.0
        lift = max(0.0, float(np.quantile(own, quantile) - np.quantile(normal, quantile)))
        shift = min(lift, MOST_SHIFT)
        # Tissue in patches shows few kinds of itself, so its own scores understate how far normal ones spread.
        usual = np.concatenate([own - lift, normal]) if likeness else own - lift
        return scan.patches(scores - shift, usual, likeness), shift

    patches, shift = against(tissue, LOW_SHARE, 0.0)
    if patches.any():  # lesions have distorted what counted as normal, so look again from the rest of the slide
        rest = tissue & ~patches
        # Without its highest patch a normal slide looks less patchy than it is, and with a lesion more so.
        likeness = min(MOST_UNDERSTATED * _likeness(scores, rest), _likeness(scores, tissue))
        second = against(rest, 0.5, likeness)
        patches, shift = second if rest.sum() >= LEAST_TILES else (patches, shift)
    blatant = tissue & (scores - shift > conformal(normal, BLATANT_SHARE * rate / tissue.sum()))
    return Evidence(np.where(tissue, scores - shift, 0), patches, blatant, shift, width)


@dataclasses.dataclass(frozen=True)
class _Scan:
    tissue: np.ndarray
    width: float
    rate: float

    def patches(self, scores: np.ndarray, normal: np.ndarray, likeness: float) -> np.ndarray:
        """Those whose mass is rare among slides of `normal` scores, where neighbours have that correlation."""
        (labels,), masses = self._candidates(scores[None], self.tissue)
        if not masses.any():
            return labels > 0
        return (masses > conformal(self._masses_by_chance(np.sort(normal), likeness), self.rate))[labels]

    def _candidates(self, slides: np.ndarray, tissue: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Scores [slides, rows, columns] -> each tile's candidate or 0, and the mass under each of those numbers."""
        excess = (local_mean(np.clip(slides, LOWEST, HIGHEST), tissue, self.width) - LEVEL).clip(0) * tissue
        labels, _ = ndimage.label(excess > 0, np.pad(TOUCHING[None], [(1, 1), (0, 0), (0, 0)]))
        return labels, np.bincount(labels.ravel(), excess.ravel())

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
    scores = np.clip(scores, LOWEST, HIGHEST)
    first = np.concatenate([scores[1:][down], scores[:, 1:][across]])
    second = np.concatenate([scores[:-1][down], scores[:, :-1][across]])
    if len(first) < LEAST_TILES or not (first.std() and second.std()):
        return 0.0
    return max(0.0, float(np.corrcoef(first, second)[0, 1] - len(first) ** -0.5))
