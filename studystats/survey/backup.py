"""Backups of a study directory."""

import contextlib
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from studystats.common.directories import is_vacant
from studystats.common.errors import InputError, log_notice
from studystats.common.files import StrPath, is_directory, is_file, is_present, write_atomically
from studystats.study.database import open_database
from studystats.study.directory import (
    DATABASE_FILE,
    LOCK_FILE,
    MANIFEST_FILE,
    STUDY_DIRECTORY,
    read_study,
    require_study_directory,
)
from studystats.study.session import open_session
from studystats.study.storage.outputs import is_temporary, purge_outputs


def reject_nested_copy(source: Path, target: Path) -> None:
    """Raise `InputError` if `target` is in the study directory `source`."""
    if target.resolve().is_relative_to(source.resolve()):
        raise InputError(f"{target} is in the study directory. Give --out a directory outside it.")


def copy_files(source: Path, names: Iterable[str], target: Path) -> None:
    """Copy the files with the relative paths `names` from `source` to `target`, with mode 0600."""
    for name in names:
        with write_atomically(target / name, private=True) as temporary:
            status = (source / name).stat()
            shutil.copyfile(source / name, temporary)
            # `purge_outputs` recognises an edited table by its modification time.
            os.utime(temporary, ns=(status.st_atime_ns, status.st_mtime_ns))


def backup_study(folder: StrPath, out: StrPath | None = None) -> Path:
    """Copy a study with its responses, even while it is served. The copy can be served instead of it.

    Symbolic links are replaced by their content. The copy holds nobody who has withdrawn. A notice is logged
    for what is not copied, and if the study itself cannot be served as it is.

    Args:
        folder: The study directory.
        out: A new directory; by default beside `folder`, named with the time.

    Returns:
        The copy's path.

    Raises:
        InputError: The database is damaged, or the copy does not open although the study does.
    """
    source = require_study_directory(folder)
    target = Path(f"{source.resolve()}-backup-{time.strftime('%Y%m%d-%H%M%S')}" if out is None else out)
    reject_nested_copy(source, target)

    def require_vacant() -> list[str]:
        if not is_vacant(target, [LOCK_FILE]):
            raise InputError(
                f"{target} exists, and a backup never replaces anything. Choose another directory."
            )
        return []

    try:
        with STUDY_DIRECTORY.stage_directory(target, require_vacant) as staging_directory:
            _copy_study(source, staging_directory)
    except OSError as error:
        raise InputError(
            f"Cannot back up to {target}: {error.filename or source}: {error.strerror or error}. "
            "Check that the study is readable, and give --out a writable directory with enough space."
        ) from error
    return target


def _copy_study(source: Path, target: Path) -> None:
    # The database is first, so a report that is copied later is not older than its last purge.
    with open_database(source, create=False) as database:
        database.copy_to(target)
    paths = _iter_files(source, {source.resolve(), *source.resolve().parents})
    names = {path.relative_to(source).as_posix() for path in paths} - {MANIFEST_FILE}
    with contextlib.suppress(InputError):
        names.update(read_study(source).files)
    for name in names:
        # A withdrawal may delete an output meanwhile.
        with contextlib.suppress(FileNotFoundError):
            copy_files(source, [name], target)
    with open_database(target, create=False) as copy:
        purge_outputs(target, copy.select_withdrawn, keep_reports=not copy.has_stale_outputs)
    if copy_error := _find_open_error(target):
        # The answers of a study with a missing picture or a refused edit still deserve a backup.
        if not (source_error := _find_open_error(source)):
            raise InputError(f"No backup was written, since the copy of {source} does not open: {copy_error}")
        log_notice(f"The backup has the answers, but cannot be served as it is: {source_error}")


def _iter_files(directory: Path, ancestors: set[Path]) -> Iterator[Path]:
    """Yield the files under `directory` but the database's, following links that avoid `ancestors`."""
    for path in directory.iterdir():
        if path.name.startswith((DATABASE_FILE, LOCK_FILE)) or is_temporary(path.name):
            continue
        if is_file(path):
            yield path
        elif not is_directory(path):
            log_notice(f"Skipped {path}: it is a broken link, or not a regular file.")
        elif path.resolve() in ancestors:
            log_notice(f"Skipped {path}: it links to a directory that contains it.")
        elif is_present(path / DATABASE_FILE):
            log_notice(f"Skipped {path}: it is another study, which needs its own backup.")
        else:
            yield from _iter_files(path, {*ancestors, path.resolve()})


def _find_open_error(directory: Path) -> InputError | None:
    """Return the error that prevents opening the study `directory` with all its files, if there is one."""
    try:
        read_study(directory)
        with open_session(directory):
            return None
    except InputError as error:
        return error
