"""How nacc's own loops are compiled by Numba, and kept in nacc's cache.

Numba's own cache lies in the installed package, and watches only the file that defines a function.
"""

import hashlib
import numbers
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, cast

import llvmlite
import numba
import numpy as np
from numba.core import caching, compiler, serialize
from numba.core.extending import _Intrinsic
from numba.core.registry import CPUDispatcher
from numba.core.runtime import rtsys

from nacc.backend import pipeline, references
from nacc.files import cache

# A NumPy record, whose fields both Python and compiled code read and write as attributes.
Record = Any

# The loops allocate nothing, so they do without reference counts.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


class _Fields(np.void):  # type: ignore[misc]
    """Like `np.record`, whose attributes cost ten times as much to reach."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except IndexError, ValueError:
            raise AttributeError(name) from None

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value


def record(integers: str, reals: str) -> Record:
    """A record of zeros, with the fields named in the two strings."""
    fields = [(name, "i8") for name in integers.split()] + [(name, "f8") for name in reals.split()]
    return np.zeros(1, np.dtype((_Fields, fields)))[0]


def inner[Function: Callable[..., Any]](function: Function) -> Function:
    """Compiles a function that only other compiled functions call."""
    return _inner(function, pipeline.InnerPipeline)


def outlined[Function: Callable[..., Any]](function: Function) -> Function:
    """As `inner`, but never inlined: copies of a vectorised loop take most of LLVM's time."""
    return _inner(function, pipeline.OutlinedPipeline)


def entry[Function: Callable[..., Any]](function: Function) -> Function:
    """Compiles a function that Python calls, and keeps the machine code on disk if it can."""
    return _cached(function, _OPTIONS)


def long_entry[Function: Callable[..., Any]](function: Function) -> Function:
    """As `entry`, optimised lightly: for much code that spends its time in a few vector loops."""
    return _cached(function, _OPTIONS, pipeline.LongPipeline)


def allocating_entry[Function: Callable[..., Any]](function: Function) -> Function:
    """As `entry`, for a function that makes arrays."""
    return _cached(function, _OPTIONS | {"_nrt": True})


def _inner[Function: Callable[..., Any]](
    function: Function, stages: type[pipeline.InnerPipeline]
) -> Function:
    compile_ = numba.njit(no_cpython_wrapper=True, pipeline_class=stages, **_OPTIONS)
    return cast(Function, compile_(function))


def _cached[Function: Callable[..., Any]](
    function: Function,
    options: dict[str, Any],
    stages: type[pipeline.EntryPipeline] = pipeline.EntryPipeline,
) -> Function:
    dispatcher = numba.njit(nogil=True, pipeline_class=stages, **options)(function)
    dispatcher._cache = _Cache(function)
    return cast(Function, dispatcher)


class _Cache(caching.NullCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Stored code needs only the runtime. All of `context.refresh()` imports for 0.2 s.
        rtsys.initialize(context)
        stored = cache.read(self._key(signature, context), cache.LOOPS)
        return stored and compiler.CompileResult._rebuild(context, *pickle.loads(stored))

    def save_overload(self, signature: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:
            key = self._key(signature, result.target_context)
            cache.write(key, serialize.dumps(result._reduce()), cache.LOOPS)

    def _key(self, signature: Any, context: Any) -> str:
        function = self._function
        versions = (sys.version, numba.__version__, llvmlite.__version__, np.__version__)
        names = (function.__module__, function.__qualname__, function.__code__.co_firstlineno)
        facts = (versions, context.codegen().magic_tuple(), names, signature, _sources(function))
        return hashlib.sha256(repr(facts).encode()).hexdigest()


def _sources(function: Callable[..., Any]) -> list[object]:
    """The text of each module whose code or classes it may use, and the numbers that they name."""
    namespaces, sources = [function.__globals__, globals(), vars(references)], list[object]()
    for namespace in namespaces:
        sources.append(hashlib.sha256(Path(namespace["__file__"]).read_bytes()).digest())
        for name, value in list(namespace.items()):
            if isinstance(value, numbers.Number):
                sources.append((name, value))
            elif (home := _home(value)) and all(home is not each for each in namespaces):
                namespaces.append(home)
    return sources


def _home(value: object) -> dict[str, Any] | None:
    """The namespace of nacc's that defines a thing which compiled code can use."""
    if isinstance(value, CPUDispatcher | _Intrinsic) or (
        isinstance(value, type) and issubclass(value, tuple)
    ):
        value = sys.modules.get(value.__module__)
    is_ours = isinstance(value, ModuleType) and value.__name__.startswith("nacc.")
    return vars(value) if is_ours else None
