"""Every operation against every pass. A pass that has no rule for one must say so."""

import dataclasses
import importlib

import numpy as np
import pytest

import nacc
from nacc.api.export import module_text
from nacc.backend.kernel import compile_values
from nacc.bounds.intervals.ranges import Ranges
from nacc.bounds.intervals.slopes import Slopes
from nacc.bounds.recursive.constants import recursive_constants
from nacc.bounds.relaxation.flatten import flatten
from nacc.certify import check_certificate
from nacc.certify.budget import ExactBudget
from nacc.certify.exact.tape import ExactTape
from nacc.certify.floats.circuit import Subcircuit
from nacc.frontend.expression import Expression, elementwise
from nacc.frontend.library import FUNCTIONS
from nacc.frontend.numpy_calls import NUMPY_FUNCTIONS
from nacc.ir import build
from nacc.ir.node import OPERATIONS, Map, Node, Reduce
from nacc.ir.verify import verify
from nacc.language.library import BUILTINS
from nacc.language.printer import write_program
from nacc.onnx_import.translate import OPERATORS
from nacc.ops import gates
from nacc.ops.dispatch import MissingRuleError
from nacc.ops.reductions import REDUCTIONS
from nacc.program.program import Program
from nacc.transform.calculus import Pullback, Pushforward
from nacc.transform.softrelu import softened
from tests.oracles import reference

START = np.array([[0.7, 0.31, 0.93], [0.44, 1.12, 0.58]])
# Each makes an operation of a 2 by 3 variable.
CASES = {
    **{
        gate.name: lambda x, gate=gate: elementwise(gate, *(x[at] for at in range(gate.arity)))
        for gate in gates.VARYING_GATES
    },
    **{f"{name} of rows": lambda x, name=name: FUNCTIONS[name](x, axis=1) for name in REDUCTIONS},
    "view": lambda x: x.T[::-1],
    "contract": lambda x: x @ x.T,
    "concat": lambda x: nacc.concat([x, [[1.0, 2, 3]], -x]),
    "gather": lambda x: x[[1, 1, 0]],
    "positions": lambda x: x[nacc.data("at", [-1, 0])],
    "nonzero": lambda x: x[nacc.data("mask", START > 0.5)],
}


def circuit_of(case):
    value = case(nacc.input("x", (2, 3), lower=START - 0.2, upper=START + 0.2, start=START))
    return nacc.Circuit(nacc.sum(value * np.cos(np.arange(value.size)).reshape(value.shape)))


def evaluator(circuit, x, value, gradient):
    assert circuit.value(Expression(circuit.program.output)) == pytest.approx(value)


def kernels(circuit, x, value, gradient):
    for width in (0.0, 0.5):
        expected = np.append(*reference.value_and_grad(circuit.program, x, width))
        np.testing.assert_allclose(
            np.append(*circuit.compile(width).value_and_grad(x)), expected, 1e-13, 1e-15
        )


def tables(circuit, x, value, gradient):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("nacc.backend.planning.tables.FEWEST_NODES", 0)
        patch.setattr("nacc.backend.planning.tables.MOST_GATES_A_NODE", 1000)
        kernels(circuit, x, value, gradient)


def second_derivatives(circuit, x, value, gradient):
    program, direction = circuit.program, np.cos(START)
    moves = {program.variables[0]: build.constant(direction)}
    slope, slopes = Pushforward(program.output, moves), Pullback(program.output, *moves)
    outputs = (
        slope,
        Pushforward(slopes, moves),
        Pullback(slope, *moves),
        Pullback(slopes, *moves, *moves.values()),
        Pushforward(slope, moves),
    )
    for width in (0.0, 0.5):
        found = compile_values(
            dataclasses.replace(program, further=outputs), smoothing=width
        ).values(x)
        ahead, behind = (
            reference.value_and_grad(program, x + h * direction.ravel(), width)
            for h in (1e-6, -1e-6)
        )
        slope, bend = ((a - b) / 2e-6 for a, b in zip(ahead, behind, strict=True))
        np.testing.assert_allclose(
            found[1:], [slope, *np.tile(bend, 3), bend @ direction.ravel()], atol=1e-6
        )


def checker(circuit, x, value, gradient):
    verdict = check_certificate(circuit.program, x, [x], [1.0], 1e-6, 1e6)
    assert verdict.gradient_norm == pytest.approx(np.linalg.norm(gradient))


def exact_checker(circuit, x, value, gradient):
    program = circuit.program
    part = Subcircuit(program, program.output, program.fixed_values([program.output]))
    slopes = ExactTape(part, x, ExactBudget()).gradient()
    np.testing.assert_allclose(
        [float(slopes.get(at, 0)) for at in range(x.size)], gradient, 1e-13, 1e-15
    )


def intervals(circuit, x, value, gradient):
    output = circuit.program.output
    ranges = Ranges(circuit.program, [output], circuit.lower, circuit.upper)
    assert ranges.values[output].lower <= value <= ranges.values[output].upper
    assert np.linalg.norm(gradient) <= Slopes(ranges).euclidean[output] < np.inf


def recursive(circuit, x, value, gradient):
    constants = recursive_constants(circuit.program, circuit.lower, circuit.upper, 0.5)
    assert abs(value) <= constants.bound
    assert np.linalg.norm(gradient) <= constants.lipschitz


def relaxation(circuit, x, value, gradient):
    assert flatten(circuit.program)
    report = circuit.analyze(smoothing=0.5, time_limit=0.1)
    points = np.random.default_rng(0).uniform(circuit.lower, circuit.upper, (20, x.size))
    pairs = [reference.value_and_grad(circuit.program, point) for point in points]
    assert all(report.range[0] <= value <= report.range[1] for value, _ in pairs)
    assert max(np.linalg.norm(slopes) for _, slopes in pairs) <= report.lipschitz < np.inf
    one, other = (reference.value_and_grad(circuit.program, point, 0.5)[1] for point in points[:2])
    assert (
        np.linalg.norm(one - other)
        <= report.smoothness * np.linalg.norm(points[0] - points[1]) + 1e-14
    )


def softrelu(circuit, x, value, gradient):
    verify([soft := softened(circuit.program.output, 0.5)])
    expected = reference.value_and_grad(circuit.program, x, 0.5)[0]
    assert circuit.value(Expression(soft)) == pytest.approx(expected)


def gate_view(circuit, x, value, gradient):
    graph = circuit.to_networkx()
    assert circuit.check().size == len(graph)
    assert nacc.from_networkx(graph).compile().value(x) == pytest.approx(value)


def printer(circuit, x, value, gradient):
    assert nacc.parse(write_program(circuit.program)).compile().value(x) == pytest.approx(value)


def module(circuit, x, value, gradient):
    exec(module_text(circuit.program), names := {})
    assert names["circuit"].fingerprint == circuit.fingerprint
    assert names["value"](x) == pytest.approx(value)


PASSES = [evaluator, kernels, tables, second_derivatives, checker, exact_checker, intervals]
PASSES += [recursive, relaxation, softrelu, gate_view, printer, module]


def test_the_cases_cover_every_class_of_node():
    assert set(OPERATIONS) - {"map", "reduce"} <= set(CASES)


@pytest.mark.parametrize("check", PASSES)
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_every_pass_knows_every_operation(case, check):
    circuit = circuit_of(case)
    check(circuit, circuit.start, *reference.value_and_grad(circuit.program, circuit.start))


class Alien(Node):
    pass


ALIENS = {
    **{
        f"{kind} gate of {arity}": lambda x, kind=kind, arity=arity: Map(
            gates.Gate("alien", arity, kind), (x,) * arity
        )
        for kind in ("arithmetic", "kink", "smooth")
        for arity in (1, 2)
    },
    "reduction": lambda x: Reduce("alien", x, (0,)),
    "node": lambda x: Alien((x,), x.shape),
}
STRICT = {
    "evaluator": lambda c, x: c.value(Expression(c.program.output)),
    "kernels": lambda c, x: c.compile(),
    "soft kernels": lambda c, x: c.compile(0.5),
    "checker": lambda c, x: check_certificate(c.program, x, [x], [1.0], 1, 1),
    "exact checker": lambda c, x: exact_checker(c, x, 0, 0),
    "intervals": lambda c, x: Ranges(c.program, [c.program.output], x, x),
    "recursive": lambda c, x: recursive_constants(c.program, x, x),
    "relaxation": lambda c, x: flatten(c.program),
    "rules": lambda c, x: c.check(),
    "printer": lambda c, x: write_program(c.program),
}


@pytest.mark.parametrize("run", STRICT.values(), ids=STRICT)
@pytest.mark.parametrize("alien", ALIENS.values(), ids=ALIENS)
def test_no_pass_takes_an_unknown_operation_for_another(alien, run):
    x = nacc.input("x", (2, 3), start=START).node
    node = alien(x)
    circuit = nacc.Circuit.of(Program(Reduce("sum", node, tuple(range(len(node.shape)))), (x,)))
    with pytest.raises(MissingRuleError):
        run(circuit, circuit.start)


def test_a_gate_may_have_three_operands(monkeypatch):
    """a b c, given just what docs/architecture.md lists, where the passes read the tables late."""

    def derivative(make, adjoint, value, a, b, c):
        return [make.times(adjoint, make.times(*pair)) for pair in ((b, c), (a, c), (a, b))]

    gate = gates.Gate("triple", 3, "smooth", lambda a, b, c: a * b * c, derivative)
    emitters = importlib.import_module("nacc.backend.llvm.arithmetic").EMITTERS
    monkeypatch.setitem(emitters, gate, gate.evaluate)
    x = nacc.input("x", 2)
    value, gradient = (
        nacc.Circuit(elementwise(gate, x, x[0], 5.0).sum()).compile().value_and_grad([2, 3])
    )
    assert (value, gradient.tolist()) == (50, [35, 10])


def test_the_front_ends_share_one_table():
    assert set(FUNCTIONS) <= set(BUILTINS) & set(NUMPY_FUNCTIONS) & set(dir(nacc))
    assert {gate.onnx for gate in gates.GATES.values() if gate.onnx} <= set(OPERATORS)


@pytest.mark.parametrize(
    "text",
    [
        *(
            f"{name}(x)"
            for name in [
                "cumsum",
                "cumprod",
                "prod",
                "var",
                "std",
                "diff",
                "ptp",
                "log1p",
                "log2",
                "arctan",
            ]
        ),
        *("cumsum(x, axis=1)", "diff(x, 2)", "roll(x, 1, axis=1)", "tile(x, [2, 1])", "flip(x, 0)"),
        *("prod(x, axis=0)", "var(x, ddof=1)", "arctan2(x[0], -x[1])", "outer(x[0], x[1])"),
        *(
            "pad(x[0], 1, mode='edge')",
            "einsum('ij,kj', x, x)",
            "convolve(x[0], x[1])",
            "triu(x, 1)",
        ),
        *("where([1, 0, 1], x, -x)", "vstack([x, x])", "tensordot(x, x, 2)", "polyval([1, 2], x)"),
    ],
)
def test_a_function_means_the_same_in_the_language_in_python_and_in_numpy(text):
    expected = eval(text, {**vars(np), "x": START})
    circuit = nacc.parse(f"input x[2, 3] = {START.tolist()}\ny = {text}\noutput sum(y)")
    np.testing.assert_allclose(circuit.value("y"), expected)
    for names in (vars(np), {name: getattr(nacc, name) for name in nacc.__all__}):
        np.testing.assert_allclose(
            circuit.value(eval(text, {**names, "x": circuit.names["x"]})), expected
        )
