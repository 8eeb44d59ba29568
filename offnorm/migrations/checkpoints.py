"""The folders in which releases 0.1 and 0.2 kept a training's checkpoints. Only their names say whose they are."""

import dataclasses
import json
from collections.abc import Callable, Collection, Iterator
from typing import Any

import pydantic_core

from ..base import digests, files, trees
from ..base.trees import Tree
from . import configs_released as released

FIRST_CODE_DIGEST = "42b1dcf6d9a3ed93"
FIRST_REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
}
SECTIONS = ("image", "tolerance", "choose", "reconstructor", "training", "seed")
ADDED_IN_SECOND = (
    "tolerance",
    "choose",
    *(f"reconstructor.backbone.{key}" for key in ("kind", "pixel_mean", "pixel_deviation")),
    *(f"reconstructor.codebook.{key}" for key in ("diffuse_relative", "poses", "layout")),
    *(f"reconstructor.codebook.{key}" for key in ("layout_weights", "layout_size", "copies", "contents")),
)
UNREAD = {"codebook": ("decoder", "gan"), "decoder": ("codebook", "gan"), "gan": ("backbone", "codebook", "decoder")}
SECOND_KEY = "key.txt"  # which 0.2 left in a folder of 0.1 that it went on with


@dataclasses.dataclass(frozen=True)
class Training:
    """What those names were made of."""

    data: str
    settings: Tree
    changed: Collection[str]  # the keys that shape what is learned, and are not at today's default
    training_format: int
    code: str
    warm_start: str
    files: str  # the fingerprint of the backbone's weights and of a plug-in's source


def earlier_folders(training: Training, folder_of: Callable[[str], str]) -> Iterator[str]:
    """Those that exist for this training. `folder_of` gives the path for a name."""
    defaults = _in_full(trees.without({key: released.DEFAULTS[key] for key in SECTIONS}, ["reconstructor.gan.diffuse"]))
    if not all(_is_known(key, defaults) for key in training.changed):
        return
    kind = training.settings["reconstructor"]["kind"]
    unread = [f"reconstructor.{name}" for name in (*UNREAD[kind], "options")] if kind in UNREAD else []
    for settings in _as_they_were(training, defaults):
        changed = trees.without(_changed(settings, defaults), [*unread, "training.warm_start"])
        key = _second_name(training, {section: values for section, values in changed.items() if values})
        is_as_first = training.training_format == 1 and trees.without(changed, ADDED_IN_SECOND) == changed
        for folder in map(folder_of, [key, *(_first_names(training, settings) if is_as_first else ())]):
            claim = files.join(folder, SECOND_KEY)
            if files.is_folder(folder) and (not files.exists(claim) or files.read(claim).decode() == key):
                yield folder


def _as_they_were(training: Training, defaults: Tree) -> Iterator[Tree]:
    """The names also held the codebook's settings where nothing read them, and those had other defaults."""
    settings = _over(defaults, training.settings)
    yield settings
    if training.training_format == 1:  # so it is no codebook
        now, bare = settings["reconstructor"]["codebook"], defaults["reconstructor"]["codebook"]
        own = {key: value for key, value in now.items() if f"reconstructor.codebook.{key}" in training.changed}
        for usual in (bare, bare | released.FIRST_PRESETS["default"]["reconstructor"]["codebook"]):
            yield trees.merge([settings, {"reconstructor": {"codebook": usual | own}}])


def _second_name(training: Training, changed: Tree) -> str:
    parts = [training.data, changed, training.training_format, training.code, training.warm_start]
    return digests.key_of(json.dumps(parts, sort_keys=True))


def _first_names(training: Training, settings: Tree) -> list[str]:
    """As the component named it, and as a program did that passed its own `code`."""
    written = pydantic_core.to_json(trees.without(settings, ADDED_IN_SECOND))
    fingerprint = training.files + FIRST_REVISIONS.get(settings["reconstructor"]["backbone"]["name"], "")
    return [
        digests.key_of(training.data, written, FIRST_CODE_DIGEST, fingerprint),
        digests.key_of(training.data, written, training.code),
    ]


def _in_full(settings: Tree) -> Tree:
    """With every key of each view."""
    codebook = settings["reconstructor"]["codebook"]
    views = {name: [view | released.VIEW | view for view in codebook[name]] for name in ("views", "diffuse")}
    return trees.merge([settings, {"reconstructor": {"codebook": views}}])


def _is_known(key: str, defaults: Tree) -> bool:
    """An empty section, such as `options`, takes any key."""
    head, _, rest = key.partition(".")
    return head in defaults and (not rest or not defaults[head] or _is_known(rest, defaults[head]))


def _over(defaults: Any, value: Any) -> Any:
    """The value with the keys that it had then, in their order."""
    if not (isinstance(defaults, dict) and defaults):
        return value
    return {key: _over(default, value.get(key, default)) for key, default in defaults.items()}


def _changed(value: Any, defaults: Any) -> Any:
    """Without all that is at its default."""
    if isinstance(value, list):
        return [_changed(item, released.VIEW) for item in value]
    if not (isinstance(value, dict) and defaults):
        return value
    return {key: _changed(inner, defaults.get(key)) for key, inner in value.items() if inner != defaults.get(key)}
