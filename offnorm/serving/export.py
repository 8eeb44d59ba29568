"""Exporter's work: one SavedModel with decoding, resizing, scoring and thresholds inside."""

import itertools
import uuid
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

import offnorm
from offnorm.base import files
from offnorm.base.errors import OffnormError
from offnorm.calibration import scoring
from offnorm.calibration.distribution import Distribution
from offnorm.data import records, splitting
from offnorm.engine import graphs
from offnorm.images import decoding, geometry
from offnorm.reconstructors.stored import Trained
from offnorm.runtime import properties, reading
from offnorm.runtime.card import EXTRA, Card
from offnorm.runtime.thresholds import Thresholds, p_value

DRIFT_IMAGES = 256
_SOURCES = {"reconstruction": "image", "latent": "latent", "error": "errors"}


class Detector:
    """The thresholds are variables, so that a model can be recalibrated without its parts."""

    def __init__(
        self, trained: Trained, distribution: Distribution, thresholds: Thresholds, outputs: Sequence[str]
    ) -> None:
        available = trained.graph.reconstruct.structured_outputs
        for name in outputs:
            if _SOURCES.get(name, "errors") not in available or (
                name == "samples" and not trained.description.latent_size
            ):
                raise OffnormError(f"export.outputs: this reconstructor gives no {name}. Remove it from the list.")
        self._trained, self._distribution, self._outputs = trained, distribution, outputs
        self.variables = {
            "image_threshold": tf.Variable(thresholds.image, trainable=False),
            "pixel_threshold": tf.Variable(thresholds.pixel, trainable=False),
            "calibration_scores": tf.Variable(thresholds.scores, trainable=False, shape=[None]),
        }

    def signatures(self) -> dict[str, object]:
        levels, description = self._trained.frame.levels, self._trained.description
        image = tf.function(self._one, autograph=False).get_concrete_function(tf.TensorSpec([None, None, 3]))

        def signature(decode: Callable[[tf.Tensor], tf.Tensor], spec: tf.TensorSpec) -> object:
            def run(batch: tf.Tensor) -> scoring.Named:
                return self.verdicts(graphs.for_each(lambda one: image(decode(one)), batch))

            return tf.function(run, autograph=False).get_concrete_function(spec)

        found = {
            "serving_default": signature(
                lambda data: decoding.decode(data, levels), tf.TensorSpec([None], tf.string, "image_bytes")
            ),
            "pixels": signature(decoding.to_rgb, tf.TensorSpec([None, None, None, None], tf.uint8, "pixels")),
        }
        if "samples" in self._outputs:
            generate = tf.function(lambda latent: {"samples": self._trained.graph.generate(latent)}, autograph=False)
            found["samples"] = generate.get_concrete_function(
                tf.TensorSpec([None, description.latent_size], name="latent")
            )
        return found

    def fixed_size(self) -> object:
        """One image that is already resized, in static shapes and without decoders: what LiteRT can convert."""
        frame = self._trained.frame
        size = scoring.typical_size(frame) if frame.flexible and not frame.tiled else (frame.tile, frame.tile)

        def run(image: tf.Tensor) -> scoring.Named:
            judged = scoring.score_tile(self._trained, self._distribution, geometry.recolour(image[0], frame))
            return self.verdicts({name: value[None] for name, value in judged.items()})

        return tf.function(run, autograph=False).get_concrete_function(tf.TensorSpec([1, *size, 3], name="image"))

    def verdicts(self, found: scoring.Named) -> scoring.Named:
        known, score = self.variables["calibration_scores"], found["score"]
        as_large = tf.reduce_sum(tf.cast(known[None] >= score[:, None], tf.float32), 1)
        result = found | {
            "p_value": p_value(as_large, tf.cast(tf.size(known), tf.float32)),
            "is_anomaly": ~(score <= self.variables["image_threshold"]),  # so that NaN never passes as normal
        }
        if "pixel_flags" in self._outputs:
            flags = found["anomaly_map"] > self.variables["pixel_threshold"]
            count = tf.math.count_nonzero(flags, [1, 2])
            share = tf.cast(count, tf.float32) / float(np.prod(self._trained.frame.map_size))
            result |= {"pixel_flags": flags, "flagged_pixels": count, "flagged_share": share}
        return result

    def _one(self, image: tf.Tensor) -> scoring.Named:
        frame = self._trained.frame
        found = scoring.score(self._trained, self._distribution, image)
        result = {name: found[name] for name in ("score", "anomaly_map")}
        size = scoring.typical_size(frame)
        sizes = {"reconstruction": size, "error": [side // frame.stride for side in size]}
        for name in _SOURCES.keys() & set(self._outputs):
            value = found[_SOURCES[name]]
            result[name] = tf.image.resize(value, sizes[name]) if name in sizes else value
        return result


def export(
    reconstructor: str, distribution: str, thresholds: str, examples: records.Examples, outputs: Sequence[str], out: str
) -> Card:
    trained, chosen = Trained(reconstructor), Thresholds.load(thresholds)
    detector = Detector(trained, Distribution.load(distribution), chosen, outputs)
    signatures = detector.signatures()
    graphs.save(out, signatures | {"fixed_size": detector.fixed_size()}, signatures, **detector.variables)
    sample = list(itertools.islice(examples.values(splitting.RECONSTRUCTION), 0, DRIFT_IMAGES))
    card = Card(
        id=uuid.uuid4().hex,
        offnorm_version=offnorm.__version__,
        kind=trained.description.kind,
        frame=trained.frame,
        thresholds=chosen,
        outputs=list(outputs),
        properties={name: [float(values[name]) for values in sample] for name in properties.WORDS},
    )
    write_extras(card, out)
    return card


def write_extras(card: Card, folder: str) -> None:
    """The card, and a request with which TensorFlow Serving warms the model up before it takes traffic."""
    from tensorflow_serving.apis import prediction_log_pb2

    card.save(folder)
    height, width = card.frame.map_size
    ramp = reading.from_array((np.indices((height, width)).sum(0) % 256).astype(np.uint8))
    log = prediction_log_pb2.PredictionLog()
    log.predict_log.request.model_spec.signature_name = "serving_default"
    log.predict_log.request.inputs["image_bytes"].CopyFrom(tf.make_tensor_proto([ramp.encoded()]))
    with tf.io.TFRecordWriter(files.join(folder, EXTRA, "tf_serving_warmup_requests")) as writer:
        writer.write(log.SerializeToString())
