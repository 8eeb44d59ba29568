"""The records that DataPrep writes, laid out as TFX's standard `Examples`."""

import contextlib
import dataclasses
from collections.abc import Container, Iterator, Mapping
from typing import Any, ClassVar

import tensorflow as tf

from offnorm.base import digests, files, progress, text
from offnorm.migrations.stored import Stored
from offnorm.runtime.images.levels import Levels
from offnorm.runtime.model.frame import Part
from offnorm.storage import copies

IMAGE = "image/encoded"
MASK = "mask/encoded"
Value = bytes | str | int | float


class Summary(Stored):
    """What DataPrep found, stored beside the splits."""

    FILE: ClassVar[str] = "summary.json"

    counts: dict[str, int] = {}
    digest: str = ""
    typical: tuple[int, int] = (1, 1)
    uniform: bool = True
    grey: bool = False
    levels: Levels = Levels()
    mpp: float | None = None
    classes: list[str] = []
    grouped: bool = False  # whether the training images were given groups
    split_by_group: bool = False  # and enough of them to keep each whole
    confirmed: int = 0  # how many of the images a person has found good
    confirmed_calibrate: bool = False  # they do only for lack of other images
    skipped: list[tuple[str, str]] = []
    duplicates: list[tuple[str, str]] = []
    warnings: list[str] = []
    failure: str = ""
    part: Part | None = None

    @property
    def inspected(self) -> tuple[int, int]:
        """The usual height and width of what a model is to judge."""
        return self.part.window if self.part else self.typical


@dataclasses.dataclass(frozen=True)
class Examples:
    """A folder of splits."""

    folder: str

    @property
    def summary(self) -> Summary:
        return Summary.load(self.folder)

    def count(self, split: str) -> int:
        return self.summary.counts.get(split, 0)

    def split_folder(self, split: str) -> str:
        return files.join(self.folder, f"Split-{split}")

    def shards(self, split: str) -> list[str]:
        folder = self.split_folder(split)
        return [files.join(folder, name) for name in files.names(folder) if not name.startswith(".")]

    def dataset(self, split: str) -> tf.data.Dataset:
        """Parsed records in a fixed order. `block` numbers the groups, or the images if there are no groups."""
        features = {
            **{
                key: tf.io.FixedLenFeature([], tf.string, "")
                for key in (IMAGE, MASK, "path", "kind", "class", "digest")
            },
            **{key: tf.io.FixedLenFeature([], tf.int64, 0) for key in ("label", "block", "confirmed")},
        }
        shards = [copies.kept(shard) for shard in self.shards(split)]
        records = tf.data.TFRecordDataset(tf.constant(shards, tf.string), "GZIP")
        options = tf.data.Options()
        options.autotune.enabled = False  # its thread sleeps for seconds, and closing an iterator waits for it
        parse = tf.autograph.experimental.do_not_convert(lambda record: tf.io.parse_single_example(record, features))
        return records.map(parse).with_options(options)

    def confirmed(self, split: str) -> tuple[int, ...]:
        """The positions in `dataset` of the images that a person has found good."""
        found = self.dataset(split) if self.summary.confirmed else ()
        return tuple(position for position, record in enumerate(found) if record["confirmed"])

    def values(self, split: str) -> Iterator[dict[str, Value]]:
        for shard in self.shards(split):
            yield from (values_of(example) for example in read_examples(shard))


def copy_without(examples: Examples, seen: Container[str], out: Examples) -> None:
    """Copies every split, but for the images whose digests are among `seen`."""
    summary, left_out = examples.summary, []
    for split in summary.counts:
        with writer(files.join(out.split_folder(split), "data_tfrecord-0.gz")) as written:
            for record in (record for shard in examples.shards(split) for record in read_examples(shard)):
                digest = record.features.feature["digest"].bytes_list.value[0].decode()
                if digest in seen:
                    left_out.append(digest)
                    summary.counts[split] -= 1
                else:
                    written.write(record.SerializeToString())
    if left_out:
        summary.digest = digests.key_of(summary.digest, *sorted(left_out), length=24)
        summary.warnings.append(f"Left out {text.count(len(left_out), 'test image')} that the model has learned from.")
        progress.warn(summary.warnings[-1])
    summary.save(out.folder)


def example(values: Mapping[str, Value]) -> tf.train.Example:
    result = tf.train.Example()
    for key, value in values.items():
        feature = result.features.feature[key]
        if isinstance(value, float):
            feature.float_list.value.append(value)
        elif isinstance(value, int):
            feature.int64_list.value.append(value)
        else:
            feature.bytes_list.value.append(value.encode(errors="replace") if isinstance(value, str) else value)
    return result


def values_of(record: tf.train.Example) -> dict[str, Value]:
    """The first value of each feature."""
    lists = {
        key: getattr(value, value.WhichOneof("kind") or "bytes_list") for key, value in record.features.feature.items()
    }
    return {key: values.value[0] for key, values in lists.items() if values.value}


class _Writer(tf.io.TFRecordWriter):
    """Its file is in place once it is closed, even where TensorFlow cannot write by itself."""

    def __init__(self, path: str) -> None:
        folder, _, name = path.rpartition("/")
        files.make_folder(folder)
        self._upload = contextlib.ExitStack()
        local = files.join(self._upload.enter_context(copies.writable(folder)), name)
        # TFX's readers expect gzip. Level 0, since images do not shrink further.
        super().__init__(local, tf.io.TFRecordOptions("GZIP", compression_level=0))

    def close(self) -> None:
        with self._upload:
            super().close()

    def __exit__(self, *error: Any) -> None:
        super().close()
        self._upload.__exit__(*error)


def writer(path: str) -> tf.io.TFRecordWriter:
    """A new file of records, in a folder that is made if need be."""
    return _Writer(path)


def read_examples(path: str) -> Iterator[tf.train.Example]:
    """Reads without starting TensorFlow's runtime, which a Beam worker has no use for."""
    with copies.readable(path) as local:
        with files.opened(local) as file:
            compression = "GZIP" if file.read(3) == b"\x1f\x8b\x08" else ""
        for record in tf.compat.v1.io.tf_record_iterator(local, tf.io.TFRecordOptions(compression)):
            yield tf.train.Example.FromString(record)
