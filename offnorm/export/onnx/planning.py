"""Which ops of a function its wanted outputs depend on. The others need no translation, and cost no time."""

from collections.abc import Iterable
from typing import NamedTuple

import tensorflow as tf

from offnorm.export.onnx import fusions
from offnorm.export.onnx.rules import Rule

CALLS = ("PartitionedCall", "StatefulPartitionedCall")
BRANCHES = ("If", "StatelessIf")
LOOPS = ("While", "StatelessWhile")
Positions = frozenset[int]


class Step(NamedTuple):
    op: tf.Operation
    inputs: list[tf.Tensor]
    wanted: Positions  # of its outputs; for a loop, all the values that it has to carry
    fused: Rule | None = None


class Plan(NamedTuple):
    steps: list[Step]
    arguments: Positions  # those that the steps read


def function_of(op: tf.Operation, attribute: str) -> tf.Graph:
    """The graph that a call, branch or loop runs. TensorFlow has no public way to it."""
    return op.graph._get_function(op.get_attr(attribute).name).graph


def is_invariant(body: tf.Graph, at: int) -> bool:
    """Whether a loop's body hands this value on as it is."""
    tensor = body.outputs[at]
    while tensor.op.type == "Identity":
        tensor = tensor.op.inputs[0]
    return tensor is body.inputs[at]


class Planner:
    """Remembers its plans, since a loop asks for its body's again and again."""

    def __init__(self) -> None:
        self._plans: dict[tuple[tf.Graph, Positions], Plan] = {}

    def plan(self, graph: tf.Graph, wanted: Iterable[int]) -> Plan:
        key = graph, frozenset(wanted)
        if key not in self._plans:
            self._plans[key] = self._backward(*key)
        return self._plans[key]

    def carried(self, loop: tf.Operation, wanted: Positions) -> Positions:
        """The values that a loop has to carry, to know when to stop and to give the wanted ones."""
        body, carried = function_of(loop, "body"), wanted | self.plan(function_of(loop, "cond"), [0]).arguments
        while more := self.plan(body, carried).arguments - carried:
            carried |= more
        return carried

    def _backward(self, graph: tf.Graph, wanted: Positions) -> Plan:
        needed, steps = {graph.outputs[at].name for at in wanted}, []
        arguments = {tensor.op.name for tensor in graph.inputs}
        for op in reversed(graph.get_operations()):
            outputs = frozenset(at for at, tensor in enumerate(op.outputs) if tensor.name in needed)
            if outputs and op.name not in arguments:
                step, read = self._step(op, outputs)
                steps.append(step)
                needed.update(step.inputs[at].name for at in read)
        return Plan(steps[::-1], frozenset(at for at, tensor in enumerate(graph.inputs) if tensor.name in needed))

    def _step(self, op: tf.Operation, wanted: Positions) -> tuple[Step, Iterable[int]]:
        """Also which of its inputs it reads."""
        step = Step(op, list(op.inputs), wanted)
        if op.type in CALLS:
            return step, self.plan(function_of(op, "f"), wanted).arguments
        if op.type in BRANCHES:
            plans = [self.plan(function_of(op, name), wanted) for name in ("then_branch", "else_branch")]
            return step, {0} | {1 + at for plan in plans for at in plan.arguments}
        if op.type in LOOPS:
            carried = self.carried(op, wanted)
            return step._replace(wanted=carried), carried
        if fusion := fusions.ending_in(op):
            step = Step(op, fusion.inputs, wanted, fusion.rule)
        return step, range(len(step.inputs))
