"""What all sections of the configuration share: strict keys, and values as people type them."""

import difflib
import re
import typing
from typing import Annotated, Any

import pydantic
from pydantic import BeforeValidator, Field


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("needs a number")
    if not isinstance(value, str):
        return value
    text = re.sub(r"^0,(?=\d)", "0.", value.strip())  # 0,05 can mean one thing only; 1,000 cannot
    if text.endswith("%"):
        try:
            return float(text[:-1].strip().replace(",", ".") + "e-2")
        except ValueError:
            raise ValueError("needs a number, such as 0.05 or 5%") from None
    return text


def _whole(value: Any) -> Any:
    value = _number(value)
    return float(value) if isinstance(value, str) and re.fullmatch(r"\d+(\.\d+)?[eE]\+?\d+", value) else value


Number = Annotated[float, BeforeValidator(_number), Field(allow_inf_nan=False)]
Weight = Annotated[Number, Field(ge=0)]
Positive = Annotated[Number, Field(gt=0)]
Share = Annotated[Number, Field(ge=0, le=1)]
Rate = Annotated[Number, Field(gt=0, lt=1)]
Whole = Annotated[int, BeforeValidator(_whole), Field(ge=0, lt=2**31)]
Count = Annotated[Whole, Field(ge=1)]


def plain_key(key: object) -> str:
    """`False-Alarm Rate` as `false_alarm_rate`."""
    return re.sub(r"[-\s]+", "_", str(key).strip().lower())


def built_in_or_path(kind: str, built_in: tuple[str, ...]) -> str:
    """One of the names `built_in`, or the import path of a user's class."""
    if plain_key(kind) in built_in:
        return plain_key(kind)
    if not re.fullmatch(r"[\w-]+([.:][\w-]+)+", kind):
        raise ValueError(f"it should be {', '.join(built_in)}, or an import path such as my_package.module:MyClass")
    return kind


def choices(annotation: Any) -> list[Any]:
    """The values of every `Literal` in a type."""
    if typing.get_origin(annotation) is typing.Literal:
        return list(typing.get_args(annotation))
    return [choice for inner in typing.get_args(annotation) for choice in choices(inner)]


def _as_choice(value: Any, known: list[Any]) -> Any:
    """A word, or each of a list of words, in the spelling of the choice that it names."""
    if isinstance(value, list) and known:
        return [_as_choice(item, known) for item in value]
    return plain_key(value) if isinstance(value, str) and plain_key(value) in known else value


class Section(pydantic.BaseModel):
    """A frozen group of settings. It refuses unknown keys, and takes keys and choices in any case."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _tidy(cls, values: Any) -> Any:
        if values is None:
            return {}
        if not isinstance(values, dict):
            return values
        tidy = {plain_key(key): value for key, value in values.items()}
        for key, value in tidy.items():
            field = cls.model_fields.get(key)
            if field:
                tidy[key] = _as_choice(value, choices(field.annotation))
        return tidy

    @classmethod
    def dotted_keys(cls) -> list[str]:
        """Every key in this section and below it, such as `gan.mask.share`."""
        keys = []
        for name, field in cls.model_fields.items():
            keys.append(name)
            for kind in (field.annotation, *typing.get_args(field.annotation)):
                if typing.get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, Section):
                    keys += [f"{name}.{key}" for key in kind.dotted_keys()]
        return keys

    @classmethod
    def nearest_key(cls, key: str) -> str | None:
        """The key that was probably meant, be it misspelt or in the wrong section."""
        keys = cls.dotted_keys()
        section, _, leaf = key.rpartition(".")
        siblings = [known for known in keys if known.rpartition(".")[0] == section]

        def likeness(known: str) -> float:
            return difflib.SequenceMatcher(None, leaf, known.rpartition(".")[2]).ratio()

        for candidates, least in ((siblings, 0.75), (keys, 0.75), (siblings, 0.45)):
            if candidates and likeness(best := max(candidates, key=likeness)) >= least:
                return best
        return None
