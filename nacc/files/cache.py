"""What nacc has compiled, under the hash of all that went into it. A fault here only costs time."""

import contextlib
import functools
import hashlib
import os
import stat
import sys
from pathlib import Path

import platformdirs

from nacc.errors import NaccError
from nacc.files.atomic import replacing

# Each has a folder and limits of its own, so that many kernels cannot evict the loops.
KERNELS, LOOPS, PROGRAMS = "kernels", "loops", "programs"
LARGEST_BYTES = 256 << 20
LARGEST_COUNT = 2000
_DIGEST_BYTES = hashlib.sha256().digest_size


def _folder(shelf: str) -> Path:
    """Its files are run as code, so it is used only if nobody else can write to it."""
    root = os.environ.get("NACC_CACHE_DIR") or platformdirs.user_cache_dir("nacc")
    folder = Path(root, shelf)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if sys.platform == "win32":  # There the mode above has set who has access.
        return folder
    status = folder.stat()
    if status.st_uid != os.getuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError(f"{folder} is not private")
    return folder


@functools.cache
def sources_digest(*folders: Path) -> bytes:
    """Stands in a key for the code that made an entry, which may change within one version."""
    paths = sorted(path for folder in folders for path in folder.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).digest()


def _seal(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def read(key: str, shelf: str = KERNELS) -> bytes | None:
    try:
        path = _folder(shelf) / key
        sealed = path.read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        path.touch()
    code = sealed[_DIGEST_BYTES:]
    return code if sealed[:_DIGEST_BYTES] == _seal(key, code) else None


def write(key: str, code: bytes, shelf: str = KERNELS) -> None:
    with contextlib.suppress(OSError, NaccError):
        folder = _folder(shelf)
        with replacing(folder / key) as file:
            file.write(_seal(key, code) + code)
        _evict(folder)


def _evict(folder: Path) -> None:
    """Keeps the files that were used last."""
    files = [(entry.stat(), entry.path) for entry in os.scandir(folder)]
    files.sort(key=lambda file: -file[0].st_mtime_ns)
    total = 0
    for count, (status, path) in enumerate(files, 1):
        total += status.st_size
        if total > LARGEST_BYTES or count > LARGEST_COUNT:
            Path(path).unlink(missing_ok=True)
