"""What arithmetic with a column or a frame gives: an expression with the methods of pandas."""

from typing import Any

from nacc.frontend.expression import Expression
from nacc.frontend.numpy_calls import NUMPY_FUNCTIONS
from nacc.frontend.operators import labelled


def _down_the_rows(name: str, **defaults: Any) -> Any:
    def method(self: Labelled, axis: Any = 0, **keywords: Any) -> Any:
        axis = {"index": 0, "columns": 1}.get(axis, axis)
        return labelled(NUMPY_FUNCTIONS[name](self, axis=axis, **defaults | keywords), [self])

    return method


class Labelled(Expression):
    """It has no labels, and pairs rows by position. Its reductions have pandas' defaults."""

    __slots__ = ()

    sum, mean, prod, median = map(_down_the_rows, ("sum", "mean", "prod", "median"))
    max, min, cumsum, cumprod = map(_down_the_rows, ("max", "min", "cumsum", "cumprod"))
    std, var = (_down_the_rows(name, ddof=1) for name in ("std", "var"))
    abs, pow = Expression.__abs__, Expression.__pow__

    @property
    def iloc(self) -> Labelled:
        return self

    def to_numpy(self) -> Expression:
        return self.copy()

    values = property(to_numpy)

    def __getitem__(self, key: Any) -> Any:
        return labelled(super().__getitem__(key), [self])

    def clip(self, lower: Any = None, upper: Any = None) -> Any:
        return labelled(NUMPY_FUNCTIONS["clip"](self, lower, upper), [self])

    def quantile(self, q: Any = 0.5) -> Any:
        return labelled(NUMPY_FUNCTIONS["quantile"](self, q, 0), [self])

    def diff(self) -> Any:
        """Without the first row, which pandas leaves missing. So is `pct_change`."""
        return self[1:] - self[:-1]

    def pct_change(self) -> Any:
        return self[1:] / self[:-1] - 1

    def dropna(self) -> Labelled:
        return self
