"""Euclidean Lipschitz constants of all units at once, from one matrix inequality.

A step dx moves a unit by c dz + e, where c is the middle of its slopes, r their radius, and
|e| <= r |dz|. So every move is linear in w = (dx, e / t), for any scales t > 0. If Q w holds the
r dz / t, then w'(I - Q'Q) w <= |dx|^2. Where that matrix is positive definite, a move a.w is at
most |dx| sqrt(a'(I - Q'Q)^-1 a). The best scales solve a semidefinite program.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from nacc.bounds.allowance import FLOPS_AN_OPERATION, Allowance
from nacc.bounds.relaxation.flatten import Flattened
from nacc.bounds.relaxation.multipliers import first_multipliers, tuned_multipliers
from nacc.bounds.relaxation.network import Indices, Kind
from nacc.ir.arrays import AnyArray
from nacc.ir.node import Array
from nacc.rigorous.definite import factor_below, spectral_norm
from nacc.rigorous.intervals import Interval, centred
from nacc.rigorous.rounding import TINY, UNIT, inflate, norm_up, relative_error

MOST_COLUMNS = 2000
MOST_ENTRIES = 8_000_000
MOST_LEVELS = 300


@dataclass(frozen=True, eq=False)
class _Model:
    """Each unit's move as a row over w: first its argument's, then its own.

    Each row is within its `errors` of the exact one, in the Euclidean norm.
    """

    moves: Array
    errors: Array
    constraints: Array
    constraint_errors: Array


class MatrixBound:
    """For one network and the slopes that its units have over a box."""

    def __init__(self, flat: Flattened, units: AnyArray) -> None:
        self.flat = flat
        slopes = Interval(units["slope_low"], units["slope_high"])
        self.middles, self.radii = centred(slopes)
        self.loose = np.flatnonzero(slopes.lower != slopes.upper)
        self.columns = flat.dimension + len(self.loose)
        flops = self.columns**2 * (4 * self.columns + 6 * flat.network.size)
        self._proof_work = flops / FLOPS_AN_OPERATION

    def fits(self, budget: Allowance) -> bool:
        """Whether the matrices can be held, and the budget pays for one proof."""
        network = self.flat.network
        return (
            self.columns <= MOST_COLUMNS
            and self.columns * network.size <= MOST_ENTRIES
            and self.columns * len(network.weights) <= 200 * MOST_ENTRIES
            and len(network.spans) <= MOST_LEVELS
            and self._proof_work < budget.left
            and bool(np.isfinite(self.radii).all())
        )

    def slopes(self, budget: Allowance, *, tune: bool) -> Array:
        """A constant for each unit's argument and one for its value, in two rows.

        Tuning serves the output alone, so the other units keep the better of two proofs.
        """
        scales = np.zeros(len(self.loose))
        model = self._linearize(scales, budget)
        best = np.full(model.errors.shape, np.inf)
        if not np.isfinite(model.moves).all():
            return best
        levels = self.flat.network.levels[self.loose]
        tried = [first_multipliers(model.constraints, levels, budget)]
        if tune and len(self.loose):
            output = model.moves[0, self.flat.output]
            tried.append(tuned_multipliers(model.constraints, output, tried[0], budget))
        for multipliers in tried:
            if scaled := self._scaled(scales, multipliers, budget):
                best = np.fmin(best, self._proven(scaled, budget))
        return best

    def whole(self, members: Indices, budget: Allowance) -> float:
        """A constant for the values of these units as one vector."""
        scales, levels = np.zeros(len(self.loose)), self.flat.network.levels[self.loose]
        model = self._linearize(scales, budget)
        if not np.isfinite(model.moves).all():
            return np.inf
        multipliers = first_multipliers(model.constraints, levels, budget)
        if (scaled := self._scaled(scales, multipliers, budget)) is None:
            return np.inf
        found = self._solved(scaled, scaled.moves[1, members], scaled.errors[1, members], budget)
        if found is None:
            return np.inf
        return float(
            norm_up(np.array([min(spectral_norm(found[0]), norm_up(found[0])), norm_up(found[1])]))
        )

    def _scaled(self, scales: Array, multipliers: Array, budget: Allowance) -> _Model | None:
        # The margin leaves the proof room for its rounding errors.
        scaled = scales / np.sqrt(multipliers * (1 - 1e-5) ** self.flat.network.levels[self.loose])
        is_usable = np.isfinite(scaled).all() and (scaled > 0).all()
        return self._linearize(scaled, budget) if is_usable else None

    def _linearize(self, scales: Array, budget: Allowance) -> _Model:
        """A scale of 0 is replaced, in place, by the one that gives its row of Q the length 1."""
        network, dimension = self.flat.network, self.flat.dimension
        moves, errors = np.zeros((2, network.size, self.columns)), np.zeros((2, network.size))
        np.fill_diagonal(moves[1, :dimension], 1.0)
        lengths = np.zeros((2, network.size))
        lengths[1, :dimension] = 1.0
        for first, last in network.spans[1:]:
            level = slice(first, last)
            doubt = errors[1, :first] + network.error * lengths[1, :first]
            moves[0, level] = network.apply(first, last, moves[1, :first])
            errors[0, level] = network.apply_sizes(first, last, doubt) + TINY
            lengths[0, level] = norm_up(moves[0, level], 1)
            middles = self.middles[level]
            moves[1, level] = middles[:, None] * moves[0, level]
            doubt = errors[0, level] + 2 * UNIT * lengths[0, level]
            errors[1, level] = inflate(np.abs(middles) * doubt, 3)
            places = np.arange(*np.searchsorted(self.loose, [first, last]))
            loose = self.loose[places]
            natural = self.radii[loose] * (lengths[0, loose] + errors[0, loose]) + TINY
            scales[places] = np.where(scales[places] > 0, scales[places], natural)
            moves[1, loose, dimension + places] = scales[places]
            lengths[1, level] = norm_up(moves[1, level], 1)
        budget.spend(self.columns * (len(network.weights) // 2 + 20 * network.size))
        gains = inflate(self.radii[self.loose] / scales)
        doubt = errors[0, self.loose] + 2 * UNIT * lengths[0, self.loose]
        constraints = gains[:, None] * moves[0, self.loose]
        return _Model(moves, errors, constraints, inflate(gains * doubt, 3))

    def _proven(self, model: _Model, budget: Allowance) -> Array:
        wanted = np.broadcast_to(self.flat.network.kinds != Kind.SOURCE, model.errors.shape)
        bounds = np.ones(model.errors.shape)
        found = self._solved(model, model.moves[wanted], model.errors[wanted], budget)
        if found is None:
            return np.inf * bounds
        bounds[wanted] = norm_up(np.stack([norm_up(found[0], 0), found[1]]), 0)
        return bounds

    def _solved(
        self, model: _Model, rows: Array, errors: Array, budget: Allowance
    ) -> tuple[Array, Array] | None:
        """With I - Q'Q >= F F' + m I and a = F y + s: (a.w)^2 <= |y|^2 + |s|^2 / m.

        Gives each row's y as a column, and a bound on its |s| / sqrt(m).
        """
        budget.spend(self._proof_work)
        proof = factor_below(model.constraints, norm_up(model.constraint_errors))
        if proof is None or not np.isfinite(rows).all():
            return None
        factor, margin = proof
        solved = solve_triangular(factor, rows.T, lower=True)
        rounding = relative_error(self.columns) * norm_up(factor) * norm_up(solved, 0)
        missed = inflate(norm_up(rows.T - factor @ solved, 0) + rounding + errors, 6)
        return solved, inflate(missed / np.sqrt(margin), 2)


def unit_slopes(flat: Flattened, units: AnyArray) -> Array:
    """Like `MatrixBound.slopes`, by the triangle inequality, and so for the maximum norm too."""
    slopes = np.zeros((2, flat.network.size))
    slopes[1, : flat.dimension] = 1.0
    steepness = np.maximum(-units["slope_low"], units["slope_high"])
    for first, last in flat.network.spans[1:]:
        level = slice(first, last)
        slopes[0, level] = flat.network.apply_sizes(first, last, slopes[1, :first])
        slopes[1, level] = np.where(
            steepness[level], inflate(steepness[level] * slopes[0, level]), 0
        )
    return slopes
