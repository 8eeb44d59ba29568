"""Scoring images for the page, and a cache of the results from which a review starts again at once."""

import dataclasses
import itertools
import json
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely
import shapely.geometry
from PIL import Image

import offnorm
from offnorm.base import access, digests, files, limits
from offnorm.base.errors import UnreadableError
from offnorm.evaluation import words
from offnorm.reviewing import pictures
from offnorm.reviewing.verdict import stamp_of
from offnorm.runtime.batch import overlays
from offnorm.runtime.images import reading
from offnorm.runtime.model.prediction import Prediction
from offnorm.runtime.model.thresholds import Thresholds
from offnorm.slides.reading import shapes

if TYPE_CHECKING:
    from offnorm.export.saved_model.model import Model

FORMAT_VERSION = 3  # in the file's name, so that a cache of another version is passed over
LOOK_SIDE = 16
LABELS = 5  # for the highest regions
SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS images (path BLOB PRIMARY KEY, facts TEXT, look BLOB, summary BLOB);
CREATE TABLE IF NOT EXISTS drawings (key TEXT PRIMARY KEY, thumbnail BLOB, heat BLOB, outline TEXT, labels TEXT);
"""


@dataclasses.dataclass(frozen=True)
class ScoredImage:
    """What one model made of one file."""

    path: str
    stamp: tuple[int, int] | None
    key: str  # the digest of its pixels
    size: tuple[int, int]  # height and width
    look: np.ndarray  # the image in a few pixels, as a vector
    summary: np.ndarray  # the model's description of it; empty if the model gives none
    score: float = 0.0
    is_anomaly: bool = False
    product: str | None = None
    outlined_share: float = 0.0
    note: str = ""


@dataclasses.dataclass(frozen=True)
class Drawings:
    """What the page draws of an image, beside the image itself."""

    thumbnail: bytes
    heat: bytes = b""  # a PNG that covers the image
    outline: str = ""  # a GeoJSON geometry, in the image's pixels
    labels: str = "[]"  # in JSON, the `x` and `y` of a region's corner and the `text` that says what it is


@dataclasses.dataclass(frozen=True)
class Problem:
    """A file that was not inspected, and so is rejected, and why."""

    path: str
    reason: str


Result = tuple[ScoredImage, Drawings] | Problem


def score(model: "Model", paths: Iterable[str]) -> Iterator[Result]:
    """A result for each path, in order. A file is read once, so that its key and its score are of the same pixels."""
    for_results, for_model = itertools.tee(map(_read, paths))
    predictions = model.stream(data for _, data in for_model if data)
    for read, _ in for_results:
        yield read if isinstance(read, Problem) else _completed(*read, next(predictions), model.card.thresholds)


def _read(path: str) -> tuple[Result, bytes]:
    stamp = stamp_of(path)
    try:
        data = limits.read_bounded(path, limits.IMAGE_BYTES)
        picture = reading.decode(data)
    except UnreadableError as error:
        return Problem(path, str(error)), b""
    small = picture.preview(pictures.THUMBNAIL_SIDE)
    look = np.asarray(small.resize((LOOK_SIDE, LOOK_SIDE), Image.Resampling.BOX)).ravel()
    image = ScoredImage(path, stamp, picture.digest(), picture.size, look, np.zeros(0, np.float16))
    return (image, Drawings(pictures.jpeg(small))), data


def _completed(image: ScoredImage, drawings: Drawings, found: Prediction, thresholds: Thresholds) -> Result:
    if found.error or found.score is None or found.anomaly_map is None:
        return Problem(image.path, str(found.error))
    pixel_threshold = thresholds.of(found.product).pixel
    down, across = np.divide(image.size, found.anomaly_map.shape)
    outline = shapes.trace(found.anomaly_map, pixel_threshold, (across, down)).simplify(min(across, down) / 4)
    colour, opacity = overlays.heat(found.anomaly_map, pixel_threshold)
    heat = pictures.png(np.dstack([colour, 255 * opacity]).astype(np.uint8))
    scored = dataclasses.replace(
        image,
        summary=np.asarray(found.descriptors.get("summary", ()), np.float16),
        score=found.score,
        is_anomaly=found.is_anomaly,
        product=found.product,
        note=found.note,
        outlined_share=float((found.anomaly_map > pixel_threshold).mean()),
    )
    labels = [{"x": one.x, "y": one.y, "text": words.what_is(one)} for one in found.regions[:LABELS]]
    named = json.dumps([label for label in labels if label["text"] and found.is_anomaly])
    return scored, Drawings(drawings.thumbnail, heat, shapely.to_geojson(outline), named)


class Cache:
    """One model's results. Nothing is lost with this file but time."""

    def __init__(self, folder: str, model_id: str) -> None:
        files.make_folder(folder)
        path = files.join(folder, _name_of(model_id))
        self._lock = threading.Lock()
        try:
            self._database = _opened(path)
        except sqlite3.DatabaseError:
            for suffix in ("", "-wal", "-shm"):
                files.remove(path + suffix)
            self._database = _opened(path)

    def add(self, image: ScoredImage, drawings: Drawings) -> None:
        facts = {name: value for name, value in vars(image).items() if name not in ("path", "look", "summary")}
        row = os.fsencode(image.path), json.dumps(facts), image.look.tobytes(), image.summary.tobytes()
        with self._lock, self._database:
            self._database.execute("REPLACE INTO images VALUES (?, ?, ?, ?)", row)
            self._database.execute(
                "REPLACE INTO drawings VALUES (?, ?, ?, ?, ?)", (image.key, *vars(drawings).values())
            )

    def unchanged(self, paths: Iterable[str]) -> dict[str, ScoredImage]:
        """Those of the files that were scored, and are still as they were."""
        with self._lock:
            rows = {os.fsdecode(path): rest for path, *rest in self._database.execute("SELECT * FROM images")}
        images = (_image(path, *rows[path]) for path in paths if path in rows)
        return {image.path: image for image in images if image.stamp == stamp_of(image.path)}

    def drawings(self, key: str) -> Drawings:
        with self._lock:
            return Drawings(*self._database.execute("SELECT * FROM drawings WHERE key = ?", [key]).fetchone()[1:])


def _name_of(model_id: str) -> str:
    return f"scores-{digests.key_of(f'{FORMAT_VERSION} {offnorm.__version__}', model_id)}.db"


def remove_caches(folder: str, but_for: Iterable[str]) -> None:
    """Those of all models but the ones with these ids. Each proposal that is not accepted leaves one."""
    kept = tuple(map(_name_of, but_for))
    for name in files.names(folder):
        if name.startswith("scores-") and not name.startswith(kept):
            files.remove(files.join(folder, name))


def _opened(path: str) -> sqlite3.Connection:
    if not files.exists(path):
        files.write(path, b"", access.PRIVATE)  # SQLite gives its journals the same mode
    database = sqlite3.connect(path, check_same_thread=False)
    database.executescript(SCHEMA)
    return database


def _image(path: str, facts: str, look: bytes, summary: bytes) -> ScoredImage:
    values: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value for name, value in json.loads(facts).items()
    }
    return ScoredImage(path, look=np.frombuffer(look, np.uint8), summary=np.frombuffer(summary, np.float16), **values)
