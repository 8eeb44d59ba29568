"""The one step that brings any stored document from the version that wrote it to today's."""

from collections.abc import Callable, Sequence
from typing import Any

from ..base.errors import OffnormError

Document = dict[str, Any]
Migration = Callable[[Document], Document]


def current_version(migrations: Sequence[Migration]) -> int:
    """A format starts at version 1, and each migration adds one."""
    return 1 + len(migrations)


def upgrade(document: Document, migrations: Sequence[Migration], source: str, key: str = "format_version") -> Document:
    """`migrations[n - 1]` turns version n into version n + 1. `source` names the document in messages.

    A document without a version under `key` is of version 1.
    """
    version, current = document.get(key, 1), current_version(migrations)
    if type(version) is not int or version < 1:
        raise OffnormError(f"{source} has the {key} {version!r}, which no offnorm writes. Restore it from a copy.")
    if version > current:
        raise OffnormError(f"{source} has format version {version}, from a newer offnorm. Upgrade offnorm.")
    for migrate in migrations[version - 1 :]:
        document = migrate(document)
    return document | {key: current}
