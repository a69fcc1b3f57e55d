"""The recursive constants: G, L, S and E for each gate from those of its operands.

docs/mathematics.md has the table. These are quick and always sound, but grow exponentially with
depth. A smooth gate knows only |z| <= G of its operand, so log, sqrt and division give inf.
"""

import functools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import ClassVar, NamedTuple

import numpy as np

from nacc.bounds.recursive.step import Constants
from nacc.bounds.recursive.sweep import propagate
from nacc.errors import NaccError
from nacc.floating import ieee_mode
from nacc.ir.node import Array, Map, Node, Reduce, Variable, circuit_nodes
from nacc.ops import gates
from nacc.ops.dispatch import MissingRuleError
from nacc.ops.gates import Gate
from nacc.program.program import Program
from nacc.rigorous import magnitudes
from nacc.rigorous.elementary import derivatives, enclose
from nacc.rigorous.intervals import Interval, point
from nacc.rigorous.magnitudes import Magnitude, add, multiply

BOUND, LIPSCHITZ, SMOOTHNESS, DISTANCE = range(4)


class RecursiveConstants(NamedTuple):
    """Proven over the box, and inf where no finite number is: `why_infinite` gives the reason.

    Without smoothing, `smoothness` is inf and `distance` is 0.
    """

    bound: float
    lipschitz: float
    smoothness: float = math.inf
    distance: float = 0.0


def recursive_constants(
    program: Program, lower: Array, upper: Array, smoothing: float = 0.0
) -> RecursiveConstants:
    """The output's constants, in the softrelu variant of width `smoothing` if that is not 0."""
    return node_constants(program, [program.output], lower, upper, smoothing)[0]


@ieee_mode()
def node_constants(
    program: Program, nodes: Sequence[Node], lower: Array, upper: Array, smoothing: float = 0.0
) -> list[RecursiveConstants]:
    """The largest constants among the elements of each node, from one sweep."""
    if not 0 <= smoothing < math.inf:
        raise NaccError(f"the smoothing width must be finite and not negative, not {smoothing}")
    peaks = propagate(program, nodes, extent(lower, upper), RecursiveRules(float(smoothing)))
    return [RecursiveConstants(*peak) for peak in peaks]


def why_infinite(program: Program, lower: Array, upper: Array) -> str:
    """Where the output's G or L first stops being finite, and why. Empty if both are finite."""
    nodes = [node for node in circuit_nodes([program.output]) if node.varies]
    found = zip(nodes, node_constants(program, nodes, lower, upper), strict=True)
    infinite = {node for node, constants in found if math.inf in constants[:SMOOTHNESS]}
    cause = program.output
    if cause not in infinite:
        return ""
    while earlier := [operand for operand in cause.operands if operand in infinite]:
        cause = earlier[0]
    where = f" on line {cause.place.line}" if cause.place else ""
    if isinstance(cause, Variable):
        return f"the box of {cause.name}{where} is open"
    if isinstance(cause, Map) and cause.gate.domain:
        return f"the recursive rules cannot keep `{cause.gate}`{where} inside its domain"
    return f"the recursive constants overflow float64{where}"


def extent(lower: Array, upper: Array) -> Array:
    """The largest absolute value of each variable."""
    return np.asarray(np.maximum(np.abs(lower), np.abs(upper)), dtype=np.float64)


class RecursiveRules:
    """Carries G and L, and with smoothing S and E too."""

    PRODUCT: ClassVar[Sequence[Sequence[tuple[int, int]]]] = (
        [(BOUND, BOUND)],
        [(LIPSCHITZ, BOUND), (BOUND, LIPSCHITZ)],
        [(SMOOTHNESS, BOUND), (BOUND, SMOOTHNESS), *[(LIPSCHITZ, LIPSCHITZ)] * 2],
        [(DISTANCE, BOUND), (BOUND, DISTANCE)],
    )

    def __init__(self, width: float) -> None:
        self.width = width

    @functools.cached_property
    def curvature(self) -> float:
        """At least 1 / 2a."""
        rounded = 0.5 / self.width
        short = rounded < math.inf and 2 * Fraction(rounded) * Fraction(self.width) < 1
        return math.nextafter(rounded, math.inf) if short else rounded

    def leaf(self, node: Node, bound: Magnitude) -> Constants:
        return (bound, float(node.varies), 0.0, 0.0) if self.width else (bound, float(node.varies))

    def gate(self, gate: Gate, count: int, *operands: Constants) -> Constants:
        z = tuple(functools.reduce(add, column) for column in zip(*operands, strict=True))
        if gate is not gates.RELU:
            return _chain(z, *_smooth_gate(gate, z[BOUND]))
        if not self.width:
            return z
        *constants, distance = _chain(z, self._softrelu(z[BOUND]), 1.0, self.curvature)
        return (*constants, add(distance, multiply(self.width, 0.25)))

    def smooth_reduction(self, node: Reduce, operand: Constants) -> Constants:
        shape = node.operands[0].shape
        if node.name == "norm":
            squares = (magnitudes.total(multiply(m, m), shape, node.axes) for m in operand)
            lengths = tuple(map(magnitudes.root, squares))
            return _chain(lengths, lengths[BOUND], 1.0, math.inf)
        if node.name != "logsumexp":
            raise MissingRuleError(node.name)
        # The gradient of logsumexp is a mean of its operands', and its Hessian adds their variance.
        tops = tuple(m if isinstance(m, float) else m.max(node.axes) for m in operand)
        return _chain(
            tops,
            add(tops[BOUND], float(enclose(gates.LOG, point(float(node.count))).upper)),
            1.0,
            1.0,
        )

    def _softrelu(self, bound: Magnitude) -> Magnitude:
        if (bound if isinstance(bound, float) else bound.min()) >= self.width:
            return bound
        raised = add(_capped(bound, self.width), self.width)
        bent = multiply(raised, multiply(raised, multiply(self.curvature, 0.5)))
        return np.maximum(bound, _capped(bent, self.width))


def _chain(z: Constants, value: Magnitude, slope: Magnitude, curvature: Magnitude) -> Constants:
    """The constants of g(z), from bounds on |g|, |g'| and |g''|."""
    result = [value, *(multiply(slope, magnitude) for magnitude in z[LIPSCHITZ:])]
    if len(z) > SMOOTHNESS:
        bending = multiply(multiply(curvature, z[LIPSCHITZ]), z[LIPSCHITZ])
        result[SMOOTHNESS] = add(result[SMOOTHNESS], bending)
    return tuple(result)


def _smooth_gate(gate: Gate, bound: Magnitude) -> list[Magnitude]:
    """Bounds on |g|, |g'| and |g''| where no operand exceeds the bound."""
    if gate.bounds:
        # Each is at most its size at 0, plus the next one's bound times the distance from there.
        rows = zip(gate.at_zero, gate.bounds, gate.bounds[1:], strict=False)
        return [
            _capped(add(float(zero), multiply(float(rise), bound)), float(top))
            for zero, top, rise in rows
        ]
    ranges = [Interval(-bound, bound)] * gate.arity
    orders = (derivatives(gate, ranges, order) for order in range(3))
    sizes = [functools.reduce(np.maximum, (z.magnitude for z in parts)) for parts in orders]
    return [float(size) if isinstance(bound, float) else size for size in sizes]


def _capped(value: Magnitude, cap: float) -> Magnitude:
    return min(value, cap) if isinstance(value, float) else np.minimum(value, cap)
