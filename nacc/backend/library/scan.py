"""Emits cumulative sums along the middle axis of an array, from either end."""

from nacc.backend.library.arguments import own_lines, unpack
from nacc.backend.llvm.builder import DOUBLE, Function, Register, Value, vector
from nacc.backend.llvm.routine import new_routine

# This many neighbours are summed among themselves first, so that only their total waits its turn.
_GROUP = 4


def emit_scan() -> list[Function]:
    function = new_routine("running_sums")
    terms, sums, lines, length, width, step, parts = unpack(function, 2, 5)
    with own_lines(lines, parts) as line:
        # The first row to be summed is the last in memory if the step is -1.
        first = (line * length + (length - 1).where(step < 0, 0)) * width
        source, target = terms.at(first), sums.at(first)
        with function.when(width > 1):
            _add_rows(source, target, length, width, step * width)
        for direction in (1, -1):
            with function.when(width.equals(1) & step.equals(direction)):
                _add_numbers(source, target, length, direction)
    return [function]


def _add_rows(terms: Value, sums: Value, length: Value, width: Value, stride: Value) -> None:
    function = terms.function
    with function.count(0, width) as column:
        sums.at(column).store(terms.at(column).load(DOUBLE))
    grouped = width & -_GROUP
    with function.count(1, length) as number:
        row, total = terms.at(number * stride), sums.at(number * stride)
        before = total.at(0 - stride)
        for first, stop, lanes in ((function.word(0), grouped, _GROUP), (grouped, width, 1)):
            with function.count(first, stop, lanes) as at:
                kind = vector(lanes)
                total.at(at).store(before.at(at).load(kind) + row.at(at).load(kind))


def _add_numbers(terms: Value, sums: Value, length: Value, step: int) -> None:
    function, kind = terms.function, vector(_GROUP)
    nothing = function.constant(kind, -0.0)
    carried, grouped = Register(nothing), length & -_GROUP
    last = _GROUP - 1 if step > 0 else 0
    with function.count(0, grouped, _GROUP) as number:
        at = number if step > 0 else 1 - _GROUP - number
        group = terms.at(at).load(kind)
        for distance in (step, 2 * step):
            earlier = [lane - distance for lane in range(_GROUP)]
            group += group.shuffle(nothing, [n if 0 <= n < _GROUP else _GROUP for n in earlier])
        sums.at(at).store(carried.get() + group)
        carried.set(carried.get() + group.shuffle(group, [last] * _GROUP))
    total = Register(carried.get().lane(0))
    with function.count(grouped, length) as number:
        total.set(total.get() + terms.at(number * step).load(DOUBLE))
        sums.at(number * step).store(total.get())
