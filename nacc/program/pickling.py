"""Pickles graphs of any depth, for other processes and the cache. No user's file is read so."""

import io
import pickle
from collections.abc import Callable
from typing import Any

from nacc.frontend.expression import Expression
from nacc.ir.node import Node, ordered, skip_serials
from nacc.program.replay import history


def dumps(value: object, *, recipes: bool = False) -> bytes:
    """Expressions keep the calls that made them only with `recipes`."""
    file = io.BytesIO()
    _Pickler(file, recipes).dump(value)
    return file.getvalue()


class _Pickler(pickle.Pickler):
    """Writes what an object was made from before it, in order, so that pickle never recurses."""

    def __init__(self, file: io.BytesIO, recipes: bool) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._recipes = recipes
        self._listed: set[int] = set()

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, Node | Expression) or id(value) in self._listed:
            return NotImplemented
        if isinstance(value, Expression) and not self._recipes:
            return Expression, (value.node,)
        walk: Callable[..., list[Any]] = ordered if isinstance(value, Node) else history
        made = walk([value], lambda each: id(each) in self._listed)
        self._listed.update(map(id, made))
        earlier = [each for each in made if each is not value]
        serial = value.serial if isinstance(value, Node) else 0
        return blank, (type(value), serial, earlier), value.__getstate__()


def blank(kind: type, serial: int, earlier: object) -> object:
    skip_serials(serial)
    return object.__new__(kind)
