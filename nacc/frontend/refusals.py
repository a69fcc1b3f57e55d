"""Advice about the functions that a circuit cannot hold."""

import difflib
from collections.abc import Collection

_ADVICE = {
    "floor ceil round around rint trunc fix int digitize searchsorted count_nonzero histogram "
    "unique": "It jumps, and nacc minimises continuous functions. Apply it to the solution.",
    "argmax argmin argsort argpartition nonzero flatnonzero argwhere": (
        "A position jumps. Use the value itself: max, min, sort or sum_largest."
    ),
    "eig eigh eigvals eigvalsh svd svdvals cond matrix_rank": (
        "Eigenvalues and singular values of variables are not supported. "
        "For a black box there is nacc.minimize."
    ),
    "inv pinv solve lstsq": "Make the solution z a variable too, with the constraint A @ z == b.",
    "det slogdet cholesky": "Make the triangular factor L the variable, and write L @ L.T.",
    "isnan isinf isfinite isclose allclose nan_to_num": (
        "A circuit cannot test its values. Leave the test out, and keep the variables in a box."
    ),
}
_BY_NAME = {name: advice for names, advice in _ADVICE.items() for name in names.split()}


def function_advice(name: str, known: Collection[str]) -> str:
    """Empty if there is nothing particular to say. Only a near miss counts as a misspelling."""
    nearest = difflib.get_close_matches(name[:100].lower(), sorted(known), n=1, cutoff=0.75)
    return _BY_NAME.get(name) or "".join(f"Did you mean {each}?" for each in nearest)
