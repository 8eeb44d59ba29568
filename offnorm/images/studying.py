"""From one example and some good images to a `Part`: its usual look, its silhouette, and how well good ones match."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from offnorm.images import decoding, locating, matching, posing, silhouette
from offnorm.images.silhouette import Window
from offnorm.runtime.model.frame import Part, Roi, packed

LOOK, STUDIED = 112, 256  # cells across the span: of a stored look, and of the pictures that it is made from
ROOM = 1.2  # the span, in diameters of the part
ANY_STRAIN = ((-0.2, -0.15, -0.15), (0.2, 0.15, 0.15))  # until the good images have shown theirs
TRIED = 6  # images, on which each reading of the example is tried
LIKE_THE_EXAMPLE, CLEARLY = 0.55, 0.85  # matches
PRESENT, SECOND = 0.6, 0.85  # of the usual match: what a part needs to be found, and to count as a second one
ALIGNED = 0.8  # likewise, to shape the look
ROUND = 0.985  # the correlation with itself at every angle
BOX = 0.98  # of the rectangle around a mask
SLACK, LOOSE = 0.15, 0.5  # what is left around the part in a box, if that leaves less than this of the box
BEYOND_THE_BOX = 0.015  # of the span: how far other parts may reach beyond a tight box around the example's
SELDOM = 0.01
Opener = Callable[[], decoding.Shot]  # decodes anew for each use, so that memory stays flat


class _Sketch(NamedTuple):
    """The part as it lies in the example, in a square of `STUDIED` cells."""

    picture: np.ndarray
    mask: np.ndarray
    span: float

    def part(self, scene: tuple[int, int]) -> Part:
        """Whose window is the whole square."""
        look = silhouette.resampled(self.picture, (LOOK, LOOK), Window(0, np.zeros(2), np.full(2, STUDIED)))
        (belt,) = silhouette.belt_around(self.picture[None], self.mask)
        part = Part(
            scene=scene,
            window=(round(self.span),) * 2,
            span=round(self.span),
            look=packed(look.astype(np.float16)),
            shape=Roi.of(self.mask, belt.tolist()),
            strain_limits=ANY_STRAIN,
        )
        template = matching.Template(part, matching.telling_colour(part), LOOK // 2)
        part.is_round = all(template.correlation(angle) > ROUND for angle in np.linspace(0.1, np.pi, 12))
        return part


def study(example: np.ndarray, mask: np.ndarray, images: Sequence[Opener], scene: tuple[int, int]) -> Part | None:
    """None if the good `images` hardly show what `mask` marks in the RGB `example`. `settled` completes the part."""
    rows, columns = np.nonzero(mask)
    is_box = bool(len(rows) >= BOX * (np.ptp(rows) + 1) * (np.ptp(columns) + 1))
    anchor = np.array([columns.mean(), rows.mean()]) - (np.array(mask.shape[::-1]) - 1) / 2
    mask = _tightened(mask, example) if is_box else mask
    sketch = _best_reading(example, mask, is_box, images, scene)
    if sketch is None:
        return None
    marked = sketch.mask
    box = silhouette.widened(marked, BEYOND_THE_BOX * STUDIED)
    for some in (images[: len(images) // 2 + 1], images):
        found = _found(sketch, some, scene)
        least = ALIGNED * usual([one.match for one in found])
        pictures = np.stack([one.image for one in found if one.match >= least])
        shape = silhouette.within(box, pictures) if is_box else marked
        sketch = _Sketch(np.median(pictures, 0), shape, sketch.span)
    square = _square_around(mask)
    return _upright(sketch, scene, (anchor - square.middle) * STUDIED / square.sides)


def settled(part: Part, matches: np.ndarray, poses: np.ndarray) -> Part:
    """With the limits that the good images' `matches` [images] and `poses` [images, 6] show."""
    strains = poses[matches >= ALIGNED * usual(matches), posing.STRAIN]
    limits = {
        "strain_limits": tuple(map(tuple, np.quantile(strains, [SELDOM, 1 - SELDOM], 0).tolist())),
        "least_match": PRESENT * usual(matches),
        "least_rival": SECOND * usual(matches),
    }
    return part.model_copy(update=limits)


def usual(matches: Sequence[float] | np.ndarray) -> float:
    """The match of a good part, even if half of the images show none."""
    return float(np.quantile(matches, 0.75))


def region_of(part: Part) -> Roi:
    """What is inspected of the part's window."""
    sides = np.array(part.window) * STUDIED / part.span
    size = math.ceil(2 * sides[0]), math.ceil(2 * sides[1])
    shares = silhouette.resampled(
        silhouette.inspected(part.shape.mask)[..., None], size, Window(0, np.zeros(2), sides[::-1])
    )
    return Roi.of(shares[..., 0] >= 0.5, part.shape.fill)


def _square_around(mask: np.ndarray) -> Window:
    rows, columns = np.nonzero(mask)
    middle = np.array([columns.min() + columns.max(), rows.min() + rows.max()]) / 2
    span = round(ROOM * (2 * np.hypot(columns - middle[0], rows - middle[1]).max() + 1))
    return Window(0, middle - (np.array(mask.shape[::-1]) - 1) / 2, np.full(2, span))


def _sketch_of(example: np.ndarray, mask: np.ndarray) -> _Sketch:
    square = _square_around(mask)
    shares = silhouette.resampled(np.pad(mask, 1)[..., None], (STUDIED, STUDIED), square)[..., 0]
    picture = silhouette.resampled(example, (STUDIED, STUDIED), square)
    return _Sketch(picture, shares >= shares.max() / 2, float(square.sides[0]))


def _tightened(box: np.ndarray, example: np.ndarray) -> np.ndarray:
    """A box that is far too large is drawn in, or the search would be too coarse for its part."""
    picture, marked, span = _sketch_of(example, box)
    points = posing.grid(marked.shape, (span, span))[:2, silhouette.within(marked, picture[None]).ravel()]
    points = points + (_square_around(box).middle + np.array(box.shape[::-1]) / 2)[:, None]
    slack = SLACK * np.ptp(points, axis=1).max()
    (left, top), (right, bottom) = (
        np.maximum(0, end).astype(int) for end in (points.min(1) - slack, points.max(1) + slack)
    )
    tight = np.zeros_like(box)
    tight[top:bottom, left:right] = box[top:bottom, left:right]
    return tight if tight.sum() < LOOSE * box.sum() else box


def _best_reading(
    example: np.ndarray, mask: np.ndarray, is_box: bool, images: Sequence[Opener], scene: tuple[int, int]
) -> _Sketch | None:
    """The example may be a crop or a resized image, and its background need not be the belt."""
    picture, marked, span = _sketch_of(example, mask)
    shape = silhouette.within(marked, picture[None]) if is_box else marked
    on_the_belt = _laid_on(np.median([_rim_colour(one()) for one in images[:TRIED]], 0), picture, shape)
    zooms = dict.fromkeys([1.0, math.sqrt(math.prod(scene) / mask.size)])
    best, best_match = None, LIKE_THE_EXAMPLE
    for sketch in (_Sketch(one, marked, span * zoom) for zoom in zooms for one in (picture, on_the_belt)):
        match = usual([one.match for one in _found(sketch, images[:TRIED], scene)])
        if match > best_match:
            best, best_match = sketch, match
        if best_match > CLEARLY and len(zooms) == 1:
            break
    return best


def _laid_on(belt: np.ndarray, picture: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """With that colour in place of the picture's own background, which also shows along the part and in its gaps."""
    offsets = picture - silhouette.belt_around(picture[None], shape)
    differences = np.abs(offsets).max(-1)
    opacity = np.minimum(differences / (np.quantile(differences[shape], 0.5) + 1e-6), 1)[..., None]
    return np.where(shape[..., None], picture + (1 - opacity) * (belt - picture + offsets), belt).clip(0)


def _rim_colour(shot: decoding.Shot) -> np.ndarray:
    def along(edge: slice | tuple[slice, slice]) -> np.ndarray:
        return np.reshape(decoding.in_colour(shot(lambda pixels, shade: shade(pixels[edge]))), (-1, 3))

    return np.asarray(np.median(np.concatenate([along(np.s_[:1]), along(np.s_[-1:]), along(np.s_[:, :1])]), 0))


def _found(sketch: _Sketch, images: Sequence[Opener], scene: tuple[int, int]) -> list[locating.Found]:
    part = sketch.part(scene)
    locator = locating.Locator(part)
    return [tf.nest.map_structure(np.asarray, locator.find(image(), STUDIED / part.span)) for image in images]


def _upright(sketch: _Sketch, scene: tuple[int, int], anchor: np.ndarray) -> Part:
    """In the smallest window. `anchor` is in the sketch's cells, from its middle."""
    window, cell = silhouette.window_of(silhouette.inspected(sketch.mask)), sketch.span / STUDIED
    points = posing.grid(sketch.mask.shape, sketch.mask.shape)[:2, sketch.mask.ravel()]
    side = ROOM * (2 * np.hypot(*(points - window.middle[:, None])).max() + 1)
    picture, shares = (
        silhouette.resampled(values, (STUDIED, STUDIED), window._replace(sides=np.full(2, side)))
        for values in (sketch.picture, sketch.mask[..., None])
    )
    part = _Sketch(picture, shares[..., 0] >= shares.max() / 2, side * cell).part(scene)
    width, height = (math.ceil(length * cell) for length in window.sides)
    x, y = (silhouette.rotation(window.angle).T @ (anchor - window.middle) * cell).tolist()
    return part.model_copy(update={"window": (height, width), "tilt": window.angle, "anchor": (x, y)})
