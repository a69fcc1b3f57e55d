"""A bound from a few rows and a tangent is one for all the rows."""

import dataclasses

import numpy as np
import pytest

import nacc
from nacc.tape import rows

COUNT = 12_000
DRAWS = np.random.default_rng(0)
X = DRAWS.normal(size=(COUNT, 3))
Y = X @ [1.0, -2.0, 0.01] + DRAWS.standard_t(3, COUNT)
RARE = np.where(np.arange(COUNT)[:, None] % 5000 == 7, X, X * [0, 1, 1])
YEARS = np.vander(2005 + 5 * X[:, 0], 3)
FITS = {
    "absolute": lambda w: (abs(X @ w - Y).mean(), []),
    "squares": lambda w: ((r := X @ w - Y) @ r, []),
    "lasso": lambda w: (((X @ w - Y) ** 2).mean() + 0.3 * abs(w).sum(), []),
    "logistic": lambda w: (nacc.log(1 + nacc.exp(-np.sign(Y) * (X @ w))).mean(), []),
    "huber": lambda w: (nacc.huber(1.345, X @ w - Y).mean(), [w.sum() == 1]),
    "norms": lambda w: (nacc.norm(X - w, axis=1).mean(), []),
    "norm": lambda w: (nacc.norm(X @ w - Y) + 10 * abs(w).sum(), []),
    "root mean square": lambda w: (
        nacc.sqrt(((X @ w - Y) ** 2).mean()) + abs(X @ w).mean() / 9,
        [],
    ),
    "minimax": lambda w: (2 * abs(X @ w - Y).max(), []),
    "limits": lambda w: (((X @ w - Y) ** 2).mean(), [X @ w <= 4]),
    "largest": lambda w: (nacc.sum_largest(abs(X @ w - Y), 600) / 600, []),
    "rare column": lambda w: (((RARE @ w - Y) ** 2).mean(), []),
    "years": lambda w: (abs(YEARS @ w - Y).mean(), []),
}


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(rows, "_BLOCK_EDGES", 1 << 15)


def fit(name):
    return nacc.Circuit(*FITS[name](nacc.input("w", 3)))


@pytest.mark.parametrize("name", FITS)
def test_the_bound_is_that_of_all_the_rows(name, tmp_path, monkeypatch):
    circuit = fit(name)
    result = circuit.solve()
    assert result.certified
    assert 0 < len(result.evidence.rows) < COUNT / 2
    result.save(tmp_path / "r.npz")
    verdict = circuit.verify(tmp_path / "r.npz")
    assert (verdict.valid, verdict.lower_bound) == (True, result.lower_bound)
    whole = circuit.solve(method="newton")
    assert whole.fun * (1 - 1e-6) <= result.lower_bound <= whole.fun
    for ours, theirs in zip(result.multipliers, whole.multipliers, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_zeros_are_exact_and_threads_change_no_bit():
    one, two = (fit("lasso").solve(threads=threads) for threads in (1, 2))
    assert one.x[2] == 0
    assert (one.x.tobytes(), one.lower_bound) == (two.x.tobytes(), two.lower_bound)


def test_stationarity_that_is_asked_for_comes_with_the_bound():
    circuit = fit("absolute")
    result = circuit.solve(delta=1e-4, epsilon=1e-4)
    assert result.certified
    assert result.gradient_norm <= 1e-4
    assert result.gap <= 1e-6
    assert circuit.verify(result).valid


@pytest.mark.parametrize(
    "forge",
    [
        lambda e: e._replace(rows=e.rows[1:]),
        lambda e: e._replace(rows=e.rows[::-1]),
        lambda e: e._replace(rows=e.rows + 0.5),
        lambda e: e._replace(rows=e.rows + COUNT),
        lambda e: e._replace(rows=e.rows * np.nan),
        lambda e: e._replace(rows=None),
        lambda e: e._replace(tangent=e.tangent + 0.1),
        lambda e: e._replace(tangent=None),
        lambda e: e._replace(anchor=None),
    ],
)
def test_a_forgery_is_rejected(forge):
    circuit = fit("absolute")
    result = circuit.solve()
    assert not circuit.verify(dataclasses.replace(result, evidence=forge(result.evidence))).valid


def test_one_concave_row_far_down_leaves_no_false_bound():
    weights = np.ones(COUNT)
    weights[-1] = -1.0
    w = nacc.input("w", 3)
    far = np.append(Y[:-1], 1e6)
    steep = np.vstack([X[:-1], [1e5, 0, 0]]) @ w
    assert nacc.Circuit(weights @ nacc.relu(steep - far)).solve().lower_bound is None


@pytest.mark.parametrize(
    "objective",
    [
        lambda r: abs(r[1:] - r[:-1]).mean(),
        lambda r: abs(r[::-1] - Y).mean(),
        lambda r: abs(r - r.mean()).mean(),
        lambda r: -r.max(),
        lambda r: -nacc.norm(r),
        lambda r: abs(r + nacc.input("each", COUNT)).mean(),
    ],
)
def test_rows_that_read_each_other_stay_whole(objective):
    circuit = nacc.Circuit(objective(X @ nacc.input("w", 3) - Y))
    assert rows.row_terms(circuit.program, 1000) is None


def test_a_constraint_on_a_sum_keeps_all_its_rows():
    w = nacc.input("w", 3)
    terms = rows.row_terms(nacc.Circuit(abs(X @ w).sum(), [(X @ w).sum() <= 0]).program, 1000)
    assert [key.axis for key in terms.excesses] == [None]


def test_rows_that_contradict_each_other_are_proven_to():
    w = nacc.input("w", 3)
    circuit = nacc.Circuit(w @ w, [abs(X @ w - Y) <= 1])
    result = circuit.solve()
    assert (result.status, result.message[:7]) == ("infeasible", "Proven:")
    assert "proven: no point" in circuit.verify(result).reason
