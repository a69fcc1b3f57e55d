"""How many threads to use. This imports little, since the bounds need no kernels."""

import numbers
import os

from nacc.errors import NaccError

MOST_THREADS = 32


def thread_count(threads: int | None) -> int:
    if threads is None:
        affinity = getattr(os, "sched_getaffinity", None)
        threads = len(affinity(0)) if affinity else os.cpu_count() or 1
    if not isinstance(threads, numbers.Integral) or threads < 1:
        raise NaccError(f"threads must be a whole number, 1 or more, not {threads!r}")
    return min(int(threads), MOST_THREADS)
