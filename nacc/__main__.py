"""Lets `python -m nacc` stand for `nacc`."""

from nacc.cli import main

main()
