"""The table of translations: for each type of TensorFlow op, the function that adds its ONNX nodes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from offnorm.export.onnx.builder import Symbol, UnsupportedError, Value

# Takes a Builder, the op and the values of its inputs. Returns the value of its output, or a list if it has several.
Rule = Callable[..., Any]
RULES: dict[str, Rule] = {}


def translates(*types: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(types, rule))
        return rule

    return register


def known(op: tf.Operation, value: Value) -> Any:
    """As a number or a list: an input that ONNX takes as an attribute."""
    if isinstance(value, Symbol):
        raise UnsupportedError(f"{op.type} with a setting that depends on the image")
    return np.asarray(value).tolist()


def rank(tensor: tf.Tensor) -> int:
    if tensor.shape.rank is None:
        raise UnsupportedError(f"a result of {tensor.op.type} whose rank is unknown")
    return int(tensor.shape.rank)


def require(op: tf.Operation, **expected: Any) -> None:
    """Refuses an op whose attributes have other values than those that its translation is for."""
    for name, value in expected.items():
        if op.get_attr(name) != value:
            raise UnsupportedError(f"{op.type} with {name}={op.get_attr(name)}")


def number(op: tf.Operation, value: float) -> np.ndarray:
    """A constant of the type of the op's result."""
    return np.asarray(value, op.outputs[0].dtype.as_numpy_dtype)
