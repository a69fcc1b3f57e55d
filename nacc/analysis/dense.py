"""The bounds that need the circuit as a network: linear relaxation, matrices and splitting."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import Executor

import numpy as np

from nacc.analysis.attained import Attained, Goal
from nacc.analysis.budget import Budget
from nacc.analysis.curves import argument, curve
from nacc.analysis.facts import Facts
from nacc.analysis.flatten import Flattened
from nacc.analysis.folded import times
from nacc.analysis.matrix import MatrixBound, unit_slopes
from nacc.analysis.network import Kind
from nacc.analysis.ranges import count_relus
from nacc.analysis.relaxation import Relaxation
from nacc.analysis.splitting import Boxes, Measured, Outcome, Search, split
from nacc.graph.arrays import AnyArray
from nacc.graph.node import Array
from nacc.rigorous.rounding import inflate, round_up

MOST_LEVELS, MOST_CURVED_LEVELS = 20_000, 600
# Splitting is pointless where one box costs more than this.
MOST_BOX_WORK = 100_000_000
_BATCH_UNITS = 40_000


def is_tractable(flat: Flattened) -> bool:
    network = flat.network
    return len(network.spans) <= MOST_LEVELS and sum(map(len, network.curved)) <= MOST_CURVED_LEVELS


class Dense:
    """Tightens `facts`: at once with the relaxations over the whole box, and further on request."""

    def __init__(
        self, flat: Flattened, box: tuple[Array, Array], width: float, facts: Facts, budget: Budget
    ) -> None:
        self.flat, self.box, self.facts = flat, box, facts
        self.relu = Relaxation(flat, *box)
        self.soft = Relaxation(flat, *box, width) if len(self.relu.kinks) else self.relu
        budget.spend(self.relu.work + self.soft.work)
        units = self.relu.units
        slopes = unit_slopes(flat, units)[1]
        for node, members in flat.units.items():
            facts.tighten(node, Goal.LOWEST, -units["value_low"][members].min())
            facts.tighten(node, Goal.HIGHEST, units["value_high"][members].max())
            facts.tighten(node, Goal.MAXIMUM, slopes[members].max())
        sides = np.zeros(flat.network.size, dtype=np.int8)
        sides[self.relu.kinks] = self.relu.sides(units)
        for node, (members, sign) in flat.kinks.items():
            on, off = (int(np.count_nonzero(sides[members] == way * sign)) for way in (1, -1))
            facts.settle(node, count_relus(node, on, off, len(members)))
        whole = [*_ends(flat, units), *self.relu.lipschitz(self.relu.adjoints)]
        facts.tighten_output(dict(zip(Goal, whole, strict=False)))
        self._set_bends(unit_slopes(flat, self.soft.units)[0])

    def use_matrices(self, budget: Budget, *, tune: bool) -> None:
        plain = MatrixBound(self.flat, self.relu.units)
        if budget.is_spent or not plain.is_possible:
            return
        slopes = plain.slopes(budget.share(0.85), tune=tune)
        for node, members in self.flat.units.items():
            self.facts.tighten(node, Goal.EUCLIDEAN, slopes[1, members].max())
        self.facts.tighten_output({Goal.EUCLIDEAN: slopes[0, self.flat.output]})
        soft = MatrixBound(self.flat, self.soft.units)
        if self.soft is not self.relu:
            if budget.is_spent or not soft.is_possible:
                return
            slopes = soft.slopes(budget, tune=False)
        self._set_bends(np.minimum(slopes[0], unit_slopes(self.flat, self.soft.units)[0]))

    def _set_bends(self, slopes: Array) -> None:
        """The most that each unit adds to the Hessian, for an adjoint of 1 and a step of slope 1."""
        units, kinds, bends = self.soft.units, self.flat.network.kinds, times(slopes, slopes)
        kinks = self.soft.kinks
        bends[kinks] = times(bends[kinks], round_up(np.divide(0.5, self.soft.width)))
        for kind in map(Kind, np.unique(kinds[kinds >= Kind.LEFT])):
            members = kinds == kind
            if kind in (Kind.LEFT, Kind.RIGHT):
                bends[members] = times(slopes[kinds == Kind.LEFT], slopes[kinds == Kind.RIGHT])
            else:
                curvature = curve(kind, argument(units[members]), 2).magnitude
                bends[members] = times(bends[members], curvature)
        self._bends = bends[self.soft.sloped]
        found = self._softness(units, self.soft.adjoints)
        self.facts.tighten_output(dict(zip((Goal.SMOOTHNESS, Goal.DISTANCE), found, strict=True)))

    def _softness(self, units: AnyArray, adjoints: AnyArray) -> list[Array]:
        """Each unit's bend and its gap from relu, weighted by its adjoint and summed."""
        sloped = self.soft.sloped
        is_kink = self.flat.network.kinds[sloped] < Kind.LEFT
        steps = (units["slope_high"] - units["slope_low"])[..., sloped]
        bends = times(self._bends, np.where(is_kink, steps, 1.0))
        gaps = times(np.where(is_kink, steps / 4, 0.0), self.soft.width)
        low, high = argument(adjoints[..., self.soft.reverse.mirror[sloped]])
        rise, fall = (times(gaps, np.maximum(end, 0.0)).sum(-1) for end in (high, -low))
        sums = times(bends, np.maximum(high, -low)).sum(-1), np.maximum(rise, fall)
        return [inflate(each, len(sloped)) for each in sums]

    def split_relu(
        self, goals: Sequence[Goal], found: Attained, budget: Budget, pool: Executor
    ) -> Outcome:
        """`goals` are the ends of the range, and then one Lipschitz constant or both."""

        def measure(boxes: Boxes, is_open: AnyArray) -> Measured:
            ahead = self.relu.forward(boxes.lower, boxes.upper, boxes.sides)
            bounds = np.full((len(boxes.axes), 4), np.inf)
            bounds[:, :2] = np.transpose(_ends(self.flat, ahead.units))
            steep, work = is_open[:, 2:].any(1), ahead.work
            if steep.any():
                back = self.relu.backward(ahead.units, steep)
                bounds[steep, 2:] = np.transpose(self.relu.lipschitz(back.units))
                work += back.work
            return Measured(
                self.relu.sides(ahead.units), bounds[:, : len(goals)], ahead.blame, work
            )

        return self._split(self.relu, measure, goals, found, budget, pool)

    def split_soft(self, found: Attained, budget: Budget, pool: Executor) -> Outcome:
        def measure(boxes: Boxes, is_open: AnyArray) -> Measured:
            ahead = self.soft.forward(boxes.lower, boxes.upper, boxes.sides)
            back = self.soft.backward(ahead.units)
            bounds = np.transpose(self._softness(ahead.units, back.units))
            work = ahead.work + back.work + 40 * ahead.units.size
            return Measured(self.soft.sides(ahead.units), bounds, ahead.blame, work)

        goals = (Goal.SMOOTHNESS, Goal.DISTANCE)
        return self._split(self.soft, measure, goals, found, budget, pool)

    def _split(
        self,
        relaxation: Relaxation,
        measure: Callable[[Boxes, AnyArray], Measured],
        goals: Sequence[Goal],
        found: Attained,
        budget: Budget,
        pool: Executor,
    ) -> Outcome:
        def probe(goal: int, points: Array) -> None:
            for point in points if goals[goal] is not Goal.SMOOTHNESS else ():
                found.attempt(goals[goal], point, budget)

        def targets() -> Array:
            return np.array([found.target(goal, budget.tolerance) for goal in goals])

        bounds = np.array([self.facts.of_output(goal) for goal in goals])
        if (bounds <= targets()).all():
            return Outcome(bounds, 0, "closed")
        if relaxation.work > MOST_BOX_WORK:
            return Outcome(bounds, 0, "size")
        facts = (*self.box, relaxation.sides(relaxation.units), bounds, np.array(0))
        batch = min(_BATCH_UNITS // self.flat.network.size, MOST_BOX_WORK // relaxation.work)
        search = Search(measure, probe, targets, max(batch, 1))
        outcome = split(search, Boxes(*(column[None] for column in facts)), budget, pool)
        self.facts.tighten_output(dict(zip(goals, outcome.bounds, strict=True)))
        return outcome


def _ends(flat: Flattened, units: AnyArray) -> list[Array]:
    return [-units["low"][..., flat.output], units["high"][..., flat.output]]
