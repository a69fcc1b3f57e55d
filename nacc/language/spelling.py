"""Pieces of .nac text, with just the parentheses that they need."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from nacc.ir.node import Array, Shape
from nacc.ir.strides import Affine, dense_strides, unflatten

_COMPARISON, _SUM, _PRODUCT, _SIGNED, _POWER, _PRIMARY = range(6)
_BINDINGS = {
    **dict.fromkeys(("+", "-"), _SUM),
    **dict.fromkeys(("*", "/", "//", "%", "@"), _PRODUCT),
    "**": _POWER,
}


class Text(NamedTuple):
    """`binding` is how tightly its outermost operator binds."""

    words: str
    binding: int = _PRIMARY

    def __str__(self) -> str:
        return self.words

    def within(self, binding: int) -> str:
        return self.words if self.binding >= binding else f"({self.words})"


def call(name: str, *arguments: object) -> Text:
    return Text(f"{name}({', '.join(map(str, arguments))})")


def infix(left: Text, symbol: str, right: Text) -> Text:
    binding = _BINDINGS.get(symbol, _COMPARISON)
    first = left.within(binding + (binding in (_COMPARISON, _POWER)))
    return Text(f"{first} {symbol} {right.within(binding + 1)}", binding)


def negated(text: Text) -> Text:
    return Text(f"-{text.within(_POWER)}", _SIGNED)


def subscript(array: Text, *keys: object) -> Text:
    return Text(f"{array.within(_PRIMARY)}[{', '.join(map(str, keys))}]")


def literal(array: Array) -> Text:
    """Every digit that is needed to read the same bits back."""
    if array.size == 0:
        return call("zeros", array.shape)
    words = _nested(array.tolist())
    return Text(words, _SIGNED if words.startswith("-") else _PRIMARY)


def _nested(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_nested, value))}]"
    return repr(value).removesuffix(".0")


def reshaped(text: Text, source: Shape, shape: Shape) -> Text:
    return text if source == shape else call("reshape", text, shape)


def transposed(text: Text, order: Sequence[int]) -> Text:
    if list(order) == sorted(order):
        return text
    if len(order) == 2:
        return Text(f"{text.within(_PRIMARY)}.T")
    return call("transpose", text, tuple(order))


def view(text: Text, source: Shape, shape: Shape, offset: int, strides: Shape) -> Text:
    """A view of `text`: a reshape or slices if they can say it, and else a table of positions."""
    if math.prod(shape) == math.prod(source) and (offset, strides) == (0, dense_strides(shape)):
        return reshaped(text, source, shape)
    indices = unflatten(Affine(offset, strides), shape, source) or ()
    followed = [[at for at, step in enumerate(index.strides) if step] for index in indices]
    axes = [axis for each in followed for axis in each]
    long_axes = [axis for axis, length in enumerate(shape) if length > 1]
    if not indices or sorted(axes) != long_axes or max(map(len, followed)) > 1:
        return subscript(
            reshaped(text, source, (math.prod(source),)), _table(shape, offset, strides)
        )
    keys = [
        _slice(index.offset, index.strides[own[0]], shape[own[0]], length) if own else index.offset
        for index, own, length in zip(indices, followed, source, strict=True)
    ]
    while keys and keys[-1] == ":":
        keys.pop()
    moved = transposed(subscript(text, *keys) if keys else text, list(map(axes.index, long_axes)))
    return reshaped(moved, tuple(shape[axis] for axis in long_axes), shape)


def _slice(start: int, step: int, count: int, length: int) -> str:
    stop = start + step * count
    begins_at_end = start == (0 if step > 0 else length - 1)
    words = f"{'' if begins_at_end else start}:{stop if 0 <= stop < length else ''}"
    return words if step == 1 else f"{words}:{step}"


def _table(shape: Shape, offset: int, strides: Shape) -> str:
    terms = [str(offset)]
    for axis, (length, stride) in enumerate(zip(shape, strides, strict=True)):
        later = ", None" * (len(shape) - axis - 1)
        if length > 1 or axis == 0:
            terms.append(f"{stride} * arange({length}){f'[:{later}]' * bool(later)}")
    return " + ".join(terms)
