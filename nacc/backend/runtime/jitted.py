"""Calls a kernel by address from Numba code, so that the caller compiles once for all circuits."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

from nacc.errors import NaccError
from nacc.ir.node import Array


@intrinsic  # type: ignore[untyped-decorator]
def call_oracle(typing_context: Any, address: Any, context: Any, point: Any, out: Any) -> Any:
    """`double oracle(int64 context, double *point, double *out)`. The caller checks the lengths."""
    for array in (point, out):
        if not (isinstance(array, types.Array) and array.is_c_contig and array.dtype == types.f8):
            return None

    def generate(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointers = [
            target.make_array(kind)(target, builder, array).data
            for kind, array in zip(signature.args[2:], arguments[2:], strict=True)
        ]
        kind = ir.FunctionType(ir.DoubleType(), [ir.IntType(64), *(p.type for p in pointers)])
        function = builder.inttoptr(arguments[0], kind.as_pointer())
        return builder.call(function, [arguments[1], *pointers])

    return types.float64(types.int64, types.int64, point, out), generate


def jitted_value_and_grad(address: int, context: int, dimension: int, out_size: int) -> Any:
    """A Numba function of a point, which may be any vector of real numbers of the right length."""
    complaint = f"the point must be a vector of {dimension} numbers"

    def value_and_grad(point: Array) -> tuple[float, Array]:
        if point.ndim != 1 or point.size != dimension:
            raise NaccError(complaint)
        flat, gradient = np.ascontiguousarray(np.asarray(point, np.float64)), np.empty(out_size)
        return call_oracle(address, context, flat, gradient), gradient

    return njit(nogil=True)(value_and_grad)
