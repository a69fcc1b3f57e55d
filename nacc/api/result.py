"""What a solve returns."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from nacc.api import settings
from nacc.files.atomic import write_text
from nacc.files.results import Record, write_record
from nacc.frontend.expression import Expression
from nacc.ir.node import Array
from nacc.program.fingerprint import fingerprint
from nacc.program.program import Program
from nacc.solvers.contract import Options, Solution


class Solved(Protocol):
    """What a result needs of its circuit."""

    program: Program
    settings: Mapping[str, Any]

    def value(self, what: Any, point: Any = None, new: Any = None) -> Array: ...


_JSON_KEYS = (
    *("status", "success", "certified", "message", "fun", "delta", "epsilon", "gradient_norm"),
    *("lower_bound", "gap", "local_bound", "local_radius", "multipliers"),
    *("violation", "nfev", "nit", "seconds", "checking_seconds", "details", "x"),
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result[CircuitType: Solved](Solution):
    """The best point found, with the fields of a SciPy result and with its certificate."""

    circuit: CircuitType
    options: Options = field(default_factory=Options)

    @property
    def certified(self) -> bool:
        return self.status == "certified"

    @property
    def success(self) -> bool:
        return self.status in ("certified", "finished")

    @property
    def variables(self) -> dict[str, Array]:
        """Each variable by name, in its own shape."""
        return self.circuit.program.unpack(self.x)

    def value(self, what: str | Expression, new: Mapping[str, Any] | None = None) -> Array:
        """A named value or an expression at the solution; with `new`, on other rows of data."""
        return self.circuit.value(what, self.x, new)

    def record(self) -> Record:
        """What the result's file holds."""
        circuit = self.circuit
        return Record(
            x=self.x,
            fun=self.fun,
            delta=self.delta,
            epsilon=self.epsilon,
            points=self.points,
            weights=self.weights,
            circuit=fingerprint(circuit.program),
            variables=self.variables,
            settings={**circuit.settings, **settings.of_solve(self.options)},
            status=self.status,
            message=self.message,
            gradient_norm=self.gradient_norm,
            violation=self.violation,
            feasibility=self.options.feasibility,
            penalty_weights=self.penalty_weights,
            lower_bound=self.lower_bound,
            local_bound=self.local_bound,
            local_radius=self.local_radius,
            asked_gap=None if self.options.method == "pisgd" else self.options.gap,
            asked_stationarity=float(self.options.asks_stationarity),
            search_work=self.search_work,
            **(self.evidence._asdict() if self.evidence else {}),
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a file for `numpy.load` and `nacc verify`. A failure leaves an old file intact."""
        write_record(path, self.record())

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Writes one self-contained page, with the convergence and the certificate in words."""
        from nacc.reports.pages import solve_page

        write_text(path, solve_page(self.circuit.program, self))

    def as_dict(self) -> dict[str, Any]:
        """What `nacc solve --json` prints."""
        return {key: settings.plain(getattr(self, key)) for key in _JSON_KEYS}

    def __repr__(self) -> str:
        return f"<nacc result: {self.status}, fun={self.fun:.10g}, {self.nfev:,} calls>"

    def _repr_html_(self) -> str:
        from nacc.reports import notebook

        return notebook.solution(self)
