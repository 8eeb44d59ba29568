"""Settings as nested dicts, in which `a.b` names the key `b` of the dict `a`."""

from collections.abc import Iterable
from typing import Any

Tree = dict[str, Any]


def merge(trees: Iterable[Tree]) -> Tree:
    """Later trees override earlier ones, key by key."""
    merged: Tree = {}
    for tree in trees:
        for key, value in tree.items():
            if isinstance(merged.get(key), dict) and isinstance(value, dict | None):
                value = merge([merged[key], value or {}])
            merged[key] = value
    return merged


def nested(key: str, value: Any) -> Tree:
    """`a.b` and 1 as {"a": {"b": 1}}."""
    head, _, rest = key.partition(".")
    return {head: nested(rest, value) if rest else value}


def leaves(tree: Tree) -> dict[str, Any]:
    """{"a": {"b": 1}} as {"a.b": 1}."""
    found: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, dict):
            found |= {f"{key}.{inner}": leaf for inner, leaf in leaves(value).items()}
        else:
            found[key] = value
    return found


def without(tree: Tree, keys: Iterable[str]) -> Tree:
    """A copy that lacks those values and sections."""
    kept = dict(tree)
    for head, _, rest in (key.partition(".") for key in keys):
        if not rest:
            kept.pop(head, None)
        elif isinstance(kept.get(head), dict):
            kept[head] = without(kept[head], [rest])
    return kept
