"""NumPy's functions that rearrange and accumulate, written with the circuit's own."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nacc.errors import NaccError
from nacc.frontend import functions, numpy_products
from nacc.frontend.expression import (
    Expression,
    Operand,
    as_expression,
    operation,
)
from nacc.ir import build

# A longer product pairs its factors off, in a few nodes.
_LONGEST_CHAIN = 64


@operation
def _moved(
    layout: Callable[..., Any], array: Operand, /, *arguments: Any, **keywords: Any
) -> Expression:
    """`layout` only moves the elements of one array. NumPy itself says where they go."""
    source = as_expression(array)
    # Counting from 1 leaves 0 for the zeros that the function fills in.
    numbers = np.arange(1, source.size + 1).reshape(source.shape)
    named = {key: _plain(value) for key, value in keywords.items()}
    moved = np.asarray(layout(numbers, *map(_plain, arguments), **named))
    if np.array_equal(moved.ravel(), numbers.ravel()):
        return Expression(build.reshape(source.node, moved.shape), new_axis=True)
    flat = functions.reshape(source, -1)
    return flat[moved - 1] if moved.all() else functions.concat([[0.0], flat])[moved]


def _pad(array: Operand, pad_width: Any, mode: Any = "constant") -> Expression:
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise NaccError("np.pad can fill in only zeros or copies", "Use np.concatenate.")
    return _moved(np.pad, array, pad_width, mode)


def _split(split: Callable[..., Any]) -> Callable[..., list[Expression]]:
    """Each part is an operation of its own, so that its ends follow other rows."""

    def positions(array: Expression, sections: Any, axis: int) -> Any:
        return split(np.arange(array.shape[axis]), _plain(sections))

    @operation
    def part(array: Expression, sections: Any, axis: int, number: int) -> Expression:
        taken = positions(array, sections, axis)[number].tolist()
        return along(array, axis, slice(taken[0], taken[-1] + 1) if taken else slice(0))

    def function(array: Expression, indices_or_sections: Any, axis: int = 0) -> list[Expression]:
        count = len(positions(array, indices_or_sections, axis))
        return [part(array, indices_or_sections, axis, number) for number in range(count)]

    return function


def _plain(argument: Any) -> Any:
    """An array of positions or counts, which `operation` has made an expression, as it was."""
    if not isinstance(argument, Expression | float):
        return argument
    argument = as_expression(argument)
    value = build.constant_value(argument.node)
    if value is None or (value != np.floor(value)).any():
        raise NaccError("positions and counts must be whole constants here", "Write x[positions].")
    return value.astype(bool if argument.boolean else np.intp)[()]


def flat(array: Operand) -> Expression:
    return functions.reshape(array, -1)


def along(array: Expression, axis: int, key: Any) -> Expression:
    return array[(slice(None),) * build.normal_axis(axis, array.ndim) + (key,)]


@operation
def _diff(
    array: Operand, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None
) -> Expression:
    n, axis = _plain(n), _plain(axis)
    if n < 0:
        raise NaccError(f"the order of np.diff must be 0 or more, not {n}")
    result = as_expression(array)
    if prepend is not None or append is not None:
        edge = functions.zeros(along(result, axis, slice(1)).shape)
        parts = [as_expression(each) for each in (prepend, result, append) if each is not None]
        result = functions.concat([part if part.ndim else part + edge for part in parts], axis)
    for _ in range(n):
        result = along(result, axis, slice(1, None)) - along(result, axis, slice(-1))
    return result


def _cumulative(combine: Callable[[Operand, Operand], Expression]) -> Callable[..., Expression]:
    """Doubles the reach of each total round by round, so n elements need log n rounds."""

    @operation
    def function(array: Operand, axis: int | None = None) -> Expression:
        result, axis = (
            (functions.reshape(array, -1), 0)
            if axis is None
            else (as_expression(array), _plain(axis))
        )
        reach = 1
        while reach < result.shape[build.normal_axis(axis, result.ndim)]:
            later = along(result, axis, slice(reach, None))
            totals = combine(later, along(result, axis, slice(-reach)))
            result = functions.concat([along(result, axis, slice(reach)), totals], axis)
            reach *= 2
        return result

    return function


def _paired_product(factors: Expression) -> Expression:
    while (half := len(factors) // 2) > 0:
        products = factors[:half] * factors[half : 2 * half]
        factors = functions.concat([products, factors[2 * half :]])
    return factors[0]


@operation
def _prod(array: Operand, axis: Any = None, *, keepdims: bool = False) -> Expression:
    array = as_expression(array)
    axes = functions.normal_axes(array, axis)
    kept = [at for at in range(array.ndim) if at not in axes]
    shape = [array.shape[at] for at in kept]
    factors = functions.transpose(array, [*axes, *kept]).reshape(
        math.prod(array.shape[at] for at in axes), *shape
    )
    if len(factors) > _LONGEST_CHAIN and factors.node.varies:
        product = functions.named("prod", _paired_product(factors), factors)
    else:
        product = functools.reduce(functions.multiply, factors, functions.ones(shape))
    return (
        product.reshape([1 if at in axes else n for at, n in enumerate(array.shape)])
        if keepdims
        else product
    )


@operation
def _average(array: Operand, axis: int | None = None, weights: Operand | None = None) -> Expression:
    if weights is None:
        return functions.mean(array, axis)
    array, weights = as_expression(array), as_expression(weights)
    if weights.shape == array.shape:
        return functions.divide(functions.sum(array * weights, axis), functions.sum(weights, axis))
    if axis is None or weights.ndim != 1:
        raise NaccError("the weights of np.average must fit the array, or the axis that it names")
    return functions.divide(
        numpy_products.tensordot(array, weights, (axis, 0)), functions.sum(weights)
    )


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
    terms = list(as_expression(coefficients))
    # A constant polynomial has the shape of z too.
    padding = [as_expression(0.0)] * (2 - len(terms))
    return functools.reduce(lambda total, each: total * z + each, padding + terms)


def _moving(layout: Callable[..., Any]) -> Callable[..., Expression]:
    @operation
    @functools.wraps(layout)
    def function(*arguments: Any, **keywords: Any) -> Expression:
        return _moved(layout, *arguments, **keywords)

    return function


_MOVING = (
    *(np.atleast_1d, np.atleast_2d, np.squeeze, np.expand_dims, np.swapaxes, np.moveaxis),
    *(np.flip, np.roll, np.tile, np.repeat, np.take, np.delete, np.diagonal, np.broadcast_to),
    *(np.fliplr, np.flipud, np.diag, np.triu, np.tril),
)
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{layout.__name__: _moving(layout) for layout in _MOVING},
    "hstack": _joined(np.atleast_1d, 1),
    "vstack": _joined(np.atleast_2d, 0),
    "column_stack": _joined(
        lambda part: part[..., None] if part.ndim == 1 else np.atleast_2d(part), 1
    ),
    "append": _append,
    "diff": _diff,
    "pad": _pad,
    "cumsum": _cumulative(functions.add),
    "cumprod": _cumulative(functions.multiply),
    "prod": _prod,
    "average": _average,
    "polyval": _polyval,
    "hypot": _paired(functions.norm),
    "logaddexp": _paired(functions.logsumexp),
    "ravel": flat,
    "trace": lambda matrix: functions.sum(_moved(np.diagonal, matrix), -1),
    "ptp": lambda array, axis=None: (
        functions.largest(array, axis) - functions.smallest(array, axis)
    ),
}
# These give lists, which only Python has.
SPLITS = {"split": _split(np.split), "array_split": _split(np.array_split)}
