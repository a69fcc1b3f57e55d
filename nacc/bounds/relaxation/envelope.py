"""Planes above a kink that reads only inputs. They follow the box, where a chord sees only a range.

The kink is max(z, left z), and z is a sum of terms w x. Scaling each term by its own slope between
`left` and 1 gives a plane, which is lifted over both pieces. Equal slopes give the chord, and the
best ones give the kink's concave envelope over the box. Each entry has a row of `shares`, which
place its slope between those two ends.
"""

from typing import Any

from nacc.backend import jit
from nacc.bounds.relaxation.lanes import clamped, if_positive, load, magnitude, repeat, store
from nacc.bounds.relaxation.network import Kind, NetworkArrays
from nacc.ir.arrays import AnyArray
from nacc.ir.node import Array
from nacc.rigorous.rounding import TINY


@jit.inner
def _term(table: NetworkArrays, units: AnyArray, entry: int) -> tuple[float, float]:
    """The least and the greatest value of one term."""
    source, weight = units[table.columns[entry]], table.weights[entry]
    one, other = weight * source.low, weight * source.high
    return min(one, other), max(one, other)


@jit.inner
def _left(table: NetworkArrays, index: int) -> float:
    return 0.0 if table.kinds[index] == Kind.RELU else -1.0


@jit.inner
def _lift(table: NetworkArrays, units: AnyArray, shares: Array, index: int) -> Any:
    """The most by which either piece exceeds the scaled terms."""
    rising = falling = repeat(0.0)
    for entry in range(table.starts[index], table.starts[index + 1]):
        (least, most), share = _term(table, units, entry), load(shares, entry)
        rising += (1.0 - share) * most
        falling -= share * least
    return (1 - _left(table, index)) * if_positive(rising - falling, rising, falling)


@jit.inner
def substitute_plane(
    table: NetworkArrays, units: AnyArray, shares: Array, index: int, weight: Any, sums: Array
) -> Any:
    """Adds the plane's slopes, times a `weight` of at most 0, to the inputs' `sums`.

    Returns the constant that goes with them, less all rounding errors. Slopes are at most 1 and the
    lift at most twice the argument's size, and each underflow is scaled by an input or the weight.
    """
    left, underflow = _left(table, index), 0.0
    for entry in range(table.starts[index], table.starts[index + 1]):
        column, slope = table.columns[entry], left + (1 - left) * load(shares, entry)
        store(sums, column, load(sums, column) + table.weights[entry] * (weight * slope))
        underflow += TINY * (1 + max(-units[column].low, units[column].high))
    size = units[index].size
    slack = magnitude(weight) * (4 * table.error * size + underflow) + (underflow + TINY * size)
    return weight * _lift(table, units, shares, index) - slack


@jit.inner
def tilt_plane(
    table: NetworkArrays, units: AnyArray, shares: Array, index: int, values: Array, rate: Any
) -> Any:
    """Returns the plane's height at the inputs' `values`, and then lowers it there.

    The shares are scaled back to where both pieces need the same lift, as the best planes do.
    """
    first, last, left = table.starts[index], table.starts[index + 1], _left(table, index)
    height, z, low, high = _lift(table, units, shares, index), repeat(0.0), 0.0, 0.0
    for entry in range(first, last):
        term = table.weights[entry] * load(values, table.columns[entry])
        least, most = _term(table, units, entry)
        height += (left + (1 - left) * load(shares, entry)) * term
        z, low, high = z + term, low + least, high + most
    place, total = (z - low) / (high - low), repeat(0.0)
    for entry in range(first, last):
        least, most = _term(table, units, entry)
        if least < most:
            term = table.weights[entry] * load(values, table.columns[entry])
            share = clamped(load(shares, entry) + rate * (place - (term - least) / (most - least)))
            store(shares, entry, share)
            total += share * (most - least)
    down, up = high / total, (0.0 - low) / (high - low - total)
    for entry in range(first, last):
        share = load(shares, entry)
        share = if_positive(total - high, share * down, 1.0 - (1.0 - share) * up)
        store(shares, entry, clamped(share))
    return height
