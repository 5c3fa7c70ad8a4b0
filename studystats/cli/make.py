"""study-make: make a clinician study from any model's predictions."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import click

import studystats
from studystats.common import console
from studystats.common.progress import TerminalProgress


@console.define_command("study-make")
@click.argument("predictions", type=console.PATH, required=False)
@click.option(
    "--example",
    type=click.Choice(["sepsis", "skin", "tumour"]),
    help="Read no table: write this simulated study.",
)
@click.option("--outcome", default="", metavar="TEXT", help="What a risk is of, or the quantity's name.")
@click.option(
    "--column", multiple=True, metavar="ROLE=NAME", help="Take a role from this column. Repeatable."
)
@click.option("--features", metavar="A,B,C", help="Further columns to show of each case.")
@click.option("--images", type=console.PATH, metavar="DIRECTORY", help="Where file names start, if not here.")
@click.option("--threshold", type=float, metavar="PERCENT", help="The least risk that is high.")
@click.option(
    "--risk-scale", type=click.Choice(["percent", "fraction"]), help="The scale of the column risk."
)
@click.option("--diagnoses", metavar="A,B,C", help="The diagnoses in order.  [default: all that occur]")
@click.option("--range", type=(float, float), metavar="LOW HIGH", help="The limits of a quantity.")
@click.option("--unit", default="", metavar="TEXT", help="The quantity's unit.")
@click.option("--tolerance", type=float, metavar="X", help="The largest error of a correct quantity.")
@click.option("--balance", metavar="A,B", help="Columns to spread incorrect advice over.  [default: view]")
@click.option("--simulated", is_flag=True, help="No case is a real patient's.")
@console.add_study_options
@console.missing_option
@console.add_table_options
def main(
    predictions: Path | None, example: str | None, column: tuple[str, ...], as_json: bool, **options: Any
) -> None:
    """Make a study of how clinicians take any model's advice, for study-run to serve.

    PREDICTIONS is a table of cases that the model did not train on. It has the columns truth, and advice or
    risk; and image, feature:NAME or contribution:NAME for what participants see.

    \b
    Examples:
      study-make --example sepsis --out my-study
      study-make risks.csv --outcome sepsis --features age,lactate --out my-study
      study-make lesions.csv --column advice=predicted --where 'age>=18' --out my-study
      study-make hands.csv --outcome "bone age" --range 0 228 --unit months --tolerance 12 --out my-study
    """
    from studystats.study.making.summary import describe_study, summarize_study
    from studystats.study.making.writer import StudyOptions

    lists = {
        name: console.parse_comma_list(options[name]) or () for name in ("features", "diagnoses", "balance")
    }
    study_options = StudyOptions(**{field.name: options.pop(field.name) for field in fields(StudyOptions)})
    if example:
        if predictions or column or any(value for name, value in options.items() if name != "out"):
            raise click.UsageError("--example takes neither PREDICTIONS nor the options that describe them.")
        study = studystats.make_example_study(example, options["out"], study_options)
    elif predictions:
        options |= lists | {"columns": console.parse_pairs(column, "--column")}
        study = studystats.make_study(
            predictions, options=study_options, progress=TerminalProgress(), **options
        )
    else:
        raise click.UsageError(
            "Give a table of PREDICTIONS, or try: study-make --example sepsis --out my-study"
        )
    if as_json:
        console.print_json(summarize_study(study))
    else:
        console.print_result(describe_study(study))
