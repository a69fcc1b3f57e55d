"""A program from the cache is the one that reading its source again would give."""

import numpy as np
import pytest

import nacc
from nacc.backend.kernel import compile_values
from nacc.ir.verify import verify
from nacc.language import stored
from nacc.program.fingerprint import fingerprint

TEXT = """const gain = 0.5
data y = [1, 2, 4]
input x[3] = normal(0, 1)
h = x[0]
for k in range(len(y)) { h = relu(gain * h + x[k]) - mean(y) }
require sum(x) <= 1
output abs(h)"""


@pytest.fixture
def programs(tmp_path, monkeypatch):
    monkeypatch.setenv("NACC_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(stored, "FEWEST_NODES", 1)
    return tmp_path / "programs"


def facts(circuit):
    value, gradient = circuit.compile().value_and_grad(circuit.start)
    return fingerprint(circuit.program), value, *gradient, *circuit.start


@pytest.mark.usefixtures("programs")
def test_a_long_source_is_read_once(monkeypatch):
    first = nacc.parse(TEXT)
    others = [nacc.parse(TEXT, seed=1), nacc.parse(TEXT, set={"gain": 2})]
    assert len({facts(circuit) for circuit in (first, *others)}) == 3
    monkeypatch.setattr("nacc.language.parse", None)
    earlier, again = nacc.input("earlier"), nacc.parse(TEXT)
    assert facts(again) == facts(first)
    assert facts(again.with_data(y=[0, 1, 2])) == facts(first.with_data(y=[0, 1, 2]))
    verify(again.program.roots)
    joined = nacc.Circuit(again.program.names["h"] + earlier + nacc.input("later"))
    assert [each.name for each in joined.program.variables] == ["earlier", "x", "later"]


def test_a_source_that_loads_a_file_is_not_kept(programs, tmp_path):
    for number in (1.0, 2.0):
        np.save(tmp_path / "y.npy", [number])
        circuit = nacc.parse('input x\noutput x + sum(load("y.npy"))', directory=tmp_path)
        assert circuit.compile().value([0]) == number
    assert not list(programs.iterdir())


@pytest.mark.usefixtures("programs")
@pytest.mark.parametrize("state", ["x[0]", "x"], ids=["tables", "loops"])
def test_a_stored_source_is_planned_once_for_each_kernel(state, monkeypatch):
    text = f"""data y = arange(60) / 7
        input x[9] = normal(0, 1)
        h = {state}
        for k in range(60) {{ h = abs(0.9 * h - y[k]) + x[k % 9] }}
        require sum(h) >= 1
        output sum(h * h)"""

    def answers():
        circuit = nacc.parse(text)
        kernels = (circuit.compile(), circuit.with_data(y=np.ones(60)).compile(smoothing=0.5))
        excess = compile_values(circuit.program, circuit.program.roots[1:])
        found = [np.hstack(kernel.value_and_grad(circuit.start)) for kernel in kernels]
        return [each.tolist() for each in (*found, excess.values(circuit.start))]

    first = answers()
    monkeypatch.setattr("nacc.backend.planning.stored._new_plan", None)
    assert answers() == first
    assert first[0] != first[1]
