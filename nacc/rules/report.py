"""What the check of the rules returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from nacc.errors import Place

# Number 0 is the definition that the six rules refine.
RULES = {
    0: "The circuit has no cycle, and every gate is +, *, relu or const.",
    1: "There is at least one input, and inputs have no incoming edge.",
    2: "There are as many biases as relus. A bias has no incoming edge and one outgoing edge.",
    3: "A + or * gate has two incoming edges.",
    4: "A const gate has no incoming edge, and its value lies in [-1, 1].",
    5: "A relu has one incoming edge, from a + gate that adds that relu's own bias.",
    6: "There is exactly one output, with one incoming edge and none outgoing.",
}


@dataclass(frozen=True)
class Violation:
    """A breach of one of `RULES`. A circuit that was built in Python has no places."""

    rule: int
    message: str
    place: Place | None

    @property
    def line(self) -> int | None:
        return self.place.line if self.place else None

    def as_dict(self) -> dict[str, Any]:
        return {"rule": self.rule, "line": self.line, "message": self.message}


@dataclass(frozen=True)
class RuleReport:
    """`gates` counts the nodes of the gate view by kind."""

    dimension: int
    gates: Mapping[str, int]
    violations: list[Violation]

    @property
    def size(self) -> int:
        return sum(self.gates.values())

    @property
    def relus(self) -> int:
        return self.gates["relu"]

    @property
    def strict(self) -> bool:
        return not self.violations

    def as_dict(self) -> dict[str, Any]:
        return {
            "dimension": self.dimension,
            "size": self.size,
            "relus": self.relus,
            "strict": self.strict,
            "violations": [violation.as_dict() for violation in self.violations],
            "gates": dict(self.gates),
        }
