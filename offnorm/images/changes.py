"""Copies of an image under the everyday changes that the user tolerates."""

import functools
import math
from collections.abc import Callable

import tensorflow as tf

from offnorm.images import filters
from offnorm.runtime.model.frame import Frame, Tolerance

WIDEST_BLUR = 2.0  # in pixels, so that a large image's copies keep its fine lines
GAMMA_SHARE = 0.5  # of the tolerance for light, for changes of contrast that no gain undoes
MISPLACED = 0.2  # of the tolerances for moves and turns: by how much finding a part may miss
Change = Callable[[tf.Tensor], tf.Tensor]


def to_learn(image: tf.Tensor, frame: Frame, number: tf.Tensor) -> tf.Tensor:
    """RGB [height, width, 3] with one change of position and one of quality. Each `number` gives another copy."""
    copy = _Copy(frame, tf.stack([tf.constant(0, tf.int64), number]))
    placed = _one_of(copy.of_position(), number, image)
    # The lists' lengths share no factor unless the settings thin them, so the copies meet every pair.
    return _as_stored(_one_of([tf.identity, *copy.of_quality()], number, copy.relit(placed)), frame)


def to_calibrate(image: tf.Tensor, frame: Frame, number: tf.Tensor) -> tf.Tensor:
    """With one change of either kind, drawn apart from those that were learned."""
    copy = _Copy(frame, tf.stack([tf.constant(1, tf.int64), number]))
    return _as_stored(_one_of([copy.relit, *copy.of_position(), *copy.of_quality()], number, image), frame)


def _as_stored(image: tf.Tensor, frame: Frame) -> tf.Tensor:
    """A camera rounds to whole grey levels, and on a plain background the backbone sees that."""
    return image if frame.levels.is_deep else tf.round(image * 255) / 255


def _one_of(changes: list[Change], number: tf.Tensor, image: tf.Tensor) -> tf.Tensor:
    if not changes:
        return image
    branches = [functools.partial(change, image) for change in changes]
    return tf.ensure_shape(tf.switch_case(tf.cast(number % len(changes), tf.int32), branches), [None, None, 3])


def _as_cut_out(frame: Frame) -> Tolerance:
    """What is left of each change in a part that has been found, and perhaps shrunk."""
    tolerance, kept = frame.tolerance, min(1.0, frame.cut_scale)
    left = {"move": MISPLACED * tolerance.move, "turn": MISPLACED * tolerance.turn, "noise": kept * tolerance.noise}
    return tolerance.model_copy(update=left | {"jpeg": tolerance.jpeg and round(100 - kept * (100 - tolerance.jpeg))})


class _Copy:
    """The changes that one copy may get, with their sizes drawn from its seed."""

    def __init__(self, frame: Frame, seed: tf.Tensor) -> None:
        self._frame, self._seed, self._draws = frame, seed, 0
        self._tolerance = _as_cut_out(frame) if frame.part else frame.tolerance

    def of_position(self) -> list[Change]:
        tolerance = self._tolerance
        wanted = [(self.moved, tolerance.move), (self.turned, tolerance.turn), (self.zoomed, tolerance.move)]
        return [change for change, limit in wanted if limit]

    def of_quality(self) -> list[Change]:
        tolerance = self._tolerance
        wanted = [
            (self.blurred, tolerance.blur),
            (self.compressed, 0 if self._frame.levels.is_deep else tolerance.jpeg),  # no JPEG holds more bits
            (self.noisy, tolerance.noise),
            (self.recontrasted, tolerance.light if self._frame.light else 0),
        ]
        return [change for change, limit in wanted if limit]

    def relit(self, image: tf.Tensor) -> tf.Tensor:
        """The model undoes this, but not to the last grey level where white is clipped."""
        if self._frame.light is None:
            return image
        gains = (
            1 + self._tolerance.light * self._signed() + self._tolerance.colour * self._uniform(3, low=-0.5, high=0.5)
        )
        return tf.minimum(image * gains * (self._slope(image) if self._frame.falloff else 1.0), 1.0)

    def _slope(self, image: tf.Tensor) -> tf.Tensor:
        """[height, width, 1]: gains that fall off in any direction, for half of the copies.

        Rounding them leaves faint bands on a plain surface, which stay when the model has evened out the light.
        """
        down, across = (tf.linspace(-0.5, 0.5, tf.shape(image)[axis]) for axis in (0, 1))
        angle, amount = self._uniform(low=0.0, high=2 * math.pi), self._tolerance.light * tf.nn.relu(self._signed())
        along = (tf.sin(angle) * down[:, None] + tf.cos(angle) * across) / (abs(tf.sin(angle)) + abs(tf.cos(angle)))
        return 1 + amount * along[..., None]

    def moved(self, image: tf.Tensor) -> tf.Tensor:
        sides = tf.cast(tf.shape(image)[:2], tf.float32)
        down, across = tf.unstack(tf.round(self._tolerance.move * self._signed(2) * sides))
        return self._warped(image, 0.0, 1.0, down, across)

    def turned(self, image: tf.Tensor) -> tf.Tensor:
        return self._warped(image, math.radians(self._tolerance.turn) * self._signed(), 1.0)

    def zoomed(self, image: tf.Tensor) -> tf.Tensor:
        return self._warped(image, 0.0, 1 + self._tolerance.move * self._signed())

    def blurred(self, image: tf.Tensor) -> tf.Tensor:
        width = min(WIDEST_BLUR, self._tolerance.blur * math.sqrt(math.prod(self._frame.typical)))
        width *= self._frame.cut_scale
        return image + self._uniform() * (filters.blur(image[None], width)[0] - image)

    def compressed(self, image: tf.Tensor) -> tf.Tensor:
        quality = 100 - (100 - self._tolerance.jpeg) * self._uniform()
        return tf.image.adjust_jpeg_quality(image, tf.cast(quality, tf.int32))

    def noisy(self, image: tf.Tensor) -> tf.Tensor:
        noise = tf.random.stateless_normal(tf.shape(image[..., :1]), self._next_seed())
        return tf.clip_by_value(image + self._tolerance.noise * self._uniform() * noise, 0.0, tf.maximum(image, 1.0))

    def recontrasted(self, image: tf.Tensor) -> tf.Tensor:
        return tf.maximum(image, 0.0) ** (1 + GAMMA_SHARE * self._tolerance.light * self._signed())

    def _warped(
        self, image: tf.Tensor, angle: tf.Tensor, scale: tf.Tensor, down: tf.Tensor = 0.0, across: tf.Tensor = 0.0
    ) -> tf.Tensor:
        """About the centre. What comes into view is unknown, so it is the edge, repeated or else mirrored."""
        size = tf.shape(image)[:2]
        row, column = tf.unstack(tf.cast(size - 1, tf.float32) / 2)
        cos, sin = scale * tf.cos(angle), scale * tf.sin(angle)
        source_x = [cos, -sin, column - cos * column + sin * row + across]
        source_y = [sin, cos, row - sin * column - cos * row + down]

        def filled(mode: str) -> tf.Tensor:
            return tf.raw_ops.ImageProjectiveTransformV3(
                images=image[None],
                transforms=tf.stack([*source_x, *source_y, 0.0, 0.0])[None],
                output_shape=size,
                fill_value=0.0,
                interpolation="BILINEAR",
                fill_mode=mode,
            )[0]

        return tf.cond(self._signed() > 0, lambda: filled("NEAREST"), lambda: filled("REFLECT"))

    def _signed(self, *shape: int) -> tf.Tensor:
        return self._uniform(*shape) * tf.sign(self._uniform(*shape, low=-1.0))

    def _uniform(self, *shape: int, low: float = 0.5, high: float = 1.0) -> tf.Tensor:
        """By default the upper half of a tolerance, since smaller changes lie between the copy and its image."""
        return tf.random.stateless_uniform(shape, self._next_seed(), low, high)

    def _next_seed(self) -> tf.Tensor:
        self._draws += 1
        return self._seed + tf.constant([2 * self._draws, 0], tf.int64)
