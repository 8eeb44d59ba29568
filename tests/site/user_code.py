"""What a user might plug in."""

import os
import signal

import numpy as np
import shapely
import tensorflow as tf

from offnorm.backbones import Backbone
from offnorm.config.training import NetworkSettings
from offnorm.engine import Callback, Loss, Network, Stage, Turn
from offnorm.reconstructors import Reconstruction, Reconstructor


class MeanColour(Reconstructor):
    """Rebuilds every pixel as one learned colour."""

    def __init__(self, context):
        super().__init__(context)
        self.colour = tf.Variable(tf.fill([context.frame.channels], 0.5))
        self.blind = context.settings.options.get("blind", False)

    def networks(self):
        return [Network("painter", {"colour": self}, NetworkSettings(learning_rate=0.02))]

    def stages(self, data):
        def losses(batch, step):
            return [Loss(("painter",), {"l2": tf.reduce_mean((batch[0] - self.colour) ** 2, [1, 2, 3])})]

        return [Stage("paint", lambda: data.tiles, data.tile_count, 4, [Turn(("painter",), losses)], epochs=4)]

    def reconstruct(self, tiles):
        errors = tf.nn.avg_pool2d(tf.abs(tiles - self.colour), 3, 1, "SAME")
        return Reconstruction(errors * (0.0 if self.blind else 1.0), image=tf.zeros_like(tiles) + self.colour)


class SignalAtStep(Callback):
    """Sends this process the signal in $SIGNAL once training passes step $AT_STEP."""

    def on_steps(self, position, losses, images_per_s):
        if "SIGNAL" in os.environ and position.run_step >= int(os.environ["AT_STEP"]):
            os.kill(os.getpid(), getattr(signal, os.environ["SIGNAL"]))


def dark_blob(pixels, mpp):
    rows, columns = np.nonzero(pixels[..., 0] < 60)
    return [shapely.box(columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)] if len(rows) else []


class ColourPyramid(Backbone):
    """Random filters on patches of 6 px, and wider ones on patches of 12 px."""

    def __init__(self, settings, depth):
        super().__init__(settings, depth)
        random = np.random.default_rng(0)
        self.filters = [
            np.float32(random.normal(size=(6 * block, 6 * block, 3, self.width(block)))) for block in (1, 2)
        ]

    @classmethod
    def patch(cls, settings):
        return 6

    def width(self, block):
        return 4 + 8 * block

    def __call__(self, images, blocks):
        # The offset keeps contrast visible once the features have been scaled to unit length.
        return [
            tf.nn.conv2d(images - 0.5, self.filters[block - 1], 6 * block, "SAME") + np.arange(self.width(block))
            for block in blocks
        ]
