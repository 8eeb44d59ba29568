"""From YAML files and `--set` assignments to a validated configuration."""

from collections.abc import Iterable
from typing import Any, TypeVar

import pydantic
import yaml

from offnorm.base import limits, text
from offnorm.base.errors import OffnormError, UnreadableError
from offnorm.config.base import Section, plain_key

Tree = dict[str, Any]
S = TypeVar("S", bound=Section)
MAX_VALUES = 20_000


def read_yaml(path: str) -> Tree:
    try:
        tree = _parse(text.read_text(path, limits.CONFIG_BYTES))
    except UnreadableError as error:
        raise OffnormError(f"Cannot use the config file {path}: {error}. Correct it, or name another.") from error
    if not isinstance(tree, dict | None):
        raise OffnormError(f"The config file {path} must hold settings as `key: value` lines.")
    return tree or {}


def parse_assignment(assignment: str) -> Tree:
    key, equals, value = assignment.partition("=")
    if not equals or not key.strip() or key.count(".") > limits.NESTING:
        raise OffnormError(f"--set {assignment}: write KEY=VALUE, as in --set threshold.false_alarm_rate=0.01.")
    try:
        parsed = _parse(value)
    except UnreadableError:
        parsed = value  # a regular expression or a path need not be YAML
    if isinstance(parsed, dict) and not value.lstrip().startswith("{"):
        parsed = value
    return _nest(key, parsed)


def merge(trees: Iterable[Tree]) -> Tree:
    """Later trees override earlier ones, key by key."""
    merged: Tree = {}
    for tree in trees:
        for key, value in tree.items():
            if isinstance(merged.get(key), dict) and isinstance(value, dict | None):
                value = merge([merged[key], value or {}])
            merged[key] = value
    return merged


def validate(section: type[S], tree: Tree, origin: str = "") -> S:
    try:
        return section.model_validate(tree)
    except pydantic.ValidationError as error:
        raise OffnormError(origin + _explain(section, error)) from error


def _explain(section: type[Section], error: pydantic.ValidationError) -> str:
    problem = error.errors()[0]
    key = ".".join(str(part) for part in problem["loc"] if "[" not in str(part))
    if problem["type"] == "extra_forbidden":
        nearest = section.nearest_key(key)
        if isinstance(problem["input"], dict) and len(problem["input"]) == 1:
            inner = next(iter(problem["input"]))
            key, nearest = f"{key}.{inner}", nearest and (section.nearest_key(f"{nearest}.{inner}") or nearest)
        hint = f"Did you mean '{nearest}'?" if nearest else "See docs/settings.md for the list."
        return f"Unknown setting '{key}'. {hint}"
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if problem["type"] == "model_type":
        reason = "it is a section, so set the keys inside it"
    elif problem["type"] == "tuple_type":
        reason = "it should be a list, such as [a, b]"
    elif problem["type"].startswith("less_than") and problem.get("ctx", {}) in ({"lt": 1}, {"le": 1}):
        reason += " (a share is written 0.05 or 5%)"
    elif "literal['auto']" in problem["loc"]:
        reason = "it should be auto, true or false"
    if isinstance(problem["input"], dict):
        return f"Bad setting{f' {key!r}' if key else ''}: {reason}."
    return f"Bad setting '{key}' = {str(problem['input'])[:80]}: {reason}."


def _nest(key: str, value: Any) -> Tree:
    for part in reversed(key.split(".")):
        value = {plain_key(part): value}
    return value


def _parse(source: str) -> Any:
    loader = yaml.SafeLoader("")
    try:
        depth = 0
        for event in yaml.parse(source, yaml.SafeLoader):  # events come without recursion
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > limits.NESTING:
                raise UnreadableError(f"it is nested more than {limits.NESTING} levels deep")
        root = yaml.compose(source, yaml.SafeLoader)
        return None if root is None else _build(root, loader, 0, iter(range(MAX_VALUES)))
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = str(getattr(error, "problem", None) or error).splitlines()[0]
        remedy = "; indent with spaces, not tabs" if "\\t" in problem else ""
        raise UnreadableError(f"{f'line {mark.line + 1}: ' if mark else ''}{problem}{remedy}") from error


def _build(node: yaml.Node, loader: yaml.SafeLoader, depth: int, budget: Any) -> Any:
    """Plain values only. Aliases are counted each time that they are used, and a repeated key is an error."""
    if depth > limits.NESTING or next(budget, None) is None:
        raise UnreadableError(f"it expands to over {MAX_VALUES:,} values or {limits.NESTING} levels")
    if not node.tag.startswith("tag:yaml.org,2002:") or "python" in node.tag:
        raise UnreadableError(f"line {node.start_mark.line + 1}: YAML tags are not allowed")
    if isinstance(node, yaml.SequenceNode):
        return [_build(item, loader, depth + 1, budget) for item in node.value]
    if isinstance(node, yaml.ScalarNode):
        return loader.construct_object(node)
    seen, trees = set(), []
    for key_node, value_node in node.value:
        if not isinstance(key_node, yaml.ScalarNode):
            raise UnreadableError(f"line {key_node.start_mark.line + 1}: a key must be a word")
        key, value = plain_key(key_node.value), _build(value_node, loader, depth + 1, budget)
        if key in seen:
            raise UnreadableError(f"line {key_node.start_mark.line + 1}: '{key}' is set twice")
        seen.add(key)
        trees.append(value if key == "<<" and isinstance(value, dict) else _nest(key, value))
    return merge(trees)
