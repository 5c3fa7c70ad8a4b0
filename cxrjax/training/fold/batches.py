"""A fold's batches. They depend only on the seed, the fold and the step, so resuming changes no result."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cxrjax.model.augmentation import make_identity_boxes, sample_crop_boxes
from cxrjax.runtime.hosts import get_local_shard
from cxrjax.training.fold.job import TrainingJob
from cxrjax.training.fold.step import STEPS_PER_CALL, Batch
from cxrjax.training.recipes import count_epoch_steps
from cxrjax.training.splits import Fold, Indices


def iter_batch_groups(job: TrainingJob, fold: Fold, first_step: int) -> Iterator[tuple[range, list[Batch]]]:
    """Yield the steps from `first_step` on, one `TrainStep` call at a time, with this host's batch shards."""
    recipe = job.recipe
    epoch_steps = count_epoch_steps(recipe, len(fold.train))
    for epoch in range(first_step // epoch_steps, recipe.epochs):
        order = np.random.default_rng([job.seed, fold.index, 1, epoch]).permutation(fold.train)
        order = np.resize(order, (epoch_steps, recipe.batch_size))
        remaining = range(max(first_step, epoch * epoch_steps), (epoch + 1) * epoch_steps)
        for start in range(0, len(remaining), STEPS_PER_CALL):
            steps = remaining[start : start + STEPS_PER_CALL]
            rngs = {step: np.random.default_rng([job.seed, fold.index, 2, step]) for step in steps}
            yield steps, [_make_batch(job, order[step % epoch_steps], epoch, rngs[step]) for step in steps]


def _make_batch(job: TrainingJob, indices: Indices, epoch: int, rng: np.random.Generator) -> Batch:
    # Sampled for the whole batch, so that the result does not depend on the number of hosts.
    def sample_mask(rate: Any, width: int) -> NDArray[np.float32]:
        return get_local_shard(((rng.random((len(indices), width)) >= rate) / (1 - rate)).astype(np.float32))

    recipe, backbone, local_indices = job.recipe, job.initial_weights.backbone, get_local_shard(indices)
    block_count = len(backbone.blocks)
    return Batch(
        inputs=job.inputs.read_batch(local_indices, epoch),
        findings=job.targets[local_indices].astype(np.float32),
        diagnoses=job.dataset.diagnoses[local_indices].astype(np.int32),
        branch_scales=sample_mask(np.linspace(0, recipe.stochastic_depth, block_count), block_count),
        feature_scales=sample_mask(recipe.dropout, backbone.feature_count),
        crop_boxes=get_local_shard(
            sample_crop_boxes(rng, len(indices)) if recipe.augment else make_identity_boxes(len(indices))
        ),
    )
