"""Training every fold of a job, each from its latest checkpoint."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from cxrjax.runtime.hosts import broadcast_from_primary, is_primary
from cxrjax.training.fold.checkpoints import CheckpointStore
from cxrjax.training.fold.finalization import FoldResult, finalize_fold
from cxrjax.training.fold.job import TrainingJob
from cxrjax.training.fold.loop import train_network
from cxrjax.training.splits import Fold
from studystats.common.errors import InputError
from studystats.common.files import is_present
from studystats.common.progress import Progress


def train_folds(
    job: TrainingJob,
    folds: Sequence[Fold],
    checkpoints_directory: Path,
    interval_seconds: float,
    advance_progress: Callable[[float], None],
) -> list[FoldResult]:
    """Return the result of `job` on each of `folds`.

    Args:
        job: The data, recipe and devices.
        folds: The splits, in the order of their indices.
        checkpoints_directory: Holds each fold's checkpoints, and then its result.
        interval_seconds: The time between checkpoints.
        advance_progress: Called with each completed fraction of an epoch.
    """
    return job.device_pool.map_folds(
        lambda index: _train_fold(
            job, folds[index], checkpoints_directory, interval_seconds, advance_progress
        )
    )


def _train_fold(
    job: TrainingJob,
    fold: Fold,
    checkpoints_directory: Path,
    interval_seconds: float,
    advance_progress: Callable[[float], None],
) -> FoldResult:
    """Train and finalise `fold`, or read its result from `checkpoints_directory` if it is finished."""
    fold_directory = checkpoints_directory / f"fold-{fold.index + 1}"
    result_file = fold_directory.with_suffix(".safetensors")
    if result := broadcast_from_primary(lambda: _load_finished_fold(result_file, job.progress)):
        advance_progress(job.recipe.epochs)
        return result
    network, history = train_network(
        job, fold, CheckpointStore(fold_directory, interval_seconds, job.progress), advance_progress
    )
    result = finalize_fold(job, fold, network, history)
    if is_primary():
        result.save_file(result_file)
        shutil.rmtree(fold_directory, ignore_errors=True)
    return result


def _load_finished_fold(result_file: Path, progress: Progress) -> FoldResult | None:
    try:
        return FoldResult.load_file(result_file) if is_present(result_file) else None
    except InputError:
        progress.log_message(f"{result_file} is damaged, so that fold is trained again.")
        return None
