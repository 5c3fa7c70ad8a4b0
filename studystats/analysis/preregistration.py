"""Comparing an analysis with its study's preregistration."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING

from studystats.analysis.advice.team import TeamPerformance
from studystats.analysis.readers.results import ReaderComparison
from studystats.analysis.verdicts import Comparison
from studystats.common.documents import to_jsonable
from studystats.common.errors import format_count
from studystats.common.normalization import parse_yes_no
from studystats.responses.specs.spec import Spec, parse_spec
from studystats.study.spec_format import EXCLUSION_COLUMNS

if TYPE_CHECKING:
    from studystats.study.preregistration import Preregistration

# The fields of `Spec` that say how to read or label a table, and not how to analyse it.
_READING_FIELDS = (
    "title",
    "simulated",
    "sheet",
    "hidden_rows",
    "header_rows",
    "statements",
    "explicit_fields",
)


@dataclass(frozen=True)
class PreregistrationSummary:
    """The value of `preregistration` in `study-stats --json`.

    Attributes:
        study_hash: The hash of the study that was registered.
        record_hash: The hash of the registration, which its document also gives.
        registered_at: Its time in ISO 8601, UTC.
        hypotheses: Its hypotheses.
        participants: The planned number of participants, if one was stated.
        comparisons: The names of the planned comparisons. Every other one is exploratory.
        departures: A sentence for each difference between the registration and what was done.
    """

    study_hash: str
    record_hash: str
    registered_at: str
    hypotheses: list[str]
    participants: int | None
    comparisons: list[str]
    departures: list[str]


def format_comparison_name(comparison: Comparison | ReaderComparison | TeamPerformance) -> str:
    """Return the name by which a preregistration lists `comparison`."""
    if isinstance(comparison, Comparison):
        return comparison.name
    if isinstance(comparison, TeamPerformance):
        return f"The team against the reader and the model alone: {comparison.trials}"
    return f"Readers' {comparison.measure}: {' vs '.join(reversed(comparison.levels))}"


def compare_with_record(
    record: Preregistration, spec: Spec, participant_count: int, comparison_names: Collection[str]
) -> PreregistrationSummary:
    """Return `record`, and how an analysis of `participant_count` participants under `spec` departs from it.

    `comparison_names` are those of all the comparisons that the analysis made.
    """
    from studystats.study.preregistration import hash_record

    departures = []
    if hash_record(record) != record["record_hash"]:
        departures.append("The record was edited after registration: check it against the published document")
    if record["enrolled"]:
        departures.append(f"Registered after {format_count(record['enrolled'], 'participant')} had enrolled")
    if record["participants"] not in (None, participant_count):
        departures.append(f"Participants: {record['participants']:,} planned, {participant_count:,} analysed")
    departures += [f"The design changed: {change}" for change in record["design_changes"]]
    departures += _diff_specs(parse_spec(record["design"]).merge_plan(parse_spec(record["plan"])), spec)
    departures += [
        f"Planned, but not available: {name}"
        for name in record["comparisons"]
        if name not in comparison_names
    ]
    return PreregistrationSummary(
        record["study_hash"],
        record["record_hash"],
        record["registered_at"],
        record["hypotheses"],
        record["participants"],
        record["comparisons"],
        departures,
    )


def _diff_specs(planned: Spec, actual: Spec) -> Iterator[str]:
    def get_value(spec: Spec, name: str) -> object:
        value = _drop_default_rules(spec.exclude_where) if name == "exclude_where" else getattr(spec, name)
        return to_jsonable(value)

    def format_value(value: object) -> str:
        return "none" if value in (None, [], {}) else json.dumps(value, ensure_ascii=False)

    for name in (field.name for field in fields(Spec) if field.name not in _READING_FIELDS):
        if (planned_value := get_value(planned, name)) != (actual_value := get_value(actual, name)):
            values = f"{format_value(planned_value)} planned, {format_value(actual_value)} used"
            yield f"The plan's {name}: {values}"


def _drop_default_rules(rules: Mapping[str, Iterable[str]]) -> dict[str, Iterable[str]]:
    """Return the exclusion `rules` without those that every export's flags imply."""
    return {
        name: labels
        for name, labels in rules.items()
        if name not in EXCLUSION_COLUMNS or set(map(parse_yes_no, labels)) != {1}
    }
