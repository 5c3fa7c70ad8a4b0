"""study-stats: analyse a study's responses."""

from pathlib import Path
from typing import Any

import click

from studystats.cli.responses import add_reading_options, load_from_options
from studystats.common import console
from studystats.common.errors import InputError
from studystats.common.files import PAGE_SIGNATURE, check_output, is_present, reserve_output, write_file
from studystats.common.startup import defer_numpy_tools


@console.define_command("study-stats")
@click.argument("responses", type=console.PATH)
@add_reading_options
@click.option("--primary", metavar="OUTCOME", help="The planned outcome; the rest is marked exploratory.")
@click.option(
    "--margin", multiple=True, metavar="OUTCOME=X", help="A difference below X is none. Repeatable."
)
@click.option(
    "--undefined-woa",
    type=click.Choice(["trial", "participant"]),
    help="What to drop when a first estimate equals the advice.  [default: trial]",
)
@click.option(
    "--method",
    type=click.Choice(["exact", "classic", "normal"]),
    default="exact",
    help="For the papers' rank tests; classic is R 3.6's defaults.",
)
@click.option(
    "--covariance",
    type=click.Choice(["jackknife", "delong"]),
    help="For the AUC in a reader study.  [default: jackknife]",
)
@click.option(
    "--fixed",
    type=click.Choice(["none", "readers", "cases"]),
    help="What a reader study does not generalise over.  [default: none]",
)
@console.json_option
@console.html_option
@console.export_option
@click.option(
    "--write-spec", type=console.PATH, metavar="FILE", help="Only write a starting spec for RESPONSES."
)
@click.option(
    "--example",
    type=click.Choice(["gdm", "xray", "readers"]),
    help="First write a simulated study at RESPONSES.",
)
@console.force_option
def main(
    responses: Path,
    margin: tuple[str, ...],
    method: Any,
    as_json: bool,
    html: Path | None,
    export: Path | None,
    write_spec: Path | None,
    example: str | None,
    force: bool,
    **reading: Any,
) -> None:
    """Analyse how clinicians took a model's advice, agreed with it and trusted it.

    RESPONSES is a table with one row per participant and case, or a study directory. Every analysis that its
    columns allow is run. A column named like a role needs no --column: participant, case, initial, advice,
    final, rating, truth, condition, agreed, order, seconds, comment, and condition:, model:, user:, trust: or
    about: followed by a name. A spec named like the table is used without --spec.

    \b
    Examples:
      study-stats --example gdm example.csv --html report.html
      study-stats trials.xlsx --column initial=EstB --column final=EstAI --threshold 25
      study-stats qualtrics.csv --write-spec qualtrics.toml
    """
    if write_spec:
        table_options = {name: reading[name] for name in ("encoding", "sheet", "hidden_rows")}
        _write_spec(responses, write_spec, as_json=as_json, **table_options)
        return

    defer_numpy_tools()
    from studystats.analysis.results import analyse

    if html or export:
        from studystats.reporting import report

    margins = console.parse_numbers(margin, "--margin")
    console.check_distinct(html, export, responses if example else None)
    check_output(html, force=force, signature=PAGE_SIGNATURE, inputs=[responses, reading["spec"]])
    if export:
        report.EXPORT_FORMAT.list_replaceable_files(export, force=force)
    if example:
        from studystats.planning.examples import write_example

        write_example(example, responses)
        console.print_notice(f"Wrote a simulated study to {responses}")

    results = analyse(*load_from_options(responses, margins=margins, **reading), method=method)
    if export:
        console.print_notice(f"Wrote {len(report.export(results, export, force=force))} files to {export}")
    if html:
        write_file(html, report.report_page(results), private=True)
        console.print_notice(f"Wrote {html}")
    if as_json:
        console.print_json(results)
    else:
        from studystats.reporting.terminal import summary

        console.print_result(summary(results))
        if not html:
            console.print_notice("For the report, with the papers' own tests and figures, add --html FILE.")


def _write_spec(responses: Path, path: Path, *, as_json: bool, **table_options: Any) -> None:
    from studystats.responses.starter import starting_spec

    reserve_output(path)
    if is_present(path):
        # --force does not apply, since an existing spec may contain the user's edits.
        raise InputError(f"{path} exists. Choose another name for the spec.")
    write_file(path, starting_spec(responses, **table_options))
    if as_json:
        console.print_json({"spec": path})
    else:
        console.print_result(
            f"Wrote {path}. Finish it in an editor, then run: study-stats {responses} --spec {path}"
        )
