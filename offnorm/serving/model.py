"""Scoring through the SavedModel. Every command and component that scores does it here."""

import collections
import concurrent.futures
import dataclasses
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from offnorm.base.errors import UnreadableError
from offnorm.engine import graphs
from offnorm.runtime import card, properties, reading
from offnorm.runtime.regions import Region, find_regions

BATCH = 16
BATCH_PIXELS = 40_000_000
Source = str | os.PathLike[str] | bytes | np.ndarray
Outputs = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Prediction:
    """One image's result. If it could not be read, only `path` and `error` are set."""

    path: str | None = None
    score: float | None = None
    p_value: float | None = None
    is_anomaly: bool | None = None
    anomaly_map: np.ndarray | None = None  # covers the whole image, whatever its own size
    regions: Sequence[Region] = ()
    size: tuple[int, int] | None = None  # the image's height and width
    extras: Outputs = dataclasses.field(default_factory=dict)  # what `export.outputs` added
    properties: dict[str, float] = dataclasses.field(default_factory=dict)
    note: str = ""
    error: str | None = None


class Model:
    def __init__(self, location: str) -> None:
        self.folder = card.find(location)
        self.card = card.Card.load(self.folder)
        self.graph = graphs.load(self.folder)

    def predict(self, images: Source | Iterable[Source]) -> list[Prediction]:
        """Score paths, files' bytes, or arrays of [height, width] or [height, width, channels], in order."""
        single = isinstance(images, str | os.PathLike | bytes) or (isinstance(images, np.ndarray) and images.ndim < 4)
        return list(self.stream([images] if single else images))  # type: ignore[list-item, arg-type]

    def stream(self, images: Iterable[Source]) -> Iterator[Prediction]:
        """Like `predict`, without holding all the results."""
        # Two batches at a time keep the cores busy while one of them waits for its last image.
        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            waiting: collections.deque[concurrent.futures.Future[list[Prediction]]] = collections.deque()
            for batch in _batches(map(_prepare, images)):
                waiting.append(pool.submit(self._score, batch))
                if len(waiting) > 1:
                    yield from waiting.popleft().result()
            for future in waiting:
                yield from future.result()

    def run(self, signature: str, batch: Sequence[bytes] | np.ndarray) -> Outputs:
        return {name: value.numpy() for name, value in self.graph.signatures[signature](tf.constant(batch)).items()}

    def _score(self, batch: list[tuple[Prediction, bytes]]) -> list[Prediction]:
        readable = [data for found, data in batch if not found.error]
        try:
            outputs = self.run("serving_default", readable) if readable else {}
        except tf.errors.InvalidArgumentError:  # a file that Pillow forgave and TensorFlow does not
            if len(batch) > 1:
                return [self._score([item])[0] for item in batch]
            return [Prediction(batch[0][0].path, error="the image is damaged")]
        rows = itertools.count()
        return [found if found.error else self._complete(found, outputs, next(rows)) for found, _ in batch]

    def _complete(self, found: Prediction, outputs: Outputs, row: int) -> Prediction:
        own = {name: values[row] for name, values in outputs.items()}
        anomaly_map = own.pop("anomaly_map")
        assert found.size is not None
        return dataclasses.replace(
            found,
            score=float(own.pop("score")),
            p_value=float(own.pop("p_value")),
            is_anomaly=bool(own.pop("is_anomaly")),
            anomaly_map=anomaly_map,
            regions=find_regions(anomaly_map, self.card.thresholds.pixel, found.size),
            extras=own,
        )


def _prepare(source: Source) -> tuple[Prediction, bytes]:
    path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    try:
        if path is not None:
            picture = reading.read(path)
        else:
            picture = reading.decode(source) if isinstance(source, bytes) else reading.from_array(np.asarray(source))
    except UnreadableError as error:
        return Prediction(path, error=str(error)), b""
    return Prediction(
        path, size=picture.size, properties=properties.measure(picture), note=picture.note
    ), picture.encoded()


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
