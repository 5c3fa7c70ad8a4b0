"""Unpacking a table's file, and recognising its format."""

import io
from pathlib import Path, PurePosixPath

from studystats.common.errors import InputError, format_names
from studystats.common.files import read_bytes

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_TABLE_SUFFIXES = (".csv", ".tsv", ".tab", *WORKBOOK_SUFFIXES)
_ZIP_SIGNATURE = b"PK\x03\x04"
_XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"
_WORKBOOK_MEMBERS = {"[content_types].xml", "mimetype"}
# The signatures and suffixes of formats that are not read, and how to export each.
_OTHER_FORMATS = {
    "a Stata file": ((b"<stata_dta>",), (".dta",), "with `export delimited`"),
    "an SPSS file": ((b"$FL2", b"$FL3"), (".sav", ".zsav", ".por"), "with File > Export > CSV Data"),
    "a SAS file": ((b"HEADER RECORD*******LIB",), (".sas7bdat", ".xpt"), "with PROC EXPORT"),
    "an R data file": ((b"RDX2\n", b"RDX3\n"), (".rds", ".rda", ".rdata"), "with write.csv"),
    "a Parquet file": ((b"PAR1\x15",), (".parquet",), "with pandas"),
}


def read_table_bytes(path: Path, *, max_bytes: int) -> tuple[bytes, bool]:
    """Return the table in `path`, out of its gzip or zip file, and whether it is a workbook.

    Raises:
        InputError: It is larger than `max_bytes`, or is a statistics package's own file.
    """
    content, suffix = read_bytes(path, limit=max_bytes), path.suffix.lower()
    if content.startswith(_ZIP_SIGNATURE) and suffix not in WORKBOOK_SUFFIXES:
        content, suffix = _extract_table(path, content, max_bytes)
    for name, (signatures, suffixes, hint) in _OTHER_FORMATS.items():
        if content.startswith(signatures) or (suffix in suffixes and b"\0" in content[:4096]):
            raise InputError(f"{path} is {name}, which is not read. Export it as CSV {hint}.")
    return content, suffix in WORKBOOK_SUFFIXES or content.startswith((_ZIP_SIGNATURE, _XLS_SIGNATURE))


def _extract_table(path: Path, content: bytes, max_bytes: int) -> tuple[bytes, str]:
    """Return the bytes and the suffix of the one table in the zip file `content`, which may be a workbook."""
    import zipfile
    import zlib

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if _WORKBOOK_MEMBERS.intersection(map(str.lower, archive.namelist())):
                return content, ""
            # macOS adds a hidden "._" file for each member.
            files = [
                (member, name.suffix.lower())
                for member in archive.infolist()
                if not member.filename.endswith("/")
                and not (name := PurePosixPath(member.filename)).name.startswith(".")
            ]
            tables = [file for file in files if file[1] in _TABLE_SUFFIXES] or files
            if len(tables) != 1:
                names = format_names([member.filename for member, _ in tables]) or "nothing"
                raise InputError(f"{path} must hold one table, but has: {names}. Unpack it, and name one.")
            member, suffix = tables[0]
            if member.file_size > max_bytes:
                raise InputError(f"{path} unpacks to more than the limit of {max_bytes >> 20} MB.")
            # Other methods decompress a chunk without a bound on its size.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise zipfile.BadZipFile(f"compression method {member.compress_type} is not supported")
            with archive.open(member) as stream:
                return stream.read(member.file_size), suffix
    except InputError:
        raise
    # zipfile raises a RuntimeError for a password, and a ValueError for a damaged name or offset.
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise InputError(f"{path} is not a readable zip file ({error}). Unpack it first.") from error
