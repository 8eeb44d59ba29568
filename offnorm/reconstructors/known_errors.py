"""Errors that one component has computed, and keeps so that the next need not show the image to the model again."""

from collections.abc import Mapping

import numpy as np
import safetensors.numpy

from offnorm.base import files

FILE = "errors.safetensors"
Arrays = dict[str, np.ndarray]  # one image's `errors` [rows, columns, channels], and any `diffuse` and descriptors


def name_of(split: str, position: int) -> str:
    return f"{split}-{position}"


def key_of(name: str, fold: int | None, copy: int | None = None) -> str:
    """The same just where the errors are: for one image, without one fold, and changed in one way."""
    return f"{name}-{fold}-{copy}"


def save(found: Mapping[str, Arrays], folder: str) -> None:
    flat = {f"{key}/{name}": value for key, one in found.items() for name, value in one.items()}
    files.write(files.join(folder, FILE), safetensors.numpy.save(flat))


def load(folder: str) -> dict[str, Arrays]:
    """Nothing, if the folder has none."""
    path = files.join(folder, FILE)
    found: dict[str, Arrays] = {}
    for entry, value in (safetensors.numpy.load(files.read(path)) if files.exists(path) else {}).items():
        key, name = entry.split("/")
        found.setdefault(key, {})[name] = value
    return found
