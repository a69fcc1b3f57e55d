"""The bound within a ball, which needs no convexity, and the stationarity that follows from it."""

import math
from typing import NamedTuple

import numpy as np

from nacc.certify.multipliers.expansion import Expansion, total
from nacc.certify.multipliers.remainders import Remainder, remainder
from nacc.ir.node import Array
from nacc.rigorous.intervals import Interval, outward, point
from nacc.rigorous.rounding import inflate, norm_up, round_down
from nacc.tape import sweeps
from nacc.tape.curves import Curve
from nacc.tape.table import taken

_TRIES = 4


class LocalBound(NamedTuple):
    """Within `radius` of x, the penalised function is at least its value at x less `drop`.

    So the step of that length against the shortest Goldstein gradient shows it under `norm`.
    """

    radius: float
    drop: float
    norm: float

    def value(self, expansion: Expansion) -> float:
        return float(round_down(expansion.objective.lower - self.drop))


def local_bound(expansion: Expansion, delta: float, epsilon: float) -> LocalBound:
    """That of the largest radius tried that proves epsilon, or else the one that comes nearest."""
    terms = [remainder(expansion, family) for family in expansion.tape.families]
    multipliers, excess = expansion.multipliers, expansion.excesses
    # With weights |m|, the penalty exceeds the Lagrangian at x by this much.
    ends = [np.where(multipliers * end < 0, -multipliers * end, 0.0) for end in excess]
    slack = total(np.maximum(*ends) * np.where(expansion.tape.is_equality, 2, 1))
    # What a smaller ball cannot save: the costs of the terms at x itself.
    least = (
        sum(term.bound(expansion.adjoints, expansion.values).costs.sum() for term in terms)
        if not _is_convex(terms)
        else math.inf
    )
    best, radius = LocalBound(delta, math.inf, math.inf), delta
    for _ in range(_TRIES):
        cost, slope, bend = _parts(expansion, terms, radius)
        is_stable = cost <= 2 * least + slack
        cost = total([cost, slack])
        drop = total([cost, slope * radius, inflate(bend * radius) * radius], 2)
        if (norm := float(inflate(drop / radius))) < best.norm:
            best = LocalBound(radius, drop, norm)
        if (
            norm <= epsilon
            or not slope <= epsilon
            or (bend == 0 and cost < math.inf and _is_convex(terms))
        ):
            break
        balanced = max(epsilon / (3 * bend), math.sqrt(cost / bend)) if 0 < bend < math.inf else 0
        if balanced > radius / 2 and cost < math.inf and is_stable:
            break
        radius = balanced if 0 < balanced < radius / 2 else radius / 64
    return best


def _is_convex(terms: list[Remainder]) -> bool:
    """Then a smaller ball only proves less."""
    return all((term.adjoint.lower >= 0).all() for term in terms)


def _parts(expansion: Expansion, terms: list[Remainder], radius: float) -> tuple[float, ...]:
    """h, G and K, such that the Lagrangian falls by at most h + G |D| + K |D|^2."""
    tape, x, gradient = expansion.tape, expansion.x, expansion.gradient
    box_costs = expansion.box_costs(gradient)
    is_held = box_costs <= gradient.magnitude * radius / 4
    slope = float(norm_up(np.where(is_held, 0.0, gradient.magnitude)))
    ranges = tape.ranges
    if not all(
        term.family.is_kink or term.family.rule == "square" for term in terms
    ) or not _is_convex(terms):
        lower, upper = outward(x - radius, x + radius)
        ranges = tape.enclose(
            Interval(np.maximum(lower, tape.lower), np.minimum(upper, tape.upper))
        )
    costs, bends = [total(box_costs[is_held])], np.zeros(tape.size)
    for term in terms:
        bound = term.bound(expansion.adjoints, ranges)
        costs.append(total(bound.costs, 6))
        rule, region = term.family.rule, taken(ranges, term.family.operands)
        if isinstance(rule, Curve) and not rule.is_defined(region).all():
            costs.append(math.inf)
        if bound.bends.any():
            bends += np.bincount(term.family.operands.ravel(), bound.bends.ravel(), tape.size)
    return total(costs), slope, _schur(expansion, ranges, bends) if bends.any() else 0.0


def _schur(expansion: Expansion, ranges: Interval, bends: Array) -> float:
    """Schur's test: the sum of bends * Du^2 is at most max(|J|' (bends * |J| 1)) |D|^2."""
    tape = expansion.tape
    slopes = tape.slopes(ranges).magnitude
    kinds = np.full(tape.size, sweeps.LINEAR, np.int8)
    lower, sums = np.zeros((2, tape.size))
    sums[: tape.dimension] = is_free = tape.lower < tape.upper
    table = tape.table._replace(kinds=kinds)
    sweeps.enclose_forward(table, slopes, lower, sums, tape.zero + 1, tape.size)
    seeds = np.where((bends == 0) | (sums == 0), 0.0, inflate(bends * sums, len(slopes)))
    if np.isnan(seeds).any():
        return math.inf
    columns = tape.adjoints(point(slopes), Interval(np.zeros(tape.size), seeds)).upper
    return float(columns[: tape.dimension].max(initial=0.0, where=is_free))
