"""Finding the mark itself in a region, whose outline is as blurred as the map.

A mark's edge is a closed line along which the image steps in one direction of colour, where the part has no edge of
its own. Of many such lines, the one is taken that has the most evidence and best explains the map's heat.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from ...images.picture import Picture
from . import proposals
from .patch import Patch, Window

STEP_PIXELS = 2  # over which a step is taken
LEAST_STEP = 2.0  # of 255: the usual step on a plain surface counts as this
COLOUR_RIDGE = 0.05  # a step in a colour that the surroundings lack counts up to 1 / sqrt of this times as much
CHANCE = 0.2  # the clarity that any line has
LEAST_EVIDENCE = 2.0
REACH = 0.9  # in cells: how far from a mark the map is hot
BLUR, BLUR_BY_CLARITY = 2.2, 1.5  # in cells: by how much an outline may be longer than its mark
RIM = 2  # pixels around a mark that are painted out with it
LEAST_EXPLAINED = 0.75  # of the heat


@dataclasses.dataclass(frozen=True)
class Mark:
    """In the image's pixels."""

    window: Window
    inside: np.ndarray  # uint8, which covers the window at any size
    length: float
    area: float


class _Lines:
    """All lines' points in one array, so that they are weighed at once."""

    def __init__(self, lines: Sequence[np.ndarray]) -> None:
        self.lines, self.points = lines, np.concatenate(lines)
        self.counts = np.array([len(line) for line in lines])
        self.starts = np.cumsum(self.counts) - self.counts

    def mean(self, values: np.ndarray) -> np.ndarray:
        """From a number for each point to one for each line."""
        return np.add.reduceat(values, self.starts) / self.counts

    def spread(self, values: np.ndarray) -> np.ndarray:
        """From a value for each line to one for each point."""
        return np.repeat(values, self.counts, axis=0)

    def shifted(self, by: int) -> np.ndarray:
        """For each point, the one so much further along its line."""
        starts = self.spread(self.starts)
        return self.points[starts + (np.arange(len(starts)) - starts + by) % self.spread(self.counts)]


def find(patch: Patch) -> Mark | None:
    """None if no line stands out, or none explains the region."""
    import cv2

    whitening, usual_step = _usual_steps(patch.colours)
    proposed = [*proposals.level_lines(patch), *proposals.loops(patch, usual_step / np.sqrt(3))]
    explained = _explained(_Lines(proposed), patch) if proposed else np.zeros(0)
    (able,) = np.nonzero(explained >= LEAST_EXPLAINED)
    if not len(able):
        return None
    lines = _Lines([proposed[place] for place in able])
    clarity = _clarity(lines, patch, whitening, usual_step)
    heat = lines.mean(patch.heat[lines.points[:, 1], lines.points[:, 0]])
    evidence = clarity * np.sqrt(lines.counts) * heat * explained[able] ** 2
    best = int(evidence.argmax())
    corners = cv2.convexHull(lines.lines[best])[:, 0]
    length = float(np.linalg.norm(corners[:, None] - corners, axis=2).max()) + 1
    # A break or a smear has no one edge, and the best line is then only a piece of it.
    blur = patch.cell * max(BLUR, BLUR_BY_CLARITY * clarity[best])
    if evidence[best] < LEAST_EVIDENCE or length + blur < patch.outline:
        return None
    inside = np.zeros(patch.grey.shape, np.uint8)
    cv2.fillPoly(inside, [lines.lines[best]], (1,))
    return Mark(patch.window, inside, length * patch.scale, int(inside.sum()) * patch.scale**2)


def _usual_steps(colours: np.ndarray) -> tuple[np.ndarray, float]:
    """A matrix after which the patch's steps are as common in every colour, and the size of its usual step."""
    padded = np.pad(colours, [(0, STEP_PIXELS), (0, STEP_PIXELS), (0, 0)], "edge")
    here = colours[::4, ::4]
    down, across = padded[STEP_PIXELS::4, :-STEP_PIXELS:4] - here, padded[:-STEP_PIXELS:4, STEP_PIXELS::4] - here
    steps = np.concatenate([down, across]).reshape(-1, 3)
    sizes = np.linalg.norm(steps, axis=1)
    usual = max(LEAST_STEP, float(np.sort(sizes)[int(0.6 * len(sizes))]))
    directions = steps / (sizes[:, None] + usual)
    spread = directions.T @ directions
    variances, axes = np.linalg.eigh(spread / (np.trace(spread) + 1e-9) + COLOUR_RIDGE * np.eye(3))
    return (axes / np.sqrt(variances)).astype(np.float32), usual


def _explained(lines: _Lines, patch: Patch) -> np.ndarray:
    """The share of the heat that lies near each line. It is 0 for one that leaves the patch, as the part's own do."""
    import cv2

    lows, highs = np.minimum.reduceat(lines.points, lines.starts), np.maximum.reduceat(lines.points, lines.starts)
    size, reach = np.array(patch.heat.shape[::-1]), round(REACH * patch.cell)
    leaves = (np.hstack([lows == 0, highs == size - 1]) & patch.open_sides).any(1)
    (left, top), (right, bottom) = (lows - reach).clip(0).T, np.minimum(highs + reach + 1, size).T
    sums = cv2.integral(np.maximum(patch.heat - proposals.HOT, 0))
    near = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
    return np.where(leaves, 0, near / max(sums[-1, -1], 1e-9))


def _clarity(lines: _Lines, patch: Patch, whitening: np.ndarray, usual_step: float) -> np.ndarray:
    """For each line. The logarithm makes a line with a weak stretch lose to one that is clear all round."""
    height, width = patch.grey.shape
    along = (lines.shifted(2) - lines.shifted(-2)).astype(np.float32)
    outwards = along[:, ::-1] * np.array([-1, 1], np.float32) / (np.hypot(*along.T)[:, None] + 1e-6)
    beyond = np.rint(lines.points + STEP_PIXELS * outwards).astype(np.int32)
    inner = lines.points[:, 1] * width + lines.points[:, 0]
    outer = beyond[:, 1].clip(0, height - 1) * width + beyond[:, 0].clip(0, width - 1)
    colours, usual = patch.colours.reshape(-1, 3), patch.usual.ravel()
    steps = (colours.take(inner, 0) - colours.take(outer, 0)) @ whitening
    sizes = np.sqrt(np.einsum("ij,ij->i", steps, steps))
    direction = np.add.reduceat(steps / (sizes[:, None] + usual_step), lines.starts)
    direction /= np.linalg.norm(direction, axis=1, keepdims=True) + 1e-6
    expected = (usual[inner] - usual[outer]) * lines.spread(direction @ whitening.sum(0))
    surprise = np.einsum("ij,ij->i", steps, lines.spread(direction)) - np.maximum(expected, 0)
    return lines.mean(np.log1p(np.maximum(surprise, 0) / usual_step)) - CHANCE


def painted_out(picture: Picture, found: Sequence[Mark]) -> Picture:
    """A copy in which each mark, with a thin rim, is filled in from around it."""
    import cv2

    pixels = picture.pixels.copy()
    for mark in found:
        own = pixels[mark.window]
        with_rim = cv2.dilate(mark.inside, np.ones((2 * RIM + 1,) * 2, np.uint8))
        covered = cv2.resize(with_rim, own.shape[1::-1], interpolation=cv2.INTER_NEAREST)
        for channel in range(own.shape[2]):
            own[..., channel] = cv2.inpaint(np.ascontiguousarray(own[..., channel]), covered, 3, cv2.INPAINT_NS)
    return Picture(pixels)
