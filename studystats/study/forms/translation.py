"""texts.toml: a study's own wording of the catalogue of participant texts."""

import string
from collections.abc import Iterator, Mapping
from pathlib import Path

from markupsafe import Markup, escape

from studystats.common.documents import read_toml
from studystats.common.errors import InputError, suggest_name
from studystats.study.forms.texts import TEXTS

TEXTS_FILE = "texts.toml"
_HEADING = "# The texts that participants read, other than those in study.toml and cases.csv."


def format_catalogue() -> str:
    """Return the content of a texts.toml that has every text in English."""
    import tomli_w

    advice = "# Translate the values, and keep the {placeholders}. A key that you delete stays in English."
    return f"{_HEADING}\n{advice}\n{tomli_w.dumps({key: str(text) for key, text in TEXTS.items()})}"


def read_translation(path: Path) -> dict[str, str]:
    """Return the texts in `path` that differ from the catalogue's, or raise `InputError` with all errors."""
    texts, errors = {}, []
    for key, text in _flatten_keys(read_toml(path)):
        if key not in TEXTS:
            errors.append(f"'{key}' is not the key of a text.{suggest_name(key, TEXTS)}")
        elif not isinstance(text, str) or not text.strip():
            errors.append(f"'{key}' must be text in quotes, and not empty")
        elif (expected := _list_placeholders(TEXTS[key])) != _list_placeholders(text):
            errors.append(f"'{key}' must have these placeholders and no other braces: {expected or 'none'}")
        elif text != TEXTS[key]:
            texts[key] = _restore_emphasis(text) if isinstance(TEXTS[key], Markup) else text
    if errors:
        raise InputError(f"{path} cannot be used:", errors)
    return texts


def _flatten_keys(table: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    """Yield the values in `table` by dotted key, since TOML nests a dotted key that has no quotes."""
    for key, value in table.items():
        yield from (
            _flatten_keys(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]
        )


def _list_placeholders(text: str) -> str | None:
    """Return the distinct placeholders of the format string `text`, or None if its braces do not match."""
    try:
        fields = {
            f"{{{name}{f'!{conversion}' if conversion else ''}{f':{spec}' if spec else ''}}}"
            for _, name, spec, conversion in string.Formatter().parse(text)
            if name is not None
        }
    except ValueError:
        return None
    return ", ".join(sorted(fields))


def _restore_emphasis(text: str) -> Markup:
    """Escape `text`, except for its <strong> tags."""
    return Markup(
        str(escape(text)).replace("&lt;strong&gt;", "<strong>").replace("&lt;/strong&gt;", "</strong>")
    )
