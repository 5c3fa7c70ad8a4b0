"""Random arguments for a training step, to time it or test it on any device."""

import numpy as np

from cxrjax.model.augmentation import sample_crop_boxes
from cxrjax.model.diagnosis_head import init_diagnosis_head
from cxrjax.model.losses import LossWeights
from cxrjax.model.parameters import NetworkVariables, select_layers
from cxrjax.runs.forward import ACTIVATION_DTYPE
from cxrjax.training.fold.state import TrainState, init_train_state
from cxrjax.training.fold.step import Batch
from cxrjax.training.initial_weights import InitialWeights

# As in the paper.
FINDING_COUNT, CLASS_COUNT = 13, 3


def make_step_inputs(
    weights: InitialWeights, first_trained: int, batch_size: int
) -> tuple[TrainState, Batch]:
    """Return a state that trains `weights` from layer `first_trained` on, and a batch of noise."""
    rng, backbone = np.random.default_rng(0), weights.backbone
    network = NetworkVariables(
        **select_layers(weights.variables, backbone.layer_names[first_trained:]),
        findings={
            "kernel": rng.normal(0, 0.03, (backbone.feature_count, FINDING_COUNT)).astype(np.float32),
            "bias": np.zeros(FINDING_COUNT, np.float32),
        },
        diagnosis=init_diagnosis_head(FINDING_COUNT, CLASS_COUNT, rng),
    )
    noise = rng.random((batch_size, *backbone.get_input_shape(first_trained)))
    batch = Batch(
        inputs=noise.astype(ACTIVATION_DTYPE) if first_trained else (255 * noise).astype(np.uint8),
        findings=rng.integers(2, size=(batch_size, FINDING_COUNT)).astype(np.float32),
        diagnoses=rng.integers(CLASS_COUNT, size=batch_size, dtype=np.int32),
        branch_scales=np.ones((batch_size, len(backbone.blocks)), np.float32),
        feature_scales=np.ones((batch_size, backbone.feature_count), np.float32),
        crop_boxes=sample_crop_boxes(rng, batch_size),
    )
    loss_weights = LossWeights(np.float32(1), np.ones(CLASS_COUNT, np.float32))
    return init_train_state(network, np.zeros(backbone.feature_count, np.float32), loss_weights), batch
