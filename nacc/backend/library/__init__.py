"""Routines on whole arrays, for the work that no loop nest can express."""

from collections.abc import Callable

from nacc.backend.library.scan import emit_scan
from nacc.backend.library.sort import emit_sort
from nacc.backend.library.sparse import emit_sparse_product
from nacc.backend.library.tournament import emit_tournament
from nacc.backend.llvm.builder import Function
from nacc.ops.dispatch import Rules

# For each routine, what emits it and the functions that it calls.
LIBRARY: Rules[Callable[[], list[Function]]] = Rules(
    running_sums=emit_scan,
    sorting_order=emit_sort,
    sparse_product=emit_sparse_product,
    tournament=emit_tournament,
)
