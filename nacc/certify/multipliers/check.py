"""All that slopes and multipliers prove about a point."""

import math
from typing import NamedTuple

import numpy as np

from nacc.certify.form import MalformedError, read_evidence
from nacc.certify.multipliers.bound import global_bound
from nacc.certify.multipliers.expansion import Expansion, total
from nacc.certify.multipliers.local import local_bound
from nacc.certify.multipliers.nearby import nearby_norm
from nacc.certify.multipliers.root import root_norm
from nacc.claims import Evidence
from nacc.errors import Place
from nacc.ir.node import Array
from nacc.rigorous.environment import proof_environment
from nacc.tape.table import Tape


class Findings(NamedTuple):
    """Proven bounds, infinite where there is no proof.

    `concave` is where a term is that is not convex, if the bound over the box failed on one.
    """

    violation: float
    lower_bound: float = -math.inf
    gradient_norm: float = math.inf
    local_bound: float = -math.inf
    local_radius: float = 0.0
    is_convex: bool = False
    concave: Place | None = None


def examine(tape: Tape, x: Array, evidence: Evidence, delta: float, epsilon: float) -> Findings:
    """Raises MalformedError or UndecidedError if the evidence cannot be used at all."""
    slopes, multipliers, anchor, *_ = checked(tape, evidence)
    with proof_environment():
        expansion = Expansion(tape, x, slopes, multipliers)
        local = local_bound(expansion, delta, epsilon)
        bound = global_bound(
            expansion if anchor is None else Expansion(tape, anchor, slopes, multipliers)
        )
        norm = local.norm
        if norm > epsilon and bound.concave is not None:
            norm = min(norm, nearby_norm(expansion, delta))
            norm = norm if norm <= epsilon else min(norm, root_norm(expansion, delta))
        return Findings(
            float(expansion.violations.max(initial=0.0)),
            bound.value,
            norm,
            local.value(expansion),
            local.radius,
            bound.concave is None,
            None if bound.concave is None else tape.place(bound.concave),
        )


def least_violation(tape: Tape, x: Array, evidence: Evidence) -> float:
    """At every point of the box, some constraint fails by at least this much."""
    slopes, multipliers, anchor, *_ = checked(tape, evidence)
    with proof_environment():
        anchor = x if anchor is None else anchor
        if len(anchor) != tape.dimension:
            raise MalformedError("the certificate of a relaxation needs an anchor")
        expansion = Expansion(tape, anchor, slopes, multipliers, 0.0)
        bound = global_bound(expansion)
        weight = total([total(np.abs(multipliers)), bound.shift])
        return max(0.0, bound.value / weight * (1 - 1e-15)) if bound.value > 0 else 0.0


def checked(tape: Tape, evidence: Evidence) -> Evidence:
    evidence = read_evidence(evidence, len(tape.kink_edges), len(tape.constraints), tape.dimension)
    if (evidence.multipliers[~tape.is_equality] < 0).any():
        raise MalformedError("the multiplier of an inequality must not be negative")
    anchor = evidence.anchor
    if anchor is not None and not ((tape.lower <= anchor) & (anchor <= tape.upper)).all():
        raise MalformedError("the anchor lies outside the box")
    return evidence
