"""The tables of a reader analysis."""

from studystats.analysis.readers.results import MODEL, ReaderAnalysis, ReaderComparison
from studystats.analysis.results import Results
from studystats.common.reports.elements import ReportTable, Row
from studystats.reporting.readers.text import MEASURE_LABELS, format_level, format_pair, get_reported_analysis

_NO_INTERVAL = (None, None)


def build_reader_tables(results: Results) -> dict[str, ReportTable]:
    """Return the tables of the reader analysis of `results` that have rows, by the stem of their files."""
    if not (analysis := get_reported_analysis(results)):
        return {}
    means: list[Row] = [
        (
            MEASURE_LABELS[mean.measure],
            format_level(analysis, mean.level),
            mean.readers,
            mean.estimate,
            *(mean.ci or _NO_INTERVAL),
        )
        for mean in analysis.means
    ]
    means += [
        (MEASURE_LABELS[name], MODEL, None, value, *_NO_INTERVAL) for name, value in analysis.model.items()
    ]
    tables = {
        "reader-comparisons": _build_comparison_table(analysis),
        "reader-means": ReportTable(
            "Readers' mean performance",
            ("Measure", "Level", "Readers", "Mean", "Lower", "Upper"),
            means,
            f"With 95% intervals, on {analysis.positive_cases:,} positive and "
            f"{analysis.negative_cases:,} negative cases.",
        ),
        "reader-individuals": _build_individual_table(analysis),
        "reader-agreement": ReportTable(
            "Agreement between readers",
            ("Coefficient", "Level", "Estimate", "Lower", "Upper"),
            [
                (name, format_level(analysis, level), result.estimate, *(result.ci or _NO_INTERVAL))
                for name, by_level in (("Fleiss's kappa", analysis.kappa), ("ICC(2,1)", analysis.icc))
                for level, result in by_level.items()
                if result.estimate is not None
            ],
            "Kappa is of decisions, and the ICC of ratings. The 95% intervals take readers as a sample.",
        ),
    }
    return {name: table for name, table in tables.items() if table.rows}


def _build_comparison_table(analysis: ReaderAnalysis) -> ReportTable:
    comparisons = analysis.all_comparisons
    margin_columns = ("Margin", "p non-inferior") if any(result.margin for result in comparisons) else ()

    def build_row(result: ReaderComparison) -> Row:
        numbers = result.estimate, *(result.ci or _NO_INTERVAL), result.se, result.df, result.p, result.p_holm
        margin = (result.margin, result.p_noninferiority) if margin_columns else ()
        verdict = result.verdict + (
            f": {result.reason}" if result.reason else " (exploratory)" * result.exploratory
        )
        return (
            MEASURE_LABELS[result.measure],
            format_pair(analysis, result),
            result.readers,
            *numbers,
            *margin,
            verdict,
        )

    return ReportTable(
        "Obuchowski-Rockette comparisons",
        (
            "Measure",
            "Comparison",
            "Readers",
            "Difference",
            "Lower",
            "Upper",
            "SE",
            "df",
            "p",
            "p Holm",
            *margin_columns,
            "Verdict",
        ),
        [build_row(result) for result in comparisons if result.measure not in analysis.reasons],
        "Intervals are 95%, and not adjusted. The findings word the verdict different as higher or lower."
        + " The p of non-inferiority is one-sided. The verdict non-inferior, worded as no difference shown, "
        "means that the first-named level is not worse by the margin." * bool(margin_columns),
    )


def _build_individual_table(analysis: ReaderAnalysis) -> ReportTable:
    levels = list(dict.fromkeys(mean.level for mean in analysis.means))
    results = {(result.reader, result.level): result for result in analysis.individuals}
    rows: list[Row] = []
    for measure, label in MEASURE_LABELS.items():
        for reader in (
            dict.fromkeys(reader for reader, _ in results) if measure not in analysis.reasons else ()
        ):
            first, *others = (getattr(results.get((reader, level)), measure, None) for level in levels)
            changes = (None if None in (first, value) else value - first for value in others)  # type: ignore[operator]
            rows.append((label, reader, first, *others, *changes))
    headings = [f"With {format_level(analysis, level)}" if analysis.factor else "Value" for level in levels]
    changes_headings = ["Change"] if len(levels) == 2 else [f"Change with {level}" for level in levels[1:]]
    note = "A change is from the first level." * (len(levels) > 1)
    return ReportTable("Each reader", ("Measure", "Reader", *headings, *changes_headings), rows, note)
