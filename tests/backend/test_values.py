"""Kernels compute what the reference does, with the same bits however they are run."""

import hashlib
import math
import os
import subprocess
import sys

import numpy as np
import pytest

from nacc.backend.kernel import compile_program, compile_values
from nacc.backend.llvm import native
from nacc.backend.loops.tiling import Processor
from nacc.frontend import declare
from nacc.frontend import functions as f
from nacc.frontend.expression import elementwise
from nacc.ops import gates
from nacc.program.program import make_program
from tests.backend.circuits import CIRCUITS, build
from tests.oracles import reference


def bits(kernel, point):
    value, gradient = kernel.value_and_grad(point)
    return hashlib.sha256(np.append(gradient, value)).hexdigest()


@pytest.mark.parametrize("smoothing", [0.0, 0.05])
@pytest.mark.parametrize("name", CIRCUITS)
def test_matches_the_reference_at_any_thread_count(name, smoothing):
    program, point = build(name)
    kernel = compile_program(program, smoothing, threads=1)
    kernel.value_and_grad(-point[::-1])  # Whatever a call leaves behind must not reach the next.
    value, gradient = kernel.value_and_grad(point)
    expected, slopes = reference.value_and_grad(program, point, smoothing)
    assert value == pytest.approx(expected, rel=1e-11)
    np.testing.assert_allclose(gradient, slopes, rtol=0, atol=1e-10 * np.abs(slopes).max())
    assert kernel.value(point) == value
    for threads in (2, 5):
        assert bits(compile_program(program, smoothing, threads), point) == bits(kernel, point)


@pytest.mark.parametrize("name", CIRCUITS)
def test_wide_and_narrow_vectors_give_the_same_bits(name, monkeypatch):
    results = set()
    for processor in (Processor(4, 16), Processor(8, 32)):
        monkeypatch.setattr(native, "processor", lambda chosen=processor: chosen)
        program, point = build(name)
        kernel = compile_program(program)
        assert "loops" not in kernel.summary() or f"{processor.lanes} lanes" in kernel.summary()
        results.add(bits(kernel, point))
    assert len(results) == 1


def test_the_steps_of_a_simulation_share_one_run():
    """Those at either end are left over. Without a pattern, each of the 70 takes a dozen runs."""
    summary = compile_program(build("simulation")[0]).summary()
    assert int(summary.removesuffix(" runs").split()[-1]) < 100


def test_a_processor_without_fused_multiply_add_gives_the_same_bits():
    script = (
        "from tests.backend.test_values import *; program, point = build('convolution');"
        "print(bits(compile_program(program, 0.1), point))"
    )
    environment = {**os.environ, "NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    program, point = build("convolution")
    assert printed.strip() == bits(compile_program(program, 0.1), point)


@pytest.mark.parametrize(
    ("function", "point", "value", "gradient"),
    [
        (lambda x: f.relu(x[0]) + 3 * f.abs(x[1]), [0, 0], 0, [0.5, 0]),
        (lambda x: f.max(x[0], x[1]) + 4 * f.min(x[0], x[1]), [1, 1], 5, [2.5, 2.5]),
        (lambda x: f.max(x), [2, 1, 2, 2, 2], 2, [0.25, 0, 0.25, 0.25, 0.25]),
        (lambda x: f.max(-1e20, x[0]), [0.1], 0.1, [1]),
        (lambda x: f.norm(x), [0, 0, 0, 0], 0, [0, 0, 0, 0]),
        (lambda x: f.logsumexp(x), [1e300, -1e300], 1e300, [1, 0]),
        (lambda x: f.sum(f.sigmoid(x)), [1e300, -1e300], 1, [0, 0]),
    ],
)
def test_kinks_and_extremes(function, point, value, gradient):
    program = make_program(function(declare.input("x", len(point))))
    found, slopes = compile_program(program).value_and_grad(point)
    assert (found, slopes.tolist()) == (value, gradient)


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize(
    "function",
    [f.relu, f.max, f.min, lambda z: f.max(z, 5), lambda z: f.max(5, z), lambda z: f.min(-5, z)],
)
def test_no_kink_hides_a_domain_error(function, smoothing):
    program = make_program(f.sum(function(f.log(declare.input("x", 21)))))
    kernel = compile_program(program, smoothing)
    assert all(math.isnan(kernel.value(1 - 2 * row)) for row in np.eye(21))


# SciPy's own are not this accurate, so test_accuracy.py alone holds these two, against Arb.
@pytest.mark.parametrize(
    "gate",
    [g for g in gates.SMOOTH_GATES if g.arity == 1 and g not in (gates.GAMMALN, gates.LOG_NDTR)],
)
def test_smooth_gates_are_accurate_everywhere(gate):
    random = np.random.default_rng(0)
    spread = random.choice([-1, 1], 20_000) * 10 ** random.uniform(-320, 308, 20_000)
    edges = [0, -0.0, 5e-324, 709.78, 709.79, -745, -746, math.pi, math.inf, -math.inf, math.nan]
    point = np.concatenate([spread, random.normal(0, 3, 9000), random.normal(0, 400, 9000), edges])
    x = declare.input("x", point.size)
    found = compile_values(make_program(f.sum(x)), [elementwise(gate, x).node]).values(point)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(found, gate.evaluate(point), rtol=1e-15, atol=1e-322)


@pytest.mark.parametrize("name", ["low rank", "many scalars"])
def test_other_results_and_held_variables(name):
    program, point = build(name)
    first = program.variables[0]
    nodes = [program.output, program.output.operands[0], first]
    expected = reference.node_values(program, nodes, point)
    found = compile_values(program, nodes).values(point)
    np.testing.assert_allclose(found, np.concatenate([np.ravel(each) for each in expected]))
    partial = compile_program(program, differentiated=1).value_and_grad(point)[1]
    np.testing.assert_allclose(partial, reference.value_and_grad(program, point)[1][: first.size])


@pytest.mark.parametrize("name", ["network", "low rank", "many scalars"])
def test_new_data_reuse_the_machine_code(name, monkeypatch):
    program, point = build(name)
    before = compile_program(program).value(point)
    monkeypatch.setattr(native.Library, "__init__", None)
    other = program.with_data({key: node.value // 2 for key, node in program.data.items()})
    assert compile_program(other).value(point) == pytest.approx(
        reference.value_and_grad(other, point)[0]
    )
    assert compile_program(program).value(point) == before
