"""A written function together with its variables, constraints, names and bound data."""

import hashlib
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nacc.errors import NaccError
from nacc.floating import ieee_mode
from nacc.frontend.declare import finite_data
from nacc.frontend.expression import Constraint, Expression, Operand, as_expression
from nacc.ir import build
from nacc.ir.node import Array, Data, Draw, Node, Variable, circuit_nodes, ordered
from nacc.ir.origin import Origin
from nacc.ir.sparse import Entries, SparseData, is_sparse
from nacc.program.branches import continuous
from nacc.program.masking import guarded
from nacc.streaming import blockwise
from nacc.streaming.remote import RemoteData, is_long_data, long_nodes, workers_under
from nacc.streaming.workers import Line, Workers


class Region(NamedTuple):
    """The box and the start, each flat in the order of the point."""

    lower: Array
    upper: Array
    start: Array

    def closed(self, radius: float = 1.0) -> tuple[Array, Array]:
        """The box, with each open side closed at `radius` from the start."""
        return (
            np.where(np.isinf(self.lower), self.start - radius, self.lower),
            np.where(np.isinf(self.upper), self.start + radius, self.upper),
        )


class Provenance(NamedTuple):
    """A digest of all that a program was read from, and its roots and variables at that time."""

    digest: str
    nodes: tuple[Node, ...]


class Memo:
    """What passes have worked out from a program's structure alone."""

    def __init__(self) -> None:
        self._answers: dict[Hashable, Any] = {}

    def get[Answer, *Keys](
        self, work: Callable[[Program, *Keys], Answer], program: Program, *keys: *Keys
    ) -> Answer:
        """`work(program, *keys)`, which is called once for each function and keys."""
        if (key := (work, *keys)) not in self._answers:
            self._answers[key] = work(program, *keys)
        answer: Answer = self._answers[key]
        return answer


@dataclass(frozen=True, eq=False)
class Program:
    """Everything that the passes need to know of a circuit. Make one with `make_program`.

    `output` is the objective, and `further` are any other outputs. `given` holds arrays that stand
    in for data nodes. `files` are all those that were read, and `successors` what has taken the
    place of each leaf when the program was built again. All the programs that differ only in data
    or seed share one `memo`.
    """

    output: Node
    variables: tuple[Variable, ...]
    constraints: tuple[Constraint, ...] = ()
    names: Mapping[str, Expression] = field(default_factory=dict)
    data: Mapping[str, Node] = field(default_factory=dict)
    given: Mapping[Node, Array] = field(default_factory=dict)
    origins: Mapping[str, Origin] = field(default_factory=dict)
    seed: int = 0
    further: tuple[Node, ...] = ()
    files: tuple[Path, ...] = ()
    successors: Mapping[Node, Expression] = field(default_factory=dict)
    memo: Memo = field(default_factory=Memo)
    workers: Workers | None = None
    provenance: Provenance | None = None

    def __getstate__(self) -> dict[str, Any]:
        """The region goes along, since a worker would read all the rows for a box of data."""
        return {**vars(self), "region": self.region, "memo": Memo()}

    def row_workers(self, roots: Iterable[Node] | None = None) -> Workers | None:
        """The workers that hold rows under the roots, or under the output and the constraints."""
        if not any(isinstance(node, RemoteData) for node in self._loaded):
            return None
        return workers_under(self.roots if roots is None else roots, self.given)

    @cached_property
    def _loaded(self) -> list[Node]:
        return ordered(self.data.values())

    def reads_long_data(self, roots: Sequence[Node]) -> bool:
        return any(map(is_long_data, self._loaded)) and bool(long_nodes(roots))

    def with_all_rows[Answer](self, function: Callable[[Program], Answer]) -> Answer:
        """Calls a pass that cannot share rows out: on one worker, if workers hold them."""
        if workers := self.row_workers(self.data.values()):
            answer: Answer = workers.run_each(_apply, self, [function])[0]
            return answer
        return function(self)

    @property
    def outputs(self) -> list[Node]:
        return [self.output, *self.further]

    @property
    def roots(self) -> list[Node]:
        return [self.output, *(constraint.excess.node for constraint in self.constraints)]

    @cached_property
    def offsets(self) -> dict[Variable, int]:
        """Where each variable begins in the point."""
        starts = np.cumsum([0, *(variable.size for variable in self.variables)]).tolist()
        return dict(zip(self.variables, starts, strict=False))

    @cached_property
    def dimension(self) -> int:
        return sum(variable.size for variable in self.variables)

    @cached_property
    @ieee_mode()
    def region(self) -> Region:
        parts = [self._region_of(variable) for variable in self.variables]
        flat = [
            np.concatenate([np.zeros(0), *(part[k].ravel() for part in parts)]) for k in range(3)
        ]
        for array in flat:
            array.flags.writeable = False
        return Region(*flat)

    def values(self, nodes: Sequence[Node], point: Array | None = None) -> list[Array]:
        """The values of fixed nodes under the bound data, or of any nodes at a point."""
        if point is None:
            return blockwise.gather(nodes, self.given)
        return blockwise.gather(
            nodes, {**self.given, **dict(zip(self.variables, self.split(point), strict=True))}
        )

    def array_of(self, name: str) -> Any:
        """The data of this name, as an array or a sparse matrix."""
        node = self.data[name]
        return node.matrix if isinstance(node, SparseData) else self.values([node])[0]

    def fixed_values(self, roots: Iterable[Node]) -> dict[Node, Array]:
        """The value of each fixed leaf of `circuit_nodes(roots)`."""
        leaves = [node for node in circuit_nodes(roots) if not node.varies]
        return dict(zip(leaves, self.values(leaves), strict=True))

    def split(self, points: Array) -> list[Array]:
        """Each variable in its shape. Leading axes of `points` stay in front."""
        return [
            points[..., offset : offset + variable.size].reshape(points.shape[:-1] + variable.shape)
            for variable, offset in self.offsets.items()
        ]

    def unpack(self, point: ArrayLike) -> dict[str, Array]:
        parts = self.split(self.point(point).copy())
        return {variable.name: part for variable, part in zip(self.variables, parts, strict=True)}

    def point(self, value: ArrayLike) -> Array:
        """What a user gave as a point, as a flat array of the right length."""
        array = build.float_array(value)
        if array.size != self.dimension or (
            array.size not in (1, *array.shape) and len(self.variables) > 1
        ):
            raise NaccError(
                f"a point of shape {array.shape} does not fit {self.dimension} variables",
                "Give a flat vector with the variables in order of declaration.",
            )
        return array.ravel()

    def with_data(self, arrays: Mapping[str, ArrayLike]) -> Program:
        """The same graph over other data of the same shapes."""
        given = dict(self.given)
        for name, array in arrays.items():
            if name not in self.data:
                raise NaccError(
                    f"there are no data named {name}",
                    f"The data are: {', '.join(self.data) or 'none'}.",
                )
            node = self.data[name]
            given[node] = finite_data(name, array)
            if isinstance(node, SparseData) or is_sparse(array):
                raise NaccError(
                    f"the nonzeros of {name} are part of the graph", "Build the circuit again."
                )
            if given[node].shape != node.shape:
                raise NaccError(
                    f"the data {name} have shape {node.shape}, not {given[node].shape}",
                    "Build the circuit again for data of another shape.",
                )
        return replace(self, given=given)

    def with_roots(self, output: Node, excesses: Sequence[Node] = ()) -> Program:
        """Another objective over the same variables, and the first constraints over other nodes."""
        constraints = tuple(map(Constraint.over, self.constraints, excesses, strict=False))
        program = replace(self, output=output, constraints=constraints, further=(), memo=Memo())
        vars(program)["region"] = self.region  # A worker could not compute it again.
        return program

    def _region_of(self, variable: Variable) -> Region:
        lower, upper, *parameters = self.values(region_nodes(variable))
        if not ((lower <= upper) & (lower < np.inf) & (upper > -np.inf)).all():
            raise NaccError(
                f"the box of {variable.name} is empty", "Put the lower bound first.", variable.place
            )
        if isinstance(variable.start, Node):
            start = parameters[0]
        else:
            start = np.clip(self._draw(variable, parameters), lower, upper)
        if not (np.isfinite(start) & (lower <= start) & (start <= upper)).all():
            raise NaccError(
                f"the start of {variable.name} is outside its box, or not finite",
                "Move the start, or leave it out to begin at the point nearest 0.",
                variable.place,
            )
        return Region(lower, upper, start)

    def _draw(self, variable: Variable, parameters: list[Array]) -> Array:
        if not isinstance(variable.start, Draw):
            return np.zeros(variable.shape)
        first, second = parameters
        is_normal = variable.start.distribution == "normal"
        if (second < (0 if is_normal else first)).any():
            raise NaccError(
                f"the start of {variable.name} has a negative scale or an empty range",
                "Write normal(mean, scale) or uniform(lower, upper).",
                variable.place,
            )
        digest = hashlib.sha256(f"{self.seed} {variable.name}".encode(errors="replace")).digest()
        generator = np.random.default_rng(int.from_bytes(digest))
        with np.errstate(all="ignore"):
            if is_normal:
                return first + second * generator.standard_normal(variable.shape)
            return first + (second - first) * generator.random(variable.shape)


def _apply[Answer](program: Program, function: Callable[[Program], Answer], line: Line) -> Answer:
    return function(program)


@ieee_mode()
def make_program(
    output: Operand,
    constraints: Sequence[Constraint] = (),
    names: Mapping[str, Expression] | None = None,
    seed: int = 0,
    further: Sequence[Expression] = (),
) -> Program:
    """Collects the variables and data under the output, the constraints and the named values."""
    objective = as_expression(output)
    if objective.size != 1:
        raise NaccError(
            f"the output must be one number, not an array of shape {objective.shape}",
            "Reduce it with sum, mean, max or min.",
        )
    for constraint in constraints:
        if not isinstance(constraint, Constraint):
            raise NaccError("a constraint must compare variables by <=, >= or ==")
    excesses = [constraint.excess.node for constraint in constraints]
    roots = guarded(continuous([build.reshape(objective.node, ()), *excesses]))
    others = tuple(guarded(continuous([each.node for each in further])))
    nodes = ordered([*roots, *others, *(expression.node for expression in (names or {}).values())])
    variables = _by_name([node for node in nodes if isinstance(node, Variable)])
    nodes += ordered(node for variable in variables.values() for node in region_nodes(variable))
    leaves = (node.owner if isinstance(node, Entries) else node for node in nodes)
    data = _by_name([node for node in leaves if isinstance(node, Data) and node.name])
    declared = {name: Expression(node) for name, node in (*data.items(), *variables.items())}
    return Program(
        roots[0],
        tuple(variables.values()),
        tuple(map(Constraint.over, constraints, roots[1:], strict=True)),
        {**declared, **(names or {})},
        data,
        origins={name: node.origin for name, node in data.items() if node.origin},
        seed=seed,
        further=others,
    )


def region_nodes(variable: Variable) -> list[Node]:
    """The bounds of its box, and then its start or the parameters of its draw."""
    start = variable.start
    parameters = (
        [start.first, start.second] if isinstance(start, Draw) else [start] if start else []
    )
    return [variable.lower, variable.upper, *parameters]


def _by_name[Declared: (Variable, Data)](nodes: Sequence[Declared]) -> dict[str, Declared]:
    named: dict[str, Declared] = {}
    for node in nodes:
        if named.setdefault(node.name, node) is not node:
            raise NaccError(f"{node.name} is declared twice", "Give each its own name.", node.place)
    return named
