"""From YAML files and `--set` assignments to a validated configuration."""

from collections.abc import Iterable
from typing import Any, TypeVar

import pydantic
import yaml

from offnorm.base import limits, text
from offnorm.base.errors import OffnormError, UnreadableError
from offnorm.base.trees import Tree, leaves, merge, nested
from offnorm.config import unread
from offnorm.config.base import Section, plain_key
from offnorm.migrations import configs

S = TypeVar("S", bound=Section)
MAX_VALUES = 20_000
TOO_DEEP = f"it is nested more than {limits.NESTING} levels deep"
NAME_KEYS = ("good", "bad")  # they hold names of folders, such as 01 or no, which YAML would turn into 1 and false


def read_yaml(path: str) -> Tree:
    """A config file as nested dicts, with its keys in plain form and dotted keys unfolded."""
    try:
        tree = _parse(text.read_text(path, limits.CONFIG_BYTES))
    except UnreadableError as error:
        raise OffnormError(f"Cannot use the config file {path}: {error}. Correct it, or name another.") from error
    if not isinstance(tree, dict | None):
        raise OffnormError(f"The config file {path} must hold settings as `key: value` lines.")
    return tree or {}


def parse_assignment(assignment: str) -> Tree:
    """`a.b=1` as {"a": {"b": 1}}. The value is YAML where it can be read so, and else text."""
    key, equals, value = assignment.partition("=")
    if not equals or not key.strip() or key.count(".") > limits.NESTING:
        raise OffnormError(f"--set {assignment}: write KEY=VALUE, as in --set threshold.false_alarm_rate=0.01.")
    try:
        parsed = _parse(value)
    except UnreadableError:
        parsed = value  # a regular expression or a path need not be YAML
    if plain_key(key).rpartition(".")[2] in NAME_KEYS:
        is_yaml = value.lstrip().startswith(("[", "'", '"')) and parsed != value
        parsed = _parse(f"good: {value}")["good"] if is_yaml else value
    if isinstance(parsed, dict) and not value.lstrip().startswith("{"):
        parsed = value
    return _nest(key, parsed)


def validate(section: type[S], tree: Tree, origin: str = "") -> S:
    """The tree as a `section`, or an error that names the first bad setting, after the words in `origin`."""
    try:
        return section.model_validate(tree)
    except pydantic.ValidationError as error:
        raise OffnormError(origin + _explain(section, error)) from error


def assigned(section: type[S], assignments: Iterable[str], before: Tree | None = None) -> S:
    """A `section` with the values `before`, and then those of `--set`."""
    given = merge(map(parse_assignment, assignments))
    settings = validate(section, merge([before or {}, given]))
    refuse_unread(settings, given, validate(section, before or {}).model_dump(mode="json"))
    return settings


def refuse_unread(settings: Section, stated: Tree, usual: Tree, origin: str = "") -> None:
    """Stops at a setting that was `stated` with another value than its `usual` one, and that nothing reads."""
    values, before = leaves(settings.model_dump(mode="json")), leaves(usual)
    changed = {key: values[key] for key in leaves(stated) if key in values and values[key] != before.get(key)}
    unread.refuse(changed, values, origin)


def _explain(section: type[Section], error: pydantic.ValidationError) -> str:
    problem = error.errors()[0]
    key = ".".join(str(part) for part in problem["loc"] if "[" not in str(part))
    if problem["type"] == "extra_forbidden":
        if key in configs.REMOVED:
            return f"'{key}' is no longer a setting. {configs.REMOVED[key].remedy}"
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
    return nested(".".join(map(plain_key, key.split("."))), value)


class _Loader(yaml.SafeLoader):
    """The safe loader, with limits on size, keys as people type them, and a plain message for tags."""

    depth = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        """PyYAML would take seconds to reach Python's own limit on recursion."""
        if self.depth > limits.NESTING:
            raise UnreadableError(TOO_DEEP)
        self.depth += 1
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def construct_document(self, node: yaml.Node) -> Any:
        _check_size(node)
        return super().construct_document(node)

    def construct_settings(self, node: yaml.Node) -> Tree:
        """PyYAML would keep the last of two equal keys in silence, and would read the key `no` as false."""
        if not isinstance(node, yaml.MappingNode):  # such as `!!map 1`
            self.refuse_tag(node)
        seen, trees = set(), []
        for key_node, value_node in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                raise _at(key_node, "a key must be a word")
            key = plain_key(key_node.value)
            if key in seen:
                raise _at(key_node, f"'{key}' is set twice")
            if key.count(".") > limits.NESTING:
                raise UnreadableError(TOO_DEEP)
            seen.add(key)
            if key.rpartition(".")[2] in NAME_KEYS:
                _keep_as_text(value_node)
            value = self.construct_object(value_node, deep=True)
            trees.append(value if key == "<<" and isinstance(value, dict) else _nest(key, value))
        return merge(trees)

    def refuse_tag(self, node: yaml.Node) -> None:
        raise _at(node, "YAML tags are not allowed")


_Loader.add_constructor(yaml.SafeLoader.DEFAULT_MAPPING_TAG, _Loader.construct_settings)
_Loader.add_constructor(None, _Loader.refuse_tag)


def _keep_as_text(node: yaml.Node) -> None:
    for item in node.value if isinstance(node, yaml.SequenceNode) else [node]:
        if isinstance(item, yaml.ScalarNode) and not node.tag.endswith(":null"):
            item.tag = yaml.SafeLoader.DEFAULT_SCALAR_TAG


def _check_size(root: yaml.Node) -> None:
    """An alias counts each time that it is used, since a few lines of them can stand for billions of values."""
    level, total = [root], 1
    for _depth in range(limits.NESTING + 1):
        below: list[yaml.Node] = []
        for node in level:
            if isinstance(node, yaml.MappingNode):
                below += [value for _key, value in node.value]
            elif isinstance(node, yaml.SequenceNode):
                below += node.value
            if total + len(below) > MAX_VALUES:
                raise UnreadableError(f"it expands to over {MAX_VALUES:,} values")
        level, total = below, total + len(below)
    if level:
        raise UnreadableError(TOO_DEEP)


def _at(node: yaml.Node, problem: str) -> UnreadableError:
    return UnreadableError(f"line {node.start_mark.line + 1}: {problem}")


def _parse(source: str) -> Any:
    try:
        return yaml.load(source, _Loader)
    except (KeyError, AttributeError) as error:  # how PyYAML fails on `!!bool x` and `!!timestamp x`
        raise UnreadableError("YAML tags are not allowed") from error
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f"line {mark.line + 1}: " if mark else ""
        problem = str(getattr(error, "problem", None) or error).splitlines()[0]
        remedy = "; indent with spaces, not tabs" if "\\t" in problem else ""
        raise UnreadableError(f"{line}{problem}{remedy}") from error
