"""Narrows the units' ranges, with tuned lines and multipliers."""

import math

import numpy as np

from nacc.bounds.allowance import Allowance
from nacc.bounds.branching.duals import Duals
from nacc.bounds.branching.tree import Tasks
from nacc.bounds.relaxation.dual import Dual
from nacc.bounds.relaxation.lanes import LANES
from nacc.bounds.relaxation.network import Indices, Kind
from nacc.bounds.relaxation.relaxation import sweep_level
from nacc.ir.arrays import AnyArray
from nacc.ir.node import Array

_STEPS, _BRANCH_STEPS, _RATE = 10, 4, 0.5
# The multiplier of a constraint takes this many times the steps.
_CONSTRAINED = 4
_TASKS = 8


def tighten(
    duals: Duals,
    units: AnyArray,
    budget: Allowance,
    tasks: Tasks,
    held: AnyArray | None = None,
    after: int = 0,
) -> bool:
    """Narrows the levels `after` this one to the feasible points, in place. False if there is none.

    `held` is as in `Duals.start`.
    """
    network, is_constrained, is_feasible = duals.network, bool(len(duals.problem.constraints)), True
    steps = (_STEPS if held is None else _BRANCH_STEPS) * (_CONSTRAINED if is_constrained else 1)
    # Over a box, the first level's ranges are exact already.
    after = max(after, int(not is_constrained))

    def ends(members: Indices) -> tuple[Array, int]:
        dual = aim_at_ends(duals, units, members, held)
        work = duals.tune(units, steps, _RATE, math.inf)
        return dual.bounds[0, : 2 * len(members)].reshape(-1, 2).copy(), work

    for level, (first, last) in enumerate(network.spans):
        if budget.is_spent:
            break
        budget.spend(sweep_level(network, level, units, substitute=level > after))
        if level <= after:
            continue
        is_open = network.is_kink[first:last] & straddles(units[first:last])
        groups = in_groups(
            first + np.flatnonzero(is_open | (network.kinds[first:last] >= Kind.CURVED))
        )
        for at in range(0, len(groups), _TASKS):
            if budget.is_spent:
                break
            chosen = groups[at : at + _TASKS]
            for group, (found, work) in zip(chosen, tasks(ends, chosen), strict=True):
                low = np.maximum(found[:, 0], units["low"][group])
                high = np.minimum(-found[:, 1], units["high"][group])
                # Ends that cross show that no point is feasible, and then any range holds.
                is_feasible &= not (low > high).any()
                units["low"][group] = low = np.minimum(low, units["high"][group])
                units["high"][group] = np.maximum(low, high)
                budget.spend(work)
            budget.spend(sweep_level(network, level, units, substitute=False))
    return is_feasible


def straddles(units: AnyArray) -> AnyArray:
    return np.asarray((units["low"] < 0) & (units["high"] > 0))


def in_groups(members: Indices) -> list[Indices]:
    """As many at a time as have lanes for both of their ends."""
    return [members[at : at + LANES // 2] for at in range(0, len(members), LANES // 2)]


def aim_at_ends(duals: Duals, units: AnyArray, members: Indices, held: AnyArray | None) -> Dual:
    return duals.start(units, np.repeat(members, 2), np.tile([1.0, -1.0], len(members)), held)
