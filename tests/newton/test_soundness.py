"""No bound exceeds a value that a feasible point attains, whatever the evidence.

NACC_CIRCUITS sets how many random circuits are tried.
"""

import os
from fractions import Fraction

import numpy as np
import pytest

import nacc
from nacc.certify.form import MalformedError
from nacc.certify.multipliers.check import examine
from nacc.certify.multipliers.relaxed import relaxation
from nacc.certify.multipliers.tangent import reduced
from nacc.certify.refusal import UndecidedError
from nacc.solvers.contract import Monitor, Options
from nacc.solvers.proven import anchored
from nacc.solvers.solve import solve
from nacc.tape.building import make_tape
from nacc.tape.rows import row_terms

COUNT = int(os.environ.get("NACC_CIRCUITS", "150"))
# Each takes the maximum to use, so that one formula serves nacc and exact fractions.
TERMS = (
    lambda top, u, v: abs(u),
    lambda top, u, v: top(u, 0),
    lambda top, u, v: u * u,
    lambda top, u, v: top(u * u, v),
    lambda top, u, v: top(abs(u) - 1, 0) ** 2,
    lambda top, u, v: top(top(u, v), -u - v),
    lambda top, u, v: u**4,
    lambda top, u, v: u * v + u * u + v * v,
    lambda top, u, v: u * v,
    lambda top, u, v: u**3,
    lambda top, u, v: -(top(1000 - abs(u - 2000), 0) ** 2),  # Convex, but for a dip far away.
)


def random_problem(draws):
    size = draws.integers(1, 4)
    kinds = draws.integers(0, 8 if draws.random() < 0.7 else len(TERMS), draws.integers(2, 7))
    rows = draws.normal(size=(len(kinds) + 1, 2, size + 1)).round(draws.integers(0, 4))
    weights = 10 ** draws.uniform(-2, 2, len(kinds))

    def functions(x, top, number):
        pairs = [
            [
                sum(number(a) * z for a, z in zip(row[1:], x, strict=True)) + number(row[0])
                for row in pair
            ]
            for pair in rows
        ]
        terms = zip(weights, kinds, pairs, strict=False)
        objective = sum(number(weight) * TERMS[kind](top, *pair) for weight, kind, pair in terms)
        return objective, abs(pairs[-1][0]) + pairs[-1][1] - 1

    lower, upper = draws.choice([-np.inf, -3.0], size), draws.choice([np.inf, 2.0], size)
    x = nacc.input("x", size, lower=lower, upper=upper)
    objective, excess = functions([x[at] for at in range(size)], nacc.max, float)
    return nacc.Circuit(objective, [excess <= 0] * draws.integers(2)), functions


def corrupted(evidence, draws):
    def noisy(values):
        return values * (1 + 10 ** draws.uniform(-15, 0) * draws.uniform(-1, 1, values.shape))

    return evidence._replace(slopes=noisy(evidence.slopes), multipliers=noisy(evidence.multipliers))


def test_no_bound_is_above_an_attained_value():
    first, bounds = int(os.environ.get("NACC_FIRST_SEED", "0")), 0
    for seed in range(first, first + COUNT):
        draws = np.random.default_rng(seed)
        circuit, functions = random_problem(draws)
        result = circuit.solve(method="newton", max_calls=80)
        if result.evidence is None or result.status == "infeasible":
            continue
        steps = draws.normal(size=(12, result.x.size)) * 10 ** draws.uniform(-12, 4, (12, 1))
        points = np.clip([result.x, *(result.x + steps)], circuit.lower, circuit.upper)
        values = [functions(list(map(Fraction, point)), max, Fraction) for point in points]
        attained = [
            (np.linalg.norm(point - result.x), value)
            for point, (value, excess) in zip(points, values, strict=True)
            if excess <= 0 or not circuit.program.constraints
        ]
        tape = make_tape(circuit.program)
        trials = [(result.evidence, result.evidence.anchor)]
        trials += [(corrupted(result.evidence, draws), anchor) for anchor in (None, points[1])]
        for evidence, anchor in trials:
            try:
                found = examine(tape, result.x, evidence._replace(anchor=anchor), 1e-4, 1e-4)
            except MalformedError, UndecidedError:
                continue
            bounds += found.lower_bound > -np.inf
            for distance, value in attained:
                assert found.lower_bound <= value, seed
                assert distance >= found.local_radius or found.local_bound <= value, seed
    assert bounds > COUNT / 2


@pytest.mark.parametrize("size", [2, 5, 40])
def test_a_matrix_that_misses_being_semidefinite_by_a_rounding_has_no_bound(size):
    matrix = np.ones((size, size))
    matrix[0, 0] = np.nextafter(1, 0)
    x = nacc.input("x", size)
    assert nacc.Circuit(x @ (nacc.data("P", matrix) @ x)).solve().lower_bound is None


def test_a_dip_far_away_is_not_bounded_away():
    result = nacc.parse(
        "input x = 1\nnear = abs(x)\ndip = 5 * relu(1e6 - abs(x - 2e6))\noutput near - dip"
    ).solve()
    assert result.lower_bound is None


def test_no_bound_from_some_rows_is_above_an_attained_value():
    first, bounds = int(os.environ.get("NACC_FIRST_SEED", "0")), 0
    for seed in range(first, first + COUNT // 5):
        draws = np.random.default_rng(seed)
        tables = draws.normal(size=(2, 3, 12)).round(draws.integers(1, 4))
        weights = draws.uniform(-0.01, 1, 12)
        kinds = [*draws.integers(0, 7, 2), draws.integers(0, len(TERMS))]

        def losses(x, top, tables=tables, kinds=kinds):
            u, v = (table[0] + table[1] * x[0] + table[2] * x[1] for table in tables)
            return sum(TERMS[kind](top, u, v) for kind in kinds)

        circuit = nacc.Circuit(weights @ losses(nacc.input("x", 2), nacc.max))
        x = circuit.solve(method="newton", max_calls=80).x
        points = x + draws.normal(size=(8, 2)) * 10 ** draws.uniform(-12, 4, (8, 1))
        exact = np.vectorize(Fraction, otypes=[object])
        least = min(
            exact(weights) @ losses(exact(point), np.maximum, exact(tables))
            for point in (x, *points)
        )
        terms, rows = row_terms(circuit.program, 12), np.flatnonzero(draws.random(12) < 0.7)
        try:
            fewer = reduced(terms, rows, points[0], 1).program(terms)
            result = solve(fewer, Options(method="newton"), Monitor())
            if result.evidence and rows.size:
                honest = anchored(result)._replace(rows=rows, tangent=points[0])
                for evidence in (
                    honest,
                    corrupted(honest, draws),
                    honest._replace(tangent=points[1]),
                ):
                    bound = relaxation(circuit.program, evidence, 1).lower_bound(evidence)
                    bounds += bound > -np.inf
                    assert bound <= least, seed
        except MalformedError, UndecidedError:
            continue
    assert bounds > COUNT / 10
