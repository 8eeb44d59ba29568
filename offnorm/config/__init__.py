"""The one typed configuration. Importing it loads neither TensorFlow nor TFX."""

from typing import Annotated

import pydantic
from pydantic import Field

from offnorm.config.base import Section, Whole
from offnorm.config.cloud import PipelineSettings
from offnorm.config.data import CheckSettings, DataSettings, SplitSettings
from offnorm.config.gan import for_block
from offnorm.config.image import ImageSettings
from offnorm.config.reconstructors import ReconstructorSettings
from offnorm.config.scoring import DistributionSettings, EvaluationSettings, ExportSettings, ThresholdSettings
from offnorm.config.training import TrainingSettings

__all__ = ["Config"]


class Config(Section):
    version: Whole = Field(1, description="The version of this format.")
    preset: str = Field("default", description="The preset that these settings build on.")
    seed: Annotated[Whole, Field(lt=2**31)] = Field(0, description="Seeds the splits and the training.")
    data: DataSettings = DataSettings()
    split: SplitSettings = SplitSettings()
    checks: CheckSettings = CheckSettings()
    image: ImageSettings = ImageSettings()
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
        if version != 1:
            raise ValueError("this offnorm reads version 1, so upgrade it")
        return version

    @pydantic.model_validator(mode="after")
    def _consistent(self) -> "Config":
        kind, gan, size = self.reconstructor.kind, self.reconstructor.gan, self.image.size
        outputs = set(self.export.outputs)
        if self.reconstructor.uses_backbone and (size % 14 or size < 28):
            raise ValueError(f"image.size must be a multiple of 14 for DINOv2, such as {max(28, size // 14 * 14)}")
        if self.reconstructor.uses_backbone and outputs & {"reconstruction", "latent"}:
            raise ValueError(f"export.outputs: a {kind} has no reconstruction or latent; use the preset gan")
        if "samples" in outputs and (self.reconstructor.uses_backbone or (kind == "gan" and gan.form != "berg")):
            raise ValueError("export.outputs: samples need the preset berg")
        training = self.training
        if kind == "codebook" and (training.strategy, training.precision) != ("single", "float32"):
            raise ValueError("a codebook is fitted in one pass on one device, so leave training.strategy and precision")
        if kind == "codebook" and training.xla is True:
            raise ValueError("a codebook's step decodes images, which XLA cannot, so leave training.xla")
        if kind == "gan" and size not in [4 << block for block in range(len(gan.filters))]:
            raise ValueError(
                f"image.size must be a power of two from 4 to {2 << len(gan.filters)} for a GAN with "
                f"{len(gan.filters)} entries in reconstructor.gan.filters"
            )
        if kind == "gan" and gan.norm == "batch" and for_block(gan.batch_size, size.bit_length() - 3) < 2:
            raise ValueError("batch norm needs reconstructor.gan.batch_size of 2 or more")
        return self
