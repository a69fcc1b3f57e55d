"""Checks on the arguments that users pass from Python."""

import numbers
from collections.abc import Mapping
from typing import Any

from nacc.errors import NaccError
from nacc.files.text import suggestion


def expect(name: str, value: object, kinds: Any, wanted: str) -> None:
    if not isinstance(value, kinds):
        raise NaccError(f"{name} must be {wanted}, not this {type(value).__name__}")


def by_name[Item](name: str, value: Mapping[str, Item] | None) -> dict[str, Item]:
    expect(name, value, Mapping | None, "a dictionary by name")
    return dict(value or {})


def checked_seed(seed: int) -> int:
    if not isinstance(seed, numbers.Integral) or seed < 0:
        raise NaccError(f"the seed must be a whole number, 0 or more, not {seed!r}")
    return int(seed)


def look_up[Item](known: Mapping[str, Item], name: str, kind: str) -> Item:
    if name in known:
        return known[name]
    listed = ", ".join(list(known)[:20]) or "none"
    advice = suggestion(str(name), known) or f"The names are: {listed}."
    raise NaccError(f"this circuit has no {kind} named {name}", advice)
