"""What a user might plug in."""

import os
import signal

import numpy as np
import shapely
import tensorflow as tf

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
