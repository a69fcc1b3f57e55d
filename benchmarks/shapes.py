"""Ten generated problems of unlike shapes, each beside its peer.

Usage: python -m benchmarks.shapes [NAME...]

A convex one is written once, for a `library` that is nacc or CVXPY. The others go to IPOPT.
"""

import sys
from types import SimpleNamespace

import cvxpy
import numpy as np
from scipy import sparse

import nacc
from benchmarks.ipopt import ipopt_solver
from benchmarks.structured import report

NACC = SimpleNamespace(
    variable=lambda shape: nacc.input("x", shape),
    matrix=nacc.data,
    sum=nacc.sum,
    abs=nacc.abs,
    max=nacc.max,
    pos=nacc.relu,
    norms=lambda z: nacc.norm(z, axis=1),
    sum_squares=lambda z: nacc.sum(z**2),
    logistic=lambda z: nacc.log1p(nacc.exp(z)),
    entr=lambda z: -z * nacc.log(z),
)
CVXPY = SimpleNamespace(
    **vars(cvxpy),
    variable=cvxpy.Variable,
    matrix=lambda name, matrix: matrix,
    norms=lambda z: cvxpy.norm(z, axis=1),
)


def volume_denoising(library, draws):
    """Total variation on a cube, whose factor is far heavier than a square's."""
    side = 20
    noisy = (np.indices((side,) * 3).sum(0) > side).ravel() + draws.normal(0, 0.3, side**3)
    x, cells = library.variable(side**3), np.arange(side**3).reshape((side,) * 3)
    pairs = [np.moveaxis(cells, axis, 0) for axis in range(3)]
    jumps = sum(library.sum(library.abs(x[at[1:].ravel()] - x[at[:-1].ravel()])) for at in pairs)
    return library.sum_squares(x - noisy) + 0.3 * jumps, []


def factor_portfolio(library, draws):
    loadings, returns = draws.normal(size=(20, 2000)), draws.normal(size=2000)
    x = library.variable(2000)
    risk = library.sum_squares(library.matrix("F", loadings) @ x) + library.sum_squares(x)
    return risk - returns @ x, [library.sum(x) == 1, x >= 0]


def minimax_filter(library, draws):
    frequencies = np.append(np.linspace(0, 1, 600), np.linspace(1.15, np.pi, 1400))
    waves = library.matrix("C", np.cos(np.outer(frequencies, np.arange(50))))
    return library.max(library.abs(waves @ library.variable(50) - 1.0 * (frequencies <= 1))), []


def network_flow(library, draws):
    side = 50
    path = sparse.eye_array(side, side - 1) - sparse.eye_array(side, side - 1, k=-1)
    parts = sparse.kron(path, sparse.eye_array(side)), sparse.kron(sparse.eye_array(side), path)
    links = sparse.hstack(parts, "csr")
    demands, x = links @ draws.uniform(-0.8, 0.8, links.shape[1]), library.variable(links.shape[1])
    balance = library.matrix("A", links) @ x == demands
    return draws.uniform(1, 3, links.shape[1]) @ library.abs(x), [balance, x <= 1, x >= -1]


def sparse_logistic(library, draws):
    rows = draws.normal(size=(3000, 60))
    labels, x = np.sign(rows[:, :5].sum(1) + draws.normal(size=3000)), library.variable(60)
    margins = library.matrix("X", -labels[:, None] * rows) @ x
    return library.sum(library.logistic(margins)) + 20 * library.sum(library.abs(x)), []


def facility_chain(library, draws):
    sites, x = draws.normal(size=(3000, 3)).cumsum(0), library.variable((3000, 3))
    return library.sum(library.norms(x - sites)) + 2 * library.sum(
        library.norms(x[1:] - x[:-1])
    ), []


def tail_risk(library, draws):
    """The mean of the worst twentieth of the losses, whose threshold is the last unknown."""
    losses, x = library.matrix("L", draws.standard_t(4, (4000, 40)) - 0.1), library.variable(41)
    excess = library.sum(library.pos(losses @ x[:40] - x[40]))
    return x[40] + excess / 200, [library.sum(x[:40]) == 1, x[:40] >= 0]


def maximum_entropy(library, draws):
    features = draws.normal(size=(30, 3000))
    p = nacc.input("p", 3000, lower=0, start=1) if library is NACC else library.variable(3000)
    moments = library.matrix("A", features) @ p == features @ draws.dirichlet(np.ones(3000))
    return -library.sum(library.entr(p)), [moments, library.sum(p) == 1]


def hanging_chain(draws):
    along = np.linspace(0, 1, 501)
    x = nacc.input("x", (501, 2), start=np.stack([along, along * (along - 1)], 1))
    links = nacc.sum((x[1:] - x[:-1]) ** 2, axis=1) == (1.5 / 500) ** 2
    return nacc.Circuit(nacc.mean(x[:, 1]), [links, x[0] == 0, x[-1] == np.array([1.0, 0.0])])


def circle_packing(draws):
    x = nacc.input("x", (30, 2), lower=0, upper=1, start=draws.uniform(size=(30, 2)))
    least, (i, j) = nacc.input("least", ()), np.triu_indices(30, 1)
    return nacc.Circuit(-least, [nacc.sum((x[i] - x[j]) ** 2, axis=1) >= least])


CONVEX = [volume_denoising, factor_portfolio, minimax_filter, network_flow]
CONVEX += [sparse_logistic, facility_chain, tail_risk, maximum_entropy]
NONCONVEX = [hanging_chain, circle_packing]


def case(make):
    if make in NONCONVEX:
        return make.__name__, make(np.random.default_rng(0)), ipopt_solver
    objective, constraints = make(CVXPY, np.random.default_rng(0))
    problem = cvxpy.Problem(cvxpy.Minimize(objective), constraints)
    circuit = nacc.Circuit(*make(NACC, np.random.default_rng(0)))
    return make.__name__, circuit, lambda _: lambda: problem.solve("CLARABEL", time_limit=15)


if __name__ == "__main__":
    names = sys.argv[1:]
    report(case(make) for make in CONVEX + NONCONVEX if make.__name__ in names or not names)
