"""Times whole default solves of .nac files, beside Clarabel or IPOPT.

Usage: python -m benchmarks.structured [--peer ipopt] FILE...

Each peer's model is read off the tape, which is not timed. CVXPY's `solve()` with Clarabel covers
circuits of affine rows under one layer of maxima, norms and squares, with each linear stretch as
one sparse matrix. For IPOPT, CasADi's `nlpsol` and its call are timed.
"""

import argparse
import math
import time
from pathlib import Path

import cvxpy
import numpy as np
from scipy import sparse

import nacc
from benchmarks.ipopt import ipopt_solver
from nacc.tape.building import make_tape
from nacc.tape.jacobian import NO_LIMIT, Jacobian


def peer_problem(circuit):
    tape = make_tape(circuit.program)
    slots = [family.slots for family in tape.families]
    unknowns = np.concatenate([np.arange(tape.dimension + 1), *slots])
    x, count = cvxpy.Variable(tape.dimension), tape.dimension

    def rows(wanted):
        jacobian = Jacobian(tape.table, wanted, np.full(len(wanted), tape.zero), unknowns, NO_LIMIT)
        jacobian.compute(tape.weights)
        return jacobian.rows()

    def affine(wanted):
        matrix = rows(wanted)
        return matrix[:, :count] @ x + matrix[:, [count]].toarray().ravel()

    operands = [family.operands.ravel() for family in tape.families]
    if not tape.is_affine[np.concatenate([tape.constraints, *operands])].all():
        return None
    weights = rows(np.array([tape.objective])).toarray()[0]
    objective = weights[:count] @ x + weights[count]
    shares = np.split(weights[count + 1 :], np.cumsum([len(each) for each in slots], dtype=int))
    for family, share in zip(tape.families, shares, strict=False):
        columns = [affine(each) for each in family.operands.T]
        if family.rule == "product":
            left, right = (rows(each)[:, :count] for each in family.operands.T)
            form = left.T @ sparse.diags_array(share) @ right
            objective += cvxpy.quad_form(x, (form + form.T) / 2, assume_PSD=True)
        elif family.rule == "square":
            objective += cvxpy.sum_squares(cvxpy.multiply(np.sqrt(share), columns[0]))
        elif family.rule == "norm":
            objective += share @ cvxpy.norm(cvxpy.vstack(columns), axis=0)
        elif family.rule == "max":
            objective += share @ cvxpy.maximum(*columns)
        else:
            return None
    below, above = np.isfinite(tape.lower), np.isfinite(tape.upper)
    constraints = [x[below] >= tape.lower[below]] if below.any() else []
    constraints += [x[above] <= tape.upper[above]] if above.any() else []
    if tape.is_equality.any():
        constraints.append(affine(tape.constraints[tape.is_equality]) == 0)
    if not tape.is_equality.all():
        constraints.append(affine(tape.constraints[~tape.is_equality]) <= 0)
    return cvxpy.Problem(cvxpy.Minimize(objective), constraints)


def timed(work):
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def clarabel_solver(circuit):
    problem = peer_problem(circuit)
    return problem and (lambda: problem.solve(solver="CLARABEL", time_limit=15))


def measure(name, circuit, solver):
    """`solver` makes the peer's solve of a circuit, or None."""
    result, seconds = timed(lambda: circuit.solve(time_limit=20))
    gap = math.nan if result.gap is None else result.gap / (1 + abs(result.fun))
    value = peer = math.nan
    if (solver is not clarabel_solver or result.gap is not None) and (solve := solver(circuit)):
        value, peer = timed(solve)
    line = (
        f"| {name} | {result.status} | {result.fun:.9g} | {gap:.0e} | {seconds:.3f} "
        f"| {result.checking_seconds / seconds:.0%} | {value:.9g} | {peer:.3f} "
        f"| {peer / seconds:.1f} |"
    )
    return line, seconds, peer


def report(cases):
    for solver in (clarabel_solver, ipopt_solver):  # All sides load their code.
        measure("", nacc.load(Path(__file__).parents[1] / "examples" / "lasso.nac"), solver)
    print("| problem | status | f | gap | s | checking | peer's f | peer, s | ratio |")
    times = []
    for case in cases:
        line, *pair = measure(*case)
        print(line, flush=True)
        times += [pair] * math.isfinite(pair[1])
    if times:
        ours, theirs = np.transpose(times)
        mean = np.exp(np.log(theirs / ours).mean())
        print(f"{ours.sum():.2f} s against {theirs.sum():.2f} s; geometric mean ratio {mean:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", choices=["clarabel", "ipopt"], default="clarabel")
    parser.add_argument("files", nargs="+", type=Path)
    options = parser.parse_args()
    solver = ipopt_solver if options.peer == "ipopt" else clarabel_solver
    report((path.stem, nacc.load(path), solver) for path in options.files)


if __name__ == "__main__":
    main()
