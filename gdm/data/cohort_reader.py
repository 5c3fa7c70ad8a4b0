"""Reading a cohort from a table: selecting the feature columns, and inferring each feature's kind."""

import dataclasses
import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from gdm.data.cohort import MAX_COHORT_ROWS, Cohort
from gdm.data.columns import (
    DEFAULT_READING,
    Reading,
    find_feature_column,
    find_paper_feature,
    find_source_unit,
    get_feature_option,
    read_column,
    read_outcomes,
)
from gdm.data.features import PAPER_FEATURES, WEEKS, BoolArray, Feature, FloatArray, IndexArray
from gdm.data.groups import encode_keys, group_copies
from gdm.data.parsing import quote_text
from gdm.data.patients import find_value_rows, read_patient_ids
from studystats.common.errors import InputError, suggest_name
from studystats.common.normalization import MISSING_NUMBERS, normalize_name, parse_yes_no
from studystats.common.progress import SILENT, Progress
from studystats.common.tables import ColumnSchema, Table, TableSource, validate_column

MAX_FEATURES = 50
MAX_LEVELS = 20
MIN_SIMULATED_FRACTION = 0.8
# GDM is diagnosed by about 28 weeks, so a later gestational age was recorded after the outcome.
MAX_MEDIAN_WEEKS = 30
_INVALID_VALUES = (
    "{} has values that cannot be used. Correct them, or say what they mean with --missing, --recode, --unit "
    "or --categorical."
)
_GESTATION = re.compile(r"gestation(al)? ?(age|week)|\bgestation\b|\bga\b")


def read_cohort(
    path: TableSource,
    *,
    outcome: str = "gdm",
    features: Sequence[str] | None = None,
    categorical: Sequence[str] = (),
    labels: Mapping[str, str] | None = None,
    units: Mapping[str, str] | None = None,
    id_column: str | None = None,
    reading: Reading = DEFAULT_READING,
    progress: Progress = SILENT,
) -> Cohort:
    """Read a cohort. Rows with no outcome, or with no feature value, are dropped.

    Args:
        path: A CSV file, workbook or DataFrame with a row for each pregnancy.
        outcome: The column that says whether the pregnancy had GDM.
        features: The features to read; by default, those of the published five that the table has.
        categorical: Those of `features` whose numbers are category codes, as those of a DataFrame's
            categorical columns are.
        labels: The label that every page shows for a feature, by name.
        units: The unit that every page shows for a numeric feature without one, by name.
        id_column: The column of patient ids; by default, the one that its header or cells show to be that.
        reading: The options for parsing the table.
        progress: Receives the selected features and the counts of dropped rows.

    Raises:
        InputError: A column is missing, or a cell is invalid or ambiguous.
    """
    table = reading.open_table(path, [outcome, *PAPER_FEATURES, *(features or ())], progress)
    if len(table) > MAX_COHORT_ROWS:
        raise InputError(
            f"{table.source} has {len(table):,} rows; the limit for a cohort is {MAX_COHORT_ROWS:,}."
        )
    outcomes = read_outcomes(table, outcome, reading)
    outcome = table.require_columns(outcome)[0]
    has_outcome = ~np.isnan(outcomes)
    if not has_outcome.any():
        raise InputError(f"{table.source} has no row with an outcome in '{outcome}'.")

    headers = (
        _find_default_features(table, reading)
        if features is None
        else _find_named_features(table, features, reading)
    )
    id_column, ids = read_patient_ids(table, id_column, [outcome, *headers.values()], reading, progress)
    _check_roles(headers, outcome, id_column)
    custom_keys = {normalize_name(feature.name) for feature in headers if feature.name not in PAPER_FEATURES}
    for name in categorical:
        if normalize_name(name) not in custom_keys:
            raise InputError(f"--categorical names '{name}', which is not one of your own --features.")
    columns = {
        feature
        if feature.name in PAPER_FEATURES
        else _infer_feature_kind(feature, table, header, reading, categorical): header
        for feature, header in headers.items()
    }
    values = _read_values(table, columns, reading, has_outcome, ids, progress)
    usable = _select_usable_features(
        values, has_outcome, columns, is_explicit=features is not None, progress=progress
    )
    is_kept = has_outcome & ~np.isnan(np.column_stack(list(usable.values()))).all(axis=1)

    names = (
        feature.name if columns[feature] == feature.name else f"{feature.name} (from '{columns[feature]}')"
        for feature in usable
    )
    progress.log_message(f"Features: {', '.join(names)}")
    exclusions = {
        "with no outcome": int((~has_outcome).sum()),
        "with no feature": int((has_outcome & ~is_kept).sum()),
    }
    for reason, count in exclusions.items():
        if count:
            progress.log_message(f"Left out {count:,} of {len(table):,} rows {reason}.")
    described = [
        dataclasses.replace(
            _infer_decimals(feature, column[is_kept]),
            source_unit=find_source_unit(table, columns[feature], feature, reading),
        )
        for feature, column in usable.items()
    ]
    return Cohort(
        _apply_labels(described, labels or {}, units or {}),
        np.column_stack(list(usable.values())),
        outcomes == 1,
        ids or [f"row {line}" for line in table.lines],
        outcome,
        simulated=_is_simulated(table),
        source_copies=_group_table_copies(table, outcome, outcomes),
        index=table.select_index(),
        name=Path(table.source).name,
        exclusions={**table.exclusions, **exclusions},
    ).select_rows(np.flatnonzero(is_kept))


def _apply_labels(
    features: Sequence[Feature], labels: Mapping[str, str], units: Mapping[str, str]
) -> tuple[Feature, ...]:
    """Return `features` with the user's `labels` and `units`. A unit that conversions rely on is kept."""
    unitless = [feature for feature in features if feature.kind == "number" and not feature.unit]
    for option, values, allowed in (("--label", labels, features), ("--feature-unit", units, unitless)):
        names = [feature.name for feature in allowed]
        for name in (name for name in values if normalize_name(name) not in map(normalize_name, names)):
            raise InputError(f"{option} names '{name}', but applies only to: {', '.join(names) or 'none'}.")
    labelled = tuple(
        dataclasses.replace(
            feature,
            label=get_feature_option(feature.name, labels) or feature.label,
            unit=get_feature_option(feature.name, units) or feature.unit,
        )
        for feature in features
    )
    if len({normalize_name(feature.label) for feature in labelled}) < len(labelled):
        raise InputError("Two features would have the same label. Give each its own with --label.")
    return labelled


def _is_simulated(table: Table) -> bool:
    """Return whether the column `simulated` of `table` says yes. A few empty cells do not contradict that."""
    if not (header := table.find_column("simulated")):
        return False
    values = validate_column(table.get_cells(header), ColumnSchema(header, "yes_no")).values
    is_simulated = values == 1
    if is_simulated.any() and ((values == 0).any() or is_simulated.mean() < MIN_SIMULATED_FRACTION):
        raise InputError(
            f"{table.source}: '{header}' is yes in {is_simulated.sum():,} of {len(table):,} rows, and not in "
            f"{table.format_location(int(is_simulated.argmin()))}. A model is of simulated women or of "
            "real ones: remove the rows of one kind, or complete the column."
        )
    return bool(is_simulated.any())


def _group_table_copies(table: Table, outcome: str, outcomes: FloatArray) -> IndexArray:
    """Apply `group_copies` to `outcomes`, from the column `outcome`, and the other columns of `table`.

    A column without a repeated cell is left out, since it may number the rows.
    """
    columns = (
        encode_keys(cells) for name, cells in zip(table.columns, table.cells, strict=True) if name != outcome
    )
    return group_copies((column for column in columns if column[-1] + 1 < len(table)), outcomes)


def _find_default_features(table: Table, reading: Reading) -> dict[Feature, str]:
    reading.check_names(table, PAPER_FEATURES)
    headers = {feature: find_feature_column(table, feature, reading) for feature in PAPER_FEATURES.values()}
    if not any(headers.values()):
        raise InputError(
            f"{table.source} has none of {', '.join(PAPER_FEATURES)}. Map a column to one with "
            "--column FEATURE=NAME, or name other columns with --features. The columns are:",
            map(quote_text, table.columns),
        )
    return {feature: header for feature, header in headers.items() if header}


def _find_named_features(table: Table, names: Sequence[str], reading: Reading) -> dict[Feature, str]:
    if not 0 < len(names) <= MAX_FEATURES:
        raise InputError(f"--features takes 1 to {MAX_FEATURES} names, not {len(names)}.")
    features = [find_paper_feature(name) or Feature(name, name) for name in names]
    reading.check_names(table, [feature.name for feature in features])
    headers: dict[Feature, str] = {}
    for name, feature in zip(names, features, strict=True):
        mapped = get_feature_option(feature.name, reading.columns)
        header = (None if mapped else table.find_column(name)) or find_feature_column(table, feature, reading)
        if header is None:
            raise InputError(
                f"{table.source} has no column for the feature '{name}'.{suggest_name(name, table.columns)} "
                "Map one with --column FEATURE=NAME. The columns are:",
                map(quote_text, table.columns),
            )
        if normalize_name(feature.name) in (normalize_name(other.name) for other in headers):
            raise InputError(f"--features names {feature.name} twice.")
        headers[feature] = header
    return headers


def _check_roles(headers: dict[Feature, str], outcome: str, id_column: str | None) -> None:
    roles = {outcome: "the outcome", id_column: "the women's id"}
    for feature, header in headers.items():
        if header in roles:
            raise InputError(f"The column '{header}' is {roles[header]}, so it cannot be {feature.name} too.")
        if normalize_name(feature.name) in ("id", "gdm", "simulated"):
            raise InputError(f"A feature cannot be called '{feature.name}'. Name it with --column.")
        roles[header] = f"the feature {feature.name}"


def _infer_feature_kind(
    feature: Feature, table: Table, header: str, reading: Reading, categorical: Sequence[str]
) -> Feature:
    """Infer the kind of `feature` from the majority of its cells, so that a deviating cell is an error."""
    cells = reading.get_recoded_cells(table, header, feature.name)
    present = {
        cell: count for cell, count in Counter(cells).items() if cell.casefold() not in MISSING_NUMBERS
    }
    half_count = sum(present.values()) / 2
    yes_no_count = sum(count for cell, count in present.items() if parse_yes_no(cell) is not None)
    numbers = {cell: count for cell, count in present.items() if re.match(r"[-+−.,]?\d", cell)}
    feature = dataclasses.replace(feature, label=feature.name.replace("_", " "))
    if normalize_name(feature.name) not in map(normalize_name, categorical):
        is_numeric = header not in table.categories and sum(numbers.values()) >= half_count
        if is_numeric and any(parse_yes_no(cell) is None for cell in numbers):
            description = f"{feature.name} {header}".casefold().replace("_", " ")
            return dataclasses.replace(
                feature, unit=WEEKS * bool(_GESTATION.search(description) and "day" not in description)
            )
        has_codes = header in table.categories and yes_no_count < 2 * half_count
        if (yes_no_count > 1.6 * half_count and not has_codes) or not present:
            return dataclasses.replace(feature, kind="yes_no")
    feature = dataclasses.replace(feature, kind="category")
    column = validate_column(cells, reading.build_schema(feature, header), table)
    levels = column.categories
    if len(levels) > MAX_LEVELS:
        raise InputError(
            f"{table.source}: '{header}' has {len(levels):,} different values, and a category may have "
            f"{MAX_LEVELS}. Group them, or leave the feature out."
        )
    if column.undeclared_codes:
        raise InputError(_INVALID_VALUES.format(table.source), table.format_errors(header, column.errors))
    return dataclasses.replace(feature, levels=levels)


def _read_values(
    table: Table,
    columns: dict[Feature, str],
    reading: Reading,
    has_outcome: BoolArray,
    ids: Sequence[str] | None,
    progress: Progress,
) -> dict[Feature, FloatArray]:
    values, problems = {}, []
    for feature, header in columns.items():
        column, errors = read_column(table, header, feature, reading, detect_codes=True)
        value_rows = find_value_rows(table, header, column, errors, has_outcome, ids, progress)
        values[feature] = column[value_rows]
        rows_by_error = defaultdict(list)
        for row in filter(errors.__contains__, value_rows[has_outcome].tolist()):
            rows_by_error[errors[row]].append(row)
        problems += [
            f"{table.format_location(rows[0], header)}: {error}" + f" ({len(rows):,} cells)" * (len(rows) > 1)
            for error, rows in rows_by_error.items()
        ]
    if problems:
        raise InputError(_INVALID_VALUES.format(table.source), problems)
    return values


def _select_usable_features(
    values: dict[Feature, FloatArray],
    has_outcome: BoolArray,
    columns: dict[Feature, str],
    *,
    is_explicit: bool,
    progress: Progress,
) -> dict[Feature, FloatArray]:
    """Drop the features in `values` that are constant, or that were measured after the outcome.

    If the user named the features (`is_explicit`), a constant one is an error and a late one is kept.
    """
    usable = {}
    for feature, column in values.items():
        present = column[has_outcome & ~np.isnan(column)]
        header = columns[feature]
        if len(np.unique(present)) < 2:
            cause = "has no two different values"
            if not len(present) and not np.isnan(column).all():
                cause = "has values only in rows without an outcome (if a row is one event, give --id)"
            if is_explicit:
                raise InputError(f"'{header}' {cause}. Take it out of --features.")
            progress.log_message(f"Not using '{header}': it {cause}.")
        elif not is_explicit and feature.unit == WEEKS and np.median(present) > MAX_MEDIAN_WEEKS:
            progress.log_message(
                f"Not using '{header}': at {np.median(present):.0f} weeks it comes after the outcome."
            )
        else:
            usable[feature] = column
    if not usable:
        raise InputError("No feature is left to train on. Name some with --features.")
    return usable


def _infer_decimals(feature: Feature, values: FloatArray) -> Feature:
    if feature.name in PAPER_FEATURES or feature.kind != "number":
        return feature
    return dataclasses.replace(feature, decimals=max(0, 1 - math.floor(math.log10(np.nanstd(values)))))
