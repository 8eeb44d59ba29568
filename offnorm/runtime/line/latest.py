"""The newest model that works, taken up while the old one goes on scoring."""

from collections.abc import Callable
from contextlib import AbstractContextManager

import numpy as np

from ...base import files, progress
from ...base.errors import OffnormError
from ..model import onnx_model, onnx_scorer
from ..model.card import Card
from ..model.examples import Examples
from ..model.onnx_model import OnnxModel
from ..model.options import AUTO, Options
from . import repeating

LOOK_EVERY_S = 1.0
FILES = (onnx_scorer.FILE, onnx_scorer.FIXED_FILE, Card.FILE, Examples.FILE)
Stamp = tuple[object, ...]  # a folder, and the sizes and times of its model's files


class Latest:
    """`model` is always usable. `problem` says why the newest files are not that model, if they are not.

    `admit` may refuse a model that works, with an OffnormError.
    """

    def __init__(
        self,
        location: str,
        options: Options,
        threads: int | None = None,
        device: str = AUTO,
        admit: Callable[[OnnxModel], None] = lambda model: None,
    ) -> None:
        self._location, self._options, self._threads, self._device = location, options, threads, device
        self._admit = admit
        self.problem, self.reloads, self.refusals = "", 0, 0
        self._tried = self._seen = stamp(location)
        errors = []
        for folder in onnx_model.folders(location):  # a broken version must not stop the line after a restart
            try:
                self.model = self._open(folder)
                break
            except OffnormError as error:
                errors.append(error)
        else:
            raise errors[0]
        if errors:
            self._refuse(errors[0])
        self.model.judge.tell()

    def following(self) -> AbstractContextManager[None]:
        """Looks for a new model in the background for as long as the block lasts."""
        return repeating.every(LOOK_EVERY_S, self.look, "latest-model")

    def look(self) -> None:
        """Tries the newest files if they are new, and unchanged since the last look: a copy takes a while."""
        before, self._seen = self._seen, stamp(self._location)
        if self._seen != before or self._seen == self._tried:
            return
        self._tried = self._seen
        try:
            new = self._open(onnx_model.folders(self._location)[0])
        except Exception as error:  # whatever is wrong with it, the old one goes on
            self._refuse(error)
            return
        self.model, self.problem = new, ""
        self.reloads += 1
        progress.say(f"Now scoring with the model {new.card.id}, from {new.folder}, with {new.engine}.")
        new.judge.tell()

    def _refuse(self, error: Exception) -> None:
        self.problem = str(error)
        self.refusals += 1
        progress.warn(f"The newest model cannot be used, so {self.model.card.id} scores. {error}")

    def _open(self, folder: str) -> OnnxModel:
        """A model that has scored one image, which proves it and warms it up."""
        model = OnnxModel(folder, self._options, self._threads, self._device)
        if not model.is_checked:  # on its examples
            ramp = np.indices((*model.card.frame.map_size, 3)).sum(0).astype(np.uint8)
            (found,) = model.results([ramp])
            if found.error:
                raise OffnormError(f"{folder} cannot score a test image: {found.error}. Export it again.")
        self._admit(model)
        return model


def stamp(location: str) -> Stamp:
    """Changes with the newest model's files. It is empty if there is none, or it cannot be read."""
    try:
        folder = onnx_model.folders(location)[0]
        paths = filter(files.exists, (files.join(folder, name) for name in FILES))
        return (folder, *map(_stat_if_readable, paths))
    except (OffnormError, OSError):
        return ()


def _stat_if_readable(path: str) -> tuple[int, int]:
    """On Windows a file may have its last size and time while its copier or a virus scanner still keeps it locked."""
    with files.opened(path):
        return files.stat(path)
