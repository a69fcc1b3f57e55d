"""Which variables a dense metric covers in a box: those that no face holds.

Merely zeroing a held variable's part of a direction would undo the balance between the others, and
drive the step into every stiff direction. So the variable leaves the metric by a Schur complement,
which keeps what has been learnt. The metric then costs only the square of the number left.
"""

import math

from nacc.backend.jit import inner
from nacc.ir.node import Array
from nacc.solvers.deterministic.loops.metric import Metric, dense_direction
from nacc.solvers.deterministic.loops.problem import LoopProblem, is_absorbed
from nacc.solvers.deterministic.loops.vectors import add_scaled, fill, set_scaled

# A multiple of the typical size of the gradient's components among the members.
_RELEASING_PULL = 8.0


@inner
def gather(metric: Metric, vector: Array, compact: Array) -> None:
    """The members' components, in their order, and then zeros."""
    fill(compact, 0.0)
    for position in range(metric.state.count):
        compact[position] = vector[metric.members[position]]


@inner
def hold_blocked(problem: LoopProblem, metric: Metric, x: Array, direction: Array) -> None:
    """Takes out each member that the compact `direction` leads out of the box, and corrects it."""
    changed = True
    while changed:
        changed = False
        for position in range(metric.state.count - 1, -1, -1):
            if is_absorbed(problem, x, metric.members[position], -direction[position], 0.0):
                _eliminate(metric, position, direction)
                changed = True


@inner
def release_pulled(
    problem: LoopProblem, metric: Metric, x: Array, gradient: Array, direction: Array
) -> None:
    """Takes in the variables that the gradient pulls off their faces, while there is room.

    A weak pull has to wait for the members to settle, or the variable would keep coming and going.
    """
    state, members = metric.state, metric.members
    squares = 0.0
    for position in range(state.count):
        squares += gradient[members[position]] * gradient[members[position]]
    least = _RELEASING_PULL * math.sqrt(squares / max(state.count, 1))
    for position in range(state.count, members.size):
        i, size = members[position], state.count
        if _start(size + 1) > metric.triangle.size:
            return
        pulled = abs(gradient[i]) > least and not is_absorbed(problem, x, i, gradient[i], 0.0)
        if pulled or problem.lower[i] < x[i] < problem.upper[i]:
            members[position], members[size] = members[size], i
            fill(metric.triangle[_start(size) : _start(size + 1)], 0.0)
            metric.triangle[_start(size) + size] = metric.diagonal[i]
            metric.pending[0, size] = metric.pending[1, size] = 0.0
            direction[size] = -metric.diagonal[i] * gradient[i]
            state.count += 1


@inner
def _eliminate(metric: Metric, position: int, direction: Array) -> None:
    """The last member takes the place of the one that leaves."""
    triangle, members, last = metric.triangle, metric.members, metric.state.count - 1
    left, column, unit = metric.pending[0], metric.pending[1], metric.pending[2]
    fill(unit, 0.0)
    unit[position] = -1.0
    image = metric.steps[0]  # It is idle between steps.
    dense_direction(metric, unit, image)
    set_scaled(column[: last + 1], 1.0, image)
    if column[position] > 0:
        add_scaled(direction[: last + 1], -direction[position] / column[position], column)
        set_scaled(left[: last + 1], -0.5 / column[position], column)
    for j in range(last):
        row, other = max(j, position), min(j, position)
        triangle[_start(row) + other] = triangle[_start(last) + (last if j == position else j)]
    for vector in (left, column, direction):
        vector[position] = vector[last]
        vector[last] = 0.0
    members[position], members[last] = members[last], members[position]
    metric.state.count = last


@inner
def _start(row: int) -> int:
    return row * (row + 1) // 2
