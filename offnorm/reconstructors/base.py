"""The one seam between the methods and the rest of the pipeline."""

import dataclasses
from typing import ClassVar, Literal, NamedTuple

import tensorflow as tf

from offnorm.config.reconstructors import ReconstructorSettings
from offnorm.data.grouping import Grouping
from offnorm.engine import Network, Stage
from offnorm.reconstructors.known_errors import Arrays
from offnorm.reconstructors.training_data import TrainingData
from offnorm.runtime.model.frame import Frame

# How a position's error channels become one value of the map.
ChannelRule = Literal["mahalanobis", "sum"]
TERM_MAPS = "term_maps"
WHOLE = "whole"  # the kind of an error in `diffuse`, unless the reconstructor names another


@dataclasses.dataclass(frozen=True)
class Context:
    """What a reconstructor is built from."""

    settings: ReconstructorSettings
    frame: Frame
    seed: int = 0
    images: int = 1  # in the `reconstruction` split
    classes: tuple[str, ...] = ()
    confirmed: tuple[int, ...] = ()  # the positions of images that a person has found good


class Term(NamedTuple):
    """One of the errors in `Reconstruction.diffuse`."""

    reason: str = ""  # what it says of a place, in plain words. Without one, it is of the whole image and has no map
    weight: float = 1.0
    is_coarse: bool = False  # whether its map shows only roughly where


class Reconstruction(NamedTuple):
    """What a reconstructor makes of a batch of tiles."""

    errors: tf.Tensor  # [batch, height, width, channels], at any resolution
    diffuse: tf.Tensor | None = None  # [batch, terms]: errors of the image as a whole
    image: tf.Tensor | None = None  # the rebuilt pixels, in [0, 1]
    latent: tf.Tensor | None = None
    features: dict[str, tf.Tensor] | None = None  # the codebook's, by the name of the book that each is looked up in
    term_maps: tf.Tensor | None = None  # [batch, height, width, maps]: one for each term that has a reason

    def named(self) -> dict[str, tf.Tensor]:
        """As a stored reconstructor gives it."""
        tensors = self._replace(features=None)._asdict() | (self.features or {})
        return {name: tf.cast(value, tf.float32) for name, value in tensors.items() if value is not None}


class Reconstructor(tf.Module):
    """Create all variables in `__init__`, which runs in the strategy's scope."""

    stride: ClassVar[int] = 1  # pixels along the side of one error cell
    flexible: ClassVar[bool] = False  # takes any multiples of the stride, not only the square tile
    needs_colour: ClassVar[bool] = False  # grey images arrive as three equal channels
    # `sum` adds the standardised channels, for errors of which less than usual is no anomaly.
    distance: ClassVar[ChannelRule] = "mahalanobis"
    one_pass: ClassVar[bool] = False  # it only looks at each image once, so images get a core each
    training_format: ClassVar[int] = 1  # raise it when older checkpoints can no longer be continued

    @classmethod
    def stride_for(cls, settings: ReconstructorSettings) -> int:
        """Override it where the stride depends on the settings, as on their backbone."""
        return cls.stride

    def __init__(self, context: Context) -> None:
        super().__init__()
        self.folds = 0  # above 0, `reconstruct_held_out` works
        self.grouping: Grouping | None = None  # set if it has made its folds of other blocks than DataPrep's
        self.latent_size = 0  # above 0, `generate` works
        self.diffuse_parts: tuple[str, ...] = ()  # the kind of each error in `diffuse`; if empty, all are WHOLE
        self.terms: tuple[Term, ...] = ()  # and what each of them is

    def learned(self) -> tf.Module:
        """What checkpoints hold."""
        return self

    def adaptable(self) -> dict[str, tf.Variable]:
        """The variables that an exported model keeps by name, so that `adapt` can change them."""
        return {}

    def networks(self) -> list[Network]:
        """The weights that the engine optimises."""
        return []

    def stages(self, data: TrainingData) -> list[Stage]:
        """The training, in order."""
        return []

    def finish(self) -> list[int]:
        """Called after the last stage. Returns the positions of training images that look anomalous."""
        return []

    def cross_fitted_errors(self) -> dict[str, Arrays]:
        """Called after `finish`: those that need no further look at the images, by `known_errors.key_of`."""
        return {}

    def reconstruct(self, tiles: tf.Tensor) -> Reconstruction | tf.Tensor:
        """[batch, height, width, channels] in [0, 1] -> errors. No tile may affect another's."""
        raise NotImplementedError

    def reconstruct_held_out(self, tiles: tf.Tensor, fold: tf.Tensor) -> Reconstruction | tf.Tensor:
        """As if the training images whose block number is `fold` modulo `folds` had never been seen."""
        raise NotImplementedError

    def generate(self, latents: tf.Tensor) -> tf.Tensor:
        """[batch, latent_size] -> images [batch, height, width, channels] in [0, 1]."""
        raise NotImplementedError
