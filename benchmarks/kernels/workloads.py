"""The circuits that are timed, each as .nac source and as a function for JAX and PyTorch.

A function takes an array namespace (see `peers.Arrays`), then the variables and data by name.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from scipy.sparse import issparse, random_array

from benchmarks.kernels import by_hand, irregular

EXAMPLES = Path(__file__).parents[2] / "examples"


@dataclass(frozen=True)
class Workload:
    """`by_hand` takes the width in place of a namespace, and returns the value and the gradients.

    `arrays` stand in for the files that the source loads, and `reads` names the data that the two
    functions take. `unrolled` marks a circuit of so many small steps that tracing it is slow.
    """

    source: str
    function: Callable
    by_hand: Callable
    arrays: dict = field(default_factory=dict)
    reads: tuple = ()
    unrolled: bool = False
    has_softrelu: bool = True


def _with_data(body, function, gradient, arrays, **options):
    loads = "".join(f'data {name} = load("{name}.npy")\n' for name in arrays)
    reads = tuple(name for name, array in arrays.items() if not issparse(array))
    return Workload(loads + body, function, gradient, arrays, reads, **options)


def _normal(**shapes):
    generator = np.random.default_rng(0)
    return {name: generator.normal(size=shape) for name, shape in shapes.items()}


def rosenbrock():
    def function(xp, x):
        return 8 * xp.abs(x[0] * x[0] - x[1]) + (1 - x[0]) ** 2

    source = "input x[2] = [-1.2, 1]\noutput 8 * abs(x[0] * x[0] - x[1]) + (1 - x[0]) ** 2"
    return Workload(source, function, by_hand.rosenbrock)


def crescent():
    def function(xp, x):
        bowl = x[0] ** 2 + (x[1] - 1) ** 2 - 1
        return xp.maximum(bowl, -bowl) + x[1]

    source = "input x[2] = [-1.5, 2]\nu = x[0] ** 2 + (x[1] - 1) ** 2 - 1\noutput max(u, -u) + x[1]"
    return Workload(source, function, by_hand.crescent)


def chained(n):
    def function(xp, x):
        a, b = x[:-1], x[1:]
        return xp.maximum(-a - b, -a - b + a**2 + b**2 - 1).sum()

    source = f"""input x[{n}] = normal(0, 1)
        a = x[:-1]
        b = x[1:]
        output sum(max(-a - b, -a - b + a ** 2 + b ** 2 - 1))"""
    return Workload(source, function, by_hand.chained)


def maxq(n):
    source = f"input x[{n}] = normal(0, 1)\noutput max(x ** 2)"
    return Workload(source, lambda xp, x: xp.largest(x**2), by_hand.maxq)


def matrix_vector(rows, columns):
    def function(xp, x, A, y):
        return xp.abs(A @ x - y).sum()

    body = f"input x[{columns}] = normal(0, 0.05)\noutput sum(abs(A @ x - y))"
    return _with_data(body, function, by_hand.matrix_vector, _normal(A=(rows, columns), y=rows))


def total_variation(rows, columns):
    def function(xp, x, D):
        return (
            xp.abs(x[1:] - x[:-1]).sum() + xp.abs(x[:, 1:] - x[:, :-1]).sum() + ((x - D) ** 2).sum()
        )

    body = f"""input x[{rows}, {columns}] = normal(0, 1)
        output sum(abs(x[1:] - x[:-1])) + sum(abs(x[:, 1:] - x[:, :-1])) + sum((x - D) ** 2)"""
    return _with_data(body, function, by_hand.total_variation, _normal(D=(rows, columns)))


def network(rows, *widths):
    """Relu layers and a linear one, fitted in least absolute deviations."""
    depth = len(widths) - 1

    def function(xp, X, Y, **weights):
        h = X
        for k in range(depth):
            h = (xp.relu(h) if k else h) @ weights[f"W{k}"] + weights[f"b{k}"]
        return xp.abs(h - Y).mean()

    lines = []
    for k in range(depth):
        lines += [
            f"input W{k}[{widths[k]}, {widths[k + 1]}] = normal(0, {widths[k] ** -0.5})",
            f"bias b{k}[{widths[k + 1]}] = normal(0, 0.1)",
            f"h = {'relu(h)' if k else 'X'} @ W{k} + b{k}",
        ]
    body = "\n".join([*lines, "output mean(abs(h - Y))"])
    arrays = _normal(X=(rows, widths[0]), Y=(rows, widths[-1]))
    return _with_data(body, function, by_hand.network, arrays)


def diabetes():
    def function(xp, W, b, v, c, X, y):
        return xp.abs(xp.relu(X @ W + b) @ v + c - y).mean()

    def gradient(width, W, b, v, c, X, y):
        return by_hand.network(width, X, y[:, None], W0=W, b0=b, W1=v[:, None], b1=c)

    return Workload(
        (EXAMPLES / "diabetes_net.nac").read_text(), function, gradient, reads=("X", "y")
    )


def _hinge(xp, scores, Y, *decayed):
    decay = sum((weights**2).sum() for weights in decayed)
    return xp.relu(1 - (2 * Y - 1) * scores).sum() / len(Y) + 1e-3 * decay


def residual():
    def function(xp, first, W, b, last, X, Y):
        h = xp.relu(X @ first + b[0])
        for k in range(len(W)):
            h = h + xp.relu(h @ W[k] + b[k + 1])
        return _hinge(xp, h @ last, Y, first, W, last)

    source = (EXAMPLES / "digits_resnet.nac").read_text()
    return Workload(source, function, by_hand.residual, reads=("X", "Y"))


def convolutional():
    def function(xp, K, b, W, X, Y):
        h = xp.maxpool(xp.relu(xp.conv(X.reshape(-1, 1, 8, 8), K) + b[:, None, None]))
        return _hinge(xp, h.reshape(-1, 128) @ W, Y, K, W)

    source = (EXAMPLES / "digits_convnet.nac").read_text()
    return Workload(source, function, by_hand.convolutional, reads=("X", "Y"))


def low_rank(ratings, users, items, rank):
    def function(xp, U, V, i, j, r):
        return xp.abs((U[i] * V[j]).sum(1) - r).mean()

    generator = np.random.default_rng(1)
    positions = {
        "i": generator.integers(users, size=ratings),
        "j": generator.integers(items, size=ratings),
    }
    body = f"""input U[{users}, {rank}] = normal(0, 0.5)
        input V[{items}, {rank}] = normal(0, 0.5)
        output mean(abs(sum(U[i] * V[j], axis=1) - r))"""
    return _with_data(body, function, by_hand.low_rank, positions | _normal(r=ratings))


def recurrence(steps, width):
    def function(xp, W, U, v, X, y):
        states = xp.scan(lambda h, drive: xp.relu(h @ W + drive), 0 * v, X @ U)
        return xp.abs(states @ v - y).sum()

    body = f"""input W[{width}, {width}] = normal(0, {0.8 * width**-0.5})
        input U[3, {width}] = normal(0, 0.5)
        input v[{width}] = normal(0, 0.3)
        drive = X @ U
        h = zeros({width})
        loss = 0
        for k in range({steps}) {{
            h = relu(h @ W + drive[k])
            loss = loss + abs(h @ v - y[k])
        }}
        output loss"""
    return _with_data(
        body, function, by_hand.recurrence, _normal(X=(steps, 3), y=steps), unrolled=True
    )


def sparse_product(rows, columns, entries):
    """Rows have `entries` nonzeros on average, in random columns."""
    matrix = random_array((rows, columns), density=entries / columns, format="csr", rng=0)

    def function(xp, x, y):
        return xp.abs(xp.sparse_product(matrix, x) - y).sum()

    body = f"input x[{columns}] = normal(0, 0.3)\noutput sum(abs(A @ x - y))"
    gradient = partial(by_hand.matrix_vector, A=matrix)
    return _with_data(body, function, gradient, {"A": matrix, **_normal(y=rows)})


def sorting(rows, length):
    """The peers sort outright, which is nacc's relu variant."""

    def function(xp, x, w):
        return (xp.sort(x) @ w).sum()

    body = f"input x[{rows}, {length}] = normal(0, 1)\noutput sum(sort(x) @ w)"
    return _with_data(body, function, by_hand.sorting, _normal(w=length), has_softrelu=False)


def cumulative(n):
    def function(xp, x, y):
        return xp.abs(x.cumsum(0) - y).sum()

    body = f"input x[{n}] = normal(0, {n**-0.5})\noutput sum(abs(cumsum(x) - y))"
    return _with_data(body, function, by_hand.cumulative, _normal(y=n))


def simulation(steps):
    """A reservoir that leaks and cannot run below empty, to be kept near a level."""

    def function(xp, inflow):
        levels = xp.scan(lambda level, more: xp.relu(0.9 * level + more), 0 * inflow[0], inflow)
        return xp.abs(levels - 1).sum()

    source = f"""input inflow[{steps}] = normal(0, 0.5)
        level = 0
        loss = 0
        for k in range({steps}) {{
            level = relu(0.9 * level + inflow[k])
            loss = loss + abs(level - 1)
        }}
        output loss"""
    return Workload(source, function, by_hand.simulation, unrolled=True)


def scalar_gates(gates):
    circuit = irregular.Circuit(gates)
    return Workload(circuit.source(), circuit.function, circuit.by_hand, unrolled=True)


def _family(make, *sizes):
    return {"-".join(map(str, [make.__name__, *size])): partial(make, *size) for size in sizes}


# Made on demand, since some hold much data. Each family has sizes that no vector width divides.
WORKLOADS = {
    **_family(rosenbrock, ()),
    **_family(crescent, ()),
    **_family(chained, (50,), (1000,), (10_007,), (1_000_000,)),
    **_family(maxq, (50,), (1000,), (1_000_000,)),
    **_family(matrix_vector, (1000, 1000), (2003, 517), (200_003, 11)),
    **_family(total_variation, (383, 509)),
    **_family(network, (442, 10, 16, 1), (1009, 13, 37, 3), (1797, 64, 32, 32, 10)),
    **_family(network, (1_000_000, 8, 32, 32, 1), (5000, 784, 128, 10)),
    **_family(diabetes, ()),
    **_family(residual, ()),
    **_family(convolutional, ()),
    **_family(low_rank, (100_003, 943, 1682, 7)),
    **_family(recurrence, (500, 16)),
    **_family(scalar_gates, (1000,), (10_000,), (100_000,), (1_000_000,)),
}
# These have a target each, and stay out of the headline mean.
SINGLE_OPERATIONS = {
    **_family(sparse_product, (100_003, 20_011, 10)),
    **_family(sorting, (1, 10_007), (2003, 15)),
    **_family(cumulative, (100_003,)),
    **_family(simulation, (10_000,)),
}
WORKLOADS |= SINGLE_OPERATIONS
