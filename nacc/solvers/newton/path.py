"""Follows the central path, one Newton step at a time.

A convex problem takes Mehrotra's predictor and corrector. Any other keeps its barrier weight until
it is near the path. Where rows bend, a filter on the residual and the merit judges steps.
"""

import math

import numpy as np

from nacc.claims import Evidence
from nacc.files.results import Record
from nacc.ir.node import Array
from nacc.solvers.newton import start
from nacc.solvers.newton.equations import Equations, proximal
from nacc.solvers.newton.model import Model, Point
from nacc.solvers.newton.search import Filter, Score, bend
from nacc.solvers.newton.slacks import Direction, Slacks, Target
from nacc.tape.table import Family, Mask

# How far inside the box and the rows the start is pushed, and the first barrier weight, in natural
# units. It is 1 for a convex problem. Any other stays near the start that it was given.
_LOCAL_PUSH, _WARM_PUSH = 0.01, 1e-5
# A first step under this length shows a start that is too small, which is enlarged so many times.
_SHORT_STEP, _MOST_ENLARGEMENTS = 0.03, 4
# The first slacks and duals are scaled up until a step of this length is open to them.
_FAIR_STEP = 1 / 3
# In natural units: the width of a norm that is not rising, and the least of a rounded maximum,
# whose shares lose a digit for each one that it falls by.
_SHARP, _NARROWEST = 1e-18, 1e-10
# What rounding leaves of the merit, and of the sum of the objective's terms.
_NOISE, _ROUNDING = 1e-14, 1e-15
# A proof needs forces under this share of the barrier weight. Rows soften this much to get there.
_BALANCED, _SOFTENING = 1e-2, 1e5
# For one step: halvings and second-order corrections. For the path: searches that may fail.
_MOST_CUTS, _MOST_CORRECTIONS, _MOST_RESCUES = 25, 2, 12
# A step is blocked if the slacks allow under this much of it. The path is far from feasible while
# it has this share of its first residual.
_BLOCKED, _FAR_FROM_FEASIBLE = 0.1, 0.1
# The damping, in natural units: where it starts after a hard cut or a failure, and where it ends.
_FIRST_DAMPING, _RESCUE_DAMPING, _LEAST_DAMPING = 1e-8, 1e-2, 1e-12
# The most that a prediction may cut the barrier weight by: if it is exact, and if rows bend.
_EXACT_CUT, _CURVED_CUT = 1e-4, 0.02
# Without one, the cut after a full step that ends well within the barrier's budget, and otherwise.
_DEEP_CUT, _CUT = 0.02, 0.2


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
        self.predicts = (
            self.is_convex and not model.norms and bool(model.owners.size or model.cones)
        )
        self.error, self.noise, self.damping, self.rescues = math.inf, 0.0, 0.0, 0
        self.floor, self.is_soft, self._is_factored = 0.0, False, False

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
        warm = warm if warm and start.fits(model, warm) else None
        if not self._place(warm):
            return False
        if model.constraints.size and self.is_quadratic and self.predicts and not warm:
            self._make_room()
        return math.isfinite(self.scale)

    def _make_room(self) -> None:
        """Steps are short where the answer is far larger than the start, which one step shows."""
        for _ in range(_MOST_ENLARGEMENTS):
            if (residuals := self._linearise()) is None:
                return
            direction = self._direction(residuals, Target(0.0))
            primal, dual = direction.steps(1.0)
            is_short = self.grows and primal < _SHORT_STEP
            if is_short and self.equations.measure(self.point, direction.unknowns):
                self._place(None)
                continue
            slacks, reach = self.slacks, _SHORT_STEP if self.grows else _FAIR_STEP
            slacks.values *= 1.0 if self.grows else max(1.0, reach / primal)
            slacks.duals[self.model.shares == 1] *= max(1.0, reach / dual)
            slacks.set_multipliers()
            self._is_factored = min(primal, dual) > reach
            return

    def _place(self, warm: Record | None) -> bool:
        model, equations = self.model, self.equations
        push = _WARM_PUSH if warm else 1.0 if self.is_convex else _LOCAL_PUSH
        depth = push if self.is_quadratic else min(push, _LOCAL_PUSH)
        self._move(start.inside(model, self.point.unknowns, equations.sizes, depth))
        if not (self._is_finite(self.point) and np.isfinite(equations.sizes).all()):
            return False
        adjoints = model.adjoints(self.point, np.zeros(model.count))
        self.terms = len(model.owners) + sum(norm.is_rising.sum() for norm, _ in model.norms)
        self.terms += sum(len(part.family.slots) for part, _ in (*model.soft_maxima, *model.cones))
        size = start.objective_size(model, equations, adjoints)
        self.scale = size or abs(self.point.objective) or 1.0
        equations.prepare(self.scale / max(self.terms, len(model.free)))
        self.barrier = push * equations.energy
        if warm:
            found = start.resumed(model, self.point, warm, equations.compliance, self.barrier)
        else:
            pushes = push * equations.row_sizes[model.owners]
            found = *start.central(model, self.point, pushes, self.barrier), np.zeros(model.count)
        self.slacks: Slacks = Slacks(model, *found)
        slopes = (1 - push) * start.recorded_slopes(model, self.point, warm) if warm else None
        for norm, at in model.norms:
            lengths = _largest(equations.row_sizes[at], norm.family)
            model.widths[norm.family.slots] = lengths * np.where(norm.is_rising, push, _SHARP)
            norm.duals = norm.duals if slopes is None else slopes[norm.family.edges]
        for cones, _ in model.cones:
            cones.start(self.barrier, None if slopes is None else slopes[cones.family.edges])
            cones.differentiate(self.point.values, self.point.slopes)
        self._narrow(adjoints)
        equations.update(self.point)
        self._filter = Filter(self._score(self.point, self.slacks.values).residual)
        return True

    def evidence(self, dropped: Mask | None = None) -> Evidence:
        """With 0 for the duals of the `dropped` slacks."""
        model, duals, multipliers = self.model, self.slacks.duals, self.slacks.multipliers
        if dropped is not None:
            duals = np.where(dropped, duals * 1e-300, duals)
            multipliers = np.where(
                np.bincount(model.owners, dropped, model.count), 0.0, multipliers
            )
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
        gradient = model.adjoints(point, self.slacks.multipliers)[model.unknowns]
        forces = np.abs(gradient) * self.equations.sizes[: len(gradient)]
        return bool(forces.max(initial=0.0) <= _BALANCED * self.barrier)

    def closing_step(self, gaps: Array) -> Array:
        """The step that lowers the stiff rows by these gaps, by the last factor."""
        count = self.model.condensed
        if self.is_soft:
            self.is_soft = False
            self.equations.update(self.point)
            self._linearise()
        forces = np.zeros(self.model.forced)
        forces[:count] = gaps[:count] / self.slacks.softness
        step: Array = self.equations.system.solve(forces, gaps[count:], 0 * self._gradient)[0]
        return step

    def _linearise(self) -> Array | None:
        """Factors Newton's equations, and gives the residuals of the rows."""
        model, equations, point, slacks = self.model, self.equations, self.point, self.slacks
        if not self._is_factored:
            if self.is_soft:
                self._soften()
            self._adjoints = adjoints = model.adjoints(point, slacks.multipliers)
            self._gradient = adjoints[model.unknowns]
            slacks.linearise(equations.slackness)
            self._linearise_cones()
            is_factored = equations.factor(1 / slacks.softness, point, adjoints, self.damping)
            if self.is_soft:
                equations.soften()
            if not is_factored:
                return None
        self._is_factored = False
        return slacks.residuals(point.rows, slacks.values)

    def _linearise_cones(self) -> None:
        for cones, at in self.model.cones:
            wanted = self.is_soft * _SOFTENING * self.barrier / np.square(cones.dual[0])
            cones.linearise(proximal(wanted, _largest(self.equations.compliance[at], cones.family)))
        if self.model.cones:
            self.equations.update(self.point)

    def _soften(self) -> None:
        """Stiff rows drown a flat direction in rounding. Soft ones let a step balance it too."""
        for norm, _ in self.model.norms:
            norm.soften(self.point.slopes, _SOFTENING)
        if self.model.norms:
            self.equations.update(self.point)
        self.equations.soften(_SOFTENING * self.barrier / np.square(self.slacks.multipliers))

    def step(self) -> bool:
        """False if no step could be taken."""
        if (residuals := self._linearise()) is None:
            return False
        target = self._predicted(residuals) if self.predicts else Target(self.barrier)
        direction = self._direction(residuals, target)
        if self.is_quadratic or (self.is_soft and self.model.norms):
            primal, dual = direction.steps()
            if self.model.curvatures:
                primal = dual = min(primal, dual)
            point = self._evaluate(self.point.unknowns + primal * direction.unknowns)
        elif found := self._search(residuals, target, direction):
            point, direction, primal = found
        else:
            return self._rescue()
        if not self._is_finite(point):
            return False
        dual = dual if self.is_quadratic else direction.steps()[1]
        self._accept(point, direction, primal, dual, residuals)
        del self._adjoints  # A check may come next, which needs the memory.
        return True

    def _predicted(self, residuals: Array) -> Target:
        """Mehrotra's target. Sets the barrier weight."""
        affine, now = self._direction(residuals, Target(0.0)), self.slacks.products()
        primal, dual = affine.steps(1.0)
        left = min(1 + self.slacks.change(affine, primal, dual) / now, 1.0)
        least = _EXACT_CUT if self.is_quadratic else _CURVED_CUT
        self.barrier = max(max(float(left) ** 3, least) * now, self.floor) / self.terms
        if now <= 2 * self.floor:
            return Target(self.barrier)
        self._filter.clear()
        # After a short prediction, the whole of its second-order term would mislead.
        return Target(self.barrier, affine, 1.0 if min(primal, dual) > 0.1 else primal * dual)

    def _direction(self, residuals: Array, target: Target) -> Direction:
        return self.slacks.direction(self.equations.system, self._gradient, residuals, target)

    def _search(
        self, residuals: Array, target: Target, direction: Direction
    ) -> tuple[Point, Direction, float] | None:
        model, slacks = self.model, self.slacks
        old = self._score(self.point, slacks.values)
        self._filter.is_strict = self.equations.is_partial
        slope = self._gradient @ direction.unknowns
        slope -= slacks.multipliers @ direction.rows[: model.count]
        slope += (model.costs - self.barrier / slacks.values) @ direction.slacks
        noise = _NOISE * (abs(old.merit) + np.abs(self._adjoints * self.point.values).max())
        step = direction.steps()[0]
        for cuts in range(_MOST_CUTS):
            tried, length, errors = direction, step, residuals
            for corrections in range(1 + _MOST_CORRECTIONS * (cuts == 0 and bool(model.count))):
                if corrections:  # The rows bent away from the step, so aim it back at them.
                    tried = self._direction(errors, target)
                    length = tried.steps()[0]
                point = self._evaluate(self.point.unknowns + length * tried.unknowns)
                values = slacks.values + length * tried.slacks
                new = self._score(point, values, noise)
                if self._filter.accepts(old, new, -step * slope, self.scale, self.barrier):
                    self._damp(cuts)
                    return point, tried, length
                move = length * tried.unknowns, length * tried.rows
                if not model.count and (bent := self._bent(point, move)):
                    new = self._score(bent, values, noise)
                    if self._filter.accepts(old, new, -step * slope, self.scale, self.barrier):
                        self._damp(cuts)
                        return bent, direction, step
                if not old.residual <= new.residual < math.inf:
                    break
                errors = length * errors + slacks.residuals(point.rows, values)
            step /= 2
        return None

    def _bent(self, reached: Point, move: tuple[Array, Array]) -> Point | None:
        correction = bend(self.equations, self.point, self._adjoints, reached, move)
        return None if correction is None else self._evaluate(reached.unknowns + correction)

    def _score(self, point: Point, slacks: Array, allowance: float = 0.0) -> Score:
        count = self.model.count
        if not count:
            return Score(0.0, point.objective - allowance)
        residuals = self.slacks.residuals(point.rows, slacks) / self.equations.row_sizes[:count]
        merit = point.objective + self.model.costs @ slacks - self.barrier * np.log(slacks).sum()
        return Score(float(np.abs(residuals).sum()) / count, float(merit) - allowance)

    def _damp(self, cuts: int) -> None:
        """A step that had to be cut hard was too long for the curvature that is there."""
        if cuts > 2:
            self.damping = max(self.damping, _FIRST_DAMPING) * 2.0**cuts
            self.predicts = False
        elif not cuts:
            self.damping *= 0.1 * (self.damping > _LEAST_DAMPING)

    def _rescue(self) -> bool:
        self.rescues += 1
        self.damping, self.predicts = max(1e3 * self.damping, _RESCUE_DAMPING), False
        self._filter.clear()
        return self.rescues <= _MOST_RESCUES

    def _accept(
        self, point: Point, direction: Direction, primal: float, dual: float, residuals: Array
    ) -> None:
        model, slacks = self.model, self.slacks
        distance = self._distance(direction, residuals)
        for norm, at in model.norms:
            norm.advance(direction.rows[at], primal)
        slacks.advance(direction, primal, dual, dual if self.is_quadratic else primal)
        self.point = point
        model.differentiate(point)
        rounded = self.terms - len(slacks.values) if not model.cones else 0
        products = slacks.products() + self.barrier * rounded
        left = 1 - min(primal, dual) if self.is_quadratic else 1.0
        self.error = float(products + left * distance)
        terms = float(np.abs(self._adjoints) @ np.abs(point.values))
        self.noise = _ROUNDING * terms / len(point.values) ** 0.5
        if not self.predicts:
            self._adjust_barrier(distance, float(products), direction.steps()[0], primal)
        if not model.cones:
            self.equations.update(self.point)
        may_grow = self.grows or (self.is_quadratic and model.constraints.size)
        energy = abs(point.objective) / max(self.terms, 1)
        if may_grow and self.equations.grow(self.point, energy):
            self._filter.clear()

    def _adjust_barrier(self, distance: float, products: float, room: float, step: float) -> None:
        """Cuts it near the path. Raises it where the slacks block the way to a feasible point."""
        budget = self.barrier * self.terms
        if distance <= budget and products <= 3 * budget:
            cut = _DEEP_CUT if distance <= 0.1 * budget and step == 1 else _CUT
            self.barrier = max(cut * self.barrier, self.floor / max(self.terms, 1))
            self._filter.clear()
            self._narrow(self._adjoints)
        elif room < _BLOCKED and distance > 3 * budget and self._is_far_from_feasible:
            self.barrier = max(self.barrier, min(2 * self.barrier, self.equations.energy))
            self._filter.clear()

    @property
    def _is_far_from_feasible(self) -> bool:
        if self.is_convex or not self.model.constraints.size:
            return False
        residual = self._score(self.point, self.slacks.values).residual
        return residual > _FAR_FROM_FEASIBLE * self._filter.first_residual

    def _distance(self, direction: Direction, residuals: Array) -> float:
        """What the whole step would gain by Newton's own model, and what the residuals cost."""
        rows, multipliers = direction.rows[: self.model.count], direction.multipliers
        pull = self._gradient @ direction.unknowns + multipliers @ rows
        decrement = abs(pull) + np.abs(direction.slacks) @ np.abs(direction.duals)
        return float(decrement + np.abs(self.slacks.multipliers + multipliers) @ np.abs(residuals))

    def _narrow(self, adjoints: Array) -> None:
        """Brings the widths down to the barrier weight."""
        model = self.model
        for norm, _ in model.norms:
            slots = norm.family.slots[norm.is_rising]
            model.widths[slots] = np.fmin(
                model.widths[slots], self.barrier / np.abs(adjoints[slots])
            )
        for part, at in model.soft_maxima:
            slots, widths = part.family.slots, np.zeros(len(part.family.slots))
            np.maximum.at(widths, part.elements, self.equations.row_sizes[at])
            model.widths[slots] = widths * max(self.barrier / self.equations.energy, _NARROWEST)
        if model.norms or model.soft_maxima:
            self.point = self._evaluate(self.point.unknowns)
            model.differentiate(self.point)

    def _move(self, unknowns: Array) -> None:
        self.point = self._evaluate(unknowns)
        self.model.differentiate(self.point)
        self.equations.update(self.point)

    def _evaluate(self, unknowns: Array) -> Point:
        self.calls += 1
        return self.model.evaluate(unknowns)

    @staticmethod
    def _is_finite(point: Point) -> bool:
        return math.isfinite(point.objective) and bool(np.isfinite(point.rows).all())


def _largest(by_row: Array, family: Family) -> Array:
    """For each norm, over the rows of its operands."""
    return np.asarray(by_row[: family.edges.size].reshape(family.edges.shape).T.copy().max(0))
