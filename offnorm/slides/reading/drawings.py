"""The regions that a GeoJSON, ASAP or Aperio file holds, in that file's own coordinates."""

import dataclasses
import io
import re
from collections.abc import Iterator
from typing import Any, Literal
from xml.etree.ElementTree import Element, ParseError

import numpy as np
import shapely
import shapely.affinity
import shapely.geometry
from defusedxml import DefusedXmlException, ElementTree

from offnorm.base import limits, text
from offnorm.base.errors import UnreadableError

Format = Literal["geojson", "asap", "aperio"]
UNCLASSIFIED = "unclassified"
CAMELYON_HOLES = ("_2", "exclusion")  # the ASAP groups that mark normal tissue inside a tumour
APERIO_OUTLINE, APERIO_RECTANGLE, APERIO_ELLIPSE = "0", "1", "2"


@dataclasses.dataclass(frozen=True)
class Drawn:
    """One region. `label` is its class, and a derived class is written as in QuPath: `Tumor: Positive`."""

    shape: shapely.Geometry
    label: str = UNCLASSIFIED
    is_hole: bool = False  # the XML formats draw a hole as a region of its own


def read(path: str) -> tuple[Format, list[Drawn]]:
    """The file's format, and its regions. Points and lines have no area, and are left out."""
    source = text.read_text(path, limits.ANNOTATION_BYTES).lstrip()
    try:
        if not source.startswith("<"):
            return "geojson", list(_from_geojson(text.parse_json(source), UNCLASSIFIED))
        root = parse_xml(source)
        if root.tag == "ASAP_Annotations":
            return "asap", list(_from_asap(root))
        if root.tag == "Annotations":
            return "aperio", list(_from_aperio(root))
    except (
        ValueError,
        TypeError,
        KeyError,
        AttributeError,
        IndexError,
        RecursionError,
        shapely.errors.ShapelyError,
    ) as error:
        raise UnreadableError(f"it holds a malformed shape ({error}); export it again") from error
    raise UnreadableError(f"<{root.tag}> is neither ASAP's nor Aperio's XML; export GeoJSON instead")


def has_only_lines(path: str) -> bool:
    """Whether something was drawn, and none of it has an area."""
    has_points = re.search(r'"coordinates"|<(Coordinate|Vertex)\s', text.read_text(path, limits.ANNOTATION_BYTES))
    return has_points is not None and not read(path)[1]


def _drawn(shape: shapely.Geometry, label: str, is_hole: bool = False) -> Drawn:
    if not np.isfinite(shapely.get_coordinates(shape)).all():
        raise ValueError("a coordinate is not a number")
    return Drawn(shape, label.strip() or UNCLASSIFIED, is_hole)


def _from_geojson(node: Any, label: str) -> Iterator[Drawn]:
    if isinstance(node, list):
        for item in node:
            yield from _from_geojson(item, label)
    elif "features" in node or "geometries" in node:
        yield from _from_geojson(node.get("features", node.get("geometries")), label)
    elif "geometry" in node:
        yield from _from_geojson(node["geometry"] or [], _qupath_class(node.get("properties") or {}))
    else:
        shape = shapely.geometry.shape(node)
        if shapely.get_dimensions(shape) == 2:
            yield _drawn(shape, label, is_hole=label == "_2")  # CAMELYON's group, converted from ASAP


def _qupath_class(properties: dict[str, Any]) -> str:
    """QuPath writes a plain class under `name`, and a derived one as a list under `names`."""
    named = properties.get("classification") or ""
    if isinstance(named, dict):
        named = named.get("names") or named.get("name") or ""
    return ": ".join(map(str, named)) if isinstance(named, list) else str(named)


def parse_xml(source: str) -> Element:
    """Without namespaces, and within the limits on nesting and entities."""
    depth, root = 0, None
    try:
        for event, element in ElementTree.iterparse(io.StringIO(source), ("start", "end"), forbid_dtd=True):
            root = element if root is None else root
            element.tag = element.tag.rpartition("}")[2]  # without any namespace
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
    """[points, 2] of (x, y). ASAP writes decimal commas in some locales."""
    return np.array([[float(element.attrib[axis].replace(",", ".")) for axis in "XY"] for element in elements])


def _from_asap(root: Element) -> Iterator[Drawn]:
    for annotation in root.iter("Annotation"):
        corners = sorted(annotation.iter("Coordinate"), key=lambda corner: int(corner.get("Order", 0)))
        group = annotation.get("PartOfGroup", "").strip()
        if len(corners) >= 3 and annotation.get("Type") not in ("Dot", "PointSet"):
            label = "" if group == "None" else group  # ASAP's word for no group
            yield _drawn(shapely.Polygon(_points(corners)), label, group.lower() in CAMELYON_HOLES)


def _from_aperio(root: Element) -> Iterator[Drawn]:
    for layer in root.iter("Annotation"):
        for region in layer.iter("Region"):
            points, kind = _points(list(region.iter("Vertex"))), region.get("Type", APERIO_OUTLINE)
            if kind == APERIO_ELLIPSE and len(points) == 2:  # opposite corners of its box
                circle = shapely.Point(points.mean(0)).buffer(0.5, 32)
                shape = shapely.affinity.scale(circle, *np.ptp(points, axis=0))
            elif kind in (APERIO_OUTLINE, APERIO_RECTANGLE, APERIO_ELLIPSE) and len(points) >= 3:
                shape = shapely.Polygon(points)
            else:
                continue
            is_hole = region.get("NegativeROA") == "1"
            yield _drawn(shape, "negative region" if is_hole else region.get("Text") or layer.get("Name", ""), is_hole)
