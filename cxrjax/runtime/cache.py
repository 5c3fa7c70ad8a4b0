"""The user's cache directory, and arrays of rows kept in it. Everything there is safe to delete.

If the directory is accessible to other users, a private one is created inside it. Whenever training adds an
entry, it deletes those that have been unused for 30 days. An entry that would leave less than 1 GB free is
not written. Keys include the files' content, and a hash of the source and of every dependency's version.
"""

import contextlib
import functools
import hashlib
import math
import os
import re
import shutil
import sys
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from importlib import metadata, resources
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from studystats.common.errors import InputError
from studystats.common.files import is_file, write_atomically
from studystats.common.progress import SILENT, Progress

# Left free for checkpoints and other programs.
RESERVED_DISK_BYTES = 2**30
MAX_IDLE_DAYS = 30
# The directory may be one of the user's own, so only files named as ours are ever deleted.
_ENTRY = re.compile(r"[0-9a-f]{32}\.(rows|lock|xla)|\.[0-9a-f]{32}\.(rows|xla)\.[0-9a-f]{8}\.partial")

type Compute = Callable[[NDArray[np.intp]], ArrayLike]


@functools.cache
def _digest_code() -> str:
    """Return a hash of the source of this package and of `studystats`, and of every dependency's version."""
    digest = hashlib.sha256(sys.version.encode())
    for package in ("cxrjax", "studystats"):
        for path in sorted(Path(str(resources.files(package))).glob("**/*.py")):
            digest.update(path.read_bytes())
    for requirement in metadata.requires("cxrjax") or ():
        # A dependency may be absent because of its environment marker.
        with contextlib.suppress(metadata.PackageNotFoundError):
            if "extra ==" not in requirement:
                digest.update(metadata.version(re.split(r"[^\w.-]", requirement)[0]).encode())
    return digest.hexdigest()


def compute_entry_name(key: object) -> str:
    """Return the name of the cache entry for the repr of `key`. It changes with any code or library."""
    return hashlib.sha256(repr((key, _digest_code())).encode()).hexdigest()[:32]


def get_cache_directory() -> Path:
    """Create and return CXRJAX_CACHE, or else the platform's cache directory, with owner-only access."""
    if not (name := os.environ.get("CXRJAX_CACHE")):
        import platformdirs

        name = platformdirs.user_cache_dir("cxrjax")
    directory = Path(name).expanduser()
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not _is_private(directory):
        # The user may share the directory on purpose, so its permissions are left unchanged.
        directory /= f"cxrjax-{os.getuid()}"
        directory.mkdir(mode=0o700, exist_ok=True)
        if not _is_private(directory):
            raise InputError(
                f"The cache {directory} is open to other users. Set CXRJAX_CACHE to another directory."
            )
    return directory


def _is_private(directory: Path) -> bool:
    status = directory.stat()
    return os.name != "posix" or (status.st_uid == os.getuid() and not status.st_mode & 0o077)


def delete_unused_entries(directory: Path) -> None:
    """Delete the entries in `directory` that were neither read nor written for `MAX_IDLE_DAYS`."""
    oldest = time.time() - MAX_IDLE_DAYS * 24 * 3600
    for path in directory.iterdir():
        # Another process may have deleted it or, on Windows, hold it open.
        with contextlib.suppress(OSError):
            if (
                _ENTRY.fullmatch(path.name)
                and max((status := path.stat()).st_atime, status.st_mtime) < oldest
            ):
                path.unlink()


class RowStore:
    """An array that is read by rows from a file or, without one, computed each time."""

    def __init__(self, row_shape: Sequence[int], dtype: DTypeLike, count: int, compute: Compute) -> None:
        self.row_shape = tuple(row_shape)
        self.dtype = np.dtype(dtype)
        self.row_bytes = math.prod(row_shape) * self.dtype.itemsize
        self._count = count
        self._compute = compute
        self._file: Any = None
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return self._count

    @property
    def stored(self) -> bool:
        """Whether the rows come from the disk."""
        return self._file is not None

    def attach_file(self, path: Path) -> bool:
        """Open `path` as the source of rows if its size is right, and return whether a file is attached."""
        if is_file(path) and path.stat().st_size == self._count * self.row_bytes:
            self._file = path.open("rb", buffering=0)
            weakref.finalize(self, self._file.close)
            # Not every file system updates the access time.
            with contextlib.suppress(OSError):
                os.utime(path)
        return self.stored

    def read(self, indices: ArrayLike) -> NDArray[Any]:
        """Return a new array of the rows at `indices`. Thread-safe."""
        indices = np.asarray(indices, np.intp)
        if indices.size and not 0 <= indices.min() <= indices.max() < self._count:
            raise IndexError(f"rows are numbered from 0 to {self._count - 1}")
        rows = np.empty((len(indices), *self.row_shape), self.dtype)
        if len(indices) and not (self.stored and self._read_file(rows, indices)):
            rows[...] = np.reshape(np.asarray(self._compute(indices)), rows.shape)
        return rows

    def _read_file(self, rows: NDArray[Any], indices: NDArray[np.intp]) -> bool:
        targets = rows.reshape(len(rows), -1).view(np.uint8)
        with self._lock:
            for index, target in zip(indices.tolist(), targets, strict=True):
                self._file.seek(index * self.row_bytes)
                if self._file.readinto(target) != self.row_bytes:
                    return False
        return True


def cache_rows(
    key: str,
    row_shape: Sequence[int],
    dtype: DTypeLike,
    count: int,
    compute: Compute,
    *,
    progress: Progress = SILENT,
    description: str = "Caching",
    chunk_size: int = 64,
) -> RowStore:
    """Return `count` rows that are computed once and cached; or on demand, if the disk has no space.

    Args:
        key: Must cover every input of `compute`. Our code and the libraries' versions are added to it.
        row_shape: The shape of one row.
        dtype: The rows' type.
        count: The number of rows.
        compute: Returns the rows at the given indices.
        progress: Receives the task `description`.
        description: The task's name.
        chunk_size: The number of indices that `compute` gets at a time while the file is written.
    """
    import filelock

    rows = RowStore(row_shape, dtype, count, compute)
    name = compute_entry_name((key, rows.row_shape, rows.dtype.name, count))
    try:
        path = get_cache_directory() / f"{name}.rows"
        if not rows.attach_file(path):
            with filelock.FileLock(path.with_suffix(".lock"), mode=0o600):
                if not rows.attach_file(path):
                    _write_rows(path, rows, chunk_size, progress, description)
                    rows.attach_file(path)
    except OSError as error:
        progress.log_message(
            f"{description}: not cached ({error.strerror or error}), so this work is repeated as needed. "
            "CXRJAX_CACHE chooses the cache directory."
        )
    return rows


def _write_rows(path: Path, rows: RowStore, chunk_size: int, progress: Progress, description: str) -> None:
    for partial_file in path.parent.glob(f".{path.name}.*"):
        partial_file.unlink(missing_ok=True)
    delete_unused_entries(path.parent)
    size = len(rows) * rows.row_bytes
    if size + RESERVED_DISK_BYTES > shutil.disk_usage(path.parent).free:
        raise OSError(f"{size / 2**20:,.0f} MB would leave too little room on the disk")
    with (
        write_atomically(path, private=True) as temporary,
        temporary.open("wb") as stream,
        progress.track_task(description, len(rows)) as advance,
    ):
        for start in range(0, len(rows), chunk_size):
            chunk = rows.read(np.arange(start, min(start + chunk_size, len(rows))))
            stream.write(chunk.reshape(-1).view(np.uint8).data)
            advance(len(chunk))
