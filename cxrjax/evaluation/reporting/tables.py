"""The tables of an evaluation's scores. Those that a run of an earlier format lacks have no rows."""

from collections.abc import Mapping

from cxrjax.evaluation.reporting.sample import KIND_TITLES, LabelKind, flatten_groups
from cxrjax.evaluation.results import Evaluation, HeadlineName, LabelScores, Rate, RunMetrics, Scores
from studystats.common.reports.elements import Estimate, ReportTable, Row

_METRIC_TITLES: dict[HeadlineName, str] = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "diagnosis_auroc": "Diagnosis AUROC",
    "finding_auroc": "Finding AUROC",
}
_COMPARED_TITLES = {
    "diagnosis_auroc": "Diagnosis AUROC",
    "balanced_accuracy": "Balanced accuracy",
    "corrected_balanced_accuracy": "Balanced accuracy, corrected findings",
    "finding_auroc": "Finding AUROC",
}
_RATE_TITLES = ("Sensitivity", "Specificity", "Positive predictive value", "Negative predictive value")
_NET_BENEFIT_THRESHOLDS = (0.05, 0.1, 0.2, 0.5)


def get_metric_titles(scores: Scores) -> dict[HeadlineName, str]:
    """Return the titles of the headline metrics, only the findings' if `scores` has no diagnoses."""
    return {
        name: title
        for name, title in _METRIC_TITLES.items()
        if scores["diagnosed"] or name == "finding_auroc"
    }


def build_score_tables(results: Evaluation) -> dict[str, ReportTable]:
    """Return the tables of `results`, by the stem of their files."""
    titles, groups = get_metric_titles(results), flatten_groups(results)
    tables = {
        "measures": ReportTable(
            "Measures, with 95% intervals",
            ("Measure", "Estimate"),
            [(title, Estimate(results[name], results["ci"][name])) for name, title in titles.items()],
        ),
        "subgroups": ReportTable(
            "Scores by group",
            ("Group", "Images", *titles.values(), "Finding calibration error"),
            [
                (
                    label,
                    group["images"],
                    *(Estimate(group[name], group["ci"][name]) for name in titles),
                    Estimate(group["finding_ece"]),
                )
                for label, group in groups.items()
            ],
            "Groups differ in how ill they are as well as in how the model treats them, and small ones have "
            "wide intervals.",
        ),
        "subgroup-decisions": ReportTable(
            "Decisions by group",
            ("Group", "Label", *_RATE_TITLES),
            [
                (label, f"{title}: {name}", *cells)
                for label, group in groups.items()
                for kind, title in KIND_TITLES.items()
                if group["diagnosed"] or kind == "findings"
                for name, *cells in _list_rate_rows(group[kind])
            ],
        ),
        **_build_label_tables(results, "findings", "findings"),
    }
    if results["diagnosed"]:
        tables |= _build_label_tables(results, "classes", "diagnoses") | {
            "confusion": _build_confusion_table(results)
        }
    return tables


def build_comparison_table(results: RunMetrics) -> ReportTable:
    """Return a row for each metric and model that `results` compares."""
    comparisons, rows = results.get("comparisons", {}), list[Row]()
    for metric, title in _COMPARED_TITLES.items():
        for model, score in comparisons.get(metric, {}).items():
            difference = _convert_rate(score["difference"], "+z.3f") if "difference" in score else None
            rows.append((title, model.capitalize(), _convert_rate(score), difference, score.get("p")))
    return ReportTable(
        "Other ways to train, on the same folds",
        ("Measure", "Model", "Estimate", "Difference from joint", "p (Holm)"),
        rows,
        "Joint is this run. The black box has no findings. The sequential and independent models share a "
        "network that learnt only the findings; the independent head saw only their labels. Each model "
        "decides among the diagnoses, with equal weights. The tests are paired over patients, and do not "
        "cover the chance in training.",
    )


def build_fold_table(results: RunMetrics) -> ReportTable:
    """Return a row for each fold of `results`."""
    return ReportTable(
        "Folds",
        (
            "Fold",
            "Trained on",
            "Validated",
            "Tested",
            "Epoch",
            "Accuracy",
            "Diagnosis AUROC",
            "Finding AUROC",
        ),
        [
            (
                str(number),
                *(fold["images"][split] for split in ("train", "validation", "test")),
                fold["kept_epoch"],
                *map(Estimate, (fold["accuracy"], fold["diagnosis_auroc"], fold["finding_auroc"])),
            )
            for number, fold in enumerate(results["folds"], 1)
        ],
    )


def _convert_rate(rate: Rate, spec: str = ".3f") -> Estimate:
    return Estimate(rate["estimate"], rate["ci"], spec)


def _list_rate_rows(entries: Mapping[str, LabelScores]) -> list[Row]:
    return [
        (name, *map(_convert_rate, (entry["sensitivity"], entry["specificity"], entry["ppv"], entry["npv"])))
        for name, entry in entries.items()
        if "sensitivity" in entry
    ]


def _build_label_tables(results: Evaluation, kind: LabelKind, stem: str) -> dict[str, ReportTable]:
    """Return the tables on the labels of `kind` in `results`, with names that start with `stem`."""
    title, entries = KIND_TITLES[kind], results[kind]
    tables = {
        stem: ReportTable(
            f"AUROC by {title.lower()}",
            (title, "Cases", "AUROC", "Calibration error"),
            [
                (name, entry["positives"], Estimate(entry["auroc"], entry["ci"]), Estimate(entry["ece"]))
                for name, entry in entries.items()
            ],
            "With 95% intervals.",
        ),
        f"{stem}-decisions": ReportTable(
            f"Decisions by {title.lower()}",
            (title, *_RATE_TITLES),
            _list_rate_rows(entries),
            "With 95% intervals.",
        ),
    }
    if not (risks := results.get("risks")):
        return tables
    indices = {
        value: index for index, value in enumerate(risks["thresholds"]) if value in _NET_BENEFIT_THRESHOLDS
    }
    return tables | {
        f"{stem}-calibration": ReportTable(
            f"Calibration by {title.lower()}",
            (title, "Slope", "Intercept"),
            [
                (
                    name,
                    _convert_rate(entry["calibration_slope"], "z.2f"),
                    _convert_rate(entry["calibration_intercept"], "z.2f"),
                )
                for name, entry in risks[kind].items()
            ],
            "A slope of 1 and an intercept of 0 are perfect. A slope under 1 means that probabilities are "
            "too extreme; an intercept under 0, that they are too high.",
        ),
        f"{stem}-net-benefit": ReportTable(
            f"Net benefit by {title.lower()}",
            (title, *(f"{policy} at {value:.0%}" for value in indices for policy in ("Model", "All"))),
            [
                (
                    name,
                    *(
                        Estimate(curve[index])
                        for index in indices.values()
                        for curve in (entry["net_benefit"], entry["treat_all"])
                    ),
                )
                for name, entry in risks[kind].items()
            ],
            "True positives per image, less false positives weighted by the odds of the probability at which "
            "one acts. All is acting on every image; acting on none gives 0.",
        ),
    }


def _build_confusion_table(results: Evaluation) -> ReportTable:
    names, other_counts = list(results["classes"]), results.get("none_of_these", [])
    has_others = any(other_counts)
    return ReportTable(
        "Confusion matrix",
        ("Truth", *(f"Predicted {name}" for name in names), *["None of these"] * has_others),
        [
            (name, *results["confusion"][index], *other_counts[index : index + has_others])
            for index, name in enumerate(names)
        ],
    )
