"""Operators that move elements, and those that make constants and shapes."""

import itertools
import math
from typing import Any

import numpy as np

from nacc.errors import NaccError
from nacc.frontend import functions, layers
from nacc.frontend.expression import Expression
from nacc.frontend.numpy_extras import along
from nacc.ir import build
from nacc.ir.node import Shape
from nacc.onnx_import.call import Call, Operator, constant_tensor


def _expanded(z: Expression, shape: Shape) -> Expression:
    if min(shape, default=0) < 0:
        raise NaccError(f"the shape {shape} has a negative length")
    return Expression(build.broadcast(z.node, build.common_shape(z.shape, shape)))


def _literal(call: Call, value: Any) -> Expression:
    node, _, call.dtype = constant_tensor(np.asarray(value))
    return Expression(node)


def _constant(call: Call) -> Expression:
    names = ("value", "value_float", "value_floats", "value_int", "value_ints")
    given = [
        np.asarray(call.attribute(name), np.float32 if "float" in name else None)
        for name in names
        if name in call.attributes
    ]
    if len(given) != 1:
        raise NaccError(f"it must hold one dense value, not {sorted(call.attributes)}")
    return _literal(call, given[0])


def _constant_of_shape(call: Call) -> Expression:
    fill = functions.reshape(_literal(call, call.attribute("value", np.float32(0))), ())
    return _expanded(fill, call.integers("shape", 0))


def _shape(call: Call) -> Expression:
    lengths = call[0].shape[call.attribute("start") : call.attribute("end")]
    return _literal(call, np.array(lengths, np.int64))


def _range(call: Call) -> Expression:
    start, stop, step = map(call.scalar, range(3))
    call.asked.add("stash_type")
    if step and math.isfinite(count := (stop - start) / step):
        call.store.reserve(max(0, math.ceil(count)))
    return functions.arange(start, stop, step)


def _dropout(call: Call) -> Expression:
    call.asked.update(("ratio", "seed"))
    if call.has(2) and call.scalar(2):
        raise NaccError("training mode is random", "Call model.eval() before exporting.")
    return call[0]


def _flatten(call: Call) -> Expression:
    z, axis = call[0], call.attribute("axis", 1)
    if abs(axis) > z.ndim:
        raise NaccError(f"there is no axis {axis} in an array of {z.ndim} axes")
    return z.reshape(math.prod(z.shape[:axis]), math.prod(z.shape[axis:]))


def _reshape(call: Call) -> Expression:
    z, shape = call[0], call.integers("shape", 1)
    if not call.attribute("allowzero", 0):
        shape = tuple(
            z.shape[axis] if length == 0 and axis < z.ndim else length
            for axis, length in enumerate(shape)
        )
    return Expression(build.reshape(z.node, shape))


def _squeeze(call: Call) -> Expression:
    z = call[0]
    axes = call.axes(1, z.ndim, tuple(axis for axis in range(z.ndim) if z.shape[axis] == 1))
    if any(z.shape[axis] != 1 for axis in axes):
        raise NaccError(f"the axes {axes} of shape {z.shape} do not all have length 1")
    return z.reshape([length for axis, length in enumerate(z.shape) if axis not in axes])


def _unsqueeze(call: Call) -> Expression:
    z = call[0]
    rank = z.ndim + len(call.integers("axes", 1))
    axes, lengths = call.axes(1, rank), iter(z.shape)
    return z.reshape([1 if axis in axes else next(lengths) for axis in range(rank)])


def _slice(call: Call) -> Expression:
    z, starts, ends = call[0], call.integers("starts", 1), call.integers("ends", 2)
    axes = call.axes(3, z.ndim, tuple(range(len(starts))))
    steps = call.integers("steps", 4, (1,) * len(starts))
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise NaccError("its starts, ends, axes and steps differ in number")
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Unlike Python, ONNX moves a start before the first element onto it, whatever the step.
        z = along(z, axis, slice(max(start, -z.shape[axis]), end, step))
    return z


def _split(call: Call) -> list[Expression]:
    z, axis = call[0], call.axis(0, call[0].ndim)
    length, count = z.shape[axis], call.choice("num_outputs", call.output_count)
    share = -(-length // count)
    sizes = call.integers("split", 1, (*[share] * (count - 1), length - share * (count - 1)))
    if len(sizes) != count or sum(sizes) != length or min(sizes) < 0:
        raise NaccError(f"a length of {length} does not split into {count} parts as {sizes}")
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [along(z, axis, slice(*ends)) for ends in edges]


def _gather(call: Call) -> Expression:
    return along(call[0], call.axis(0, call[0].ndim), call.fixed(1))


def _tile(call: Call) -> Expression:
    z, repeats = call[0], call.integers("repeats", 1)
    if len(repeats) != z.ndim:
        raise NaccError(f"the repeats {repeats} do not fit the shape {z.shape}")
    for axis, count in enumerate(repeats):
        before, length, after = z.shape[:axis], z.shape[axis], z.shape[axis + 1 :]
        copies = _expanded(z.reshape(*before, 1, length, *after), (*before, count, length, *after))
        z = copies.reshape(*before, count * length, *after)
    return z


def _pad(call: Call) -> Expression:
    z, pads = call[0], call.integers("pads", 1)
    axes = call.axes(3, z.ndim, tuple(range(z.ndim)))
    mode = call.choice("mode", "constant", "reflect", "edge", "wrap")
    fill = call.scalar(2) if call.has(2) else call.attribute("value", 0.0)
    if len(pads) != 2 * len(axes):
        raise NaccError(f"the pads {pads} do not fit {len(axes)} axes")
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        first, last = max(-before, 0), z.shape[axis] - max(-after, 0)
        margin = (max(before, 0), max(after, 0))
        if (last + sum(margin) < first) if mode == "constant" else (last <= first):
            raise NaccError(f"the pads {pads} remove more than there is of the shape {z.shape}")
        if mode == "constant" or not any(margin):
            padded = layers.pad(z.node, [margin, *[(0, 0)] * (z.ndim - axis - 1)], fill)
            z = along(Expression(padded), axis, slice(first, last + sum(margin)))
        else:
            call.store.reserve(last - first + sum(margin))
            z = along(z, axis, np.pad(np.arange(first, last), margin, mode))
    return z


OPERATORS: dict[str, Operator] = {
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "Shape": _shape,
    "Size": lambda call: _literal(call, call[0].size),
    "Range": _range,
    "Identity": lambda call: call[0],
    "Dropout": _dropout,
    "Flatten": _flatten,
    "Reshape": _reshape,
    "Transpose": lambda call: functions.transpose(call[0], call.integers("perm") or None),
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Concat": lambda call: functions.concat(call.inputs(), call.axis(0, call[0].ndim)),
    "Slice": _slice,
    "Split": _split,
    "Gather": _gather,
    "Expand": lambda call: _expanded(call[0], call.integers("shape", 1)),
    "Tile": _tile,
    "Pad": _pad,
}
