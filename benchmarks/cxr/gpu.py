"""`make gpu`: the training step, inference and the whole `cxr-train` on one GPU, beside timm.

All programs compile at once, and are then timed one at a time. timm replays each whole step as a CUDA graph.
The data is the NIH sample where CXRJAX_TEST_DATA has it, and otherwise phantoms. CXRJAX_BENCH_WEIGHTS names
a file of ImageNet weights; without it, both sides start from random ones.
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

import cxrjax
from benchmarks.cxr.step import make_timer
from benchmarks.harness import PEERS, REAL_DATA, TORCH_PYTHON, Comparison, Timing, find_command, time_process
from cxrjax.runtime.devices import Devices
from cxrjax.training.plan import make_training_plan
from studystats.common.progress import SILENT

# By batch size. Our step always uses batch statistics; fixed ones are less work, and one more compilation.
BATCH_NORM_KINDS = {16: ["batch"], 32: ["batch", "fixed"], 64: ["batch"]}
INFERENCE_IMAGE_COUNT = 512
EPOCH_COUNT = 10  # of the default recipe on an accelerator
WEIGHTS = os.environ.get("CXRJAX_BENCH_WEIGHTS", "random")
OURS = (sys.executable, "-m", "benchmarks.cxr.gpu")
PEER = (TORCH_PYTHON, PEERS / "timm_gpu.py")

Command = tuple[object, ...]


def run_comparisons(scratch_directory: Path) -> Iterator[Comparison]:
    labels, decoded = write_inputs(scratch_directory)
    # Empty caches, so that "cold" is cold.
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(scratch_directory / "inductor")
    rows: dict[str, tuple[Command, dict[str, Command]]] = {
        f"Training step, all layers, batch {size}": (
            (*OURS, "step", size),
            {f"{kind} statistics": (*PEER, "step", "compiled", size, kind) for kind in kinds},
        )
        for size, kinds in BATCH_NORM_KINDS.items()
    }
    rows[f"Validation in bfloat16, one network, {INFERENCE_IMAGE_COUNT} decoded images"] = (
        (*OURS, "inference", INFERENCE_IMAGE_COUNT),
        {"batches of 128": (*PEER, "inference", "compiled", INFERENCE_IMAGE_COUNT)},
    )
    commands = [command for ours, peers in rows.values() for command in (ours, *peers.values())]
    # An epoch count of 0 only fills the cache of torch.compile.
    seconds = time_in_turn(commands, (*PEER, "train", "compiled", decoded, WEIGHTS, 0))
    for work, (ours, peers) in rows.items():
        for setting, peer in peers.items():
            name = f"timm, compiled, CUDA graph, {setting}"
            yield Comparison(f"{work}, GPU", Timing(seconds[ours]), name, Timing(seconds[peer]), 2)

    # The cold peer is not compiled, so that it spends no time in torch.compile. The warm one has its cache.
    for cache_state, mode in (("cold", "eager"), ("warm", "compiled")):
        command = [
            find_command("cxr-train"),
            labels,
            "--encoding",
            "utf-8",
            "--weights",
            WEIGHTS,
            "--out",
            scratch_directory / mode,
            "--json",
        ]
        timing = time_process(command, runs=1, env={"CXRJAX_CACHE": str(scratch_directory / "cache")})
        peer_timing = time_process([*PEER, "train", mode, decoded, WEIGHTS, EPOCH_COUNT], runs=1)
        yield Comparison(
            f"`cxr-train`, five folds, {cache_state}, GPU: AUROC {format_aurocs(timing)}",
            replace(timing, output=""),
            f"timm, {mode}, CUDA graph, on decoded images: AUROC {format_aurocs(peer_timing)}",
            replace(peer_timing, output=""),
            2,
        )


def write_inputs(scratch_directory: Path, fold_count: int = 5) -> tuple[Path, Path]:
    """Return the label table, and a file for the peer with the decoded images and `cxr-train`'s folds."""
    labels = (
        REAL_DATA / "nih" / "labels.csv"
        if REAL_DATA
        else cxrjax.write_phantoms(scratch_directory / "data", count=3000)
    )
    dataset = cxrjax.load_dataset(labels, encoding="utf-8")  # GPU images may lack chardet.
    plan = make_training_plan(dataset, cxrjax.Settings(folds=fold_count, weights=WEIGHTS), SILENT)
    splits = {
        f"{split}_{fold.index}": getattr(fold, split)
        for fold in plan.folds
        for split in ("train", "validation", "test")
    }
    pixels, path = plan.images.read(np.arange(len(dataset))), scratch_directory / "decoded.npz"
    np.savez(path, images=pixels, findings=dataset.findings, diagnoses=dataset.diagnoses, **splits)
    return labels, path


def time_in_turn(commands: Sequence[Command], untimed_command: Command) -> dict[Command, float]:
    """Start all commands, wait until each has compiled, and then let one at a time print its seconds."""
    with contextlib.ExitStack() as stack:
        processes = []
        for command in (untimed_command, *commands):
            arguments = list(map(str, command))
            process = subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        untimed, *timed = processes
        for process in timed:
            if not process.stdout or "ready\n" not in process.stdout:
                raise RuntimeError(f"{process.args!r} exited before it was ready")
        if untimed.wait():
            raise RuntimeError(f"{untimed.args!r} failed")
        outputs = [process.communicate("\n")[0] for process in timed]
    return dict(zip(commands, map(float, outputs), strict=True))


def format_aurocs(timing: Timing) -> str:
    scores = json.loads(timing.output)
    return f"{scores['finding_auroc']:.3f} and {scores['diagnosis_auroc']:.3f}"


def measure_on_request(task: str, image_count: int) -> float:
    """Our side of `time_in_turn`. Every call includes the transfer of its images to the device."""
    devices = Devices(Devices.get_local().members[:1])
    time_once = make_timer(devices, WEIGHTS, image_count, None if task == "inference" else 0)
    time_once()
    print("ready", flush=True)
    sys.stdin.readline()
    return statistics.median([time_once() for _ in range(12)][1:])


if __name__ == "__main__":
    print(measure_on_request(sys.argv[1], int(sys.argv[2])))
