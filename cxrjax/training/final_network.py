"""One network for new images, distilled from the mean of the folds' predictions.

It starts from the folds' mean weights, trains for one epoch on their mean probabilities for up to 4,000
images, and has its dense layer refitted to their logits. It is kept only if, on a held-out twentieth of those
images, it is at most 0.75 times as far from the folds' mean as one fold is. Otherwise new images get the mean
of all folds. Its head is the mean of the monotone heads' parameters, or of the four-layer heads' outputs.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace

import jax
import numpy as np
from numpy.typing import NDArray

from cxrjax.model.parameters import DenseParams, EncoderVariables, NetworkVariables
from cxrjax.runs.run import Floats
from cxrjax.training.fold.checkpoints import CheckpointStore
from cxrjax.training.fold.finalization import FoldResult
from cxrjax.training.fold.job import TrainingJob
from cxrjax.training.fold.loop import train_network
from cxrjax.training.splits import Fold, Indices
from studystats.inference.calibration import compute_sigmoid

MAX_IMAGE_COUNT = 4_000
CHECK_FRACTION = 0.05
RELATIVE_LEARNING_RATE, RIDGE_PENALTY = 0.7, 0.3
# The final network's distance from the folds' mean, as a fraction of one fold's.
MAX_RELATIVE_DISTANCE = 0.75


def train_final_network(
    job: TrainingJob,
    results: Sequence[FoldResult],
    rows: Indices,
    checkpoints: CheckpointStore,
    advance_progress: Callable[[float], None],
) -> NetworkVariables | None:
    """Return one network that predicts as the folds' `results` do together, or None if it failed to.

    It starts from their mean weights (Wortsman et al., 2022), and trains for one epoch on their mean
    probabilities for a sample of `rows`. Its dense layer is then refitted, which restores the calibration.
    """
    networks = [result.network for result in results]
    sample = np.random.default_rng([job.seed, len(networks)]).permutation(rows)[:MAX_IMAGE_COUNT]
    is_check = np.arange(len(sample)) < CHECK_FRACTION * len(sample)
    fold = Fold(len(networks), train=sample[~is_check], validation=sample[is_check], test=sample[:0])
    fold_logits = np.array(
        job.device_pool.map_folds(lambda index: _complete_logits(job, results[index], sample))
    )
    probabilities = compute_sigmoid(fold_logits).mean(0).clip(1e-9, 1 - 1e-9)
    logits, targets = np.log(probabilities / (1 - probabilities)), job.targets.astype(np.float32)
    targets[sample] = probabilities

    student_job = _make_student_job(job, networks, targets)
    student, _ = train_network(student_job, fold, checkpoints, advance_progress)
    student.pop("diagnosis", None)
    features = job.inputs.compute_features(student, sample).astype(float)
    layer = student["findings"] = refit_dense_layer(
        student["findings"], features[~is_check], logits[~is_check]
    )

    distance, fold_distance = (
        np.sqrt(np.mean((each - logits[is_check]) ** 2))
        for each in (features[is_check] @ layer["kernel"] + layer["bias"], fold_logits[:, is_check])
    )
    if distance <= MAX_RELATIVE_DISTANCE * fold_distance:
        return student
    job.progress.log_message("One network could not match the folds' mean, so new images get that mean.")
    return None


def refit_dense_layer(layer: DenseParams, features: Floats, logits: Floats) -> DenseParams:
    """Return `layer` plus the ridge regression of its errors, against `logits`, on `features`."""
    errors = logits - features @ layer["kernel"] - layer["bias"]
    centred = features - features.mean(0)
    gram = centred.T @ centred
    penalty = RIDGE_PENALTY * gram.diagonal().mean() + 1e-9
    change = np.linalg.solve(gram + penalty * np.eye(len(gram)), centred.T @ errors)
    bias = layer["bias"] + errors.mean(0) - features.mean(0) @ change
    return DenseParams(kernel=(layer["kernel"] + change).astype(np.float32), bias=bias.astype(np.float32))


def _complete_logits(job: TrainingJob, result: FoldResult, rows: Indices) -> Floats:
    """Return the finding logits of `result` for `rows`, computing only those that it lacks."""
    logits = np.full(job.dataset.findings.shape, np.nan) if result.logits is None else result.logits.copy()
    is_missing: NDArray[np.bool_] = np.isnan(logits).any(1)
    missing: Indices = rows[is_missing[rows]]
    if len(missing):
        logits[missing] = job.inputs.compute_logits(result.network, missing).findings
    return logits[rows]


def _make_student_job(job: TrainingJob, networks: Sequence[NetworkVariables], targets: Floats) -> TrainingJob:
    mean = jax.tree.map(lambda *arrays: np.mean(arrays, 0), *networks)
    inputs = copy.copy(job.inputs)
    inputs.trained = EncoderVariables(encoder=mean["encoder"], statistics=mean["statistics"])
    kernels = dict(zip(job.dataset.finding_names, mean["findings"]["kernel"].T, strict=True))
    rate = RELATIVE_LEARNING_RATE * job.recipe.encoder_rate
    recipe = replace(job.recipe, epochs=1, decay=True, patience=None, average=False)
    recipe = replace(recipe, encoder_rate=rate, findings_rate=rate, common_rate=0, diagnosis_weight=0)
    return replace(
        job,
        inputs=inputs,
        targets=targets,
        initial_weights=replace(job.initial_weights, finding_kernels=kernels),
        recipe=replace(recipe, dropout=0, stochastic_depth=0),
    )
