"""Times whole jobs beside scikit-learn, and beside PyGRANSO where it can be imported.

Run `python -m benchmarks.jobs` from the checkout. nacc's times include checking the certificate,
and come after a first solve that compiles.
"""

import functools
import importlib.util

import numpy as np
from sklearn.linear_model import QuantileRegressor, lasso_path

from benchmarks.timing import least_time, timed
from examples import dictionary_learning, quantile_regression
from examples import lasso_path as lasso_example

PEER_SECONDS = 60.0


def pygranso_sphere(signals, start, target, seconds):
    """Runs until the value is `target` at a point as feasible as nacc's, or the time is up."""
    import torch
    from pygranso.pygranso import pygranso
    from pygranso.pygransoStruct import pygransoStruct

    rows = torch.tensor(signals)

    def problem(variables):
        equalities = pygransoStruct()
        equalities.sphere = variables.atom.T @ variables.atom - 1
        return [(rows @ variables.atom).abs().mean(), None, equalities]

    options = pygransoStruct()
    options.torch_device, options.x0 = torch.device("cpu"), torch.tensor(start[:, None])
    options.print_level, options.quadprog_info_msg = 0, False
    options.fvalquit, options.viol_eq_tol = target, 1e-6
    options.maxit, options.maxclocktime = 10**6, seconds
    return pygranso(var_spec={"atom": [start.size, 1]}, combined_fn=problem, user_opts=options)


def dictionary():
    _, signals = dictionary_learning.make_signals()
    circuit = dictionary_learning.make_circuit(signals)
    ours, result = least_time(circuit.solve)
    print(f"dictionary learning: nacc {result.status} at {result.fun:.7f} in {ours:.3f} s")
    if not importlib.util.find_spec("pygranso"):
        print("  PyGRANSO is not installed")
        return
    race = functools.partial(pygranso_sphere, signals, circuit.start, result.fun + 1e-6)
    race(seconds=0.1)
    theirs, run = timed(lambda: race(seconds=PEER_SECONDS))
    outcome = "reached that value" if run.termination_code == 2 else "ended short of that value"
    print(f"  PyGRANSO {outcome}: {run.final.f:.7f} in {theirs:.3f} s, ratio {theirs / ours:.1f}")


def quantiles():
    features, targets = quantile_regression.make_rows()
    ours, result = least_time(quantile_regression.make_circuit(features, targets).solve)
    print(f"quantile regression: nacc {result.status} at {result.fun:.9f} in {ours:.3f} s")
    model = QuantileRegressor(quantile=quantile_regression.QUANTILE, alpha=0)
    theirs, _ = timed(lambda: model.fit(features, targets))
    loss = quantile_regression.pinball_loss(targets - model.predict(features))
    print(f"  scikit-learn {loss:.9f} in {theirs:.3f} s, ratio {theirs / ours:.1f}")


def lasso():
    circuit, alphas = lasso_example.load_circuit(), lasso_example.ALPHAS
    features, targets = circuit.value("X"), circuit.value("y")
    ours, results = least_time(lambda: lasso_example.lasso_path(circuit))
    theirs, (_, slopes, _) = least_time(
        lambda: lasso_path(features, targets, alphas=alphas, tol=1e-10, max_iter=10**5)
    )
    errors = np.square(features @ slopes - targets[:, None]).mean(axis=0)
    losses = errors / 2 + alphas * np.abs(slopes).sum(axis=0)
    apart = np.abs([result.fun for result in results] - losses).max()
    print(f"lasso path: nacc {ours:.3f} s, scikit-learn {theirs:.3f} s, losses {apart:.1e} apart")
    rebinding, _ = least_time(lambda: circuit.with_data(alpha=0.1).compile())
    print(f"  rebinding the weight: {rebinding * 1e3:.3f} ms")


if __name__ == "__main__":
    dictionary()
    quantiles()
    lasso()
