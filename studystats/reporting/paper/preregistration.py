"""Separating a report's planned conclusions from the others."""

from collections.abc import Callable
from dataclasses import replace

from studystats.analysis.preregistration import format_comparison_name
from studystats.analysis.results import Results
from studystats.analysis.verdicts import INCONCLUSIVE
from studystats.reporting.readers.text import format_reader_comparison
from studystats.reporting.wording import format_comparison, format_team

PLANNED_HEADING, DEPARTURES_HEADING = "Planned comparisons", "Departures from the preregistration"

type Sections = dict[str, list[str]]


def split_planned_conclusions(results: Results, list_sections: Callable[[Results], Sections]) -> Sections:
    """Return the sentences by heading of `list_sections`, after any preregistered ones in `results`."""
    if not (record := results.preregistration):
        return list_sections(results)
    planned = [
        "Inconclusive. " * (item.verdict == INCONCLUSIVE) + format_comparison(item)
        for item in results.comparisons
        if item.name in record.comparisons
    ]
    planned += [
        format_team(team) for team in results.team if format_comparison_name(team) in record.comparisons
    ]
    unplanned = replace(results, comparisons=[item for item in results.comparisons if item.exploratory])
    if readers := results.readers:
        planned[:0] = [
            format_reader_comparison(readers, item)
            for item in readers.all_comparisons
            if format_comparison_name(item) in record.comparisons
        ]
    others = list_sections(unplanned)
    others = {heading: [line for line in lines if line not in planned] for heading, lines in others.items()}
    sections = {
        "Preregistration": [
            f"Registered at {record.registered_at}",
            f"Study hash {record.study_hash[:16]}, record hash {record.record_hash[:16]}",
            *(f"H{number}: {text}" for number, text in enumerate(record.hypotheses, 1)),
        ],
        PLANNED_HEADING: planned,
        DEPARTURES_HEADING: record.departures or ["None"],
        **{f"Not planned: {heading[0].lower()}{heading[1:]}": lines for heading, lines in others.items()},
    }
    return {heading: lines for heading, lines in sections.items() if lines}
