"""Emits the vector loads and stores of a routine: contiguous, strided, indirect or masked."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from nacc.backend.llvm.builder import DOUBLE, POINTER, Function, Value, vector
from nacc.backend.loops.nest import Address, Nest
from nacc.backend.loops.statements import Base

LONG_STREAM = 1 << 16


class Cursor(NamedTuple):
    """A place in the loops: each axis is at its loop's index plus a fixed `shift`.

    `origins` remembers the pointers that are already computed for these indices.
    """

    indices: Mapping[int, Value]
    shift: Mapping[int, int]
    origins: dict[int, Value]


def transposed(rows: Sequence[Value]) -> list[Value]:
    """The columns of four vectors of four lanes."""
    (a, b), (c, d) = (
        [rows[at].shuffle(rows[at + 1], lanes) for lanes in ([0, 4, 2, 6], [1, 5, 3, 7])]
        for at in (0, 2)
    )
    return [
        x.shuffle(y, lanes) for lanes in ([0, 1, 4, 5], [2, 3, 6, 7]) for x, y in ((a, c), (b, d))
    ]


class Memory:
    """`first_row` and `count` say which rows the routine's block holds."""

    def __init__(self, function: Function, nest: Nest, lanes: int) -> None:
        self._function = function
        self._lane = nest.lane
        self._lanes = lanes
        self._starts: dict[int, Value] = {}
        # Masked lanes of a strided access go here, which saves a branch for each.
        self._dummy = function.allocate(DOUBLE, 4)
        arguments, bases, block = function.parameters
        rows, length = nest.blocking
        self.first_row = block * length if rows > length else function.word(0)
        self.count = (rows - self.first_row).intrinsic("smin", length) if rows > length else rows
        addresses = [term for term in (*nest.terms, nest.target) if isinstance(term, Address)]
        # Gathers and scatters upset the processor's own fetching ahead, of the data beside them.
        self._fetches_ahead = rows >= LONG_STREAM and any(each.rows for each in addresses)
        for address in (*addresses, *(each.rows for each in addresses if each.rows)):
            start = bases.at(address.base.value).load(POINTER)
            start = start.at(arguments.at(address.argument).load(), address.element)
            moved = block * address.block_stride if address.block_stride else 0
            self._starts[address.argument] = start.at(moved, address.element)

    def load(self, address: Address, cursor: Cursor, mask: Value | None) -> Value:
        function, lanes = self._function, self._lanes
        step = self._step(address)
        if step == 0 and (mask is None or not address.rows):
            return self.pointer(address, cursor).load(DOUBLE).splat(lanes)
        if step == 1:
            return self._load_run(self.pointer(address, cursor), None if address.padded else mask)
        if step == 2 and mask is None:
            first = self.pointer(address, cursor)
            # The second load ends on the last element that is wanted, and so stays in bounds.
            low, high = (first.at(offset).load(vector(lanes)) for offset in (0, lanes - 1))
            return low.shuffle(high, [2 * lane + (2 * lane >= lanes) for lane in range(lanes)])
        pointers = (self._lane_pointer(address, cursor, lane, mask) for lane in range(lanes))
        return function.pack([pointer.load(DOUBLE) for pointer in pointers])

    def store(
        self, address: Address, cursor: Cursor, mask: Value | None, value: Value, *, adds: bool
    ) -> None:
        if self._step(address) != 1:
            for lane in range(self._lanes):
                pointer, number = self._lane_pointer(address, cursor, lane, mask), value.lane(lane)
                pointer.store(pointer.load(DOUBLE) + number if adds else number)
            return
        pointer, mask = self.pointer(address, cursor), None if address.padded else mask
        if adds:
            value = self._load_run(pointer, mask) + value
        if mask is None:
            pointer.store(value)
        else:
            name = f"llvm.masked.store.v{self._lanes}f64.p0"
            self._function.call("void", name, value, pointer, self._alignment(), mask)

    def load_square(self, address: Address, cursor: Cursor, mask: Value | None) -> list[Value]:
        """Four neighbours in each of four lanes' rows, as one vector for each neighbour."""
        pointers = (self._lane_pointer(address, cursor, lane, mask) for lane in range(4))
        return transposed([pointer.load(vector(4)) for pointer in pointers])

    def add_square(
        self, address: Address, cursor: Cursor, mask: Value | None, values: Sequence[Value]
    ) -> None:
        for lane, row in enumerate(transposed(values)):
            pointer = self._lane_pointer(address, cursor, lane, mask)
            pointer.store(pointer.load(row.kind) + row)

    def pointer(
        self,
        address: Address,
        cursor: Cursor,
        lane: int = 0,
        guard: Callable[[Value], Value] = lambda pointer: pointer,
    ) -> Value:
        if address.argument not in cursor.origins:
            origin = self._starts[address.argument]
            for axis, index in cursor.indices.items():
                if stride := address.strides[axis]:
                    origin = origin.at(index if stride == 1 else index * stride, address.element)
            cursor.origins[address.argument] = origin
        shift = sum(address.strides[axis] * shift for axis, shift in cursor.shift.items())
        if self._lane is not None:
            shift += lane * address.strides[self._lane]
        pointer = cursor.origins[address.argument].at(shift, address.element)
        if self._fetches_ahead and address.base == Base.DATA and address.block_stride and not lane:
            pointer.at(address.block_stride, address.element).prefetch()
        if address.rows:
            row = self.pointer(address.rows, cursor, lane, guard).load_position()
            pointer = pointer.at(row * address.row_length)
        return guard(pointer)

    def _step(self, address: Address) -> int | None:
        """The distance between lanes, or None if each has a row of its own."""
        if self._lane is None:
            return 0
        return (
            None if address.rows and address.rows.moves(self._lane) else address.strides[self._lane]
        )

    def _lane_pointer(
        self, address: Address, cursor: Cursor, lane: int, mask: Value | None
    ) -> Value:
        if mask is None:
            return self.pointer(address, cursor, lane)
        wanted = mask.lane(lane)
        return self.pointer(address, cursor, lane, lambda real: real.where(wanted, self._dummy))

    def _load_run(self, pointer: Value, mask: Value | None) -> Value:
        kind = vector(self._lanes)
        if mask is None:
            return pointer.load(kind)
        name, zeros = f"llvm.masked.load.v{self._lanes}f64.p0", self._function.constant(kind, 0.0)
        return self._function.call(kind, name, pointer, self._alignment(), mask, zeros)

    def _alignment(self) -> Value:
        return self._function.constant("i32", 8)
