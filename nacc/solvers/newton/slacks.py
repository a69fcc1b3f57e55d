"""The slacks and their duals, and their share of a Newton step, in compiled loops.

Each slack belongs to a row, which should equal minus the sum of its slacks times their sides.
"""

from typing import Any, NamedTuple

import numpy as np

from nacc.backend.jit import entry
from nacc.ir.node import Array
from nacc.solvers.newton.cones import ConeStep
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
    cones: list[ConeStep]
    falls: tuple[float, float]

    def steps(self, share: float = _TO_BOUNDARY) -> tuple[float, float]:
        """The longest primal and dual steps, up to 1."""
        primal, dual = self.falls
        return share / max(primal, share), share / max(dual, share)


class Target(NamedTuple):
    """Each product of a slack and its dual aims at the barrier weight, which is 0 to predict.

    This share of an earlier prediction's second-order term is taken off.
    """

    barrier: float
    prediction: Direction | None = None
    trust: float = 0.0


class Slacks:
    """`multipliers` are those of the rows. Where a row has slacks, it follows from their duals."""

    def __init__(self, model: Model, values: Array, duals: Array, multipliers: Array) -> None:
        self.model, self.values, self.duals, self.multipliers = model, values, duals, multipliers
        self._links = model.owners.view(np.uint64), model.sides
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
        self, system: Any, gradient: Array, residuals: Array, target: Target
    ) -> Direction:
        model, count, softness = self.model, len(self.softness), self.softness
        barrier, prediction, trust = target
        aims = barrier - trust * prediction.slacks * prediction.duals if prediction else barrier
        lags = aims / self.duals - self.values
        offsets = self.residuals(residuals[:count], lags)
        forces, cone_lags = np.zeros(model.forced), []
        np.divide(offsets, softness, out=forces[:count])
        for number, (cones, at) in enumerate(model.cones):
            cone_lags.append(cones.lags(barrier, prediction and prediction.cones[number], trust))
            forces[at][: cones.family.edges.size] = cones.forces(cone_lags[-1])
        solved = system.solve(forces, residuals[count:], gradient, is_rough=not barrier)
        unknowns, rows, equalities = solved
        offsets += rows[:count]
        offsets /= softness
        duals, steps = np.empty(len(lags)), []
        falls = _expand(self._links, self.values, self.duals, offsets, lags, duals)
        for (cones, at), own in zip(model.cones, cone_lags, strict=True):
            steps.append(cones.step(own, rows[at]))
            falls = tuple(np.maximum(falls, cones.falls(steps[-1])))
        multipliers = np.concatenate((offsets, equalities))
        return Direction(unknowns, rows, lags, duals, multipliers, steps, falls)

    def products(self) -> float:
        """The sum of those of the slacks and their duals."""
        own = sum(np.vdot(cones.primal, cones.dual) for cones, _ in self.model.cones)
        return float(self.values @ self.duals + own)

    def change(self, direction: Direction, primal: float, dual: float) -> float:
        """That of the `products` under steps of these lengths."""
        parts = [(self.values, self.duals, direction.slacks, direction.duals)]
        steps = zip(self.model.cones, direction.cones, strict=True)
        parts += [(cones.primal, cones.dual, *step) for (cones, _), step in steps]
        return sum(
            primal * np.vdot(ds, z) + dual * np.vdot(s, dz) + primal * dual * np.vdot(ds, dz)
            for s, z, ds, dz in parts
        )

    def advance(self, direction: Direction, primal: float, dual: float, equality: float) -> None:
        """Takes a step of the given length in the slacks, the duals and the other multipliers."""
        count = self.model.condensed
        self.values += primal * direction.slacks
        self.duals += dual * direction.duals
        self.multipliers[count:] += equality * direction.multipliers[count:]
        self.set_multipliers()
        for (cones, _), step in zip(self.model.cones, direction.cones, strict=True):
            cones.advance(step, primal, dual)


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
