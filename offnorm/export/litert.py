"""A LiteRT copy of a model for devices, and how well it agrees with the SavedModel."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from offnorm.base import files
from offnorm.base.errors import OffnormError
from offnorm.export.agreement import Agreement, pictures, references, require_no_misses, spread
from offnorm.export.saved_model import verdicts
from offnorm.export.saved_model.model import Model
from offnorm.images import geometry

FILE = "model.tflite"


def export(model: Model, quantise: bool, paths: Sequence[str], out: str) -> Agreement:
    """Writes `model.tflite` and `agreement.json` to `out`, after comparing both models on the images in `paths`."""
    if model.card.frame.tiled:
        raise OffnormError("This model scores in tiles, which the LiteRT export cannot. Train with image.tiling=false.")
    if model.card.frame.part:
        raise OffnormError(
            "This model finds its part in each image, which the LiteRT export cannot. Export it to ONNX."
        )
    function = _device_function(model)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], model.graph)
    if quantise:  # eight bits move the features so far that every image is flagged
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.target_spec.supported_types = [tf.float16]
    converted = converter.convert()
    run = tf.lite.Interpreter(model_content=converted).get_signature_runner()
    shape = function.inputs[0].shape.as_list()
    differences, flags, compared = [], [], references(model, spread(paths))
    for found, picture in zip(compared, pictures(compared, model.card), strict=True):
        image = geometry.decode(tf.constant(picture.encoded()), model.card.frame)
        outputs = run(image=geometry.resize(image, shape[1:3])[None].numpy())
        differences.append(abs(float(outputs["score"][0]) - found.score))
        flags.append(bool(outputs["is_anomaly"][0]))
    remedy = "Export it without --quantise." if quantise else "Serve the SavedModel."
    if not np.isfinite(differences).all():
        raise OffnormError(f"The LiteRT copy gives scores that are not numbers. {remedy}")
    require_no_misses(compared, flags, model.card.thresholds, remedy)
    agreement = Agreement(
        model_id=model.card.id,
        quantised=quantise,
        input_shape=shape,
        megabytes=round(len(converted) / 1e6, 1),
        images=len(differences),
        largest_score_difference=max(differences),
        mean_score_difference=float(np.mean(differences)),
        same_verdicts=sum(flag == found.is_anomaly for flag, found in zip(flags, compared, strict=True)),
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
