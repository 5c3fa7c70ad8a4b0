"""From a jointly trained network to the one that clinicians see: calibrated, and open to corrections."""

import functools
from pathlib import Path
from typing import NamedTuple, Self, TypedDict

import numpy as np

from cxrjax.data.dataset import binarize_diagnoses
from cxrjax.evaluation.metrics import compute_mean_auroc
from cxrjax.evaluation.results import EpochMetrics
from cxrjax.model.diagnosis_head import compute_diagnosis_probabilities
from cxrjax.model.parameters import NetworkVariables, flatten_tree, unflatten_tree
from cxrjax.runs.run import MODEL_FORMAT, Floats
from cxrjax.training.fold.calibration import compute_prevalence, fit_calibration
from cxrjax.training.fold.head_training import fit_diagnosis_head, remove_optimism
from cxrjax.training.fold.job import TrainingJob
from cxrjax.training.splits import Fold, Indices
from studystats.common.schema import convert_document
from studystats.inference.calibration import compute_sigmoid

MAX_HEAD_IMAGES = 20_000


class _FoldDescription(TypedDict):
    history: list[EpochMetrics]


class FoldResult(NamedTuple):
    """A finished fold.

    Attributes:
        validation_auroc: The diagnosis's.
        logits: [images, findings]: those of `network` that were computed, and NaN for the other images.
    """

    network: NetworkVariables
    validation_auroc: float
    history: list[EpochMetrics]
    logits: Floats | None

    def save_file(self, path: Path) -> None:
        """Write the fold to `path`, where it stays until the whole run is finished."""
        arrays = {"model": self.network, "validation_auroc": [self.validation_auroc], "logits": self.logits}
        MODEL_FORMAT.write(path, flatten_tree(arrays), _FoldDescription(history=self.history))

    @classmethod
    def load_file(cls, path: Path) -> Self:
        """Read what `save_file` wrote to `path`."""
        leaves, metadata = MODEL_FORMAT.read(path)
        arrays, history = (
            unflatten_tree(leaves),
            convert_document(metadata, _FoldDescription, path)["history"],
        )
        return cls(arrays["model"], arrays["validation_auroc"][0], history, arrays.get("logits"))


def finalize_fold(
    job: TrainingJob, fold: Fold, network: NetworkVariables, history: list[EpochMetrics]
) -> FoldResult:
    """Calibrate the findings of `network` on the validation split of `fold`, and refit its diagnosis head."""

    def compute_finding_logits(indices: Indices) -> Floats:
        return np.asarray(job.inputs.compute_logits(network, indices).findings)

    dataset, rng = job.dataset, np.random.default_rng([job.seed, fold.index, 3])
    logits = compute_finding_logits(fold.validation)
    prevalence = compute_prevalence(dataset.findings[fold.fitted])
    slopes, intercepts = fit_calibration(logits, dataset.findings[fold.validation], prevalence)
    # The calibration is linear in the logits, so the findings stay one dense layer and a sigmoid.
    kernel, bias = network["findings"]["kernel"] * slopes, network["findings"]["bias"] * slopes + intercepts
    network = {**network, "findings": {"kernel": kernel.astype(np.float32), "bias": bias.astype(np.float32)}}

    auroc, known_logits = np.nan, np.full(dataset.findings.shape, np.nan)
    logits = known_logits[fold.validation] = logits * slopes + intercepts
    if dataset.class_names:
        classes = compute_diagnosis_probabilities(network["diagnosis"], compute_sigmoid(logits))
        class_labels = binarize_diagnoses(dataset.diagnoses[fold.validation], classes.shape[1])
        auroc = compute_mean_auroc(class_labels, classes)
        diagnosed = fold.train[dataset.diagnoses[fold.train] >= 0]
        # At least one image has a diagnosis, however rare they are.
        train_indices = np.union1d(rng.permutation(fold.train)[:MAX_HEAD_IMAGES], diagnosed[:1])
        indices = np.concatenate([train_indices, fold.validation])
        labels, diagnoses = dataset.findings[indices], dataset.diagnoses[indices]
        known_logits[train_indices] = compute_finding_logits(train_indices)
        logits = remove_optimism(known_logits[indices], labels, np.arange(len(indices)) < len(train_indices))
        refit = functools.partial(
            fit_diagnosis_head,
            logits,
            labels,
            diagnoses,
            len(dataset.class_names),
            rng,
            monotone=job.recipe.monotone_head,
            has_none_output=job.has_none_output,
        )
        network["diagnosis"] = job.device_pool.run_local_task(refit)
    return FoldResult(network, auroc, history, known_logits)
