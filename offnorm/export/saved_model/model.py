"""Scoring through the SavedModel. Every command and component that scores does it here."""

import collections
import concurrent.futures
import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from offnorm.base.errors import OUT_OF_MEMORY, OffnormError, is_out_of_memory
from offnorm.engine import graphs
from offnorm.export.saved_model import verdicts
from offnorm.images.geometry import LARGE_PIXELS
from offnorm.migrations import graphs as older_graphs
from offnorm.reconstructors.descriptors import DESCRIPTORS
from offnorm.runtime.images.picture import Picture
from offnorm.runtime.model import card
from offnorm.runtime.model.base import BaseModel
from offnorm.runtime.model.options import Options
from offnorm.runtime.model.prediction import Arrays, Prediction, Source, prepare

BATCH = 16
BATCH_PIXELS = 40_000_000
_JUDGED = ("p_value", "is_anomaly", "product")  # the graph knows only the stored thresholds


@dataclasses.dataclass(frozen=True)
class _Item:
    """What is known of an image, and what the graph gets: a file's bytes, or an array as it is. None if unreadable."""

    found: Prediction
    data: bytes | np.ndarray | None
    picture: Picture | None = None  # kept only for `min_area`

    @property
    def shape(self) -> tuple[int, ...] | None:
        """An array's. A batch has only files, or only arrays of one shape."""
        return self.data.shape if isinstance(self.data, np.ndarray) else None


class Model(BaseModel):
    """A SavedModel and its card. `location` is a run folder, a serving folder or the SavedModel's own."""

    def __init__(self, location: str, options: Options | None = None) -> None:
        super().__init__(card.find(location), options)
        self.graph = graphs.load(self.folder)
        self.signatures = older_graphs.upgrade(self.graph, self.card, verdicts.decide_again)
        if self.graph.model_id.numpy().decode() != self.card.id:
            raise OffnormError(
                f"{self.folder} holds another model's {card.Card.FILE}. Copy the whole model folder again."
            )

    @property
    def region(self) -> np.ndarray | None:
        """The mask of the region of interest, if there is one."""
        return older_graphs.region(self.folder, self.card.frame)

    def results(self, images: Iterable[Source], bgr: bool = False) -> Iterator[Prediction]:
        # Two batches at a time keep the cores busy while one of them waits for its last image.
        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            waiting: collections.deque[concurrent.futures.Future[list[Prediction]]] = collections.deque()
            for batch in _batches(self._prepare(image, bgr) for image in images):
                waiting.append(pool.submit(self._score, batch))
                if len(waiting) > 1:
                    yield from waiting.popleft().result()
            for future in waiting:
                yield from future.result()

    def run(self, signature: str, batch: Sequence[bytes] | np.ndarray) -> Arrays:
        """The outputs of one of the SavedModel's signatures, each [batch, ...]."""
        return _arrays(self.signatures[signature](tf.constant(batch)))

    def _prepare(self, source: Source, bgr: bool) -> _Item:
        found, picture, is_array = prepare(source, self.card, bgr)
        if picture is None:
            return _Item(found, None)
        if is_array:  # a camera may fill the same array again
            picture = Picture(picture.pixels.copy())
        # The `pixels` signature takes only bytes, and does not narrow a huge image strip by strip.
        as_it_is = is_array and picture.pixels.dtype == np.uint8 and np.prod(picture.size) <= LARGE_PIXELS
        return _Item(
            found, picture.pixels if as_it_is else picture.encoded(), picture if self.judge.options.min_area else None
        )

    def _judged(self, found: Prediction, picture: Picture) -> Prediction:
        return self._score([_Item(found, picture.encoded())])[0]

    def _score(self, batch: list[_Item]) -> list[Prediction]:
        readable: list = [item.data for item in batch if item.data is not None]
        try:
            if batch[0].shape:
                outputs = self.run("pixels", np.stack(readable))
            else:  # the reader has checked each file, so the graph need not
                outputs = _arrays(self.graph.described(tf.constant(readable))) if readable else {}
        except (tf.errors.InvalidArgumentError, tf.errors.ResourceExhaustedError) as error:
            if len(batch) > 1:
                return [self._score([item])[0] for item in batch]
            # Pillow forgives some faults in a file that TensorFlow does not.
            reason = OUT_OF_MEMORY if is_out_of_memory(error) else "the image is damaged"
            return [self.judge.rejected(dataclasses.replace(batch[0].found, error=reason))]
        rows = itertools.count()
        return [
            self.judge.rejected(item.found) if item.data is None else self._complete(item, outputs, next(rows))
            for item in batch
        ]

    def _complete(self, item: _Item, outputs: Arrays, row: int) -> Prediction:
        own = {name: values[row] for name, values in outputs.items() if name not in _JUDGED}
        described = {name: own.pop(name) for name in DESCRIPTORS if name in own}
        product = int(own.pop(verdicts.PRODUCT)) if verdicts.PRODUCT in own else None
        names = self.card.take_names(own)
        found = self.judge.decide(
            item.found.placed(own), float(own.pop("score")), own.pop("anomaly_map"), product, names
        )
        if found.anomaly_map is None:
            return found
        found = self._past_specks(found, item.picture)
        if "pixel_flags" in own and self.judge.options != Options() and found.anomaly_map is not None:
            drawn, threshold = self.judge.outlined(found)
            flags = np.minimum(drawn, found.anomaly_map) > threshold
            own |= {"pixel_flags": flags, "flagged_pixels": flags.sum(), "flagged_share": flags.mean(dtype=np.float32)}
        return dataclasses.replace(found, extras=own, descriptors=described)


def _arrays(outputs: verdicts.Named) -> Arrays:
    return {name: value.numpy() for name, value in outputs.items()}


def _batches(items: Iterable[_Item]) -> Iterator[list[_Item]]:
    for _, alike in itertools.groupby(items, lambda item: item.shape):
        batch, pixels = [], 0
        for item in alike:
            batch.append(item)
            pixels += int(np.prod(item.found.size or 0))
            if len(batch) == BATCH or pixels > BATCH_PIXELS:
                yield batch
                batch, pixels = [], 0
        if batch:
            yield batch
