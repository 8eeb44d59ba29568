"""From TensorFlow functions to ONNX nodes.

It runs a function on symbols in place of tensors. Whatever depends on none of them is computed at once, by TensorFlow.
So calls are inlined, weights become constants, and short loops, such as the mix's solver, are unrolled.
"""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
from onnx import helper

from offnorm.export.onnx import arithmetic, arrays, layers, planning, resampling  # noqa: F401  (they fill RULES)
from offnorm.export.onnx.builder import Builder, Symbol, UnsupportedError, Value, element_type, tensor_info
from offnorm.export.onnx.lists import Items
from offnorm.export.onnx.planning import Positions, Step, function_of
from offnorm.export.onnx.rules import RULES

MOST_UNROLLED = 16  # passes; a longer loop stays one, since its nodes would slow the loading
_UNCHANGED = ("Identity", "IdentityN", "EnsureShape", "StopGradient", "Snapshot", "CheckNumerics", "ReadVariableOp")
Values = dict[int, Value]  # by their positions among a function's inputs or outputs


class Translator:
    """Adds to one builder."""

    def __init__(self, builder: Builder) -> None:
        self._b, self._planner = builder, planning.Planner()
        self._variables: dict[int, tuple[tf.Tensor, np.ndarray]] = {}
        self._stand_ins: dict[tf.Operation, Any] = {}

    def call(self, function: Any, *arguments: Value) -> Any:
        """The results of a concrete function, in its own structure. Text is left out, and stands as None."""
        graph = function.graph
        captured = [self._read(tensor) for tensor in function.captured_inputs]
        results = tf.nest.flatten(function.structured_outputs)
        wanted = frozenset(at for at, result in enumerate(results) if result.dtype != tf.string)
        found = self._run(graph, dict(enumerate([*arguments, *captured])), wanted)
        return tf.nest.pack_sequence_as(function.structured_outputs, [found.get(at) for at in range(len(results))])

    def _read(self, captured: tf.Tensor) -> np.ndarray:
        """Scoring writes no variable, so a variable is its value."""
        if captured.dtype != tf.resource:
            return np.asarray(captured)
        if id(captured) not in self._variables:
            dtype = tf.as_dtype(captured._handle_data.shape_and_type[0].dtype)
            value = tf.raw_ops.ReadVariableOp(resource=captured, dtype=dtype)
            self._variables[id(captured)] = captured, np.asarray(value)
        return self._variables[id(captured)][1]

    def _run(self, graph: tf.Graph, arguments: Values, wanted: Positions) -> Values:
        plan = self._planner.plan(graph, wanted)
        values = {graph.inputs[at].name: arguments[at] for at in plan.arguments}
        for step in plan.steps:
            found = self._step(step, [values.get(tensor.name) for tensor in step.inputs])
            if not step.wanted <= found.keys():
                raise UnsupportedError(f"a further result of {step.op.type}")
            values.update({step.op.outputs[at].name: value for at, value in found.items()})
        return {at: values[graph.outputs[at].name] for at in wanted}

    def _step(self, step: Step, inputs: list[Value]) -> Values:
        op = step.op
        if op.type in planning.CALLS:
            return self._run(function_of(op, "f"), dict(enumerate(inputs)), step.wanted)
        if op.type in planning.BRANCHES:
            return self._branch(op, inputs[0], dict(enumerate(inputs[1:])), step.wanted)
        if op.type in planning.LOOPS:
            return self._loop(op, {at: inputs[at] for at in step.wanted})
        found = step.fused(self._b, op, *inputs) if step.fused else self._plain(op, inputs)
        return dict(enumerate(found)) if isinstance(found, list) else {0: found}

    def _plain(self, op: tf.Operation, inputs: list[Value]) -> Any:
        if op.type in _UNCHANGED:
            return inputs
        if op.type == "Const":
            return np.asarray(tf.make_ndarray(op.get_attr("value")))
        is_constant = all(isinstance(value, np.ndarray) for value in inputs) and not op.op_def.is_stateful
        if is_constant and op.outputs[0].dtype != tf.variant:
            return _computed(op, inputs)
        if op.type in resampling.STAND_INS:
            return self.call(self._stand_in(op), *inputs)
        if op.type not in RULES:
            raise UnsupportedError(f"TensorFlow's op {op.type}")
        return RULES[op.type](self._b, op, *inputs)

    def _stand_in(self, op: tf.Operation) -> Any:
        if op not in self._stand_ins:
            specs = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in op.inputs]
            function = tf.function(resampling.STAND_INS[op.type](op), autograph=False)
            self._stand_ins[op] = function.get_concrete_function(*specs)
        return self._stand_ins[op]

    def _branch(self, op: tf.Operation, condition: Value, arguments: Values, wanted: Positions) -> Values:
        if not isinstance(condition, Symbol):
            return self._run(function_of(op, "then_branch" if condition else "else_branch"), arguments, wanted)
        order, branches = sorted(wanted), {}
        for name in ("then_branch", "else_branch"):
            self._b.open()
            found = self._run(function_of(op, name), arguments, wanted)
            branches[name] = self._b.close([], [(tensor_info("", op.outputs[at].dtype), found[at]) for at in order])
        return dict(zip(order, self._b.add_many("If", len(order), condition, **branches), strict=True))

    def _loop(self, op: tf.Operation, state: Values) -> Values:
        passes = self._passes(op, state)
        if passes is None:
            return self._open_loop(op, state, self._goes_on(op, state))
        for _ in range(passes):
            state = self._run(function_of(op, "body"), state, frozenset(state))
        return state

    def _passes(self, op: tf.Operation, state: Values) -> int | None:
        """How often a loop runs, if that is known and not too often. Only its counters are computed for this."""
        counters = self._planner.carried(op, frozenset())
        state = {at: state[at] for at in counters}
        for passes in range(MOST_UNROLLED + 1):
            if not all(isinstance(value, np.ndarray) for value in state.values()):
                return None
            if not self._goes_on(op, state):
                return passes
            state = self._run(function_of(op, "body"), state, counters)
        return None

    def _goes_on(self, op: tf.Operation, state: Values) -> Value:
        return self._run(function_of(op, "cond"), state, frozenset([0]))[0]

    def _open_loop(self, op: tf.Operation, state: Values, goes_on: Value) -> Values:
        """An ONNX Loop. It carries only what changes; its body reads the rest from outside."""
        b, body = self._b, function_of(op, "body")
        changing = [at for at in sorted(state) if not planning.is_invariant(body, at)]

        def info(name: str, at: int) -> onnx.ValueInfoProto:
            if isinstance(state[at], Items):
                return helper.make_tensor_sequence_value_info(name, element_type(state[at].dtype), None)
            return tensor_info(name, op.outputs[at].dtype)

        def packed(values: Values) -> list[Value]:
            return [values[at].sequence(b) if isinstance(values[at], Items) else values[at] for at in changing]

        def unpacked(symbols: Sequence[Symbol]) -> Values:
            pairs = zip(changing, symbols, strict=True)
            return state | {at: Items(state[at].dtype, x) if isinstance(state[at], Items) else x for at, x in pairs}

        carried = [b.symbol("carried") for _ in changing]
        inputs = [tensor_info(b.symbol("pass").name, np.int64, []), tensor_info(b.symbol("again").name, bool, [])]
        inputs += [info(symbol.name, at) for symbol, at in zip(carried, changing, strict=True)]
        b.open()
        after = self._run(body, unpacked(carried), frozenset(state))
        outputs = [(info("", at), value) for at, value in zip(changing, packed(after), strict=True)]
        graph = b.close(inputs, [(tensor_info("", bool), self._goes_on(op, after)), *outputs])
        return unpacked(b.add_many("Loop", len(changing), None, goes_on, *packed(state), body=graph))


def _computed(op: tf.Operation, inputs: list[np.ndarray]) -> list[np.ndarray]:
    """What TensorFlow makes of constant inputs."""
    tensors = iter([tf.constant(value, tensor.dtype) for value, tensor in zip(inputs, op.inputs, strict=True)])
    arguments, implied = [], set()
    for argument in op.op_def.input_arg:
        count = op.get_attr(argument.number_attr) if argument.number_attr else None
        arguments.append(next(tensors) if count is None else [next(tensors) for _ in range(count)])
        implied |= {argument.number_attr, argument.type_attr, argument.type_list_attr}
    attributes = sorted(op.op_def.attr, key=lambda attribute: attribute.HasField("default_value"))
    arguments += [op.get_attr(attribute.name) for attribute in attributes if attribute.name not in implied]
    # The function takes them by name alone, and has other names for some than the op has.
    function = getattr(tf.raw_ops, op.type)
    results = function(**dict(zip(inspect.signature(function).parameters, arguments, strict=False)))
    return [np.asarray(result) for result in tf.nest.flatten(results)]
