"""Sizes the blocks, and gives every buffer a place in memory.

A buffer that is only ever walked along one axis is stored in blocks, as [block][feature][lane],
and takes just one block of scratch if it lives within a stage. Any other is stored in C order.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from nacc.backend.loops.schedule import Stage
from nacc.backend.loops.statements import Access, Base, Buffer, LoopStatement
from nacc.ir.strides import injective
from nacc.transform.algebra import Argument, LibraryCall

LINE = 8  # Doubles in a cache line.
# Multiples of three lines fit the best tiles, and odd ones spread a block over all cache sets.
BLOCK_LENGTHS = (24, 72, 120, 216, 408, 792, 1560)
FIRST_CACHE, SECOND_CACHE = 3 << 10, 32 << 10  # The doubles that a block may keep live.
# A stage has more than the usual number of chunks only if each is worth a worker's round trip.
USUAL_CHUNKS, CHUNK_WORK = 32, 150_000
LEAST_SHARED_WORK = 100_000
# A double costs this much work to move to another core, while it is in a cache of this many.
MOVING_WORK, PRIVATE_CACHE = 8, 1 << 17
MOST_CHUNKS, WORKER_CHUNK_WORK = 1024, 2_000_000


class Blocking(NamedTuple):
    """`rows` are taken `length` at a time, and a block's features lie that far apart."""

    rows: int
    length: int

    @property
    def blocks(self) -> int:
        return -(-self.rows // self.length)


class Placement(NamedTuple):
    """`blocking` is None for C order. Otherwise the buffer is seen as (outer, rows, `inner`)."""

    base: Base
    offset: int
    blocking: Blocking | None = None
    inner: int = 0
    block_stride: int = 0

    def extent(self, size: int) -> int:
        """The doubles that a buffer of `size` elements takes here."""
        if self.blocking is None:
            return size
        blocks = self.blocking.blocks if self.block_stride else 1
        return blocks * (size // self.blocking.rows) * self.blocking.length


class Partials(NamedTuple):
    """A stage's `chunks` copies of what its blocks collect: first the sums, then the maxima."""

    chunks: int
    offset: int
    sums: int
    maxima: int


def round_up(number: int, step: int = LINE) -> int:
    return -(-number // step) * step


class Layout:
    def __init__(self, stages: Sequence[Stage]) -> None:
        self.sizes = {Base.DATA: 0, Base.SHARED: LINE, Base.SCRATCH: 0}
        self.data: list[tuple[Argument, Placement]] = []
        self.partials: dict[Stage, Partials] = {}
        self._placements: dict[object, Placement] = {}
        self._walks: dict[Buffer, set[tuple[int, int] | None]] = defaultdict(set)
        self.users: dict[Buffer, set[Stage]] = defaultdict(set)
        for stage in stages:
            for statement in stage.statements:
                for access in (*statement.reads(), statement.target):
                    self._walks[access.buffer].add(_walk(statement, access))
                    self.users[access.buffer].add(stage)
        slots = {stage: self._scratch_slots(stage) for stage in stages}
        self.blockings = self._choose_blockings(slots)
        for stage in stages:
            self._place_scratch(stage, slots[stage][0])
            if self.blockings[stage.rows].blocks > 1:
                self._place_partials(stage)

    def place(self, statement: LoopStatement, access: Access) -> Placement:
        buffer = access.buffer
        if buffer.home:
            return Placement(*buffer.home)
        # Data are copied once for each way in which they are walked.
        walk = _walk(statement, access) if buffer.source else self._only_walk(buffer)
        # A vector's blocks lie as C order does, so routines on whole arrays can read those.
        if statement.call and (buffer.size, 1) in self._walks[buffer] and buffer.source:
            walk = (buffer.size, 1)
        key = (buffer, walk) if buffer.source else buffer
        if key not in self._placements:
            base = Base.DATA if buffer.source else Base.SHARED
            placement = Placement(base, self.sizes[base])
            if walk:
                blocking = self.blockings[walk[0]]
                block_stride = buffer.size // blocking.rows * blocking.length
                placement = Placement(base, placement.offset, blocking, walk[1], block_stride)
            self.sizes[base] += round_up(placement.extent(buffer.size))
            self._placements[key] = placement
            if buffer.source:
                self.data.append((buffer.source, placement))
        return self._placements[key]

    def _only_walk(self, buffer: Buffer) -> tuple[int, int] | None:
        walks = self._walks[buffer]
        return next(iter(walks)) if len(walks) == 1 else None

    def _scratch_slots(self, stage: Stage) -> tuple[dict[Buffer, int], int]:
        """The first feature of each buffer that lives within the stage, and the features in all."""
        last_uses = {
            access.buffer: statement
            for statement in stage.statements
            for access in (*statement.reads(), statement.target)
        }
        slots: dict[Buffer, int] = {}
        free: dict[int, list[int]] = defaultdict(list)
        top = 0
        for statement in stage.statements:
            buffer = statement.target.buffer
            is_local = len(self.users[buffer]) == 1 and self._only_walk(buffer)
            if is_local and not buffer.home and buffer not in slots:
                slots[buffer] = free[buffer.size].pop() if free[buffer.size] else top
                top = max(top, slots[buffer] + buffer.size // stage.rows)
            for read in dict.fromkeys(access.buffer for access in statement.reads()):
                if read in slots and last_uses[read] is statement:
                    free[read.size].append(slots[read])
        return slots, top

    def _choose_blockings(
        self, slots: dict[Stage, tuple[dict[Buffer, int], int]]
    ) -> dict[int, Blocking]:
        """Stages over the same rows use the same blocks, so that they can share blocked buffers."""
        lengths: dict[int, int] = {}
        for stage, (_, features) in slots.items():
            length = _block_length(stage, features)
            lengths[stage.rows] = min(length, lengths.get(stage.rows, length))
        return {
            rows: Blocking(rows, min(length, round_up(rows))) for rows, length in lengths.items()
        }

    def _place_scratch(self, stage: Stage, slots: dict[Buffer, int]) -> None:
        blocking = self.blockings[stage.rows]
        for buffer, slot in slots.items():
            walk = self._only_walk(buffer)
            assert walk is not None
            placement = Placement(Base.SCRATCH, slot * blocking.length, blocking, walk[1])
            self._placements[buffer] = placement
            end = placement.offset + placement.extent(buffer.size)
            self.sizes[Base.SCRATCH] = max(self.sizes[Base.SCRATCH], end)

    def _place_partials(self, stage: Stage) -> None:
        first = offset = self.sizes[Base.SHARED]
        ends = []
        for reduction in ("sum", "max"):
            for statement in stage.statements:
                if statement.collects and statement.reduction == reduction:
                    self._placements[statement.target.buffer] = Placement(Base.SHARED, offset)
                    offset += round_up(statement.target.buffer.size)
            ends.append(offset - first)
        chunks = _chunk_count(stage, self.blockings[stage.rows], ends[1])
        self.partials[stage] = Partials(chunks, first, ends[0], ends[1] - ends[0])
        self.sizes[Base.SHARED] += chunks * ends[1]


def _walk(statement: LoopStatement, access: Access) -> tuple[int, int] | None:
    alignment = statement.alignment(access, statement.lane)
    return (statement.rows, alignment.inner) if alignment else None


def _block_length(stage: Stage, scratch_features: int) -> int:
    """The longest that stays in the first cache, or a moderate one that stays in the second."""
    reads: Counter[Buffer] = Counter()
    for statement in stage.statements:
        for access in statement.reads():
            if access.buffer.source and _walk(statement, access):
                reads[access.buffer] += 1 + statement.reuses(access)
    # Data that are read once only pass through.
    kept = sum(buffer.size // stage.rows for buffer, count in reads.items() if count > 1)
    live = max(1, scratch_features + kept)
    fitting = [length for length in BLOCK_LENGTHS if length * live <= FIRST_CACHE]
    roomy = [length for length in BLOCK_LENGTHS[:3] if length * live <= SECOND_CACHE]
    longest = max(fitting + roomy, default=BLOCK_LENGTHS[0])
    if stage.rows < 2 * longest and stage.work() >= 2 * CHUNK_WORK:
        # Short rows with much work, as in an image, are halved so that threads can share them.
        return (-(-stage.rows // (2 * BLOCK_LENGTHS[0])) | 1) * BLOCK_LENGTHS[0]
    return longest


def _in_one_cache(stage: Stage) -> int:
    """How many of the doubles that it reads have just been left in one core's own cache."""
    buffers = {access.buffer for statement in stage.statements for access in statement.reads()}
    return sum(
        each.size
        for each in buffers
        if isinstance(each.node, LibraryCall)
        and each.node.parts == 1
        and each.size <= PRIVATE_CACHE
    )


def _chunk_count(stage: Stage, blocking: Blocking, collected: int) -> int:
    """A power of two. Each chunk must repay a thread's attention, and its own partial sums."""
    for statement in stage.statements:
        target = statement.target
        is_disjoint = _walk(statement, target) or statement.collects or statement.reduced
        if not is_disjoint and not injective(target.position, statement.lengths):
            return 1
    work = max(0, stage.work() - MOVING_WORK * _in_one_cache(stage))
    usual = min(USUAL_CHUNKS, max(work // CHUNK_WORK, 2 * (work >= LEAST_SHARED_WORK)))
    worthwhile = max(usual, work // WORKER_CHUNK_WORK)
    most = min(MOST_CHUNKS, blocking.blocks, worthwhile, math.isqrt(work // (100 * collected + 1)))
    return 1 << (max(1, most).bit_length() - 1)
