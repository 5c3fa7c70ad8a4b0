"""The rows beside release 0.1.0, which is installed from this clone's history onto the same libraries."""

import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.cxr.explain import IMAGE_COUNTS, fill_directory, get_source_images
from benchmarks.cxr.gpu import format_aurocs
from benchmarks.harness import Comparison, Timing, find_command, time_process

COMMIT, NAME = "a4d1c0c", "Release 0.1.0"
PROJECT = Path(__file__).parents[2]


def install_release(scratch_directory: Path) -> tuple[Path, Path]:
    """Return the release's source tree, and the directory of its packages and their `bin`."""
    tree, site, archive = (scratch_directory / name for name in ("release", "site", "release.tar"))
    subprocess.run(["git", "-C", PROJECT, "archive", "--output", archive, COMMIT], check=True)
    shutil.unpack_archive(archive, tree)
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", site, tree]
    subprocess.run(list(map(str, install)), check=True)
    return tree, site


def time_demo(tree: Path, bin_directory: Path, directory: Path, env: dict[str, str]) -> Timing:
    """Time `make demo` of `tree`, with the commands in `bin_directory`, in the new `directory`."""
    shutil.copytree(tree / "gdm" / "examples", directory / "gdm" / "examples")
    command = [
        "make",
        "-C",
        directory,
        "-f",
        tree / "Makefile",
        "-o",
        "setup",
        "demo",
        f"BIN={bin_directory}",
    ]
    return time_process(command, runs=1, env=env | {"CXRJAX_CACHE": str(directory / "cache")})


def compare_with_release(
    scratch_directory: Path, arguments: Sequence[object], training: Timing, run: Path
) -> Iterator[Comparison]:
    """Repeat the `training` that wrote `run` from `arguments`; then time explaining, and the demo."""
    tree, site = install_release(scratch_directory)
    release_env = {"PYTHONPATH": str(site), "CXRJAX_CACHE": str(scratch_directory / "release-cache")}
    release_run = scratch_directory / "release-run"
    command = [site / "bin" / "cxr-train", *arguments, "--out", release_run, "--json"]
    peer = time_process(command, runs=1, env=release_env)
    yield Comparison("The same `cxr-train`", training, f"{NAME}: AUROC {format_aurocs(peer)}", peer, 1.25)

    yield compare_explaining(scratch_directory, run, release_run, site, release_env)
    yield compare_demos(scratch_directory, tree, site, release_env)


def compare_explaining(
    scratch_directory: Path, run: Path, release_run: Path, site: Path, release_env: dict[str, str]
) -> Comparison:
    """Explain one directory with our `run`, and with `release_run` by the release in `site`."""
    kind, env = "small JPEG", {"CXRJAX_CACHE": str(scratch_directory / "cache")}
    sources = get_source_images(kind, scratch_directory)
    options = fill_directory(scratch_directory / kind, sources, IMAGE_COUNTS[kind]), "--allow-unfamiliar"
    return Comparison(
        f"`cxr-explain`, {IMAGE_COUNTS[kind]:,} {kind} files",
        time_process([find_command("cxr-explain"), run, *options, "--json"], runs=2, env=env),
        NAME,
        time_process(
            [site / "bin" / "cxr-explain", release_run, *options, "--json"], runs=2, env=release_env
        ),
        2.5,
    )


def compare_demos(scratch_directory: Path, tree: Path, site: Path, release_env: dict[str, str]) -> Comparison:
    """Run our demo, and that of the release's `tree` with its packages in `site`."""
    return Comparison(
        "`make demo`",
        time_demo(PROJECT, find_command("cxr-train").parent, scratch_directory / "demo", {}),
        NAME,
        time_demo(tree, site / "bin", scratch_directory / "release-demo", release_env),
        1,
    )
