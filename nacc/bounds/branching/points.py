"""What can be proven of a program without its network: at one point, or by intervals."""

import math

import numpy as np

from nacc.bounds.intervals.ranges import Ranges
from nacc.certify.values import enclose_value
from nacc.errors import NaccError
from nacc.ir.node import Array, Node
from nacc.program.penalty import worst_violation
from nacc.program.program import Program


def finite_box(program: Program) -> tuple[Array, Array]:
    lower, upper, _ = program.region
    for variable, is_open in zip(program.variables, program.split(upper - lower), strict=True):
        if not np.isfinite(is_open).all():
            raise NaccError(
                f"the box of {variable.name} is not finite, so it cannot be searched",
                f"Give it one, as in `input {variable.name} in [-10, 10]`.",
                variable.place,
            )
    return lower, upper


def value_at(program: Program, node: Node, point: Array) -> float:
    """In float64, and infinite where the node is undefined or overflows."""
    try:
        return float(program.values([node], point)[0])
    except NaccError:
        return math.inf


def is_feasible(program: Program, point: Array, tolerance: float = 0.0) -> bool:
    if not program.constraints:
        return True
    found = enclose_value(program, worst_violation(program), point, bar=tolerance)
    return bool(found.upper <= tolerance)


def interval_bound(program: Program, lower: Array, upper: Array) -> float:
    return float(Ranges(program, [program.output], lower, upper).values[program.output].lower)
