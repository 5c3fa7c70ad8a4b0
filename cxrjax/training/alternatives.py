"""The models that show what the bottleneck costs, on a run's own folds and recipe (Koh et al., 2020).

The run is the joint model. The black box predicts the diagnoses from the image. The sequential model trains
its network on the findings alone, and then its head as the run does. The independent model has that network
too, under a softmax regression that has seen only the findings' labels, averaged over labels that are
sampled from the network's probabilities.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cxrjax.data.dataset import Dataset, binarize_diagnoses
from cxrjax.data.labels import replace_findings_with_diagnoses
from cxrjax.evaluation.comparisons import ModelPredictions, compare_models
from cxrjax.evaluation.regression import build_label_design, compute_log_softmax, fit_softmax_regression
from cxrjax.evaluation.results import Comparisons
from cxrjax.model.decision import normalize_classes
from cxrjax.model.diagnosis_head import compute_diagnosis_probabilities
from cxrjax.runs.provenance import load_provenance, read_held_out_findings
from cxrjax.runs.run import Floats, load_run
from cxrjax.runs.schema import ALTERNATIVES_DIRECTORY
from cxrjax.runtime.hosts import broadcast_from_primary
from cxrjax.training.cross_validation import train_folds
from cxrjax.training.fold.calibration import compute_prevalence
from cxrjax.training.fold.job import TrainingJob
from cxrjax.training.settings import Settings
from cxrjax.training.splits import Fold
from studystats.common.errors import InputError
from studystats.inference.calibration import compute_sigmoid

_LABEL_SAMPLE_COUNT = 1_000


class _FoldModel(NamedTuple):
    """A fold's `findings` for its test split, and the `head` that maps findings to probabilities."""

    findings: Floats
    head: Callable[[Floats], Floats]


def check_comparable(dataset: Dataset, settings: Settings) -> None:
    """Raise `InputError` unless `dataset` has findings and diagnoses, and `settings` has no teacher."""
    if settings.teacher:
        raise InputError("A black box cannot learn from --teacher, so it is no fair comparison. Use --init.")
    if not dataset.class_names or dataset.is_black_box:
        missing = "findings" if dataset.class_names else "diagnoses"
        raise InputError(f"--compare needs findings and diagnoses, and '{dataset.name}' has no {missing}.")


def compare_with_alternatives(
    run_directory: Path, job: TrainingJob, folds: list[Fold], checkpoint_seconds: float
) -> Comparisons:
    """Train the alternatives to a finished run, and test their differences from it.

    Args:
        run_directory: The run.
        job: What it was trained with.
        folds: Its folds.
        checkpoint_seconds: The interval between checkpoints.
    """
    dataset = job.dataset

    def train_model(name: str, job: TrainingJob) -> list[_FoldModel]:
        directory = run_directory / ALTERNATIVES_DIRECTORY / name.replace(" ", "-")
        with job.progress.track_task(f"Training the {name} model", len(folds) * job.recipe.epochs) as advance:
            results = train_folds(job, folds, directory, checkpoint_seconds, advance)
        models = []
        for fold, result in zip(folds, results, strict=True):
            logits = np.asarray(job.inputs.compute_logits(result.network, fold.test).findings, float)
            head = functools.partial(compute_diagnosis_probabilities, result.network["diagnosis"])
            models.append(_FoldModel(compute_sigmoid(logits), head))
        return models

    def predict_classes(models: list[_FoldModel], *, corrected: bool = False) -> Floats:
        outputs = []
        for fold, (findings, head) in zip(folds, models, strict=True):
            labels = dataset.findings[fold.test]
            outputs.append(head(np.where(labels >= 0, labels, findings) if corrected else findings))
        return normalize_classes(np.concatenate(outputs), len(dataset.class_names))

    def predict_bottleneck(models: list[_FoldModel]) -> ModelPredictions:
        findings = np.concatenate([model.findings for model in models])
        return ModelPredictions(predict_classes(models), findings, predict_classes(models, corrected=True))

    joint = broadcast_from_primary(lambda: predict_bottleneck(_read_run_models(run_directory, folds)))
    stand_ins = replace_findings_with_diagnoses(dataset)
    black_box = train_model("black box", replace(job, dataset=stand_ins, targets=stand_ins.findings))
    sequential = train_model("sequential", replace(job, recipe=replace(job.recipe, diagnosis_weight=0)))
    independent = [
        model._replace(head=_fit_independent_head(dataset, fold))
        for fold, model in zip(folds, sequential, strict=True)
    ]
    predictions = {
        "joint": joint,
        "black box": ModelPredictions(predict_classes(black_box)),
        "sequential": predict_bottleneck(sequential),
        "independent": predict_bottleneck(independent),
    }
    class_labels = binarize_diagnoses(dataset.diagnoses, joint.classes.shape[1]).astype(np.int8)
    prevalences = [compute_prevalence(class_labels[fold.fitted]) for fold in folds]
    return compare_models(
        dataset.select(np.concatenate([fold.test for fold in folds])),
        predictions,
        np.repeat(prevalences, [len(fold.test) for fold in folds], axis=0),
    )


def _read_run_models(run_directory: Path, folds: list[Fold]) -> list[_FoldModel]:
    run, provenance = load_run(run_directory), load_provenance(run_directory)
    findings, rows = read_held_out_findings(run, provenance), provenance.rows
    return [
        _FoldModel(findings[rows.searchsorted(fold.test)], functools.partial(run.diagnose, fold=fold.index))
        for fold in folds
    ]


def _fit_independent_head(dataset: Dataset, fold: Fold) -> Callable[[Floats], Floats]:
    """Return a softmax regression of the diagnosis on the findings' labels, in the fitted rows of `fold`."""
    fitted = dataset.select(fold.fitted[dataset.diagnoses[fold.fitted] >= 0])
    labels = np.where(fitted.findings >= 0, fitted.findings, compute_prevalence(fitted.findings))
    targets = np.eye(len(dataset.class_names))[fitted.diagnoses]
    coefficients = fit_softmax_regression(build_label_design(labels), targets)
    cutoffs = np.random.default_rng(0).random((_LABEL_SAMPLE_COUNT, len(dataset.finding_names)))

    # Applied to the probabilities themselves, it would understate every rare diagnosis.
    def average_over_labels(findings: Floats) -> Floats:
        logits = (build_label_design(1.0 * (findings > cutoff)) @ coefficients for cutoff in cutoffs)
        return functools.reduce(np.add, map(np.exp, map(compute_log_softmax, logits))) / len(cutoffs)

    return average_over_labels
