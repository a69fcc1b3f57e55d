"""Opens the files that a user names, and turns their bytes into text."""

import difflib
import glob
import math
import os
import re
import stat
from collections.abc import Collection, Iterable
from pathlib import Path

from charset_normalizer import from_bytes

from nacc.errors import NaccError
from nacc.files.zipped import unzipped_bytes

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def local_path(path: str | os.PathLike[str]) -> Path:
    """`path`, unless it is an address on a network."""
    text = os.fspath(path)
    if re.match(r"[A-Za-z][\w+.-]+://|\\\\", text):
        raise NaccError(
            f"{text} is not a local file", "nacc uses no network. Download the file first."
        )
    if "\0" in text:
        raise NaccError(f"{text!r} is not the name of a file", "Remove the null character.")
    return Path(text)


def check_file(path: Path, limit: float = math.inf) -> os.stat_result:
    """Its status. Refuses what is not a readable, ordinary file of at most `limit` bytes."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise NaccError(
                f"{path} is not an ordinary file", "Name a file, not a folder or a device."
            )
        path.open("rb").close()
    except OSError as error:
        siblings = glob.glob("*", root_dir=path.parent)
        raise NaccError(
            f"cannot read {path}: {error.strerror}",
            suggestion(path.name, set(siblings) - {path.name})
            or f"nacc looked for {path.absolute()}.",
        ) from None
    if status.st_size > limit:
        raise NaccError(
            f"{path} is over the limit of {limit:,} bytes",
            "Keep large arrays in .npy or .parquet files, and use loops for what repeats.",
        )
    return status


def read_text(path: Path, limit: int) -> str:
    """The text of a file in UTF-8, UTF-16 or Windows-1252, with "\\n" for every end of line."""
    check_file(path, limit)
    return decoded(unzipped_bytes(path, limit), path)


def decoded(content: bytes, path: Path) -> str:
    # No reading is too untidy, and the order decides: its own ranking takes some UTF-8 for 1252.
    readings = from_bytes(content, cp_isolation=_ENCODINGS, threshold=math.inf)
    texts = (
        str(each) for name in _ENCODINGS for each in readings if name in each.could_be_from_charset
    )
    text = next(texts, "\0")
    if "\0" in text:
        raise NaccError(
            f"{path} is not plain text", "Save it as UTF-8 text, with no null characters."
        )
    return unix_lines(text)


def unix_lines(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def suggestion(name: str, known: Iterable[str]) -> str:
    """A question that offers the known name nearest to a misspelt one, or nothing."""
    normalized = {each.casefold(): each for each in sorted(known)}
    nearest = difflib.get_close_matches(name[:100].casefold(), normalized, n=1)
    return f"Did you mean {normalized[nearest[0]]}?" if nearest else ""


def check_known(names: Iterable[str], declared: Collection[str], kind: str) -> None:
    """Refuses to override a `const` or a `data` that is not there."""
    for name in names:
        if name not in declared:
            listing = f"The names declared as {kind} are: {', '.join(declared) or 'none'}."
            raise NaccError(
                f"there is no {kind} named {name}", suggestion(str(name), declared) or listing
            )
