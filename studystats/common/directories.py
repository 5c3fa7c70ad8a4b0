"""Replacing an output directory, so that neither a failure nor --force destroys a user's file."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from studystats.common.errors import InputError
from studystats.common.files import is_directory, is_file, is_present, walk_directory, write_file

STAGING_PREFIX = ".staging-"


def list_files(directory: Path) -> list[str]:
    """Return the sorted POSIX paths of the files under `directory`, relative to it."""
    paths = (parent / name for parent, _, names in walk_directory(directory) for name in names)
    return sorted(path.relative_to(directory).as_posix() for path in paths if is_file(path))


def is_vacant(directory: Path, ignored_names: Collection[str] = ()) -> bool:
    """Return whether `directory` is absent, or contains nothing but `ignored_names`."""
    if not is_directory(directory):
        return not is_present(directory)
    return all(path.name in ignored_names for path in directory.iterdir())


@dataclass(frozen=True, kw_only=True)
class DirectoryFormat:
    """One kind of output directory. Its manifest lists the files that a command wrote, and so may replace.

    Attributes:
        manifest_name: The manifest's file name.
        read_manifest: Returns the file names in the manifest at a path, or None if it is not one of ours.
        format_manifest: Returns the manifest's text for a list of file names.
        ignored_names: Files, such as a lock, that leave a directory vacant.
        lock_directory: Returns a context manager that is held while files are replaced.
        mode: The permissions of a newly created directory.
    """

    manifest_name: str
    read_manifest: Callable[[Path], Iterable[str] | None]
    format_manifest: Callable[[list[str]], str]
    ignored_names: Collection[str] = ()
    lock_directory: Callable[[Path], contextlib.AbstractContextManager[object]] = contextlib.nullcontext
    mode: int = 0o777

    def list_replaceable_files(self, directory: Path, *, force: bool) -> list[str]:
        """Return the files that an earlier command wrote in `directory`.

        Raises:
            InputError: `directory` is not vacant, and either has no manifest or `force` is false.
        """
        if is_vacant(directory, self.ignored_names):
            return []
        manifest = directory / self.manifest_name
        names = self.read_manifest(manifest) if is_file(manifest) else None
        if names is None:
            raise InputError(
                f"{directory} exists and was not written by this command. Choose another directory."
            )
        if not force:
            raise InputError(
                f"{directory} exists. Choose another directory, or replace its files with --force."
            )
        written_names = {self.manifest_name, *names}
        return [name for name in list_files(directory) if name in written_names]

    @contextlib.contextmanager
    def stage_directory(self, directory: Path, list_obsolete: Callable[[], list[str]]) -> Iterator[Path]:
        """Yield an empty staging directory, whose files move to `directory` once the block has succeeded.

        `list_obsolete` returns the files to delete in `directory`, or raises `InputError`. It is called
        before the block, and again under the lock.
        """
        list_obsolete()
        parent = directory.resolve().parent
        parent.mkdir(parents=True, exist_ok=True)
        # On the same file system if possible. The parent of an existing directory need not be writable.
        location = parent if os.access(parent, os.W_OK) else None
        with tempfile.TemporaryDirectory(dir=location, prefix=STAGING_PREFIX) as staging_name:
            staging_directory = Path(staging_name)
            yield staging_directory
            names = list_files(staging_directory)
            write_file(staging_directory / self.manifest_name, self.format_manifest(names))
            directory.mkdir(mode=self.mode, exist_ok=True)
            with self.lock_directory(directory):
                obsolete_names = list_obsolete()
                for name in names:
                    if name not in obsolete_names and is_present(directory / name):
                        raise InputError(
                            f"{directory / name} was not written by this command. Move it away first."
                        )
                for name in obsolete_names:
                    (directory / name).unlink()
                # The manifest moves first, so that --force can clean up after an interruption.
                for name in (self.manifest_name, *names):
                    (directory / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.move(staging_directory / name, directory / name)
