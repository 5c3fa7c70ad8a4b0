"""The files that a run writes once its folds are trained."""

import functools
import shutil
from pathlib import Path

import numpy as np

from cxrjax.data.dataset import Dataset
from cxrjax.data.phantoms import write_phantoms
from cxrjax.evaluation import report
from cxrjax.evaluation.leakage import measure_leakage
from cxrjax.evaluation.metrics import compute_correction_curves, compute_scores
from cxrjax.evaluation.results import Comparisons, FoldMetrics, RunMetrics
from cxrjax.evaluation.risk_scores import score_risks
from cxrjax.evaluation.subgroups import score_subgroups
from cxrjax.model.parameters import NetworkVariables
from cxrjax.runs import schema
from cxrjax.runs.directory import write_document
from cxrjax.runs.operating_points import OperatingPoints, compute_quantiles
from cxrjax.runs.out_of_distribution import fit_outlier_detector
from cxrjax.runs.provenance import Provenance, save_provenance, write_predictions
from cxrjax.runs.run import Floats, Run, RunWeights
from cxrjax.runtime.hosts import broadcast_from_primary, map_across_hosts
from cxrjax.training.fold.calibration import compute_prevalence
from cxrjax.training.fold.finalization import FoldResult
from cxrjax.training.fold.job import TrainingJob
from cxrjax.training.fold.loop import find_best_epoch
from cxrjax.training.plan import TrainingPlan
from cxrjax.training.splits import Fold, Indices
from studystats.common.documents import to_jsonable
from studystats.common.files import is_present, write_file

OUTLIER_DETECTOR_IMAGE_COUNT = 1_500
SUBGROUP_RESAMPLE_COUNT = 200
CHUNK_SIZE = 256


def write_results(
    run_directory: Path,
    plan: TrainingPlan,
    job: TrainingJob,
    results: list[FoldResult],
    final: NetworkVariables | None,
    data_source: schema.DataSource | None,
) -> RunMetrics:
    """Write the model, predictions, provenance, report and, last, metrics.json; return the metrics.

    Every host must call this, but only the primary writes to `run_directory`.
    """
    test_indices = np.concatenate([fold.test for fold in plan.folds])
    order = np.argsort(test_indices)
    fold_indices = np.concatenate([np.full(len(fold.test), fold.index) for fold in plan.folds])[order]
    run = _assemble_run(run_directory, plan, job, results, final)
    findings = np.concatenate([_predict_test_split(run, plan, fold) for fold in plan.folds])[order]
    run.weights["typical_findings"] = findings.mean(0)
    sources = plan.source_provenances
    provenance = Provenance(
        data=data_source,
        digests=plan.images.digests,
        rows=test_indices[order],
        folds=fold_indices,
        seen_patients=np.unique(
            np.concatenate([plan.dataset.patients, *(each.seen_patients for each in sources)])
        ),
        inherited_digests=np.unique([digest for source in sources for digest in source.seen_digests]),
        data_version=plan.dataset.version,
        fingerprints=np.concatenate([plan.images.fingerprints, *(each.fingerprints for each in sources)]),
    )

    def write_files() -> RunMetrics:
        held_out = plan.dataset.select(provenance.rows)
        if job.recipe.operating_points:
            _add_operating_points(run, plan, job, held_out, findings, fold_indices)
        run.save()
        write_predictions(run, held_out, run.make_decisions(findings, fold_indices), fold_indices)
        save_provenance(run_directory, provenance)
        metrics = _compute_run_metrics(run, plan, job, results, held_out, findings, fold_indices)
        write_file(run_directory / schema.REPORT_FILE, report.render_training_page(metrics))
        examples_directory = run_directory / schema.EXAMPLES_DIRECTORY
        if data_source and data_source["data"] is None and not is_present(examples_directory):
            staging_directory = run_directory / schema.CHECKPOINTS_DIRECTORY / schema.EXAMPLES_DIRECTORY
            shutil.rmtree(staging_directory, ignore_errors=True)
            write_phantoms(staging_directory).parent.rename(examples_directory)
        write_document(run_directory / schema.METRICS_FILE, metrics)
        return metrics

    return broadcast_from_primary(write_files)


def write_comparisons(run_directory: Path, comparisons: Comparisons) -> RunMetrics:
    """Add `comparisons` to the report and metrics.json in `run_directory`, and return the metrics."""
    metrics = report.read_run_metrics(run_directory)
    metrics["comparisons"] = comparisons
    write_file(run_directory / schema.REPORT_FILE, report.render_training_page(metrics))
    write_document(run_directory / schema.METRICS_FILE, metrics)
    return metrics


def _assemble_run(
    run_directory: Path,
    plan: TrainingPlan,
    job: TrainingJob,
    results: list[FoldResult],
    final: NetworkVariables | None,
) -> Run:
    dataset = plan.dataset
    sample = np.sort(np.random.default_rng(0).permutation(plan.rows)[:OUTLIER_DETECTOR_IMAGE_COUNT])
    features = job.inputs.compute_features(final or results[0].network, sample)
    weights = RunWeights(
        frozen=job.inputs.frozen,
        folds={str(index): result.network for index, result in enumerate(results)},
        typical_findings=np.zeros(len(dataset.finding_names)),
        familiarity=fit_outlier_detector(
            lambda indices: plan.images.read(sample[indices]), features.__getitem__, dataset.patients[sample]
        ),
    )
    if final:
        weights["final"] = final
    if plan.frontal_filter is not None:
        weights["familiarity"]["frontal_filter"] = plan.frontal_filter.astype(np.float32)
    labels = dataset.finding_names, dataset.class_names, dataset.simulated
    return Run(run_directory, *labels, job.recipe.train_from, weights, plan.initial_weights.backbone)


def _predict_test_split(run: Run, plan: TrainingPlan, fold: Fold) -> Floats:
    """Return the findings of the test images of `fold`, from the float32 program that `cxr-explain` runs."""
    predict = run.make_predictor([run.folds[fold.index]])

    def predict_rows(rows: Indices) -> Floats:
        chunks = np.split(rows, range(CHUNK_SIZE, len(rows), CHUNK_SIZE))
        return np.concatenate([predict(plan.images.read(chunk)).findings[0] for chunk in chunks])

    return map_across_hosts(predict_rows, fold.test)


def _add_operating_points(
    run: Run, plan: TrainingPlan, job: TrainingJob, held_out: Dataset, findings: Floats, fold_indices: Indices
) -> None:
    """Store in `run` each fold's prevalences outside its test split, and the quantiles on `held_out`."""
    dataset, class_count = plan.dataset, len(run.class_names)
    outcomes = np.where(dataset.diagnoses < 0, class_count, dataset.diagnoses)
    is_outcome = np.int8(outcomes[:, None] == np.arange(class_count + job.has_none_output))
    points = run.weights["operating_points"] = OperatingPoints(
        finding_rates=np.array([compute_prevalence(dataset.findings[fold.fitted]) for fold in plan.folds]),
        outcome_rates=np.array([compute_prevalence(is_outcome[fold.fitted]) for fold in plan.folds]),
    )
    scores = np.zeros((len(findings), is_outcome.shape[1]))
    for fold in plan.folds:
        mask = fold_indices == fold.index
        scores[mask] = run.get_rule(fold.index).score_outcomes(
            run.compute_outcomes(findings[mask], fold.index)
        )
    points["finding_quantiles"], points["margin_quantiles"] = compute_quantiles(held_out, findings, scores)


def _compute_run_metrics(
    run: Run,
    plan: TrainingPlan,
    job: TrainingJob,
    results: list[FoldResult],
    held_out: Dataset,
    findings: Floats,
    fold_indices: Indices,
) -> RunMetrics:
    decide = functools.partial(run.make_decisions, folds=fold_indices)
    decisions = decide(findings)

    def score_fold(fold: Fold, result: FoldResult) -> FoldMetrics:
        mask = fold_indices == fold.index
        scores = compute_scores(held_out.select(mask), decisions.select_rows(mask), resample_count=0)
        return FoldMetrics(
            accuracy=scores["accuracy"],
            balanced_accuracy=scores["balanced_accuracy"],
            diagnosis_auroc=scores["diagnosis_auroc"],
            finding_auroc=scores["finding_auroc"],
            images={"train": len(fold.train), "validation": len(fold.validation), "test": len(fold.test)},
            kept_epoch=find_best_epoch(result.history) if job.recipe.patience else len(result.history),
            history=result.history,
            validation_diagnosis_auroc=result.validation_auroc,
        )

    fitted_rows = np.unique(np.concatenate([fold.fitted for fold in plan.folds]))
    fitted_diagnoses = plan.dataset.diagnoses[fitted_rows]
    metrics = RunMetrics(
        format_version=schema.FORMAT_VERSION,
        **compute_scores(held_out, decisions),
        corrections=compute_correction_curves(held_out, findings, decide),
        decision=run.get_rule().description,
        groups=score_subgroups(held_out, decisions, SUBGROUP_RESAMPLE_COUNT),
        leakage=measure_leakage(held_out, findings),
        folds=[score_fold(fold, result) for fold, result in zip(plan.folds, results, strict=True)],
        risks=score_risks(held_out, decisions),
        exclusions=plan.dataset.exclusions
        | {"used only in training, and not scored": len(plan.rows) - len(held_out)},
        backbone=run.backbone.name,
        image_size=run.backbone.image_size,
        initial_weights=plan.initial_weights_name,
        training_diagnoses={
            name: int((fitted_diagnoses == index).sum()) for index, name in enumerate(run.class_names)
        },
        black_box=plan.dataset.is_black_box,
        data=plan.dataset.name,
        simulated=plan.dataset.simulated,
        notes=list(plan.dataset.notes),
        beta=job.beta,
        seed=job.seed,
        recipe=to_jsonable(job.recipe),
    )
    return to_jsonable(metrics)
