"""Cases to explain: one from a JSON file or a mapping, or many from a table."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np

from gdm.data.columns import (
    DEFAULT_READING,
    ID_HEADERS,
    Reading,
    find_feature_column,
    find_id_column,
    find_paper_feature,
    read_column,
    read_outcomes,
)
from gdm.data.features import PAPER_FEATURES, Feature, FloatArray, HasFeatures, IndexArray
from gdm.data.groups import group_copies
from gdm.data.parsing import quote_text
from gdm.data.patients import find_value_rows, read_patient_ids
from studystats.common.documents import read_json
from studystats.common.errors import InputError, format_count, format_type, suggest_name
from studystats.common.html.display import DisplayableResult, Frame, build_frame
from studystats.common.normalization import normalize_name
from studystats.common.progress import SILENT, Progress
from studystats.common.tables import Table, TableSource, is_frame, is_path

MAX_CASES = 1_000_000
MAX_KEYS = 64
MISSING_PROBLEM, PROBLEM_SEPARATOR = "is missing", " | "
_METADATA_KEYS = frozenset(map(normalize_name, (*ID_HEADERS, "gdm", "simulated")))


@dataclass(frozen=True, repr=False)
class Cases(DisplayableResult):
    """Inputs to a model.

    Attributes:
        values: [cases, features], with NaN for a missing or invalid value.
        problems: Each row's parse errors, joined by " | "; empty for a valid row.
        ids: Each row's patient id.
        outcomes: 1 for GDM, 0 for none and NaN if unknown; None unless an outcome column was requested.
        lines: Each row's number in its file.
        single: Whether the input was one case, as opposed to a table or list.
        index: Each row's label in the DataFrame that it came from, if any.
        name: The name of the file that it came from, without its directory.
        exclusions: The number of that table's rows that were left out, by reason and in order.
        feature_names: The name of each column of `values`, if they were read from a table.
    """

    values: FloatArray
    problems: Sequence[str]
    ids: Sequence[str] | None = None
    outcomes: FloatArray | None = None
    lines: Sequence[int] | None = None
    single: bool = False
    index: Any = None
    name: str = ""
    exclusions: Mapping[str, int] = dataclasses.field(default_factory=dict)
    feature_names: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.values)

    def to_frame(self) -> Frame:
        """Return each case's values, its `problem` and any `outcome`, with the input's index."""
        names = self.feature_names or range(self.values.shape[1])
        columns = {**dict(zip(names, self.values.T, strict=True)), "problem": self.problems}
        return self.build_frame(columns | ({} if self.outcomes is None else {"outcome": self.outcomes}))

    def build_frame(self, columns: Mapping[Any, object]) -> Frame:
        """Return `columns`, which have a value for each case, with the input's index or else its ids."""
        return build_frame(columns, self.ids if self.index is None else self.index)

    def _format_headline(self) -> str:
        return f"{format_count(len(self), 'case')}, {sum(map(bool, self.problems)):,} incomplete or invalid"

    def group_copies(self) -> IndexArray:
        """Return an index from 0 for each row, which rows that repeat its values and outcome share."""
        return group_copies(self.values.T, np.zeros(len(self)) if self.outcomes is None else self.outcomes)

    def get_line(self, row: int) -> int:
        """Return the number, from 1, that the row with index `row` has in its file."""
        return row + 1 if self.lines is None else self.lines[row]

    def get_name(self, row: int) -> str:
        """Return the id of the row with index `row`, or "row N" if it has none."""
        return (self.ids[row] if self.ids else "") or f"row {self.get_line(row)}"


def read_cases(
    path: TableSource,
    model: HasFeatures,
    *,
    outcome: str | None = None,
    id_column: str | None = None,
    reading: Reading = DEFAULT_READING,
    progress: Progress = SILENT,
) -> Cases:
    """Read cases from a file or a DataFrame.

    Args:
        path: A table, a DataFrame, or a JSON file with one case or a list of them.
        model: The `Model` whose features to read.
        outcome: The column or key of known outcomes, if they are needed.
        id_column: A table's column of patient ids; by default, one with a conventional name. With
            `outcome`, it is found and validated as by `read_cohort`.
        reading: The options for parsing the file.
        progress: Receives the keys of a JSON file that `model` does not use.

    Raises:
        InputError: A feature is absent, or a single case is invalid. In a table or list, an invalid
            value is recorded in `Cases.problems` instead.
    """
    if not hasattr(model, "features"):
        raise InputError(f"model must be a gdm.Model, such as load_model gives, not {format_type(model)}.")
    if is_path(path) and ".json" in map(str.lower, Path(path).suffixes):
        document = read_json(path, encoding=reading.encoding)
        return parse_cases(
            document, model, outcome=outcome, reading=reading, source=str(path), progress=progress
        )
    table = reading.open_table(
        path, [*(feature.name for feature in model.features), outcome or "gdm"], progress
    )
    _check_count(table.source, len(table))
    return _parse_table(table, model, outcome, id_column, reading, progress)


def parse_cases(
    cases: Mapping[str, object] | Sequence[Mapping[str, object]],
    model: HasFeatures,
    *,
    outcome: str | None = None,
    reading: Reading = DEFAULT_READING,
    source: str = "The case",
    progress: Progress = SILENT,
) -> Cases:
    """Parse cases from mappings, with the errors of `read_cases`.

    Args:
        cases: One mapping from feature name to value, or a list of them. A DataFrame goes to `read_cases`.
        model: The `Model` whose features to read.
        outcome: The key of known outcomes, if they are needed.
        reading: The options for parsing the values.
        source: The name of `cases` in error messages.
        progress: Receives the keys that `model` does not use.
    """
    if is_frame(cases):
        return read_cases(
            cast(TableSource, cases), model, outcome=outcome, reading=reading, progress=progress
        )
    records = [cases] if isinstance(cases, Mapping) else cases
    if not isinstance(records, list | tuple) or not all(isinstance(record, Mapping) for record in records):
        raise InputError(f'{source} must be one case, such as {{"age": 34, ...}}, or a list of cases.')
    _check_count(source, len(records))
    keys = list(dict.fromkeys(key for record in records for key in record))
    if len(keys) > MAX_KEYS:
        raise InputError(f"{source} has {len(keys):,} keys; the limit is {MAX_KEYS}.")
    cells = tuple([_to_cell(record.get(key)) for record in records] for key in keys)
    table = Table(
        source, tuple(" ".join(str(key).split()) for key in keys), cells, range(1, len(records) + 1)
    )
    _check_keys(table, model.features, outcome, reading, progress)
    parsed = _parse_table(
        reading.select_eligible_rows(table, progress), model, outcome, None, reading, progress
    )
    if not isinstance(cases, Mapping):
        return parsed
    if parsed.problems[0]:
        raise InputError(f"{source} cannot be used.", parsed.problems[0].split(PROBLEM_SEPARATOR))
    return dataclasses.replace(parsed, single=True)


def _check_count(source: str, case_count: int) -> None:
    if not 0 < case_count <= MAX_CASES:
        raise InputError(f"{source} has {case_count:,} cases; give 1 to {MAX_CASES:,}.")


def _to_cell(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list | dict):
        return "[...]" if isinstance(value, list) else "{...}"
    return "" if value is None else str(value).strip()


def _check_keys(
    table: Table, features: Sequence[Feature], outcome: str | None, reading: Reading, progress: Progress
) -> None:
    headers = {feature.name: find_feature_column(table, feature, reading) for feature in features}
    extra_keys = [key for key in table.columns if key not in headers.values() and key != outcome]
    unused_keys = [key for key in extra_keys if find_paper_feature(key)]
    problems = [
        f"the key {quote_text(key)} is not known.{suggest_name(key, headers)}"
        for key in extra_keys
        if key not in unused_keys and normalize_name(key) not in _METADATA_KEYS
    ]
    problems += [f"{name} is missing" for name, header in headers.items() if header is None]
    if problems:
        raise InputError(f"{table.source} must give {', '.join(headers)}.", problems)
    if unused_keys:
        progress.log_message(f"This model does not use {', '.join(unused_keys)}.")


def _parse_table(
    table: Table,
    model: HasFeatures,
    outcome: str | None,
    id_column: str | None,
    reading: Reading,
    progress: Progress,
) -> Cases:
    reading.check_names(
        table, dict.fromkeys([*(feature.name for feature in model.features), *PAPER_FEATURES])
    )
    headers = [find_feature_column(table, feature, reading) or "" for feature in model.features]
    if not all(headers):
        raise InputError(
            f"{table.source} lacks a feature of this model. Add it, or map it with --column FEATURE=NAME. "
            "gdm-explain --example --model MODEL prints a case to copy.",
            (
                f"no column for {feature.name}.{suggest_name(feature.name, table.columns)}"
                for feature, header in zip(model.features, headers, strict=True)
                if not header
            ),
        )
    outcomes = read_outcomes(table, outcome, reading) if outcome else None
    ids: Sequence[str] | None
    if outcome:
        ids = read_patient_ids(table, id_column, table.require_columns(outcome, *headers), reading, progress)[
            1
        ]
    else:
        id_column = id_column or find_id_column(table)
        ids = table.get_cells(id_column) if id_column else None
    columns, problems = [], [""] * len(table)
    for feature, header in zip(model.features, headers, strict=True):
        column, errors = read_column(table, header, feature, reading)
        value_rows = np.arange(len(table))
        if outcomes is not None:
            value_rows = find_value_rows(table, header, column, errors, ~np.isnan(outcomes), ids, progress)
        columns.append(column[value_rows])
        for row in np.flatnonzero(np.isnan(columns[-1])).tolist():
            problem = f"{feature.name} {errors.get(int(value_rows[row]), MISSING_PROBLEM)}"
            problems[row] = f"{problems[row]}{PROBLEM_SEPARATOR}{problem}" if problems[row] else problem
    ids = ids if ids and any(ids) else None
    return Cases(
        np.column_stack(columns),
        problems,
        ids,
        outcomes,
        table.lines,
        index=table.select_index(),
        name=Path(table.source).name,
        exclusions=table.exclusions,
        feature_names=[feature.name for feature in model.features],
    )
