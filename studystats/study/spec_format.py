"""The conventions that a study's export shares with the reader of response tables."""

import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from studystats.common.documents import MAX_DOCUMENT_BYTES, read_toml
from studystats.common.errors import InputError
from studystats.common.files import is_file, read_text
from studystats.common.normalization import normalize_name

SPEC_FORMAT = 1
DESIGN_SIGNATURE = "# The design of the study, written by study-run export for study-stats."
# The first line of the manifest of `study-stats --export`.
REPORT_MANIFEST_HEADING = "Written by study-stats:"
PLAN_FILE = "responses.toml"
PREREGISTRATION_FILE, PREREGISTRATION_DOCUMENT = "preregistration.json", "preregistration.md"
# Between the names in the export's column `reverse_scored`.
LIST_SEPARATOR = "; "
# The flags in an export whose rows the analysis excludes by default.
EXCLUSION_COLUMNS = SCREENED_COLUMN, ATTENTION_COLUMN, PRACTICE_COLUMN = (
    "screened_out",
    "attention_failed",
    "practice",
)
_MARKER = "# You may add a plan of analysis. Later exports of design {} leave this file alone."
_NOTE_KEY = "researcher_note"
_NOTE_LINE = re.compile(rf"(?m)^{_NOTE_KEY} *=.*\n?")


def format_design(design: Mapping[str, Any]) -> str:
    """Return the spec file of `design`, which is parsed TOML."""
    import tomli_w

    heading = f"{DESIGN_SIGNATURE}\n{_MARKER.format(_hash_design(design))}\n"
    return refresh_note(heading + tomli_w.dumps(_remove_note(design)), design)


def refresh_note(text: str, design: Mapping[str, Any]) -> str:
    """Return the spec file `text` with the researcher's note of `design`, unless it has the user's own."""
    import tomli_w

    if _has_own_note(text):
        return text
    text, marker = _NOTE_LINE.sub("", text), _MARKER.format(r"\w+") + r"\r?\n"
    if not (note := design.get(_NOTE_KEY)):
        return text
    line = _add_checksum(tomli_w.dumps({_NOTE_KEY: note}).rstrip())
    return re.sub(marker, lambda match: f"{match[0]}{line}\n", text, count=1)


def _add_checksum(assignment: str) -> str:
    return (
        f"{assignment}  # Follows study.toml until it is edited here ({zlib.crc32(assignment.encode()):08x})."
    )


def _has_own_note(text: str) -> bool:
    """Return whether the spec file `text` has a note that the user wrote or edited."""
    lines = map(str.rstrip, _NOTE_LINE.findall(text))
    return any(line != _add_checksum(line.rpartition("  # ")[0]) for line in lines)


def _remove_note(document: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in document.items() if key != _NOTE_KEY}


def read_plan(path: Path, design: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parsed TOML of `read_plan_text`, without an exported note, which may be out of date."""
    if not (text := read_plan_text(path, design)):
        return {}
    document = read_toml(path)
    return document if _has_own_note(text) else _remove_note(document)


def read_plan_text(path: Path, design: Mapping[str, Any]) -> str | None:
    """Return the text of the spec file `path`, or None if it is absent or is an unedited export.

    Raises:
        InputError: It was exported for another design than `design`, and has been edited.
    """
    text = read_text(path, limit=MAX_DOCUMENT_BYTES) if is_file(path) else ""
    if not text or refresh_note(text.replace("\r\n", "\n"), design) == format_design(design):
        return None
    marker = re.search(_MARKER.format(r"(\w+)"), text)
    if not marker or marker[1] == _hash_design(design):
        return text
    if text.replace("\r\n", "\n") == format_design(read_toml(path)):
        return None
    raise InputError(
        f"{path} holds an analysis plan for another design than this study's. Rename it, export again, and "
        "copy the plan into the new file."
    )


def _hash_design(design: Mapping[str, Any]) -> str:
    import hashlib

    import tomli_w

    return hashlib.sha256(tomli_w.dumps({**_remove_note(design), "title": ""}).encode()).hexdigest()[:12]


def get_preregistration_path(table_path: Path) -> Path:
    """Return the path of the copy of the preregistration that accompanies the export `table_path`."""
    return table_path.with_name(f"{table_path.stem}-{PREREGISTRATION_FILE}")


def is_comment(trait: str) -> bool:
    """Return whether the column `about:<trait>` holds a closing comment, and not a participant's trait."""
    return normalize_name(trait) in ("comment", "comments")
