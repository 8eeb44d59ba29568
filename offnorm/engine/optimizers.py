"""One network's optimizer, on TensorFlow's fused kernels.

Keras's optimizers differ between the two TFX lines, and issue a dozen small ops for each weight.
"""

import math
from collections.abc import Sequence

import tensorflow as tf

from offnorm.base.errors import OffnormError
from offnorm.engine import replicas
from offnorm.engine.stages import Network

EPSILON = 1e-8


class Optimizer(tf.Module):
    def __init__(self, network: Network) -> None:
        settings = self._settings = network.settings
        if unknown := settings.part_rates.keys() - network.parts.keys():
            raise OffnormError(
                f"part_rates of the {network.name} names '{min(unknown)}'. Its parts are {', '.join(network.parts)}."
            )
        rates = {name: settings.part_rates.get(name, settings.learning_rate) for name in network.parts}
        trained = [(w, rates[name]) for name, part in network.parts.items() for w in part.trainable_variables]
        self.weights = [weight for weight, rate in trained if rate and not settings.frozen]
        self._rates = [rate for _, rate in trained if rate]
        self.first, self.second = (
            [tf.Variable(tf.zeros(weight.shape), trainable=False) for weight in self.weights] for _ in range(2)
        )
        self.updates = tf.Variable(0.0, trainable=False)

    def reset(self) -> None:
        """A new stage is a new problem, and its new weights have no history."""
        for variable in (*self.first, *self.second, self.updates):
            variable.assign(tf.zeros(variable.shape))

    def rate_factor(self, progress: tf.Tensor) -> tf.Tensor:
        """The schedule, given the share of the whole run that is done."""
        settings = self._settings
        decayed = tf.clip_by_value((progress - settings.warmup) / max(1 - settings.warmup, 1e-9), 0.0, 1.0)
        left = {"constant": 1.0, "linear": 1 - decayed, "cosine": (1 + tf.cos(math.pi * decayed)) / 2}
        factor = settings.final_rate + (1 - settings.final_rate) * left[settings.schedule]
        return factor * (tf.minimum(progress / settings.warmup, 1.0) if settings.warmup else tf.constant(1.0))

    def penalty(self, used: Sequence[tf.Variable]) -> tf.Tensor | None:
        settings = self._settings
        if not used or not (settings.l1_penalty or settings.l2_penalty):
            return None
        return tf.add_n([tf.reduce_sum(settings.l1_penalty * tf.abs(w) + settings.l2_penalty * w * w) for w in used])

    def apply(self, gradients: Sequence[tf.Tensor | None], progress: tf.Tensor) -> None:
        """`gradients` are already summed over replicas; None stands for a weight that is not in use."""
        settings = self._settings
        if settings.clip_norm:
            gradients, _ = tf.clip_by_global_norm(list(gradients), settings.clip_norm)
        updates = self.updates + 1
        replicas.assign(self.updates, updates)
        factor = self.rate_factor(progress)
        rates = {rate: rate * factor for rate in set(self._rates)}
        powers = {"beta1_power": settings.beta1**updates, "beta2_power": settings.beta2**updates}
        beta1, beta2, epsilon = (tf.constant(value) for value in (settings.beta1, settings.beta2, EPSILON))
        for index, gradient in enumerate(gradients):
            if gradient is None:
                continue
            weight, rate = self.weights[index], rates[self._rates[index]]
            first, second = self.first[index].handle, self.second[index].handle
            if settings.weight_decay:
                replicas.assign(weight, weight * (1 - rate * settings.weight_decay))
            common = {"var": weight.handle, "lr": rate, "grad": gradient}
            if settings.optimizer == "adam":
                tf.raw_ops.ResourceApplyAdam(
                    m=first, v=second, beta1=beta1, beta2=beta2, epsilon=epsilon, **powers, **common
                )
            elif settings.optimizer == "rmsprop":
                tf.raw_ops.ResourceApplyRMSProp(
                    mom=first, ms=second, momentum=beta1, rho=beta2, epsilon=epsilon, **common
                )
            else:
                tf.raw_ops.ResourceApplyMomentum(accum=first, momentum=beta1, **common)
