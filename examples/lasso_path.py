"""Follows the lasso over 50 penalty weights, on one compiled kernel and with warm starts."""

from pathlib import Path

import numpy as np

import nacc

ALPHAS = np.geomspace(0.6, 0.001, 50)


def load_circuit():
    return nacc.load(Path(__file__).with_name("lasso.nac"))


def lasso_path(circuit, alphas=ALPHAS):
    results, start = [], None
    for alpha in alphas:
        start = circuit.with_data(alpha=alpha).solve(start=start)
        results.append(start)
    return results


if __name__ == "__main__":
    for alpha, result in zip(ALPHAS, lasso_path(load_circuit()), strict=True):
        used = np.count_nonzero(np.abs(result.x) > 1e-6)
        print(f"alpha {alpha:.4f}: loss {result.fun:.6f}, {used} features, {result.status}")
