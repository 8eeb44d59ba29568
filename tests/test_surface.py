"""A program written against commit 8519ca2 keeps working."""

import importlib
import json

import pytest

from offnorm.base.moved import MOVED
from tests import released
from tests.released import surface

# On purpose, and in CHANGELOG.md: what was not inspected does not pass.
CHANGED = ["offnorm.serving.model.Prediction defaults is_anomaly to None"]


@pytest.mark.xdist_group("released")
def test_the_released_surface_is_whole(once):
    """Commands, settings, presets, import paths and signatures. The models are trained by today's code."""
    runs = {kind: released.trained_again(once, kind) for kind in ("codebook", "gan")}
    recorded = json.loads((runs["gan"].parent / "surface.json").read_text())
    today = surface.facts(recorded["names"], recorded["presets"], {kind: run / "model" for kind, run in runs.items()})
    lost = sorted(set(recorded["facts"]) - set(today))
    assert lost == CHANGED, "No longer true:\n" + "\n".join(lost)


def test_every_old_module_path_gives_the_module_itself():
    for old, new in MOVED.items():
        assert importlib.import_module(f"offnorm.{old}") is importlib.import_module(f"offnorm.{new}")
