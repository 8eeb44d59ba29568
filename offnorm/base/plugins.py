"""Users' own code, named by import path. This is the only way in which a setting runs code."""

import importlib
from typing import Any, TypeVar

from .errors import OffnormError

T = TypeVar("T")


def import_object(path: str, setting: str) -> Any:
    module, _, name = path.rpartition(":" if ":" in path else ".")
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise OffnormError(
            f"{setting}: cannot import '{path}' ({error}). Write it as package.module:Name, and install "
            "that package or put its folder on PYTHONPATH."
        ) from error


def import_subclass(path: str, base: type[T], setting: str) -> type[T]:
    """The class at `path`, which must derive from `base`."""
    found = import_object(path, setting)
    if not (isinstance(found, type) and issubclass(found, base)):
        package = base.__module__.rpartition(".")[0]
        raise OffnormError(f"{setting}: '{path}' must be a subclass of {package}.{base.__name__}.")
    return found
