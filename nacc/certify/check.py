"""Decides whether a certificate proves what it claims. docs/certificates.md gives the argument."""

import contextlib
import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from nacc.certify import geometry
from nacc.certify.budget import ExactBudget
from nacc.certify.curvature import unbalanced_slope
from nacc.certify.form import Certificate, MalformedError, read_certificate
from nacc.certify.gradients import mean_gradient
from nacc.certify.pieces import Pieces
from nacc.certify.refusal import UndecidedError
from nacc.certify.values import enclose_value
from nacc.floating import ieee_mode
from nacc.ir.arrays import AnyArray
from nacc.program import penalty
from nacc.program.penalty import worst_violation
from nacc.program.program import Program
from nacc.rigorous.environment import proof_environment
from nacc.rigorous.intervals import Interval
from nacc.rigorous.rounding import norm_down, norm_up

# A coarse enclosure of a norm is good enough if it is no wider than this share of the norm.
_TIGHT = 1e-3


@dataclass(frozen=True)
class Verdict:
    """`gradient_norm` and `violation` are proven upper bounds, and inf where there is none.

    `refused` lists the points that are too far away, outside the box or not proven differentiable.
    """

    valid: bool
    delta: float
    epsilon: float
    gradient_norm: float
    reason: str
    violation: float = 0.0
    refused: tuple[int, ...] = ()
    lower_bound: float | None = None
    gap: float | None = None
    local_bound: float | None = None
    local_radius: float | None = None


@ieee_mode()
def check_certificate(
    program: Program,
    x: ArrayLike,
    points: ArrayLike,
    weights: ArrayLike,
    delta: float,
    epsilon: float,
    penalty_weights: ArrayLike | None = None,
    feasibility: float = 1e-6,
    threads: int | None = None,
    interrupt: AnyArray | None = None,
) -> Verdict:
    """Proves that x is (delta, epsilon)-stationary, or says why the certificate does not show it.

    With constraints, x must meet each within `feasibility`, and be stationary for the objective
    plus the violations times `penalty_weights`. The verdict is the same for any `threads`.
    Setting `interrupt[0]` ends the check early, with nothing proven.
    """
    unknown = math.inf if program.constraints else 0.0
    try:
        certificate = read_certificate(
            program, x, points, weights, delta, epsilon, penalty_weights, feasibility
        )
    except MalformedError as error:
        return Verdict(False, delta, epsilon, math.inf, str(error), unknown)
    try:
        with proof_environment():
            return _judge(program, certificate, ExactBudget(interrupt), threads)
    except InterruptedError:
        reason = "the check was interrupted"
    except MemoryError:
        reason = "the circuit's arrays are too large for the checker to hold"
    return Verdict(False, certificate.delta, certificate.epsilon, math.inf, reason, unknown)


def _judge(
    program: Program, certificate: Certificate, budget: ExactBudget, threads: int | None
) -> Verdict:
    violation, penalized = 0.0, program
    if program.constraints:
        worst = worst_violation(program)
        violation = enclose_value(program, worst, certificate.x, certificate.feasibility).upper
        penalized = penalty.penalized(program, certificate.penalty_weights)
    norm, refused = _residual_norm(penalized, certificate, budget, threads)
    valid = (
        not refused and norm.upper <= certificate.epsilon and violation <= certificate.feasibility
    )
    reason = _reason(certificate, norm, violation, refused)
    if valid and (objection := _objection(program, certificate)):
        valid, reason = False, objection
    delta, epsilon = certificate.delta, certificate.epsilon
    return Verdict(valid, delta, epsilon, norm.upper, reason, violation, tuple(sorted(refused)))


def _objection(program: Program, certificate: Certificate) -> str | None:
    """Why a point that is stationary for the penalised function may not be for the problem."""
    try:
        slope = unbalanced_slope(program, certificate)
    except UndecidedError as error:
        return f"x {error}"
    if slope is None:
        return None
    return (
        "only the penalty weights hold x still, by bending with the constraints: the multipliers "
        f"leave a slope of {slope:.3g}"
    )


def _residual_norm(
    program: Program, certificate: Certificate, budget: ExactBudget, threads: int | None
) -> tuple[Interval, dict[int, str]]:
    x, points, weights, delta, epsilon, *_ = certificate
    refused = {}
    for at in np.flatnonzero(~geometry.within(x, points, delta)).tolist():
        refused[at] = f"is farther than delta = {delta:g} from x"
    for at in np.flatnonzero(~geometry.inside_box(program.region, points)).tolist():
        refused[at] = "lies outside the box"
    pieces = Pieces(program, program.output)
    faces = geometry.Faces(program.region, x, delta)
    for coarse in (True, False):
        mean = mean_gradient(pieces, points, weights, refused, budget, threads, coarse=coarse)
        if refused:
            return Interval(0.0, math.inf), refused
        residual = faces.residual(mean)
        upper = float(norm_up(residual.magnitude)) if residual.magnitude.any() else 0.0
        norm = Interval(float(norm_down(residual.clearance)), upper)
        if norm.upper <= epsilon or norm.lower > max(epsilon, norm.upper * (1 - _TIGHT)):
            return norm, {}
    if norm.lower <= epsilon and pieces.work * np.count_nonzero(weights) <= budget.left:
        from nacc.certify.exact.decisions import residual_norm  # Importing flint is slow.

        with contextlib.suppress(UndecidedError):
            exact = partial(
                residual_norm, points=points, weights=weights, faces=faces, budget=budget
            )
            lower, upper = pieces.whole(exact)
            norm = Interval(lower, min(upper, norm.upper))
    return norm, {}


def _reason(
    certificate: Certificate, norm: Interval, violation: float, refused: dict[int, str]
) -> str:
    if refused:
        first, count = min(refused), len(refused)
        return f"point {first} {refused[first]}" + f" ({count} points are refused)" * (count > 1)
    if not violation <= certificate.feasibility:
        return (
            f"x is not proven to meet the constraints within {certificate.feasibility:g}: "
            f"the bound on its violation is {violation!r}"
        )
    # Ends that are neighbouring floats come from exact arithmetic, and hold the norm strictly.
    is_sharp = norm.upper <= math.nextafter(norm.lower, math.inf)
    if (norm.upper if is_sharp else norm.lower) > certificate.epsilon:
        return f"the gradient norm, {norm.upper!r}, exceeds epsilon = {certificate.epsilon!r}"
    if not norm.upper <= certificate.epsilon:
        return (
            f"the gradient norm lies between {norm.lower!r} and {norm.upper!r}, and could not be "
            f"proven at most epsilon = {certificate.epsilon!r} within the checker's limits"
        )
    claim = f"x is proven ({certificate.delta:g}, {certificate.epsilon:g})-stationary"
    if certificate.penalty_weights.size:
        claim += (
            f" with penalty weights of at most {certificate.penalty_weights.max():g}, "
            f"and meets the constraints within {certificate.feasibility:g}"
        )
    return claim
