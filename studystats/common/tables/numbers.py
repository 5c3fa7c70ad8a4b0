"""Parsing a column of text cells as numbers, and finding the cells that have two readings.

`1,234` and `1.234` are decided by the column's other cells, then the table's numeric columns, then semicolons
between cells (a decimal comma), then a stated range. One cell of another column never decides. `1,3` among
whole choices is a multi-select answer, not a number.
"""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from studystats.common.normalization import MAYBE_THOUSANDS, normalize_label, parse_number

AMBIGUOUS_NUMBER = "may be thousands or decimals: write decimals with a point, and thousands with nothing"
_NUMBERED_LABEL = re.compile(r"(-?\d+)\s*[-–=:(]\s*[^\W\d].*|[^\W\d].*\((-?\d+)\)")
_CHOICE_LIST = re.compile(r"[1-9]\d?(,[1-9]\d?)*")
_PLAIN_CHARACTERS = re.compile(r"[0-9.e+-]*")
_SAMPLE_ROWS = 2000


class ValueParseError(ValueError):
    """A cell has no valid value. The message continues a sentence that starts with the cell's text."""


class NumberFormat(Protocol):
    """The part of a `Table` that resolves a column's decimal mark if its own cells do not."""

    @property
    def separator(self) -> str:
        """The character between cells, or "" if the table is not delimited text."""

    @property
    def decimal_mark(self) -> str:
        """The result of `infer_decimal_mark`."""


def parse_numeric_label(label: str) -> float | None:
    """Parse `label` as a number, also in the forms "45%", "5 - Strongly agree" and "Agree (4)"; else None."""
    value = parse_number(label.removesuffix("%"))
    if value is None and (match := _NUMBERED_LABEL.fullmatch(label)):
        return float(match[1] or match[2])
    return value


def parse_plain_numbers(cells: Sequence[str]) -> NDArray[np.float64] | None:
    """Return the values of `cells` if all are empty or like "-1.5e-3", else None. This is a fast path."""
    if not _PLAIN_CHARACTERS.fullmatch("".join(cells)):
        return None
    try:
        values = np.array([float(cell or "nan") for cell in cells], np.float64)
    except ValueError:
        return None
    return None if np.isinf(values).any() else values


def infer_decimal_mark(columns: Iterable[Sequence[str]]) -> str:
    """Return the "," or "." that the numeric ones of `columns` use; "" if they show neither, or both.

    A column counts if most of its rows are numbers and two distinct ones can only be decimals, so that
    neither one cell nor a column of free text decides.
    """
    marks = set()
    for column in columns:
        sample = column[:: len(column) // _SAMPLE_ROWS + 1]
        numbers = {cell for cell in set(sample) if parse_number(cell.removesuffix("%")) is not None}
        if 2 * sum(cell in numbers for cell in sample) > len(sample) and not find_choice_lists(numbers):
            decimals = [cell for cell in numbers if not MAYBE_THOUSANDS.fullmatch(cell.rstrip("% "))]
            marks |= {mark for mark in ",." if sum(mark in cell for cell in decimals) >= 2}
    return marks.pop() if len(marks) == 1 else ""


def find_ambiguous_numbers(cells: Collection[str], table: NumberFormat | None = None) -> list[str]:
    """Return the cells in which a comma or a point could be either a decimal or a thousands separator.

    Args:
        cells: The distinct cells of one column.
        table: The table that they come from. Decimal commas in its numeric columns, or else semicolons
            between its cells, make "3,400" a decimal, unless the column's other cells are nearer to 3400.
    """
    with_comma = [cell for cell in cells if "," in cell and parse_number(cell) is not None]
    with_point = (cell for cell in cells if "." in cell)
    if not all(map(MAYBE_THOUSANDS.fullmatch, with_comma)):
        return list(filter(MAYBE_THOUSANDS.fullmatch, with_point))
    if not with_comma and not (table and all(map(MAYBE_THOUSANDS.fullmatch, with_point))):
        return []
    candidates = list(filter(MAYBE_THOUSANDS.fullmatch, cells))
    if not (table and candidates):
        return with_comma
    is_semicolon_style = not table.decimal_mark and table.separator == ";" and sum(map(bool, cells)) > 1
    has_decimal_commas = table.decimal_mark == "," or is_semicolon_style
    if not with_comma:
        is_ambiguous = table.decimal_mark == "," or (has_decimal_commas and _suggests_thousands(cells))
        return candidates if is_ambiguous else []
    has_points = any("." in cell and parse_number(cell) is not None for cell in cells)
    return [] if has_decimal_commas and not has_points and not _suggests_thousands(cells) else with_comma


def _suggests_thousands(cells: Iterable[str]) -> bool:
    """Return whether, for "1,500", the unambiguous `cells` are nearer in ratio to 1500 than to 1.5."""
    magnitudes: dict[bool, list[float]] = {False: [], True: []}
    for cell in cells:
        # A missing-value code such as 9999 says nothing of the column's magnitude.
        if (number := parse_number(cell)) and cell.strip("-9"):
            magnitudes[bool(MAYBE_THOUSANDS.fullmatch(cell))].append(math.log10(abs(number)))
    return all(magnitudes.values()) and bool(np.median(magnitudes[False]) - np.median(magnitudes[True]) > 1.5)


def find_choice_lists(cells: Collection[str]) -> list[str]:
    """Return those of a column's distinct `cells` that, like "1,3", may be a multi-select question's answer.

    They are if each number with a comma is an ascending list, and the column's choices are compact or recur.
    """
    if "," not in "".join(cells):
        return []
    numbers = [cell for cell in cells if parse_number(cell) is not None or _CHOICE_LIST.fullmatch(cell)]
    if not all(map(_CHOICE_LIST.fullmatch, numbers)):
        return []
    answers = {cell: list(map(int, cell.split(","))) for cell in numbers}
    lists = {cell: choices for cell, choices in answers.items() if len(choices) > 1}
    # Halves, such as 1,5 and 2,5, ascend too.
    if all(choices[1:] == [5] for choices in lists.values()) or len(lists) == len(answers) < 3:
        return []
    used_choices = {choice for choices in answers.values() for choice in choices}
    is_ascending = all(choices == sorted(set(choices)) for choices in lists.values())
    first_choices = {choices[0] for choices in answers.values()}
    recurring_count = sum(choices[1] in first_choices for choices in lists.values())
    has_choices = 2 * len(used_choices) >= max(used_choices) or 2 * recurring_count >= len(lists) > 1
    return list(lists) if is_ascending and has_choices else []


def sort_distinct_labels(labels: Iterable[str]) -> list[str]:
    """Return one spelling of each of `labels`: numbers in ascending order, then text alphabetically."""
    spellings = {normalize_label(label): label for label in sorted(labels, reverse=True)}
    factor = 1000 if _suggests_thousands(spellings.values()) else 1

    def get_sort_key(key: str) -> tuple[float, str]:
        number = parse_number(key)
        return math.inf if number is None else number * (factor if MAYBE_THOUSANDS.fullmatch(key) else 1), key

    return [spellings[key] for key in sorted(spellings, key=get_sort_key)]
