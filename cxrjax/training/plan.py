"""Everything that is validated and decided before training starts."""

import hashlib
import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from cxrjax.data.dataset import DATA_VERSION, Dataset
from cxrjax.data.store import PreparedImages, prepare_images
from cxrjax.model.parameters import digest_tree
from cxrjax.runs.directory import read_document
from cxrjax.runs.frontal_view import MIN_SCORE, Floats, fit_frontal_filter
from cxrjax.runs.provenance import Provenance, load_provenance
from cxrjax.runs.run import Run, load_run
from cxrjax.runs.schema import MANIFEST_FILE, RunIdentity, RunManifest
from cxrjax.training.initial_weights import InitialWeights, copy_run_weights, load_initial_weights
from cxrjax.training.settings import Settings
from cxrjax.training.splits import Fold, Indices, find_split_problems, group_patients, make_folds
from studystats.common.errors import InputError, format_count
from studystats.common.files import is_file
from studystats.common.progress import Progress

DEFAULT_FOLD_COUNT = 5
_MAX_LISTED_OUTLIERS = 10
_LATERAL_VIEW = re.compile(r"L|LL|RL|.*\bLAT(ERAL)?\b.*", re.IGNORECASE)


@dataclass(frozen=True)
class TrainingPlan:
    """`source_provenances` are those of the runs that this one is initialised or distilled from.

    The folds divide `rows`: all images but lateral views and those that `frontal_filter` refuses.
    """

    dataset: Dataset
    images: PreparedImages
    folds: list[Fold]
    initial_weights: InitialWeights
    teacher: Run | None
    source_provenances: list[Provenance]
    identity: RunIdentity
    rows: Indices
    frontal_filter: Floats | None
    initial_weights_name: str


def read_data_version(run_directory: Path) -> int:
    """Return the data version of the run in `run_directory`; the current one if it has no run."""
    path = run_directory / MANIFEST_FILE
    return read_document(path, RunManifest).data_version if is_file(path) else DATA_VERSION


def make_training_plan(dataset: Dataset, settings: Settings, progress: Progress) -> TrainingPlan:
    """Decode and split `dataset`, or raise one `InputError` that lists all its problems under `settings`."""
    init, teacher = (None if path is None else load_run(path) for path in (settings.init, settings.teacher))
    source_runs = [run for run in (init, teacher) if run]
    source_provenances = [load_provenance(run.path) for run in source_runs]
    weights = (
        copy_run_weights(init, dataset.finding_names)
        if init
        else load_initial_weights(settings.weights, settings.seed, settings.backbone)
    )
    if settings.image_size:
        weights = replace(weights, backbone=replace(weights.backbone, image_size=settings.image_size))
    if settings.train_from not in (None, *weights.backbone.layer_names):
        raise InputError(f"--train-from: {weights.backbone.name} has no layer {settings.train_from}.")
    for run in source_runs:
        indices = zip(dataset.finding_names, run.match_findings(dataset.finding_names), strict=True)
        shared_names = [name for name, index in indices if index is not None]
        if run is teacher and not shared_names:
            raise InputError(
                f"The teacher {run.path} knows none of these findings. It has: {', '.join(run.finding_names)}"
            )
        progress.log_message(f"Findings shared with {run.path}: {', '.join(shared_names) or 'none'}")

    progress.log_message(f"Backbone: {weights.backbone.name}, at {weights.backbone.image_size} pixels")
    images = prepare_images(dataset, image_size=weights.backbone.image_size, progress=progress)
    groups = group_patients(
        dataset.patients, images.digests, images.fingerprints if dataset.version > 1 else None
    )
    is_seen = np.zeros(len(dataset), bool)
    for run, provenance in zip(source_runs, source_provenances, strict=True):
        # A run without fingerprints knows its images only by their digests at its own size.
        size = weights.backbone.image_size if len(provenance.fingerprints) else run.backbone.image_size
        is_same_size = size == weights.backbone.image_size
        digests = (
            images if is_same_size else prepare_images(dataset, image_size=size, progress=progress)
        ).digests
        is_seen |= provenance.has_seen_patients(dataset.patients, dataset.version)
        is_seen |= provenance.has_seen_images(digests, images.fingerprints)
    fold_count = _choose_fold_count(dataset, settings, progress)
    label_problems = dataset.training_problems if dataset.version > 1 else ()
    rows, frontal_filter = np.arange(len(dataset)), None
    if dataset.version > 1 and not (dataset.problems or images.problems):
        dataset, rows, frontal_filter = _select_frontal_rows(dataset, images, groups, progress)
    split_inputs = dataset.select(rows), groups[rows], np.isin(groups, groups[is_seen])[rows], fold_count
    dataset.check(*label_problems, *images.problems, *find_split_problems(*split_inputs))
    if merged_count := len(np.unique(dataset.patients)) - groups.max() - 1:
        progress.log_message(
            f"Copies of one image have different patient ids; {merged_count} ids are merged with another."
        )
    if is_seen.any():
        progress.log_message(
            f"{is_seen.sum():,} images are of patients that the source run saw: "
            "they train, and are not scored."
        )

    identity = RunIdentity(
        folds=fold_count,
        recipe=settings.recipe,
        epochs=settings.epochs,
        beta=settings.beta,
        seed=settings.seed,
        train_from=settings.train_from,
        batch_size=settings.batch_size,
        learning_rate=settings.learning_rate,
        float32=settings.float32,
        backbone=weights.backbone.name,
        image_size=weights.backbone.image_size,
        images_digest=images.key,
        labels_digest=_digest_labels(dataset, include_split=fold_count is None),
        starting_weights_digest=weights.compute_digest(),
        teacher_digest=digest_tree(teacher.weights) if teacher else None,
    )
    folds = [
        Fold(fold.index, rows[fold.train], rows[fold.validation], rows[fold.test])
        for fold in make_folds(*split_inputs, settings.seed)
    ]
    weights_name = "an earlier run's weights" if init else f"the weights {Path(settings.weights).name}"
    return TrainingPlan(
        dataset,
        images,
        folds,
        weights,
        teacher,
        source_provenances,
        identity,
        rows,
        frontal_filter,
        weights_name,
    )


def _select_frontal_rows(
    dataset: Dataset, images: PreparedImages, groups: Indices, progress: Progress
) -> tuple[Dataset, Indices, Floats | None]:
    """Return `dataset` with notes of what is left out, the rows that remain, and the frontal filter."""
    views = dataset.attributes.get("view", np.full(len(dataset), ""))
    candidates = np.flatnonzero([not _LATERAL_VIEW.fullmatch(str(view)) for view in views])
    if not len(candidates):
        raise InputError(f"Every view in '{dataset.name}' is lateral. The model takes frontal films.")
    frontal_filter, scores = fit_frontal_filter(
        lambda rows: images.read(candidates[rows]), groups[candidates]
    )
    outliers = candidates[scores < MIN_SCORE]
    counts = {
        "whose view is lateral": len(dataset) - len(candidates),
        "unlike a frontal chest film": len(outliers),
    }
    notes = [
        f"Left out {format_count(count, 'image')} {reason}." for reason, count in counts.items() if count
    ]
    # Notes are shown in reports, so only the terminal gets the names.
    for message in (*notes, *(f"  {dataset.images[row]}" for row in outliers[:_MAX_LISTED_OUTLIERS])):
        progress.log_message(message)
    dataset = replace(dataset, exclusions=dataset.exclusions | {key: n for key, n in counts.items() if n})
    return dataset.add_notes(*notes), candidates[scores >= MIN_SCORE], frontal_filter


def _choose_fold_count(dataset: Dataset, settings: Settings, progress: Progress) -> int | None:
    """Return the number of folds, or None to use the split that `dataset` has."""
    has_user_split = dataset.split is not None and not dataset.split_is_official
    if settings.official_split or (has_user_split and settings.folds in (None, 1)):
        return None
    if dataset.split is not None:
        hint = "drop --folds" if has_user_split else "give --official-split"
        progress.log_message(f"The data's split is not used. To use it, {hint}.")
    return settings.folds or DEFAULT_FOLD_COUNT


def _digest_labels(dataset: Dataset, *, include_split: bool) -> str:
    split = dataset.split.tolist() if include_split and dataset.split is not None else None
    names = dataset.finding_names, dataset.class_names, dataset.images, dataset.patients.tolist(), split
    labels = dataset.findings.tobytes() + dataset.diagnoses.astype(np.int64).tobytes()
    return hashlib.sha256(repr(names).encode() + labels).hexdigest()[:32]
