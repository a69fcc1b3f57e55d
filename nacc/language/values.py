"""What an expression may evaluate to, and the operators on it.

Plain numbers stay Python floats, so that loop counters and long tables of literals make no nodes.
A list stays a list until it is used as an array, because `concat` takes parts of unequal shapes.
"""

import math
import operator
from collections.abc import Callable
from functools import cached_property
from types import EllipsisType
from typing import Any

from nacc.errors import NaccError
from nacc.frontend import functions
from nacc.frontend.expression import Expression, array_of, as_expression, index
from nacc.ir.node import Draw

type Numeric = float | Expression
type Value = "Numeric | Listed | str | Draw | slice | EllipsisType | None"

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


class Listed:
    """Values in brackets. Inner lists become arrays at once, so that no value nests."""

    def __init__(self, parts: list[Value]) -> None:
        self.parts = [part.array if isinstance(part, Listed) else part for part in parts]

    @property
    def is_array(self) -> bool:
        numbers = all(isinstance(part, Expression | float | bool) for part in self.parts)
        return numbers and len({getattr(part, "shape", ()) for part in self.parts}) <= 1

    @cached_property
    def array(self) -> Expression:
        parts = [numeric(part) for part in self.parts]
        if not self.is_array:
            shapes = list(dict.fromkeys(getattr(part, "shape", ()) for part in parts))
            raise NaccError(
                f"the parts of an array have unequal shapes: {shapes[0]} and {shapes[1]}",
                "Give each row the same length, or join the parts with concat([a, b]).",
            )
        return array_of(parts) if Expression in map(type, parts) else as_expression(parts)


def numeric(value: Value) -> Numeric:
    """`value` as a number or an array."""
    if isinstance(value, (Expression, float)):
        return value
    if isinstance(value, Listed):
        return value.array
    if isinstance(value, Draw):
        raise NaccError(
            f"{value.distribution}(...) can only be the whole start of a variable",
            "Put any shift or scale inside it, as in `input w[3] = normal(1, 0.1)`.",
        )
    if isinstance(value, bool):
        return as_expression(value)
    raise NaccError(
        f"expected a number or an array, not {value!r:.40}",
        "Text names a file or a column, and None makes an axis in an index.",
    )


def expression(value: Value) -> Expression:
    return as_expression(numeric(value))


def is_numeric(value: Value) -> bool:
    return value.is_array if isinstance(value, Listed) else isinstance(value, Expression | float)


def binary(symbol: str, left: Value, right: Value) -> Numeric:
    if isinstance(left, float) and isinstance(right, float) and symbol in _ON_FLOATS:
        number: float = _ON_FLOATS[symbol](left, right)
        if math.isfinite(number):
            return number
    if symbol in _OPERATORS:
        return _OPERATORS[symbol](numeric(left), numeric(right))
    mask = functions.compare(symbol, numeric(left), numeric(right))
    return mask if isinstance(mask, Expression) else mask.mask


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
