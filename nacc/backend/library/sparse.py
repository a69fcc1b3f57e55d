"""Emits the product of a vector with a sparse matrix whose entries are listed row by row.

A branch at each row's end would be mispredicted. So every entry stores its row's running sum, and
the last one stands. Rows with no entry are never written, and keep the 0 that they start with.
"""

from functools import reduce
from itertools import pairwise, product

from nacc.backend.library.arguments import unpack
from nacc.backend.llvm.builder import DOUBLE, POSITION, WORD, Function, Register, Value, vector
from nacc.backend.llvm.routine import new_routine

# Each addition waits for the one before, so a part takes this many stretches of rows side by side.
_STREAMS = 2
_GROUP, _AHEAD = 8, 512  # In entries: a cache line of values, and how far ahead to fetch.


def emit_sparse_product() -> list[Function]:
    function = new_routine("sparse_product")
    dense, values, rows, columns, sums, count, parts = unpack(function, 5, 2)
    first = function.parameters[2] * _STREAMS
    ends = [
        _row_start(rows, count, (first + stream) * count // (parts * _STREAMS))
        for stream in range(_STREAMS + 1)
    ]
    # LLVM would turn a choice between numbers into a branch, and a table of masks it cannot.
    masks = function.allocate(WORD, 3)
    masks.store(function.numbers(WORD, [0, -1, 0]))
    totals = [Register(function.constant(DOUBLE, 0.0)) for _ in range(_STREAMS)]
    last_rows = [Register(function.word(-1)) for _ in range(_STREAMS)]

    def add_entry(stream: int, number: Value) -> None:
        at, total, last_row = ends[stream] + number, totals[stream], last_rows[stream]
        row, column = (each.at(at, POSITION).load_position() for each in (rows, columns))
        mask = masks.at(row.equals(last_row.get()).convert("zext", WORD)).load(vector(2, WORD))
        before = (total.get().splat(2).reinterpret(WORD) & mask).reinterpret(DOUBLE).lane(0)
        total.set(
            values.at(at).load(DOUBLE).intrinsic("fma", dense.at(column).load(DOUBLE), before)
        )
        sums.at(row).store(total.get())
        last_row.set(row)

    lengths = [stop - start for start, stop in pairwise(ends)]
    shortest = reduce(lambda left, right: left.intrinsic("smin", right), lengths)
    grouped = shortest & -_GROUP
    with function.count(0, grouped, _GROUP) as number:
        # The processor does not fetch these ahead itself, among so many scattered reads.
        for start in ends[:-1]:
            for each, element in ((values, DOUBLE), (rows, POSITION), (columns, POSITION)):
                each.at(start + number + _AHEAD, element).prefetch()
        for entry, stream in product(range(_GROUP), range(_STREAMS)):
            add_entry(stream, number + entry)
    for stream, length in enumerate(lengths):
        with function.count(grouped, length) as number:
            add_entry(stream, number)
    return [function]


def _row_start(rows: Value, count: Value, entry: Value) -> Value:
    """The first entry from this one on that begins a row, so that no two stretches share one."""
    function, position = rows.function, Register(entry)

    def continues_row() -> Value:
        at = position.get()
        here, before = (
            rows.at(z, POSITION).load(POSITION) for z in (at, at.intrinsic("smax", 1) - 1)
        )
        return (at > 0) & (at < count) & here.equals(before)

    with function.repeat(continues_row):
        position.set(position.get() + 1)
    return position.get()
