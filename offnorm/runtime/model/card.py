"""What a SavedModel says about itself, in its `assets.extra` folder, and how to find a model."""

import functools
import posixpath
from typing import ClassVar

import numpy as np

from ...base import files, progress
from ...base.errors import OffnormError
from ...migrations.stored import Stored
from .frame import Frame
from .regions import Names, names_output
from .thresholds import Thresholds

EXTRA = "assets.extra"
PARTS = f"{EXTRA}/parts"  # what it takes to change a model
DRIFT_IMAGES = 256  # whose properties a model keeps
GRAPH_FILE = "saved_model.pb"


class Card(Stored):
    """All that is needed to use a model's outputs. `id` is new for every export and recalibration."""

    FILE: ClassVar[str] = f"{EXTRA}/offnorm.json"

    id: str
    made: str = ""  # when, in ISO 8601; empty if that was not recorded
    offnorm_version: str
    kind: str
    frame: Frame
    thresholds: Thresholds
    outputs: list[str]
    properties: dict[str, list[float]] = {}  # of a sample of the training images, for the drift warning
    names: dict[str, list[str]] = {}  # by the field of a `Region`: the words for the numbers in the graph's map of it

    def take_names(self, outputs: dict[str, np.ndarray]) -> dict[str, Names]:
        """Takes those maps out of one image's outputs."""
        return {field: Names(outputs.pop(names_output(field)), words) for field, words in self.names.items()}


class Seen(Stored):
    """The digests of the pixels of all images that a model was made from."""

    FILE: ClassVar[str] = f"{PARTS}/seen.json"

    digests: list[str]

    @classmethod
    def by(cls, model: str) -> list[str]:
        """Those of the SavedModel in that folder."""
        return cls.load(model).digests if cls.is_in(model) else []


def is_model(folder: str) -> bool:
    """Whether the folder holds a complete SavedModel."""
    return files.exists(files.join(folder, GRAPH_FILE))


def versions(serving_dir: str) -> list[int]:
    """The complete models in a folder that TensorFlow Serving watches, oldest first."""
    return sorted(
        int(name) for name in files.names(serving_dir) if name.isdecimal() and is_model(files.join(serving_dir, name))
    )


def served(serving_dir: str) -> str | None:
    """The folder of the newest complete version."""
    found = versions(serving_dir)
    return files.join(serving_dir, str(found[-1])) if found else None


def served_id(serving_dir: str | None) -> str:
    """The id of the newest complete version, or "none"."""
    folder = served(serving_dir) if serving_dir else None
    return Card.load(folder).id if folder else "none"


def find(location: str) -> str:
    """The SavedModel in a run folder, a serving folder or a TFX artifact, or the folder itself."""
    root = files.absolute(location)
    if not files.exists(root):
        raise OffnormError(f"The model {location} does not exist. Name a run folder or a SavedModel folder.")
    places = (
        root,
        files.join(root, "model"),
        files.join(root, "Format-Serving"),
        served(files.join(root, "serving")),
        served(root),
    )
    folder = next((place for place in places if place and is_model(place)), None)
    if folder is None:
        raise OffnormError(
            f"{location} holds no model. Name a folder that `offnorm train` has finished, or its model folder."
        )
    if not Card.is_in(folder):
        raise OffnormError(f"{folder} was not made by offnorm, or has lost {Card.FILE}. Copy the whole model folder.")
    if posixpath.basename(folder) != "model":
        return folder
    return _checked_against_serving(folder, named=folder == root)


def _checked_against_serving(folder: str, named: bool) -> str:
    """A run's `model` is copied after its version is served, so a kill between the two leaves it behind.

    The served version is then used, unless the user `named` this very folder.
    """
    serving_dir = files.join(posixpath.dirname(folder), "serving")
    newest = served(serving_dir)
    if newest is None or _id_in(newest) in (None, _id_in(folder)):
        return folder
    older_ids = [_id_in(files.join(serving_dir, str(version))) for version in versions(serving_dir)[:-1]]
    chosen = newest if _id_in(folder) in older_ids and not named else folder
    _warn_once(
        f"{folder} is not the served model, {newest}. Using {chosen}. "
        "If `offnorm train` was interrupted, run it again to bring the two together."
    )
    return chosen


def _id_in(folder: str) -> str | None:
    try:
        return Card.load(folder).id
    except OffnormError:  # a damaged version must not keep a sound one from being used
        return None


@functools.cache
def _warn_once(message: str) -> None:
    progress.warn(message)
