"""The least and the greatest value of each element of an array, at the feasible points."""

import math
from dataclasses import dataclass, replace

import numpy as np

from nacc.bounds.allowance import Allowance
from nacc.bounds.attained import close_enough
from nacc.bounds.branching.attack import STEPS, Attack, Scored
from nacc.bounds.branching.cases import cases_of
from nacc.bounds.branching.duals import Duals
from nacc.bounds.branching.problem import Problem, pose, pose_each
from nacc.bounds.branching.search import Search
from nacc.bounds.branching.tree import Bounded, Quest, Tasks
from nacc.bounds.relaxation.lanes import LANES
from nacc.errors import NaccError
from nacc.ir import build
from nacc.ir.node import Array, Node
from nacc.program.program import Program

# Past this many elements, none gets a tree of its own.
MOST_SEARCHED = 32
_TUNING_STEPS, _TUNING_RATE, _LEAST_SWEEP_WORK = 40, 0.4, 10_000_000


@dataclass(frozen=True, eq=False)
class Extremes:
    """`bounds` has two rows: lower bounds on the elements, and on their negations.

    `points` are about feasible, and about the lowest that were found for some of those.
    """

    bounds: Array
    points: list[Array]
    nodes: int
    is_closed: bool = False


def extremes(
    program: Program, node: Node, box: tuple[Array, Array], budget: Allowance, tasks: Tasks
) -> Extremes:
    """A maximum or a minimum is taken apart into its cases. Other ends share one network."""
    bounds, ends = np.full(2 * node.size, -np.inf), []
    signed = [cases_of(node, 0, sign) for sign in (1, -1)] if node.size == 1 else []
    if has_cases := any(len(cases) > 1 for cases in signed):
        problems = [pose(program, cases, *box) for cases in signed]
    else:
        problems = [pose_each(program, node, *box)]
    posed = [problem for problem in problems if problem]
    if len(posed) < len(problems):
        return Extremes(bounds.reshape(2, -1), [], 0)
    sweep_work = int(np.clip(budget.left / 4, _LEAST_SWEEP_WORK, 2**60))
    searches = [Search(problem, budget, tasks, sweep_work) for problem in posed]
    if has_cases:
        ends = [_End(search, search.problem, program.seed) for search in searches]
    else:
        search, whole = searches[0], posed[0]
        bounds = _tuned(search, budget.share(0.3 if node.size <= MOST_SEARCHED else 0.9))
        chosen = np.arange(2 * node.size)
        if node.size > MOST_SEARCHED:
            chosen = bounds.reshape(2, -1).argmin(1) + chosen[:: node.size]
        parts = (replace(whole, rows=whole.rows[[at]], starts=np.arange(2)) for at in chosen)
        ends = [_End(search, part, program.seed) for part in parts]
    for done, end in enumerate(ends):
        end.descend(budget.share(0.2 / (len(ends) - done)))
    if node.size <= MOST_SEARCHED:
        for search in searches:
            if not search.problem.is_small:
                search.tightened(budget.share(0.5 / len(searches)))
        for at, end in enumerate(ends):
            end.aim(ends[(at + node.size) % len(ends)], budget)
            if bounds[at] < end.target and not (budget.is_spent and not has_cases):
                share = budget.share(1 / (len(ends) - at))
                bounds[at] = max(bounds[at], end.search.bound(end, share, end.problem))
    points = [end.point for end in ends if end.point is not None]
    is_closed = len(ends) == len(bounds) and all(bounds >= [end.target for end in ends])
    nodes = sum(search.nodes for search in searches)
    return Extremes(_unless_infeasible(bounds.reshape(2, -1)), points, nodes, is_closed)


def feasible_box(
    program: Program, box: tuple[Array, Array], budget: Allowance, tasks: Tasks
) -> tuple[Array, Array]:
    """A box inside this one that holds all its feasible points."""
    flat = [build.reshape(variable, (variable.size,)) for variable in program.variables]
    lower, negated = extremes(program, build.concat(flat, 0), box, budget, tasks).bounds
    lower, negated = _unless_infeasible(np.maximum([lower, negated], [box[0], -box[1]]))
    return lower, -negated


def _unless_infeasible(bounds: Array) -> Array:
    if (bounds[0] > -bounds[1]).any():
        raise NaccError(
            "no point of the box meets the constraints",
            "Check the constraints, or bound the whole box without them.",
        )
    return bounds


def _tuned(search: Search, budget: Allowance) -> Array:
    """A bound on each row, with no branching."""
    units, rows, duals = (
        search.tightened(budget.share(0.6)),
        search.problem.rows,
        Duals(search.problem),
    )
    bounds: Array = units["low"][rows]
    for first in range(0, len(rows), LANES):
        if budget.is_spent:
            break
        aims = rows[first : first + LANES]
        dual = duals.start(units, aims)
        budget.spend(duals.tune(units, _TUNING_STEPS, _TUNING_RATE, math.inf))
        own = bounds[first : first + LANES]
        np.maximum(own, dual.bounds[0, : len(aims)], out=own)
    return bounds


class _End(Quest):
    """One end of a range. Its target lies just under the lowest value found."""

    def __init__(self, search: Search, problem: Problem, seed: int) -> None:
        self.search, self.problem, self._attack = search, problem, Attack(problem, seed)
        self.point: Array | None = None
        self.value, self.target, self._margin = math.inf, math.inf, 0.0

    def descend(self, budget: Allowance) -> None:
        middle = self.problem.lower / 2 + self.problem.upper / 2
        starts = np.vstack([middle, self._attack.samples(LANES - 1)])
        steps = int(np.clip(budget.left / (2 * self._attack.block_work), 8, STEPS))
        self._keep(self._attack.descend(starts, steps, 0.25, budget))

    def aim(self, opposite: _End, budget: Allowance) -> None:
        """The gap is held to a share of the range's width."""
        if max(self.value, opposite.value) < math.inf:
            enough = close_enough(-self.value, -self.value - opposite.value, budget)
            self._margin = (self.value + float(enough)) / 2
        self.target = self.value - self._margin

    def offer(self, found: Bounded, budget: Allowance) -> None:
        self._keep(self._attack.score(found.points[:LANES], budget))

    def _keep(self, scored: Scored) -> None:
        best = scored.ranked().take(0)
        if best.excesses <= 0 and -math.inf < best.values < self.value:
            self.point, self.value = best.points, float(best.values)
            self.target = self.value - self._margin
