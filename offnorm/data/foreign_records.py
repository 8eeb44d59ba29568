"""Users' own TFRecords: encoded images or raw pixels, under the feature names that they give."""

import dataclasses
import math
import re
from collections.abc import Iterator, Mapping

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from offnorm.base import text
from offnorm.base.errors import OffnormError, UnreadableError
from offnorm.config.data import DataSettings, RecordSettings
from offnorm.data import records
from offnorm.runtime.datasets import labels
from offnorm.runtime.datasets.answers import UNLABELLED, Answers
from offnorm.runtime.datasets.entries import Entry, word
from offnorm.runtime.images import reading

Values = Mapping[str, records.Value]
NAME_KEYS = ("path", "image/filename")


def read_values(path: str) -> Iterator[Values]:
    """The first value of each feature, record by record."""
    try:
        yield from (records.values_of(example) for example in records.read_examples(path))
    except (tf.errors.OpError, DecodeError, OSError) as error:
        raise UnreadableError("the file is cut off, or holds no tf.train.Example records") from error


def text_of(values: Values, key: str) -> str:
    """A feature as text; nothing if the record lacks it."""
    value = values.get(key, "")
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def is_anomalous(label: str, answers: Answers) -> bool:
    """Once `data.good` names labels, even 0 is bad unless it is among them. Of 0 and 1, `data.bad` may name either."""
    if (said := labels.named(label, answers)) is not None:
        return said
    if set(answers.names["good"]) - {UNLABELLED}:
        return not labels.is_a_word_for_normal(word(label))
    if label == "1" and "0" in answers.names["bad"]:
        return False
    return labels.is_anomalous(word(label)) is not False


def entry_of(values: Values, file: Entry, index: int, data: DataSettings) -> Entry:
    """The entry of the record at `index`. What the record does not say comes from its `file`."""
    settings, label = data.records, text_of(values, data.records.label_key)
    is_ours = "digest" in values  # DataPrep wrote it, with 0 for normal whatever the user's labels were
    answers = Answers() if is_ours else Answers(data.good, data.bad)
    if not answers.given and (doubt := labels.doubt_about(word(label))):
        raise UnreadableError(f"record {index} has the label '{word(label)}', {doubt}")
    anomalous = is_anomalous(label, answers) if label else file.anomalous or bool(labels.named("", answers))
    name = next(filter(None, (text_of(values, key) for key in NAME_KEYS)), f"{file.name}#{index}")
    kind = (text_of(values, "kind") or file.kind or "anomalous") if anomalous else ""
    group = text_of(values, settings.group_key) or file.group
    return dataclasses.replace(
        file,
        path=name,
        name=name,
        anomalous=anomalous,
        kind=kind,
        group=group,
        image_class=text_of(values, "product") or text_of(values, "class"),
    )


def picture_of(values: Values, settings: RecordSettings) -> reading.Picture:
    """A record's image, be it encoded or raw."""
    data = values.get(settings.image_key)
    if not isinstance(data, bytes):
        raise UnreadableError(
            f"it has no bytes under '{settings.image_key}'; set data.records.image_key to one of "
            + text.some(sorted(values), 8)
        )
    if not settings.raw_shape:
        try:
            return reading.decode(data)
        except UnreadableError:
            if data.startswith(reading.MAGIC):
                raise
    dtype = np.dtype(settings.raw_dtype)
    for shape in _raw_shapes(values, len(data) // dtype.itemsize, settings):
        if math.prod(shape) * dtype.itemsize == len(data):
            return reading.from_array(np.frombuffer(data, dtype).reshape(shape))
    raise UnreadableError(f"its {len(data):,} bytes fit no known shape; set data.records.raw_shape and raw_dtype")


def _raw_shapes(values: Values, length: int, settings: RecordSettings) -> Iterator[tuple[int, int, int]]:
    if settings.raw_shape:
        yield settings.raw_shape
        return
    height, width = (values.get(f"image/{side}", values.get(side)) for side in ("height", "width"))
    if isinstance(height, int) and isinstance(width, int) and height > 0 and width > 0:
        yield height, width, length // (height * width)
    for channels in (3, 1):
        yield math.isqrt(length // channels), math.isqrt(length // channels), channels


def _names_its_side(name: str, side: int) -> bool:
    """As in `set_256.tfrecord` or, by its power of two, `set-r08.tfrecords`."""
    return any(int(number) in (side, math.log2(side)) for number in re.findall(r"\d+", name))


def finest_set(entries: list[Entry], settings: RecordSettings, warnings: list[str]) -> list[Entry]:
    """Where there is one set of files for each resolution, the largest. The smaller ones are made from it."""
    sides, problems = {}, []
    for entry in entries:
        try:
            sides[entry.name] = picture_of(next(read_values(entry.path), {}), settings).size[0]
        except UnreadableError as error:
            problems.append(f"{entry.path}: {error}")
    if not sides:
        raise OffnormError(f"Cannot read the first record of {problems[0]}.")
    if not all(_names_its_side(name, side) for name, side in sides.items()) or len(set(sides.values())) == 1:
        return entries
    finest = max(sides.values())
    warnings.append(f"The records come in {len(set(sides.values()))} resolutions; the {finest} px set is used.")
    return [entry for entry in entries if sides.get(entry.name, finest) == finest]
