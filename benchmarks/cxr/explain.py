"""Inference beside the fastest of timm, ONNX Runtime and OpenVINO, all in float32 with one network.

The inputs are decoded images, one file, and directories of small JPEG, 1024 PNG and full-size DICOM files.
Ours also runs the out-of-distribution detector, and looks each image up among the training images.
The run is CXRJAX_BENCH_RUN, or else is trained here on phantoms.
"""

import functools
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from pydicom.data import get_testdata_file

import cxrjax
from benchmarks.harness import (
    PEERS,
    REAL_DATA,
    TORCH_ALLOCATOR,
    TORCH_PYTHON,
    Comparison,
    Timing,
    find_command,
    time_call,
    time_process,
)

IMAGE_COUNTS = {"small JPEG": 1000, "1024 PNG": 1000, "full-size DICOM": 200}
ENGINES = "timm", "ONNX Runtime", "OpenVINO"
DECODED_COUNT, TARGET = 256, 1.5


def get_source_images(kind: str, scratch_directory: Path) -> list[Path]:
    if kind == "full-size DICOM":
        return [Path(get_testdata_file("RG1_UNCR.dcm", download=False))]
    pattern, side = ("nih/images/*.jpg", 256) if kind == "small JPEG" else ("nih-originals/*.png", 1024)
    if REAL_DATA:
        return sorted(REAL_DATA.glob(pattern))
    path = scratch_directory / f"original{Path(pattern).suffix}"
    pixels = np.asarray(Image.fromarray(cxrjax.phantoms(1).source[0]).resize((side, side)))
    Image.fromarray(pixels ^ np.random.default_rng(0).integers(0, 4, pixels.shape, np.uint8)).save(path)
    return [path]


def fill_directory(directory: Path, files: list[Path], count: int) -> Path:
    directory.mkdir()
    for index in range(count):
        file = files[index % len(files)]
        (directory / f"{index:04d}{file.suffix}").symlink_to(file.absolute())
    return directory


def time_engines(script: tuple[object, ...], *path: Path, runs: int = 1) -> dict[str, Timing]:
    return {name: time_process([*script, name, *path], runs=runs, env=TORCH_ALLOCATOR) for name in ENGINES}


def compare_with_fastest(work: str, ours: Timing, peers: dict[str, Timing]) -> Comparison:
    first, *others = sorted(peers, key=lambda name: peers[name].seconds)
    slower = ", ".join(f"{name} {peers[name].seconds:.3g} s" for name in others)
    return Comparison(work, ours, f"{first} ({slower})", peers[first], TARGET)


def exclude_startup(peers: dict[str, Timing]) -> dict[str, Timing]:
    return {name: Timing(float(timing.output.split()[-1])) for name, timing in peers.items()}


def run_comparisons(scratch_directory: Path) -> Iterator[Comparison]:
    path = os.environ.get("CXRJAX_BENCH_RUN") or scratch_directory / "run"
    if not Path(path).exists():
        time_process([find_command("cxr-train"), "--out", path, "--epochs", 1], runs=1)
    run = cxrjax.load_run(path)
    size = run.backbone.image_size
    script = TORCH_PYTHON, PEERS / "inference.py", size, scratch_directory
    time_process([*script, "export"], runs=1)
    images = np.random.default_rng(0).integers(256, size=(DECODED_COUNT, size, size), dtype=np.uint8)
    run.predict(images[:32])
    ours, peers = Timing(time_call(lambda: run.predict(images))), time_engines(script)
    yield compare_with_fastest(
        f"`Run.predict`, {DECODED_COUNT} decoded images of {size} pixels", ours, exclude_startup(peers)
    )

    # A run trained on phantoms would reject real images, and so skip part of the work.
    command = [find_command("cxr-explain"), path, "--allow-unfamiliar"]
    cache = {"CXRJAX_CACHE": str(scratch_directory / "cache")}
    image = get_source_images("1024 PNG", scratch_directory)[0]
    ours = time_process([*command, image, "--no-detail"], runs=3, env=cache)
    yield compare_with_fastest("`cxr-explain`, one image", ours, time_engines(script, image, runs=2))

    for kind, count in IMAGE_COUNTS.items():
        sources = get_source_images(kind, scratch_directory)
        directory = fill_directory(scratch_directory / kind, sources, count)
        ours = time_process([*command, directory, "--json"], runs=1, env=cache)
        peers = time_engines(script, directory)
        yield compare_with_fastest(f"`cxr-explain`, {count:,} {kind} files", ours, peers)
        ours = Timing(
            time_call(functools.partial(cxrjax.explain_images, run, directory, allow_unfamiliar=True))
        )
        yield compare_with_fastest(f"`explain_images`, {count:,} {kind} files", ours, exclude_startup(peers))
