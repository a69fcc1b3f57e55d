"""Emits a large sum over rows of outer products, such as the gradient of a weight matrix.

With rows in the lanes, every result would end in a sum across lanes. Here a strip of one factor is
transposed instead, so that its features fill the lanes and the rows are added in order.
"""

from typing import NamedTuple

from nacc.backend.llvm.builder import DOUBLE, WORD, Function, Register, Value, vector
from nacc.backend.llvm.memory import Cursor, Memory, transposed
from nacc.backend.loops.layout import round_up
from nacc.backend.loops.nest import Address, Nest
from nacc.backend.loops.tiling import Processor

FEWEST_FEATURES = 12


class Factor(NamedTuple):
    address: Address
    axis: int


def outer_factors(nest: Nest) -> tuple[Factor, Factor] | None:
    """The factor that is broadcast and the one that is transposed, if the nest has this form."""
    axes = [axis for axis, length in enumerate(nest.lengths) if length > 1 and axis != nest.lane]
    if not (nest.crosses_lanes and nest.is_product and len(nest.terms) == 3 and len(axes) == 2):
        return None
    factors = [
        Factor(term, axis)
        for axis in axes
        for term, moves in zip(nest.terms, nest.axes_of_terms(), strict=True)
        if isinstance(term, Address) and moves == {axis, nest.lane} and term.padded
        if axis not in nest.reduced and nest.lengths[axis] >= FEWEST_FEATURES
    ]
    is_pair = len(factors) == 2 and nest.target.strides[axes[1]] == 1
    return (factors[0], factors[1]) if is_pair else None


def emit_outer_product(
    function: Function, nest: Nest, factors: tuple[Factor, Factor], processor: Processor
) -> None:
    (tall, down), (wide, across), lane = *factors, nest.lane
    assert lane is not None
    lanes, height, width = processor.lanes, nest.lengths[down], nest.lengths[across]
    size, vectors = _choose_tile(height, width, processor)
    memory, kind = Memory(function, nest, lanes), vector(lanes)
    strip = function.allocate(DOUBLE, nest.blocking.length * vectors * lanes)

    def pointer(address: Address, indices: dict[int, Value], shift: dict[int, int]) -> Value:
        return memory.pointer(address, Cursor(indices, shift, {}))

    with function.count(0, width, vectors * lanes) as first_column:
        # What would stick out moves back, and the results that it repeats are not added again.
        wanted = [first_column + at * lanes for at in range(vectors)]
        columns = [column.intrinsic("smin", width - lanes) for column in wanted]
        with function.count(0, memory.count, 4) as row:
            for at in range(0, vectors * lanes, 4):
                origin = pointer(wide, {lane: row, across: columns[at // lanes]}, {})
                shifts = range(at % lanes, at % lanes + 4)
                features = [origin.at(n * wide.strides[across]).load(vector(4)) for n in shifts]
                for shift, values in enumerate(transposed(features)):
                    strip.at((row + shift) * (vectors * lanes)).at(at).store(values)
        with function.count(0, height, size) as first_feature:
            feature = first_feature.intrinsic("smin", height - size)
            cells = [(shift, at) for shift in range(size) for at in range(vectors)]
            totals = {cell: Register(function.constant(kind, 0.0)) for cell in cells}
            with function.count(0, memory.count) as row:
                numbers = pointer(tall, {lane: row, down: feature}, {})
                values = strip.at(row * (vectors * lanes))
                loaded: dict[object, Value] = {}
                for shift, at in sorted(cells, key=lambda cell: cell[size < vectors]):
                    if shift not in loaded:
                        loaded[shift] = (
                            numbers.at(shift * tall.strides[down]).load(DOUBLE).splat(lanes)
                        )
                    if (at,) not in loaded:
                        loaded[at,] = values.at(at * lanes).load(kind)
                    total = totals[shift, at]
                    total.set(loaded[shift].intrinsic("fma", loaded[at,], total.get()))
            for (shift, at), total in totals.items():
                target = pointer(nest.target, {down: feature, across: columns[at]}, {down: shift})
                result = total.get()
                stored = target.load(kind)
                result = stored + result if nest.adds else result
                if width % (vectors * lanes):
                    repeated = (wanted[at] - columns[at]).splat(lanes)
                    result = result.where(function.numbers(WORD, range(lanes)) >= repeated, stored)
                if height % size:
                    result = result.where(feature + shift >= first_feature, stored)
                target.store(result)


def _choose_tile(height: int, width: int, processor: Processor) -> tuple[int, int]:
    """The features and the vectors that waste least, of the tiles that fill the registers."""
    lanes, registers = processor
    tiles = [(registers * 3 // 4 // vectors, vectors) for vectors in (2, 3, 4)]

    def cost(tile: tuple[int, int]) -> float:
        return round_up(height, tile[0]) * round_up(width, tile[1] * lanes) * (1 + sum(tile) / 200)

    return min(tiles, key=cost)
