"""A report as a directory of files."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from studystats.common.directories import DirectoryFormat
from studystats.common.files import StrPath, write_file
from studystats.common.reports.elements import ReportContent
from studystats.common.reports.latex import to_latex

MANIFEST_NAME = "contents.txt"


def make_export_format(heading: str) -> DirectoryFormat:
    """Return the format of an export directory whose manifest starts with the line `heading`."""

    def read_manifest(path: Path) -> list[str] | None:
        lines = path.read_text(encoding="utf-8", errors="replace").splitlines()
        return lines[1:] if lines[:1] == [heading] else None

    return DirectoryFormat(
        manifest_name=MANIFEST_NAME,
        read_manifest=read_manifest,
        format_manifest=lambda names: "\n".join([heading, *names, ""]),
    )


def write_export(
    content: ReportContent,
    directory: StrPath,
    export_format: DirectoryFormat,
    *,
    force: bool,
    private: bool,
    extra_files: Mapping[str, str] | None = None,
) -> list[Path]:
    """Write each table as CSV and LaTeX, each figure as SVG, and the methods paragraph as text.

    Args:
        content: The report.
        directory: The output directory.
        export_format: The result of `make_export_format`.
        force: Whether to replace the files of an earlier export. Other files are never replaced.
        private: Whether the files get mode 0600.
        extra_files: The text of further files, by name.

    Returns:
        The paths of the files written, without the manifest.
    """
    files = {"methods.txt": content.methods + "\n", **(extra_files or {})}
    for name, table in content.tables.items():
        files |= {f"{name}.csv": table.to_csv(), f"{name}.tex": to_latex(table)}
    files |= {f"{name}.svg": figure.svg for name, figure in content.figures.items()}
    directory = Path(directory)
    list_obsolete = partial(export_format.list_replaceable_files, directory, force=force)
    with export_format.stage_directory(directory, list_obsolete) as staging_directory:
        for name, text in files.items():
            write_file(staging_directory / name, text, private=private)
    return [directory / name for name in files]
