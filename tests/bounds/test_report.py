"""What a report says, beyond its bounds being sound."""

import itertools
import json
import math

import numpy as np
import pytest

import nacc
from nacc.bounds import allowance
from nacc.bounds.analysis import analyze
from nacc.errors import NaccError
from nacc.language import parse_program
from tests.oracles import reference

SOURCE = """input x[2] in [-1, 1]
steady = relu([x[0] + 2, x[1] - 2, x[0] - x[1]])
steep = 50 * abs(steady[2] - 0.5)
spare = 2 * x[0]
output steep + steady[0] * x[1] + sin(3 * x[0])
"""
PROGRAM = parse_program(SOURCE)


def test_each_attained_value_is_the_circuits_at_its_point():
    report = analyze(PROGRAM, norm="inf", smoothing=0.01)
    at = {key: reference.value_and_grad(PROGRAM, point) for key, point in report.points.items()}
    assert all((np.abs(point) <= 1).all() for point in report.points.values())
    assert report.range_attained == pytest.approx((at["lowest"][0], at["highest"][0]))
    assert report.lipschitz_attained == pytest.approx(np.abs(at["lipschitz"][1]).sum())
    steepest = np.linalg.norm(at["lipschitz_euclidean"][1])
    assert report.lipschitz_euclidean_attained == pytest.approx(steepest)
    soft = reference.value_and_grad(PROGRAM, report.points["distance"], 0.01)[0]
    assert report.distance_attained == pytest.approx(abs(soft - at["distance"][0]))
    for key in ("lipschitz", "lipschitz_euclidean", "smoothness", "distance"):
        assert getattr(report, key) < 2 * getattr(report, f"{key}_attained")


def test_names_relus_and_growth():
    report = analyze(PROGRAM)
    names = {named.name: named for named in report.names}
    assert list(names) == ["x", "steady", "steep", "spare"]
    assert (names["steady"].line, names["steady"].shape) == (2, (3,))
    assert names["steady"].range == pytest.approx((0, 3), abs=1e-9)
    assert names["steep"].lipschitz == pytest.approx(50 * math.sqrt(2))
    assert [named.lipschitz_attained for named in report.names] == pytest.approx(
        [1, math.sqrt(2), 50 * math.sqrt(2), 2]
    )
    assert [named.relus for named in report.names] == [(0, 0, 0), (1, 1, 1), (1, 1, 3), (0, 0, 0)]
    assert report.relus == (1, 1, 3)
    assert (report.growth[0].line, report.growth[0].factor) == (3, pytest.approx(50))
    assert report.steps[-1].label == "output"


def test_the_report_repeats_exactly_at_any_thread_count(monkeypatch):
    monkeypatch.setattr("nacc.bounds.branching.boxes._BATCH_UNITS", 100)
    first, second = (analyze(PROGRAM, threads=threads).as_dict() for threads in (1, 3))
    assert first["effort"]["boxes"] > 50
    assert first == second


def test_a_closed_gap_ends_the_work():
    report = analyze(parse_program("input x[3]\noutput sum(x)"), radius=2)
    assert report.box_assumed
    assert report.range == pytest.approx((-6, 6))
    assert (report.effort.stopped, report.effort.boxes) == ("closed", 0)


def test_a_time_limit_ends_refinement(monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr(allowance.time, "monotonic", lambda: float(next(ticks)))
    short = analyze(PROGRAM, time_limit=0, threads=1)
    assert (short.effort.stopped, short.effort.boxes, short.lipschitz_attained) == ("time", 0, None)
    began = next(ticks)
    longer = analyze(PROGRAM, time_limit=2000, threads=1)
    assert next(ticks) - began < 2050
    assert longer.range[1] < short.range[1]


def test_no_slope_is_attained_at_a_kink():
    """The kernel's convention gives this function, which is always 0, the slope -1/4."""
    report = analyze(parse_program("input x in [0, 0]\noutput relu(-relu(x))"))
    assert report.lipschitz_attained is None


def test_infinite_bounds_are_explained_and_null_in_json():
    report = analyze(parse_program("input x in [-1, 1]\noutput log(x)"))
    written = json.loads(json.dumps(report.as_dict(), allow_nan=False))
    assert written["lipschitz"] is written["range"][0] is written["recursive"]["bound"] is None
    assert any("line 2 may leave its domain" in note for note in report.notes)


def test_the_plan_sets_the_width():
    program = parse_program("input x in [-1, 1]\nbias b in [-1, 1]\noutput x * relu(x + b)")
    report = analyze(program, delta=0.01, epsilon=0.1, time_limit=0)
    assert report.smoothing == report.plan.width > 0
    assert analyze(program, time_limit=0).plan is None


@pytest.mark.parametrize(
    "option",
    [
        *({"norm": "1"}, {"radius": -1}, {"radius": None}, {"smoothing": math.nan}),
        *({"time_limit": "soon"}, {"delta": 0}, {"epsilon": "small"}),
    ],
)
def test_bad_options(option):
    with pytest.raises(NaccError, match=next(iter(option)).replace("_", " ")):
        analyze(PROGRAM, **option)


def test_an_attained_value_is_a_proven_one():
    report = nacc.parse("input x in [0.25, 0.75]\noutput relu(x + 1e17) - 1e17 - 0.1").analyze()
    lowest, highest = report.range_attained
    assert 0.15 <= lowest <= highest <= 0.65
    assert (report.distance_attained, report.smoothness_attained) == (0, 0)


@pytest.mark.parametrize("text", ["output 3", "input x\noutput 3", "input x\ny = 2 * x\noutput 3"])
def test_a_constant_output(text):
    report = nacc.parse(text).analyze()
    assert (report.range, report.range_attained, report.lipschitz) == ((3, 3), (3, 3), 0)
