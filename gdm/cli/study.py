"""gdm-study."""

from pathlib import Path
from typing import Any

import click

import gdm
from gdm.cli.options import add_reading_options
from studystats.common import console
from studystats.common.progress import TerminalProgress


@console.define_command("gdm-study")
@click.option("--model", type=console.PATH, help="A model from gdm-train.  [default: the built-in one]")
@click.option("--cases", type=console.PATH, metavar="TABLE", help="Women that the model did not train on.")
@console.add_study_options
@click.option("--outcome", default="gdm", metavar="COLUMN", help="Whether each woman developed GDM.")
@click.option("--positive", metavar="VALUE", help="The outcome's value for GDM, if not yes, true or 1.")
@click.option("--id", "id_column", metavar="COLUMN", help="Names the woman, so that she appears only once.")
@add_reading_options
def main(
    model: Path | None,
    cases: Path | None,
    out: Path,
    as_json: bool,
    outcome: str,
    id_column: str | None,
    reading: gdm.Reading,
    **options: Any,
) -> None:
    """Make a study of how clinicians take a GDM model's advice, for study-run to serve.

    Participants estimate a woman's risk, see the model's advice with an explanation, and estimate again.
    The built-in model gets fresh simulated women; your own needs --cases.

    \b
    Examples:
      gdm-study --out my-study
      gdm-study --model clinic.gdm --cases held.csv --out my-study
      gdm-study --preset paper --out replication
    """
    from studystats.study.making.summary import describe_study, summarize_study
    from studystats.study.making.writer import StudyOptions

    study = gdm.make_study(
        out,
        gdm.load_model(model),
        cases,
        outcome=outcome,
        id_column=id_column,
        reading=reading,
        options=StudyOptions(**options),
        progress=TerminalProgress(),
    )
    if as_json:
        console.print_json(summarize_study(study))
    else:
        console.print_result(describe_study(study))
