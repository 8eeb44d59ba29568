"""Which trainings share a folder of checkpoints, and which do not."""

import shutil
from pathlib import Path

import pytest
import tensorflow as tf

from offnorm.base import trees
from offnorm.config import Config, loading
from offnorm.config.by_component import TrainerSettings
from offnorm.config.image import ImageSettings
from offnorm.config.training import CheckpointSettings
from offnorm.engine import Position, checkpoints
from offnorm.pipeline import load_config
from offnorm.reconstructors import checkpoint_key


class SecondFormat:
    training_format = 2


class LaterImage(ImageSettings):
    added: int = 0
    reduction: float = 4.0


class LaterSettings(TrainerSettings):
    image: LaterImage = LaterImage()


def settings_of(*assignments, preset="gan"):
    """Even those that `load_config` would refuse as unread, since a run's config.yaml may hold them."""
    given = trees.merge([load_config(preset).model_dump(), *map(loading.parse_assignment, assignments)])
    return TrainerSettings.of(Config.model_validate(given))


def name(root, settings, kind=object, data="data"):
    """As ReconstructionTrainer finds it."""
    code = checkpoint_key.fingerprint(settings, str(root))
    return Path(checkpoint_key.training_folder(str(root), data, settings, kind, code)).name


def write_checkpoint(run, weight, step=1):
    module = tf.Module()
    module.weight = tf.Variable(weight)
    marker = checkpoints.Marker(
        position=Position("4px", step, 0, step), ends_stage=False, ends_epoch=False, rollbacks=0
    )
    return checkpoints.save(f"{run}/checkpoints/training", marker, CheckpointSettings(), model=module)


def test_the_key_follows_only_what_is_learned(tmp_path):
    usual = name(tmp_path, settings_of())
    for unread in (
        "reconstructor.codebook.size=99",
        "reconstructor.decoder.steps=9",
        "reconstructor.gan.diffuse=[]",
        "reconstructor.backbone.name=facebook/dinov2-base",
        "training={xla: true, checkpoints: {keep: 9}}",
    ):
        assert name(tmp_path, settings_of(unread)) == usual, unread
    changes = ("seed=1", "image.size=32", "reconstructor.gan.mask.share=0.1", "training.precision=bfloat16")
    others = [name(tmp_path, settings_of(change)) for change in changes]
    others += [name(tmp_path, settings_of(), data="other"), name(tmp_path, settings_of(), SecondFormat)]
    assert len({usual, *others}) == 7


def test_a_setting_of_a_later_release_counts_only_once_it_is_set(tmp_path, monkeypatch):
    tree, usual = settings_of().model_dump(), name(tmp_path, settings_of())
    monkeypatch.setattr(checkpoint_key, "TrainerSettings", LaterSettings)
    bare = LaterSettings.model_validate(tree)
    used = LaterSettings.model_validate(tree | {"image": tree["image"] | {"added": 1}})
    assert name(tmp_path, bare) == usual != name(tmp_path, used)
    (tmp_path / "old" / RELEASED[0][2]).mkdir(parents=True)
    assert name(tmp_path / "old", used) != RELEASED[0][2] == name(tmp_path / "old", bare)


def test_a_later_default_leaves_each_folder_with_its_training(tmp_path, monkeypatch):
    trainings = [settings_of(), settings_of("image.reduction=4")]
    before = [name(tmp_path, settings) for settings in trainings]
    monkeypatch.setattr(checkpoint_key, "TrainerSettings", LaterSettings)
    assert [name(tmp_path, LaterSettings.model_validate(settings.model_dump())) for settings in trainings] == before


def test_each_worker_keeps_a_folder_of_its_own(tmp_path):
    def folders():
        return [checkpoint_key.training_folder(str(tmp_path), "", settings_of(), object, "", who) for who in ("", "w1")]

    chief, worker = folders()
    assert worker == f"{chief}-w1" and folders() == [chief, worker]


def test_a_warm_start_counts_by_its_weights(tmp_path):
    def keys(source):
        settings = settings_of(f"training.warm_start={source}")
        library = checkpoint_key.training_folder(str(tmp_path / "new"), "data", settings, object, "")
        return library, checkpoint_key.fingerprint(settings, None)

    folder = write_checkpoint(tmp_path / "a", 1.0)
    shutil.copytree(tmp_path / "a", tmp_path / "copy")
    before = keys(tmp_path / "a")
    assert keys(folder) == keys(tmp_path / "copy") == before
    write_checkpoint(tmp_path / "a", 2.0)
    assert not set(keys(tmp_path / "a")) & set(before)


def test_a_warm_start_from_the_run_itself_still_resumes(tmp_path):
    write_checkpoint(tmp_path, 1.0)
    settings = settings_of(f"training.warm_start={tmp_path}")
    before = name(tmp_path / "checkpoints", settings)
    write_checkpoint(tmp_path, 2.0, step=2)
    assert name(tmp_path / "checkpoints", settings) == before


# The folders' names were computed by commit 8519ca2.
RELEASED = [
    ("gan", [], "0ad92c9312284594"),
    ("berg", ["reconstructor.gan.critic={learning_rate: 1e-5, part_rates: {down: 1e-7}}"], "3d41c28a03769beb"),
    ("gan-1024", ["training.precision=bfloat16"], "ddf7792b5ade41da"),
    ("decoder", ["seed=3"], "84ae869b95d364c0"),
]


@pytest.mark.parametrize(("preset", "assignments", "folder"), RELEASED)
def test_a_folder_of_the_first_release_is_found(preset, assignments, folder, tmp_path):
    (tmp_path / folder).mkdir()
    settings = settings_of(*assignments, preset=preset)
    assert name(tmp_path, settings, SecondFormat) != folder
    assert name(tmp_path, settings) == name(tmp_path, settings) == folder
    (tmp_path / "taken" / folder).mkdir(parents=True)
    (tmp_path / "taken" / folder / "key.txt").write_text("the key of another warm start")
    assert name(tmp_path / "taken", settings) != folder
