"""The settings that a result keeps, so that its run can be repeated."""

import math
import os
import shlex
from collections.abc import Mapping
from typing import Any

import numpy as np

from nacc.solvers.contract import Options


def plain(value: Any) -> Any:
    """A value as strict JSON holds it: a number that is not finite is None."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


def described(replacements: Mapping[str, Any]) -> dict[str, str]:
    """What was given to `set` or `data`, as the command line would give it."""
    return {name: _described(value) for name, value in replacements.items()}


def _described(value: Any) -> str:
    if isinstance(value, str | os.PathLike):
        return str(os.fspath(value))
    return str(value) if np.isscalar(value) else "<an array>"


def of_solve(options: Options) -> dict[str, Any]:
    """Threads change no result, and a given start is too large to be a setting."""
    settings = {
        key: value for key, value in vars(options).items() if key not in ("threads", "warm")
    }
    return dict(plain(settings | {"start": None if options.start is None else "<an array>"}))


def as_flags(settings: Mapping[str, Any]) -> str:
    """The `--set` and `--data` flags in the settings, which may come from any file."""
    flags = [
        f"--{flag} {shlex.quote(f'{name}={value}')}"
        for flag in ("set", "data")
        if isinstance(settings.get(flag), dict)
        for name, value in settings[flag].items()
        if isinstance(value, str)
    ]
    return " ".join(flags)
