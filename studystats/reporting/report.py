"""The report as one HTML page, and as a directory of tables and figures."""

from pathlib import Path

from studystats.analysis.results import Results
from studystats.common.files import StrPath
from studystats.common.reports.elements import ReportContent, ReportTable
from studystats.common.reports.export import make_export_format, write_export
from studystats.reporting import wording
from studystats.reporting.factorial import build_model_tables
from studystats.reporting.paper.methods import format_methods
from studystats.reporting.paper.preregistration import split_planned_conclusions
from studystats.reporting.readers.tables import build_reader_tables
from studystats.reporting.tables import build_tables
from studystats.reporting.terminal import iter_measures, list_all_conclusions
from studystats.study.spec_format import REPORT_MANIFEST_HEADING

EXPORT_FORMAT = make_export_format(REPORT_MANIFEST_HEADING)


def _build_content(results: Results) -> ReportContent:
    from studystats.reporting.figures import build_figures
    from studystats.reporting.readers.figures import build_reader_figures

    tables = build_tables(results) | build_model_tables(results) | build_reader_tables(results)
    if measures := list(iter_measures(results)):
        note = wording.RELIANCE_LEGEND * bool(results.reliance and results.reliance.rair)
        tables["summary"] = ReportTable("Descriptive statistics", ("Measure", "Value"), measures, note)
    return ReportContent(
        format_methods(results), tables, build_figures(results) | build_reader_figures(results)
    )


def report_page(results: Results) -> str:
    """Return the report on `results` as a self-contained HTML page."""
    from studystats.common.reports.page import render_report

    return render_report(
        "studystats.reporting",
        "report.html",
        _build_content(results),
        results=results,
        size=wording.format_study_size(results),
        conclusions=split_planned_conclusions(results, list_all_conclusions),
        notes=wording.list_data_notes(results),
    )


def export(results: Results, folder: StrPath, *, force: bool = False) -> list[Path]:
    """Write each table as CSV and LaTeX, each figure as SVG, and the methods paragraph as text.

    The analysed trials are written too, with an R script that repeats the main models on them.

    Args:
        results: What `analyse` returned.
        folder: The output directory.
        force: Whether to replace the files of an earlier export. Other files are never replaced.

    Returns:
        The paths of the files written, without the manifest.
    """
    from studystats.reporting.paper.replication import build_replication_files

    content, files = _build_content(results), build_replication_files(results)
    return write_export(content, folder, EXPORT_FORMAT, force=force, private=True, extra_files=files)
