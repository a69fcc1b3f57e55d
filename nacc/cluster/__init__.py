"""Workers on a Dask cluster. docs/clusters.md says what runs where."""

from typing import Any

from nacc.errors import NaccError
from nacc.streaming.workers import Workers


def connect(scheduler: Any, *, joint: bool = False) -> Workers | None:
    """`scheduler` is a Dask Client, a cluster or an address, or None for this machine alone.

    All `joint` connections to one client keep their rows together, so that none are held twice.
    """
    if scheduler is None:
        return None
    try:
        from nacc.cluster.driver import workers_of
    except ModuleNotFoundError as error:
        raise NaccError(
            f"a scheduler needs the dask extra ({error})",
            'Install it with pip install "distributed>=2027.1".',
        ) from None
    return workers_of(scheduler, joint)
