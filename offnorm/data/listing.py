"""From the DATA argument to a checked list of files, and the fingerprints that tell when they change."""

import dataclasses
import hashlib
import posixpath
import re
from collections.abc import Iterable

from offnorm.base import files, progress, text
from offnorm.base.errors import OffnormError
from offnorm.config.data import DataSettings
from offnorm.data.splitting import MIN_IMAGES
from offnorm.runtime import discovery, folders, manifest
from offnorm.runtime.entries import Entry, Listing, SourceKind
from offnorm.runtime.naming import meaning_of

CONTENT_HASH_BYTES = 2 << 30
_LITTER = re.compile(r"thumbs\.db|desktop\.ini|(readme|licen[cs]e)(\.(txt|md))?")


def list_data(location: str, settings: DataSettings) -> Listing:
    """Lists a folder, a manifest or one file. Of all the images, only masks that decide a label are decoded."""
    root = files.absolute(location).rstrip("/")
    if not files.exists(root):
        raise OffnormError(f"The data {location} does not exist. Name a folder of images, a manifest or TFRecords.")
    if not files.is_folder(root) and discovery.suffix(root) in discovery.MANIFEST_SUFFIXES:
        found = _list_manifest(root, settings)
    elif discovery.suffix(root) in (".xlsx", ".xls", ".ods"):
        raise OffnormError(f"{location} is a workbook. Save it as CSV, and name that file.")
    else:
        found = _list_folder(root, location, settings)
    entries, warnings = found.entries, found.warnings
    if found.source == "records" and entries:
        from offnorm.data.foreign_records import finest_set

        entries = finest_set(entries, settings.records, warnings)
    entries = [_with_names(entry, settings, found.source) for entry in entries]
    found = dataclasses.replace(found, entries=entries)
    return dataclasses.replace(found, warnings=warnings + _gaps(entries) + _named_like_defects(found.training()))


def holds_slides(location: str, settings: DataSettings) -> bool:
    """Whether `list_data` would find slides there. It reads no labels."""
    root = files.absolute(location).rstrip("/")
    if not files.exists(root):
        return False
    if files.is_folder(root):
        paths = discovery.visible_files(root)
    elif discovery.suffix(root) in discovery.MANIFEST_SUFFIXES:
        paths = [entry.path for entry in manifest.read_manifest(root, encoding=settings.encoding, warn=lambda _: None)]
    else:
        paths = [root]
    return _classify(paths, settings)[0] == "slides"


def list_normals(location: str, settings: DataSettings) -> list[Entry]:
    """The good images of a folder or a manifest, whatever their split. Warns as training would."""
    found = list_data(location, settings.model_copy(update={"kind": "images"}))
    for warning in found.warnings:
        progress.warn(warning)
    return [entry for entry in found.entries if not entry.anomalous]


def _list_manifest(path: str, settings: DataSettings) -> Listing:
    warnings: list[str] = []
    entries = manifest.read_manifest(path, encoding=settings.encoding, warn=warnings.append)
    source, _ = _classify([entry.path for entry in entries], settings)
    found = Listing(source, entries, warnings)
    missing = manifest.missing_files(found.training())
    if len(missing) > settings.max_unreadable * len(found.training()):
        objection = manifest.describe_missing(path, manifest.missing_files(entries), len(entries))
        return dataclasses.replace(found, objection=objection)
    return found


def _list_folder(root: str, location: str, settings: DataSettings) -> Listing:
    visible = discovery.visible_files(root) if files.is_folder(root) else [root]
    source, paths = _classify(visible, settings)
    if not paths:
        raise OffnormError(f"{location} holds no images, slides or TFRecords. Name a folder with normal images.")
    entries, warnings = folders.label_files(root, paths)
    return Listing(source, entries, warnings + _passed_over(root, sorted(set(visible) - set(paths)), source))


def _passed_over(root: str, paths: list[str], source: SourceKind) -> list[str]:
    paths = [path for path in paths if not _LITTER.fullmatch(posixpath.basename(path).lower())]
    if source == "slides":  # their annotations and further parts lie beside them
        paths = [path for path in paths if discovery.suffix(path) in discovery.IMAGE_SUFFIXES]
    if not paths:
        return []
    names = [text.printable(path.removeprefix(root).lstrip("/")) for path in paths]
    wanted = {"images": "PNG, JPEG, TIFF, BMP or WebP images", "records": "TFRecords", "slides": "slides"}[source]
    warning = f"Passed over {text.count(len(names), 'file')}, since only {wanted} are read here: {text.some(names)}."
    if any(discovery.suffix(name) in (".csv", ".tsv", ".jsonl", ".ndjson") for name in names):
        warning += " To use the labels in a manifest, name that file as the data."
    return [warning]


def require_enough(listing: Listing, location: str) -> None:
    """Refuses data that cannot be trained on, and says how it was understood."""
    if listing.objection:
        raise OffnormError(listing.objection)
    found = len(listing.training())
    if found < (MIN_IMAGES if listing.source == "images" else 1):
        advice = (
            f"{location} has {text.count(found, 'normal training image')}, and training needs at least "
            f"{MIN_IMAGES}. Add more; 50 or more give reliable thresholds."
        )
        raise OffnormError(" ".join([advice, f"Found {listing.describe()}.", *listing.warnings]))


def _classify(paths: list[str], settings: DataSettings) -> tuple[SourceKind, list[str]]:
    """What kind of data this is, and the paths of that kind."""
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
    product_setting = "product_pattern" if settings.product_pattern else "class_pattern"
    image_class = entry.image_class or find(getattr(settings, product_setting), product_setting)
    return dataclasses.replace(entry, group=group, image_class=image_class)


def _gaps(entries: list[Entry]) -> list[str]:
    warnings = []
    anomalies = [entry for entry in entries if entry.anomalous]
    files.look_up(entry.mask for entry in anomalies)
    missing = [entry.name for entry in anomalies if not (entry.mask and files.exists(entry.mask))]
    if missing and any(entry.mask for entry in anomalies):
        warnings.append(f"No mask for {text.some(missing)}. Pixel metrics leave such images out; add the masks.")
    tested = {entry.group for entry in entries if entry.role != "train" and entry.group}
    if shared := sorted(tested & {entry.group for entry in entries if entry.role == "train"}):
        warnings.append(f"The group {text.some(shared)} is under both train and test, which flatters the metrics.")
    return warnings


def _named_like_defects(training: list[Entry]) -> list[str]:
    """A file's own name, and a name below a folder such as `good`, give no label, but may betray a mistake."""

    def sounds_anomalous(name: str) -> bool:
        # Without digits, most names are alike and are read only once.
        parts = re.sub(r"\d+", "0", posixpath.splitext(name)[0]).split("/")
        labels = [meaning.label for meaning in map(meaning_of, parts) if meaning.label or meaning.names_masks]
        return bool(labels) and labels[-1] != "normal"

    names = [text.printable(entry.name) for entry in training if sounds_anomalous(entry.name)]
    if not names:
        return []
    return [
        f"{len(names):,} of the files that count as normal are named like defects or masks: {text.some(names)}. "
        "If they are not normal, move them to a folder such as bad or masks, or label them in a manifest."
    ]


def training_fingerprint(found: Listing, settings: DataSettings) -> str:
    """Of the test images it holds only what decides the holdout, so that a new one retrains nothing."""
    annotations = fingerprint_files([settings.slides.include, settings.slides.exclude])
    return fingerprint_entries(found.training(), f"{annotations}{found.lacks}")


def eval_fingerprint(found: Listing) -> str:
    """Changes when any test file, mask or label does."""
    return fingerprint_entries(found.testing())


def fingerprint_entries(entries: list[Entry], extra: str = "") -> str:
    """Changes when any file, label or group does."""
    described = extra + repr([dataclasses.replace(entry, path="", mask="") for entry in entries])
    return fingerprint_files([path for entry in entries for path in (entry.path, entry.mask) if path], described)


def fingerprint_files(paths: Iterable[str | None], extra: str = "") -> str:
    """Of the contents where that is quick, and else of sizes and times. A folder stands for its files."""
    named = [path for path in paths if path]
    files.look_up(named)
    present = [
        file for path in named if files.exists(path) for file in (files.walk(path) if files.is_folder(path) else [path])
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
