"""The terms of a program that treat each row of long data alike, copied for any choice of rows.

They are the sums, norms and maxima over the rows that add straight into the objective, and the
constraints with an element for each row. A tape of all the rows would be too large, but not of a
block.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from nacc.ir import build
from nacc.ir.cuts import Piece
from nacc.ir.node import (
    Array,
    Concat,
    Constant,
    Contract,
    Map,
    Named,
    Node,
    Reduce,
    Shape,
    Variable,
    View,
)
from nacc.ir.strides import Affine, dense_strides, substitute, unflatten
from nacc.ir.terms import summands
from nacc.ops import gates
from nacc.program.program import Program
from nacc.rigorous.environment import proof_environment
from nacc.rigorous.rounding import deflate
from nacc.streaming.blockwise import Values
from nacc.streaming.workers import Share, Subject
from nacc.tape.building import edge_count
from nacc.tape.copying import copied, depth_first, parts
from nacc.tape.curves import TIMES_ROOT
from nacc.tape.forms.patterns import is_gate
from nacc.tape.forms.roots import square_root
from nacc.tape.table import Indices, Mask

# A block's tape has about this many edges, which keeps its sweeps in the cache.
_BLOCK_EDGES = 1 << 19
# An objective of more terms is written element by element, and has no rows to find.
_MOST_TERMS = 256


class Along(NamedTuple):
    """A node, and the axis of its `work_shape` that counts rows, if any does."""

    node: Node
    axis: int | None = None


class Summand(NamedTuple):
    """A scalar, and the fixed scalars that multiply it."""

    part: Along
    factors: tuple[Node, ...]

    @property
    def is_sum(self) -> bool:
        return self.part.axis is not None and _is_sum(self.part.node)

    @property
    def is_norm(self) -> bool:
        return self.part.axis is not None and _reduction(self.part.node) == "norm"


class Block(NamedTuple):
    """Some rows, by number, and the part of each of `RowTerms.leaves` that is theirs."""

    rows: Indices
    leaves: list[Array]


class _UnalignedError(Exception):
    """A row of some node reads other rows, or a variable of its own."""


class RowTerms:
    """`terms` add up to at most the objective, and `excesses` are the constraints'.

    Each of the `groups` has a tangent of its own: all the sums together, and each norm.
    Make one with `row_terms`.
    """

    def __init__(self, program: Program, terms: list[Summand], length: int) -> None:
        self.program, self.length = program, length
        self.terms = [self._by_rows(term) for term in terms]
        self.excesses = [self._aligned(each, each.shape) for each in program.roots[1:]]
        roots = [*(term.part for term in self.terms), *self.excesses]
        self._plan = depth_first([root for root in roots if root.axis is not None], _needs)
        sums = [term for term in self.terms if term.is_sum]
        self.groups = [[term] for term in self.terms if term.is_norm] + [sums] * bool(sums)
        fixed = [key for key in self._plan if not key.node.varies]
        self.leaves = [key for key in fixed if key.axis is not None]
        factors = [factor for group in self.groups for term in group for factor in term.factors]
        self._fixed = [key.node for key in fixed] + factors
        self.edges = sum(edge_count(key.node) for key in self._plan if key.node.varies)
        self._block_rows = max(1, _BLOCK_EDGES * length // max(self.edges, _BLOCK_EDGES))
        self._values: Values | None = None

    def _by_rows(self, term: Summand) -> Summand:
        node = term.part.node
        # Fewer rows lower a maximum or a norm, and so the objective only if that counts up.
        is_rising = _reduction(node) in ("max", "norm") and _counts_up(self.program, term)
        has_rows = is_rising or _is_sum(node)
        return term._replace(part=self._aligned(node, node.work_shape)) if has_rows else term

    def _aligned(self, node: Node, shape: Shape) -> Along:
        """With no axis if it has to stay whole."""
        if not (node.varies and self.length in shape):
            return Along(node)
        root = Along(node, shape.index(self.length))
        try:
            plan = depth_first([root], _needs)
        except _UnalignedError:
            return Along(node)
        # What is the same for all the rows is computed again for each block.
        shared = sum(edge_count(key.node) for key in plan if key.axis is None and key.node.varies)
        return root if shared <= min(_BLOCK_EDGES, self.length - 1) else Along(node)

    @property
    def values(self) -> Values:
        if self._values is None:
            self._values = Values.with_statistics(self._fixed, self.program.given)
        return self._values

    def copy(self, block: Block) -> dict[Along, Node]:
        """Each node under the terms, for these rows alone."""
        made: dict[Along, Node] = dict(zip(self.leaves, map(Constant, block.leaves), strict=True))
        for key, needed in self._plan.items():
            node, new = key.node, [made[each] for each in needed]
            if not node.varies:
                made[key] = made[key] if key in made else Constant(self.values[node])
            elif isinstance(node, View):
                made[key] = _view(node, key.axis, new[0], len(block.rows))
            else:
                made[key] = copied(node, new) if new else node
        return made

    def totals(self, block: Block) -> list[Node]:
        """Each group, over these rows alone."""
        made = self.copy(block)
        return [_total(group, made, lambda z: Constant(self.values[z])) for group in self.groups]

    def restricted(self, block: Block, more: Sequence[Node] = (), shares: Any = ()) -> Program:
        """The program with these rows alone, with `more` added and each norm times its share."""
        made, shares = self.copy(block), iter(shares)
        terms = [
            Summand(term.part, (build.constant(next(shares, 1.0)), *term.factors))
            if term.is_norm
            else term
            for term in self.terms
        ]
        output = reduce(partial(build.apply, gates.ADD), more, _total(terms, made))
        excesses = [key.node if key.axis is None else made[key] for key in self.excesses]
        return self.program.with_roots(output, excesses)

    def taken(self, block: Block, chosen: Mask) -> Block:
        """`chosen` marks rows of the block."""
        pairs = zip(block.leaves, self.leaves, strict=True)
        leaves = [np.compress(chosen, leaf, key.axis) for leaf, key in pairs]
        return Block(block.rows[chosen], leaves)

    def joined(self, blocks: Sequence[Block]) -> Block:
        columns = zip(*(block.leaves for block in blocks), strict=True)
        pairs = zip(columns, self.leaves, strict=True)
        leaves = [np.concatenate(column, key.axis) for column, key in pairs]
        return Block(np.concatenate([block.rows for block in blocks]), leaves)

    def each[Answer](
        self,
        work: Callable[[RowTerms, Block], Answer],
        threads: int | None,
        *,
        merge: Callable[[list[Answer]], list[Answer]] = list,
        stop: int | None = None,
    ) -> list[Answer]:
        """The answers for the blocks up to a row, in order, each found where its rows are.

        Blocks depend on shapes alone. A worker sends its answers after a `merge`.
        """
        job = _Job(self, self.values, work, merge, stop or self.length)
        count = -(-job.stop // self._block_rows)
        if workers := self.program.row_workers(key.node for key in self.leaves):
            shares = workers.map_shares(_answers, Subject(job), count)
            return [answer for _, answers in shares for answer in answers]
        return _answers(job, Share(0, count, threads or 0))


class _Job[Answer](NamedTuple):
    terms: RowTerms
    values: Values
    work: Callable[[RowTerms, Block], Answer]
    merge: Callable[[list[Answer]], list[Answer]]
    stop: int


def _answers[Answer](job: _Job[Answer], share: Share) -> list[Answer]:
    terms, step = job.terms, job.terms._block_rows
    first, last = share.start * step, min(share.stop * step, job.stop)

    def answer(start: int) -> Answer:
        stop = min(start + step, last)
        with proof_environment():
            leaves = [job.values.piece(Piece(*key, start, stop)) for key in terms.leaves]
            return job.work(terms, Block(np.arange(start, stop), leaves))

    for key in terms.leaves:
        job.values.read_ahead(Piece(*key, first, last))
    pool = ThreadPoolExecutor(share.threads or os.process_cpu_count())
    try:
        return job.merge(list(pool.map(answer, range(first, last, step))))
    finally:
        pool.shutdown(cancel_futures=True)


def row_terms(program: Program, fewest_rows: int) -> RowTerms | None:
    """Those along the program's longest axis, if it has so many rows and there are any."""
    terms = [_as_norm(program, term) for term in _terms(program.output)]
    nodes = [*(term.part.node for term in terms), *program.roots[1:]]
    length = max(max(node.work_shape, default=0) for node in nodes)
    if length < fewest_rows:
        return None
    found = RowTerms(program, terms, length)
    return found if found.leaves else None


def _is_sum(node: Node) -> bool:
    return isinstance(node, Contract) or _reduction(node) == "sum"


def _reduction(node: Node) -> str | None:
    return node.name if isinstance(node, Reduce) else None


def _as_norm(program: Program, term: Summand) -> Summand:
    """A root mean square as a norm, whose factor is rounded down. Any other term as it is."""
    node, factors = term.part.node, term.factors
    if not (is_gate(node, gates.SQRT) and _counts_up(program, term)):
        return term
    root = square_root(node.operands[0], lambda fixed: program.values([fixed])[0])
    while root and is_gate(root, TIMES_ROOT):
        root, square = root.operands
        factors = (*factors, build.constant(deflate(np.sqrt(program.values([square])[0]))))
    return Summand(Along(root), factors) if root else term


def _counts_up(program: Program, term: Summand) -> bool:
    return bool(np.sign(program.values(term.factors)).prod() > 0)


def _terms(output: Node) -> list[Summand]:
    terms: list[Summand] = []
    pending = [Summand(Along(output), ())]
    while pending:
        (node, _), factors = term = pending.pop()
        opened = summands(node) if node.varies and len(terms) + len(pending) < _MOST_TERMS else []
        pending += [Summand(Along(part), (*factors, by) if by else factors) for part, by in opened]
        terms += [] if opened else [term]
    return terms


def _total(
    terms: list[Summand], made: dict[Along, Node], fixed: Callable[[Node], Node] = lambda node: node
) -> Node:
    """Factors apply one by one, since their product would be rounded."""
    total: Node = build.constant(0.0)
    for key, factors in terms:
        node = key.node if key.axis is None else made[key]
        for factor in reversed(factors):
            node = Map(gates.MULTIPLY, (node, fixed(factor)))
        total = Map(gates.ADD, (total, node))
    return total


def _needs(key: Along) -> list[Along]:
    node, axis = key
    if not node.varies or axis is None:
        return [Along(part) for part in parts(node)] if node.varies else []
    if isinstance(node, Variable) or (isinstance(node, Concat) and node.axis == axis):
        raise _UnalignedError
    if isinstance(node, View):
        return [Along(node.operands[0], _viewed_axis(node, axis))]
    axes = node.operand_axes(axis)
    if isinstance(node, Named):
        if node.function not in ("huber", "xlogx"):
            raise _UnalignedError
        # Their arguments broadcast.
        for argument in node.arguments:
            at = axis + len(argument.shape) - len(node.shape)
            axes.append(at if at >= 0 and argument.shape[at] > 1 else None)
    return list(map(Along, parts(node), axes, strict=True))


def _indices(view: View) -> tuple[Affine, ...] | None:
    return unflatten(Affine(view.offset, view.strides), view.shape, view.operands[0].shape)


def _viewed_axis(view: View, axis: int) -> int | None:
    """The operand's axis whose index is the view's own on this one. None for a broadcast."""
    if not view.strides[axis]:
        return None
    indices = _indices(view) or ()
    moving = [at for at, index in enumerate(indices) if index.strides[axis]]
    same = Affine(0, tuple(int(at == axis) for at in range(len(view.shape))))
    if len(moving) != 1 or indices[moving[0]] != same:
        raise _UnalignedError
    if view.operands[0].shape[moving[0]] != view.shape[axis]:
        raise _UnalignedError
    return moving[0]


def _view(view: View, axis: int | None, operand: Node, count: int) -> Node:
    shape = tuple(count if at == axis else length for at, length in enumerate(view.shape))
    flat = Affine(view.offset, view.strides)
    if axis is not None and view.strides[axis]:
        indices = _indices(view)
        assert indices
        flat = substitute(Affine(0, dense_strides(operand.shape)), indices, len(shape))
    return View(operand, shape, *flat)
