"""python take_one_step.py OUTPUT LAYER: one step on 1 and on 4 CPU devices, which need their own process."""

import sys

import jax
import numpy as np

from benchmarks.cxr.step_inputs import make_step_inputs
from cxrjax.model.backbone import DEFAULT_WEIGHTS
from cxrjax.model.parameters import flatten_tree
from cxrjax.runtime.devices import Devices
from cxrjax.training.fold.step import TrainStep
from cxrjax.training.initial_weights import load_initial_weights


def select_arrays(state):
    return {"params": state.params, "statistics": state.statistics, "mu": state.optimizer_state.mu}


jax.config.update("jax_num_cpu_devices", 4)
weights = load_initial_weights(DEFAULT_WEIGHTS, 0)
first_trained = weights.backbone.layer_names.index(sys.argv[2])
state, batch = make_step_inputs(weights, first_trained, 8)
learning_rates = {group: np.float32([1e-3]) for group in state.params}
arrays = {"before": select_arrays(state)}
for device_count in (1, 4):
    devices = Devices(tuple(jax.devices("cpu")[:device_count]))
    step = TrainStep(weights.backbone, first_trained, devices.select_operations())
    new_state, losses = step(devices, state, [batch], learning_rates)
    arrays[str(device_count)] = select_arrays(new_state) | {"loss": losses[0]}
np.savez(sys.argv[1], **flatten_tree(arrays))
