"""Work space for the tuned bounds of one problem."""

import threading
from typing import Any

import numpy as np

from nacc.bounds.branching.problem import Problem
from nacc.bounds.relaxation.dual import Dual, new_dual, reset
from nacc.bounds.relaxation.lanes import new_rows
from nacc.bounds.relaxation.network import Indices
from nacc.bounds.relaxation.tuning import tune
from nacc.ir.arrays import AnyArray
from nacc.ir.node import Array

_PLANE_STEPS, _PLANE_RATE = 25, 0.3
# Planes take a row of lanes for each weight of the first level, and about three sweeps' work.
_MOST_PLANE_WEIGHTS, _PLANE_SWEEPS = 500_000, 3
# They gain little over the chord of a unit that reads more inputs than a convolution does.
_MOST_FAN_IN = 100


class Duals(threading.local):
    """One work space for each thread."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.network = problem, problem.flat.network
        self.dual = new_dual(self.network.size, len(problem.lower))

    def start(
        self, units: AnyArray, aims: Indices, signs: Any = 1.0, held: AnyArray | None = None
    ) -> Dual:
        """Aims the first lanes, with the usual lines and no multipliers.

        `held` has the side to which a branch has cut each unit's range, or 0.
        """
        dual = self.dual
        reset(self.network.arrays, units, dual, self.problem.constraints)
        dual.aims[:], dual.signs[:] = aims[0], 0.0
        dual.aims[: len(aims)], dual.signs[: len(aims)] = aims, signs
        if held is not None:
            kinks = np.flatnonzero(held)
            dual.is_free[kinks], dual.sides[kinks] = True, held[kinks, None]
            dual.parameters[kinks] = dual.coefficients[kinks] = 0.0
        return dual

    def tune(self, units: AnyArray, steps: int, rate: float, enough: float) -> int:
        return tune(self.network.arrays, units, self.dual, steps, rate, enough)

    def with_planes(self, units: AnyArray, aims: Indices, enough: float) -> tuple[Array, int]:
        """Bounds with a plane over each unstable kink of the first level, and their work."""
        network, (first, last) = self.network, self.network.spans[1]
        weights, dual = int(network.starts[last]), self.start(units, aims)
        is_kink = network.is_kink[first:last]
        most = min(_MOST_PLANE_WEIGHTS, _MOST_FAN_IN * (last - first))
        if weights > most or not (dual.is_free[first:last] & is_kink).any():
            return np.full(len(aims), -np.inf), 0
        chords = np.nan_to_num(units["high"] / (units["high"] - units["low"])).clip(0, 1)
        shares = new_rows(weights)
        shares[:] = chords[network.rows[:weights], None]
        dual = dual._replace(shares=shares)
        work = tune(network.arrays, units, dual, _PLANE_STEPS, _PLANE_RATE, enough)
        return dual.bounds[0, : len(aims)].copy(), _PLANE_SWEEPS * work
