"""Fits the 90th percentile of a target whose noise has heavy tails and a varying scale."""

import numpy as np

import nacc

QUANTILE = 0.9


def make_rows(count=20_000, size=10, seed=0):
    generator = np.random.default_rng(seed)
    features = generator.standard_normal((count, size))
    noise = (1 + np.abs(features[:, 0])) * generator.standard_t(3, count)
    return features, features @ generator.standard_normal(size) + noise


def pinball_loss(residuals):
    """Works on arrays and on expressions alike."""
    return np.mean(np.maximum(QUANTILE * residuals, (QUANTILE - 1) * residuals))


def make_circuit(features, targets):
    slopes, intercept = nacc.input("slopes", features.shape[1]), nacc.input("intercept")
    predictions = nacc.data("features", features) @ slopes + intercept
    residuals = nacc.data("targets", targets) - predictions
    return nacc.Circuit(pinball_loss(residuals), names={"residuals": residuals})


if __name__ == "__main__":
    result = make_circuit(*make_rows()).solve()
    print(result.message)
    print(f"Rows under the fitted plane: {np.mean(result.value('residuals') < 0):.1%}")
