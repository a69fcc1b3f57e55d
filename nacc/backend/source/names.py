"""Python names for the author's arrays and for the compiler's own."""

import itertools
import keyword
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

from nacc.errors import Place, Source
from nacc.ir.node import Node, circuit_nodes
from nacc.program.program import Program

_ASSIGNMENT = re.compile(r"\s*(\w+)\s*=(?!=)")
_LONGEST_NAME = 60


class Namespace:
    """Hands out identifiers, each once. No other text of a user's stands outside a comment."""

    def __init__(self, taken: Iterable[str]) -> None:
        self.taken = set(taken)
        self._repeats = Counter[str]()

    def claim(self, wish: str) -> str:
        # Python takes names with the same normal form for one name.
        stem = unicodedata.normalize("NFKC", wish[:_LONGEST_NAME])
        if not stem.isidentifier() or stem.startswith("_"):
            stem = "v_" + re.sub(r"\W+", "_", stem, flags=re.ASCII).strip("_")
        name = stem
        while name in self.taken or keyword.iskeyword(name):
            self._repeats[stem] += 1
            name = f"{stem}_{self._repeats[stem] + 1}"
        self.taken.add(name)
        return name


class Lines:
    """Source lines by place, without splitting a long file again for each."""

    def __init__(self) -> None:
        self._split: dict[Source, list[str]] = {}

    def __getitem__(self, place: Place) -> str:
        if place.source not in self._split:
            self._split[place.source] = [*place.source.text.split("\n"), ""]
        return self._split[place.source][place.line - 1].strip()


def authors_names(program: Program, lines: Lines) -> dict[Node, str]:
    """A program keeps only the last value of each name, so earlier ones are read off the source."""
    nodes = [node for node in circuit_nodes([program.output]) if node.varies and node.operands]
    outermost = {node.place[:2]: node.place for node in nodes if node.place}
    names = {}
    for node, after in itertools.pairwise(nodes):
        place = node.place
        if place and place == outermost[place[:2]] != after.place:
            line, is_argument = lines[place], after.place and lines[after.place].startswith("def ")
            is_whole = line.count("(") + line.count("[") == line.count(")") + line.count("]")
            if (assignment := _ASSIGNMENT.match(line)) and is_whole and not is_argument:
                names[node] = assignment[1]
    names.update({value.node: name for name, value in reversed(dict(program.names).items())})
    names.update({node: name for name, node in program.data.items()})
    names.update({variable: variable.name for variable in program.variables})
    return names
