"""Finds a read of an array that NumPy would have changed in place, where tracing made a new one."""

from collections.abc import Sequence

from nacc.errors import NaccError
from nacc.frontend import functions
from nacc.frontend.expression import Expression, Overwrite, index
from nacc.ir.node import View
from nacc.program.replay import history

_SHARING = (index, functions.reshape, functions.transpose)


def check_overwrites(roots: Sequence[Expression], overwrites: Sequence[Overwrite]) -> None:
    """Raises if a value under the roots reads an array, or a view of it, after its change."""
    first: dict[int, Overwrite] = {}
    for overwrite in overwrites:
        first.setdefault(id(_owner(overwrite.old)), overwrite)
    for step in history(roots, lambda _: False) if first else ():
        for read in step.recipe.arguments if step.recipe else ():
            for array in read if isinstance(read, list | tuple) else [read]:
                found = first.get(id(_owner(array))) if isinstance(array, Expression) else None
                if found and step.node.serial > found.new.node.serial:
                    raise NaccError(
                        "an array is changed in place, and then read by another name or a slice",
                        "Write `a = a + b` for `a += b`, and use the new value where you mean it.",
                    )


def _owner(array: Expression) -> Expression:
    """The array whose memory this one would share in NumPy, where a single number shares none."""
    while array.shape and array.recipe and array.recipe.function in _SHARING:
        source = array.recipe.arguments[0]
        viewed = source.node.operands[0] if isinstance(source.node, View) else source.node
        is_view = isinstance(array.node, View) and array.node.operands[0] in (source.node, viewed)
        if not (is_view or array.node in (source.node, viewed)):
            break
        array = source
    return array
