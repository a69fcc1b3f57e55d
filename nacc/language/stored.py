"""Keeps long programs in the cache, since loading one takes a fraction of reading its source.

Pickle would call Python for every node. So nodes and expressions are stored by class, with one
list for each attribute, and all else refers to them by number.
"""

import bisect
import hashlib
import io
import pickle
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain, repeat
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from nacc.files import cache
from nacc.frontend.expression import Expression
from nacc.ir.node import Constant, Node, next_serial, next_serials, ordered
from nacc.program.program import Program, Provenance
from nacc.program.replay import history

FEWEST_NODES, MOST_NODES = 10_000, 500_000
LARGEST_BYTES = 64 << 20
_SERIAL = attrgetter("serial")


def stored_program(text: str, name: str, seed: int, read: Callable[[], Program]) -> Program:
    """What `read` gives. A program that reads any file is not kept, since the file may change."""
    digest = hashlib.sha256(ascii((name, seed, sys.version, np.__version__)).encode())
    digest.update(text.encode(errors="surrogatepass"))
    # The release is checked only on a hit, so that short programs do not wait for its digest.
    stored = cache.read(key := digest.hexdigest(), cache.PROGRAMS)
    if stored and stored.startswith(_release()):
        return _loads(stored.removeprefix(_release()))
    first = next_serial()
    program = read()
    if not program.files and FEWEST_NODES <= next_serial() - first <= MOST_NODES:
        nodes = (*program.roots, *program.further, *program.variables)
        program = replace(program, provenance=Provenance(key + _release().hex(), nodes))
        if len(stored := _ProgramPickler().dumps(program)) <= LARGEST_BYTES:
            cache.write(key, _release() + stored, cache.PROGRAMS)
    return program


def _release() -> bytes:
    return cache.sources_digest(Path(__file__).parents[1])


def _attributes(kind: type) -> list[str]:
    slots = (name for base in kind.__mro__ for name in vars(base).get("__slots__", ()))
    return [name for name in slots if name != "__weakref__"]


class _ProgramPickler(pickle.Pickler):
    """Pickles the program, and then the attributes of each group of one class."""

    def __init__(self) -> None:
        self._file = io.BytesIO()
        super().__init__(self._file, pickle.HIGHEST_PROTOCOL)
        self._numbers: dict[int, int] = {}
        self._groups: list[list[Any]] = []
        self._has_recipes = False

    def dumps(self, program: Program) -> bytes:
        # Recipes serve only to follow other data.
        self._has_recipes = bool(program.data)
        self._number(ordered([*program.roots, *(each.node for each in program.names.values())]))
        self._number(history(program.names.values(), self._ends_history))
        self.dump(program)
        for group in self._groups:
            self.dump([self._column(group, name) for name in _attributes(type(group[0]))])
        sizes = [(type(group[0]), len(group)) for group in self._groups]
        return pickle.dumps(sizes) + self._file.getvalue()

    def persistent_id(self, value: object) -> int | None:
        if id(value) not in self._numbers:
            if isinstance(value, Node):
                self._number(ordered([value], lambda node: id(node) in self._numbers))
            elif isinstance(value, Expression):
                self._number(history([value], self._ends_history))
        return self._numbers.get(id(value))

    def _ends_history(self, expression: Expression) -> bool:
        return not self._has_recipes or id(expression) in self._numbers

    def _number(self, found: Sequence[object]) -> None:
        by_class = defaultdict(list)
        for each in found:
            if id(each) not in self._numbers:
                by_class[type(each)].append(each)
        for group in by_class.values():
            self._groups.append(group)
            for each in group:
                self._numbers[id(each)] = len(self._numbers)

    def _column(self, group: list[Any], name: str) -> list[Any]:
        if name == "recipe" and not self._has_recipes:
            return [None] * len(group)
        column = [getattr(each, name) for each in group]
        if type(group[0]) is Constant and name == "value":
            return [array if array.shape else float(array) for array in column]
        return column


def _loads(stored: bytes) -> Program:
    file = io.BytesIO(stored)
    groups = [list(map(object.__new__, repeat(*size))) for size in pickle.load(file)]
    reader = pickle.Unpickler(file)
    reader.persistent_load = list(chain(*groups)).__getitem__  # type: ignore[method-assign]
    program: Program = reader.load()
    for group in groups:
        kind = type(group[0])
        for name, column in zip(_attributes(kind), reader.load(), strict=True):
            values = map(np.asarray, column) if kind is Constant and name == "value" else column
            _set_all(group, name, values)
    nodes, expressions = (
        list(chain.from_iterable(group for group in groups if isinstance(group[0], kind)))
        for kind in (Node, Expression)
    )
    _renumber(nodes, expressions)
    return program


def _set_all(objects: list[Any], name: str, values: Iterable[Any]) -> None:
    """With no loop in Python."""
    deque(map(getattr(type(objects[0]), name).__set__, objects, values, strict=True), maxlen=0)


def _renumber(nodes: list[Node], expressions: list[Expression]) -> None:
    """As if the nodes were made now, since variables are ordered by creation."""
    nodes.sort(key=_SERIAL)
    old, new = list(map(_SERIAL, nodes)), next_serials(len(nodes) + 1)
    _set_all(nodes, "serial", new[:-1])
    for each in expressions:
        if taken := each.lengths_taken:
            # Each must stay before just the nodes that were made after it.
            each.lengths_taken = {
                axis: new[bisect.bisect(old, serial)] - 1 for axis, serial in taken.items()
            }
