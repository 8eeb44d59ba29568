"""Helpers that several test files share."""

import contextlib
import csv
import io
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "offnorm.pipeline"]
SMALL_SETTINGS = [  # the real backbone, for tests that need features and data of their own
    "image.size=126",
    "reconstructor.codebook={size: 1024, folds: 5, diffuse_neighbours: 8, poses: [], layout: false}",
    "reconstructor.codebook.views=[{blocks: [3, 4]}, {blocks: [5], pool: 3}]",
    "reconstructor.codebook.diffuse=[{blocks: [5]}]",
    "distribution.diffuse_weight=1",  # as Chooser sets it for gravel
    "threshold.paint_defects=false",
]
NO_TOLERANCE = "tolerance={light: 0, colour: 0, move: 0, turn: 0, blur: 0, noise: 0, jpeg: 0}"  # which trains sooner
PLUGIN_SETTINGS = [
    "reconstructor.kind=user_code:MeanColour",
    "image.size=32",
    "split={error_distribution: 0.2, threshold: 0.3}",
]


def as_flags(settings):
    return [part for setting in settings for part in ("--set", setting)]


PLUGIN = as_flags(PLUGIN_SETTINGS)


def environment(**more):
    """Other processes find the tests' plug-ins, but not the checkout's own packages."""
    return os.environ | {"PYTHONPATH": str(ROOT / "tests" / "site"), **more}


def offnorm(*args, env=None, cwd="/", **options):
    return subprocess.run(
        [*COMMAND, *map(str, args)], capture_output=True, text=True, env=environment(**env or {}), cwd=cwd, **options
    )


def start(*args, env=None):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*COMMAND, *map(str, args)], text=True, env=environment(**env or {}), cwd="/", **pipes)


def wait_for(condition, process, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.01)


def one_message(result, *words):
    assert result.returncode not in (0, -9)
    assert "Traceback" not in result.stderr and "Unexpected" not in result.stderr
    (line,) = [line for line in result.stderr.splitlines() if not line.startswith("warning")]
    assert all(str(word) in line for word in words), line


def ran(output):
    return [line.split()[0] for line in output.splitlines() if " done in " in line]


def rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def noise(seed, height=24, width=24, channels=3):
    return np.random.default_rng(seed).integers(0, 256, (height, width, channels), np.uint8).squeeze()


def encoded(image, kind="PNG", **options):
    buffer = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(buffer, kind, **options)
    return buffer.getvalue()


def write_images(folder, names):
    for seed, name in enumerate(names):
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encoded(noise(seed)))


def prepare(data, folder, settings=(), beam_args=(), preset=None):
    """DataPrep's two instances, without TFX."""
    from offnorm.config.by_component import PrepSettings
    from offnorm.data import preparation, records
    from offnorm.pipeline import load_config

    config = load_config(preset, None, settings)
    train, test = (
        preparation.Outputs(*(records.Examples(f"{folder}/{name}-{part}") for part in "ep"))
        for name in ("train", "test")
    )
    preparation.prepare(str(data), PrepSettings.for_training(config), None, train, beam_args)
    preparation.prepare(str(data), PrepSettings.for_eval(config), train, test, beam_args)
    return train, test


def chosen(examples, config, reconstructor):
    """The trainer's settings after Chooser's work, which is stored where the component puts it."""
    from offnorm.choosing import chooser
    from offnorm.config.by_component import TrainerSettings

    settings = TrainerSettings.of(config)
    choices = chooser.choose(examples, settings)
    choices.save(reconstructor)
    return choices.applied_to(settings)


def fit(data, folder, settings=(), preset=None):
    """The whole DAG's library calls, without TFX. Returns the loaded model."""
    from offnorm import load
    from offnorm.calibration import calibrating as calibration
    from offnorm.config import by_component
    from offnorm.export.saved_model import building
    from offnorm.pipeline import load_config
    from offnorm.reconstructors import training

    config = load_config(preset, None, settings)
    train, test = prepare(data, folder, settings, preset=preset)
    made = [f"{folder}/{name}" for name in ("reconstructor", "distribution", "thresholds")]
    training.train(train.examples, chosen(train.examples, config, made[0]), f"{folder}/checkpoints", "", made[0])
    calibration.fit_distribution(train.examples, made[0], by_component.ErrorSettings.of(config), made[1])
    calibration.fit_thresholds(
        train.examples, test.examples, made[0], made[1], by_component.CalibrationSettings.of(config), made[2]
    )
    building.export(*made, train.properties, config.export.outputs, f"{folder}/model")
    return load(folder)


@contextlib.contextmanager
def messages():
    """What the library tells the user."""
    import logging

    from offnorm.base import progress

    said = []
    handler = logging.Handler(logging.INFO)
    handler.emit = lambda record: said.append(record.getMessage())
    progress.logger.addHandler(handler)
    progress.logger.setLevel(logging.INFO)
    try:
        yield said
    finally:
        progress.logger.removeHandler(handler)
