"""DataPrep's work on each unit: check and describe the images, then copy them to their splits."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from offnorm.base import files, text
from offnorm.base.errors import UnreadableError
from offnorm.config.data import DataSettings
from offnorm.data import records, sources
from offnorm.runtime.datasets.entries import Entry
from offnorm.runtime.images import masks, properties, reading
from offnorm.runtime.images.measured import Survey
from offnorm.runtime.images.picture import NOT_NUMBERS


@dataclasses.dataclass(frozen=True)
class Row:
    """All that the splits are decided on. The pixels stay in the staged file."""

    unit: str
    position: int
    entry: Entry
    problem: str = ""
    note: str = ""
    digest: str = ""
    size: tuple[int, int] = (0, 0)
    grey: bool = False
    dtype: str = "uint8"
    span: tuple[float, float] = (0.0, 0.0)  # of its values, but for the outermost
    flat_colour: tuple[float, ...] | None = None  # set if the image is blank
    survey: Survey | None = None  # set if it may be a measured image
    stated_measured: bool = False


@dataclasses.dataclass(frozen=True)
class Route:
    """For each kept position in a unit's staged file: its split, and its block's number there."""

    unit: str
    places: dict[int, tuple[str, int]]


def stage(
    unit: sources.Unit, settings: DataSettings, wanted: Callable[[Entry], bool], most: int, folder: str
) -> list[Row]:
    """Writes up to `most` of the unit's `wanted` images to one file in `folder`. An unreadable one gets a row too."""
    rows, position = [], 0
    with records.writer(files.join(folder, unit.name)) as writer:
        try:
            chosen = (sample for sample in sources.samples(unit, settings) if wanted(sample.entry))
            for sample in itertools.islice(chosen, most):
                try:
                    row, values = _describe(sample, Row(unit.name, position, sample.entry), settings)
                except UnreadableError as error:
                    rows.append(Row(unit.name, position, sample.entry, problem=str(error)))
                    continue
                writer.write(records.example(values).SerializeToString())
                rows.append(row)
                position += 1
        except UnreadableError as error:
            rows.append(Row(unit.name, position, unit.entries[0], problem=str(error)))
    return rows


def _describe(sample: sources.Sample, row: Row, settings: DataSettings) -> tuple[Row, dict[str, records.Value]]:
    picture, entry = sample.picture(), sample.entry
    if picture.unread:
        raise UnreadableError(picture.unread)
    if picture.has_nan and settings.measured is False:
        raise UnreadableError(NOT_NUMBERS)
    measured, digest, note = properties.measure(picture), picture.digest(), ""
    values: dict[str, records.Value] = {
        records.IMAGE: picture.encoded(),
        "path": text.printable(entry.name),
        "label": int(entry.anomalous),
        "kind": entry.kind,
        "group": entry.group,
        "class": entry.image_class,
        "digest": digest,
        **measured,
    }
    if entry.confirmed:
        values["confirmed"] = 1
    if sample.mask:
        try:
            values[records.MASK] = masks.encode(masks.fit(sample.mask(), picture.size))
        except UnreadableError as error:
            note = f"pixel metrics leave it out, because of its mask {entry.mask}: {error}"
    described = dataclasses.replace(
        row,
        note=note,
        digest=digest,
        size=picture.size,
        grey=measured["channels"] == 1,
        dtype=picture.pixels.dtype.name,
        span=_span(picture),
        flat_colour=picture.flat_colour(),
        survey=picture.survey() if settings.measured else None,
        stated_measured=settings.measured is True,
    )
    return described, values


def _span(picture: reading.Picture) -> tuple[float, float]:
    if picture.pixels.dtype == np.uint8:
        return 0.0, 255.0
    low, high = np.quantile(picture.opaque(), [0.001, 0.999])  # a hot pixel must not set the scale
    return float(low), float(high)


def route(plan: Route, folder: str, examples: records.Examples, described: records.Examples) -> None:
    """Copies a unit's staged records to their splits: whole to `examples`, and without pixels to `described`."""
    splits = {split for split, _ in plan.places.values()}
    with contextlib.ExitStack() as stack:

        def writer(out: records.Examples, split: str) -> Any:
            path = files.join(out.split_folder(split), f"data_tfrecord-{plan.unit}.gz")
            return stack.enter_context(records.writer(path))

        whole = {split: writer(examples, split) for split in splits}
        without_pixels = {split: writer(described, split) for split in splits}
        for position, example in enumerate(records.read_examples(files.join(folder, plan.unit))):
            if position in plan.places:
                split, block = plan.places[position]
                features = example.features.feature
                features["block"].int64_list.value.append(block)
                whole[split].write(example.SerializeToString())
                for key in set(features) - {"path", "digest", *properties.WORDS}:
                    del features[key]
                without_pixels[split].write(example.SerializeToString())
