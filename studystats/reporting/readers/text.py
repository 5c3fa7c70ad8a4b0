"""The sentences on a reader analysis, for the terminal and the report."""

from collections.abc import Iterator

from studystats.analysis.readers.results import MODEL, NONINFERIOR, ReaderAnalysis, ReaderComparison
from studystats.analysis.results import Results
from studystats.analysis.verdicts import DIFFERENT, EQUIVALENT, INCONCLUSIVE
from studystats.common.reports.elements import format_bounds, format_estimate
from studystats.inference.crossed import ALPHA
from studystats.reporting.wording import format_p_statement

MEASURE_LABELS = {"auc": "AUC", "sensitivity": "Sensitivity", "specificity": "Specificity"}
_SAMPLED_FACTORS = {
    "none": "readers and cases random",
    "readers": "readers fixed and cases random",
    "cases": "readers random and cases fixed",
}
_COVARIANCE_LABELS = {"jackknife": "jackknife", "delong": "DeLong"}


def get_reported_analysis(results: Results) -> ReaderAnalysis | None:
    """Return the reader analysis of `results` if it is the main one or has a verdict."""
    analysis = results.readers
    return analysis if analysis and (analysis.is_main_analysis or analysis.verdicts) else None


def format_level(analysis: ReaderAnalysis, level: str) -> str:
    """Return `level` with the name of the factor of `analysis`."""
    return level if level == MODEL else f"{analysis.factor} = {level}" if analysis.factor else "the readers"


def format_pair(analysis: ReaderAnalysis, comparison: ReaderComparison) -> str:
    """Return the levels of `comparison` as "factor = later vs earlier"."""
    earlier, later = comparison.levels
    return f"{format_level(analysis, later)} vs {earlier}"


def format_interval(estimate: float | None, ci: tuple[float, float] | None) -> str:
    """Return `estimate`, followed by `ci` in brackets if there is one."""
    return format_estimate(estimate) + (f" [{format_bounds(ci, separator=', ')}]" if ci else "")


def format_reader_comparison(analysis: ReaderAnalysis, comparison: ReaderComparison) -> str:
    """Return `comparison`, which is part of `analysis`, as a sentence."""
    subject = f"{MEASURE_LABELS[comparison.measure]}, {format_pair(analysis, comparison)}"
    effect = format_interval(comparison.estimate, comparison.ci)
    if comparison.p_holm is None or comparison.estimate is None:
        return f"{subject}: " + f"{effect}; " * (comparison.estimate is not None) + str(comparison.reason)
    verdict = {
        DIFFERENT: "higher" if comparison.estimate > 0 else "lower",
        NONINFERIOR: "no difference shown",
        EQUIVALENT: "equivalent",
        INCONCLUSIVE: INCONCLUSIVE,
    }[comparison.verdict]
    text = f"{subject}: {verdict}, {effect}, {format_p_statement(comparison.p_holm)}"
    if (p := comparison.p_noninferiority) is not None:
        claim = NONINFERIOR if p < ALPHA / 2 else "not shown non-inferior"
        text += f"; {claim} at a margin of {comparison.margin:g}, one-sided {format_p_statement(p)}"
    return text + " (exploratory)" * comparison.exploratory


def list_reader_conclusions(results: Results) -> dict[str, list[str]]:
    """Return the sentences on the reader analysis by heading, if it is the main analysis of `results`."""
    if not (analysis := results.readers) or not analysis.is_main_analysis:
        return {}
    # Model comparisons without a verdict are left to the report's table, unless there is nothing else.
    comparisons = analysis.comparisons + [
        comparison
        for comparison in analysis.model_comparisons
        if comparison.p_holm is not None or not analysis.comparisons
    ]
    lines = [
        format_reader_comparison(analysis, comparison)
        for comparison in sorted(comparisons, key=lambda comparison: comparison.exploratory)
        if comparison.measure not in analysis.reasons
    ]
    for reason in dict.fromkeys(analysis.reasons.values()):
        labels = [MEASURE_LABELS[name] for name, cause in analysis.reasons.items() if cause == reason]
        lines.append(f"{' and '.join([labels[0], *map(str.lower, labels[1:])])}: {reason}")
    return {f"Readers (Obuchowski-Rockette, {_SAMPLED_FACTORS[analysis.fixed]})": [*lines, *analysis.notes]}


def iter_reader_measures(results: Results) -> Iterator[tuple[str, str]]:
    """Yield the label and the text of each line of means and agreement in the terminal's summary."""
    if not (analysis := results.readers) or not analysis.is_main_analysis:
        return
    for measure, label in MEASURE_LABELS.items():
        lines = [
            f"{format_interval(mean.estimate, mean.ci)}, {format_level(analysis, mean.level)}"
            for mean in analysis.means
            if mean.measure == measure
        ]
        if measure in analysis.model:
            lines.append(f"{format_estimate(analysis.model[measure])}, {MODEL}")
        yield from ((label * (index == 0), line) for index, line in enumerate(lines))
    for label, by_level in (("Fleiss's kappa", analysis.kappa), ("ICC(2,1)", analysis.icc)):
        lines = [
            f"{format_interval(agreement.estimate, agreement.ci)}, {format_level(analysis, level)}"
            for level, agreement in by_level.items()
            if agreement.estimate is not None
        ]
        yield from ((label * (index == 0), line) for index, line in enumerate(lines))


def describe_reader_methods(results: Results) -> Iterator[str]:
    """Yield the sentences of the methods paragraph on the reader analysis of `results`."""
    if not (analysis := get_reported_analysis(results)):
        return
    names = ["the empirical AUC"] * bool(analysis.auc) + ["sensitivity and specificity"] * bool(
        analysis.sensitivity
    )
    yield (
        f"On {analysis.positive_cases:,} positive and {analysis.negative_cases:,} negative cases, we "
        f"analysed {', '.join(names) or 'the readings'} by the Obuchowski-Rockette method with Hillis's "
        f"degrees of freedom, {_COVARIANCE_LABELS[analysis.covariance]} covariances, and "
        f"{_SAMPLED_FACTORS[analysis.fixed]}. "
        "Its tests were two-sided at 5%, with Holm's correction within each measure."
    )
    if analysis.threshold is not None and results.data.scale.threshold is None:
        yield f"Ratings of {analysis.threshold:g} or more counted as positive."
    if analysis.model_comparisons:
        yield "Each reader was compared with the model alone on the cases that they read."
    comparisons = analysis.all_comparisons
    for measure, margin in {result.measure: result.margin for result in comparisons if result.margin}.items():
        name = "the AUC" if measure == "auc" else measure
        yield f"Non-inferiority in {name} was tested one-sided at 2.5%, with a margin of {margin:g}."
    coefficients = ["Fleiss's kappa"] * bool(analysis.kappa) + ["ICC(2,1)"] * bool(analysis.icc)
    yield f"Agreement between readers was measured by {' and '.join(coefficients)}."
