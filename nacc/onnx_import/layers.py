"""Dense layers, convolution, pooling and normalization."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nacc.errors import NaccError
from nacc.frontend import functions, layers
from nacc.frontend.activations import scaled
from nacc.frontend.expression import Expression
from nacc.frontend.numpy_extras import along
from nacc.ir import build
from nacc.ir.node import Node, Shape
from nacc.onnx_import.call import SUPPORTED, Call, Operator

# Each window that hangs over an edge has nodes of its own.
POOL_OVERHANG = 1 << 10
_EPSILON = float(np.float32(1e-5))


class WindowAxis(NamedTuple):
    """How a window moves along one axis of `length`, padded `before` and `after`."""

    length: int
    size: int
    stride: int
    dilation: int
    before: int = 0
    after: int = 0

    @property
    def extent(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def positions(self, *, ceil: bool) -> int:
        room = self.before + self.length + self.after - self.extent
        count = (room + ceil * (self.stride - 1)) // self.stride + 1
        # A last window that would start in the padding is dropped.
        return count - (ceil and (count - 1) * self.stride >= self.before + self.length)

    def taps(self, position: int, first: int, last: int) -> range:
        """The elements in [first, last) that the window at `position` reads."""
        start = position * self.stride - self.before
        skipped = max(0, -((start - first) // self.dilation))
        return range(start + skipped * self.dilation, min(start + self.extent, last), self.dilation)


def _sweeps(call: Call, size: Shape) -> list[WindowAxis]:
    lengths, rank = call[0].shape[2:], len(size)
    strides = call.integers("strides", default=(1,) * rank)
    dilations = call.integers("dilations", default=(1,) * rank)
    pads = call.integers("pads", default=(0,) * 2 * rank)
    automatic = call.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    if not 1 <= rank == len(lengths) == len(strides) == len(dilations) == len(pads) / 2 <= 3:
        raise NaccError(
            f"a window of {size}, or its strides or pads, does not fit the shape {call[0].shape}",
            "The input has a batch axis, a channel axis, and one to three more.",
        )
    if min(size + strides + dilations) < 1 or min(pads) < 0:
        raise NaccError("its window, strides and dilations must be positive, and its pads not less")
    if automatic != "NOTSET" and any(pads):
        raise NaccError("it has both pads and auto_pad")
    sweeps = list(
        map(WindowAxis, lengths, size, strides, dilations, pads[:rank], pads[rank:], strict=True)
    )
    return [_same(sweep, automatic) for sweep in sweeps] if "SAME" in automatic else sweeps


def _same(sweep: WindowAxis, automatic: str) -> WindowAxis:
    total = max(0, (sweep.length - 1) // sweep.stride * sweep.stride + sweep.extent - sweep.length)
    before = (total + (automatic == "SAME_LOWER")) // 2
    return sweep._replace(before=before, after=total - before)


def _by_channel(call: Call, position: int, like: Expression) -> Expression:
    values = call[position]
    if like.ndim < 2 or values.shape != like.shape[1:2]:
        raise NaccError(
            f"its input {position} of shape {values.shape} does not hold one number "
            f"for each channel of the shape {like.shape}"
        )
    return Expression(values.reshape(-1, *[1] * (like.ndim - 2)).node, new_axis=True)


def _gemm(call: Call) -> Expression:
    left, right = call[0], call[1].T if call.attribute("transB", 0) else call[1]
    if not left.ndim or right.ndim != 2:
        raise NaccError(f"it cannot multiply the shapes {left.shape} and {right.shape}")
    if call.attribute("transA", 0) and left.ndim > 1:
        left = functions.transpose(left, (*range(left.ndim - 2), -1, -2))
    product = scaled(functions.matmul(left, right), call.attribute("alpha", 1.0))
    beta = call.attribute("beta", 1.0)
    if not call.has(2) or beta == 0:
        return product
    offset = build.broadcast(scaled(call[2], beta).node, product.shape)
    return functions.add(product, Expression(offset))


def _convolution(call: Call) -> Expression:
    images, filters, groups = call[0].node, call[1].node, call.attribute("group", 1)
    size = filters.shape[2:]
    sweeps = _sweeps(call, size)
    if (
        groups < 1
        or filters.shape[0] % groups
        or images.shape[1] != groups * filters.shape[1]
        or call.integers("kernel_shape", default=size) != size
    ):
        raise NaccError(
            f"filters of shape {filters.shape} in {groups} group(s) do not fit its kernel_shape "
            f"or images of shape {images.shape}"
        )
    return _correlation(call, images, filters, groups, sweeps)


def _correlation(
    call: Call, images: Node, filters: Node, groups: int, sweeps: list[WindowAxis]
) -> Expression:
    batch, outputs, size = images.shape[0], filters.shape[0], filters.shape[2:]
    if groups > 1:
        images = build.reshape(images, (batch, groups, filters.shape[1], *images.shape[2:]))
        filters = build.reshape(filters, (groups, outputs // groups, *filters.shape[1:]))
    patches = _windows(layers.pad(images, [(each.before, each.after) for each in sweeps]), sweeps)
    group, places, taps = "g" * (groups > 1), "zyx"[-len(size) :], "hij"[-len(size) :]
    subscripts = f"n{group}c{places}{taps},{group}oc{taps}->n{group}o{places}"
    product = build.contract(patches, filters, subscripts)
    result = Expression(build.reshape(product, (batch, outputs, *product.shape[-len(size) :])))
    return functions.add(result, _by_channel(call, 2, result)) if call.has(2) else result


def _transposed_convolution(call: Call) -> Expression:
    """A convolution, by the flipped filters, of the images with zeros between their pixels."""
    images, filters, groups = call[0], call[1], call.attribute("group", 1)
    size, channels = filters.shape[2:], filters.shape[0]
    sweeps = _sweeps(call, size)
    extras = call.integers("output_padding", default=(0,) * len(size))
    lengths = call.integers("output_shape")[-len(size) :]
    if (
        groups < 1
        or channels % groups
        or images.shape[1] != channels
        or call.integers("kernel_shape", default=size) != size
        or len(extras) != len(size)
        or len(lengths) not in (0, len(size))
    ):
        raise NaccError(
            f"filters of shape {filters.shape} in {groups} group(s) do not fit its attributes "
            f"or images of shape {images.shape}"
        )
    automatic = call.attribute("auto_pad", "NOTSET")
    for at, sweep in enumerate(sweeps):
        full = (sweep.length - 1) * sweep.stride + sweep.extent + extras[at]
        before, length = sweep.before, full - sweep.before - sweep.after
        if lengths or "SAME" in automatic:
            length = lengths[at] if lengths else sweep.length * sweep.stride
            before = max(full - length + (automatic != "SAME_UPPER"), 0) // 2
        if length < 1:
            raise NaccError("its padding leaves no output")
        call.store.reserve(length + sweep.extent)
        places, rests = np.divmod(np.arange(1 - sweep.extent, length) + before, sweep.stride)
        # Place 0 is the zero that goes in front.
        is_pixel = (rests == 0) & (places >= 0) & (places < sweep.length)
        margins = [(1, 0)] + [(0, 0)] * (len(size) - at - 1)
        images = along(
            Expression(layers.pad(images.node, margins)), at + 2, (places + 1) * is_pixel
        )
        sweeps[at] = WindowAxis(len(places), sweep.size, 1, sweep.dilation)
    grouped = filters.reshape(groups, channels // groups, filters.shape[1], -1)[..., ::-1]
    flipped = functions.transpose(grouped, (0, 2, 1, 3)).reshape(-1, channels // groups, *size)
    return _correlation(call, images.node, flipped.node, groups, sweeps)


def _windows(node: Node, sweeps: list[WindowAxis]) -> Node:
    _, size, strides, dilations, _, _ = zip(*sweeps, strict=True)
    return layers.windows(node, size, strides, dilations)


def _pool(call: Call, *, average: bool) -> Expression:
    """Padding is never made: a window that hangs over an edge reads fewer elements."""
    z, sweeps = call[0], _sweeps(call, call.integers("kernel_shape"))
    # The order of storage concerns only the indices of the maxima, which are refused.
    call.asked.add("storage_order")
    ceil = bool(call.attribute("ceil_mode", 0))
    count_padding = bool(call.attribute("count_include_pad", 0))
    counts = [sweep.positions(ceil=ceil) for sweep in sweeps]
    if min(counts) < 1:
        raise NaccError(f"its window does not fit in the shape {z.shape}")
    overhangs = [
        max(sweep.before, (count - 1) * sweep.stride + sweep.extent - sweep.before - sweep.length)
        for sweep, count in zip(sweeps, counts, strict=True)
    ]
    if max(overhangs) > POOL_OVERHANG:
        raise NaccError(f"its padding is over the limit of {POOL_OVERHANG:,}")
    if not any(overhangs):
        reduce = functions.mean if average else functions.largest
        return reduce(Expression(_windows(z.node, sweeps)), tuple(range(-len(sweeps), 0)))
    for axis in reversed(range(2, z.ndim)):
        sweep, parts = sweeps[axis - 2], []
        for position, tiles in _runs(z, axis, sweep, counts[axis - 2]):
            padded = len(sweep.taps(position, -sweep.before, sweep.length + sweep.after))
            divisor = padded if count_padding else tiles.shape[-1]
            parts.append(tiles.sum(-1) / divisor if average else functions.largest(tiles, -1))
        z = functions.concat(parts, axis)
    return z


def _runs(
    z: Expression, axis: int, sweep: WindowAxis, count: int
) -> Iterator[tuple[int, Expression]]:
    """Windows along `axis`, with their elements on a new last axis: the whole ones together."""
    step, position = math.prod(z.shape[axis + 1 :]), 0
    while position < count:
        taps = sweep.taps(position, 0, sweep.length)
        if not taps:
            raise NaccError("one of its windows holds nothing but padding", SUPPORTED)
        run = (sweep.length - 1 - taps[-1]) // sweep.stride + 1 if len(taps) == sweep.size else 1
        shape = (*z.shape[:axis], run, *z.shape[axis + 1 :], len(taps))
        strides = [math.prod(z.shape[later + 1 :]) for later in range(z.ndim)]
        strides[axis] *= sweep.stride
        tiles = build.view(z.node, shape, taps[0] * step, (*strides, sweep.dilation * step))
        yield position, Expression(tiles)
        position += run


def _spatial_axes(z: Expression) -> Shape:
    return tuple(range(2, z.ndim))


def _batch_normalization(call: Call) -> Expression:
    call.asked.add("momentum")
    call.choice("spatial", 1)
    if call.attribute("training_mode", 0) or call.output_count > 1:
        raise NaccError("training mode is not supported", "Call model.eval() before exporting.")
    z = call[0] if call[0].ndim > 1 else call[0].reshape(-1, 1)
    gain, offset, mean, variance = (_by_channel(call, position, z) for position in range(1, 5))
    factor = gain / functions.sqrt(variance + call.attribute("epsilon", _EPSILON))
    return functions.reshape(z * factor + (offset - mean * factor), call[0].shape)


def _standardized(call: Call, axes: Shape) -> Expression:
    centred = call[0] - functions.mean(call[0], axes, keepdims=True)
    variance = functions.mean(centred * centred, axes, keepdims=True)
    return functions.divide(centred, functions.sqrt(variance + call.attribute("epsilon", _EPSILON)))


def _layer_normalization(call: Call) -> Expression:
    call.asked.add("stash_type")
    rank = call[0].ndim
    result = functions.multiply(
        _standardized(call, tuple(range(call.axis(-1, rank), rank))), call[1]
    )
    return functions.add(result, call[2]) if call.has(2) else result


def _instance_normalization(call: Call) -> Expression:
    z = _standardized(call, _spatial_axes(call[0]))
    return functions.add(z * _by_channel(call, 1, z), _by_channel(call, 2, z))


OPERATORS: dict[str, Operator] = {
    "Gemm": _gemm,
    "MatMul": lambda call: functions.matmul(call[0], call[1]),
    "Conv": _convolution,
    "ConvTranspose": _transposed_convolution,
    "MaxPool": lambda call: _pool(call, average=False),
    "AveragePool": lambda call: _pool(call, average=True),
    "GlobalMaxPool": lambda call: functions.largest(call[0], _spatial_axes(call[0]), keepdims=True),
    "GlobalAveragePool": lambda call: functions.mean(
        call[0], _spatial_axes(call[0]), keepdims=True
    ),
    "BatchNormalization": _batch_normalization,
    "LayerNormalization": _layer_normalization,
    "InstanceNormalization": _instance_normalization,
}
