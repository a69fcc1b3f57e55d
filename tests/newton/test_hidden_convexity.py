"""Convex functions whose signs do not show it, and flat directions, still end with a bound."""

import numpy as np
import pytest
from scipy import optimize, special

import nacc
from nacc.ir.evaluate import evaluate
from nacc.tape.forms.piecewise import convex_form

DRAWS = np.random.default_rng(0)
X, Y = DRAWS.normal(size=(60, 3)), DRAWS.standard_t(2, size=60)
K = 1.345
LOSSES = {
    "where": lambda r: np.where(abs(r) < K, 0.5 * r**2, K * (abs(r) - 0.5 * K)),
    "doubled": lambda r: np.where(abs(r) <= K, r**2, 2 * K * abs(r) - K**2),
    "minimum": lambda r: (m := np.minimum(abs(r), K)) * (abs(r) - 0.5 * m),
    "clip": lambda r: (c := np.clip(r, -1, 3)) * (r - c / 2),
    "difference": lambda r: r**2 - np.maximum(abs(r) - K, 0) ** 2,
    "smooth hinge": lambda r: (
        np.where(r <= 0, 0.5 - r, np.where(r < 1, 0.5 * (1 - r) ** 2, 0)) + 0.5 * r
    ),
    "with a kink": lambda r: (m := np.minimum(abs(r), 2)) * (abs(r) - 0.5 * m) + abs(r - 1) + r * r,
}


def assert_bounds(circuit, minimum, tmp_path, **options):
    result = circuit.solve(**options)
    assert result.certified
    assert result.lower_bound <= minimum + 1e-12
    assert result.fun == pytest.approx(minimum, abs=1e-6)
    assert result.gap <= 1e-6
    result.save(tmp_path / "r.npz")
    assert circuit.verify(tmp_path / "r.npz").lower_bound == result.lower_bound
    return result


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_a_loss_in_pieces_is_bounded(loss, tmp_path):
    def fit(w):
        return loss(X @ w - Y).mean()

    options = {"xatol": 1e-10, "fatol": 1e-14}
    least = optimize.minimize(fit, np.zeros(3), method="Nelder-Mead", options=options).fun
    assert_bounds(nacc.trace(fit, np.zeros(3)), least, tmp_path)


LABELS, CLASSES, PRIOR = 1.0 * (Y > 0), np.eye(3)[np.arange(60) % 3], np.array([0.2, 0.3, 0.5])


def cross_entropy(chances):
    return -np.mean(LABELS * np.log(chances) + (1 - LABELS) * np.log(1 - chances))


FORMS = {
    "root mean square": lambda w: np.sqrt(np.mean((X @ w - Y) ** 2)),
    "root of a product": lambda w: np.sqrt((r := X @ w - Y) @ r),
    "charbonnier": lambda w: np.sqrt((X @ w - Y) ** 2 + 1e-3).mean(),
    "pseudo-huber": lambda w: special.pseudo_huber(1.3, X @ w - Y).mean(),
    "log cosh": lambda w: np.log(np.cosh(X @ w - Y)).mean(),
    "log mean exp": lambda w: np.log(np.mean(np.exp(X @ w - Y))),
    "logistic": lambda w: cross_entropy(1 / (1 + np.exp(-X @ w))),
    "odds": lambda w: cross_entropy(np.exp(z := X @ w) / (1 + np.exp(z))),
    "poisson": lambda w: np.mean((rate := np.exp(X @ w)) - abs(Y) * np.log(rate)),
    "probit": lambda w: -np.log(special.ndtr(np.sign(Y) * (X @ w))).mean(),
    "softmax": lambda w: -np.mean(CLASSES * np.log((e := np.exp(X * w)) / e.sum(1, keepdims=True))),
    "berhu": lambda w: np.where(abs(r := X @ w - Y) < 1, abs(r), (r * r + 1) / 2).mean(),
    "divergence": lambda p: np.sum(p * np.log(p / PRIOR)),
    "difference of logarithms": lambda p: np.sum(p * (np.log(p) - np.log(PRIOR))),
    "bits": lambda p: np.sum(p * np.log2(p)),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_common_form_is_bounded(name, tmp_path):
    form, start = FORMS[name], np.full(3, 0.1)
    lower = 1e-9 if form.__code__.co_varnames[0] == "p" else None
    options = {"xatol": 1e-10, "fatol": 1e-14}
    box = [(lower, None)] * 3
    least = optimize.minimize(form, start, method="Nelder-Mead", bounds=box, options=options).fun
    assert_bounds(nacc.trace(form, start, lower=lower), least, tmp_path)


def test_the_convex_form_is_the_same_function_or_there_is_none():
    grid, found = np.arange(-40, 41) / 8, 0
    z = nacc.input("z", len(grid))
    for seed in range(300):
        a, b, c, d, low, width = np.random.default_rng(seed).integers(-4, 9, 6) / 4
        held = nacc.clip(z, low, low + abs(width))
        loss = a * held * (z - held / 2) + b * abs(z - d) + c * nacc.relu(z - 1) ** 2 + d * z + 1
        form = convex_form(loss.node, lambda node: evaluate([node])[0])
        exact = evaluate([loss.node], {z.node: grid})[0]
        if form:
            found += 1
            # Eighths and quarters leave nothing to round.
            assert np.array_equal(evaluate([form], {z.node: grid})[0], exact), seed
            assert (np.diff(exact, 2) >= 0).all(), seed
    assert found > 50


def test_a_loss_that_bends_back_by_a_rounding_has_no_bound():
    slope = float(np.nextafter(1, 0))
    text = f"input x; m = min(abs(x), 1); output m * m / 2 + {slope} * relu(abs(x) - 1) - x / 2"
    assert nacc.parse(text).solve().lower_bound is None


@pytest.mark.parametrize("method", ["auto", "newton"])
def test_a_sum_of_the_largest_is_bounded(method, tmp_path):
    count, (rows, size) = 7, X.shape
    costs = np.r_[np.zeros(size), count, np.ones(rows)]
    sides = np.block([[side * X, -np.ones((rows, 1)), -np.eye(rows)] for side in (1, -1)])
    box = [(None, None)] * (size + 1) + [(0, None)] * rows
    least = optimize.linprog(costs, sides, np.r_[Y, -Y], bounds=box).fun
    w, seen = nacc.input("w", size), []
    circuit = nacc.Circuit(nacc.sum_largest(abs(X @ w - Y), count))
    result = assert_bounds(circuit, least, tmp_path, method=method, callback=seen.append)
    assert {each.x.shape for each in (result, *seen)} == {(size,)}


def test_sums_of_the_largest_in_each_row_may_be_constrained(tmp_path):
    x = nacc.input("x", (2, 4))
    circuit = nacc.Circuit(-x.sum(), [nacc.sum_largest(x, 2, axis=1) <= [1, 3]])
    assert assert_bounds(circuit, -8, tmp_path).multipliers[0] == pytest.approx([2, 2])


def test_a_sum_of_the_largest_that_counts_downward_has_no_bound():
    x = nacc.input("x", 4, start=[1, 2, 3, 4])
    assert nacc.Circuit(x @ x - nacc.sum_largest(x, 2)).solve().lower_bound is None


@pytest.mark.parametrize("loss", [abs, lambda r: r * r, lambda r: special.huber(1, r)])
def test_dummies_that_sum_to_the_intercept_are_bounded(loss, tmp_path):
    groups = [np.eye(count)[np.arange(60) % count] for count in (3, 4)]
    full = np.column_stack([np.ones(60), *groups, X, X[:, 0]])
    independent = np.column_stack([groups[0], groups[1][:, 1:], X])

    def fit(table):
        return nacc.trace(lambda w: loss(table @ w - Y).mean(), np.zeros(table.shape[1]))

    assert_bounds(fit(full), fit(independent).solve().fun, tmp_path)


def test_columns_that_differ_by_a_rounding_are_not_taken_for_equal():
    table = np.column_stack([X[:, 0], X[:, 0]])
    table[0, 1] = np.nextafter(table[0, 1], 9)
    result = nacc.Circuit(abs(table @ nacc.input("w", 2) - Y).sum()).solve()
    # Huge weights of opposite signs fit the first row exactly.
    least = nacc.Circuit(abs(X[1:, 0] * nacc.input("w") - Y[1:]).sum()).solve().fun
    assert result.lower_bound is None or result.lower_bound <= least


def test_a_variable_that_no_term_reads_is_left_alone():
    result = nacc.parse("input x = 2; output abs(0 * x + 1) + (0 * x - 2)**2").solve(
        method="newton"
    )
    assert (result.status, result.fun, *result.x) == ("certified", 5, 2)
