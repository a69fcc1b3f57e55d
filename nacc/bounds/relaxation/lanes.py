"""A vector of float64 lanes as a Numba type, since Numba's own loops this short stay scalar.

`load` and `store` move a row of an array of shape (n, LANES). Arithmetic works lane by lane, and
repeats a plain number across the lanes. Nothing is fused, so the bits are the same everywhere.
"""

import operator
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from nacc.backend import jit
from nacc.ir.node import Array

LANES = 16
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


def new_rows(count: int) -> Array:
    """Zeros that begin on a cache line, since a vector that straddles two costs double."""
    memory = np.zeros((count + 1) * LANES)
    return memory[-memory.ctypes.data % 64 // 8 :][: count * LANES].reshape(count, LANES)


class _Lanes(types.Type):
    pass


_LANES = _Lanes("lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _vectors(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    def repeated(kind: Any, value: Any) -> Any:
        lane = ir.IntType(32)
        number = context.cast(builder, value, kind, types.float64)
        first = builder.insert_element(_VECTOR(None), number, lane(0))
        return builder.shuffle_vector(first, first, ir.VectorType(lane, LANES)(None))

    pairs = zip(kinds, values, strict=True)
    return [value if kind == _LANES else repeated(kind, value) for kind, value in pairs]


def _define(symbol: Any, instruction: str) -> None:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, instruction)(*_vectors(context, builder, signature.args, values))

    type_callable(symbol)(lambda _: lambda left, right: _LANES if _LANES in (left, right) else None)
    for kinds in ((_Lanes, _Lanes), (_Lanes, types.Float), (types.Float, _Lanes)):
        lower_builtin(symbol, *kinds)(emit)


for _symbol, _instruction in {
    operator.add: "fadd",
    operator.iadd: "fadd",
    operator.sub: "fsub",
    operator.isub: "fsub",
    operator.mul: "fmul",
    operator.truediv: "fdiv",
}.items():
    _define(_symbol, _instruction)


def _lanewise(operation: Callable[..., Any], *kinds: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return operation(builder, *_vectors(context, builder, signature.args, values))

    return _LANES(*kinds), emit


def _function(name: str) -> Callable[[Any, Any], Any]:
    def call(builder: Any, z: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR])
        found = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f64")
        return builder.call(found, [z])

    return call


def _row(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [values[1]])


def _intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], intrinsic(definition))


@_intrinsic
def load(typing: Any, rows: Any, row: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_row(context, builder, signature, values), align=8)

    return _LANES(rows, types.int64), emit


@_intrinsic
def store(typing: Any, rows: Any, row: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        (vector,) = _vectors(context, builder, signature.args[2:], values[2:])
        builder.store(vector, _row(context, builder, signature, values), align=8)

    return types.void(rows, types.int64, value), emit


@_intrinsic
def repeat(typing: Any, number: Any) -> Any:
    return _lanewise(lambda builder, z: z, number)


@_intrinsic
def magnitude(typing: Any, z: Any) -> Any:
    return _lanewise(_function("fabs"), z)


@_intrinsic
def root(typing: Any, z: Any) -> Any:
    return _lanewise(_function("sqrt"), z)


@_intrinsic
def if_positive(typing: Any, test: Any, then: Any, otherwise: Any) -> Any:
    def choose(builder: Any, test: Any, *options: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", test, _VECTOR(None)), *options)

    return _lanewise(choose, test, then, otherwise)


@_intrinsic
def times(typing: Any, factor: Any, z: Any) -> Any:
    """A product that is 0 where `factor` is, even if `z` is infinite."""

    def multiply(builder: Any, factor: Any, z: Any) -> Any:
        is_zero = builder.fcmp_ordered("==", factor, _VECTOR(None))
        return builder.select(is_zero, factor, builder.fmul(factor, z))

    return _lanewise(multiply, factor, z)


@jit.inner
def clamped(share: Any) -> Any:
    """The nearest number from 0 to 1, and 0 for NaN."""
    return if_positive(share, if_positive(share - 1.0, 1.0, share), 0.0)
