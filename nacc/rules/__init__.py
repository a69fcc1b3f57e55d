"""The six rules of a neural arithmetic circuit, and the scalar gates that they speak of."""

from nacc.rules.check import check_rules
from nacc.rules.report import RULES, RuleReport, Violation

__all__ = ["RULES", "RuleReport", "Violation", "check_rules"]
