"""A kernel's methods as built-in functions: a Python wrapper costs more than a small kernel.

Each takes only a flat, aligned float64 array of the right length, and only while its frame is free.
Every other call goes to a fallback written in Python.
"""

import ctypes
import importlib
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import numpy as np

from nacc.backend.llvm.builder import DOUBLE, POINTER, Function, Register, Value
from nacc.backend.runtime.frame import Field

# What the function is bound to: a tuple of these.
_FRAME, _FALLBACK, _ARRAY_TYPE, _FLOAT64, _LAST, _BEFORE_LAST = range(6)
# Words of an ndarray, which are part of NumPy's stable binary interface.
_HEAD = object.__basicsize__ // 8
_TYPE, _DATA, _RANK, _SHAPE, _DTYPE, _FLAGS = (_HEAD + word for word in (-1, 0, 1, 2, 5, 6))
_WEAK_REFERENCES = np.ndarray.__weakrefoffset__ // 8
_PLAIN = 0x101  # The flags of a contiguous, aligned array.
_FRESH = np.empty(2).flags.num
# Making a result costs more than a small kernel, so one this short is used again if it is free.
_LONGEST_REUSED = 1 << 12
_HAS_LOCK = not sysconfig.get_config_var("Py_GIL_DISABLED")
_DOUBLE_CODE = np.dtype(np.float64).num
_NEW_ARRAY = 93  # Where PyArray_New stands in NumPy's table of C functions.
_TUPLE_ITEMS = tuple.__basicsize__ // 8
_ONE_ARGUMENT = 0x8  # METH_O


ENTRIES = {
    "value": "The value at a point.",
    "value_and_grad": "The value at a point, and its gradient in a new array.",
}


def emit_python_entry(name: str) -> Function:
    function = Function(name, POINTER, [POINTER, POINTER])
    bound, point = function.parameters
    null = function.symbol("null")

    def item(number: int) -> Value:
        return bound.at(_TUPLE_ITEMS + number).load(POINTER)

    frame = item(_FRAME).at(_DATA).load(POINTER)
    # Allocating may run other Python code, so it comes before the checks.
    pair = _result_pair(bound.at(_TUPLE_ITEMS), frame) if name == "value_and_grad" else null
    checks = [
        *_vector_checks(point, bound.at(_TUPLE_ITEMS), frame.at(Field.DIMENSION)),
        lambda: (point.at(_FLAGS).load("i32") & _PLAIN).equals(_PLAIN),
        lambda: _claim(frame.at(Field.BUSY)),
    ]
    with _when_all(function, checks):
        numbers = point.at(_DATA).load(POINTER)
        if pair is null:
            result = _new_object(
                function, "PyFloat_FromDouble", _call("value_oracle", frame, numbers, null)
            )
        else:
            result, items = pair, pair.at(_TUPLE_ITEMS)
            value = _call(
                "oracle", frame, numbers, items.at(1).load(POINTER).at(_DATA).load(POINTER)
            )
            number, old = _new_object(function, "PyFloat_FromDouble", value), items.load(POINTER)
            items.store(number)
            function.call("void", "Py_DecRef", old)
        function.leave(result)
    function.call("void", "Py_DecRef", pair)
    function.leave(function.call(POINTER, "PyObject_CallOneArg", item(_FALLBACK), point))
    return function


def _new_object(function: Function, maker: str | Value, *arguments: Value) -> Value:
    result, null = function.call(POINTER, maker, *arguments), function.symbol("null")
    with function.when(result.equals(null)):
        function.leave(null)
    return result


@contextmanager
def _when_all(function: Function, checks: Sequence[Callable[[], Value]]) -> Iterator[None]:
    """Each check runs only if those before it hold."""
    with ExitStack() as passed:
        for check in checks:
            passed.enter_context(function.when(check()))
        yield


def _vector_checks(array: Value, items: Value, length: Value) -> list[Callable[[], Value]]:
    return [
        lambda: array.at(_TYPE).load(POINTER).equals(items.at(_ARRAY_TYPE).load(POINTER)),
        lambda: array.at(_DTYPE).load(POINTER).equals(items.at(_FLOAT64).load(POINTER)),
        lambda: array.at(_RANK).load("i32").equals(1),
        lambda: array.at(_SHAPE).load(POINTER).load().equals(length.load()),
    ]


def _result_pair(items: Value, frame: Value) -> Value:
    """A tuple with room for the gradient: one of the last two if nobody can reach it, or new.

    Python's `zip` does the same with its tuple. A caller's loop often still holds the very last.
    """
    function, shape = items.function, frame.at(Field.OUT_SIZE)
    null = function.symbol("null")
    result = Register(null)
    for slot in (_LAST, _BEFORE_LAST) if _HAS_LOCK else ():
        with function.when(result.get().equals(null)):
            _take_if_free(items.at(slot).load(POINTER), items, shape, result)
    with function.when(result.get().equals(null)):
        one, zero, double = (function.constant("i32", number) for number in (1, 0, _DOUBLE_CODE))
        kind, allocate = (
            items.at(_ARRAY_TYPE).load(POINTER),
            frame.at(Field.NEW_ARRAY).load(POINTER),
        )
        array = _new_object(
            function, allocate, kind, one, shape, double, null, null, zero, zero, null
        )
        pair = _new_object(function, "PyTuple_New", function.word(2))
        pair.at(_TUPLE_ITEMS + 1).store(array)
        pair.at(_TUPLE_ITEMS).store(
            _new_object(function, "PyFloat_FromDouble", function.constant(DOUBLE, 0.0))
        )
        result.set(pair)
        with function.when(shape.load() <= (_LONGEST_REUSED if _HAS_LOCK else -1)):
            oldest = items.at(_BEFORE_LAST).load(POINTER)
            items.at(_BEFORE_LAST).store(items.at(_LAST).load(POINTER))
            items.at(_LAST).store(pair)
            function.call("void", "Py_IncRef", pair)
            function.call("void", "Py_DecRef", oldest)
    return result.get()


def _take_if_free(pair: Value, items: Value, length: Value, result: Register) -> None:
    """An object begins with its count of references, which is huge for an empty slot's None."""
    function = pair.function
    with function.when(pair.load("i32").equals(1)):
        array = pair.at(_TUPLE_ITEMS + 1).load(POINTER)
        checks = [
            lambda: array.load("i32").equals(1),
            *_vector_checks(array, items, length),
            lambda: array.at(_FLAGS).load("i32").equals(_FRESH),
            lambda: array.at(_WEAK_REFERENCES).load().equals(0),
        ]
        with _when_all(function, checks):
            function.call("void", "Py_IncRef", pair)
            result.set(pair)


def _claim(busy: Value) -> Value:
    """Where the interpreter has a lock, that guards the flag, at a fraction of the cost."""
    if not _HAS_LOCK:
        return busy.replace_atomic(0, 1)
    was_free = busy.load().equals(0)
    busy.store(1)
    return was_free


def _call(oracle: str, frame: Value, point: Value, out: Value) -> Value:
    """Runs the oracle on a frame that this thread has claimed, and frees the frame."""
    function = frame.function
    releases = frame.at(Field.RELEASES_LOCK).load() > 0
    state = Register(function.symbol("null"))
    with function.when(releases):
        state.set(function.call(POINTER, "PyEval_SaveThread"))
    value = function.call(DOUBLE, oracle, frame, point, out)
    with function.when(releases):
        function.call("void", "PyEval_RestoreThread", state.get())
    frame.at(Field.BUSY).store_atomic(0)
    return value


class _Definition(ctypes.Structure):
    """PyMethodDef."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("docstring", ctypes.c_char_p),
    )


@cache
def _definition(name: str, address: int) -> _Definition:
    docstring = f"{name}(point, /)\n--\n\n{ENTRIES[name]}"
    return _Definition(name.encode(), address, _ONE_ARGUMENT, docstring.encode())


_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


@cache
def new_array_address() -> int:
    unwrap = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_int64), ctypes.py_object, ctypes.c_char_p)
    capsule = importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API
    address: int = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)[_NEW_ARRAY]
    return address


def bind_python_entry(
    name: str, address: int, header: Any, fallback: Callable[..., Any], owner: object
) -> Any:
    """The built-in function for the frame with this `header`. It keeps `owner` alive."""
    bound = (header, fallback, np.ndarray, np.dtype(np.float64), None, None, owner)
    return _new_function(ctypes.addressof(_definition(name, address)), bound, None)
