"""More of NumPy, written with the circuit functions, so that existing code can be traced."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nacc.errors import NaccError
from nacc.graph import build, functions
from nacc.graph.expression import Constraint, Expression, Operand, as_expression, operation


def _moved(layout: Callable[..., Any]) -> Callable[..., Expression]:
    """A function of one array that only moves its elements. NumPy itself says where they go."""

    @operation
    def function(array: Operand, *arguments: Any, **keywords: Any) -> Expression:
        source = as_expression(array)
        numbers = np.arange(source.size).reshape(source.shape)
        named = {key: _plain(value) for key, value in keywords.items()}
        positions = np.asarray(layout(numbers, *map(_plain, arguments), **named))
        if np.array_equal(positions.ravel(), numbers.ravel()):
            return Expression(build.reshape(source.node, positions.shape), spread=True)
        return functions.reshape(source, -1)[positions]

    return function


def _plain(argument: Any) -> Any:
    """An array of positions or counts, which `operation` has made an expression, as it was."""
    if not isinstance(argument, Expression):
        return argument
    value = build.constant_value(argument.node)
    if value is None or (value != np.floor(value)).any():
        raise NaccError("positions and counts must be whole constants here", "Write x[positions].")
    return value.astype(bool if argument.boolean else np.intp)


def _along(array: Expression, axis: int, key: slice) -> Expression:
    return array[(slice(None),) * build.normal_axis(axis, array.ndim) + (key,)]


@operation
def _diff(array: Operand, n: int = 1, axis: int = -1) -> Expression:
    result = as_expression(array)
    for _ in range(n):
        result = _along(result, axis, slice(1, None)) - _along(result, axis, slice(-1))
    return result


@operation
def _cumsum(array: Operand, axis: int | None = None) -> Expression:
    """Doubles the reach of each sum round by round, so n elements need log n rounds."""
    result, axis = (
        (functions.reshape(array, -1), 0) if axis is None else (as_expression(array), axis)
    )
    reach = 1
    while reach < result.shape[build.normal_axis(axis, result.ndim)]:
        sums = _along(result, axis, slice(reach, None)) + _along(result, axis, slice(-reach))
        result = functions.concat([_along(result, axis, slice(reach)), sums], axis)
        reach *= 2
    return result


@operation
def _prod(array: Operand) -> Expression:
    return functools.reduce(functions.multiply, functions.reshape(array, -1), as_expression(1.0))


@operation
def _var(array: Operand, axis: Any = None, *, keepdims: bool = False) -> Expression:
    centred = functions.subtract(array, functions.mean(array, axis, keepdims=True))
    return functions.mean(centred * centred, axis, keepdims=keepdims)


@operation
def _where(condition: Any, chosen: Operand, otherwise: Operand) -> Expression:
    if isinstance(condition, Constraint) or as_expression(condition).node.varies:
        raise NaccError(
            "np.where would branch on a variable",
            "Write np.maximum(a, b) for np.where(a > b, a, b), or use relu, min, abs or clip.",
        )
    mask = as_expression(condition) != 0
    return functions.add(mask * chosen, (1 - mask) * otherwise)


def _paired(reduction: Callable[..., Expression]) -> Callable[..., Expression]:
    """A reduction over two operands that broadcast together."""

    @operation
    def function(left: Operand, right: Operand) -> Expression:
        first, second = as_expression(left).node, as_expression(right).node
        shape = build.common_shape(first.shape, second.shape)
        pair = [Expression(build.broadcast(node, shape)) for node in (first, second)]
        return reduction(functions.stack(pair), 0)

    return function


def _joined(layout: Callable[..., Any], axis: int) -> Callable[..., Expression]:
    @operation
    def function(arrays: Sequence[Operand]) -> Expression:
        parts = [as_expression(array) for array in arrays]
        shaped = [part.reshape(layout(np.empty(part.shape, "V0")).shape) for part in parts]
        return functions.concat(shaped, min(axis, shaped[0].ndim - 1))

    return function


def _append(array: Operand, values: Operand, axis: int | None = None) -> Expression:
    if axis is None:
        return functions.concat([functions.reshape(array, -1), functions.reshape(values, -1)])
    return functions.concat([array, values], axis)


def _polyval(coefficients: Operand, z: Operand) -> Expression:
    return functools.reduce(lambda total, each: total * z + each, as_expression(coefficients))


_MOVING = (
    *(np.atleast_1d, np.atleast_2d, np.squeeze, np.expand_dims, np.swapaxes, np.moveaxis),
    *(np.flip, np.roll, np.tile, np.repeat, np.take, np.delete, np.diagonal, np.broadcast_to),
)

TRANSLATIONS: dict[Any, Callable[..., Any]] = {
    **{layout: _moved(layout) for layout in _MOVING},
    np.hstack: _joined(np.atleast_1d, 1),
    np.vstack: _joined(np.atleast_2d, 0),
    np.column_stack: _joined(
        lambda part: part[..., None] if part.ndim == 1 else np.atleast_2d(part), 1
    ),
    np.append: _append,
    np.diff: _diff,
    np.cumsum: _cumsum,
    np.prod: _prod,
    np.var: _var,
    np.where: _where,
    np.polyval: _polyval,
    np.hypot: _paired(functions.norm),
    np.logaddexp: _paired(functions.logsumexp),
    np.inner: lambda left, right: functions.matmul(left, functions.transpose(right)),
    np.vdot: lambda left, right: functions.reshape(left, -1) @ functions.reshape(right, -1),
    np.trace: lambda matrix: functions.sum(_moved(np.diagonal)(matrix), -1),
    np.ptp: lambda array, axis=None: (
        functions.largest(array, axis) - functions.smallest(array, axis)
    ),
    np.reciprocal: lambda z: functions.divide(1.0, z),
    np.log1p: lambda z: functions.log(1.0 + z),
    np.copy: as_expression,
    np.size: lambda array: array.size,
    np.zeros_like: lambda array: np.zeros(array.shape),
    np.ones_like: lambda array: np.ones(array.shape),
}
