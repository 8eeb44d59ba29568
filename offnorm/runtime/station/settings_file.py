"""From a station's YAML file to its settings, or to one message that names the key."""

import difflib
import itertools
import os
import re
from collections.abc import Iterator
from typing import Any

import pydantic
import yaml

from ...base import files, text
from ...base.errors import OffnormError, UnreadableError
from . import settings
from .settings import Settings

MOST_BYTES, MOST_VALUES, MOST_LEVELS = 65_536, 5000, 8
_SECTIONS: dict[object, type[settings.Section]] = {
    "cameras": settings.CameraSettings,
    "modbus": settings.ModbusSettings,
    "mqtt": settings.MqttSettings,
    "page": settings.PageSettings,
}
_REASONS = {
    "model_type": "it is a section, so set the keys inside it",
    "dict_type": "it is a section, so set the keys inside it",
    "list_type": "it should be a list, such as [06:00, 14:00]",
    "tuple_type": "it should be a width and a height, such as [1920, 1080]",
    "string_type": "it should be one value",
    "string_too_short": "it is empty",
    "string_pattern_mismatch": "it holds a character that does not belong there",
    "too_short": "it is empty",
    "less_than": "it should be below 1. Write 5% or 0.05",
}


def load(path: str) -> Settings:
    try:
        if files.is_remote(path) or files.is_folder(path):
            raise UnreadableError("it is not a file on this machine")
        tree = _parse(text.read_text(path, MOST_BYTES).replace("\xa0", " "))  # as copied from a web page
    except UnreadableError as error:
        raise OffnormError(f"Cannot use the station's file {path}: {error}. Correct it, or name another.") from error
    try:
        return Settings.model_validate(tree, context={"folder": os.path.dirname(files.absolute(path))})
    except pydantic.ValidationError as error:
        # A misspelt key is also a missing one, and the spelling is the cause.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise OffnormError(f"{path}: {_explained(dict(first))}") from None


def without_password(address: str) -> str:
    """A stream's address, fit to be shown. Some cameras take the password after the `?`."""
    return re.sub(r"(?<=://).*@|\?.*", "", address) if "://" in address else address


def _explained(problem: dict[str, Any]) -> str:
    place = [step for step in problem["loc"] if isinstance(step, str)]
    key = ".".join(place)
    if problem["type"] == "missing":
        return f"the key '{key}' is missing. Add it."
    if problem["type"] == "extra_forbidden":
        known = list((_SECTIONS[place[0]] if len(place) > 1 else Settings).model_fields)
        nearest = difflib.get_close_matches(place[-1], known, 1)
        hint = f"Did you mean '{nearest[0]}'?" if nearest else f"The keys there are {', '.join(known)}."
        return f"unknown key '{key}'. {hint}"
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    reason = _REASONS.get(problem["type"], reason.partition(", unable")[0])
    value = f" = {without_password(problem['input'])[:80]}" if isinstance(problem["input"], str) else ""
    return f"bad value for '{key}'{value.removesuffix(' = ')}: {reason}." if key else f"{reason}."


def _parse(source: str) -> dict[str, Any]:
    """Every value stays text until its key gives it a type. YAML would make 840 of `14:00`, and 7 of `007`."""
    try:
        # The events come one by one, so deep nesting is refused before it takes PyYAML seconds.
        steps = (
            isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            for event in yaml.parse(source, yaml.BaseLoader)
        )
        if any(depth > MOST_LEVELS for depth in itertools.accumulate(steps)):
            raise UnreadableError("it is nested too deeply")
        root = yaml.compose(source, yaml.BaseLoader)
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), str(getattr(error, "problem", error)).splitlines()[0]
        remedy = "; indent with spaces, not tabs" if "'\\t'" in problem else ""
        remedy = "; put a path with \\ in single quotes" if "escape" in problem or "hexadecimal" in problem else remedy
        raise UnreadableError(f"{f'line {mark.line + 1}: ' if mark else ''}{problem}{remedy}") from None
    if not isinstance(root, yaml.MappingNode):
        raise UnreadableError("it should hold `key: value` lines")
    return dict(_value(root, itertools.count(), 0))


def _value(node: yaml.Node, counted: Iterator[int], depth: int) -> Any:
    if next(counted) > MOST_VALUES or depth > MOST_LEVELS:
        raise UnreadableError("its aliases expand to too many values")
    if isinstance(node, yaml.ScalarNode):
        return node.value.strip()
    if isinstance(node, yaml.SequenceNode):
        return [_value(item, counted, depth + 1) for item in node.value]
    found: dict[str, Any] = {}
    for key, value in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise UnreadableError(f"line {key.start_mark.line + 1}: a key should be a word")
        if key.value in found:
            raise UnreadableError(f"line {key.start_mark.line + 1}: '{key.value}' is set twice")
        found[key.value] = _value(value, counted, depth + 1)
    shared = found.pop("<<") if isinstance(found.get("<<"), dict) else {}
    stated = {key: value for key, value in found.items() if value not in ("null", "~")}
    return {key: value for key, value in shared.items() if key not in found} | stated
