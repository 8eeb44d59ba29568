"""Names that give no label, but betray that an image may not be good, such as `defect_1.png`."""

import collections
import posixpath
import re
from collections.abc import Collection, Mapping

from ...base import text
from .answers import Answers, Option, key
from .naming import IDENTIFIER, LABEL_WORDS, TURNING_WORDS, Meaning, meaning_of

_OTHER_SCRIPT = re.compile(r"[^\x00-\u036f]+")


def _meaning(name: str) -> Meaning:
    """With one digit for all, most names are alike and are read only once. A checksum may spell `bad` by chance."""
    return meaning_of(_OTHER_SCRIPT.sub(r" \g<0> ", re.sub(r"\d+", "0", IDENTIFIER.sub(" ", name))))


def alarm(name: str) -> str:
    """The words by which a name suggests a defect, such as `not_ok`; nothing if it does not."""
    meaning = _meaning(name)
    if meaning.label in (None, "normal"):
        return ""
    places = [at for at, word in enumerate(meaning.words) if word in LABEL_WORDS or word in TURNING_WORDS]
    return "_".join(meaning.words[places[0] : places[-1] + 1])


def is_only_an_alarm(name: str) -> bool:
    """True of `NG` and `cracked`, but not of `crack survey`."""
    return bool(alarm(name)) and all(word in LABEL_WORDS or word in TURNING_WORDS for word in _meaning(name).words)


def names_defects(folder: str) -> bool:
    """Of a folder that holds all of the data. A title such as `defect_dataset` or `crack_test` says nothing."""
    meaning = meaning_of(folder)
    is_a_title = meaning.role is not None or not {"data", "dataset", "set"}.isdisjoint(meaning.words)
    return _meaning(folder).label == "anomalous" and not is_a_title


def bad_by_name(
    names: Collection[str], answers: Answers, folders: Collection[str] = (), odd: Mapping[str, str] | None = None
) -> dict[str, str]:
    """Of files that would count as normal, those that `data.bad` names, with their kinds. Asks about alarming ones.

    `folders` are the names of all folders, since a setting that names a word would name such a folder too.
    `odd` has the unknown words that set a few of the files apart, which alarm as well.
    """
    # A name that is no folder's may be a word in files' names, in any language.
    words = {word: _meaning(word).words for word in answers.unused("bad") if not re.search(r"\d", word)}
    bad, alarming, how = {}, collections.defaultdict(list), set()
    for name in names:
        file = posixpath.basename(name)
        stem = posixpath.splitext(file)[0]
        phrase = alarm(stem) or (odd or {}).get(name, "")
        contained = [word for word, spelt in words.items() if _says(stem, spelt)]
        said = answers.label(name, file) or answers.label(phrase, *contained)
        if said == "anomalous":
            bad[name] = next(filter(None, [phrase, *contained]), "anomalous")
        elif phrase and not said:
            alarming[phrase].append(name)
            how.add("like defects" if alarm(stem) else "unlike the rest")
    if alarming:
        found = [name for listed in alarming.values() for name in listed]
        settling = list(alarming) if set(map(key, folders)).isdisjoint(map(key, alarming)) else found
        answers.ask(
            f"{len(found):,} of the files that would count as good are named {' or '.join(sorted(how))}: "
            f"{text.some(found)}.",
            [Option("bad", settling, "they are bad"), Option("good", settling, "they are good")],
        )
    return bad


def _says(stem: str, words: tuple[str, ...]) -> bool:
    meaning = _meaning(stem)
    return bool(words) and meaning.label != "normal" and f" {' '.join(words)} " in f" {' '.join(meaning.words)} "
