"""From the DATA argument to a checked list of files, without decoding any."""

import dataclasses
import hashlib
import posixpath
import re
from collections.abc import Iterable

from offnorm.base import files, text
from offnorm.base.errors import OffnormError
from offnorm.config.data import DataSettings
from offnorm.data.splitting import MIN_IMAGES
from offnorm.runtime import discovery, folders, manifest
from offnorm.runtime.entries import Entry, Listing, SourceKind

CONTENT_HASH_BYTES = 2 << 30


def list_data(location: str, settings: DataSettings) -> Listing:
    root = files.absolute(location).rstrip("/")
    if not files.exists(root):
        raise OffnormError(f"The data {location} does not exist. Name a folder of images, a manifest or TFRecords.")
    warnings: list[str] = []
    if not files.is_folder(root) and discovery.suffix(root) in discovery.MANIFEST_SUFFIXES:
        entries = manifest.read_manifest(root)
        source, _ = _classify([entry.path for entry in entries], settings)
    elif discovery.suffix(root) in (".xlsx", ".xls", ".ods"):
        raise OffnormError(f"{location} is a workbook. Save it as CSV, and name that file.")
    else:
        source, paths = _classify(discovery.visible_files(root) if files.is_folder(root) else [root], settings)
        if not paths:
            raise OffnormError(f"{location} holds no images, slides or TFRecords. Name a folder with normal images.")
        entries, warnings = folders.label_files(root, paths)
    if source == "records":
        from offnorm.data.foreign_records import finest_set

        entries = finest_set(entries, settings.records, warnings)
    entries = [_with_names(entry, settings, source) for entry in entries]
    return Listing(source, entries, warnings + _gaps(entries))


def require_enough(listing: Listing, location: str) -> None:
    found = len(listing.training())
    if found < (MIN_IMAGES if listing.source == "images" else 1):
        raise OffnormError(
            f"{location} has {text.count(found, 'normal training image')}, and training needs at least "
            f"{MIN_IMAGES}. Add more; 50 or more give reliable thresholds."
        )


def _classify(paths: list[str], settings: DataSettings) -> tuple[SourceKind, list[str]]:
    if records := [path for path in paths if discovery.is_records(path)]:
        return "records", records
    slides = [path for path in paths if discovery.is_slide(path)]
    images = [path for path in paths if discovery.is_image(path)]
    if settings.kind == "images":
        return "images", images
    tiffs = [path for path in images if discovery.suffix(path) in (".tif", ".tiff")]
    if slides or tiffs or settings.kind == "slides":
        from offnorm.slides.reading import is_pyramid, one_per_slide

        if settings.kind == "slides":
            return "slides", one_per_slide(sorted(slides + images))
        if slides or is_pyramid(tiffs[0]):
            return "slides", one_per_slide(sorted(slides + [path for path in tiffs if is_pyramid(path)]))
    return "images", images


def _with_names(entry: Entry, settings: DataSettings, source: SourceKind) -> Entry:
    def find(pattern: str | None, setting: str) -> str:
        if not pattern:
            return ""
        match = re.search(pattern, posixpath.basename(entry.name)) or re.search(pattern, entry.name)
        if not match and entry.role == "train" and not entry.anomalous:
            raise OffnormError(f"data.{setting} '{pattern}' finds nothing in '{entry.name}'. Change it or the name.")
        return (match[1 if match.re.groups else 0] or "") if match else ""

    group = entry.group or find(settings.group_pattern, "group_pattern") or (entry.name if source == "slides" else "")
    image_class = entry.image_class or find(settings.class_pattern, "class_pattern")
    return dataclasses.replace(entry, group=group, image_class=image_class)


def _gaps(entries: list[Entry]) -> list[str]:
    warnings = []
    anomalies = [entry for entry in entries if entry.anomalous]
    missing = [entry.name for entry in anomalies if not (entry.mask and files.exists(entry.mask))]
    if missing and any(entry.mask for entry in anomalies):
        warnings.append(f"No mask for {text.some(missing)}. Pixel metrics leave such images out; add the masks.")
    tested = {entry.group for entry in entries if entry.role != "train" and entry.group}
    if shared := sorted(tested & {entry.group for entry in entries if entry.role == "train"}):
        warnings.append(f"The group {text.some(shared)} is under both train and test, which flatters the metrics.")
    return warnings


def training_fingerprint(found: Listing, settings: DataSettings) -> str:
    """Of the test images it holds only what decides the holdout, so that a new one retrains nothing."""
    annotations = fingerprint_files([settings.slides.include, settings.slides.exclude])
    return _fingerprint(found.training(), f"{annotations}{found.lacks}")


def eval_fingerprint(found: Listing) -> str:
    return _fingerprint(found.testing(), "")


def _fingerprint(entries: list[Entry], extra: str) -> str:
    """Changes when any file, label or group does."""
    described = extra + repr([dataclasses.replace(entry, path="", mask="") for entry in entries])
    return fingerprint_files([path for entry in entries for path in (entry.path, entry.mask) if path], described)


def fingerprint_files(paths: Iterable[str | None], extra: str = "") -> str:
    """Of the contents where that is quick, and else of sizes and times. A folder stands for its files."""
    present = [
        file
        for path in paths
        if path and files.exists(path)
        for file in (files.walk(path) if files.is_folder(path) else [path])
    ]
    stats = [files.stat(path) for path in present]
    digest = hashlib.sha256(extra.encode(errors="replace"))
    by_content = sum(size for size, _ in stats) <= CONTENT_HASH_BYTES
    for path, (size, changed) in zip(present, stats, strict=True):
        digest.update(f"{size};".encode())
        try:
            digest.update(files.read(path) if size and by_content and not files.is_remote(path) else b"%d" % changed)
        except OSError:  # DataPrep lists the file with its reason
            digest.update(b"unreadable")
    return digest.hexdigest()[:24]


def fingerprint_local(paths: Iterable[str | None]) -> str:
    """For files named in settings. A remote one counts by name alone, so that compiling contacts nothing."""
    return fingerprint_files(path for path in paths if path and not files.is_remote(path))
