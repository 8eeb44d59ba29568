"""The one typed configuration. Importing it loads neither TensorFlow nor TFX."""

from typing import Annotated

import pydantic
from pydantic import Field

from offnorm.config.base import Section, Whole
from offnorm.config.choosing import ChooseSettings
from offnorm.config.cloud import PipelineSettings
from offnorm.config.data import CheckSettings, DataSettings, SplitSettings
from offnorm.config.image import ImageSettings
from offnorm.config.part import PartSettings
from offnorm.config.reconstructors import ReconstructorSettings
from offnorm.config.scoring import DistributionSettings, EvaluationSettings, ExportSettings, ThresholdSettings
from offnorm.config.tolerance import ToleranceSettings
from offnorm.config.training import TrainingSettings
from offnorm.migrations.configs import VERSION

__all__ = ["Config"]


class Config(Section):
    """Every setting of a pipeline. `Config()` is the preset `default`; `offnorm.pipeline.load_config` gives others."""

    version: Whole = Field(VERSION, description="A file that states it trains the same after an upgrade.")
    preset: str = Field("default", description="The method and its size, such as `fast` or `tissue`.")
    seed: Annotated[Whole, Field(lt=2**31)] = Field(0, description="Seeds the splits and the training.")
    data: DataSettings = DataSettings()
    split: SplitSettings = SplitSettings()
    checks: CheckSettings = CheckSettings()
    image: ImageSettings = ImageSettings()
    part: PartSettings = PartSettings()
    tolerance: ToleranceSettings = ToleranceSettings()
    choose: ChooseSettings = ChooseSettings()
    reconstructor: ReconstructorSettings = ReconstructorSettings()
    training: TrainingSettings = TrainingSettings()
    distribution: DistributionSettings = DistributionSettings()
    threshold: ThresholdSettings = ThresholdSettings()
    export: ExportSettings = ExportSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    pipeline: PipelineSettings = PipelineSettings()

    @pydantic.field_validator("version")
    @classmethod
    def _readable(cls, version: int) -> int:
        if version != VERSION:
            raise ValueError(f"this offnorm reads versions 1 to {VERSION}, so upgrade it")
        return version

    @pydantic.model_validator(mode="after")
    def _consistent(self) -> "Config":
        size, choose = self.image.size, self.choose
        self.reconstructor.check(size, self.training, self.export.outputs)
        if sum(self.split.shares(self.reconstructor.cross_fits)) + self.split.holdout > 0.9:
            raise ValueError("split.error_distribution, split.threshold and split.holdout must add up to 0.9 at most")
        if (choose.smallest_defect or choose.seconds) and not (size == "auto" and self.reconstructor.can_choose):
            raise ValueError("choose.smallest_defect and choose.seconds need a codebook with image.size: auto")
        if self.part.example and not self.part.mask:
            raise ValueError("part.example needs part.mask: an image that is white on the part, or x,y,width,height")
        if self.part.mask and not self.part.example:
            raise ValueError("part.mask needs part.example: the image in which it marks the part")
        if self.part.example and self.image.roi:
            raise ValueError("image.roi is fixed in the image, and part.mask follows the part; leave one of them out")
        if self.pipeline.adapt_to and not self.reconstructor.can_adapt:
            raise ValueError("pipeline.adapt_to needs a codebook; train this reconstructor on the new images instead")
        if self.pipeline.learn_from and not self.reconstructor.can_adapt:
            raise ValueError("pipeline.learn_from needs a codebook; add the good images to the training data instead")
        return self
