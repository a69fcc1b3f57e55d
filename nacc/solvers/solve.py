"""The one way into the solvers: checks the options, picks the method and tries the starts."""

from dataclasses import replace
from functools import partial

from nacc.errors import NaccError
from nacc.floating import ieee_mode
from nacc.program.program import Program
from nacc.solvers.contract import Monitor, Options, Solution
from nacc.solvers.elsewhere import run_elsewhere
from nacc.solvers.first_order import minimize_first_order
from nacc.solvers.ledger import Ledger, Method
from nacc.solvers.pisgd.options import chosen_options
from nacc.solvers.starts import best_of_starts
from nacc.solvers.validation import METHODS, resolved

__all__ = ["METHODS", "solve"]


@ieee_mode()
def solve(program: Program, options: Options, monitor: Monitor) -> Solution:
    options = resolved(program, options)
    method = _method(program, options)
    if options.starts > 1:
        method = partial(best_of_starts, method)
    if options.gap is not None:
        from nacc.solvers.searching import minimize_globally

        method = partial(minimize_globally, method)
    # pisgd samples from all the rows, so where workers hold them it runs on one of those.
    if options.method == "pisgd" and (workers := program.row_workers()):
        solution = next(run_elsewhere(workers, [method], program, Ledger(options, monitor)))
    else:
        solution = method(program, options, monitor)
    return solution if program.constraints else replace(solution, multipliers=[])


def _method(program: Program, options: Options) -> Method:
    """Imports only the method that will run, since each loads compiled code."""
    if options.method == "pisgd":
        from nacc.solvers.pisgd.method import minimize_stochastic

        return minimize_stochastic
    if chosen := chosen_options(options.stochastic):
        raise NaccError(
            f"the method {options.method} has no option {next(iter(chosen))}",
            "Check its spelling. Options such as steps and batch need the method pisgd.",
        )
    if options.method not in ("auto", "newton"):
        return minimize_first_order
    from nacc.solvers.auto import minimize_auto, minimize_newton

    return minimize_auto if options.method == "auto" else minimize_newton
