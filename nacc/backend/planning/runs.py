"""Cuts a sorted table of gates into runs, each of which repeats one short pattern.

Most runs are of a single kind of gate. But in a simulation each gate waits for the one before, and
kinds alternate. There the pattern is a whole time step, whose state then stays in registers.
"""

from collections import Counter
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from nacc.backend.planning.gate_list import CODES, KINDS, LEAF, LINK, GateList
from nacc.ir.arrays import AnyArray
from nacc.ops.gates import MULTIPLY, Gate

LONGEST_PERIOD = 96
# A pattern of its own costs a compile, which only a long run repays.
FEWEST_REPEATS, FEWEST_GATES = 16, 256
# A value from more periods back would pass through too many registers.
NEAR_PERIODS = 2
_FARTHEST = NEAR_PERIODS * LONGEST_PERIOD
_COSTLIEST_RECOMPUTED = 3


class Numbers(IntEnum):
    """What a step's scales or shifts are like, from one repeat to the next."""

    ABSENT = 0
    EQUAL = 1
    VARIOUS = 2


class Operand(NamedTuple):
    """It is `distance` gates back, or moves by `stride` with each repeat, or is in the table.

    One that `is_direct` is a stretch of variables that nothing else reads. They need no slots: they
    are read from the point, and their slopes are written straight to the gradient.
    """

    distance: int = 0
    stride: int | None = None
    is_direct: bool = False


class PatternStep(NamedTuple):
    """Memory holds its value only if it `is_kept`, and part of its adjoint only if it `is_owed`."""

    gate: Gate
    operands: tuple[Operand, ...]
    scale: Numbers = Numbers.VARIOUS
    shift: Numbers = Numbers.VARIOUS
    is_kept: bool = True
    is_owed: bool = True


class Repetition(NamedTuple):
    pattern: tuple[PatternStep, ...]
    start: int
    stop: int


def runs(
    table: GateList, ranks: AnyArray, depths: AnyArray, readers: AnyArray, slopes: int
) -> list[Repetition]:
    """They cover all gates but the leaves, in order.

    The table's operands are places in itself. The gradient is by its first `slopes` leaves.
    """
    count = len(ranks)
    is_first = np.append(False, (np.diff(ranks) | np.diff(depths) | np.diff(table.ends)) != 0)
    found = _periodic_runs(table, readers, ranks < len(KINDS))
    periodic = {run.start: _with_direct(run, table, readers[:slopes] == 1) for run in found}
    for _, start, stop in periodic.values():
        is_first[start:stop] = False
        is_first[start] = is_first[stop : stop + 1] = True
    starts = np.flatnonzero(is_first).tolist()
    patterns: dict[int, tuple[PatternStep, ...]] = {
        code: (PatternStep(gate, (Operand(),) * gate.arity),) for code, gate in enumerate(KINDS)
    }
    for rank in np.unique(ranks[ranks >= len(KINDS)]).tolist():
        patterns[rank] = _pair(table, np.flatnonzero(ranks == rank))
    return [
        periodic.get(start) or Repetition(patterns[ranks[start]], start, stop)
        for start, stop in zip(starts, [*starts[1:], count], strict=False)
    ]


def _with_direct(run: Repetition, table: GateList, is_private: AnyArray) -> Repetition:
    repeats = (run.stop - run.start) // len(run.pattern)

    def marked(step: PatternStep, firsts: AnyArray) -> Iterator[Operand]:
        for operand, first in zip(step.operands, firsts, strict=False):
            is_own = operand.stride == 1 and is_private[first : first + repeats].sum() == repeats
            yield operand._replace(is_direct=bool(is_own) and step.gate.kind != "internal")

    pairs = zip(run.pattern, table.operands[run.start : run.stop], strict=False)
    return run._replace(
        pattern=tuple(step._replace(operands=(*marked(step, firsts),)) for step, firsts in pairs)
    )


def direct_stretches(listed: list[Repetition], table: GateList) -> list[tuple[int, int]]:
    """The variables that these runs read directly."""
    return [
        (first := int(table.operands[start + at, side]), first + (stop - start) // len(pattern))
        for pattern, start, stop in listed
        for at, step in enumerate(pattern)
        for side, operand in enumerate(step.operands)
        if operand.is_direct
    ]


def _pair(table: GateList, members: AnyArray) -> tuple[PatternStep, ...]:
    """The pattern of all the pairs of one kind, whose members alternate."""
    steps = []
    for places, is_outer in ((members[::2], False), (members[1::2], True)):
        gate, sources = KINDS[table.codes[places[0]]], table.operands[places]
        is_near = (sources == places[:, None] - 1).all(axis=0) & is_outer
        operands = tuple(Operand(int(near)) for near in is_near[: gate.arity])
        scales, shifts = table.affine[places].T
        affine = _numbers(scales, 1.0), _numbers(shifts, -0.0)
        steps.append(PatternStep(gate, operands, *affine, is_outer, is_outer))
    return tuple(steps)


def _periodic_runs(table: GateList, readers: AnyArray, is_single: AnyArray) -> Iterator[Repetition]:
    codes = table.codes
    distances = np.arange(len(codes))[:, None] - table.operands
    distances[(distances > _FARTHEST) | (codes[table.operands.clip(0)] == LEAF)] = 0
    columns = (codes + 1, *distances.T, table.affine[:, 0] != 1, ~table.unshifted())
    forms = np.ravel_multi_index(
        columns, (len(KINDS) + 1, _FARTHEST + 1, _FARTHEST + 1, 2, 2), "clip"
    )
    is_free = is_single & (codes != LEAF) & (codes != CODES[LINK])
    is_product = table.unshifted() & ((table.affine[:, 0] != 1) | (codes == CODES[MULTIPLY]))
    for period in range(1, min(LONGEST_PERIOD, len(codes) // FEWEST_REPEATS) + 1):
        repeats = (forms[period:] == forms[:-period]) & is_free[period:] & is_free[:-period]
        edges = np.flatnonzero(np.diff(repeats, prepend=False, append=False)).reshape(-1, 2)
        shortest = max(FEWEST_GATES, FEWEST_REPEATS * period)
        for first, end in edges[edges[:, 1] - edges[:, 0] >= shortest].tolist():
            near = distances[first : first + period]
            if not (near := np.where(near <= NEAR_PERIODS * period, near, 0)).any():
                continue
            start = first + _best_cut(near, is_product[first : first + period])
            # The last repeats are left out, so that every gate of the run has all its readers.
            stop = end - (end - start) % period - NEAR_PERIODS * period
            is_free[first:end] = False
            run = GateList(*(column[start:stop] for column in table))
            near = np.roll(near, first - start, axis=0)
            yield Repetition(tuple(_steps(run, near.tolist(), readers[start:stop])), start, stop)


def _best_cut(distances: AnyArray, is_product: AnyArray) -> int:
    """Where to begin the pattern: few values cross there, and no product is cut from its sum."""
    places = np.arange(len(distances))
    sources = places[:, None] - distances

    def cost(cut: int) -> int:
        crossing = np.unique(
            sources[distances > (places[:, None] - cut) % len(places)] % len(places)
        )
        return int(len(crossing) + 2 * is_product[crossing].sum())

    return min(places.tolist(), key=cost)


def _steps(run: GateList, distances: list[list[int]], readers: AnyArray) -> Iterator[PatternStep]:
    period = len(distances)
    kinds = [KINDS[code] for code in run.codes[:period]]
    sources = [
        at - back for at, gate in enumerate(kinds) for back in distances[at][: gate.arity] if back
    ]
    near_readers = Counter(source % period for source in sources)
    carried = {source % period for source in sources if source < 0}
    for at, gate in enumerate(kinds):
        operands, (scales, shifts) = [], run.affine[at::period].T
        for side, distance in enumerate(distances[at][: gate.arity]):
            strides = np.diff(run.operands[at::period, side])
            is_even = not distance and (strides == strides[0]).all()
            operands.append(Operand(distance, int(strides[0]) if is_even else None))
        is_owed = bool((readers[at::period] != near_readers[at]).any())
        is_kept = is_owed or at in carried or gate.cost > _COSTLIEST_RECOMPUTED
        affine = _numbers(scales, 1.0), _numbers(shifts, -0.0)
        yield PatternStep(gate, tuple(operands), *affine, is_kept, is_owed)


def _numbers(numbers: AnyArray, idle: float) -> Numbers:
    bits = numbers.view(np.int64)
    if (bits != bits[0]).any():
        return Numbers.VARIOUS
    return Numbers.ABSENT if bits[0] == np.float64(idle).view(np.int64) else Numbers.EQUAL
