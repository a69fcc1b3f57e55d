"""Keeps long programs in the cache, since loading one takes a fraction of reading its source."""

import bisect
import hashlib
import io
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from nacc.files import cache
from nacc.frontend.expression import Expression
from nacc.ir.node import Node, next_serial
from nacc.program import pickling
from nacc.program.program import Program

FEWEST_NODES, MOST_NODES = 10_000, 500_000
LARGEST_BYTES = 64 << 20


def stored_program(text: str, name: str, seed: int, read: Callable[[], Program]) -> Program:
    """What `read` gives. A program that reads any file is not kept, since the file may change."""
    digest = hashlib.sha256(ascii((name, seed, sys.version, np.__version__)).encode())
    digest.update(text.encode(errors="surrogatepass"))
    # The release is checked only on a hit, so that short programs do not wait for its digest.
    stored = cache.read(key := digest.hexdigest(), cache.PROGRAMS)
    if stored and stored.startswith(_release()):
        return _Unpickler(stored.removeprefix(_release())).program()
    first = next_serial()
    program = read()
    if not program.files and FEWEST_NODES <= next_serial() - first <= MOST_NODES:
        stored = pickling.dumps(program, recipes=True)
        if len(stored) <= LARGEST_BYTES:
            cache.write(key, _release() + stored, cache.PROGRAMS)
    return program


def _release() -> bytes:
    return cache.sources_digest(Path(__file__).parents[1])


class _Unpickler(pickle.Unpickler):
    """Numbers the nodes as if they were made now, since variables are ordered by creation."""

    def __init__(self, stored: bytes) -> None:
        super().__init__(io.BytesIO(stored))
        self._made: dict[int, object] = {}

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self._blank if found is pickling.blank else found

    def _blank(self, kind: type, serial: int, earlier: list[object]) -> object:
        """Every node and expression passes through here, as the one made or an earlier one."""
        made: object = object.__new__(kind)
        self._made.update((id(each), each) for each in (*earlier, made))
        return made

    def program(self) -> Program:
        program: Program = self.load()
        nodes = [each for each in self._made.values() if isinstance(each, Node)]
        nodes.sort(key=lambda node: node.serial)
        old, new = [node.serial for node in nodes], [next_serial() for _ in range(len(nodes) + 1)]
        for node, serial in zip(nodes, new, strict=False):
            node.serial = serial
        for each in self._made.values():
            if isinstance(each, Expression) and (taken := each.lengths_taken):
                # Each must stay before just the nodes that were made after it.
                each.lengths_taken = {
                    axis: new[bisect.bisect(old, serial)] - 1 for axis, serial in taken.items()
                }
        return program
