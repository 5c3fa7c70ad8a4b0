"""The report's tables, which are rendered as HTML, CSV and LaTeX."""

from collections.abc import Sequence
from dataclasses import astuple

from studystats.analysis.descriptives import SampleSummary, TrustSummary
from studystats.analysis.results import Results
from studystats.analysis.verdicts import Comparison
from studystats.common.reports.elements import ReportTable, Row, format_bounds
from studystats.reporting.paper.tables import build_published_tables
from studystats.reporting.wording import MIXED_ADVICE_NOTE, RELIANCE_LEGEND, collect_rates


def build_tables(results: Results) -> dict[str, ReportTable]:
    """Return the tables of `results` that have rows, by the stem of their exported files."""
    tables = {
        **_build_comparison_tables(results),
        **_build_descriptive_tables(results),
        **(_build_trust_tables(results.trust) if results.trust else {}),
        **build_published_tables(results.published),
    }
    return {name: table for name, table in tables.items() if table.rows}


def _build_comparison_tables(results: Results) -> dict[str, ReportTable]:
    margin_columns = (
        ("Margin", "p equivalence") if any(result.margin for result in results.comparisons) else ()
    )

    def build_row(result: Comparison) -> Row:
        numbers = result.n, result.estimate, *(result.ci or (None, None)), result.p, result.p_holm
        equivalence = (result.margin, result.p_equivalence) if margin_columns else ()
        remark = f": {result.reason}" if result.reason else " (exploratory)" * result.exploratory
        return result.holm_family, result.name, *numbers, *equivalence, result.verdict + remark

    return {
        "comparisons": ReportTable(
            "All comparisons",
            (
                "Family",
                "Comparison",
                "n",
                "Estimate",
                "Lower",
                "Upper",
                "p",
                "p Holm",
                *margin_columns,
                "Verdict",
            ),
            list(map(build_row, results.comparisons)),
            "Lower and Upper bound the 95% interval. Holm's correction spans a family."
            + " p equivalence is that of two one-sided tests that the difference is within the margin; the "
            "other p-values test for a difference." * bool(margin_columns),
        ),
        "mixed-models": ReportTable(
            "Customary mixed models of the clipped weight of advice",
            ("Comparison", "Model", "Estimate", "SE", "df", "p"),
            [(fit.name, fit.model, fit.estimate, fit.se, fit.df, fit.p) for fit in results.mixed_models],
            "For comparison with other work. A model without slopes overstates the evidence if effects vary.",
        ),
    }


def build_summary_table(title: str, heading: str, summaries: Sequence[SampleSummary]) -> ReportTable:
    """Return one row for each of `summaries`, with their names under `heading`."""
    rows = [(row.name, row.n, row.mean, row.sd, row.minimum, row.median, row.maximum) for row in summaries]
    return ReportTable(title, (heading, "n", "Mean", "SD", "Min", "Median", "Max"), rows)


def _build_descriptive_tables(results: Results) -> dict[str, ReportTable]:
    weights = {"all": results.weight_of_advice, **results.weight_by_condition}
    means = ("Absolute", "Signed", "Clipped", "Bounded")
    return {
        "weight-of-advice": ReportTable(
            "Weight of advice",
            ("Trials", "n", "Undefined", "Missing", *means, "Median", "Unmoved", "Away", "Overshot"),
            [(name, *astuple(weight)) for name, weight in weights.items() if weight],
            "Means of the absolute and signed weight, and of the signed one clipped to 0 to 1 or bounded to "
            "-1 to 1. The median is of the absolute weight."
            + f" {MIXED_ADVICE_NOTE}, as in the conditions' rows."
            * results.data.mixed_advice,
        ),
        "rates": ReportTable(
            "Agreement, accuracy and reliance",
            ("Measure", "Count", "Of", "Rate", "Lower", "Upper", "Definition"),
            [
                (name, rate.count, rate.n, rate.rate, *(rate.ci or (None, None)), rate.definition)
                for name, rate in collect_rates(results).items()
            ],
            "A 95% interval needs trials from two participants and two cases."
            + f" {RELIANCE_LEGEND}" * bool(results.reliance and results.reliance.rair),
        ),
        "accuracy": ReportTable(
            "Accuracy by the advice given",
            ("Trials", "n", "Before", "After"),
            list(map(astuple, results.accuracy)),
            "Accuracy over all trials depends on how much wrong advice the study included.",
        ),
        "sliders": ReportTable(
            "Use of the sliders",
            ("Finding", "n", "Moved", "Mean shift", "Mean move", "Reading"),
            [astuple(finding) for finding in results.sliders.findings] if results.sliders else [],
            "The shift is user less model over all trials; the move is its size where the slider was moved. "
            "A reading of over-reliant or calibrated needs an equivalence margin.",
        ),
        "first-estimates": build_summary_table("First estimates by case", "Case", results.first_estimates),
        "participants": ReportTable(
            "Participants by category",
            ("Trait", "Answer", "Count", "Share"),
            [
                (trait.name, level, count, count / trait.answered if trait.answered else None)
                for trait in results.traits
                for level, count in (trait.counts or {"free text": trait.answered}).items()
                if trait.summary is None
            ],
        ),
        "participant-traits": build_summary_table(
            "Participants' numeric traits",
            "Trait",
            [trait.summary for trait in results.traits if trait.summary],
        ),
        "preferences": ReportTable(
            "Preferred explanation by role",
            ("Role", "Preference", "Count", "Share"),
            [
                (role, choice, count, count / sum(counts.values()))
                for role, counts in (results.preferences or {}).items()
                for choice, count in counts.items()
            ],
        ),
    }


def _build_trust_tables(trust: TrustSummary) -> dict[str, ReportTable]:
    reliability = trust.reliability
    alpha = f"undefined: {reliability.reason}"
    if reliability.ci:
        bounds = format_bounds(reliability.ci, "z.2f")
        alpha = f"{reliability.alpha:.2f} (95% interval {bounds}; n = {reliability.n:,})"
    questions = build_summary_table("Trust by question", "Question", trust.questions)
    item_rest = reliability.item_rest or [None] * len(trust.questions)
    # With one question per factor, the table of factors would repeat that of questions.
    factors = trust.factors if len(trust.factors) < len(trust.questions) else []
    return {
        "trust-questions": ReportTable(
            questions.title,
            (*questions.columns, "Item-rest r"),
            [(*row, r) for row, r in zip(questions.rows, item_rest, strict=True)],
            f"Overall trust, the median of the factors' means, is {trust.overall:.2f}. "
            f"Cronbach's alpha is {alpha}.",
        ),
        "trust-factors": build_summary_table("Trust by factor", "Factor", factors),
        "trust-participants": build_summary_table("Trust by participant", "Participant", trust.participants),
    }
