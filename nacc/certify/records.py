"""Proves or refuses each claim of a stored result, by whichever certificates it holds."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from nacc.certify.check import Verdict, check_certificate
from nacc.certify.form import MalformedError, read_point
from nacc.certify.refusal import UndecidedError
from nacc.certify.values import enclose_value, norm_from_gap
from nacc.claims import Evidence, Goal, claims, gap_between, infeasibility
from nacc.files.results import Record
from nacc.ir.node import Array
from nacc.program.penalty import worst_violation
from nacc.program.program import Program
from nacc.rigorous.environment import proof_environment

if TYPE_CHECKING:
    from nacc.certify.multipliers.check import Findings


def check_record(
    program: Program,
    record: Record,
    goal: Goal,
    threads: int | None,
    search: Callable[[float], bool],
) -> Verdict:
    """`search` proves a bound by branching, for a claim that no multipliers support."""
    verdict = Verdict(False, goal.delta, goal.epsilon, math.inf, "", math.inf)
    is_bounded = record.lower_bound is not None or record.local_bound is not None
    has_points = bool(record.weights.size) or not (is_bounded or record.slopes is not None)
    if has_points:
        verdict = check_certificate(
            *(program, record.x, record.points, record.weights, goal.delta, goal.epsilon),
            penalty_weights=record.penalty_weights,
            feasibility=goal.feasibility,
            threads=threads,
        )
        if not is_bounded and goal.gap is None:
            return verdict
    try:
        return _with_bounds(program, record, goal, verdict, threads, search)
    except MalformedError as error:
        return replace(verdict, valid=False, reason=str(error))
    except UndecidedError as error:
        return replace(verdict, valid=False, reason=f"x {error}")


def _with_bounds(
    program: Program,
    record: Record,
    goal: Goal,
    by_points: Verdict,
    threads: int | None,
    search: Callable[[float], bool],
) -> Verdict:
    x, stored = read_point(program, record.x), record.lower_bound
    if not all(0 < each < math.inf for each in goal[:3]):
        raise MalformedError("delta, epsilon and the feasibility must be finite and above 0")
    findings = _findings(program, record, x, goal, threads)
    least = findings.lower_bound
    if stored is not None and not (stored <= least or (math.isfinite(stored) and search(stored))):
        raise MalformedError(f"the stored lower_bound, {stored!r}, is not proven")
    violation = min(findings.violation, by_points.violation)
    if not violation <= goal.feasibility:
        violation = enclose_value(program, worst_violation(program), x, goal.feasibility).upper
    norm = findings.gradient_norm
    if by_points.valid or not by_points.gradient_norm <= goal.epsilon:
        norm = min(norm, by_points.gradient_norm)
    if not goal.is_met(record.fun, stored, norm, violation):
        norm = min(norm, norm_from_gap(program, x, stored, goal.delta))
    valid = goal.is_met(record.fun, stored, norm, violation)
    gap = gap_between(record.fun, stored)
    reason = claims(goal, record.fun, stored, norm, violation if program.constraints else None)
    return replace(
        by_points,
        valid=valid,
        gradient_norm=norm,
        reason=reason if valid else _shortfall(goal, record.fun, gap, norm, violation, by_points),
        violation=violation,
        lower_bound=stored,
        gap=gap,
        local_bound=record.local_bound,
        local_radius=record.local_radius,
    )


def _findings(
    program: Program, record: Record, x: Array, goal: Goal, threads: int | None
) -> Findings:
    """What the record's multipliers prove, with the range of f as one more bound."""
    # These load Numba, which a certificate of points does without.
    from nacc.certify.multipliers.check import Findings, examine, least_violation
    from nacc.certify.multipliers.relaxed import relaxation
    from nacc.tape.building import make_tape

    evidence = relaxed = None
    if record.slopes is not None:
        multipliers = np.zeros(0) if record.multipliers is None else record.multipliers
        evidence = Evidence(record.slopes, multipliers, record.anchor, record.rows, record.tangent)
        relaxed = None if record.rows is None else relaxation(program, evidence, threads)
    with proof_environment():
        tape = relaxed.tape if relaxed else make_tape(program)
        least = tape.least_value if tape and not relaxed else -math.inf
    if evidence and tape and record.status == "infeasible":
        failure = least_violation(tape, x, evidence)
        proven = f"proven: {infeasibility(failure)}" if failure > goal.feasibility else None
        raise MalformedError(f"x is no solution; {proven or 'that there is none is not proven'}")
    if relaxed or not (evidence and tape):
        if record.local_bound is not None:
            raise MalformedError("the stored local_bound has no multipliers to prove it")
        return Findings(math.inf, relaxed.lower_bound(evidence) if relaxed and evidence else least)
    findings = examine(tape, x, evidence, goal.delta, goal.epsilon)
    is_as_stored = goal[:2] == (record.delta, record.epsilon)
    _check_local(
        record,
        findings if is_as_stored else examine(tape, x, evidence, record.delta, record.epsilon),
    )
    return findings._replace(lower_bound=max(least, findings.lower_bound))


def _check_local(record: Record, findings: Findings) -> None:
    if record.local_bound is not None and not (
        record.local_bound <= findings.local_bound
        and 0 <= (record.local_radius or 0) <= findings.local_radius
    ):
        raise MalformedError(f"the stored local_bound, {record.local_bound!r}, is not proven")


def _shortfall(
    goal: Goal, fun: float, gap: float | None, norm: float, violation: float, by_points: Verdict
) -> str:
    if not violation <= goal.feasibility:
        return (
            f"x is not proven to meet the constraints within {goal.feasibility:g}: "
            f"the bound on its violation is {violation!r}"
        )
    if goal.gap is not None and gap is None:
        return "the result holds no lower bound"
    if goal.gap is not None and gap is not None and gap > goal.allowed_gap(fun):
        return f"the gap, {gap!r}, exceeds {goal.gap:g} (1 + |f|)"
    return by_points.reason or (
        f"the bound on the gradient norm, {norm!r}, exceeds epsilon = {goal.epsilon!r}"
    )
