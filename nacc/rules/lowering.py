"""How the gate view writes large constants and constraints."""

from typing import Any

import numpy as np

from nacc.program.penalty import penalized
from nacc.program.program import Program


def doublings(value: Any) -> Any:
    """How many times a const gate in [-1, 1] is added to itself to give each value exactly."""
    fraction, exponent = np.frexp(value)
    return np.maximum(exponent - (np.abs(fraction) == 0.5), 0)


def with_penalties(program: Program) -> Program:
    """One circuit for the whole problem: each constraint is a relu penalty of weight 1."""
    count = sum(constraint.excess.size for constraint in program.constraints)
    return penalized(program, np.ones(count)) if program.constraints else program
