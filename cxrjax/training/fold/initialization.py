"""The weights and the loss with which a fold's training starts."""

import functools

import numpy as np

from cxrjax.model.losses import LossWeights
from cxrjax.model.parameters import NetworkVariables
from cxrjax.training.fold.calibration import compute_prevalence
from cxrjax.training.fold.head_training import pretrain_diagnosis_head
from cxrjax.training.fold.job import TrainingJob
from cxrjax.training.fold.state import TrainState, init_train_state
from cxrjax.training.splits import Fold

CENTRING_IMAGE_COUNT = 128


def init_fold_state(job: TrainingJob, fold: Fold) -> TrainState:
    """Return the state before the first step of `fold`. Each finding's bias starts at its prevalence."""
    dataset, rng = job.dataset, np.random.default_rng([job.seed, fold.index])
    centring_indices = rng.permutation(fold.train)[:CENTRING_IMAGE_COUNT]
    labels, diagnoses = dataset.findings[fold.train], dataset.diagnoses[fold.train]
    prevalence = compute_prevalence(labels)
    kernel = np.zeros((job.initial_weights.backbone.feature_count, len(prevalence)), np.float32)
    for index, name in enumerate(dataset.finding_names):
        kernel[:, index] = job.initial_weights.finding_kernels.get(name, 0)
    bias = np.float32(np.log(prevalence / (1 - prevalence)))
    network = NetworkVariables(**job.inputs.trained, findings={"kernel": kernel, "bias": bias})
    if dataset.class_names:
        pretrain = functools.partial(
            pretrain_diagnosis_head, labels, diagnoses, len(dataset.class_names), rng
        )
        network["diagnosis"] = job.device_pool.run_local_task(pretrain)
    feature_mean = job.inputs.compute_features(network, centring_indices).mean(0)
    return init_train_state(network, feature_mean, compute_loss_weights(job, fold))


def compute_loss_weights(job: TrainingJob, fold: Fold) -> LossWeights:
    """Return beta, and class weights whose mean over the training images of `fold` is `diagnosis_weight`."""
    diagnoses = job.dataset.diagnoses[fold.train]
    counts = 1 + np.bincount(diagnoses[diagnoses >= 0], minlength=max(1, len(job.dataset.class_names)))
    weights = counts**-job.recipe.class_balance
    weights *= job.recipe.diagnosis_weight / np.average(weights, weights=counts)
    return LossWeights(np.float32(job.beta), weights.astype(np.float32))
