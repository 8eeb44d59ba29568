"""A LiteRT copy of a model for devices, and how well it agrees with the SavedModel."""

import itertools
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import tensorflow as tf

from offnorm.base import files, progress
from offnorm.base.errors import OffnormError
from offnorm.base.stored import Stored
from offnorm.images import decoding
from offnorm.runtime import reading
from offnorm.serving.model import Model

FILE = "model.tflite"
MOST_IMAGES = 200


class Agreement(Stored):
    FILE: ClassVar[str] = "agreement.json"

    model_id: str
    quantised: bool
    input_shape: list[int]
    megabytes: float
    images: int
    largest_score_difference: float
    mean_score_difference: float
    same_verdicts: int

    def describe(self) -> str:
        return (
            f"On {self.images} images, {self.same_verdicts} verdicts are the SavedModel's, and scores differ by "
            f"{self.mean_score_difference:.2g} on average and {self.largest_score_difference:.2g} at most."
        )


def export(model: Model, quantise: bool, paths: Sequence[str], out: str) -> Agreement:
    if model.card.frame.tiled:
        raise OffnormError("This model scores in tiles, which the LiteRT export cannot. Train with image.tiling=false.")
    function = model.graph.fixed_size
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], model.graph)
    if quantise:  # eight bits move the features so far that every image is flagged
        converter.optimizations, converter.target_spec.supported_types = [tf.lite.Optimize.DEFAULT], [tf.float16]
    converted = converter.convert()
    run = tf.lite.Interpreter(model_content=converted).get_signature_runner()
    shape = function.inputs[0].shape.as_list()
    differences, same, paths = [], 0, paths[:MOST_IMAGES]
    for found in itertools.filterfalse(lambda found: found.error, model.stream(paths)):
        assert found.path is not None and found.score is not None
        image = decoding.decode(tf.constant(reading.read(found.path).encoded()), model.card.frame.levels)
        outputs = run(image=tf.image.resize(image, shape[1:3], "bicubic", antialias=True)[None].numpy())
        differences.append(abs(float(outputs["score"][0]) - found.score))
        same += bool(outputs["is_anomaly"][0]) == found.is_anomaly
        progress.advance("comparing", len(differences), len(paths))
    if not differences:
        raise OffnormError("--check names no readable image. Name some, so that the two models can be compared.")
    agreement = Agreement(
        model_id=model.card.id,
        quantised=quantise,
        input_shape=shape,
        megabytes=round(len(converted) / 1e6, 1),
        images=len(differences),
        largest_score_difference=max(differences),
        mean_score_difference=float(np.mean(differences)),
        same_verdicts=same,
    )
    files.write(files.join(out, FILE), converted)
    agreement.save(out)
    return agreement
