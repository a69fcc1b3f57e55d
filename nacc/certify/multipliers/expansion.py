"""The Lagrangian about one point: its value, its gradient, and the adjoint of each remainder."""

from typing import Any

import numpy as np

from nacc.certify.refusal import UndecidedError
from nacc.ir.node import Array
from nacc.rigorous.intervals import Interval, add, point
from nacc.rigorous.rounding import deflate, inflate, norm_up, round_down, round_up, sum_error
from nacc.tape.curves import Curve
from nacc.tape.table import Tape, across, taken


class Expansion:
    """Only kinks take the given slopes, or with None their own at x.

    `weight` is that of the objective. All that follows holds with t . (y - x) added to it, for any
    t within `linear_term`.
    """

    def __init__(
        self,
        tape: Tape,
        x: Array,
        slopes: Array | None,
        multipliers: Array,
        weight: float = 1.0,
        linear_term: Array | float = 0.0,
    ) -> None:
        self.tape, self.x, self.multipliers = tape, x, multipliers
        self.weight, self.linear_term = weight, linear_term
        self.values = tape.enclose(point(x))
        if not np.isfinite(self.values.upper - self.values.lower).all():
            raise UndecidedError("has a value that is not proven finite")
        self.slopes = least, most = tape.slopes(self.values)
        least[tape.kink_edges] = most[tape.kink_edges] = (
            self._own_slopes() if slopes is None else slopes
        )
        for family in tape.families:
            if family.rule == "max":
                shares, count = least[family.edges], family.edges.shape[1]
                totals = shares @ np.ones((count, 1))
                if (shares < 0).any() or not ((totals > 0.5) & (totals < 2)).all():
                    raise UndecidedError("has a maximum whose slopes are not shares of 1")
                # Floats seldom sum to exactly 1, so they are divided by their sum.
                is_exact = (shares == 0) | (across(np.add, np.sign(shares)) == 1)[:, None]
                shares /= totals
                least[family.edges] = np.where(is_exact, shares, deflate(shares, count))
                most[family.edges] = np.where(is_exact, shares, inflate(shares, count))
            rule, operands = family.rule, family.operands
            if isinstance(rule, Curve) and not rule.is_defined(taken(self.values, operands)).all():
                raise UndecidedError(f"is not proven inside the domain of {rule.name}")
        self.adjoints = tape.adjoints(self.slopes, self.seeds())
        self.gradient = taken(self.adjoints, slice(tape.dimension))
        self.excesses = taken(self.values, tape.constraints)
        self.objective = taken(self.values, tape.objective)

    def _own_slopes(self) -> Array:
        slopes = [np.zeros(0)]
        for family in (each for each in self.tape.families if each.is_kink):
            operands = self.values.upper[family.operands]
            if family.rule == "max":
                own = operands.argmax(1)[:, None] == np.arange(operands.shape[1])
            else:
                # Just inside the unit ball, by more than the check of that rounds.
                own = operands / inflate(norm_up(operands, 1), 2 * operands.shape[1] + 16)[:, None]
            slopes.append(own.ravel())
        return np.concatenate(slopes)

    def seeds(self) -> Interval:
        seeds = self.tape.seeds(self.weight, point(self.multipliers))
        seeds.lower[: len(self.x)], seeds.upper[: len(self.x)] = (
            0.0 - self.linear_term,
            self.linear_term,
        )
        return seeds

    @property
    def violations(self) -> Any:
        """At least the amount by which each constraint fails."""
        excess = self.excesses
        return np.where(self.tape.is_equality, excess.magnitude, np.maximum(excess.upper, 0.0))

    @property
    def lagrangian(self) -> Interval:
        own = self.objective if self.weight else point(0.0)
        ends = [self.multipliers * end for end in self.excesses]
        return add(own, Interval(-total(-np.minimum(*ends)), total(np.maximum(*ends))))

    def box_costs(self, gradient: Interval) -> Any:
        """The most that each term of gradient . (y - x) falls over the box, to a rounding."""
        below, above = (
            np.where(side > 0, round_up(side), 0.0)
            for side in (self.x - self.tape.lower, self.tape.upper - self.x)
        )
        return np.maximum(
            np.where((gradient.upper <= 0) | (below == 0), 0.0, gradient.upper * below),
            np.where((gradient.lower >= 0) | (above == 0), 0.0, -gradient.lower * above),
        )


def total(terms: Any, roundings: int = 1) -> float:
    """At least the exact sum of terms that have each met so many roundings. NaN counts as inf."""
    terms = np.asarray(terms)
    error = sum_error(np.abs(terms).sum(), terms.size + roundings)
    return float(np.fmin(round_up(terms.sum() + error), np.inf))


def distance(left: Interval, right: Interval) -> Any:
    """At least |left - right|."""
    return np.maximum(round_up(left.upper - right.lower), -round_down(left.lower - right.upper))
