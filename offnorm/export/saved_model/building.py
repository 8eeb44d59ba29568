"""Exporter's work: one SavedModel with decoding, resizing, scoring and thresholds inside."""

import dataclasses
import datetime
import functools
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np
import tensorflow as tf

import offnorm
from offnorm.base import files
from offnorm.base.errors import OffnormError
from offnorm.calibration import judged, observed
from offnorm.calibration.calibrating import Positions
from offnorm.calibration.products import Recogniser
from offnorm.data import records, splitting
from offnorm.engine import graphs
from offnorm.export.saved_model import following, verdicts
from offnorm.export.saved_model.model import Model
from offnorm.export.saved_model.parts import Parts
from offnorm.export.saved_model.verdicts import PRODUCT, Named
from offnorm.images import decoding, geometry
from offnorm.reconstructors.descriptors import DESCRIPTORS, SUMMARY
from offnorm.reconstructors.stored import Trained
from offnorm.runtime.images import properties, reading
from offnorm.runtime.model.card import DRIFT_IMAGES, EXTRA, PARTS, Card
from offnorm.runtime.model.intake import Intake
from offnorm.runtime.model.regions import names_output
from offnorm.runtime.model.thresholds import Thresholds
from offnorm.scoring import image_graph
from offnorm.scoring.distribution import Distribution
from offnorm.scoring.lesson import Lesson

# Each optional output, and what the reconstructor calls it.
_SOURCES = {"reconstruction": "image", "latent": "latent", "error": "errors"}
_MADE_FROM = (splitting.RECONSTRUCTION, splitting.ERROR_DISTRIBUTION, splitting.THRESHOLD)
_IMAGE_BYTES = tf.TensorSpec([None], tf.string, "image_bytes")
_PIXELS = tf.TensorSpec([None, None, None, None], tf.uint8, "pixels")


def _traced(function: Callable[..., Any], spec: tf.TensorSpec) -> Any:
    return tf.function(function, autograph=False).get_concrete_function(spec)


def _variable(values: np.ndarray) -> tf.Variable:
    """Of any length, since recalibration may bring more images."""
    return tf.Variable(values, trainable=False, shape=[None] * values.ndim)


class Detector:
    """Builds the SavedModel's functions. The thresholds are variables, so that recalibration needs no other part."""

    def __init__(
        self,
        trained: Trained,
        distribution: Distribution,
        thresholds: Thresholds,
        outputs: Sequence[str],
        recogniser: Recogniser | None = None,
        good_properties: Mapping[str, Sequence[float]] | None = None,
    ) -> None:
        available = trained.graph.reconstruct.structured_outputs
        for name in outputs:
            offered = (
                trained.description.latent_size if name == "samples" else _SOURCES.get(name, "errors") in available
            )
            if not offered:
                raise OffnormError(f"export.outputs: this reconstructor gives no {name}. Remove it from the list.")
        self._trained, self._distribution, self._outputs = trained, distribution, outputs
        self._recogniser, self._products = recogniser, list(thresholds.products)
        self.names = {"reason": distribution.reasons} | distribution.lesson.names  # as on the card
        self._intake = Intake(trained.frame, good_properties or {})
        # By the names that they have in the SavedModel.
        self.variables = {name: _variable(values) for name, values in verdicts.tables(thresholds).items()}
        vars(self).update(self.variables)

    def functions(self) -> tuple[dict[str, object], dict[str, object]]:
        """The concrete functions by name: the signatures, which a server offers, and those for offnorm's own use."""
        frame, intake = self._trained.frame, self._intake
        whole = frame.model_copy(update={"part": None, "roi": None}) if frame.part else frame
        decode = functools.partial(geometry.decode, frame=whole, most_pixels=geometry.LARGE_PIXELS)
        score_image = _traced(self._score_image, tf.TensorSpec([None, None, 3]))

        def inspect(image: tf.Tensor, is_deep: tf.Tensor) -> Named:
            return score_image(image) | {verdicts.FOREIGN: verdicts.foreign(intake, image, is_deep)}

        def of_file(data: tf.Tensor) -> Named:
            if frame.part:
                return following.of_file(score_image, intake, data)
            return inspect(decode(data), decoding.is_deep(data))

        def of_pixels(pixels: tf.Tensor) -> Named:
            if frame.part:
                return following.of_pixels(score_image, intake, pixels)
            return inspect(decoding.to_rgb(pixels), tf.constant(False))

        score_files = _traced(lambda batch: graphs.for_each(of_file, batch), _IMAGE_BYTES)
        score_any_files = _traced(lambda batch: _past_bad_files(score_files, decode, batch), _IMAGE_BYTES)

        def served(found: Named) -> Named:
            outputs = self.verdicts({name: value for name, value in found.items() if name not in DESCRIPTORS})
            if self._products:  # UNKNOWN comes just before the first
                outputs["product"] = tf.gather(["", *self._products], outputs[PRODUCT] + 1)
            return outputs

        def without_map(batch: tf.Tensor) -> Named:
            return {name: value for name, value in served(score_any_files(batch)).items() if value.shape.rank == 1}

        signatures = {
            "serving_default": _traced(lambda batch: served(score_any_files(batch)), _IMAGE_BYTES),
            "scores": _traced(without_map, _IMAGE_BYTES),
            "strict": _traced(lambda batch: served(score_files(batch)), _IMAGE_BYTES),
            "pixels": _traced(lambda batch: served(graphs.for_each(of_pixels, batch)), _PIXELS),
        }
        if "samples" in self._outputs:
            latents = tf.TensorSpec([None, self._trained.description.latent_size], name="latent")
            signatures["samples"] = _traced(lambda latent: {"samples": self._trained.graph.generate(latent)}, latents)
        return signatures, {
            # Like `strict`, with the descriptors by which images are compared.
            "described": _traced(lambda batch: self.verdicts(score_files(batch)), _IMAGE_BYTES),
            "score_image": score_image,
            "fixed_size": self._fixed_size(),
            "reconstruct": self._trained.graph.reconstruct,
        }

    def _fixed_size(self) -> object:
        """One image that is already resized, in static shapes and without decoders: what LiteRT can convert."""
        frame = self._trained.frame
        size = image_graph.typical_size(frame) if frame.flexible and not frame.tiled else (frame.tile, frame.tile)

        def run(image: tf.Tensor) -> Named:
            found = image_graph.score_tile(self._trained, self._distribution, geometry.recolour(image[0], frame))
            return self.verdicts({name: value[None] for name, value in self._judgement(found).items()})

        return _traced(run, tf.TensorSpec([1, *size, 3], name="image"))

    def verdicts(self, found: Named) -> Named:
        """Adds p-values and flags to `score` [batch] and `anomaly_map` [batch, height, width]."""
        return verdicts.decide(found, self, "pixel_flags" in self._outputs)

    def _judgement(self, found: Named) -> Named:
        """Of one image's results, those that its verdict needs."""
        product = {PRODUCT: self._recogniser(found[SUMMARY])} if self._recogniser else {}
        named = {output: found[output] for output in map(names_output, self.names)}
        return {"score": found["score"], "anomaly_map": found["anomaly_map"]} | named | product

    def _score_image(self, image: tf.Tensor) -> Named:
        """RGB [height, width, 3] -> its score, its map and the optional outputs, each of one size for all images."""
        frame = self._trained.frame
        found = image_graph.score(self._trained, self._distribution, image)
        # A maximum or a top share can pass over NaN, and leave a score that looks sound.
        sound = verdicts.all_numbers(found["errors"][None])[0]
        result = self._judgement(found) | {"score": tf.where(sound, found["score"], np.nan)}
        result |= {name: found[name] for name in DESCRIPTORS if name in found}
        size = image_graph.typical_size(frame)
        sizes = {"reconstruction": size, "error": [side // frame.stride for side in size]}
        for name in _SOURCES.keys() & set(self._outputs):
            value = found[_SOURCES[name]]
            result[name] = tf.image.resize(value, sizes[name]) if name in sizes else value
        return result


def _past_bad_files(score_files: Any, decode: Any, batch: tf.Tensor) -> Named:
    """Like `score_files`, but a file that cannot be decoded gets NaN where it would fail the whole batch."""
    positions = tf.range(tf.size(batch))

    @tf.autograph.experimental.do_not_convert
    def mark(position: tf.Tensor, data: tf.Tensor) -> tf.Tensor:
        return (positions == position) & (tf.size(decode(data)) > 0)

    # A dataset is the only place where a graph can catch an error.
    marks = tf.data.Dataset.from_tensor_slices((positions, batch)).map(mark, graphs.IMAGES_AT_ONCE).ignore_errors()
    either = tf.autograph.experimental.do_not_convert(lambda marked, new: marked | new)
    readable = marks.reduce(tf.zeros_like(positions, tf.bool), either)
    stand_in = reading.encode_png(np.zeros((1, 1), np.uint8))
    found = score_files(tf.where(readable, batch, stand_in))
    return {name: verdicts.void_unless(readable, values) for name, values in found.items()}


def export(
    reconstructor: str,
    distribution: str,
    thresholds: str,
    examples: records.Examples,
    outputs: Sequence[str],
    out: str,
    learnable: bool = True,
) -> Card:
    """Joins the parts in the first three folders into the SavedModel `out`. `examples` holds DataPrep's properties."""
    trained_on = [values for split in _MADE_FROM for values in examples.values(split)]
    reference = {name: [float(values[name]) for values in trained_on[:DRIFT_IMAGES]] for name in properties.WORDS}
    parts = Parts(
        Trained(reconstructor),
        dataclasses.replace(Distribution.load(distribution), lesson=Lesson.load(thresholds)),
        Thresholds.load(thresholds),
        outputs,
        Recogniser.load(thresholds),
        reference | (Positions.load(thresholds).values if Positions.is_in(thresholds) else {}),
        [cast(bytes, values["digest"]).decode() for values in trained_on],
        observed.load_record(thresholds),
        judged.load(thresholds),
    )
    return export_parts(parts if learnable else parts.unlearnable(), out)


def export_parts(parts: Parts, out: str) -> Card:
    """Writes the SavedModel `out`, from which `Parts.of` gives these parts back."""
    trained = parts.trained
    detector = Detector(
        trained, parts.distribution, parts.thresholds, parts.outputs, parts.recogniser, parts.properties
    )
    (signatures, others), model_id = detector.functions(), uuid.uuid4().hex
    variables = detector.variables | {"model_id": tf.Variable(model_id, trainable=False)}
    graphs.save(out, signatures | others, signatures, adaptable=trained.adaptable, **variables)
    card = Card(
        id=model_id,
        made=_now(),
        offnorm_version=offnorm.__version__,
        kind=trained.description.kind,
        frame=trained.frame,
        thresholds=parts.thresholds,
        outputs=list(parts.outputs),
        properties=parts.properties,
        names=detector.names,
    )
    parts.save(out)
    write_extras(card, out)
    return card


def export_recalibrated(
    model: Model, thresholds: Thresholds, properties: dict[str, list[float]], record: observed.Record | None, out: str
) -> Card:
    """Writes a copy with another calibration. It keeps the graph and builds none, so no score can change."""
    changed = {"id": uuid.uuid4().hex, "made": _now(), "thresholds": thresholds, "properties": properties}
    card = model.card.model_copy(update=changed)
    copy = Model(model.folder)  # since its variables change
    for name, values in (verdicts.tables(thresholds) | {"model_id": card.id}).items():
        getattr(copy.graph, name).assign(values)
    with files.uploading(out) as local:
        tf.saved_model.save(copy.graph, local, copy.signatures)
        write_extras(card, local)
        old_parts, new_parts = files.join(model.folder, PARTS), files.join(local, PARTS)
        if files.exists(old_parts):
            files.copy(old_parts, new_parts)
        if observed.load_record(old_parts):  # which an unlearnable model must stay without
            observed.save_record(record, new_parts)
    return card


def _now() -> str:
    return datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds")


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
