"""Prints docs/settings.md from the configuration's own descriptions."""

import json
import typing
from collections.abc import Iterator

import pydantic_core

from offnorm.config.base import Section, choices
from offnorm.config.cloud import Resources
from offnorm.config.gan import Distance
from offnorm.config.reconstructors import View
from offnorm.config.slides import SlideSettings
from offnorm.config.training import NetworkSettings
from offnorm.pipeline import load_config

INTRODUCTION = """\
# Settings

A folder of good images needs no setting. These are the ones that you are most likely to want.
"""
MOST_NEEDED = (
    "threshold.false_alarm_rate",
    "preset",
    "data.good",
    "data.bad",
    "data.group_pattern",
    "data.product_pattern",
    "image.roi",
    "part.example",
    "part.mask",
    "choose.smallest_defect",
    "choose.seconds",
    "image.size",
    "tolerance.light",
    "tolerance.colour",
    "tolerance.move",
    "tolerance.turn",
    "evaluation.min_recall",
    "pipeline.onnx",
)
HOW_TO = """\
## How to set them

Settings come from a preset, then `--config FILE`, then each `--set KEY=VALUE`; the later one wins.

```yaml
preset: fast
threshold:
  false_alarm_rate: 1%
data.group_pattern: ^(lot\\d+)_
```

- A share is `0.01` or `1%`, and a list `[a, b]`. Paths are relative to the working directory.
- If you name no [preset](../pipeline/presets), slides get `tissue`, and `reconstructor.kind` picks `gan`, `decoder` or,
  for a class of yours, `plain`.
- A setting that would have no effect, such as a GAN's for another method, is an error.
- A run's `config.yaml` holds every value, and can be passed to `--config`.

The other settings follow. Defaults are the preset `default`'s; those of the GAN and the decoder are their own presets'.
"""
SUBJECTS = {  # a key belongs to the first that fits
    "Data": ("data.", "split.", "checks."),
    "Images": ("image.", "part.", "tolerance.", "choose."),
    "The decoder and the GAN": ("reconstructor.decoder.", "reconstructor.gan."),
    "The method": ("reconstructor.",),
    "Training": ("seed", "training."),
    "Scores, thresholds and release": ("distribution.", "threshold.", "export.", "evaluation."),
    "The pipeline": ("version", "pipeline."),
}
SHARED = {
    NetworkSettings: "A network",
    Distance: "A distance",
    View: "A view",
    Resources: "Resources",
}


def rows(section: type[Section], values: Section | None, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Each key with its line. The defaults are those in `values`, or else the class's own."""
    for name, field in section.model_fields.items():
        key, value = prefix + name, getattr(values, name) if values else field.default
        kinds = (field.annotation, *typing.get_args(field.annotation))
        inner = next(
            (k for k in kinds if typing.get_origin(k) is None and isinstance(k, type) and issubclass(k, Section)), None
        )
        if inner and inner not in SHARED:
            yield from rows(inner, value, f"{key}.")
            continue
        meaning = f"{field.description}"
        options = [f"`{choice}`" for choice in choices(field.annotation)]
        if len(options) > 1 and not all(option in meaning for option in options):
            meaning += f" Choices: {', '.join(options)}."
        meaning += f" See [below](#{SHARED[inner].lower().replace(' ', '-')})." if inner else ""
        yield key, f"| `{key}` | {'' if field.is_required() else shown(value)} | {meaning} |"


def shown(value: object) -> str:
    """As it is typed. Nothing is shown for a setting that is unset."""
    parts = value if isinstance(value, tuple) else [value]
    plain = [part.model_dump(exclude_defaults=True) if isinstance(part, Section) else part for part in parts]
    typed = json.dumps(pydantic_core.to_jsonable_python(plain if isinstance(value, tuple) else plain[0]))
    return "" if typed in ("null", "[]", "{}") else "`{}`".format(typed.replace('"', ""))


def table(lines: list[str]) -> str:
    return "\n".join(["| key | default | meaning |", "|---|---|---|", *lines, ""])


def title_of(key: str) -> str:
    return next(title for title, starts in SUBJECTS.items() if key.startswith(starts))


def main() -> None:
    config = load_config()
    own = {kind: getattr(load_config(kind).reconstructor, kind) for kind in ("decoder", "gan")}
    config = config.model_copy(update={"reconstructor": config.reconstructor.model_copy(update=own)})
    lines = dict(rows(type(config), config))
    print(INTRODUCTION, table([lines.pop(key) for key in MOST_NEEDED]), HOW_TO, sep="\n")
    sections: dict[str, list[str]] = {}
    for key, line in sorted(lines.items(), key=lambda item: item[0] in ("version", "seed")):
        sections.setdefault(title_of(key), []).append(line)
    for section, title in (SHARED | {SlideSettings: "Settings of `offnorm slide`"}).items():
        sections[title] = [line for _, line in rows(section, None)]
    for title, own_lines in sections.items():
        print(f"## {title}\n", table(own_lines), sep="\n")
    print("`scripts/settings_page.py` writes this page.")


if __name__ == "__main__":
    main()
