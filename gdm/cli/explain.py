"""gdm-explain."""

import sys
from pathlib import Path

import click

import gdm
from gdm.cli.options import FractionType, add_reading_options
from studystats.common import console
from studystats.common.files import PAGE_SIGNATURE, check_output
from studystats.common.progress import TerminalProgress


@console.define_command("gdm-explain")
@click.argument("source", metavar="CASES", type=console.PATH, required=False)
@click.option(
    "--model", "model_path", type=console.PATH, metavar="MODEL", help="From gdm-train; else the built-in one."
)
@console.json_option
@console.html_option
@console.csv_option
@click.option(
    "--threshold",
    type=FractionType(),
    metavar="RISK",
    help="Least risk to call high, if not the model's own.",
)
@click.option("--neighbours", type=int, metavar="N", help="Size of the similar group; by default up to 100.")
@click.option(
    "--unscaled", is_flag=True, help="Measure similarity in clinical units, not standard deviations."
)
@click.option("--id", "id_column", metavar="COLUMN", help="A table's column that names each case.")
@click.option("--show-names", is_flag=True, help="With --html: show ids, which may name patients.")
@add_reading_options
@click.option("--example", is_flag=True, help="Print an example case file for the model.")
@console.force_option
def main(
    source: Path | None,
    model_path: Path | None,
    as_json: bool,
    html: Path | None,
    csv: Path | None,
    threshold: float | None,
    neighbours: int | None,
    unscaled: bool,
    id_column: str | None,
    show_names: bool,
    reading: gdm.Reading,
    example: bool,
    force: bool,
) -> None:
    """Give a woman's risk of gestational diabetes, and explain it.

    CASES is one case in JSON, or a table of cases (CSV or Excel). Without --model, a demonstration
    model that was trained on simulated women is used. The exit status is 3 if a case got no risk.

    \b
    Examples:
      gdm-explain --example > case.json
      gdm-explain case.json
      gdm-explain case.json --model clinic.gdm --html case.html
      gdm-explain cases.csv --model clinic.gdm --csv risks.csv
    """
    if example and source is None:
        if model_path:
            console.print_json(gdm.load_model(model_path).make_example_case())
        else:
            path = Path(__file__).parents[1] / "examples" / "case.json"
            console.print_result(path.read_text(encoding="utf-8").rstrip())
        return
    if example or source is None:
        raise click.UsageError("Give a case file, or --example alone to print one.")
    if show_names and not html:
        raise click.UsageError("--show-names goes with --html.")

    from gdm.cli import terminal
    from gdm.reports import results

    console.check_distinct(html, csv)
    check_output(html, force=force, signature=PAGE_SIGNATURE, inputs=[source])
    check_output(csv, force=force, signature=results.RESULTS_SIGNATURE, inputs=[source])
    model, progress = gdm.load_model(model_path), TerminalProgress()
    cases = gdm.read_cases(source, model, id_column=id_column, reading=reading, progress=progress)
    if html:
        from gdm.reports.case_page import check_page_size

        check_page_size(len(cases))
    result = gdm.explain_cases(
        model, cases, threshold=threshold, neighbours=neighbours, scaled=not unscaled, progress=progress
    )
    if html:
        gdm.write_page(result, html, show_names=show_names)
    if csv:
        results.write_results(result, csv)
    if as_json:
        sys.stdout.writelines(results.iter_json(result))
    elif cases.single:
        console.print_result(terminal.format_case(model, result[0]))
    else:
        console.print_result(terminal.format_table(result, every_row=not (html or csv)))
    for path in filter(None, (html, csv)):
        console.print_notice(f"Wrote {path}")
    if not result.answered.all():
        if as_json:
            console.print_notice(terminal.format_unanswered(result))
        sys.exit(console.EXIT_SOME_UNANSWERED)
