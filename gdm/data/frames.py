"""The columns of a scikit-learn estimator's DataFrame as features, and their values as numbers."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gdm.data.features import Feature, FloatArray
from studystats.common.errors import InputError, format_names, format_type
from studystats.common.html.display import build_frame
from studystats.common.tables import is_frame


@dataclass(frozen=True)
class FrameEncoder:
    """Converts between a DataFrame and [rows, features], in which a category is an index into its levels.

    Attributes:
        dtypes: The pandas type of each column, by name.
        levels: The values of each column that is not numeric, as a `pandas.Index`; None for another.
        missing_values: How each column spells a missing value. `OneHotEncoder` tells None from NaN.
    """

    dtypes: Any
    levels: list[Any]
    missing_values: list[Any]

    @classmethod
    def from_frame(cls, frame: Any) -> FrameEncoder:
        """Infer the encoding of `frame`. A categorical column has all its declared levels."""
        if frame.columns.has_duplicates:
            names = list(map(str, frame.columns[frame.columns.duplicated()]))
            raise InputError(f"The DataFrame has several columns named {format_names(names)}. Rename them.")
        levels = [
            None if is_numeric(column) else column.astype("category").cat.categories
            for _, column in frame.items()
        ]
        missing_values = [next(iter(column[column.isna()]), np.nan) for _, column in frame.items()]
        return cls(frame.dtypes, levels, missing_values)

    def encode_frame(self, frame: Any) -> FloatArray:
        """Return the values of `frame`, with NaN if missing. Raise `InputError` for an unknown level."""
        values = np.empty(frame.shape)
        for (name, column), levels, encoded in zip(frame.items(), self.levels, values.T, strict=True):
            is_present = column.notna().to_numpy()
            if levels is None:
                encoded[:] = np.nan
                encoded[is_present] = column[is_present].to_numpy(np.float64)
                continue
            encoded[:] = np.where(is_present, levels.get_indexer(column.astype(object)), np.nan)
            if (encoded < 0).any():
                raise InputError(
                    f"The column '{name}' has the value '{column[encoded < 0].iloc[0]}', which the training "
                    "rows do not have. Give the column a categorical dtype that lists every level."
                )
        return values

    def decode_values(self, values: FloatArray) -> Any:
        """Return the DataFrame that `encode_frame` maps to `values`."""
        import pandas

        columns = {}
        for index, ((name, dtype), levels) in enumerate(zip(self.dtypes.items(), self.levels, strict=True)):
            column = values[:, index]
            if levels is not None:
                is_missing, codes = np.isnan(column), np.nan_to_num(column, nan=-1).astype(np.intp)
                # The Series keeps the dtype object, which a DataFrame would convert to str.
                column = pandas.Series(levels.astype(dtype).array.take(codes, allow_fill=True), dtype=dtype)
                if dtype == np.object_:
                    column[is_missing] = self.missing_values[index]
            columns[name] = column
        return build_frame(columns).astype(self.dtypes)

    def get_level_labels(self) -> list[tuple[str, ...]]:
        """Return the text of each column's levels; () for a numeric column."""
        return [() if levels is None else tuple(map(str, levels)) for levels in self.levels]


def is_numeric(column: Any) -> bool:
    """Return whether the Series `column` has numbers or booleans, even if its dtype is object."""
    from pandas.api.types import infer_dtype

    kinds = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")
    return infer_dtype(column) in kinds


def convert_array(name: str, data: Any) -> Any:
    """Return `data`, a DataFrame or a matrix, as a DataFrame. Errors name the argument `name`."""
    if not is_frame(data):
        if not isinstance(data, np.ndarray | list) or np.ndim(data) != 2:
            raise InputError(f"{name} must be a DataFrame or a 2-dimensional array, not {format_type(data)}.")
        data = build_frame(data).infer_objects()
    if not data.size:
        raise InputError(f"{name} is empty: its shape is {data.shape}.")
    return data


def infer_feature(name: str, values: FloatArray, levels: tuple[str, ...]) -> Feature:
    """Return the feature `name`: a category if it has `levels`, and yes/no if its `values` are 0 and 1."""
    if levels:
        return Feature(name, name, "category", levels=levels)
    return Feature(name, name, "yes_no" if np.isin(values[~np.isnan(values)], (0, 1)).all() else "number")
