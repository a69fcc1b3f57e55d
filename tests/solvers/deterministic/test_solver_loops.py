"""The compiled linear algebra against textbook formulas and SciPy, and its cache."""

import importlib.util

import numpy as np
import pytest
from numba import njit
from scipy.optimize import nnls

from nacc.solvers.deterministic.loops import hull, metric
from nacc.solvers.deterministic.loops.vectors import dot


@njit
def insert(columns):
    return hull.insert(columns)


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


@pytest.mark.parametrize("seed", range(10))
def test_the_hull_agrees_with_nonnegative_least_squares(seed):
    generator, size = np.random.default_rng(seed), 20
    columns = np.column_stack([generator.normal(0.4, 1, (80, size)), np.ones(80)])
    target = np.eye(size + 1)[-1]
    kept = hull.new_hull(size, size + 2)
    kept.state.lift, kept.residual[:] = 1.0, -target
    while (slopes := columns @ kept.residual).min() < -1e-12:
        kept.column[:] = columns[slopes.argmin()]
        assert insert(kept)
    expected = nnls(columns.T, target)[0]
    np.testing.assert_allclose(kept.residual, expected @ columns - target, atol=1e-11)
    weights = np.sort(kept.weights[: kept.state.count])
    np.testing.assert_allclose(weights, np.sort(expected[expected > 0]), atol=1e-9)


def test_a_damaged_cache_costs_only_time(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    source = tmp_path / "doubling.py"
    source.write_text(
        "from nacc.solvers.deterministic.loops.compiler import entry\n"
        "@entry\ndef double(x):\n    return 2 * x\n"
    )

    def load():
        module = importlib.util.module_from_spec(
            spec := importlib.util.spec_from_file_location("doubling", source)
        )
        spec.loader.exec_module(module)
        return module.double

    assert load()(2) == 4
    cached = list(tmp_path.rglob("*.nb[ic]"))
    assert cached
    for path in cached:
        path.write_bytes(path.read_bytes()[:40])
    assert load()(3) == 6
