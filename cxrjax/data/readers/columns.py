"""The schemas of label-table columns: findings, patients, diagnoses, splits and subgroup attributes.

A label is 1, 0 or -1, or yes/no, true/false, present/absent or positive/negative. An age is `57`, `057Y` or
`50 - 60`. The split `validation` may be written `val`, `valid` or `validate`. An undeclared missing-value
code is an error in a finding or the diagnosis, and is unknown in `age`, `sex` and `view`.
"""

import collections
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cxrjax.data.dataset import DATA_VERSION, IGNORED, NO_DIAGNOSIS
from cxrjax.data.labels import BLANK, UNCERTAIN, Merge
from studystats.common.normalization import normalize_id, normalize_label, parse_number
from studystats.common.tables import (
    Column,
    ColumnSchema,
    HiddenRows,
    Table,
    get_missing_codes,
    validate_column,
)

# The columns that are never findings.
ROLES = ("image", "patient", "diagnosis", "split", "age", "sex", "view", "simulated")
MAX_AGE = 120
SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "validate", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_UNCERTAIN_LABELS = dict.fromkeys(map(normalize_label, ("uncertain", "-1", "-1.000", "-1,000")), UNCERTAIN)
_VERSION_1_EMPTY_CELLS = ("", "na", "n/a", "#n/a", "nan", "null")
_CATEGORIES = {"male": "M", "female": "F", "unknown": "", "": ""}
_UNITS_PER_YEAR = {"y": 1, "m": 12, "w": 52.18, "d": 365.25}


@dataclass(frozen=True)
class ReadOptions:
    """The arguments of `load_dataset` that its readers take."""

    findings: Sequence[str] | None = None
    encoding: str | None = None
    sheet: str | None = None
    hidden_rows: HiddenRows | None = None
    missing: Sequence[str] = ()
    version: int = DATA_VERSION
    columns: Mapping[str, str] = field(default_factory=dict)
    image_directory: Path | None = None
    image_is_patient: bool = False
    merge: Merge | None = None

    def get_image_root(self, table: Table) -> Path:
        """Return the directory to which the image paths in `table` are relative."""
        return (self.image_directory or Path(table.source).parent).absolute()


def validate_labels(table: Table, name: str, options: ReadOptions) -> Column:
    """Validate the column `name` of `table` as 1, 0 or `UNCERTAIN`."""
    missing = get_missing_codes(options.missing, name)
    schema = ColumnSchema(name, "yes_no", labels=_UNCERTAIN_LABELS, missing=missing)
    return validate_column(table.get_cells(name), schema, table)


def read_findings(
    table: Table, names: Sequence[str], options: ReadOptions
) -> tuple[NDArray[np.int8], list[str]]:
    """Return the columns `names` of `table` as labels [rows, findings], and a message per invalid value."""
    findings, problems = np.zeros((len(table), len(names)), np.int8), []
    for index, name in enumerate(names):
        column = validate_labels(table, name, options)
        findings[:, index] = np.nan_to_num(column.values, nan=BLANK)
        if column.errors:
            findings[np.isin(table.get_cells(name), list(column.errors)), index] = IGNORED
        cause = "is not a label: use 1, 0 or -1 (uncertain), or declare it as a blank with --missing"
        problems += describe_errors(table, name, dict.fromkeys(column.errors, cause))
    return findings, problems


def describe_errors(table: Table, name: str, errors: Mapping[str, str]) -> list[str]:
    """Return `Table.format_errors` for the column `name`, with the source of `table`."""
    messages = table.format_errors(name, errors)
    return [f"{table.source}, {message}".replace(": '' ", ": an empty cell ") for message in messages]


def read_patients(table: Table, name: str, options: ReadOptions) -> tuple[NDArray[np.str_], list[str]]:
    """Return the ids in the column `name`, in one spelling each ("p7" is "P7"), and a message per error."""
    # A code for every column does not apply: 999 is an id like any other.
    missing = get_missing_codes([entry for entry in options.missing if "=" in entry], name, "patient")
    cells, spellings = table.get_cells(name), dict[str, str]()
    column = validate_column(cells, ColumnSchema(name, "id", missing=missing), table)
    empty_cells = (cells[row] for row in np.flatnonzero(np.isnan(column.values)).tolist())
    errors = dict.fromkeys(empty_cells, "is not allowed: give the patient's id")
    for cell, cause in column.errors.items():
        errors[cell] = cause + ", or give --missing patient= if they are two people" * ("zeros" in cause)
    keyed = zip(map(normalize_id, cells), cells, strict=True)
    patients = np.array([key if key.isdigit() else spellings.setdefault(key, cell) for key, cell in keyed])
    return patients, describe_errors(table, name, errors if options.version > 1 else {})


def read_diagnoses(
    table: Table, options: ReadOptions
) -> tuple[tuple[str, ...], NDArray[np.int64], list[str]]:
    """Return the sorted class names, each in its most frequent spelling, each row's class, and the errors."""
    cells, problems = get_optional_column(table, "diagnosis"), []
    if options.version == 1:
        cells = ["" if cell.casefold() in _VERSION_1_EMPTY_CELLS else cell for cell in cells]
    else:
        column = _validate_categories(cells, "diagnosis", options)
        problems = describe_errors(table, "diagnosis", column.errors)
        cells = [
            "" if is_empty else cell for cell, is_empty in zip(cells, np.isnan(column.values), strict=True)
        ]
    counts = collections.Counter(filter(None, cells))
    spellings: dict[str, str] = {}
    for cell, _ in counts.most_common():
        spellings.setdefault(normalize_label(cell), cell)
    indices = {key: index for index, key in enumerate(sorted(spellings))}
    classes = {cell: indices[normalize_label(cell)] for cell in counts}
    diagnoses = np.array([classes.get(cell, NO_DIAGNOSIS) for cell in cells], np.int64)
    return tuple(spellings[key] for key in indices), diagnoses, problems


def read_split(table: Table) -> tuple[NDArray[np.str_], list[str]]:
    """Return the `split` column of `table` as train, validation or test, and a message per other value."""
    (name,), cells = table.require_columns("split"), table.get_cells("split")
    invalid = (cell for cell in set(cells) if cell.casefold() not in SPLITS)
    errors = dict.fromkeys(invalid, "is not a split: use train, validation or test")
    return np.array([SPLITS.get(cell.casefold(), "") for cell in cells]), describe_errors(table, name, errors)


def is_simulated(table: Table, options: ReadOptions) -> bool:
    """Return whether `table` has a `simulated` column whose filled cells all say yes."""
    if not table.find_column("simulated"):
        return False
    values = validate_labels(table, "simulated", options).values
    return set(values[~np.isnan(values)].tolist()) == {1}


def get_optional_column(table: Table, name: str) -> Sequence[str]:
    """Return the cells of the column `name` of `table`; if it has no such column, empty strings."""
    return table.get_cells(name) if table.find_column(name) else [""] * len(table)


def parse_attributes(columns: Mapping[str, Sequence[str]], options: ReadOptions) -> dict[str, np.ndarray]:
    """Parse those of `columns` (`age`, `sex`, `view`) that are not empty.

    They only define subgroups, so an invalid cell or an undeclared code is missing (NaN or ""), not an error.
    """
    attributes = {}
    for name, cells in columns.items():
        if any(cells):
            is_valid = ~np.isnan(_validate_categories(cells, name, options).values)
            cells = np.where(is_valid, cells, "").tolist()
            parse_cell = _parse_age if name == "age" else _parse_category
            values = {cell: parse_cell(cell) for cell in set(cells)}
            attributes[name] = np.array([values[cell] for cell in cells])
    return attributes


def _validate_categories(cells: Sequence[str], name: str, options: ReadOptions) -> Column:
    missing = get_missing_codes(options.missing, name)
    # `MAX_AGE` excludes the codes of an age, and 99 is a valid one.
    return validate_column(cells, ColumnSchema(name, "category", missing=missing, detect_codes=name != "age"))


def _parse_category(cell: str) -> str:
    key = normalize_label(cell)
    return _CATEGORIES.get(key, key.upper() if parse_number(cell) is None else cell)


def _parse_age(cell: str) -> float:
    """Return years from "57", from DICOM's "057Y" or "018M", or from the midpoint of "50 - 60"."""
    years = parse_number(cell)
    if match := re.fullmatch(r"(\d{1,3}) ?([ymwd])[a-z]*", cell.casefold()):
        years = int(match[1]) / _UNITS_PER_YEAR[match[2]]
    elif match := re.fullmatch(r"(\d{1,3}) ?- ?(\d{1,3})", cell):
        years = (int(match[1]) + int(match[2])) / 2
    return years if years is not None and 0 <= years <= MAX_AGE else np.nan
