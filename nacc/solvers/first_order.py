"""The way into the methods that see only the kernels' values and gradients."""

from nacc.program.program import Program
from nacc.solvers.contract import Monitor, Options, Solution


def minimize_first_order(program: Program, options: Options, monitor: Monitor) -> Solution:
    """Imports only what will run, since each part loads compiled code."""
    if program.constraints:
        from nacc.solvers.constraints import minimize_constrained

        return minimize_constrained(program, options, monitor)
    from nacc.solvers.deterministic import minimize_program

    return minimize_program(program, options, monitor)


def descend(program: Program, options: Options, monitor: Monitor) -> Solution:
    """Seeks no certificate, unless one is asked for or rounds of penalties need it."""
    if program.constraints or options.asks_stationarity:
        return minimize_first_order(program, options, monitor)
    from nacc.solvers.deterministic import minimize_program

    return minimize_program(program, options, monitor, certifies=False)
