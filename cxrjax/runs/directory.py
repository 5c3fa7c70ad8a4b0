"""The run directory, which only one process, data set and set of settings may fill."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from cxrjax.runs import schema
from cxrjax.runs.schema import FORMAT_VERSION, MANIFEST_FILE, RunManifest
from studystats.common.documents import read_json, to_json, to_jsonable
from studystats.common.errors import InputError, check_format_version
from studystats.common.files import is_directory, is_file, is_present, write_file
from studystats.common.schema import convert_document

_LOCK_FILE = ".lock"
_RESULT_FILES = (
    schema.METRICS_FILE,
    schema.MODEL_FILE,
    schema.PROVENANCE_FILE,
    schema.FINGERPRINTS_FILE,
    schema.PREDICTIONS_FILE,
    schema.REPORT_FILE,
)


def read_document[Document](path: Path, document_type: type[Document]) -> Document:
    """Read the run's JSON file `path`, and validate it against `document_type`."""
    document = read_json(path, encoding="utf-8")
    check_format_version(
        path, document.get("format_version") if isinstance(document, dict) else None, FORMAT_VERSION
    )
    return convert_document(document, document_type, path)


def write_document(path: Path, document: object, *, indent: int | None = 2, private: bool = False) -> None:
    """Write the schema `document` to `path` as JSON, with the format version; 0600 if `private`."""
    text = to_json({"format_version": FORMAT_VERSION, **to_jsonable(document)}, indent=indent)
    write_file(path, text + "\n", private=private)


def check_run_directory(run_directory: Path) -> None:
    """Raise `InputError` unless `run_directory` is absent, has only hidden files, or has a run manifest."""
    if is_file(run_directory / MANIFEST_FILE):
        is_usable = schema.RUN_KIND.encode() in (run_directory / MANIFEST_FILE).read_bytes()[:200]
    elif is_directory(run_directory):
        is_usable = all(path.name.startswith(".") for path in run_directory.iterdir())
    else:
        is_usable = not is_present(run_directory)
    if not is_usable:
        raise InputError(f"{run_directory} exists and is not a run. Choose another directory with --out.")


@contextlib.contextmanager
def lock_run_directory(run_directory: Path) -> Iterator[None]:
    """Create `run_directory` with mode 0700, since it names patients, and lock it against other processes."""
    import filelock

    run_directory.mkdir(parents=True, exist_ok=True)
    if not is_present(run_directory / MANIFEST_FILE):
        run_directory.chmod(0o700)
    try:
        lock = filelock.FileLock(run_directory / _LOCK_FILE).acquire(blocking=False)
    except filelock.Timeout as error:
        raise InputError(
            f"Another process is training {run_directory}. Wait for it, or choose another --out."
        ) from error
    with lock:
        for name in (MANIFEST_FILE, *_RESULT_FILES):
            for partial_file in run_directory.glob(f".{name}.*.partial"):
                partial_file.unlink()
        yield


def resolve_manifest(run_directory: Path, manifest: RunManifest, *, force: bool) -> RunManifest:
    """Return the manifest in `run_directory`, or start a new run with `manifest` if it has none or `force`.

    Raises:
        InputError: The stored manifest has another identity than `manifest`, and `force` is false.
    """
    if is_file(run_directory / MANIFEST_FILE) and not force:
        stored = read_document(run_directory / MANIFEST_FILE, RunManifest)
        if stored.identity != manifest.identity:
            old, new = to_jsonable(stored.identity), to_jsonable(manifest.identity)
            raise InputError(
                f"{run_directory} holds a run with other data or settings. "
                "Choose another --out, or replace it with --force.",
                (_describe_change(name, old[name], new[name]) for name in new if old[name] != new[name]),
            )
        return stored
    for name in _RESULT_FILES:
        (run_directory / name).unlink(missing_ok=True)
    delete_checkpoints(run_directory)
    write_document(run_directory / MANIFEST_FILE, manifest)
    return manifest


def delete_checkpoints(run_directory: Path) -> None:
    """Delete the checkpoints in `run_directory`, if it has any."""
    if is_present(run_directory / schema.CHECKPOINTS_DIRECTORY):
        shutil.rmtree(run_directory / schema.CHECKPOINTS_DIRECTORY)


def _describe_change(name: str, old_value: object, new_value: object) -> str:
    if name.endswith("_digest"):
        return f"the {name.removesuffix('_digest').replace('_', ' ')} changed"
    old_text, new_text = ("not given" if value is None else value for value in (old_value, new_value))
    return f"--{name.replace('_', '-')} was {old_text}, and is now {new_text}"
