"""What each image of a folder of data is taken for, by its folders, those beside them, and its mask or annotation."""

import collections
import dataclasses
import enum
from collections.abc import Callable

from ..images import masks
from .entries import Annotation, Entry, word
from .folder_tree import File, Place
from .naming import near_normal

_NAME_THEM = "Name their folders in data.good or data.bad."


class Verdict(enum.Enum):
    """What an image is taken for. The value is the warning about such images, if they need one."""

    NORMAL = 1  # by its folder
    PRESUMED = 2  # normal, in that nothing plainly says otherwise
    CLEARED = 3  # normal, by an annotation that marks no defect
    ANOMALOUS = 4
    TEST_KIND = 5  # anomalous, for lying in a test folder that is not called good
    UNNAMED_KIND = "Took {} as anomalous, for lying beside a folder of normal ones: {}."
    MARKED = "Took {} without a label as anomalous, for having a mask that marks something: {}."
    UNMARKED = "Took {} without a label as normal, for having an empty mask: {}."
    UNLABELLED = "Left out {} whose folder gives no label: {}. Move them into a folder such as good or bad."
    UNCLEAR = "Left out {} whose folder may be normal or not: {}. " + _NAME_THEM


ANOMALOUS = (Verdict.ANOMALOUS, Verdict.TEST_KIND, Verdict.UNNAMED_KIND, Verdict.MARKED)
LEFT_OUT = (Verdict.UNLABELLED, Verdict.UNCLEAR)
BY_FOLDER = (Verdict.NORMAL, Verdict.PRESUMED)


@dataclasses.dataclass
class Image:
    """An image, and all that speaks of it. `annotation` is None unless the data has a labelling tool's files."""

    file: File
    mask: File | None = None
    annotation: Annotation | None = None
    verdict: Verdict = Verdict.PRESUMED
    kind: str = ""

    @property
    def place(self) -> Place:
        return self.file.place

    @property
    def is_test(self) -> bool:
        return self.place.role in ("test", "validation")

    @property
    def is_normal(self) -> bool:
        return self.verdict not in ANOMALOUS and self.verdict not in LEFT_OUT

    def entry(self) -> Entry:
        file, role = self.file, self.place.role or "train"
        if self.is_normal:
            return Entry(file.path, file.name, role, presumed=self.verdict is Verdict.PRESUMED and not self.place.label)
        mask = self.mask.path if self.mask else ""
        if not (self.annotation and self.annotation.defects):
            return Entry(file.path, file.name, role, True, self.kind or self.place.kind, mask)
        kind = collections.Counter(mark.label for mark in self.annotation.defects).most_common(1)[0][0]
        marks = () if mask else tuple(mark for mark in self.annotation.defects if mark.form != "flag")
        return Entry(file.path, file.name, role, True, kind, self.annotation.file if marks else mask, marks=marks)


def sort(images: list[Image], is_settled: Callable[[str], bool]) -> None:
    """The training images come first, since a name that is good among them is good among the test images."""
    judge = _Judge({image.place for image in images})
    for image in images:
        if not image.is_test:
            image.verdict = judge.verdict(image)
    judge.learn({image.place for image in images if not image.is_test and image.verdict in BY_FOLDER})
    for image in images:
        if image.is_test:
            image.verdict = judge.verdict(image)
        if image.verdict in BY_FOLDER and is_settled(image.file.path):
            image.verdict = Verdict.CLEARED


class _Judge:
    """A folder's meaning depends on the others: `scratch/` beside `good/` holds defects, and `lot7/` alone does not."""

    def __init__(self, places: set[Place]) -> None:
        self._places = places
        self._has_train = any(place.role == "train" for place in places)
        plain = [place for place in places if place.plain_label == "normal"]
        self._with_plain_normal = {place.role for place in plain}
        self._with_named_normal = {place.role for place in plain if place.is_named}
        self._good_tests: set[Place] = set()
        self._trains_on_lots = False

    def learn(self, good: set[Place]) -> None:
        """Takes in the places of the good training images."""
        topics = {place.own_topics for place in good if place.own_topics}
        gists = {place.gist for place in good if place.gist}
        tests = [place for place in self._places if place.role in ("test", "validation") and place.own_topics]
        self._good_tests = {place for place in tests if place.own_topics in topics or place.gist in gists}
        self._with_plain_normal |= {place.role for place in self._good_tests if place.gist}
        self._trains_on_lots = any(place.own_topics and not place.gist for place in good)

    def verdict(self, image: Image) -> Verdict:
        place = image.place
        if place.label == "anomalous" or (image.annotation and image.annotation.defects):
            return Verdict.ANOMALOUS
        if place.role is None and self._has_train and not place.is_named:  # so it probably does not belong to the set
            return Verdict.UNLABELLED
        if place.plain_label == "normal":
            return Verdict.NORMAL
        if place in self._good_tests:
            return self._by_evidence(image) or Verdict.NORMAL
        if place.label and not place.plain_label and place.role in self._with_named_normal:
            return Verdict.ANOMALOUS
        if place.label == "mixed":
            return self._by_evidence(image) or Verdict.UNCLEAR
        if place.label == "normal":  # with an unknown word, as in `normal_wear` or `nicht_ok`
            return Verdict.UNCLEAR if place.role in self._with_plain_normal else Verdict.PRESUMED
        return self._without_label(image)

    def _without_label(self, image: Image) -> Verdict:
        place, beside_normal = image.place, image.place.role in self._with_plain_normal
        is_new_lot = image.is_test and self._trains_on_lots and not place.gist
        if (place.topics or place.gist) and beside_normal and not is_new_lot:
            is_misspelt = any(near_normal(word(name)) for name in place.topics[-1:])
            is_expected = place.role in self._with_named_normal or (image.is_test and not is_misspelt)
            return Verdict.ANOMALOUS if is_expected else Verdict.UNNAMED_KIND
        if evidence := self._by_evidence(image):
            return evidence
        if place.topics and image.is_test and not is_new_lot and not (image.annotation and not place.gist):
            return Verdict.UNCLEAR if near_normal(word(place.topics[-1])) else Verdict.TEST_KIND
        return Verdict.UNLABELLED if beside_normal or (image.is_test and not image.annotation) else Verdict.PRESUMED

    @staticmethod
    def _by_evidence(image: Image) -> Verdict | None:
        if image.mask and not masks.is_empty(image.mask.path):
            return Verdict.ANOMALOUS if image.is_test and image.place.topics else Verdict.MARKED
        if image.annotation and image.annotation.file:
            return Verdict.CLEARED
        return Verdict.UNMARKED if image.mask else None
