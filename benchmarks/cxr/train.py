"""The whole `cxr-train`, from an empty cache, beside timm with the same recipe, precision, caching and folds.

The data is the NIH sample where CXRJAX_TEST_DATA has it, and otherwise phantoms. CXRJAX_BENCH_FOLDS=1 times
one split instead of five folds. `cxr-study` is timed on the resulting run, and release 0.1.0 beside it.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from benchmarks.cxr.gpu import format_aurocs, write_inputs
from benchmarks.cxr.release import compare_with_release
from benchmarks.cxr.step import FROZEN, PRECISION
from benchmarks.harness import PEERS, TORCH_ALLOCATOR, TORCH_PYTHON, Comparison, find_command, time_process

FOLD_COUNT = int(os.environ.get("CXRJAX_BENCH_FOLDS", "5"))


def run_comparisons(scratch_directory: Path) -> Iterator[Comparison]:
    labels, decoded = write_inputs(scratch_directory, FOLD_COUNT)
    run, env = (
        scratch_directory / "run",
        {"CXRJAX_CACHE": str(scratch_directory / "cache"), "JAX_PLATFORMS": "cpu"},
    )
    # Explicit, since phantoms would get a shorter recipe.
    options = "--folds", FOLD_COUNT, "--train-from", FROZEN, "--epochs", 5
    ours = time_process(
        [find_command("cxr-train"), labels, *options, "--out", run, "--json"], runs=1, env=env
    )
    peer = time_process(
        [TORCH_PYTHON, PEERS / "timm_job.py", decoded, PRECISION], runs=1, env=TORCH_ALLOCATOR
    )
    work = f"`cxr-train --folds {FOLD_COUNT}`: AUROC {format_aurocs(ours)}"
    yield Comparison(work, ours, f"timm, {PRECISION}: AUROC {format_aurocs(peer)}", peer, 2)
    command = [find_command("cxr-study"), run, "--out", scratch_directory / "study", "--force"]
    yield Comparison("`cxr-study`", time_process(command, runs=2, env=env))
    yield from compare_with_release(scratch_directory, [labels, *options], ours, run)
