"""JSON and TOML: reading users' documents, and writing strict JSON."""

import dataclasses
import json
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from studystats.common.errors import InputError
from studystats.common.files import StrPath, read_text

MAX_DOCUMENT_BYTES = 64 * 2**20
MAX_NESTING_DEPTH = 100
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")


def read_json(path: StrPath, *, encoding: str | None = None) -> Any:
    """Read the JSON file `path`, whose text is in `encoding` if one is given."""
    return parse_json(read_text(path, limit=MAX_DOCUMENT_BYTES, encoding=encoding), path)


def parse_json(text: str, source: object) -> Any:
    """Parse `text`, naming `source` in errors. A repeated key is an error, since it is ambiguous."""

    def build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members: dict[str, Any] = {}
        for key, value in pairs:
            if key in members:
                raise ValueError(f"the key '{key}' is given twice")
            members[key] = value
        return members

    return _parse_document(
        text, source, "JSON", lambda text: json.loads(text, object_pairs_hook=build_object)
    )


def read_toml(path: StrPath, *, encoding: str | None = None) -> dict[str, Any]:
    """Read the TOML 1.1 file `path` in `encoding`. Control characters but tabs and line ends are errors."""
    import tomli

    text = read_text(path, limit=MAX_DOCUMENT_BYTES, encoding=encoding)
    document = _parse_document(text, path, "TOML", tomli.loads)
    for level in _iter_levels(document):
        for value in level:
            if isinstance(value, str) and _CONTROL_CHARACTER.search(value):
                raise InputError(
                    f"{path}: {value[:80]!r} contains a control character, since a backslash in double "
                    "quotes starts an escape. Use single quotes, or double the backslash."
                )
    return document


def _iter_levels(document: Any) -> Iterator[list[Any]]:
    """Yield the keys and values at each nesting depth of `document`, starting with the document itself."""
    level = [document]
    while level:
        yield level
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in ([*parent, *parent.values()] if isinstance(parent, dict) else parent)
        ]


def _parse_document(text: str, source: object, language: str, parse: Callable[[str], Any]) -> Any:
    too_deep = InputError(f"{source} is nested too deeply: the limit is {MAX_NESTING_DEPTH} levels.")
    try:
        document = parse(text)
    except RecursionError as error:
        raise too_deep from error
    except ValueError as error:
        raise InputError(
            f"{source} is not valid {language}: {error}.", _quote_error_context(text, str(error))
        ) from error
    if any(depth > MAX_NESTING_DEPTH for depth, _ in enumerate(_iter_levels(document))):
        raise too_deep
    return document


def _quote_error_context(text: str, message: str) -> list[str]:
    """Quote `text` at the position in `message`, since curly quotes and no-break spaces are hard to see."""
    if not text.strip():
        return ["the file is empty"]
    if not (position := re.search(r"line (\d+),? column (\d+)( \(char \d+)?\)$", message)):
        return []
    line, column = int(position[1]), int(position[2])
    context = text.split("\n", line)[line - 1][max(0, column - 40) : column + 40].strip("\r")
    return [f"line {line} has {context!r}" + " (use straight quotes)" * bool(re.search("[“”‘’]", context))]


def to_jsonable(value: Any) -> Any:
    """Convert the dataclasses, arrays and paths in `value` to JSON types, and NaN and infinity to None."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Mapping):
        return {str(key): to_jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_jsonable(item) for item in value]
    if dataclasses.is_dataclass(value):
        # A field opts out with metadata={"json": False}.
        names = (field.name for field in dataclasses.fields(value) if field.metadata.get("json", True))
        return {name: to_jsonable(getattr(value, name)) for name in names}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return to_jsonable(value.tolist())


def to_json(value: Any, *, indent: int | None = 2) -> str:
    """Serialize anything that `to_jsonable` takes as strict JSON, on one line if `indent` is None."""
    return json.dumps(to_jsonable(value), indent=indent, allow_nan=False)
