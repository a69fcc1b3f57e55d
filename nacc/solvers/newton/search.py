"""The filter line search of Wächter and Biegler.

A step must lower either the rows' residual or the merit, which is the objective with its barrier.
"""

import math
from typing import NamedTuple

import numpy as np

from nacc.ir.node import Array
from nacc.solvers.newton.equations import Equations
from nacc.solvers.newton.model import Point
from nacc.tape import sweeps

# The share of the predicted fall that a step must achieve, and the least gain that counts.
_ARMIJO, _MARGIN = 1e-4, 1e-5
# The share where curvature was left out. Such a step may be twice too long, and gain little.
_STRICT_ARMIJO = 0.1
# Beside the first residual: one at which the merit alone may judge, and one that is never allowed.
_SMALL_RESIDUAL, _LARGEST_RESIDUAL = 1e-4, 1e4
# The merit judges once its predicted fall exceeds the residual to this power.
_SWITCHING_POWER = 1.1
# A smaller residual is only rounding.
_LEAST_RESIDUAL = 1e-12
# A correction for the bending of squared rows is trusted up to this share of its step.
_MOST_BEND = 0.5


class Score(NamedTuple):
    residual: float
    merit: float


class Filter:
    """The scores that no later step may be worse than on both counts."""

    def __init__(self, first_residual: float) -> None:
        self.first_residual, self._unit = first_residual, max(1.0, first_residual)
        self.is_strict = False
        self._corners: list[Score] = []

    def clear(self) -> None:
        self._corners.clear()

    def accepts(self, old: Score, new: Score, fall: float, scale: float, barrier: float) -> bool:
        """`fall` is that which the slope predicts of the merit, and `scale` its natural size."""
        if not (new.residual <= _LARGEST_RESIDUAL * self._unit and math.isfinite(new.merit)):
            return False
        if any(new.residual >= a and new.merit >= b for a, b in self._corners):
            return False
        is_small = old.residual <= _SMALL_RESIDUAL * self._unit
        if is_small and fall > scale * old.residual**_SWITCHING_POWER:
            return new.merit <= old.merit - (_STRICT_ARMIJO if self.is_strict else _ARMIJO) * fall
        residual = (1 - _MARGIN) * old.residual
        merit = old.merit - _MARGIN * barrier * old.residual
        if new.residual < residual or new.merit <= merit:
            self._corners.append(Score(max(residual, _LEAST_RESIDUAL), merit))
            return True
        return False


def bend(
    equations: Equations, old: Point, adjoints: Array, new: Point, move: tuple[Array, Array]
) -> Array | None:
    """Corrects a step without constraints for the bending of its squared rows, to follow a valley.

    `move` is the step in the unknowns, and that which it predicted of the rows.
    """
    model, (unknowns, rows) = equations.model, move
    seeds = np.zeros(model.tape.size)
    for part, at in model.squares:
        errors = new.values[part.plus] - old.values[part.plus] - rows[at]
        np.add.at(seeds, part.plus, 2 * np.maximum(adjoints[part.family.slots], 0) * errors)
    if not (seeds.any() and np.isfinite(seeds).all()):
        return None
    sweeps.reverse(model.table, old.slopes, seeds)
    correction: Array = equations.system.solve(np.zeros(0), np.zeros(0), seeds[model.unknowns])[0]
    sizes = equations.sizes[: len(correction)]
    is_small = np.linalg.norm(correction / sizes) <= _MOST_BEND * np.linalg.norm(unknowns / sizes)
    return correction if is_small else None
