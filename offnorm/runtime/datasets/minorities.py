"""The few good images whose folder or name sets them apart. That needs no word list, so it works in any language."""

import collections
import functools
import posixpath
import re
from collections.abc import Hashable, Sequence
from typing import TypeVar

from . import series
from .folder_tree import Explained, File, Place
from .naming import KNOWN_WORDS

Key = TypeVar("Key", bound=Hashable)

LEAST_ALIKE = 5  # of files that make a series by their names
_SILENT = KNOWN_WORDS | series.UNITS | series.CALENDAR | {"copy"}
# What cameras and phones call their files, such as DSC_0001 and PXL_20240301; lots' codes; and checksums.
_MADE_BY_A_MACHINE = re.compile(
    r"^[A-Z]{3}[_-]\d{8}|^[A-Z_][A-Z\d_]{3}\d{4}(?!\d)|(?<![^\W_])(?:[A-Za-z]{1,2}\d{2,}|[a-f\d]{8,})(?![^\W_])"
)


def the_few(sizes: collections.Counter[Key], least: int = 1) -> list[Key]:
    """Those that together have at most half as many as the commonest, or a quarter of each of two, and so on.

    Among many kinds of all sizes, none stands out. Each of the common ones must have `least`.
    """
    ranked, left = sizes.most_common(), sizes.total()
    for common, (_, size) in enumerate(ranked, 1):
        left -= size
        if size >= max(least, 2 * common * left):
            return [key for key, _ in ranked[common:]]
    return []


def in_odd_folders(good: Sequence[File]) -> list[File]:
    """Inside a good folder: a subfolder that has few of the images, or that lies among the images themselves."""
    sizes: collections.Counter[tuple[series.Gist, ...]] = collections.Counter()
    places = collections.Counter(file.place for file in good)
    told = {place: _told_from(place, place.good_at + 1) for place in places if place.good_at is not None}
    for place, gists in told.items():
        sizes[gists] += places[place]
    odd = {*the_few(sizes), *(gists for gists in sizes if any(gists[:depth] in sizes for depth in range(len(gists))))}
    # One that has a label of its own, from its name or a setting, is settled.
    doubted = {p for p in told if told[p] in odd and _told_from(p, len(p.folders) - len(p.below_label))}
    return [file for file in good if file.place in doubted]


def _told_from(place: Place, first: int) -> tuple[series.Gist, ...]:
    """The gists from one folder down, but none of `cam_top` or `samples`."""
    gists = (gist for at, gist in place.gist_at.items() if at >= first)
    return tuple(gist for gist in gists if gist[0] not in series.ORIGINS and not KNOWN_WORDS.issuperset(gist))


def odd_words(good: Sequence[File], explained: Explained) -> dict[str, str]:
    """By the file's name: the words that a few numbered files have and their folder's series lacks."""
    by_folder = collections.defaultdict(list)
    for file in good:
        by_folder[file.place].append(file)
    # Folders that are too small to have a series are taken together.
    pooled = [file for files in by_folder.values() if len(files) <= LEAST_ALIKE for file in files]
    found = {}
    for files in (pooled, *by_folder.values()):
        words = {file.name: _words(_stem(file)) for file in files}
        few = set(the_few(collections.Counter(words.values()), LEAST_ALIKE))
        usual = {word for own in words.values() if own not in few for word in own}
        for file in files:
            if words[file.name] in few and re.search(r"\d", _stem(file)):
                given = _words(" ".join([*file.place.folders, *explained(file.name)]))
                new = [word for word in words[file.name] if word not in usual and word not in given]
                # A lone letter counts views or retakes.
                found[file.name] = "_".join(word for word in new if len(word) > 1 or not word.isascii())
    return found


def _stem(file: File) -> str:
    """In its own letter case."""
    return posixpath.splitext(posixpath.basename(file.name))[0]


def _words(name: str) -> tuple[str, ...]:
    """With one digit for all, most names are alike and are read only once."""
    return _unknown_words(re.sub(r"\d", "0", name))


@functools.lru_cache(maxsize=4096)
def _unknown_words(name: str) -> tuple[str, ...]:
    """Known words are judged by their meaning, and the one after `cam` or `lot` only says which."""
    tokens = series.tokens_of(_MADE_BY_A_MACHINE.sub(" 0 ", name))
    pairs = zip(("", *tokens), tokens, strict=False)
    return tuple(own for before, own in pairs if own.isalpha() and own not in _SILENT and before not in series.ORIGINS)
