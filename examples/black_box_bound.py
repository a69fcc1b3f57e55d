"""Any deterministic black-box optimiser needs about d calls to find a stationary point.

This builds, against the optimiser that you pass in, a circuit on which its first d - 2 queries all
miss. An optimiser is a function `optimize(value_and_grad, start)`. The construction is that of
Jordan, Kornowski, Lin, Shamir and Zampetakis, "Deterministic Nonsmooth Nonconvex Optimization".
"""

import contextlib
import functools
import warnings

import numpy as np
from scipy import linalg, optimize, spatial

import nacc

METHODS = {"BFGS": "BFGS", "nacc.minimize": nacc.minimize}


class OutOfQueries(Exception):
    pass


def scipy_optimizer(method):
    return functools.partial(optimize.minimize, jac=True, method=method)


def record_queries(optimizer, value_and_grad, dimension, most):
    """The first points that the optimiser asks about."""
    queries = []

    def recorded(x):
        if len(queries) == most:
            raise OutOfQueries
        queries.append(np.array(x))
        return value_and_grad(x)

    with contextlib.suppress(OutOfQueries):
        optimizer(recorded, np.zeros(dimension))
    return np.array(queries)


def resisting_circuit(optimizer, dimension, lipschitz=7.0, gap=1.0):
    """The circuit, the queries, and the radius of the bump that hides each query.

    The circuit is `lipschitz`-Lipschitz, starts at 0 and stays above `-gap`. No query is
    (delta, epsilon)-stationary for delta < gap / lipschitz and epsilon < lipschitz / 252.
    """
    first_axis = np.eye(dimension)[0]
    queries = record_queries(
        optimizer, lambda _: (0.0, lipschitz / 7 * first_axis), dimension, dimension - 2
    )
    centres = np.unique(queries, axis=0)
    radius = spatial.distance.pdist(centres).min() / 4 if len(centres) > 1 else 1.0
    downhill = linalg.null_space(np.vstack([first_axis, centres]))[:, 0]
    if np.abs(centres @ downhill).max() > 1e-6 * radius:
        warnings.warn("the queries lie too close for float64 to keep the bound", stacklevel=2)

    x = nacc.input("x", dimension)
    offsets, height = x - centres, x @ downhill
    bumps = nacc.relu(1 - nacc.sum((offsets / radius) ** 2, axis=1))
    hidden_slope = height + nacc.sum(bumps * (offsets[:, 0] - height))
    return nacc.Circuit(nacc.max(lipschitz / 7 * hidden_slope, -gap)), queries, radius


if __name__ == "__main__":
    for name, method in METHODS.items():
        circuit, queries, _ = resisting_circuit(scipy_optimizer(method), dimension=20)
        lowest = min(map(circuit.compile().value, queries))
        print(f"{name}: {len(queries)} queries, the lowest at {lowest:g}; the minimum is -1")
