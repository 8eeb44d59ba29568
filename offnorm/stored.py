"""The base of every JSON document that offnorm stores: typed, and marked with its format's version."""

from typing import ClassVar, TypeVar

import pydantic

from offnorm import files
from offnorm.errors import OffnormError

T = TypeVar("T", bound="Stored")


class Stored(pydantic.BaseModel):
    FILE: ClassVar[str]

    format_version: int = 1

    def save(self, folder: str) -> None:
        files.write_json(files.join(folder, self.FILE), self.model_dump(mode="json"))

    @classmethod
    def is_in(cls, folder: str) -> bool:
        return files.exists(files.join(folder, cls.FILE))

    @classmethod
    def load(cls: type[T], folder: str) -> T:
        path = files.join(folder, cls.FILE)
        if not files.exists(path):
            raise OffnormError(f"{path} is missing. Restore it from a copy, or make it again.")
        document = files.read_json(path)
        version = document.get("format_version") if isinstance(document, dict) else None
        if isinstance(version, int) and version > cls.model_fields["format_version"].default:
            raise OffnormError(f"{path} has format version {version}, from a newer offnorm. Upgrade offnorm.")
        try:
            return cls.model_validate(document)
        except pydantic.ValidationError as error:
            raise OffnormError(f"{path} is damaged. Restore it from a copy, or make it again.") from error
