"""Pauses the garbage collector while a large graph is built or compiled."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def paused_collection(*, is_rare: bool = False) -> Iterator[None]:
    """Nearly every new object stays alive, so collections would walk them again and again.

    What a rare task leaves is spared its first collection too, and waits for a full one.
    """
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if is_rare and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()  # Into the oldest generation.
        if was_collecting:
            gc.enable()
