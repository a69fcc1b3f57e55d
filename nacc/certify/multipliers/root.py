"""Stationarity through an exact root of the optimality conditions, by Krawczyk's test.

Where curvature is steep, no float has a small gradient. But if Newton's map takes a box of
variables and multipliers into itself, the box holds a point at which the gradient is exactly 0.
Each maximum is replaced by its leading operand, and its ties by rows with multipliers.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from nacc.certify.multipliers.closure import row_jacobian
from nacc.certify.multipliers.expansion import Expansion
from nacc.certify.multipliers.nearby import residual_norm
from nacc.ir.node import Array
from nacc.rigorous.intervals import Interval, add, centred, multiply, negate, outward, point
from nacc.rigorous.rounding import inflate, norm_up, relative_error, round_up
from nacc.tape import sweeps
from nacc.tape.curves import Curve
from nacc.tape.jacobian import NO_LIMIT
from nacc.tape.table import Family, Indices, taken

# The algebra is dense, so it is tried only within this many unknowns and this many products.
_MOST_UNKNOWNS, _MOST_PRODUCTS = 3000, 5e9
# Each box is this many times the image of the last.
_TRIES, _GROWTH = 3, 2.0


def root_norm(expansion: Expansion, delta: float) -> float:
    """At least the length of some generalised gradient within delta of x, or inf."""
    rules = (family.rule for family in expansion.tape.families)
    if not all(isinstance(rule, Curve) or rule in ("max", "square", "product") for rule in rules):
        return math.inf
    conditions = _Conditions(expansion)
    size, count = len(conditions.moving) + len(conditions.plus), len(conditions.moving)
    edges = sum(family.edges.size for family in conditions.tape.families)
    if not 0 < size <= _MOST_UNKNOWNS or edges * count**2 > _MOST_PRODUCTS:
        return math.inf
    if not (conditions.enclose(np.zeros(size)) and (found := conditions.jacobian())):
        return math.inf
    try:
        inverse = np.linalg.inv(found[0])
    except np.linalg.LinAlgError:
        return math.inf
    middle, radius = centred(conditions.residuals())
    step, sizes, rounding = -inverse @ middle, np.abs(inverse), relative_error(size + 1)
    spread = doubt = inflate(sizes @ (radius + rounding * np.abs(middle)), size + 3)
    for _ in range(_TRIES):
        radii = _GROWTH * (np.abs(step) + spread)
        is_near = norm_up(radii[:count]) <= delta
        if not (is_near and conditions.enclose(radii) and (found := conditions.jacobian())):
            break
        matrix, errors = found
        defect = np.abs(np.eye(size) - inverse @ matrix) @ radii
        defect += sizes @ ((errors + rounding * np.abs(matrix)) @ radii)
        spread = inflate(doubt + defect, 2 * size + 8)
        if (inflate(np.abs(step) + spread) < radii).all():
            return conditions.norm(taken(outward(step - spread, step + spread), slice(count, None)))
    return math.inf


class _Conditions:
    """The Lagrangian's gradient in the variables that are off their faces, and the rows in use."""

    def __init__(self, expansion: Expansion) -> None:
        tape, self.expansion = expansion.tape, expansion
        self.used, reach = np.flatnonzero(expansion.multipliers), np.zeros(tape.size)
        reach[tape.objective] = reach[tape.constraints[self.used]] = 1.0
        sweeps.reverse(tape.table, np.ones(len(tape.weights)), reach)
        is_inside = (tape.lower < expansion.x) & (expansion.x < tape.upper)
        self.moving = np.flatnonzero(is_inside & (reach[: tape.dimension] > 0))
        rows = [(tape.constraints[self.used], np.full(len(self.used), tape.zero))]
        centres, kinds, weights = (
            [expansion.multipliers[self.used]],
            tape.table.kinds.copy(),
            tape.weights.copy(),
        )
        # For each maximum: its leading operand, the others that tie with it, and the rest.
        self.kinks: list[tuple[Family, Indices, Any, Any]] = []
        for family in (each for each in tape.families if each.rule == "max"):
            shares = expansion.slopes.upper[family.edges]
            is_top = np.arange(shares.shape[1]) == shares.argmax(1)[:, None]
            kinds[family.slots], weights[family.edges] = sweeps.LINEAR, is_top
            tops, is_tied = family.operands[is_top], (shares > 0) & ~is_top
            rows.append((family.operands[is_tied], tops[is_tied.nonzero()[0]]))
            centres.append((expansion.adjoints.upper[family.slots, None] * shares)[is_tied])
            self.kinks.append((family, tops, is_tied, ~is_tied & ~is_top))
        self.plus, self.minus = map(np.concatenate, zip(*rows, strict=True))
        self.centres = np.concatenate(centres)
        smooth = [each for each in tape.families if each.rule != "max"]
        table = tape.table._replace(kinds=kinds)
        self.tape = replace(tape, table=table, weights=weights, families=smooth)

    def enclose(self, radii: Array) -> bool:
        """Takes the box of these radii. False if it leaves the region or a gate's domain."""
        tape, x, count = self.tape, self.expansion.x, len(self.moving)
        box, multipliers = Interval(x.copy(), x.copy()), point(self.centres)
        if radii.any():
            box.lower[self.moving], box.upper[self.moving] = _around(x[self.moving], radii[:count])
            multipliers = _around(self.centres, radii[count:])
        if not ((tape.lower <= box.lower) & (box.upper <= tape.upper)).all():
            return False
        self.ranges = tape.enclose(box)
        self.slopes = tape.slopes(self.ranges)
        self.adjoints = tape.adjoints(self.slopes, self._seeds(multipliers))
        return all(
            family.rule.is_defined(taken(self.ranges, family.operands)).all()
            for family in tape.families
            if isinstance(family.rule, Curve)
        )

    def _seeds(self, multipliers: Interval) -> Interval:
        tape = self.tape
        slots = np.concatenate([[tape.objective], self.plus, self.minus])
        own = np.array([self.expansion.weight])
        ends = map(np.concatenate, zip(point(own), multipliers, negate(multipliers), strict=True))
        lower, upper = _sums(slots, Interval(*ends), tape.size)
        return Interval(lower, upper)

    def residuals(self) -> Interval:
        rows = add(taken(self.ranges, self.plus), negate(taken(self.ranges, self.minus)))
        return Interval(*map(np.append, taken(self.adjoints, self.moving), rows, strict=True))

    def jacobian(self) -> tuple[Array, Array] | None:
        """The middle and the radius of the residuals' derivative over the box."""
        count, zero = len(self.moving), self.tape.zero
        terms = [self._bends(family) for family in self.tape.families]
        empty = np.zeros(0, np.intp)
        left, right, *ends = map(np.concatenate, zip((empty,) * 4, *terms, strict=True))
        plus = np.concatenate([self.plus, left, right])
        minus = np.append(self.minus, np.full(2 * len(left), zero))
        found = row_jacobian(self.tape, self.slopes, plus, minus, self.moving, NO_LIMIT)
        if not found:
            return None
        cuts = len(self.plus), len(self.plus) + len(left)
        (rows, a, b), (row_errors, a_error, b_error) = (
            np.split(each.toarray(), cuts) for each in found
        )
        weight, doubt = (each[:, None] for each in centred(Interval(*ends)))
        a_size, b_size, size = np.abs(a) + a_error, np.abs(b) + b_error, np.abs(weight) + doubt
        doubt = doubt + relative_error(len(left) + 2) * size
        error = a_error.T @ (size * b_size) + a_size.T @ (size * b_error + doubt * b_size)
        whole = np.zeros((2, count + len(rows), count + len(rows)))
        whole[:, :count, :count] = a.T @ (weight * b), inflate(error, len(left) + 12)
        whole[:, count:, :count] = rows, row_errors
        whole[:, :count, count:] = rows.T, row_errors.T
        return (whole[0], whole[1]) if np.isfinite(whole).all() else None

    def _bends(self, family: Family) -> tuple[Any, ...]:
        """Pairs of operands, and the ends of the weight of their gradients' product."""
        operands, width = family.operands, family.operands.shape[1]
        if isinstance(family.rule, Curve):
            bends = family.rule.enclose(taken(self.ranges, operands), 2)
        else:
            bends = point(np.array([2.0] if family.rule == "square" else [0.0, 1.0, 1.0, 0.0]))
        lower, upper = multiply(taken(self.adjoints, family.slots[:, None]), bends)
        pairs = np.repeat(operands, width, 1), np.tile(operands, width)
        return tuple(each.ravel() for each in (*pairs, lower, upper))

    def norm(self, changes: Interval) -> float:
        """For a root in the box, whose multipliers have changed so: inf if that is not allowed."""
        tape, multipliers = self.tape, add(point(self.centres), changes)
        adjoints = tape.adjoints(self.slopes, self._seeds(multipliers))
        first = len(self.used)
        prices = taken(multipliers, slice(first))
        if not ((prices.lower >= 0) | tape.is_equality[self.used]).all():
            return math.inf
        # The penalty weights are the given multipliers' sizes, so any excess stays in the gradient.
        excess, weights = np.zeros(tape.size), np.abs(self.centres[:first])
        excess[self.plus[:first]] = np.maximum(round_up(prices.magnitude - weights), 0.0)
        left = tape.adjoints(self.slopes, Interval(-excess, excess))
        for family, tops, is_tied, is_rest in self.kinks:
            owners = is_tied.nonzero()[0]
            own, first = taken(multipliers, slice(first, first + len(owners))), first + len(owners)
            is_below = self.ranges.upper[family.operands] < self.ranges.lower[tops, None]
            is_within = _sums(owners, own, len(tops)).upper <= adjoints.lower[family.slots]
            is_within &= left.magnitude[family.slots] == 0
            if not (is_below[is_rest].all() and (own.lower >= 0).all() and is_within[owners].all()):
                return math.inf
        gradient = taken(adjoints, slice(tape.dimension))
        gradient.lower[self.moving] = gradient.upper[self.moving] = 0.0
        return residual_norm(
            tape, self.expansion.x, add(gradient, taken(left, slice(tape.dimension)))
        )


def _around(centres: Array, radii: Array) -> Interval:
    return outward(centres - radii, centres + radii)


def _sums(owners: Indices, terms: Interval, size: int) -> Interval:
    """Holds the sum of each owner's terms, exactly if it has under two."""
    counts = np.bincount(owners, minlength=size)
    lower, upper, sizes = (
        np.bincount(owners, each, size) * 1.0 for each in (*terms, terms.magnitude)
    )
    error = inflate(relative_error(int(counts.max(initial=0)) + 2) * sizes, 2)
    widened = outward(lower - error, upper + error)
    return Interval(
        *(np.where(counts > 1, *ends) for ends in zip(widened, (lower, upper), strict=True))
    )
