"""Which columns of which table some data are, so that another table can take its place."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from nacc.errors import NaccError

Column = str | int
Columns = Column | Sequence[Column] | None


class Selection(NamedTuple):
    """The columns to `keep` (None for all) less those to `drop`, by name or by position.

    `header` says whether a text file has a row of names, and is None to tell from its look.
    """

    keep: tuple[Column, ...] | None = None
    drop: tuple[Column, ...] = ()
    vector: bool = False
    header: bool | None = None

    @classmethod
    def of(
        cls,
        column: Columns = None,
        columns: Columns = None,
        drop: Columns = None,
        header: bool | None = None,
    ) -> Selection:
        """From the keywords of `load`."""
        given = [each for each in (column, columns, drop) if each is not None]
        if len(given) > 1:
            raise NaccError("column, columns and drop exclude each other", "Give just one of them.")
        if not isinstance(header, bool | None):
            raise NaccError(f"header must be True or False, not {header!r}")
        if not given:
            return cls(header=header)
        listed = (given[0],) if isinstance(given[0], str | int) else tuple(given[0])
        if column is not None and len(listed) != 1:
            raise NaccError("column= takes one name", "Write columns= for a matrix of several.")
        if drop is not None:
            return cls(drop=listed, header=header)
        return cls(listed, vector=column is not None, header=header)

    @property
    def is_all(self) -> bool:
        return self.keep is None and not self.drop

    @property
    def names(self) -> list[str]:
        """The columns that it gives by name."""
        return [column for column in (*(self.keep or ()), *self.drop) if isinstance(column, str)]

    def by_names(self, names: Sequence[str]) -> Selection:
        """The selection of just `names`, with as many axes as this one."""
        return self._replace(keep=tuple(names), drop=())


class Origin(NamedTuple):
    """`file` is the one that was named, and `read` the one that took its place, if it was a file.

    Both are None for a data frame. `names` are those of the columns, if they have any.
    """

    file: Path | None
    selection: Selection
    read: Path | None = None
    names: tuple[str, ...] | None = None
