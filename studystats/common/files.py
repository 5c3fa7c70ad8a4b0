"""Reading users' text files, and writing files so that nothing is lost or half written."""

import contextlib
import io
import os
import stat
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from studystats.common.errors import InputError, OptionError, log_notice

StrPath = str | os.PathLike[str]
PAGE_SIGNATURE = b'<meta name="generator" content="cxrjax">'
# An encoding's name, or the candidates to detect it among.
type Encoding = str | tuple[str, ...]
# Validity alone tells these apart, so a stored file never changes its meaning.
DOCUMENT_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "cp1252")
TABLE_ENCODINGS = (*DOCUMENT_ENCODINGS, "cp1250", "cp1251", "cp1254", "cp932", "gb18030")


def _get_file_mode(path: StrPath) -> int:
    """Return the `st_mode` of `path`, or 0 if it is absent.

    `Path.exists`, `is_file` and `is_dir` report a path as absent when permission to reach it is denied.
    """
    try:
        return Path(path).stat().st_mode
    except (FileNotFoundError, NotADirectoryError):
        return 0
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot access {path}: {getattr(error, 'strerror', None) or error}.") from error


def is_present(path: StrPath) -> bool:
    """Return whether `path` exists. Raise `InputError` if that cannot be determined."""
    return _get_file_mode(path) != 0


def is_file(path: StrPath) -> bool:
    """Return whether `path` is a regular file. Raise `InputError` if that cannot be determined."""
    return stat.S_ISREG(_get_file_mode(path))


def is_directory(path: StrPath) -> bool:
    """Return whether `path` is a directory. Raise `InputError` if that cannot be determined."""
    return stat.S_ISDIR(_get_file_mode(path))


def walk_directory(directory: StrPath) -> Iterator[tuple[Path, list[str], list[str]]]:
    """Iterate as `Path.walk` does, but raise `InputError` for a subdirectory that cannot be listed."""

    def raise_error(error: OSError) -> None:
        raise InputError(f"Cannot list {error.filename}: {error.strerror}.") from error

    return Path(directory).walk(on_error=raise_error)


def read_bytes(path: StrPath, *, limit: int) -> bytes:
    """Read `path`, decompressing it if its suffix is .gz. Raise `InputError` past `limit` bytes."""
    import gzip
    import zlib

    path, content = Path(path), io.BytesIO()
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
            size = path.stat().st_size
            # In chunks, because `read(limit)` reserves that much memory for the smallest file.
            while max(size, content.tell()) <= limit and (chunk := stream.read(2**20)):
                content.write(chunk)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error
    if max(size, content.tell()) > limit:
        raise InputError(f"{path} is larger than the limit of {limit / 2**20:,.0f} MB.")
    return content.getvalue()


def read_text(path: StrPath, *, limit: int, encoding: str | None = None) -> str:
    """Read up to `limit` bytes of `path` as text in `encoding`, by default one of `DOCUMENT_ENCODINGS`."""
    return decode_text(read_bytes(path, limit=limit), path, encoding or DOCUMENT_ENCODINGS)[0]


def decode_text(content: bytes, source: object, encoding: Encoding) -> tuple[str, str]:
    """Return `content` as text, and its encoding. A detected encoding other than UTF-8 is logged.

    Args:
        content: The bytes of a text file.
        source: That file, for messages.
        encoding: Its encoding, or the candidates.
    """
    name = encoding if isinstance(encoding, str) else _detect_encoding(content, encoding)
    try:
        text = content.decode(name)
    except LookupError as error:
        raise InputError(f"--encoding: there is no text encoding called '{encoding}'.") from error
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise OptionError(
            f"{source}, line {line} is not text in {name}. Save all of it as UTF-8", "give --encoding NAME"
        ) from error
    if "\0" in text:
        raise OptionError(f"{source} is not text in {name}. Save it as UTF-8", "give --encoding NAME")
    if name != encoding and not name.startswith(("ascii", "utf-8")):
        log_notice(f"Reading {source} in the encoding {name}. If letters look wrong, save it as UTF-8.")
    return text.removeprefix("\N{BYTE ORDER MARK}"), name


def _detect_encoding(content: bytes, candidates: tuple[str, ...]) -> str:
    # Importing the detector takes longer than reading most tables. UTF-16 without a BOM has NUL bytes.
    if content.isascii() and b"\0" not in content:
        return "ascii"
    import chardet

    result = chardet.detect(
        content, include_encodings=candidates, max_bytes=len(content) + 1, compat_names=False
    )
    return result["encoding"] or "utf-8"


class _Reservations(threading.local):
    """By output path: the version of the file that this thread has checked and may replace."""

    def __init__(self) -> None:
        self.versions: dict[Path, tuple[int, int] | None] = {}


_reservations = _Reservations()


def _get_file_version(path: Path) -> tuple[int, int] | None:
    return ((status := path.stat()).st_ino, status.st_mtime_ns) if is_present(path) else None


def reserve_output(path: StrPath) -> None:
    """Make this thread's next write of `path` fail if anything else has written it since this call."""
    _reservations.versions[Path(path).absolute()] = _get_file_version(Path(path))


def check_output(
    path: StrPath | None, *, force: bool, signature: bytes, inputs: Iterable[StrPath | None] = ()
) -> None:
    """Raise `InputError` if writing `path` would overwrite one of `inputs` or another existing file.

    `force` allows replacing a file of the kind about to be written: one with `signature` in its first 4 KiB.
    The output is reserved, since the check may precede the write by minutes.
    """
    if path is None:
        return
    reserve_output(path := Path(path))
    if not is_present(path):
        return
    if not is_file(path):
        raise InputError(f"{path} exists and is not a file. Choose another name for the output.")
    if any(source and is_present(source) and path.samefile(source) for source in inputs):
        raise InputError(f"{path} is an input of this command. Choose another name for the output.")
    with path.open("rb") as stream:
        start = stream.read(4096)
    if start and signature not in start:
        raise InputError(f"{path} exists and was not written by this command. Choose another name.")
    if not force:
        raise InputError(f"{path} exists. Choose another name, or replace it with --force.")


@contextlib.contextmanager
def write_atomically(path: StrPath, *, private: bool = False) -> Iterator[Path]:
    """Yield an empty temporary file that replaces `path` once the block has succeeded.

    `private` makes it readable by its owner alone.
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        temporary.touch(mode=0o600 if private else 0o666, exist_ok=False)
        yield temporary
        with temporary.open("rb+") as stream:
            os.fsync(stream.fileno())
        _commit_file(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def _commit_file(temporary: Path, path: Path) -> None:
    """Move `temporary` to `path`, unless `path` has changed since `reserve_output`."""
    if path.absolute() in _reservations.versions:
        expected_version = _reservations.versions.pop(path.absolute())
        # Unlike a rename, a link fails if the file has appeared. Not every file system has links.
        with contextlib.suppress(OSError):
            if expected_version is None:
                path.hardlink_to(temporary)
                return
        if _get_file_version(path) != expected_version:
            raise InputError(
                f"Another command wrote {path} in the meantime, so this one did not. Choose another name."
            )
    temporary.replace(path)


def write_file(path: StrPath, content: str | bytes, *, private: bool = False) -> None:
    """Write `content` to `path` atomically, text as UTF-8; with mode 0600 if `private`."""
    with write_atomically(path, private=private) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)
