"""Training or resuming a run, from a data set to the report."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from cxrjax.data.dataset import DATA_VERSION, Dataset
from cxrjax.data.eligibility import select_eligible_images
from cxrjax.data.labels import Blank, Merge, Uncertain
from cxrjax.data.load import load_dataset, resolve_data_name
from cxrjax.evaluation.results import RunMetrics, TrainingResult, add_score_display
from cxrjax.runs import directory
from cxrjax.runs.schema import (
    ALTERNATIVES_DIRECTORY,
    CHECKPOINTS_DIRECTORY,
    METRICS_FILE,
    DataSource,
    Recipe,
    RunManifest,
)
from cxrjax.runtime.device_pool import DevicePool
from cxrjax.runtime.devices import Devices, configure_cpu_devices
from cxrjax.runtime.hosts import Hosts, broadcast_from_primary, is_true_on_all_hosts, join_hosts
from cxrjax.training.alternatives import check_comparable, compare_with_alternatives
from cxrjax.training.cross_validation import train_folds
from cxrjax.training.distillation import compute_distillation_targets
from cxrjax.training.final_network import train_final_network
from cxrjax.training.fold.checkpoints import CheckpointStore
from cxrjax.training.fold.inputs import NetworkInputs
from cxrjax.training.fold.job import TrainingJob
from cxrjax.training.plan import TrainingPlan, make_training_plan, read_data_version
from cxrjax.training.recipes import check_batch_size, choose_recipe, describe_recipe
from cxrjax.training.results import write_comparisons, write_results
from cxrjax.training.settings import Settings
from studystats.common.errors import InputError
from studystats.common.files import StrPath, is_present
from studystats.common.progress import SILENT, Progress
from studystats.common.tables import HiddenRows, TableSource, is_path


def train(
    data: TableSource | Dataset | None = None,
    out: StrPath | None = None,
    settings: Settings | None = None,
    *,
    findings: Sequence[str] | None = None,
    uncertain: Uncertain = "zero",
    blank: Blank | None = None,
    proxy_diagnosis: bool = False,
    encoding: str | None = None,
    sheet: str | None = None,
    hidden_rows: HiddenRows | None = None,
    missing: Sequence[str] = (),
    columns: Mapping[str, str] | None = None,
    image_directory: StrPath | None = None,
    image_is_patient: bool = False,
    merge: Merge | None = None,
    where: Sequence[str] = (),
    compare: bool = False,
    force: bool = False,
    checkpoint_seconds: float = 60,
    cluster: Hosts | None = None,
    progress: Progress = SILENT,
) -> TrainingResult:
    """Cross-validate the model and write the run directory.

    With the same data and settings, an unfinished run resumes, and a finished one is only read.

    Args:
        data: Anything that `load_dataset` opens, or a `Dataset` over any source.
        out: The run directory. By default, runs/<the data's name>.
        settings: The folds, the recipe and the initial weights. By default, `Settings()`.
        findings: The findings to train, in this order. By default, all.
        uncertain: What an uncertain label (-1) counts as.
        blank: What a blank label counts as.
        proxy_diagnosis: Derive diagnoses from the findings by rule.
        encoding: The encoding of the label files; by default it is detected.
        sheet: The sheet of a workbook; by default the first.
        hidden_rows: Whether to "include" or "exclude" the rows that the sheet hides.
        missing: The codes that mean a blank cell, as for `load_dataset`.
        columns: The table's name of a column, by its role, as for `load_dataset`.
        image_directory: The directory in or below which the images are. By default, the table's.
        image_is_patient: There are no patient ids, so treat each image as its own patient.
        merge: How many of the readers or rows of one image must mark a finding.
        where: The conditions that an image must meet, as for `load_dataset`.
        compare: Also train a black box, and sequential and independent bottlenecks, on the same folds, and
            report their differences from the run. It may be added to a finished run.
        force: Replace the run in `out`.
        checkpoint_seconds: The interval between checkpoints.
        cluster: Train with other processes, each of which makes this same call.
        progress: Receives messages and progress. By default, nothing is printed.

    Returns:
        The content of metrics.json, with the run directory as `run`.
    """
    settings = settings or Settings()
    configure_cpu_devices()
    if cluster:
        join_hosts(cluster, progress)
    data_source = None
    if not isinstance(data, Dataset):
        data_source = DataSource(
            findings=None if findings is None else list(findings),
            uncertain=uncertain,
            blank=blank,
            proxy_diagnosis=proxy_diagnosis,
            data=resolve_data_name(data) if is_path(data) else None,
            encoding=encoding,
            sheet=sheet,
            hidden_rows=hidden_rows,
            missing=list(missing),
            columns=dict(columns or {}),
            image_directory=str(Path(image_directory).absolute()) if image_directory else None,
            image_is_patient=image_is_patient,
            merge=merge,
            where=[where] if isinstance(where, str) else list(where),
        )
        if data is not None and not is_path(data):
            # A run cannot open a DataFrame again, so it records none, as for a `Dataset`.
            data, data_source = _open_dataset(data, data_source, DATA_VERSION), None
    else:
        data = select_eligible_images(data, where)

    def check_output(path: StrPath) -> int:
        """Check the run directory `path`, and return the data version that applies there."""
        broadcast_from_primary(lambda: directory.check_run_directory(Path(path)))
        return DATA_VERSION if force else broadcast_from_primary(lambda: read_data_version(Path(path)))

    dataset = _open_dataset(data, data_source, DATA_VERSION if out is None else check_output(out))
    run_directory = Path(out) if out is not None else Path("runs") / dataset.name
    if out is None and (version := check_output(run_directory)) != DATA_VERSION:
        dataset = _open_dataset(data, data_source, version)
    _log_dataset(dataset, progress)
    if compare:
        check_comparable(dataset, settings)
    plan = make_training_plan(dataset, settings, progress)
    manifest = _make_manifest(plan, settings)

    with contextlib.ExitStack() as stack:
        broadcast_from_primary(lambda: stack.enter_context(directory.lock_run_directory(run_directory)))
        manifest = broadcast_from_primary(
            lambda: directory.resolve_manifest(run_directory, manifest, force=force)
        )
        is_same = (manifest.identity, broadcast_from_primary(lambda: compare)) == (plan.identity, compare)
        if not is_true_on_all_hosts(is_same):
            raise InputError("The hosts differ in their data or settings. Give each the same.")
        get_job = functools.cache(lambda: _make_job(plan, manifest.recipe, progress))
        if broadcast_from_primary(lambda: is_present(run_directory / METRICS_FILE)):
            metrics = broadcast_from_primary(
                lambda: directory.read_document(run_directory / METRICS_FILE, RunMetrics)
            )
        else:
            metrics = _train_run(run_directory, plan, get_job(), checkpoint_seconds, data_source)
        if compare and "comparisons" not in metrics:
            comparisons = compare_with_alternatives(run_directory, get_job(), plan.folds, checkpoint_seconds)
            metrics = broadcast_from_primary(lambda: write_comparisons(run_directory, comparisons))
        is_comparing = broadcast_from_primary(lambda: is_present(run_directory / ALTERNATIVES_DIRECTORY))
        if "comparisons" in metrics or not is_comparing:
            broadcast_from_primary(lambda: directory.delete_checkpoints(run_directory))
    return add_score_display(TrainingResult(**metrics, run=str(run_directory)))


def _open_dataset(data: TableSource | Dataset | None, source: DataSource | None, version: int) -> Dataset:
    """Return `data` under the data `version`, loaded with the options `source` unless it is a `Dataset`."""
    if isinstance(data, Dataset):
        return replace(data, version=version)
    arguments: dict[str, Any] = {**(source or {}), "data": data}
    return load_dataset(**arguments, version=version)


def _log_dataset(dataset: Dataset, progress: Progress) -> None:
    noun = "simulated images" if dataset.simulated else "images"
    progress.log_message(
        f"{dataset.name}: {len(dataset):,} {noun} of {len(np.unique(dataset.patients)):,} patients"
    )
    counts = (
        f"{name} ({(dataset.diagnoses == index).sum():,})" for index, name in enumerate(dataset.class_names)
    )
    progress.log_message(f"Diagnoses: {', '.join(counts) or 'none, so the findings train alone'}")
    for note in dataset.notes:
        progress.log_message(note)


def _make_manifest(plan: TrainingPlan, settings: Settings) -> RunManifest:
    devices = Devices.get_global()
    recipe = choose_recipe(
        settings,
        image_count=len(plan.folds[0].train),
        simulated=plan.dataset.simulated,
        device_count=len(devices),
        accelerated=not devices.on_cpu,
        bfloat16=devices.has_native_bfloat16,
    )
    return RunManifest(
        identity=plan.identity,
        recipe=recipe,
        devices=f"{len(devices)} x {devices.members[0].device_kind}",
        versions={name: metadata.version(name) for name in ("cxrjax", "jax", "flax", "optax")},
        data_version=plan.dataset.version,
    )


def _make_job(plan: TrainingPlan, recipe: Recipe, progress: Progress) -> TrainingJob:
    dataset, devices = plan.dataset, Devices.get_global()
    check_batch_size(recipe, len(devices))
    progress.log_message(f"Recipe: {describe_recipe(recipe)}")
    device_pool = DevicePool(devices, len(plan.folds))
    return TrainingJob(
        dataset=dataset,
        inputs=NetworkInputs(plan.images, plan.initial_weights, recipe, device_pool, progress),
        device_pool=device_pool,
        initial_weights=plan.initial_weights,
        targets=compute_distillation_targets(plan.teacher, dataset, plan.images, progress)
        if plan.teacher
        else dataset.findings,
        recipe=recipe,
        beta=plan.identity.beta,
        seed=plan.identity.seed,
        progress=progress,
    )


def _train_run(
    run_directory: Path,
    plan: TrainingPlan,
    job: TrainingJob,
    checkpoint_seconds: float,
    data_source: DataSource | None,
) -> RunMetrics:
    checkpoints_directory, progress = run_directory / CHECKPOINTS_DIRECTORY, job.progress
    if any(checkpoints_directory.glob("*")):
        progress.log_message(f"Resuming from the last checkpoint in {run_directory}.")
    has_final, final = job.recipe.final_network and len(plan.folds) > 1, None
    with progress.track_task("Training", len(plan.folds) * job.recipe.epochs + has_final) as advance:
        results = train_folds(job, plan.folds, checkpoints_directory, checkpoint_seconds, advance)
        if has_final:
            store = CheckpointStore(checkpoints_directory / "final", checkpoint_seconds, progress)
            final = train_final_network(job, results, plan.rows, store, advance)
    return write_results(run_directory, plan, job, results, final, data_source)
