"""Proven enclosures of values at one point, where no gradient is needed."""

import contextlib
import math
from functools import partial, reduce

import numpy as np

from nacc.certify.budget import ExactBudget
from nacc.certify.floats.balls import FINE
from nacc.certify.floats.circuit import Subcircuit
from nacc.certify.floats.sweep import Sweep
from nacc.certify.gradients import mean_gradient
from nacc.certify.pieces import Pieces
from nacc.certify.refusal import UndecidedError
from nacc.certify.ties.settle import TieCache, Ties, is_root
from nacc.floating import ieee_mode
from nacc.ir.node import Array, Node
from nacc.program.program import Program
from nacc.rigorous.environment import proof_environment
from nacc.rigorous.intervals import Interval, add
from nacc.rigorous.rounding import round_up


@ieee_mode()
def enclose_value(program: Program, node: Node, x: Array, bar: float | None = None) -> Interval:
    """Holds a scalar node's value at x. It is the whole line if nothing could be proven.

    Exact arithmetic steps in where float64 fails, or cannot tell whether the value exceeds `bar`.
    """
    if not node.varies:
        value = float(program.values([node])[0])
        return Interval(value, value)
    pieces, lower, upper = Pieces(program, node), -math.inf, math.inf
    with contextlib.suppress(UndecidedError, MemoryError), proof_environment():
        lower, upper = map(float, reduce(add, pieces.each(partial(_enclosure, x=x))))
    if upper - lower == math.inf or (bar is not None and lower <= bar < upper):
        budget = ExactBudget()
        if pieces.work <= budget.left:
            from nacc.certify.exact.decisions import value_at  # Importing flint is slow.

            with contextlib.suppress(UndecidedError):
                exact = pieces.whole(partial(value_at, point=x, budget=budget))
                lower, upper = max(lower, exact.lower), min(upper, exact.upper)
    return Interval(lower, upper)


def norm_from_gap(program: Program, x: Array, lower_bound: float | None, delta: float) -> float:
    """At least the shortest Goldstein gradient: a step against it would gain delta times it.

    With constraints it is inf, since the penalty weights that the bound implies are not known.
    """
    if lower_bound is None or program.constraints:
        return math.inf
    gap = round_up(enclose_value(program, program.output, x).upper - lower_bound)
    return float(round_up(max(gap, 0.0) / delta))


def _enclosure(circuit: Subcircuit, x: Array) -> Interval:
    sweep = Sweep(circuit, FINE, x[None])
    if any(is_root(node) and branch.doubt is not None for node, branch in sweep.branches.items()):
        Ties(sweep, TieCache(circuit)).check_domains()
    value = FINE.finite(sweep.value)
    ends = value.interval() if value.radius.any() else (value.middle, value.middle)
    return Interval(*(end.item() for end in ends))


def enclose_gradient(program: Program, node: Node, x: Array) -> Interval | None:
    """Holds a scalar node's gradient at x, if it is proven differentiable there."""
    refused: dict[int, str] = {}
    with contextlib.suppress(MemoryError), proof_environment():
        pieces, weights = Pieces(program, node), np.ones(1)
        gradient = mean_gradient(pieces, x[None], weights, refused, ExactBudget(), 1, coarse=False)
        return None if refused else gradient
    return None
