"""A configuration from its layers: a preset, then a file, then assignments."""

import difflib
import os
import pathlib
from collections.abc import Iterable

from offnorm.base import files
from offnorm.base.errors import OffnormError
from offnorm.config import Config, loading

PRESETS = pathlib.Path(__file__).parent / "presets"
# Settings that name files. They are made absolute, since components run in other folders and on other machines.
PATHS = (
    "image.roi",
    "checks.schema_file",
    "data.slides.include",
    "data.slides.exclude",
    "reconstructor.backbone.weights",
    "training.warm_start",
    "pipeline.data",
    "pipeline.root",
    "pipeline.serving_dir",
)


def load_config(
    preset: str | None = None,
    file: str | os.PathLike[str] | None = None,
    assignments: Iterable[str] = (),
    *,
    data: str | os.PathLike[str] | None = None,
    root: str | os.PathLike[str] | None = None,
) -> Config:
    """`assignments` are as for `--set`. `data` and `root` set `pipeline.data` and `pipeline.root`."""
    written = loading.read_yaml(os.fspath(file)) if file else {}
    given = loading.merge(loading.parse_assignment(assignment) for assignment in assignments)
    name = str(preset or given.get("preset") or written.get("preset") or "default").strip().lower().replace("_", "-")
    places = {key: os.fspath(value) for key, value in (("data", data), ("root", root)) if value is not None}
    base = _preset(name)
    tree = loading.merge([base, written, given, {"preset": name, "pipeline": places}])
    try:
        config = loading.validate(Config, tree)
    except OffnormError as error:
        if file and _fails_alike(loading.merge([base, written]), error):
            raise OffnormError(f"In {file}: {error}") from error
        raise
    tree = config.model_dump(mode="json")
    start = config.training.start_from
    for key in (*PATHS, *(["training.start_from"] if start and os.path.isdir(start) else [])):
        *sections, leaf = key.split(".")
        section = tree
        for part in sections:
            section = section[part]
        section[leaf] = section[leaf] and files.absolute(section[leaf])
    return Config.model_validate(tree)


def _fails_alike(tree: loading.Tree, error: OffnormError) -> bool:
    try:
        loading.validate(Config, tree)
    except OffnormError as other:
        return str(other) == str(error)
    return False


def _preset(name: str) -> loading.Tree:
    known = sorted(path.stem for path in PRESETS.glob("*.yaml"))
    if name not in known:
        close = "".join(f" Did you mean '{match}'?" for match in difflib.get_close_matches(name, known, 1))
        raise OffnormError(f"There is no preset '{name}'.{close} Choose from {', '.join(known)}.")
    tree = loading.read_yaml(str(PRESETS / f"{name}.yaml"))
    return loading.merge([_preset(tree["preset"]), tree]) if "preset" in tree else tree


def require_sections(assignments: Iterable[str], command: str, sections: tuple[str, ...]) -> None:
    """A setting that a command would ignore is an error."""
    for assignment in assignments:
        if not loading.parse_assignment(assignment).keys() <= set(sections):
            raise OffnormError(f"--set {assignment}: {command} takes only settings under {', '.join(sections)}.")
