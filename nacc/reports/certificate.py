"""A solve's outcome and its certificate, in words."""

import math
from typing import TYPE_CHECKING

from nacc.reports.numbers import at_least, at_most, nearest
from nacc.reports.tables import ReportTable
from nacc.reports.text import counted
from nacc.solvers.contract import Solution

if TYPE_CHECKING:
    from nacc.certify import Verdict


def outcome(solution: Solution) -> ReportTable:
    rows = [
        ["value", nearest(solution.fun, 12)],
        *_tolerances(solution),
        ["calls", f"{solution.nfev:,}"],
        ["iterations", f"{solution.nit:,}"],
        ["seconds", nearest(solution.seconds, 3)],
    ]
    return ReportTable("Result", (), "tn", rows)


def explanation(solution: Solution) -> list[str]:
    """What was proven, the strongest claim first, and what was not."""
    point = "point" if solution.multipliers == [] else "point that meets the constraints"
    sentences = []
    if solution.lower_bound is not None:
        sentences.append(
            f"No {point} is lower than {at_most(solution.lower_bound, 10)}, rounding included. So "
            f"the result is within {at_least(solution.gap or 0.0, 2)} of the minimum."
        )
    elif solution.local_bound is not None:
        sentences.append(
            f"Within {at_most(solution.local_radius or 0.0)} of the result, no {point} is lower "
            f"than {at_most(solution.local_bound, 12)}."
        )
    if solution.lower_bound is None or solution.gradient_norm <= solution.epsilon:
        sentences += _stationarity(solution)
    if solution.lower_bound is None and math.isfinite(solution.gradient_norm):
        place = solution.nonconvex
        cause = (
            f", since line {place.line} is not proven convex: {place.text.strip()[:200]}"
            if place
            else "."
        )
        sentences.append(f"Stationary does not mean minimal: a lower point may exist{cause}")
    return sentences


def _stationarity(solution: Solution) -> list[str]:
    if not math.isfinite(solution.gradient_norm):
        return ["There is no certificate: nothing is proven about the gradients near this point."]
    delta, epsilon = float(solution.delta), float(solution.epsilon)
    function = "the function"
    if solution.penalty_weights is not None:
        function = "the function plus its weighted constraint violations"
    norm = at_least(solution.gradient_norm)
    proof = (
        f"The certificate's slopes and multipliers show that some mean of the gradients of "
        f"{function}, within delta = {delta} of the result, has length at most {norm}"
    )
    if len(solution.points):
        proof = (
            f"The certificate holds {counted(len(solution.points), 'point')} within "
            f"delta = {delta} of the result, "
            f"where {function} is proven differentiable. A weighted mean of the "
            f"gradients there has length at most {norm}"
        )
    if solution.status == "certified":
        verdict = (
            f"That is within epsilon = {epsilon}, so the result is ({delta}, {epsilon})-stationary "
            "in Goldstein's sense."
        )
    elif solution.gradient_norm > epsilon:
        verdict = f"That is more than epsilon = {epsilon}, so the result is not certified."
    else:
        verdict = f"Even so the result is not certified: its status is {solution.status}."
    faces = "A component counts as 0 where a face of the box within delta pushes back."
    return [f"{proof}, rounding included. {faces}", verdict]


def checked(verdict: Verdict) -> ReportTable:
    return ReportTable("Certificate", (), "tn", _tolerances(verdict))


def _tolerances(subject: Solution | Verdict) -> list[list[str]]:
    norm = subject.gradient_norm
    rows = []
    if subject.lower_bound is not None:
        rows += [
            ["lower bound", at_most(subject.lower_bound, 12)],
            ["gap", at_least(subject.gap or 0.0)],
        ]
    rows += [
        ["delta", repr(float(subject.delta))],
        ["epsilon", repr(float(subject.epsilon))],
        ["gradient norm", f"at most {at_least(norm)}" if math.isfinite(norm) else "not proven"],
    ]
    if subject.violation:
        rows.append(["constraint violation", at_least(subject.violation)])
    return rows
