"""Which images a calibration pass scores: those that the reconstructor never saw, or that it can leave out."""

import collections
import dataclasses
from collections.abc import Iterator

import tensorflow as tf

from offnorm.data import records, splitting
from offnorm.reconstructors import known_errors
from offnorm.reconstructors.stored import Trained

COPIES = 64  # the most training images that calibrate once more, as changed copies


@dataclasses.dataclass(frozen=True)
class Case:
    """One image. With a `fold` it is a training image, and is scored by the reconstructor without that fold."""

    data: tf.Tensor
    fold: int | None = None
    anomalous: bool = False
    mask: bytes = b""
    name: str = ""  # the same for an image and its copy, and for no other
    block: str = ""  # the name of its group, or else its own
    product: str = ""
    copy: int | None = None  # if it is to be changed first: the number that decides how

    @property
    def key(self) -> str:
        return known_errors.key_of(self.name, self.fold, self.copy)


def held_out(examples: records.Examples, split: str) -> Iterator[Case]:
    """The images of a split that the reconstructor never saw."""
    for position, record in enumerate(examples.dataset(split)):
        yield _case(record, split, position, int(record["block"]))


class CrossFitted:
    """The training images that can calibrate, in an order in which any first few come evenly from all groups."""

    def __init__(self, trained: Trained, examples: records.Examples, by_group: bool = True) -> None:
        """Each is scored without its group or, unless `by_group`, without its near twins alone."""
        self._examples, self._folds = examples, trained.description.folds
        grouping = trained.description.grouping
        self._division = len(grouping.divisions) - 1 if grouping and by_group else 0
        self._blocks = grouping.divisions[self._division] if grouping else None
        self._with_copies = trained.frame.tolerance.needs_copies
        suspects, met = set(trained.description.suspects), collections.Counter[int]()
        picked = set(() if examples.summary.confirmed_calibrate else examples.confirmed(splitting.RECONSTRUCTION))
        turns = {}  # by position: how many of its group come before it
        for position, record in enumerate(examples.dataset(splitting.RECONSTRUCTION) if self._folds else ()):
            if record["path"].numpy().decode() not in suspects and position not in picked:
                block = self._block_of(record, position)
                turns[position] = met[block]
                met[block] += 1
        self._order = sorted(turns, key=turns.__getitem__)

    def __len__(self) -> int:
        return len(self._order)

    def copies(self, images: int) -> int:
        """How many of so many images get a changed copy. Most must stay as they are, as most new images will."""
        return min(COPIES, images // 2) if self._with_copies else 0

    def cases(self, start: int, stop: int) -> Iterator[Case]:
        """The images from `start` up to `stop` in that order, and the copies of the first of them."""
        wanted = self._order[start:stop]
        copy_numbers = {position: number for number, position in enumerate(wanted[: self.copies(len(wanted))])}
        positions = set(wanted)
        dataset = self._examples.dataset(splitting.RECONSTRUCTION).take(max(wanted, default=-1) + 1)
        for position, record in enumerate(dataset):
            if position in positions:
                block = self._block_of(record, position)
                fold = self._division * self._folds + block % self._folds
                case = _case(record, splitting.RECONSTRUCTION, position, block, fold)
                yield case
                if position in copy_numbers:
                    yield dataclasses.replace(case, copy=copy_numbers[position])

    def _block_of(self, record: dict[str, tf.Tensor], position: int) -> int:
        return self._blocks[position] if self._blocks else int(record["block"])


def _case(record: dict[str, tf.Tensor], split: str, position: int, block: int, fold: int | None = None) -> Case:
    return Case(
        record[records.IMAGE],
        fold,
        anomalous=bool(record["label"]),
        mask=record[records.MASK].numpy(),
        name=known_errors.name_of(split, position),
        block=f"{split}-{block}",
        product=record["class"].numpy().decode(),
    )
