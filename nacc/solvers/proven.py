"""What a solve has proven: whether that is enough, and how to say it."""

import math
from dataclasses import replace

import numpy as np

from nacc.certify.values import norm_from_gap
from nacc.claims import Evidence, Goal, claims
from nacc.ir.node import Array
from nacc.program.penalty import worst_violation
from nacc.program.program import Program
from nacc.rigorous.environment import proof_environment
from nacc.solvers.contract import Options, Solution, Status

# A convex problem is not certified while its gap is over this share of its value's size.
NEAR = 1e-6
# The share of a gap, or of a radius, that a stored claim leaves for other machines' rounding.
MARGIN = 1e-6
ENDINGS: dict[Status, str] = {
    "interrupted": "The solve was interrupted.",
    "budget": "The budget ran out.",
    "stalled": "The proof is not complete.",
}


def goal_of(options: Options) -> Goal:
    assert options.delta is not None
    tolerances = options.delta, options.epsilon, options.feasibility
    return Goal(*tolerances, options.gap, options.asks_stationarity)


def is_near(fun: float, lower_bound: float, scale: float) -> bool:
    """`scale` is the objective's natural size, which stands in for 1 where it is smaller."""
    return fun - lower_bound <= NEAR * (abs(fun) + min(1.0, scale))


def with_margin(bound: float, fun: float) -> float:
    """A slightly weaker bound, which a machine that sums in another order will prove too."""
    return bound - MARGIN * max(fun - bound, 0.0) - 2 * math.ulp(bound)


def rank(solution: Solution, feasibility: float, unit: float = 0.0) -> tuple[float, float]:
    """Lower is better. Of two values that are near, by their size or `unit`, the certified wins."""
    allowance = NEAR * max(unit, abs(solution.fun)) if solution.status == "certified" else 0.0
    return max(solution.violation, feasibility), solution.fun - allowance


def anchored(solution: Solution) -> Evidence:
    """Its evidence, in the form that proves the same bound beside any other x."""
    evidence = solution.evidence
    assert evidence
    return evidence._replace(anchor=solution.x if evidence.anchor is None else evidence.anchor)


def bare_solution(program: Program, options: Options, x: Array) -> Solution:
    """A point with its values, and no certificate."""
    assert options.delta is not None
    with proof_environment():
        fun, violation = map(float, program.values([program.output, worst_violation(program)], x))
    return Solution(
        *(x, fun, "stalled", "", options.delta, options.epsilon, math.inf),
        *(np.zeros((0, len(x))), np.zeros(0), 0, 0, 0.0, np.zeros((0, 3))),
        violation=violation,
    )


def by_its_bound(program: Program, solution: Solution, options: Options) -> Solution:
    """Certifies a stalled result if its gap is small enough, or near and proves it stationary."""
    goal, fun, bound, norm = goal_of(options), solution.fun, solution.lower_bound, math.inf
    if solution.status != "stalled" or bound is None:
        return solution
    if goal.is_met(fun, bound, norm, solution.violation):
        return replace(solution, status="certified")
    if is_near(fun, bound, 1.0) and fun - bound <= goal.delta * goal.epsilon:
        norm = norm_from_gap(program, solution.x, bound, goal.delta)
    is_met = goal.is_met(fun, bound, norm, solution.violation)
    return replace(solution, status="certified", gradient_norm=norm) if is_met else solution


def shadow_prices(program: Program, evidence: Evidence | None) -> list[Array] | None:
    """One array for each constraint, in its shape."""
    if evidence is None:
        return None if program.constraints else []
    shapes = [constraint.excess.shape for constraint in program.constraints]
    ends = np.cumsum([math.prod(shape) for shape in shapes], dtype=int)
    parts = np.split(evidence.multipliers.copy(), ends)[:-1]
    return list(map(np.reshape, parts, shapes, strict=True))


def described(program: Program, solution: Solution, options: Options, ending: str = "") -> Solution:
    """With a message of how it ended, and then of what is proven, the strongest claim first."""
    proven = claims(
        goal_of(options),
        solution.fun,
        solution.lower_bound,
        solution.gradient_norm,
        solution.violation if program.constraints else None,
    )
    sentences = [ending, f"Proven: {proven}." if proven else ""]
    if solution.lower_bound is None and (place := solution.nonconvex):
        sentences.append(f"A lower point may exist, since line {place.line} is not proven convex.")
    return replace(solution, message=" ".join(filter(None, sentences)))


def element_name(program: Program, element: int) -> str:
    """Names one of all the constraints' elements."""
    ends = np.cumsum([constraint.excess.size for constraint in program.constraints])
    number = int(np.searchsorted(ends, element, side="right"))
    constraint = program.constraints[number]
    name = f"constraint {number + 1}"
    if place := constraint.place:
        name = f"the constraint on line {place.line} of {place.source.name}"
    if (size := constraint.excess.size) > 1:
        index = np.unravel_index(element - ends[number] + size, constraint.excess.shape)
        name = f"element {list(map(int, index))} of {name}"
    return name
