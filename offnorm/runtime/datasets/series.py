"""What is left of a name without its dates and running numbers. Names that still differ may be labels."""

import collections
import re
from collections.abc import Collection

from .entries import ROLE_WORDS
from .naming import CAMEL_CASE, IDENTIFIER, PICTURE_WORDS, normalised, words_of

Gist = tuple[str, ...]

LEAST_IN_A_SERIES = 6  # of small numbers that do not say what they count; fewer may be classes or grades
# Where images come from, and what else is counted. A word that is missing here costs a question, never a wrong label.
ORIGINS = words_of("batch cam camera charge kamera lane line los lot lote lots lotto machine rig shift station view")
UNITS = ORIGINS | PICTURE_WORDS
UNITS |= words_of(
    "board capture case cavity clip coil cw date day frame group id item job kw location month no nr number order "
    "pallet panel part patient piece place plate pos position reel roll run sample scan scene seq sequence serial "
    "session set sheet shot site slide sn specimen subject take teil tile tray unit video wafer week wk year "
    "ロット 批 批次"
)
_VAGUE = PICTURE_WORDS | {"group", "set"}  # with 0 and 1, or A and B, they may well be classes
CLASS_WORDS = words_of(
    "cat categories category class classes classe clase cls code decision grade judgement judgment kind klasse label "
    "labels level outcome qa qc quality rank rating result severity state status target type verdict"
)
CALENDAR = words_of(
    "january february march april may june july august september october november december jan feb mar apr jun jul "
    "aug sep sept oct nov dec monday tuesday wednesday thursday friday saturday sunday 年 月 日 년 월 일"
)
_TOKEN = re.compile(r"^-\d+|\d+|[^\W\d_]+|[^\w\s\-.,:;()\[\]#]")
_YEAR_OR_MONTH = re.compile(r"(19|20)\d\d([-_./]?\d\d?)?")


def gists(paths: Collection[tuple[str, ...]]) -> dict[tuple[str, ...], tuple[Gist, ...]]:
    """For each path, the gist of each of its folders: nothing for `lot7` or `2024-03-01`, but all of `0` or `gut`."""
    tokens = {name: tokens_of(name) for path in paths for name in path}
    families = collections.defaultdict(set)
    for path in paths:
        for at, name in enumerate(path):
            families[_family(path[: at + 1], tokens)].add(tokens[name])

    def gist(path: tuple[str, ...]) -> Gist:
        own, family = tokens[path[-1]], families[_family(path, tokens)]
        if _is_month_or_day(path):
            return ()
        kept = _without_counting(own, family)
        return tuple(token for token in kept if token not in CALENDAR and token not in ROLE_WORDS)

    return {path: tuple(gist(path[: at + 1]) for at in range(len(path))) for path in paths}


def tokens_of(name: str) -> Gist:
    spaced = CAMEL_CASE.sub(" ", IDENTIFIER.sub(" id 0 ", normalised(name)))
    return tuple(_TOKEN.findall(spaced.casefold())) or (name,)


def _family(path: tuple[str, ...], tokens: dict[str, Gist]) -> tuple[int, Gist]:
    """Equal for names that differ only in their numbers, unless one lies inside the other."""
    shapes = [tuple("0" if token.isdecimal() else token for token in tokens[name]) for name in path]
    return shapes.count(shapes[-1]), shapes[-1]


def _is_month_or_day(path: tuple[str, ...]) -> bool:
    """As in `2024/03/01`."""
    is_below_a_year = any(_YEAR_OR_MONTH.fullmatch("/".join(path[start:-1])) for start in (-2, -3))
    return is_below_a_year and re.fullmatch(r"0?[1-9]|[12]\d|3[01]", path[-1]) is not None


def _without_counting(tokens: Gist, family: set[Gist]) -> Gist:
    numbers = [token for token in tokens if token.isdecimal()]
    longest, is_flag = max(map(len, numbers), default=0), _ends_in_a_flag(tokens, family)
    # A lot's code may have a letter anywhere, or two before a number.
    codes = [
        token
        for token, following in zip(tokens, (*tokens[1:], ""), strict=True)
        if token.isascii() and token.isalpha() and len(token) <= 1 + following.isdecimal()
    ]
    units = {token for token in tokens if token in UNITS or token in CALENDAR or token in ROLE_WORDS}
    has_unit = bool(units - _VAGUE and (numbers or codes)) or bool(units and numbers and not is_flag)
    is_long = longest >= (3 if len(numbers) == len(tokens) else 2)
    is_serial = len(numbers) >= 2 or (is_long and not is_flag) or len(family) >= LEAST_IN_A_SERIES
    if not CLASS_WORDS.isdisjoint(tokens) or not (has_unit or is_serial):
        return tokens
    counting = {*numbers, *UNITS, *(codes if has_unit else (code for code in codes if len(code) == 1 and longest >= 4))}
    flag = tokens[-1:] if is_flag and len(numbers) >= 2 and tokens[-2].isdecimal() else ()
    return (*(token for token in tokens if token not in counting), *flag)


def _ends_in_a_flag(tokens: Gist, family: set[Gist]) -> bool:
    """`000` and `001` alone, or `lot7_0` and `lot7_1`, are no series."""
    if not tokens[-1].isdecimal() or tokens[-1].lstrip("0") not in ("", "1"):
        return False
    return {other[-1].lstrip("0") for other in family} == {"", "1"}
