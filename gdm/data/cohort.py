"""A cohort: pregnancies with feature values and a known outcome."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gdm.data.features import BoolArray, Feature, FloatArray, IndexArray, convert_to_frame
from gdm.data.groups import assign_groups, group_copies, merge_groups
from studystats.common.files import StrPath
from studystats.common.html.display import DisplayableResult, Frame
from studystats.common.tables import write_table

MAX_COHORT_ROWS = 500_000
COHORT_SIGNATURE = b"gdm,simulated\r\n"


@dataclass(frozen=True, repr=False)
class Cohort(DisplayableResult):
    """Training data.

    Attributes:
        features: The description of each column of `values`.
        values: [pregnancies, features], with NaN for a missing value.
        outcomes: Whether each pregnancy had GDM.
        ids: Each row's patient id. A row without one is treated as a distinct woman.
        outcome_name: The column that `outcomes` came from.
        simulated: Whether every row is simulated.
        source_copies: An index for each row, shared by rows that are copies in the source table.
        index: Each row's label in the DataFrame that it came from, if any.
        name: The name of the file that it came from, without its directory.
        exclusions: The number of that table's rows that were left out, by reason and in order.
    """

    features: tuple[Feature, ...]
    values: FloatArray
    outcomes: BoolArray
    ids: Sequence[str] | None = None
    outcome_name: str = "gdm"
    simulated: bool = False
    source_copies: IndexArray | None = None
    index: Any = None
    name: str = ""
    exclusions: Mapping[str, int] = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.outcomes)

    def to_frame(self) -> Frame:
        """Return a column for each feature and one for the outcome, with the index of the input."""
        frame = convert_to_frame(self.features, self.values, self.index)
        return frame.assign(**{self.outcome_name: self.outcomes})

    def _format_headline(self) -> str:
        return (
            f"{len(self):,} {'simulated ' * self.simulated}rows, {self.outcomes.sum():,} with GDM; "
            f"features: {', '.join(feature.name for feature in self.features)}"
        )

    @cached_property
    def copies(self) -> IndexArray:
        """An index from 0 for each row, which its copies share."""
        copies = group_copies(self.values.T, self.outcomes)
        return copies if self.source_copies is None else merge_groups(copies, self.source_copies)

    @cached_property
    def groups(self) -> IndexArray:
        """An index from 0 for each row, which its copies and the woman's other rows share."""
        return merge_groups(assign_groups(self.ids, len(self)), self.copies)

    def select_rows(self, rows: IndexArray) -> Cohort:
        """Return the cohort of the row indices `rows`."""
        return dataclasses.replace(
            self,
            values=self.values[rows],
            outcomes=self.outcomes[rows],
            ids=None if self.ids is None else [self.ids[row] for row in rows],
            source_copies=None if self.source_copies is None else self.source_copies[rows],
            index=None if self.index is None else self.index[rows],
        )


def write_cohort(cohort: Cohort, path: StrPath) -> None:
    """Write a CSV file that `read_cohort` and `read_cases` read with no options.

    Args:
        cohort: The rows to write.
        path: The output file. It gets mode 0600 unless `cohort` is simulated.
    """
    labels = ("no", "yes")

    def format_cell(feature: Feature, value: float) -> object:
        cell = feature.to_jsonable(value)
        if isinstance(cell, bool):
            return labels[cell]
        return int(cell) if isinstance(cell, float) and cell.is_integer() else cell

    rows = (
        [
            name,
            *map(format_cell, cohort.features, values, strict=True),
            labels[outcome],
            labels[cohort.simulated],
        ]
        for name, values, outcome in zip(
            cohort.ids or [""] * len(cohort), cohort.values.tolist(), cohort.outcomes.tolist(), strict=True
        )
    )
    names = (
        f"{feature.name} ({feature.unit})" if feature.source_unit else feature.name
        for feature in cohort.features
    )
    header = ["id", *names, "gdm", "simulated"]
    write_table(path, header, rows, private=not cohort.simulated)
