"""A small GAN's gradients and batch-norm moments. Run as a script, it is one of several workers."""

import sys
import tempfile
import types

import numpy as np
import tensorflow as tf

from offnorm.engine import feeding, replicas
from offnorm.engine.loop import Job, Trainer
from offnorm.pipeline import load_config
from offnorm.reconstructors import Context
from offnorm.reconstructors.gan.reconstructor import Gan
from offnorm.runtime.model.frame import Frame

TINY = ["image.size=8", "reconstructor.gan={filters: [6, 4], latent: 5, batch_size: 8, epochs: 1}"]
EVERYTHING = (
    "reconstructor.gan={norm: batch, second_encoder: true, latent_noise: 0.1, fake_noise: 0.1, mask: {fill: shuffle},"
    " batch_norm: {conditional: true}, losses: {penalty_every: 1, latent: {l2: 1}}, critic: {l2_penalty: 0.001}}"
)


def build(settings, folder, strategy=None, preset="gan"):
    config = load_config(preset, None, [*TINY, *settings])
    side, strategy = config.image.size, strategy or tf.distribute.get_strategy()
    tiles = tf.data.Dataset.from_tensor_slices(
        (np.random.default_rng(0).random((16, side, side, 3), np.float32), np.arange(16, dtype=np.int32) % 2)
    )
    data = types.SimpleNamespace(tiles=tiles, validation=tiles, tile_count=16, cached=lambda name, dataset: dataset)
    frame = Frame(tile=side, stride=1, flexible=False, area=side**2, typical=(side, side))
    with strategy.scope():
        gan = Gan(Context(config.reconstructor, frame, classes=("a", "b")))
    job = Job(gan.learned(), gan.networks(), gan.stages(data), config.training, 0, str(folder))
    return gan, job, Trainer(job, strategy)


def probe(strategy):
    with tempfile.TemporaryDirectory() as folder:
        gan, job, trainer = build([EVERYTHING], folder, strategy)
        batches = feeding.batches(job.stages[2], 0, 0, strategy)
        gradients = trainer.stepper(2).gradients(next(batches))
        found = {
            name: np.concatenate([np.ravel(part) for part in parts if part is not None])
            for name, parts in gradients.items()
        }
        norm = gan.nets.up.base.batch_norm
        found["moments"] = np.concatenate([norm.mean.numpy(), norm.variance.numpy()])
        return found | {"losses": np.array(list(trainer.stepper(2).run(batches, 1).values()))}


if __name__ == "__main__":
    np.savez(
        sys.argv[1],
        **probe(replicas.create_strategy(load_config("gan", None, ["training.strategy=multi_worker"]).training)),
    )
