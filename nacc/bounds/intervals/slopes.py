"""Lipschitz constants of every element of every node, by rules on whole arrays.

Three views of a node's Jacobian check each other: the sum of magnitudes along each row, the
Euclidean norm of each row taken variable by variable, and the operator norm of the whole.
"""

import math
from collections.abc import Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np

from nacc.bounds.intervals import broadcast
from nacc.bounds.intervals.broadcast import plus, times
from nacc.bounds.intervals.ranges import MINUS_ONE, ONE, Ranges
from nacc.ir.node import Array, Concat, Contract, Gather, Map, Node, Reduce, Variable, View
from nacc.ir.strides import Affine, injective, unflatten
from nacc.ops import gates
from nacc.ops.dispatch import MissingRuleError
from nacc.rigorous.definite import spectral_norm
from nacc.rigorous.linear import most_copies
from nacc.rigorous.magnitudes import root
from nacc.rigorous.rounding import inflate, norm_up

MOST_SEPARATE_VARIABLES = 12
# Operations in the Gram matrices behind all the proofs of spectral norms.
SPECTRAL_OPERATIONS = 4e9

# Bounds on some operands of a node, by their position.
Parts = Mapping[int, Array]


class RowNorms(NamedTuple):
    """Bounds on the gradients of a node's elements with respect to one variable.

    Elements that differ along an axis in `apart` depend on different elements of the variable, so
    their gradients are orthogonal.
    """

    norms: Array
    apart: frozenset[int]


def parts_of(node: Node, known: Mapping[Node, Array]) -> Parts:
    return {at: known[operand] for at, operand in enumerate(node.operands) if operand in known}


def push(ranges: Ranges, node: Node, parts: Parts) -> Array:
    """Bounds how far the node moves if its operands move by at most `parts`."""
    if isinstance(node, View | Concat | Gather):
        still = np.zeros((1,) * len(node.operands[0].shape))
        return ranges.move(node, [parts.get(at, still) for at in range(len(node.operands))], np.max)
    if isinstance(node, Contract):
        return plus(*(_weighted(ranges, node, at, part) for at, part in parts.items()))
    terms = [_scaled(ranges, node, at, part) for at, part in parts.items()]
    if isinstance(node, Map):
        return reduce(np.maximum, terms) if node.gate in (gates.MAX, gates.MIN) else plus(*terms)
    assert isinstance(node, Reduce)
    shape = node.operands[0].shape
    summed = broadcast.total(shape, terms[0], node.axes)
    if node.name == "sum":
        return summed
    if node.name == "norm":
        return np.minimum(summed, broadcast.length(shape, parts[0], node.axes))
    if node.name not in ("max", "min", "logsumexp"):
        raise MissingRuleError(node.name)
    # The partial derivatives of these are the weights of a mean.
    return np.asarray(np.minimum(summed, np.where(terms[0] > 0, parts[0], 0.0).max(node.axes)))


def _scaled(ranges: Ranges, node: Node, at: int, part: Array) -> Array:
    partial = ranges.partials[node][at]
    if isinstance(node, Map) and node.size > ranges.cap:
        part = broadcast.collapse(part, broadcast.fitted(node.shape, ranges.cap), np.max)
    return part if partial is ONE or partial is MINUS_ONE else times(partial.magnitude, part)


def bilinear(ranges: Ranges, node: Contract, left: Array, right: Array) -> Array:
    """At least the contraction of two nonnegative arrays."""
    first, second = broadcast.product_shapes(node, left.shape, right.shape, ranges.cap)
    return broadcast.product_above(
        node, broadcast.collapse(left, first, np.max), broadcast.collapse(right, second, np.max)
    )


def _weighted(ranges: Ranges, node: Contract, at: int, part: Array, squared: bool = False) -> Array:
    """Contracts `part`, in the place of operand `at`, with the other operand's magnitudes."""
    pair = [part, ranges.operands(node)[1 - at].magnitude][:: -1 if at else 1]
    if not squared:
        return bilinear(ranges, node, *pair)
    return np.asarray(inflate(np.sqrt(bilinear(ranges, node, *(times(a, a) for a in pair)))))


class Slopes:
    """Each element's Lipschitz constant in the `maximum` and the `euclidean` norm.

    `operator` bounds the Euclidean constant of each node as a whole.
    """

    def __init__(self, ranges: Ranges) -> None:
        self.ranges = ranges
        self.maximum: dict[Node, Array] = {}
        self.euclidean: dict[Node, Array] = {}
        self.operator: dict[Node, float] = {}
        self._operations = SPECTRAL_OPERATIONS
        few = len(ranges.program.variables) <= MOST_SEPARATE_VARIABLES
        self._rows: dict[Node, dict[Node, RowNorms]] = {
            variable: {} for variable in ranges.program.variables if few
        }
        for node in ranges.nodes:
            if isinstance(node, Variable):
                self._begin(node)
            else:
                self._advance(node)

    def _begin(self, node: Variable) -> None:
        ones = self.maximum[node] = self.euclidean[node] = np.ones((1,) * len(node.shape))
        self.operator[node] = 1.0
        if node in self._rows:
            self._rows[node][node] = RowNorms(ones, frozenset(range(len(node.shape))))

    def _advance(self, node: Node) -> None:
        self.maximum[node] = push(self.ranges, node, parts_of(node, self.maximum))
        operator = self._operator(node)
        found = [push(self.ranges, node, parts_of(node, self.euclidean))]
        if isinstance(node, Contract):
            found.append(plus(*(self._by_rows(node, at) for at in parts_of(node, self.maximum))))
        separate = []
        for known in self._rows.values():
            if rows := {at: known[each] for at, each in enumerate(node.operands) if each in known}:
                known[node] = RowNorms(self._row_norms(node, rows), _apart(node, rows))
                separate.append(known[node].norms)
        if len(separate) > 1:
            separate = [inflate(np.sqrt(plus(*(times(norms, norms) for norms in separate))))]
        self.euclidean[node] = self._least([*found, *separate], operator)
        whole = broadcast.length(node.shape, self.euclidean[node])
        self.operator[node] = min(operator, float(whole))

    def _least(self, bounds: list[Array], ceiling: float) -> Array:
        shape = np.broadcast_shapes(*(bound.shape for bound in bounds))
        shape = broadcast.fitted(shape, max(self.ranges.cap, *(bound.size for bound in bounds)))
        fitted = (broadcast.collapse(bound, shape, np.max) for bound in bounds)
        return np.asarray(np.minimum(reduce(np.minimum, fitted), ceiling))

    def _row_norms(self, node: Node, rows: Mapping[int, RowNorms]) -> Array:
        """Like `push`, but orthogonal gradients add as the sides of a right triangle."""
        if isinstance(node, Contract):
            terms = []
            for at, (norms, apart) in rows.items():
                ways = [_weighted(self.ranges, node, at, norms)]
                if apart.issuperset(node.summed_axes(at)):
                    ways.append(_weighted(self.ranges, node, at, norms, squared=True))
                terms.append(self._least(ways, math.inf))
            return plus(*terms)
        plain = push(self.ranges, node, {at: each.norms for at, each in rows.items()})
        if isinstance(node, Reduce) and rows[0].apart.issuperset(node.axes):
            scaled = _scaled(self.ranges, node, 0, rows[0].norms)
            return np.minimum(plain, broadcast.length(node.operands[0].shape, scaled, node.axes))
        return plain

    def _by_rows(self, node: Contract, at: int) -> Array:
        """A weighted sum of an operand is no steeper than the weights' norm times the operand."""
        other, summed = node.operands[1 - at], node.summed_axes(1 - at)
        lengths = broadcast.length(
            other.shape, self.ranges.operands(node)[1 - at].magnitude, summed
        )
        labels = [label for label in node.labels[1 - at] if label in node.labels[2]]
        placed = lengths.transpose([labels.index(k) for k in node.labels[2] if k in labels])
        missing = [axis for axis, label in enumerate(node.labels[2]) if label not in labels]
        return times(np.expand_dims(placed, tuple(missing)), self.operator[node.operands[at]])

    def _operator(self, node: Node) -> float:
        norms = {at: self.operator[each] for at, each in enumerate(node.operands) if each.varies}
        if isinstance(node, View | Gather):
            copies = most_copies(node, self.ranges.fixed.get(node.operands[-1]))
            return float(times(root(float(copies)), norms[0]))
        if isinstance(node, Reduce):
            terms = node.count if node.name == "sum" else 1
            return float(times(root(float(terms)), norms[0]))
        if isinstance(node, Contract):
            return float(plus(*(times(self._gain(node, 1 - at), n) for at, n in norms.items())))
        if isinstance(node, Map):
            partials = self.ranges.partials[node]
            norms = {at: float(times(partials[at].magnitude.max(), n)) for at, n in norms.items()}
            if node.gate not in (gates.MAX, gates.MIN):
                return float(plus(*norms.values()))
        return float(norm_up(np.array(list(norms.values()))))

    def _gain(self, node: Contract, at: int) -> float:
        """Bounds the operator norm of contracting with operand `at`, whatever its value."""
        operand, summed = node.operands[at], node.summed_axes(at)
        z = self.ranges.operands(node)[at]
        free = tuple(
            i for i, label in enumerate(node.labels[at]) if label not in node.labels[1 - at]
        )
        sums = [broadcast.total(operand.shape, z.magnitude, axes).max() for axes in (summed, free)]
        frobenius = broadcast.length(operand.shape, z.magnitude, summed + free).max()
        gain = float(min(frobenius, inflate(np.sqrt(times(*sums)))))
        height = math.prod(operand.shape[axis] for axis in summed)
        cost = operand.size * min(height, operand.size // height)
        is_matrix = len(summed + free) == len(operand.shape) and z.lower.shape == operand.shape
        if is_matrix and operand.size < cost <= self._operations:
            self._operations -= cost
            matrix = z.lower if z.lower is z.upper else z.magnitude
            gain = min(gain, spectral_norm(matrix.transpose(summed + free).reshape(height, -1)))
        return gain


def _apart(node: Node, rows: Mapping[int, RowNorms]) -> frozenset[int]:
    """The axes along which the node's elements still depend on different elements of a variable."""
    at, (_, apart) = next(iter(rows.items()))
    source = node.operands[at].shape
    if isinstance(node, Map) and len({node.operands[each] for each in rows}) == 1:
        return apart
    if isinstance(node, Reduce):
        kept = [axis for axis in range(len(source)) if axis not in node.axes]
        return frozenset(new for new, old in enumerate(kept) if old in apart)
    if isinstance(node, Contract) and len(rows) == 1:
        labels = {node.labels[at][axis] for axis in apart}
        return frozenset(axis for axis, label in enumerate(node.labels[2]) if label in labels)
    if not isinstance(node, View):
        return frozenset()
    flat = Affine(node.offset, node.strides)
    moving = tuple(n if stride else 1 for n, stride in zip(node.shape, node.strides, strict=True))
    found = {axis for axis, length in enumerate(node.shape) if length == 1}
    if all(axis in apart or n == 1 for axis, n in enumerate(source)) and injective(flat, moving):
        found.update(np.flatnonzero(node.strides).tolist())
    for axis, index in enumerate(unflatten(flat, node.shape, source) or ()):
        if axis in apart and np.count_nonzero(index.strides) == 1:
            found.update(np.flatnonzero(index.strides).tolist())
    return frozenset(found)
