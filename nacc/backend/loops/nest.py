"""A statement once it is placed in memory, less its offsets and numbers.

Those travel as arguments, so that statements of the same form share one routine.
"""

import math
from typing import NamedTuple

from nacc.backend.llvm.builder import DOUBLE, POSITION, float_bits
from nacc.backend.loops.layout import LINE, Blocking, Layout
from nacc.backend.loops.statements import Access, Apply, Base, LoopStatement, Window, Within
from nacc.ir.node import Shape
from nacc.ir.strides import dense_strides
from nacc.ops import gates

WIDE_FEATURES = 32


class Address(NamedTuple):
    """An access, with the number of the argument that holds its offset.

    If it is `padded`, lanes past the last row may be touched without harm. Offsets and strides
    count in its `element`.
    """

    argument: int
    base: Base
    strides: Shape
    block_stride: int
    padded: bool
    window: Window | None
    rows: Address | None
    row_length: int
    element: str

    def moves(self, axis: int) -> bool:
        return bool(self.strides[axis] or (self.rows and self.rows.strides[axis]))


class Number(NamedTuple):
    argument: int


class Nest(NamedTuple):
    lengths: Shape
    lane: int | None
    blocking: Blocking
    reduced: Shape
    reduction: str
    adds: bool
    terms: tuple[Address | Number | Apply | Within, ...]
    target: Address

    @property
    def crosses_lanes(self) -> bool:
        return self.lane in self.reduced

    @property
    def is_product(self) -> bool:
        """Whether it sums products, which fused multiply-adds do in one rounding each."""
        last = self.terms[-1]
        return self.reduction == "sum" and isinstance(last, Apply) and last.gate is gates.MULTIPLY

    @property
    def is_copy(self) -> bool:
        """Whether it moves one long, unbroken stretch of memory."""
        source, dense = self.terms[0], dense_strides(self.lengths)
        return (
            len(self.terms) == self.blocking.blocks == 1
            and isinstance(source, Address)
            and source.strides == self.target.strides == dense
            and not (self.adds or source.rows or source.window)
            and math.prod(self.lengths) > 4 * LINE
        )

    def row_axis(self, address: Address) -> int | None:
        """The axis along which each lane of a gather or scatter covers four or more neighbours."""
        rows, lane = address.rows, self.lane
        if rows is None or lane is None or not rows.moves(lane) or self.reduced:
            return None
        axes = range(len(self.lengths))
        runs = (a for a in axes if address.strides[a] == 1 and not rows.moves(a) and a != lane)
        return next((axis for axis in runs if self.lengths[axis] >= 4), None)

    def sparse_factor(self) -> int | None:
        """The term that weights each row of wide data in a sum over rows, if that is its form."""
        is_wide = math.prod(self.lengths) >= WIDE_FEATURES * self.blocking.rows
        if self.adds and self.is_product and len(self.terms) == 3 and is_wide:
            for number, other in ((0, self.terms[1]), (1, self.terms[0])):
                is_data = isinstance(other, Address) and other.base == Base.DATA
                if is_data and self.axes_of_terms()[number] == {self.lane}:
                    return number
        return None

    def axes_of_terms(self) -> list[frozenset[int]]:
        """The axes along which each term changes."""
        axes = range(len(self.lengths))
        found: list[frozenset[int]] = []
        for term in self.terms:
            if isinstance(term, Address):
                found.append(frozenset(axis for axis in axes if term.window or term.moves(axis)))
            elif isinstance(term, Apply):
                found.append(frozenset().union(*(found[operand] for operand in term.operands)))
            else:
                found.append(frozenset(axes if isinstance(term, Within) else ()))
        return found


def place_statement(statement: LoopStatement, layout: Layout) -> tuple[Nest, list[int]]:
    """Its nest, and the arguments for the nest's routine."""
    lane, blocking = statement.lane, layout.blockings[statement.rows]
    arguments: list[int] = []

    def argument(word: int) -> int:
        arguments.append(word)
        return len(arguments) - 1

    def address(access: Access, element: str = DOUBLE, *, written: bool = False) -> Address:
        placement = layout.place(statement, access)
        offset, strides = access.position
        step = 0 if lane is None else strides[lane]
        block_stride = step * blocking.length
        if placement.blocking and not statement.call:
            alignment = statement.alignment(access, lane)
            assert alignment is not None
            block_stride, padded = placement.block_stride, True
            offset = alignment.feature.offset * blocking.length
            strides = tuple(
                1 if axis == lane else stride * blocking.length
                for axis, stride in enumerate(alignment.feature.strides)
            )
        elif access.rows or access.window:
            padded = False
        elif written:
            is_whole = blocking.blocks == 1 and access.buffer.size == statement.rows
            padded = step == 0 or (step == 1 and is_whole and not access.buffer.home)
        else:
            padded = step == 0 or (step == 1 and placement.base != Base.POINT)
        collected = written and statement.collects and blocking.blocks > 1
        return Address(
            argument(placement.offset * (2 if element == POSITION else 1) + offset),
            Base.PARTIAL if collected else placement.base,
            strides,
            block_stride if blocking.blocks > 1 else 0,
            padded,
            access.window,
            address(access.rows, POSITION) if access.rows else None,
            access.row_length,
            element,
        )

    terms = tuple(
        address(term)
        if isinstance(term, Access)
        else Number(argument(float_bits(term)))
        if isinstance(term, float)
        else term
        for term in statement.terms
    )
    adds = statement.adds or (statement.collects and blocking.blocks > 1)
    target = address(statement.target, written=True)
    reduced, reduction = statement.reduced, statement.reduction
    nest = Nest(statement.lengths, lane, blocking, reduced, reduction, adds, terms, target)
    return nest, arguments
