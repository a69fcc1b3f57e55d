"""Chooses the rows that a tangent at a point would stand for worst."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from nacc.ir.evaluate import evaluate
from nacc.ir.node import Array, Map, Node, Reduce
from nacc.tape.rows import Along, Block, RowTerms
from nacc.tape.table import Indices


class Ranking(NamedTuple):
    """Rows and their scores, the lowest first. Equal scores go by row."""

    rows: Indices
    scores: Array

    def first(self, count: int) -> Ranking:
        limit = np.partition(self.scores, count)[count] if len(self.rows) > count else np.inf
        near = np.flatnonzero(self.scores <= limit)
        order = near[np.lexsort((self.rows[near], self.scores[near]))[:count]]
        return Ranking(self.rows[order], self.scores[order])


def critical_rows(terms: RowTerms, x: Array, count: int, threads: int | None) -> Indices:
    """So many of those nearest to each kink and each limit, and of those with the most leverage."""
    merge = partial(_merged, count)
    (rankings,) = merge(terms.each(partial(_rankings, x, count), threads, merge=merge))
    return np.unique(np.concatenate([np.zeros(0, int), *(each.rows for each in rankings)]))


def sampled_rows(length: int, count: int) -> Indices:
    """One from each of so many stretches, since a fixed step could meet a period of the data."""
    ends = np.arange(count + 1) * length // count
    return np.random.default_rng(0).integers(ends[:-1], ends[1:])


def _merged(count: int, blocks: list[list[Ranking]]) -> list[list[Ranking]]:
    alike = zip(*blocks, strict=True)
    joined = (Ranking(*map(np.concatenate, zip(*each, strict=True))) for each in alike)
    return [[ranking.first(count) for ranking in joined]]


def _rankings(x: Array, count: int, terms: RowTerms, block: Block) -> list[Ranking]:
    return [Ranking(block.rows, each).first(count) for each in _scores(terms, block, x)]


def _scores(terms: RowTerms, block: Block, x: Array) -> Iterator[Array]:
    program, made = terms.program, terms.copy(block)
    ranked = [key for key in made if key.axis is not None and _has_corner(key.node)]
    limits = [key for key in terms.excesses if key.axis is not None]
    nodes = [part for key in ranked for part in made[key].operands] + [made[key] for key in limits]
    point: dict[Node, Array] = dict(zip(program.variables, program.split(x), strict=True))
    values = dict(zip(nodes, evaluate(nodes, point), strict=True))
    for key in ranked:
        yield _margins(key, [values[part] for part in made[key].operands])
    for key in limits:
        yield _by_row(-values[made[key]], key.axis).min(1)
    for leaf, key in zip(block.leaves, terms.leaves, strict=True):
        # A sample would miss a column that is 0 in nearly all the rows.
        if (table := _by_row(leaf, key.axis)).shape[1] > 1 and all(table.strides):
            squares = np.square(table, dtype=float)
            yield -(squares @ (1 / np.maximum(squares.sum(0), 1e-300)))


def _has_corner(node: Node) -> bool:
    """The usual losses also bend most where the argument of a smooth gate is near 0."""
    is_smooth = isinstance(node, Map) and node.kind == "smooth" and len(node.operands) == 1
    return node.varies and (node.kind == "kink" or is_smooth)


def _margins(key: Along, operands: list[Array]) -> Array:
    node, axis = key
    assert axis is not None
    if not isinstance(node, Reduce):
        gaps = operands[0] - operands[1] if len(operands) > 1 else operands[0]
        return np.asarray(_by_row(np.abs(gaps), axis).min(1))
    table = _by_row(operands[0], node.operand_axes(axis)[0])
    if node.name == "norm":
        return np.asarray(np.abs(table).max(1))
    table = np.sort(-table if node.name == "max" else table, 1)
    is_over_rows = axis >= len(node.shape) or table.shape[1] == 1
    return table[:, 0] if is_over_rows else table[:, 1] - table[:, 0]


def _by_row(array: Array, axis: int | None) -> Array:
    assert axis is not None
    return np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1)
