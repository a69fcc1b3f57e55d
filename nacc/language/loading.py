"""What `load` reads, and how other files or arrays take its place."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nacc.errors import NaccError
from nacc.files.replacements import (
    Source,
    absolute,
    as_source,
    fitted,
    follower,
    opened,
    redirects,
    table_data,
)
from nacc.files.tables.formats import is_loadable
from nacc.files.tables.table import DataTable
from nacc.files.text import local_path
from nacc.frontend import declare, functions
from nacc.frontend.expression import Expression, as_expression
from nacc.ir.evaluate import evaluate
from nacc.ir.node import Data, Node, ordered
from nacc.ir.origin import Origin, Selection
from nacc.ir.sparse import SparseData, data_node
from nacc.language.syntax import Module
from nacc.language.values import Numeric
from nacc.program.program import Program
from nacc.streaming.workers import Workers


class Loader:
    """Reads the files of one program. `replacements` maps names of data to arrays or paths.

    With `workers`, the rows of long binary files are left for them to read.
    """

    def __init__(
        self,
        module: Module,
        directory: Path,
        replacements: Mapping[str, Any],
        workers: Workers | None,
    ) -> None:
        self.workers = workers
        self._directory = directory
        self._replacements = replacements
        self._sources = {
            name: each for name, given in replacements.items() if (each := as_source(given))
        }
        self._tables: dict[tuple[Source, bool | None], DataTable] = {}
        self._constants: dict[Origin, Expression] = {}
        self._files: list[Path] = []
        self._derived: set[Node] = set()
        self._declaring: str | None = None
        self._own: dict[Origin, Expression] = {}
        # Known beforehand, since data that share a file may be declared in any order.
        files = {
            name: {absolute(directory / text) for text in _texts(module, name)}
            for name in self._sources
        }
        self._redirects = redirects(self._sources, files)

    def begin(self, name: str) -> None:
        """Until `finish`, what is loaded belongs to the data `name`."""
        self._declaring, self._own = name, {}

    def finish(self, value: Expression) -> tuple[Expression, Node]:
        """What the name of the data stands for, and the node that other data may replace."""
        name, self._declaring = str(self._declaring), None
        if self._own:
            return value, next(iter(self._own.values())).node
        if name in self._sources:
            table = self._table(self._sources[name], Selection())
            origin = Origin(None, Selection(), names=table.names_of(Selection()))
            array = declare.finite_data(name, fitted(table.select(Selection()), value.shape))
            node: Node = data_node(name, array, origin)
        elif name in self._replacements:
            node = declare.data(name, self._replacements[name]).node
        elif isinstance(value.node, SparseData) and not value.node.name:
            node = SparseData(name, value.node.matrix)
        elif any(map(self._is_data, ordered([value.node], stop=self._is_data))):
            # A node of its own, so that replacing it leaves alone the data that it follows.
            value = functions.multiply(value, True)
            self._derived.add(value.node)
            return value, value.node
        else:
            node = declare.data(name, evaluate([value.node])[0]).node
        return Expression(node, boolean=value.boolean, new_axis=value.new_axis), node

    def _is_data(self, node: Node) -> bool:
        return isinstance(node, Data) or node in self._derived

    def load(self, path: str, **selected: Any) -> Expression:
        """Data within a `data` statement, and a constant elsewhere."""
        origin = Origin(absolute(self._directory / local_path(path)), Selection.of(**selected))
        shown = self._directory / path
        self._files.append(absolute(shown))
        if self._declaring is None:
            if origin not in self._constants:
                table = self._table(shown, origin.selection)
                array = table.select(origin.selection)
                is_mask = table.holds_truths(origin.selection)
                self._constants[origin] = as_expression(array.astype(bool) if is_mask else array)
            return self._constants[origin]
        if origin not in self._own:
            name = f"{self._declaring}.{len(self._own) + 1}" if self._own else self._declaring
            self._own[origin] = self._read(name, origin, shown)
        return self._own[origin]

    def _read(self, name: str, origin: Origin, shown: Path) -> Expression:
        file, source = absolute(shown), self._sources.get(name)
        if isinstance(source, Path) and file not in self._redirects:
            raise NaccError(
                f"the file that {name} loads is not known in time to replace it",
                "Write its name in the call of load, or declare it as a const.",
            )
        if name not in self._replacements and file in self._redirects:
            source = follower(file, self._redirects[file])
        elif name not in self._replacements:
            return table_data(name, self._table(shown, origin.selection), origin, self.workers)
        names = self._original_names(shown, origin.selection)
        if source is None:
            return declare.data(name, self._replacements[name], origin._replace(names=names))
        table = self._table(source, origin.selection)
        # A table that shares no name with the original is another data set altogether.
        if names and any(map(table.has, names)):
            origin = origin._replace(selection=origin.selection.by_names(names))
        return table_data(name, table, origin, self.workers)

    def _original_names(self, shown: Path, selection: Selection) -> tuple[str, ...] | None:
        """A file that is replaced need not be there, or be sound."""
        try:
            return self._table(shown, selection).names_of(selection)
        except NaccError:
            return None

    def _table(self, source: Source, selection: Selection) -> DataTable:
        if (key := (source, selection.header)) not in self._tables:
            self._tables[key] = opened(source, selection)
            self._files += [absolute(source)] if isinstance(source, Path) else []
        return self._tables[key]

    def onnx(self, path: str, x: Numeric, output: str | None = None) -> Expression:
        from nacc.onnx_import import onnx

        file = self._directory / local_path(path)
        self._files.append(absolute(file))
        return onnx(file, x, output)

    @property
    def files(self) -> tuple[Path, ...]:
        """Every file that the program's text names, and those that took their places."""
        return tuple(dict.fromkeys(self._files))


def load_call(program: Program, name: str) -> str | None:
    """A call that loads the data `name` from any folder, if there is one."""
    load = program.origins.get(name)
    if load is None or load.read is None:
        return None
    keep, drop, vector, header = load.selection
    keyword, columns = ("columns", keep) if keep else ("drop", drop)
    choice = f", column={columns[0]!r}" if vector else f", {keyword}={list(columns)}"
    keywords = choice * bool(columns) + f", {header=}" * (header is not None)
    call = f"load({load.read.as_posix()!r}{keywords})"
    # The language has no escapes, and takes typographic quotes for plain ones.
    return None if re.search(r"[\\\u2018-\u201e]", call) else call


def _texts(module: Module, name: str) -> list[str]:
    """The names of tables in the statement that declares `name`, or in what that refers to."""
    named = {each.name: each for each in module.statements if each.kind == "const"}
    pending = [each for each in module.statements if (each.kind, each.name) == ("data", name)]
    seen: set[str] = set()
    texts = []
    while pending:
        for kind, detail, _ in pending.pop().code:
            if kind == "literal" and isinstance(detail, str) and is_loadable(detail):
                texts.append(detail)
            elif kind == "call" and detail[0] in module.definitions and detail[0] not in seen:
                seen.add(detail[0])
                pending.append(module.definitions[detail[0]])
            elif kind == "name" and detail in named and len(named[detail].code) == 1:
                pending.append(named.pop(detail))
    return texts
