"""Annotations from GeoJSON, ASAP XML, Aperio XML or a mask image, as one shape in full-resolution pixels."""

import io
import posixpath
from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import numpy as np
import shapely
import shapely.affinity
import shapely.geometry
from defusedxml import DefusedXmlException, ElementTree

from offnorm.base import files, limits, text
from offnorm.base.errors import UnreadableError
from offnorm.runtime import discovery, masks, reading
from offnorm.runtime.entries import NORMAL_WORDS, word
from offnorm.runtime.folders import MASK_SUFFIX
from offnorm.slides import shapes

MASK_SIDE = 4096
EXCLUSIONS = ("_2", "exclusion", "exclude")  # how CAMELYON's ASAP files mark normal tissue inside a tumour
Labelled = tuple[shapely.Geometry, str]


def stem(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0]


def for_slide(location: str, slide: str) -> str | None:
    """`location` itself or, in a folder, the file that is named after the slide."""
    if not files.is_folder(location):
        return location
    wanted = (stem(slide).lower(), posixpath.basename(slide).lower())
    paths = (
        files.join(location, name)
        for name in files.names(location)
        if MASK_SUFFIX.sub("", stem(name).lower()) in wanted
    )
    usable = (".geojson", ".json", ".xml", *discovery.IMAGE_SUFFIXES)
    return next(
        (path for path in paths if discovery.suffix(path) in usable and files.absolute(path) != files.absolute(slide)),
        None,
    )


def read(path: str, width: int, height: int, lesions: bool = False) -> shapely.Geometry:
    """With `lesions`, regions whose class is a word for normal are taken out."""
    try:
        found = [(_from_mask(path, width, height), "")] if discovery.is_image(path) else list(_from_text(path))
        sides = [word(label) in (NORMAL_WORDS if lesions else ()) or label.lower() in EXCLUSIONS for _, label in found]
        kept, removed = (
            shapes.union(shape for (shape, _), out in zip(found, sides, strict=True) if out == side)
            for side in (False, True)
        )
    except UnreadableError as error:
        raise UnreadableError(f"its annotations {path} cannot be used: {error}") from error
    except (ValueError, TypeError, KeyError, AttributeError, IndexError, shapely.errors.ShapelyError) as error:
        raise UnreadableError(f"its annotations {path} hold a malformed shape ({error}); export them again") from error
    if not kept.is_empty and not kept.intersects(shapely.box(0, 0, width, height)):
        raise UnreadableError(f"its annotations {path} all lie outside it; export them in full-resolution pixels")
    # A normal region that surrounds a lesion does not undo it.
    inner = [part for part in shapes.polygons_of(removed) if not any(map(part.contains, shapes.polygons_of(kept)))]
    return kept.difference(shapely.union_all(inner))


def _from_text(path: str) -> Iterator[Labelled]:
    source = text.read_text(path, limits.ANNOTATION_BYTES).lstrip()
    if not source.startswith("<"):
        return _from_geojson(text.parse_json(source), "")
    root = _parse_xml(source)
    if root.tag not in ("ASAP_Annotations", "Annotations"):
        raise UnreadableError(f"<{root.tag}> is neither ASAP's nor Aperio's XML; export GeoJSON instead")
    return _from_asap(root) if root.tag == "ASAP_Annotations" else _from_aperio(root)


def _from_geojson(node: Any, label: str) -> Iterator[Labelled]:
    if isinstance(node, list):
        for item in node:
            yield from _from_geojson(item, label)
    elif "features" in node or "geometries" in node:
        yield from _from_geojson(node.get("features", node.get("geometries")), label)
    elif "geometry" in node:
        named = (node.get("properties") or {}).get("classification") or {}
        yield from _from_geojson(
            node["geometry"] or [], str(named.get("name", "") if isinstance(named, dict) else named)
        )
    else:
        yield shapely.geometry.shape(node), label


def _parse_xml(source: str) -> Element:
    depth, root = 0, None
    try:
        for event, element in ElementTree.iterparse(io.StringIO(source), ("start", "end"), forbid_dtd=True):
            root = element if root is None else root
            depth += 1 if event == "start" else -1
            if depth > limits.NESTING:
                raise UnreadableError(f"it is nested more than {limits.NESTING} levels deep")
    except DefusedXmlException as error:
        raise UnreadableError("it declares a DTD or entities, which are never read; remove them") from error
    except ParseError as error:
        raise UnreadableError(f"it is not valid XML ({error})") from error
    assert root is not None
    return root


def _points(elements: list[Element]) -> np.ndarray:
    """ASAP writes decimal commas in some locales."""
    return np.array([[float(element.attrib[axis].replace(",", ".")) for axis in "XY"] for element in elements])


def _from_asap(root: Element) -> Iterator[Labelled]:
    for annotation in root.iter("Annotation"):
        corners = sorted(annotation.iter("Coordinate"), key=lambda corner: int(corner.get("Order", 0)))
        if len(corners) >= 3 and annotation.get("Type") not in ("Dot", "PointSet"):
            yield shapely.Polygon(_points(corners)), annotation.get("PartOfGroup", "")


def _from_aperio(root: Element) -> Iterator[Labelled]:
    for layer in root.iter("Annotation"):
        for region in layer.iter("Region"):
            points, kind = _points(list(region.iter("Vertex"))), region.get("Type", "0")
            label = EXCLUSIONS[1] if region.get("NegativeROA") == "1" else region.get("Text") or layer.get("Name", "")
            if kind == "2" and len(points) == 2:  # an ellipse, by its box
                yield (
                    shapely.affinity.scale(shapely.Point(points.mean(0)).buffer(0.5, 32), *np.ptp(points, axis=0)),
                    label,
                )
            elif kind in ("0", "1", "2") and len(points) >= 3:
                yield shapely.Polygon(points), label


def _from_mask(path: str, width: int, height: int) -> shapely.Geometry:
    mask = masks.binarise(reading.read(path))
    scale = min(1, MASK_SIDE / max(mask.shape)) * max(mask.shape) / max(width, height)
    mask = masks.fit(mask, (max(1, round(height * scale)), max(1, round(width * scale))))
    return shapes.trace(mask, 0.5, (width / mask.shape[1], height / mask.shape[0]))
