"""Chooser's work: settle what the settings leave on `auto`, from a few images of the `reconstruction` split."""

import functools

import numpy as np
import tensorflow as tf

from offnorm.backbones.features import Features
from offnorm.base import progress
from offnorm.choosing import scales, symmetry, trial
from offnorm.config.by_component import TrainerSettings
from offnorm.config.tolerance import NO_TOLERANCE
from offnorm.data import records, splitting
from offnorm.engine import graphs
from offnorm.images import geometry, poses
from offnorm.reconstructors import training
from offnorm.reconstructors.choices import ANY_POSE_WEIGHT, UPRIGHT_WEIGHT, Choices, Scale, Trial

REFERENCES, PROBES = 20, 12


def choose(examples: records.Examples, settings: TrainerSettings) -> Choices:
    """Tells the user each choice and its reason."""
    choices = Choices()
    if not settings.reconstructor.can_choose:
        return choices
    graphs.favour_many_images()
    bench = _Bench(examples, settings)
    if settings.image.size == "auto":
        _choose_scale(bench, choices)
    if settings.reconstructor.codebook.poses == "auto":
        _choose_poses(bench, choices)
    for reason in choices.reasons:
        progress.say(reason)
    return choices


class _Bench:
    """The images and the trial models that the choices share. Nothing is built before it is needed."""

    def __init__(self, examples: records.Examples, settings: TrainerSettings) -> None:
        self.examples, self.settings = examples, settings
        self._kind = training.reconstructor_class(settings.reconstructor.kind)
        stride = self._kind.stride_for(settings.reconstructor)
        self.scales = scales.candidates(settings, examples.summary.inspected, stride)
        self._models: dict[str, trial.TrialModel] = {}
        taken = examples.dataset(splitting.RECONSTRUCTION).take(REFERENCES + PROBES)
        files = [record[records.IMAGE] for record in taken]
        frame = training.fit_frame(examples, self._at(self.scales[-1]), self._kind)

        def pixels(data: tf.Tensor) -> np.ndarray:
            return np.asarray(geometry.decode(data, frame))

        self.zoom = frame.cut_scale
        images = [functools.partial(pixels, data) for data in files]
        probes = max(1, len(images) * PROBES // (REFERENCES + PROBES))
        self.probes, self._references = images[:probes], images[probes:] or images

    def model(self, scale: Scale) -> trial.TrialModel:
        if scale.describe() not in self._models:
            frame = training.fit_frame(self.examples, self._at(scale), self._kind)
            random = np.random.default_rng(self.settings.seed)
            self._models[scale.describe()] = trial.TrialModel(self._backend, frame, self._references, random)
        return self._models[scale.describe()]

    @functools.cached_property
    def _backend(self) -> trial.Backend:
        chosen = self.settings.reconstructor
        return trial.Backend(Features(chosen.backbone, chosen.codebook.views), chosen.codebook)

    def _at(self, scale: Scale) -> TrainerSettings:
        return Choices(scale=scale).applied_to(self.settings.model_copy(update={"tolerance": NO_TOLERANCE}))


def _choose_scale(bench: _Bench, choices: Choices) -> None:
    wishes, typical = bench.settings.choose, bench.examples.summary.inspected
    part = bench.examples.summary.part
    side = part.span if part else scales.side_of(typical)  # a part's span is the image that a fixture would give
    width = wishes.smallest_defect or max(2.0, scales.DEFECT_SHARE * side)

    def run(scale: Scale) -> Trial:
        return scales.try_scale(scale, bench.model(scale), bench.probes, width * bench.zoom, bench.settings.seed)

    if len(bench.scales) == 1 and not wishes.seconds:
        (choices.scale,) = bench.scales
        why = f"no other is on offer for images of {typical[1]} x {typical[0]} px"
    else:
        choices.scale, choices.trials, why = scales.pick(bench.scales, run, width, wishes)
    choices.reasons.append(f"Size: {choices.scale.describe()}, since {why}.")


def _choose_poses(bench: _Bench, choices: Choices) -> None:
    choices.poses = symmetry.normal_poses(symmetry.rises(bench.model(bench.scales[0]), bench.probes))
    any_pose = len(choices.poses) == len(poses.POSES) - 1
    choices.diffuse_weight = ANY_POSE_WEIGHT if any_pose else UPRIGHT_WEIGHT
    if any_pose:
        found = "good images still look normal however they are turned or mirrored, so the whole image counts in full"
    elif choices.poses:
        found = f"good images still look normal in the poses {', '.join(sorted(choices.poses))}, and in no other"
    else:
        found = "upright alone, since good images look unusual when they are turned or mirrored"
    choices.reasons.append(f"Poses: {found}.")
