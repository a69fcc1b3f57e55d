"""The slacks and their duals, and their share of a Newton step, in compiled loops.

Each slack belongs to a row, which should equal minus the sum of its slacks times their sides.
"""

from typing import Any, NamedTuple

import numpy as np

from nacc.backend.jit import entry
from nacc.ir.node import Array
from nacc.solvers.newton.model import Model

# A step goes this share of the way to where a slack or a dual would be 0.
_TO_BOUNDARY = 0.995


class Direction(NamedTuple):
    """`falls` are the largest shares of themselves that a slack and a dual would lose."""

    unknowns: Array
    rows: Array
    slacks: Array
    duals: Array
    multipliers: Array
    falls: tuple[float, float]

    def steps(self, share: float = _TO_BOUNDARY) -> tuple[float, float]:
        """The longest primal and dual steps, up to 1."""
        primal, dual = self.falls
        return share / max(primal, share), share / max(dual, share)


class Slacks:
    """`multipliers` are those of the rows. Where a row has slacks, it follows from their duals."""

    def __init__(self, model: Model, values: Array, duals: Array, multipliers: Array) -> None:
        self.model, self.values, self.duals, self.multipliers = model, values, duals, multipliers
        self._links = model.owners, model.sides
        self.set_multipliers()

    def set_multipliers(self) -> None:
        model = self.model
        own = self.multipliers[: model.condensed]
        _balance(self._links, self.duals, model.costs, model.shares, own)

    def residuals(self, rows: Array, values: Array) -> Array:
        """By how much the rows would miss slacks of these values."""
        residuals = rows.copy()
        _add_slacks(self._links, values, residuals)
        return residuals

    def linearise(self, slackness: Array) -> None:
        """Sets `softness`: how far each row with slacks gives, for a unit of its multiplier."""
        count = self.model.condensed
        self.softness = slackness[:count] + np.bincount(
            self.model.owners, self.values / self.duals, count
        )

    def direction(
        self, system: Any, gradient: Array, residuals: Array, targets: Array | float | None
    ) -> Direction:
        """Aims each product of a slack and its dual at its target, or predicts by aiming at 0."""
        count, softness = len(self.softness), self.softness
        lags = -self.values if targets is None else targets / self.duals - self.values
        offsets = self.residuals(residuals[:count], lags)
        unknowns, rows, equalities = system.solve(
            offsets / softness, residuals[count:], gradient, is_rough=targets is None
        )
        offsets += rows[:count]
        offsets /= softness
        duals = np.empty(len(lags))
        falls = _expand(self._links, self.values, self.duals, offsets, lags, duals)
        return Direction(unknowns, rows, lags, duals, np.concatenate((offsets, equalities)), falls)

    def advance(self, direction: Direction, primal: float, dual: float, equality: float) -> None:
        """Takes a step of the given length in the slacks, the duals and the other multipliers."""
        count = self.model.condensed
        self.values += primal * direction.slacks
        self.duals += dual * direction.duals
        self.multipliers[count:] += equality * direction.multipliers[count:]
        self.set_multipliers()


@entry
def _add_slacks(links: Any, slacks: Any, totals: Any) -> None:
    owners, sides = links
    for at in range(len(slacks)):
        totals[owners[at]] += sides[at] * slacks[at]


@entry
def _balance(links: Any, duals: Any, costs: Any, shares: Any, multipliers: Any) -> None:
    owners, sides = links
    for row in range(len(multipliers)):
        multipliers[row] = 0.0
    for at in range(len(duals)):
        multipliers[owners[at]] += sides[at] * (duals[at] - costs[at]) * shares[at]


@entry
def _expand(
    links: Any, slacks: Any, duals: Any, multipliers: Any, lags: Any, changes: Any
) -> tuple[float, float]:
    """Turns the `lags` into the slacks' steps, and sets the duals' `changes`."""
    owners, sides = links
    primal = dual = 0.0
    for at in range(len(slacks)):
        changes[at] = sides[at] * multipliers[owners[at]]
        share = changes[at] / duals[at]
        lags[at] -= slacks[at] * share
        primal, dual = max(primal, -lags[at] / slacks[at]), max(dual, -share)
    return primal, dual
