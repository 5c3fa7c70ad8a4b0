"""The text that `study-stats` prints."""

import re
from collections.abc import Iterator

from studystats.analysis.factorial.contrasts import PLANNED
from studystats.analysis.readers.readings import MEASURES
from studystats.analysis.results import Results
from studystats.common.errors import format_count, replace_control_characters
from studystats.common.reports.elements import format_bounds, format_estimate
from studystats.reporting.paper.preregistration import (
    DEPARTURES_HEADING,
    PLANNED_HEADING,
    split_planned_conclusions,
)
from studystats.reporting.readers.text import iter_reader_measures, list_reader_conclusions
from studystats.reporting.wording import (
    RELIANCE_LEGEND,
    collect_rates,
    format_study_size,
    list_conclusions,
    list_data_notes,
)

# The first section has the primary outcome. The report has every line.
MAX_FIRST_SECTION_LINES, MAX_SECTION_LINES = 8, 4
_ABSENT_COLUMNS = re.compile(r"needs .*:(NAME columns|preference)")
_REPORT_ONLY_RATES = ("Agreed with", "Accuracy of", "Switch fraction")


def list_all_conclusions(results: Results) -> dict[str, list[str]]:
    """Return the sentences on `results` by heading. The first heading is the primary outcome's."""
    conclusions, readers = list_conclusions(results), list_reader_conclusions(results)
    if results.primary:
        is_reader_first = results.primary in MEASURES
    else:
        has_plan = any(comparison.family == PLANNED for comparison in results.comparisons)
        is_reader_first = not has_plan and bool(results.readers and results.readers.verdicts)
    return readers | conclusions if is_reader_first else conclusions | readers


def summary(results: Results) -> str:
    """Return `results` as the text that `study-stats` prints."""
    sections = split_planned_conclusions(results, list_all_conclusions)
    for index, (heading, lines) in enumerate(sections.items()):
        limit = MAX_SECTION_LINES if index else MAX_FIRST_SECTION_LINES
        if len(lines) > limit + 1 and heading not in (PLANNED_HEADING, DEPARTURES_HEADING):
            sections[heading] = [*lines[:limit], f"{len(lines) - limit} more, in the report"]
    sections["Measures"] = [f"{name:<27} {text}" for name, text in iter_measures(results)]
    sections["Data"] = list_data_notes(results)
    sections["Researcher's note"] = results.researcher_note.splitlines()
    absent = [name for name, reason in results.skipped.items() if _ABSENT_COLUMNS.fullmatch(reason)]
    sections["Skipped"] = [
        f"{name}: {reason}" for name, reason in results.skipped.items() if name not in absent
    ]
    sections["Skipped"] += [f"{'; '.join(absent)}: the report names the columns that these need"] * bool(
        absent
    )
    blocks = [f"{results.title}{' (simulated)' * results.simulated}: {format_study_size(results)}"]
    blocks += ["\n  ".join([heading, *lines]) for heading, lines in sections.items() if lines]
    if results.comparisons:
        blocks.append("Intervals are 95%, with participants and cases taken as sampled; p is Holm-adjusted.")
    if results.reliance and results.reliance.rair:
        blocks.append(RELIANCE_LEGEND)
    return replace_control_characters("\n\n".join(blocks))


def iter_measures(results: Results) -> Iterator[tuple[str, str]]:
    """Yield the label and the text of each line of descriptive statistics in `results`."""
    yield from iter_reader_measures(results)
    if weight := results.weight_of_advice:
        yield (
            "Weight of advice",
            f"mean {format_estimate(weight.mean_bounded)} bounded to -1 to 1, as in the verdicts",
        )
        means = map(format_estimate, (weight.mean_signed, weight.mean_clipped, weight.mean_absolute))
        yield "", "mean {} signed, {} clipped, {} absolute".format(*means)
        moves = f"{weight.unmoved:,} unmoved, {weight.moved_away:,} moved away, {weight.overshot:,} overshot"
        yield "", f"{format_count(weight.n, 'trial')} ({moves}); {weight.undefined:,} undefined"
    for name, rate in collect_rates(results).items():
        if rate.rate is not None and not name.startswith(_REPORT_ONLY_RATES):
            interval = f" [{format_bounds(rate.ci, '.1%', ', ')}]" if rate.ci else ""
            yield name, f"{rate.rate:.1%}{interval}, {rate.count:,} of {rate.n:,}"
    for index, accuracy in enumerate(results.accuracy):
        initial = "" if accuracy.before is None else f"{accuracy.before:.1%} before, "
        yield "Accuracy" * (index == 0), f"{initial}{accuracy.after:.1%} after, {accuracy.name}"
    if (reliance := results.reliance) and reliance.error_after is not None:
        first = "" if reliance.error_before is None else f"{format_estimate(reliance.error_before)} before, "
        yield "Mean absolute error", f"{first}{format_estimate(reliance.error_after)} after"
    for flag in results.measures:
        if flag.name in ("timed_out", "advice_opened") and flag.mean is not None:
            yield (
                flag.name.replace("_", " ").capitalize(),
                f"{flag.mean:.1%} of {format_count(flag.n, 'trial')}",
            )
    if scores := [
        f"{format_estimate(row.mean)} {row.name}" for row in results.calibration if ", " not in row.name
    ]:
        yield "Brier score", ", ".join(scores)
    for test in results.published.changes:
        after, before = test.sides
        name = "estimate" if test.trials == "change" else test.trials
        yield f"Mean {name}", f"{format_estimate(before.mean)} before, {format_estimate(after.mean)} after"
    if (sliders := results.sliders) and sliders.share_moved is not None:
        untouched = f"none in {format_count(sliders.untouched_trials, 'trial')}"
        yield "Sliders moved", f"{sliders.share_moved:.1%}, {sliders.moved:,} of {sliders.n:,}; {untouched}"
    if trust := results.trust:
        scale = f" on {trust.range[0]:g} to {trust.range[1]:g}" if trust.range else ""
        alpha = "" if trust.reliability.alpha is None else f"; Cronbach's alpha {trust.reliability.alpha:.2f}"
        yield "Trust", f"{trust.overall:.2f}{scale}{alpha}"
