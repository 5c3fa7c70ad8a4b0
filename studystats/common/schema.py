"""Validation of the documents that commands store, against their declared schemas."""

from typing import Any

from studystats.common.errors import InputError


def convert_document[Schema](document: Any, schema: type[Schema], source: object) -> Schema:
    """Return the parsed JSON `document` as an instance of `schema`.

    Args:
        document: The parsed JSON. Keys that `schema` does not declare are ignored.
        schema: A `msgspec.Struct`, a dataclass or a `TypedDict` whose field names are the stored keys.
        source: The file that `document` came from, for the error message.

    Raises:
        InputError: A key is missing, or a value has the wrong type.
    """
    # Imported here, since training writes documents on GPU images that lack msgspec.
    import msgspec

    try:
        return msgspec.convert(document, schema)
    except msgspec.ValidationError as error:
        raise InputError(f"{source} is damaged: {error}. Restore it from a copy.") from error
