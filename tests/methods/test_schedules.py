"""Schedules against values worked out from the formulas, and the plans that hold them."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

import nacc
from nacc.solvers.pisgd import schedules
from nacc.solvers.pisgd.schedules import Constants

EXAMPLES = Path(__file__).parents[2] / "examples"
# L0 Delta + Q = 11 and sqrt(d) L0^2 = 8.
CONSTANTS = Constants(lipschitz=2, lipschitz_square=5, gap=3, dimension=4)


def test_in_expectation():
    schedule = schedules.in_expectation(CONSTANTS, steps=256, beta=0.75, theta=2)
    assert (schedule.batch, schedule.sigma, schedule.step_size) == (4, 1 / 16, 1 / 64)
    assert schedule.bound == pytest.approx(math.sqrt(2 * (3 + 8 / 64 + 5)) / 2)
    assert schedule.calls == 255 * 4


@pytest.mark.parametrize(("delta", "steps", "power"), [(0.25, 768, 8), (4.0, 153, 22.25 / 22)])
def test_the_best_schedule_for_a_target(delta, steps, power):
    schedule = schedules.for_target(CONSTANTS, delta, 0.5)
    assert schedule.steps == steps
    assert steps**schedule.beta == pytest.approx(power)
    assert schedule.sigma == pytest.approx(2 / power)
    assert schedule.bound == pytest.approx(0.5)


def test_with_probability():
    schedule = schedules.with_probability(CONSTANTS, 0.25, 0.5, gamma=0.125, c=0.5, phi=2)
    # R = ceil(ln 16), psi = 48, and each run aims at a squared length of 1 / (32 e).
    assert (schedule.runs, schedule.samples) == (3, 6 * 2 * 48 * 5 * 4)
    assert schedule.steps == math.ceil(192 * 32 * math.e)
    assert schedule.calls == 3 * ((schedule.steps - 1) * schedule.batch + 11520)


def test_stages_halve_their_targets():
    circuit = nacc.parse("input x[4] = 1\noutput norm(x)")
    plan = circuit.plan(0.4, 0.2, guarantee="clarke", gamma=0.1, lipschitz=1, gap=2)
    assert [stage.bound for stage in plan.stages] == [0.2, 0.1, 0.05]
    assert [stage.gamma for stage in plan.stages] == [0.1, 0.05, 0.025]
    assert "0.1-subdifferential is at most 0.05. " in plan.describe()
    assert [stage.sigma for stage in plan.stages] == pytest.approx([0.4, 0.2, 0.1], rel=1e-3)


def test_the_analysis_is_no_looser_than_the_closed_form():
    circuit = nacc.load(EXAMPLES / "digits_bounded.nac")
    lengths = np.sqrt(np.square(circuit.value("X")).sum(axis=1) + 1)
    closed = 2 * np.maximum(math.sqrt(16 * 10) * lengths, math.sqrt(16 * 36 + 1))
    plan = circuit.plan(guarantee="expectation")
    assert plan.constants.lipschitz <= closed.mean()
    assert plan.constants.lipschitz_square <= np.square(closed).mean()
    assert plan.constants.gap == pytest.approx(circuit.compile().value(circuit.start))
    assert "not a certificate" in plan.describe()
    assert json.loads(json.dumps(plan.as_dict(), allow_nan=False))["calls"] == plan.calls > 10**20
    with pytest.raises(nacc.NaccError, match="too long to run"):
        circuit.solve(method="pisgd", guarantee="expectation")


def test_a_box_voids_the_guarantee():
    circuit = nacc.parse("input x in [0, 1]\noutput abs(x - 2)")
    plan = circuit.plan(guarantee="expectation", steps=100, lipschitz=1, gap=1)
    assert plan.guarantee is None
    assert "no guarantee" in plan.describe()


@pytest.mark.parametrize(
    ("output", "options", "complaint"),
    [
        ("x * x", {"guarantee": "expectation"}, "Lipschitz constant"),
        ("x", {"guarantee": "expectation"}, "lower bound"),
        ("abs(x)", {"guarantee": "expectation", "epsilon": 5}, "every point"),
        ("abs(x)", {"guarantee": "expectation", "epsilon": 1e-200}, "beyond floating point"),
        ("abs(x)", {"guarantee": "expectation", "batch": 4}, "batch has no part"),
        ("abs(x)", {"guarantee": "surely"}, "no guarantee"),
        ("abs(x)", {"beta": 0.5}, "beta has no part"),
        ("abs(x)", {"guarantee": "probability", "gamma": 1}, r"gamma must be .* in \(0, 1\)"),
        ("abs(x)", {"steps": 2.5}, "whole number"),
        ("abs(x)", {"sigma": math.nan}, "sigma must be"),
        ("abs(x)", {"stepsize": 1}, "no option stepsize"),
        ("abs(x)\nrequire x >= 1", {}, "cannot hold a constraint"),
    ],
)
def test_a_plan_that_cannot_be_made_says_why(output, options, complaint):
    with pytest.raises(nacc.NaccError, match=complaint):
        nacc.parse(f"input x = 1\noutput {output}").plan(**options)


@pytest.mark.parametrize(
    ("gamma", "words"), [(0.05, "0.95"), (1e-7, "0.9999999"), (1e-20, "0.999999999999")]
)
def test_the_promised_chance_is_never_rounded_up(gamma, words):
    circuit = nacc.parse("input x = 1\noutput abs(x)")
    assert f"at least {words}:" in circuit.plan(guarantee="probability", gamma=gamma).promise()
