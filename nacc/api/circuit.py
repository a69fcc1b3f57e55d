"""A circuit, and all that can be done with one."""

import os
import pickle
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nacc.api.arguments import by_name, checked_seed, expect, look_up
from nacc.api.display import for_notebooks
from nacc.api.points import as_point
from nacc.api.result import Result
from nacc.api.settings import described
from nacc.api.solving import InterruptibleSolve
from nacc.api.verifying import verify
from nacc.cluster import connect
from nacc.errors import NaccError
from nacc.files.atomic import write_text
from nacc.files.results import Record, read_record
from nacc.frontend.expression import Constraint, Expression, Operand, as_expression
from nacc.ir.node import Array, Node, Nonzero, Variable, ordered
from nacc.ir.origin import Origin
from nacc.ir.sparse import SparseData, is_sparse
from nacc.program import pickling, replay
from nacc.program.fingerprint import defining_nodes, fingerprint
from nacc.program.masking import guarded
from nacc.program.prediction import Prediction
from nacc.program.program import Program, make_program
from nacc.solvers.contract import Options, Progress

if TYPE_CHECKING:
    from nacc.backend.kernel import Kernel
    from nacc.bounds.results import BoundReport, Proof
    from nacc.certify import Verdict
    from nacc.rules import RuleReport
    from nacc.solvers.pisgd import Plan

type FilePath = str | os.PathLike[str]
type Replacement = ArrayLike | FilePath
type Point = ArrayLike | FilePath | Result[Any] | Mapping[str, ArrayLike]


class Reader(NamedTuple):
    """Reads a circuit's source again. `data` holds all that has been replaced so far."""

    read: Callable[..., Program]
    data: Mapping[str, Any]

    def replaced(self, given: Mapping[str, Replacement], arrays: Mapping[str, Array]) -> Reader:
        """`arrays` are what `given` came to. A table stays one, to keep its columns' names."""
        from nacc.files.replacements import absolute, as_source

        data = {name: value for name, value in self.data.items() if name not in arrays}
        for name, value in given.items():
            source = as_source(value)
            data[name] = absolute(source) if isinstance(source, Path) else source or arrays[name]
        return Reader(self.read, data)


class Circuit:
    """One function of the variables under `output`, which are ordered by creation.

    `constraints` are comparisons such as `x >= 0`, `names` are values to look up or report by
    name, and `seed` fixes random starts. A circuit never changes.
    """

    def __init__(
        self,
        output: Operand,
        constraints: Constraint | Iterable[Constraint] | None = None,
        names: Mapping[str, Operand] | None = None,
        seed: int = 0,
    ) -> None:
        constraints = () if constraints is None else constraints
        listed = list(constraints) if isinstance(constraints, Iterable) else [constraints]
        named = {name: as_expression(value) for name, value in by_name("names", names).items()}
        objective = as_expression(output)
        self._adopt(make_program(objective, listed, named, checked_seed(seed)), {}, objective)
        _ = self.program.region  # A bad box or start is reported where the circuit is made.

    @classmethod
    def of(
        cls,
        program: Program,
        settings: Mapping[str, Any] | None = None,
        origin: Expression | Reader | None = None,
    ) -> Circuit:
        """Wraps a program. `origin`, its objective or what reads its source, can build it again."""
        circuit = cls.__new__(cls)
        circuit._adopt(program, settings or {}, origin)
        return circuit

    def _adopt(
        self,
        program: Program,
        settings: Mapping[str, Any],
        origin: Expression | Reader | None,
    ) -> None:
        self.program = program
        self.settings: Mapping[str, Any] = {**settings, "seed": program.seed}
        self._origin = origin

    def __deepcopy__(self, memo: Any) -> Circuit:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        parts = (self.program, self.settings, self._origin)
        return _unpickled, (pickling.dumps(parts, recipes=True),)

    def __repr__(self) -> str:
        shapes = ", ".join(
            f"{each.name}{list(each.shape) or ''}" for each in self.program.variables[:8]
        )
        return f"<nacc circuit of {shapes}{', ...' * (len(self.program.variables) > 8)}>"

    @property
    def dimension(self) -> int:
        return self.program.dimension

    @property
    def start(self) -> Array:
        return self.program.region.start.copy()

    @property
    def lower(self) -> Array:
        return self.program.region.lower.copy()

    @property
    def upper(self) -> Array:
        return self.program.region.upper.copy()

    @property
    def names(self) -> Mapping[str, Expression]:
        """The variables, the data and the named values."""
        return self.program.names

    @property
    def fingerprint(self) -> str:
        """Identifies the function, its box, its constraints and its data."""
        return fingerprint(self.program)

    def unpack(self, point: ArrayLike) -> dict[str, Array]:
        """Each variable by name, in its own shape."""
        return self.program.unpack(point)

    def pack(self, point: Point) -> Array:
        """A flat point from an array, a result, a file, or variables by name (others at start)."""
        return as_point(self.program, point)

    def with_data(self, /, **replacements: Replacement) -> Circuit:
        """This circuit on other arrays or files. If the shapes stay, so do the kernels."""
        program, origin = self.program, self._origin
        is_file = {name: isinstance(each, str | os.PathLike) for name, each in replacements.items()}
        # Only reading the source again can leave the rows of another file with the workers.
        rereads = bool(program.workers) and isinstance(origin, Reader) and any(is_file.values())
        arrays, origins = self._read(
            {name: each for name, each in replacements.items() if not (rereads and is_file[name])}
        )
        settings = {
            **self.settings,
            "data": self.settings.get("data", {}) | described(replacements),
        }
        if isinstance(origin, Reader):
            origin = origin.replaced(replacements, arrays)
        if not rereads and all(_fits(program.data[name], array) for name, array in arrays.items()):
            rebound = replace(program.with_data(arrays), origins=origins)
            if _masks_keep_their_counts(rebound):
                return Circuit.of(rebound, settings, origin)
        if isinstance(origin, Reader):
            return Circuit.of(origin.read(data=origin.data, seed=program.seed), settings, origin)
        if origin is None:
            raise NaccError(
                "a compiled module takes only data of the shapes that it was made for",
                "Load the .nac file to use data of other shapes.",
            )
        program, origin = replay.rebuild(program, origin, arrays)
        return Circuit.of(replace(program, origins=origins), settings, origin)

    def _read(
        self, replacements: Mapping[str, Replacement], needed: list[str] | None = None
    ) -> tuple[dict[str, Array], dict[str, Origin]]:
        from nacc.files.replacements import read_replacements

        return read_replacements(self.program, replacements, needed)

    def value(
        self,
        what: str | Expression,
        point: Point | None = None,
        new: Mapping[str, Replacement] | None = None,
    ) -> Array:
        """A named value or an expression, at the start or at a point.

        `new` replaces data by any number of other rows. What depends only on data and has no row
        axis, such as a column's mean, stays as it is in this circuit.
        """
        if isinstance(what, str):
            what = look_up(self.names, what, "value")
        expression = replay.updated(self.program, as_expression(what))
        node = expression.node
        for used in ordered([node]):
            if isinstance(used, Variable) and used not in self.program.offsets:
                raise NaccError(
                    f"this expression's {used.name} is not a variable of this circuit",
                    "Build it from circuit.names, or ask for the value by its name.",
                )
        if new := by_name("new", new):
            for name in new:
                look_up(self.program.data, name, "data")
            prediction = Prediction(self.program, expression, list(new))
            node = prediction.node(self._read(new, prediction.needed)[0])
        at = self.start if point is None else self.pack(point)
        value: Array = np.array(self.program.values(guarded([node]), at)[0])[()]
        return value

    def compile(self, smoothing: float = 0.0, threads: int | None = None) -> Kernel:
        """The relu kernel, or with a positive `smoothing` the softrelu kernel of that width."""
        from nacc.backend.kernel import compile_program

        return compile_program(self.program, smoothing, threads)

    def check(self, *, strict: bool = False) -> RuleReport:
        """Which of the six rules of a neural arithmetic circuit hold.

        `strict` is accepted as the command's option is, but only sets that command's exit status.
        """
        from nacc.rules import check_rules

        return for_notebooks(self.program.with_all_rows(check_rules), "rule_report")

    def analyze(
        self,
        *,
        of: str | None = None,
        constrained: bool = False,
        radius: float = 1.0,
        smoothing: float | None = None,
        norm: str | float = "2",
        time_limit: float | None = None,
        delta: float | None = None,
        epsilon: float | None = None,
        gamma: float | None = None,
        threads: int | None = None,
        seed: int | None = None,
        html: FilePath | None = None,
    ) -> BoundReport:
        """Proven bounds over the box, whose open sides are closed at `radius` from the start.

        `of` names an array to bound in place of the output. `constrained` keeps to the points that
        meet the constraints.
        """
        from nacc.bounds.analysis import analyze

        expect("of", of, str | None, "a name")

        bound = partial(
            analyze,
            of=of,
            constrained=constrained,
            radius=radius,
            smoothing=smoothing,
            norm="2" if norm == 2 else str(norm),
            time_limit=time_limit,
            delta=delta,
            epsilon=epsilon,
            gamma=gamma,
            threads=threads,
        )
        report = (self if seed is None else self._with_seed(seed)).program.with_all_rows(bound)
        if html is not None:
            from nacc.reports.pages import bounds_page

            write_text(html, bounds_page(self.program, self.check(), report))
        return for_notebooks(report, "bound_report")

    def prove(
        self,
        *,
        time_limit: float | None = None,
        threads: int | None = None,
        seed: int | None = None,
    ) -> Proof:
        """Decides whether the output is above 0 at every feasible point of the box."""
        from nacc.bounds.proving import prove_one

        program = (self if seed is None else self._with_seed(seed)).program
        return program.with_all_rows(partial(prove_one, time_limit=time_limit, threads=threads))

    def solve(
        self,
        delta: float | None = None,
        epsilon: float | None = None,
        method: str = Options.method,
        start: Point | None = None,
        time_limit: float | None = None,
        callback: Callable[[Progress], bool | None] | None = None,
        *,
        gap: float | None = None,
        max_calls: int | None = None,
        starts: int = Options.starts,
        feasibility: float = Options.feasibility,
        threads: int | None = None,
        seed: int | None = None,
        scheduler: Any = None,
        **pisgd_options: Any,
    ) -> Result[Circuit]:
        """Minimises the circuit, and checks the certificate that the method finds.

        `callback` is given the best point after each iteration, and ends the solve by returning
        True or raising StopIteration. Ctrl-C ends it too. The status is then "interrupted".
        The workers of a Dask `scheduler` share the starts.
        """
        expect("callback", callback, Callable | None, "a function")
        options = Options(
            delta=delta,
            epsilon=Options.epsilon if epsilon is None else epsilon,
            gap=gap,
            asks_stationarity=delta is not None or epsilon is not None,
            warm=start.record() if isinstance(start, Result) else None,
            method=method,
            start=None if start is None else self.pack(start),
            max_calls=max_calls,
            time_limit=time_limit,
            starts=starts,
            feasibility=feasibility,
            threads=threads,
            stochastic=pisgd_options,
        )
        circuit = self if seed is None else self._with_seed(seed)
        if scheduler is not None:
            program = replace(circuit.program, workers=connect(scheduler))
            circuit = Circuit.of(program, self.settings, self._origin)
        solution = InterruptibleSolve(circuit.program, options, callback).finish()
        return Result(**vars(solution), circuit=circuit, options=options)

    def _with_seed(self, seed: int) -> Circuit:
        program = replace(self.program, seed=checked_seed(seed))
        return Circuit.of(program, self.settings, self._origin)

    def plan(
        self, delta: float | None = None, epsilon: float = Options.epsilon, **pisgd_options: Any
    ) -> Plan:
        """The schedule that `pisgd` would follow, with its cost and its guarantee."""
        from nacc.solvers.pisgd import plan

        options = Options(delta, epsilon, "pisgd", stochastic=pisgd_options)
        return self.program.with_all_rows(partial(plan, options=options))

    def verify(
        self,
        result: Result[Circuit] | Record | FilePath,
        delta: float | None = None,
        epsilon: float | None = None,
        feasibility: float | None = None,
        threads: int | None = None,
        gap: float | None = None,
    ) -> Verdict:
        """Proves or refuses a result or its file, at its own tolerances unless given others."""
        expect("result", result, Result | Record | str | os.PathLike, "a result or its file")
        if isinstance(result, Result):
            result = result.record()
        elif not isinstance(result, Record):
            result = read_record(result)
        asked = {"delta": delta, "epsilon": epsilon, "feasibility": feasibility, "gap": gap}
        return for_notebooks(
            verify(self.program, self.settings, result, threads, **asked), "verdict"
        )

    def to_networkx(self) -> Any:
        """The scalar gates, as a networkx graph."""
        from nacc.rules.gate_view import to_networkx

        return self.program.with_all_rows(to_networkx)


def _unpickled(parts: bytes) -> Circuit:
    return Circuit.of(*pickle.loads(parts))


def _fits(node: Node, array: Array) -> bool:
    """Where a sparse matrix has its nonzeros is part of the graph, as a shape is."""
    return array.shape == node.shape and not (is_sparse(array) or isinstance(node, SparseData))


def _masks_keep_their_counts(program: Program) -> bool:
    """How many elements a mask selects is a shape, which new values can change."""
    try:
        program.values(program.memo.get(_masks, program))
    except NaccError:
        return False
    return True


def _masks(program: Program) -> list[Node]:
    nodes = ordered([*defining_nodes(program), *(each.node for each in program.names.values())])
    return [node for node in nodes if isinstance(node, Nonzero)]
