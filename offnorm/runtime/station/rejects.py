"""Keeping the frames of parts that did not pass. It is done after the result has gone out."""

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence

from ...base import files
from ..line import kept
from ..line.keeping import Keeper
from ..model.prediction import Prediction
from .parts import Result, Shot, Verdict, View
from .product import Product
from .record import Record
from .worker import Worker

FOLDER = "rejects"
LATEST = 1000  # a reject stays on an operator's screen while many more come
SHOWN = 6
MOST_WAITING = 32
JUDGED = (Verdict.BAD, Verdict.CHECK)


class Rejects:
    """Each camera has a folder that `offnorm review` opens. `latest` has the newest parts that a model turned down."""

    def __init__(self, keepers: Mapping[str, Keeper], products: Mapping[str, Product], record: Record) -> None:
        self._keepers, self._products, self._record = keepers, products, record
        self.worker, self._is_behind = Worker("the keeping of rejects", MOST_WAITING), False
        earlier = [result for verdict in JUDGED for result in record.latest_with(verdict, SHOWN)]
        self.latest = collections.deque(sorted(earlier, key=lambda result: result.id), LATEST)

    @property
    def notice(self) -> str:
        problems = [keeper.problem for keeper in self._keepers.values()]
        problem = "the disk is too slow for so many" if self._is_behind else next(filter(None, problems), "")
        return f"Images of rejects are not being kept: {problem}." if problem else ""

    def show_result(self, result: Result, shots: Sequence[Shot]) -> None:
        if result.verdict is Verdict.GOOD:
            for shot in shots:
                if (product := self._products[shot.view.camera]).wants_sample():
                    self.worker.offer(functools.partial(product.keep_sample, shot.image))
        elif any(len(shot.image) for shot in shots):
            self._is_behind = not self.worker.offer(functools.partial(self._keep, result, shots))

    def _keep(self, result: Result, shots: Sequence[Shot]) -> None:
        result = dataclasses.replace(result, views=[self._with_copy(shot, result.number) for shot in shots])
        self._record.save(result)
        if any(view.verdict in JUDGED for view in result.views):
            self.latest.append(result)

    def _with_copy(self, shot: Shot, number: int) -> View:
        view, inspection = shot.view, shot.inspection
        found = inspection.found if inspection else Prediction(error=view.reason)
        path = self._keepers[view.camera].keep(found, shot.image, f"part-{number}", view.model)
        if not path:
            return view
        pixels = inspection.picture.digest() if inspection and inspection.picture else ""
        return dataclasses.replace(view, image=f"{FOLDER}/{view.camera}/{path}", pixels=pixels)


@contextlib.contextmanager
def opened(out: str, quota: int, products: Mapping[str, Product], record: Record) -> Iterator[Rejects]:
    """The cameras, by whose names `products` are listed, share `quota` bytes equally."""
    with contextlib.ExitStack() as stack:
        keepers = {}
        for camera in products:
            folder = stack.enter_context(kept.opened(files.join(out, FOLDER, camera), quota // len(products), "out"))
            keepers[camera] = Keeper(folder, "the disk, and the key quota")
        rejects = Rejects(keepers, products, record)
        with rejects.worker:
            yield rejects
