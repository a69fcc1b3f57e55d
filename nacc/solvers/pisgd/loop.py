"""The compiled loop and its random numbers.

Every draw is a hash of a key and a counter, so a run does not depend on how it is cut into calls.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy import float32, int32, uint64
from numpy.typing import NDArray

from nacc.backend.jit import entry, inner
from nacc.backend.runtime.jitted import call_oracle
from nacc.ir.node import Array

Normals = NDArray[np.float32]

ROWS_AHEAD, LINE_BYTES = 4, 64
# The positions in `State.figures`.
VALUES, LENGTH, REFUSED = range(3)
_ROOT_HALF_BITS = int(float32(math.sqrt(0.5)).view(int32))
# Taylor series in the square of the argument, highest power first, good to single precision.
_SINE = tuple(float32((-1) ** k / math.factorial(2 * k + 1)) for k in range(5, -1, -1))
_COSINE = tuple(float32((-1) ** k / math.factorial(2 * k)) for k in range(6, -1, -1))
_ARTANH = tuple(float32(1 / (2 * k + 1)) for k in range(4, -1, -1))


class SampledProblem(NamedTuple):
    """The one-row kernel, its table of rows, and the box."""

    address: int
    context: int
    table: Array
    lower: Array
    upper: Array
    boxed: bool


class Trajectory(NamedTuple):
    """Step k has the size `step_size * (1 - k * decay)`."""

    key: int
    batch: int
    sigma: float
    step_size: float
    decay: float


class State(NamedTuple):
    """`previous` is the last iterate whose batch was finite, and `total` sums the open batch.

    `figures` holds the open batch's sum of values, the length of the last batch's mean gradient,
    and the number of steps refused.
    """

    x: Array
    previous: Array
    total: Array
    figures: Array
    point: Array
    gradient: Array
    normals: Normals


def new_state(problem: SampledProblem, start: Array) -> State:
    size = start.size
    # Normals come in whole vectors, and for many samples at once if the variables are few.
    normals = (size + 2) * max(1, 1024 // (size + 2))
    return State(
        x=start.copy(),
        previous=start.copy(),
        total=np.zeros(size),
        figures=np.zeros(3),
        point=np.empty(size + problem.table.shape[1]),
        gradient=np.empty(size),
        normals=np.empty((normals + 15) // 16 * 16, float32),
    )


@inner
def _hash(key: int, counter: int) -> np.uint64:
    """SplitMix64, read at any position."""
    bits = uint64(key) + uint64(counter) * uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> uint64(27))) * uint64(0x94D049BB133111EB)
    return bits ^ (bits >> uint64(31))


@inner
def _series(coefficients: tuple[np.float32, ...], square: np.float32) -> np.float32:
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = total * square + coefficient
    return total


@inner
def _logarithm(number: np.float32) -> np.float32:
    bits = float32(number).view(int32)
    exponent = int32(bits - _ROOT_HALF_BITS) >> 23
    mantissa = int32(bits - (exponent << 23)).view(float32)
    ratio = (mantissa - float32(1)) / (mantissa + float32(1))
    artanh = ratio * _series(_ARTANH, ratio * ratio)
    return float32(int32(exponent)) * float32(math.log(2)) + artanh + artanh


@inner
def fill_normals(key: int, block: int, normals: Normals) -> None:
    """The Box-Muller transform, with no branch or library call, so that it runs on vectors."""
    pairs = normals.size // 2
    cosines, sines = normals[:pairs], normals[pairs:]
    for pair in range(pairs):
        bits = _hash(key, block * pairs + pair)
        uniform = (float32(int32(bits >> uint64(33))) + float32(0.5)) * float32(2.0**-31)
        radius = np.sqrt(float32(-2) * _logarithm(uniform))
        angle = float32(int32(bits)) * float32(math.pi * 2.0**-32)
        # The angle covers half the circle, and the spare bit chooses which half.
        side = radius if bits & uint64(1 << 32) else -radius
        cosines[pair] = side * _series(_COSINE, angle * angle)
        sines[pair] = radius * angle * _series(_SINE, angle * angle)


@inner
def perturb(x: Array, sigma: float, normals: Normals, point: Array) -> None:
    """Writes x plus a uniform point of the ball, from d + 2 normals.

    Dropping two coordinates of a uniform point of the sphere leaves a uniform point of the ball.
    """
    # A sum of whole numbers runs on vectors and is the same in any order. It is rounded up.
    squares = np.int64(normals.size)
    for at in range(normals.size):
        squares += int32(normals[at] * normals[at] * float32(2.0**24))
    scale = sigma * (2.0**12 - 2.0**-11) / math.sqrt(squares)
    for at in range(x.size):
        point[at] = x[at] + scale * normals[at]


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(typing_context: Any, address: Any) -> Any:
    def generate(target: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        builder.call(prefetch, [builder.inttoptr(arguments[0], pointer), *map(word, (0, 3, 1))])

    return types.void(types.int64), generate


@inner
def _row_number(key: int, sample: int, count: int) -> int:
    """RowLosses count down from the key and normals count up, so that they never share a draw."""
    return int(np.int64(_hash(key, -1 - sample) >> uint64(11)) * 2.0**-53 * count)


@inner
def _load_row(table: Array, key: int, sample: int, row: Array) -> None:
    """Also sends for a later sample's row, so that a table larger than the cache is no slower."""
    count, length = table.shape
    later = np.int64(table.ctypes.data) + 8 * length * _row_number(key, sample + ROWS_AHEAD, count)
    for offset in range(0, min(8 * length + LINE_BYTES - 8, 16 * LINE_BYTES), LINE_BYTES):
        _prefetch(later + offset)
    number = _row_number(key, sample, count)
    for at in range(length):
        row[at] = table[number, at]


@inner
def _project(problem: SampledProblem, point: Array) -> None:
    lower, upper = problem.lower, problem.upper
    for at in range(lower.size):
        point[at] = min(max(point[at], lower[at]), upper[at])


@inner
def _step(state: State, size: float) -> None:
    """Moves against the batch's sum, or takes the last step back if the batch is not finite."""
    x, previous, total, figures = state.x, state.previous, state.total, state.figures
    faults = int(not abs(figures[VALUES]) < math.inf)
    for at in range(x.size):
        faults += not abs(x[at] - size * total[at]) < math.inf
    if faults:
        figures[REFUSED] += 1
        for at in range(x.size):
            x[at] = previous[at]
    else:
        for at in range(x.size):
            previous[at] = x[at]
            x[at] -= size * total[at]


@entry
def advance(problem: SampledProblem, run: Trajectory, state: State, first: int, stop: int) -> float:
    """Takes the samples from `first` to `stop`, and returns the sum of their values."""
    x, _, total, figures, point, gradient, normals = state
    table, dimension, width = problem.table, x.size, x.size + 2
    row_data = point[dimension:]
    per_block = normals.size // width
    block, slot = divmod(first, per_block)
    step, taken = divmod(first, run.batch)
    values = 0.0
    for sample in range(first, stop):
        if slot == 0 or sample == first:
            fill_normals(run.key, block, normals)
        _load_row(table, run.key, sample, row_data)
        perturb(x, run.sigma, normals[slot * width : (slot + 1) * width], point)
        if problem.boxed:
            _project(problem, point)
        value = call_oracle(problem.address, problem.context, point, gradient)
        values += value
        figures[VALUES] += value
        for at in range(dimension):
            total[at] += gradient[at]
        block, slot = (block + 1, 0) if slot + 1 == per_block else (block, slot + 1)
        taken += 1
        if taken == run.batch:
            _step(state, run.step_size * (1 - step * run.decay) / run.batch)
            if problem.boxed:
                _project(problem, x)
            if sample + run.batch >= stop:
                figures[LENGTH] = _length(total) / run.batch
            total[:] = figures[VALUES] = 0.0
            step, taken = step + 1, 0
    return values


@inner
def _length(vector: Array) -> float:
    squares = 0.0
    for element in vector:
        squares += element * element
    return math.sqrt(squares)
