import subprocess
import sys

import pytest
import yaml

from offnorm import OffnormError
from offnorm.config import Config, unread
from offnorm.config.by_component import PrepSettings
from offnorm.pipeline import load_config
from offnorm.pipeline.settings import PRESETS
from tests import support
from tests.support import ROOT


@pytest.mark.parametrize("preset", [path.stem for path in PRESETS.glob("*.yaml")])
def test_a_saved_config_loads_as_it_was(preset, tmp_path):
    config = load_config(preset, assignments=["seed=7"])
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config.model_dump(mode="json")))
    assert load_config(file=tmp_path / "config.yaml") == config


def test_a_setting_has_one_default():
    assert Config() == load_config() == load_config("default")


def test_assignments_override_the_file_which_overrides_the_preset(tmp_path):
    (tmp_path / "c.yaml").write_text("preset: gan\nseed: 1\nimage: {size: 32}\nthreshold:\n")
    config = load_config(file=tmp_path / "c.yaml", assignments=["seed=2"])
    assert (config.reconstructor.kind, config.image.size, config.seed) == ("gan", 32, 2)


@pytest.mark.parametrize(
    "content",
    [
        b"threshold:\n  false_alarm_rate: 1e-3\n",
        b"\xef\xbb\xbfthreshold:\r\n  false_alarm_rate: 0.1%\r\n\r\n",
        b"Threshold:\n  False-Alarm-Rate: 0,001\n  METHOD: Conformal\n",
        b"threshold.false_alarm_rate: '0.1 %'  # \xb5m",
        "threshold: {false_alarm_rate: 0.001}".encode("utf-16"),
    ],
)
def test_files_as_people_save_them(content, tmp_path):
    (tmp_path / "c.yaml").write_bytes(content)
    assert load_config(file=tmp_path / "c.yaml").threshold.false_alarm_rate == 0.001


@pytest.mark.parametrize(
    ("assignment", "said"),
    [
        ("threshold.false_alarm_rat=0.1", "Did you mean 'threshold.false_alarm_rate'"),
        ("treshold.false_alarm_rate=0.1", "Did you mean 'threshold.false_alarm_rate'"),
        ("false_alarm_rate=0.1", "Did you mean 'threshold.false_alarm_rate'"),
        ("threshold.false_alarm_rate=5", "'threshold.false_alarm_rate' = 5.*5%"),
        ("threshold.false_alarm_rate=nan", "threshold.false_alarm_rate"),
        ("threshold=3", "section"),
        ("seed", "KEY=VALUE"),
        ("image.size=100", "multiple of 14"),
        ("image.tiling=maybe", "auto, true or false"),
        ("data.group_pattern=(", "regular expression"),
        ("preset=fsat", "Did you mean 'fast'"),
        ("data.class_pattern=a", "no longer a setting. Write data.product_pattern"),
        ("reconstructor.kind=gan.", "or an import path"),
        ("version=4", "upgrade"),
        ("export.outputs=[latent]", "has no reconstruction or latent"),
    ],
)
def test_a_bad_setting_is_named(assignment, said):
    with pytest.raises(OffnormError, match=said):
        load_config(assignments=[assignment])


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("seed: 1\nseed: 2", "line 2: 'seed' is set twice"),
        ("image:\n\tsize: 28", "tabs"),
        ("- a", "key: value"),
        ("sed: 1", "Did you mean 'seed'"),
        ("seed: !!python/object/apply:os.getpid []", "tags"),
        ("seed: !mine 1", "line 1: YAML tags"),
        ("seed: !!map 1", "tags"),
        ("seed: !!bool x", "tags"),
        ("[a]: 1", "a key must be a word"),
        ("seed: &own [*own]", "nested more than 32"),
        pytest.param("seed: " + "[" * 40 + "]" * 40, "nested more than 32", id="deep"),
        pytest.param("seed: " + "[" * 100_000, "nested more than 32", id="deeper"),
        pytest.param("a." * 100 + "a: 1", "nested more than 32", id="dotted"),
        pytest.param(f"a: &a {[0] * 200}\nb: [{'*a, ' * 200}]", "expands to over 20,000", id="aliases"),
    ],
)
def test_a_bad_file_is_named(content, said, tmp_path):
    (tmp_path / "c.yaml").write_text(content)
    with pytest.raises(OffnormError, match=f"c.yaml.*{said}"):
        load_config(file=tmp_path / "c.yaml")


@pytest.mark.parametrize(
    ("preset", "setting", "needed"),
    [
        (None, "reconstructor.gan.epochs=2", "preset=gan"),
        (None, "reconstructor.options.colour=red", "reconstructor.kind=user_code:MeanColour"),
        ("decoder", "reconstructor.codebook.size=99", "preset=default"),
        ("gan", "tolerance.move=5%", "preset=default"),
        ("gan", "distribution.channel_weights=[2, 1]", "preset=decoder"),
        ("gan", "reconstructor.gan.batch_norm.conditional=true", "reconstructor.gan.norm=batch"),
        ("gan", "reconstructor.gan.losses.sample_image.l1=1", "reconstructor.gan.form=berg"),
        ("gan", "reconstructor.gan.encoder.every=2", "reconstructor.gan.second_encoder=true"),
        (None, "training.warm_start=other", "preset=gan"),
        ("fast", "choose.sizes=[112]", "image.size=auto"),
        (None, "threshold.sigmas=4", "threshold.method=sigma"),
    ],
)
def test_a_setting_that_nothing_would_read_is_refused(preset, setting, needed, tmp_path):
    key, start = setting.partition("=")[0], [f"preset={preset}"] if preset else []
    (tmp_path / "c.yaml").write_text(setting.replace("=", ": "))
    with pytest.raises(OffnormError, match=f"^'{key}' would have no effect here. Leave it out, or "):
        load_config(None, None, [*start, setting])
    with pytest.raises(OffnormError, match=f"c.yaml: '{key}' would have no effect"):
        load_config(None, tmp_path / "c.yaml", start)
    assert load_config(None, tmp_path / "c.yaml", [*start, needed]) == load_config(
        None, None, [*start, setting, needed]
    )


def test_annotations_of_slides_are_not_ignored_for_plain_images(data, tmp_path):
    with pytest.raises(OffnormError, match=r"would have no effect.*data\.kind=slides"):
        support.prepare(data, tmp_path, [f"data.slides.exclude={tmp_path}"])


def test_every_need_names_settings_that_exist():
    assert {key for need in unread.NEEDS for key in need.keys} <= set(Config.dotted_keys())


def test_what_is_switched_off_or_only_recorded_may_go_unread(tmp_path):
    assert load_config("gan", None, ["reconstructor.codebook.layout=false", "threshold.sigmas=3"]).preset == "gan"
    recorded = load_config(None, None, ["threshold={method: sigma, sigmas: 4}"])
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(recorded.model_dump(mode="json")))
    assert load_config(None, tmp_path / "config.yaml", ["threshold.method=conformal"]).threshold.method == "conformal"


@pytest.mark.parametrize(
    ("kind", "preset"), [("decoder", "decoder"), ("GAN", "gan"), ("user_code:MeanColour", "plain")]
)
def test_a_kind_picks_its_preset_unless_one_is_named(kind, preset):
    setting = [f"reconstructor.kind={kind}"]
    assert load_config(None, None, setting) == load_config(preset, None, setting)
    named = load_config("tissue", None, [*setting, "image.size=64" if preset == "gan" else "seed=0"])
    assert named.distribution == load_config("tissue").distribution


def test_anchors_share_settings_and_keys_stay_words(tmp_path):
    (tmp_path / "c.yaml").write_text(
        "reconstructor:\n  kind: a:B\n  options: {no: 1}\n  gan:\n    generator: &net {beta1: 0.5, every: 2}\n"
        "    critic: {<<: *net, every: 3}\n"
    )
    chosen = load_config(file=tmp_path / "c.yaml").reconstructor
    assert (chosen.gan.critic.beta1, chosen.gan.critic.every, chosen.gan.generator.every) == (0.5, 3, 2)
    assert chosen.options == {"no": 1}


def test_the_rate_reaches_data_prep_only_where_it_can_enlarge_the_split():
    def seen(rate, images):
        return PrepSettings.for_training(load_config("gan", None, [f"threshold.false_alarm_rate={rate}"]), images)

    assert seen(0.05, 100_000) == seen(0.01, 100_000)
    assert seen(0.05, 200) == seen(0.0001, 200)
    assert seen(0.0001, 100_000).split.max_threshold == 20_000


def test_help_and_a_bad_setting_import_no_framework():
    script = (
        "import sys; from offnorm.pipeline import cli; cli.parser().format_help();"
        "assert cli.main(['train', 'x', '--out', 'y', '--set', 'sed=1']) == 1;"
        "assert not {'tensorflow', 'tfx', 'apache_beam'} & sys.modules.keys()"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd="/").returncode == 0


def test_the_settings_page_is_current():
    page = subprocess.run(
        [sys.executable, ROOT / "scripts" / "settings_page.py"], capture_output=True, text=True
    ).stdout
    assert f"`{Config.dotted_keys()[-1]}`" in page
    assert "| `image.size` | `auto` |" in page and "| `reconstructor.gan.mask.copies` | `4` |" in page
    assert page == (ROOT / "docs" / "settings.md").read_text(), (
        "run: .venv/bin/python scripts/settings_page.py > docs/settings.md"
    )
