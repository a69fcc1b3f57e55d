"""A tape as a smooth problem: rows that equal a signed sum of slacks, each slack 0 or more.

An inequality has one slack and an equality none. A maximum of two operands whose adjoint a is
constant becomes their mean, and their difference a row with two slacks that each cost a / 2, so it
adds no unknown. Any other rising maximum becomes an unknown above each of its operands.
"""

from typing import Any, NamedTuple

import numpy as np

from nacc.claims import Evidence
from nacc.ir.node import Array
from nacc.ops.reductions import REDUCTIONS
from nacc.rigorous.intervals import Interval
from nacc.solvers.newton import smooth
from nacc.solvers.newton.cones import Cones
from nacc.solvers.newton.curvature import Curvature, Norm, SoftMaximum, curvature, smoothed_norm
from nacc.solvers.newton.signs import Signs
from nacc.tape import sweeps
from nacc.tape.curves import Curve
from nacc.tape.table import Family, Indices, taken

# Until the path sets them, widths round nothing off, and their squares do not underflow.
_NO_WIDTH = 1e-150
# A rounded maximum gives no share under this to an operand that does not tie.
_LEAST_SHARE = 1e-9


class Point(NamedTuple):
    """The unknowns, with the values of the slots and of the rows, and the slopes of the edges."""

    unknowns: Array
    values: Array
    slopes: Array
    rows: Array
    objective: float


class Model:
    """With a weight of 0 on the objective, it minimises the constraints' violations instead.

    Norms become cones if that is allowed and leaves a quadratic program over them.
    """

    def __init__(self, signs: Signs, *, allows_cones: bool = True) -> None:
        self.signs, self.weight = signs, signs.weight
        self.tape = tape = signs.tape
        self.table = tape.table._replace(kinds=tape.table.kinds.copy())
        self._fixed_slopes: list[tuple[Indices, float]] = []
        self.free = np.flatnonzero(tape.lower < tape.upper)
        self._rows: list[tuple[Any, Any, Any]] = []
        self._slacks: list[tuple[Any, Any, Any]] = []
        self.count = 0
        self.pairs: list[tuple[Family, Indices]] = []
        self.epigraphs: list[tuple[Family, Indices]] = []
        is_conic = False
        if kinks := [family for family in tape.families if family.is_kink]:
            costs = signs.constant_adjoints()
            is_conic = allows_cones and self._is_conic(costs)
            for family in (each for each in kinks if each.rule == "max"):
                self._add_maxima(family, costs.upper)
        self.unknowns = np.concatenate([self.free, *(each.slots for each, _ in self.epigraphs)])
        self._add_box()
        self._add_constraints()
        self.owners, self.sides, self.costs = map(np.concatenate, zip(*self._slacks, strict=True))
        self.shares = 1 / np.bincount(self.owners, minlength=self.count)[self.owners]
        self.offsets = np.concatenate([offsets for *_, offsets in self._rows])
        self._add_curvatures(costs.upper if is_conic else None)
        del self._rows, self._slacks
        none = np.zeros(0, np.intp)
        softened = np.concatenate([none, *(part.family.slots for part, _ in self.soft_maxima)])
        self._true_runs = smooth.runs(tape, none)
        self._runs = smooth.runs(tape, np.sort(softened)) if softened.size else self._true_runs

    def _add_rows(self, plus: Any, minus: Any, offsets: Any = 0.0) -> Indices:
        plus, minus, offsets = (each.ravel() for each in np.broadcast_arrays(plus, minus, offsets))
        self._rows.append((plus, minus, offsets))
        self.count += len(plus)
        return np.arange(self.count - len(plus), self.count)

    def _add_slacks(self, rows: Indices, side: float, costs: Any = 0.0) -> Indices:
        before = sum(len(owners) for owners, *_ in self._slacks)
        self._slacks.append((rows, np.full(len(rows), side), costs + np.zeros(len(rows))))
        return np.arange(before, before + len(rows))

    def _add_maxima(self, family: Family, constant_adjoints: Array) -> None:
        """One that only falls keeps its winner's slope, since no minimum lies on its kink."""
        is_rising = self.signs.is_rising(family)
        adjoints = constant_adjoints[family.slots]
        is_pair = is_rising & (adjoints < np.inf) & (family.edges.shape[1] == 2)
        if is_pair.any():
            pairs = family.where(is_pair)
            self.table.kinds[pairs.slots] = sweeps.LINEAR
            self._fixed_slopes.append((pairs.edges, 0.5))
            rows = self._add_rows(*pairs.operands.T)
            slacks = [self._add_slacks(rows, side, adjoints[is_pair] / 2) for side in (1.0, -1.0)]
            self.pairs.append((pairs, np.stack(slacks, 1)))
        if (is_rising & ~is_pair).any():
            rest = family.where(is_rising & ~is_pair)
            self.table.kinds[rest.slots] = sweeps.OUTSIDE
            self._fixed_slopes.append((rest.edges, 0.0))
            rows = self._add_rows(rest.operands, rest.slots[:, None])
            self.epigraphs.append((rest, self._add_slacks(rows, 1.0).reshape(rest.edges.shape)))

    def _add_box(self) -> None:
        tape, free = self.tape, self.free
        below, above = free[tape.lower[free] > -np.inf], free[tape.upper[free] < np.inf]
        self.bounded = np.append(below, above)
        self.bounds = np.append(tape.lower[below], tape.upper[above])
        lower = self._add_rows(tape.zero, below, tape.lower[below])
        upper = self._add_rows(above, tape.zero, -tape.upper[above])
        self.faces = self._add_slacks(np.append(lower, upper), 1.0)

    def _add_constraints(self) -> None:
        """The rows without a slack come last."""
        tape = self.tape
        self.constraints = np.zeros(len(tape.constraints), int)
        # One that no point of the box can break would only leave its slack no room.
        lower, upper = (end[tape.constraints] for end in tape.ranges)
        self.is_live = (upper > 0) | (tape.is_equality & (lower < 0))
        inequalities, equalities = (self.is_live & (tape.is_equality == each) for each in (0, 1))
        self.constraints[inequalities] = self._add_rows(tape.constraints[inequalities], tape.zero)
        self._add_slacks(self.constraints[inequalities], 1.0)
        self.condensed = self.count
        self.constraints[equalities] = self._add_rows(tape.constraints[equalities], tape.zero)
        self.constraints = self.constraints[self.is_live]
        if not self.weight:
            self._add_slacks(self.constraints, -1.0, 1.0)
            self._add_slacks(np.arange(self.condensed, self.count), 1.0, 1.0)
            self.condensed = self.count

    def _is_conic(self, costs: Interval) -> bool:
        tape = self.tape
        curved = [family for family in tape.families if family.rule != "max"]
        if not (self.weight and any(family.rule == "norm" for family in curved)):
            return False
        return self.signs.is_convex and all(
            family.rule in ("square", "product", "norm")
            and tape.is_affine[family.operands].all()
            and np.isfinite(taken(costs, family.slots)).all()
            for family in curved
        )

    def _add_curvatures(self, cone_costs: Array | None) -> None:
        tape, signs = self.tape, self.signs
        has_widths = signs.has_mixed_kinks or any(each.rule == "norm" for each in tape.families)
        self.widths = np.full(tape.size * has_widths, _NO_WIDTH)
        self.curvatures: list[Curvature] = []
        self.norms: list[tuple[Norm, slice]] = []
        self.cones: list[tuple[Cones, slice]] = []
        self.soft_maxima: list[tuple[SoftMaximum, slice]] = []
        self.squares: list[tuple[Curvature, slice]] = []
        lefts, rights, first = [np.arange(self.condensed)], [np.arange(self.condensed)], self.count
        for whole in tape.families:
            family = whole.where((signs.is_mixed if whole.rule == "max" else signs.is_read)(whole))
            if family.rule == "norm":
                self._fixed_slopes.append((whole.edges, 0.0))
            if not family.slots.size:
                continue
            part: Curvature
            if family.rule == "norm" and cone_costs is not None:
                part = Cones(family, tape.zero, cone_costs[family.slots])
            elif family.rule == "norm":
                part = Norm(family, tape.zero, self.signs.is_rising(family), self.widths)
            elif family.rule == "max":
                part = SoftMaximum(family, tape.zero, self.widths)
            else:
                part = curvature(family, tape.zero)
            lists = {Cones: self.cones, Norm: self.norms, SoftMaximum: self.soft_maxima}
            kind: Any = self.squares if family.rule == "square" else lists.get(type(part), [])
            kind.append((part, slice(first, first + len(part.plus))))
            self.curvatures.append(part)
            self._rows.append((part.plus, part.minus, None))
            lefts.append(first + part.left)
            rights.append(first + part.right)
            first += len(part.plus)
        self.plus, self.minus = (np.concatenate([row[at] for row in self._rows]) for at in (0, 1))
        self.left, self.right = np.concatenate(lefts), np.concatenate(rights)
        # A step puts forces on this many of the first rows.
        self.forced = len(self.plus) if self.cones else self.condensed

    @property
    def is_quadratic(self) -> bool:
        """Whether every row is linear and the objective at most quadratic, but for cones."""
        if self.cones:
            return True
        is_affine = np.ones(self.tape.size)
        is_affine[self.table.kinds != sweeps.LINEAR] = 0
        is_affine[self.unknowns] = is_affine[: self.tape.zero + 1] = 1
        reach = np.zeros(self.tape.size)
        reach[self.plus] = reach[self.minus] = 1
        sweeps.reverse(self.table, np.abs(self._slopes()), reach)
        is_simple = all(part.family.rule in ("square", "product") for part in self.curvatures)
        return is_simple and not reach[is_affine == 0].any()

    def lift(self, x: Array) -> Array:
        """The unknowns at which each maximum has its true value."""
        values = self._sweep(self.tape.table, self.tape.weights.copy(), x, None)
        return np.take(values, self.unknowns)

    def outcome(self, x: Array) -> tuple[float, float]:
        """The true objective, and the most by which a constraint fails."""
        tape = self.tape
        values = self._sweep(tape.table, tape.weights.copy(), x, None)
        return float(values[tape.objective]), self._violation(values)

    def estimate(self, point: Point, x: Array) -> tuple[float, float]:
        """The `outcome` at a point's variables to within rounding, without a sweep if it can."""
        if self.epigraphs or self.norms or self.soft_maxima or not self.weight:
            return self.outcome(x)
        halves = (
            self.costs[at[:, 0]] @ np.abs(point.rows[self.owners[at[:, 0]]]) for _, at in self.pairs
        )
        return point.objective + float(sum(halves)), self._violation(point.values)

    def _violation(self, values: Array) -> float:
        excesses = values[self.tape.constraints]
        return float(np.where(self.tape.is_equality, np.abs(excesses), excesses).max(initial=0.0))

    def evaluate(self, unknowns: Array) -> Point:
        slopes = self._slopes()
        values = self._sweep(self.table, slopes, self.tape.lower, unknowns)
        rows = values[self.plus[: self.count]] - values[self.minus[: self.count]] + self.offsets
        objective = self.weight * values[self.tape.objective] if self.weight else 0.0
        return Point(unknowns, values, slopes, rows, float(objective))

    def _slopes(self) -> Array:
        """Those of the edges, before a sweep sets the ones that depend on the point."""
        slopes = self.tape.weights.copy()
        for edges, slope in self._fixed_slopes:
            slopes[edges] = slope
        return slopes

    def _sweep(self, table: Any, slopes: Array, x: Array, unknowns: Array | None) -> Array:
        values, zero = np.empty(self.tape.size), self.tape.zero
        values[: zero - 1], values[zero - 1], values[zero] = x, 1.0, 0.0
        if unknowns is not None:
            values[self.unknowns] = unknowns
        for run in self._true_runs if unknowns is None else self._runs:
            smooth.sweep(table, slopes, values, self.widths, run)
            if run.then is None:
                break
            rule, slots, _, operands = run.then
            if isinstance(rule, Curve):
                values[slots] = rule.value(values[operands])
            elif rule == "norm" and unknowns is not None:
                values[slots] = smoothed_norm(values[operands], self.widths[slots])[0]
            else:
                values[slots] = REDUCTIONS[rule].evaluate(values[operands], (1,))
        return values

    def differentiate(self, point: Point) -> None:
        for part in self.curvatures:
            part.differentiate(point.values, point.slopes)

    def row_slopes(self, point: Point) -> Array:
        """The edges' weights in the Jacobian, where a cone's own row lies along its axis."""
        slopes = point.slopes.copy() if self.cones else point.slopes
        for cones, _ in self.cones:
            slopes[cones.family.edges] = cones.axes
        return slopes

    def adjoints(self, point: Point, multipliers: Array) -> Array:
        """Those of the Lagrangian."""
        adjoints = np.zeros(self.tape.size)
        np.add.at(adjoints, self.plus[: self.count], multipliers)
        np.subtract.at(adjoints, self.minus[: self.count], multipliers)
        adjoints[self.tape.objective] += self.weight
        sweeps.reverse(self.table, point.slopes, adjoints)
        return adjoints

    def variables(self, unknowns: Array) -> Array:
        x = self.tape.lower.copy()
        x[self.free] = unknowns[: len(self.free)]
        return np.minimum(np.maximum(x, self.tape.lower), self.tape.upper)

    def evidence(self, point: Point, duals: Array, multipliers: Array) -> Evidence:
        slopes = point.slopes.copy()
        for family, slacks in self.pairs + self.epigraphs:
            shares = duals[slacks] / duals[slacks].sum(1, keepdims=True)
            slopes[family.edges] = np.where(shares < 1e-200, 0.0, shares)
        for norm, _ in self.norms:
            slopes[norm.family.edges] = norm.duals
        for part, _ in self.soft_maxima:
            slopes[part.family.edges] *= slopes[part.family.edges] > _LEAST_SHARE
        prices = np.zeros(len(self.tape.constraints))
        prices[self.is_live] = multipliers[self.constraints]
        prices = np.where(self.tape.is_equality, prices, np.maximum(prices, 0.0))
        return Evidence(slopes[self.tape.kink_edges], prices)
