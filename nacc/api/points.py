"""The forms in which a user may give a point."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nacc.api.arguments import look_up
from nacc.errors import NaccError
from nacc.files.results import read_record
from nacc.ir import build
from nacc.ir.node import Array
from nacc.program.program import Program
from nacc.solvers.contract import Solution


def as_point(program: Program, point: Any) -> Array:
    if isinstance(point, str | os.PathLike):
        array = _read(point)
        try:
            return as_point(program, array)
        except NaccError as error:
            raise NaccError(f"{point}: {error.message}", error.advice) from None
    if isinstance(point, Mapping):
        point = _assembled(program, point)
    flat = program.point(point.x if isinstance(point, Solution) else point)
    if not np.isfinite(flat).all():
        raise NaccError(
            f"the point is not finite at index {np.flatnonzero(~np.isfinite(flat))[0]}",
            "Give a number for every variable.",
        )
    return flat


def _read(path: str | os.PathLike[str]) -> Array:
    from nacc.files.tables.formats import is_table, read_array
    from nacc.files.tables.layout import DoubtfulHeaderError

    # `nacc solve -o` writes a result under any name.
    if not is_table(Path(path).name):
        return read_record(path).x
    try:
        return read_array(path)
    except DoubtfulHeaderError:  # A header that is read as numbers makes the point too long.
        return read_array(path, header=False)


def _assembled(program: Program, values: Mapping[str, Any]) -> Array:
    point = program.region.start.copy()
    parts = dict(zip((each.name for each in program.variables), program.split(point), strict=True))
    for name, value in values.items():
        part, array = look_up(parts, name, "variable"), build.float_array(value)
        if array.shape not in (part.shape, ()):
            raise NaccError(f"{name} has shape {part.shape}, not {array.shape}")
        part[...] = array
    return point
