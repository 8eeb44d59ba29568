"""What offnorm does through TensorFlow's file systems, on ram:// in place of gs://."""

import threading
import uuid

import pytest
import tensorflow as tf

from offnorm import OffnormError, storage
from offnorm.base import files
from offnorm.config.scoring import ThresholdSettings
from offnorm.engine import graphs
from offnorm.evaluation import pushing
from offnorm.runtime.model import card
from offnorm.storage.gfile import GFileStore


@pytest.fixture
def root():
    return f"ram://{uuid.uuid4().hex}"


@pytest.fixture
def models(tmp_path):
    """Two small model folders with cards of their own."""
    frame = {"tile": 8, "stride": 1, "flexible": False, "area": 64, "typical": (8, 8)}
    thresholds = {"settings": ThresholdSettings().model_dump(), "image": 1, "pixel": 1, "scores": [1]}
    common = {"offnorm_version": "0", "kind": "gan", "frame": frame, "thresholds": thresholds, "outputs": []}
    for name in "ab":
        card.Card(id=name, **common).save(str(tmp_path / name))
        (tmp_path / name / "assets").mkdir()
        for file in (card.GRAPH_FILE, "variables/data"):
            files.write(str(tmp_path / name / file), name)
    return str(tmp_path / "a"), str(tmp_path / "b")


@pytest.mark.parametrize(("is_bucket", "marked"), [(True, set()), (False, {"assets", "variables"})])
def test_no_folder_is_marked_in_a_bucket(is_bucket, marked, root, monkeypatch):
    assert storage.store_for("gs://").is_bucket
    monkeypatch.setattr(storage, "store_for", lambda _: GFileStore(is_bucket))
    weight = tf.Variable(2.0)
    graphs.save(root, {"read": tf.function(lambda: weight * 1).get_concrete_function()})
    # ram:// lists a folder only if something has marked it.
    assert {name.strip("/") for name in tf.io.gfile.listdir(root)} == {"saved_model.pb", "fingerprint.pb", *marked}
    assert files.read(f"{root}/variables/variables.index")


def test_a_walk_asks_once_for_each_file_and_many_at_a_time(root, monkeypatch):
    paths = [f"{root}/good/{letter}.png" for letter in "abcdefgh"]
    for path in paths:
        files.write(path, "abc")
    asked, together, stat = [], threading.Barrier(len(paths), timeout=60), tf.io.gfile.stat

    def counted(path):
        if path in paths:
            asked.append(path)
            together.wait()
        return stat(path)

    monkeypatch.setattr(tf.io.gfile, "stat", counted)
    assert list(files.walk(root)) == paths
    assert {(files.exists(path), files.is_folder(path), files.stat(path)[0]) for path in paths} == {(True, False, 3)}
    assert sorted(asked) == paths
    files.write(paths[0], "longer")
    monkeypatch.undo()
    assert files.stat(paths[0])[0] == 6


def test_files_named_in_a_list_are_looked_up_once(root, monkeypatch):
    files.write(f"{root}/a.png", "abc")
    files.look_up([f"{root}/a.png", f"{root}/missing.png", "local.png"])
    assert not files.exists(f"{root}/missing.png")
    monkeypatch.setattr(tf.io.gfile, "stat", None)
    assert files.stat(f"{root}/a.png")[0] == 3


def test_a_version_appears_only_once_it_is_uploaded_and_its_graph_comes_last(root, models, monkeypatch):
    pushing.push(models[0], None, root)
    arrived, rename = [], GFileStore.rename

    def noted(self, source, target):
        arrived.append(target.removeprefix(f"{root}/"))
        rename(self, source, target)

    monkeypatch.setattr(GFileStore, "rename", noted)
    assert pushing.push(models[1], None, root) == f"{root}/2"
    assert [path.partition("/")[0] for path in arrived] == [".partial-b"] * 3 + ["2"] * 3
    assert arrived[-1] == f"2/{card.GRAPH_FILE}"
    assert files.names(root) == ["1", "2"] and card.served_id(root) == "b"


@pytest.mark.parametrize("fault", ["stat", "listdir", "empty listing", "last move"])
def test_a_failed_push_leaves_the_served_model_alone(fault, root, models, monkeypatch):
    pushing.push(models[0], None, root)

    def failing(function, where):
        def call(*paths, **options):
            if paths[-1] == where:
                raise tf.errors.UnavailableError(None, None, "try later")
            return function(*paths, **options)

        return call

    if fault == "empty listing":
        listdir = tf.io.gfile.listdir
        monkeypatch.setattr(tf.io.gfile, "listdir", lambda path: [] if path == root else listdir(path))
    elif fault == "last move":
        monkeypatch.setattr(tf.io.gfile, "rename", failing(tf.io.gfile.rename, f"{root}/2/{card.GRAPH_FILE}"))
    else:
        monkeypatch.setattr(tf.io.gfile, fault, failing(getattr(tf.io.gfile, fault), root))
    with pytest.raises((OSError, OffnormError), match=r"try later|the listing of"):
        pushing.push(models[1], None, root)
    monkeypatch.undo()
    assert files.names(root) == ["1"] and files.read(f"{root}/1/variables/data") == b"a"
