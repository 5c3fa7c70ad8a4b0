"""The training step: the gradient of equation 1, averaged across devices, and one Adam update."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from cxrjax.model.augmentation import resample_crops
from cxrjax.model.backbone import Backbone
from cxrjax.model.bottleneck import ConceptBottleneck, TrainingInputs
from cxrjax.model.efficientnet import EfficientNet
from cxrjax.model.losses import compute_joint_loss
from cxrjax.model.operations import Operations
from cxrjax.model.parameters import AnyArray, ArrayTree
from cxrjax.runtime.devices import BATCH_AXIS, Devices
from cxrjax.runtime.executables import call_compiled
from cxrjax.training.fold.state import OPTIMIZER, TrainParams, TrainState

# XLA allocates its scratch memory at every call, which on the CPU costs a fifth of a step.
STEPS_PER_CALL = 16

# By key of `TrainParams`.
type LearningRates = Mapping[str, AnyArray]


class Batch(NamedTuple):
    """One row for each image.

    Attributes:
        inputs: Images, or the frozen layers' activations.
        findings: Targets in 0..1, or negative where a label is ignored.
        diagnoses: Class indices, or negative where there is none.
        branch_scales: With `feature_scales`, the masks of `TrainingInputs`.
        crop_boxes: Applied if `inputs` are images.
    """

    inputs: AnyArray
    findings: AnyArray
    diagnoses: AnyArray
    branch_scales: AnyArray
    feature_scales: AnyArray
    crop_boxes: AnyArray


@dataclass(frozen=True)
class TrainStep:
    """Trains the layers of `backbone` from index `first_trained` on, and both heads."""

    backbone: Backbone
    first_trained: int
    operations: Operations

    def __call__(
        self, devices: Devices, state: TrainState, batches: Sequence[Batch], learning_rates: LearningRates
    ) -> tuple[TrainState, Array]:
        """Take one step for each of `batches`, which are this host's shards. `state` is donated.

        `learning_rates` has one rate for each step. Returns the new state, and each step's loss padded with
        zeros to `STEPS_PER_CALL`.
        """

        def stack_steps(arrays: Sequence[AnyArray]) -> AnyArray:
            return np.stack([*arrays, *[arrays[-1]] * (STEPS_PER_CALL - len(arrays))])

        sharding = devices.get_sharding(None, BATCH_AXIS)
        stacked = jax.tree.map(
            lambda *arrays: jax.make_array_from_process_local_data(sharding, stack_steps(arrays)), *batches
        )
        replicated = state, jax.tree.map(stack_steps, learning_rates), np.int32(len(batches))
        arguments = *devices.replicate_tree(replicated), stacked
        return call_compiled(self, lambda: self._build_program(devices), devices, *arguments, donate=True)

    def _build_program(self, devices: Devices) -> Callable[..., Any]:
        def take_steps(
            state: TrainState, learning_rates: LearningRates, count: Array, batches: Batch
        ) -> tuple[TrainState, Array]:
            def take_step(index: Array, carry: tuple[TrainState, Array]) -> tuple[TrainState, Array]:
                inputs = jax.tree.map(lambda array: array[index], (batches, learning_rates))
                state, loss = self._update_state(carry[0], *inputs)
                return state, carry[1].at[index].set(loss)

            return lax.fori_loop(0, count, take_step, (state, jnp.zeros(STEPS_PER_CALL)))

        replicated, sharded = devices.get_sharding().spec, devices.get_sharding(None, BATCH_AXIS)
        specs = replicated, replicated, replicated, sharded.spec
        return jax.shard_map(
            take_steps, mesh=sharded.mesh, in_specs=specs, out_specs=replicated, check_vma=False
        )

    def _update_state(
        self, state: TrainState, batch: Batch, learning_rates: LearningRates
    ) -> tuple[TrainState, Array]:
        (loss, statistics), gradients = jax.value_and_grad(self._compute_loss, has_aux=True)(
            state.params, state, batch
        )
        # On one device, XLA would still copy every gradient.
        if lax.axis_size(BATCH_AXIS) > 1:
            loss, gradients = lax.pmean((loss, gradients), BATCH_AXIS)
        directions, optimizer_state = OPTIMIZER.update(gradients, state.optimizer_state)
        updates = {group: optax.tree.scale(-learning_rates[group], directions[group]) for group in directions}
        params = optax.apply_updates(state.params, updates)
        return state._replace(params=params, statistics=statistics, optimizer_state=optimizer_state), loss

    def _compute_loss(self, params: TrainParams, state: TrainState, batch: Batch) -> tuple[Array, ArrayTree]:
        """Return the mean loss of this device's images, and the running statistics after `batch`."""
        encoder = EfficientNet(
            self.backbone, self.operations, self.first_trained, training=True, axis_name=BATCH_AXIS
        )
        outputs: Any = ConceptBottleneck.from_params(encoder, params).apply(
            {"params": params, "batch_stats": {"encoder": state.statistics}},
            batch.inputs if self.first_trained else resample_crops(batch.inputs, batch.crop_boxes),
            TrainingInputs(batch.branch_scales, batch.feature_scales, state.feature_mean),
            mutable=["batch_stats"],
        )
        (logits, _), updated = outputs
        loss = compute_joint_loss(logits, batch.findings, batch.diagnoses, state.loss_weights)
        return loss.mean(), updated["batch_stats"]["encoder"]
