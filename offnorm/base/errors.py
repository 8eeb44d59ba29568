"""The errors that a user can mend."""

import re

OUT_OF_MEMORY = "memory ran out; close other programs, raise the limit on memory, or shrink the image"
_WORDS_FOR_IT = re.compile(
    r"bad.alloc|(failed|unable) to allocate|cannot allocate memory|(out of|insufficient|not enough) memory|OOM when",
    re.IGNORECASE,
)


class OffnormError(Exception):
    """Bad input or a bad setting. The message names the file or setting, and the remedy."""


class UnreadableError(OffnormError):
    """One file cannot be used. The message gives the reason alone, since callers list it beside the path."""


def is_out_of_memory(error: BaseException) -> bool:
    """Native libraries say so only in words, in errors of any type."""
    return isinstance(error, MemoryError) or _WORDS_FOR_IT.search(str(error)) is not None


def reason(error: BaseException) -> str:
    """The end of a library's message, where it names the cause, on one line."""
    return " ".join(str(error).split())[-200:] or type(error).__name__
