"""What the models of both runtimes have in common."""

import abc
import dataclasses
import os
from collections.abc import Iterable, Iterator

import numpy as np

from ..images.picture import Picture
from . import specks
from .card import Card
from .judge import Judge
from .options import Options
from .prediction import Prediction, Source

MORE_THAN_SPECKS = "no region reaches the smallest area that counts, but the image is unusual apart from them too"


class BaseModel(abc.ABC):
    """A graph and its card. `thresholds` are those that the options have put in force."""

    def __init__(self, folder: str, options: Options | None = None) -> None:
        self.folder = folder
        self.card = Card.load(folder)
        self.judge = Judge(self.card.thresholds, options or Options())
        self.thresholds = self.judge.thresholds

    def predict(self, images: Source | Iterable[Source], *, bgr: bool = False) -> list[Prediction]:
        """Score paths, files' bytes, or arrays of [height, width] or [height, width, channels], in order.

        `bgr` says that the arrays' channels are in OpenCV's order.
        """
        is_file = isinstance(images, str | os.PathLike | bytes | bytearray)
        single = is_file or not isinstance(images, Iterable) or (isinstance(images, np.ndarray) and images.ndim < 4)
        return list(self.stream([images] if single else images, bgr=bgr))  # type: ignore[list-item, arg-type]

    def stream(self, images: Iterable[Source], *, bgr: bool = False) -> Iterator[Prediction]:
        """Like `predict`, without holding all the results."""
        return self.results(images, bgr)

    @abc.abstractmethod
    def results(self, images: Iterable[Source], bgr: bool = False) -> Iterator[Prediction]:
        """Each image's result, in order."""

    @abc.abstractmethod
    def _judged(self, found: Prediction, picture: Picture) -> Prediction:
        """`Judge.decide` on the graph's outputs for one image."""

    def _past_specks(self, found: Prediction, picture: Picture | None) -> Prediction:
        """Applies `min_area`. It passes an image only if that also passes with its small regions covered.

        An outline alone cannot tell, since it need not hold all that is wrong.
        """
        counted = self.judge.without_specks(found)
        if picture is None or found.anomaly_map is None or not self.judge.has_only_specks(found):
            return counted
        for covered in specks.covered(picture, found.regions, self.card.frame):
            if not self._judged(Prediction(size=picture.size), covered).is_anomaly:
                return self.judge.pardoned(counted)
        return dataclasses.replace(found, note="; ".join(filter(None, [found.note, MORE_THAN_SPECKS])))
