"""The Python API on circuits whose answers are known."""

import signal
import time

import numpy as np
import pytest

import nacc
import nacc.solvers.solve
from nacc.api import restore
from nacc.api.export import module_text


@pytest.fixture(scope="module")
def circuit():
    x = nacc.input("x", 10, lower=-2, upper=2, start=-0.5)
    a, b = x[:-1], x[1:]
    return nacc.Circuit(nacc.sum(np.maximum(-a - b, -a - b + a**2 + b**2 - 1)), names={"a": a})


def test_a_solve_and_its_values(circuit):
    result = circuit.solve()
    assert (result.success, result.status) == (True, "certified")
    assert result.fun == pytest.approx(-9 * np.sqrt(2), abs=1e-5)
    # Newton's method sums in the tape's order, and descent in the kernel's.
    assert result.fun == pytest.approx(circuit.compile().value(result.x), rel=1e-15)
    descended = circuit.solve(method="bfgs")
    assert descended.fun == circuit.compile().value(descended.x)
    assert np.array_equal(result.value("a"), result.x[:-1])
    assert result.value(circuit.names["x"].sum()) == pytest.approx(result.x.sum())
    assert circuit.verify(result).valid


def test_reports_render_in_notebooks(circuit):
    result = circuit.solve()
    for report in (
        circuit.check(),
        circuit.analyze(time_limit=0.1),
        result,
        circuit.verify(result),
    ):
        assert "</div>" in report._repr_html_()


def test_the_gate_view_gives_the_function_back(circuit):
    again = nacc.from_networkx(circuit.to_networkx())
    point = np.linspace(-1, 1, 10)
    assert again.compile().value(point) == pytest.approx(circuit.compile().value(point))


def test_points_by_name():
    weights, offset = nacc.input("W", (2, 2), start=1), nacc.bias("b", start=5)
    circuit = nacc.Circuit(offset + weights.sum())
    assert circuit.pack({"W": [[1, 2], [3, 4]]}).tolist() == [1, 2, 3, 4, 5]
    assert circuit.unpack(range(5))["W"].tolist() == [[0, 1], [2, 3]]
    for point in ({"V": 1}, {"W": [1, 2]}, [1, 2], [np.nan] * 5, "missing.npy"):
        with pytest.raises(nacc.NaccError):
            circuit.pack(point)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda circuit: nacc.load(3),
        lambda circuit: nacc.parse(None),
        lambda circuit: nacc.parse("output 1", data=[1]),
        lambda circuit: nacc.parse("output 1", seed=0.5),
        lambda circuit: nacc.Circuit(1.0, names=[1]),
        lambda circuit: nacc.trace(lambda x: (x.sum(), x), [1, 2]),
        lambda circuit: circuit.solve(callback=3),
        lambda circuit: circuit.solve(maxiter=3),
        lambda circuit: circuit.value("a", new=np.ones(2)),
        lambda circuit: circuit.verify(None),
    ],
)
def test_a_mistaken_argument_raises_nacc_error(circuit, mistake):
    with pytest.raises(nacc.NaccError):
        mistake(circuit)


def test_the_seed_of_a_solve_is_that_of_the_circuit():
    text = "input x = normal(0, 1)\noutput abs(x)"
    result = nacc.parse(text).solve(seed=4, max_calls=1)
    assert result.x == nacc.parse(text, seed=4).start != nacc.parse(text).start


def test_a_callback_ends_a_solve(circuit):
    assert circuit.solve(callback=lambda progress: progress.nit >= 2).nit == 2
    assert circuit.solve(callback=lambda progress: next(iter(()))).nit == 1


def test_ctrl_c_returns_the_best_point(circuit):
    result = circuit.solve(callback=lambda progress: signal.raise_signal(signal.SIGINT))
    assert (result.status, result.success) == ("interrupted", False)
    assert result.fun < circuit.compile().value(circuit.start)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_ctrl_c_ends_work_that_ignores_the_flag(circuit, monkeypatch):
    def compiling(*arguments):
        signal.raise_signal(signal.SIGINT)
        for _ in range(3000):
            time.sleep(0.01)

    monkeypatch.setattr(nacc.solvers.solve, "solve", compiling)
    result = circuit.solve()
    assert (result.status, result.fun) == ("interrupted", 9)


def test_a_name_cannot_become_code_in_a_module():
    name = '\'""")\nraise SystemExit(\\ \u2028{literals}' * 9
    text = module_text(nacc.Circuit(abs(nacc.input(name) - nacc.data(name * 2, 3))).program)
    exec(text, module := {})
    assert module["restore"] is restore
    assert module["circuit"].unpack([1]) == {name: 1}
    assert module["value"]([1]) == 2
