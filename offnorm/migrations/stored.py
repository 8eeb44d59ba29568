"""The base of every JSON document that offnorm stores: typed, and marked with its format's version."""

from typing import Any, ClassVar, TypeVar

import pydantic

from ..base import files
from ..base.errors import OffnormError
from . import documents, versions

T = TypeVar("T", bound="Stored")


class Stored(pydantic.BaseModel):
    """A document with a schema of its own. It holds no class of the live settings, which are free to change.

    A new field with a default needs nothing more. For any other change, append a step in `documents.py`.
    """

    FILE: ClassVar[str]

    format_version: int = 0  # always the current one, once the document is made

    def model_post_init(self, _context: Any) -> None:
        self.format_version = versions.current_version(documents.STEPS.get(self.FILE, ()))

    @pydantic.model_validator(mode="before")
    @classmethod
    def _upgraded(cls, values: Any, info: pydantic.ValidationInfo) -> Any:
        """A validator, so that a document inside another is migrated too."""
        if info.context is None or not isinstance(values, dict):
            return values
        return versions.upgrade(values, documents.STEPS.get(cls.FILE, ()), info.context["path"])

    def save(self, folder: str) -> None:
        files.write_json(files.join(folder, self.FILE), self.model_dump(mode="json"))

    @classmethod
    def is_in(cls, folder: str) -> bool:
        return files.exists(files.join(folder, cls.FILE))

    @classmethod
    def load(cls: type[T], folder: str) -> T:
        """The document in `folder`, whichever release wrote it."""
        path = files.join(folder, cls.FILE)
        if not files.exists(path):
            raise OffnormError(f"{path} is missing. Restore it from a copy, or make it again.")
        try:
            return cls.model_validate(files.read_json(path), context={"path": path})
        except (pydantic.ValidationError, KeyError, TypeError) as error:  # the last two from a migration
            raise OffnormError(f"{path} is damaged. Restore it from a copy, or make it again.") from error
