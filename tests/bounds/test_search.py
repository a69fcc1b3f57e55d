"""The search's bounds and verdicts, against known minima and an independent evaluator."""

import math
from dataclasses import replace

import numpy as np
import pytest

import nacc
from nacc.bounds import minimum, proving
from nacc.bounds.branching import problem
from nacc.bounds.minimum import bound_minimum, confirm_bound
from nacc.files.results import write_record
from nacc.frontend.expression import Expression
from nacc.program.program import make_program
from tests.bounds.test_soundness import extreme_network, trial_points
from tests.oracles import random_circuits, reference


def searched(program, gap=1e-6, threads=1, interrupt=(False,)):
    """With no local solver, so that the search must find its own points."""
    options = {"feasibility": 1e-9, "seconds": None, "descend": lambda start: None}
    start = program.region.start
    return bound_minimum(
        program, start, math.inf, gap=gap, threads=threads, interrupt=interrupt, **options
    )


@pytest.fixture(params=["inputs", "kinks"])
def _branching(request, monkeypatch):
    monkeypatch.setattr(problem, "FEW_VARIABLES", 1000 if request.param == "inputs" else -1)
    monkeypatch.setattr(minimum, "DEFAULT_OPERATIONS", 2e7)
    monkeypatch.setattr(minimum, "_DESCENT_WORK", 0)


def assert_sound(program, seed, *, exact):
    found = searched(program, gap=0.0)
    for point in [found.x, *trial_points(program, seed)]:
        value, *excesses = reference.node_values(program, program.roots, point, exact=exact)
        if all((excess <= 0).all() for excess in excesses):
            assert found.lower_bound <= value + (0 if exact else 1e-9 * (1 + abs(value)))


@pytest.mark.usefixtures("_branching")
@pytest.mark.parametrize("seed", range(12))
def test_random_circuits(seed):
    smooth = seed % 3 == 0
    program = random_circuits.random_program(seed, smooth=smooth, boxed=True, longest=3)
    if seed % 2:
        x = Expression(program.variables[0])
        limit = np.square(program.split(trial_points(program, seed)[2])[0]).sum() * 1.001
        program = make_program(Expression(program.output), [(x * x).sum() <= limit])
    assert_sound(program, seed, exact=not smooth)


@pytest.mark.usefixtures("_branching")
@pytest.mark.parametrize("seed", [*range(8), 1065])  # The last overflows at its lowest points.
def test_extreme_constants_and_boxes(seed):
    assert_sound(extreme_network(seed), seed, exact=True)


CAMEL = """input a in [-3, 3]
input b in [-2, 2]
output (4 - 2.1 * a**2 + a**4 / 3) * a**2 + a * b + (4 * b**2 - 4) * b**2"""
ON_A_CIRCLE = "input x[2] in [-2, 2]\nrequire sum(x * x) <= 1\noutput x[0] * x[1]"
TWO_WELLS = "input x[2] in [-2, 2]\noutput min(max(abs(x - 1)) + 0.5, sum(abs(x + 0.3)) + 0.25)"


@pytest.mark.parametrize(
    ("text", "least"), [(CAMEL, -1.0316284534898774), (ON_A_CIRCLE, -0.5), (TWO_WELLS, 0.25)]
)
def test_a_minimum_is_proven_and_confirmed(text, least):
    program = nacc.parse(text).program
    found = searched(program)
    assert least - 3e-6 <= found.lower_bound <= least
    assert found.fun - found.lower_bound <= 1e-6 * (1 + abs(found.fun))
    assert searched(program, threads=3).lower_bound == found.lower_bound
    assert confirm_bound(program, found.lower_bound, found.work, 2)
    assert not confirm_bound(program, least + 1e-3, found.work, 1)


def test_a_fit_whose_breakpoint_is_a_variable(monkeypatch):
    monkeypatch.setattr(minimum, "DEFAULT_OPERATIONS", 1e9)
    s = np.linspace(0, 1, 25)
    y = 2 * np.maximum(s - 0.55, 0) - s + 0.05 * np.random.default_rng(1).normal(size=25)
    level, slope, bend, knot = nacc.input("x", 4, lower=[-5, -5, -5, 0], upper=[5, 5, 5, 1])
    fit = nacc.abs(level + slope * s + bend * nacc.relu(s - knot) - y).sum()
    assert nacc.Circuit(fit).solve(gap=1e-6, threads=1).certified


def test_an_unfinished_search_keeps_a_bound_that_can_be_confirmed(monkeypatch):
    program = nacc.parse(CAMEL).program
    at_once = searched(program, interrupt=(True,)).lower_bound
    monkeypatch.setattr(minimum, "DEFAULT_OPERATIONS", 1e8)
    later, *_, work = searched(program)
    assert -math.inf < at_once < later < -1.04
    assert confirm_bound(program, later, work, 1)


def test_verify_spends_only_about_the_work_that_the_result_records(monkeypatch, tmp_path):
    monkeypatch.setattr(minimum, "_SPARE_WORK", 0)
    circuit, path = nacc.parse(CAMEL), tmp_path / "result.npz"
    record = circuit.solve(gap=1e-6).record()
    for work, is_valid in ((record.search_work, True), (None, True), (1e3, False), (np.nan, False)):
        write_record(path, replace(record, search_work=work))
        assert circuit.verify(path).valid == is_valid


def test_no_feasible_point_gives_an_infinite_bound():
    program = nacc.parse(ON_A_CIRCLE + "\nrequire x[0] + x[1] == 1.5").program
    assert searched(program).lower_bound == math.inf
    assert confirm_bound(program, math.inf, None, 1)


def classifier(inputs, radius, ball=None):
    """The least margin of a random network's winning class, near one input."""
    random = np.random.default_rng(inputs)
    middle = random.random(inputs)
    z = x = nacc.input("x", inputs, lower=middle - radius, upper=middle + radius, start=middle)
    for width in (16, 16):
        z = nacc.relu(z @ (random.normal(size=(z.size, width)) / z.size**0.5) + 0.1)
    y = z @ random.normal(size=(16, 4))
    best = int(nacc.Circuit(y.sum()).value(y).argmax())
    margins = y[best] - y[[other for other in range(4) if other != best]]
    return x, nacc.min(margins), [nacc.norm(x - middle) <= ball] if ball else []


@pytest.mark.parametrize(("inputs", "ball"), [(4, None), (20, None), (4, 0.2), (20, 0.2)])
def test_verdicts_on_either_side_of_the_least_margin(inputs, ball):
    _, margin, constraints = classifier(inputs, 0.15, ball)
    circuit = nacc.Circuit(margin, constraints)
    least = circuit.solve(starts=8, threads=1).fun
    below = nacc.Circuit(margin - (least - 0.02), constraints)
    proof = below.prove(threads=1)
    assert (proof.status, proof.x) == ("proven", None)
    assert 0 < proof.lower_bound <= 0.02 + 1e-6
    again = below.prove(threads=3)
    assert (again.lower_bound, again.nodes) == (proof.lower_bound, proof.nodes)
    above = nacc.Circuit(margin - (least + 0.005), constraints)
    refutation = above.prove()
    assert refutation.status == "refuted"
    assert (above.lower <= refutation.x).all()
    assert (refutation.x <= above.upper).all()
    values = reference.node_values(above.program, above.program.roots, refutation.x)
    assert refutation.lower_bound <= values[0] <= 0
    assert max(values) <= 0


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("output x * x", "refuted"),
        ("output x * x + 1e-200", "proven"),
        ("output 1", "proven"),
        ("output 0 * x", "refuted"),
        ("output 1e-9 - abs(x - 0.3) + abs(x - 0.3)", "proven"),
        ("output abs(x - 0.123456) - 1e-12", "refuted"),
        ("require x >= 0.5\noutput x - 0.25", "proven"),
        ("require x >= 2\noutput -1", "proven"),
        ("require x == 0.5\noutput x - 1", "refuted"),
        # In float64 this is 0 everywhere, and in truth it is positive.
        ("output (x + 2) + 1e30 - 1e30", "unknown"),
    ],
)
def test_edge_cases(text, status, monkeypatch):
    monkeypatch.setattr(proving, "DEFAULT_OPERATIONS", 1e8)
    assert nacc.parse("input x in [-1, 1]\n" + text).prove().status == status


def test_an_open_box_is_refused():
    with pytest.raises(nacc.NaccError, match="the box of x is not finite"):
        nacc.parse("input x\noutput x * x + 1").prove()
