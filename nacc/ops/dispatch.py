"""Strict dispatch. In a prover, applying another operation's rule would be a false proof."""

from typing import Any, NoReturn


class MissingRuleError(Exception):
    """A pass has met an operation that it does not know, which is a fault of nacc's."""

    def __init__(self, operation: object) -> None:
        super().__init__(f"this pass has no rule for {operation!r}")


class Rules[Rule](dict[Any, Rule]):
    """A pass's rules, by gate, by name or by class of node."""

    def __missing__(self, operation: object) -> NoReturn:
        raise MissingRuleError(operation)
