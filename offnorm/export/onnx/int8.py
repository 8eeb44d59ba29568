"""Layers in eight bits. Their inputs are scaled as they come, so no images are needed to find their ranges."""

import numpy as np
from scipy import linalg

from offnorm.export.onnx.builder import SLICE_END, Builder, Symbol, Value, Window

LEAST_WEIGHTS = 2**17  # smaller layers gain little, and rounding those of a ResNet's first stage moves the layout far
# A transformer's patch embedding and first block. Rounding there moves features further than in all the rest.
FLOAT_LAYERS = 7
LEAST_CONTRAST = 0.5  # between a layer's columns, as a share of what they have in common
ZERO_WEIGHT = 128  # weights are unsigned, since products with signed ones overflow on x86 without VNNI
MIXED = 32  # channels
# A few of a transformer's channels are huge, and would leave the others only a few of the 256 levels. This rotation
# spreads them out, and the weights undo it (as in QuaRot, Ashkboos et al. 2024).
_ROTATION = (linalg.hadamard(MIXED) / np.sqrt(MIXED)).astype(np.float32)


class Int8Builder(Builder):
    """Makes the large dense layers and convolutions int8. All else stays float32."""

    def __init__(self) -> None:
        super().__init__()
        self.products = 0  # how many are int8
        self._layers: list[np.ndarray] = []  # the dense layers' weights, in the order of their first use

    def dense(self, x: Value, kernel: np.ndarray, bias: np.ndarray) -> Symbol:
        if not any(kernel is met for met in self._layers):
            self._layers.append(kernel)
        is_early = any(kernel is met for met in self._layers[:FLOAT_LAYERS])
        is_unsuited = kernel.size < LEAST_WEIGHTS or len(kernel) % MIXED or _has_like_columns(kernel)
        if is_early or is_unsuited:
            return super().dense(x, kernel, bias)
        mixed = self.add("MatMul", self.add("Reshape", x, [-1, MIXED]), _ROTATION)
        levels, scale, zero = self.add_many("DynamicQuantizeLinear", 3, self.add("Reshape", mixed, [-1, len(kernel)]))
        unmixing = (_ROTATION.T @ kernel.reshape(-1, MIXED, kernel.shape[1])).reshape(kernel.shape)
        return self.add("Add", self._product(levels, scale, zero, unmixing), bias)

    def convolution(self, images: Value, kernel: np.ndarray, window: Window, groups: int = 1) -> Symbol:
        """As a product with each position's patch. ONNX's own int8 convolutions need fixed ranges, or are slow."""
        if kernel.size < LEAST_WEIGHTS or groups > 1 or window.pads is None:
            return super().convolution(images, kernel, window, groups)
        patches, scale, zero = self.add_many("DynamicQuantizeLinear", 3, images)
        if any(window.pads):
            patches = self.add("Pad", patches, window.pads, zero, [1, 2])
        for axis in (2, 1):
            side, stride = window.sides[axis - 1], window.strides[axis - 1]
            ends = [*range(1 - side, 0), SLICE_END]
            shifted = [self.add("Slice", patches, [at], [end], [axis], [stride]) for at, end in enumerate(ends)]
            patches = self.add("Concat", *shifted, axis=3)
        return self._product(patches, scale, zero, kernel.reshape(-1, kernel.shape[-1]))

    def _product(self, levels: Symbol, scale: Symbol, zero: Symbol, kernel: np.ndarray) -> Symbol:
        """In the form that ONNX Runtime turns into one kernel. Each column of the weights has a scale of its own."""
        self.products += 1
        steps = np.maximum(np.abs(kernel).max(0), 1e-20) / np.float32(127)
        weights = (np.round(kernel / steps) + ZERO_WEIGHT).astype(np.uint8)
        sums = self.add("MatMulInteger", levels, weights, zero, np.array(ZERO_WEIGHT, np.uint8))
        return self.add("Mul", self.cast(sums, np.float32), self.add("Mul", scale, steps))


def _has_like_columns(kernel: np.ndarray) -> bool:
    """As the search among whole images has, where eight bits could not tell the nearest from the rest."""
    common = kernel.mean(1)
    return bool(kernel.var(1).sum() < LEAST_CONTRAST**2 * (common @ common))
