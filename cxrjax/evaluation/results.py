"""The types of the results. They are dictionaries of JSON values, with the keys of metrics.json.

A `Metric` is None where it is undefined, such as the AUROC of a finding without a positive label.
The keys that are not required are absent from runs of format 1.
"""

from collections.abc import Mapping
from typing import Any, Literal, NotRequired, TypedDict

from studystats.common.html.display import add_display

Metric = float | None
HeadlineName = Literal["accuracy", "balanced_accuracy", "diagnosis_auroc", "finding_auroc"]


class Headlines(TypedDict):
    """The AUROCs are means over the classes, or the findings, for which they are defined."""

    accuracy: Metric
    balanced_accuracy: Metric
    diagnosis_auroc: Metric
    finding_auroc: Metric


class Rate(TypedDict):
    """A proportion or a coefficient, with its 95% interval."""

    estimate: Metric
    ci: list[Metric]


class Leakage(TypedDict):
    """What the findings' probabilities tell of the diagnosis beyond the findings' labels, in bits an image.

    Attributes:
        bits: The cross-validated gain in log-likelihood. Around 0 or below, nothing leaks.
        ci: Its 95% interval.
        label_bits: For scale, the gain of the labels alone over the classes' prevalence.
    """

    bits: float
    ci: list[float]
    label_bits: float


class LabelScores(TypedDict):
    """One finding, or one class against the rest. `ece` is the expected calibration error."""

    auroc: Metric
    ci: list[Metric]
    positives: int
    ece: Metric
    sensitivity: NotRequired[Rate]
    specificity: NotRequired[Rate]
    ppv: NotRequired[Rate]
    npv: NotRequired[Rate]


class CalibrationBins(TypedDict):
    """For each non-empty bin of probability: the label count, mean probability and positive fraction."""

    ece: Metric
    count: list[int]
    predicted: list[float]
    observed: list[float]


class Scores(Headlines):
    """The metrics of one set of predictions.

    Attributes:
        ci: The 95% interval of each of the `Headlines`.
        majority_accuracy: The accuracy of always predicting the most frequent class.
        diagnosed: The number of images with a diagnosis label.
        confusion: Image counts by [label][prediction].
        none_of_these: By label, the count of images with that decision, which `confusion` omits.
        abnormal_called_normal: Among the images whose label is another diagnosis.
        calibration: Pooled over all `findings`, and over all `diagnoses`.
    """

    ci: dict[str, list[Metric]]
    majority_accuracy: Metric
    finding_ece: Metric
    diagnosis_ece: Metric
    images: int
    patients: int
    diagnosed: int
    findings: dict[str, LabelScores]
    classes: dict[str, LabelScores]
    confusion: list[list[int]]
    none_of_these: NotRequired[list[int]]
    abnormal_called_normal: NotRequired[Rate]
    calibration: dict[str, CalibrationBins]


# By order (`random`, `worst_first`), then by metric (`accuracy`, `balanced_accuracy`): the values
# after 0, 1, ... findings are set to their labels.
CorrectionCurves = dict[str, dict[str, list[float]]]


class LabelRisk(TypedDict):
    """One label's probabilities, on its `labelled` images. The two lists are net benefits by threshold."""

    labelled: int
    calibration_slope: Rate
    calibration_intercept: Rate
    net_benefit: list[float]
    treat_all: list[float]


class RiskScores(TypedDict):
    """The findings and classes that some image has a label for, and the `thresholds` of net benefit."""

    thresholds: list[float]
    findings: dict[str, LabelRisk]
    classes: dict[str, LabelRisk]


class Evaluation(Scores):
    """The scores on the data set named `data`. `corrections` is None if no image has a diagnosis.

    Attributes:
        decision: The description of the decision rule.
        groups: By attribute (`sex`, `age`, `view`), then by its value.
        leakage: None if too few images have a diagnosis.
        exclusions: The number of images that were not scored, by reason and in order.
        risks: Each label's calibration line and net benefit.
    """

    corrections: CorrectionCurves | None
    decision: NotRequired[str]
    groups: NotRequired[dict[str, dict[str, Scores]]]
    leakage: NotRequired[Leakage | None]
    exclusions: NotRequired[dict[str, int]]
    risks: NotRequired[RiskScores]
    data: str
    simulated: bool
    notes: list[str]


class EpochMetrics(TypedDict):
    """One epoch of one fold, before calibration."""

    training_loss: float
    validation_loss: float
    validation_auroc: Metric


class FoldMetrics(Headlines):
    """One fold. `images` counts its `train`, `validation` and `test` splits; `kept_epoch` counts from 1."""

    images: dict[str, int]
    kept_epoch: int
    history: list[EpochMetrics]
    validation_diagnosis_auroc: Metric


class ComparedScore(Rate):
    """One model's metric. All but the run's own have the `difference` from that, and Holm's `p`."""

    difference: NotRequired[Rate]
    p: NotRequired[Metric]


# By metric, then by model.
Comparisons = dict[str, dict[str, ComparedScore]]


class RunMetrics(Evaluation):
    """A run's metrics.json: the scores of its held-out predictions, and how it was trained.

    `training_diagnoses` counts the images of each class that any fold was trained or validated on.
    `black_box` says that the findings only stand in for diagnoses. `comparisons` needs `compare`.
    """

    format_version: int
    folds: list[FoldMetrics]
    beta: float
    seed: int
    recipe: Mapping[str, object]
    backbone: NotRequired[str]
    image_size: NotRequired[int]
    initial_weights: NotRequired[str]
    training_diagnoses: NotRequired[dict[str, int]]
    black_box: NotRequired[bool]
    comparisons: NotRequired[Comparisons]


class TrainingResult(RunMetrics):
    """The result of `cxrjax.train`. `run` is the run directory."""

    run: str


class UnansweredImage(TypedDict):
    """An image without a prediction. `status` gives the reason."""

    image: str
    status: str


class ModelSummary(TypedDict):
    """The model that was scored.

    Attributes:
        checksum: The SHA-256 of model.safetensors.
        data: The name of its training data; empty, like `counts`, if the run has no metrics.json.
        counts: For each subgroup and label of that data, its images and those that it is counted among.
    """

    checksum: str
    backbone: str
    image_size: int
    data: str
    counts: dict[str, tuple[int, int]]


class ScoringResult(Evaluation):
    """The result of `cxrjax.score_run`.

    Attributes:
        run: The run directory.
        omissions: One sentence for each reason that images were excluded.
        seen_in_training: The number of images excluded because the run was trained on their patients.
        out_of_distribution: The numbers of such images that were `refused`, and that were `scored`.
    """

    run: str
    omissions: list[str]
    seen_in_training: int
    unanswered: list[UnansweredImage]
    model: ModelSummary
    out_of_distribution: dict[str, int]


def add_score_display[Result: Evaluation](result: Result) -> Result:
    """Return `result` with a short `repr`, and a `to_frame` of its headlines and each label's AUROC."""
    scores: Mapping[str, Any] = result
    estimates = {name: (scores[name], result["ci"][name]) for name in Headlines.__annotations__}
    for prefix, labels in (("class", result["classes"]), ("finding", result["findings"])):
        estimates |= {f"auroc:{prefix}:{name}": (item["auroc"], item["ci"]) for name, item in labels.items()}
    rows = {
        name: {"estimate": estimate, "ci_low": low, "ci_high": high}
        for name, (estimate, (low, high)) in estimates.items()
    }
    metrics = [f"{name} {scores[name]:.3f}" for name in Headlines.__annotations__ if scores[name] is not None]
    count = f"{result['images']:,} {'simulated ' * result['simulated']}images"
    return add_display(result, ", ".join([count, *metrics]), rows)
