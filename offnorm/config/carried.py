"""A component's settings as the JSON that it carries. Compiled specs keep that JSON, so it has a version."""

import json
from typing import TypeVar

from offnorm.base.errors import OffnormError
from offnorm.config.base import Section
from offnorm.migrations import versions

S = TypeVar("S", bound=Section)

VERSION_KEY = "settings_version"


def _without_roi(settings: versions.Document) -> versions.Document:
    """Version 1 gave the region to ErrorDistributionTrainer alone, which is too late to hide what lies outside it."""
    if settings.pop("roi", None):
        raise OffnormError("The compiled pipeline trains without its image.roi. Run `offnorm compile` again.")
    return settings


# By the name of the section's class. When a setting is renamed or moved, append a function for each class that has it.
MIGRATIONS: dict[str, tuple[versions.Migration, ...]] = {"ErrorSettings": (_without_roi,)}


def dump(settings: Section) -> str:
    """The settings, marked with today's version."""
    version = versions.current_version(MIGRATIONS.get(type(settings).__name__, ()))
    return json.dumps(settings.model_dump(mode="json") | {VERSION_KEY: version}, separators=(",", ":"))


def load(section: type[S], text: str) -> S:
    """The settings in `text`, whichever release wrote it."""
    steps = MIGRATIONS.get(section.__name__, ())
    values = versions.upgrade(json.loads(text), steps, "The compiled pipeline", VERSION_KEY)
    del values[VERSION_KEY]
    return section.model_validate(values)
