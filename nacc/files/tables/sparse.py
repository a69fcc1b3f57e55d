"""Sparse matrices in SciPy's .npz files and in Matrix Market files."""

from pathlib import Path
from typing import Any

from nacc.files.tables.binary import reading
from nacc.files.tables.table import DataTable
from nacc.files.text import check_file
from nacc.frontend.declare import finite_data
from nacc.ir.origin import Selection
from nacc.ir.sparse import is_sparse


class SparseTable(DataTable):
    """A matrix of its columns stays sparse, and a single column is a dense vector."""

    def __init__(self, path: Path, selection: Selection) -> None:
        from scipy import io, sparse

        check_file(path)
        with reading(path):
            stored = sparse.load_npz(path) if path.suffix.lower() == ".npz" else io.mmread(path)
            self._matrix: Any = finite_data(path.stem, stored)
            super().__init__(path, None, self._matrix.shape[1])

    def read(self, positions: list[int]) -> Any:
        return self._matrix[:, positions]

    def select(self, selection: Selection) -> Any:
        chosen = self._matrix if selection.is_all else self.read(self._positions(selection))
        if selection.vector:
            return (chosen.toarray() if is_sparse(chosen) else chosen)[:, 0]
        return finite_data(str(self.path), chosen)

    def _is_boolean(self, position: int) -> bool:
        return False
