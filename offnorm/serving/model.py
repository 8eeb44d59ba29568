"""Scoring through the SavedModel. Every command and component that scores does it here."""

import collections
import concurrent.futures
import dataclasses
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from offnorm.base.errors import OffnormError, UnreadableError
from offnorm.calibration.descriptors import DESCRIPTORS
from offnorm.engine import graphs
from offnorm.runtime import card, properties, reading
from offnorm.runtime.frame import Levels
from offnorm.runtime.regions import Region, find_regions
from offnorm.serving import verdicts

BATCH = 16
BATCH_PIXELS = 40_000_000
Source = str | os.PathLike[str] | bytes | np.ndarray
Arrays = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Prediction:
    """One image's result. If it could not be read, only `path` and `error` are set.

    If its score is not a number, it has an `error` and no map, and `is_anomaly` is true.
    """

    path: str | None = None
    score: float | None = None
    p_value: float | None = None
    is_anomaly: bool | None = None
    anomaly_map: np.ndarray | None = None  # covers the whole image, whatever its own size
    regions: Sequence[Region] = ()
    size: tuple[int, int] | None = None  # the image's height and width
    extras: Arrays = dataclasses.field(default_factory=dict)  # what `export.outputs` added
    properties: dict[str, float] = dataclasses.field(default_factory=dict)
    note: str = ""
    error: str | None = None
    product: str | None = None  # for a model of several: the name, or "" if the image shows none that it knows
    descriptors: Arrays = dataclasses.field(default_factory=dict)  # a codebook's, for finding and learning from likes


class Model:
    """A SavedModel and its card. `location` is a run folder, a serving folder or the SavedModel's own."""

    def __init__(self, location: str) -> None:
        self.folder = card.find(location)
        self.card = card.Card.load(self.folder)
        self.graph = graphs.load(self.folder)
        if not self._card_fits():
            raise OffnormError(
                f"{self.folder} holds another model's {card.Card.FILE}. Copy the whole model folder again."
            )
        # The reader has checked each file, so the graph need not. Release 0.1's default signature does not either.
        self._signature = "strict" if "strict" in self.graph.signatures else "serving_default"

    def _card_fits(self) -> bool:
        graph, thresholds = self.graph, self.card.thresholds
        if hasattr(graph, "model_id"):
            return bool(graph.model_id.numpy().decode() == self.card.id)
        # A graph from release 0.1 has no id, but its calibration is as good as one.
        in_graph = np.hstack([graph.image_threshold, graph.pixel_threshold, graph.calibration_scores])
        return np.array_equal(in_graph, np.array([thresholds.image, thresholds.pixel, *thresholds.scores], np.float32))

    def predict(self, images: Source | Iterable[Source]) -> list[Prediction]:
        """Score paths, files' bytes, or arrays of [height, width] or [height, width, channels], in order."""
        single = isinstance(images, str | os.PathLike | bytes) or (isinstance(images, np.ndarray) and images.ndim < 4)
        return list(self.stream([images] if single else images))  # type: ignore[list-item, arg-type]

    def stream(self, images: Iterable[Source]) -> Iterator[Prediction]:
        """Like `predict`, without holding all the results."""
        # Two batches at a time keep the cores busy while one of them waits for its last image.
        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            waiting: collections.deque[concurrent.futures.Future[list[Prediction]]] = collections.deque()
            for batch in _batches(_prepare(image, self.card.frame.levels) for image in images):
                waiting.append(pool.submit(self._score, batch))
                if len(waiting) > 1:
                    yield from waiting.popleft().result()
            for future in waiting:
                yield from future.result()

    def run(self, signature: str, batch: Sequence[bytes] | np.ndarray) -> Arrays:
        """The outputs of one of the SavedModel's signatures, each [batch, ...]."""
        outputs = self.graph.signatures[signature](tf.constant(batch))
        if "anomaly_map" in outputs and not all(np.isfinite(outputs[name]).all() for name in ("score", "anomaly_map")):
            outputs = verdicts.decide_again(outputs, self.graph)
        return {name: value.numpy() for name, value in outputs.items()}

    def _score(self, batch: list[tuple[Prediction, bytes]]) -> list[Prediction]:
        readable = [data for found, data in batch if not found.error]
        try:
            outputs = self.run(self._signature, readable) if readable else {}
        except tf.errors.InvalidArgumentError:  # a file that Pillow forgave and TensorFlow does not
            if len(batch) > 1:
                return [self._score([item])[0] for item in batch]
            return [Prediction(batch[0][0].path, error="the image is damaged")]
        rows = itertools.count()
        return [found if found.error else self._complete(found, outputs, next(rows)) for found, _ in batch]

    def _complete(self, found: Prediction, outputs: Arrays, row: int) -> Prediction:
        own = {name: values[row] for name, values in outputs.items()}
        score, anomaly_map = float(own.pop("score")), own.pop("anomaly_map")
        found = dataclasses.replace(
            found, score=score, p_value=float(own.pop("p_value")), is_anomaly=bool(own.pop("is_anomaly"))
        )
        described = {name: own.pop(name) for name in DESCRIPTORS if name in own}
        if verdicts.PRODUCT in own:
            product = ["", *self.card.thresholds.products][own.pop(verdicts.PRODUCT) + 1]
            found = dataclasses.replace(found, product=product)
        if not np.isfinite(score):
            return dataclasses.replace(found, error="its score is not a number; check the range of its values")
        assert found.size is not None
        regions = find_regions(anomaly_map, self.card.thresholds.of(found.product).pixel, found.size)
        return dataclasses.replace(found, anomaly_map=anomaly_map, regions=regions, extras=own, descriptors=described)


def _prepare(source: Source, levels: Levels) -> tuple[Prediction, bytes]:
    """What is known of an image before it is scored, and the bytes to score."""
    path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    try:
        if path is not None:
            picture = reading.read(path)
        else:
            picture = reading.decode(source) if isinstance(source, bytes) else reading.from_array(np.asarray(source))
    except UnreadableError as error:
        return Prediction(path, error=str(error)), b""
    note = "; ".join(filter(None, [picture.note, picture.scale_note(levels)]))
    measured = properties.measure(picture) | properties.position(picture)
    return Prediction(path, size=picture.size, properties=measured, note=note), picture.encoded()


def _batches(items: Iterable[tuple[Prediction, bytes]]) -> Iterator[list[tuple[Prediction, bytes]]]:
    batch, pixels = [], 0
    for item in items:
        batch.append(item)
        pixels += int(np.prod(item[0].size or 0))
        if len(batch) == BATCH or pixels > BATCH_PIXELS:
            yield batch
            batch, pixels = [], 0
    if batch:
        yield batch
