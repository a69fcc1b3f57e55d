"""How a routine of the library finds what it works on."""

from collections.abc import Iterator
from contextlib import contextmanager

from nacc.backend.llvm.builder import POINTER, Function, Value


def unpack(function: Function, arrays: int, numbers: int) -> list[Value]:
    """The addresses of the operands and the result, then the call's numbers."""
    arguments, bases, _ = function.parameters
    words = [arguments.at(at).load() for at in range(2 * arrays + numbers)]
    places = zip(words[: 2 * arrays : 2], words[1::2], strict=False)
    addresses = [bases.at(base).load(POINTER).at(offset) for base, offset in places]
    return addresses + words[2 * arrays :]


@contextmanager
def own_lines(lines: Value, parts: Value) -> Iterator[Value]:
    """A loop over the lines of this part, whose number comes in the place of the block's."""
    part = lines.function.parameters[2]
    with lines.function.count(part * lines // parts, (part + 1) * lines // parts) as line:
        yield line
