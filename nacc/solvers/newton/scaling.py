"""The natural size of each unknown and each row, which change with their units and nothing else."""

from typing import Any

import numpy as np

from nacc.ir.node import Array

_PASSES = 8
# A number this far below the largest of both its row and its column is what rounding left of a 0.
_JUNK = 1e-11


def natural_sizes(
    matrix: Any, values: Array, unknowns: Array, widths: Array, balancings: int
) -> tuple[Array, Array]:
    """Rows whose value is not 0 size the unknowns that they read, and those size the other rows."""
    sizes, values = abs(matrix), np.abs(values)
    (count, width), lengths = sizes.shape, np.diff(sizes.indptr)
    readers = np.repeat(np.arange(count), lengths)
    row_tops, column_tops = np.zeros(count), np.zeros(width)
    np.maximum.at(row_tops, readers, sizes.data)
    np.maximum.at(column_tops, sizes.indices, sizes.data)
    is_real = sizes.data > _JUNK * np.minimum(row_tops[readers], column_tops[sizes.indices])
    readers, read, logarithms = (
        readers[is_real],
        sizes.indices[is_real],
        np.log(sizes.data[is_real]),
    )
    columns, spread = np.abs(unknowns), np.sqrt(np.maximum(lengths, 1))
    noise = np.maximum(np.minimum(row_tops, values.max(initial=0.0)), sizes @ columns)
    values = np.where(values > _JUNK * noise, values, 0.0)
    rows, is_open = values, np.ones(width, bool)
    for _ in range(_PASSES):
        guesses = np.log(rows)[readers] - logarithms
        is_heard = guesses > -np.inf
        heard = read[is_heard]
        means = np.bincount(heard, guesses[is_heard], width) / np.bincount(heard, None, width)
        columns = np.minimum(np.where(is_open, np.fmax(columns, np.exp(means)), columns), widths)
        rows, is_open = np.maximum(values, sizes @ columns / spread), columns == 0
        if not is_open[read].any():
            break
    if is_open.any():
        typical = np.exp(np.log(columns[~is_open]).mean()) if not is_open.all() else 1.0
        columns = np.minimum(np.where(is_open, typical, columns), widths)
    # Values may be small by chance, so the columns of one row are drawn towards equal shares of it.
    is_shared = lengths[readers] > 1
    readers, read, logarithms = readers[is_shared], read[is_shared], logarithms[is_shared]
    column_counts = np.bincount(read, None, width)
    for _ in range(balancings):
        lacks = np.log(sizes @ columns / lengths)[readers] - logarithms - np.log(columns)[read]
        growth = np.fmax(np.bincount(read, lacks, width) / column_counts, 0.0)
        columns = np.minimum(columns * np.exp(growth), widths)
    rows = np.maximum(values, sizes @ columns / spread)
    return np.where(rows > 0, rows, 1.0), columns
