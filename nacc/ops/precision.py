"""Arb's precision belongs to the whole process, so threads must take turns with it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from flint import ctx

_lock = threading.RLock()


@contextmanager
def arb_precision(bits: int) -> Iterator[None]:
    with _lock, ctx.workprec(bits):
        yield
