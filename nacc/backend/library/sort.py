"""Emits the stable order of each row of a matrix, as flat positions in it.

The range of the values is cut into many more cells than there are values, and two passes of a radix
sort order them by cell. The few that share a cell are then ordered by insertion, or if they are
many by finer cells. A *word* holds an element's cell above its index.
"""

from collections.abc import Callable

from nacc.backend.library.arguments import own_lines, unpack
from nacc.backend.llvm.builder import DOUBLE, POINTER, POSITION, WORD, Function, Register, Value
from nacc.backend.llvm.routine import new_routine
from nacc.transform.algebra import Order

_INDEX_BITS = 32
_INDEX = (1 << _INDEX_BITS) - 1
_SPARE_BITS = 6  # The cells outnumber the values by about this power of two.
_LONGEST_INSERTION = 24


def emit_sort() -> list[Function]:
    function = new_routine("sorting_order")
    matrix, tops, negated_bottoms, order, lines, length, parts = unpack(function, 4, 3)
    words = order.at(lines * length + function.parameters[2] * (length * 2 + Order.COUNTS))
    room = words.at(length)
    with own_lines(lines, parts) as line:
        values, positions = matrix.at(line * length), order.at(line * length, POSITION)
        top, bottom = tops.at(line).load(DOUBLE), -negated_bottoms.at(line).load(DOUBLE)
        bits = _digit_bits(length)
        scale = ((function.word(1) << bits * 2) - 1).convert("sitofp", DOUBLE) / (top - bottom)
        is_spread = (scale > 0.0) & (scale < float("inf"))

        def word(index: Value) -> Value:
            cell = ((values.at(index).load(DOUBLE) - bottom) * scale).convert("fptosi", WORD)
            return (cell << _INDEX_BITS) | index

        with function.when(is_spread):
            _sort_words(values, words, length, room, word)
        with function.when(is_spread.equals(0)):
            _sort_degenerate(values, words, length, room)
        with function.count(0, length) as at:
            position = words.at(at).load() + line * length
            positions.at(at, POSITION).store(position.convert("trunc", POSITION))
    return [function, _emit_refine()]


def _sort_degenerate(values: Value, words: Value, length: Value, room: Value) -> None:
    """For a range that is empty or not finite. A NaN takes every place, and so reaches all."""
    function = values.function
    undefined = Register(function.word(-1))
    with function.count(0, length) as index:
        words.at(index).store(index)
        value = values.at(index).load(DOUBLE)
        undefined.set(index.where(value.compare("uno", value), undefined.get()))
    with function.when(undefined.get() < 0):
        function.call("void", "refine", values, words, length, room)
    with function.when(undefined.get() >= 0), function.count(0, length) as at:
        words.at(at).store(undefined.get())


def _emit_refine() -> Function:
    """Sorts words by the bits of their values, which takes few rounds whatever their spread."""
    function = Function("refine", "void", [POINTER, POINTER, WORD, POINTER])
    values, words, length, room = function.parameters
    with function.when(length <= _LONGEST_INSERTION):
        _insert(values, words, length)
        function.leave()

    def key(at: Value) -> Value:
        """A whole number that sorts as the value does. Adding 0 makes both zeros one."""
        bits = (_value(values, words.at(at).load()) + 0.0).reinterpret(WORD)
        return (-(1 << 63) - bits).where(bits < 0, bits)

    least, greatest = (Register(key(function.word(0))) for _ in range(2))
    with function.count(1, length) as at:
        least.set(least.get().intrinsic("smin", key(at)))
        greatest.set(greatest.get().intrinsic("smax", key(at)))
    bottom, spread = least.get(), greatest.get() - least.get()
    with function.when(spread.compare("ne", 0)):
        dropped = (spread.bit_length() - _digit_bits(length) * 2).intrinsic("smax", 0)

        def word(at: Value) -> Value:
            return ((key(at) - bottom) >> dropped << _INDEX_BITS) | (words.at(at).load() & _INDEX)

        _sort_words(values, words, length, room, word)
    return function


def _digit_bits(length: Value) -> Value:
    return ((length.bit_length() + _SPARE_BITS) >> 1).intrinsic("smin", Order.DIGIT_BITS)


def _value(values: Value, word: Value) -> Value:
    return values.at(word & _INDEX).load(DOUBLE)


def _sort_words(
    values: Value, words: Value, length: Value, room: Value, word: Callable[[Value], Value]
) -> None:
    """Makes each word, and sorts them. The room holds two tables of counts and a second list."""
    function, bits = values.function, _digit_bits(length)
    radix, spare = function.word(1) << bits, room.at(Order.COUNTS)
    tables = room, room.at(radix)
    mask, high = radix - 1, bits + _INDEX_BITS

    def counter(digit: int, word: Value) -> Value:
        return tables[digit].at(word >> high if digit else (word >> _INDEX_BITS) & mask)

    with function.count(0, radix * 2) as at:
        room.at(at).store(0)
    with function.count(0, length) as at:
        words.at(at).store(made := word(at))
        for count in (counter(0, made), counter(1, made)):
            count.store(count.load() + 1)
    totals = [Register(function.word(0)) for _ in tables]
    with function.count(0, radix) as at:
        for table, total in zip(tables, totals, strict=True):
            count = table.at(at).load()
            table.at(at).store(total.get())
            total.set(total.get() + count)
    for digit, (source, target) in enumerate([(words, spare), (spare, words)]):
        with function.count(0, length) as at:
            moved = source.at(at).load()
            place = (count := counter(digit, moved)).load()
            target.at(place).store(moved)
            count.store(place + 1)
    _refine_cells(values, words, length, room)


def _refine_cells(values: Value, words: Value, length: Value, room: Value) -> None:
    function = values.function
    position = Register(function.word(1))

    def advance_while(predicate: str) -> None:
        """Moves on while the cell here compares so with the one before."""

        def holds() -> Value:
            at = position.get()
            here, before = (words.at(at - back).load() >> _INDEX_BITS for back in (0, 1))
            return (at < length) & here.compare(predicate, before)

        with function.repeat(holds):
            position.set(position.get() + 1)

    advance_while("ne")
    with function.repeat(lambda: position.get() < length):
        first = position.get() - 1
        advance_while("eq")
        stop = position.get()
        function.call("void", "refine", values, words.at(first), stop - first, room)
        # Refining has given the last of them a cell of another kind.
        position.set((stop + 1).intrinsic("smin", length))
        advance_while("ne")


def _insert(values: Value, words: Value, length: Value) -> None:
    function = values.function
    with function.count(1, length) as at:
        word, gap = words.at(at).load(), Register(at)
        value = _value(values, word)

        def is_greater_before() -> Value:
            before = words.at((gap.get() - 1).intrinsic("smax", 0)).load()
            return (gap.get() > 0) & (_value(values, before) > value)

        with function.repeat(is_greater_before):
            words.at(gap.get()).store(words.at(gap.get() - 1).load())
            gap.set(gap.get() - 1)
        words.at(gap.get()).store(word)
