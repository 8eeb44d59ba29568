"""Noticing that training images fall into groups which the user has not named."""

import collections
import posixpath
import re
from collections.abc import Sequence

from offnorm.base import text
from offnorm.runtime.entries import Entry

LEAST_IN_A_GROUP = 3  # on average
LARGEST_SHARE = 0.9  # that one group may have
# Tried in order: the image's folder, then the first, the first two and the first three words of its name.
PATTERNS = (r"^(.+)/", *(rf"^((?:[^_ -]+[_ -]){{{before}}}[^_ -]*\d[^_ -]*)[_ -]" for before in range(3)))


def hint(training: Sequence[Entry]) -> str:
    """Advice to set `data.group_pattern`, or nothing if groups or products are set, or none shows in the names."""
    if any(entry.group or entry.image_class for entry in training):
        return ""
    for pattern in PATTERNS:
        sizes = collections.Counter(_group_of(entry.name, pattern) for entry in training)
        is_few = 2 <= len(sizes) <= len(training) / LEAST_IN_A_GROUP
        if is_few and None not in sizes and max(sizes.values()) <= LARGEST_SHARE * len(training):
            names = text.printable(text.some(sorted(map(str, sizes))))
            return (
                f"The training images seem to fall into {len(sizes)} groups ({names}). If those are slides, lots or "
                f"parts, add --set 'data.group_pattern={pattern}', or new ones may raise more false alarms than "
                "chosen. If they are products, set data.product_pattern to the same."
            )
    return ""


def _group_of(name: str, pattern: str) -> str | None:
    """As `data.group_pattern` would find it."""
    match = re.search(pattern, posixpath.basename(name)) or re.search(pattern, name)
    return match[1] if match else None
