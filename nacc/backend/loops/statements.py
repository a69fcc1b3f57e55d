"""Statements: loop nests that each compute one fused expression and write it to one buffer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal, NamedTuple

from nacc.ir.node import Node, Shape
from nacc.ir.strides import Affine, unflatten
from nacc.ops.gates import Gate
from nacc.transform.algebra import Argument, LibraryCall

Span = tuple[int, int]
Window = tuple[Span, ...]  # A stretch of each axis of a statement.


class Base(IntEnum):
    """The areas of memory that a kernel uses. Their addresses head its frame, in this order."""

    POINT = 0
    OUT = 1
    DATA = 2  # Read only, and common to all calls.
    SHARED = 3  # One call's values that outlive a block.
    SCRATCH = 4  # One thread's values within a block.
    PARTIAL = 5  # One chunk's sums: the shared area, displaced by the chunk.


# Where the shared area holds the softrelu width and the function's value.
WIDTH_SLOT, VALUE_SLOT = 0, 1


@dataclass(eq=False)
class Buffer:
    """A stored array. `home` is set from the start for those whose place the caller knows."""

    size: int
    home: tuple[Base, int] | None = None
    source: Argument | None = None
    node: Node | None = None  # Whose elements it holds, if fusion chose to store them.
    # Statements lead to buffers and back, so printing them would take exponential time.
    writers: list[LoopStatement] = field(default_factory=list, repr=False)


class Access(NamedTuple):
    """A flat position in a buffer for each loop index, plus `row_length` times what `rows` reads.

    `window` is set if only those indices may be touched.
    """

    buffer: Buffer
    position: Affine
    window: Window | None = None
    rows: Access | None = None
    row_length: int = 0


class Apply(NamedTuple):
    """A gate on earlier terms of the statement, by their numbers."""

    gate: Gate
    operands: tuple[int, ...]


class Within(NamedTuple):
    """An earlier term inside a window, and 0 outside it."""

    window: Window
    operand: int


Term = Access | Apply | Within | float


class Alignment(NamedTuple):
    """Says that lane i touches only slice i of the buffer, seen as (outer, lanes, inner).

    `feature` is the position within that slice.
    """

    inner: int
    feature: Affine


@dataclass(eq=False)
class LoopStatement:
    """For each index of `lengths`, the last term is stored in `target`, or added to it.

    The `reduced` axes are first combined by `reduction`. `clears` asks for a zeroed target. The
    `lane` axis is the one that is cut into blocks and spread over vector lanes. A statement
    with a `call` runs that routine of the library instead, on the buffers of its terms.
    """

    lengths: Shape
    target: Access
    reduced: Shape = ()
    reduction: Literal["sum", "max"] = "sum"
    adds: bool = False
    clears: bool = False
    terms: list[Term] = field(default_factory=list)
    lane: int | None = None
    call: LibraryCall | None = None

    @property
    def rows(self) -> int:
        """The length of the lane axis."""
        return 1 if self.lane is None else self.lengths[self.lane]

    @property
    def collects(self) -> bool:
        """Whether every block contributes to the same elements of the target."""
        return self.lane is not None and (self.lane in self.reduced or bool(self.target.rows))

    def reads(self) -> list[Access]:
        loads = [term for term in self.terms if isinstance(term, Access)]
        return loads + [access.rows for access in (*loads, self.target) if access.rows]

    def reuses(self, access: Access) -> bool:
        """Whether the loops come back to the same element."""
        strides = access.position.strides
        return any(n > 1 and not stride for n, stride in zip(self.lengths, strides, strict=True))

    def alignment(self, access: Access, axis: int | None) -> Alignment | None:
        if axis is None or access.window or access.rows:
            return None
        inner, length = access.position.strides[axis], self.lengths[axis]
        if inner <= 0 or access.buffer.size % (inner * length):
            return None
        shape = (access.buffer.size // (inner * length), length, inner)
        indices = unflatten(access.position, self.lengths, shape)
        if indices is None or indices[1].offset or sum(map(abs, indices[1].strides)) != 1:
            return None
        outer, _, within = indices
        strides = tuple(a * inner + b for a, b in zip(outer.strides, within.strides, strict=True))
        return Alignment(inner, Affine(outer.offset * inner + within.offset, strides))

    def work(self) -> int:
        """Roughly how many vector-lane operations it takes."""
        if self.call:
            return self.call.work
        cost = sum(term.gate.cost for term in self.terms if isinstance(term, Apply))
        indirect = sum(8 for access in (*self.reads(), self.target) if access.rows)
        # What the caller gave and is read just once comes from a slower cache.
        streamed = sum(not (each.buffer.writers or self.reuses(each)) for each in self.reads())
        return math.prod(self.lengths) * (cost + indirect + streamed + (not self.reduced))


def needed_for(result: Buffer, statements: Sequence[LoopStatement]) -> list[LoopStatement]:
    """Those of the statements that have a part in the result."""
    needed = {result}
    for statement in reversed(statements):
        if statement.target.buffer in needed:
            needed.update(access.buffer for access in statement.reads())
    return [statement for statement in statements if statement.target.buffer in needed]
