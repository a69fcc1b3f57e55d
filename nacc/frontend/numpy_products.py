"""NumPy's sums of products, each written with `@`."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from nacc.errors import NaccError
from nacc.frontend import functions
from nacc.frontend.expression import Expression, Operand, as_expression, operation, whole_numbers
from nacc.ir import build

_SUBSCRIPTS = re.compile(r"([A-Za-z,]*)(?:->([A-Za-z]*))?")


def _contracted(
    left: Expression, right: Expression, labels: tuple[list[Any], list[Any]], kept: set[Any]
) -> tuple[Expression, list[Any]]:
    """The product, summed over the shared labels that are not `kept`, and its labels."""
    lengths = dict(zip(labels[0], left.shape, strict=True))
    for label, length in zip(labels[1], right.shape, strict=True):
        if lengths.setdefault(label, length) != length:
            raise NaccError(f"the shapes {left.shape} and {right.shape} do not fit this product")
    shared = [label for label in labels[0] if label in labels[1]]
    stacked = [label for label in shared if label in kept]
    summed = [label for label in shared if label not in kept]
    rows, columns = ([label for label in side if label not in shared] for side in labels)

    def matrices(array: Expression, side: list[Any], *groups: list[Any]) -> Expression:
        order = [side.index(label) for group in (stacked, *groups) for label in group]
        sizes = [math.prod(lengths[label] for label in group) for group in groups]
        return functions.transpose(array, order).reshape(*map(lengths.get, stacked), *sizes)

    product = matrices(left, labels[0], rows, summed) @ matrices(right, labels[1], summed, columns)
    remaining = stacked + rows + columns
    return functions.reshape(product, [lengths[label] for label in remaining]), remaining


@operation
def tensordot(left: Operand, right: Operand, axes: Any = 2) -> Expression:
    left, right = as_expression(left), as_expression(right)
    axes = int(axes) if isinstance(axes, float) else axes
    sides = (list(range(-axes, 0)), list(range(axes))) if isinstance(axes, int) else axes
    first, second = list(range(left.ndim)), list(range(left.ndim, left.ndim + right.ndim))
    for one, other in zip(*(whole_numbers(side, "an axis") for side in sides), strict=True):
        second[build.normal_axis(other, right.ndim)] = build.normal_axis(one, left.ndim)
    return _contracted(left, right, (first, second), set())[0]


@operation
def einsum(subscripts: str, *operands: Operand, optimize: Any = False) -> Expression:
    """Multiplies from the left, and sums over each label as soon as nothing later has it."""
    form = isinstance(subscripts, str) and _SUBSCRIPTS.fullmatch(subscripts.replace(" ", ""))
    terms = form[1].split(",") if form else []
    arrays = [as_expression(operand) for operand in operands]
    if not form or any(len(set(term)) < len(term) for term in terms):
        raise NaccError("np.einsum supports letters only, each at most once in an operand")
    if list(map(len, terms)) != [array.ndim for array in arrays]:
        raise NaccError(f"the subscripts {subscripts} do not fit the operands' axes")
    letters = "".join(terms)
    wanted = form[2] or ""
    if form[2] is None:
        wanted = "".join(sorted(letter for letter in letters if letters.count(letter) == 1))
    result, labels = arrays[0], list(terms[0])
    for at in range(1, len(terms)):
        kept = set(wanted).union(*terms[at + 1 :])
        result, labels = _contracted(result, arrays[at], (labels, list(terms[at])), kept)
    unwanted = [at for at, label in enumerate(labels) if label not in wanted]
    order = [*map(labels.index, wanted), *unwanted]
    return functions.sum(functions.transpose(result, order), list(range(len(wanted), len(order))))


def inner(left: Operand, right: Operand) -> Expression:
    ranks = (as_expression(left).ndim, as_expression(right).ndim)
    if 0 in ranks:
        return functions.multiply(left, right)
    if ranks[1] > 2:
        return tensordot(left, right, (-1, -1))
    return functions.matmul(left, functions.transpose(right))


@operation
def convolve(left: Operand, right: Operand, mode: str = "full") -> Expression:
    short, long = sorted(map(as_expression, (left, right)), key=len)
    margins = {"full": (len(short) - 1,) * 2, "same": (len(short) // 2, (len(short) - 1) // 2)}
    if short.ndim != 1 or long.ndim != 1 or mode not in (*margins, "valid"):
        raise NaccError("np.convolve takes two vectors, and the mode full, same or valid")
    before, after = margins.get(mode, (0, 0))
    padded = functions.concat([np.zeros(before), long, np.zeros(after)])
    windows = build.view(padded.node, (len(padded) - len(short) + 1, len(short)), 0, (1, 1))
    return functions.matmul(Expression(windows), short[::-1])


@operation
def cross(left: Operand, right: Operand) -> Expression:
    a, b = as_expression(left), as_expression(right)
    if a.shape[-1:] != (3,) or b.shape[-1:] != (3,):
        raise NaccError("np.cross takes vectors of 3, along the last axis")
    ahead, behind = (..., [1, 2, 0]), (..., [2, 0, 1])
    return functions.subtract(a[ahead] * b[behind], a[behind] * b[ahead])


def _dot(left: Operand, right: Operand) -> Expression:
    ranks = (as_expression(left).ndim, as_expression(right).ndim)
    if ranks[1] > 2:
        raise NaccError("np.dot is not supported on a stack of matrices", "Use @.")
    return functions.multiply(left, right) if 0 in ranks else functions.matmul(left, right)


FUNCTIONS: dict[str, Callable[..., Expression]] = {
    "dot": _dot,
    "cross": cross,
    "inner": inner,
    "outer": lambda left, right: (
        functions.reshape(left, -1)[:, None] * functions.reshape(right, -1)
    ),
    "vdot": lambda left, right: functions.reshape(left, -1) @ functions.reshape(right, -1),
    "tensordot": tensordot,
    "einsum": einsum,
    "convolve": convolve,
}
