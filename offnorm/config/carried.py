"""A component's settings as the JSON that it carries. Compiled specs keep that JSON, so it has a version."""

import json
from typing import TypeVar

from offnorm.config.base import Section
from offnorm.migrations import configs, specs

S = TypeVar("S", bound=Section)


def dump(settings: Section) -> str:
    """Every value, so that none depends on a default."""
    return json.dumps(settings.model_dump(mode="json") | {specs.VERSION_KEY: configs.VERSION}, separators=(",", ":"))


def load(section: type[S], text: str) -> S:
    """The settings that `dump` gave as `text`, of any version."""
    return section.model_validate(specs.upgrade(json.loads(text), section.__name__))
