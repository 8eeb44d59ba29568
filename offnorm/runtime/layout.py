"""What the path of each file in a folder of data says about it: its split, its label, and whether it is a mask."""

import collections
import dataclasses
import functools
import itertools
import posixpath
import re
from collections.abc import Sequence

from .entries import ROLE_WORDS, Role, word
from .naming import PICTURE_WORDS, Label, Meaning, meaning_of

_ALWAYS_MASKS = frozenset({"ground_truth", "groundtruth", "gt", "mask", "masks"})
MASK_SUFFIX = re.compile(r"[_\-. ](mask|gt|label)$", re.IGNORECASE)
_MASK_AFFIX = re.compile(rf"{MASK_SUFFIX.pattern}|^(mask|gt)[_\-. ]")
_DEPTH_FOLDERS = re.compile(r"xyz|3d|pcd|depths?(_?maps?)?|point_?clouds?")


@dataclasses.dataclass(frozen=True)
class Place:
    """What the folders above a file say. The first `shared` of them hold all of the data, and so say little."""

    folders: tuple[str, ...]
    shared: int

    @functools.cached_property
    def role_at(self) -> int | None:
        """Which folder names the split. One that is just `train` or `test` comes before `train_images`."""
        exact = [at for at, name in enumerate(self.folders) if word(name) in ROLE_WORDS]
        among_words = [at for at, name in enumerate(self.folders) if at >= self.shared and meaning_of(name).role]
        return next(iter(exact + among_words), None)

    @functools.cached_property
    def role(self) -> Role | None:
        if self.role_at is None:
            return None
        name = self.folders[self.role_at]
        return ROLE_WORDS.get(word(name)) or meaning_of(name).role

    @functools.cached_property
    def _meanings(self) -> list[Meaning]:
        """One for each folder. A title above all the splits, such as `defect_dataset`, means nothing."""
        titles = min(self.shared, self.role_at or 0)
        return [
            meaning_of(name if at >= titles or len(meaning_of(name).words) == 1 else "")
            for at, name in enumerate(self.folders)
        ]

    @functools.cached_property
    def plain_label(self) -> Label | None:
        """That of the innermost folder with a label and no unknown word."""
        labels = [meaning.label for meaning in self._meanings if meaning.label and meaning.plain]
        return labels[-1] if labels else None

    @functools.cached_property
    def label(self) -> Label | None:
        """The plain label or, failing that, the most cautious reading of the other names."""
        if self.plain_label:
            return self.plain_label
        labels = [meaning.label for meaning in self._meanings]
        said = labels[self.shared :] if any(labels[self.shared :]) else labels
        by_caution: tuple[Label, ...] = ("anomalous", "mixed", "normal")
        return next((label for label in by_caution if label in said), None)

    @functools.cached_property
    def topics(self) -> tuple[str, ...]:
        """The folders that say something about the content."""

        def is_silent(at: int, name: str) -> bool:
            meaning = meaning_of(name)
            only_a_split = word(name) in ROLE_WORDS or (at == self.role_at and not meaning.label)
            only_masks = meaning.names_masks and not meaning.subject
            return only_a_split or only_masks or (bool(meaning.words) and PICTURE_WORDS.issuperset(meaning.words))

        return tuple(name for at, name in enumerate(self.folders) if not is_silent(at, name))

    @functools.cached_property
    def subjects(self) -> frozenset[str]:
        """The topics, in a form that is the same for images and their masks."""
        return frozenset(meaning_of(name).subject or word(name) for name in self.topics)

    def holds_masks(self, image_subjects: frozenset[str]) -> bool:
        """`crack_mask` holds masks if there is a folder `crack`, whereas `solder_mask` is a kind of defect."""
        for at, name in enumerate(self.folders):
            meaning = meaning_of(name)
            if word(name) in _ALWAYS_MASKS:
                return True
            if at >= self.shared and meaning.names_masks:
                is_doubtful = not meaning.plain and not {"mask", "labels"}.isdisjoint(meaning.words)
                if not is_doubtful or meaning.subject in image_subjects:
                    return True
        return False


@dataclasses.dataclass(frozen=True)
class File:
    """One file, or a folder of masks that belong to one image."""

    path: str
    name: str  # the path below the data's folder
    stem: str
    place: Place


def files_below(root: str, paths: Sequence[str]) -> list[File]:
    """Files in the same folder share one `Place`."""
    names = [path.removeprefix(root).lstrip("/") or posixpath.basename(path) for path in paths]
    # TFX names its splits' folders Split-train and Split-eval.
    folders = {
        parent: tuple(folder.removeprefix("Split-") for folder in parent.split("/") if folder)
        for parent in set(map(posixpath.dirname, names))
    }
    levels = zip(*folders.values(), strict=False)
    shared = len(list(itertools.takewhile(lambda level: len(set(level)) == 1, levels)))
    places = {parent: Place(parts, shared) for parent, parts in folders.items()}
    return [
        File(path, name, posixpath.splitext(posixpath.basename(name))[0].lower(), places[posixpath.dirname(name)])
        for path, name in zip(paths, names, strict=True)
    ]


def part_depth(found: list[File]) -> tuple[list[File], list[File]]:
    """Pictures, and the depth maps or point clouds that lie beside them, as `xyz/` does beside `rgb/`."""
    places = {file.place for file in found}
    of_pictures = {(place.role, place.topics) for place in places}

    def is_depth(place: Place) -> bool:
        others = tuple(name for name in place.topics if not _DEPTH_FOLDERS.fullmatch(word(name)))
        return others != place.topics and (place.role, others) in of_pictures

    depth = set(filter(is_depth, places))
    return [file for file in found if file.place not in depth], [file for file in found if file.place in depth]


def part_masks(found: list[File]) -> tuple[list[File], dict[str, list[File]]]:
    """Images, and masks by the stem of their image."""
    places, stems = {file.place for file in found}, {file.stem for file in found}
    meanings = [meaning_of(name) for place in places for name in place.folders]
    image_subjects = frozenset(meaning.subject for meaning in meanings if not meaning.names_masks)
    mask_places = {place for place in places if place.holds_masks(image_subjects)}
    # Without a single pair, `face_mask.png` is a picture of a face mask.
    affixed = any(_MASK_AFFIX.search(stem) and _MASK_AFFIX.sub("", stem) in stems for stem in stems)

    def is_mask(file: File) -> bool:
        return file.place in mask_places or (affixed and _MASK_AFFIX.search(file.stem) is not None)

    images = [file for file in found if not is_mask(file)]
    image_stems = {image.stem for image in images}
    image_folders = {name.lower() for place in {image.place for image in images} for name in place.folders}
    named_after_an_image = image_stems - image_folders - _ALWAYS_MASKS
    masks: dict[str, dict[str, File]] = collections.defaultdict(dict)
    for mask in filter(is_mask, found):
        if mask.place in mask_places and mask.place.folders[-1].lower() in named_after_an_image:
            mask = _its_folder(mask)
        stem = mask.stem if mask.stem in image_stems and mask.place in mask_places else _MASK_AFFIX.sub("", mask.stem)
        masks[stem][mask.path] = mask
    return images, {stem: list(by_path.values()) for stem, by_path in masks.items()}


def _its_folder(mask: File) -> File:
    """In `ground_truth/KIND/STEM/000.png`, all the files of the folder STEM make up one mask."""
    *above, stem = mask.place.folders
    place = Place(tuple(above), mask.place.shared)
    return File(posixpath.dirname(mask.path), posixpath.dirname(mask.name), stem.lower(), place)


def mask_for(image: File, masks: dict[str, list[File]]) -> File | None:
    """Of the masks with the image's stem, the nearest one whose folders do not contradict the image's."""
    own = image.place
    # Masks outside train/ and test/ belong to the test images, whose stems the training images often repeat.
    roles = {own.role} if own.role == "train" and own.label != "anomalous" else {own.role, None}

    def fits(place: Place) -> bool:
        # `defect_masks` serves every kind of defect.
        any_defect = {
            meaning.subject
            for meaning in map(meaning_of, place.topics)
            if meaning.names_masks and meaning.plain and meaning.label == "anomalous" and own.label != "normal"
        }
        return place.role in roles and place.subjects - any_defect <= own.subjects

    def nearness(mask: File) -> tuple[bool, int]:
        return mask.place.folders == own.folders, len(mask.place.subjects & own.subjects)

    return max((mask for mask in masks.get(image.stem, []) if fits(mask.place)), key=nearness, default=None)
