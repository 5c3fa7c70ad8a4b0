"""The network alone, beside timm: a training step. It needs no download.

The peer is given its best setting: each precision, each kind of batch norm, `torch.compile`, and an allocator
that keeps freed memory. `gpu.py` has the rows for a GPU.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import PEERS, TORCH_ALLOCATOR, TORCH_PYTHON, Comparison, Timing, time_process
from cxrjax.model.backbone import DEFAULT_BACKBONE
from cxrjax.runtime.devices import Devices, configure_cpu_devices, has_bfloat16_instructions

FROZEN = "blocks_4_0"
# The work, its batch size, its first trained layer and its target.
ROWS = [
    ("Training step, all layers, batch 16", 16, 0, 2),
    (f"Training step from `{FROZEN}` on, batch 16", 16, DEFAULT_BACKBONE.layer_names.index(FROZEN), 1.7),
]
PRECISION = "bfloat16" if has_bfloat16_instructions() else "float32"


def run_comparisons(scratch_directory: Path) -> Iterator[Comparison]:
    for work, batch, first, target in ROWS:
        ours = time_process(
            [sys.executable, "-m", "benchmarks.cxr.step", batch, first], runs=1, env={"JAX_PLATFORMS": "cpu"}
        )
        script = [TORCH_PYTHON, PEERS / "timm_step.py", batch, first, PRECISION]
        peer = time_process(script, runs=1, env=TORCH_ALLOCATOR)
        setting, best = min(json.loads(peer.output).items(), key=lambda item: item[1])
        yield Comparison(
            work,
            Timing(float(ours.output), peak_mb=ours.peak_mb),
            f"timm, {setting}",
            Timing(best, peak_mb=peer.peak_mb),
            target,
        )


def make_timer(
    devices: Devices, weights_source: str, batch_size: int, first_trained: int | None
) -> Callable[[], float]:
    """Return a function that measures the seconds of one training step, or of inference for None."""
    from benchmarks.cxr.step_inputs import make_step_inputs
    from cxrjax.runs.forward import TrainedPass
    from cxrjax.training.fold.state import extract_network
    from cxrjax.training.fold.step import STEPS_PER_CALL, TrainStep
    from cxrjax.training.initial_weights import load_initial_weights

    weights = load_initial_weights(weights_source, 0)
    operations = devices.select_operations(bfloat16=devices.has_native_bfloat16)
    state, batch = make_step_inputs(weights, first_trained or 0, batch_size)
    mapper = TrainedPass(weights.backbone, 0, operations).make_mapper(extract_network(state), devices)
    learning_rates = {group: np.full(STEPS_PER_CALL, 1e-4, np.float32) for group in state.params}

    def time_once() -> float:
        nonlocal state
        start = time.perf_counter()
        if first_trained is None:
            mapper(batch.inputs)
            return time.perf_counter() - start
        step = TrainStep(weights.backbone, first_trained, operations)
        state, losses = step(devices, state, [batch] * STEPS_PER_CALL, learning_rates)
        losses.block_until_ready()
        return (time.perf_counter() - start) / STEPS_PER_CALL

    return time_once


def main(batch_size: int, first_trained: int) -> None:
    configure_cpu_devices()
    time_once = make_timer(Devices.get_local(), "random", batch_size, first_trained)
    seconds = [time_once() for _ in range(4)]
    print(statistics.median(seconds[1:]))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
