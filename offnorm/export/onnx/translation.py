"""From TensorFlow functions to ONNX nodes.

It runs a function on symbols in place of tensors. Whatever depends on none of them is computed at once, by TensorFlow.
So calls are inlined, weights become constants, and short loops, such as the mix's solver, are unrolled.
"""

import inspect
from typing import Any

import numpy as np
import onnx
import tensorflow as tf

from offnorm.export.onnx import arithmetic, arrays, layers, planning, resampling  # noqa: F401  (they fill RULES)
from offnorm.export.onnx.builder import Builder, Symbol, UnsupportedError, Value, tensor_info
from offnorm.export.onnx.lists import Items, Run
from offnorm.export.onnx.planning import Positions, Step, function_of
from offnorm.export.onnx.rules import RULES

_UNCHANGED = ("Identity", "IdentityN", "EnsureShape", "StopGradient", "Snapshot", "CheckNumerics", "ReadVariableOp")
Values = dict[int, Value]  # by their positions among a function's inputs or outputs


class Translator:
    """Adds to one builder."""

    def __init__(self, builder: Builder) -> None:
        self._b, self._planner = builder, planning.Planner()
        self._variables: dict[int, tuple[tf.Tensor, np.ndarray]] = {}
        self._stand_ins: dict[tf.Operation, Any] = {}
        self._fitted: Value = None

    def call_fitted(self, signature: Any, image: Value) -> Any:
        """The results of a model's `pixels` signature from RGB [1, working height, working width, 3].

        The graph of every release first makes floats of the whole image, and resizes those. `image` takes the place of
        that result, so all before it falls away.
        """
        self._fitted = image
        found = self.call(signature, image)
        assert self._fitted is None
        return found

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
        if op.type == "ScaleAndTranslate" and self._fitted is not None:
            fitted, self._fitted = self._fitted, None
            return fitted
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
            branches[name] = self._b.close([], [(_info("", op.outputs[at]), found[at]) for at in order])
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
        for passes in range(self._b.most_unrolled + 1):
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

        def parts(value: Value) -> list[Value]:
            return [value.values, value.item_shape] if isinstance(value, Run) else [value]

        def fresh(at: int) -> Value:
            is_list = isinstance(state[at], Items)
            return Run(b.symbol("carried"), b.symbol("carried")) if is_list else b.symbol("carried")

        def infos(at: int, names: list[str]) -> list[onnx.ValueInfoProto]:
            if not isinstance(state[at], Items):
                return [_info(names[0], op.outputs[at])]
            values, item_shape = names
            return [
                tensor_info(values, state[at].dtype, [None]),
                tensor_info(item_shape, np.int64, [after[at].rank + 1]),
            ]

        b.open()
        carried = {at: fresh(at) for at in changing}
        after = self._run(body, state | carried, frozenset(state))
        inputs = [tensor_info(b.symbol("pass").name, np.int64, []), tensor_info(b.symbol("again").name, bool, [])]
        outputs, first = [(tensor_info("", bool, []), self._goes_on(op, after))], []
        for at in changing:
            first += parts(Run.start(state[at], after[at].rank) if isinstance(state[at], Items) else state[at])
            inputs += infos(at, [part.name for part in parts(carried[at])])
            outputs += zip(infos(at, ["", ""]), parts(after[at]), strict=True)
        last = iter(b.add_many("Loop", len(first), None, goes_on, *first, body=b.close(inputs, outputs)))
        return state | {
            at: Run(next(last), next(last), after[at].rank) if isinstance(after[at], Run) else next(last)
            for at in changing
        }


def _info(name: str, tensor: tf.Tensor) -> onnx.ValueInfoProto:
    """With its rank, without which OpenVINO cannot take what follows."""
    return tensor_info(name, tensor.dtype, None if tensor.shape.rank is None else [None] * tensor.shape.rank)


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
