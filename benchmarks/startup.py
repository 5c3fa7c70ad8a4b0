"""The slowest `--help` of all commands. The target is under 0.2 s."""

from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from benchmarks.harness import Comparison, find_command, time_process


def run_comparisons(scratch_directory: Path) -> Iterator[Comparison]:
    names = metadata.distribution("cxrjax").entry_points.names
    timings = {name: time_process([find_command(name), "--help"], runs=6) for name in sorted(names)}
    slowest = max(timings, key=lambda name: timings[name].seconds)
    yield Comparison(f"`--help`, the slowest of {len(names)} commands (`{slowest}`)", timings[slowest])
