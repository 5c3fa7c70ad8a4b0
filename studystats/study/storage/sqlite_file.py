"""The SQLite file of a study: creating it atomically, verifying it, and reading it from any storage.

A plain copy of the file has every answer whose next page was sent, unless another program holds a transaction
open. A file that is empty or truncated, or whose tables disagree, is refused and never counts as a new study.
"""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from studystats.common.errors import InputError
from studystats.common.files import is_present, write_atomically

BUSY_TIMEOUT_SECONDS = 10
DAMAGE_HINT = (
    "It is damaged or incompletely copied. Copy it again, with its -wal file if it has one, or use a backup."
)
_STORAGE_HINTS = {
    sqlite3.SQLITE_READONLY: "The file and its directory must be writable for this command.",
    sqlite3.SQLITE_CANTOPEN: "Check the permissions of the file and its directory, and the free space.",
    sqlite3.SQLITE_FULL: "Free some space on its disk.",
    sqlite3.SQLITE_IOERR: "Check whether its disk is full or disconnected.",
}
_HINTS = _STORAGE_HINTS | dict.fromkeys(
    (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED), "Close the other program that is writing to it."
)
_LOCKLESS_VFS = "win32-none" if os.name == "nt" else "unix-none"


def open_connection(path: Path | None = None, parameters: str = "mode=rw") -> sqlite3.Connection:
    """Connect to the existing file `path` with the URI `parameters`, or to a new in-memory database."""
    uri = f"{path.absolute().as_uri()}?{parameters}" if path else ":memory:"
    # With autocommit=True in place of isolation_level, `with connection` would not commit our BEGIN.
    connection = sqlite3.connect(
        uri, timeout=BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False, uri=True
    )
    connection.execute("PRAGMA temp_store = MEMORY")
    return connection


def _get_primary_code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


@contextlib.contextmanager
def translate_errors(path: Path) -> Iterator[None]:
    """Turn an SQLite error in the block into an `InputError` that names `path` and the remedy."""
    try:
        yield
    except sqlite3.Error as error:
        hint = _HINTS.get(_get_primary_code(error), DAMAGE_HINT)
        raise InputError(f"Cannot use {path}: {error}. {hint}") from error


def _get_size(path: Path, suffix: str = "") -> int | None:
    """Return the size of the file named `path` plus `suffix`, or None if it is absent."""
    try:
        return path.with_name(path.name + suffix).stat().st_size
    except FileNotFoundError:
        return None


def has_database(path: Path) -> bool:
    """Return whether the database `path` exists. Raise `InputError` if only a part of it does.

    Call this before connecting: SQLite deletes the log of an empty file, and resets the index of a lost log.
    """
    if not is_present(path):
        if is_present(f"{path}-wal"):
            raise InputError(f"{path} is missing, but its -wal file is there. Restore it, or use a backup.")
        return False
    path = path.resolve()
    size, log_size = _get_size(path), _get_size(path, "-wal")
    if not size:
        raise InputError(
            f"{path} is empty. {DAMAGE_HINT} Delete it only if nobody was invited or has joined."
        )
    if not log_size and size % 512:
        raise InputError(f"{path} ends within a page. {DAMAGE_HINT}")
    # SQLite creates the log before its index and deletes it after, so the log is checked on both sides.
    if log_size is None and _get_size(path, "-shm") and _get_size(path, "-wal") is None:
        raise InputError(
            f"{path} has a -shm file but no -wal file, which may hold answers. Restore {path.name}-wal, or "
            f"use a backup. To continue without it, delete {path.name}-shm."
        )
    return True


def verify_database(connection: sqlite3.Connection) -> None:
    """Raise `sqlite3.DatabaseError` unless `connection` has tables, and its indexes and references agree."""
    if not connection.execute("SELECT 1 FROM sqlite_master").fetchall():
        raise sqlite3.DatabaseError("it has no tables")
    if connection.execute("PRAGMA integrity_check(1)").fetchall() != [("ok",)]:
        raise sqlite3.DatabaseError("it fails the integrity check")
    if connection.execute("PRAGMA foreign_key_check").fetchall():
        raise sqlite3.DatabaseError("it has answers without a participant")


def load_snapshot(path: Path, target: sqlite3.Connection) -> None:
    """Copy the database `path` with its log into `target`, even if nothing can be written beside `path`."""
    has_log = bool(_get_size(path.resolve(), "-wal"))
    # A connection to a read-only file would leave a read-only log and index behind.
    if has_log or os.access(path, os.W_OK):
        try:
            with contextlib.closing(open_connection(path)) as source:
                # This read takes the lock, for which `backup` would wait without a timeout.
                source.execute("BEGIN").execute("SELECT 1 FROM sqlite_master").fetchall()
                return source.backup(target)
        except sqlite3.Error as error:
            if _get_primary_code(error) not in _STORAGE_HINTS:
                raise
    # There is no shared index of the log, so there is no writer. An exclusive connection indexes in memory.
    parameters = f"mode=ro&vfs={_LOCKLESS_VFS}" if has_log else "immutable=1"
    with contextlib.closing(open_connection(path, parameters)) as source:
        source.setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE)
        source.execute("PRAGMA locking_mode = EXCLUSIVE")
        source.backup(target)


def write_database(source: sqlite3.Connection, path: Path) -> None:
    """Write `source` as one compacted file `path` with mode 0600, atomically, unless `path` exists."""
    pending_path = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with translate_errors(path), write_atomically(pending_path, private=True) as temporary:
            source.execute("VACUUM INTO ?", (str(temporary.absolute()),))
        try:
            # Unlike a rename, a link keeps a database that another process has just created.
            path.hardlink_to(pending_path)
        except OSError:
            if not is_present(path):
                pending_path.replace(path)
    finally:
        pending_path.unlink(missing_ok=True)
