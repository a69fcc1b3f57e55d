"""The gates and routines that Python and NumPy lack. Their text goes into the module."""

import math

import numpy as np


def relu(z: float) -> float:
    return 0.0 if z < 0.0 else z


def step(z: float) -> float:
    """The slope of relu, which is a half at the kink."""
    return 1.0 if z > 0.0 else 0.5 if z == 0.0 else 0.0


def sign(z: float) -> float:
    return 1.0 if z > 0.0 else -1.0 if z < 0.0 else 0.0


def ratio(top: float, bottom: float) -> float:
    return top / bottom if bottom != 0.0 else 0.0


def sigmoid(z: float) -> float:
    decay = math.exp(-abs(z))
    return (1.0 if z >= 0.0 else decay) / (1.0 + decay)


def soft_step(z: float, curvature: float) -> float:
    return min(max(z * curvature + 0.5, 0.0), 1.0)


def soft_sign(z: float, curvature: float) -> float:
    return min(max(2.0 * z * curvature, -1.0), 1.0)


def soft_relu(z: float, width: float, curvature: float) -> float:
    """relu, with a parabola in place of its corner from -width to width."""
    parabola = soft_step(z, curvature) ** 2 * width
    return parabola if z < parabola else z


def soft_abs(z: float, width: float, curvature: float) -> float:
    depth = relu(width - abs(z))
    return abs(z) + depth * curvature * depth


def soft_max(left: float, right: float, width: float, curvature: float) -> float:
    depth = relu(width - abs(left - right))
    return max(left, right) + depth * (0.5 * curvature) * depth


def soft_min(left: float, right: float, width: float, curvature: float) -> float:
    return -soft_max(-left, -right, width, curvature)


def power(z: float, p: float) -> float:
    return math.pow(z, p) if z >= 0.0 else math.nan


def gammaln(z: float) -> float:
    return math.lgamma(z) if z > 0.0 else math.nan


def digamma(z: float) -> float:
    """The slope of gammaln. Its recurrence raises z to where the asymptotic series is exact."""
    total = 0.0 if z > 0.0 else math.nan
    while 0.0 < z < 20.0:
        total, z = total - 1.0 / z, z + 1.0
    w = 1.0 / (z * z)
    series = w * (1 / 12 - w * (1 / 120 - w * (1 / 252 - w * (1 / 240 - w / 132))))
    return total + math.log(z) - 0.5 / z - series


def trigamma(z: float) -> float:
    """The slope of digamma."""
    total = 0.0 if z > 0.0 else math.nan
    while 0.0 < z < 20.0:
        total, z = total + 1.0 / (z * z), z + 1.0
    w = 1.0 / (z * z)
    series = w * (1 / 6 - w * (1 / 30 - w * (1 / 42 - w * (1 / 30 - w * 5 / 66))))
    return total + (1.0 + 0.5 / z + series) / z


def hazard(z: float) -> float:
    """The slope of log_ndtr. Laplace's continued fraction serves where erfc would underflow."""
    if z > -5.0:
        return math.sqrt(2.0 / math.pi) * math.exp(-0.5 * z * z) / math.erfc(-z / math.sqrt(2.0))
    fraction = -z
    for k in range(40, 0, -1):
        fraction = k / fraction - z
    return fraction


def ndtr(z: float) -> float:
    return 0.5 * math.erfc(-z / math.sqrt(2.0))


def log_ndtr(z: float) -> float:
    if z > -5.0:
        tail = 0.5 * math.erfc(abs(z) / math.sqrt(2.0))
        return math.log1p(-tail) if z > 0.0 else math.log(tail)
    return -0.5 * z * z - math.log(math.sqrt(2.0 * math.pi) * hazard(z))


def running_sums(
    terms: np.ndarray, sums: np.ndarray, lines: int, length: int, width: int, step: int
) -> None:
    """Cumulative sums along the middle one of three axes, backwards if the step is -1."""
    source, target = terms.reshape(-1), sums.reshape(-1)
    for line in range(lines):
        for column in range(width):
            total, at = 0.0, (line * length + (length - 1) * (step < 0)) * width + column
            for _ in range(length):
                total += source[at]
                target[at] = total
                at += step * width


def sorting_order(values: np.ndarray, order: np.ndarray, lines: int, length: int) -> None:
    """The flat positions that sort each row. A NaN takes every place, and so reaches all.

    This merges runs of doubling length. NumPy's stable sort would take Numba seconds to compile.
    """
    flat, ranked, spare = values.reshape(-1), np.empty(length, np.int64), np.empty(length, np.int64)
    for line in range(lines):
        run, undefined = 1, -1
        for at in range(length):
            ranked[at] = line * length + at
            undefined = ranked[at] if math.isnan(flat[ranked[at]]) else undefined
        while run < length:
            for first in range(0, length, 2 * run):
                middle, stop = min(first + run, length), min(first + 2 * run, length)
                left, right = first, middle
                for at in range(first, stop):
                    takes_right = left == middle
                    if right < stop and not takes_right:
                        takes_right = flat[ranked[right]] < flat[ranked[left]]
                    if takes_right:
                        spare[at], right = ranked[right], right + 1
                    else:
                        spare[at], left = ranked[left], left + 1
            ranked, spare, run = spare, ranked, 2 * run
        for at in range(length):
            order[line, at] = ranked[at] if undefined < 0 else undefined


def sparse_product(
    dense: np.ndarray,
    values: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    sums: np.ndarray,
    count: int,
) -> None:
    sums[:] = 0.0
    for entry in range(count):
        sums[rows[entry]] += values[entry] * dense[columns[entry]]
