"""Writes and reads result.npz. A reader trusts nothing that the file claims about itself."""

import json
import math
import os
import stat
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from nacc.errors import NaccError
from nacc.files.atomic import replacing
from nacc.ir.node import Array

FORMAT = 2
# nacc does not compress, so only a file that was saved again can unpack to more than its size.
_ALLOWANCE_BYTES = 8 << 20
_LARGEST_HEADER = 1024
_LONGEST_TEXT = 1 << 20
_ADVICE = "Name a file that `nacc solve -o` wrote."
_VARIABLE_PREFIX = "var/"
_REQUIRED = ("x", "fun", "delta", "epsilon", "points", "weights", "circuit")
_VECTORS = {
    "points": 2,
    **dict.fromkeys(("x", "weights", "penalty_weights"), 1),
    **dict.fromkeys(("slopes", "multipliers", "anchor", "rows", "tangent"), 1),
}
_TEXTS = ("circuit", "status", "message", "settings")


@dataclass(frozen=True)
class Record:
    """A result as its file holds it: a claim, until it is verified.

    `circuit` is a fingerprint, and `settings` are those that repeat the run. Format 1 has
    none of the fields from `lower_bound` on.
    """

    x: Array
    fun: float
    delta: float
    epsilon: float
    points: Array
    weights: Array
    circuit: str
    variables: Mapping[str, Array] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    status: str | None = None
    message: str | None = None
    gradient_norm: float | None = None
    violation: float | None = None
    feasibility: float | None = None
    penalty_weights: Array | None = None
    lower_bound: float | None = None
    local_bound: float | None = None
    local_radius: float | None = None
    slopes: Array | None = None
    multipliers: Array | None = None
    anchor: Array | None = None
    rows: Array | None = None
    tangent: Array | None = None
    asked_gap: float | None = None
    asked_stationarity: float | None = None
    search_work: float | None = None


def write_record(path: str | os.PathLike[str], record: Record) -> None:
    entries = {"format": FORMAT, **vars(record), "settings": json.dumps(record.settings)}
    del entries["variables"]
    entries |= {_VARIABLE_PREFIX + name: array for name, array in record.variables.items()}
    present: dict[str, Any] = {key: value for key, value in entries.items() if value is not None}
    with replacing(path) as file:
        np.savez(file, **present)


def read_record(path: str | os.PathLike[str]) -> Record:
    try:
        # Opening a pipe would wait for a writer, and a device has no end.
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise OSError("it is not an ordinary file")
        with open(path, "rb") as file:
            return decode_record(file, os.fspath(path))
    except OSError as error:
        raise NaccError(
            f"cannot read {os.fspath(path)}: {str(error.strerror or error).lower()}",
            _ADVICE,
        ) from None


def decode_record(file: IO[bytes], name: str) -> Record:
    try:
        arrays = _unpack(file)
    # zipfile, zlib and NumPy's header parser raise a dozen unrelated types on damaged input.
    except Exception as error:
        raise _damaged(name, error) from None
    try:
        version = _number(arrays, "format")
        if version > FORMAT:
            raise NaccError(
                f"{name} has format {version:g}, and this nacc reads formats up to {FORMAT}",
                "Upgrade nacc.",
            )
        if version not in (1, FORMAT):
            raise ValueError(f"there is no format {version:g}")
        return _record(arrays)
    except (ValueError, RecursionError) as error:
        raise _damaged(name, error) from None


def _damaged(name: str, error: Exception) -> NaccError:
    return NaccError(
        f"{name} is not a result file, or is damaged: {str(error)[:200] or type(error).__name__}",
        _ADVICE,
    )


def _unpack(file: IO[bytes]) -> dict[str, NDArray[Any]]:
    """Every array's claimed size is checked against the file's own before it is allocated."""
    room = 2 * file.seek(0, os.SEEK_END) + _ALLOWANCE_BYTES
    wanted = {"format", *(each.name for each in fields(Record))}
    arrays = {}
    with zipfile.ZipFile(file) as archive:
        for entry in archive.infolist():
            key = entry.filename.removesuffix(".npy")
            if key not in wanted and not key.startswith(_VARIABLE_PREFIX):
                continue
            if key in arrays:
                raise ValueError(f"it holds {key} twice")
            # zipfile unpacks the other methods without any bound on memory.
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError(f"{key} is compressed in a way that NumPy never writes")
            with archive.open(entry) as stream:
                room -= _claimed_bytes(stream, key)
                if room < 0:
                    raise ValueError(f"{key} claims to be far larger than the file")
                stream.seek(0)
                arrays[key] = npy.read_array(stream, allow_pickle=False)
                # Reading to the end is what makes zipfile compare the checksum.
                if stream.read(1):
                    raise ValueError(f"{key} is longer than its header says")
    return arrays


def _claimed_bytes(stream: IO[bytes], key: str) -> int:
    """The memory that an array would need, once its numbers are float64."""
    # Later versions exist for headers of up to 4 GB, which NumPy would read before measuring.
    if npy.read_magic(stream) != (1, 0):
        raise ValueError(f"{key} has a header of an unexpected version")
    shape, _, dtype = npy.read_array_header_1_0(stream, max_header_size=_LARGEST_HEADER)
    if dtype.kind not in ("US" if key in _TEXTS else "iuf") or min(shape, default=0) < 0:
        raise ValueError(f"{key} holds {dtype} in the shape {shape}")
    return math.prod(length or 1 for length in shape) * max(dtype.itemsize, 8)


def _record(arrays: Mapping[str, NDArray[Any]]) -> Record:
    if missing := [key for key in _REQUIRED if key not in arrays]:
        raise ValueError(f"it lacks {', '.join(missing)}")
    values: dict[str, Any] = {"variables": {}}
    for key, array in arrays.items():
        if key.startswith(_VARIABLE_PREFIX):
            values["variables"][key.removeprefix(_VARIABLE_PREFIX)] = _floats(array)
        elif key in _VECTORS:
            if array.ndim != _VECTORS[key]:
                raise ValueError(f"{key} has the shape {array.shape}")
            values[key] = _floats(array)
        elif key in _TEXTS:
            values[key] = _text(array, key)
        elif key not in ("format", "variables"):
            values[key] = _number(arrays, key)
    if values["points"].shape != (values["weights"].size, values["x"].size):
        raise ValueError("the shapes of x, points and weights do not fit together")
    values["settings"] = json.loads(values.get("settings", "{}"))
    if not isinstance(values["settings"], dict):
        raise ValueError("its settings are not a JSON object")
    return Record(**values)


def _floats(array: NDArray[Any]) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(array, dtype=np.float64, order="C")


def _number(arrays: Mapping[str, NDArray[Any]], key: str) -> float:
    if key not in arrays or arrays[key].size != 1:
        raise ValueError(f"{key} is missing, or is not one number")
    return float(_floats(arrays[key]).item())


def _text(array: NDArray[Any], key: str) -> str:
    if array.size != 1 or array.itemsize > 4 * _LONGEST_TEXT:
        raise ValueError(f"{key} is not one short text")
    # NumPy would make a broken string of a code point that does not exist.
    wide = array.astype(array.dtype.newbyteorder("<")).tobytes()
    return wide.decode("utf-32-le" if array.dtype.kind == "U" else "utf-8").rstrip("\0")
