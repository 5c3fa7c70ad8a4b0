"""Reading and writing tables, for every command."""

from studystats.common.tables.eligibility import (
    describe_ineligible_rows,
    flag_eligible_rows,
    format_ineligibility,
)
from studystats.common.tables.frames import (
    TableSource,
    build_table,
    format_cells,
    format_source,
    is_frame,
    is_path,
)
from studystats.common.tables.missing_codes import (
    blank_unopened_checkboxes,
    check_missing_columns,
    get_missing_codes,
    make_code_matcher,
)
from studystats.common.tables.numbers import (
    AMBIGUOUS_NUMBER,
    ValueParseError,
)
from studystats.common.tables.reader import FIRST_SHEET, HiddenRows, read_table
from studystats.common.tables.schema import Column, ColumnSchema, validate_column, validate_distinct_cells
from studystats.common.tables.table import Table
from studystats.common.tables.writer import to_csv, unescape_formula, write_table

__all__ = [
    "AMBIGUOUS_NUMBER",
    "FIRST_SHEET",
    "Column",
    "ColumnSchema",
    "HiddenRows",
    "Table",
    "TableSource",
    "ValueParseError",
    "blank_unopened_checkboxes",
    "build_table",
    "check_missing_columns",
    "describe_ineligible_rows",
    "flag_eligible_rows",
    "format_cells",
    "format_ineligibility",
    "format_source",
    "get_missing_codes",
    "is_frame",
    "is_path",
    "make_code_matcher",
    "read_table",
    "to_csv",
    "unescape_formula",
    "validate_column",
    "validate_distinct_cells",
    "write_table",
]
