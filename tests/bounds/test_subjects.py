"""Bounds on a named array, on a network's layers, and over the points that meet constraints."""

import numpy as np
import pytest

import nacc
from nacc.bounds import allowance
from nacc.reports.outline import outline
from nacc.reports.pages import bounds_page
from nacc.rigorous.definite import spectral_norms
from tests.bounds.test_search import classifier
from tests.onnx_import import networks

DISC = """input x[2] in [-3, 3]
require norm(x) <= 1
y = [[3, 4], [4, -3], [0, 1]] @ x
output y[0] + x[0] * x[0]"""


@pytest.fixture(autouse=True)
def _little_effort(monkeypatch):
    monkeypatch.setattr(allowance, "DEFAULT_OPERATIONS", 3e8)


@pytest.mark.parametrize(("norm", "lipschitz"), [("2", 26**0.5), ("inf", 7)])
def test_an_array_has_a_range_for_each_element_and_one_constant(norm, lipschitz):
    report = nacc.parse(DISC).analyze(of="y", norm=norm)
    np.testing.assert_allclose(report.ranges, [[-21, 21], [-21, 21], [-3, 3]])
    assert report.lipschitz_attained <= lipschitz <= report.lipschitz
    assert report.lipschitz_attained == pytest.approx(report.lipschitz, rel=1e-4)
    assert report.as_dict()["ranges"][2] == list(report.ranges[2])


def test_constraints_narrow_the_ranges():
    circuit = nacc.parse(DISC)
    ranges = circuit.analyze(of="y", constrained=True).ranges
    assert (np.abs(ranges) >= [[5], [5], [1]]).all()
    np.testing.assert_allclose(ranges, [[-5, 5], [-5, 5], [-1, 1]], rtol=1e-2)
    angles = np.linspace(0, 2 * np.pi, 100_000)
    rim = 3 * np.cos(angles) + 4 * np.sin(angles) + np.cos(angles) ** 2
    report = circuit.analyze(constrained=True)
    assert report.range[0] <= rim.min() <= report.range[0] + 0.05
    assert report.range[1] >= rim.max() >= report.range[1] - 0.05
    assert report.range_attained == pytest.approx(report.range, abs=0.05)
    assert max(map(np.linalg.norm, report.points.values())) <= 1
    page = bounds_page(circuit.program, circuit.check(), report)
    assert "meet the constraints" in page
    assert "Euclidean norm" in page


def test_refusals():
    with pytest.raises(nacc.NaccError, match="no point of the box"):
        nacc.parse(DISC + "\nrequire x[0] >= 2").analyze(constrained=True)
    with pytest.raises(nacc.NaccError, match="Did you mean y"):
        nacc.parse(DISC).analyze(of="Y")


@pytest.mark.parametrize("inputs", [3, 20])
def test_a_network_against_samples(inputs):
    x, least, _ = classifier(inputs, 0.3)
    margins = nacc.Expression(least.node.operands[0])
    circuit = nacc.Circuit(least, names={"margins": margins})
    report, whole = circuit.analyze(of="margins"), circuit.analyze()
    assert whole.range[0] >= whole.names[-1].range[0]
    random = np.random.default_rng(0)
    for point in random.uniform(circuit.lower, circuit.upper, (20, x.size)):
        other = np.clip(point + 1e-3 * random.normal(size=x.size), circuit.lower, circuit.upper)
        first, second = (circuit.value(margins, each) for each in (point, other))
        assert ((report.ranges[:, 0] <= first) & (first <= report.ranges[:, 1])).all()
        assert np.linalg.norm(first - second) <= report.lipschitz * np.linalg.norm(point - other)
    assert report.lipschitz <= 3 * report.lipschitz_attained


def test_layers_keep_their_names(tmp_path):
    body = "[wide] a = MatMul(x, W)  h = Relu(a)  [last] y = MatMul(h, V)"
    networks.save(networks.model(body, (1, 2), W=(2, 8), V=(8, 1)), tmp_path)
    circuit = nacc.parse('input x[2] in [0, 1]\noutput onnx("net.onnx", x)', directory=tmp_path)
    report = circuit.analyze()
    assert [each.name for each in report.names] == ["x", "wide", "Relu h", "last"]
    assert [step.label for step in report.steps][1:4] == ["wide", "Relu h", "last"]
    assert "wide" in [each.text for each in report.growth]
    drawn = [box.detail.split("[")[0] for box in outline(circuit.program).boxes]
    assert drawn[1:4] == ["wide", "Relu h", "last"]
    assert circuit.analyze(of="Relu h").ranges.shape == (8, 2)


def test_a_short_effort_is_reported_and_degrades_gradually(monkeypatch):
    monkeypatch.setattr("nacc.bounds.dense._LEAST_ALLOWANCE", 0)
    random = np.random.default_rng(0)
    h = nacc.input("x", 60, lower=-0.01, upper=0.01) + 1
    for _ in range(8):
        h = nacc.relu(h @ random.normal(size=(60, 60)) / 6 + 0.1)
    reports = []
    for operations in (2e4, 6e5, 6e6):
        monkeypatch.setattr(allowance, "DEFAULT_OPERATIONS", operations)
        reports.append(nacc.Circuit(h.sum()).analyze())
    widths = [report.range[1] - report.range[0] for report in reports]
    assert widths[0] > 1.5 * widths[1] > 1.5 * widths[2]
    assert [report.effort.shortened for report in reports] == [True, True, False]


def test_spectral_norms_of_a_batch():
    scales = np.array([0, 1e-200, 1, 1e200])[:, None, None]
    matrices = np.random.default_rng(0).normal(size=(4, 6, 3)) * scales
    with np.errstate(all="ignore"):
        found, exact = spectral_norms(matrices), np.linalg.norm(matrices, 2, (1, 2))
    assert ((exact <= found) & (found <= 1.04 * exact + 1e-290)).all()


def test_a_constraint_may_be_undefined_in_part_of_the_box():
    text = "input x[2] in [-1, 1] = [0.9, 0.8]\nrequire log(x[0] * x[1]) >= -1\noutput x[0] - x[1]"
    report, end = nacc.parse(text).analyze(constrained=True), 1 - np.exp(-1)
    assert report.range[0] <= -end <= report.range_attained[0]
    assert report.range_attained[1] <= end <= report.range[1]
