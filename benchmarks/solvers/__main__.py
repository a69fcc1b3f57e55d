"""Runs the chosen methods on the chosen problems, and prints a row for each run."""

import argparse
import importlib.util
import math
import statistics

from benchmarks.solvers import peers
from benchmarks.solvers.problems import PROBLEMS, SUITES
from benchmarks.timing import timed
from nacc.solvers.contract import Monitor, Options
from nacc.solvers.solve import METHODS, solve

PEERS = {"scipy": peers.scipy_lbfgsb, "pygranso": peers.pygranso}
COLUMNS = {
    "problem": "<24",
    "method": "<12",
    "status": "<10",
    "value": ">14.8g",
    "gap": ">9.1e",
    "calls": ">9",
    "seconds": ">8.3f",
    "checking": ">8.3f",
    "points": ">6",
    "to_nonopt": ">9.4f",
}
# Other solvers, and methods that may never end, get this long unless a limit is given.
PEER_SECONDS = 20.0


def main():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.solvers",
        description="gap is (f - f*) / (1 + |f*|), with f* from a formula or from a convex solver. "
        "to_nonopt is the time at which NonOpt's default final value was first recorded. "
        "Kernels are compiled beforehand, and checking is included in seconds.",
    )
    parser.add_argument("names", nargs="+", choices=[*SUITES, *PROBLEMS], metavar="SUITE")
    parser.add_argument("--methods", nargs="+", choices=[*METHODS, *PEERS, "adam"])
    parser.add_argument("--seeds", type=int, default=1, help="run seeds 0 to this, less one")
    parser.add_argument("--tolerance", type=float, help="delta and epsilon")
    parser.add_argument("--time-limit", type=float)
    parser.add_argument("--threads", type=int)
    parser.epilog = f"Suites: {', '.join(SUITES)}. A problem's own name works too."
    arguments = parser.parse_args()
    installed = ["pygranso"] if importlib.util.find_spec("pygranso") else []
    methods = arguments.methods or [*METHODS, "scipy", *installed]
    print(*(format(key, spec.split(".")[0]) for key, spec in COLUMNS.items()))
    seconds = {}
    for name in (name for chosen in arguments.names for name in SUITES.get(chosen, [chosen])):
        for seed in range(arguments.seeds):
            problem = PROBLEMS[name](seed=seed)
            for row in rows(name, problem, methods, arguments):
                print_row(name, problem, row)
                seconds.setdefault(row["method"], []).append(row["seconds"])
    for method, times in seconds.items():
        middle = statistics.median(times)
        print(f"{method}: total {sum(times):.3f} s, median {middle:.3f} s, most {max(times):.3f} s")


def rows(name, problem, methods, arguments):
    """Adam gets the time that the method before it took."""
    row = {"seconds": arguments.time_limit or PEER_SECONDS}
    for method in methods:
        if method in METHODS:
            yield (row := nacc_row(name, problem, method, arguments))
        elif method in PEERS:
            limit = arguments.time_limit or PEER_SECONDS
            seconds, answer = timed(lambda peer=PEERS[method], limit=limit: peer(problem, limit))
            if answer:
                yield {"method": method, "value": answer[0], "calls": answer[1], "seconds": seconds}
        else:
            yield from adam_rows(name, problem, row["seconds"])


def nacc_row(name, problem, method, arguments):
    tolerance = arguments.tolerance or problem.tolerance
    shared = {"delta": tolerance, "epsilon": tolerance, "threads": arguments.threads}
    solve(problem.program, Options(method=method, max_calls=400, **shared), Monitor())
    limit = arguments.time_limit or (None if method == "auto" else PEER_SECONDS)
    options = Options(method=method, time_limit=limit, **shared)
    seconds, solution = timed(lambda: solve(problem.program, options, Monitor()))
    row = {
        "method": method,
        "status": solution.status,
        "value": solution.fun,
        "calls": solution.nfev,
        "seconds": seconds,
        "checking": solution.checking_seconds,
        "points": len(solution.weights),
    }
    if name in peers.NONOPT_GAPS:
        reached = solution.history[:, 2] <= problem.minimum + peers.NONOPT_GAPS[name]
        row["to_nonopt"] = solution.history[reached, 1].min(initial=math.inf)
    return row


def adam_rows(name, problem, seconds):
    from benchmarks.solvers import adam

    for step_size in adam.STEP_SIZES if name in adam.NETWORKS else ():
        value, steps = adam.adam(name, problem.program, seconds, step_size)
        yield {"method": f"adam {step_size:g}", "value": value, "calls": steps, "seconds": seconds}


def print_row(name, problem, row):
    row = {**row, "problem": name}
    if problem.minimum is not None:
        row["gap"] = (row["value"] - problem.minimum) / (1 + abs(problem.minimum))
    cells = (
        format(row[key], spec) if key in row else format("", spec.split(".")[0])
        for key, spec in COLUMNS.items()
    )
    print(*cells, flush=True)


if __name__ == "__main__":
    main()
