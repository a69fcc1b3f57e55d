"""NumPy's indexing rules, as a view followed by at most one gather."""

import math
from collections.abc import Sequence
from types import EllipsisType
from typing import NamedTuple

import numpy as np

from nacc.errors import NaccError
from nacc.ir import build
from nacc.ir.node import Node, Nonzero, View
from nacc.ir.strides import dense_strides
from nacc.ops import gates
from nacc.streaming.blockwise import gather


class Mask(NamedTuple):
    node: Node


Key = int | slice | None | EllipsisType | Node | Mask


def index(node: Node, keys: Sequence[Key]) -> Node:
    if len(keys) == 1 == len(node.shape) and node.varies and not isinstance(node, View):
        # x[i] is most of a scalar circuit's text, so it skips the general walk.
        key = keys[0]
        if isinstance(key, int):
            return View(node, (), _position(key, node.shape[0]), ())
    picking = [at for at, key in enumerate(keys) if isinstance(key, int | Node | Mask)]
    shape: list[int] = []
    strides: list[int] = []
    picks: list[tuple[range, Node]] = []
    offset = 0
    axes = iter(zip(node.shape, dense_strides(node.shape), strict=True))
    for key in _without_ellipsis(keys, node):
        taken = [next(axes) for _ in range(_axes_taken(key))]
        if key is None:
            taken = [(1, 0)]
        elif isinstance(key, int):
            length, stride = taken.pop()
            offset += _position(key, length) * stride
        elif isinstance(key, slice):
            length, stride = taken[0]
            if key.step == 0:
                raise NaccError("a slice's step cannot be 0")
            chosen = range(length)[key]
            offset += chosen.start * stride
            taken = [(len(chosen), chosen.step * stride)]
        else:
            flat = _flat_positions(key, tuple(length for length, _ in taken))
            picks.append((range(len(shape), len(shape) + len(taken)), flat))
        shape += [length for length, _ in taken]
        strides += [stride for _, stride in taken]
    sliced = build.view(node, tuple(shape), offset, tuple(strides))
    if not picks:
        return sliced
    return _pick(sliced, picks, in_place=picking[-1] - picking[0] == len(picking) - 1)


def _axes_taken(key: Key) -> int:
    if isinstance(key, Mask):
        return len(key.node.shape)
    return 0 if key is None or key is Ellipsis else 1


def _without_ellipsis(keys: Sequence[Key], node: Node) -> list[int | slice | Node | Mask | None]:
    missing = len(node.shape) - sum(map(_axes_taken, keys))
    ellipses = [at for at, key in enumerate(keys) if key is Ellipsis]
    if missing < 0 or len(ellipses) > 1:
        raise NaccError(
            f"too many indices for an array of shape {node.shape}",
            "Give at most one for each axis.",
        )
    at = ellipses[0] if ellipses else len(keys)
    written = [key for key in keys if not isinstance(key, EllipsisType)]
    return [*written[:at], *[slice(None)] * missing, *written[at:]]


def _position(number: int, length: int) -> int:
    if not -length <= number < length:
        raise NaccError(
            f"index {number} is outside an axis of length {length}",
            f"Indices run from 0 to {length - 1}.",
        )
    return number % length


def _flat_positions(key: Node | Mask, lengths: tuple[int, ...]) -> Node:
    if isinstance(key, Node):
        return build.positions(key, lengths[0], wrap=True)
    if key.node.varies:
        raise NaccError(
            "a mask in an index cannot depend on a variable", "Write where(mask, z, 0) for z[mask]."
        )
    if key.node.shape != lengths:
        raise NaccError(f"a mask of shape {key.node.shape} does not fit axes of lengths {lengths}")
    count = int(np.count_nonzero(gather([key.node])[0]))
    return build.finish(Nonzero(key.node, count))


def _pick(node: Node, picks: list[tuple[range, Node]], *, in_place: bool) -> Node:
    """Gathers on the picked axes. NumPy leaves the new axes in place only if the keys adjoin."""
    picked = [axis for axes, _ in picks for axis in axes]
    others = [axis for axis in range(len(node.shape)) if axis not in picked]
    flat = picks[0][1]
    for axes, positions in picks[1:]:
        length = build.constant(float(math.prod(node.shape[axis] for axis in axes)))
        flat = build.apply(gates.ADD, build.apply(gates.MULTIPLY, flat, length), positions)
    rows = math.prod(node.shape[axis] for axis in picked)
    table = build.reshape(
        build.transpose(node, picked + others), (rows, *(node.shape[axis] for axis in others))
    )
    gathered = build.gather(table, flat)
    before = sum(axis < picks[0][0].start for axis in others) if in_place else 0
    new, rank = len(flat.shape), len(gathered.shape)
    return build.transpose(
        gathered, [*range(new, new + before), *range(new), *range(new + before, rank)]
    )
