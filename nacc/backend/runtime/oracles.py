"""How compiled code calls a function by its address, be that a kernel or a Python function."""

import ctypes
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nacc.ir.node import Array

_DOUBLES = ctypes.POINTER(ctypes.c_double)
_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int64, _DOUBLES, _DOUBLES)
_waiting = threading.local()


class Oracle(NamedTuple):
    """For `jitted.call_oracle`. `width` holds the softrelu width, and may change between calls."""

    address: int
    context: int
    width: Array


@contextmanager
def python_oracle(
    function: Callable[[Array, float], tuple[float, ArrayLike]],
    sizes: tuple[int, int],
    width: float = 0.0,
) -> Iterator[Oracle]:
    """`function` takes a point and the width. `sizes` are those of the point and of its array.

    An exception cannot cross compiled code, so the call gives NaN, and `raise_waiting` raises it.
    """
    widths = np.array([width], dtype=np.float64)

    def call(context: int, point: Any, out: Any) -> float:
        try:
            value, array = function(np.ctypeslib.as_array(point, sizes[:1]).copy(), widths[0])
            np.ctypeslib.as_array(out, sizes[1:])[:] = np.reshape(array, sizes[1:])
            return float(value)
        except BaseException as error:
            _waiting.error = error
            return math.nan

    callback = _SIGNATURE(call)
    yield Oracle(ctypes.cast(callback, ctypes.c_void_p).value or 0, 0, widths)


def raise_waiting() -> None:
    """Raises what a Python oracle last raised in this thread, if anything."""
    if error := vars(_waiting).pop("error", None):
        raise error
