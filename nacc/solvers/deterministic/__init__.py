"""The deterministic methods: `auto`, and the plain `goldstein`."""

from nacc.solvers.deterministic.black_box import minimize_black_box
from nacc.solvers.deterministic.circuit import minimize_program

__all__ = ["minimize_black_box", "minimize_program"]
