"""Derives the gradient as more nodes of the lowered DAG, so that the emitter only evaluates."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial, reduce

from nacc.codegen import algebra as lowered
from nacc.codegen.algebra import Algebra, Assemble, Part, Scatter, Winner
from nacc.graph import gates
from nacc.graph.gates import Gate
from nacc.graph.node import Gather, Map, Node, Reduce, Shape, View, circuit_nodes
from nacc.graph.strides import Affine, dense_strides, injective

# From the maker, a gate's adjoint, the gate and its operands, to what its first operands receive.
Rule = Callable[..., Sequence[Node]]


def _scaled(slope: Callable[..., Node]) -> Rule:
    return lambda make, adjoint, node, *operands: [
        make.times(adjoint, slope(make, node, *operands))
    ]


def _choice(step: Gate, *, larger: bool) -> Rule:
    """The adjoint goes to the operand that wins, and is shared where the two are close."""

    def rule(make: Algebra, adjoint: Node, node: Node, *operands: Node) -> list[Node]:
        lead = make.apply(gates.SUBTRACT, *(operands[:2] if larger else operands[1::-1]))
        share = make.times(adjoint, make.apply(step, lead, *operands[3:]))
        return [share, make.apply(gates.SUBTRACT, adjoint, share)]

    return rule


def _divide(make: Algebra, adjoint: Node, node: Node, top: Node, bottom: Node) -> list[Node]:
    share = make.apply(gates.DIVIDE, adjoint, bottom)
    return [share, make.apply(gates.NEGATE, make.times(share, node))]


def _one_minus(make: Algebra, node: Node) -> Node:
    return make.apply(gates.SUBTRACT, make.uniform(1.0, node.shape), node)


RULES: dict[Gate, Rule] = {
    gates.ADD: lambda make, adjoint, *_: [adjoint, adjoint],
    gates.SUBTRACT: lambda make, adjoint, *_: [adjoint, make.apply(gates.NEGATE, adjoint)],
    gates.NEGATE: lambda make, adjoint, *_: [make.apply(gates.NEGATE, adjoint)],
    gates.MULTIPLY: lambda make, adjoint, _, a, b: [make.times(adjoint, b), make.times(adjoint, a)],
    gates.DIVIDE: _divide,
    gates.RELU: _scaled(lambda make, _, z: make.apply(lowered.STEP, z)),
    gates.ABS: _scaled(lambda make, _, z: make.apply(lowered.SIGN, z)),
    gates.MAX: _choice(lowered.STEP, larger=True),
    gates.MIN: _choice(lowered.STEP, larger=False),
    lowered.SOFT_RELU: _scaled(lambda make, _, z, a, bend: make.apply(lowered.SOFT_STEP, z, bend)),
    lowered.SOFT_ABS: _scaled(lambda make, _, z, a, bend: make.apply(lowered.SOFT_SIGN, z, bend)),
    lowered.SOFT_MAX: _choice(lowered.SOFT_STEP, larger=True),
    lowered.SOFT_MIN: _choice(lowered.SOFT_STEP, larger=False),
    gates.EXP: _scaled(lambda make, node, z: node),
    gates.TANH: _scaled(lambda make, node, z: _one_minus(make, make.times(node, node))),
    gates.SIGMOID: _scaled(lambda make, node, z: make.times(node, _one_minus(make, node))),
    gates.SIN: _scaled(lambda make, _, z: make.apply(gates.COS, z)),
    gates.COS: _scaled(lambda make, _, z: make.times(make.apply(gates.SIN, z), -1.0)),
    gates.LOG: lambda make, adjoint, _, z: [make.apply(gates.DIVIDE, adjoint, z)],
    gates.SQRT: lambda make, adjoint, node, z: [
        make.apply(gates.DIVIDE, make.times(adjoint, 0.5), node)
    ],
    lowered.ROOT: lambda make, adjoint, node, z: [
        make.apply(lowered.RATIO, make.times(adjoint, 0.5), node)
    ],
    lowered.HOLD: lambda *_: [],
}


def gradient(make: Algebra, output: Node, sources: Sequence[Node]) -> list[Node]:
    """The gradient of a scalar `output` with respect to each source."""
    adjoints = _Adjoints(make)
    adjoints.add(output, make.uniform(1.0, ()))
    for node in reversed(circuit_nodes([output])):
        if node.operands and (adjoint := adjoints.total(node)):
            for operand, share in zip(node.operands, _shares(make, node, adjoint), strict=False):
                adjoints.add(operand, share)
    return [adjoints.total(source) or make.uniform(0.0, source.shape) for source in sources]


def _shares(make: Algebra, node: Node, adjoint: Node) -> Sequence[Node]:
    if isinstance(node, Map):
        return RULES[node.gate](make, adjoint, node, *node.operands)
    if isinstance(node, Assemble):
        return [make.view(adjoint, part.node.shape, part.position) for part in node.parts]
    array = node.operands[0]
    if isinstance(node, Gather):
        return [Scatter(adjoint, node.operands[1], array.shape)]
    if isinstance(node, Winner):
        shares = make.view(node.operands[1], array.shape, Affine(0, (1,)))
        return [make.times(make.spread(adjoint, array.shape, (0,)), shares)]
    assert isinstance(node, Reduce)
    if node.kind == "sum":
        return [make.spread(adjoint, array.shape, node.axes)]
    wins = make.apply(gates.EQUAL, array, make.spread(node, array.shape, node.axes))
    each = make.apply(gates.DIVIDE, adjoint, make.reduce("sum", wins, node.axes))
    return [make.times(make.spread(each, array.shape, node.axes), wins)]


class _Adjoints:
    """What each node has received: arrays of its own shape, and parts that cover some of it."""

    def __init__(self, make: Algebra) -> None:
        self._make = make
        self._whole: dict[Node, list[Node]] = defaultdict(list)
        self._parts: dict[Node, dict[tuple[Shape, Affine], list[Node]]] = defaultdict(dict)

    def add(self, node: Node, share: Node) -> None:
        """A view hands each share on at once, so that a sum of products stays one contraction."""
        while isinstance(node, View) and node.varies:
            share, position = self._in_memory_order(share, node)
            node = node.operands[0]
            if share.size != node.size or not injective(position, share.shape):
                self._add_part(node, share, position)
                return
            share = self._make.reshape(share, node.shape)
        if node.varies:
            self._whole[node].append(share)

    def _add_part(self, node: Node, share: Node, position: Affine) -> None:
        if isinstance(node, View):
            self.add(node, self._make.assemble(node.shape, [Part(share, position)], tile=False))
        else:
            self._parts[node].setdefault((share.shape, position), []).append(share)

    def _in_memory_order(self, share: Node, view: View) -> Part:
        """Sorts and reverses the axes to run as the operand's memory does, and sums the repeats."""
        strides, steps = view.strides, dense_strides(view.shape)
        order = sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))
        turned = tuple(-steps[axis] if strides[axis] < 0 else steps[axis] for axis in order)
        shape = tuple(view.shape[axis] for axis in order)
        share = self._make.view(share, shape, Affine(-Affine(0, turned).span(shape)[0], turned))
        kept = tuple(abs(strides[axis]) for axis in order if strides[axis])
        share = self._make.reduce("sum", share, tuple(range(len(kept), len(shape))))
        return Part(share, Affine(Affine(view.offset, strides).span(view.shape)[0], kept))

    def total(self, node: Node) -> Node | None:
        plus = partial(self._make.apply, gates.ADD)
        shares = self._whole.pop(node, [])
        if placed := self._parts.pop(node, None):
            parts = [Part(reduce(plus, group), position) for (_, position), group in placed.items()]
            shares.append(self._make.assemble(node.shape, parts, tile=False))
        return reduce(plus, shares) if shares else None
