"""Holds a stored result against a circuit: its origin, its certificate and its other claims."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from nacc.api.settings import as_flags
from nacc.claims import Goal
from nacc.errors import NaccError
from nacc.files.results import Record
from nacc.floating import ieee_mode
from nacc.ir.node import Array, Node
from nacc.program.fingerprint import fingerprint, same_function
from nacc.program.penalty import worst_violation
from nacc.program.program import Program
from nacc.solvers.contract import Options
from nacc.solvers.validation import check_between

if TYPE_CHECKING:
    from nacc.certify import Verdict

# The kernels sum in another order than the checker, so their rounding errors are not the same.
_RELATIVE_SLACK, _RADII = 1e-12, 16


def mismatch(program: Program, settings: Mapping[str, Any], record: Record) -> NaccError | None:
    """Why the record is not one of this circuit and these data, if that is so."""
    if record.circuit == fingerprint(program):
        return None
    if same_function(record.circuit, fingerprint(program)):
        message = "this result was made with other data"
    else:
        message = "this result was made for another circuit, or for data of another shape"
    theirs, ours = as_flags(record.settings), as_flags(settings)
    if theirs == ours:
        return NaccError(message, "Name the files that were solved, as they were then.")
    if theirs:
        return NaccError(message, f"It was solved with {theirs[:500]}: give the same here.")
    return NaccError(message, "It was solved without --set or --data: leave them out here.")


@ieee_mode()
def verify(
    program: Program,
    settings: Mapping[str, Any],
    record: Record,
    threads: int | None,
    **asked: float | None,
) -> Verdict:
    """`asked` may give a delta, an epsilon, a feasibility and a gap in place of the record's."""
    from nacc.certify import Verdict
    from nacc.certify.records import check_record

    given = {name: float(value) for name, value in asked.items() if _is_given(name, value)}  # type: ignore[arg-type]
    feasibility = Options.feasibility if record.feasibility is None else record.feasibility
    goal = Goal(record.delta, record.epsilon, feasibility, record.asked_gap)._replace(
        asks_stationarity=bool(
            given.keys() & {"delta", "epsilon"}
            or (record.asked_stationarity and "gap" not in given)
        ),
        **given,
    )
    if difference := mismatch(program, settings, record):
        reason = f"{difference.message}. {difference.advice}"
        return Verdict(False, goal.delta, goal.epsilon, math.inf, reason, math.inf)
    verdict = check_record(
        program, record, goal, threads, partial(_searched, program, record, threads)
    )
    if verdict.valid and (claim := _false_claim(program, record)):
        return replace(verdict, valid=False, reason=f"the stored {claim} does not belong to x")
    return verdict


def _searched(program: Program, record: Record, threads: int | None, lower_bound: float) -> bool:
    from nacc.bounds.minimum import confirm_bound

    return confirm_bound(program, lower_bound, record.search_work, threads)


def _is_given(name: str, value: float | None) -> bool:
    if value is not None:
        check_between(name, value)
    return value is not None


def _false_claim(program: Program, record: Record) -> str | None:
    variables = program.unpack(record.x)
    for name, stored in record.variables.items():
        if name not in variables or not np.array_equal(stored, variables[name]):
            return f"var/{name}"
    if not _is_value(program, program.output, record.x, record.fun):
        return f"fun, {record.fun!r},"
    worst = worst_violation(program)
    if record.violation is not None and not _is_value(program, worst, record.x, record.violation):
        return f"violation, {record.violation!r},"
    return None


def _is_value(program: Program, node: Node, x: Array, claimed: float) -> bool:
    """Whether rounding can explain the gap between a claim and a scalar's value at x."""
    from nacc.certify import enclose_value

    lower, upper = enclose_value(program, node, x)
    if not math.isfinite(upper - lower):
        lower = upper = float(program.values([node], x)[0])
    slack = _RADII * (upper - lower) + _RELATIVE_SLACK * abs(upper)
    return bool(lower - slack <= claimed <= upper + slack)
