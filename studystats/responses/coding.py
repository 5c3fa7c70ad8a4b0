"""Recoding response cells as the spec declares, and decoding them as numbers, ratings and categories.

"45%", "4 - Agree" and the words of an agreement scale are numbers. That scale has five points, or seven if
"agree" and "somewhat agree" both occur. If nobody chose the middle, the scale may have none, so the spec's
`range` is required.

A trait with an answer such as "about 10" or "1,3" among its numbers is read as categories, and the cell is
reported; `[labels.about]` can give it a value. If a planned subgroup splits that trait, the cell is an error.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from studystats.common.errors import InputError
from studystats.common.normalization import (
    EMPTY_CELLS,
    MISSING_NUMBERS,
    YES_NO,
    match_labels,
    normalize_label,
    normalize_name,
    parse_number,
)
from studystats.common.tables import (
    Column,
    ColumnSchema,
    Table,
    check_missing_columns,
    get_missing_codes,
    unescape_formula,
    validate_distinct_cells,
)
from studystats.common.tables.missing_codes import make_code_matcher
from studystats.common.tables.numbers import parse_numeric_label
from studystats.common.tables.schema import find_code_errors
from studystats.responses.cells import Cells, CellsByRole
from studystats.responses.specs.roles import ESTIMATE_ROLES, get_role_prefix, match_name
from studystats.responses.specs.spec import Limits, Spec
from studystats.study.spec_format import is_comment

Floats = NDArray[np.float64]
# The numeric value of text labels, keyed by `normalize_label`.
LabelValues = Mapping[str, float]
_RISK_LABELS = {
    **dict.fromkeys(("low", "low risk", "low-risk"), 0.0),
    **dict.fromkeys(("high", "high risk", "high-risk"), 1.0),
}
BINARY_LABELS = YES_NO | _RISK_LABELS
# The `BINARY_LABELS` that are not spellings of yes and no.
_VOCABULARIES = (set(_RISK_LABELS), {"positive", "pos", "negative", "neg"}, {"present", "absent"})
_AGREEMENT_LABELS = BINARY_LABELS | {"agree": 1.0, "agreed": 1.0, "disagree": 0.0, "disagreed": 0.0}
_DEFAULT_HINT = (
    "Correct them, declare a code with --missing, or give their meaning in a spec, under [labels]:"
)
_NEUTRAL = ("neutral", "neither agree nor disagree", "neither disagree nor agree", "undecided")
_STRONG, _PLAIN, _MILD = ("strongly {}",), ("{}",), ("somewhat {}", "slightly {}")
_SAMPLE_SIZE = 1000
_ID_ROLES = ("participant", "case")


@dataclass(frozen=True)
class Categories:
    """Value i is `levels[codes[i]]`, or missing if `codes[i]` is -1."""

    levels: tuple[str, ...]
    codes: NDArray[np.intp]


def recode_labels(table: Table, roles: CellsByRole, spec: Spec, *, is_export: bool) -> CellsByRole:
    """Apply `spec.labels`, and empty the cells that are `spec.missing` or `EMPTY_CELLS`.

    Args:
        table: The response table.
        roles: Its cells by role.
        spec: A role's own labels take precedence over its group's, and those over the codes.
        is_export: Whether a study wrote `table`, so that a comment such as "NA" is a participant's text.
    """
    scopes = {
        role: ["estimates" if role in ESTIMATE_ROLES else get_role_prefix(role), role] for role in roles
    }
    known_scopes = dict.fromkeys(scope for names in scopes.values() for scope in names)
    labels = {
        match_name(name, known_scopes, "role for [labels]"): values for name, values in spec.labels.items()
    }
    names = {role: [*scopes[role], role.rpartition(":")[2]] for role in roles}
    if any("=" in entry for entry in spec.missing):
        names = {role: [*names[role], *set(cells.headers)] for role, cells in roles.items()}
        check_missing_columns(spec.missing, table, (name for aliases in names.values() for name in aliases))
    recoded = {}
    for role, cells in roles.items():
        # A number such as 99 is an ordinary id, unless it is declared for that column.
        entries = [entry for entry in spec.missing if role not in _ID_ROLES or parse_number(entry) is None]
        codes = get_missing_codes(entries, *names[role])
        markers = EMPTY_CELLS - set(map(str.casefold, _list_declared_labels(role, spec)))
        if "" in codes or role in _ID_ROLES or (is_export and is_comment(role.rpartition(":")[2])):
            markers = frozenset()
        mapping = {label: value for scope in scopes[role] for label, value in labels.get(scope, {}).items()}
        cells = _recode_cells(cells, codes, markers, mapping)
        # The codes have been applied, and must not match the values that `mapping` gave.
        recoded[role] = replace(cells, role=role, missing=("",) * ("" in codes))
    return recoded


def _list_declared_labels(role: str, spec: Spec) -> tuple[str, ...]:
    """Return the categories or levels that `spec` lists for `role`."""
    if role in ESTIMATE_ROLES:
        return spec.categories
    keys = {normalize_name(role.rpartition(":")[2]), normalize_name(spec.columns.get(role, role))}
    return next((levels for name, levels in spec.levels.items() if normalize_name(name) in keys), ())


def _recode_cells(
    cells: Cells, codes: tuple[str, ...], markers: frozenset[str], mapping: Mapping[str, str]
) -> Cells:
    if "'" in "".join(cells.labels):
        cells = cells.map_labels(unescape_formula)
    replacements = {label: "" for label in cells.labels[1:] if label.casefold() in markers}
    if any(codes):
        replacements |= dict.fromkeys(filter(make_code_matcher(codes), cells.labels[1:]), "")
    if mapping:
        values = list(mapping.values())
        replacements |= {
            label: values[index] for label, index in match_labels(cells.labels, list(mapping)).items()
        }
    return cells.map_labels(lambda label: replacements.get(label, label)) if replacements else cells


def has_mixed_vocabularies(labels: Iterable[str]) -> bool:
    """Return whether `labels` mix pairs of `BINARY_LABELS`, as the classes negative, low, positive do."""
    keys = BINARY_LABELS.keys() & map(normalize_label, labels)
    return len({tuple(key in words for words in _VOCABULARIES) for key in keys}) > 1


def is_missing_number(label: str) -> bool:
    """Return whether `label` marks a missing value in a numeric column."""
    return label.casefold() in MISSING_NUMBERS


def is_mostly_numeric(columns: Iterable[Cells], label_values: LabelValues) -> bool:
    """Return whether most of the first filled cells of `columns` are numbers or keys of `label_values`."""
    sample = [cells.labels[code] for cells in columns for code in cells.codes[cells.is_filled][:_SAMPLE_SIZE]]
    is_numeric = [
        parse_numeric_label(label) is not None or normalize_label(label) in label_values
        for label in sample
        if not is_missing_number(label)
    ]
    return 2 * sum(is_numeric) > len(is_numeric)


def infer_likert_values(
    source: str, columns: Sequence[Cells], limits: Limits | None, hint: str
) -> dict[str, float]:
    """Return the value of each label of the Likert scale that `columns` use, or {} if they use none.

    Args:
        source: The file's name, for the error message.
        columns: The columns that share the scale.
        limits: The scale's lowest and highest values. If None, it is 1 to 5, or 1 to 7 if both "agree" and
            "somewhat agree" occur.
        hint: Ends the error message; "{points}" is replaced with the smaller possible number of points.

    Raises:
        InputError: `limits` is None and no cell is neutral, so the scale may have no midpoint.
    """
    agreement_columns = [cells for cells in columns if "agree" in "".join(cells.labels).casefold()]
    if not agreement_columns:
        return {}
    labels = {normalize_label(label) for cells in columns for label in cells.labels}
    has_strong, has_plain, has_mild, has_neutral = (
        any(form.format(side) in labels for form in forms for side in ("agree", "disagree"))
        for forms in (_STRONG, _PLAIN, _MILD, _NEUTRAL)
    )
    # "Slightly agree" beside "somewhat agree" is a further point, whose position is unknown.
    has_both_mild = any({form.format(side) for form in _MILD} <= labels for side in ("agree", "disagree"))
    if has_both_mild or not (has_strong or has_plain or has_mild or has_neutral):
        return {}
    min_point_count = 6 if has_plain and has_mild else 4
    if limits is None and not has_neutral:
        header = agreement_columns[0].headers[0]
        raise InputError(
            f"{source}: nobody chose the middle of the agreement scale in '{header}', "
            f"so it may have {min_point_count} points or {min_point_count + 1}. "
            + hint.replace("{points}", str(min_point_count))
        )
    low, high = limits or (1.0, min_point_count + 1.0)
    point_count = round(high - low) + 1
    if not min_point_count <= point_count <= 7:
        return {}
    degrees = [_STRONG, _PLAIN, _MILD] if point_count > 5 else [_STRONG, _PLAIN + _MILD]
    labels_by_point = [
        *([form.format("disagree") for form in forms] for forms in degrees),
        *([_NEUTRAL] if point_count % 2 else []),
        *([form.format("agree") for form in forms] for forms in reversed(degrees)),
    ]
    return {label: low + point for point, synonyms in enumerate(labels_by_point) for label in synonyms}


@dataclass
class CellDecoder:
    """Validates columns of `table`, and collects their `errors` for `raise_errors`.

    Attributes:
        table: The response table.
        is_export: Whether a study wrote it, which validated its traits, conditions, times and ids.
        errors: A message for each invalid label so far.
    """

    table: Table
    is_export: bool = False
    errors: list[str] = field(default_factory=list)

    @property
    def source(self) -> str:
        """The file's name, for error messages."""
        return self.table.source

    def validate_cells(self, cells: Cells, **schema_fields: Any) -> Column:
        """Validate `cells.labels` against a `ColumnSchema` with `schema_fields`, without recording errors."""
        counts = np.bincount(cells.codes, minlength=len(cells.labels))
        return validate_distinct_cells(
            cells.labels, counts, self._make_schema(cells, **schema_fields), self.table
        )

    def decode_column(self, cells: Cells, column: Column) -> Floats:
        """Record the errors of `column`, from `validate_cells`, and return the value of each cell."""
        self.errors += cells.format_errors(column.errors)
        return column.values[cells.codes]

    def decode_numbers(
        self, cells: Cells, label_values: LabelValues | None = None, limits: Limits | None = None
    ) -> Floats:
        """Decode `cells` as numbers or keys of `label_values`, within `limits`; NaN where missing.

        Undeclared codes are left to `reject_codes`, which can compare several columns.
        """
        column = self.validate_cells(cells, labels=label_values or {}, range=limits, detect_codes=False)
        return self.decode_column(cells, column)

    def reject_codes(
        self,
        columns: Sequence[tuple[Cells, Floats]],
        *,
        kind: str = "rating",
        others: Iterable[Floats] = (),
        valid: Limits = (0.5, 0.5),
    ) -> None:
        """Record an error for each undeclared missing-value code or choice id in columns that share a scale.

        Args:
            columns: The cells and the decoded values of each column.
            kind: Their `ColumnSchema.kind`.
            others: Further values on the same scale.
            valid: The lowest and highest values that are never codes.
        """
        sample = np.concatenate([*(values for _, values in columns), *others, []])
        numbers, counts = np.unique(sample, return_counts=True)
        for cells, values in columns:
            causes = find_code_errors(numbers, counts, self._make_schema(cells, kind=kind))
            codes = [code for code in causes if not valid[0] <= code <= valid[1]]
            rows = np.flatnonzero(np.isin(values, codes))
            self.errors += cells.format_errors({cells.get_text(row): causes[values[row]] for row in rows})

    def decode_agreement(self, cells: Cells) -> Floats:
        """Decode `cells` as 1 for agreement and 0 for disagreement; NaN where missing."""
        return self.decode_column(cells, self.validate_cells(cells, kind="yes_no", labels=_AGREEMENT_LABELS))

    def decode_measure(self, cells: Cells) -> Floats:
        """Decode `cells` as numbers, words of an agreement scale, or yes and no; NaN where missing."""
        hint = f'Give each answer its value in a spec, under [labels."{cells.role}"].'
        values = self.decode_numbers(cells, infer_likert_values(self.source, [cells], None, hint) or YES_NO)
        self.reject_codes([(cells, values)], valid=(0, 100) if self.is_export else (0.5, 0.5))
        return values

    def decode_categories(self, cells: Cells, levels: Sequence[str] = ()) -> Categories:
        """Decode `cells` as indices into `levels`, which default to all labels in ascending order."""
        column = self.validate_cells(cells, kind="category", categories=levels)
        codes = np.nan_to_num(self.decode_column(cells, column), nan=-1).astype(np.intp)
        return Categories(column.categories, codes)

    def raise_errors(self, hint: str = _DEFAULT_HINT) -> None:
        """Raise `InputError` with `hint` if any cell so far was invalid."""
        if self.errors:
            errors = dict.fromkeys(self.errors)
            raise InputError(f"{self.source} has cells that cannot be understood. {hint}", errors)

    def _make_schema(self, cells: Cells, **schema_fields: Any) -> ColumnSchema:
        schema = ColumnSchema(cells.role, missing=cells.missing, **schema_fields)
        return replace(schema, detect_codes=False) if self.is_export and schema.kind != "rating" else schema
