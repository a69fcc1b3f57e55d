"""Finds the line of the user's Python that nacc was called from."""

import functools
import linecache
import sys
import traceback
from types import FrameType

from nacc.errors import Place, Source

_LIBRARIES = ("nacc", "numpy", "scipy", "pandas", "polars")


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


@functools.lru_cache(maxsize=8)
def _source(name: str, lines: tuple[str, ...]) -> Source:
    return Source(name, "".join(lines))


def _place(name: str, line: int, first: int, end: int) -> Place:
    return Place(_source(name, tuple(linecache.getlines(name))), line, first + 1, end - first)


def calling_place() -> Place | None:
    for frame, line in traceback.walk_stack(sys._getframe()):
        if _package(frame) not in _LIBRARIES:
            text = linecache.getline(name := frame.f_code.co_filename, line).rstrip()
            return _place(name, line, len(text) - len(text.lstrip()), len(text))
    return None


def failed_call(error: BaseException) -> tuple[Place | None, str]:
    """The innermost line of the user's that the error passed, and the package that it called."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    called = ""
    for frame, at in zip(
        frames[::-1], traceback.extract_tb(error.__traceback__)[::-1], strict=True
    ):
        if _package(frame) not in _LIBRARIES and at.lineno and at.line:
            return _place(at.filename, at.lineno, at.colno or 0, at.end_colno or 0), called
        called = _package(frame)
    return None, ""
