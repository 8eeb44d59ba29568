"""Configs of versions 1 and 2. Each value that one left unsaid is written out, so that it trains what it did."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ..base import progress, trees
from ..base.errors import OffnormError
from ..base.trees import Tree
from . import configs_released as released

VERSION = 3
LAYOUT = "reconstructor.codebook.layout"


class Removed(NamedTuple):
    """A setting that is gone. offnorm works as it did when that setting was `as_if`."""

    as_if: Any
    remedy: str = "Leave it out."


REMOVED = {
    "reconstructor.codebook.ridge": Removed(0.01),
    "reconstructor.codebook.diffuse_ridge": Removed(1e-4),
    "distribution.map_weights": Removed([]),
    "distribution.ridge": Removed(1e-3),
    "distribution.shrinkage": Removed(10),
    "data.class_pattern": Removed(None, "Write data.product_pattern."),
}
REMOVED_PRESETS = {"accurate": "Leave it out, and add --set 'choose.sizes=[224, 280, 448]' to offer its finer size."}


def is_earlier(written: Tree, given: Tree) -> bool:
    """Whether a file, with the assignments `given`, says that it is of an earlier version or can be of no other."""
    version = given.get("version", written.get("version"))
    if version is not None:
        return _word(version) in ("1", "1.0", "2", "2.0")
    stated = trees.leaves(written)
    has_old_words = bool(stated.keys() & REMOVED.keys()) or _word(stated.get(LAYOUT)) == "auto"
    has_old_words |= _word(written.get("preset")) in REMOVED_PRESETS
    return has_old_words and given.get("preset", "default") in released.PRESETS


def written_out(written: Tree, given: Tree, holds_slides: Callable[[], bool]) -> Tree:
    """Today's settings for such a file. The assignments `given` are in today's words, and could pick its preset."""
    own = trees.merge([written, given])
    stated = trees.leaves(own)
    is_first = _word(own.get("version")) in ("1", "1.0")

    def names_other_kind(name: str) -> bool:
        kind = trees.leaves(released.PRESETS[name]).get("reconstructor.kind", "codebook")
        return _word(stated.get("reconstructor.kind", kind)) != kind

    name = own.get("preset")
    if not name:
        is_for_default = is_first or own.get("choose") or names_other_kind("tissue")
        name = "tissue" if not is_for_default and holds_slides() else "default"
    if name not in released.PRESETS:
        raise OffnormError(f"Versions 1 and 2 have no preset '{name}'. Choose from {', '.join(released.PRESETS)}.")
    preset = (released.FIRST_PRESETS if is_first or names_other_kind(name) else released.PRESETS)[name]
    values = trees.leaves(trees.merge([released.DEFAULTS, preset, own]))
    has_folds = _word(values.get("reconstructor.codebook.folds")) not in ("0", "1")
    splits = released.CROSS_FITTED_SPLITS if _word(values.get("reconstructor.kind")) == "codebook" and has_folds else {}
    tree = trees.merge([released.DEFAULTS, splits, preset, written])
    todays_name = "default" if name in REMOVED_PRESETS else name
    tree = trees.merge([in_todays_words(tree), given, {"version": VERSION, "preset": todays_name}])
    return with_layout_settled(tree)


def in_todays_words(tree: Tree) -> Tree:
    """Without the settings that are gone. It says so if their values made a difference."""
    values = trees.leaves(tree)
    if pattern := values.pop("data.class_pattern", None):
        tree = trees.merge([tree, {"data": {"product_pattern": values.get("data.product_pattern") or pattern}}])
    if lost := [key for key, gone in REMOVED.items() if values.get(key, gone.as_if) != gone.as_if]:
        progress.warn(f"offnorm no longer has {', '.join(lost)}, so the result may differ from what it was.")
    return without_removed(tree)


def without_removed(tree: Tree) -> Tree:
    return trees.without(tree, REMOVED)


def with_layout_settled(tree: Tree) -> Tree:
    """`auto` meant true, unless the layout's network was the only one that had to come from the hub."""
    values = trees.leaves(tree)
    if _word(values.get(LAYOUT)) != "auto":
        return tree
    is_learned = bool(values.get(f"{LAYOUT}_weights")) or not values.get("reconstructor.backbone.weights")
    return trees.merge([tree, trees.nested(LAYOUT, is_learned)])


def _word(value: Any) -> str:
    """A value that has not been validated yet."""
    return str(value).strip().lower()
