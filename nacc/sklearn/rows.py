"""Puts training rows in a standard form, so that folds of similar size share one kernel."""

from typing import Any

import numpy as np

from nacc.ir.build import float_matrix
from nacc.ir.node import Array
from nacc.ir.sparse import is_sparse


def checked_weights(sample_weight: Any, count: int) -> Array:
    weights = np.asarray(1.0 if sample_weight is None else sample_weight, dtype=np.float64)
    if weights.shape not in ((), (count,)):
        raise ValueError(f"sample_weight has shape {weights.shape}, and there are {count} rows")
    if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
        raise ValueError("sample weights must be finite, 0 or more, and not all zero")
    return np.broadcast_to(weights, count)


def standard_rows(features: Any, targets: Array, weights: Array) -> tuple[Any, Array, Array]:
    """The distinct rows in sorted order, with weights that sum to 1.

    So a weight of 2 gives the same bits as a repeated row. Copies of weight 0 then raise their
    number to a round one, by under a quarter.
    """
    keys = features
    if is_sparse(features):
        features = float_matrix(features)
        parts = (
            np.split(each, features.indptr[1:-1]) for each in (features.indices, features.data)
        )
        texts = [at.astype(np.int64).tobytes() + z.tobytes() for at, z in zip(*parts, strict=True)]
        keys = np.unique(np.array(texts, object), return_inverse=True)[1]
    table = np.column_stack([keys, targets])
    _, first, groups = np.unique(table, axis=0, return_index=True, return_inverse=True)
    totals = np.bincount(groups.ravel(), weights)
    first, totals = first[totals > 0], totals[totals > 0]
    step = 1 << max(len(first).bit_length() - 3, 0)
    rows = np.resize(first, -(-len(first) // step) * step)
    return features[rows], targets[rows], np.pad(totals / totals.sum(), (0, len(rows) - len(first)))
