"""The public surface as a set of facts, one sentence each. A later release may add facts, but must keep them all.

`make.py` runs this under the released code and records the result. `test_surface.py` runs it under today's.
"""

import argparse
import inspect
import json
import pkgutil
import tempfile
from pathlib import Path

from offnorm.config import Config
from offnorm.config.base import Section, choices
from offnorm.pipeline import cli, load_config


def facts(names, presets, models):
    """`names` are import paths, and `models` maps a label to a model's folder."""
    found = [*_commands(), *_settings(Config), *_values("by default", Config())]
    for preset in presets:
        found += _preset(preset)
    for name in names:
        found += _python(name)
    for label, folder in models.items():
        found += _saved_model(label, folder)
    return sorted(set(found))


def leaves(tree, path=""):
    """(dotted key, value) for each plain value in nested settings. A list of sections also gives its length."""
    if isinstance(tree, list) and tree and isinstance(tree[0], dict):
        yield path, f"{len(tree)} entries"
        tree = dict(enumerate(tree))
    if isinstance(tree, dict) and tree:
        for key, value in tree.items():
            yield from leaves(value, f"{path}.{key}".lstrip("."))
    else:
        yield path, json.dumps(tree)


def _commands():
    (commands,) = [action for action in cli.parser()._actions if isinstance(action, argparse._SubParsersAction)]
    for name, parser in {"": cli.parser(), **commands.choices}.items():
        command = f"offnorm {name}".strip()
        positional = [action for action in parser._actions if not action.option_strings]
        for place, action in enumerate(positional):
            yield f"{command}: argument {place} is {action.dest}, with nargs {action.nargs}"
        for action in parser._actions:
            for flag in action.option_strings:
                yield f"{command}: {flag} is a {type(action).__name__} with nargs {action.nargs}"
                yield f"{command}: {flag} defaults to {action.default!r}"
                yield from (f"{command}: {flag} may be {choice}" for choice in action.choices or ())
        yield f"{command} requires {sorted(action.dest for action in parser._actions if action.required)}"


def _settings(section, prefix=""):
    if not prefix:
        yield from (f"the setting {key} exists" for key in section.dotted_keys())
    for name, field in section.model_fields.items():
        yield from (f"the setting {prefix}{name} may be {choice}" for choice in choices(field.annotation))
        if isinstance(field.default, Section):
            yield from _settings(type(field.default), f"{prefix}{name}.")


def _values(label, config):
    for key, value in leaves(config.model_dump(mode="json", exclude={"version", "preset"})):
        yield f"{label}, {key} is {value}"


def _preset(name):
    """A preset may improve, but a file of version 1 keeps the values that it built on."""
    yield f"the preset {load_config(name).preset} exists"
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "config.yaml")
        file.write_text(f"version: 1\npreset: {name}\n")
        yield from _values(f"in version 1 of {name}", load_config(file=file))


def _python(name):
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return
    yield f"{name} imports"
    if inspect.isfunction(found):
        yield from _signature(name, found)
    if inspect.isclass(found) and not issubclass(found, Section | Exception):
        yield from _signature(name, found.__init__)
        ours = [parent for parent in found.__mro__ if parent.__module__.startswith("offnorm")]
        for member in {member for parent in ours for member in vars(parent) if not member.startswith("_")}:
            yield f"{name} has {member}"
            if inspect.isfunction(getattr(found, member)):
                yield from _signature(f"{name}.{member}", getattr(found, member))
        for field in getattr(found, "_fields", ()):
            yield f"{name} has {field} at {found._fields.index(field)}"
    if spec := getattr(found, "SPEC_CLASS", None):
        yield from (f"{name} gives {key}, a {output.type.TYPE_NAME}" for key, output in spec.OUTPUTS.items())


def _signature(name, function):
    parameters = inspect.signature(function).parameters.values()
    required = []
    for place, parameter in enumerate(parameters):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        yield f"{name} takes {parameter.name}"
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield f"{name} takes {parameter.name} at {place}"
        if parameter.default is parameter.empty:
            required.append(parameter.name)
        elif isinstance(parameter.default, str | int | float | tuple | None):
            yield f"{name} defaults {parameter.name} to {parameter.default!r}"
    yield f"{name} requires {required}"


def _saved_model(label, folder):
    import tensorflow as tf

    for name, signature in tf.saved_model.load(str(folder)).signatures.items():
        inputs = signature.structured_input_signature[1]
        yield f"{label}: the signature {name} requires {sorted(inputs)}"
        for verb, tensors in (("takes", inputs), ("gives", signature.structured_outputs)):
            for key, tensor in tensors.items():
                yield f"{label}: the signature {name} {verb} {key}, {tensor.dtype.name} of rank {tensor.shape.rank}"
