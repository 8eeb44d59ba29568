"""From an image's marks to its mask."""

import base64
import binascii
from collections.abc import Sequence

import numpy as np
import shapely
from pycocotools import mask as coco_mask

from offnorm.base.errors import UnreadableError
from offnorm.data.labelling import class_masks, yolo
from offnorm.runtime.datasets.entries import Mark
from offnorm.runtime.images import masks, reading
from offnorm.slides.reading import shapes

LINE_RADIUS = 5  # in pixels, as labelme draws its lines and points


def mask_of(marks: Sequence[Mark], image: str) -> np.ndarray:
    """Booleans, [height, width]."""
    size = reading.read(image).size
    union = np.zeros(size, bool)
    try:
        for mark in marks:
            union |= masks.fit(_drawn(mark, size if mark.canvas in (None, yolo.UNIT_SQUARE) else mark.canvas), size)
    except (ValueError, TypeError, OverflowError, binascii.Error, shapely.errors.ShapelyError) as error:
        raise UnreadableError(f"a shape is malformed ({error})") from error
    if not union.any():
        raise UnreadableError("its shapes cover none of the image")
    return union


def _drawn(mark: Mark, size: tuple[int, int]) -> np.ndarray:
    if mark.form in ("colour", "index"):
        return _painted(mark)
    if mark.form == "runs":
        return _from_runs(mark, size)
    points = np.reshape(mark.numbers, (-1, 2)) * (size[::-1] if mark.canvas == yolo.UNIT_SQUARE else 1)
    if mark.form == "bitmap":
        return _placed(masks.binarise(reading.decode(base64.b64decode(mark.source))), points.min(0), size)
    if mark.form == "line":
        shape = (shapely.LineString(points) if len(points) > 1 else shapely.Point(points[0])).buffer(LINE_RADIUS)
    else:
        shape = shapely.box(*points.min(0), *points.max(0)) if mark.form == "box" else shapely.Polygon(points)
    return _filled(shape, size)


def _filled(shape: shapely.Geometry, size: tuple[int, int]) -> np.ndarray:
    """Cut to the image first, since pycocotools takes memory for every pixel along an edge."""
    filled = np.zeros(size, bool)
    for polygon in shapes.polygons_of(shapely.make_valid(shape).intersection(shapely.box(0, 0, *size[::-1]))):
        rings = [shapely.get_coordinates(ring).ravel().tolist() for ring in shapely.get_rings(polygon)]
        filled |= coco_mask.decode(coco_mask.frPyObjects(rings, *size)).sum(-1) % 2 == 1  # holes are in two rings
        inside = polygon.point_on_surface()
        filled[int(inside.y), int(inside.x)] = True  # so that one thinner than a pixel shows too
    return filled


def _from_runs(mark: Mark, size: tuple[int, int]) -> np.ndarray:
    """Runs of 0 and 1 in turn, down the columns."""
    if not mark.source:
        if sum(mark.numbers) != size[0] * size[1]:
            raise ValueError("its runs do not add up to its size")
        return np.repeat(np.arange(len(mark.numbers)) % 2 == 1, np.array(mark.numbers, int)).reshape(size, order="F")
    runs = {"size": list(size), "counts": mark.source}
    # pycocotools leaves unwritten whatever the runs fall short of.
    whole = coco_mask.frPyObjects({"size": list(size), "counts": [0, size[0] * size[1]]}, *size)
    decoded = coco_mask.decode(runs).astype(bool)
    if decoded.sum() != coco_mask.area(runs) or coco_mask.area(runs) > coco_mask.area(whole):
        raise ValueError("its runs do not add up to its size")
    return decoded


def _placed(bitmap: np.ndarray, corner: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    rows, columns = np.nonzero(bitmap) + corner[::-1, None].astype(int)
    inside = (rows >= 0) & (rows < size[0]) & (columns >= 0) & (columns < size[1])
    placed = np.zeros(size, bool)
    placed[rows[inside], columns[inside]] = True
    return placed


def _painted(mark: Mark) -> np.ndarray:
    picture = reading.read(mark.source)
    if not mark.numbers:
        return masks.binarise(picture)
    if mark.form == "index":
        return np.asarray(class_masks.index_image(picture) == mark.numbers[0])
    return np.asarray((picture.pixels[..., :3] == mark.numbers).all(-1))
