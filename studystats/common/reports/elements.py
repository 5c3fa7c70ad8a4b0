"""A report's tables and figures, and the formats of their numbers."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from studystats.common.tables import to_csv

_UNDEFINED = "–"
_EXACT_HEADINGS = ("Statistic", "V", "Margin", "Min", "Max")
_BOUND_HEADINGS = ("Lower", "Upper")
# The null values of a difference, an AUROC, and a ratio or calibration slope.
_NULL_VALUES = (0, 0.5, 1)
# A smaller distance from a null value is floating-point error.
_MAX_BOUND_DECIMALS = 10


@dataclass(frozen=True)
class Estimate:
    """A cell with a `value` and optionally its interval `ci`, displayed by the format `spec`."""

    value: float | None
    ci: Sequence[float | None] = ()
    spec: str = "z.3f"

    def __str__(self) -> str:
        if self.value is None or self.value != self.value:
            return _UNDEFINED
        value, bounds = format(self.value, self.spec), format_bounds(self.ci, self.spec)
        return f"{value} ({bounds})" if bounds and _UNDEFINED not in bounds else value


Cell = str | int | float | Estimate | None
Row = Sequence[Cell]


@dataclass(frozen=True)
class ReportTable:
    """A table with a `note` below it. A column whose heading starts with the word "p" has p-values.

    A page and LaTeX show `short_columns`, if given, which need not be distinct.
    """

    title: str
    columns: Sequence[str]
    rows: Sequence[Row]
    note: str = ""
    short_columns: Sequence[str] = ()

    @property
    def is_numeric(self) -> list[bool]:
        """For each column, whether it has no text."""
        return [not any(isinstance(cell, str) for cell in cells) for cells in zip(*self.rows, strict=True)]

    @property
    def has_intervals(self) -> list[bool]:
        """For each column, whether it has an `Estimate` with an interval."""
        columns = zip(*self.rows, strict=True)
        return [any(isinstance(cell, Estimate) and len(cell.ci) for cell in cells) for cells in columns]

    def format_rows(self, limit: int | None = None) -> list[list[str]]:
        """Return the first `limit` rows as rounded text; all of them by default."""
        return [
            [_format_cell(cell, heading) for cell, heading in zip(row, self.columns, strict=True)]
            for row in self.rows[:limit]
        ]

    def to_csv(self) -> str:
        """Return the unrounded table as CSV, with a column for each limit of an interval."""
        suffixes = [("", " lower", " upper")[: 1 + 2 * has_interval] for has_interval in self.has_intervals]

        def expand_cell(cell: Cell, width: int) -> list[object]:
            values = [cell.value, *cell.ci] if isinstance(cell, Estimate) else [cell]
            return [*values, *[None] * (width - len(values))]

        return to_csv(
            [name + suffix for name, group in zip(self.columns, suffixes, strict=True) for suffix in group],
            (
                [
                    value
                    for cell, group in zip(row, suffixes, strict=True)
                    for value in expand_cell(cell, len(group))
                ]
                for row in self.rows
            ),
        )


@dataclass(frozen=True)
class ReportFigure:
    """An `svg` document, and the `caption` that is also its alternative text."""

    caption: str
    svg: str


@dataclass(frozen=True)
class ReportContent:
    """What a page shows and an export writes. `tables` and `figures` are by the stem of their files."""

    methods: str
    tables: Mapping[str, ReportTable]
    figures: Mapping[str, ReportFigure]


def _format_cell(cell: Cell, heading: str) -> str:
    if isinstance(cell, str | Estimate):
        return str(cell)
    if cell is None:
        return _UNDEFINED
    first_word = heading.partition(" ")[0]
    if first_word == "p":
        return format_p_value(cell)
    if heading in _BOUND_HEADINGS:
        return format_bound(cell)
    if first_word in _EXACT_HEADINGS or isinstance(cell, int):
        return f"{round(cell, 3):,.12g}"
    return f"{cell:.1f}" if heading == "df" else format_estimate(cell)


def format_estimate(value: float | None) -> str:
    """Format `value` with three decimals below 10, and fewer above; None as a dash."""
    return _UNDEFINED if value is None else format(value, _select_spec(value))


def _select_spec(value: float) -> str:
    magnitude = abs(value)
    return f"z.{0 if magnitude >= 1000 else 1 if magnitude >= 100 else 2 if magnitude >= 10 else 3}f"


def format_bound(bound: float | None, spec: str | None = None) -> str:
    """Format an interval's bound, with more digits if it would round onto or across 0, 0.5 or 1.

    Args:
        bound: The value. None and NaN give a dash.
        spec: A format with a precision, such as ".1%"; by default that of `format_estimate`.
    """
    if bound is None or bound != bound:
        return _UNDEFINED

    def compare_with_nulls(value: float) -> list[int]:
        differences = (round(float(value) - null, _MAX_BOUND_DECIMALS) for null in _NULL_VALUES)
        return [(difference > 0) - (difference < 0) for difference in differences]

    prefix, precision, kind = re.split(r"\.(\d+)", spec or _select_spec(bound))
    for digit_count in range(int(precision), _MAX_BOUND_DECIMALS + 2):
        text = format(bound, f"{prefix}.{digit_count}{kind}")
        rounded = float(text.rstrip("%").replace(",", "")) / (100 if kind == "%" else 1)
        if compare_with_nulls(rounded) == compare_with_nulls(bound):
            break
    return text


def format_bounds(ci: Sequence[float | None], spec: str | None = None, separator: str = " to ") -> str:
    """Return `format_bound` of each bound of `ci` with `spec`, joined by `separator`."""
    return separator.join(format_bound(bound, spec) for bound in ci)


def format_p_value(p: float) -> str:
    """Format `p` with three decimals, or with four where a significant value would round to 0.050."""
    return "< 0.001" if p < 0.001 else f"{p:.4f}" if 0.0495 <= p < 0.05 else f"{p:.3f}"
