"""Closed lines that may be a mark's edge. Each is int32 [points, 2], as x and y, in the direction of OpenCV's."""

from collections.abc import Iterator

import numpy as np

from .patch import Patch, quantile

LEVELS = np.array([0.1, 0.25, 0.42, 0.6, 0.8, 0.96])  # between a view's median and its peak
HOT = 0.35
LEAST_POINTS = 6
MEDIAN_SIDE = 11
RAYS = 36
BEND_COST = 0.2  # for each pixel by which a loop's radius changes from ray to ray
_TO_CHROMA = np.array([[0.7, 0, -0.7], [-0.4, 0.8, -0.4]], np.float32)


def level_lines(patch: Patch) -> Iterator[np.ndarray]:
    """Around what stands out in some view of the patch."""
    is_hot = patch.heat > HOT
    for view in _views(patch) if is_hot.any() else ():
        low, high = quantile(view, 0.5), float(view[is_hot].max())
        for level in low + LEVELS * (high - low) if high > low + 1 else ():
            above = (view > np.float32(level)).view(np.uint8)
            yield from _edges(above)


def _views(patch: Patch) -> Iterator[np.ndarray]:
    """In each, some kind of mark is high: lighter or darker, thin, unlike its likest place, or of another colour."""
    import cv2

    thin = patch.grey - cv2.medianBlur(patch.grey.clip(0, 255).astype(np.uint8), MEDIAN_SIDE)
    for lighter in (patch.grey, thin, patch.grey - patch.usual):
        yield from (lighter, -lighter)
    first, second = cv2.split(cv2.transform(patch.colours, _TO_CHROMA))
    yield cv2.magnitude(first - quantile(first, 0.5), second - quantile(second, 0.5))


def loops(patch: Patch, usual_step: float) -> Iterator[np.ndarray]:
    """Around the heat's centre, a lighter and a darker one. A stain that lets a texture through has no level line."""
    import cv2

    weights = cv2.moments(np.maximum(patch.heat - HOT, 0))
    if not weights["m00"]:
        return
    angles, radii = np.arange(RAYS)[:, None] * 2 * np.pi / RAYS, np.arange(2, max(6, max(patch.grey.shape) // 2))
    xs = (weights["m10"] / weights["m00"] + np.cos(angles) * radii).astype(np.float32)
    ys = (weights["m01"] / weights["m00"] + np.sin(angles) * radii).astype(np.float32)
    grey = cv2.remap(patch.grey, xs, ys, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    coldness = np.maximum(0, 1 - cv2.remap(patch.heat, xs, ys, cv2.INTER_LINEAR)[:, :-2] / 0.25)
    falls = (grey[:, :-2] - grey[:, 2:]) / usual_step
    for steps in (falls, -falls):
        gains = (np.log1p(np.maximum(steps, 0)).clip(0, 2) - 3 * coldness) * (radii[:-2] / radii[-1]) ** 0.25
        chosen = np.arange(RAYS), _best_round(gains.astype(np.float32))
        inside = np.zeros(patch.grey.shape, np.uint8)
        cv2.fillPoly(inside, [np.rint(np.stack([xs[chosen], ys[chosen]], 1)).astype(np.int32)], (1,))
        yield from _edges(inside)


def _edges(mask: np.ndarray) -> Iterator[np.ndarray]:
    """Of its parts, also within holes. A hole's own edge runs the other way round, and is left out."""
    import cv2

    lines, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    return (line[:, 0] for line in lines if len(line) >= LEAST_POINTS and cv2.contourArea(line, True) <= 0)


def _best_round(gains: np.ndarray) -> np.ndarray:
    """For each ray of [rays, radii], the radius on the best path. It goes round twice, so that its middle closes."""
    places = np.arange(gains.shape[1])
    costs = (BEND_COST * np.abs(places[:, None] - places) ** 1.4).astype(np.float32)
    totals = [gains[RAYS // 2]]
    for ray in range(RAYS // 2 + 1, RAYS // 2 + 2 * RAYS):
        totals.append(gains[ray % RAYS] + (totals[-1][:, None] - costs).max(0))
    path = [int(totals[-1].argmax())]
    for total in totals[-2::-1]:
        path.append(int((total - costs[path[-1]]).argmax()))
    return np.array(path[::-1][RAYS // 2 : RAYS // 2 + RAYS])
