"""Joint training of one fold's network: steps, validation, early stopping and weight averaging."""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import numpy as np
import optax
from numpy.typing import NDArray

from cxrjax.evaluation.metrics import compute_mean_auroc
from cxrjax.evaluation.results import EpochMetrics
from cxrjax.model.losses import compute_joint_loss
from cxrjax.model.parameters import NetworkVariables
from cxrjax.runtime.devices import Devices, translate_out_of_memory
from cxrjax.runtime.hosts import broadcast_from_primary, is_primary
from cxrjax.training.fold.batches import iter_batch_groups
from cxrjax.training.fold.checkpoints import CheckpointStore, LoopRecord
from cxrjax.training.fold.initialization import compute_loss_weights, init_fold_state
from cxrjax.training.fold.job import TrainingJob
from cxrjax.training.fold.state import TrainState, extract_network
from cxrjax.training.fold.step import Batch, TrainStep
from cxrjax.training.recipes import compute_learning_rates, count_epoch_steps
from cxrjax.training.splits import Fold
from studystats.common.errors import InputError

_compute_mean_loss = jax.jit(lambda *arguments: compute_joint_loss(*arguments).mean())


def train_network(
    job: TrainingJob, fold: Fold, checkpoints: CheckpointStore, advance_progress: Callable[[float], None]
) -> tuple[NetworkVariables, list[EpochMetrics]]:
    """Train `fold`, from the latest of `checkpoints` if any, and return its network and each epoch's metrics.

    `advance_progress` is called with each completed fraction of an epoch.
    """
    recipe = job.recipe
    epoch_steps = count_epoch_steps(recipe, len(fold.train))
    total_steps = recipe.epochs * epoch_steps
    state = init_fold_state(job, fold)
    kept_network, record = extract_network(state), LoopRecord()
    if restored := broadcast_from_primary(lambda: checkpoints.restore_latest(state, kept_network)):
        state, kept_network, record = restored
    advance_progress(record.step / epoch_steps)

    history = record.history
    batch_groups = iter_batch_groups(job, fold, record.step)
    group = next(batch_groups, None)
    while group and not should_stop_early(history, recipe.patience):
        steps, batches = group
        learning_rates = compute_learning_rates(recipe, steps, total_steps)
        future = job.device_pool.submit_task(
            functools.partial(_take_steps, job, state, batches, learning_rates)
        )
        group = next(batch_groups, None)  # read while the devices compute
        state, loss = future.result()
        record.step = steps.stop
        record.loss_sum += loss
        _check_finite(record.loss_sum, fold, len(history) + 1)
        if steps.stop % epoch_steps == 0:
            network = extract_network(state)
            history.append(_evaluate_epoch(job, fold, network, record.loss_sum / epoch_steps))
            record.loss_sum = 0.0
            _check_finite(history[-1]["validation_loss"], fold, len(history))
            if not recipe.average and (not recipe.patience or find_best_epoch(history) == len(history)):
                kept_network = network
        if recipe.average and 2 * steps.stop > total_steps:
            record.averaged += len(steps)
            kept_network = optax.incremental_update(
                extract_network(state), kept_network, len(steps) / record.averaged
            )
        if is_primary() and checkpoints.is_due():
            checkpoints.save_state(state, kept_network, record)
        advance_progress(len(steps) / epoch_steps)
    advance_progress(recipe.epochs - len(history))
    return kept_network, history


def find_best_epoch(history: Sequence[EpochMetrics]) -> int:
    """Return the epoch of the lowest validation loss in `history`, counted from 1."""
    return int(np.argmin([epoch["validation_loss"] for epoch in history])) + 1


def should_stop_early(history: Sequence[EpochMetrics], patience: int | None) -> bool:
    """Return whether the last `patience` epochs of `history` have not lowered the validation loss."""
    return bool(patience and history and len(history) - find_best_epoch(history) >= patience)


def _take_steps(
    job: TrainingJob,
    state: TrainState,
    batches: list[Batch],
    learning_rates: dict[str, NDArray[np.float32]],
    devices: Devices,
) -> tuple[TrainState, float]:
    """Return the state after `batches`, and the sum of their losses."""
    operations = devices.select_operations(bfloat16=job.recipe.bfloat16)
    step = TrainStep(job.initial_weights.backbone, job.inputs.first_trained, operations)
    # The manifest has already recorded the batch size, hence --force.
    with translate_out_of_memory(
        f"Run again with a --batch-size below {job.recipe.batch_size}, and --force."
    ):
        state, losses = step(devices, state, batches, learning_rates)
        return state, float(np.asarray(losses).sum(dtype=np.float64))


def _evaluate_epoch(
    job: TrainingJob, fold: Fold, network: NetworkVariables, training_loss: float
) -> EpochMetrics:
    logits, labels = (
        job.inputs.compute_logits(network, fold.validation),
        job.dataset.findings[fold.validation],
    )
    loss = _compute_mean_loss(
        logits, labels, job.dataset.diagnoses[fold.validation], compute_loss_weights(job, fold)
    )
    auroc = compute_mean_auroc(labels, np.asarray(logits.findings))
    return EpochMetrics(training_loss=training_loss, validation_loss=float(loss), validation_auroc=auroc)


def _check_finite(loss: float, fold: Fold, epoch: int) -> None:
    if not math.isfinite(loss):
        raise InputError(
            f"The loss is not finite in epoch {epoch} of fold {fold.index + 1}, so training stops. "
            "The last good checkpoint is kept. Start a new run with a lower --learning-rate or --beta."
        )
