"""The examples, each against an answer that nacc had no part in."""

from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import linprog
from sklearn.linear_model import Lasso, LogisticRegression, QuantileRegressor

import nacc
from examples import dictionary_learning, held_out, lasso_path, quantile_regression
from nacc.backend.runtime.executable import Executable

EXAMPLES = Path(__file__).parents[2] / "examples"


def solved(name):
    circuit = nacc.load(EXAMPLES / f"{name}.nac")
    result = circuit.solve()
    assert result.status == "certified"
    assert circuit.verify(result).valid
    return result


def test_cvar_portfolio_matches_linear_programming():
    result = solved("cvar_portfolio")
    returns = result.value("returns")
    days, assets = returns.shape
    padding = np.zeros(days + 1)
    reference = linprog(
        np.r_[np.zeros(assets), 1, np.full(days, 1 / (0.05 * days))],
        A_ub=np.vstack(
            [np.c_[-returns, -np.ones(days), -np.eye(days)], np.r_[-returns.mean(axis=0), padding]]
        ),
        b_ub=np.r_[np.zeros(days), -0.0015],
        A_eq=[np.r_[np.ones(assets), padding]],
        b_eq=[1],
        bounds=[(0, 1)] * assets + [(None, None)] + [(0, None)] * days,
    )
    assert result.fun == pytest.approx(reference.fun, abs=1e-5)
    assert abs(result.value("holdings").sum() - 1) <= 1e-6


def test_minimum_fuel_matches_linear_programming():
    result = solved("minimum_fuel")
    motion, push = np.array([[1, 0.25], [0, 0.98]]), np.array([0, 0.25])
    effects = np.stack([np.linalg.matrix_power(motion, 39 - k) @ push for k in range(40)], axis=1)
    drift = np.linalg.matrix_power(motion, 40) @ [6, 1]
    reference = linprog(
        np.full(80, 0.25), A_eq=np.c_[effects, -effects], b_eq=-drift, bounds=(0, 1)
    )
    assert result.fun == pytest.approx(reference.fun, abs=1e-5)
    assert np.abs(effects @ result.x + drift).max() <= 1e-6


def test_the_filter_matches_linear_programming():
    passing, stopping = (
        np.cos(np.pi * np.outer(band, np.arange(16)))
        for band in (np.linspace(0, 0.3, 60), np.linspace(0.42, 1, 120))
    )
    reference = linprog(
        np.eye(17)[16],
        A_ub=np.c_[
            np.vstack([passing, -passing, stopping, -stopping]), np.repeat([0, -1], [120, 240])
        ],
        b_ub=np.repeat([1.01, -0.99, 0], [60, 60, 240]),
        bounds=(None, None),
    )
    assert solved("filter_design").fun == pytest.approx(reference.fun, abs=1e-5)


def test_dictionary_learning_recovers_an_atom():
    dictionary, signals = dictionary_learning.make_signals(size=12, count=1500)
    result = dictionary_learning.make_circuit(signals).solve()
    assert result.certified
    assert np.abs(result.x @ dictionary).max() == pytest.approx(1, abs=1e-6)


def test_the_lasso_path_compiles_once_and_matches_scikit_learn(monkeypatch):
    circuit = lasso_path.load_circuit()
    circuit.solve()
    with monkeypatch.context() as patch:
        patch.setattr(Executable, "__init__", lambda *_: pytest.fail("compiled again"))
        results = lasso_path.lasso_path(circuit)
    features, targets = circuit.value("X"), circuit.value("y")
    for alpha, result in zip(lasso_path.ALPHAS, results, strict=True):
        model = Lasso(alpha, fit_intercept=False, tol=1e-12, max_iter=10**5).fit(features, targets)
        residuals = model.predict(features) - targets
        assert result.certified
        assert result.fun == pytest.approx(
            np.mean(residuals**2) / 2 + alpha * np.abs(model.coef_).sum(), abs=1e-6
        )


def test_held_out_predictions_are_those_of_numpy():
    (features, targets), (new_features, new_targets) = held_out.split_rows()
    result = held_out.fit(features, targets)
    fitted = result.variables
    scaled = (new_features - features.mean(axis=0)) / features.std(axis=0)
    network = np.maximum(scaled @ fitted["W"] + fitted["b"], 0) @ fitted["v"] + fitted["c"]
    predictions = result.value("prediction", new={"X": new_features})
    np.testing.assert_allclose(predictions, targets.mean() + targets.std() * network, rtol=1e-13)
    assert np.abs(predictions - new_targets).mean() < 0.7 * np.abs(new_targets - 152).mean()


def test_quantile_regression_matches_scikit_learn():
    features, targets = quantile_regression.make_rows(count=1000)
    result = quantile_regression.make_circuit(features, targets).solve()
    model = QuantileRegressor(quantile=quantile_regression.QUANTILE, alpha=0).fit(features, targets)
    assert result.certified
    assert result.fun == pytest.approx(
        quantile_regression.pinball_loss(targets - model.predict(features)), abs=1e-6
    )


def test_chained_cb3():
    assert solved("standard/chained_cb3").fun == pytest.approx(98, abs=1e-3)


def test_logistic_lasso_matches_scikit_learn():
    result = solved("logistic_lasso")
    features, odd = result.value("X"), result.value("odd")
    model = LogisticRegression(alpha=0.01 * len(odd), l1_ratio=1, solver="saga", tol=1e-6)
    scores = (
        model.set_params(max_iter=1000, random_state=0)
        .fit(features, odd)
        .decision_function(features)
    )
    loss = np.mean(np.logaddexp(0, scores) - odd * scores) + 0.01 * np.abs(model.coef_).sum()
    assert result.fun == pytest.approx(loss, abs=1e-5)


def test_the_fermat_weber_point_is_a_site():
    result = solved("fermat_weber")
    sites, weights = result.value("sites"), result.value("weights")
    offsets = sites[1:] - sites[0]
    pull = weights[1:] @ (offsets / np.linalg.norm(offsets, axis=1, keepdims=True))
    assert np.linalg.norm(pull) < weights[0]
    assert np.linalg.norm(result.x - sites[0]) <= result.delta


def test_denoising_matches_its_dual():
    result = solved("denoising")
    noisy = result.value("noisy").ravel()
    pixels = np.eye(144).reshape(12, 12, 144)
    corner = pixels[:-1, :-1]
    differences = np.stack([pixels[1:, :-1] - corner, pixels[:-1, 1:] - corner]).reshape(2, -1, 144)
    dual = np.zeros((2, 121))
    for _ in range(5000):
        dual += differences @ (noisy - np.tensordot(dual, differences)) / 4.1
        dual /= np.maximum(1, np.hypot(*dual) / 0.1)
    lowest = (noisy @ noisy - np.square(noisy - np.tensordot(dual, differences)).sum()) / 2
    assert lowest <= result.fun <= lowest + 1e-4
