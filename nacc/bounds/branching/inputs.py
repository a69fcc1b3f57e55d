"""Bounds a problem over boxes, by the planes under its rows, which also shrink the boxes."""

import math
from typing import NamedTuple

import numpy as np

from nacc.backend import jit
from nacc.bounds.branching.boxes import BoxBranching
from nacc.bounds.branching.planes import Simplex, bound_planes, clip, new_simplex
from nacc.bounds.branching.problem import Problem
from nacc.bounds.branching.tree import Bounded, Nodes
from nacc.bounds.relaxation.dual import Dual, new_dual, reset
from nacc.bounds.relaxation.lanes import LANES
from nacc.bounds.relaxation.network import Indices, NetworkArrays
from nacc.bounds.relaxation.relaxation import ValueRelaxation
from nacc.bounds.relaxation.tuning import touch, tune
from nacc.ir.arrays import AnyArray
from nacc.ir.node import Array

_STEPS, _RATE = 5, 0.5
# The most planes that are added under one case of a box, each at the lowest point of the others.
_CUTS, _CUT_WORK = 24, 10


class _Rows(NamedTuple):
    """The units of the rows and then of the constraints, and where each case's rows begin.

    `planes` has room for a plain and a tuned plane under each, and `chosen` for those of one
    case, with its cuts.
    """

    units: Indices
    starts: Indices
    planes: Array
    chosen: Array
    box: Array


class InputBranching(BoxBranching):
    """A box has a bound for each of the problem's cases."""

    def __init__(self, problem: Problem, relaxation: ValueRelaxation) -> None:
        super().__init__(relaxation, {"cases": np.full(problem.cases, -np.inf)})
        self.problem = problem

    def bound(self, nodes: Nodes, target: float, level: float) -> Bounded:
        problem, network = self.problem, self.problem.flat.network
        lower, upper, inputs = nodes["lower"], nodes["upper"], len(problem.lower)
        swept = self.relaxation.forward(lower, upper, nodes["sides"])
        units = np.concatenate([problem.rows, problem.constraints])
        planes, box = np.zeros((2, len(units), inputs + 1)), np.zeros((4, inputs))
        chosen = np.zeros((2 * len(units) + _CUTS, inputs + 1))
        rows = _Rows(units, problem.starts, planes, chosen, box)
        points, before = lower / 2 + upper / 2, upper - lower
        work = _bound_boxes(
            network.arrays,
            swept.units,
            new_dual(network.size, inputs),
            rows,
            new_simplex(len(chosen), inputs),
            *(lower, upper, nodes["cases"], points),
            *(target, level, _STEPS, _RATE),
        )
        self.choose(nodes, np.nan_to_num(swept.branching_score * (upper - lower) / before))
        nodes["sides"] = self.relaxation.sides(swept.units)
        # The level is all that is known of what this box and its ancestors have dropped.
        nodes["bound"] = np.minimum(nodes["cases"].min(1), level)
        points = np.fmin(np.fmax(points, lower), upper)
        return Bounded(nodes, points, swept.work + work)


@jit.entry
def _bound_boxes(
    table: NetworkArrays,
    boxes: AnyArray,
    dual: Dual,
    rows: _Rows,
    simplex: Simplex,
    lowers: Array,
    uppers: Array,
    bounds: Array,
    points: Array,
    target: float,
    level: float,
    steps: int,
    rate: float,
) -> int:
    """Raises each case's bound, and drops what is infeasible or above `level` from each box.

    `points` get the lowest point of the worst case's planes.
    """
    work, count, inputs = 0, rows.starts[-1], lowers.shape[1]
    kept_lower, kept_upper, point = rows.box[0], rows.box[1], rows.box[2]
    for at in range(len(boxes)):
        units, lower, upper = boxes[at], lowers[at], uppers[at]
        work += _find_planes(table, units, dual, rows, bounds[at], target, steps, rate)
        is_feasible, worst = True, math.inf
        for row in range(count, len(rows.units)):
            is_feasible &= units[rows.units[row]].low <= 0
            is_feasible &= clip(rows.planes[0, row], 0.0, lower, upper)
        for axis in range(inputs):
            kept_lower[axis], kept_upper[axis] = math.inf, -math.inf
        for case in range(bounds.shape[1]):
            if not is_feasible:
                bounds[at, case] = math.inf
            if bounds[at, case] >= target:
                continue
            own = 0
            for row in range(rows.starts[case], rows.starts[case + 1]):
                bounds[at, case] = max(bounds[at, case], units[rows.units[row]].low)
                own = _choose(rows.planes[0, row], rows.chosen, own)
                own = _choose(rows.planes[1, row], rows.chosen, own)
            weight = 0.0
            if own:
                bound, weight, own = _cut(
                    table, units, dual, rows, simplex, case, own, lower, upper, target
                )
                bounds[at, case] = max(bounds[at, case], bound)
                # A fixed charge: a lower target takes more cuts, and `verify` must not pay more.
                work += _CUT_WORK * len(rows.chosen) * (inputs + 8)
                if bounds[at, case] < worst:
                    worst = bounds[at, case]
                    for axis in range(inputs):
                        points[at, axis] = point[axis]
            if bounds[at, case] >= target:
                continue
            low, high, is_left = point, rows.box[3], True
            for axis in range(inputs):
                low[axis], high[axis] = lower[axis], upper[axis]
            if weight > 0 and level < math.inf:
                is_left &= clip(
                    simplex.combined, level * weight + 1e-15 * abs(level * weight), low, high
                )
                for plane in rows.chosen[:own]:
                    is_left &= clip(plane, level, low, high)
            if not is_left:
                bounds[at, case] = level
                continue
            for axis in range(inputs):
                kept_lower[axis] = min(kept_lower[axis], low[axis])
                kept_upper[axis] = max(kept_upper[axis], high[axis])
        for axis in range(inputs):
            if kept_lower[axis] <= kept_upper[axis]:
                lower[axis], upper[axis] = kept_lower[axis], kept_upper[axis]
    return work


@jit.inner
def _cut(
    table: NetworkArrays,
    units: AnyArray,
    dual: Dual,
    rows: _Rows,
    simplex: Simplex,
    case: int,
    own: int,
    lower: Array,
    upper: Array,
    target: float,
) -> tuple[float, float, int]:
    """Kelley's method, from the case's `own` first planes. Ascent alone is slow at a sharp minimum.

    Returns what `bound_planes` does, and the number of planes. It ends once a new plane is below
    the target at the lowest point, since the relaxation then cannot reach that.
    """
    first, inputs, point = rows.starts[case], len(lower), rows.box[2]
    lanes = min(rows.starts[case + 1] - first, LANES)
    for cut in range(_CUTS + 1):
        planes = own
        for row in range(rows.starts[-1], len(rows.units)):
            if units[rows.units[row]].high > 0:
                planes = _choose(rows.planes[0, row], rows.chosen, planes)
        bound, weight = bound_planes(rows.chosen[:planes], own, lower, upper, simplex, point)
        if bound >= target or cut == _CUTS:
            break
        if not cut:
            _aim(table, units, dual, rows.units[first : first + lanes])
            tune(table, units, dual, 0, 0.0, target)
        touch(table, units, dual, point)
        best, highest = -1, target
        for lane in range(lanes):
            height = dual.bounds[1, lane]
            for axis in range(inputs):
                height += dual.coefficients[axis, lane] * point[axis]
            if height > highest:
                best, highest = lane, height
        if best < 0:
            break
        _read_plane(dual, best, rows.chosen[own])
        own += 1
    return bound, weight, own


@jit.inner
def _aim(table: NetworkArrays, units: AnyArray, dual: Dual, aims: Indices) -> None:
    reset(table, units, dual, aims[:0])
    for lane in range(LANES):
        dual.aims[lane], dual.signs[lane] = aims[min(lane, len(aims) - 1)], lane < len(aims)


@jit.inner
def _read_plane(dual: Dual, lane: int, plane: Array) -> None:
    plane[-1] = dual.bounds[1, lane] if dual.signs[lane] else -math.inf
    for axis in range(len(plane) - 1):
        plane[axis] = dual.coefficients[axis, lane]


@jit.inner
def _choose(plane: Array, chosen: Array, count: int) -> int:
    if not plane[-1] > -math.inf:
        return count
    for axis in range(len(plane)):
        chosen[count, axis] = plane[axis]
    return count + 1


@jit.inner
def _find_planes(
    table: NetworkArrays,
    units: AnyArray,
    dual: Dual,
    rows: _Rows,
    bounds: Array,
    target: float,
    steps: int,
    rate: float,
) -> int:
    """A plain plane under each row and constraint, and a tuned one under each open case's rows."""
    work = case = 0
    for first in range(0, len(rows.units), LANES):
        last = min(first + LANES, len(rows.units))
        _aim(table, units, dual, rows.units[first:last])
        for tuned in range(2):
            work += tune(table, units, dual, steps * tuned, rate, target)
            for row in range(first, last):
                _read_plane(dual, row - first, rows.planes[tuned, row])
                if not tuned:
                    while case < len(bounds) and row >= rows.starts[case + 1]:
                        case += 1
                    dual.signs[row - first] = case < len(bounds) and bounds[case] < target
    return work
