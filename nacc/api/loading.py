"""Circuits from a file, from text, from a graph of gates and from a compiled module."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from nacc.api.arguments import by_name, checked_seed, expect
from nacc.api.circuit import Circuit, Reader, Replacement
from nacc.api.export import read_program
from nacc.api.settings import described
from nacc.graph.penalty import violations
from nacc.graph.program import Program

# Faults in what is computed from such data are reported on loading, and in larger data on use.
_SMALL_DATA = 1 << 20


def load(
    path: str | os.PathLike[str],
    *,
    set: Mapping[str, Any] | None = None,
    data: Mapping[str, Replacement] | None = None,
    seed: int = 0,
) -> Circuit:
    """The circuit in a .nac file. `set` overrides its constants, and `data` what it loads."""
    from nacc.language import load_program

    expect("path", path, str | os.PathLike, "the name of a file")
    set, data = by_name("set", set), by_name("data", data)
    program = load_program(path, set=set, data=data, seed=checked_seed(seed))
    read = partial(load_program, Path(path).absolute(), set=set)
    return _circuit(program, read, set, data)


def parse(
    text: str,
    *,
    set: Mapping[str, Any] | None = None,
    data: Mapping[str, Replacement] | None = None,
    seed: int = 0,
    directory: str | os.PathLike[str] = ".",
) -> Circuit:
    """The circuit in the text of a .nac file. Its paths are relative to `directory`."""
    from nacc.language import parse_program

    expect("text", text, str, "the text of a .nac file")
    set, data = by_name("set", set), by_name("data", data)
    read = partial(parse_program, text, directory=Path(directory).absolute(), set=set)
    return _circuit(read(data=data, seed=checked_seed(seed)), read, set, data)


def _circuit(
    program: Program,
    read: Callable[..., Program],
    constants: Mapping[str, Any],
    data: Mapping[str, Replacement],
) -> Circuit:
    if 0 < sum(node.size for node in program.data.values()) <= _SMALL_DATA:
        program.fixed_values([program.output, *violations(program)])
    arrays = dict(zip(data, program.values([program.data[name] for name in data]), strict=True))
    settings = {"set": described(constants), "data": described(data)}
    return Circuit.of(program, settings, Reader(read, {}).replaced(data, arrays))


def from_networkx(graph: Any) -> Circuit:
    """The circuit of a graph of scalar gates, such as `Circuit.to_networkx` gives."""
    from nacc.rules import gate_view

    return Circuit.of(gate_view.from_networkx(graph))


def restore(text: str) -> Circuit:
    """What a module written by `nacc compile -o` calls to get its circuit back."""
    return Circuit.of(read_program(text))
