"""Fits a network on part of the diabetes data, and predicts the rest."""

from pathlib import Path

import numpy as np

import nacc

HERE = Path(__file__).parent


def split_rows(held_out=42):
    """The training rows and the held-out rows, each as features and targets."""
    table = np.loadtxt(HERE / "data" / "diabetes.csv", delimiter=",", skiprows=1)
    return [(part[:, :-1], part[:, -1]) for part in np.split(table, [-held_out])]


def fit(features, targets):
    circuit = nacc.load(HERE / "prediction.nac", data={"X": features, "y": targets})
    return circuit.solve(delta=1e-3, epsilon=1e-3)


if __name__ == "__main__":
    training, (features, targets) = split_rows()
    # The means and scales stay those of the training rows.
    predictions = fit(*training).value("prediction", new={"X": features})
    print(f"Mean absolute error on held-out rows: {np.abs(predictions - targets).mean():.1f}")
