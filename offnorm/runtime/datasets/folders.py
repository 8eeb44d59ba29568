"""Labels, splits and masks for a folder of data, a line for all that was passed over, and a question for each doubt."""

import collections
import dataclasses
from collections.abc import Callable, Mapping, Sequence

from ...base import text
from ...base.errors import OffnormError
from . import alarms, folder_tree, questions
from .answers import Answers
from .entries import ROLE_WORDS, Annotation, Entry, Role, by_folder, word
from .folder_tree import Explained, Place
from .naming import meaning_of
from .sorting import LEFT_OUT, Image, Verdict, sort


def label_files(
    root: str,
    paths: list[str],
    answers: Answers | None = None,
    explained: Explained = lambda name: (),
    annotations: Mapping[str, Annotation] | None = None,
    is_settled: Callable[[str], bool] = lambda path: False,
) -> tuple[list[Entry], list[str]]:
    """Entries for the files that are not masks, and warnings. Doubts go to `answers`, or else stop it.

    `is_settled` is true of a file that says itself what in it is normal, as labelled records do.
    """
    asked = answers or Answers()
    found, masks_by_stem = folder_tree.separate_masks(folder_tree.files_below(root, paths, asked, explained))
    found, depth = folder_tree.separate_depth(found)
    images = [Image(file, folder_tree.mask_for(file, masks_by_stem)) for file in found]
    if annotations:
        _annotate(images, annotations)
    paired = {image.mask for image in images}
    unpaired = [mask for found in masks_by_stem.values() for mask in found if mask not in paired]
    sort(images, is_settled)
    _refuse_several_sets(root, {image.place for image in images if image.verdict is Verdict.NORMAL})
    questions.about_folders(images, asked)
    questions.about_the_unannotated(images, unpaired, asked)
    questions.about_masks_of_good_images(images, asked)
    questions.about_names(images, asked, explained)
    if not answers:
        asked.check()
    warnings = _warnings(images)
    if depth:
        where = by_folder([file.name for file in depth])
        warnings.append(f"Passed over {text.count(len(depth), 'file')} of depth or point clouds: {where}.")
    if unpaired:
        warnings.append(f"Passed over {questions.describe_unpaired(unpaired)}.")
    return [image.entry() for image in images if image.verdict not in LEFT_OUT], warnings


def label_listed(
    entries: Sequence[Entry], answers: Answers, explained: Explained, is_settled: Callable[[str], bool]
) -> tuple[list[Entry], list[str]]:
    """A manifest's entries, in which those without a label are judged by their paths, as the files of a folder are."""
    presumed = [entry for entry in entries if entry.presumed]
    names = _below_the_data([entry.name for entry in presumed])
    listed = dict(zip(names, presumed, strict=True))

    def groups(name: str) -> list[str]:
        return [listed[name].group, listed[name].image_class, *explained(listed[name].name)]

    found = folder_tree.files_below("", names, answers, groups)
    images = [Image(file) for file in found]
    sort(images, lambda name: is_settled(listed[name].path))
    questions.about_folders(images, answers)
    questions.about_names(images, answers, groups)
    judged: dict[Entry, Entry | None] = {}
    for entry, image in zip(presumed, images, strict=True):
        own = image.entry()
        changed = dataclasses.replace(entry, anomalous=own.anomalous, kind=own.kind, presumed=own.presumed)
        judged[entry] = None if image.verdict in LEFT_OUT else changed
    return [kept for entry in entries if (kept := judged.get(entry, entry))], _warnings(images)


def _below_the_data(names: list[str]) -> list[str]:
    """A manifest's paths without their splits, which it gives itself, or the folders that lead to all of the data."""
    paths = [[step for step in name.split("/") if step.strip(".") and word(step) not in ROLE_WORDS] for name in names]
    shared = folder_tree.shared_length([path[:-1] for path in paths])
    own = paths[0][shared - 1] if shared else ""
    is_telling = meaning_of(own).label is None or alarms.names_defects(own)
    start = shared - 1 if own and is_telling and not meaning_of(own).role else shared
    return ["/".join(path[start:]) for path in paths]


def _annotate(images: list[Image], annotations: Mapping[str, Annotation]) -> None:
    places: dict[tuple[Place, Role | None], Place] = {}
    for image in images:
        image.annotation = annotations[image.file.path]
        role = image.annotation.role
        if (image.place, role) not in places:
            places[image.place, role] = dataclasses.replace(image.place, listed_role=role)
        image.file = dataclasses.replace(image.file, place=places[image.place, role])


def _warnings(images: list[Image]) -> list[str]:
    names = collections.defaultdict(list)
    for image in images:
        names[image.verdict].append(image.file.name)
    return [
        verdict.value.format(text.count(len(found), "file"), by_folder(found))
        for verdict, found in names.items()
        if isinstance(verdict.value, str)
    ]


def _refuse_several_sets(root: str, good: set[Place]) -> None:
    """MVTec AD's categories lie above `train`, and VisA's above `Data/Images/Normal`."""
    sets = set()
    for place in good:
        if place.role == "train" or [word(name) for name in place.folders[-3:-1]] == ["data", "images"]:
            end = len(place.folders) - 3 if place.role_at is None else place.role_at
            above = [at for at in place.gist_at if at < end and not place.named[at]]
            sets.add("/".join(place.folders[at] for at in above if meaning_of(place.folders[at]).label != "normal"))
    if len(sets) > 1:
        raise OffnormError(
            f"{root} holds several data sets ({text.some(sorted(sets))}). One model learns one kind of thing, "
            f"so name one of them, such as {root}/{max(sets)}."
        )
