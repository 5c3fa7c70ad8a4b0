"""What a training step reads and writes."""

from typing import NamedTuple, NotRequired, TypedDict

import jax
import numpy as np
import optax

from cxrjax.model.losses import LossWeights
from cxrjax.model.parameters import AnyArray, ArrayTree, DenseParams, HeadParams, NetworkVariables

# The learning rates are applied separately, since each parameter group has its own.
OPTIMIZER = optax.scale_by_adam(b2=0.99)


class TrainParams(TypedDict):
    """The parameters of `ConceptBottleneck` in training, by learning rate group."""

    encoder: ArrayTree
    findings: DenseParams
    common: AnyArray
    diagnosis: NotRequired[HeadParams]


class TrainState(NamedTuple):
    """`feature_mean` and `loss_weights` are constant during training."""

    params: TrainParams
    statistics: ArrayTree
    optimizer_state: optax.ScaleByAdamState
    feature_mean: AnyArray
    loss_weights: LossWeights


def init_train_state(
    network: NetworkVariables, feature_mean: AnyArray, loss_weights: LossWeights
) -> TrainState:
    """Return NumPy arrays that start from `network`, whose dense layer reads features less `feature_mean`."""
    common = np.zeros((len(feature_mean), 1), np.float32)
    params = TrainParams(encoder=network["encoder"], findings=network["findings"], common=common)
    if "diagnosis" in network:
        params["diagnosis"] = network["diagnosis"]
    # Adam's state starts at zero. Running `init` itself would compile one program for each array shape.
    shapes = jax.eval_shape(OPTIMIZER.init, params)
    optimizer_state = jax.tree.map(lambda shape: np.zeros(shape.shape, shape.dtype), shapes)
    return TrainState(params, network["statistics"], optimizer_state, feature_mean, loss_weights)


def extract_network(state: TrainState) -> NetworkVariables:
    """Return a NumPy copy of the network in `state`, with centring and `common` merged into `findings`."""
    network = jax.tree.map(np.array, jax.device_get({**state.params, "statistics": state.statistics}))
    network["findings"]["kernel"] += network.pop("common")
    network["findings"]["bias"] -= np.asarray(state.feature_mean) @ network["findings"]["kernel"]
    return network
