"""The tape, and the values and adjoints of its slots in intervals."""

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nacc.errors import Place
from nacc.ir.node import Array
from nacc.ops import gates
from nacc.rigorous import elementary
from nacc.rigorous.intervals import Interval, add
from nacc.rigorous.rounding import deflate, inflate, norm_down, norm_up, round_down, round_up
from nacc.tape import sweeps
from nacc.tape.curves import Curve

Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]
Rule = Literal["max", "norm", "logsumexp", "square", "product"] | Curve


class Table(NamedTuple):
    """The graph that `nacc.tape.sweeps` reads."""

    kinds: NDArray[np.int8]
    starts: Indices
    sources: Indices


class Family(NamedTuple):
    """Nonlinear slots of one rule. `edges` and `operands` have a row for each."""

    rule: Rule
    slots: Indices
    edges: Indices
    operands: Indices

    @property
    def is_kink(self) -> bool:
        return self.rule in ("max", "norm")

    def where(self, chosen: Any) -> Family:
        if isinstance(chosen, np.ndarray) and chosen.dtype == bool and chosen.all():
            return self
        return Family(self.rule, self.slots[chosen], self.edges[chosen], self.operands[chosen])


@dataclass(frozen=True, eq=False)
class Tape:
    """The variables come first, then the constants 1 and 0, then each operation after its operands.

    Weights are the circuit's own numbers, so the tape is the same function in exact arithmetic.
    `stages` are the runs of slots that NumPy computes, between the compiled sweeps.
    """

    dimension: int
    table: Table
    weights: Array
    families: list[Family]
    stages: list[Family]
    objective: int
    constraints: Indices
    is_equality: Mask
    lower: Array
    upper: Array
    places: list[tuple[int, Place | None]]

    @property
    def size(self) -> int:
        return len(self.table.kinds)

    @property
    def zero(self) -> int:
        return self.dimension + 1

    @cached_property
    def kink_edges(self) -> Indices:
        """The edges that a certificate gives slopes for, in its order."""
        edges = [family.edges.ravel() for family in self.families if family.is_kink]
        return np.concatenate([np.zeros(0, np.intp), *edges])

    @cached_property
    def is_affine(self) -> Mask:
        """Whether each slot is an affine function of the variables."""
        marks = np.zeros(self.size)
        for family in self.families:
            marks[family.slots] = 1.0
        kinds = np.where(self.table.kinds == sweeps.LINEAR, sweeps.MAXIMUM, sweeps.OUTSIDE)
        table = self.table._replace(kinds=kinds.astype(np.int8))
        sweeps.enclose_forward(table, self.weights, marks, marks.copy(), 0, self.size)
        return marks < 1

    @cached_property
    def ranges(self) -> Interval:
        """Holds each slot over the whole box."""
        return self.enclose(Interval(self.lower, self.upper))

    @property
    def least_value(self) -> float:
        """At most the objective anywhere in the box, by its range alone."""
        return float(self.ranges.lower[self.objective])

    def place(self, slot: int) -> Place | None:
        return next(place for start, place in reversed(self.places) if start <= slot)

    def enclose(self, box: Interval) -> Interval:
        """Holds each slot at the points of the box where the circuit is defined."""
        lower, upper = np.zeros((2, self.size))
        lower[: self.zero], upper[: self.zero] = (np.append(end, 1.0) for end in box)
        done = 0
        for stage in self.stages:
            sweeps.enclose_forward(self.table, self.weights, lower, upper, done, stage.slots[0])
            operands = Interval(lower[stage.operands], upper[stage.operands])
            least, most = _enclosure(stage.rule, operands)
            lower[stage.slots], upper[stage.slots] = np.fmax(least, -np.inf), np.fmin(most, np.inf)
            done = int(stage.slots[-1]) + 1
        sweeps.enclose_forward(self.table, self.weights, lower, upper, done, self.size)
        return Interval(lower, upper)

    def slopes(self, ranges: Interval) -> Interval:
        """Holds the derivative along each edge, over the ranges of the slots."""
        least, most = self.weights.copy(), self.weights.copy()
        for family in self.families:
            lower, upper = _slopes(family.rule, taken(ranges, family.operands))
            least[family.edges], most[family.edges] = (
                np.fmax(lower, -np.inf),
                np.fmin(upper, np.inf),
            )
        return Interval(least, most)

    def adjoints(self, slopes: Interval, seeds: Interval) -> Interval:
        """Overwrites the seeds."""
        sweeps.enclose_reverse(self.table, *slopes, *seeds, np.zeros((self.size, 2)))
        return seeds

    def seeds(self, weight: float, multipliers: Interval) -> Interval:
        """Those of the objective times the weight, plus the constraints times the multipliers."""
        seeds = Interval(*np.zeros((2, self.size)))
        for end, values in zip(seeds, multipliers, strict=True):
            end[self.objective], end[self.constraints] = weight, values
        return seeds


def taken(z: Interval, where: Any) -> Interval:
    return Interval(z.lower[where], z.upper[where])


def across(function: np.ufunc, table: Array) -> Any:
    """Reduces each row. NumPy's own reduction takes ten times as long over short ones."""
    return reduce(function, table.T) if table.shape[1] <= 4 else function.reduce(table, 1)


def _enclosure(rule: Rule, z: Interval) -> Interval:
    if isinstance(rule, Curve):
        return taken(rule.enclose(z, 0), (slice(None), 0))
    if rule == "norm":
        return Interval(norm_down(z.clearance, 1), norm_up(z.magnitude, 1))
    top = Interval(*(across(np.maximum, end) for end in z))
    lower, upper = _shifted_exponentials(z, *top)
    count = z.lower.shape[1]
    total = Interval(deflate(across(np.add, lower), count), inflate(across(np.add, upper), count))
    lower, upper = add(top, elementary.enclose(gates.LOG, total))
    return Interval(np.fmax(lower, top.lower), upper)


def _shifted_exponentials(z: Interval, lower_shift: Array, upper_shift: Array) -> Interval:
    lower, upper = z.lower - lower_shift[:, None], z.upper - upper_shift[:, None]
    # An infinity less itself leaves no more known than that the shift is the largest.
    shifted = Interval(np.fmax(round_down(lower), -np.inf), np.fmin(round_up(upper), 0.0))
    return elementary.enclose(gates.EXP, shifted)


def _slopes(rule: Rule, z: Interval) -> Interval:
    if isinstance(rule, Curve):
        return rule.enclose(z, 1)
    if rule == "square":
        return Interval(np.minimum(2 * z.lower, 1e308), np.maximum(2 * z.upper, -1e308))
    if rule == "product":
        return taken(z, (slice(None), slice(None, None, -1)))
    if rule == "max":
        may_win = z.upper >= across(np.maximum, z.lower)[:, None]
        return Interval(
            1.0 * (may_win & (across(np.add, 1.0 * may_win)[:, None] == 1)), 1.0 * may_win
        )
    if rule == "norm":
        return Interval(-1.0 * (z.lower < 0), 1.0 * (z.upper > 0))
    top, count = across(np.maximum, z.upper), z.lower.shape[1]
    lower, upper = _shifted_exponentials(z, top, top)
    least = deflate(lower / across(np.add, upper)[:, None], count + 1)
    most = inflate(upper / across(np.add, lower)[:, None], count + 1)
    return Interval(np.fmax(least, 0.0), np.fmin(most, 1.0))
