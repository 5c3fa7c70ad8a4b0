"""What the suites share: timing whole processes, and the row that each comparison yields.

A suite is a module in this directory, listed in `run.py`, whose `run_comparisons(scratch_directory)` yields
`Comparison`s. It writes its inputs there, and times our side and the peer's one after the other.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

PEERS = Path(__file__).parent / "peers"
# Peers that need torch may live in another environment.
TORCH_PYTHON = os.environ.get("CXRJAX_BENCH_TORCH_PYTHON", sys.executable)
# On a virtual machine, fresh pages cost torch up to half its time. These make glibc keep freed memory.
TORCH_ALLOCATOR = {"MALLOC_ARENA_MAX": "1", "MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34)}
REAL_DATA = Path(os.environ["CXRJAX_TEST_DATA"]) if "CXRJAX_TEST_DATA" in os.environ else None

# A child's peak memory starts at its parent's, so a small process in between does the measuring.
_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[2:])
seconds = time.perf_counter() - start
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
open(sys.argv[1], "w").write(f"{seconds} {peak / (2**20 if sys.platform == 'darwin' else 2**10)}")
sys.exit(status)
"""


@dataclass(frozen=True)
class Timing:
    """`seconds` is the median of the later runs, and `cold_seconds` the first run."""

    seconds: float
    cold_seconds: float | None = None
    peak_mb: float | None = None
    output: str = ""


@dataclass(frozen=True)
class Comparison:
    """One row of the table. `target` is the ratio to reach; a row without a peer has neither."""

    work: str
    ours: Timing
    peer_name: str = ""
    peer: Timing | None = None
    target: float | None = None


def find_command(name: str) -> Path:
    """Return the path of the project's command `name`."""
    return Path(shutil.which(name, path=Path(sys.executable).parent) or name)


def time_call(function: Callable[[], object]) -> float:
    """Return the seconds that one call of `function` takes."""
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def time_process(
    command: Sequence[object],
    *,
    runs: int = 4,
    env: Mapping[str, str] | None = None,
    statuses: Sequence[int] = (0,),
) -> Timing:
    """Time `runs` runs of `command`, with `env` added. Each must exit with one of `statuses`."""
    seconds, peaks = [], []
    with tempfile.TemporaryDirectory() as directory:
        record = Path(directory) / "record"
        for _ in range(runs):
            result = subprocess.run(
                [sys.executable, "-I", "-S", "-c", _MEASURE, record, *map(str, command)],
                capture_output=True,
                text=True,
                env={**os.environ, **(env or {})},
            )
            if result.returncode not in statuses:
                raise RuntimeError(f"{command} failed:\n{result.stderr[-3000:]}")
            elapsed, peak = map(float, record.read_text().split())
            seconds.append(elapsed)
            peaks.append(peak)
    cold = seconds[0] if runs > 1 else None
    return Timing(statistics.median(seconds[1:] or seconds), cold, max(peaks), result.stdout)
