"""Proves certificates of Goldstein stationarity, with nothing from the compiled kernels."""

from nacc.certify.check import Verdict, check_certificate

__all__ = ["Verdict", "check_certificate"]
