"""Cuts a sorted table of gates into runs, each of which repeats one short pattern.

Most runs are of a single kind of gate. But in a simulation each gate waits for the one before, and
kinds alternate. There the pattern is a whole time step, whose state then stays in registers.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nacc.backend.planning.gate_list import CODES, KINDS, LEAF, LINK, GateList
from nacc.ir.arrays import AnyArray
from nacc.ops.gates import Gate

LONGEST_PERIOD = 96
# A pattern of its own costs a compile, which only a long run repays.
FEWEST_REPEATS, FEWEST_GATES = 16, 256
_FARTHEST = 2 * LONGEST_PERIOD


class Step(NamedTuple):
    """`distances` say how many gates back each operand is, or 0 if the table must be asked."""

    gate: Gate
    distances: tuple[int, int] = (0, 0)
    is_scaled: bool = True
    is_shifted: bool = True


class Run(NamedTuple):
    pattern: tuple[Step, ...]
    start: int
    stop: int


def runs(table: GateList, depths: AnyArray) -> list[Run]:
    """They cover all gates but the leaves, in order. The table's operands are places in itself."""
    codes, count = table.codes, len(table.codes)
    is_first = np.append(False, (np.diff(codes) | np.diff(depths) | np.diff(table.ends)) != 0)
    periodic = {run.start: run for run in _periodic_runs(table)}
    for _, start, stop in periodic.values():
        is_first[start:stop] = False
        is_first[start] = is_first[stop : stop + 1] = True
    starts = np.flatnonzero(is_first).tolist()
    plain = [(Step(gate),) for gate in KINDS]
    return [
        periodic.get(start) or Run(plain[codes[start]], start, stop)
        for start, stop in zip(starts, [*starts[1:], count], strict=False)
    ]


def _periodic_runs(table: GateList) -> Iterator[Run]:
    codes = table.codes
    distances = np.arange(len(codes))[:, None] - table.operands
    distances[(distances > _FARTHEST) | (codes[table.operands.clip(0)] == LEAF)] = 0
    columns = (codes + 1, *distances.T, table.affine[:, 0] != 1, ~table.unshifted())
    forms = np.ravel_multi_index(
        columns, (len(KINDS) + 1, _FARTHEST + 1, _FARTHEST + 1, 2, 2), "clip"
    )
    is_free = (codes != LEAF) & (codes != CODES[LINK])
    for period in range(1, min(LONGEST_PERIOD, len(codes) // FEWEST_REPEATS) + 1):
        repeats = (forms[period:] == forms[:-period]) & is_free[period:] & is_free[:-period]
        edges = np.flatnonzero(np.diff(repeats, prepend=False, append=False)).reshape(-1, 2)
        shortest = max(FEWEST_GATES, FEWEST_REPEATS * period)
        for start, end in edges[edges[:, 1] - edges[:, 0] >= shortest].tolist():
            stop = end - (end - start) % period
            first = slice(start, start + period)
            # A value from further back would pass through too many registers.
            near = np.where(distances[first] <= 2 * period, distances[first], 0)
            if near.any():
                is_free[start:stop] = False
                facts = (codes[first], near, columns[-2][first], columns[-1][first])
                steps = zip(*(each.tolist() for each in facts), strict=True)
                pattern = (Step(KINDS[code], (*back,), *affine) for code, back, *affine in steps)
                yield Run(tuple(pattern), start, stop)
