"""Measures the deterministic solvers beside their peers. Run `python -m benchmarks.solvers -h`."""
