"""From the VERDICTS argument to good and bad images. No image counts as good for want of a label."""

import posixpath

from offnorm.base import files, progress, text
from offnorm.base.errors import OffnormError
from offnorm.config.data import DataSettings
from offnorm.data import listing
from offnorm.data.labelling import annotated
from offnorm.reviewing import store
from offnorm.runtime.datasets import manifest
from offnorm.runtime.datasets.answers import Answers
from offnorm.runtime.datasets.entries import Entry, word
from offnorm.runtime.datasets.naming import meaning_of

REMEDY = "Name a review folder, a manifest with a `label` column, or the folder that holds good/ and bad/."
UNDECIDED = frozenset({"skip", "skipped", "unsure", "undecided", "unknown", "unlabelled", "unlabeled"})


def list_verdicts(location: str, settings: DataSettings) -> list[Entry]:
    """The images of a review folder, a manifest, or a folder with such folders as good/ and bad/."""
    root = files.absolute(location).rstrip("/").removesuffix(f"/{store.FILE}")
    if not files.exists(root):
        raise OffnormError(f"The verdicts {location} do not exist. {REMEDY}")
    if store.is_review(root):
        if entries := store.entries(root):
            return entries
        raise OffnormError(f"The review {location} has no good or bad verdict yet. Give some with `offnorm review`.")

    if listing.is_manifest(annotated.folder_of(root, settings.encoding)):
        answers = Answers(settings.good, settings.bad)
        entries = manifest.read_manifest(root, encoding=settings.encoding, must_label=True, answers=answers)
        answers.check()
        undecided = [entry for entry in entries if word(entry.kind) in UNDECIDED]
    else:
        found = listing.list_data(location, settings.model_copy(update={"kind": "images"}))
        for warning in found.warnings:
            progress.warn(warning)
        entries = found.entries if found.source == "images" else []
        undecided = [entry for entry in entries if not _is_sorted(entry, posixpath.basename(root))]
    if len(undecided) == len(entries):
        raise OffnormError(f"{location} calls no image good or bad. {REMEDY}")
    if names := [text.printable(entry.name) for entry in undecided]:
        progress.warn(f"Left out {text.count(len(names), 'image')} without a verdict: {text.some(names)}.")
    left_out = set(undecided)
    return [entry for entry in entries if entry not in left_out]


def _is_sorted(entry: Entry, top_folder: str) -> bool:
    """Whether the image has a verdict, from its folder, its annotation or a setting."""
    if entry.anomalous:
        return word(entry.kind) not in UNDECIDED
    return not entry.presumed or meaning_of(top_folder).label == "normal"
