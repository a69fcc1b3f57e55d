"""Chooses each statement's lane axis, and groups statements into stages that run block by block.

Every choice here depends on shapes alone, never on the processor or the threads, since these
choices fix the order of the sums.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from nacc.backend.loops.statements import Access, Base, Buffer, LoopStatement, Within
from nacc.ir.strides import Affine, dense_strides

SHORTEST_LANE_AXIS = 4


@dataclass(eq=False)
class Stage:
    """Statements over the same `rows`, where a block needs nothing from another block."""

    rows: int
    statements: list[LoopStatement] = field(default_factory=list)

    def work(self) -> int:
        return sum(statement.work() for statement in self.statements)


def schedule(statements: Sequence[LoopStatement]) -> list[Stage]:
    staged: list[LoopStatement] = []
    copies: dict[object, Buffer] = {}
    for statement in statements:
        _flatten(statement)
        statement.lane = _choose_lane(statement)
        staged += _copy_strided_operands(statement, copies)
        staged.append(statement)
    return _group(staged)


def _is_callers(buffer: Buffer) -> bool:
    """Whether its layout is not ours to choose."""
    return buffer.home is not None and buffer.home[0] in (Base.POINT, Base.OUT)


def _written_like(
    buffer: Buffer, statement: LoopStatement, access: Access, axis: int | None
) -> bool:
    """Whether `axis` walks the buffer along the lanes of the statement that first wrote it."""
    writer = buffer.writers[0]
    if writer is statement or writer.collects or axis is None:
        return False
    ours, theirs = statement.alignment(access, axis), writer.alignment(writer.target, writer.lane)
    same_rows = writer.rows == statement.lengths[axis]
    return bool(ours and theirs and same_rows and ours.inner == theirs.inner)


def _flatten(statement: LoopStatement) -> None:
    """Elementwise work on variables is one long loop, whatever their shape."""
    lengths, dense = statement.lengths, dense_strides(statement.lengths)
    accesses = [*statement.reads(), statement.target]
    moving = [access for access in accesses if access.rows or any(access.position.strides)]
    if (
        len(lengths) < 2
        or len(statement.reduced) not in (0, len(lengths))
        or any(isinstance(term, Within) for term in statement.terms)
        or any(access.rows or access.position.strides != dense for access in moving)
        or not any(_is_callers(access.buffer) for access in moving)
        or any(_written_like(a.buffer, statement, a, 0) for a in moving if a.buffer.writers)
    ):
        return

    def flat(access: Access) -> Access:
        offset, strides = access.position
        return access._replace(position=Affine(offset, (int(any(strides)),)))

    statement.lengths, statement.reduced = (math.prod(lengths),), statement.reduced[:1]
    statement.terms = [flat(term) if isinstance(term, Access) else term for term in statement.terms]
    statement.target = flat(statement.target)


def _choose_lane(statement: LoopStatement) -> int | None:
    """The longest axis, with a preference for staying in a stage and for contiguous memory."""
    accesses = [*statement.reads(), statement.target]

    def merit(axis: int) -> tuple[float, int]:
        merit = float(statement.lengths[axis])
        if any(_written_like(a.buffer, statement, a, axis) for a in accesses if a.buffer.writers):
            merit *= 4
        elif axis in statement.reduced:
            merit /= 16
        if any(
            _is_callers(access.buffer)
            and access.position.strides[axis] not in (0, 1)
            and not statement.reuses(access)
            for access in accesses
        ):
            merit /= 24
        return merit, axis

    axes = [axis for axis, length in enumerate(statement.lengths) if length >= SHORTEST_LANE_AXIS]
    return max(axes, key=merit, default=None)


def _copy_strided_operands(
    statement: LoopStatement, copies: dict[object, Buffer]
) -> list[LoopStatement]:
    """Gives a contraction a contiguous copy of an operand that its lanes would stride through."""
    lane, added = statement.lane, []
    for number, term in enumerate(statement.terms):
        if lane is None or not isinstance(term, Access) or term.rows or not statement.reuses(term):
            continue
        buffer, (offset, strides) = term.buffer, term.position
        ours_to_lay_out = (
            _written_like(buffer, statement, term, lane)
            if buffer.writers
            else not buffer.home and statement.alignment(term, lane)
        )
        if strides[lane] in (0, 1) or term.window or ours_to_lay_out:
            continue
        axes = [axis for axis, stride in enumerate(strides) if stride and axis != lane] + [lane]
        lengths = tuple(statement.lengths[axis] for axis in axes)
        read = Access(buffer, Affine(offset, tuple(strides[axis] for axis in axes)))
        if (read, lengths) not in copies:
            copy = copies[read, lengths] = Buffer(math.prod(lengths))
            target = Access(copy, Affine(0, dense_strides(lengths)))
            copy.writers.append(LoopStatement(lengths, target, terms=[read], lane=len(axes) - 1))
            added += copy.writers
        steps = dict(zip(axes, dense_strides(lengths), strict=True))
        position = Affine(0, tuple(steps.get(axis, 0) for axis in range(len(strides))))
        statement.terms[number] = Access(copies[read, lengths], position)
    return added


def _group(statements: Sequence[LoopStatement]) -> list[Stage]:
    """Short stages go first, so that a long one finds all it needs ready and is not cut in two."""
    waiting, followers = _dependencies(statements)
    order = {statement: number for number, statement in enumerate(statements)}
    ready: dict[int, list[int]] = defaultdict(list)
    for statement in statements:
        if not waiting[statement]:
            ready[statement.rows].append(order[statement])
    stages = []
    while ready:
        stage = Stage(min(ready))
        queue = sorted(ready.pop(stage.rows))
        barred: set[LoopStatement] = set()
        while queue:
            statement = statements[heapq.heappop(queue)]
            stage.statements.append(statement)
            for follower, may_join in followers[statement]:
                waiting[follower] -= 1
                if not may_join:
                    barred.add(follower)
                if not waiting[follower]:
                    later = follower in barred
                    heapq.heappush(ready[follower.rows] if later else queue, order[follower])
        stages.append(stage)
    return stages


def _dependencies(
    statements: Sequence[LoopStatement],
) -> tuple[dict[LoopStatement, int], dict[LoopStatement, list[tuple[LoopStatement, bool]]]]:
    """How many writes each statement waits for, and who waits for it and could share its stage."""
    waiting = dict.fromkeys(statements, 0)
    followers: dict[LoopStatement, list[tuple[LoopStatement, bool]]] = defaultdict(list)
    last_writers: dict[Buffer, LoopStatement] = {}
    for statement in statements:
        for access in (*statement.reads(), statement.target):
            if writer := last_writers.get(access.buffer):
                waiting[statement] += 1
                followers[writer].append((statement, may_join(writer, statement, access)))
        last_writers[statement.target.buffer] = statement
    return waiting, followers


def may_join(writer: LoopStatement, statement: LoopStatement, access: Access) -> bool:
    """Whether each block of `statement` reads only what the same block of `writer` wrote."""
    if writer.rows != statement.rows or writer.collects:
        return False
    ours = statement.alignment(access, statement.lane)
    theirs = writer.alignment(writer.target, writer.lane)
    return writer.lane is None or bool(ours and theirs and ours.inner == theirs.inner)
