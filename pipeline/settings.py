"""A configuration from its layers: a preset, then a file, then assignments."""

import difflib
import os
import pathlib
from collections.abc import Callable, Iterable

from offnorm.base import files, trees
from offnorm.base.errors import OffnormError
from offnorm.base.trees import Tree
from offnorm.config import Config, loading
from offnorm.config.base import plain_key
from offnorm.config.data import DataSettings
from offnorm.config.reconstructors import KINDS
from offnorm.migrations import configs

PRESETS = pathlib.Path(__file__).parent / "presets"
# Settings that name files. They are made absolute, since components run in other folders and on other machines.
PATHS = (
    "image.roi",
    "part.example",
    "part.mask",
    "checks.schema_file",
    "data.slides.include",
    "data.slides.exclude",
    "reconstructor.backbone.weights",
    "reconstructor.codebook.layout_weights",
    "training.warm_start",
    "pipeline.data",
    "pipeline.adapt_to",
    "pipeline.learn_from",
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
    look_in_buckets: bool = False,
) -> Config:
    """`assignments` are as for `--set`. `data` and `root` set `pipeline.data` and `pipeline.root`.

    If no preset is named, `reconstructor.kind` picks one, and slides get `tissue`. Remote data is looked at for that
    only with `look_in_buckets`.
    """
    written = loading.read_yaml(os.fspath(file)) if file else {}
    places = {key: os.fspath(value) for key, value in (("data", data), ("root", root)) if value is not None}
    given = trees.merge([*map(loading.parse_assignment, assignments), {"pipeline": places}])
    if name := preset or given.get("preset") or written.get("preset"):
        given["preset"] = str(name).strip().lower().replace("_", "-")
    own = trees.merge([written, given])

    def holds_slides() -> bool:
        return _holds_slides(own, look_in_buckets)

    if is_earlier := configs.is_earlier(written, given):
        tree = configs.written_out(written, given, holds_slides)
    else:
        own["preset"] = own.get("preset") or _unnamed_preset(own, holds_slides)
        tree = trees.merge([_preset(own["preset"]), own])
    try:
        config = loading.validate(Config, tree)
    except OffnormError as error:
        if file and _fails_alike(trees.without(tree, trees.leaves(given)), error):
            raise OffnormError(f"In {file}: {error}") from error
        raise
    usual = loading.validate(Config, _preset(config.preset)).model_dump(mode="json")
    loading.refuse_unread(config, given, usual)
    is_a_record = written.keys() >= Config.model_fields.keys()  # as a run's config.yaml, which has every value
    if not (is_earlier or is_a_record):
        loading.refuse_unread(config, written, usual, f"In {file}: ")
    return _with_absolute_paths(config)


def _unnamed_preset(own: Tree, holds_slides: Callable[[], bool]) -> str:
    kind = plain_key(trees.leaves(own).get("reconstructor.kind", "codebook"))
    if kind != "codebook":
        return kind if kind in KINDS else "plain"
    return "tissue" if not own.get("choose") and holds_slides() else "default"  # `tissue` has its size already


def _holds_slides(own: Tree, look_in_buckets: bool) -> bool:
    location = trees.leaves(own).get("pipeline.data")
    try:
        settings = loading.validate(DataSettings, configs.without_removed(own).get("data") or {})
        if settings.kind != "auto":
            return settings.kind == "slides"
        if not (location and isinstance(location, str)) or (files.is_remote(location) and not look_in_buckets):
            return False
        from offnorm.data import listing

        return listing.holds_slides(location, settings)
    except OffnormError:  # the full checks follow, and say it better
        return False


def _preset(name: str) -> Tree:
    """What it changes, with the presets that it builds on."""
    if name in configs.REMOVED_PRESETS:
        raise OffnormError(f"'{name}' is no longer a preset. {configs.REMOVED_PRESETS[name]}")
    known = sorted(path.stem for path in PRESETS.glob("*.yaml"))
    if name not in known:
        close = "".join(f" Did you mean '{match}'?" for match in difflib.get_close_matches(name, known, 1))
        raise OffnormError(f"There is no preset '{name}'.{close} Choose from {', '.join(known)}.")
    tree = loading.read_yaml(str(PRESETS / f"{name}.yaml"))
    return trees.merge([_preset(tree["preset"]), tree]) if "preset" in tree else tree


def _fails_alike(tree: Tree, error: OffnormError) -> bool:
    try:
        loading.validate(Config, tree)
    except OffnormError as other:
        return str(other) == str(error)
    return False


def _with_absolute_paths(config: Config) -> Config:
    tree, start = config.model_dump(mode="json"), config.training.start_from
    values = trees.leaves(tree)
    keys = (*PATHS, *(["training.start_from"] if start and os.path.isdir(start) else []))
    absolute = [trees.nested(key, files.absolute(values[key])) for key in keys if _is_path(values[key])]
    return Config.model_validate(trees.merge([tree, *absolute]))


def _is_path(value: object) -> bool:
    return isinstance(value, str) and bool(value)


def require_sections(assignments: Iterable[str], command: str, sections: tuple[str, ...]) -> None:
    """A setting that a command would ignore is an error."""
    for assignment in assignments:
        if not loading.parse_assignment(assignment).keys() <= set(sections):
            raise OffnormError(f"--set {assignment}: {command} takes only settings under {', '.join(sections)}.")
