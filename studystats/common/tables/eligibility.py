"""`--where`: the conditions that a row must meet to be eligible."""

import operator
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from studystats.common.errors import InputError, format_names, suggest_name
from studystats.common.normalization import (
    match_labels,
    normalize_name,
    parse_number,
    parse_yes_no,
)
from studystats.common.tables.missing_codes import get_missing_codes
from studystats.common.tables.schema import ColumnSchema, validate_column
from studystats.common.tables.table import Table

_ORDERINGS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_CONDITION = re.compile(r"([^<>=]+?)\s*(>=|<=|!=|==?|>|<)\s*([^<>=]+)")


class Condition(NamedTuple):
    """One `--where`. For the `comparison` "=" or "!=", `value` lists alternatives between commas."""

    column: str
    comparison: str
    value: str


def parse_condition(text: str) -> Condition:
    """Parse `text` such as "bmi>25" or "view=PA,AP", or raise `InputError`."""
    match = _CONDITION.fullmatch(text.strip())
    if not match or (match[2] in _ORDERINGS and parse_number(match[3]) is None):
        raise InputError(
            f"--where takes one comparison, such as 'age>=18' or 'sex=F', in quotes, not '{text}'. "
            "Repeat the option for several conditions."
        )
    return Condition(match[1], match[2], match[3])


def flag_eligible_rows(
    table: Table,
    where: Sequence[str],
    *,
    aliases: Mapping[str, str] | None = None,
    missing: Sequence[str] = (),
) -> NDArray[np.bool_]:
    """Return the mask of the rows that meet every condition. A row without the value does not meet it.

    Args:
        table: The rows.
        where: The conditions, as for `parse_condition`.
        aliases: Further names of columns, each mapped to its header.
        missing: The values of `--missing`.

    Raises:
        InputError: A condition or a cell that it reads is invalid, or no row is eligible.
    """
    headers = {normalize_name(name): header for name, header in (aliases or {}).items()}
    is_eligible = np.ones(len(table), bool)
    for condition in map(parse_condition, [where] if isinstance(where, str) else where):
        name = headers.get(normalize_name(condition.column), condition.column)
        if (header := table.find_column(name)) is None:
            raise InputError(
                f"--where names '{name}', which {table.source} does not have."
                f"{suggest_name(name, table.columns)} It has: {format_names(table.columns)}."
            )
        codes = get_missing_codes(missing, header, condition.column)
        is_eligible &= _evaluate_condition(table, header, condition, codes)
    if where and not is_eligible.any():
        raise InputError(f"No row of {table.source} has {' and '.join(where)}. Check --where.")
    return is_eligible


def describe_ineligible_rows(is_eligible: NDArray[np.bool_], where: Sequence[str]) -> str:
    """Return the sentence that counts the rows outside the mask `is_eligible` of the conditions `where`."""
    return f"Left out {(~is_eligible).sum():,} of {len(is_eligible):,} rows {format_ineligibility(where)}."


def format_ineligibility(where: Sequence[str]) -> str:
    """Return the reason for leaving out the rows that fail the conditions `where`."""
    return f"without {' and '.join(where)}"


def _evaluate_condition(
    table: Table, header: str, condition: Condition, codes: Sequence[str]
) -> NDArray[np.bool_]:
    compare = _ORDERINGS.get(condition.comparison)
    schema = ColumnSchema(header, "number" if compare else "category", missing=codes)
    column = validate_column(table.get_cells(header), schema, table)
    if column.errors:
        raise InputError(
            f"--where cannot compare these cells of {table.source}:",
            table.format_errors(header, column.errors),
        )
    if compare:
        return compare(column.values, parse_number(condition.value) or 0)
    indices: list[int] = []
    for value in map(str.strip, condition.value.split(",")):
        truth_value = parse_yes_no(value)
        matches = [*match_labels(column.categories, [value])]
        if not matches and truth_value is not None and len(value) > 1:
            # "yes" matches 1 and True, but a single letter such as F is no truth value.
            matches = [label for label in column.categories if parse_yes_no(label) == truth_value]
        if not matches:
            raise InputError(
                f"--where: '{header}' is never '{value}' in {table.source}. "
                f"Its values are: {format_names(column.categories)}."
            )
        indices += map(column.categories.index, matches)
    return (np.isin(column.values, indices) != (condition.comparison == "!=")) & ~np.isnan(column.values)
