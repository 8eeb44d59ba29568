"""What the user says is good or bad (`data.good`, `data.bad`), and the questions that the data still leaves open."""

import dataclasses
import json
import re
import shlex
import unicodedata
from collections.abc import Sequence
from typing import Literal

from ...base import text
from ...base.errors import OffnormError
from .naming import Label

Setting = Literal["good", "bad"]
LOOSE = "."  # the images that lie in no folder of their own but for splits, dates and lots
UNLABELLED = "unannotated"  # the images that have no label or annotation, where others have one


def key(name: str) -> str:
    """A name as it is compared: in any letter case, and with accents stored either way, as macOS and others do."""
    return unicodedata.normalize("NFKC", text.printable(name)).strip().casefold()


@dataclasses.dataclass(frozen=True)
class Option:
    """One way to settle a question: `names` join the setting if `condition` is true."""

    setting: Setting
    names: Sequence[str]
    condition: str
    also: str = ""  # another assignment that it needs, or that settles it alone


class Answers:
    """The names in both settings. It notes which of them the data has, and keeps the first question for `check`."""

    def __init__(self, good: Sequence[str] = (), bad: Sequence[str] = (), borrowed: bool = False) -> None:
        """`borrowed` names were given for other data, so this data need not have them."""
        self._borrowed = borrowed
        self.names: dict[Setting, Sequence[str]] = {"good": good, "bad": bad}
        self._labels: dict[str, Label] = {key(name): "normal" for name in good}
        self._labels |= {key(name): "anomalous" for name in bad}
        self._used: set[str] = set()
        self._seen: dict[str, None] = {}
        self._question: tuple[str, Sequence[Option], str] | None = None

    @property
    def given(self) -> bool:
        return bool(self._labels)

    def label(self, *spellings: str) -> Label | None:
        """What the user calls a thing that goes by any of these spellings. Bad wins over good."""
        found = [name for name in map(key, spellings) if name in self._labels] if self._labels else []
        self._used.update(found)
        return min((self._labels[name] for name in found), default=None)

    def offer(self, *names: str) -> None:
        """Names that the data has, to be shown beside one that matches nothing."""
        self._seen |= dict.fromkeys(map(text.printable, names))

    def unused(self, setting: Setting) -> list[str]:
        return [name for name in self.names[setting] if key(name) not in self._used]

    def ask(self, problem: str, options: Sequence[Option] = (), remedy: str = "") -> None:
        """Makes `check` stop with the problem, the settings that settle it, and any other remedy."""
        self._question = self._question or (problem, options, remedy)

    def check(self) -> None:
        """Stops at a name that matched nothing, or else at the first open question."""
        for setting in self.names:
            if not self._borrowed and (unused := self.unused(setting)):
                found = f" It has {text.some(list(self._seen), 12)}." if self._seen else ""
                raise _error(
                    f"data.{setting}: no folder or label in the data is called {text.some(unused)}.{found} "
                    "Correct the name, or leave it out."
                )
        if self._question:
            problem, options, remedy = self._question
            advice = ", or ".join(f"{self.assignment(option)} if {option.condition}" for option in options)
            sentences = [problem, f"Add {advice}." if advice else "", remedy]
            raise _error(" ".join(filter(None, sentences)))

    def assignment(self, option: Option) -> str:
        """As it is typed in a shell. It repeats the names that are set already, since it replaces them."""
        names = list({key(name): name for name in (*self.names[option.setting], *option.names)}.values())
        typed = [shlex.quote(option.also)] if option.also else []
        typed += [f"data.{option.setting}={_for_the_shell(names)}"] if option.names else []
        return " ".join(f"--set {assignment}" for assignment in typed)


def _error(message: str) -> OffnormError:
    """The names in it may come from a file whose encoding was mistaken."""
    if text.looks_garbled(message):
        message += f" If names look wrong here, save their file as UTF-8. {text.ENCODING_HINT}"
    return OffnormError(text.printable(message))


def _for_the_shell(names: Sequence[str]) -> str:
    """One plain name as it is, and anything else as a quoted YAML list."""
    is_plain = re.compile(r"[\w./][\w./=-]*").fullmatch
    if len(names) == 1 and is_plain(names[0]):
        return names[0]
    items = [name if is_plain(name) else json.dumps(name, ensure_ascii=False) for name in names]
    return shlex.quote(f"[{', '.join(items)}]")
