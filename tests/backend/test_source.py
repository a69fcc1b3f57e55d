"""Modules from `--emit numba` agree with the kernels, stand alone, and keep a user's text as text.

Most run here as plain Python, since Numba takes a second to compile each.
"""

import ast
import runpy
import subprocess
import sys

import numba
import numpy as np
import pytest

import nacc
from nacc.backend.kernel import compile_program
from nacc.backend.llvm.arithmetic import EMITTERS
from nacc.backend.source import functions
from nacc.backend.source.expressions import Code, applied
from nacc.backend.source.module import numba_module
from nacc.cli import run
from tests.oracles.random_circuits import random_point, random_program

KINDS = [{}, {"smooth": True}, {"longest": 5}, {"rows": 19}, {"scalar": True, "steps": 25}]


def interpreted(program):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(numba, "njit", lambda **options: lambda function: function)
        exec(numba_module(program).text, module := {})
    return module


def assert_agrees(module, program, point):
    for width in (0.0, 0.25):
        expected, slopes = compile_program(program, width).value_and_grad(point)
        with np.errstate(all="ignore"):
            value, gradient = module["value_and_grad"](point, width)
            assert module["value"](point, width) == value
        rounding = 1e-11 * (1 + abs(expected) + np.linalg.norm(slopes))
        np.testing.assert_allclose([value, *gradient], [expected, *slopes], 0, rounding)


@pytest.mark.parametrize("seed", range(40))
def test_random_circuits_agree_with_their_kernels(seed):
    program = random_program(seed, **KINDS[seed % len(KINDS)])
    assert_agrees(interpreted(program), program, random_point(program, seed))


@pytest.mark.parametrize("gate", EMITTERS, ids=str)
def test_every_gate_of_the_kernels_has_a_spelling(gate):
    tree = ast.parse(applied(gate, [Code("z")] * gate.arity).text)
    assert "z" in {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def test_numba_compiles_every_kind_of_statement():
    circuit = nacc.parse(
        "input x[6] = arange(6) / 7 + 0.1\ninput A[2, 3] = 0.3\ninput unused[2]\n"
        "z = concat([x[[4, 0, 4]], A[1]]) * reshape(A.T, 6)\n"
        "smooth = erf(z) + atan2(z, x) + log1p(exp(z)) / sigmoid(sin(z)) + tanh(cos(z))\n"
        "smooth = smooth + gammaln(x) + log_ndtr(z) + x ** 1.5 + asinh(expm1(z))\n"
        "output max(smooth) + norm(relu(z)) + logsumexp(abs(A @ x[:3])) + sum(min(x, 0.5))"
    )
    exec(numba_module(circuit.program).text, module := {})
    assert_agrees(module, circuit.program, circuit.start)
    with pytest.raises(ValueError, match="14 numbers"):
        module["value"](np.zeros(13), 0.0)
    with pytest.raises(ValueError, match="width"):
        module["value"](np.zeros(14), -1.0)


@pytest.mark.parametrize(
    "gate", [gate for gate in EMITTERS if gate.evaluate and gate.arity == 1], ids=str
)
def test_a_gates_function_is_accurate_far_and_near(gate):
    positive = np.geomspace(1e-9, 700, 60)
    z = positive if gate.domain or "gamma" in gate.name else np.append(-positive, positive)
    text, names = applied(gate, [Code("z")]).text, {**vars(functions), "np": np}
    values = [eval(text, names, {"z": each}) for each in z.tolist()]
    np.testing.assert_allclose(values, gate.evaluate(z), rtol=1e-12, atol=1e-300)


def test_numba_code_can_call_a_module():
    exec(numba_module(nacc.parse("input x\noutput abs(x)").program).text, module := {})
    value_and_grad = module["value_and_grad"]
    value, gradient = numba.njit(lambda x: value_and_grad(x))(np.array([-2.0]))
    assert (value, gradient.tolist(), module["value"]([-3])) == (2, [-1], 3)


def test_ties_are_shared_as_in_the_kernels():
    circuit = nacc.parse("input x[3]\noutput max(x) + sum(relu(x) + abs(x)) + norm(x)")
    assert_agrees(interpreted(circuit.program), circuit.program, np.zeros(3))


def test_it_uses_the_authors_names_and_lines():
    text = numba_module(nacc.load("examples/digits_resnet.nac").program, "net.npz").text
    assert "# line 10: h = relu(X @ first + b[0])\n" in text
    assert "# backward, line 12: h = h + relu(h @ W[k] + b[k + 1])\n" in text
    assert all(f" {name}[i, j] = " in text for name in ("h", "h_2", "h_3", "hinge"))


@pytest.mark.parametrize("name", ["np", "lambda", "relu", "i", "range", "a b\nimport os", "start"])
def test_any_name_stays_a_name(name):
    x, weights = nacc.input(name, 3), nacc.data(f"{name} ", np.arange(3.0))
    program = nacc.Circuit(nacc.sum(nacc.relu(x * weights))).program
    assert_agrees(interpreted(program), program, np.ones(3))


def test_a_source_line_stays_a_comment():
    program = nacc.parse('input x\noutput abs(x)  # \x0c\x00 """ \\ {x} \u2028 raise').program
    assert_agrees(interpreted(program), program, np.ones(1))


def test_a_module_runs_without_nacc_and_only_on_its_own_arrays(tmp_path):
    path = tmp_path / "net.py"
    command = ["compile", "examples/diabetes_linear.nac", "--emit", "numba", "-o"]
    assert run([*command, str(path)]) == 0
    script = "import sys; sys.modules['nacc'] = None; import net; print(net.value(net.start))"
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    circuit = nacc.load(command[1])
    assert float(printed) == pytest.approx(circuit.compile().value(circuit.start), rel=1e-13)
    command[1] = "examples/diabetes_net.nac"
    assert run([*command, str(tmp_path / "other.py")]) == 0
    (tmp_path / "other.arrays.npz").replace(tmp_path / "net.arrays.npz")
    with pytest.raises(ImportError, match="written for another"):
        runpy.run_path(str(path))


def test_the_arrays_never_replace_an_input(tmp_path):
    np.savez(tmp_path / "net.arrays.npz", y=np.arange(99.0))
    before = (tmp_path / "net.arrays.npz").read_bytes()
    (source := tmp_path / "net.nac").write_text(
        'data y = load("net.arrays.npz")\ninput x\noutput sum(abs(x - y))'
    )
    assert run(["compile", str(source), "--emit", "numba", "-o", str(tmp_path / "net.py")]) == 2
    assert (tmp_path / "net.arrays.npz").read_bytes() == before
