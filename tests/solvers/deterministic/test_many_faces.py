"""Problems where hundreds or thousands of faces bind, against linear programming and SciPy.

The budgets are a few times what the solves need, and far below what they take if faces cost much.
"""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog, minimize, nnls

import nacc


def certified(circuit, most_calls):
    result = circuit.solve()
    assert result.certified, result.message
    assert result.nfev < most_calls
    return result


def sparse_mixture(rows, columns):
    generator = np.random.default_rng(0)
    matrix = generator.random((rows, columns))
    weights = generator.random(columns) * (generator.random(columns) < 0.05)
    return matrix, matrix @ weights + generator.laplace(size=rows)


def test_transport():
    size = 60
    cost = np.random.default_rng(0).uniform(1, 10, (size, size))
    ship = nacc.input("ship", (size, size), lower=0)
    circuit = nacc.Circuit((cost * ship).sum(), [ship.sum(1) <= 120, ship.sum(0) == 100])
    eye, ones = sparse.eye(size), np.ones(size)
    supplies, demands = sparse.kron(eye, [ones]), sparse.kron([ones], eye)
    expected = linprog(cost.ravel(), supplies, 120 * ones, demands, 100 * ones).fun
    assert certified(circuit, 15_000).fun == pytest.approx(expected, rel=1e-8)


def test_nonnegative_least_absolute_deviations():
    matrix, target = sparse_mixture(200, 600)
    x = nacc.input("x", 600, lower=0)
    dual = linprog(-target, matrix.T, np.zeros(600), bounds=(-1, 1))
    result = certified(nacc.Circuit(abs(matrix @ x - target).sum()), 10_000)
    assert result.fun == pytest.approx(-dual.fun, rel=1e-8)


def test_nonnegative_least_squares():
    matrix, target = sparse_mixture(200, 3000)
    x = nacc.input("x", 3000, lower=0)
    result = certified(nacc.Circuit(((matrix @ x - target) ** 2).sum()), 5000)
    assert result.fun == pytest.approx(nnls(matrix, target)[1] ** 2, rel=1e-8)


def test_a_long_only_portfolio_of_least_conditional_value_at_risk():
    generator, days, assets = np.random.default_rng(0), 300, 1000
    market = generator.normal(size=(days, 1)) * generator.uniform(0.5, 1.5, assets)
    returns = 0.01 * (market + 2 * generator.normal(size=(days, assets)))
    x, level = nacc.input("x", assets, lower=0, start=1 / assets), nacc.input("level")
    risk = level + 20 * nacc.relu(-(returns @ x) - level).mean()
    expected = linprog(
        np.r_[np.zeros(assets), 1, np.full(days, 20 / days)],
        np.c_[-returns, -np.ones(days), -np.eye(days)],
        np.zeros(days),
        [np.r_[np.ones(assets), np.zeros(days + 1)]],
        [1],
        [(0, None)] * assets + [(None, None)] + [(0, None)] * days,
    ).fun
    result = certified(nacc.Circuit(risk, [x.sum() == 1]), 20_000)
    assert result.fun == pytest.approx(expected, rel=1e-6)


def test_boxed_total_variation_is_the_clipped_answer_without_the_box():
    generator, size = np.random.default_rng(0), 400
    signal = np.repeat(generator.normal(size=20), size // 20) + 0.3 * generator.normal(size=size)

    def denoised(flows):
        return signal + np.diff(flows, prepend=0, append=0)

    flows = minimize(
        lambda flows: (denoised(flows) @ denoised(flows) / 2, -np.diff(denoised(flows))),
        np.zeros(size - 1),
        jac=True,
        bounds=[(-0.5, 0.5)] * (size - 1),
        options={"ftol": 0, "gtol": 1e-10},
    ).x
    x = nacc.input("x", size, lower=-0.5, upper=0.5)
    result = certified(nacc.Circuit(((x - signal) ** 2).sum() + abs(x[1:] - x[:-1]).sum()), 6000)
    expected = np.clip(denoised(flows), -0.5, 0.5)
    np.testing.assert_allclose(result.x, expected, atol=1e-5)


def test_the_dual_of_a_support_vector_machine_closes_the_gap():
    generator = np.random.default_rng(0)
    features = generator.normal(size=(1500, 10))
    signed = features * np.sign(features[:, :1] + 0.5 * generator.normal(size=(1500, 1)))
    shares = nacc.input("shares", 1500, lower=0, upper=1)
    result = certified(nacc.Circuit(((shares @ signed) ** 2).sum() / 2 - shares.sum()), 5000)
    weights = result.x @ signed
    primal = weights @ weights / 2 + np.maximum(1 - signed @ weights, 0).sum()
    assert -result.fun == pytest.approx(primal, rel=1e-6)
