"""Labels, splits and masks for a folder of data, and a line for all that was passed over or guessed."""

import collections
import enum
import posixpath

from ..base import text
from ..base.errors import OffnormError
from . import layout, masks
from .entries import Entry, Role, by_folder, word
from .layout import MASK_SUFFIX, File, Place
from .naming import meaning_of, near_normal

__all__ = ["MASK_SUFFIX", "label_files"]


class _Verdict(enum.Enum):
    """What an image is taken for. The value is the warning about such images, if they need one."""

    NORMAL = 1
    ANOMALOUS = 2
    UNNAMED_KIND = "Took {} as anomalous, for lying beside a folder of normal ones: {}."
    MARKED = "Took {} without a label as anomalous, for having a mask that marks something: {}."
    UNMARKED = "Took {} without a label as normal, for having an empty mask: {}."
    UNLABELLED = "Left out {} whose folder gives no label: {}. Move them into a folder such as good or bad."
    UNCLEAR = "Left out {} whose folder may be normal or not: {}. Move them into a folder such as good or bad."


_ANOMALOUS = (_Verdict.ANOMALOUS, _Verdict.UNNAMED_KIND, _Verdict.MARKED)
_LEFT_OUT = (_Verdict.UNLABELLED, _Verdict.UNCLEAR)


def label_files(root: str, paths: list[str]) -> tuple[list[Entry], list[str]]:
    """Entries for the files that are not masks, and warnings."""
    images, masks_by_stem = layout.part_masks(layout.files_below(root, paths))
    images, depth = layout.part_depth(images)
    places = {image.place for image in images}
    _refuse_several_sets(root, places)
    judge = _Judge(places)
    entries, paired = [], set()
    names: dict[_Verdict, list[str]] = collections.defaultdict(list)
    for image in images:
        mask = layout.mask_for(image, masks_by_stem)
        verdict = judge.verdict(image.place, mask)
        names[verdict].append(image.name)
        paired.add(mask)
        role = image.place.role or "train"
        if verdict in _ANOMALOUS:
            kind = image.place.topics[-1] if image.place.topics else "anomalous"
            entries.append(Entry(image.path, image.name, role, True, kind, mask.path if mask else ""))
        elif verdict not in _LEFT_OUT:
            entries.append(Entry(image.path, image.name, role))
    warnings = [
        verdict.value.format(text.count(len(found), "file"), by_folder(found))
        for verdict, found in names.items()
        if isinstance(verdict.value, str)
    ]
    if depth:
        where = by_folder([file.name for file in depth])
        warnings.append(f"Passed over {text.count(len(depth), 'file')} of depth or point clouds: {where}.")
    if unpaired := [mask.name for found in masks_by_stem.values() for mask in found if mask not in paired]:
        warnings.append(
            f"Passed over {text.count(len(unpaired), 'mask')} with no image: {text.some(unpaired)}. "
            "Give a mask its image's name, and the same folder for the kind of defect."
        )
    own_name = posixpath.basename(root)
    if meaning_of(own_name).label == "anomalous" and images and not any(place.label or place.role for place in places):
        warnings.append(f"The name of the data's own folder, {own_name}, is not read as a label.")
    return entries, warnings


class _Judge:
    """A folder's meaning depends on the others: `scratch/` beside `good/` holds defects, and `lot7/` alone does not."""

    def __init__(self, places: set[Place]) -> None:
        self._has_train = any(place.role == "train" for place in places)
        self._with_normal: set[Role | None] = {place.role for place in places if place.label == "normal"}
        self._with_plain_normal: set[Role | None] = {place.role for place in places if place.plain_label == "normal"}

    def verdict(self, place: Place, mask: File | None) -> _Verdict:
        if place.label == "anomalous":
            return _Verdict.ANOMALOUS
        if place.role is None and self._has_train:  # outside train/ and test/, so probably not part of the set
            return _Verdict.UNLABELLED
        if place.label == "mixed":
            return self._by_mask(mask) if mask else _Verdict.UNCLEAR
        if place.label == "normal":
            is_clear = place.plain_label or place.role not in self._with_plain_normal  # not `normal_wear` by `good`
            return _Verdict.NORMAL if is_clear else _Verdict.UNCLEAR
        return self._without_label(place, mask)

    def _without_label(self, place: Place, mask: File | None) -> _Verdict:
        is_test, beside_normal = place.role in ("test", "validation"), place.role in self._with_normal
        if place.topics and (beside_normal or is_test) and near_normal(word(place.topics[-1])):
            return _Verdict.UNNAMED_KIND if beside_normal else _Verdict.UNCLEAR
        if place.topics and beside_normal:
            return _Verdict.ANOMALOUS if is_test else _Verdict.UNNAMED_KIND
        if place.topics and is_test:
            return _Verdict.UNMARKED if mask and masks.is_empty(mask.path) else _Verdict.ANOMALOUS
        if mask:
            return self._by_mask(mask)
        return _Verdict.UNLABELLED if is_test or beside_normal else _Verdict.NORMAL

    @staticmethod
    def _by_mask(mask: File) -> _Verdict:
        return _Verdict.UNMARKED if masks.is_empty(mask.path) else _Verdict.MARKED


def _refuse_several_sets(root: str, places: set[Place]) -> None:
    """MVTec AD's categories lie above `train`, and VisA's above `Data/Images/Normal`."""
    sets = set()
    for place in places:
        if place.role == "train" or [word(name) for name in place.folders[-3:-1]] == ["data", "images"]:
            above = place.folders[: -3 if place.role_at is None else place.role_at]
            sets.add("/".join(name for name in above if meaning_of(name).label != "normal"))
    if len(sets) > 1:
        raise OffnormError(
            f"{root} holds several data sets ({text.some(sorted(sets))}). One model learns one kind of thing, "
            f"so name one of them, such as {root}/{max(sets)}."
        )
