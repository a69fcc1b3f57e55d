"""What an expression may evaluate to, and the operators on it.

Plain numbers stay Python floats, so that loop counters and long tables of literals make no nodes.
A list stays a list until it is used as an array, because `concat` takes parts of unequal shapes.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from types import EllipsisType
from typing import Any, TypeAlias

from nacc.errors import NaccError
from nacc.graph import functions
from nacc.graph.expression import Expression, as_expression, index, operation
from nacc.graph.node import Draw

Numeric: TypeAlias = float | Expression
Value: TypeAlias = Numeric | list[Any] | str | Draw | slice | EllipsisType | None

_OPERATORS: dict[str, Callable[[Numeric, Numeric], Expression]] = {
    "+": functions.add,
    "-": functions.subtract,
    "*": functions.multiply,
    "/": functions.divide,
    "//": functions.floor_divide,
    "%": functions.remainder,
    "@": functions.matmul,
    "**": functions.power,
}
_ON_FLOATS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_array_of = operation(as_expression)


def numeric(value: Value) -> Numeric:
    """`value` as a number or an array."""
    if isinstance(value, (Expression, float)):
        return value
    if isinstance(value, Draw):
        raise NaccError(
            f"{value.distribution}(...) can only be the whole start of a variable",
            "Put any shift or scale inside it, as in `input w[3] = normal(1, 0.1)`.",
        )
    if not isinstance(value, list):
        raise NaccError(
            f"expected a number or an array, not {value!r}",
            "Text names a file or a column, and None makes an axis in an index.",
        )
    parts = [numeric(part) for part in value]
    if ragged(parts):
        shapes = dict.fromkeys(str(getattr(part, "shape", ())) for part in parts)
        raise NaccError(
            f"the parts of an array have unequal shapes: {' and '.join(list(shapes)[:2])}",
            "Give each row the same length, or join the parts with concat([a, b]).",
        )
    return _array_of(parts) if Expression in map(type, parts) else as_expression(parts)


def expression(value: Value) -> Expression:
    return as_expression(numeric(value))


def ragged(parts: list[Any]) -> bool:
    """Whether a list cannot become one array."""
    shapes = {getattr(part, "shape", ()) for part in parts}
    return len(shapes) > 1 or not all(isinstance(part, (Expression, float)) for part in parts)


def listed(parts: list[Value]) -> list[Value]:
    """Inner lists become arrays at once, so that no value nests."""
    return [numeric(part) if isinstance(part, list) else part for part in parts]


def binary(symbol: str, left: Value, right: Value) -> Numeric:
    if isinstance(left, float) and isinstance(right, float) and symbol in _ON_FLOATS:
        number: float = _ON_FLOATS[symbol](left, right)
        if math.isfinite(number):
            return number
    if symbol in _OPERATORS:
        return _OPERATORS[symbol](numeric(left), numeric(right))
    mask = functions.compare(symbol, numeric(left), numeric(right))
    if not isinstance(mask, Expression):
        raise NaccError(
            f"`{symbol}` takes constants and data only, and this depends on a variable",
            "Write the choice with max, min, abs, clip or relu, or a constraint with `require`.",
        )
    return mask


def signed(symbol: str, value: Value) -> Numeric:
    operand = numeric(value)
    return operand if symbol == "+" else -operand


def attribute(name: str, value: Value) -> Expression:
    if name == "T":
        return functions.transpose(numeric(value))
    if name == "shape":
        return functions.shape_of(numeric(value))
    raise NaccError(f"an array has no .{name}", "It has .T and .shape; len(x) is its first length.")


def subscript(array: Value, keys: list[Value]) -> Expression:
    return index(numeric(array), tuple([_key(key) for key in keys]))


def _key(key: Value) -> Any:
    if isinstance(key, float) and key.is_integer():
        return int(key)
    if isinstance(key, slice):
        return slice(_key(key.start), _key(key.stop), _key(key.step))
    return key if key is None or key is ... else numeric(key)
