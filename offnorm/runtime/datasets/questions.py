"""Questions about sorted images that would count as good, and are not known to be."""

import collections

from ...base import text
from ..images import masks
from . import alarms, siblings
from .answers import UNLABELLED, Answers, Option
from .folder_tree import File
from .sorting import ANOMALOUS, BY_FOLDER, Image, Verdict


def about_folders(images: list[Image], answers: Answers) -> None:
    """Folders with unknown names, side by side."""
    training, tests = ([image for image in images if image.is_test == is_test] for is_test in (False, True))
    presumed = [image.file for image in training if image.verdict is Verdict.PRESUMED]
    anomalous = {image.place for image in training if image.place.label == "anomalous"}
    siblings.ask_before_learning(presumed, anomalous, answers)
    knows_good = any(image.place.plain_label == "normal" for image in images)
    if not knows_good and not any(image.is_normal for image in tests):
        unknown = [image.file for image in tests if image.verdict is Verdict.TEST_KIND]
        siblings.ask_before_testing(unknown, any(image.place.plain_label for image in tests), answers)


def about_the_unannotated(images: list[Image], unpaired: list[File], answers: Answers) -> None:
    """An image with no mask or annotation is normal, unless there are signs that it should have one."""
    roles_of_unpaired = {mask.place.role for mask in unpaired}
    stray = f"there {'is' if len(unpaired) == 1 else 'are'} {describe_unpaired(unpaired)}"
    doubted = collections.defaultdict(list)
    for image in images:
        if image.verdict is not Verdict.PRESUMED or image.place.label:
            continue
        doubt = stray if image.place.role in roles_of_unpaired else image.annotation.doubt if image.annotation else ""
        if said := (doubt or image.annotation) and answers.label(UNLABELLED):
            image.verdict = Verdict.NORMAL if said == "normal" else Verdict.ANOMALOUS
        elif doubt:
            doubted[doubt].append(image.file.name)
    for doubt, names in doubted.items():
        answers.ask(
            f"Cannot tell whether {text.count(len(names), 'image')} with nothing marked ({text.some(names)}) can count "
            f"as good, since {doubt}.",
            [Option("good", [UNLABELLED], "all are good"), Option("bad", [UNLABELLED], "all are bad")],
        )


def about_masks_of_good_images(images: list[Image], answers: Answers) -> None:
    of_defects = {image.mask for image in images if image.verdict in ANOMALOUS}
    called_good = [image for image in images if image.verdict in BY_FOLDER and not image.place.is_named]
    marked = []
    for image in called_good:
        if image.mask and image.mask not in of_defects and not masks.is_empty(image.mask.path):
            if answers.label(image.file.name) == "anomalous":
                image.verdict = Verdict.ANOMALOUS
            else:
                marked.append(image)
    if marked:
        names = [image.file.name for image in marked]
        folders = sorted({"/".join(image.place.folders) for image in marked})
        answers.ask(
            f"{len(names):,} of the images in good folders have a mask that marks something: {text.some(names)}.",
            [Option("bad", names, "it is a defect"), Option("good", folders, "it is not")],
        )


def about_names(images: list[Image], answers: Answers) -> None:
    """A file's own name, and a name below a folder such as `good`, give no label, but may betray a mistake."""
    by_folder_alone = [image for image in images if image.verdict in BY_FOLDER]
    places = {image.place for image in by_folder_alone}
    if alarming := sorted({name for place in places for name in place.below_label if alarms.alarm(name)}):
        answers.ask(
            f"Among the good images there are folders that are named like defects: {text.some(alarming)}.",
            [Option("bad", alarming, "they hold bad images"), Option("good", alarming, "they hold good ones")],
        )
    folders = {name for place in {image.place for image in images} for name in place.folders}
    kinds = alarms.bad_by_name([image.file.name for image in by_folder_alone], answers, folders)
    for image in by_folder_alone:
        if image.file.name in kinds:
            image.verdict, image.kind = Verdict.ANOMALOUS, kinds[image.file.name]


def describe_unpaired(unpaired: list[File]) -> str:
    return (
        f"{text.count(len(unpaired), 'mask')} with no image: {text.some([mask.name for mask in unpaired])}. "
        "Give a mask its image's name, and the same folder for the kind of defect"
    )
