"""Each tier against exact rational arithmetic, on seeded random circuits."""

import math
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest

from nacc.certify import check_certificate, enclose_value, pieces
from nacc.certify.budget import ExactBudget
from nacc.certify.exact.decisions import float_ends
from nacc.certify.exact.tape import ExactTape
from nacc.certify.floats import packing
from nacc.certify.floats.circuit import Subcircuit
from nacc.certify.gradients import mean_gradient
from nacc.frontend import declare, functions
from nacc.language import parse_program
from nacc.program.program import make_program
from tests.oracles import reference
from tests.oracles.random_circuits import random_point, random_program


def enclosure(program, points, weights, *, coarse):
    """None if a point is refused."""
    parts, refused = pieces.Pieces(program, program.output), {}
    with np.errstate(all="ignore"):
        ends = mean_gradient(
            parts, np.array(points), np.array(weights), refused, ExactBudget(), 1, coarse=coarse
        )
    return None if refused else ends


def holds(ends, exact):
    return all(
        a <= z <= b for a, z, b in zip(ends[0].tolist(), exact, ends[1].tolist(), strict=True)
    )


def exact_mean(program, points, weights):
    shares = [Fraction(weight) / sum(map(Fraction, weights)) for weight in weights]
    gradients = [reference.exact_value_and_grad(program, point)[1] for point in points]
    return sum(share * gradient for share, gradient in zip(shares, gradients, strict=True))


def sample(program, seed, scale=1.0):
    points = [random_point(program, 2 * seed + step) * scale for step in range(2)]
    return points, np.random.default_rng(seed).random(2)


@pytest.mark.parametrize("seed", range(40))
def test_float_tiers_enclose_the_exact_gradient(seed):
    program = random_program(seed, longest=5, scalar=seed % 5 == 0)
    points, weights = sample(program, seed, [1.0, 1.0, 1e-160, 1e40][seed % 4])
    exact = exact_mean(program, points, weights)
    for coarse in (True, False):
        assert holds(enclosure(program, points, weights, coarse=coarse), exact)


@pytest.mark.parametrize("seed", range(25))
def test_the_verdict_turns_at_the_exact_norm(seed):
    program = random_program(seed, longest=4)
    points, weights = sample(program, seed)
    square = sum(exact_mean(program, points, weights) ** 2)
    middle = math.sqrt(square)
    for epsilon in (math.nextafter(middle, 0), middle, math.nextafter(middle, math.inf)):
        verdict = check_certificate(program, points[0], points, weights, 1e3, epsilon)
        assert verdict.valid is (square <= Fraction(epsilon) ** 2)
        assert square <= Fraction(verdict.gradient_norm) ** 2


# Seed 19 has a tie that rests on log(exp(z)) = z, which no precision can prove.
@pytest.mark.parametrize("seed", [*range(19), *range(20, 40)])
def test_smooth_gates_agree_across_the_tiers_and_with_the_reference(seed):
    program = random_program(seed, smooth=True, longest=5)
    x = program.region.start
    circuit = Subcircuit(program, program.output, program.fixed_values([program.output]))
    slopes = ExactTape(circuit, x, ExactBudget()).gradient()
    precise = [float_ends(slopes[at]).upper if at in slopes else 0.0 for at in range(x.size)]
    value, gradient = reference.value_and_grad(program, x)
    assert precise == pytest.approx(gradient, rel=1e-9, abs=1e-11)
    assert enclose_value(program, program.output, x) == pytest.approx((value, value), abs=1e-9)
    for coarse in (True, False):
        assert holds(enclosure(program, [x], [1.0], coarse=coarse), precise)


def test_ties_are_accepted_only_where_the_gradient_is_continuous():
    """Whole-number points land on many ties. A real kink shows in the gradients just beside it."""
    verdicts = []
    for seed in range(120):
        program = random_program(seed, longest=3, steps=4, scalar=seed % 4 == 0)
        random = np.random.default_rng(seed)
        x = random.integers(-1, 2, program.dimension).astype(float)
        ends = enclosure(program, [x], [1.0], coarse=True)
        verdicts.append(ends is not None)
        step = random.integers(-999, 999, x.size).astype(object) * Fraction(1, 2**200)
        for sign in (1, -1) if ends else ():
            beside = np.array([Fraction(z) for z in x]) + sign * step
            gradient = reference.exact_value_and_grad(program, beside)[1].astype(float)
            assert gradient == pytest.approx(ends.upper, abs=1e-7), seed
    assert 20 < sum(verdicts) < 110


def test_pieces_add_up_to_the_function(monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_ELEMENTS", 8)
    split = 0
    for seed in range(20):
        program = random_program(seed, rows=11, longest=4, steps=4)
        points, weights = sample(program, seed)
        split += len(pieces.Pieces(program, program.output)) > 3
        ends = enclosure(program, points, weights, coarse=True)
        assert holds(ends, exact_mean(program, points, weights)), seed
        lower, upper = enclose_value(program, program.output, points[0])
        assert lower <= reference.exact_value_and_grad(program, points[0])[0] <= upper
    assert split > 5


@pytest.mark.parametrize("seed", range(16))
def test_packing_keeps_the_function(seed, monkeypatch):
    monkeypatch.setattr(packing, "FEWEST_GATES", 0)
    monkeypatch.setattr(packing, "FEWEST_IN_PACK", 1 + seed % 4)
    program = random_program(seed, scalar=seed < 10, steps=40 if seed < 10 else 6, longest=3)
    points, weights = sample(program, seed)
    ends = enclosure(program, points, weights, coarse=False)
    assert holds(ends, exact_mean(program, points, weights))
    assert ends.lower == pytest.approx(ends.upper, rel=1e-9, abs=1e-9)


def test_a_loop_of_scalar_gates_becomes_a_few_arrays():
    program = parse_program(
        "input x[60] = normal(0, 1)\ntotal = 0\nfor i in range(59) {\n"
        "total = total - max(x[i] * x[i * i % 60], i / 60) + abs(x[i + 1])\n}\noutput total"
    )
    fixed = program.fixed_values([program.output])
    assert len(Subcircuit(program, packing.packed(program.output, fixed), fixed).steps) < 20
    points, weights = sample(program, 0)
    ends = enclosure(program, points, weights, coarse=True)
    assert holds(ends, exact_mean(program, points, weights))


def test_memory_does_not_grow_with_the_rows():
    rows = declare.data("X", np.random.default_rng(0).normal(size=(300_000, 2)))
    layer = declare.input("W", (2, 64), start=declare.normal())
    program = make_program(functions.mean(functions.relu(rows @ layer + 0.1)))
    x = program.region.start
    tracemalloc.start()
    try:
        assert check_certificate(program, x, [x], [1.0], 1.0, 1.0).valid
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 300_000 * 64 * 8 / 4
