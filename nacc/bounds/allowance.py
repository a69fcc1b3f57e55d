"""The effort that refinement may spend: counted in work, unless the user sets a time limit."""

import math
import numbers
import time
from dataclasses import dataclass
from typing import Any

from nacc.errors import NaccError

# One operation is a step of the substitution loop, which takes a nanosecond or two.
DEFAULT_OPERATIONS = 4e9
FLOPS_AN_OPERATION = 32
_OPERATIONS_A_SECOND = 5e8


def check_amount(name: str, value: object) -> None:
    if not (isinstance(value, numbers.Real) and 0 <= float(value) < math.inf):
        raise NaccError(f"the {name} must be a finite number, 0 or more, not {value!r}")


@dataclass
class Allowance:
    """`tolerance` is the relative gap to an attained value at which a bound is left alone."""

    operations: float
    deadline: float
    tolerance: float
    whole: Allowance | None = None
    spent: int = 0
    interrupt: Any = (False,)  # Its first element is set to end the work at once.

    @staticmethod
    def start(
        time_limit: float | None, operations: float | None = None, interrupt: Any = (False,)
    ) -> Allowance:
        if time_limit is None:
            operations = DEFAULT_OPERATIONS if operations is None else operations
            return Allowance(operations, math.inf, 1e-3, interrupt=interrupt)
        check_amount("time limit", time_limit)
        return Allowance(math.inf, time.monotonic() + time_limit, 1e-5, interrupt=interrupt)

    @property
    def is_timed(self) -> bool:
        return self.deadline < math.inf

    @property
    def is_late(self) -> bool:
        return time.monotonic() >= self.deadline or bool(self.interrupt[0])

    @property
    def is_spent(self) -> bool:
        return self.left <= 0 or self.is_late

    @property
    def left(self) -> float:
        """About how many operations remain."""
        return min(
            self.operations - self.spent, (self.deadline - time.monotonic()) * _OPERATIONS_A_SECOND
        )

    def spend(self, operations: float) -> None:
        self.spent += int(operations)
        if self.whole:
            self.whole.spend(operations)

    def share(self, fraction: float, most: float = math.inf) -> Allowance:
        """A part of what is left, and at `most` so many operations."""
        now = time.monotonic()
        deadline = now + fraction * (self.deadline - now)
        operations = min(fraction * (self.operations - self.spent), most)
        return Allowance(operations, deadline, self.tolerance, self, interrupt=self.interrupt)
