"""Bounds a program of long data by one of a few rows, with a tangent in place of all the others.

Where the other rows' terms are convex, their sum lies above its tangent at any point. A maximum
only falls as it loses rows, and so does the minimum as a constraint loses them.
"""

from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from nacc.certify.multipliers.bound import tangent_cost
from nacc.certify.multipliers.expansion import Expansion, total
from nacc.certify.refusal import UndecidedError
from nacc.ir import build
from nacc.ir.node import Array, Constant, Map, Node, Reduce
from nacc.ops import gates
from nacc.program.program import Program
from nacc.rigorous.environment import proof_environment
from nacc.rigorous.intervals import Interval, add, centred, point
from nacc.rigorous.rounding import round_down
from nacc.tape.building import make_tape
from nacc.tape.rows import Block, RowTerms
from nacc.tape.table import Indices


class Tangent(NamedTuple):
    """A function is at least `value + g . (y - x)` over the box, for some g within `slope`."""

    value: float
    slope: Interval


class Reduction(NamedTuple):
    """`linear` is the tangent of the rows that are not `kept`. Its slope is within `doubt`."""

    kept: Block
    linear: Node
    doubt: Array


@proof_environment()
def reduction(terms: RowTerms, rows: Indices, x: Array, threads: int | None) -> Reduction:
    """Keeps the `rows`, which are in order. Raises UndecidedError unless the others are convex."""
    blocks, tangents = zip(*terms.each(partial(_split, rows, x), threads), strict=True)
    values, slopes = zip(*tangents, strict=True)
    lower, upper = np.transpose(slopes, (1, 0, 2))
    # Pairs are added, so that the rounding grows with the logarithm of the blocks' number.
    while (half := len(lower) // 2) > 0:
        sums = add(Interval(lower[:half], upper[:half]), Interval(lower[-half:], upper[-half:]))
        lower, upper = (
            np.concatenate([both, ends[half:-half]])
            for both, ends in zip(sums, (lower, upper), strict=True)
        )
    is_read = np.any(slopes, (0, 1))
    middle, doubt = (each * is_read for each in centred(Interval(lower[0], upper[0])))
    value = -total(np.negative(values))
    if not (np.isfinite(doubt).all() and np.isfinite(value)):
        raise UndecidedError("has a tangent that is not proven finite")
    return Reduction(terms.joined(blocks), affine(terms.program, x, value, middle), doubt)


def _split(rows: Indices, x: Array, terms: RowTerms, block: Block) -> tuple[Block, Tangent]:
    is_kept = np.zeros(len(block.rows), bool)
    first, last = np.searchsorted(rows, [block.rows[0], block.rows[-1] + 1])
    is_kept[rows[first:last] - block.rows[0]] = True
    others = terms.taken(block, ~is_kept) if first < last else block
    return terms.taken(block, is_kept), tangent(terms, others, x)


@proof_environment()
def tangent(terms: RowTerms, block: Block, x: Array) -> Tangent:
    """That of the sums over these rows."""
    if not (terms.sums and block.rows.size):
        return Tangent(0.0, point(np.zeros(len(x))))
    tape = make_tape(terms.program.with_roots(terms.total(terms.copy(block))))
    if not tape:
        raise UndecidedError("has rows that are too large to check")
    expansion = Expansion(tape, x, None, np.zeros(0))
    value = round_down(expansion.objective.lower - tangent_cost(expansion))
    # A copy, since a slice would keep the whole tape's adjoints.
    return Tangent(float(value), Interval(*np.array(expansion.gradient)))


def affine(program: Program, x: Array, value: float, slope: Array) -> Node:
    """value + slope . (y - x), where y are the variables."""
    terms: list[Node] = [build.constant(value)]
    for variable, *fixed in zip(program.variables, *map(program.split, (x, slope)), strict=True):
        centre, factor = map(Constant, fixed)
        products = Map(gates.MULTIPLY, (factor, Map(gates.SUBTRACT, (variable, centre))))
        terms.append(Reduce("sum", products, tuple(range(len(variable.shape)))))
    return reduce(lambda *pair: Map(gates.ADD, pair), terms)
