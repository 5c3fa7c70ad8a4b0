"""Missing-value codes: those that the user declares with `--missing`, and the detection of the others.

An apparent code is 99, 888, 999, -9 or the like beyond a gap in the values, -1 among numbers that are
otherwise not negative, a lone 9 above a short scale, or zeros far below a measurement. A declared code is
compared with the cell as it is written, before any conversion of units.
"""

import itertools
import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from studystats.common.errors import InputError, suggest_name
from studystats.common.normalization import normalize_label, normalize_name, parse_number, parse_yes_no
from studystats.common.tables.table import Table

type _Floats = NDArray[np.float64]
type _Counts = NDArray[np.intp]
# A measurement rarely equals one of these by chance, so less evidence is needed than for a short code.
_LONG_CODES = (
    *(int(digit * length) for digit in "5678" for length in range(3, 7)),
    *(10**length - offset for length in range(3, 10) for offset in range(1, 6)),
    *(99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99),
)
_SHORT_CODES = (66, 77, 88, 95, 96, 97, 98, 99)
_POSITIVE_CODES = np.array([8, 9, *_SHORT_CODES, *_LONG_CODES], np.float64)
_NEGATIVE_CODES = -np.array([1, 7, *_POSITIVE_CODES])
_MIN_CELL_COUNT = 5
_MAX_CHOICE_COUNT = 11
# Whole numbers up to this are counts or a short scale. Higher ones may be ages or percentages.
_MAX_COUNT = 25
# REDCap's headers, in its raw and its labelled export.
_CHECKBOX_HEADER = re.compile(r"(.+?)(___\w+|\s*\(choice=.*\))")
_FORM_STATUS_HEADER = re.compile(r"\w+_complete|Complete\?")


def get_missing_codes(entries: Iterable[str], *names: str) -> tuple[str, ...]:
    """Return the `ColumnSchema.missing` of one column.

    Args:
        entries: The values of `--missing`. CODE applies to every column, and COLUMN=CODE to one. COLUMN=
            exempts that column from the former and from detection, and yields the code "".
        names: The names by which an entry may refer to the column, such as its header and its role.
    """
    keys = set(map(normalize_name, names))
    common_codes, own_codes = [], []
    for entry in filter(None, entries):
        name, equals, code = entry.rpartition("=")
        if equals and normalize_name(name) in keys:
            own_codes.append(code.strip())
        else:
            common_codes.append(entry)
    return tuple(own_codes if "" in own_codes else common_codes + own_codes)


def check_missing_columns(entries: Iterable[str], table: Table, names: Iterable[str] = ()) -> None:
    """Raise `InputError` if a COLUMN=CODE in `entries` names no header of `table` and none of `names`."""
    known_names = [*table.columns, *names]
    for entry in entries:
        name, equals, _ = entry.rpartition("=")
        if equals and normalize_name(name) not in map(normalize_name, known_names):
            # A label such as "9 = unknown" is a code for every column.
            cells = set(itertools.chain.from_iterable(table.cells))
            if not any(map(make_code_matcher([entry]), cells)) and parse_number(name) is None:
                raise InputError(
                    f"--missing names '{name}', which is not a column of {table.source}."
                    f"{suggest_name(name, known_names)}"
                )


def make_code_matcher(codes: Sequence[str]) -> Callable[[str], bool]:
    """Return a predicate for the cells that equal one of `codes`, as labels or as numbers."""
    keys, numbers = set(map(normalize_label, codes)), set(map(parse_number, codes)) - {None}

    def is_code(cell: str) -> bool:
        number = parse_number(cell.removesuffix("%"))
        return normalize_label(cell) in keys if number is None else number in numbers

    return is_code


def blank_unopened_checkboxes(table: Table, index: int) -> Sequence[str]:
    """Return the column `index` of `table`; if it is a REDCap checkbox, empty where the form has no answer.

    REDCap exports "unchecked" and the status "incomplete" for a form that was never opened. The status is
    ignored if incomplete forms are checked about as often as the others, since many users never set it.
    """
    cells, headers = table.cells[index], table.columns
    status_indices = (i for i in range(index, len(headers)) if _FORM_STATUS_HEADER.fullmatch(headers[i]))
    if not (field := _CHECKBOX_HEADER.fullmatch(headers[index])) or not (status := next(status_indices, 0)):
        return cells
    is_incomplete = np.array([normalize_label(cell) in ("0.0", "incomplete") for cell in table.cells[status]])
    is_checked = np.zeros(len(table), bool)
    for header, column in zip(headers, table.cells, strict=True):
        if (match := _CHECKBOX_HEADER.fullmatch(header)) and match[1] == field[1]:
            is_checked |= np.isin(column, [cell for cell in set(column) if parse_yes_no(cell)])
    is_saved = ~is_incomplete & np.array(list(map(bool, table.cells[status])), bool)
    if not (is_incomplete.any() and is_saved.any()):
        return cells
    if is_checked[is_incomplete].mean() > is_checked[is_saved].mean() / 2:
        return cells
    return [
        "" if is_blank else cell for cell, is_blank in zip(cells, is_incomplete & ~is_checked, strict=True)
    ]


def detect_missing_codes(values: _Floats, counts: _Counts, *, is_rating: bool) -> set[float]:
    """Return those of `values` that are conventional codes, such as 999, and are isolated from the others.

    Args:
        values: A column's numbers as they are written, before any conversion of units. NaN is ignored.
        counts: The number of cells with each of `values`.
        is_rating: Whether the values are on a bounded scale, at whose ends they may accumulate.
    """
    values, counts = _sum_counts(values, counts)
    codes = _detect_spikes(values, counts)
    is_candidate = ~np.isin(values, codes) & ~np.isin(values, _NEGATIVE_CODES)
    codes += _detect_upper_codes(values[is_candidate], counts[is_candidate], _POSITIVE_CODES, is_rating)
    values, counts = values[is_kept := ~np.isin(values, codes)], counts[is_kept]
    codes += _detect_negative_codes(values, counts, is_rating)
    values, counts = values[is_kept := ~np.isin(values, codes)], counts[is_kept]
    return {*codes, *[0.0] * _has_isolated_zeros(values, counts, is_rating)}


def detect_category_codes(values: _Floats, counts: _Counts) -> set[float]:
    """As `detect_missing_codes`, for the levels of a category. `values` is NaN where a level is a word."""
    numbers = values[~np.isnan(values)]
    if len(numbers) < len(values) and np.isin(numbers, [*_NEGATIVE_CODES, 98, 99, *_LONG_CODES]).all():
        return set(numbers.tolist())
    codes = detect_missing_codes(values, counts, is_rating=True)
    # Levels such as 60, 70 and 99 are percentages, and single digits are ordinary level numbers.
    has_small_levels = (numbers[~np.isin(numbers, list(codes))] < 20).all()
    return {code for code in codes if code < 0 or code > 99 or (code > 9 and has_small_levels)}


def detect_choice_codes(values: _Floats, counts: _Counts) -> set[float]:
    """Return those of the ratings `values`, with `counts` cells each, that are a survey tool's choice ids.

    Qualtrics numbers choices in order of creation, so that an edited 5-point scale exports 1, 2, 3, 13, 14.
    """
    values, counts = _sum_counts(values, counts)
    if not 3 <= len(values) <= min(_MAX_CHOICE_COUNT, counts.sum() / 2):
        return set()
    if values[0] < 1 or not _MAX_CHOICE_COUNT <= values[-1] < 90 or (values % 1).any():
        return set()
    steps = np.diff(values)
    if (steps == 1).all():
        return set(values.tolist()) if values[0] > 10 and len(values) in (5, 7) else set()
    is_gap = steps >= (4 if values[0] <= 2 else len(values))
    return (
        set(values[is_gap.argmax() + 1 :].tolist()) if is_gap.any() and np.mean(steps == 1) >= 0.5 else set()
    )


def _sum_counts(values: _Floats, counts: _Counts) -> tuple[_Floats, _Counts]:
    """Return the distinct `values` that occur, in ascending order, and the sum of the `counts` of each."""
    is_present = ~np.isnan(values) & (counts > 0)
    distinct_values, indices = np.unique(values[is_present], return_inverse=True)
    return distinct_values, np.bincount(indices, counts[is_present]).astype(np.intp)


def _compute_iqr(values: _Floats, counts: _Counts) -> float:
    """Return the interquartile range of the sorted `values`, or their whole range if that is 0."""
    quartile_ranks = [fraction * int(counts.sum()) for fraction in (0.25, 0.75)]
    quartile_indices = np.cumsum(counts).searchsorted(quartile_ranks)
    low, high = values[quartile_indices]
    return float(high - low or values[-1] - values[0])


def _detect_spikes(values: _Floats, counts: _Counts) -> list[float]:
    """Return the codes such as 999 that are far more frequent than the values around them."""
    spikes = []
    for index in np.flatnonzero(np.isin(np.abs(values), (999, 9999, 99999)) & (counts >= _MIN_CELL_COUNT)):
        neighbours = np.r_[counts[max(index - 10, 0) : index], counts[index + 1 : index + 11]]
        is_below_limit = abs(values[index]) + 1 in np.abs(values[[0, -1]])
        if len(neighbours) >= 10 and counts[index] > 4 * np.quantile(neighbours, 0.9) and not is_below_limit:
            spikes.append(float(values[index]))
    return spikes


def _detect_upper_codes(values: _Floats, counts: _Counts, codes: _Floats, is_rating: bool) -> list[float]:
    """Return the longest suffix of the sorted `values` that consists of `codes` and follows a gap."""
    first_index = np.flatnonzero(~np.isin(values, codes)).max(initial=0) + 1
    for index in range(first_index, len(values)):
        if _are_plausible_outliers(values[index:], counts[index:], values[index - 1], is_rating):
            continue
        if _is_isolated(values[index], int(counts[index:].sum()), values[:index], counts[:index], is_rating):
            return list(values[index:].tolist())
    return []


def _are_plausible_outliers(codes: _Floats, counts: _Counts, maximum: float, is_rating: bool) -> bool:
    """Return whether the sorted `codes`, above `maximum`, may be high ages or percentages."""
    if codes[0] > 99 or maximum <= _MAX_CHOICE_COUNT:
        return False
    if codes[0] in (66, 95, 96) and (is_rating or counts[0] < 3):
        return True
    return bool(99 not in codes and (is_rating or counts[codes < 100].sum() < 3))


def _is_isolated(code: float, code_count: int, values: _Floats, counts: _Counts, is_rating: bool) -> bool:
    """Return whether `code`, in `code_count` cells, lies too far above the sorted `values` to be one."""
    gap, spread, cell_count = code - values[-1], values[-1] - values[0], counts.sum()
    if code in _LONG_CODES and code > 100:
        return bool(gap > max(_compute_iqr(values, counts), code / 10))
    if cell_count < _MIN_CELL_COUNT or len(values) < 2:
        return False
    if code < 10 and values[0] >= 0:
        # Consecutive points that are well populated, then unused points, then 8 or 9.
        is_scale = (np.diff(values) == 1).all() and (is_rating or code_count >= 3)
        cells_per_point = counts[-1] if gap < 4 else max(counts[-1], counts[-2:].mean())
        min_gap = 2 if is_rating and code == 9 else 3
        return bool(is_scale and gap >= min_gap and cells_per_point * (gap - 1) >= 8)
    # The range of a small sample underestimates that of the scale.
    if gap > spread * max(3 if is_rating and code_count == 1 else 1, 12 / cell_count):
        return True
    return bool(not is_rating and code_count > max(2, counts[-1]) and gap > _compute_iqr(values, counts))


def _detect_negative_codes(values: _Floats, counts: _Counts, is_rating: bool) -> list[float]:
    """Return the negative codes among the sorted `values`."""
    negatives, others = values[values < 0], values[values >= 0]
    if (
        len(negatives) == 1
        and negatives[0] % 1 == 0
        and negatives[0] < -1
        and counts[0] > 1
        and len(others) > 10
    ):
        # One repeated negative number is a code, whichever it is.
        return [float(negatives[0])]
    if not len(negatives) or not len(others) or not np.isin(negatives, _NEGATIVE_CODES).all():
        codes = _detect_upper_codes(-values[::-1], counts[::-1], _POSITIVE_CODES, is_rating)
        return [-code for code in codes]
    # All negative values are codes. -1 may still be a point of a short scale, such as -1, 0, 1.
    is_scale_point = len(others) < 3 or (others[0] + 1 <= np.diff(others).min() and others[-1] < 10)
    if not is_rating and others[0] == 0 and others[-1] > 3 and not (others % 1).any():
        # In a count, such as parity, 0 is frequent. In a change, such as weight gain, 0 and -1 are a tail.
        zero_count, mode_count = counts[len(negatives)], counts[len(negatives) :].max()
        is_tail = counts[len(negatives) - 1] <= zero_count + 1 and 5 * zero_count <= mode_count
        is_scale_point = is_tail if others[-1] >= 10 else 2 * zero_count < mode_count
        is_scale_point &= others[-1] <= _MAX_COUNT
    is_symmetric = np.isin(-negatives, others).all() and len(others) < 3
    return [] if is_symmetric else [code for code in negatives.tolist() if code != -1 or not is_scale_point]


def _has_isolated_zeros(values: _Floats, counts: _Counts, is_rating: bool) -> bool:
    """Return whether the sorted `values` have a minority of zeros, far below a continuous measurement."""
    if (
        len(values) <= 8
        or values[0] != 0
        or counts[0] >= counts[1:].sum()
        or (is_rating and values[-1] <= 100)
        or (values[-1] <= _MAX_COUNT and not (values % 1).any())
    ):
        return False
    return bool(values[1] > _compute_iqr(values[1:], counts[1:]) * (2 if counts[0] == 1 else 1))
