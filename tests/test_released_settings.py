"""The configs, compiled specs and checkpoints' names of each release mean today what they did then."""

import json
import lzma
import pkgutil
from pathlib import Path

import pytest
import yaml
from tfx import types
from tfx.dsl.components.base import base_executor

from offnorm import OffnormError
from offnorm.base import trees
from offnorm.config import by_component, carried
from offnorm.config.data import CheckSettings
from offnorm.config.scoring import EvaluationSettings, ExportSettings, SlideSettings
from offnorm.migrations import configs
from offnorm.pipeline import load_config, specs
from offnorm.reconstructors import checkpoint_key, training
from tests import released, support

CASES = json.loads(lzma.decompress((released.HERE / "settings-a1e3b4c.json.xz").read_bytes()))
VERSIONED = [case for case in CASES if case["source"].startswith("version")]
UNVERSIONED = [case for case in CASES if case not in VERSIONED]
ACCURATE = [case for case in CASES if case["values"]["preset"] == "accurate"]
SETTINGS_OF = {
    "DataPrep": by_component.PrepSettings,
    "EvalDataPrep": by_component.PrepSettings,
    "SchemaGen": CheckSettings,
    "ReconstructionTrainer": by_component.TrainerSettings,
    "ErrorDistributionTrainer": by_component.ErrorSettings,
    "ThresholdTrainer": by_component.CalibrationSettings,
    "Exporter": ExportSettings,
    "Evaluator": EvaluationSettings,
}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    released.unpack(folder)
    return folder


@pytest.fixture
def load(tmp_path):
    def from_text(source, *assignments):
        (tmp_path / "config.yaml").write_text(source)
        return load_config(None, tmp_path / "config.yaml", assignments)

    return from_text


def assert_same(before, now, other=()):
    """But for the settings that are gone, and the `other` keys."""
    values, changes = trees.leaves(before), []
    if pattern := values.get("data.class_pattern"):
        changes.append({"data": {"product_pattern": pattern}})
    if values.get("preset") == "accurate":
        changes.append({"preset": "default"})
    if values.get("reconstructor.codebook.layout") == "auto":
        wanted = not values["reconstructor.backbone.weights"] or bool(values["reconstructor.codebook.layout_weights"])
        changes.append(trees.nested("reconstructor.codebook.layout", wanted))
    gone = ["version", "settings_version", "roi", *configs.REMOVED, *other]
    released.assert_kept(trees.without(trees.merge([before, *changes]), gone), now.model_dump(mode="json"))


def test_each_preset_is_recorded_in_each_version():
    assert (len(UNVERSIONED), len(VERSIONED)) == (8, 43)


def test_a_config_with_a_version_gives_every_value_that_it_gave(load):
    for case in VERSIONED:
        assert_same(case["values"], load(case["source"]))


def test_a_runs_config_gives_every_value_and_so_does_the_one_that_is_stored_from_it(load):
    for case in CASES[::5]:
        config = load(yaml.safe_dump(case["values"]))
        assert_same(case["values"], config)
        assert load(yaml.safe_dump(config.model_dump(mode="json"))) == config


# What the changelog says has changed in two presets. `tissue` has changed in one key.
QUICKER = ["image.size", "distribution.background", "distribution.top_share", "distribution.surround"] + [
    f"reconstructor.codebook.{key}"
    for key in ("views", "diffuse", "size", "sample", "axes", "diffuse_spread", "diffuse_relative", "contents")
]


@pytest.mark.parametrize(
    "case", [case for case in UNVERSIONED if case not in ACCURATE], ids=lambda case: case["values"]["preset"]
)
def test_todays_presets_give_the_released_values_of_all_that_they_read(case, load):
    config, split = load(case["source"]), case["values"]["split"]
    assert config == load_config(case["values"]["preset"])
    assert config.split.shares(config.reconstructor.cross_fits) == (split["error_distribution"], split["threshold"])
    unread = [f"reconstructor.{name}" for name in config.reconstructor.unread_sections]
    quicker = QUICKER if config.preset in ("default", "fast") else ()
    by_slide = ["reconstructor.codebook.diffuse_relative"] if config.preset == "tissue" else []
    assert_same(case["values"], config, ["split.error_distribution", "split.threshold", *unread, *quicker, *by_slide])


@pytest.mark.parametrize("name", ["every-key.yaml", "codebook-run/config.yaml"])
def test_a_config_of_the_first_release_keeps_every_value(name, first):
    written = yaml.safe_load((first / name).read_text())
    assert written["version"] == 1
    assert_same(written, load_config(file=first / name))


def test_a_setting_that_is_gone_opens_in_an_old_file_alone(load):
    source = "data: {class_pattern: '^a'}"
    assert load(source) == load(f"version: 2\n{source}") and load(source).data.product_pattern == "^a"
    assert load("reconstructor.codebook.layout: auto").reconstructor.codebook.layout is True
    for new in ([f"version: 3\n{source}"], ["version: 2", "data.class_pattern=a"]):
        with pytest.raises(OffnormError, match=r"'data\.class_pattern' is no longer a setting\. Write data\.product_"):
            load(*new)


def test_a_preset_that_is_gone_opens_in_an_old_file_alone(load):
    for case in ACCURATE:
        stored = yaml.safe_dump(load(yaml.safe_dump(case["values"])).model_dump(mode="json"))
        assert_same(case["values"], load(case["source"]))
        assert_same(case["values"], load(stored))
    assert len(ACCURATE) == 3
    for new in (["version: 3\npreset: accurate"], ["seed: 1", "preset=Accurate"]):
        with pytest.raises(OffnormError, match=r"'accurate' is no longer a preset.*choose\.sizes"):
            load(*new)


def test_an_old_file_says_which_of_its_values_can_no_longer_be_followed(load, monkeypatch):
    monkeypatch.setitem(configs.REMOVED, "image.sharpen", configs.Removed(0))
    with support.messages() as said:
        assert load("version: 2\npreset: gan\nimage: {sharpen: 0}") and not said
        assert load("version: 2\npreset: gan\nimage: {sharpen: 2}")
    assert len(said) == 1 and "image.sharpen" in said[0]


def test_each_component_gets_the_settings_that_it_was_compiled_with():
    for case in CASES:
        for name, text in case["carried"].items():
            assert_same(json.loads(text), carried.load(getattr(by_component, name), text))


def test_a_slide_scorer_keeps_the_method_that_it_was_compiled_with():
    second = SlideSettings().model_dump(mode="json")
    first = trees.without(second, ["method", "false_outline_rate", "stain_correction"])
    assert carried.load(SlideSettings, json.dumps(first)).method == "flags"
    assert carried.load(SlideSettings, json.dumps(second | {"settings_version": 1})) == SlideSettings()
    assert carried.load(SlideSettings, carried.dump(SlideSettings())) == SlideSettings()


def finds_its_checkpoints(config, case, root):
    settings, chosen = by_component.TrainerSettings.of(config), config.reconstructor
    kind = object if chosen.is_plug_in else training.reconstructor_class(chosen.kind)
    (root / case["checkpoints"]).mkdir(parents=True)
    code = checkpoint_key.fingerprint(settings, str(root))
    found = {Path(checkpoint_key.training_folder(str(root), "data", settings, kind, code)).name for _ in range(2)}
    return found == {case["checkpoints"]}


def test_a_stopped_training_finds_its_checkpoints(load, tmp_path):
    trained = [case for case in CASES if case["values"]["reconstructor"]["kind"] != "codebook"]
    for number, case in enumerate(trained):
        assert finds_its_checkpoints(load(case["source"]), case, tmp_path / str(number)), case["source"]
    assert len(trained) == 28


def test_a_plug_in_finds_its_checkpoints_with_the_command_that_started_it(load, tmp_path):
    case = next(case for case in CASES if "options" in case["source"])
    source = case["source"].partition("\n")[2]
    assert load(source).preset == "plain" and finds_its_checkpoints(load(source), case, tmp_path / "same")
    assert not finds_its_checkpoints(load(source, "reconstructor.options.colour=blue"), case, tmp_path / "other")


@pytest.mark.parametrize("name", ["spec-2.0.json", "spec-2.1.yaml"])
def test_a_compiled_spec_finds_its_executors_and_artifact_types_and_their_settings(name, first):
    spec = specs.read(str(first / name))
    assert specs.default_data(spec) == "/tmp/offnorm-release/data"
    containers = [executor["container"] for executor in spec["deploymentSpec"]["executors"].values()]
    assert len(containers) == 11
    for arguments in (container["args"] for container in containers):
        executor = pkgutil.resolve_name(arguments[arguments.index("--executor_class_path") + 1])
        assert issubclass(executor, base_executor.BaseExecutor)

    kinds = {
        yaml.safe_load(artifact["artifactType"]["instanceSchema"])["title"]
        for component in spec["components"].values()
        for artifact in component["outputDefinitions"]["artifacts"].values()
    }
    ours = {kind for kind in kinds if not kind.startswith("tfx.")}
    assert len(ours) == 4
    for kind in ours:
        artifact_type = pkgutil.resolve_name(kind)
        assert issubclass(artifact_type, types.Artifact) and kind == artifact_type.TYPE_NAME

    given = {name: task["inputs"].get("parameters", {}) for name, task in spec["root"]["dag"]["tasks"].items()}
    assert {name for name, parameters in given.items() if "settings" in parameters} == set(SETTINGS_OF)
    loaded = {}
    for task, section in SETTINGS_OF.items():
        value = given[task]["settings"]["runtimeValue"]
        stored = value["constantValue"]["stringValue"] if specs.is_legacy(spec) else value["constant"]
        loaded[task] = carried.load(section, stored)
        assert_same(json.loads(stored), loaded[task])

    # The settings that came later are as for the config that it was compiled from, and not at today's defaults.
    config = load_config(
        None, first / "codebook.yaml", ["reconstructor.backbone.weights=/tmp/offnorm-release/backbone"]
    )
    assert loaded["ReconstructionTrainer"] == by_component.TrainerSettings.of(config)
    assert loaded["ErrorDistributionTrainer"].distribution == config.distribution
    assert loaded["ThresholdTrainer"].threshold == config.threshold
