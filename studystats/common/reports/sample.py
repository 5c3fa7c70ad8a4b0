"""A prediction model's sample: the rows that were excluded, and whether the rest are enough."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from studystats.common.errors import format_count
from studystats.common.reports.elements import ReportFigure, ReportTable, Row
from studystats.common.reports.flow import FlowStep, draw_flow_diagram

_TITLES = {True: "Sample size for developing the model", False: "Sample size for measuring the model"}
_TARGETS = {
    True: "Minimum sizes by Riley et al. (Stat Med 2019), for shrinkage of at most 10%, optimism of at most "
    "0.05 in Nagelkerke's R-squared, and the overall risk within 0.05.",
    False: "Minimum sizes by Riley et al. (Stat Med 2021), for 95% intervals 0.2 wide for the ratio of "
    "observed to expected events and for the calibration slope, and 0.1 wide for the AUROC.",
}


class RowFlow(NamedTuple):
    """The `analysed_count` of `unit`s, and the `exclusions` before it, in order, by reason.

    A reason follows its count in a sentence, as in "with no outcome".
    """

    unit: str
    analysed_count: int
    exclusions: Mapping[str, int]

    @property
    def total_count(self) -> int:
        """The count before any exclusion."""
        return self.analysed_count + sum(self.exclusions.values())

    def format_sentence(self) -> str:
        """Return the sentence that counts every exclusion."""
        total = format_count(self.total_count, self.unit)
        if not (reasons := [f"{count:,} {reason}" for reason, count in self.exclusions.items() if count]):
            return f"None of the {total} was left out."
        return f"We left out {self.total_count - self.analysed_count:,} of {total}: {'; '.join(reasons)}."

    def build_table(self) -> ReportTable:
        """Return a row for each exclusion, with the count that remains."""
        remaining_count = self.total_count
        rows: list[Row] = [("In the data", None, remaining_count)]
        for reason, count in self.exclusions.items():
            remaining_count -= count
            rows += [(reason[0].upper() + reason[1:], count, remaining_count)] * bool(count)
        return ReportTable(f"Flow of {self.unit}s", ("Step", "Left out", "Remaining"), rows)

    def draw_diagram(self, details: Sequence[str]) -> ReportFigure:
        """Return the flow diagram, whose last box also has the lines `details`."""
        steps = [
            FlowStep("In the data", [format_count(self.total_count, self.unit)]),
            *(
                FlowStep("Left out", [f"{count:,} {reason}"], is_exclusion=True)
                for reason, count in self.exclusions.items()
                if count
            ),
            FlowStep("Analysed", [format_count(self.analysed_count, self.unit), *details]),
        ]
        return ReportFigure(f"The flow of {self.unit}s.", draw_flow_diagram(steps))


class SampleSizeCheck(NamedTuple):
    """The `row_count` and `event_count` of an `outcome`, and `inference.sample_size`'s `minimum_sizes`."""

    outcome: str
    row_count: int
    event_count: int
    minimum_sizes: Mapping[str, int | None]

    @property
    def required_count(self) -> int | None:
        """The rows that meet every criterion; None if no number would."""
        sizes = [size for size in self.minimum_sizes.values() if size is not None]
        return max(sizes) if len(sizes) == len(self.minimum_sizes) else None

    @property
    def is_sufficient(self) -> bool:
        """Whether `row_count` meets every criterion."""
        return self.required_count is not None and self.row_count >= self.required_count


def build_sample_size_table(
    checks: Sequence[SampleSizeCheck], *, is_development: bool, note: str = ""
) -> ReportTable:
    """Return a row for each of `checks`, which are of development if `is_development`, above `note`."""
    criteria = list(checks[0].minimum_sizes) if checks else []
    rows: list[Row] = [
        (
            check.outcome,
            check.row_count,
            check.event_count,
            "yes" if check.is_sufficient else "no",
            *check.minimum_sizes.values(),
        )
        for check in checks
    ]
    return ReportTable(
        _TITLES[is_development],
        ("Outcome", "n", "Events", "Large enough", *(f"{name} needs" for name in criteria)),
        rows,
        f"{_TARGETS[is_development]} They take the observed prevalence and held-out AUROC as true, and "
        "rows as independent; a study's plan should use values from earlier work. "
        + "A dash means that no size suffices, since the AUROC is not above 0.5. "
        * any(check.required_count is None for check in checks)
        + note,
    )


def describe_sample_size(checks: Sequence[SampleSizeCheck], *, is_development: bool) -> str:
    """Return the verdict of `checks`, which are of development if `is_development`, as a sentence."""
    start = f"By Riley's criteria for {'developing' if is_development else 'measuring'} a model, the sample"
    if len(checks) != 1:
        sufficient_count = sum(check.is_sufficient for check in checks)
        return f"{start} is large enough for {sufficient_count} of {len(checks)} outcomes."
    (check,) = checks
    verdict = f"{start} of {check.row_count:,} is {'large enough' if check.is_sufficient else 'too small'}"
    if check.required_count is None:
        return f"{verdict}: none suffices while the AUROC is not above 0.5."
    return f"{verdict}: they ask for {check.required_count:,}."
