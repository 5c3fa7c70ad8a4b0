"""Finding a feature's column in a table, and parsing its cells.

Bare weights with a median above 120 may be in pounds, and are refused without a unit. If the model was
trained on another unit, a bare number (or a column's median) that is possible in both units is refused, and
one that is possible in only one is read in that unit.
"""

import functools
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gdm.data.features import PAPER_FEATURES, WEEKS, Feature, FloatArray
from gdm.data.parsing import (
    PLAUSIBLE_RANGES,
    GestationComma,
    find_cell_unit,
    get_unit_factor,
    has_decimal_weeks,
    parse_value,
    quote_text,
)
from studystats.common.errors import InputError, suggest_name
from studystats.common.normalization import match_labels, normalize_name, parse_number
from studystats.common.progress import SILENT, Progress
from studystats.common.tables import (
    ColumnSchema,
    HiddenRows,
    Table,
    TableSource,
    blank_unopened_checkboxes,
    check_missing_columns,
    describe_ineligible_rows,
    flag_eligible_rows,
    format_ineligibility,
    get_missing_codes,
    make_code_matcher,
    read_table,
    unescape_formula,
    validate_column,
)

ID_HEADERS = ("patient_id", "patient", "woman_id", "woman", "mother_id", "id")
# A typical cohort's median weight is below this in kilograms, and above it in pounds.
MAX_MEDIAN_KILOGRAMS = 120
_HEADER_ALIASES = {
    "family_history": ("family history of diabetes", "family history of diabetes mellitus"),
    "age": ("maternal age", "mother's age"),
    "weight": ("body weight", "maternal weight", "mother's weight"),
    "white_cell_count": ("serum white cell count", "white blood cell count", "wbc", "wcc"),
    "gestational_age": ("gestation", "ga"),
}
_BRACKETED = re.compile(r"(.+?)\s*[(\[]([^()\[\]]+)[)\]]")
_SUFFIXED = re.compile(r"(.+)[\s_]([^\s_]+)")


@dataclass(frozen=True)
class Reading:
    """Options for reading a table or a case.

    Attributes:
        columns: Maps a feature name to its column header.
        units: Maps a feature name to the unit of its numbers that state none.
        missing: Codes that denote a missing value: "999" in every column, or "bmi=999" in one. "bmi="
            declares that the column has none.
        recode: Maps a cell to its replacement.
        gestation_comma: Whether `12,1` weeks is 12 weeks and 1 day, or 12.1 weeks.
        positive: The outcome's label for GDM, if that is not yes, true or 1.
        encoding: The encoding of a text file; by default it is detected.
        sheet: The sheet of a workbook; by default the first.
        hidden_rows: Whether to "include" or "exclude" the rows that the sheet hides.
        where: The conditions that a table's row must meet, such as "bmi>25", in the table's own units.
    """

    columns: Mapping[str, str] = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=dict)
    missing: Sequence[str] = ()
    recode: Mapping[str, str] = field(default_factory=dict)
    gestation_comma: GestationComma | None = None
    positive: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    hidden_rows: HiddenRows | None = None
    where: Sequence[str] = ()

    def open_table(self, path: TableSource, names: Iterable[str], progress: Progress = SILENT) -> Table:
        """Read the eligible rows at `path`, whose header row is expected to contain some of `names`.

        `progress` receives the count of the others.
        """
        expected_names = [*names, *self.columns.values(), *ID_HEADERS]
        table = read_table(
            path,
            expect=expected_names,
            encoding=self.encoding,
            sheet=self.sheet,
            hidden_rows=self.hidden_rows,
        )
        return self.select_eligible_rows(table, progress)

    def select_eligible_rows(self, table: Table, progress: Progress) -> Table:
        """Return the rows of `table` that meet `where`, and send `progress` the count of the others."""
        if not self.where:
            return table
        aliases = {
            feature.name: header
            for header in table.columns
            if (feature := find_paper_feature(header)) and not table.find_column(feature.name)
        }
        is_eligible = flag_eligible_rows(
            table, self.where, aliases={**aliases, **self.columns}, missing=self.missing
        )
        progress.log_message(describe_ineligible_rows(is_eligible, self.where))
        exclusions = {**table.exclusions, format_ineligibility(self.where): int((~is_eligible).sum())}
        return replace(table.select_rows(is_eligible.nonzero()[0].tolist()), exclusions=exclusions)

    def check_names(self, table: Table, feature_names: Collection[str]) -> None:
        """Raise `InputError` if an option names an unknown column of `table`, or none of `feature_names`."""
        check_missing_columns(self.missing, table, [*feature_names, "id"])
        for option, names in (("--column", self.columns), ("--unit", self.units)):
            for name in names:
                if normalize_name(name) not in map(normalize_name, feature_names):
                    raise InputError(
                        f"{option} names '{name}', which is not a feature."
                        f"{suggest_name(name, feature_names)} The features are: {', '.join(feature_names)}."
                    )

    def get_recoded_cells(self, table: Table, header: str, name: str) -> Sequence[str]:
        """Return the column `header` of `table`, the feature `name`, with `missing` and `recode` applied."""
        cells = blank_unopened_checkboxes(table, table.columns.index(header))
        codes = get_missing_codes(self.missing, header, name)
        if not (codes or self.recode):
            return cells
        distinct_cells, meanings = set(cells), list(self.recode.values())
        recoded = dict.fromkeys(filter(make_code_matcher(codes), distinct_cells), "")
        recoded |= {
            cell: meanings[index] for cell, index in match_labels(distinct_cells, [*self.recode]).items()
        }
        return [recoded.get(cell, cell) for cell in cells]

    def build_schema(self, feature: Feature, header: str) -> ColumnSchema:
        """Return the schema of `feature` for the cells that `get_recoded_cells` gives for `header`."""
        return ColumnSchema(
            feature.name,
            feature.kind,
            categories=feature.levels,
            labels={"-": math.nan},
            missing=[code for code in get_missing_codes(self.missing, header, feature.name) if not code],
        )


DEFAULT_READING = Reading()


def get_feature_option(name: str, option: Mapping[str, str]) -> str | None:
    """Return the value for the feature `name`, in any spelling, in `option`; None if it has none."""
    return next((value for key, value in option.items() if normalize_name(key) == normalize_name(name)), None)


def _strip_unit(feature: Feature, header: str) -> str:
    """Remove a unit of `feature` from the end of `header`: "Weight (lb)" becomes "Weight"."""
    for pattern in (_BRACKETED, _SUFFIXED):
        if (match := pattern.fullmatch(header)) and get_unit_factor(feature, match[2]):
            return match[1]
    return header


def _find_declared_unit(feature: Feature, header: str, reading: Reading) -> str | None:
    """Return the unit of `feature` in `reading`, else that in `header`; None unless it has exactly one."""
    if (unit := get_feature_option(feature.name, reading.units)) is not None:
        return unit
    for parts in (re.findall(r"[(\[]([^()\[\]]+)[)\]]", header), re.split(r"[\s_,()\[\]]+", header)):
        units = {factor: part for part in parts if (factor := get_unit_factor(feature, part))}
        if len(units) == 1:
            return units.popitem()[1]
    return None


def find_source_unit(table: Table, header: str, feature: Feature, reading: Reading) -> str:
    """Return `Feature.source_unit` of `feature`, for the column `header` of `table` read by `reading`."""
    if not feature.unit:
        return ""
    declared_unit, counts = _find_declared_unit(feature, header, reading), Counter[str]()
    for cell, count in Counter(table.get_cells(header)).items():
        unit = find_cell_unit(feature, cell) or declared_unit
        if unit and get_unit_factor(feature, unit) != 1:
            counts[unit] += count
    return counts.most_common(1)[0][0] if counts else ""


def resolve_unit_factor(table: Table, header: str, feature: Feature, reading: Reading) -> float:
    """Return the factor that converts bare numbers in the column `header` of `table` to `feature.unit`.

    Raises:
        InputError: The unit in `reading` is unknown; or no unit is declared, and two are plausible.
    """
    if (unit := _find_declared_unit(feature, header, reading)) is not None:
        if (factor := get_unit_factor(feature, unit)) is None:
            raise InputError(
                f"--unit: {quote_text(unit)} is not a unit that {feature.name} can be converted from."
            )
        return factor
    if not feature.source_unit and feature.name != "weight":
        return 1.0
    cells = reading.get_recoded_cells(table, header, feature.name)
    numbers = {cell: parse_number(cell) for cell in set(cells)}
    source_factor = get_unit_factor(feature, feature.source_unit)
    low, high = PLAUSIBLE_RANGES.get(feature.name, PLAUSIBLE_RANGES["gestational_age"])
    bare = sorted(
        number
        for cell in cells
        if (number := numbers[cell]) is not None
        and (low <= number <= high or low <= number * (source_factor or 1) <= high)
    )
    if not bare:
        return 1.0
    median = bare[(len(bare) - 1) // 2]
    if source_factor and low <= median * source_factor <= high:
        if not low <= median <= high:
            return source_factor
        raise InputError(
            f"{table.source}: {feature.name} {median:g} may be in {feature.source_unit}, as the model's "
            f"training table was, or in {feature.unit}. Write the unit in the value or the header, or "
            f"give --unit {feature.name}={feature.source_unit} or --unit {feature.name}={feature.unit}."
        )
    # One weight in pounds is often plausible in kilograms too, so only a column can be tested.
    if feature.name == "weight" and len(bare) > 1 and median > MAX_MEDIAN_KILOGRAMS:
        raise InputError(
            f"{table.source}: the weights in '{header}' look like pounds, with a median of {median:.0f}. "
            "Say which they are with --unit weight=lb or --unit weight=kg."
        )
    return 1.0


def is_header_of(feature: Feature, header: str) -> bool:
    """Return whether `header` is the name or an alias of `feature`, with or without a unit."""
    names = (feature.name, *_HEADER_ALIASES.get(feature.name, ()))
    return normalize_name(_strip_unit(feature, header).rstrip("?:")) in map(normalize_name, names)


def find_paper_feature(header: str) -> Feature | None:
    """Return the one of `PAPER_FEATURES` that `header` names, or None."""
    return next((feature for feature in PAPER_FEATURES.values() if is_header_of(feature, header)), None)


def find_feature_column(table: Table, feature: Feature, reading: Reading) -> str | None:
    """Return the header of `feature` in `table`, or None. `reading.columns` takes precedence."""
    if mapped := get_feature_option(feature.name, reading.columns):
        return table.require_columns(mapped)[0]
    headers = [header for header in table.columns if is_header_of(feature, header)]
    if len(headers) > 1:
        raise InputError(
            f"{table.source} gives {feature.name} more than once: {', '.join(map(quote_text, headers))}. "
            f"Remove all but one, or choose with --column {feature.name}=NAME."
        )
    return headers[0] if headers else table.find_column(feature.name)


def find_id_column(table: Table) -> str | None:
    """Return the first of `ID_HEADERS` that `table` has, or None."""
    return next(filter(None, map(table.find_column, ID_HEADERS)), None)


def read_column(
    table: Table, header: str, feature: Feature, reading: Reading, *, detect_codes: bool = False
) -> tuple[FloatArray, dict[int, str]]:
    """Validate the column `header` of `table` as values of `feature`, with the options in `reading`.

    With `detect_codes`, an undeclared missing-value code is invalid. Cases do not need that, since a model
    gives no risk outside its range.

    Returns:
        The values, with NaN for a missing or invalid cell; and the error of each invalid cell, by row index.
    """
    cells = reading.get_recoded_cells(table, header, feature.name)
    factor = resolve_unit_factor(table, header, feature, reading)
    if len(cells) > 1 and get_unit_factor(feature, cells[0].strip("()[]")) not in (None, factor):
        raise InputError(
            f"{table.source}, {table.format_location(0, header)}: a row of units is not read. "
            f"Put {quote_text(cells[0])} in the header, or give it with --unit."
        )
    comma = reading.gestation_comma or ("decimal" if has_decimal_weeks(set(cells)) else None)
    schema = replace(
        reading.build_schema(feature, header),
        detect_codes=detect_codes,
        parse_cell=functools.partial(parse_value, feature, factor=factor, comma=comma),
        # A plausible range distinguishes a decimal separator from a thousands separator.
        check_separators=feature.name not in PLAUSIBLE_RANGES and feature.unit != WEEKS,
    )
    if feature.kind == "category":
        cells = [cell if cell in feature.levels else unescape_formula(cell) for cell in cells]
    column = validate_column(cells, schema, table)
    return column.values, {
        row: f"{quote_text(cell)} {column.errors[cell]}"
        for row, cell in enumerate(cells)
        if cell in column.errors
    }


def read_outcomes(table: Table, name: str, reading: Reading) -> FloatArray:
    """Parse the column `name` of `table` by `reading`: 1 for GDM, 0 for none, NaN if missing."""
    header = table.find_column(name)
    if header is None:
        raise InputError(
            f"{table.source} has no outcome column '{name}'.{suggest_name(name, table.columns)} "
            "Name it with --outcome. The columns are:",
            map(quote_text, table.columns),
        )
    if reading.positive is not None:
        return _parse_labelled_outcomes(table, header, reading, reading.positive)
    outcomes, errors = read_column(table, header, Feature(header, header, "yes_no"), reading)
    if errors:
        raise InputError(
            f"{table.source}: the outcome '{header}' must be yes or no. Give its label for GDM with "
            "--positive, or a code for no value with --missing.",
            (f"{table.format_location(row)}: {error}" for row, error in errors.items()),
        )
    return outcomes


def _parse_labelled_outcomes(table: Table, header: str, reading: Reading, positive: str) -> FloatArray:
    schema = replace(reading.build_schema(Feature(header, header, "category"), header), detect_codes=False)
    column = validate_column(reading.get_recoded_cells(table, header, header), schema, table)
    positive_labels = list(match_labels(column.categories, [positive]))
    if column.errors or len(positive_labels) != 1 or len(column.categories) != 2:
        raise InputError(
            f"{table.source}: with --positive, the outcome '{header}' must hold {quote_text(positive)} "
            "and one other value. Give a code for no value with --missing. It holds:",
            map(quote_text, [*column.categories, *column.errors]),
        )
    return column.values if column.categories.index(positive_labels[0]) else 1 - column.values
