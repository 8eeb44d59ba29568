"""Questions about sorted images that would count as good, and are not known to be."""

import collections

from ...base import text
from ..images import masks
from . import alarms, minorities, siblings
from .answers import UNLABELLED, Answers, Option
from .entries import by_folder
from .folder_tree import Explained, File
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
    """An image with no mask or annotation may not have been looked at yet."""
    roles_of_unpaired = {mask.place.role for mask in unpaired}
    stray = f"there {'is' if len(unpaired) == 1 else 'are'} {describe_unpaired(unpaired)}"
    has_empty_masks = any(image.verdict is Verdict.UNMARKED and not image.is_test for image in images)
    # Where the images were sorted into folders first, annotations only say where the defects are.
    tool_decides = any(image.annotation and image.annotation.file and not _is_sorted(image) for image in images)

    def doubt_about(image: Image) -> str:
        if image.place.role in roles_of_unpaired:
            return stray
        if not image.annotation:
            return "the other good images have an empty mask" if has_empty_masks and not image.is_test else ""
        if image.annotation.doubt or image.annotation.is_listed or not tool_decides:
            return image.annotation.doubt
        return "they have no annotation file, and may not have been labelled yet"

    doubted = collections.defaultdict(list)
    for image in images:
        if image.verdict is not Verdict.PRESUMED or image.place.label:
            continue
        doubt = doubt_about(image)
        if said := (doubt or image.annotation) and answers.label(UNLABELLED):
            image.verdict = Verdict.NORMAL if said == "normal" else Verdict.ANOMALOUS
        elif doubt:
            doubted[doubt].append(image.file.name)
    for doubt, names in doubted.items():
        answers.ask(
            f"Cannot tell whether {text.count(len(names), 'image')} with nothing marked ({text.some(names)}) can count "
            f"as good, since {doubt}.",
            [Option("good", [UNLABELLED], "all are good"), Option("bad", [UNLABELLED], "all are bad")],
            "Or finish labelling, and save an empty annotation for each good image.",
        )


def _is_sorted(image: Image) -> bool:
    return image.place.label is not None or (image.is_test and bool(image.place.gist))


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


def about_names(images: list[Image], answers: Answers, explained: Explained) -> None:
    """A file's own name, and a name below a folder such as `good`, give no label, but may betray a mistake."""
    by_folder_alone = [image for image in images if image.verdict in BY_FOLDER]
    places = {image.place for image in by_folder_alone}
    if alarming := sorted({name for place in places for name in place.below_label if alarms.alarm(name)}):
        answers.ask(
            f"Among the good images there are folders that are named like defects: {text.some(alarming)}.",
            [Option("bad", alarming, "they hold bad images"), Option("good", alarming, "they hold good ones")],
        )
    learned = [image.file for image in by_folder_alone if not image.is_test]
    if odd := minorities.in_odd_folders(learned):
        names = siblings.whole_names({file.place for file in odd})
        answers.ask(
            f"Cannot tell whether these subfolders hold good images too: {by_folder([file.name for file in odd])}.",
            [Option("bad", names, "they hold bad images"), Option("good", names, "they hold good ones")],
        )
    folders = {name for place in {image.place for image in images} for name in place.folders}
    odd_words = minorities.odd_words(learned, explained)
    kinds = alarms.bad_by_name([image.file.name for image in by_folder_alone], answers, folders, odd_words)
    for image in by_folder_alone:
        if image.file.name in kinds:
            image.verdict, image.kind = Verdict.ANOMALOUS, kinds[image.file.name]


def describe_unpaired(unpaired: list[File]) -> str:
    return (
        f"{text.count(len(unpaired), 'mask')} with no image: {text.some([mask.name for mask in unpaired])}. "
        "Give a mask its image's name, and the same folder for the kind of defect"
    )
