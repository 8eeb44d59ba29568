"""Finds a labelling tool's files among the data, and says for each image what they mark on it."""

import collections
import contextlib
import dataclasses
import posixpath
import re
from collections.abc import Collection, Sequence

from offnorm.base import files, limits, text
from offnorm.base.errors import UnreadableError
from offnorm.data.labelling import class_masks, coco, labelme, pairing, sheets, voc, yolo
from offnorm.data.labelling.sheets import Sheet
from offnorm.runtime.datasets import labels
from offnorm.runtime.datasets.answers import Answers, key
from offnorm.runtime.datasets.entries import Annotation, Mark, word
from offnorm.runtime.images import discovery
from offnorm.slides.reading import drawings

NO_CLASS = ("background", "ignore")
_TOOL_NAME = re.compile(r"annotation|instances|coco|label|/(train|val|valid|test|result)\.json$")
_TOOL_KEY = re.compile(r"""<annotation[\s>]|["'](shapes|annotations|images|categories|licenses)["']""")


@dataclasses.dataclass(frozen=True)
class Annotated:
    """`annotations` has every image's, by its path, and is empty if no tool has left any."""

    images: list[str]  # without the tool's own masks
    annotations: dict[str, Annotation] = dataclasses.field(default_factory=dict)
    files: set[str] = dataclasses.field(default_factory=set)  # all that the tool wrote, but for the images
    warnings: list[str] = dataclasses.field(default_factory=list)


def folder_of(path: str, encoding: str | None) -> str:
    """The folder that a COCO file or a `data.yaml` stands for. Any other path stands for itself."""
    suffix = "" if files.is_folder(path) else discovery.suffix(path)
    if suffix not in (".yaml", ".yml") and not (suffix == ".json" and _is_coco(path, encoding)):
        return path
    folder = posixpath.dirname(path)
    return posixpath.dirname(folder) if posixpath.basename(folder).lower() == "annotations" else folder


def _is_coco(path: str, encoding: str | None) -> bool:
    """A manifest's faults are left for its own reader to name."""
    with contextlib.suppress(UnreadableError):
        return coco.is_coco(text.parse_json(text.read_text(path, limits.ANNOTATION_BYTES, encoding)))
    return False


def read(root: str, images: Sequence[str], others: Sequence[str], answers: Answers, encoding: str | None) -> Annotated:
    """`images` and `others` are all the files below `root`."""
    mask_files = {path for path in (*images, *others) if class_masks.is_in_mask_folder(path.removeprefix(root))}
    pictures = [path for path in images if path in mask_files]
    images = [path for path in images if path not in mask_files]
    by_name = pairing.Images(root, images)
    found, companions = yolo.read(root, [path for path in others if not voc.is_list(path)], by_name.by_stem, encoding)
    image_lists = yolo.image_lists(others, encoding) if found else []
    found += class_masks.read(pictures, list(filter(class_masks.is_list, others)), encoding)
    found += [sheet for path in others for sheet in read_file(root, path, by_name.by_stem, encoding)]
    if not found:
        return Annotated(images, files=mask_files)
    of_image, strays = collections.defaultdict(list), []
    for sheet in found:
        for path in (paired := by_name.of(sheet)):
            of_image[path].append(sheet)
        strays += [] if paired else [sheet]
    classes = {mark.label for sheet in found for mark in sheet.marks if _bare(mark.label) not in NO_CLASS}
    answers.offer(*sorted(classes))
    defects = {name for name in classes if _is_defect(name, answers)}
    strays = [sheet for sheet in strays if any(mark.label in defects for mark in sheet.marks)]
    says_good = any(_classes(own, classes) and not _classes(own, defects) for own in of_image.values())
    doubt = _doubt(root, of_image, strays, defects, says_good)
    roles = voc.roles(filter(voc.is_list, others), encoding)
    lists = [path for path in others if voc.lists_masks(path)] if pictures else []
    listed = {path for file in lists + image_lists for path in by_name.listed_in(file, encoding)}
    annotations = {}
    for path in images:
        own = of_image.get(path, [])
        role = next((sheet.role for sheet in own if sheet.role), roles.get(key(sheets.stem(path))))
        if own and (_classes(own, classes) or not says_good):
            drawn = next((sheet for sheet in own if _classes([sheet], defects)), own[0])
            annotations[path] = Annotation(drawn.file, _finest(own, defects), role)
        else:
            annotations[path] = Annotation(role=role, doubt=doubt, is_listed=path in listed)
    used = mask_files | {*companions, *image_lists} | {sheet.file for sheet in found}
    used |= {path for path in others if voc.is_list(path) or class_masks.is_list(path)}
    warnings = [f"Passed over {_describe(root, strays)}."] if strays else []
    return Annotated(images, annotations, used, warnings)


def read_file(root: str, path: str, stems: Collection[str], encoding: str | None) -> list[Sheet]:
    """Those of a JSON or XML file; none if no labelling tool wrote it. `stems` are the images'.

    One that is empty or cut off stops the run if its name or its keys are a tool's.
    """
    has_the_name = key(sheets.stem(path)) in stems or _TOOL_NAME.search(path.removeprefix(root).lower()) is not None
    if discovery.suffix(path) not in (".json", ".xml") or not (has_the_name or files.stat(path)[0]):
        return []
    with sheets.reading(path):
        source = text.read_text(path, limits.ANNOTATION_BYTES, encoding).lstrip()
        if not has_the_name and not _TOOL_KEY.search(source):
            return []
        if discovery.suffix(path) == ".xml":
            top = drawings.parse_xml(source)
            return voc.read(path, top) if top.tag == "annotation" else []
        try:
            tree = text.parse_json(source)
        except UnreadableError:
            if re.match(r"\{.*\}\s*\n\s*\{", source):  # JSON Lines, which no tool writes these as
                return []
            raise
        if coco.is_coco(tree):
            return coco.read(path, tree)
        return labelme.read(path, tree) if labelme.is_labelme(tree) else []


def _bare(name: str) -> str:
    return word(name).strip("_")


def _is_defect(name: str, answers: Answers) -> bool:
    """Every class is, but for words for normal and those in `data.good`. One without a name goes by its number."""
    said = answers.label(name, name.removeprefix("class "))
    return said == "anomalous" if said else not labels.is_a_word_for_normal(word(name))


def _classes(own: Sequence[Sheet], among: set[str]) -> set[str]:
    return {mark.label for sheet in own for mark in sheet.marks} & among


def _finest(own: Sequence[Sheet], defects: set[str]) -> tuple[Mark, ...]:
    """Where a tool wrote both masks and boxes, each defect is there twice."""
    marks = [mark for sheet in own for mark in sheet.marks if mark.label in defects]
    painted = {mark.label for mark in marks if mark.form in ("colour", "index")}
    return tuple(mark for mark in marks if mark.form != "box" or not painted & {mark.label, "anomalous"})


def _doubt(root: str, of_image: dict[str, list[Sheet]], strays: list[Sheet], defects: set[str], says_good: bool) -> str:
    """Why an image with nothing marked may not be good, even if a list names it."""
    formats = {sheet.format for own in of_image.values() for sheet in own}
    if strays:
        return f"there {'is' if len(strays) == 1 else 'are'} {_describe(root, strays)}"
    if says_good:
        return "the other good images have a mark that says so"
    if coco.FORMAT in formats:
        return "the COCO file does not list them"
    if any(not _classes(own, defects) for own in of_image.values()):
        return "the other good images have a file that marks nothing"
    return ""


def _describe(root: str, strays: list[Sheet]) -> str:
    paths = [sheet.images[0] if sheet.format == coco.FORMAT and sheet.images else sheet.file for sheet in strays]
    names = [text.printable(path.removeprefix(root).lstrip("/")) for path in paths]
    return f"{text.count(len(names), 'annotation')} with no image: {text.some(names)}. Give each its image's name"
