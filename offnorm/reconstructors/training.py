"""ReconstructionTrainer's work: fix the frame, run the engine, and store the result."""

import math
import tempfile
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from offnorm.base import files, plugins, progress, text
from offnorm.base.errors import OffnormError
from offnorm.config.by_component import TrainerSettings
from offnorm.data import part_picture, records, splitting
from offnorm.engine import Callback, Position, graphs, logs, replicas
from offnorm.engine.loop import Job, Trainer
from offnorm.images import confining, falloff, geometry, light, stain, studying
from offnorm.reconstructors import checkpoint_key, known_errors, stored
from offnorm.reconstructors.base import Context, Reconstructor
from offnorm.reconstructors.training_data import TrainingData
from offnorm.runtime.images import masks
from offnorm.runtime.model.frame import TILING_PIXELS, Frame, Roi, Stain, Tolerance

BUILT_IN = {
    "codebook": "offnorm.reconstructors.codebook.reconstructor:Codebook",
    "decoder": "offnorm.reconstructors.decoder:Decoder",
    "gan": "offnorm.reconstructors.gan.reconstructor:Gan",
}
STAIN_IMAGES = 200
LIGHT_IMAGES = 100
ROI_IMAGES = 8
SHOWN_SUSPECTS = 12


def reconstructor_class(kind: str) -> type[Reconstructor]:
    """The class that `reconstructor.kind` names."""
    return plugins.import_subclass(BUILT_IN.get(kind, kind), Reconstructor, "reconstructor.kind")


def fit_frame(examples: records.Examples, settings: TrainerSettings, kind: type[Reconstructor]) -> Frame:
    """How this data's images are brought to that kind of reconstructor. A size still on `auto` is the smallest."""
    summary, image = examples.summary, settings.image
    pixels = math.prod(summary.inspected)
    stride = kind.stride_for(settings.reconstructor)
    size = settings.choose.sizes_for(stride)[0] if image.size == "auto" else image.size
    if size % stride:
        raise OffnormError(f"image.size must be a multiple of {stride}, such as {max(2, size // stride) * stride}.")
    tiled = pixels > TILING_PIXELS if image.tiling == "auto" else image.tiling
    frame = Frame(
        tile=size,
        stride=stride,
        flexible=kind.flexible,
        area=max(size**2, round(pixels / image.reduction**2) if tiled else 0),
        typical=summary.inspected,
        levels=summary.levels,
        mpp=summary.mpp or image.mpp,
        tolerance=Tolerance(**settings.tolerance.model_dump()),
        part=summary.part,
        roi=studying.region_of(summary.part) if summary.part else None,
    )
    if image.roi:
        frame.roi = _fit_roi(image.roi, examples, frame)
    if image.stain_normalisation:
        measure = tf.function(lambda data: stain.measure(geometry.load(data, frame)), autograph=False)
        found = [
            measure(record[records.IMAGE]) for record in examples.dataset(splitting.RECONSTRUCTION).take(STAIN_IMAGES)
        ]
        mean, deviation = np.median(found, 0).tolist()
        frame = frame.model_copy(update={"stain": Stain(mean=mean, deviation=deviation)})
    elif (frame.tolerance.light or frame.tolerance.colour) and not summary.levels.measured:
        sample = examples.dataset(splitting.RECONSTRUCTION).take(LIGHT_IMAGES)
        if frame.tolerance.light:
            levels = geometry.falloff_levels((record[records.IMAGE] for record in sample), frame)
            frame.falloff = falloff.fit(levels, frame.tolerance.light, frame.roi)
        levels = geometry.light_levels((record[records.IMAGE] for record in sample), frame)
        frame = frame.model_copy(update={"light": light.fit(levels, frame.tolerance.light, frame.tolerance.colour)})
    return frame.model_copy(update={"channels": 1 if summary.grey and not kind.needs_colour else 3})


def _fit_roi(path: str, examples: records.Examples, frame: Frame) -> Roi:
    mask = masks.read_region(path, "image.roi", frame.typical)
    sample = examples.dataset(splitting.RECONSTRUCTION).take(ROI_IMAGES)
    return confining.fit(mask, (geometry.decode(record[records.IMAGE], frame).numpy() for record in sample), frame)


def train(examples: records.Examples, settings: TrainerSettings, checkpoints: str, code: str, out: str) -> None:
    """Train a reconstructor, and store it in `out`.

    `checkpoints` outlives this execution, so that the same data and settings resume where they were.
    `code` is any further text on which the training depends, such as `checkpoint_key.fingerprint`.
    """
    kind = reconstructor_class(settings.reconstructor.kind)
    if kind.one_pass:
        graphs.favour_many_images()
    strategy = replicas.create_strategy(settings.training)  # before any other op, as multi-worker training demands
    worker = replicas.worker_name(strategy)
    summary, frame = examples.summary, fit_frame(examples, settings, kind)
    context = Context(
        settings.reconstructor,
        frame,
        settings.seed,
        summary.counts[splitting.RECONSTRUCTION],
        tuple(summary.classes),
        examples.confirmed(splitting.RECONSTRUCTION),
    )
    folder = checkpoint_key.training_folder(checkpoints, summary.digest, settings, kind, code, worker)
    with strategy.scope():
        reconstructor = kind(context)

    def export(target: str, suspects: tuple[str, ...] = ()) -> None:
        plain = reconstructor
        if settings.training.strategy != "single":  # an export must not depend on the devices that trained it
            plain = kind(context)
            for copy, variable in zip(plain.variables, reconstructor.variables, strict=True):
                copy.assign(variable.numpy())
        description = stored.Description(
            kind=settings.reconstructor.kind,
            frame=frame,
            distance=kind.distance,
            folds=reconstructor.folds,
            grouping=reconstructor.grouping,
            latent_size=reconstructor.latent_size,
            diffuse_parts=list(reconstructor.diffuse_parts),
            terms=list(reconstructor.terms),
            suspects=list(suspects),
        )
        if not worker:
            stored.save(plain, description, target)

    networks = reconstructor.networks()
    callbacks = [
        plugins.import_subclass(path, Callback, "training.callbacks")() for path in settings.training.callbacks
    ]
    if networks:
        callbacks.append(_Exports(settings.training.log.export_each, files.join(folder, "exports"), export))
    with tempfile.TemporaryDirectory(prefix="offnorm-") as scratch:
        stages = reconstructor.stages(TrainingData(examples, frame, scratch))
        Trainer(
            Job(reconstructor.learned(), networks, stages, settings.training, settings.seed, folder, callbacks),
            strategy,
        ).train()
        suspects = reconstructor.finish()
        if errors := reconstructor.cross_fitted_errors():
            known_errors.save(errors, out)
    _tell_of_groups(reconstructor, examples)
    export(out, _name_suspects(examples, suspects, out))
    if frame.part and not worker:  # for the report
        files.copy(files.join(examples.folder, part_picture.FILE), files.join(out, part_picture.FILE))
    if not networks:
        files.remove(folder)
    elif not worker:
        for name in (logs.LOG_FILE, logs.SAMPLES, "parameters.txt"):
            if files.exists(files.join(folder, name)):
                files.copy(files.join(folder, name), files.join(out, name))
        progress.say(f"Checkpoints and training logs are in {files.absolute(folder)}.")


def _tell_of_groups(reconstructor: Reconstructor, examples: records.Examples) -> None:
    grouping = reconstructor.grouping
    if not grouping or not grouping.found:
        return
    groups = f"{len(grouping.groups):,} training images fall into {len(set(grouping.groups)):,} groups"
    if not reconstructor.folds:
        raise OffnormError(
            f"The {groups} of {grouping.found}, so the false-alarm rate would not hold for new ones. Name the groups "
            "with data.group_pattern or in a manifest, or set reconstructor.codebook.folds=10."
        )
    progress.say(
        f"The {groups} of {grouping.found}. The threshold is set for new groups. If these are products, name them "
        "with data.product_pattern or in a manifest, or it will be too high."
    )
    if examples.count(splitting.HOLDOUT):
        progress.say("The good images that were kept for testing are of the same groups, so they flatter the model.")


def _name_suspects(examples: records.Examples, positions: list[int], out: str) -> tuple[str, ...]:
    """Also copies the worst of them to `out`, for the report."""
    if not positions:
        return ()
    paths = []
    for position, record in enumerate(examples.dataset(splitting.RECONSTRUCTION)):
        paths.append(record["path"].numpy().decode())
        if position in positions[:SHOWN_SUSPECTS]:
            files.write(stored.suspect_file(out, positions.index(position)), record[records.IMAGE].numpy())
    names = [paths[position] for position in positions]
    progress.warn(
        f"{text.count(len(names), 'training image')} may not be normal, and will not be learned: {text.some(names)}. "
        "The report lists them; remove any that are defective."
    )
    return tuple(names)


class _Exports(Callback):
    def __init__(self, when: str, folder: str, export: Callable[[str], None]) -> None:
        self._when, self._folder, self._export = when, folder, export

    def on_epoch_end(self, position: Position) -> None:
        if self._when == "epoch":
            self._export(files.join(self._folder, f"{position.stage}-epoch-{position.epoch}"))

    def on_stage_end(self, position: Position) -> None:
        if self._when != "never":
            self._export(files.join(self._folder, position.stage))
