"""Products with sparse matrices, as gathers and sums whose size follows the nonzeros."""

from typing import NamedTuple

import numpy as np

from nacc.ir import build
from nacc.ir.arrays import AnyArray
from nacc.ir.node import Gather, Map, Node, View, ordered
from nacc.ir.sparse import SparseData
from nacc.ops import gates

# A sparse matrix is followed through this many operations, which bounds the cost of looking.
_DEPTH = 6
# From this many entries on, kernels work through a list of them and not through the buckets.
_FEWEST_LISTED = 16


class Triplets(NamedTuple):
    """A matrix that has `values` at these rows and columns, and 0 elsewhere."""

    rows: AnyArray
    columns: AnyArray
    values: Node

    @property
    def transposed(self) -> Triplets:
        return Triplets(self.columns, self.rows, self.values)


def triplets(node: Node, depth: int = _DEPTH) -> Triplets | None:
    """None unless the node is a sparse matrix, or is made of one in a way that keeps its zeros."""
    if isinstance(node, SparseData):
        listed = node.matrix.tocoo(copy=False)
        return Triplets(listed.row.astype(np.int64), listed.col.astype(np.int64), node.entries)
    if len(node.shape) != 2 or not depth or not isinstance(node, View | Gather | Map):
        return None
    for at, operand in enumerate(node.operands):
        if not operand.varies and (inner := triplets(operand, depth - 1)):
            return _mapped(node, at, inner) if isinstance(node, Map) else _selected(node, inner)
    return None


def _selected(node: View | Gather, inner: Triplets) -> Triplets | None:
    """A transpose, a slice, or rows at constant positions. SciPy says where the entries go."""
    from scipy.sparse import csr_array

    shape = node.operands[0].shape
    numbers = csr_array((np.arange(1, len(inner.rows) + 1), inner[:2]), shape)
    if isinstance(node, Gather):
        rows = build.constant_value(node.operands[1])
        if rows is None or rows.ndim != 1:
            return None
        numbers = numbers[rows.astype(np.int64)]
    else:
        first = divmod(node.offset, shape[1])
        for order in (slice(None), slice(None, None, -1)):
            (down, across), (height, width) = node.strides[order], node.shape[order]
            columns = first[1] + across * np.arange(width)
            if down % shape[1] == 0 and 0 <= columns[-1] < shape[1]:
                numbers = numbers[first[0] + down // shape[1] * np.arange(height)][:, columns]
                numbers = numbers.T if order.step else numbers
                break
        else:
            return None
    listed = numbers.tocoo()
    values = _taken(inner.values, listed.data - 1)
    return Triplets(listed.row.astype(np.int64), listed.col.astype(np.int64), values)


def _mapped(node: Map, at: int, inner: Triplets) -> Triplets | None:
    gate, other = node.gate, node.operands[-1 - at]
    if gate.arity == 1 and gate.keeps_zero:
        return inner._replace(values=build.apply(gate, inner.values))
    if gate is gates.POWER and not at:
        exponent = build.constant_value(other.operands[0] if isinstance(other, View) else other)
        keeps_zero = exponent is not None and bool((exponent > 0).all())
    else:
        keeps_zero = gate is gates.MULTIPLY or (gate is gates.DIVIDE and not at)
    if not keeps_zero:
        return None
    if other is node.operands[at]:
        return inner._replace(values=build.apply(gate, inner.values, inner.values))
    offset, strides = 0, (node.shape[1], 1)
    if isinstance(other, View):
        offset, strides, other = (
            other.offset,
            (other.strides[0], other.strides[1]),
            other.operands[0],
        )
    if any(isinstance(each, SparseData) for each in ordered([other])):
        return None
    positions = offset + inner.rows * strides[0] + inner.columns * strides[1]
    operands = [inner.values, _taken(build.reshape(other, (-1,)), positions)]
    return inner._replace(values=build.apply(gate, *operands[:: -1 if at else 1]))


def _taken(table: Node, positions: AnyArray) -> Node:
    return build.gather(table, build.constant(positions))


def product(matrix: Triplets, height: int, dense: Node) -> Node:
    """`matrix @ dense`, for a vector or a matrix."""
    order = np.argsort(matrix.rows, kind="stable")
    sums = in_buckets(matrix, height, dense, order)
    if (
        len(dense.shape) > 1
        or matrix.values.varies
        or len(order) < _FEWEST_LISTED
        or not dense.varies
    ):
        return sums
    is_sorted = (np.diff(matrix.rows) >= 0).all()
    values = matrix.values if is_sorted else _taken(matrix.values, order)
    places = (build.constant(each[order]) for each in (matrix.rows, matrix.columns))
    return build.named("sparse_product", sums, dense, values, *places)


def in_buckets(matrix: Triplets, height: int, dense: Node, order: AnyArray) -> Node:
    """The product, given the stable `order` of the entries by row.

    Rows of similar length form a bucket, padded by under a quarter. A row's padding follows its
    own length alone, so its value does not depend on the rows that come with it.
    """
    rest = dense.shape[1:]
    lengths = np.bincount(matrix.rows, minlength=height)
    starts = np.cumsum(lengths) - lengths
    steps = 1 << np.maximum(np.frexp(lengths)[1] - 3, 0).astype(np.int64)
    widths = -(-lengths // steps) * steps
    values = build.concat([matrix.values, build.constant([0.0])], 0)
    sums = []
    for width in np.unique(widths).tolist():
        rows = np.flatnonzero(widths == width)[:, None]
        if not width:
            sums.append(build.broadcast(build.constant(0.0), (len(rows), *rest)))
            continue
        # Padding repeats the row's last column, so that it adds no dependence.
        slots = np.arange(width)
        entries = order[starts[rows] + np.minimum(slots, lengths[rows] - 1)]
        factors = _taken(values, np.where(slots < lengths[rows], entries, len(order)))
        factors = build.reshape(factors, factors.shape + (1,) * len(rest))
        terms = build.apply(gates.MULTIPLY, factors, _taken(dense, matrix.columns[entries]))
        sums.append(build.reduce("sum", terms, (1,)))
    joined = build.concat(sums, 0)
    if (np.diff(widths) >= 0).all():
        return joined
    return _taken(joined, np.argsort(np.argsort(widths, kind="stable")))


def matmul(left: Node, right: Node) -> Node | None:
    """None unless one side is sparse, and the other a vector or a matrix."""
    if max(len(left.shape), len(right.shape)) > 2:
        return None
    if matrix := triplets(left):
        return product(matrix, left.shape[0], right)
    if matrix := triplets(right):
        order = range(len(left.shape))[::-1]
        turned = product(matrix.transposed, right.shape[1], build.transpose(left, order))
        return build.transpose(turned, order)
    return None


def total(node: Node, axes: tuple[int, ...]) -> Node | None:
    """The sum over the axes, or None unless the node is sparse."""
    if not (axes and (matrix := triplets(node))):
        return None
    if len(axes) == 2:
        return build.reduce("sum", matrix.values, (0,))
    ones = build.broadcast(build.constant(1.0), (node.shape[axes[0]],))
    return product(matrix if axes[0] else matrix.transposed, node.shape[1 - axes[0]], ones)
