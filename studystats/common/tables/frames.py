"""Tables from values in memory, such as a pandas DataFrame."""

import datetime
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeGuard

import numpy as np

from studystats.common.errors import InputError, format_type
from studystats.common.files import StrPath
from studystats.common.tables.table import Table

FRAME_NAME = "The DataFrame"


class DataFrame(Protocol):
    """The part of `pandas.DataFrame` that is read, so that pandas need not be imported."""

    def items(self) -> Iterable[tuple[Any, Any]]:
        """Yield the name and the values of each column."""


type TableSource = StrPath | DataFrame


def is_path(source: object) -> TypeGuard[StrPath]:
    """Return whether `source` is a path, as opposed to a value in memory."""
    return isinstance(source, str | os.PathLike)


def is_frame(source: object) -> bool:
    """Return whether `source` is a pandas DataFrame, without importing pandas."""
    return all(hasattr(source, name) for name in ("items", "columns", "index"))


def format_source(source: object) -> str:
    """Return the name of the table `source` in messages."""
    return str(source) if is_path(source) else FRAME_NAME


def build_table(source: str, frame: Any) -> Table:
    """Return the table named `source` of `frame`, a DataFrame or a dict of columns.

    A missing value is an empty cell. Each named level of the index is a column, unless one has its name.

    Raises:
        InputError: `frame` has another type, or columns of different lengths.
    """
    if not (is_frame(frame) or (isinstance(frame, Mapping) and all(map(_is_column, frame.values())))):
        raise InputError(f"A table must be a path or a pandas DataFrame, not {format_type(frame)}.")
    columns = [(_format_name(name, number), values) for number, (name, values) in enumerate(frame.items(), 1)]
    index = frame.index if is_frame(frame) else None
    if index is not None:
        names = {name for name, _ in columns}
        columns += [
            (header, index.get_level_values(level))
            for level, name in enumerate(index.names)
            if name is not None and (header := _format_name(name, len(columns) + level + 1)) not in names
        ]
    lengths = {len(values) for _, values in columns}
    if len(lengths) > 1:
        raise InputError(f"{source} has columns of different lengths: {sorted(lengths)}.")
    dtypes = {name: getattr(values, "dtype", None) for name, values in columns}
    return Table(
        source,
        tuple(name for name, _ in columns),
        tuple(format_cells(values) for _, values in columns),
        range(1, max(lengths, default=0) + 1),
        index=index,
        categories={
            name: tuple(format_cells(dtype.categories)) if dtype.ordered else ()
            for name, dtype in dtypes.items()
            if dtype is not None and dtype.name == "category"
        },
    )


def format_cells(values: Any) -> Sequence[str]:
    """Return the text of each of `values`, which are a column or a list; "" for a missing value."""
    dtype = getattr(values, "dtype", None)
    if dtype is not None and dtype.kind == "f" and getattr(dtype, "itemsize", 8) < 8:
        # Through its shortest text, so that the float32 0.1 does not become 0.100000001.
        values = np.asarray(values, f"f{dtype.itemsize}").astype(str).astype(np.float64)
    cells = list(map(_format_value, values.tolist() if hasattr(values, "tolist") else values))
    if hasattr(values, "isna"):
        for row in np.flatnonzero(values.isna()).tolist():
            cells[row] = ""
    return cells


def _is_column(values: object) -> bool:
    return isinstance(values, list | tuple | range) or getattr(values, "ndim", 0) == 1


def _format_name(name: object, number: int) -> str:
    """Return the header of the column `name`, whose position is `number`. A MultiIndex's parts are joined."""
    parts = map(_format_value, name if isinstance(name, tuple) else [name])
    return " ".join(" / ".join(filter(None, parts)).split()) or f"column {number}"


def _format_value(value: object) -> str:
    if isinstance(value, float):
        # A column of integer ids has floats if one is missing, and an id needs all its digits.
        if value.is_integer() and abs(value) < 2**63:
            return str(int(value))
        # More digits would show the rounding error of the binary number.
        return f"{value:.15g}" if value == value else ""
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value).strip()
