"""Follows the central path, one Newton step at a time.

A convex problem takes Mehrotra's predictor and corrector. Any other keeps its barrier weight until
it is near the path. Where rows bend, a filter on the residual and the merit judges steps.
"""

import math
from typing import NamedTuple

import numpy as np

from nacc.claims import Evidence
from nacc.files.results import Record
from nacc.ir.node import Array
from nacc.solvers.newton import start
from nacc.solvers.newton.equations import Equations
from nacc.solvers.newton.model import Model, Point
from nacc.tape.table import Mask

# How far inside the box and the rows the start is pushed, and the first barrier weight, in natural
# units. It is 1 for a convex problem. Any other stays near the start that it was given.
_LOCAL_PUSH, _WARM_PUSH = 0.01, 1e-5
_MOST_ENLARGEMENTS, _SHORT_STEP, _FAIR_STEP = 4, 0.03, 1 / 3
_TO_BOUNDARY, _ARMIJO, _MARGIN, _NOISE = 0.995, 1e-4, 1e-5, 1e-14
_ROUNDING, _BALANCED, _SOFTENING = 1e-15, 1e-2, 1e5
_MOST_CUTS, _MOST_CORRECTIONS, _MOST_RESCUES = 25, 2, 12


class Direction(NamedTuple):
    unknowns: Array
    rows: Array
    slacks: Array
    duals: Array
    multipliers: Array


class Path:
    """`error` estimates how far the objective is from that at the end of the path.

    The barrier's share of it stays above `floor`, since a proof needs slopes that are well inside
    their ranges. If it `grows`, the natural sizes follow the steps.
    """

    def __init__(self, model: Model, x: Array, *, grows: bool = False) -> None:
        self.model, self.calls, self.grows = model, 0, grows
        self.point = self._evaluate(model.lift(x))
        model.differentiate(self.point)
        self.equations = Equations(model, self.point)
        self.is_convex = model.signs.is_convex
        self.is_quadratic = self.is_convex and model.is_quadratic
        self.predicts = self.is_convex and not model.norms and bool(model.owners.size)
        self.error, self.noise, self.damping, self.rescues = math.inf, 0.0, 0.0, 0
        self.floor, self.is_soft, self._is_factored = 0.0, False, False
        self._filter: list[tuple[float, float]] = []

    def begin(self, warm: Record | None) -> bool:
        """Moves inside, to a point of the same natural size as the problem."""
        model, equations = self.model, self.equations
        if not (self._is_finite(self.point) and np.isfinite(self.point.slopes).all()):
            # The start may be on the edge of a domain, which the box then shares.
            sizes = np.maximum(np.abs(self.point.unknowns), 1.0)
            self._move(start.inside(model, self.point.unknowns, sizes, _LOCAL_PUSH))
        equations.measure(self.point)
        if not model.weight:
            is_elastic = np.isin(model.owners, model.constraints)
            model.costs[is_elastic] /= equations.row_sizes[model.owners[is_elastic]]
        warm = warm if warm and not model.norms and start.fits(model, warm) else None
        if not self._place(warm):
            return False
        # Steps are short where the answer is far larger than the start, which one step shows.
        has_rows = model.constraints.size and self.is_quadratic and self.predicts and not warm
        for _ in range(_MOST_ENLARGEMENTS if has_rows else 0):
            if (residuals := self._linearise()) is None:
                break
            direction = self._direction(residuals, 0.0)
            primal, dual = self._steps(direction, 1.0)
            is_short = self.grows and primal < _SHORT_STEP
            if is_short and equations.measure(self.point, direction.unknowns):
                self._place(None)
                continue
            reach = _SHORT_STEP if self.grows else _FAIR_STEP
            self.slacks *= 1.0 if self.grows else max(1.0, reach / primal)
            self.duals[model.shares == 1] *= max(1.0, reach / dual)
            self._set_multipliers()
            self._is_factored = min(primal, dual) > reach
            break
        return math.isfinite(self.scale)

    def _place(self, warm: Record | None) -> bool:
        model, equations = self.model, self.equations
        push = _WARM_PUSH if warm else 1.0 if self.is_convex else _LOCAL_PUSH
        depth = push if self.is_quadratic else min(push, _LOCAL_PUSH)
        self._move(start.inside(model, self.point.unknowns, equations.sizes, depth))
        if not (self._is_finite(self.point) and np.isfinite(equations.sizes).all()):
            return False
        self.multipliers = np.zeros(model.count)
        adjoints = model.adjoints(self.point, self.multipliers)
        self.terms = len(model.owners) + sum(norm.is_rising.sum() for norm, _ in model.norms)
        size = start.objective_size(model, equations, adjoints)
        self.scale = size or abs(self.point.objective) or 1.0
        equations.prepare(self.scale / max(self.terms, len(model.free)))
        self.barrier = push * equations.energy
        if warm:
            found = start.resumed(model, self.point, warm, equations.compliance, self.barrier)
            self.slacks, self.duals, self.multipliers = found
        else:
            pushes = push * equations.row_sizes[model.owners]
            self.slacks, self.duals = start.central(model, self.point, pushes, self.barrier)
        self._set_multipliers()
        for norm, at in model.norms:
            lengths = equations.row_sizes[at][: norm.duals.size].reshape(norm.duals.shape).max(1)
            model.widths[norm.family.slots] = lengths * np.where(norm.is_rising, push, 1e-14)
        self._narrow(adjoints)
        self._first_residual = self._residual(self.point, self.slacks)
        return True

    def evidence(self, dropped: Mask | None = None) -> Evidence:
        """With 0 for the duals of the `dropped` slacks."""
        model, duals, multipliers = self.model, self.duals, self.multipliers
        if dropped is not None:
            duals = np.where(dropped, duals * 1e-300, duals)
            multipliers = np.where(self._by_row(dropped.astype(float)) > 0, 0.0, multipliers)
        return model.evidence(self.point, duals, multipliers)

    @property
    def is_balanced(self) -> bool:
        """Whether the dual residual is small beside the room that the barrier leaves the duals."""
        model = self.model
        if not self.terms:
            return True
        point = self.point._replace(slopes=self.point.slopes.copy())
        for norm, _ in model.norms:
            point.slopes[norm.family.edges] = norm.duals
        gradient = model.adjoints(point, self.multipliers)[model.unknowns]
        forces = np.abs(gradient) * self.equations.sizes[: len(gradient)]
        return bool(forces.max(initial=0.0) <= _BALANCED * self.barrier)

    def closing_step(self, gaps: Array) -> Array:
        """The step that lowers the stiff rows by these gaps, by the last factor."""
        count = self.model.condensed
        if self.is_soft:
            self.is_soft = False
            self.equations.update(self.point)
            self._linearise()
        forces = gaps[:count] / self._softness
        step: Array = self.equations.system.solve(forces, gaps[count:], 0 * self._gradient)[0]
        return step

    def _linearise(self) -> Array | None:
        """Factors Newton's equations, and gives the residuals of the rows."""
        model, equations, point = self.model, self.equations, self.point
        if not self._is_factored:
            if self.is_soft and model.norms:
                for norm, _ in model.norms:
                    norm.soften(point.slopes, _SOFTENING)
                equations.update(point)
            self._adjoints = adjoints = model.adjoints(point, self.multipliers)
            self._gradient = adjoints[model.unknowns]
            # Stiff rows drown a flat direction in rounding. Soft ones let a step balance it too.
            equations.soften(
                _SOFTENING * self.barrier / np.square(self.multipliers) if self.is_soft else 0.0
            )
            softness = self._by_row(self.slacks / self.duals) + equations.slackness
            self._softness = softness[: model.condensed]
            if not equations.factor(1 / self._softness, point, adjoints, self.damping):
                return None
        self._is_factored = False
        return point.rows + self._by_row(model.sides * self.slacks)

    def step(self) -> bool:
        """False if no step could be taken."""
        model, point = self.model, self.point
        if (residuals := self._linearise()) is None:
            return False
        targets = self._predicted(residuals) if self.predicts else self.barrier
        direction = self._direction(residuals, targets)
        found: tuple[Point, Direction, float] | None
        if self.is_quadratic or (self.is_soft and model.norms):
            primal, dual = self._steps(direction)
            if model.curvatures:
                primal = dual = min(primal, dual)
            found = self._evaluate(point.unknowns + primal * direction.unknowns), direction, primal
        elif not (found := self._search(residuals, targets, direction)):
            return self._rescue()
        if not self._is_finite(found[0]):
            return False
        self._accept(*found, dual if self.is_quadratic else self._steps(found[1])[1], residuals)
        return True

    def _predicted(self, residuals: Array) -> Array | float:
        """Mehrotra's targets for the products of slacks and duals. Sets the barrier weight."""
        affine = self._direction(residuals, 0.0)
        primal, dual = self._steps(affine, 1.0)
        now = float(self.slacks @ self.duals)
        then = (self.slacks + primal * affine.slacks) @ (self.duals + dual * affine.duals)
        least = 1e-4 if self.is_quadratic else 0.02
        wanted = max(min(float(then) / now, 1.0) ** 3, least) * now
        self.barrier = max(wanted, self.floor) / len(self.slacks)
        if now <= 2 * self.floor:
            return self.barrier
        self._filter.clear()
        trust = 1.0 if min(primal, dual) > 0.1 else primal * dual
        return self.barrier - trust * affine.slacks * affine.duals

    def _direction(self, residuals: Array, targets: Array | float) -> Direction:
        model, count = self.model, self.model.condensed
        lags = targets / self.duals - self.slacks
        offsets = residuals[:count] + self._by_row(model.sides * lags)[:count]
        unknowns, rows, equalities = self.equations.system.solve(
            offsets / self._softness, residuals[count:], self._gradient
        )
        multipliers = np.append((rows[:count] + offsets) / self._softness, equalities)
        duals = model.sides * multipliers[model.owners]
        return Direction(
            unknowns, rows, lags - self.slacks / self.duals * duals, duals, multipliers
        )

    def _steps(self, direction: Direction, share: float = _TO_BOUNDARY) -> tuple[float, float]:
        primal = -(direction.slacks / self.slacks).min(initial=0.0)
        dual = -(direction.duals / self.duals).min(initial=0.0)
        return share / max(primal, share), share / max(dual, share)

    def _search(
        self, residuals: Array, targets: Array | float, direction: Direction
    ) -> tuple[Point, Direction, float] | None:
        model = self.model
        residual, merit = (
            self._residual(self.point, self.slacks),
            self._merit(self.point, self.slacks),
        )
        slope = (
            self._gradient @ direction.unknowns - self.multipliers @ direction.rows[: model.count]
        )
        slope += (model.costs - self.barrier / self.slacks) @ direction.slacks
        noise = _NOISE * (abs(merit) + np.abs(self._adjoints * self.point.values).max())
        small = 1e-4 * max(1.0, self._first_residual)

        def accepts(point: Point, slacks: Array, step: float) -> bool:
            new_residual, new_merit = (
                self._residual(point, slacks),
                self._merit(point, slacks) - noise,
            )
            if not (new_residual <= 1e8 * small and math.isfinite(new_merit)):
                return False
            if any(new_residual >= a and new_merit >= b for a, b in self._filter):
                return False
            if residual <= small and -step * slope > self.scale * residual**1.1:
                return bool(new_merit <= merit + _ARMIJO * step * slope)
            corner = (1 - _MARGIN) * residual, merit - _MARGIN * self.barrier * residual
            if new_residual < corner[0] or new_merit <= corner[1]:
                self._filter.append((max(corner[0], 1e-12), corner[1]))
                return True
            return False

        step = self._steps(direction)[0]
        for cuts in range(_MOST_CUTS):
            tried, length, errors = direction, step, residuals
            for corrections in range(1 + _MOST_CORRECTIONS * (cuts == 0 and bool(model.count))):
                if corrections:  # The rows bent away from the step, so aim it back at them.
                    tried = self._direction(errors, targets)
                    length = self._steps(tried)[0]
                point = self._evaluate(self.point.unknowns + length * tried.unknowns)
                slacks = self.slacks + length * tried.slacks
                if accepts(point, slacks, step):
                    self._damp(cuts)
                    return point, tried, length
                if not residual <= self._residual(point, slacks) < math.inf:
                    break
                errors = length * errors + point.rows + self._by_row(model.sides * slacks)
            step /= 2
        return None

    def _damp(self, cuts: int) -> None:
        """A step that had to be cut hard was too long for the curvature that is there."""
        if cuts > 2:
            self.damping = max(self.damping, 1e-8) * 2.0**cuts
            self.predicts = False
        elif not cuts:
            self.damping *= 0.1 * (self.damping > 1e-12)

    def _rescue(self) -> bool:
        self.rescues += 1
        self.damping, self.predicts = max(1e3 * self.damping, 1e-2), False
        self._filter.clear()
        return self.rescues <= _MOST_RESCUES

    def _accept(
        self, point: Point, direction: Direction, primal: float, dual: float, residuals: Array
    ) -> None:
        model, count = self.model, self.model.condensed
        # What the step would gain, by Newton's own model of the problem.
        pull = (
            self._gradient @ direction.unknowns
            + direction.multipliers @ direction.rows[: model.count]
        )
        decrement = abs(pull) + np.abs(direction.slacks * direction.duals).sum()
        infeasibility = np.abs(self.multipliers + direction.multipliers) @ np.abs(residuals)
        for norm, at in model.norms:
            norm.advance(direction.rows[at], primal)
        self.slacks = self.slacks + primal * direction.slacks
        self.duals = self.duals + dual * direction.duals
        self.multipliers[count:] += (dual if self.is_quadratic else primal) * direction.multipliers[
            count:
        ]
        self._set_multipliers()
        self.point = point
        model.differentiate(point)
        distance = decrement + infeasibility
        products = self.slacks @ self.duals + self.barrier * (self.terms - len(self.slacks))
        left = 1 - min(primal, dual) if self.is_quadratic else 1.0
        self.error = float(products + left * distance)
        self.noise = (
            _ROUNDING
            * float(np.abs(self._adjoints) @ np.abs(point.values))
            / len(point.values) ** 0.5
        )
        budget = self.barrier * self.terms
        if not self.predicts and distance <= budget and products <= 3 * budget:
            factor = 0.02 if distance <= 0.1 * budget and primal == 1 else 0.2
            self.barrier = max(factor * self.barrier, self.floor / max(self.terms, 1))
            self._filter.clear()
            self._narrow(self._adjoints)
        self.equations.update(self.point)
        if self.grows and self.equations.grow(
            self.point, abs(point.objective) / max(self.terms, 1)
        ):
            self._filter.clear()

    def _narrow(self, adjoints: Array) -> None:
        """Brings the norms' widths down to the barrier weight."""
        model = self.model
        for norm, _ in model.norms:
            slots = norm.family.slots[norm.is_rising]
            model.widths[slots] = np.fmin(
                model.widths[slots], self.barrier / np.abs(adjoints[slots])
            )
        if model.norms:
            self._move(self.point.unknowns)

    def _move(self, unknowns: Array) -> None:
        self.point = self._evaluate(unknowns)
        self.model.differentiate(self.point)
        self.equations.update(self.point)

    def _set_multipliers(self) -> None:
        model = self.model
        terms = model.sides * (self.duals - model.costs) * model.shares
        self.multipliers[: model.condensed] = self._by_row(terms)[: model.condensed]

    def _evaluate(self, unknowns: Array) -> Point:
        self.calls += 1
        return self.model.evaluate(unknowns)

    def _by_row(self, terms: Array) -> Array:
        return np.bincount(self.model.owners, terms, self.model.count).astype(float, copy=False)

    def _residual(self, point: Point, slacks: Array) -> float:
        residuals = point.rows + self._by_row(self.model.sides * slacks)
        return float(np.abs(residuals / self.equations.row_sizes[: self.model.count]).sum()) / max(
            1, len(residuals)
        )

    def _merit(self, point: Point, slacks: Array) -> float:
        return float(
            point.objective + self.model.costs @ slacks - self.barrier * np.log(slacks).sum()
        )

    @staticmethod
    def _is_finite(point: Point) -> bool:
        return math.isfinite(point.objective) and bool(np.isfinite(point.rows).all())
