"""Units of work for Beam, and the samples in each, whatever kind of file they come from."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator

import numpy as np

from offnorm.base import files
from offnorm.base.errors import UnreadableError
from offnorm.config.data import DataSettings
from offnorm.data import foreign_records
from offnorm.runtime.datasets.entries import Entry, SourceKind
from offnorm.runtime.images import masks, reading

UNIT_IMAGES = 128


@dataclasses.dataclass(frozen=True)
class Unit:
    """One worker's share: some images, one file of records, or some tiles of one slide."""

    name: str
    source: SourceKind
    entries: tuple[Entry, ...]
    tiles: tuple[tuple[int, int], ...] = ()
    problem: str = ""


@dataclasses.dataclass(frozen=True)
class Sample:
    """Reading is deferred, so that a sample that is not wanted is never decoded."""

    entry: Entry
    picture: Callable[[], reading.Picture]
    mask: Callable[[], np.ndarray] | None = None  # gives booleans, [height, width]


def units_of(source: SourceKind, entries: list[Entry], prefix: str = "") -> list[Unit]:
    """The entries in units, whose names are `prefix` and a number."""
    size = UNIT_IMAGES if source == "images" else 1
    return [
        Unit(f"{prefix}{at // size:06d}", source, tuple(entries[at : at + size])) for at in range(0, len(entries), size)
    ]


def divide(unit: Unit, settings: DataSettings, most_tiles: int) -> list[Unit]:
    """Spread a slide's tiles over several units, so that one slide keeps many workers busy."""
    if unit.source != "slides":
        return [unit]
    from offnorm.data import training_tiles

    try:
        tiles = training_tiles.choose(unit.entries[0].path, settings.slides, most_tiles)
    except UnreadableError as error:
        return [dataclasses.replace(unit, problem=str(error))]
    # Every unit samples the whole slide, so that the first records of a split are a fair sample of it.
    parts = math.ceil(len(tiles) / UNIT_IMAGES)
    return [
        dataclasses.replace(unit, name=f"{at:06d}-{unit.name}", tiles=tuple(tiles[at::parts])) for at in range(parts)
    ]


def samples(unit: Unit, settings: DataSettings) -> Iterator[Sample]:
    """The unit's images, in order. Raises UnreadableError if its one file cannot be used at all."""
    first = unit.entries[0]
    if unit.problem:
        raise UnreadableError(unit.problem)
    if unit.source == "images":
        for entry in unit.entries:
            yield Sample(entry, functools.partial(reading.read, entry.path), _mask_reader(entry))
    elif unit.source == "records":
        for index, values in enumerate(foreign_records.read_values(first.path)):
            encoded = values.get(settings.records.mask_key)
            yield Sample(
                foreign_records.entry_of(values, first, index, settings),
                functools.partial(foreign_records.picture_of, values, settings.records),
                functools.partial(_mask_in, encoded) if encoded and isinstance(encoded, bytes) else None,
            )
    else:
        from offnorm.data import training_tiles

        with training_tiles.reader(first.path, settings.slides) as read_tile:
            for row, column in unit.tiles:
                place = f"#{row},{column}"
                entry = dataclasses.replace(first, path=first.path + place, name=first.name + place)
                try:
                    pixels = read_tile(row, column)
                except UnreadableError as error:
                    yield Sample(entry, functools.partial(_fail, error))
                    continue
                if pixels is not None:
                    yield Sample(entry, functools.partial(reading.from_array, pixels))


def _mask_reader(entry: Entry) -> Callable[[], np.ndarray] | None:
    if entry.marks:
        from offnorm.data.labelling import drawing

        return functools.partial(drawing.mask_of, entry.marks, entry.path)
    return functools.partial(masks.read, entry.mask) if entry.mask and files.exists(entry.mask) else None


def _mask_in(data: bytes) -> np.ndarray:
    return masks.binarise(reading.decode(data))


def _fail(error: UnreadableError) -> reading.Picture:
    raise error
