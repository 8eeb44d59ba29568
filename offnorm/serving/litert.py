"""A LiteRT copy of a model for devices, and how well it agrees with the SavedModel."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from offnorm.base import files, progress
from offnorm.base.errors import OffnormError
from offnorm.base.stored import Stored
from offnorm.images import geometry
from offnorm.runtime import reading
from offnorm.serving import verdicts
from offnorm.serving.model import Model

FILE = "model.tflite"
MOST_IMAGES = 200


class Agreement(Stored):
    """How closely the LiteRT copy follows the SavedModel on the images that were checked."""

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
    """Writes `model.tflite` and `agreement.json` to `out`, after comparing both models on the images in `paths`."""
    if model.card.frame.tiled:
        raise OffnormError("This model scores in tiles, which the LiteRT export cannot. Train with image.tiling=false.")
    function = _device_function(model)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], model.graph)
    if quantise:  # eight bits move the features so far that every image is flagged
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.target_spec.supported_types = [tf.float16]
    converted = converter.convert()
    run = tf.lite.Interpreter(model_content=converted).get_signature_runner()
    shape = function.inputs[0].shape.as_list()
    differences, same, paths = [], 0, paths[:MOST_IMAGES]
    for found in model.stream(paths):
        if found.error:
            progress.warn(f"Skipped {found.path}: {found.error}.")
            continue
        assert found.path is not None and found.score is not None
        image = geometry.decode(tf.constant(reading.read(found.path).encoded()), model.card.frame)
        outputs = run(image=geometry.resize(image, shape[1:3])[None].numpy())
        differences.append(abs(float(outputs["score"][0]) - found.score))
        same += bool(outputs["is_anomaly"][0]) == found.is_anomaly
        progress.advance("comparing", len(differences), len(paths))
    if not np.isfinite(differences).all():
        remedy = "Export it without --quantise." if quantise else "Serve the SavedModel."
        raise OffnormError(f"The LiteRT copy gives scores that are not numbers. {remedy}")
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


def _device_function(model: Model) -> Any:
    """The graph's `fixed_size`, which takes floats from the application, and so has to check them."""
    fixed_size = model.graph.fixed_size

    def run(image: tf.Tensor) -> verdicts.Named:
        outputs = fixed_size(image)
        score = verdicts.void_unless(verdicts.all_numbers(image), outputs["score"])
        return verdicts.decide_again(outputs | {"score": score}, model.graph)

    spec = tf.TensorSpec(fixed_size.inputs[0].shape, name="image")
    return tf.function(run, autograph=False).get_concrete_function(spec)
