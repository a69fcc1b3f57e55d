"""Holds a circuit to the six rules. Rules 3, 4 and 6 hold for whatever the builder can make."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from nacc.errors import Place
from nacc.floating import ieee_mode
from nacc.ir.arrays import AnyArray
from nacc.ir.elements import reduced_entries
from nacc.ir.node import Node, Reduce, circuit_nodes, operation_name
from nacc.ops import gates
from nacc.program.program import Program
from nacc.rules.counts import count_gates, parts, written_gates
from nacc.rules.lowering import with_penalties
from nacc.rules.report import RuleReport, Violation
from nacc.rules.wiring import NO_BIAS, Wiring


@ieee_mode()
def check_rules(program: Program) -> RuleReport:
    """Constraints count as their relu penalties. Like breaches at one place are reported once."""
    circuit = with_penalties(program)
    nodes = circuit_nodes([circuit.output])
    counts = count_gates(circuit, nodes)
    wiring = Wiring(circuit, nodes)
    suspects = [node for node in wiring.nodes if node.kind in ("kink", "smooth")]
    kinks = {node: count for node in suspects if (count := _relus(node))}
    places = _kink_places(program, kinks)
    violations = [
        *_smooth_gates(suspects),
        *_missing_input(program, counts),
        *_unequal_counts(program, counts, list(places.values())),
        *_misused_biases(wiring),
        *_relus_without_own_bias(wiring, kinks, counts["bias"], places),
    ]
    return RuleReport(program.dimension, counts, violations)


def _relus(node: Node) -> int:
    written = written_gates(node)
    return sum(count * parts(gate).count(gates.RELU) for gate, count in written)


def _kink_places(program: Program, kinks: Iterable[Node]) -> dict[Node, Place | None]:
    """A penalty's kink is made after the file is read, so it takes its constraint's place."""
    places = {constraint.excess.node: constraint.place for constraint in program.constraints}
    return {node: node.place or places.get(node.operands[0]) for node in kinks}


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def _smooth_gates(nodes: Sequence[Node]) -> Iterator[Violation]:
    smooth = (node for node in nodes if node.kind == "smooth")
    for name, place in dict.fromkeys((operation_name(node), node.place) for node in smooth):
        message = f"`{name}` is a smooth gate, outside the definition's +, *, relu and const"
        yield Violation(0, message, place)


def _missing_input(program: Program, counts: dict[str, int]) -> Iterator[Violation]:
    if not counts["input"]:
        yield Violation(1, "the circuit has no input", program.output.place)


def _unequal_counts(
    program: Program, counts: dict[str, int], kink_places: list[Place | None]
) -> Iterator[Violation]:
    biases, relus = counts["bias"], counts["relu"]
    if biases != relus:
        places = [variable.place for variable in program.variables if variable.role == "bias"]
        both = f"{_counted(biases, 'bias')} and {_counted(relus, 'relu')}"
        message = f"the circuit has {both}, and needs as many of each"
        yield Violation(2, message, (places + kink_places)[0])


def _misused_biases(wiring: Wiring) -> Iterator[Violation]:
    for variable, edges in wiring.outgoing_edges().items():
        counts = np.atleast_1d(edges)
        wrong = np.flatnonzero(counts != 1)
        if wrong.size:
            index = list(map(int, np.unravel_index(wrong[0], variable.shape)))
            total = variable.size if isinstance(edges, int) else wrong.size
            message = (
                f"the bias {variable.name}{index or ''} has "
                f"{_counted(int(counts[wrong[0]]), 'outgoing edge')}, not exactly one"
            )
            if total > 1:
                message += f" ({total:,} elements of {variable.name} break this rule)"
            yield Violation(2, message, variable.place)


def _relus_without_own_bias(
    wiring: Wiring, kinks: dict[Node, int], biases: int, places: dict[Node, Place | None]
) -> Iterator[Violation]:
    """A relu owns a bias that its + gate adds, if no other relu's + gate adds it too."""
    # With more relus than biases a node is in breach for certain, and one element shows why.
    offered = {
        node: _offered_biases(wiring, node, np.arange(node.size if count <= biases else 1))
        for node, count in kinks.items()
    }
    claims = _claims([pair for pair in offered.values() if pair is not None], wiring.program)
    breaches: Counter[tuple[str, bool, Place | None]] = Counter()
    for node, pair in offered.items():
        count, shared = kinks[node], pair is not None and bool(pair.max() != NO_BIAS)
        if pair is not None and count <= biases:
            at_fault = pair[:, (claims[pair] != 1).all(axis=0)]
            count, shared = at_fault.shape[1], bool((at_fault != NO_BIAS).any())
        if count:
            breaches[operation_name(node), shared, places[node]] += count
    for (name, shared, place), count in breaches.items():
        yield Violation(5, _rule_five(name, count, shared=shared), place)


def _offered_biases(wiring: Wiring, node: Node, positions: AnyArray) -> AnyArray | None:
    """Two rows: the biases that the + gate under each relu adds. None if one can add none."""
    name = operation_name(node)
    if name == "abs" or not wiring.holds_bias:
        return None
    if name == "relu":
        return wiring.biases_added_at(node.operands[0], positions)
    # max(a, b) holds relu(b - a), and min(a, b) holds relu(a - b).
    side = int(name == "max")
    if isinstance(node, Reduce):
        # Beyond these, some round has an earlier winner on that side.
        if node.count > 2 + side:
            return None
        at = reduced_entries(node, positions)[:, side : side + node.count - 1].T.ravel()
        found = wiring.biases_at(node.operands[0], at)
    else:
        found = wiring.biases_at(node.operands[side], positions)
    return np.stack([found, np.full_like(found, NO_BIAS)])


def _claims(offered: list[AnyArray], program: Program) -> AnyArray:
    """How many relus are offered each bias. NO_BIAS indexes a last entry, which is 0."""
    first, second = np.concatenate([np.zeros((2, 0), int), *offered], axis=1)
    named = np.concatenate([first, second[second != first]])
    return np.bincount(named[named != NO_BIAS], minlength=program.dimension + 1)


def _rule_five(name: str, count: int, *, shared: bool) -> str:
    if name != "relu":
        reason = f"`{name}` is made of relus with no bias before them"
    elif shared:
        reason = "the same bias serves several relus"
    else:
        reason = "a strict circuit writes relu(z + b), with a new bias b"
    lack = "has no bias of its own" if count == 1 else "have no bias of their own"
    return f"{_counted(count, 'relu')} here {lack}: {reason}"
