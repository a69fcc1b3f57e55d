"""Narrows the units' ranges over the whole box, with tuned lines and the constraints."""

import math

import numpy as np

from nacc.bounds.allowance import Allowance
from nacc.bounds.branching.kinks import Duals
from nacc.bounds.branching.problem import Problem
from nacc.bounds.branching.tree import Tasks
from nacc.bounds.relaxation.lanes import LANES
from nacc.bounds.relaxation.network import Indices, Kind
from nacc.bounds.relaxation.relaxation import sweep_level
from nacc.ir.arrays import AnyArray
from nacc.ir.node import Array

_STEPS, _RATE = 10, 0.5
_CONSTRAINED_STEPS = 40
_TASKS = 8


def tighten(problem: Problem, units: AnyArray, budget: Allowance, tasks: Tasks) -> AnyArray:
    """What is known of the units at the feasible points. The widest ranges go first."""
    network, units, duals = problem.flat.network, units.copy(), Duals(problem)
    is_constrained = bool(len(problem.constraints))
    steps = _CONSTRAINED_STEPS if is_constrained else _STEPS

    def ends(members: Indices) -> tuple[Array, int]:
        dual = duals.start(units, np.repeat(members, 2), np.tile([1.0, -1.0], len(members)))
        work = duals.tune(units, steps, _RATE, math.inf)
        return dual.bounds[0, : 2 * len(members)].reshape(-1, 2).copy(), work

    for level, (first, last) in enumerate(network.spans):
        if budget.is_spent:
            break
        budget.spend(sweep_level(network, level, units))
        kinds, own = network.kinds[first:last], units[first:last]
        is_open = (kinds >= Kind.CURVED) | (kinds >= Kind.RELU) & (own["low"] < 0) & (
            own["high"] > 0
        )
        # Over a box, the first level's ranges are exact already.
        members = first + np.flatnonzero(is_open & (level > 1 or is_constrained))
        groups = [members[at : at + LANES // 2] for at in range(0, len(members), LANES // 2)]
        for at in range(0, len(groups), _TASKS):
            if budget.is_spent:
                break
            chosen = groups[at : at + _TASKS]
            for group, (found, work) in zip(chosen, tasks(ends, chosen), strict=True):
                # Ends that cross show that no point is feasible, and then any range holds.
                low = np.clip(found[:, 0], units["low"][group], units["high"][group])
                units["low"][group] = low
                units["high"][group] = np.clip(-found[:, 1], low, units["high"][group])
                budget.spend(work)
            budget.spend(sweep_level(network, level, units, substitute=False))
    return units
