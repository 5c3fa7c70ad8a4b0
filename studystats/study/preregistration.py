"""A study's preregistration: its stored record, and what has changed since."""

import hashlib
import json
from pathlib import Path
from typing import Any, TypedDict

from studystats.common.files import is_file
from studystats.common.schema import convert_document
from studystats.study.cases import read_versioned_json
from studystats.study.design.fingerprint import compute_design_fingerprint, diff_fingerprints
from studystats.study.directory import Study
from studystats.study.spec_format import PREREGISTRATION_FILE

PREREGISTRATION_FORMAT = 1


class Preregistration(TypedDict):
    """The schema of preregistration.json.

    Attributes:
        record_hash: The SHA-256 of all other keys but `design_changes`.
        study_hash: The SHA-256 of `fingerprint`, which covers the design, the cases and their pictures.
        registered_at: The time in ISO 8601, UTC.
        participants: The planned number of participants in the analysis, if one was stated.
        enrolled: The number of participants who had enrolled by then.
        comparisons: The names of the planned comparisons.
        plan: The analysis plan, as the parsed TOML of a spec.
        design: The spec that the study's export had, likewise.
        design_changes: In an export's copy, how the study then differed from `fingerprint`.
    """

    format: int
    record_hash: str
    study_hash: str
    registered_at: str
    hypotheses: list[str]
    participants: int | None
    enrolled: int
    comparisons: list[str]
    plan: dict[str, Any]
    design: dict[str, Any]
    fingerprint: dict[str, Any]
    design_changes: list[str]


def hash_document(document: object) -> str:
    """Return the SHA-256 of the JSON values `document`, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()


def hash_record(record: Preregistration) -> str:
    """Return the `record_hash` that `record` must have."""
    return hash_document({**record, "record_hash": "", "design_changes": []})


def read_preregistration(path: Path) -> Preregistration | None:
    """Return the record in `path`, or None if there is no such file."""
    if not is_file(path):
        return None
    return convert_document(read_versioned_json(path, PREREGISTRATION_FORMAT), Preregistration, path)


def read_study_preregistration(study: Study) -> Preregistration | None:
    """Return the record of `study` with its current `design_changes`, or None if it has none."""
    if (record := read_preregistration(study.folder / PREREGISTRATION_FILE)) is None:
        return None
    registered, current = record["fingerprint"], dict(compute_design_fingerprint(study))
    # A case whose pictures were deleted after the study cannot be compared.
    unverifiable = {f"case {case.name}" for case in study.cases.values() if case.missing_files}
    current |= {name: registered[name] for name in unverifiable & registered.keys()}
    return {**record, "design_changes": list(diff_fingerprints(registered, current))}
