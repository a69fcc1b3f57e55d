"""Arithmetic on the shapes and strides of views."""

from functools import lru_cache
from typing import NamedTuple

from nacc.ir.node import Shape


class Affine(NamedTuple):
    """The whole number `offset + i . strides`, as a function of an index i."""

    offset: int
    strides: Shape

    def span(self, shape: Shape) -> tuple[int, int]:
        """The least and the greatest value over all indices of `shape`."""
        reaches = [
            stride * (length - 1) for stride, length in zip(self.strides, shape, strict=True)
        ]
        return (
            self.offset + sum(reach for reach in reaches if reach < 0),
            self.offset + sum(reach for reach in reaches if reach > 0),
        )


@lru_cache(maxsize=4096)
def dense_strides(shape: Shape) -> Shape:
    """C order. An axis of length 1 has stride 0, so that equal views compare equal."""
    strides = []
    step = 1
    for length in reversed(shape):
        strides.append(step if length > 1 else 0)
        step *= length
    return tuple(reversed(strides))


@lru_cache(maxsize=4096)
def unflatten(flat: Affine, shape: Shape, target: Shape) -> tuple[Affine, ...] | None:
    """Each axis's index in `target`, for a flat position that is affine over `shape`.

    None where they are not affine, as when a reshape merges two axes.
    """
    offset, remaining = flat.offset, list(flat.strides)
    indices = []
    for length, step in zip(target, dense_strides(target), strict=True):
        if length <= 1:
            indices.append(Affine(0, (0,) * len(shape)))
            continue
        start, offset = divmod(offset, step)
        strides = [abs(stride) // step * (1 if stride > 0 else -1) for stride in remaining]
        remaining = [
            stride - step * taken for stride, taken in zip(remaining, strides, strict=True)
        ]
        index = Affine(start, tuple(strides))
        lowest, highest = index.span(shape)
        if lowest < 0 or highest >= length:
            return None
        indices.append(index)
    return tuple(indices)


def substitute(outer: Affine, indices: tuple[Affine, ...], rank: int) -> Affine:
    """`outer` at an index that is itself affine in `rank` other indices."""
    offset, strides = outer.offset, [0] * rank
    for step, index in zip(outer.strides, indices, strict=True):
        if step:
            offset += step * index.offset
            for axis, stride in enumerate(index.strides):
                strides[axis] += step * stride
    return Affine(offset, tuple(strides))


def injective(flat: Affine, shape: Shape) -> bool:
    """True only if no two indices share a position: each stride clears all the smaller ones."""
    reach = 0
    for stride, length in sorted(zip(map(abs, flat.strides), shape, strict=True)):
        if length > 1 and stride <= reach:
            return False
        reach += stride * (length - 1)
    return True
