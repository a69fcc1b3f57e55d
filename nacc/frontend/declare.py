"""Declares variables and data."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nacc.errors import NaccError
from nacc.frontend.expression import Expression, Operand, as_expression
from nacc.frontend.functions import checked_shape
from nacc.ir import build
from nacc.ir.node import Array, Draw, Node, Role, Shape, Variable
from nacc.ir.origin import Origin
from nacc.ir.sparse import data_node, is_sparse


def _declarer(role: Role) -> Any:
    def declare(
        name: str,
        shape: Any = (),
        *,
        lower: Operand | None = None,
        upper: Operand | None = None,
        start: Operand | Draw | None = None,
    ) -> Expression:
        """Variables of `shape` in the box [lower, upper]. The start is 0 unless it is given."""
        lengths = checked_shape(shape)
        if 0 in lengths:
            raise NaccError(
                f"{name} would have no elements", "Give each axis a length of 1 or more."
            )
        box = (
            _fitted(-math.inf if lower is None else lower, lengths),
            _fitted(math.inf if upper is None else upper, lengths),
        )
        first: Node | Draw | None = None
        if isinstance(start, Draw):
            parameters = (_fitted(Expression(node), lengths) for node in start[1:])
            first = Draw(start.distribution, *parameters)
        elif start is not None:
            first = _fitted(start, lengths)
        return Expression(Variable(checked_name(name), role, lengths, box, first))

    declare.__name__ = declare.__qualname__ = role
    return declare


input, bias = _declarer("input"), _declarer("bias")


def normal(mean: Operand = 0.0, scale: Operand = 1.0) -> Draw:
    """A random start, which depends only on the seed and the variable's name."""
    return Draw("normal", as_expression(mean).node, as_expression(scale).node)


def uniform(lower: Operand = 0.0, upper: Operand = 1.0) -> Draw:
    """A random start, which depends only on the seed and the variable's name."""
    return Draw("uniform", as_expression(lower).node, as_expression(upper).node)


def data(name: str, array: ArrayLike, origin: Origin | None = None) -> Expression:
    """An array that `with_data` can replace without a new compile. Truth values make a mask."""
    node = data_node(checked_name(name), finite_data(name, array), origin)
    return Expression(node, boolean=not is_sparse(array) and np.asarray(array).dtype == bool)


def finite_data(name: str, array: ArrayLike) -> Array:
    """A private copy in float64. A sparse matrix stays one."""
    value: Array = build.float_matrix(array) if is_sparse(array) else build.float_array(array)
    stored: Any = value.tocoo(copy=False) if is_sparse(value) else None  # type: ignore[attr-defined]
    if (faults := ~np.isfinite(value if stored is None else stored.data)).any():
        position = np.argwhere(faults)[0].tolist()
        if stored is not None:
            position = [int(axis[position[0]]) for axis in stored.coords]
        raise NaccError(
            f"the data {name} are not finite{f' at index {position}' if position else ''}",
            "Fill in the value, or leave its row out.",
        )
    return value


def checked_name(name: str) -> str:
    if not isinstance(name, str) or not name:
        raise NaccError(f"a name must be some text, not {name!r}", 'Write, say, input("x", 3).')
    return name


def _fitted(value: Operand, shape: Shape) -> Node:
    node = as_expression(value).node
    if node.varies:
        raise NaccError(
            "a box or a start cannot depend on a variable",
            "Use constants and data here, and a constraint to relate variables.",
        )
    return build.broadcast(node, shape)
