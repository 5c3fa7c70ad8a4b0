"""The tables of the factorial models, the further measures and the team."""

from dataclasses import astuple

from studystats.analysis.factorial.contrasts import format_level
from studystats.analysis.outcomes import get_outcome
from studystats.analysis.results import Results
from studystats.common.reports.elements import ReportTable
from studystats.reporting.tables import build_summary_table


def build_model_tables(results: Results) -> dict[str, ReportTable]:
    """Return those of these tables of `results` that have rows, by the stem of their exported files."""
    models = {
        f"{get_outcome(model.outcome).label} by {' x '.join(model.factors)}": model
        for model in results.models
    }
    no_interval = (None, None)
    comparisons = [(name, item.comparison) for name, model in models.items() for item in model.contrasts]
    tables = {
        "marginal-means": ReportTable(
            "Estimated marginal means",
            ("Model", "Levels", "n", "Mean", "SE", "Lower", "Upper"),
            [
                (
                    name,
                    ", ".join(map(format_level, mean.levels, mean.levels.values(), strict=True)),
                    mean.n,
                    mean.estimate,
                    mean.se,
                    *(mean.ci or no_interval),
                )
                for name, model in models.items()
                for mean in model.means
            ],
            "Other factors' levels have equal weights, and numeric covariates are at their means.",
        ),
        "model-terms": ReportTable(
            "Main effects and interactions",
            ("Model", "Term", "F", "Numerator df", "df", "p"),
            [
                (name, " x ".join(test.factors), test.f, test.numerator_df, test.df, test.p)
                for name, model in models.items()
                for test in model.tests
            ],
            "Type III tests, not corrected for multiplicity. Verdicts are in the table of all comparisons.",
        ),
        "odds-ratios": ReportTable(
            "Differences in points, and odds ratios",
            ("Comparison", "Points", "Odds ratio", "Lower", "Upper"),
            [
                (result.name, 100 * result.estimate, result.odds_ratio.estimate, *result.odds_ratio.ci)
                for _, result in comparisons
                if result.odds_ratio and result.estimate is not None
            ],
            "From a logistic model with the same participant and case effects. An odds ratio applies to one "
            "participant and case; for an interaction it is a ratio of odds ratios.",
        ),
        "model-formulas": ReportTable(
            "Factorial models",
            ("Model", "n", "Formula"),
            [(name, model.n, model.formula) for name, model in models.items()],
            "In lme4's notation. NAME_x is a factor's code of -0.5 and 0.5.",
        ),
        "measures": build_summary_table("Further measures", "Measure", results.measures),
        "calibration": build_summary_table("Brier score (lower is better)", "Estimate", results.calibration),
        "team": ReportTable(
            "The team against the reader and the model alone",
            ("Trials", "Outcome", "Team", "Reader", "Model", "p", "Verdict"),
            [(*astuple(team)[:5], team.p, team.verdict) for team in results.team],
            "The team beat both if it is significantly better than each. This holds for the study's cases: "
            "added wrong advice makes the model alone easier to beat.",
        ),
    }
    return {name: table for name, table in tables.items() if table.rows}
