"""The compiled linear algebra against textbook formulas and SciPy."""

import numpy as np
import pytest
from numba import njit
from scipy.optimize import nnls

from nacc.solvers.deterministic.loops import hull, members, metric
from nacc.solvers.deterministic.loops.problem import LoopProblem, new_tally
from nacc.solvers.deterministic.loops.vectors import dot


@njit
def insert(kept, gradient):
    if kept.state.count == 0:
        hull.clear(kept, 1.0)
    inserted = hull.insert(kept, gradient)
    while hull.hold(kept):
        pass
    return inserted


@njit
def shortest(kept, direction):
    return hull.shortest(kept, direction) * direction


def bfgs(matrix, step, change):
    projection = np.eye(step.size) - np.outer(step, change) / (step @ change)
    return projection @ matrix @ projection.T + np.outer(step, step) / (step @ change)


def test_dot_covers_every_length():
    call = njit(lambda left, right: dot(left, right))
    for size in range(50):
        left = np.arange(size, dtype=float)
        assert call(left, left + 1) == sum(k * (k + 1) for k in range(size))


def test_the_dense_metric_is_bfgs():
    update = njit(lambda *arguments: metric.dense_update(*arguments))
    generator, size = np.random.default_rng(0), 21
    matrix, hessian = np.eye(size), np.diag(generator.uniform(1, 9, size))
    dense, gradient = metric.new_metric(np.ones(size)), generator.normal(size=size)
    direction = -gradient
    for step in generator.normal(size=(6, size)):
        dense.steps[0], dense.changes[0] = step, hessian @ step
        gradient = gradient + hessian @ step
        update(dense, gradient, direction)
        matrix = bfgs(matrix, step, hessian @ step)
        np.testing.assert_allclose(direction, -matrix @ gradient, atol=1e-11)


def test_the_limited_metric_is_bfgs_on_the_last_pairs():
    update = njit(lambda limited: metric.limited_update(limited))
    multiply = njit(lambda limited, vector: metric.limited_direction(limited, vector))
    generator, size = np.random.default_rng(1), 9
    limited, curvatures = metric.new_metric(np.ones(size), 3), generator.uniform(1, 9, size)
    steps = generator.normal(size=(7, size))
    for count, step in enumerate(steps):
        limited.steps[count % 4], limited.changes[count % 4] = step, curvatures * step
        update(limited)
    matrix = np.diag(limited.diagonal)
    for step in steps[-3:]:
        matrix = bfgs(matrix, step, curvatures * step)
    vector = np.ones(size)
    multiply(limited, vector)
    np.testing.assert_allclose(vector, matrix.sum(axis=1), atol=1e-12)


def test_a_blocked_variable_leaves_the_inverse_of_the_others_hessian():
    hold = njit(lambda *arguments: members.hold_blocked(*arguments))
    generator, size = np.random.default_rng(2), 12
    root, gradient = generator.normal(size=(size, size)), generator.normal(size=size)
    hessian, dense = root @ root.T + np.eye(size), metric.new_metric(np.ones(size))
    dense.triangle[:] = np.linalg.inv(hessian)[np.tril_indices(size)]
    direction = -np.linalg.solve(hessian, gradient)
    lower = np.where(np.arange(size) % 3, 0.0, -1.0)
    hold(
        LoopProblem(new_tally(), lower, np.ones(size), np.zeros(size)), dense, 0 * lower, direction
    )
    count = dense.state.count
    free = dense.members[:count]
    assert 4 <= count < size - 1
    assert (direction[:count][lower[free] == 0] >= 0).all()
    inverse = np.linalg.inv(hessian[np.ix_(free, free)])
    np.testing.assert_allclose(direction[:count], -inverse @ gradient[free], atol=1e-12)
    left, right = dense.pending[:2, :count]
    missing = (inverse - np.outer(left, right) - np.outer(right, left))[np.tril_indices(count)]
    np.testing.assert_allclose(dense.triangle[: missing.size], missing, atol=1e-12)


@pytest.mark.parametrize("near", [0, 0.3, 0.6])
@pytest.mark.parametrize("seed", range(10))
def test_the_hull_agrees_with_nonnegative_least_squares(seed, near):
    generator, size = np.random.default_rng(seed), 60
    gradients = generator.normal(generator.normal(0, 1, size), 1, (80, size))
    gradients *= generator.random(gradients.shape) < (0.3 if seed % 2 else 1)
    kept, vector = hull.new_hull(size, size + 2), np.zeros(size)
    kept.near_lower[:-1], kept.near_upper[:-1] = generator.random((2, size)) < near
    by_slot = np.zeros((size + 2, size))
    while not kept.state.count or (gradients @ vector).min() < vector @ vector - 1e-12:
        by_slot[kept.slots[kept.state.count]] = chosen = gradients[(gradients @ vector).argmin()]
        assert insert(kept, chosen)
        vector = np.nan_to_num(shortest(kept, vector))
    eye = np.eye(size + 1)
    lifted = np.column_stack([gradients, np.ones(80)])
    columns = np.vstack([lifted, -eye[kept.near_lower], eye[kept.near_upper]])
    best = nnls(columns.T, eye[-1])[0] @ columns
    np.testing.assert_allclose(vector, best[:-1] / best[-1], atol=1e-10)
    weights = kept.weights[: kept.state.count]
    mean = weights @ by_slot[kept.slots[: weights.size]] / weights.sum()
    absorbed = np.where(mean > 0, kept.near_lower[:-1], kept.near_upper[:-1])
    assert weights.min() >= 0
    np.testing.assert_allclose(np.where(absorbed, 0, mean), vector, atol=1e-10)
