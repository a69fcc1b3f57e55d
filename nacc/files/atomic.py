"""Writes files so that a kill or a full disk leaves either the old contents or the new."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from nacc.errors import NaccError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block has ended without an error."""
    with _reported(path):
        if is_stream(path):
            with open(path, "wb") as stream:
                yield stream
            return
        with _draft(path) as (file, draft, target):
            yield file
            file.flush()
            os.fsync(file.fileno())
            file.close()  # Windows cannot rename an open file.
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)


def write_text(path: str | os.PathLike[str], text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raises now the error that `replacing` would raise after a long computation."""
    with _reported(path):
        if not is_stream(path):
            with _draft(path):
                pass


def is_stream(path: str | os.PathLike[str]) -> bool:
    """A pipe, or a device such as /dev/null, is written to and never replaced."""
    return Path(path).is_char_device() or Path(path).is_fifo()


@contextmanager
def _draft(path: str | os.PathLike[str]) -> Iterator[tuple[BinaryIO, Path, Path]]:
    # A link keeps pointing at the file, and the rename stays within one file system.
    target = Path(os.path.realpath(path))
    if target.is_dir() or os.fspath(path).endswith((os.sep, "/")):
        raise OSError(errno.EISDIR, "It names a folder")
    with suppress(FileNotFoundError):
        target.stat()  # `exists` would hide a name that is too long.
        if not os.access(target, os.W_OK):
            raise OSError(errno.EACCES, "It is read-only")
    draft = target.with_name(f".nacc-{secrets.token_hex(8)}.part")
    try:
        with draft.open("xb") as file:
            yield file, draft, target
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _reported(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise NaccError(
            f"cannot write {os.fspath(path)}: {str(error.strerror or error).lower()}",
            "Name a file in a folder that exists, that you may write to and that has room.",
        ) from None
