"""A slide's annotations, from GeoJSON, ASAP XML, Aperio XML or a mask image, placed on its scanned area."""

import contextlib
import dataclasses
import posixpath
from collections.abc import Iterator, Sequence

import shapely
import shapely.affinity

from offnorm.base import files
from offnorm.base.errors import UnreadableError
from offnorm.config.slides import Origin
from offnorm.runtime.datasets.answers import key
from offnorm.runtime.datasets.folder_tree import MASK_SUFFIX
from offnorm.runtime.images import discovery, masks, reading
from offnorm.slides.reading import classes, drawings, shapes
from offnorm.slides.reading.drawings import Drawn
from offnorm.slides.reading.opening import Bounds

MASK_SIDE = 4096
SUFFIXES = (".geojson", ".json", ".xml", *discovery.IMAGE_SUFFIXES)
SAY_WHICH = "set annotation_origin to scanned or canvas"


def stem(path: str) -> str:
    """A file's name without its last suffix."""
    return posixpath.splitext(posixpath.basename(path))[0]


def for_slide(location: str, slide: str) -> str | None:
    """`location` itself or, in a folder, the file that is named after the slide."""
    return next(iter(named_after(location, slide)), None) if files.is_folder(location) else location


def named_after(folder: str, slide: str) -> list[str]:
    """The annotations in a folder that have the slide's name."""
    own_stem = key(stem(slide))
    wanted = (own_stem, own_stem.removesuffix(".ome"), key(posixpath.basename(slide)))
    names = [name for name in files.names(folder) if MASK_SUFFIX.sub("", key(stem(name))) in wanted]
    paths = [files.join(folder, name) for name in names if discovery.suffix(name) in SUFFIXES]
    return [path for path in paths if files.absolute(path) != files.absolute(slide)]


def has_regions(path: str) -> bool:
    """Whether a file of any name is GeoJSON, or ASAP's or Aperio's XML, with something drawn in it."""
    try:
        return discovery.suffix(path) in (*SUFFIXES[:3], ".txt", "") and bool(drawings.read(path)[1])
    except UnreadableError:
        return False


def read(path: str, width: int, height: int, lesions: bool = False) -> shapely.Geometry:
    """All that counts as one shape, for a slide without bounds. With `lesions`, normal regions are cut out."""
    return load(path, Bounds.whole(width, height), "lesions" if lesions else "include").shape()


def load(
    path: str, bounds: Bounds, use: classes.Use, names: Sequence[str] = (), origin: Origin = "auto"
) -> classes.Selection:
    """The file's regions, in full-resolution pixels from the corner of the scanned area.

    `names` are the classes that count. A mask has no classes, so all of it does.
    """
    with _naming(path):
        if discovery.is_image(path):
            selection = classes.Selection([_from_mask(path, bounds, origin)])
        else:
            kind, regions = drawings.read(path)
            origin = _usual_origin(kind, bounds) if origin == "auto" else origin
            selection = classes.select([_placed(region, bounds, origin) for region in regions], use, names)
    drawn = [region.shape for region in selection.counted if not region.shape.is_empty]
    if drawn and not shapely.intersects(shapely.box(0, 0, bounds.width, bounds.height), drawn).any():
        remedy = "export them in full-resolution pixels" + (f", or {SAY_WHICH}" if bounds.is_cropped else "")
        raise UnreadableError(f"its annotations {path} all lie outside it; {remedy}")
    return selection


def tally(path: str, use: classes.Use, names: Sequence[str] = ()) -> classes.Tally:
    """Which classes `load` counts, without the slide."""
    if discovery.is_image(path):
        return classes.Selection([Drawn(shapely.Polygon(), "mask")]).tally()
    with _naming(path):
        return classes.select(drawings.read(path)[1], use, names).tally()


@contextlib.contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except (UnreadableError, shapely.errors.ShapelyError) as error:
        raise UnreadableError(f"its annotations {path} cannot be used: {error}") from error


def _usual_origin(kind: drawings.Format, bounds: Bounds) -> Origin:
    """QuPath shows the scanned area, and ASAP the whole canvas."""
    if kind == "aperio" and bounds.vendor == "leica":
        raise UnreadableError(
            "ImageScope shows Leica slides turned by 90°, so their place is not known; "
            f"export GeoJSON from QuPath or, if they are not turned, {SAY_WHICH}"
        )
    return "scanned" if kind == "geojson" else "canvas"


def _placed(region: Drawn, bounds: Bounds, origin: Origin) -> Drawn:
    if origin == "scanned" or not bounds.is_cropped:
        return region
    return dataclasses.replace(region, shape=shapely.affinity.translate(region.shape, -bounds.x, -bounds.y))


def _from_mask(path: str, bounds: Bounds, origin: Origin) -> Drawn:
    mask = masks.binarise(reading.read(path))
    origin = _mask_origin(mask.shape, bounds) if origin == "auto" else origin
    width, height = bounds.canvas if origin == "canvas" else (bounds.width, bounds.height)
    scale = min(MASK_SIDE, max(mask.shape)) / max(width, height)
    mask = masks.fit(mask, (max(1, round(height * scale)), max(1, round(width * scale))))
    traced = shapes.trace(mask, 0.5, (width / mask.shape[1], height / mask.shape[0]))
    return _placed(Drawn(traced, "mask"), bounds, origin)


def _mask_origin(mask_size: tuple[int, ...], bounds: Bounds) -> Origin:
    """A mask covers whichever of the scanned area and the canvas has its size or, failing that, its shape."""
    if not bounds.is_cropped:
        return "scanned"
    mask_height, mask_width = mask_size
    sizes: dict[Origin, tuple[int, int]] = {"scanned": (bounds.width, bounds.height), "canvas": bounds.canvas}
    rounding = 0.01 + 1 / min(mask_size)
    alike: list[Origin] = []
    for origin, (width, height) in sizes.items():
        if (width, height) == (mask_width, mask_height):
            return origin
        if abs(mask_width * height / (mask_height * width) - 1) <= rounding:
            alike.append(origin)
    if len(alike) == 2:
        raise UnreadableError(f"the mask has the shape of both the scanned area and the whole canvas; {SAY_WHICH}")
    return alike[0] if alike else "scanned"
