"""Labels, splits and masks, as told by the names of folders and files."""

import collections
import dataclasses
import posixpath
import re

from ..base import text
from ..base.errors import OffnormError
from .entries import ANOMALOUS_WORDS, NORMAL_WORDS, ROLE_WORDS, Entry, Role, word

MASK_FOLDERS = frozenset({"ground_truth", "groundtruth", "gt", "mask", "masks"})
NEUTRAL_FOLDERS = frozenset({"data", "image", "images", "img", "imgs"})
MASK_SUFFIX = re.compile(r"[_\-. ](mask|gt|label)$", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class _File:
    path: str
    name: str
    folders: tuple[str, ...]

    @property
    def stem(self) -> str:
        return posixpath.splitext(posixpath.basename(self.name))[0].lower()

    @property
    def role(self) -> Role | None:
        return next((ROLE_WORDS[word(name)] for name in self.folders if word(name) in ROLE_WORDS), None)

    @property
    def topics(self) -> tuple[str, ...]:
        """The folders that say something about the content."""
        silent = MASK_FOLDERS | NEUTRAL_FOLDERS | ROLE_WORDS.keys()
        return tuple(name for name in self.folders if word(name) not in silent)

    @property
    def anomalous(self) -> bool | None:
        said = [word(name) in ANOMALOUS_WORDS for name in self.folders if word(name) in ANOMALOUS_WORDS | NORMAL_WORDS]
        return said[-1] if said else None


def label_files(root: str, paths: list[str]) -> tuple[list[Entry], list[str]]:
    """Entries for the files that are not masks, and warnings."""
    found = []
    for path in paths:
        name = path.removeprefix(root).lstrip("/") or posixpath.basename(path)
        # TFX names its splits' folders Split-train and Split-eval.
        found.append(_File(path, name, tuple(folder.removeprefix("Split-") for folder in name.split("/")[:-1])))
    images, masks = _part_masks(found)
    _refuse_several_sets(root, images)
    named_normal = {image.role for image in images if image.anomalous is False}
    has_train = any(image.role == "train" for image in images)
    entries, unlabelled = [], []
    for image in images:
        anomalous = image.anomalous
        mask = _mask_for(image, masks)
        if image.role is None and has_train and not anomalous:
            anomalous = None  # outside train/ and test/, so probably not part of the set
        elif anomalous is None and (image.role in named_normal or image.role in ("test", "validation")):
            anomalous = True if image.topics or mask else None
        elif anomalous is None:
            anomalous = bool(mask)
        if anomalous is None:
            unlabelled.append(image.name)
            continue
        kind = (image.topics[-1] if image.topics else "anomalous") if anomalous else ""
        entries.append(Entry(image.path, image.name, image.role or "train", anomalous, kind, mask if anomalous else ""))
    if not unlabelled:
        return entries, []
    left_out = f"Left out {text.count(len(unlabelled), 'file')} whose folder gives no label: {text.some(unlabelled)}."
    return entries, [f"{left_out} Move them into a folder such as good or bad."]


def _part_masks(found: list[_File]) -> tuple[list[_File], dict[str, list[_File]]]:
    """Images, and masks by the stem of their image."""
    stems = {file.stem for file in found}
    # Without a single pair, `face_mask.png` is a picture of a face mask.
    suffixed = any(MASK_SUFFIX.search(stem) and MASK_SUFFIX.sub("", stem) in stems for stem in stems)
    images, masks = [], collections.defaultdict(list)
    for file in found:
        if MASK_FOLDERS.intersection(map(word, file.folders)) or (suffixed and MASK_SUFFIX.search(file.stem)):
            masks[MASK_SUFFIX.sub("", file.stem)].append(file)
        else:
            images.append(file)
    return images, masks


def _mask_for(image: _File, masks: dict[str, list[_File]]) -> str:
    topics = {word(name) for name in image.topics}
    fitting = [
        mask
        for mask in masks.get(image.stem, [])
        if {word(name) for name in mask.topics} <= topics
        and mask.role in (image.role, None if image.role != "train" or image.anomalous else image.role)
    ]
    best = max(fitting, key=lambda mask: (mask.folders == image.folders, len(mask.topics)), default=None)
    return best.path if best else ""


def _refuse_several_sets(root: str, images: list[_File]) -> None:
    parents = set()
    for image in images:
        words = [word(name) for name in image.folders]
        if image.role == "train" or words[-3:-1] == ["data", "images"]:  # MVTec AD's and VisA's categories
            end = next((at for at, name in enumerate(words) if name in ROLE_WORDS), len(words) - 3)
            parents.add("/".join(name for name in image.folders[:end] if word(name) not in NORMAL_WORDS))
    if len(parents) > 1:
        sets = sorted(parents)
        raise OffnormError(
            f"{root} holds several data sets ({text.some(sets)}). One model learns one kind of thing, "
            f"so name one of them, such as {root}/{sets[-1]}."
        )
