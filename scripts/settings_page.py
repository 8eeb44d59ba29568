"""Prints docs/settings.md from the configuration's own descriptions."""

import json
import typing
from collections.abc import Iterator

import pydantic_core

from offnorm.config import Config
from offnorm.config.base import Section, choices
from offnorm.config.cloud import Resources
from offnorm.config.gan import Distance
from offnorm.config.reconstructors import View
from offnorm.config.slides import SlideSettings
from offnorm.config.training import NetworkSettings

INTRODUCTION = """\
# Settings

Settings come from a preset, then `--config FILE`, then each `--set KEY=VALUE`; the later one wins.

```yaml
preset: fast
threshold:
  false_alarm_rate: 1%
data.group_pattern: ^(lot\\d+)_
```

- A share may be written `0.01`, `1e-2` or `1%`. Keys and choices ignore letter case. A list is `[a, b]`.
- Paths are relative to the working directory.
- The defaults below are the bare ones, which the [presets](../pipeline/presets) override. A run's `config.yaml` holds
  every value that was used, and can be passed to `--config`.

`scripts/settings_page.py` writes this page.
"""
SHARED = {
    NetworkSettings: "A network",
    Distance: "A distance",
    View: "A view",
    Resources: "A component's resources",
    SlideSettings: "Settings of `offnorm slide`",
}


def rows(section: type[Section], prefix: str = "") -> Iterator[str]:
    for name, field in section.model_fields.items():
        kinds = (field.annotation, *typing.get_args(field.annotation))
        inner = next(
            (k for k in kinds if typing.get_origin(k) is None and isinstance(k, type) and issubclass(k, Section)), None
        )
        if inner and inner not in SHARED:
            yield from rows(inner, f"{prefix}{name}.")
            continue
        default = (
            "" if inner or field.is_required() else f"`{json.dumps(pydantic_core.to_jsonable_python(field.default))}`"
        )
        options = [f"`{choice}`" for choice in choices(field.annotation)]
        meaning = f"{field.description}" + (f" Choices: {', '.join(options)}." if len(options) > 1 else "")
        meaning += f" See “{SHARED[inner]}”." if inner else ""
        yield f"| `{prefix}{name}` | {default.replace(chr(34), '')} | {meaning.replace('|', chr(92) + '|')} |"


def table(title: str, lines: list[str]) -> None:
    print(f"## {title}\n\n| key | default | meaning |\n|---|---|---|", *lines, "", sep="\n")


if __name__ == "__main__":
    print(INTRODUCTION)
    sections: dict[str, list[str]] = {}
    for row in rows(Config):
        head, dot, _ = row.split("`")[1].partition(".")
        sections.setdefault(head if dot else "General", []).append(row)
    for title, lines in sections.items():
        table(title, lines)
    for section, title in SHARED.items():
        table(title, list(rows(section)))
