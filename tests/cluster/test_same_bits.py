"""A cluster against one machine. `python -m tests.cluster.test_same_bits COUNT` runs more seeds."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from distributed import Client

import nacc
from nacc.certify import check_certificate, enclose_value
from tests.cluster.conftest import ON_LOOPBACK
from tests.oracles.random_circuits import random_point, random_program

FIT = """
def standardize(A) = (A - mean(A, axis=0)) / std(A, axis=0)
data X = standardize(load("rows.parquet", drop="y"))
data y = standardize(load("rows.parquet", column="y"))
input w[7] = normal(0, 0.3)
input c in [min(y), max(y)]
r = X @ w + c - y
"""
FORMS = {
    "network": """
        input W[7, 13] = normal(0, 0.3)
        input V[13, 13] = normal(0, 0.3)
        output mean(abs(sum(relu(relu(X @ W + c) @ V), axis=1) + r))""",
    "maximum": "output max(abs(r))",
    "maximum of a network": """
        input W[7, 9] = normal(0, 0.3)
        output max(sum(relu(X @ W), axis=1) - y)""",
    "norm and penalty": "output norm(r) + sum(abs(w))",
    "logsumexp": "output logsumexp(r)",
    "centred": "output mean(abs(r - mean(r)))",
    "differences": "output mean(abs(r[1:] - r[:-1]))",
    "lagged data": "output mean(abs(X[:-1] @ w + c * y[:-1] - y[1:]))",
    "reversed": "output mean(abs(r * r[::-1]))",
    "masked data": "output mean(abs(X[y > 0] @ w - y[y > 0]))",
    "masked values": "output mean(abs(r[y > 0]))",
    "two lengths": "output mean(abs(r[:200000])) + mean(relu(X[200000:] @ w))",
    "a few rows": "output mean(abs(r)) + abs(X[5] @ w) + sum(relu(X[-3:] @ w))",
    "columns": "output mean(abs(X[:, 0] * w[0] + X[:, 1:3] @ w[1:3] - sum(X * X, axis=1)))",
    "statistics alone": "output sum(abs(X.T @ X @ w - X.T @ y))",
    "a variable for each row": "input s[len(y)] = 0.5\noutput mean(abs(r - s)) + mean(s * s)",
    "weights on the rows": "input s[len(y)] = 0.5\noutput sum(abs(X.T @ s - w))",
    "classes": """
        input W[7, 2] = normal(0, 0.3)
        output mean(cross_entropy(X @ W, y > 0))""",
    "groups": "input g[40] = normal(0, 1)\noutput mean(abs(r + g[(abs(y) * 1000 // 1) % 40]))",
    "elementwise": "output mean(abs(X * c - 1))",
}


def facts(circuit, points):
    """All that should agree, as bytes. Each kernel is called twice, since it keeps its memory."""
    found = {"fingerprint": circuit.fingerprint}
    for smoothing in (0, 0.05):
        kernel = circuit.compile(smoothing)
        found[smoothing] = [np.append(*kernel.value_and_grad(point)).tobytes() for point in points]
    program, x = circuit.program, points[0]
    found["verdict"] = check_certificate(program, x, points, [0.25, 0.75], 1e3, 1e30)
    found["enclosure"] = enclose_value(program, program.output, x)
    found["value"] = program.values([program.output], x)[0].tobytes()
    return found


def two_points(circuit):
    return np.array([random_point(circuit.program, seed) for seed in (1, 2)])


@pytest.mark.parametrize("form", FORMS)
def test_kernels_checker_and_fingerprint_agree(form, folder, client):
    alone, spread = (
        nacc.parse(FIT + FORMS[form], directory=folder, scheduler=each) for each in (None, client)
    )
    expected = facts(alone, two_points(alone))
    assert expected["verdict"].valid
    assert spread.program.row_workers()
    assert facts(spread, two_points(alone)) == expected


def compare_random_circuits(seed, folder, client):
    def stored(name, array):
        np.save(folder / f"{name}.npy", array)
        return nacc.data(name, folder / f"{name}.npy", scheduler=client)

    options = {"smooth": seed % 2, "rows": 9001 + 1777 * (seed % 13), "longest": 5, "steps": 4}
    alone = nacc.Circuit.of(random_program(seed, **options))
    spread = nacc.Circuit.of(random_program(seed, **options, data=stored))
    assert facts(spread, two_points(alone)) == facts(alone, two_points(alone))


@pytest.mark.parametrize("seed", range(8))
def test_random_circuits_agree(seed, tmp_path, client):
    compare_random_circuits(seed, tmp_path, client)


@pytest.mark.parametrize(
    ("ending", "options"),
    [
        ("output mean(abs(r))", {}),
        ("require mean(r) >= 0.1\noutput mean(abs(r))", {}),
        ("require r <= 1\noutput mean(abs(r))", {"max_calls": 25}),
        ("output mean(huber(1, r)) + 0.1 * sum(abs(w))", {}),
        ("output max(abs(r))", {}),
        ("output mean(abs(r))", {"method": "goldstein", "max_calls": 40}),
        ("output mean(abs(r))", {"method": "pisgd", "steps": 200}),
    ],
)
def test_solves_agree(ending, options, folder, client):
    alone, spread = (
        nacc.parse(FIT + ending, directory=folder, scheduler=each).solve(**options)
        for each in (None, client)
    )
    assert alone.success or "max_calls" in options
    for name in ("x", "fun", "points", "weights", "gradient_norm", "violation", "nfev", "status"):
        assert np.array_equal(getattr(alone, name), getattr(spread, name)), name
    assert alone.lower_bound == spread.lower_bound
    assert alone.lower_bound is not None or options
    assert alone.circuit.verify(spread) == spread.circuit.verify(alone)


if __name__ == "__main__":
    failures = 0
    with Client(n_workers=3, **ON_LOOPBACK) as started:
        for number in range(int(sys.argv[1])):
            with tempfile.TemporaryDirectory() as directory:
                try:
                    compare_random_circuits(number, Path(directory), started)
                except AssertionError:
                    failures += 1
                    print(f"seed {number} disagrees", flush=True)
    sys.exit(bool(failures))
