"""From the DATA argument to a checked list of files, and the fingerprints that tell when they change."""

import collections
import dataclasses
import hashlib
import posixpath
import re
from collections.abc import Callable, Iterable

from offnorm.base import files, progress, text
from offnorm.base.errors import OffnormError
from offnorm.config.data import DataSettings
from offnorm.data import copies, unread
from offnorm.data.labelling import annotated
from offnorm.data.splitting import MIN_IMAGES
from offnorm.runtime.datasets import alarms, folders, manifest
from offnorm.runtime.datasets.answers import UNLABELLED, Answers, Option, key
from offnorm.runtime.datasets.entries import Entry, Listing, Mark, SourceKind
from offnorm.runtime.datasets.folder_tree import Explained
from offnorm.runtime.datasets.naming import meaning_of
from offnorm.runtime.images import discovery

CONTENT_HASH_BYTES = 2 << 30
_LITTER = re.compile(r"thumbs\.db|desktop\.ini|(readme|licen[cs]e)(\.(dataset|roboflow))?(\.(txt|md))?")


def list_data(location: str, settings: DataSettings, borrowed: bool = False) -> Listing:
    """Lists a folder, a manifest or one file, and stops if it cannot tell what is good.

    Of all the images, only masks that decide a label are decoded. `borrowed` settings were made for other data, so
    their names and patterns count where they fit.
    """
    root = files.absolute(location).rstrip("/")
    answers = Answers(settings.good, settings.bad, borrowed)
    if not files.exists(root):
        raise OffnormError(f"The data {location} does not exist. Name a folder of images, a manifest or TFRecords.")
    root = annotated.folder_of(root, settings.encoding)
    if is_manifest(root):
        found = _list_manifest(root, settings, answers)
    elif discovery.suffix(root) in (".xlsx", ".xls", ".ods"):
        raise OffnormError(f"{location} is a workbook. Save it as CSV, and name that file.")
    else:
        found = _list_folder(root, location, settings, answers)
    entries, warnings = found.entries, found.warnings
    if found.source == "records" and entries:
        from offnorm.data import foreign_records, record_labels

        entries = foreign_records.finest_set(entries, settings.records, warnings)
        record_labels.ask(entries, settings, answers)
    if found.source == "slides":
        from offnorm.data import slide_doubts

        slide_doubts.ask(found, settings.slides, answers)
    answers.check()
    entries = [_with_names(entry, settings, found.source, borrowed) for entry in entries]
    return dataclasses.replace(found, entries=entries, warnings=warnings + _gaps(entries), hint=_hint(entries, answers))


def is_manifest(path: str) -> bool:
    return discovery.suffix(path) in discovery.MANIFEST_SUFFIXES and not files.is_folder(path)


def holds_slides(location: str, settings: DataSettings) -> bool:
    """Whether `list_data` would find slides there. It reads no labels."""
    root = files.absolute(location).rstrip("/")
    if not files.exists(root):
        return False
    if files.is_folder(root):
        paths = discovery.visible_files(root)
    elif is_manifest(root):
        paths = [entry.path for entry in manifest.read_manifest(root, False, settings.encoding, warn=lambda _: None)]
    else:
        paths = [root]
    return _classify(paths, settings)[0] == "slides"


def list_normals(location: str, settings: DataSettings, borrowed: bool = False) -> list[Entry]:
    """The good images of a folder or a manifest, whatever their split. Stops and warns as training would."""
    found = list_data(location, settings.model_copy(update={"kind": "images"}), borrowed)
    normal = [entry for entry in found.entries if not entry.anomalous]
    _refuse_doubt(found, normal)
    if not normal:
        raise OffnormError(f"{location} has no normal image. Found {found.describe()}. {found.hint}".strip())
    for warning in found.warnings:
        progress.warn(warning)
    return normal


def _refuse_doubt(found: Listing, learned: list[Entry]) -> None:
    """What stops the making of a model, though not an evaluation."""
    if found.objection:
        raise OffnormError(found.objection)
    anomalous = [entry for entry in found.entries if entry.anomalous]
    if found.source == "images" and (twins := copies.of_bad_images(learned + anomalous)):
        pairs = text.printable(text.some([f"{good} and {bad}" for good, bad in twins.items()]))
        raise OffnormError(f"The same file is among both the good and the bad images: {pairs}. Remove the wrong copy.")


def _list_manifest(path: str, settings: DataSettings, answers: Answers) -> Listing:
    warnings: list[str] = []
    entries = manifest.read_manifest(path, encoding=settings.encoding, warn=warnings.append, answers=answers)
    source, _ = _classify([entry.path for entry in entries], settings)
    entries, of_paths = folders.label_listed(entries, answers, _explainer(settings), _own_files(source, settings))
    found = Listing(source, entries, warnings + of_paths)
    bad = {entry.path for entry in entries if entry.anomalous}
    if both := sorted({entry.name for entry in entries if not entry.anomalous and entry.path in bad}):
        answers.ask(f"The manifest {path} lists {text.some(both)} as both good and bad. Keep one row for each.")
    missing = manifest.missing_files(found.training())
    if len(missing) > settings.max_unreadable * len(found.training()):
        objection = manifest.describe_missing(path, manifest.missing_files(entries), len(entries))
        return dataclasses.replace(found, objection=objection)
    above_all = posixpath.dirname(posixpath.commonprefix([entry.path for entry in entries]))
    return _with_own_name(found, posixpath.basename(above_all), answers)


def _list_folder(root: str, location: str, settings: DataSettings, answers: Answers) -> Listing:
    is_folder = files.is_folder(root)
    visible = discovery.visible_files(root) if is_folder else [root]
    source, paths = _classify(visible, settings)
    others = sorted(set(visible) - set(paths))
    marked = annotated.Annotated(paths)
    if source == "images":
        marked = annotated.read(root, paths, others, answers, settings.encoding)
    if not marked.images:
        raise OffnormError(f"{location} holds no images, slides or TFRecords. Name a folder with normal images.")
    entries, warnings = folders.label_files(
        root, marked.images, answers, _explainer(settings), marked.annotations, _own_files(source, settings)
    )
    others = [
        path for path in others if path not in marked.files and not _LITTER.fullmatch(key(posixpath.basename(path)))
    ]
    if source != "records":
        tables = [path for path in others if source == "images" or discovery.suffix(path) in unread.TABLES[:2]]
        unread.ask(root, tables, [entry for entry in entries if not entry.anomalous], answers)
    found = Listing(source, entries, warnings + marked.warnings + _passed_over(root, others, source))
    return _with_own_name(found, posixpath.basename(root), answers) if is_folder else found


def _own_files(source: SourceKind, settings: DataSettings) -> Callable[[str], bool]:
    """Tells which files have labels inside them or annotations of their own, so that their names decide nothing."""
    if source == "records":
        from offnorm.data import record_labels

        return lambda path: record_labels.has_labels(path, settings)
    if source == "slides":
        from offnorm.data import slide_doubts

        return lambda path: slide_doubts.is_limited(path, settings.slides)
    return lambda path: False


def _with_own_name(found: Listing, name: str, answers: Answers) -> Listing:
    """The name of the data's own folder gives no label, but nothing called `bad` is learned from unasked."""
    is_unlabelled = all(entry.presumed for entry in found.entries)
    if meaning_of(name).label != "anomalous" or not is_unlabelled or answers.label(UNLABELLED) == "normal":
        return found
    problem = text.printable(f"The data's own folder is called {name}, and yet all of its images would count as good.")
    problem += f" Add {answers.assignment(Option('good', [UNLABELLED], ''))} if they are."
    return dataclasses.replace(found, warnings=[*found.warnings, problem], objection=problem)


def _hint(entries: list[Entry], answers: Answers) -> str:
    """A class may outline the part itself, and a folder or label may mean good in another language."""
    kinds = collections.Counter(entry.kind for entry in entries if entry.anomalous and entry.role == "train")
    likely = [kind for kind, _ in kinds.most_common() if kind != "anomalous" and not alarms.is_only_an_alarm(kind)]
    if not likely or answers.label(likely[0]):
        return ""
    return text.printable(f"Add {answers.assignment(Option('good', likely[:1], ''))} if {likely[0]} is no defect.")


def _passed_over(root: str, paths: list[str], source: SourceKind) -> list[str]:
    if source == "slides":  # their annotations and further files lie beside them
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
    _refuse_doubt(listing, listing.training())
    found = len(listing.training())
    if found < (MIN_IMAGES if listing.source == "images" else 1):
        advice = (
            f"{location} has {text.count(found, 'normal training image')}, and training needs at least "
            f"{MIN_IMAGES}. Add more; 50 or more give reliable thresholds."
        )
        raise OffnormError(
            " ".join(filter(None, [advice, f"Found {listing.describe()}.", listing.hint, *listing.warnings]))
        )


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
        from offnorm.slides.reading import finding, opening

        if settings.kind == "slides":
            return "slides", opening.one_per_slide(sorted(slides + images))
        if slides or opening.is_pyramid(tiffs[0]):
            return "slides", finding.slides_among(sorted(slides + images))
    return "images", images


def _found_by(pattern: str | None, name: str) -> str | None:
    match = pattern and (re.search(pattern, posixpath.basename(name)) or re.search(pattern, name))
    return (match[1 if match.re.groups else 0] or "") if match else None


def _explainer(settings: DataSettings) -> Explained:
    patterns = (settings.group_pattern, settings.product_pattern)
    return lambda name: [_found_by(pattern, name) or "" for pattern in patterns]


def _with_names(entry: Entry, settings: DataSettings, source: SourceKind, borrowed: bool) -> Entry:
    def find(pattern: str | None, setting: str) -> str:
        found = _found_by(pattern, entry.name)
        if pattern and found is None and entry.role == "train" and not (entry.anomalous or borrowed):
            raise OffnormError(f"data.{setting} '{pattern}' finds nothing in '{entry.name}'. Change it or the name.")
        return found or ""

    group = entry.group or find(settings.group_pattern, "group_pattern") or (entry.name if source == "slides" else "")
    image_class = entry.image_class or find(settings.product_pattern, "product_pattern")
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


def training_fingerprint(found: Listing, settings: DataSettings) -> str:
    """Of the test images it holds only what decides the holdout, so that a new one retrains nothing."""
    annotations = fingerprint_files([settings.slides.include, settings.slides.exclude])
    return fingerprint_entries(found.training(), f"{annotations}{found.lacks}")


def eval_fingerprint(found: Listing) -> str:
    """Changes when any test file, mask or label does."""
    return fingerprint_entries(found.testing())


def fingerprint_entries(entries: list[Entry], extra: str = "") -> str:
    """Changes when any file, label or group does."""
    described = extra + repr([dataclasses.replace(entry, path="", mask="", marks=_shapes(entry)) for entry in entries])
    paths = dict.fromkeys(path for entry in entries for path in (entry.path, entry.mask))  # one COCO file serves many
    return fingerprint_files(paths, described)


def _shapes(entry: Entry) -> tuple[Mark, ...]:
    """Without the mask's path, which changes when the data moves."""
    return tuple(dataclasses.replace(mark, source=mark.source.removeprefix(entry.mask)) for mark in entry.marks)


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
