"""Refuses a file that asks for too much, before the time and the memory are spent."""

from collections.abc import Callable, Iterable, Mapping

from nacc import limits
from nacc.errors import NaccError, Place
from nacc.ir.node import Constant, Data, Node, Variable, ordered, viewed
from nacc.language.syntax import Code, Statement


class ExpansionBudget:
    """Counts the terms that loops and functions expand to, and the elements that are held."""

    def __init__(self, definitions: Mapping[str, Statement]) -> None:
        self._definitions = definitions
        self._measures: dict[str, tuple[int, int]] = {}
        self._body_terms: dict[Place, int] = {}
        self._terms = 0
        self._held: set[Node] = set()
        self._streamed: set[Node] = set()
        self._elements = dict.fromkeys(_TOTALS, 0)

    @property
    def has_pending_values(self) -> bool:
        """Whether there are data, or large constants, from which nothing is computed yet."""
        return self._elements[Node] > 0

    def charge_calls(self, statements: Iterable[Statement]) -> None:
        for statement in statements if self._definitions else ():
            self._terms += self._measure(statement.code)[0] - len(statement.code)
            self._check(0, statement.place)

    def charge_loop(self, loop: Statement, passes: int, repeats: int) -> None:
        """`repeats` is how often the loops around this one will yet run it, this time included."""
        terms = passes * self._pass_terms(loop)
        self._check(terms * repeats, loop.place)
        self._terms += terms

    def foresee(self, statements: Iterable[Statement], passes: Callable[[Statement], int]) -> int:
        """Totals the loops before any has run, so that a refusal need not wait for its turn."""
        total = 0
        for loop in statements:
            if loop.kind == "for" and (count := passes(loop)):
                total += count * (self._pass_terms(loop) + self.foresee(loop.body, passes))
                self._check(total, loop.place)
        return total

    def _pass_terms(self, loop: Statement) -> int:
        if loop.place not in self._body_terms:
            terms = sum(1 + self._measure(statement.code)[0] for statement in loop.body)
            self._body_terms[loop.place] = 1 + terms
        return self._body_terms[loop.place]

    def _check(self, coming: int, place: Place) -> None:
        if self._terms + coming > limits.EXPANDED_TERMS:
            raise NaccError(
                f"loops and functions expand to more than {limits.EXPANDED_TERMS:,} terms",
                "Work on whole arrays, as in sum(x[1:] - x[:-1]), and name what is used twice.",
                place,
            )

    def _measure(self, code: Code, callers: tuple[str, ...] = ()) -> tuple[int, int]:
        """The length of `code` with its calls expanded, and how deep they go."""
        terms, depth = len(code), 0
        for kind, detail, place in code:
            if kind != "call" or (name := detail[0]) not in self._definitions:
                continue
            if name in callers:
                raise NaccError(
                    f"{name} calls itself",
                    "A function is expanded where it is called. Repeat with a `for` loop.",
                    place,
                )
            if name not in self._measures and len(callers) < limits.CALL_DEPTH:
                self._measures[name] = self._measure(self._definitions[name].code, (*callers, name))
            inner_terms, inner_depth = self._measures.get(name, (0, 0))
            terms, depth = terms + inner_terms, max(depth, inner_depth + 1)
            if len(callers) + depth > limits.CALL_DEPTH:
                raise NaccError(
                    f"functions call each other more than {limits.CALL_DEPTH} deep",
                    "Repeat with a `for` loop.",
                    place,
                )
        return terms, depth

    def hold(self, node: Node) -> None:
        """Counts a variable, or a fixed array. Views and remote rows take no room here."""
        node = viewed(node)
        if node in self._held or node in self._streamed:
            return
        if self._streamed or isinstance(node, Data):
            below = ordered([node], stop=lambda each: each in self._held or each in self._streamed)
            if any(
                each in self._streamed or (isinstance(each, Data) and not each.is_held)
                for each in below
            ):
                self._streamed.add(node)
                return
        self._held.add(node)
        kind = type(node) if isinstance(node, Variable | Constant) else Node
        self._elements[kind] += node.size
        what, limit, advice = _TOTALS[kind]
        if self._elements[kind] > limit:
            raise NaccError(f"the {what} come to more than {limit:,} elements in all", advice)


_TOTALS: dict[type[Node], tuple[str, int, str]] = {
    Variable: ("variables", limits.VARIABLES, "Check their shapes."),
    Constant: (
        "constants",
        limits.TOTAL_FOLDED_ELEMENTS,
        "Compute each once, outside any loop, and declare large arrays as `data`.",
    ),
    Node: (
        "data, large constants and what is computed from them",
        limits.TOTAL_FIXED_ELEMENTS,
        "Compute each once, outside any loop, or prepare the data beforehand.",
    ),
}
