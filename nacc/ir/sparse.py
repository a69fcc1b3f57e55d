"""Sparse matrices as leaves. Products read only their `entries`, and never the leaf itself."""

import sys
from typing import Any

from nacc import limits
from nacc.errors import NaccError
from nacc.ir.node import Array, Data, Node
from nacc.ir.origin import Origin


def is_sparse(value: Any) -> bool:
    """Whoever has a sparse matrix has imported SciPy, which is slow to import."""
    module = sys.modules.get("scipy.sparse")
    return bool(module and module.issparse(value))


class Entries(Data):
    """The stored elements of a sparse matrix, row by row."""

    __slots__ = ("owner",)

    def __init__(self, owner: SparseData) -> None:
        super().__init__("", owner.matrix.data)
        self.owner = owner


class SparseData(Data):
    """`matrix` is a canonical CSR array. Without a name it is a constant."""

    __slots__ = ("entries", "matrix")
    is_held = False

    def __init__(self, name: str, matrix: Any, origin: Origin | None = None) -> None:
        Node.__init__(self, (), tuple(map(int, matrix.shape)))
        self.name, self.matrix, self.origin = name, matrix, origin
        self.entries = Entries(self)

    @property
    def value(self) -> Array:  # type: ignore[override]
        if self.size > limits.DENSIFIED_ELEMENTS:
            raise NaccError(
                f"this would make the sparse matrix {self.name or 'here'} dense, "
                f"with {self.size:,} elements",
                "It stays sparse under @, sum, mean, .T, slices, scaling and abs. "
                "Write X @ w - m @ w for (X - m) @ w.",
                self.place,
            )
        dense: Array = self.matrix.toarray()
        return dense

    def __getstate__(self) -> tuple[None, dict[str, Any]]:
        names = (*Node.__slots__[1:], *self.__slots__, "name", "origin")
        return None, {name: getattr(self, name) for name in names}


def data_node(name: str, array: Any, origin: Origin | None = None) -> Data:
    """The leaf for an array that `finite_data` has checked."""
    return (SparseData if is_sparse(array) else Data)(name, array, origin)
