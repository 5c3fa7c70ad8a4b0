"""The report of a training or a validation, as an HTML page and as a directory of files."""

from pathlib import Path

from gdm.reports.performance_figures import build_figures, plot_contributions
from gdm.reports.performance_methods import build_checklist_answers
from gdm.reports.performance_tables import build_tables
from gdm.reports.summary import PerformanceSummary, summarise
from gdm.training.trainer import Training
from gdm.training.validation import Validation
from studystats.common.files import StrPath, write_file
from studystats.common.reports.elements import ReportContent
from studystats.common.reports.export import make_export_format, write_export
from studystats.common.reports.page import render_report
from studystats.common.reports.tripod import build_checklist_content

EXPORT_FORMAT = make_export_format("Written by gdm-train:")


def write_report(result: Training | Validation, path: StrPath) -> None:
    """Write a self-contained HTML page with the measures, the sample, the methods and TRIPOD+AI's items.

    Args:
        result: The return value of `train` or `validate`. A validation has no summary plot.
        path: The output file. It gets mode 0600, since it plots single women and counts rare levels.
    """
    summary = summarise(result)
    content = _build_content(result, summary)
    page = render_report("gdm.reports", "report.html", content, summary=summary, model=result.model)
    write_file(path, page, private=True)


def export_report(result: Training | Validation, directory: StrPath, *, force: bool = False) -> list[Path]:
    """Write the report's tables as CSV and LaTeX, its figures as SVG, and its methods paragraph as text.

    Args:
        result: The return value of `train` or `validate`.
        directory: The output directory. Its files get mode 0600.
        force: Whether to replace the files of an earlier export. Other files are never replaced.

    Returns:
        The paths of the files written, without the manifest.
    """
    content = _build_content(result, summarise(result))
    return write_export(content, directory, EXPORT_FORMAT, force=force, private=True)


def _build_content(result: Training | Validation, summary: PerformanceSummary) -> ReportContent:
    training = result if isinstance(result, Training) else None
    figures = build_figures(summary) | (
        {"contributions": plot_contributions(result.model)} if training else {}
    )
    answers, tables = build_checklist_answers(summary, training), build_tables(summary, training)
    return build_checklist_content(answers, tables, figures, is_development=training is not None)
