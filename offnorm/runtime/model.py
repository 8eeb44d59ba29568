"""What the models of both runtimes have in common."""

import abc
import os
from collections.abc import Iterable, Iterator

import numpy as np

from ..base import progress
from . import colours
from .card import Card
from .judge import Judge
from .options import Options
from .prediction import Prediction, Source


class BaseModel(abc.ABC):
    """A graph and its card. `thresholds` are those that the options have put in force."""

    def __init__(self, folder: str, options: Options | None = None) -> None:
        self.folder = folder
        self.card = Card.load(folder)
        self.judge = Judge(self.card.thresholds, options or Options())
        self.thresholds = self.judge.thresholds
        self._unsaid = set(colours.NOTES)

    def predict(self, images: Source | Iterable[Source], *, bgr: bool = False) -> list[Prediction]:
        """Score paths, files' bytes, or arrays of [height, width] or [height, width, channels], in order.

        `bgr` says that the arrays' channels are in OpenCV's order.
        """
        is_file = isinstance(images, str | os.PathLike | bytes | bytearray)
        single = is_file or not isinstance(images, Iterable) or (isinstance(images, np.ndarray) and images.ndim < 4)
        return list(self.stream([images] if single else images, bgr=bgr))  # type: ignore[list-item, arg-type]

    def stream(self, images: Iterable[Source], *, bgr: bool = False) -> Iterator[Prediction]:
        """Like `predict`, without holding all the results."""
        for found in self.results(images, bgr):
            self.warn_of_colours(found)
            yield found

    def warn_of_colours(self, found: Prediction) -> None:
        """Once for each kind of slip, since a camera makes it in every frame."""
        for note in colours.NOTES:
            if note in found.note and note in self._unsaid:
                self._unsaid.discard(note)
                progress.warn(f"{found.path or 'An image'}: {note}.")

    @abc.abstractmethod
    def results(self, images: Iterable[Source], bgr: bool = False) -> Iterator[Prediction]:
        """Like `stream`, for a caller that reports each result's `note` itself."""
