"""What a result must prove to be certified, its evidence, and its claims in words."""

import math
from typing import Any, NamedTuple

from numpy.typing import NDArray

from nacc.ir.node import Array
from nacc.reports.numbers import at_least, at_most
from nacc.rigorous.rounding import UNIT

# With no tolerance given, a gap of this share of |f| certifies a result.
DEFAULT_GAP = 1e-8


class Evidence(NamedTuple):
    """A certificate of multipliers. Its bound is taken about `anchor`, or else about x.

    With `rows`, even none, it belongs to the program's relaxation, in which a tangent at the point
    `tangent` stands for the other rows.
    """

    slopes: Array
    multipliers: Array
    anchor: Array | None = None
    rows: NDArray[Any] | None = None
    tangent: Array | None = None


class Goal(NamedTuple):
    """`gap` is the one asked for, if any. `asks_stationarity` says that delta or epsilon was."""

    delta: float
    epsilon: float
    feasibility: float
    gap: float | None = None
    asks_stationarity: bool = False

    def allowed_gap(self, fun: float) -> float:
        return DEFAULT_GAP * abs(fun) if self.gap is None else self.gap * (1 + abs(fun))

    def is_met(self, fun: float, lower_bound: float | None, norm: float, violation: float) -> bool:
        gap = gap_between(fun, lower_bound)
        is_near = gap is not None and gap <= self.allowed_gap(fun) * (1 - 4 * UNIT)
        is_stationary = norm <= self.epsilon
        if not violation <= self.feasibility or (self.asks_stationarity and not is_stationary):
            return False
        return is_near or (self.gap is None and is_stationary)


def gap_between(fun: float, lower_bound: float | None) -> float | None:
    """Rounded up. A point that is just outside the constraints may be below the bound."""
    if lower_bound is None:
        return None
    gap = fun - lower_bound
    is_exact = math.isinf(gap) or math.fsum([fun, -lower_bound, -gap]) <= 0
    return max(gap if is_exact else math.nextafter(gap, math.inf), 0.0)


def claims(
    goal: Goal, fun: float, lower_bound: float | None, norm: float, violation: float | None
) -> str:
    """What is proven, the strongest first. `violation` is None where there are no constraints."""
    parts = []
    if lower_bound is not None:
        point = "point" if violation is None else "feasible point"
        gap = at_least(gap_between(fun, lower_bound) or 0.0, 2)
        parts.append(f"no {point} is lower than {at_most(lower_bound, 10)}, a gap of {gap}")
    if norm <= goal.epsilon:
        parts.append(f"x is ({goal.delta:g}, {goal.epsilon:g})-stationary")
    if parts and violation is not None and violation <= goal.feasibility:
        parts.append(f"the constraints hold within {goal.feasibility:g}")
    return "; ".join(parts)


def infeasibility(least: float) -> str:
    return f"no point meets the constraints, since one always fails by {at_most(least)} or more"
