"""The description of a model's inputs, and the five features of the published model."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from studystats.common.html.display import Frame, build_frame

FloatArray = NDArray[np.float64]
BoolArray = NDArray[np.bool_]
IndexArray = NDArray[np.intp]
WEEKS = "weeks"
# The pandas type of each kind of feature.
FRAME_TYPES = {"number": "float64", "yes_no": "boolean", "category": "str"}


@dataclass(frozen=True)
class Feature:
    """One input of a model. Its value is always a float, and NaN if missing.

    Attributes:
        name: The key in a case, and the default column name in a table.
        label: The name to display.
        kind: Whether the value is a number in `unit`, 1 for yes and 0 for no, or an index into `levels`.
        unit: The unit of a number.
        decimals: The decimal digits to display of a number.
        levels: The values of a category.
        source_unit: The unit in the training table, if that was not `unit`. A bare number may be in either.
    """

    name: str
    label: str
    kind: Literal["number", "yes_no", "category"] = "number"
    unit: str = ""
    decimals: int = 1
    levels: tuple[str, ...] = ()
    source_unit: str = field(default="", compare=False)

    def format_value(self, value: float) -> str:
        """Format `value` with its unit; weeks as weeks+days if that is exact."""
        if self.kind == "yes_no":
            return "Yes" if value else "No"
        if self.kind == "category":
            return self.levels[int(value)]
        if self.unit == WEEKS and (days := round(value * 7)) > 0 and abs(value * 7 - days) < 0.01:
            return f"{days // 7}+{days % 7} {WEEKS}"
        return f"{round(value, self.decimals):z.12g} {self.unit}".rstrip()

    def format_range(self, low: float, high: float) -> str:
        """Format the range from `low` to `high`, followed by the unit."""
        return f"{low:.12g} to {high:.12g} {self.unit}".rstrip()

    def to_jsonable(self, value: float) -> float | bool | str | None:
        """Return `value` as a case file gives it; None for NaN."""
        if value != value:
            return None
        if self.kind == "number":
            return value
        return bool(value) if self.kind == "yes_no" else self.levels[int(value)]


def convert_to_frame(features: Sequence[Feature], values: FloatArray, index: object) -> Frame:
    """Return `values` of `features` as a DataFrame with `index`, each column in its own type."""
    pairs = zip(features, values.T.tolist(), strict=True)
    columns = {feature.name: list(map(feature.to_jsonable, column)) for feature, column in pairs}
    return build_frame(columns, index).astype(
        {feature.name: FRAME_TYPES[feature.kind] for feature in features}
    )


class HasFeatures(Protocol):
    """The part of a `Model` that reading and simulating cases depend on."""

    @property
    def features(self) -> tuple[Feature, ...]:
        """The model's inputs, in column order."""


PAPER_FEATURES = {
    feature.name: feature
    for feature in (
        Feature("family_history", "Family history of diabetes", "yes_no"),
        Feature("age", "Age", unit="years"),
        Feature("weight", "Weight", unit="kg"),
        Feature("white_cell_count", "White cell count", unit="×10⁹/L"),
        Feature("gestational_age", "Gestational age", unit=WEEKS),
    )
}
