"""Finding near twins, such as frames of one part, from a description of each image."""

import dataclasses
import math

import numpy as np
from sklearn import cluster, metrics

LEAST_IMAGES = 10
# By what share a cluster's gap to the rest must exceed its width. Small clusters show wide gaps by chance.
LEAST_GAP, CHANCE_GAP = 0.3, 0.8
STRAGGLERS = 0.15  # the share of a cluster that may lie loosely about it
FEWEST_PARTS = 6  # a cluster with a larger share of the images is more likely a product than a part
# How far an image may lie from its nearest twin, in distances between an image and its changed copy.
AS_A_COPY, LOOSELY = 0.95, 1.6
SOME, NEARLY_ALL = 0.4, 0.8  # shares of the images
MANY_FRAMES = 4
CHANGE_DIRECTIONS, COPIES_FOR_A_DIRECTION = 16, 4


@dataclasses.dataclass
class _Cluster:
    """A node of the single-linkage tree."""

    size: int = 1
    width: float = 0.0  # its longest link, but for those of stragglers
    core: int = 1  # its size without them
    gap: float = 0.0  # to the nearest image outside it
    children: tuple[int, ...] = ()

    @property
    def stands_apart(self) -> bool:
        return self.size > 1 and self.gap > self.width * (1 + max(LEAST_GAP, CHANCE_GAP / math.sqrt(self.size)))


def without_changes(features: np.ndarray, copies: np.ndarray) -> tuple[np.ndarray, float]:
    """The features without the directions in which the first images' copies differ most, and their usual distance.

    Two frames of a part then lie close together, even if the part has moved between them.
    """
    differences = copies - features[: len(copies)]
    count = min(CHANGE_DIRECTIONS, min(differences.shape) // COPIES_FOR_A_DIRECTION)
    directions = np.linalg.svd(differences, full_matrices=False)[2][:count]
    steady, left = (values - values @ directions.T @ directions for values in (features, differences))
    return steady, float(np.median(np.linalg.norm(left, axis=1)))


def find(features: np.ndarray, copy_distance: float | None = None) -> np.ndarray:
    """[images, width] -> a number for each image, which twins share.

    A few clusters among many single images change no rate, and are as likely rare kinds of part, so they do not count.
    """
    alone = np.arange(len(features))
    if len(features) < LEAST_IMAGES:
        return alone
    tree = _tree(features)
    nearest = np.concatenate(list(metrics.pairwise_distances_chunked(features, reduce_func=_nearest_other)))
    labels = _clustered(tree, nearest, copy_distance, largest=NEARLY_ALL)
    if _share_with_twins(labels) < NEARLY_ALL:  # beside many single images, a large cluster is a plain product
        labels = _clustered(tree, nearest, copy_distance, largest=1 / FEWEST_PARTS)
    share = _share_with_twins(labels)
    if share < SOME:
        return alone
    is_filmed = share >= NEARLY_ALL and np.median(np.bincount(labels)[labels]) >= MANY_FRAMES
    return _with_stragglers(features, labels) if is_filmed else labels


def _clustered(tree: list[_Cluster], nearest: np.ndarray, copy_distance: float | None, largest: float) -> np.ndarray:
    """A number for each image, shared within clusters of twins that hold at most the share `largest` of them."""
    count = len(nearest)
    labels = np.arange(count)
    # From the leaves up, so that a cluster takes the place of those within it.
    for number, node in enumerate(tree):
        if node.stands_apart and node.size <= largest * count:
            members = _members(tree, number)
            is_divided = _share_with_twins(labels[members]) >= NEARLY_ALL and len(set(labels[members])) > 1
            is_large = node.size * FEWEST_PARTS > count
            if not (is_large and is_divided) and are_twins(nearest[members], count, copy_distance):
                labels[members] = members.min()
    return labels


def are_twins(nearest: np.ndarray, among: int, copy_distance: float | None) -> bool:
    """Whether a cluster that stands apart shows one part, and not many parts of one product.

    `nearest` has each member's distance to the nearest other, and `among` counts all the images.
    """
    is_small = len(nearest) * FEWEST_PARTS <= among
    if copy_distance is None:
        return is_small
    return bool(np.median(nearest) <= copy_distance * (LOOSELY if is_small else AS_A_COPY))


def nearest_within_and_beyond(features: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each image's distance to the nearest other with its label, and to the nearest with another label."""

    def of_rows(distances: np.ndarray, start: int) -> tuple[np.ndarray, np.ndarray]:
        is_own = labels[start : start + len(distances), None] == labels
        return _nearest_other(np.where(is_own, distances, np.inf), start), np.where(is_own, np.inf, distances).min(1)

    within, beyond = zip(*metrics.pairwise_distances_chunked(features, reduce_func=of_rows), strict=True)
    return np.concatenate(within), np.concatenate(beyond)


def _nearest_other(distances: np.ndarray, start: int) -> np.ndarray:
    np.fill_diagonal(distances[:, start:], np.inf)
    return distances.min(1)


def _tree(features: np.ndarray) -> list[_Cluster]:
    """The images, and then each cluster after its children."""
    linkage = cluster.AgglomerativeClustering(1, linkage="single", compute_distances=True).fit(features)
    tree = [_Cluster() for _ in features]
    for children, link in zip(linkage.children_.tolist(), linkage.distances_.tolist(), strict=True):
        small, large = sorted((tree[child] for child in children), key=lambda node: node.size)
        small.gap = large.gap = link
        size = small.size + large.size
        straggles = small.size <= 2 and size - large.core <= STRAGGLERS * size
        width, core = (large.width, large.core) if straggles else (link, size)
        tree.append(_Cluster(size, width, core, children=tuple(children)))
    return tree


def _members(tree: list[_Cluster], number: int) -> np.ndarray:
    nodes = [number]
    for node in nodes:
        nodes += tree[node].children
    return np.array([node for node in nodes if not tree[node].children])


def _has_twins(labels: np.ndarray) -> np.ndarray:
    return np.bincount(labels)[labels] > 1


def _share_with_twins(labels: np.ndarray) -> float:
    return float(_has_twins(labels).mean())


def _with_stragglers(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Where nearly all images have many twins, the rest are odd frames, which must not count as whole parts."""
    labels = labels.copy()
    for straggler in np.flatnonzero(~_has_twins(labels)):
        distances = np.linalg.norm(features - features[straggler], axis=1)
        distances[straggler] = np.inf
        labels[labels == labels[straggler]] = labels[distances.argmin()]
    return labels
