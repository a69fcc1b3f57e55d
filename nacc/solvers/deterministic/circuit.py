"""Minimises a circuit: compiles its kernels, and has the checker judge the answer."""

import math
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from nacc.backend.kernel import compile_program
from nacc.backend.runtime.oracles import Oracle, raise_waiting
from nacc.errors import NaccError
from nacc.ir.node import Array, Contract, Map, Node, Reduce, circuit_nodes
from nacc.ops.gates import ABS
from nacc.program.program import Program
from nacc.solvers.contract import Monitor, Options, Solution
from nacc.solvers.deterministic.auto import descend_only, minimize_auto
from nacc.solvers.deterministic.goldstein import minimize_goldstein
from nacc.solvers.deterministic.objective import CheckedNorm, Objective
from nacc.solvers.deterministic.run import Run
from nacc.solvers.validation import resolved

# What the solver itself spends on a call, in the operations of a kernel.
_WORK_A_CALL, _WORK_A_VARIABLE = 1000, 100


class _Structure(NamedTuple):
    """`softened` is the output to compile for the softrelu variant, if there is any kink."""

    work: float
    softened: Node | None
    has_products: bool


def minimize_program(
    program: Program, options: Options, monitor: Monitor, *, certifies: bool = True
) -> Solution:
    """Runs `bfgs` or `goldstein` on the output. Constraints are the caller's concern."""
    began = time.perf_counter()
    options = resolved(program, options)
    delta, epsilon, start = options.delta, options.epsilon, options.start
    assert delta is not None
    assert start is not None
    structure = program.memo.get(_structure, program, program.output)
    lower, upper, _ = program.region
    with ExitStack() as frames:

        def oracle(output: Node, smoothing: float) -> Oracle:
            kernel = compile_program(replace(program, output=output), smoothing, options.threads)
            return frames.enter_context(kernel.oracle())

        objective = Objective(
            oracle(program.output, 0.0),
            lower,
            upper,
            delta,
            structure.work,
            smooth=partial(oracle, structure.softened, 1.0) if structure.softened else None,
            has_products=structure.has_products,
            check=partial(_check, replace(program, constraints=()), options, monitor),
            after_call=raise_waiting if program.row_workers([program.output]) else None,
        )
        run = Run(objective, start, options, monitor, began)
        if not run.begin():
            raise _fault_at_start(program, start)
        if options.method != "goldstein":
            return run.finish(minimize_auto if certifies else descend_only)
        width = program.with_all_rows(partial(_proven_width, delta=delta, epsilon=epsilon))
        return run.finish(partial(minimize_goldstein, width=width))


def _fault_at_start(program: Program, start: Array) -> NaccError:
    """Names the line that is not finite, and blames the start unless that line is all data."""
    advice = (
        "Start inside the function's domain, as in `input x = 1`: a variable with no start begins "
        "at 0, or as near as its box allows."
    )
    try:
        program.values([program.output], start)
    except NaccError as error:
        nodes = circuit_nodes([program.output])
        if not any(node.varies and node.place == error.place for node in nodes):
            return error
        return NaccError(f"at the start, {error.message}", f"{advice}\n{error.advice}", error.place)
    return NaccError("the output is not finite at the start", advice, program.output.place)


def _proven_width(program: Program, delta: float, epsilon: float) -> float | None:
    """The width at which a strict circuit's softrelu variant stands in for it, if any."""
    from nacc.bounds.smoothing import smoothing_plan

    lower, upper = program.region.closed()
    plan = smoothing_plan(program, lower, upper, delta / 2, epsilon / 2)
    return plan.width if plan.resolved else None


def _check(
    program: Program, options: Options, monitor: Monitor, x: Array, points: Array, weights: Array
) -> CheckedNorm:
    from nacc.certify import check_certificate

    assert options.delta is not None
    verdict = check_certificate(
        program,
        x,
        points,
        weights,
        options.delta,
        options.epsilon,
        threads=options.threads,
        interrupt=monitor.interrupt,
    )
    return CheckedNorm(verdict.gradient_norm, verdict.refused, verdict.reason)


def _structure(program: Program, output: Node) -> _Structure:
    nodes = [node for node in circuit_nodes([output]) if node.varies]
    softened = _soften_norms(nodes).get(output, output)
    has_kinks = softened is not output or any(node.kind == "kink" for node in nodes)
    work = float(sum(map(_work, nodes)) + _WORK_A_VARIABLE * program.dimension + _WORK_A_CALL)
    has_products = any(node.is_product and len(set(node.operands)) == 2 for node in nodes)
    return _Structure(work, softened if has_kinks else None, has_products)


def _work(node: Node) -> int:
    """A rough count of the operations for the node's value and gradient."""
    if isinstance(node, Contract):
        return 4 * math.prod(node.lengths.values())
    return 4 * node.operands[0].size if isinstance(node, Map | Reduce) else 0


def _soften_norms(nodes: list[Node]) -> dict[Node, Node]:
    """Stand-ins that have abs(norm) for each norm: softrelu turns that into Huber's function."""
    replaced: dict[Node, Node] = {}
    for node in nodes:
        if any(operand in replaced for operand in node.operands):
            replaced[node] = node.rebuilt([replaced.get(each, each) for each in node.operands])
        if isinstance(node, Reduce) and node.name == "norm":
            replaced[node] = Map(ABS, (replaced.get(node, node),))
    return replaced
