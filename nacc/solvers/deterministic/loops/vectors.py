"""Vector arithmetic at SIMD speed, with sums in the same order on every machine."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from nacc.backend.jit import outlined
from nacc.ir.node import Array

_LANES = 16


@intrinsic  # type: ignore[untyped-decorator]
def _dot_blocks(typing_context: Any, left: Any, right: Any, blocks: Any) -> Any:
    """The dot product of the first `blocks * _LANES` elements, with one running sum to a lane."""

    def generate(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        block = ir.VectorType(ir.DoubleType(), _LANES)
        starts = [
            builder.bitcast(
                target.make_array(kind)(target, builder, array).data, block.as_pointer()
            )
            for kind, array in zip(signature.args[:2], arguments[:2], strict=True)
        ]
        total = cgutils.alloca_once_value(builder, ir.Constant(block, None))
        with cgutils.for_range(builder, arguments[2]) as loop:
            factors = [builder.load(builder.gep(start, [loop.index]), align=8) for start in starts]
            builder.store(builder.fadd(builder.load(total), builder.fmul(*factors)), total)
        sums = builder.load(total)
        lanes = [builder.extract_element(sums, ir.IntType(32)(lane)) for lane in range(_LANES)]
        while half := len(lanes) // 2:
            lanes = [builder.fadd(lanes[lane], lanes[lane + half]) for lane in range(half)]
        return lanes[0]

    if not (left.is_c_contig and right.is_c_contig):
        return None
    return types.float64(left, right, types.int64), generate


@outlined
def dot(left: Array, right: Array) -> float:
    """Over the length of `left`."""
    blocks = left.size // _LANES
    total: float = _dot_blocks(left, right, blocks)
    for i in range(blocks * _LANES, left.size):
        total += left[i] * right[i]
    return total


@outlined
def add_scaled(target: Array, factor: float, source: Array) -> None:
    for i in range(target.size):
        target[i] += factor * source[i]


@outlined
def set_scaled(target: Array, factor: float, source: Array) -> None:
    for i in range(target.size):
        target[i] = factor * source[i]


@outlined
def fill(target: Array, value: float) -> None:
    for i in range(target.size):
        target[i] = value
