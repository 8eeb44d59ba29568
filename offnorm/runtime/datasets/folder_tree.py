"""What the path of each file in a folder of data says about it: its split, its label, and whether it is a mask."""

import collections
import dataclasses
import functools
import posixpath
import re
from collections.abc import Callable, Collection, Mapping, Sequence

from ..images import masks as mask_files
from . import series
from .answers import LOOSE, Answers, key
from .entries import ROLE_WORDS, Role, word
from .naming import PICTURE_WORDS, Label, Meaning, meaning_of

TWINS_TO_LOOK_AT = 32
_ALWAYS_MASKS = frozenset({"ground_truth", "groundtruth", "gt", "mask", "masks"})
MASK_SUFFIX = re.compile(r"[_\-. ](mask|gt|label)$", re.IGNORECASE)
_MASK_AFFIX = re.compile(rf"{MASK_SUFFIX.pattern}|^(mask|gt)[_\-. ]")
Explained = Callable[[str], Sequence[str]]  # from a file's name to its group and product
_DEPTH_FOLDERS = re.compile(r"xyz|3d|pcd|depths?(_?maps?)?|point_?clouds?")


@dataclasses.dataclass(frozen=True)
class Place:
    """What the folders above a file say. The first `shared` of them hold all of the data, and so say little."""

    folders: tuple[str, ...]
    shared: int
    gists: tuple[series.Gist, ...] = ()  # one for each folder
    named: tuple[Label | None, ...] = ()  # likewise, what `data.good` and `data.bad` call it
    loose: Label | None = None  # and what they call images outside any folder with a gist
    listed_role: Role | None = None  # from a labelling tool's lists

    @functools.cached_property
    def role_at(self) -> int | None:
        """Which folder names the split. One that is just `train` or `test` comes before `train_images`."""
        exact = [at for at, name in enumerate(self.folders) if word(name) in ROLE_WORDS]
        among_words = [at for at, name in enumerate(self.folders) if at >= self.shared and meaning_of(name).role]
        return next(iter(exact + among_words), None)

    @functools.cached_property
    def role(self) -> Role | None:
        if self.role_at is None:
            return self.listed_role
        name = self.folders[self.role_at]
        return ROLE_WORDS.get(word(name)) or meaning_of(name).role

    @functools.cached_property
    def _meanings(self) -> list[Meaning]:
        """One for each folder. A title above all the splits, such as `defect_dataset`, means nothing."""
        titles = min(self.shared, self.role_at or 0)
        meanings = [
            meaning_of(name if at >= titles or len(meaning_of(name).words) == 1 else "")
            for at, name in enumerate(self.folders)
        ]
        for at, label in enumerate(self.named):
            if label:
                meanings[at] = dataclasses.replace(meanings[at], label=label, plain=True)
        return meanings

    @functools.cached_property
    def _plainly_labelled(self) -> list[int]:
        return [at for at, meaning in enumerate(self._meanings) if meaning.label and meaning.plain]

    @property
    def is_named(self) -> bool:
        """Whether its label comes from a setting."""
        return any(self.named) or self.loose is not None

    @functools.cached_property
    def plain_label(self) -> Label | None:
        """That of the innermost folder with a label and no unknown word. `bad/good` may be either."""
        if not self._plainly_labelled:
            return self.loose
        *outer, innermost = self._plainly_labelled
        label = self._meanings[innermost].label
        is_inside_bad = any(at >= self.shared and self._meanings[at].label == "anomalous" for at in outer)
        return "mixed" if label == "normal" and is_inside_bad else label

    @property
    def below_label(self) -> tuple[str, ...]:
        """The folders inside the one that gives the plain label."""
        return self.folders[self._plainly_labelled[-1] + 1 :] if self._plainly_labelled else ()

    @property
    def good_at(self) -> int | None:
        """The outermost folder that is plainly good."""
        return next((at for at in self._plainly_labelled if self._meanings[at].label == "normal"), None)

    @functools.cached_property
    def gist_at(self) -> dict[int, series.Gist]:
        """By their place, the gists that set it apart: not of splits, dates, lots or what all of the data shares."""
        return {
            at: gist for at, gist in enumerate(self.gists) if at >= self.shared and not PICTURE_WORDS.issuperset(gist)
        }

    @functools.cached_property
    def gist(self) -> tuple[series.Gist, ...]:
        return tuple(self.gist_at.values())

    @functools.cached_property
    def kind(self) -> str:
        """The innermost topic, unless that only numbers the parts of a kind, as in `NG/scratch/S0001`."""
        told = [self.folders[at] for at in self.gist_at if self.folders[at] in self.topics]
        kinds = [name for name in told if not (meaning_of(name).label and meaning_of(name).plain)]
        return (kinds or self.topics or ["anomalous"])[-1]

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
    def own_topics(self) -> tuple[str, ...]:
        """Without those that all of the data shares."""
        return tuple(key(name) for name in self.folders[self.shared :] if name in self.topics)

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


def files_below(root: str, paths: Sequence[str], answers: Answers, explained: Explained) -> list[File]:
    """Files in the same folder share one `Place`."""
    names = [path.removeprefix(root).lstrip("/") or posixpath.basename(path) for path in paths]
    # TFX names its splits' folders Split-train and Split-eval.
    folders = {
        parent: tuple(folder.removeprefix("Split-") for folder in parent.split("/") if folder)
        for parent in set(map(posixpath.dirname, names))
    }
    shared = shared_length(folders.values())
    samples = {posixpath.dirname(name): name for name in names}
    unexplained = {parent: _without(path, explained(samples[parent])) for parent, path in folders.items()}
    gists = series.gists(set(unexplained.values()))
    named = _named(set(folders.values()), answers)
    places = {}
    for parent, path in sorted(folders.items()):
        place = Place(path, shared, gists[unexplained[parent]], named[path])
        is_loose = not (place.gist or place.plain_label) and place.role in (None, "train")
        places[parent] = dataclasses.replace(place, loose=answers.label(LOOSE)) if is_loose else place
        answers.offer(*place.topics)
    return [
        File(path, name, posixpath.splitext(posixpath.basename(name))[0].lower(), places[posixpath.dirname(name)])
        for path, name in zip(paths, names, strict=True)
    ]


def shared_length(paths: Collection[Sequence[str]]) -> int:
    """How many folders all paths start with."""
    return len(posixpath.commonprefix(list(map(tuple, paths))))


def _without(folders: tuple[str, ...], groups: Sequence[str]) -> tuple[str, ...]:
    """The folders, with a lot's name in place of the image's group or product, which is no label."""
    names = [name for group in groups for name in group.split("/") if name]
    if not names:
        return folders
    found = re.compile(rf"(?<![^\W_])(?:{'|'.join(map(re.escape, names))})(?![^\W_])")
    return tuple(found.sub("lot 0", name) for name in folders)


def _named(paths: Collection[tuple[str, ...]], answers: Answers) -> Mapping[tuple[str, ...], tuple[Label | None, ...]]:
    """What the settings call each folder of each path. They may name it with those above it, as in `lot7/good`."""

    def numbers_above(path: tuple[str, ...], at: int) -> int:
        return sum(name.isdecimal() for name in path[:at])

    outermost: dict[str, int] = {}
    for path in paths:
        for at, name in enumerate(path):
            outermost[name] = min(outermost.get(name, at), numbers_above(path, at))

    def labels(path: tuple[str, ...]) -> tuple[Label | None, ...]:
        found: list[Label | None] = [None] * len(path)
        for at, name in enumerate(path):
            # Beside `0/`, the folder `1/0/` belongs to `1/`.
            if not name.isdecimal() or numbers_above(path, at) == outermost[name]:
                found[at] = answers.label(name, f"{name}/", f"./{name}")
            for start in range(at):
                if label := answers.label(joined := "/".join(path[start : at + 1]), f"{joined}/"):
                    found[start : at + 1] = [label] * (at + 1 - start)
        return tuple(found)

    return {path: labels(path) for path in paths}


def separate_depth(found: list[File]) -> tuple[list[File], list[File]]:
    """Pictures, and the depth maps or point clouds that lie beside them, as `xyz/` does beside `rgb/`."""
    places = {file.place for file in found}
    of_pictures = {(place.role, place.topics) for place in places}

    def is_depth(place: Place) -> bool:
        others = tuple(name for name in place.topics if not _DEPTH_FOLDERS.fullmatch(word(name)))
        return others != place.topics and (place.role, others) in of_pictures

    depth = set(filter(is_depth, places))
    return [file for file in found if file.place not in depth], [file for file in found if file.place in depth]


def separate_masks(found: list[File]) -> tuple[list[File], dict[str, list[File]]]:
    """Images, and masks by the stem of their image."""
    places, stems = {file.place for file in found}, {file.stem for file in found}
    meanings = [meaning_of(name) for place in places for name in place.folders]
    image_subjects = frozenset(meaning.subject for meaning in meanings if not meaning.names_masks)
    mask_places = {place for place in places if place.holds_masks(image_subjects)}
    # Without a single pair, `face_mask.png` is a picture of a face mask.
    affixed = any(_MASK_AFFIX.search(stem) and _MASK_AFFIX.sub("", stem) in stems for stem in stems)

    twins = _masks_named_as_their_images([file for file in found if file.place not in mask_places])

    def is_mask(file: File) -> bool:
        return (
            file.place in mask_places or file.path in twins or (affixed and _MASK_AFFIX.search(file.stem) is not None)
        )

    images = [file for file in found if not is_mask(file)]
    image_stems = {image.stem for image in images}
    image_folders = {name.lower() for place in {image.place for image in images} for name in place.folders}
    named_after_an_image = image_stems - image_folders - _ALWAYS_MASKS
    masks: dict[str, dict[str, File]] = collections.defaultdict(dict)
    for mask in filter(is_mask, found):
        if mask.place in mask_places and mask.place.folders[-1].lower() in named_after_an_image:
            mask = _its_folder(mask)
        is_unaffixed = mask.place in mask_places or mask.path in twins
        stem = mask.stem if mask.stem in image_stems and is_unaffixed else _MASK_AFFIX.sub("", mask.stem)
        masks[stem][mask.path] = mask
    return images, {stem: list(by_path.values()) for stem, by_path in masks.items()}


def _masks_named_as_their_images(found: list[File]) -> set[str]:
    """Real-IAD's `x.png` beside `x.jpg`, unless it is a photograph too."""
    by_stem = collections.defaultdict(list)
    for file in found:
        by_stem[file.place, file.stem].append(file.path)
    pairs = [sorted(paths, key=lambda path: path.lower().endswith(".png")) for paths in by_stem.values()]
    image_of = {paths[-1]: paths[0] for paths in pairs if len(paths) == 2 and paths[-1].lower().endswith(".png")}
    # A few decide for all if they agree, since thousands would take minutes to decode.
    sample = list(image_of)[:: 1 + len(image_of) // TWINS_TO_LOOK_AT]
    are_masks = {mask_files.is_mask_of(path, image_of[path]) for path in sample}
    if len(are_masks) > 1:
        return {path for path, image in image_of.items() if mask_files.is_mask_of(path, image)}
    return set(image_of) if True in are_masks else set()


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
