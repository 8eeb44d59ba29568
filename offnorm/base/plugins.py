"""Users' own code, named by import path. This is the only way in which a setting runs code."""

import importlib
from typing import Any

from .errors import OffnormError


def import_object(path: str, setting: str) -> Any:
    module, _, name = path.rpartition(":" if ":" in path else ".")
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise OffnormError(
            f"{setting}: cannot import '{path}' ({error}). Write it as package.module:Name, and install "
            "that package or put its folder on PYTHONPATH."
        ) from error
