import collections
import shutil

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from offnorm import OffnormError
from offnorm.data import records, splitting
from offnorm.runtime.images import reading
from tests.support import encoded, noise, prepare, write_images

SHARES = ["split={error_distribution: 0.2, threshold: 0.2}"]
QUOTAS = [splitting.Quota("a", 0.2, 1000, 0), splitting.Quota("b", 0.3, 1000, 0)]


def members(prepared, key="path"):
    examples = prepared.examples
    return {split: [values[key].decode() for values in examples.values(split)] for split in examples.summary.counts}


@given(st.dictionaries(st.text(max_size=4), st.integers(1, 50), min_size=3))
def test_every_split_gets_a_block_whatever_the_order(sizes):
    splits = splitting.assign(sizes, QUOTAS, "rest")
    assert splits.keys() == sizes.keys()
    assert set(splits.values()) == {"a", "b", "rest"}
    assert splits == splitting.assign(dict(reversed(sizes.items())), QUOTAS, "rest")


@given(st.integers(10, 300))
def test_splits_have_their_shares_and_barely_move_when_an_image_is_added(count):
    before, after = (splitting.assign(dict.fromkeys(map(str, range(n)), 1), QUOTAS, "rest") for n in (count, count + 1))
    assert abs(collections.Counter(before.values())["b"] - 0.3 * count) <= 0.5
    assert sum(after[key] != split for key, split in before.items()) <= 4


def test_splits_are_disjoint_by_group_and_normals_are_held_out(tmp_path):
    write_images(tmp_path / "data", [f"lot{lot}_{index}.png" for lot in range(10) for index in range(4)])
    train, test = prepare(tmp_path / "data", tmp_path, [*SHARES, r"data.group_pattern=lot\d"])
    groups = {split: set(found) for split, found in members(train, "group").items()}
    assert {split: len(found) for split, found in groups.items()} == {
        "holdout": 1,
        "threshold": 2,
        "error_distribution": 2,
        "reconstruction": 5,
    }
    assert len(set.union(*groups.values())) == 10
    assert members(test) == {"eval": members(train)["holdout"]}
    assert records.IMAGE not in next(train.properties.values("threshold"))


def test_bad_and_repeated_files_are_listed_and_kept_out(tmp_path):
    data = tmp_path / "data"
    write_images(data, [*(f"train/good/{index}.png" for index in range(20)), "test/good/new.png", "test/cut/1.png"])
    (data / "train/good/empty.png").touch()
    (data / "train/good/cut.png").write_bytes(encoded(noise(99))[:300])
    (data / "train/good/copy.bmp").write_bytes(encoded(noise(3), "BMP"))
    shutil.copy(data / "train/good/5.png", data / "test/good/leak.png")
    (data / "test/cut/1_mask.png").write_bytes(encoded(noise(0, 10, 40, 1)))
    train, test = prepare(data, tmp_path)
    skipped = dict(train.examples.summary.skipped)
    assert "empty" in skipped["train/good/empty.png"] and "cut off" in skipped["train/good/cut.png"]
    assert train.examples.summary.duplicates == [("train/good/copy.bmp", "train/good/3.png")]
    assert sum(train.examples.summary.counts.values()) == 20
    assert test.examples.summary.duplicates == [("test/good/leak.png", "the training image train/good/5.png")]
    assert sorted(members(test)["eval"]) == ["test/cut/1.png", "test/good/new.png"]
    assert "the mask is 40 x 10 and its image 24 x 24" in test.examples.summary.warnings[-1]
    with pytest.raises(OffnormError, match=r"2 of 23 files are unreadable.*max_unreadable"):
        prepare(data, tmp_path / "strict", ["data.max_unreadable=5%"])


def test_identical_images_get_a_message(tmp_path):
    (tmp_path / "data").mkdir()
    for index in range(12):
        (tmp_path / "data" / f"{index}.png").write_bytes(encoded(np.zeros((8, 8), np.uint8)))
    with pytest.raises(OffnormError, match=r"1 usable normal image \(11 more are identical"):
        prepare(tmp_path / "data", tmp_path)


def test_blank_images_of_different_sizes_do_not_train(tmp_path):
    (tmp_path / "data").mkdir()
    for index in range(30):
        (tmp_path / "data" / f"{index}.png").write_bytes(encoded(np.zeros((8, 8 + index), np.uint8)))
    with pytest.raises(OffnormError, match="30 of the 30 normal images are blank"):
        prepare(tmp_path / "data", tmp_path)


def test_caps_apply_before_decoding(tmp_path, monkeypatch):
    write_images(tmp_path / "data", [f"{index}.png" for index in range(100)])
    opened, read = [], reading.read
    monkeypatch.setattr(reading, "read", lambda path: opened.append(path) or read(path))
    train, _ = prepare(
        tmp_path / "data",
        tmp_path,
        [
            "split={holdout: 0, max_reconstruction: 6, max_error_distribution: 1, max_threshold: 3}",
            "threshold.false_alarm_rate=0.9",
        ],
    )
    assert train.examples.count("reconstruction") == 6
    assert len(opened) == 12


def test_a_supervised_threshold_has_images_apart_from_eval(data, tmp_path):
    found = members(prepare(data, tmp_path, ["threshold.method=supervised"])[1])
    assert len(found["eval"]) == len(found["labelled"]) == 6
    assert not set(found["eval"]) & set(found["labelled"])


def write_records(path, rows, compression=""):
    path.parent.mkdir(exist_ok=True)
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for row in rows:
            writer.write(records.example(row).SerializeToString())


def test_tfrecords_with_encoded_images_and_labels(tmp_path):
    write_records(
        tmp_path / "data/all.tfrecord.gz",
        [{"image/encoded": encoded(noise(i)), "label": int(i < 3)} for i in range(13)],
        "GZIP",
    )
    train, test = prepare(tmp_path / "data", tmp_path)
    assert sum(train.examples.summary.counts.values()) == 10
    assert [values["label"] for values in test.examples.values("eval")] == [1, 1, 1]


def test_raw_tfrecords_with_a_set_for_each_resolution(tmp_path):
    for side in (8, 16):
        write_records(
            tmp_path / f"data/set_{side}x{side}.tfrecord", [{"raw": noise(i, side, side).tobytes()} for i in range(6)]
        )
    with pytest.raises(OffnormError, match="image_key to one of raw"):
        prepare(tmp_path / "data", tmp_path)
    examples = prepare(tmp_path / "data", tmp_path, ["data.records.image_key=raw"])[0].examples
    assert sum(examples.summary.counts.values()) == 6
    first = next(examples.values("threshold"))
    np.testing.assert_array_equal(reading.decode(first[records.IMAGE]).pixels, noise(int(first["path"][-1:]), 16, 16))
