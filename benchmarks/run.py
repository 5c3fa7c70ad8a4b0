"""Print the performance table: `python -m benchmarks.run [SUITE...]`.

With CXRJAX_BENCH_AVX2=1, XLA, our kernels, torch and OpenVINO use no later instruction set.
ONNX Runtime has no such setting, and keeps the processor's best.
"""

import importlib
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import Comparison, Timing

SUITES = ("startup", "cxr.step", "cxr.train", "cxr.explain", "gdm", "stats", "readers")
AVX2_ONLY = {
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
}


def format_seconds(seconds: float) -> str:
    return f"{seconds:,.0f} s" if seconds >= 100 else f"{seconds:.3g} s"


def format_timing(timing: Timing | None) -> str:
    if timing is None:
        return ""
    details = [f"cold {format_seconds(timing.cold_seconds)}"] if timing.cold_seconds else []
    details += [f"{timing.peak_mb:,.0f} MB"] if timing.peak_mb else []
    return format_seconds(timing.seconds) + (f" ({', '.join(details)})" if details else "")


def format_row(result: Comparison) -> str:
    ratio = result.peer.seconds / result.ours.seconds if result.peer else None
    target = f"{result.target:g}x" if result.target else ""
    if ratio and result.target and ratio < result.target:
        target += ", missed"
    ratio_text = (f"{ratio:,.0f}x" if ratio >= 100 else f"{ratio:.2f}x") if ratio else ""
    cells = [
        result.work,
        format_timing(result.ours),
        result.peer_name,
        format_timing(result.peer),
        ratio_text,
        target,
    ]
    return f"| {' | '.join(cells)} |"


def main(suites: list[str]) -> None:
    if os.environ.get("CXRJAX_BENCH_AVX2") == "1":
        os.environ.update(AVX2_ONLY)
    print("| Work | cxrjax | Peer | Peer's time | Ratio | Target |\n|---|---|---|---|---|---|")
    for name in suites or SUITES:
        with tempfile.TemporaryDirectory() as scratch_directory:
            for result in importlib.import_module(f"benchmarks.{name}").run_comparisons(
                Path(scratch_directory)
            ):
                print(format_row(result), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
