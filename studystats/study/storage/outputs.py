"""Purging participants from the exports and reports that were written in a study directory.

Outputs are recognised by their content, since users choose their names and may rename them.
"""

import contextlib
import csv
import io
import re
import shutil
from collections.abc import Callable
from pathlib import Path

from studystats.common.directories import STAGING_PREFIX
from studystats.common.documents import read_toml
from studystats.common.errors import InputError
from studystats.common.files import PAGE_SIGNATURE, is_file, write_file
from studystats.common.reports.export import MANIFEST_NAME
from studystats.study.directory import DATABASE_FILE
from studystats.study.spec_format import REPORT_MANIFEST_HEADING, format_design

CODEBOOK_COLUMNS = ("column", "meaning", "values")
# A spreadsheet that saves an export again may add a byte-order mark, and change the quotes and the separator.
_EXPORT_HEADER = re.compile(rb'(?:\xef\xbb\xbf)?"?participant"?([,;\t])"?case"?\1"?order"?\1')
_PARTICIPANT_ID = re.compile(r"P-[0-9a-f]{10}|simulated-\d+")
_REPORT_SIGNATURE = b"<h2>Data</h2>\n<ul>\n<li>The table has "

# The names that `stage_directory` and `write_atomically` generate.
_TEMPORARY_NAME = re.compile(rf"{re.escape(STAGING_PREFIX)}[a-z0-9_]{{8}}|\..+\.[0-9a-f]{{8}}\.partial")

# Takes the participant ids in one file, and returns those to erase.
type IdSelector = Callable[[set[str]], set[str]]


def get_companion_paths(table_path: Path) -> tuple[Path, Path]:
    """Return the paths of the spec and the codebook of the export `table_path`."""
    return table_path.with_suffix(".toml"), table_path.with_name(f"{table_path.stem}-codebook.csv")


def is_temporary(name: str) -> bool:
    """Return whether `name` is that of a file or a directory whose writing has not finished."""
    return bool(_TEMPORARY_NAME.fullmatch(name))


def purge_outputs(directory: Path, select_erased: IdSelector, *, keep_reports: bool = False) -> None:
    """Remove the participants that `select_erased` returns from the outputs under `directory`.

    Exports lose their rows. Reports aggregate over participants, and so are deleted unless `keep_reports`.
    Symbolic links, and subdirectories with a database of their own, are not part of the directory.

    Raises:
        InputError: Some outputs could not be changed. All the others were.
    """
    errors = []
    for parent, directory_names, file_names in directory.walk():
        if parent != directory and DATABASE_FILE in file_names:
            directory_names.clear()
            continue
        # Closing any descriptor of a database file would release this process's locks on it.
        names = [name for name in file_names if not name.startswith(DATABASE_FILE)]
        for path in (parent / name for name in [*names, *filter(is_temporary, directory_names)]):
            try:
                if is_temporary(path.name):
                    shutil.rmtree(path) if path.name in directory_names else path.unlink()
                elif not path.is_symlink():
                    purge_export(path, select_erased)
                    if not keep_reports:
                        _delete_report(path, select_erased)
            except FileNotFoundError:
                continue
            except (OSError, InputError) as error:
                errors.append(f"{path}: {getattr(error, 'strerror', None) or error}")
    if errors:
        raise InputError(
            "These outputs hold erased participants, and cannot be changed. Delete them:", errors
        )


def _read_start(path: Path) -> bytes:
    """Return the first 4 KiB of `path`; nothing if it is not a readable file, and so not our output."""
    with contextlib.suppress(OSError, InputError):
        if is_file(path):
            with path.open("rb") as stream:
                return stream.read(4096)
    return b""


def _is_edited(path: Path, last_path: Path) -> bool:
    """Return whether `path` is newer than `last_path`, which the same command wrote last."""
    return path.stat().st_mtime > last_path.stat().st_mtime


def purge_export(path: Path, select_erased: IdSelector) -> None:
    """If `path` is an export, remove the rows of the ids that `select_erased` returns, and no other byte.

    An export that loses all its rows is deleted, with its spec and its codebook unless they are edited.
    """
    if not (header := _EXPORT_HEADER.match(_read_start(path))):
        return
    # Latin-1 maps each byte to a character and back.
    lines = io.StringIO(path.read_bytes().decode("latin-1"), newline="").readlines()
    reader, records, start = csv.reader(lines, delimiter=header[1].decode()), [], 0
    try:
        for row in reader:
            records.append((row[0] if row else "", "".join(lines[start : reader.line_num])))
            start = reader.line_num
    except csv.Error as error:
        raise InputError(f"{path}, line {start + 1}: {error}. Delete this export.") from error
    if not (erased_ids := select_erased({name for name, _ in records if _PARTICIPANT_ID.fullmatch(name)})):
        return
    remaining = [text for name, text in records if name not in erased_ids]
    if len(remaining) > 1:
        write_file(path, "".join(remaining).encode("latin-1"), private=True)
        return
    spec_path, codebook_path = get_companion_paths(path)
    is_codebook = ",".join(CODEBOOK_COLUMNS).encode() in _read_start(codebook_path)
    if is_codebook and not _is_edited(codebook_path, path):
        codebook_path.unlink()
    path.unlink()
    with contextlib.suppress(InputError):
        design = read_toml(spec_path)
        if spec_path.read_bytes() == format_design(design).encode():
            spec_path.unlink()


def _delete_report(path: Path, select_erased: IdSelector) -> None:
    """Delete `path` if it is a page of study-stats, or the manifest of its tables together with those.

    An edited file of a manifest stays, unless `select_erased` returns an id in it.
    """
    start = _read_start(path)
    if path.name == MANIFEST_NAME and start.startswith(REPORT_MANIFEST_HEADING.encode()):
        names = path.read_text(encoding="utf-8", errors="replace").splitlines()[1:]
        members = [sibling for sibling in path.parent.iterdir() if sibling.name in names and is_file(sibling)]
        for member in members:
            ids = set(_PARTICIPANT_ID.findall(member.read_text(encoding="latin-1")))
            if not _is_edited(member, path) or select_erased(ids):
                member.unlink()
        # The next withdrawal finds the remaining files by their manifest.
        if not any(map(is_file, members)):
            path.unlink()
    elif PAGE_SIGNATURE in start and _REPORT_SIGNATURE in path.read_bytes():
        path.unlink()
