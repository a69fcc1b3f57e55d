"""Convolution and pooling, as window views under a contraction or a reduction."""

from collections.abc import Sequence
from typing import Any

from nacc.errors import NaccError
from nacc.frontend import functions
from nacc.frontend.expression import Expression, Operand, as_expression, operation, whole_numbers
from nacc.ir import build
from nacc.ir.node import Node, Shape
from nacc.ir.strides import dense_strides


def pad(node: Node, margins: Sequence[tuple[int, int]], fill: float = 0.0) -> Node:
    """Adds `fill` before and after each of the last `len(margins)` axes."""
    for axis, margin in enumerate(margins, len(node.shape) - len(margins)):
        before, after = (
            build.broadcast(
                build.constant(fill), (*node.shape[:axis], width, *node.shape[axis + 1 :])
            )
            for width in margin
        )
        node = build.concat([before, node, after], axis)
    return node


def windows(node: Node, size: Shape, stride: Shape, dilation: Shape | None = None) -> Node:
    """Replaces the last `len(size)` axes by the window's position, then the place within it."""
    leading = len(node.shape) - len(size)
    steps = dense_strides(node.shape)
    counts, outer, inner = [], [], []
    for at, (width, hop, gap) in enumerate(
        zip(size, stride, dilation or (1,) * len(size), strict=True)
    ):
        room = node.shape[leading + at] - (width - 1) * gap
        if room < 1 or min(width, hop, gap) < 1:
            raise NaccError(
                f"a {size} window of stride {stride} does not fit in {node.shape[leading:]}",
                "Use a smaller window, or pad the image.",
            )
        counts.append((room - 1) // hop + 1)
        outer.append(steps[leading + at] * hop)
        inner.append(steps[leading + at] * gap)
    shape = (*node.shape[:leading], *counts, *size)
    return build.view(node, shape, 0, (*steps[:leading], *outer, *inner))


def _pair(value: Any, purpose: str, least: int) -> Shape:
    numbers = whole_numbers(value, purpose)
    if len(numbers) not in (1, 2) or min(numbers) < least:
        raise NaccError(f"{purpose} must be one whole number or two, each at least {least}")
    return (numbers[0], numbers[-1])


@operation
def conv2d(x: Operand, w: Operand, stride: Any = 1, padding: Any = 0) -> Expression:
    """Images in NCHW order by filters in OIHW order, as in PyTorch."""
    images, filters = as_expression(x).node, as_expression(w).node
    if (
        len(images.shape) not in (3, 4)
        or len(filters.shape) != 4
        or images.shape[-3] != filters.shape[1]
    ):
        raise NaccError(
            f"filters of shape {filters.shape} do not fit images of shape {images.shape}",
            "Give images as (count, channels, height, width) and filters as "
            "(outputs, channels, height, width).",
        )
    padded = pad(images, [(margin, margin) for margin in _pair(padding, "the padding", 0)])
    patches = windows(padded, filters.shape[2:], _pair(stride, "the stride", 1))
    batch = "n" * (len(images.shape) - 3)
    return Expression(build.contract(patches, filters, f"{batch}cyxij,ocij->{batch}oyx"))


def _tiles(x: Operand, k: Any) -> Expression:
    images = as_expression(x).node
    if len(images.shape) < 2:
        raise NaccError(
            f"an array of shape {images.shape} cannot be pooled",
            "Reshape it so that its last two axes are height and width.",
        )
    size = _pair(k, "the window", 1)
    return Expression(windows(images, size, size))


@operation
def maxpool2d(x: Operand, k: Any) -> Expression:
    """The maximum of each k by k tile. Rows and columns left over are dropped."""
    return functions.largest(_tiles(x, k), (-2, -1))


@operation
def avgpool2d(x: Operand, k: Any) -> Expression:
    """The mean of each k by k tile. Rows and columns left over are dropped."""
    return functions.mean(_tiles(x, k), (-2, -1))
