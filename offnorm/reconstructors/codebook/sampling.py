"""The codebook's one pass over the training images: a bounded sample of their features, equally from each."""

import dataclasses
import math
from collections.abc import Sequence

import tensorflow as tf

from offnorm.backbones.features import Features
from offnorm.config.reconstructors import CodebookSettings
from offnorm.data import records
from offnorm.engine import Loss, Step, graphs
from offnorm.images import changes, geometry, poses
from offnorm.reconstructors.base import Context
from offnorm.reconstructors.codebook import layout

WHOLE_ENTRIES = 512  # in a book of whole images, for each pose
TILES_SAMPLED = 12  # of one large image
LAYOUT_IMAGES = 256
COPIED_IMAGES = 128  # the first so many are learned once more, as changed copies


@dataclasses.dataclass(frozen=True)
class Plan:
    """How much is taken from each image."""

    features: int  # of each view, in each of the local poses
    local_poses: tuple[str, ...]
    whole_poses: tuple[str, ...]

    @classmethod
    def of(cls, context: Context) -> "Plan":
        """Other poses fill the room that the upright images leave in the sample, so many images need none."""
        settings, images = context.settings.codebook, context.images
        cells = context.frame.area // context.frame.stride**2
        room = max(1, settings.sample // (images * cells))
        local = (poses.UPRIGHT, *settings.normal_poses)[:room]
        whole_copies = min(settings.orientations, math.ceil(WHOLE_ENTRIES * settings.orientations / images))
        whole = tuple(dict.fromkeys(poses.POSES[:whole_copies] + local))
        return cls(max(1, min(settings.sample // images, cells)), local, whole)

    def upright(self) -> "Plan":
        return Plan(self.features, (poses.UPRIGHT,), (poses.UPRIGHT,))


class Sample(tf.Module):
    """What the pass has gathered so far. A checkpoint holds this."""

    def __init__(
        self, images: int, plan: Plan, local_widths: Sequence[int], whole_widths: Sequence[int], layout_width: int
    ) -> None:
        def table(*shape: int) -> tf.Variable:
            return tf.Variable(tf.zeros(shape, tf.float16), trainable=False)

        # For each view, [images, poses, features, width] and [images, poses, width].
        self.local = [table(images, len(plan.local_poses), plan.features, width) for width in local_widths]
        self.whole = [table(images, len(plan.whole_poses), width) for width in whole_widths]
        self.layout = table(min(images, LAYOUT_IMAGES), layout.GRID**2, layout_width)
        self.blocks = tf.Variable(tf.zeros([images], tf.int64), trainable=False)


def whole_width(view_width: int, settings: CodebookSettings) -> int:
    """The length of what `as_a_whole` makes of a view."""
    return 2 * view_width if settings.diffuse_spread else view_width


def as_a_whole(view: tf.Tensor, settings: CodebookSettings) -> tf.Tensor:
    """[batch, rows, columns, width] -> [batch, whole width]: the features' mean, and perhaps their deviation."""
    mean, variance = tf.nn.moments(view, [1, 2])
    spread = settings.diffuse_spread
    return tf.concat([mean, spread * tf.sqrt(variance)], 1) if spread else mean


@dataclasses.dataclass(frozen=True, eq=False)
class Sampler:
    """Fills a `Sample` batch by batch. `features` has the local views first, then the whole-image ones."""

    context: Context
    plan: Plan
    features: Features
    layout_features: layout.LayoutFeatures | None
    sample: Sample
    changed: bool = False  # whether it samples changed copies in place of the images

    def gather(self, batch: tuple[tf.Tensor, dict[str, tf.Tensor]], step: Step) -> list[Loss]:
        """The engine's turn, on a batch of (position in the split, record)."""
        positions, found = batch
        taken = graphs.for_each(self._take, (positions, found[records.IMAGE]))
        for table, rows in zip([*self.sample.local, *self.sample.whole], taken["views"], strict=True):
            table.scatter_nd_update(positions[:, None], tf.cast(rows, tf.float16))
        if self.layout_features:
            wanted = positions < LAYOUT_IMAGES
            self.sample.layout.scatter_nd_update(
                positions[wanted][:, None], tf.cast(taken["layout"][wanted], tf.float16)
            )
        self.sample.blocks.scatter_nd_update(positions[:, None], found["block"])
        return []

    def _take(self, item: tuple[tf.Tensor, tf.Tensor]) -> dict[str, object]:
        position, data = item
        frame, settings, plan = self.context.frame, self.context.settings.codebook, self.plan
        seed = tf.stack([self.context.seed, position])
        image = geometry.decode(data, frame)
        if self.changed:
            image = changes.to_learn(image, frame, position)
        tiles = geometry.tiles_of(geometry.fit(image, frame), frame)
        tiles = _some(tiles, tf.minimum(tf.shape(tiles)[0], TILES_SAMPLED), seed)
        views_of = tf.function(self.features, [tf.TensorSpec([None, None, None, 3])], autograph=False)
        local_count = len(settings.views)
        local, whole = [], []
        for pose in plan.whole_poses:
            is_local = pose in plan.local_poses
            turned = poses.posed(tiles if is_local else tiles[:1], pose)
            views = views_of(turned)
            whole.append([as_a_whole(view, settings)[0] for view in views[local_count:]])
            if is_local:
                cells = tf.shape(turned)[1:3] // frame.stride
                local.append([self._patches(view, cells, seed) for view in views[:local_count]])
        taken: dict[str, object] = {
            "views": [tf.stack(view) for rows in (local, whole) for view in zip(*rows, strict=True)]
        }
        if layout_features := self.layout_features:
            taken["layout"] = tf.cond(
                position < LAYOUT_IMAGES,
                lambda: layout_features(tiles[:1])[0],
                lambda: tf.zeros([layout.GRID**2, layout_features.width]),
            )
        return taken

    def _patches(self, view: tf.Tensor, cells: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        # On one grid and with one seed, so that every view is sampled at the same places.
        on_grid = tf.image.resize(view, cells, "nearest")
        return _some(tf.reshape(on_grid, [-1, view.shape[-1]]), self.plan.features, seed)


def _some(rows: tf.Tensor, count: int | tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """`count` rows in a random order, which repeats if there are fewer."""
    order = tf.argsort(tf.random.stateless_uniform(tf.shape(rows)[:1], seed))
    return tf.gather(rows, tf.gather(order, tf.range(count) % tf.size(order)))
