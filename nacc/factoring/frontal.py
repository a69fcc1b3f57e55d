"""The multifrontal L D L': each front is factored as a dense block, and updates only its parent.

Matrices lie by columns. The sizes of BLAS's calls depend on the pattern alone.
"""

from functools import cache, cached_property
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic
from scipy import sparse

from nacc.backend.jit import entry, inner, outlined
from nacc.factoring.symbolic import EliminationTree, Fronts, Indices, make_fronts
from nacc.ir.node import Array

# Columns are factored this many at a time, and updated in strips that waste little of a triangle.
_PANEL, _STRIP = 8, 48
# Under this many multiplications, a call to BLAS costs more than it saves.
_SMALL_PRODUCT = 200


class Multifrontal:
    def __init__(self, upper: Any, tree: EliminationTree, work: float) -> None:
        self.work, self._upper, self._tree = work, upper, tree
        self._pivots = np.empty(len(tree.order))

    @cached_property
    def _layout(self) -> tuple[Fronts, Indices, tuple[Array, Array, Array]]:
        """With room for L, for the updates, and for one block of L D."""
        fronts, targets, room = make_fronts(self._upper, self._tree)
        blocks = fronts.blocks
        return (
            fronts,
            targets,
            (np.empty(blocks[-1]), np.empty(room), np.empty(np.diff(blocks).max())),
        )

    def factor(self, upper: Any) -> bool:
        fronts, targets, (entries, updates, scratch) = self._layout
        entries.fill(0.0)
        entries[targets] = upper.data
        return _factor(fronts, entries, self._pivots, updates, scratch, _dgemm())

    def solve(self, right: Array) -> Array:
        fronts, _, (entries, _, scratch) = self._layout
        x, solution = right[self._tree.order], np.empty(len(right))
        _substitute(fronts, entries, self._pivots, x, scratch)
        solution[self._tree.order] = x
        return solution

    def pivots(self) -> Array:
        return self._pivots

    def lower(self) -> Any:
        fronts, _, (entries, _, _) = self._layout
        widths = np.diff(fronts.firsts)
        heights = np.repeat(np.diff(fronts.starts), widths)
        ends = np.append(0, np.cumsum(heights))
        at = np.arange(ends[-1]) + np.repeat(
            np.repeat(fronts.starts[:-1], widths) - ends[:-1], heights
        )
        lower = sparse.csc_array((entries.copy(), fronts.rows[at], ends), self._upper.shape)
        lower.eliminate_zeros()
        return lower


@cache
def _dgemm() -> int:
    return int(get_cython_function_address("scipy.linalg.cython_blas", "dgemm"))


@intrinsic  # type: ignore[untyped-decorator]
def _call_dgemm(typing_context: Any, address: Any, c: Any, a: Any, b: Any, sizes: Any) -> Any:
    """C -= A B'. The sizes are m, n and k, and the strides of C's columns and of A's and B's."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def cell(value: Any) -> Any:
            return cgutils.alloca_once_value(builder, value)

        arrays = zip(signature.args[1:4], arguments[1:4], strict=True)
        c, a, b = (context.make_array(kind)(context, builder, each).data for kind, each in arrays)
        sizes = cgutils.unpack_tuple(builder, arguments[4])
        m, n, k, c_stride, stride = (cell(builder.trunc(each, cgutils.int32_t)) for each in sizes)
        plain, transposed = (cell(cgutils.int8_t(ord(letter))) for letter in "NT")
        minus, one = (cell(ir.DoubleType()(number)) for number in (-1.0, 1.0))
        given = [plain, transposed, m, n, k, minus, a, stride, b, stride, one, c, c_stride]
        kind = ir.FunctionType(ir.VoidType(), [each.type for each in given])
        builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), given)
        return context.get_dummy_value()

    return types.void(address, c, a, b, sizes), generate


@inner
def _subtract_multiple(
    to: Any, at: int, source: Any, begin: int, count: int, factor: float
) -> None:
    """Unsigned indices cannot wrap around, which lets the loop be vectorised."""
    for i in range(count):
        to[np.uint64(at + i)] -= factor * source[np.uint64(begin + i)]


@outlined
def _subtract_product(c: Any, a: Any, b: Any, sizes: Any, dgemm: int) -> None:
    """As `_call_dgemm`, but what lies above C's diagonal may be left."""
    m, n, k, c_stride, stride = sizes
    if m * n * k >= _SMALL_PRODUCT:
        _call_dgemm(dgemm, c, a, b, sizes)
        return
    for j in range(n):
        for each in range(k):
            at = each * stride + j
            _subtract_multiple(c, j * c_stride + j, a, at, m - j, b[at])


@inner
def _extend_add(block: Any, update: Any, height: int, width: int, child: Any, places: Any) -> None:
    count = len(places)
    for j in range(count):
        column = np.intp(places[j])
        if column < width:
            to, at = block, column * height
        else:
            to, at = update, (column - width) * (height - width) - width
        for i in range(j, count):
            to[np.uint64(at + places[np.uint64(i)])] += child[np.uint64(j * count + i)]


@inner
def _factor_block(block: Any, height: int, pivots: Any, scaled: Any, dgemm: int) -> bool:
    """Leaves L under the block's diagonal, zeros on and above it, and L D in `scaled`."""
    for first in range(0, len(pivots), _PANEL):
        last = min(first + _PANEL, len(pivots))
        if first:
            sizes = height - first, last - first, first, height, height
            corner = block[first * height + first :]
            _subtract_product(corner, block[first:], scaled[first:], sizes, dgemm)
        for j in range(first, last):
            top = j * height
            for each in range(first, j):
                at = each * height + j
                _subtract_multiple(block, top + j, block, at, height - j, scaled[at])
            pivot = pivots[j] = block[top + j]
            if not abs(pivot) > 0:
                return False
            for at in range(top + first, top + j + 1):
                block[at] = 0.0
            for at in range(top + j + 1, top + height):
                scaled[np.uint64(at)] = block[np.uint64(at)]
                block[np.uint64(at)] /= pivot
    return True


@entry
def _factor(fronts: Any, entries: Any, pivots: Any, room: Any, scaled: Any, dgemm: int) -> bool:
    firsts, starts, _, places, blocks, updates, last_children, siblings = fronts
    for front in range(len(updates)):
        width, height = firsts[front + 1] - firsts[front], starts[front + 1] - starts[front]
        block, update, below = entries[blocks[front] :], room[updates[front] :], height - width
        for j in range(below):
            for at in range(j * below + j - j % _STRIP, (j + 1) * below):
                update[np.uint64(at)] = 0.0
        child = last_children[front]
        while child >= 0:
            passed = places[starts[child] + firsts[child + 1] - firsts[child] : starts[child + 1]]
            _extend_add(block, update, height, width, room[updates[child] :], passed)
            child = siblings[child]
        if not _factor_block(
            block, height, pivots[firsts[front] : firsts[front + 1]], scaled, dgemm
        ):
            return False
        for j in range(0, below, _STRIP):
            sizes = below - j, min(_STRIP, below - j), width, below, height
            corner = update[j * below + j :]
            _subtract_product(corner, block[width + j :], scaled[width + j :], sizes, dgemm)
    return True


@inner
def _dot(entries: Any, at: int, x: Any, begin: int, end: int) -> float:
    """In two sums, which the processor works on at once."""
    even = odd = 0.0
    for i in range(begin, end - 1, 2):
        even += entries[np.uint64(at + i)] * x[np.uint64(i)]
        odd += entries[np.uint64(at + i + 1)] * x[np.uint64(i + 1)]
    return even + odd + (entries[at + end - 1] * x[end - 1] if (end - begin) % 2 else 0.0)


@entry
def _substitute(fronts: Any, entries: Any, pivots: Any, x: Any, near: Any) -> None:
    """`near` holds the part of x that a front reads."""
    firsts, starts, rows, _, blocks = fronts[:5]
    for front in range(len(firsts) - 1):
        first, start, height = firsts[front], starts[front], starts[front + 1] - starts[front]
        for i in range(height):
            near[i] = x[rows[np.uint64(start + i)]]
        for j in range(firsts[front + 1] - first):
            at = blocks[front] + j * height + j + 1
            _subtract_multiple(near, j + 1, entries, at, height - j - 1, near[j])
        for i in range(height):
            x[rows[np.uint64(start + i)]] = near[i]
    for front in range(len(firsts) - 2, -1, -1):
        first, start, height = firsts[front], starts[front], starts[front + 1] - starts[front]
        for i in range(height):
            near[i] = x[rows[np.uint64(start + i)]]
        for j in range(firsts[front + 1] - first - 1, -1, -1):
            later = _dot(entries, blocks[front] + j * height, near, j + 1, height)
            x[first + j] = near[j] = near[j] / pivots[first + j] - later
