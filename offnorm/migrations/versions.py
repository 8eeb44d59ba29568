"""The one rule by which anything stored is brought from the version that wrote it to today's."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ..base.errors import OffnormError

Document = dict[str, Any]
Migration = Callable[[Document], Document]
Step = TypeVar("Step")


def current_version(steps: Sequence[object]) -> int:
    """A format starts at version 1, and each step adds one."""
    return 1 + len(steps)


def steps_from(version: object, steps: Sequence[Step], source: str, key: str = "version") -> Sequence[Step]:
    """Those that `version` still needs: `steps[n - 1]` turns version n into n + 1. Messages name `source` and `key`."""
    if type(version) is not int or version < 1:
        raise OffnormError(f"{source} has the {key} {version!r}, which no offnorm writes. Restore it from a copy.")
    if version > current_version(steps):
        raise OffnormError(f"{source} has format version {version}, from a newer offnorm. Upgrade offnorm.")
    return steps[version - 1 :]


def upgrade(document: Document, steps: Sequence[Migration], source: str, key: str = "format_version") -> Document:
    """A document without a version under `key` is of version 1."""
    for migrate in steps_from(document.get(key, 1), steps, source, key):
        document = migrate(document)
    return document | {key: current_version(steps)}
