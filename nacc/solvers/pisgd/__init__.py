"""Perturbed iterate SGD, after Metel and Takeda."""

from nacc.solvers.pisgd.planning import Plan, plan

__all__ = ["Plan", "plan"]
