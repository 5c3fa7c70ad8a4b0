"""cxr-study: make a clinician study from a run."""

from pathlib import Path
from typing import Any

import click

from cxrjax.cli.options import add_decision_options, pop_decision_options
from studystats.common import console
from studystats.common.progress import TerminalProgress


@console.define_command("cxr-study")
@click.argument("run", type=console.PATH)
@console.add_study_options
@click.option("--data", metavar="DATA", help="Where the run's training data are now, if they have moved.")
@click.option("--show", metavar="LIST", default="", help="Show these beside each image: any of age,sex,view.")
@add_decision_options
def main(run: Path, out: Path, data: str | None, show: str, as_json: bool, **options: Any) -> None:
    """Make a study in which clinicians read chest X-rays with the advice of the model in RUN.

    Cases are a mix of correct and incorrect predictions, balanced over the predicted diagnoses. Each
    is predicted by the fold that never saw its patient.

    \b
    Examples:
      cxr-study runs/phantoms --out study
      cxr-study runs/cxr-eye --out study --preset paper --key key.csv
    """
    from cxrjax.explain.study import make_study
    from cxrjax.runs.run import load_run
    from studystats.study.making.summary import describe_study, summarize_study
    from studystats.study.making.writer import StudyOptions

    attributes, where = show.casefold().replace(",", " ").split(), options.pop("where")
    model, progress = load_run(run, pop_decision_options(options)), TerminalProgress()
    study = make_study(
        model, out, StudyOptions(**options), data=data, show=attributes, where=where, progress=progress
    )
    if as_json:
        console.print_json(summarize_study(study))
    else:
        console.print_result(describe_study(study))
