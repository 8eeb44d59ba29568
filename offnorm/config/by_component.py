"""The part of the configuration that each component sees. What it does not see cannot make it rerun."""

import math

from offnorm.base import trees
from offnorm.config import Config
from offnorm.config.base import Section
from offnorm.config.choosing import ChooseSettings
from offnorm.config.data import CheckSettings, DataSettings, SplitSettings
from offnorm.config.image import ImageSettings
from offnorm.config.part import PartSettings
from offnorm.config.reconstructors import CodebookSettings, ReconstructorSettings
from offnorm.config.scoring import DistributionSettings, ExportSettings, ThresholdSettings
from offnorm.config.tolerance import ToleranceSettings
from offnorm.config.training import TrainingSettings


class PrepSettings(Section):
    data: DataSettings = DataSettings()
    split: SplitSettings = SplitSettings()
    part: PartSettings = PartSettings()
    seed: int = 0
    supervised: bool = False
    cross_fitted: bool = False

    @classmethod
    def for_training(cls, config: Config, images: int | None = None) -> "PrepSettings":
        """Given the number of images, a lower rate changes nothing unless it can enlarge the threshold split."""
        split, cross_fitted = config.split, config.reconstructor.cross_fits
        most = split.max_threshold
        if images is None or images * split.shares(cross_fitted).threshold > most:
            most = calibration_images(config)
        split = split.model_copy(update={"max_threshold": most, "labelled": SplitSettings().labelled})
        return cls(data=config.data, split=split, part=config.part, seed=config.seed, cross_fitted=cross_fitted)

    @classmethod
    def for_eval(cls, config: Config) -> "PrepSettings":
        split = SplitSettings(labelled=config.split.labelled, max_eval=config.split.max_eval)
        return cls(data=config.data, split=split, supervised=config.threshold.method == "supervised")


def calibration_images(config: Config) -> int:
    """Enough for the false-alarm rate with room to spare, and the same number for all usual rates."""
    rate, confidence = config.threshold.false_alarm_rate, config.threshold.confidence or 0.0
    for_confidence = math.log1p(-confidence) / math.log1p(-rate)  # so many that one is likely to lie above the rate
    return max(config.split.max_threshold, math.ceil(2 * max(1 / rate, for_confidence)))


class TrainerSettings(Section):
    image: ImageSettings = ImageSettings()
    tolerance: ToleranceSettings = ToleranceSettings()
    choose: ChooseSettings = ChooseSettings()
    reconstructor: ReconstructorSettings = ReconstructorSettings()
    training: TrainingSettings = TrainingSettings()
    checks: CheckSettings = CheckSettings()
    seed: int = 0

    @classmethod
    def of(cls, config: Config) -> "TrainerSettings":
        return cls(
            image=config.image,
            tolerance=config.tolerance,
            choose=config.choose,
            reconstructor=config.reconstructor,
            training=config.training,
            checks=CheckSettings(on_anomaly=config.checks.on_anomaly),
            seed=config.seed,
        )

    @classmethod
    def for_choosing(cls, config: Config) -> "TrainerSettings":
        """Without what cannot change a choice."""
        read = {"views", "axes", "neighbours", "poses"}
        chosen = config.reconstructor
        codebook = CodebookSettings(**chosen.codebook.model_dump(include=read))
        return cls(
            image=config.image,
            choose=config.choose,
            reconstructor=ReconstructorSettings(kind=chosen.kind, backbone=chosen.backbone, codebook=codebook),
            seed=config.seed,
        )

    @property
    def leaves_choices(self) -> bool:
        """Whether Chooser has anything to settle."""
        return self.reconstructor.can_choose and "auto" in (self.image.size, self.reconstructor.codebook.poses)

    def what_is_learned(self) -> trees.Tree:
        """Without the settings that may change between a kill and its resumption."""
        free = ("eager", "xla", "tpu", "steps_per_call", "max_rollbacks", "callbacks", "checkpoints", "log")
        unread = ("gan.diffuse", *self.reconstructor.unread_sections)
        left_out = ["checks", *(f"training.{key}" for key in free), *(f"reconstructor.{key}" for key in unread)]
        return trees.without(self.model_dump(mode="json"), left_out)


class ErrorSettings(Section):
    distribution: DistributionSettings = DistributionSettings()

    @classmethod
    def of(cls, config: Config) -> "ErrorSettings":
        return cls(distribution=config.distribution)


class CalibrationSettings(Section):
    threshold: ThresholdSettings = ThresholdSettings()
    most_images: int = 1000
    screened: bool = False  # whether images that look defective are left out
    smallest_defect: float | None = None

    @classmethod
    def of(cls, config: Config) -> "CalibrationSettings":
        screened = config.reconstructor.cross_fits and config.reconstructor.codebook.screen > 0
        return cls(
            threshold=config.threshold,
            most_images=calibration_images(config),
            screened=screened,
            smallest_defect=config.choose.smallest_defect,
        )


class AdaptSettings(Section):
    """For new good images that a trained model is given."""

    threshold: ThresholdSettings = ThresholdSettings()
    data: DataSettings = DataSettings()

    @classmethod
    def of(cls, config: Config) -> "AdaptSettings":
        """The new images are read as the training images are, but have no labels to set a threshold."""
        method = "conformal" if config.threshold.method == "supervised" else config.threshold.method
        threshold = config.threshold.model_copy(update={"method": method})
        return cls(threshold=threshold, data=config.data)


class LearnSettings(AdaptSettings):
    """For verdicts that a trained model is given."""

    export: ExportSettings = ExportSettings()

    @classmethod
    def of(cls, config: Config) -> "LearnSettings":
        """What is good in the training data, such as an image without a label, is no verdict."""
        return cls(
            threshold=AdaptSettings.of(config).threshold,
            data=DataSettings(encoding=config.data.encoding),
            export=ExportSettings(learnable=config.export.learnable),
        )
