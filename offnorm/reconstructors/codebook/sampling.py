"""The codebook's one pass over the training images: a bounded sample of their features, equally from each."""

import dataclasses
from collections.abc import Callable, Sequence

import tensorflow as tf

from offnorm.data import records
from offnorm.engine import Loss, Step, graphs
from offnorm.images import changes, geometry, poses
from offnorm.reconstructors.base import Context
from offnorm.reconstructors.codebook.feature_files import FeatureFiles
from offnorm.reconstructors.codebook.kind import Described, ErrorKind, Tables
from offnorm.reconstructors.codebook.plan import Plan

TILES_SAMPLED = 12  # of one large image


class Sample(tf.Module):
    """What the pass has gathered so far. A checkpoint holds this, with each kind's tables under its name."""

    def __init__(self, images: int, plan: Plan, kinds: Sequence[ErrorKind]) -> None:
        self.images = images
        self.blocks = tf.Variable(tf.zeros([images], tf.int64), trainable=False)
        for kind in kinds:
            rows, specs = min(images, kind.most_images or images), kind.row_specs(plan)
            empty = [tf.zeros([rows, *spec.shape], tf.float16) for spec in tf.nest.flatten(specs)]
            setattr(self, kind.kind, tf.nest.pack_sequence_as(specs, [tf.Variable(one, False) for one in empty]))

    def variables_of(self, kind: ErrorKind) -> list[tf.Variable]:
        return list(tf.nest.flatten(getattr(self, kind.kind)))

    def tables_of(self, kind: ErrorKind) -> Tables:
        return tf.nest.map_structure(lambda table: table.numpy(), getattr(self, kind.kind))


def some(rows: tf.Tensor, count: int | tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """`count` rows in a random order, which repeats if there are fewer."""
    order = tf.argsort(tf.random.stateless_uniform(tf.shape(rows)[:1], seed))
    return tf.gather(rows, tf.gather(order, tf.range(count) % tf.size(order)))


@dataclasses.dataclass(frozen=True, eq=False)
class Sampler:
    """Fills a `Sample` batch by batch."""

    context: Context
    plan: Plan
    describe: Callable[[tf.Tensor], Described]
    kinds: Sequence[ErrorKind]
    sample: Sample
    changed: bool = False  # whether it samples changed copies in place of the images
    kept: FeatureFiles | None = None

    def gather(self, batch: tuple[tf.Tensor, dict[str, tf.Tensor]], step: Step) -> list[Loss]:
        """The engine's turn, on a batch of (position in the split, record)."""
        positions, found = batch
        taken = graphs.for_each(self._take, (positions, found[records.IMAGE]))
        tables = [table for kind in self.kinds for table in self.sample.variables_of(kind)]
        for table, rows in zip(tables, taken, strict=True):
            has_room = positions < table.shape[0]
            table.scatter_nd_update(positions[has_room][:, None], tf.cast(rows[has_room], tf.float16))
        self.sample.blocks.scatter_nd_update(positions[:, None], found["block"])
        return []

    def _take(self, item: tuple[tf.Tensor, tf.Tensor]) -> list[tf.Tensor]:
        position, data = item
        frame, seed = self.context.frame, tf.stack([self.context.seed, position])
        image = geometry.decode(data, frame)
        if self.changed:
            image = changes.to_learn(image, frame, position)
        tiles = geometry.tiles_of(geometry.fit(image, frame), frame)
        is_whole = tf.shape(tiles)[0] == 1
        tiles = some(tiles, tf.minimum(tf.shape(tiles)[0], TILES_SAMPLED), seed)
        by_pose = {
            pose: self.describe(poses.posed(tiles if pose in self.plan.normal_poses else tiles[:1], pose))
            for pose in self.plan.poses
        }
        if self.kept:
            self.kept.write(position, by_pose[poses.UPRIGHT], tf.shape(tiles)[1:3] // frame.stride, is_whole)
        return list(tf.nest.flatten([kind.sample(by_pose, self.plan, seed) for kind in self.kinds]))
