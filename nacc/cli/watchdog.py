"""Ends the process soon after Ctrl-C, even if it is in native code where no handler can run."""

import gc
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from nacc.cli.output import INTERRUPTED, console

_GRACE_SECONDS = 0.7
_last_words: list[Callable[[], object]] = []
_leaving = threading.Lock()


def start(last_words: Callable[[], object]) -> None:
    """`last_words` runs in another thread, if the command has not ended by itself in time."""
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.set_wakeup_fd(sender.detach())
    _last_words.append(last_words)
    threading.Thread(target=_watch, args=[receiver], daemon=True).start()


def instead(last_words: Callable[[], object]) -> None:
    """Replaces the last words, if a watchdog runs."""
    if _last_words:
        _last_words[0] = last_words


@contextmanager
def undisturbed() -> Iterator[None]:
    """Holds off KeyboardInterrupt while an answer is written. The watchdog still wakes."""
    previous = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


def leave(status: int) -> NoReturn:
    """Calls off the watchdog and exits."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _leaving.acquire()
    if status == INTERRUPTED:
        _exit_now()
    gc.freeze()  # Spares the last collections, which would walk all of Numba's objects.
    sys.exit(status)


def _watch(receiver: socket.socket) -> None:
    while receiver.recv(1) != bytes([signal.SIGINT]):
        pass
    time.sleep(_GRACE_SECONDS)
    _leaving.acquire()
    try:
        console(stderr=True).show_cursor()
        _last_words[0]()
    finally:
        _exit_now()


def _exit_now() -> NoReturn:
    """Python's orderly shutdown can take longer than the user should wait."""
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(INTERRUPTED)
