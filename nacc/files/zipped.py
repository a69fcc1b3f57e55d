"""Reads a file that may be compressed."""

import gzip
import zlib
from itertools import islice
from pathlib import Path

from nacc.errors import NaccError

_BLOCK = 1 << 20


def unzipped_bytes(path: Path, limit: int) -> bytes:
    """A file's contents, which are unzipped if its name ends in .gz."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            # One read would set aside the whole limit.
            blocks = iter(lambda: file.read(_BLOCK), b"")
            content = b"".join(islice(blocks, limit // _BLOCK + 1))
    except (OSError, EOFError, zlib.error) as error:
        raise NaccError(f"cannot read {path}: {getattr(error, 'strerror', 0) or error}") from None
    if len(content) > limit:
        raise NaccError(f"{path} holds over the limit of {limit:,} bytes")
    return content
