"""A configuration from its layers: a preset, then a file, then assignments."""

import difflib
import os
import pathlib
from collections.abc import Iterable

from offnorm.base import files
from offnorm.base.errors import OffnormError
from offnorm.config import Config, loading
from offnorm.config.base import plain_key
from offnorm.config.data import DataSettings

PRESETS = pathlib.Path(__file__).parent / "presets"
FIRST_PRESETS = PRESETS / "version-1"  # those that have changed since
# Next to nothing, since the training images then calibrate too.
CROSS_FITTED_SPLITS = {"split": {"error_distribution": 0.004, "threshold": 0.004}}
# Settings that name files. They are made absolute, since components run in other folders and on other machines.
PATHS = (
    "image.roi",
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

    If no preset is named, slides get `tissue`. Remote data is looked at for that only with `look_in_buckets`.
    """
    written = loading.read_yaml(os.fspath(file)) if file else {}
    given = loading.merge(loading.parse_assignment(assignment) for assignment in assignments)
    places = {key: os.fspath(value) for key, value in (("data", data), ("root", root)) if value is not None}
    own = loading.merge([written, given, {"pipeline": places}])
    name = preset or given.get("preset") or written.get("preset") or _unnamed_preset(own, look_in_buckets)
    name = own["preset"] = str(name).strip().lower().replace("_", "-")
    base = _base(name, own)
    try:
        config = loading.validate(Config, loading.merge([base, own]))
    except OffnormError as error:
        if file and _fails_alike(loading.merge([base, written]), error):
            raise OffnormError(f"In {file}: {error}") from error
        raise
    if config.reconstructor.cross_fits:
        config = loading.validate(Config, loading.merge([CROSS_FITTED_SPLITS, base, own]))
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


def _base(name: str, own: loading.Tree) -> loading.Tree:
    """The preset, as it was in release 0.1 for a config of version 1.

    So it is for another kind of reconstructor than the preset's own, which today's settings are not made for.
    """
    preset = _preset(name, [PRESETS])
    is_as_released = _is_first_version(own) or _names_other_kind(own, preset)
    return _preset(name, [FIRST_PRESETS, PRESETS]) if is_as_released else preset


def _is_first_version(own: loading.Tree) -> bool:
    return str(own.get("version")).strip() in ("1", "1.0")


def _names_other_kind(own: loading.Tree, preset: loading.Tree) -> bool:
    section = own.get("reconstructor")
    kind = section.get("kind") if isinstance(section, dict) else None
    return kind is not None and plain_key(kind) != preset["reconstructor"]["kind"]


def _unnamed_preset(own: loading.Tree, look_in_buckets: bool) -> str:
    """`tissue` for slides, unless the user's settings were written for `default`."""
    if _is_first_version(own) or own.get("choose") or _names_other_kind(own, _preset("tissue", [PRESETS])):
        return "default"
    try:
        settings = loading.validate(DataSettings, own.get("data") or {})
        return "tissue" if _holds_slides(own["pipeline"].get("data"), settings, look_in_buckets) else "default"
    except OffnormError:  # the full checks follow, and say it better
        return "default"


def _holds_slides(location: object, settings: DataSettings, look_in_buckets: bool) -> bool:
    if settings.kind != "auto":
        return settings.kind == "slides"
    if not (location and isinstance(location, str)) or (files.is_remote(location) and not look_in_buckets):
        return False
    from offnorm.data import listing

    return listing.holds_slides(location, settings)


def _preset(name: str, folders: list[pathlib.Path]) -> loading.Tree:
    """From the first of `folders` that has it."""
    known = sorted(path.stem for path in PRESETS.glob("*.yaml"))
    if name not in known:
        close = "".join(f" Did you mean '{match}'?" for match in difflib.get_close_matches(name, known, 1))
        raise OffnormError(f"There is no preset '{name}'.{close} Choose from {', '.join(known)}.")
    paths = (folder / f"{name}.yaml" for folder in folders)
    tree = loading.read_yaml(str(next(path for path in paths if path.exists())))
    return loading.merge([_preset(tree["preset"], folders), tree]) if "preset" in tree else tree


def require_sections(assignments: Iterable[str], command: str, sections: tuple[str, ...]) -> None:
    """A setting that a command would ignore is an error."""
    for assignment in assignments:
        if not loading.parse_assignment(assignment).keys() <= set(sections):
            raise OffnormError(f"--set {assignment}: {command} takes only settings under {', '.join(sections)}.")
