"""Which files in a folder are images, slides or TFRecords."""

import posixpath
import re

from ...base import files
from ...base.outputs import OUTPUT_MARK
from .reading import MAGIC

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".bmp", ".webp", ".gif", ".pgm", ".ppm")
SLIDE_SUFFIXES = (".svs", ".ndpi", ".mrxs", ".scn", ".vms", ".vmu", ".bif", ".svslide", ".dcm", ".czi")
MANIFEST_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".json")


def suffix(path: str) -> str:
    """With its dot, and in lower case."""
    return posixpath.splitext(path)[1].lower()


def is_records(path: str) -> bool:
    """By its name, in which a shard's number or `.gz` may follow `.tfrecord`."""
    return re.search(r"[._]tfrec|\.records?\b", posixpath.basename(path).lower()) is not None


def is_slide(path: str) -> bool:
    """By its name alone, so that a pyramidal TIFF does not count."""
    return suffix(path) in SLIDE_SUFFIXES


def is_image(path: str) -> bool:
    """By its name or, failing that, by its first bytes."""
    if suffix(path) in IMAGE_SUFFIXES:
        return True
    try:
        if is_slide(path) or not files.stat(path)[0]:
            return False
        with files.opened(path) as file:
            start = file.read(16)
    except OSError:
        return False
    return start.startswith(MAGIC) or start[8:12] == b"WEBP" or (start[:2] == b"BM" and start[6:10] == bytes(4))


def visible_files(folder: str) -> list[str]:
    """Every file below a folder, but for hidden ones and offnorm's own results."""
    return list(files.walk(folder, skip_marked=OUTPUT_MARK))
