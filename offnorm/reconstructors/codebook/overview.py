"""One description of each training image as a whole, by which its near twins are found."""

import dataclasses

import numpy as np
import tensorflow as tf

from offnorm.backbones.features import Features
from offnorm.base.machine import side_by_side
from offnorm.data import grouping, records
from offnorm.images import changes, geometry
from offnorm.reconstructors.base import Context
from offnorm.reconstructors.codebook import sampling
from offnorm.reconstructors.codebook.whole import as_a_whole
from offnorm.reconstructors.training_data import TrainingData


@dataclasses.dataclass(frozen=True, eq=False)
class Overview:
    """The sample's whole-image features serve, unless there are none, or each is of just one tile."""

    context: Context
    features: Features

    def of(self, data: TrainingData, sample: sampling.Sample, copies: sampling.Sample | None) -> grouping.Images:
        labels = [(record["path"].numpy().decode(), record["class"].numpy().decode()) for record in data.records]
        names, products = zip(*labels, strict=True)
        features, of_copies = self._described(data, sample, changed=False), None
        if copies:
            of_copies = self._described(data, copies, changed=True)
        return grouping.Images.of(names, products, sample.blocks.numpy(), features, of_copies)

    def _described(self, data: TrainingData, sample: sampling.Sample, changed: bool) -> np.ndarray:
        """[the sample's images, width]"""
        if self.context.settings.codebook.diffuse and not self.context.frame.tiled:
            return np.asarray(sample.whole[0].numpy()[:, 0], np.float32)
        frame = self.context.frame.model_copy(update={"area": self.context.frame.tile**2})

        @tf.function(input_signature=[tf.TensorSpec([], tf.int64), tf.TensorSpec([], tf.string)], autograph=False)
        def describe(position: tf.Tensor, file: tf.Tensor) -> tf.Tensor:
            image = geometry.decode(file, frame)
            image = changes.to_learn(image, frame, position) if changed else image
            view = self.features(geometry.fit(image, frame)[None])[-1]
            return as_a_whole(view, self.context.settings.codebook)[0]

        wanted = data.records.take(sample.images).enumerate()
        return np.stack(list(side_by_side(lambda item: describe(item[0], item[1][records.IMAGE]), wanted)))
