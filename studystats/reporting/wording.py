"""The number formats and sentences that the terminal summary and the report share."""

import itertools

from studystats.analysis.advice.assistance import WITH_AND_WITHOUT
from studystats.analysis.advice.team import BEAT_BOTH, TEAM, WORSE_THAN_ONE, TeamPerformance
from studystats.analysis.changes import AS_SAMPLED, BEFORE_AND_AFTER, BY_ADVICE
from studystats.analysis.contrasts import FINDING_SUBSETS
from studystats.analysis.descriptives import Rate
from studystats.analysis.factorial.contrasts import INTERACTIONS, PLANNED, SIMPLE_EFFECTS
from studystats.analysis.outcomes import get_outcome
from studystats.analysis.results import Results
from studystats.analysis.verdicts import (
    DIFFERENT,
    EQUIVALENT,
    INCONCLUSIVE,
    NEGLIGIBLE,
    NO_VARIATION,
    UNANSWERABLE,
    Comparison,
)
from studystats.common.errors import format_count
from studystats.common.reports.elements import format_bounds, format_estimate, format_p_value

_LEADING_FAMILIES = (
    WITH_AND_WITHOUT,
    "influence",
    BEFORE_AND_AFTER,
    BY_ADVICE,
    "conditions",
    "right and wrong advice",
    INTERACTIONS,
    PLANNED,
)
_DETAIL_FAMILIES = (
    "influence, by condition",
    AS_SAMPLED,
    SIMPLE_EFFECTS,
    *(f"findings, {subset}" for subset, suffix in FINDING_SUBSETS.items() if suffix),
)
MIXED_ADVICE_NOTE = (
    "Some advice was a category and some a number, so weights were compared as the fraction of the distance "
    "to the advised side of the threshold that was covered"
)
RELIANCE_LEGEND = (
    "RAIR (relative AI reliance): was wrong, and took right advice. "
    "RSR (relative self-reliance): was right, and resisted wrong advice. "
    "The outcome self_reliance is not RSR: it is the rate of rejecting right advice."
)
RATE_NAMES = {
    "switch_fraction": "Switch fraction",
    "accuracy_before": "Accuracy before",
    "accuracy_after": "Accuracy after",
    "advice_accuracy": "Accuracy of the advice",
    "rair": "Took right advice (RAIR)",
    "rsr": "Resisted wrong advice (RSR)",
    "over_reliance": "Over-reliance",
    "self_reliance": "Rejected right advice",
    "spoiled": "Spoiled by wrong advice",
    "agreed_with_right_advice": "Agreed with right advice",
    "agreed_with_wrong_advice": "Agreed with wrong advice",
}


def format_p_statement(p: float) -> str:
    """Format `p` as in "p = 0.020" or "p < 0.001"."""
    return f"p {'= ' * (p >= 0.001)}{format_p_value(p)}"


def format_effect(comparison: Comparison) -> str:
    """Format the estimate and interval of `comparison`; for a proportion, in percentage points."""
    if comparison.estimate is None:
        return format_estimate(None)
    if comparison.is_proportion:
        text, spec = f"{100 * comparison.estimate:+z.1f} points", "+z.1%"
    else:
        text, spec = format_estimate(comparison.estimate), None
    if comparison.ci:
        text += f" [{format_bounds(comparison.ci, spec, ', ').replace('%', '')}]"
    if ratio := comparison.odds_ratio:
        text += f", odds ratio {ratio.estimate:.3g} [{format_bounds(ratio.ci, '.3g', ', ')}]"
    return text


def format_team(team: TeamPerformance) -> str:
    """Return the verdict on `team` as a sentence."""
    subject = "On this study's cases, the team" + f" with {team.trials}" * (team.trials != "all")
    if team.verdict == UNANSWERABLE:
        reason = next(part.reason for part in team.comparisons if part.p is None)
        return f"{subject} cannot be compared with the reader and the model alone: {reason}"
    claim = {
        BEAT_BOTH: "beat both the reader and the model alone",
        WORSE_THAN_ONE: "was worse than the reader or the model alone",
        INCONCLUSIVE: "was not shown to beat both the reader and the model alone",
    }[team.verdict]
    against_reader, against_model = map(format_effect, team.comparisons)
    effects = f"{against_reader} against the reader, {against_model} against the model"
    return f"{subject} {claim}: {team.outcome} {effects}"


def format_comparison(comparison: Comparison) -> str:
    """Return `comparison` as a sentence that claims no more than its verdict."""
    if comparison.reason == NO_VARIATION and len(means := set(comparison.means.values())) == 1:
        return f"{comparison.name}: no difference to test, since every trial has {means.pop():g}"
    if comparison.p_holm is None:
        return f"{comparison.name}: {comparison.reason}"
    subject = comparison.claim or comparison.name
    if comparison.verdict == NEGLIGIBLE:
        subject += f", but by less than the margin of {comparison.margin:g}"
    elif comparison.verdict == EQUIVALENT and comparison.outcome == "findings":
        subject = f"Users agree with the model on {subject} (margin {comparison.margin:g})"
    elif comparison.verdict == EQUIVALENT:
        subject = f"No difference in {subject[0].lower()}{subject[1:]} (margin {comparison.margin:g})"
    elif comparison.verdict == DIFFERENT and comparison.family.startswith("influence"):
        subject += " (weight of advice)" * (comparison.outcome == "weight_of_advice")
    tests = [] if comparison.verdict == EQUIVALENT else [format_p_statement(comparison.p_holm)]
    if comparison.verdict in (EQUIVALENT, NEGLIGIBLE) and comparison.p_equivalence is not None:
        tests.append(f"equivalence {format_p_statement(comparison.p_equivalence)}")
    p_text = ", ".join(tests)
    return f"{subject}: {format_effect(comparison)}, {p_text}" + " (exploratory)" * comparison.exploratory


def _list_main_conclusions(results: Results, main: list[Comparison]) -> dict[str, list[str]]:
    """Return the sentences on the main outcome of `results`, whose comparisons are `main`, by heading."""
    if results.primary == TEAM:
        return {"Findings on the primary outcome, the team": list(map(format_team, results.team))}
    has_no_verdict = (INCONCLUSIVE, UNANSWERABLE)
    main = sorted(
        main, key=lambda item: (item.family != PLANNED, item.exploratory, item.verdict in has_no_verdict)
    )
    lines = ["Inconclusive. " * (item.verdict == INCONCLUSIVE) + format_comparison(item) for item in main]
    kind = (
        "the primary outcome, "
        if results.primary
        else "the main outcome, " * (not _get_reader_verdicts(results))
    )
    return {f"Findings on {kind}{get_outcome(results.main or '').label}": lines}


def _get_reader_verdicts(results: Results) -> set[str]:
    """Return the verdicts of the reader analysis of `results`, if it is the main one."""
    return results.readers.verdicts if results.readers and results.readers.is_main_analysis else set()


def list_conclusions(results: Results) -> dict[str, list[str]]:
    """Return the sentences on the comparisons of `results` by heading, with the main outcome's first."""
    ordered = sorted(results.comparisons, key=lambda comparison: comparison.exploratory)
    threshold_error = results.data.threshold_error
    # One line stands for all that the threshold leaves unanswerable.
    ordered = [
        comparison for comparison in ordered if not threshold_error or comparison.reason != threshold_error
    ]

    def is_main(comparison: Comparison) -> bool:
        is_leading = comparison.family in _LEADING_FAMILIES and results.primary != TEAM
        return comparison.family == PLANNED or (is_leading and comparison.outcome == results.main)

    main, ordered = list(filter(is_main, ordered)), list(itertools.filterfalse(is_main, ordered))
    lines = _list_main_conclusions(results, main)
    leading = [comparison for comparison in ordered if comparison.family in _LEADING_FAMILIES]
    findings = [
        format_comparison(comparison)
        for comparison in ordered
        if comparison.verdict in (DIFFERENT, NEGLIGIBLE, EQUIVALENT)
        and comparison.family not in _DETAIL_FAMILIES
    ]
    readings: dict[str, list[str]] = {}
    for finding in results.sliders.findings if results.sliders else ():
        if finding.reading != INCONCLUSIVE:
            readings.setdefault(finding.reading, []).append(finding.name)
    findings += [f"Users were {reading} on: {', '.join(names)}" for reading, names in readings.items()]
    if results.primary != TEAM:
        findings += [
            format_team(team) + " (exploratory)" * bool(results.primary)
            for team in results.team
            if team.verdict == BEAT_BOTH
        ]
    verdicts = {*(comparison.verdict for comparison in main), *_get_reader_verdicts(results)}
    is_inconclusive = verdicts <= {INCONCLUSIVE, UNANSWERABLE}
    if (main or ordered) and is_inconclusive and not findings and results.primary != TEAM:
        findings = ["No main comparison is conclusive. That is not evidence of no difference."]
    lines["Other findings" if any(lines.values()) else "Findings"] = findings
    for heading, verdict in (("Inconclusive", INCONCLUSIVE), ("These data cannot answer", UNANSWERABLE)):
        lines[heading] = [
            format_comparison(comparison) for comparison in leading if comparison.verdict == verdict
        ]
        if secondary_count := sum(comparison.verdict == verdict for comparison in ordered) - len(
            lines[heading]
        ):
            lines[heading].append(
                f"{format_count(secondary_count, 'secondary comparison')}, in the report's table"
            )
    if threshold_error:
        lines["These data cannot answer"].insert(0, f"Accuracy and reliance: {threshold_error}")
    return {heading: group for heading, group in lines.items() if group}


def collect_rates(results: Results) -> dict[str, Rate]:
    """Return the rates in `results`, by display name."""
    rates = {"Agreement": results.agreement}
    rates |= {name: getattr(results.reliance, field, None) for field, name in RATE_NAMES.items()}
    # Without first estimates, over-reliance is agreement with wrong advice: list it once.
    values = list(rates.values())
    return {
        name: rate for index, (name, rate) in enumerate(rates.items()) if rate and rate not in values[:index]
    }


def format_study_size(results: Results) -> str:
    """Return the numbers of trials, participants and cases in `results`."""
    data = results.data
    if not data.trials:
        return format_count(data.participants, "participant")
    counts = zip((data.trials, data.participants, data.cases), ("trial", "participant", "case"), strict=True)
    return ", ".join(format_count(count, noun) for count, noun in counts)


def list_data_notes(results: Results) -> list[str]:
    """Return notes on the scale, exclusions, missing values and unused columns behind `results`."""
    data = results.data
    has_estimates = results.weight_of_advice or results.reliance or data.scale.categories or data.scale.range
    notes = [f"Estimates are {data.scale.format_description()}"] if has_estimates else []
    if data.mixed_advice:
        notes.append(MIXED_ADVICE_NOTE)
    if data.first_positive is not None:
        notes.append(
            f"Accuracy, agreement and reliance rest on that threshold, which {data.first_positive:.0%} of "
            "first estimates reach; --threshold sets another"
        )
    notes += [f"Left out: {count:,} {reason}" for reason, count in data.dropped.items()]
    if count := results.design.repeated_readings:
        notes.append(
            f"{format_count(count, 'trial')} repeat a participant's case in another condition or session"
        )
    if data.missing:
        notes.append(
            "Empty cells: " + ", ".join(f"{count:,} in {role}" for role, count in data.missing.items())
        )
    if data.ignored:
        more = f" and {len(data.ignored) - 8:,} more" * (len(data.ignored) > 8)
        notes.append(f"Not used: {', '.join(name[:40] for name in data.ignored[:8])}{more}")
    return notes
