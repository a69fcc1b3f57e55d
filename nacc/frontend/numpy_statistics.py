"""NumPy's covariances and integrals."""

from collections.abc import Callable
from typing import Any

from nacc.frontend import functions
from nacc.frontend.expression import Expression, Operand, as_expression, operation
from nacc.frontend.numpy_extras import FUNCTIONS as EXTRAS
from nacc.frontend.numpy_extras import along

_squeeze: Callable[..., Expression] = EXTRAS["squeeze"]


def _centred(m: Operand, y: Operand | None, rowvar: Any) -> Expression:
    """A row for each quantity, less its mean."""
    parts = [as_expression(each) for each in (m, y) if each is not None]
    rows = EXTRAS["vstack"]([part if rowvar else part.T for part in parts])
    return functions.subtract(rows, functions.mean(rows, 1, keepdims=True))


@operation
def cov(m: Operand, y: Any = None, rowvar: bool = True, *, ddof: Any = 1) -> Expression:
    rows = _centred(m, y, rowvar)
    return _squeeze(rows @ rows.T / (rows.shape[1] - ddof))


@operation
def corrcoef(x: Operand, y: Any = None, rowvar: bool = True) -> Expression:
    rows = _centred(x, y, rowvar)
    units = rows / functions.norm(rows, 1, keepdims=True)
    return _squeeze(units @ units.T)


@operation
def trapezoid(y: Operand, x: Any = None, dx: Operand = 1.0, axis: Any = -1) -> Expression:
    heights = EXTRAS["moveaxis"](y, axis, -1)
    if x is not None:
        places = as_expression(x)
        dx = EXTRAS["diff"](places if places.ndim == 1 else EXTRAS["moveaxis"](places, axis, -1))
    pairs = along(heights, -1, slice(1, None)) + along(heights, -1, slice(-1))
    return functions.sum(0.5 * pairs * dx, -1)


FUNCTIONS: dict[str, Callable[..., Expression]] = {
    each.__name__: each for each in (cov, corrcoef, trapezoid)
}
