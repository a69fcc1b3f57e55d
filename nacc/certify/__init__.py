"""Proves certificates of Goldstein stationarity, with nothing from the compiled kernels."""

from nacc.certify.check import Verdict, check_certificate
from nacc.certify.values import enclose_gradient, enclose_value

__all__ = ["Verdict", "check_certificate", "enclose_gradient", "enclose_value"]
