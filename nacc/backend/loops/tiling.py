"""Chooses how many results a routine computes at once. No choice here changes a bit of them."""

import itertools
import math
from typing import NamedTuple

from nacc.backend.loops.layout import LINE, round_up
from nacc.backend.loops.nest import Address, Nest
from nacc.backend.loops.statements import Apply

LATENCY = 4  # Cycles from one addition to the next in the same accumulator.
SHALLOWEST_PANEL, DEEPEST_PANEL = 24, 160


class Processor(NamedTuple):
    lanes: int
    registers: int


class Tile(NamedTuple):
    """`sizes` results along some axes, each in `vectors` vectors of `lanes` lanes.

    If `panel` is set, a strip of rows that deep in the reduced axis stays in the first cache while
    every tile passes over it.
    """

    sizes: dict[int, int]
    vectors: int
    lanes: int
    panel: int = 0


def partial_sums(nest: Nest) -> int:
    """In how many interleaved sums a block's rows are reduced. It depends on shapes alone."""
    results = math.prod(n for axis, n in enumerate(nest.lengths) if axis not in nest.reduced)
    is_light = len(nest.terms) < 8
    return 3 * LINE if results < 3 and is_light and nest.blocking.length >= 72 else LINE


def choose_tile(nest: Nest, processor: Processor) -> Tile:
    if nest.lane is None:
        return Tile({}, 1, 1)
    for address in (nest.target, *nest.terms):
        axis = nest.row_axis(address) if isinstance(address, Address) else None
        # Four rows by four neighbours move as four vectors, and are transposed.
        if axis is not None and (address is nest.target or not nest.adds):
            return Tile({axis: 4}, 1, 4)
    lanes, (rows, length) = processor.lanes, nest.blocking
    if nest.crosses_lanes:
        all_sums = partial_sums(nest) // lanes
        counts = sorted({1, all_sums})
    else:
        fits = [n for n in range(1, 9) if round_up(min(rows, length), n * lanes) <= length]
        counts = fits if nest.reduced else fits[: 2 if len(nest.terms) < 12 else 1]
    if not nest.reduced:
        return Tile({}, counts[-1], lanes)
    axes = _tiled_axes(nest)
    options = itertools.product(*(range(1, min(nest.lengths[axis], 8) + 1) for axis in axes))
    tiles = [
        Tile(dict(zip(axes, sizes, strict=True)), vectors, lanes)
        for sizes in options
        for vectors in counts
        if math.prod(sizes) * vectors <= processor.registers * 3 // 4
    ]
    varying = nest.axes_of_terms()
    best = min(tiles, key=lambda tile: _cost(nest, varying, tile, processor))
    depths = [nest.lengths[axis] for axis in nest.reduced if nest.lengths[axis] > 1]
    has_tiles = any(size < nest.lengths[axis] for axis, size in best.sizes.items())
    if nest.crosses_lanes or not has_tiles or math.prod(depths) < SHALLOWEST_PANEL:
        return best
    panels = -(-math.prod(depths) // DEEPEST_PANEL)
    return best._replace(panel=-(-depths[0] // panels))


def _tiled_axes(nest: Nest) -> list[int]:
    """Up to two result axes, by preference those along which a load can be kept in a register."""
    free = [
        axis
        for axis, length in enumerate(nest.lengths)
        if length > 1 and axis != nest.lane and axis not in nest.reduced
    ]
    loads = [term for term in nest.terms if isinstance(term, Address) and any(term.strides)]
    reusing = [axis for load in loads for axis in [a for a in free if not load.moves(a)][-1:]]
    return sorted(list(dict.fromkeys(reusing))[:2] or free[-1:])


def _cost(nest: Nest, varying: list[frozenset[int]], tile: Tile, processor: Processor) -> float:
    """The cycles for each useful result, on two arithmetic and two load ports."""
    assert nest.lane is not None
    sizes = {**tile.sizes, nest.lane: tile.vectors}
    results = math.prod(sizes.values())
    copies = [math.prod(sizes.get(axis, 1) for axis in axes) for axes in varying]
    loads = [n for n, term in zip(copies, nest.terms, strict=True) if isinstance(term, Address)]
    operations = results + sum(
        count * term.gate.cost
        for count, term in zip(copies[:-1], nest.terms, strict=False)
        if isinstance(term, Apply)
    )
    kept = min((count for count in loads if count < results), default=0)
    spills = max(0, results + kept + 1 - processor.registers)
    cycles = max(LATENCY, operations / 2, sum(loads) / 2) + (sum(loads) + 2) / 8 + 2 * spills
    waste = math.prod(round_up(nest.lengths[a], n) / nest.lengths[a] for a, n in tile.sizes.items())
    rows = min(nest.blocking.rows, nest.blocking.length)
    waste *= round_up(rows, tile.vectors * tile.lanes) / rows
    if nest.crosses_lanes and not any(
        nest.target.strides[a] == 1 and n % 4 == 0 for a, n in tile.sizes.items()
    ):
        waste *= 1.05  # Its totals are stored one at a time.
    # Longer code takes longer to compile, so it must be clearly faster.
    return cycles / results * waste * (1 + operations / 200)
