"""The limit on exact arithmetic. It counts operations, so a verdict never depends on a clock."""

from nacc.certify.refusal import UndecidedError
from nacc.ir.arrays import AnyArray

WORK_LIMIT = 1_000_000
# A smaller portion could not settle one tie, so with more pieces than this the limit grows.
_MOST_PORTIONS = 16


class ExactBudget:
    """One unit is one scalar operand read. Another thread may set `interrupt[0]` at any time."""

    def __init__(self, interrupt: AnyArray | None = None) -> None:
        self.left = WORK_LIMIT
        self._interrupt = interrupt

    def portion(self, count: int) -> ExactBudget:
        """A budget of its own for one of `count` pieces, which may then be checked in any order."""
        portion = ExactBudget(self._interrupt)
        portion.left = self.left // min(count, _MOST_PORTIONS)
        return portion

    def check_interrupt(self) -> None:
        if self._interrupt is not None and self._interrupt[0]:
            raise InterruptedError

    def spend(self, work: int) -> None:
        self.check_interrupt()
        if work > self.left:
            raise UndecidedError(
                "is within rounding error of a kink, and the limit on exact arithmetic is spent"
            )
        self.left -= work
