"""The tables of a training's or a validation's report."""

import numpy as np

from gdm.data.features import BoolArray, Feature, FloatArray
from gdm.model.risk_model import Model
from gdm.reports.summary import MEASURES, PerformanceSummary
from gdm.training.level_calibration import iter_levels
from gdm.training.trainer import Training
from studystats.common.reports.elements import Cell, Estimate, ReportTable, Row
from studystats.common.reports.sample import build_sample_size_table
from studystats.inference.calibration import compute_net_benefit
from studystats.inference.discrimination import estimate_clustered_auroc
from studystats.inference.proportions import estimate_clustered_rate

_NET_BENEFIT_THRESHOLDS = (0.05, 0.1, 0.2, 0.3)


def build_tables(summary: PerformanceSummary, training: Training | None) -> dict[str, ReportTable]:
    """Return the tables of `summary`, by the stem of their files. `training` is None for a validation."""
    sample, is_development = summary.sample, training is not None
    is_missing = np.isnan(sample.values_with_outcome)
    tables = {
        "measures": _build_measures_table(summary),
        "net-benefit": _build_net_benefit_table(summary),
        "subgroups": _build_subgroup_table(summary),
        "subgroup-calibration": _build_level_table(summary),
        "flow": sample.flow.build_table(),
        "characteristics": _build_characteristics_table(summary, is_development),
        "missing-values": ReportTable(
            "Missing values",
            ("Feature", "Missing", "Of", "Percentage"),
            [
                (feature.label, int(column.sum()), len(column), Estimate(column.mean(), spec=".1%"))
                for feature, column in zip(summary.model.features, is_missing.T, strict=True)
            ],
            "Among the rows analysed." if training else "Among the rows with an outcome.",
        ),
        "sample-size": build_sample_size_table(
            [sample.size_check],
            is_development=is_development,
            note=f"The candidate features have {training.parameter_count} parameters in a logistic "
            "regression."
            + " An SVM is more flexible, and may need more rows."
            * (summary.model.algorithm == "svm")
            if training
            else "",
        ),
        "features": _build_features_table(summary.model),
    }
    return tables | ({"search": _build_search_table(training)} if training else {})


def _build_measures_table(summary: PerformanceSummary) -> ReportTable:
    results = summary.performance.values()
    return ReportTable(
        "Measures, with 95% intervals",
        ("Measure", *(name + " (baseline)" * (index > 0) for index, name in enumerate(summary.performance))),
        [
            (name, *(Estimate(getattr(result, key), result.ci[key], spec) for result in results))
            for key, name, spec in MEASURES
        ],
        "A calibration slope of 1 and an intercept of 0 are perfect. A slope under 1 means that risks are "
        "too extreme; an intercept under 0, that they are too high.",
    )


def _build_net_benefit_table(summary: PerformanceSummary) -> ReportTable:
    outcomes = summary.main_predictions.outcomes
    thresholds = np.unique([summary.threshold, *_NET_BENEFIT_THRESHOLDS])
    risks = {name: predictions.risk for name, predictions in summary.predictions.items()}
    risks["Treat everyone"] = np.ones(len(outcomes))
    benefits = np.column_stack([compute_net_benefit(outcomes, risk, thresholds) for risk in risks.values()])
    return ReportTable(
        "Net benefit",
        ("Risk at which to act", *risks),
        [
            (Estimate(threshold, spec=".1%"), *(Estimate(benefit, spec="z.4f") for benefit in row))
            for threshold, row in zip(thresholds.tolist(), benefits.tolist(), strict=True)
        ],
        "True positives per pregnancy, less false positives weighted by the odds of that risk. Treating no "
        "one gives 0.",
    )


def _build_subgroup_table(summary: PerformanceSummary) -> ReportTable:
    predictions = summary.main_predictions
    outcomes, groups = predictions.outcomes, predictions.groups
    is_correct = predictions.high == outcomes

    def list_cells(mask: BoolArray) -> Row:
        strata = (mask & outcomes, mask & ~outcomes)
        return (
            int(mask.sum()),
            int(outcomes[mask].sum()),
            Estimate(*estimate_clustered_auroc(outcomes[mask], predictions.risk[mask], groups[mask])),
            *(Estimate(*estimate_clustered_rate(is_correct[rows], groups[rows]), ".1%") for rows in strata),
        )

    return ReportTable(
        "Discrimination and decisions by subgroup, with 95% intervals",
        ("Feature", "Level", "Pregnancies", "With GDM", "AUROC", "Sensitivity", "Specificity"),
        [
            (feature.label, level, *list_cells(mask))
            for feature, column in zip(summary.model.features, summary.sample.values.T, strict=True)
            for level, mask in iter_levels(feature, column)
        ],
        "Within one level of a feature the model cannot rank by that feature, so a lower AUROC is "
        "expected. A numeric feature is divided at its quartiles.",
    )


def _build_level_table(summary: PerformanceSummary) -> ReportTable:
    labels = {feature.name: feature.label for feature in summary.model.features}
    return ReportTable(
        "Calibration within each level of each feature",
        ("Feature", "Level", "Pregnancies", "With GDM", "Mean risk", "Miscalibrated"),
        [
            (
                labels[level.feature],
                level.level,
                level.n,
                Estimate(level.with_gdm / level.n, spec=".1%"),
                Estimate(level.mean_risk, spec=".1%"),
                "yes" if level.miscalibrated else "not detected",
            )
            for level in summary.levels
        ],
        "By a binomial test at 5%, with Bonferroni's correction.",
    )


def _describe_values(feature: Feature, column: FloatArray) -> list[Cell]:
    """Return the median and quartiles of `column`, or the fraction at each level of `feature`."""
    present = column[~np.isnan(column)]
    if feature.kind == "number":
        median, *quartiles = np.quantile(present, [0.5, 0.25, 0.75]).tolist() if len(present) else [None] * 3
        return [Estimate(median, quartiles, f"z.{feature.decimals}f")]
    codes = range(len(feature.levels)) if feature.kind == "category" else [1]
    return [Estimate((present == code).mean(), spec=".1%") if len(present) else None for code in codes]


def _build_characteristics_table(summary: PerformanceSummary, is_development: bool) -> ReportTable:
    model, values, outcomes = summary.model, summary.sample.values, summary.main_predictions.outcomes
    samples = {"All": values, "With GDM": values[outcomes], "Without GDM": values[~outcomes]}
    prevalences: list[Cell] = [Estimate(outcomes.mean(), spec=".1%"), None, None]
    if not is_development:
        samples["Training cohort"] = model.values
        prevalences.append(Estimate(model.outcomes.mean(), spec=".1%"))
    rows: list[Row] = [("Pregnancies", *map(len, samples.values())), ("GDM", *prevalences)]
    for index, feature in enumerate(model.features):
        unit = f" ({feature.unit})" * bool(feature.unit)
        labels = [f"{feature.label}: {level}" for level in feature.levels] or [feature.label + unit]
        columns = (_describe_values(feature, sample[:, index]) for sample in samples.values())
        rows += zip(labels, *columns, strict=True)
    return ReportTable(
        "Characteristics",
        ("Characteristic", *samples),
        rows,
        "Medians with their quartiles, or percentages, of the values that are present."
        + " Of the training cohort, the model keeps only the complete rows." * (not is_development),
    )


def _build_features_table(model: Model) -> ReportTable:
    return ReportTable(
        "The model's inputs",
        ("Feature", "Name in a case", "Values that get a risk"),
        [
            (
                feature.label,
                feature.name,
                feature.format_range(*limits)
                if feature.kind == "number"
                else ", ".join(feature.levels) or "yes, no",
            )
            for feature, limits in zip(model.features, model.supported.T, strict=True)
        ],
    )


def _build_search_table(training: Training) -> ReportTable:
    return ReportTable(
        "The final search",
        (*training.search.best, "Mean AUROC", "Chosen"),
        [
            (
                *(Estimate(value, spec=".4g") for value in setting.values()),
                Estimate(score),
                "yes" * (setting == training.search.best),
            )
            for setting, score in zip(training.grid, training.search.scores, strict=True)
        ],
    )
