"""What `load` reads, and how other files or arrays take its place."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nacc.errors import NaccError
from nacc.files.rows import remote_rows
from nacc.files.table import Selection, Table, folded
from nacc.files.tables import is_table, open_table, read_array
from nacc.files.text import local_path
from nacc.graph import declare, functions
from nacc.graph.evaluate import evaluate
from nacc.graph.expression import Expression, as_expression
from nacc.graph.node import Array, Data, Node, RemoteData, Shape, ordered
from nacc.graph.program import Program
from nacc.graph.workers import Workers
from nacc.language import advice
from nacc.language.syntax import Module
from nacc.language.values import Numeric


class Load(NamedTuple):
    """One call of `load`. `read` is the file that it took in the end, and `names` its columns."""

    file: Path
    selection: Selection
    read: Path | None = None
    names: tuple[str, ...] | None = None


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
        self._tables: dict[Path, Table] = {}
        self._constants: dict[str, Expression] = {}
        self._loads: dict[str, Load] = {}
        self._files: list[Path] = []
        self._derived: set[Node] = set()
        self._declaring: str | None = None
        self._own: dict[str, Expression] = {}
        # Known beforehand, since data that share a file may be declared in any order.
        self._redirects = _redirects(
            replacements,
            {
                name: [_absolute(directory / text) for text in _texts(module, name)]
                for name in replacements
            },
        )

    def begin(self, name: str) -> None:
        """Until `finish`, what is loaded belongs to the data `name`."""
        self._declaring, self._own = name, {}

    def finish(self, value: Expression) -> tuple[Expression, Node]:
        """What the name of the data stands for, and the node that other data may replace."""
        name, self._declaring = str(self._declaring), None
        if self._own:
            return value, next(iter(self._own.values())).node
        if name in self._replacements:
            node = declare.data(name, _fitted(self._replacements[name], value.shape)).node
        elif any(map(self._is_data, ordered([value.node], stop=self._is_data))):
            # A node of its own, so that replacing it leaves alone the data that it follows.
            value = functions.multiply(value, True)
            self._derived.add(value.node)
            return value, value.node
        else:
            node = declare.data(name, evaluate([value.node])[0]).node
        return Expression(node, boolean=value.boolean, spread=value.spread), node

    def _is_data(self, node: Node) -> bool:
        return isinstance(node, Data) or node in self._derived

    def load(self, path: str, **selected: Any) -> Expression:
        """Data within a `data` statement, and a constant elsewhere."""
        load = Load(_absolute(self._directory / local_path(path)), Selection.of(**selected))
        shown, key = self._directory / path, repr(load)
        self._files.append(load.file)
        if self._declaring is None:
            if key not in self._constants:
                self._constants[key] = as_expression(
                    _chosen(self._table(shown, load), load.selection)
                )
            return self._constants[key]
        if key not in self._own:
            name = f"{self._declaring}.{len(self._own) + 1}" if self._own else self._declaring
            self._own[key], self._loads[name] = self._read(name, load, shown)
        return self._own[key]

    def _read(self, name: str, load: Load, shown: Path) -> tuple[Expression, Load]:
        if name in self._replacements and not _is_path(self._replacements[name]):
            load = load._replace(names=self._original_names(load, shown))
            return declare.data(name, _in_order(self._replacements[name], load)), load
        if name in self._replacements and load.file not in self._redirects:
            raise NaccError(
                f"the file that {name} loads is not known in time to replace it",
                "Write its name in the call of load, or declare it as a const.",
            )
        table = self._table(self._redirects.get(load.file, shown), load)
        selection = load.selection
        names = self._original_names(load, shown) if load.file in self._redirects else None
        # A file that shares no name with the original is another data set altogether.
        if names and any(table.has(each) for each in names):
            selection = selection.by_names(names)
        done = Load(load.file, selection, _absolute(table.path), table.names_of(selection))
        return _table_data(name, table, selection, self.workers), done

    def _original_names(self, load: Load, shown: Path) -> tuple[str, ...] | None:
        """A file that is replaced need not be there, or be sound."""
        try:
            return self._table(shown, load).names_of(load.selection)
        except NaccError:
            return None

    def _table(self, path: Path, load: Load) -> Table:
        if path not in self._tables:
            self._tables[path] = open_table(path, load.selection.names)
        return self._tables[path]

    def onnx(self, path: str, x: Numeric, output: str | None = None) -> Expression:
        from nacc.onnx_import import onnx

        file = self._directory / local_path(path)
        self._files.append(_absolute(file))
        return onnx(file, x, output)

    def record(self, program: Program) -> None:
        """Leaves with the program what the functions below need."""
        program.notes[Load] = self._loads
        program.notes[Loader] = list(dict.fromkeys([*self._files, *map(_absolute, self._tables)]))


def files_read(program: Program) -> list[Path]:
    """Every file that the program's text names, and those that took their places."""
    return list(program.notes.get(Loader, ()))


def read_replacements(
    program: Program, replacements: Mapping[str, Any], needed: Collection[str] | None = None
) -> dict[str, Array]:
    """Arrays for the program's data, from arrays or paths. Only the `needed` data are read.

    A path replaces the file for all the data that load it, with columns matched by name.
    """
    advice.check_known(replacements, program.data, "data")
    loads: dict[str, Load] = program.notes.get(Load, {})
    redirects = _redirects(replacements, {name: [load.file] for name, load in loads.items()})
    tables: dict[Path, Table] = {}
    arrays = {}
    for name, node in program.data.items():
        load = loads.get(name)
        if needed is not None and name not in needed:
            continue
        if name in replacements and not (load and _is_path(replacements[name])):
            given = _in_order(replacements[name], load) if load else replacements[name]
            arrays[name] = declare.finite_data(name, _fitted(given, node.shape))
        elif load and load.file in redirects:
            path = redirects[load.file]
            table = tables[path] = tables.get(path) or open_table(path, load.names or ())
            bare = name in replacements and _holds_just(table, load.selection, node.shape)
            array = _fitted(path, node.shape) if bare else table.select(_matched(table, load))
            arrays[name] = declare.finite_data(name, array)
    return arrays


def load_call(program: Program, name: str) -> str | None:
    """A call that loads the data `name` from any folder, if there is one."""
    load: Load | None = program.notes.get(Load, {}).get(name)
    if load is None or load.read is None:
        return None
    keep, drop, vector = load.selection
    keyword, columns = ("columns", keep) if keep else ("drop", drop)
    choice = f", column={columns[0]!r}" if vector else f", {keyword}={list(columns)}"
    call = f"load({load.read.as_posix()!r}{choice * bool(columns)})"
    # The language has no escapes, and takes typographic quotes for plain ones.
    return None if re.search(r"[\\\u2018-\u201e]", call) else call


def file_data(
    name: str, path: str | os.PathLike[str], selection: Selection, workers: Workers | None
) -> Expression:
    """Data for a circuit that is built in Python."""
    return _table_data(name, open_table(local_path(path), selection.names), selection, workers)


def _table_data(
    name: str, table: Table, selection: Selection, workers: Workers | None
) -> Expression:
    node: Data
    if rows := remote_rows(table, selection, workers):
        node = RemoteData(declare.checked_name(name), rows)
    else:
        # A table's array is finite and is nobody else's, so it needs no copy.
        array = np.asarray(table.select(selection), order="C")
        array.flags.writeable = False
        node = Data(declare.checked_name(name), array)
    return Expression(node, boolean=table.holds_truths(selection))


def _chosen(table: Table, selection: Selection) -> Any:
    array = table.select(selection)
    return array.astype(bool) if table.holds_truths(selection) else array


def _in_order(given: Any, load: Load) -> Any:
    """The named columns of a data frame, as a file's would be matched. Arrays pass as they are."""
    names = load.names
    labels = getattr(given, "column_names", getattr(given, "columns", ()))
    by_name = {folded(label): label for label in labels if isinstance(label, str)}
    if not names or by_name.keys().isdisjoint(map(folded, names)):
        return given
    if missing := [name for name in names if folded(name) not in by_name]:
        raise NaccError(
            f"the table has no column named {missing[0]}",
            f"Give it the columns {', '.join(names)}, or give a plain array.",
        )
    columns = [np.asarray(given[by_name[folded(name)]]) for name in names]
    return columns[0] if load.selection.vector else np.column_stack(columns)


def _holds_just(table: Table, selection: Selection, shape: Shape) -> bool:
    """Whether a file with no header has the very columns that were chosen from the original."""
    by_position = any(isinstance(column, int) for column in selection.keep or ())
    width = shape[1] if len(shape) == 2 else 1
    return table.names is None and table.width == width and not by_position


def _matched(table: Table, load: Load) -> Selection:
    return load.selection.by_names(load.names) if load.names and table.names else load.selection


def _fitted(replacement: Any, shape: Shape) -> Any:
    """An array, or what a file holds, less the axes that a table adds to a vector or a scalar."""
    if not _is_path(replacement):
        return replacement
    array = read_array(replacement)
    if not shape and array.size == 1:
        return array.reshape(())
    return array.ravel() if len(shape) == 1 and array.size in array.shape else array


def _is_path(replacement: Any) -> bool:
    return isinstance(replacement, str | os.PathLike)


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))


def _redirects(
    replacements: Mapping[str, Any], files: Mapping[str, list[Path]]
) -> dict[Path, Path]:
    """The file to read in place of each that is replaced."""
    redirects: dict[Path, Path] = {}
    for name, replacement in replacements.items():
        originals = set(files.get(name, ())) if _is_path(replacement) else set()
        if len(originals) > 1:
            raise NaccError(
                f"{name} loads several files, so one file cannot replace them",
                "Give each file a `data` statement of its own.",
            )
        for original in originals:
            path = local_path(replacement)
            if _absolute(redirects.setdefault(original, path)) != _absolute(path):
                raise NaccError(
                    f"{original.name} is replaced by both {redirects[original]} and {path}",
                    "Data that load one file are replaced together, so name just one of them.",
                )
    return redirects


def _texts(module: Module, name: str) -> list[str]:
    """The names of tables in the statement that declares `name`, or in what that refers to."""
    named = {each.name: each for each in module.statements if each.kind == "const"}
    pending = [each for each in module.statements if (each.kind, each.name) == ("data", name)]
    seen: set[str] = set()
    texts = []
    while pending:
        for kind, detail, _ in pending.pop().code:
            if kind == "literal" and isinstance(detail, str) and is_table(detail):
                texts.append(detail)
            elif kind == "call" and detail[0] in module.definitions and detail[0] not in seen:
                seen.add(detail[0])
                pending.append(module.definitions[detail[0]])
            elif kind == "name" and detail in named and len(named[detail].code) == 1:
                pending.append(named.pop(detail))
    return texts
