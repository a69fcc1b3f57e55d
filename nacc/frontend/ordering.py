"""Order statistics, by a sorting network of min and max, and sums by group."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nacc.errors import NaccError
from nacc.frontend import functions, sparse
from nacc.frontend.expression import Expression, Operand, as_expression, operation, whole_number
from nacc.ir import build
from nacc.ir.node import Node, Nonzero
from nacc.ops import gates
from nacc.streaming.blockwise import gather


def _rows(table: Node, shape: tuple[int, ...], first: int, steps: tuple[int, ...]) -> Node:
    """A view that takes whole rows of a matrix."""
    width = table.shape[1]
    return build.view(table, (*shape, width), first * width, (*(s * width for s in steps), 1))


def _exchanged(table: Node, half: int, *, mirrored: bool) -> Node:
    """In each block of 2 `half` rows, orders every row of the first half with one of the second.

    Rows beyond the end count as infinite, so a row that would meet one of them stays.
    """
    length, width = table.shape
    blocks, left = divmod(length, 2 * half)
    end, parts = length - left, []

    def exchange(count: int, pairs: int, low: int, high: int) -> list[Node]:
        lows = _rows(table, (count, pairs), low, (2 * half, 1))
        ahead = _rows(table, (count, pairs), high, (2 * half, 1))
        if not mirrored:
            return [build.apply(gate, lows, ahead) for gate in (gates.MIN, gates.MAX)]
        back = [_rows(table, (count, pairs), at + pairs - 1, (2 * half, -1)) for at in (high, low)]
        return [build.apply(gates.MIN, lows, back[0]), build.apply(gates.MAX, back[1], ahead)]

    if blocks:
        parts.append(build.concat(exchange(blocks, half, 0, half), 1))
    if (pairs := left - half) > 0:
        staying = _rows(table, (half - pairs,), end + (0 if mirrored else pairs), (1,))
        lows, highs = exchange(1, pairs, end + (half - pairs if mirrored else 0), end + half)
        parts += [staying, lows, highs] if mirrored else [lows, staying, highs]
    elif left:
        parts.append(_rows(table, (left,), end, (1,)))
    return build.concat([build.reshape(part, (-1, width)) for part in parts if part.size], 0)


def _sorted(table: Node) -> Node:
    """Sorts each column, by Batcher's bitonic network."""
    for level in range((table.shape[0] - 1).bit_length() if table.size else 0):
        for step in range(level, -1, -1):
            table = _exchanged(table, 1 << step, mirrored=step == level)
    return table


def _largest(table: Node, count: int) -> Node:
    """The `count` largest of each column. Short sorts first drop most of those that cannot be."""
    group, width = 4 << (count - 1).bit_length(), table.shape[1]
    while (groups := table.shape[0] // group) >= 16:
        # Row i of the matrix below has one member of each group.
        heats = _sorted(build.reshape(_rows(table, (groups * group,), 0, (1,)), (group, -1)))
        winners = build.reshape(_rows(heats, (count,), group - count, (1,)), (-1, width))
        others = _rows(table, (table.shape[0] % group,), groups * group, (1,))
        table = build.concat([winners, others], 0)
    return _rows(_sorted(table), (count,), table.shape[0] - count, (1,))


def _lines(array: Operand, axis: Any) -> tuple[Expression, Node]:
    """The array with the axes merged into its last, and a matrix with those lines as columns."""
    array = as_expression(array)
    axes = functions.normal_axes(array, axis)
    kept = [at for at in range(array.ndim) if at not in axes]
    length, shape = math.prod(array.shape[at] for at in axes), [array.shape[at] for at in kept]
    lines = functions.transpose(array, [*kept, *axes]).reshape([*shape, length])
    return lines, lines.reshape(math.prod(shape), length).T.node


def _sorted_lines(lines: Expression, table: Node) -> Expression:
    return functions.named("sort", Expression(_sorted(table)).T.reshape(lines.shape), lines)


@operation
def sort(array: Operand, axis: Any = -1) -> Expression:
    result = _sorted_lines(*_lines(array, axis))
    if axis is None:
        return result
    order = list(range(result.ndim - 1))
    order.insert(functions.normal_axes(result, axis)[0], result.ndim - 1)
    return result.transpose(order)


@operation
def quantile(array: Operand, q: Operand, axis: Any = None) -> Expression:
    """Interpolates between neighbours, as NumPy does by default."""
    lines, table = _lines(array, axis)
    levels = build.constant_value(as_expression(q).node)
    if levels is None or not ((levels >= 0) & (levels <= 1)).all():
        raise NaccError("a quantile's level must be a constant from 0 to 1")
    if not lines.shape[-1]:
        raise NaccError("an empty array has no quantile", "Check the slice or mask that made it.")
    places = levels * (lines.shape[-1] - 1)
    below, above = np.floor(places), np.ceil(places)
    ordered = _sorted_lines(lines, table).reshape(table.shape[::-1]).T
    value, share = ordered[below], (places - below)[..., None]
    if share.any():
        value = functions.add((1 - share) * value, share * ordered[above])
    return value.reshape([*levels.shape, *lines.shape[:-1]])


@operation
def sum_largest(array: Operand, k: Any, axis: Any = None) -> Expression:
    lines, table = _lines(array, axis)
    count = whole_number(k, "k")
    if not 1 <= count <= lines.shape[-1]:
        raise NaccError(f"k must be from 1 to {lines.shape[-1]}, not {count}")
    total = Expression(_largest(table, count)).sum(0).reshape(lines.shape[:-1])
    return functions.named("sum_largest", total, lines, as_expression(float(count)))


@operation
def bincount(x: Operand, weights: Operand | None = None, minlength: Any = 0) -> Expression:
    """The sum of the weights in each group, where x numbers the groups from 0."""
    groups = as_expression(x)
    terms = functions.ones(groups.shape) if weights is None else as_expression(weights)
    if groups.ndim != 1 or terms.shape != groups.shape or groups.node.varies:
        raise NaccError("bincount takes a vector of fixed group numbers, and a weight for each")
    (numbers,) = gather([groups.node])
    count = max(whole_number(minlength, "minlength"), int(numbers.max(initial=-1)) + 1)
    build.check_size((count,))
    positions = build.positions(build.constant(numbers), count, wrap=False)
    if not numbers.size:
        return functions.zeros(count)
    ones = functions.ones(groups.shape).node
    if build.constant_value(groups.node) is None:
        # The groups shape the graph. This count fails on other groups, which builds it again.
        same = build.apply(gates.EQUAL, groups.node, build.constant(numbers))
        all_rows = Nonzero(same, len(numbers))
        ones, positions = build.gather(ones, all_rows), build.gather(positions, all_rows)
    matrix = sparse.Triplets(numbers.astype(np.int64), np.arange(len(numbers)), ones)
    sums = sparse.in_buckets(matrix, count, terms.node, np.argsort(numbers, kind="stable"))
    return Expression(build.named("bincount", sums, terms.node, positions))


FUNCTIONS: dict[str, Callable[..., Expression]] = {
    **{each.__name__: each for each in (sort, quantile, sum_largest, bincount)},
    "median": lambda array, axis=None: quantile(array, 0.5, axis),
    "percentile": lambda array, q, axis=None: quantile(array, functions.divide(q, 100.0), axis),
    "sum_smallest": lambda array, k, axis=None: -sum_largest(functions.negative(array), k, axis),
}
