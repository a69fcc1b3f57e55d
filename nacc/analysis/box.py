"""The finite box over which bounds are reported."""

from __future__ import annotations

import numpy as np

from nacc.graph.node import Array
from nacc.graph.program import Program
from nacc.rigorous.rounding import LARGEST


def closed_box(program: Program, radius: float) -> tuple[Array, Array, bool]:
    """The box with its open sides closed at `radius` from the start, and whether it had any."""
    lower, upper, start = program.region
    with np.errstate(over="ignore"):
        below, above = np.clip([start - radius, start + radius], -LARGEST, LARGEST)
    no_floor, no_ceiling = np.isinf(lower), np.isinf(upper)
    assumed = bool(no_floor.any() or no_ceiling.any())
    return np.where(no_floor, below, lower), np.where(no_ceiling, above, upper), assumed
