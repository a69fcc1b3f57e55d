"""Gradients alone never suffice to find a stationary point, even in one dimension.

The optimiser is told the slope 1 everywhere, and always the value 0, which tells it nothing.
Wherever it stops, a 1-Lipschitz circuit with values in [-1, 1] has those slopes and is steep there.
The construction is from the paper that black_box_bound.py names.
"""

import functools

import numpy as np
from scipy import optimize

import nacc


def resisting_circuit(optimizer, delta):
    """The circuit, the queries, and the answer, within `delta` (below 1) of which the slope is 1.

    `optimizer(value_and_grad, start)` must end, and return a result with an `x`.
    """
    queries = []

    def slope_only(x):
        queries.append(float(x[0]))
        return 0.0, np.ones(1)

    answer = float(optimizer(slope_only, np.zeros(1)).x[0])
    points = np.unique(queries)
    distances = np.abs(points - answer)
    # The ramp ends in the widest stretch between delta and 1 that no query falls in.
    marks = np.unique(np.clip([*distances, delta, 1], delta, 1))
    widest = np.argmax(np.diff(marks))
    reach, room = marks[widest : widest + 2].mean(), np.diff(marks)[widest] / 2
    outside = points[distances > reach]
    width = np.diff(outside).min(initial=room) / 5

    x = nacc.input("x", 1)
    teeth = 2 * nacc.clip(x - outside, -width, width) - nacc.clip(
        x - outside, -2 * width, 2 * width
    )
    return nacc.Circuit(nacc.clip(x - answer, -reach, reach) + nacc.sum(teeth)), queries, answer


if __name__ == "__main__":
    for name, method in (("BFGS", "BFGS"), ("nacc.minimize", nacc.minimize)):
        optimizer = functools.partial(optimize.minimize, jac=True, method=method)
        circuit, queries, answer = resisting_circuit(optimizer, delta=0.5)
        _, (slope,) = circuit.compile().value_and_grad([answer])
        print(f"{name}: {len(queries)} queries, then the answer {answer:g}, of slope {slope:g}")
