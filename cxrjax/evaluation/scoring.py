"""`score_run`: a run's metrics on external labelled images, overall and by sex, age and view.

Findings and diagnoses are matched by case-insensitive name, and NIH's `Effusion` is `Pleural Effusion`. Those
that only one side has are reported and not scored. Patient ids match with or without leading zeros.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from cxrjax.data.dataset import IGNORED, NO_DIAGNOSIS, Dataset
from cxrjax.data.fingerprints import stack_fingerprints
from cxrjax.data.images.search import find_images
from cxrjax.data.load import load_dataset
from cxrjax.evaluation.leakage import measure_leakage
from cxrjax.evaluation.metrics import compute_correction_curves, compute_scores
from cxrjax.evaluation.report import read_run_metrics
from cxrjax.evaluation.reporting.sample import count_characteristics
from cxrjax.evaluation.results import ModelSummary, ScoringResult, UnansweredImage, add_score_display
from cxrjax.evaluation.risk_scores import score_risks
from cxrjax.evaluation.subgroups import score_subgroups
from cxrjax.runs.prediction import OK, convert_digests, predict_images
from cxrjax.runs.provenance import load_provenance
from cxrjax.runs.run import Run, load_run
from cxrjax.runs.schema import METRICS_FILE, MODEL_FILE
from studystats.common.errors import InputError
from studystats.common.files import StrPath, is_file
from studystats.common.normalization import normalize_label
from studystats.common.progress import SILENT, Progress
from studystats.common.tables import TableSource


def score_run(
    run: Run | StrPath,
    data: Dataset | TableSource,
    *,
    images: Sequence[StrPath] = (),
    other_patients: bool = False,
    allow_unfamiliar: bool = False,
    progress: Progress = SILENT,
) -> ScoringResult:
    """Compute the training report's metrics on external data, with `groups` by sex, age and view.

    Findings and diagnoses are matched by name. The run's training patients are excluded, and images
    without a prediction are listed in `unanswered`.

    Args:
        run: A run directory, or the loaded run.
        data: The labelled images: a `Dataset`, or the argument of `load_dataset`.
        images: Files and directories to which scoring is restricted. By default, all of `data`.
        other_patients: The patient ids are unrelated to the training data's, so exclude a patient only
            for a copy of a training image.
        allow_unfamiliar: Score out-of-distribution images too.
        progress: Receives the data set's notes, and the count of images done.
    """
    run = run if isinstance(run, Run) else load_run(run)
    provenance = load_provenance(run.path)
    dataset = _align_labels(run, data if isinstance(data, Dataset) else load_dataset(data))
    for note in dataset.notes:
        progress.log_message(note)
    if images:
        dataset = _select_files(dataset, images, progress)
    total_count, exclusions = len(dataset), dataset.exclusions
    if not other_patients:
        dataset = dataset.select(~provenance.has_seen_patients(dataset.patients))
    findings, statuses, digests, fingerprints = np.zeros(dataset.findings.shape), [], [], []
    has_warning = np.zeros(len(dataset), bool)
    predictions = predict_images(run, dataset.source, allow_unfamiliar=allow_unfamiliar, progress=progress)
    for row, prediction in enumerate(predictions):
        statuses.append(prediction.status)
        has_warning[row] = bool(prediction.warning)
        digests.append(prediction.digest)
        fingerprints.append(prediction.fingerprint)
        if prediction.findings is not None:
            findings[row] = prediction.findings.mean(axis=0)
    run_digests = convert_digests(digests, dataset.source, run.backbone.image_size, provenance.data_version)
    is_copy = provenance.has_seen_images(run_digests, stack_fingerprints(fingerprints))
    is_unseen = ~np.isin(dataset.patients, dataset.patients[is_copy])
    is_scored = is_unseen & (np.array(statuses, str) == OK)
    unanswered = [
        UnansweredImage(image=dataset.images[row], status=statuses[row])
        for row in np.flatnonzero(is_unseen & ~is_scored)
    ]
    seen_count = total_count - int(is_unseen.sum())
    hint = "" if other_patients else " If these ids belong to other people, give --other-patients."
    omissions = [
        f"Left out {count:,} of {total_count:,} images, {reason}"
        for count, reason in (
            (seen_count, f"whose patients the run has learnt from.{hint}"),
            (len(unanswered), "which got no answer."),
        )
        if count
    ]
    if not is_scored.any():
        problems = [f"{case['image']}: {case['status']}" for case in unanswered]
        raise InputError(f"No image of '{dataset.name}' can be scored. " + " ".join(omissions), problems)
    refused_count = sum(case["status"].startswith("unfamiliar") for case in unanswered)
    dataset, findings = dataset.select(is_scored), findings[is_scored]
    decisions = run.make_decisions(findings)
    result: ScoringResult = {
        **compute_scores(dataset, decisions),
        "corrections": compute_correction_curves(dataset, findings, run.make_decisions),
        "decision": run.get_rule().description,
        "leakage": measure_leakage(dataset, findings),
        "groups": score_subgroups(dataset, decisions),
        "risks": score_risks(dataset, decisions),
        "exclusions": exclusions
        | {
            "whose patients the model was trained on": seen_count,
            "that could not be read": len(unanswered) - refused_count,
            "refused as out of distribution": refused_count,
        },
        "out_of_distribution": {"refused": refused_count, "scored": int(has_warning[is_scored].sum())},
        "model": _summarise_model(run),
        "data": dataset.name,
        "run": str(run.path),
        "simulated": run.simulated or dataset.simulated,
        "omissions": omissions,
        "seen_in_training": seen_count,
        "unanswered": unanswered,
        "notes": list(dataset.notes),
    }
    return add_score_display(result)


def _summarise_model(run: Run) -> ModelSummary:
    metrics = read_run_metrics(run.path) if is_file(run.path / METRICS_FILE) else None
    with (run.path / MODEL_FILE).open("rb") as stream:
        checksum = hashlib.file_digest(stream, "sha256").hexdigest()
    return ModelSummary(
        checksum=checksum,
        backbone=run.backbone.name,
        image_size=run.backbone.image_size,
        data=metrics["data"] if metrics else "",
        counts=count_characteristics(metrics) if metrics else {},
    )


def _select_files(dataset: Dataset, images: Sequence[StrPath], progress: Progress) -> Dataset:
    """Return the rows of `dataset` whose source is one of the files in or below `images`."""
    files = {file.resolve() for file in find_images(images, progress=progress)}
    sources = (dataset.source[row] for row in range(len(dataset)))
    is_named = np.array([isinstance(source, Path) and source.resolve() in files for source in sources])
    subset = dataset.exclude_rows(~is_named, "not among the named images")
    if not len(subset):
        raise InputError(f"'{dataset.name}' has labels for none of the named images.")
    progress.log_message(
        f"'{dataset.name}' has labels for {len(subset):,} of the {len(files):,} named images."
    )
    return subset


def _align_labels(run: Run, dataset: Dataset) -> Dataset:
    """Reindex `dataset` to the findings and classes of `run`, with notes of the names that do not match."""
    dataset.check()
    indices = run.match_findings(dataset.finding_names)
    findings = np.full((len(dataset), len(run.finding_names)), IGNORED, np.int8)
    for index, column in zip(indices, dataset.findings.T, strict=True):
        if index is not None:
            findings[:, index] = column
    class_indices = {normalize_label(name): index for index, name in enumerate(run.class_names)}
    classes = [class_indices.get(normalize_label(name), NO_DIAGNOSIS) for name in dataset.class_names]
    diagnoses = np.array([*classes, NO_DIAGNOSIS])[dataset.diagnoses]
    if (findings == IGNORED).all() and (diagnoses == NO_DIAGNOSIS).all():
        raise InputError(
            f"'{dataset.name}' labels none of the run's findings or diagnoses, which are: "
            + ", ".join(run.finding_names + run.class_names)
        )
    unmatched = {
        "Findings that the data do not label": [
            name for index, name in enumerate(run.finding_names) if index not in indices
        ],
        "Findings that the run lacks": [
            name for name, index in zip(dataset.finding_names, indices, strict=True) if index is None
        ],
        "Diagnoses that the run lacks": [
            name for name in dataset.class_names if normalize_label(name) not in class_indices
        ],
    }
    return replace(
        dataset,
        finding_names=run.finding_names,
        findings=findings,
        class_names=run.class_names,
        diagnoses=diagnoses,
    ).add_notes(
        *(f"{title}, so not scored: {', '.join(names)}" for title, names in unmatched.items() if names)
    )
