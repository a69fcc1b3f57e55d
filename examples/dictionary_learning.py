"""Recovers one atom of an orthogonal dictionary as the sparsest direction on the unit sphere."""

import numpy as np

import nacc


def make_signals(size=30, count=9000, density=0.3, seed=0):
    """A random orthogonal dictionary, and signals that each mix a few of its columns."""
    generator = np.random.default_rng(seed)
    dictionary, _ = np.linalg.qr(generator.standard_normal((size, size)))
    codes = generator.standard_normal((count, size)) * (generator.random((count, size)) < density)
    return dictionary, codes @ dictionary.T


def make_circuit(signals):
    size = signals.shape[1]
    atom = nacc.input("atom", size, start=np.full(size, size**-0.5))
    spread = nacc.mean(nacc.abs(nacc.data("signals", signals) @ atom))
    return nacc.Circuit(spread, constraints=[atom @ atom == 1])


if __name__ == "__main__":
    dictionary, signals = make_signals()
    result = make_circuit(signals).solve()
    print(result.message)
    print(f"Overlap with the nearest true atom: {np.abs(result.x @ dictionary).max():.6f}")
