"""The limit on exact arithmetic. It counts operations, so a verdict never depends on a clock."""

from __future__ import annotations

from nacc.certify.refusal import UndecidedError

WORK_LIMIT = 1_000_000


class Budget:
    """One unit is one scalar operand read."""

    def __init__(self) -> None:
        self.left = WORK_LIMIT

    def spend(self, work: int) -> None:
        if work > self.left:
            raise UndecidedError(
                "is within rounding error of a kink, and the limit on exact arithmetic is spent"
            )
        self.left -= work
