"""Bounds a program of long data by one of a few rows, with a tangent in place of all the others.

Where the other rows' terms are convex, their sum lies above its tangent at any point. A maximum
only falls as it loses rows, and so does the minimum as a constraint loses them. A norm is at least
the sum of its blocks' norms, each times a share, if the shares' squares sum to at most 1.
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
from nacc.rigorous.intervals import Interval, add, centred, multiply, point
from nacc.rigorous.rounding import deflate, norm_up, round_down
from nacc.tape.building import make_tape
from nacc.tape.rows import Block, RowTerms
from nacc.tape.table import Indices


class Tangent(NamedTuple):
    """A function is at least `value + g . (y - x)` over the box, for some g within `slope`."""

    value: float
    slope: Interval


class Reduced(NamedTuple):
    """`linear` is the tangent of the rows that are not `kept`. Its slope is within `doubt`.

    Each group of terms has the share of its kept rows, and a norm has its whole length.
    """

    kept: Block
    linear: Node
    doubt: Array
    shares: Array
    lengths: Array

    def program(self, terms: RowTerms, *more: Node) -> Program:
        return terms.restricted(self.kept, [self.linear, *more], self.shares)


@proof_environment()
def reduced(terms: RowTerms, rows: Indices, x: Array, threads: int | None) -> Reduced:
    """Keeps the `rows`, which are in order. Raises UndecidedError unless the others are convex."""
    blocks, found = zip(*terms.each(partial(_split, rows, x), threads), strict=True)
    kept, shape = terms.joined(blocks), (len(found), len(terms.groups))
    values = np.reshape([[each.value for each in block] for block in found], shape)
    slopes = np.reshape([[each.slope for each in block] for block in found], (*shape, 2, len(x)))
    shares, lengths = np.ones((len(found) + 1, shape[1])), np.ones(shape[1])
    for at, group in enumerate(terms.groups):
        if group[0].is_norm:
            own = _tangent(terms.program, terms.totals(kept)[at], x).value
            sizes = np.maximum(np.append(values[:, at], own), 0.0)
            lengths[at] = norm_up(sizes)
            shares[:, at] = deflate(sizes / lengths[at])
    weights = point(shares[:-1, :, None])
    slope = _summed(multiply(weights, Interval(*np.moveaxis(slopes, 2, 0))))
    middle, doubt = (each * slopes.any((0, 1, 2)) for each in centred(slope))
    value = -total(-shares[:-1] * values, 2)
    if not (np.isfinite(doubt).all() and np.isfinite(value)):
        raise UndecidedError("has a tangent that is not proven finite")
    return Reduced(kept, affine(terms.program, x, value, middle), doubt, shares[-1], lengths)


def _summed(terms: Interval) -> Interval:
    """Over all axes but the last, in pairs, so that rounding grows with the logarithm alone."""
    width = terms.lower.shape[-1]
    ends = [np.vstack([np.zeros(width), end.reshape(-1, width)]) for end in terms]
    while half := len(ends[0]) // 2:
        sums = add(
            Interval(*(end[:half] for end in ends)), Interval(*(end[-half:] for end in ends))
        )
        ends = [np.vstack([both, end[half:-half]]) for both, end in zip(sums, ends, strict=True)]
    return Interval(ends[0][0], ends[1][0])


def _split(rows: Indices, x: Array, terms: RowTerms, block: Block) -> tuple[Block, list[Tangent]]:
    is_kept = np.zeros(len(block.rows), bool)
    first, last = np.searchsorted(rows, [block.rows[0], block.rows[-1] + 1])
    is_kept[rows[first:last] - block.rows[0]] = True
    others = terms.taken(block, ~is_kept) if first < last else block
    return terms.taken(block, is_kept), tangents(terms, others, x)


@proof_environment()
def tangents(terms: RowTerms, block: Block, x: Array) -> list[Tangent]:
    """That of each group, over these rows."""
    if not block.rows.size:
        return [Tangent(0.0, point(np.zeros(len(x))))] * len(terms.groups)
    return [_tangent(terms.program, node, x) for node in terms.totals(block)]


def _tangent(program: Program, node: Node, x: Array) -> Tangent:
    if not (tape := make_tape(program.with_roots(node))):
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
