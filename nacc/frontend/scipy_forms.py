"""SciPy's ways to state constraints."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from nacc.errors import NaccError
from nacc.ir.node import Array


class Range(NamedTuple):
    """`lower <= function(x, *args) <= upper`."""

    function: Callable[..., Any]
    lower: Any
    upper: Any
    args: tuple[Any, ...] = ()

    def sides(self, size: int) -> tuple[Array, Array]:
        try:
            lower, upper = (np.full(size, side, np.float64) for side in (self.lower, self.upper))
        except ValueError:
            raise NaccError(f"the bounds of a constraint do not fit its {size} values") from None
        if not ((lower <= upper) & (lower < math.inf) & (upper > -math.inf)).all():
            raise NaccError("the bounds of a constraint are empty", "Put the lower bound first.")
        return lower, upper


def ranges(constraints: Any) -> list[Range]:
    """From a dictionary, a `LinearConstraint`, a `NonlinearConstraint`, or a list of them."""
    is_one = isinstance(constraints, Mapping) or not hasattr(constraints, "__iter__")
    return (
        [] if constraints is None else list(map(_range, [constraints] if is_one else constraints))
    )


def _range(given: Any) -> Range:
    if isinstance(given, Mapping):
        kind = str(given.get("type")).lower()
        if kind in ("eq", "ineq") and callable(given.get("fun")):
            upper = 0.0 if kind == "eq" else math.inf
            return Range(given["fun"], 0.0, upper, tuple(given.get("args", ())))
    elif hasattr(given, "lb") and hasattr(given, "A"):
        return Range(lambda x: given.A @ x.ravel(), given.lb, given.ub)
    elif hasattr(given, "lb") and hasattr(given, "fun"):
        return Range(given.fun, given.lb, given.ub)
    raise NaccError(
        f"this {type(given).__name__} is not one of SciPy's forms of constraint",
        'Give {"type": "eq" or "ineq", "fun": f}, a LinearConstraint or a NonlinearConstraint.',
    )
