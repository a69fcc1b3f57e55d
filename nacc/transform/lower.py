"""Rewrites the written DAG into the few forms that the emitter knows, in either variant."""

import math
from collections.abc import Sequence

from nacc.ir.arrays import product_axes
from nacc.ir.build import simple_view
from nacc.ir.node import (
    Concat,
    Constant,
    Contract,
    Gather,
    Map,
    Named,
    Node,
    Reduce,
    Shape,
    Variable,
    View,
    circuit_nodes,
    ordered,
)
from nacc.ir.strides import Affine, dense_strides
from nacc.ops import gates
from nacc.ops.dispatch import MissingRuleError
from nacc.ops.gates import Gate
from nacc.ops.reductions import expanded
from nacc.transform.algebra import Algebra, Argument, Tournament, Winner
from nacc.transform.calculus import Pullback, Pushforward
from nacc.transform.derivatives import forward, reverse
from nacc.transform.scans import Scans
from nacc.transform.shortcuts import shortcut


class Lowering:
    """`soft` selects the softrelu variant. Only `differentiated` variables count as varying."""

    def __init__(self, algebra: Algebra, differentiated: Sequence[Variable], *, soft: bool) -> None:
        self.algebra, self._scans = algebra, Scans(algebra)
        self.soft, self._has_derivatives = soft, False
        self.lowered: dict[Node, Node] = {
            variable: Argument(variable, varies=True) for variable in differentiated
        }
        self.width = Argument(None)
        self.curvature = algebra.apply(gates.DIVIDE, algebra.uniform(0.5, ()), self.width)

    def lower(self, roots: Sequence[Node]) -> list[Node]:
        nodes = circuit_nodes(roots)
        self._has_derivatives = any(isinstance(node, Pullback | Pushforward) for node in nodes)
        self._lower_all(nodes)
        return [self._operand(root) for root in roots]

    def _lower_all(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if node.varies and node not in self.lowered:
                self.lowered[node] = self._rewrite(node)

    def argument(self, node: Node) -> Node:
        """That of a `Named` node, which the gates may have left out if it is a view."""
        self._lower_all(ordered([node], lambda each: not each.varies or each in self.lowered))
        return self._operand(node)

    def positions(self, node: Node) -> Node:
        return self._fixed(node, whole=True)

    def _operand(self, node: Node) -> Node:
        return self.lowered[node] if node.varies else self._fixed(node, whole=False)

    def _fixed(self, node: Node, *, whole: bool) -> Node:
        """A source that holds what is read of `node`, once each, and a view of it."""
        algebra = self.algebra
        held = node.operands[0] if isinstance(node, View) else node
        if isinstance(held, Constant) and held.size == 1 and not whole:
            return algebra.uniform(float(held.value.item()), node.shape)
        if not isinstance(node, View):
            return algebra.merged((Argument, node, whole), lambda: Argument(node, whole=whole))
        repeated = [axis for axis, stride in enumerate(node.strides) if stride == 0]
        shape = tuple(length for length, s in zip(node.shape, node.strides, strict=True) if s)
        strides = tuple(stride for stride in node.strides if stride)
        if math.prod(shape) > held.size or (node.offset, strides) == (0, dense_strides(held.shape)):
            source = algebra.merged((Argument, held, whole), lambda: Argument(held, whole=whole))
            return algebra.view(source, node.shape, Affine(node.offset, node.strides))
        source = algebra.merged(
            (Argument, held, whole, shape, node.offset, strides),
            lambda: Argument(simple_view(held, shape, node.offset, strides), whole=whole),
        )
        return algebra.broadcast(source, node.shape, repeated)

    def _rewrite(self, node: Node) -> Node:
        algebra = self.algebra
        if isinstance(node, Variable):
            return Argument(node, varies=self._has_derivatives)
        if isinstance(node, Gather):
            table, positions = node.operands
            return algebra.gather(self._operand(table), self.positions(positions))
        if isinstance(node, Named) and (quicker := shortcut(self, node)):
            return quicker
        operands = [self._operand(operand) for operand in node.operands]
        if isinstance(node, Map):
            return self.gate(node.gate, *operands)
        if isinstance(node, View):
            return algebra.view(operands[0], node.shape, Affine(node.offset, node.strides))
        if isinstance(node, Concat):
            return self._scans.concat(node, operands)
        if isinstance(node, Contract):
            return self._contract(node, operands)
        if isinstance(node, Reduce):
            return self._reduce(node, operands[0])
        if isinstance(node, Pullback):
            return reverse(algebra, {operands[0]: operands[2]}, operands[1:2])[0]
        if isinstance(node, Pushforward):
            half = 1 + len(operands) // 2
            directions = dict(zip(operands[1:half], operands[half:], strict=True))
            return forward(algebra, operands[:1], directions)[0]
        raise MissingRuleError(node)

    def gate(self, gate: Gate, *operands: Node) -> Node:
        if self.soft and gate.kind == "kink":
            shape = operands[0].shape
            extras = (
                self.algebra.broadcast(node, shape, range(len(shape)))
                for node in (self.width, self.curvature)
            )
            return self.algebra.apply(gates.SOFT[gate], *operands, *extras)
        if gate is gates.EXP and isinstance(z := operands[0], Map) and z.gate is gates.LOG_NDTR:
            return self.algebra.apply(gates.NDTR, *z.operands)
        return self.algebra.apply(gate, *operands)

    def _contract(self, node: Contract, operands: list[Node]) -> Node:
        """A sum of products of views. Fusion keeps the products from ever being stored."""
        labels, summed = product_axes(node)
        shape = tuple(node.lengths[label] for label in labels)
        factors = []
        for operand, own in zip(operands, node.labels, strict=False):
            steps = dict(zip(own, dense_strides(operand.shape), strict=True))
            position = Affine(0, tuple(steps.get(label, 0) for label in labels))
            factors.append(self.algebra.view(operand, shape, position))
        return self.algebra.reduce("sum", self.algebra.times(*factors), summed)

    def _reduce(self, node: Reduce, array: Node) -> Node:
        algebra, axes = self.algebra, node.axes

        def pair_off(gate: Gate, array: Node) -> Node:
            if gate is gates.ADD:
                return algebra.reduce("sum", array, axes)
            if gate is gates.MAX:
                return self._maximum(array, node)
            if gate is gates.MIN:
                return algebra.apply(
                    gates.NEGATE, pair_off(gates.MAX, algebra.apply(gates.NEGATE, array))
                )
            raise MissingRuleError(gate)

        def shifts(array: Node) -> tuple[Node, Node]:
            top = algebra.apply(gates.HOLD, algebra.reduce("max", array, axes))
            return top, algebra.broadcast(top, array.shape, axes)

        return expanded(node.reduction, array, algebra.apply, pair_off, shifts)

    def _maximum(self, array: Node, node: Reduce) -> Node:
        algebra = self.algebra
        if not self.soft:
            return algebra.reduce("max", array, node.axes)
        # A tournament gives its own gradient, and no further derivative.
        if node.size > 1 or array.size < Tournament.SHORTEST or self._has_derivatives:
            return self._pair_off(array, node.axes)
        vector = algebra.reshape(array, (array.size,))
        tournament = Tournament(vector, algebra.reduce("max", vector, (0,)))
        return algebra.reshape(Winner(vector, tournament), node.shape)

    def _pair_off(self, array: Node, axes: Shape) -> Node:
        """Neighbours pair off round by round, which is what defines the soft maximum."""
        algebra = self.algebra
        order = [axis for axis in range(len(array.shape)) if axis not in axes] + list(axes)
        array = algebra.transpose(array, order)
        kept = array.shape[: len(order) - len(axes)]
        while len(array.shape) > len(kept):
            *outer, count = array.shape
            if count == 1:
                array = algebra.reshape(array, tuple(outer))
            elif count % 2 and len(outer) > len(kept):
                # A pair would straddle two rows, so the reduced axes must become one.
                array = algebra.reshape(array, (*kept, math.prod(array.shape[len(kept) :])))
            else:
                pairs = [self._every_other(array, first, count // 2) for first in (0, 1)]
                winners = self.gate(gates.MAX, *pairs)
                waiting = self._every_other(array, count - 1, 1)
                array = algebra.concat([winners, waiting], len(outer)) if count % 2 else winners
        return array

    def _every_other(self, array: Node, first: int, count: int) -> Node:
        position = Affine(first, (*dense_strides(array.shape)[:-1], 2))
        return self.algebra.view(array, (*array.shape[:-1], count), position)
