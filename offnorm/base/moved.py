"""Modules that have moved since a release still import under their old paths."""

import importlib
import importlib.abc
import importlib.machinery
import sys
import types

MOVED = {
    "data.discovery": "runtime.discovery",
    "data.entries": "runtime.entries",
    "data.folders": "runtime.folders",
    "data.manifest": "runtime.manifest",
    "errors": "base.errors",
    "evaluation.drift": "runtime.drift",
    "evaluation.overlays": "runtime.overlays",
    "files": "base.files",
    "graphs": "engine.graphs",
    "images.frame": "runtime.frame",
    "images.masks": "runtime.masks",
    "images.properties": "runtime.properties",
    "images.reading": "runtime.reading",
    "limits": "base.limits",
    "machine": "base.machine",
    "outputs": "base.outputs",
    "parallel": "data.parallel",
    "plugins": "base.plugins",
    "progress": "base.progress",
    "serving.batch": "jobs.batch",
    "serving.card": "runtime.card",
    "serving.pushing": "jobs.pushing",
    "serving.regions": "runtime.regions",
    "serving.scoring": "calibration.scoring",
    "slides.agreement": "outlining.agreement",
    "slides.density": "outlining.density",
    "slides.hook": "outlining.hook",
    "slides.job": "outlining.job",
    "slides.results": "outlining.results",
    "slides.steps": "outlining.steps",
    "slides.tiles": "outlining.tiles",
    "slides.training_tiles": "data.training_tiles",
    "slides.writing": "outlining.writing",
    "stored": "base.stored",
    "text": "base.text",
}


class OldPaths(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Gives the very module of the new path, so that classes and their instances are the same under both."""

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:  # type: ignore[override]
        root, _dot, inner = name.partition(".")
        return importlib.machinery.ModuleSpec(name, self) if root == "offnorm" and inner in MOVED else None

    def exec_module(self, module: types.ModuleType) -> None:
        new_path = MOVED[module.__name__.removeprefix("offnorm.")]
        sys.modules[module.__name__] = importlib.import_module(f"offnorm.{new_path}")
