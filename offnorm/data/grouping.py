"""Which training images belong together: as the user named them, as their names suggest, and as they look."""

import collections
import dataclasses
import posixpath
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pydantic
from scipy import sparse

from offnorm.base import text
from offnorm.data import twins
from offnorm.runtime.datasets.entries import Entry

LEAST_IN_A_GROUP = 3  # on average
LARGEST_SHARE = 0.9  # that one group may have
# Tried in order: the image's folder, then the first, the first two and the first three words of its name.
PATTERNS = (r"^(.+)/", *(rf"^((?:[^_ -]+[_ -]){{{before}}}[^_ -]*\d[^_ -]*)[_ -]" for before in range(3)))
RELATED = 0.5  # of the way from chance to always: how often an image's nearest neighbour is in its own group
APART = 0.65  # the usual distance to that neighbour, as a share of the distance to the nearest in another group


class Grouping(pydantic.BaseModel):
    """Two numbers for each training image. Each is shared by the images that must not vouch for each other."""

    twins: list[int]  # in screening and in the scale of the score, which decide how images rank
    groups: list[int]  # in setting the threshold. Twins are always in one group
    found: str = ""  # what was found that the user had not named, in words

    @property
    def divisions(self) -> list[list[int]]:
        """Each needs its own folds."""
        return [self.twins] if self.twins == self.groups else [self.twins, self.groups]


@dataclasses.dataclass(frozen=True)
class Images:
    """What is known of each training image."""

    names: Sequence[str]
    products: Sequence[str]
    blocks: np.ndarray  # DataPrep's: the named groups, or else a number for each image
    features: np.ndarray  # [images, width], without the directions of everyday changes
    copy_distance: float | None = None  # how far a changed copy usually lies from its image

    @classmethod
    def of(
        cls,
        names: Sequence[str],
        products: Sequence[str],
        blocks: np.ndarray,
        features: np.ndarray,
        copies: np.ndarray | None,
    ) -> "Images":
        """`copies` has the features of a changed copy of each of the first images."""
        if copies is None:
            return cls(names, products, blocks, features)
        return cls(names, products, blocks, *twins.without_changes(features, copies))


def settle(images: Images) -> Grouping:
    """The twins and the groups of these images."""
    named, found = images.blocks, ""
    twin_of = _twins_by_product(images)
    if len(set(twin_of)) < len(twin_of):
        found = "near twins, such as frames of one part"
    groups = named
    if len(set(named)) == len(named):
        for _, suggested in suggestions(images.names):
            if _bear_out(images, numbered := _numbered(suggested)):
                groups = numbered
                found = found or f"images that look alike and are named alike ({_listed(suggested)})"
                break
    if len(set(groups)) < len(groups) and _lie_apart(images.features, groups):
        twin_of = _joined(twin_of, groups)
    groups = _joined(groups, twin_of)
    if len(set(groups)) == len(set(named)):
        groups, found = named, ""
    if len(set(twin_of)) == len(set(groups)):
        twin_of = groups
    return Grouping(twins=twin_of.tolist(), groups=groups.tolist(), found=found)


def suggestions(names: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """Each pattern that divides these names into likely groups, with each name's group."""
    for pattern in PATTERNS:
        groups = [_group_of(name, pattern) for name in names]
        sizes = collections.Counter(groups)
        is_few = 2 <= len(sizes) <= len(names) / LEAST_IN_A_GROUP
        if is_few and "" not in sizes and max(sizes.values()) <= LARGEST_SHARE * len(names):
            yield pattern, groups


def hint(training: Sequence[Entry]) -> str:
    """For a reconstructor that cannot find groups itself: advice to set `data.group_pattern`, if names suggest one."""
    if any(entry.group or entry.image_class for entry in training):
        return ""
    for pattern, groups in suggestions([entry.name for entry in training]):
        return (
            f"The training images seem to fall into {len(set(groups))} groups ({_listed(groups)}). If "
            f"those are slides, lots or parts, add --set 'data.group_pattern={pattern}', or new ones may raise more "
            "false alarms than chosen."
        )
    return ""


def _listed(groups: Sequence[str]) -> str:
    return text.printable(text.some(sorted(set(groups))))


def _twins_by_product(images: Images) -> np.ndarray:
    products, labels = np.array(images.products), np.arange(len(images.names))
    for product in set(images.products):
        rows = np.flatnonzero(products == product)
        labels[rows] = rows[twins.find(images.features[rows], images.copy_distance)]
    return _numbered(labels)


def _bear_out(images: Images, groups: np.ndarray) -> bool:
    """Whether the images show these groups to be samples of one thing, as slides and lots are.

    Names may mean nothing. They may also mark products or cameras, and a model that lacked one would reject all of it.
    """
    if len(set(zip(groups, images.products, strict=True))) == len(set(images.products)):
        return False
    within, beyond = twins.nearest_within_and_beyond(images.features, groups)
    chance = np.mean((np.bincount(groups)[groups] - 1) / (len(groups) - 1))
    if np.mean(within < beyond) < chance + RELATED * (1 - chance):
        return False
    if not _lie_apart(images.features, groups):
        return True
    of_one_part = [twins.are_twins(within[groups == group], len(groups), images.copy_distance) for group in set(groups)]
    return bool(np.mean(of_one_part) > 0.5)


def _lie_apart(features: np.ndarray, groups: np.ndarray) -> bool:
    within, beyond = twins.nearest_within_and_beyond(features, groups)
    return bool(np.mean(within < APART * beyond) > 0.5)


def _joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Numbers that images share if they are linked by sharing either."""
    count = first.max() + second.max() + 2
    links = sparse.coo_matrix((np.ones(len(first)), (first, first.max() + 1 + second)), (count, count))
    return _numbered(sparse.csgraph.connected_components(links, directed=False)[1][first])


def _numbered(labels: Sequence[str] | np.ndarray) -> np.ndarray:
    return np.unique(labels, return_inverse=True)[1]


def _group_of(name: str, pattern: str) -> str:
    """As `data.group_pattern` would find it."""
    match = re.search(pattern, posixpath.basename(name)) or re.search(pattern, name)
    return match[1] if match else ""
