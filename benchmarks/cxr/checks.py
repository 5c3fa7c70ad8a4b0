"""Checks of training that are too long for the tests: `python -m benchmarks.cxr.checks CHECK...`.

`kills` uses phantoms. `shuffled`, `scale` and `transfer` need the NIH sample in CXRJAX_TEST_DATA.
"""

import json
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

import cxrjax
from benchmarks.harness import REAL_DATA, find_command, time_process
from cxrjax.evaluation.results import TrainingResult
from studystats.common.tables import write_table


def load_nih() -> cxrjax.Dataset:
    if not REAL_DATA:
        sys.exit("Set CXRJAX_TEST_DATA.")
    return cxrjax.load_dataset(REAL_DATA / "nih" / "labels.csv")


def print_aurocs(name: str, results: TrainingResult) -> None:
    scores = (
        "{} {:.3f} ({:.3f} to {:.3f})".format(measure, results[measure], *results["ci"][measure])
        for measure in ("finding_auroc", "diagnosis_auroc")
    )
    print(f"{name}, {results['images']} images held out:", *scores, flush=True)


def check_kills(scratch_directory: Path) -> None:
    """Kill one run at ten random moments of its training, and compare it with an uninterrupted one."""
    options = ["--folds", "3", "--epochs", "60", "--train-from", "top", "--checkpoint-every", "0.3", "--json"]
    command = [find_command("cxr-train"), *options, "--out"]
    reference = json.loads(
        subprocess.run([*command, scratch_directory / "reference"], capture_output=True, check=True).stdout
    )
    for delay in np.random.default_rng(0).uniform(1, 5, 10):
        with subprocess.Popen(
            [*command, scratch_directory / "killed"],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            for line in process.stderr:
                if line.startswith("Training"):
                    break
            time.sleep(delay)
            running = process.poll() is None
            process.kill()
        saved = sorted(
            str(path.relative_to(scratch_directory))
            for path in scratch_directory.glob("killed/checkpoints/*/*")
        )
        print("killed" if running else "ALREADY FINISHED", *(path[19:] for path in saved), flush=True)
    resumed = json.loads(
        subprocess.run([*command, scratch_directory / "killed"], capture_output=True, check=True).stdout
    )
    print("The same metrics:", reference | {"run": None} == resumed | {"run": None})


def check_shuffled(scratch_directory: Path) -> None:
    """Give each patient another's labels: nothing should be learnt, however well patients are recognised."""
    dataset, rng = load_nih(), np.random.default_rng(0)
    _, first, patient = np.unique(dataset.patients, return_index=True, return_inverse=True)
    donors = rng.permutation(first)[patient]
    dataset = replace(dataset, findings=dataset.findings[donors], diagnoses=dataset.diagnoses[donors])
    print_aurocs(
        "Shuffled", cxrjax.train(dataset, scratch_directory / "run", cxrjax.Settings(folds=2, epochs=2))
    )


def check_scale(scratch_directory: Path) -> None:
    """The sample, and ten distinct copies of it, under one recipe. Programs are compiled beforehand."""
    from PIL import Image

    dataset, names = load_nih(), [*load_nih().class_names, ""]
    rows = []
    for index in range(len(dataset)):
        picture = Image.open(dataset.source[index])
        for copy in range(10):
            name = f"{index}-{copy}.jpg"
            picture.crop((copy, 0, *picture.size)).save(scratch_directory / name, quality=90)
            patient = f"{dataset.patients[index]}-{copy}"
            rows.append([name, patient, names[dataset.diagnoses[index]], *dataset.findings[index]])
    options = ["--folds", 1, "--epochs", 1, "--train-from", "top"]
    for name, part in (("warm-up", rows[::100]), ("1x", rows[::10]), ("10x", rows)):
        write_table(
            scratch_directory / f"{name}.csv", ["image", "patient", "diagnosis", *dataset.finding_names], part
        )
        command = [
            find_command("cxr-train"),
            scratch_directory / f"{name}.csv",
            *options,
            "--out",
            scratch_directory / name,
        ]
        timing = time_process(command, runs=1, env={"CXRJAX_CACHE": str(scratch_directory / "cache")})
        print(
            f"{name}: {1000 * timing.seconds / len(part):.1f} ms an image, {timing.peak_mb:.0f} MB",
            flush=True,
        )


def check_transfer(scratch_directory: Path) -> None:
    """A fifth of the patients, trained from ImageNet, and with the help of a run on the other patients."""
    dataset = load_nih()
    patients = np.random.default_rng(0).permutation(np.unique(dataset.patients))
    small = np.isin(dataset.patients, patients[: len(patients) // 5])
    source = scratch_directory / "source"
    print_aurocs("Source", cxrjax.train(dataset.select(~small), source, cxrjax.Settings(folds=1, epochs=3)))
    for name, options in (("ImageNet", {}), ("--init", {"init": source}), ("--teacher", {"teacher": source})):
        settings = cxrjax.Settings(folds=2, epochs=3, **options)
        print_aurocs(name, cxrjax.train(dataset.select(small), scratch_directory / name.strip("-"), settings))


if __name__ == "__main__":
    checks = {
        check.__name__.removeprefix("check_"): check
        for check in (check_kills, check_shuffled, check_scale, check_transfer)
    }
    for check_name in sys.argv[1:] or checks:
        with tempfile.TemporaryDirectory() as directory:
            checks[check_name](Path(directory))
