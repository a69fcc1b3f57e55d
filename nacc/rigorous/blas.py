"""Error bounds hold for sums in any order, but only one BLAS thread keeps their bits the same."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

_lock = threading.Lock()
# The setting belongs to the whole process, so only the last to leave may restore it.
_holders: list[Any] = []


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Pins NumPy's BLAS while the context lasts in any thread."""
    with _lock:
        _holders.append(
            _holders[0] if _holders else _thread_pools().limit(limits=1, user_api="blas")
        )
    try:
        yield
    finally:
        with _lock:
            limit = _holders.pop()
            if not _holders:
                limit.restore_original_limits()


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
