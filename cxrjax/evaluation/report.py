"""The results of training and of `score_run`, as terminal text, HTML pages and exported files."""

from os import PathLike
from pathlib import Path

from cxrjax.evaluation.chance import describe_chance_performance
from cxrjax.evaluation.reporting.methods import (
    describe_model,
    describe_outliers,
    get_training_answers,
    get_validation_answers,
)
from cxrjax.evaluation.reporting.sample import (
    build_development_size_table,
    build_sample_tables,
    flatten_groups,
    get_flow,
)
from cxrjax.evaluation.reporting.tables import (
    build_comparison_table,
    build_fold_table,
    build_score_tables,
    get_metric_titles,
)
from cxrjax.evaluation.results import Evaluation, RunMetrics, ScoringResult
from cxrjax.runs.directory import read_document
from cxrjax.runs.schema import MANIFEST_FILE, METRICS_FILE, RunManifest
from studystats.common.errors import InputError
from studystats.common.files import StrPath, is_file, write_file
from studystats.common.html.page import format_number
from studystats.common.reports.elements import ReportContent, format_bounds
from studystats.common.reports.export import make_export_format, write_export
from studystats.common.reports.tripod import build_checklist_content

EXPORT_FORMAT = make_export_format("Written by cxr-train or cxr-explain:")
# A smaller data set may be named after a patient.
MIN_NAMED_PATIENTS = 10
_MAX_UNANSWERED_LINES = 10


def format_summary(results: Evaluation) -> str:
    """Return the headline metrics of `results`, with their intervals."""
    kind = "simulated images" if results["simulated"] else "images"
    lines = [f"{results['images']:,} held-out {kind} of {results['patients']:,} patients (95% intervals)"]
    majority = f"  always guessing the commonest: {format_number(results['majority_accuracy'])}"
    for name, title in get_metric_titles(results).items():
        estimate, bounds = format_number(results[name]), format_bounds(results["ci"][name])
        lines.append(f"  {title:<20}{estimate:>6}  ({bounds})" + majority * (name == "accuracy"))
    errors = [f"{format_number(results['diagnosis_ece']):>6} for the diagnoses,"] * bool(results["diagnosed"])
    errors.append(f"{format_number(results['finding_ece']):>{0 if errors else 6}} for the findings")
    lines.append(f"  {'Calibration error':<20}{' '.join(errors)}")
    if results["diagnosed"]:
        recalls = (
            f"{name} {format_number(entry['sensitivity']['estimate'])}"
            for name, entry in results["classes"].items()
            if "sensitivity" in entry
        )
        if "decision" in results:
            lines += [f"  {results['decision']}", f"  Sensitivity: {', '.join(recalls)}"]
    if leakage := results.get("leakage"):
        bits, bounds = format_number(leakage["bits"]), format_bounds(leakage["ci"])
        lines.append(f"  Leakage of the diagnosis through the findings: {bits} bits ({bounds})")
    if curves := results["corrections"]:
        corrected = format_number(curves["random"]["balanced_accuracy"][-1])
        lines.append(f"  With every finding corrected, balanced accuracy is {corrected}")
    if warning := describe_chance_performance(results):
        lines.append(f"Warning: {warning}")
    return "\n".join(lines)


def format_training_result(results: RunMetrics) -> str:
    """Return `format_summary` of `results`, and any comparisons with other models."""
    lines, table = [format_summary(results)], build_comparison_table(results)
    if table.rows:
        rows = [table.columns, *table.format_rows()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines += ["", *("  ".join(["", *map(str.ljust, row, widths)]).rstrip() for row in rows)]
    return "\n".join(lines)


def format_scoring_result(results: ScoringResult) -> str:
    """Return `format_summary` of `results`, a row for each subgroup, and the omitted images."""
    lines = [format_summary(results)]
    if groups := flatten_groups(results):
        titles, width = get_metric_titles(results), max(map(len, groups))
        lines += ["", "  ".join([f"  {'':<{width}}", "Images", *titles.values()])]
        for label, group in groups.items():
            cells = [f"{format_number(group[name]):>{len(title)}}" for name, title in titles.items()]
            lines.append("  ".join([f"  {label:<{width}}", f"{group['images']:>6,}", *cells]))
    unanswered = [f"  {case['image']} ({case['status']})" for case in results["unanswered"]]
    if len(unanswered) > _MAX_UNANSWERED_LINES:
        unanswered[_MAX_UNANSWERED_LINES:] = ["  ... --json lists them all."]
    return "\n".join([*lines, describe_outliers(results), *results["omissions"], *unanswered])


def read_run_metrics(run_directory: StrPath) -> RunMetrics:
    """Read the metrics.json of `run_directory`, adding the backbone if its format did not store that."""
    if not is_file(path := Path(run_directory, METRICS_FILE)):
        raise InputError(f"{run_directory} has no {METRICS_FILE}. Give a run that cxr-train has finished.")
    results = read_document(path, RunMetrics)
    if "backbone" not in results:
        identity = read_document(path.with_name(MANIFEST_FILE), RunManifest).identity
        results["backbone"], results["image_size"] = identity.backbone, identity.image_size
    return results


def render_training_page(results: RunMetrics) -> str:
    """Return a run's report.html, from its metrics `results`."""
    return _render_page("training.html", results, _build_training_content(results))


def write_report(run: StrPath, path: StrPath) -> None:
    """Write the training report of a stored run again, with every section that its format allows.

    Args:
        run: The run directory.
        path: The HTML file to write or replace.
    """
    write_file(path, render_training_page(read_run_metrics(run)))


def write_score_page(results: ScoringResult, path: StrPath, *, show_names: bool = False) -> None:
    """Write a self-contained page with the training report's tables and figures, and the subgroups.

    Args:
        results: The result of `score_run`.
        path: The file to write or replace.
        show_names: Name the run's path, the unanswered images, and a data set of under ten patients. Those
            names may identify patients, so only the file's owner can then read it.
    """
    data_name = _get_data_name(results, show_names)
    page = _render_page(
        "scoring.html",
        results,
        _build_validation_content(results, data_name),
        show_names=show_names,
        data_name=data_name,
        model=describe_model(results),
        outliers=describe_outliers(results),
    )
    write_file(path, page, private=show_names)


def export_report(source: StrPath | ScoringResult, directory: StrPath, *, force: bool = False) -> list[Path]:
    """Write a report's tables as CSV and LaTeX, its figures as SVG, and its methods paragraph as text.

    Args:
        source: A run directory for its training report, or the result of `score_run`.
        directory: The output directory.
        force: Whether to replace the files of an earlier export. Other files are never replaced.

    Returns:
        The paths of the files written, without the manifest.
    """
    if isinstance(source, str | PathLike):
        content = _build_training_content(read_run_metrics(source))
    elif "model" in source:
        content = _build_validation_content(source, _get_data_name(source, show_names=False))
    else:
        raise InputError(
            "source must be a run directory, such as the key 'run' of train's result, or score_run's result."
        )
    return write_export(content, directory, EXPORT_FORMAT, force=force, private=False)


def _get_data_name(results: ScoringResult, show_names: bool) -> str:
    return results["data"] if show_names or results["patients"] >= MIN_NAMED_PATIENTS else "outside data"


def _render_page(template: str, results: Evaluation, content: ReportContent, **values: object) -> str:
    from studystats.common.reports.page import render_report

    titles, flow = get_metric_titles(results), get_flow(results)
    return render_report(
        "cxrjax",
        template,
        content,
        results=results,
        format_bounds=format_bounds,
        chance_warning=describe_chance_performance(results),
        metric_titles=titles,
        flow=flow,
        **values,
    )


def _build_training_content(results: RunMetrics) -> ReportContent:
    from cxrjax.evaluation.reporting.figures import build_figures, plot_learning_curves

    tables = {
        **build_sample_tables(results, {}),
        "sample-size-development": build_development_size_table(results),
        "folds": build_fold_table(results),
        "comparisons": build_comparison_table(results),
    }
    figures = build_figures(results) | {"learning": plot_learning_curves(results)}
    answers, tables = get_training_answers(results), build_score_tables(results) | tables
    return build_checklist_content(answers, tables, figures, is_development=True)


def _build_validation_content(results: ScoringResult, data_name: str) -> ReportContent:
    from cxrjax.evaluation.reporting.figures import build_figures

    tables = build_score_tables(results) | build_sample_tables(results, results["model"]["counts"])
    answers = get_validation_answers(results, data_name)
    return build_checklist_content(answers, tables, build_figures(results), is_development=False)
