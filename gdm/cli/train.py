"""gdm-train."""

import gc
import importlib
from pathlib import Path
from typing import Any

import click

import gdm
from gdm.cli.options import FractionType, add_reading_options
from studystats.common import console
from studystats.common.files import PAGE_SIGNATURE, check_output
from studystats.common.progress import TerminalProgress

_READING_OPTIONS = {
    "column",
    "unit",
    "missing",
    "recode",
    "gestation_comma",
    "sheet",
    "hidden_rows",
    "encoding",
    "positive",
    "where",
    "outcome",
    "id_column",
}
# The options of --simulate and --validate. Any other is an error, so that none is silently ignored.
_OPTIONS_BY_MODE = {
    "simulate": {"simulate", "rows", "seed", "force"},
    "validate": {
        "validate",
        "source",
        "threshold",
        "seed",
        "as_json",
        "html",
        "export",
        "force",
        *_READING_OPTIONS,
    },
}


@console.define_command("gdm-train")
@click.argument("source", metavar="COHORT", type=console.PATH, required=False)
@click.option("--out", type=console.PATH, metavar="MODEL", help="The model file to write.")
@click.option("--outcome", default="gdm", metavar="COLUMN", help="Whether each woman developed GDM.")
@click.option("--positive", metavar="VALUE", help="The outcome's value for GDM, if not yes, true or 1.")
@click.option(
    "--features", metavar="A,B,C", help="By default, those of the published five that the table has."
)
@click.option("--categorical", metavar="A,B", help="Features whose numbers are codes.")
@click.option(
    "--id", "id_column", metavar="COLUMN", help="Names the woman, to keep her pregnancies in one fold."
)
@click.option("--algorithm", type=click.Choice(["svm", "logistic"]), default="svm", help="The classifier.")
@click.option(
    "--balance",
    type=click.Choice(["weights", "smote"]),
    default="weights",
    help="Balance the outcomes by class weights, or by the paper's SMOTE.",
)
@click.option("--select", type=int, metavar="N", help="Keep the N best features, chosen within each fold.")
@click.option(
    "--threshold",
    type=FractionType(),
    metavar="RISK",
    help="Least risk to call high, if not the prevalence.",
)
@click.option("--population", metavar="TEXT", help="Whom the model is for; every output prints it.")
@click.option("--outcome-definition", metavar="TEXT", help="How GDM was diagnosed; every output prints it.")
@click.option("--holdout", type=console.PATH, metavar="FILE.csv", help="Hold women out, and write them here.")
@click.option(
    "--holdout-share",
    "holdout_fraction",
    type=FractionType(),
    default="20%",
    help="The fraction of women to hold out.",
)
@click.option("--folds", default=5, help="Outer folds, which measure the model.")
@click.option(
    "--seed", type=click.IntRange(0, 2**32 - 1), default=0, metavar="N", help="Fixes every random choice."
)
@console.json_option
@console.html_option
@console.export_option
@console.where_option
@console.add_label_options
@add_reading_options
@click.option(
    "--validate", metavar="MODEL", help="Train nothing: measure this model (or 'builtin') on COHORT."
)
@click.option(
    "--simulate", type=console.PATH, metavar="FILE.csv", help="Train nothing: write a simulated cohort."
)
@click.option("--rows", default=1000, help="Women to simulate.")
@console.force_option
def main(
    source: Path | None,
    out: Path | None,
    holdout: Path | None,
    html: Path | None,
    export: Path | None,
    as_json: bool,
    validate: str | None,
    simulate: Path | None,
    rows: int,
    outcome: str,
    id_column: str | None,
    reading: gdm.Reading,
    features: str | None,
    categorical: str | None,
    labels: dict[str, str],
    units: dict[str, str],
    holdout_fraction: float,
    threshold: float | None,
    seed: int,
    force: bool,
    **training_options: Any,
) -> None:
    """Train a model of the risk of gestational diabetes on COHORT, a CSV file or Excel workbook.

    The published five features are family_history, age, weight, white_cell_count and gestational_age.
    Every figure comes from women that the model did not learn from.

    \b
    Examples:
      gdm-train --simulate cohort.csv
      gdm-train cohort.csv --out clinic.gdm --html report.html --holdout held.csv
      gdm-train visits.xlsx --outcome "GDM?" --features age,bmi --column "bmi=Booking BMI" --out m.gdm
      gdm-train other-hospital.csv --validate clinic.gdm
    """
    _check_options("simulate" if simulate else "validate" if validate else None)
    if simulate:
        _check_cohort_output(simulate, force)
        gdm.write_cohort(gdm.simulate_cohort(rows, seed=seed), simulate)
        console.print_notice(f"Wrote {rows:,} simulated women to {simulate}")
        return
    if source is None or not (validate or out):
        raise click.UsageError(
            "Give a COHORT and --out MODEL. For a cohort to try: gdm-train --simulate cohort.csv"
        )

    from gdm.cli.terminal import format_summary
    from gdm.model.model_file import MODEL_SIGNATURE

    console.check_distinct(out, holdout, html, export)
    if export:
        from gdm.reports.performance_page import EXPORT_FORMAT

        EXPORT_FORMAT.list_replaceable_files(export, force=force)
    check_output(html, force=force, signature=PAGE_SIGNATURE, inputs=[source])
    check_output(out, force=force, signature=MODEL_SIGNATURE, inputs=[source])
    _check_cohort_output(holdout, force, source)
    result: gdm.Training | gdm.Validation
    progress = TerminalProgress()
    if out is None:
        model = gdm.load_model(None if validate == "builtin" else validate)
        cases = gdm.read_cases(
            source, model, outcome=outcome, id_column=id_column, reading=reading, progress=progress
        )
        result = gdm.validate(model, cases, threshold=threshold, seed=seed)
    else:
        cohort = gdm.read_cohort(
            source,
            outcome=outcome,
            features=console.parse_comma_list(features),
            categorical=console.parse_comma_list(categorical) or (),
            labels=labels,
            units=units,
            id_column=id_column,
            reading=reading,
            progress=progress,
        )
        if holdout:
            cohort, held_out = gdm.hold_out(cohort, holdout_fraction, seed=seed)
            progress.log_message(
                f"Holding out {len(held_out):,} rows, {held_out.outcomes.sum():,} of them with GDM."
            )
        if reading.where and not training_options["population"]:
            training_options["population"] = f"women with {' and '.join(reading.where)}"
        _import_trainer()
        result = gdm.train(cohort, threshold=threshold, seed=seed, progress=progress, **training_options)
        if holdout:
            gdm.write_cohort(held_out, holdout)
        gdm.save_model(result.model, out)
    if export:
        gdm.export_report(result, export, force=force)
    if html:
        gdm.write_report(result, html)
    if as_json:
        console.print_json(gdm.summarise(result).record)
    else:
        console.print_result(format_summary(gdm.summarise(result)))
    for path in filter(None, (out, holdout, html, export)):
        console.print_notice(f"Wrote {path}")


def _import_trainer() -> None:
    """Import the trainer, and exempt scikit-learn's and SciPy's objects from garbage collection.

    They live until the process exits, and traversing them would take a sixth of a small cohort's run.
    """
    gc.disable()
    try:
        importlib.import_module("gdm.training.trainer")
        gc.freeze()
    finally:
        gc.enable()


def _check_options(mode: str | None) -> None:
    """Raise `UsageError` for an option that `mode` does not take, or that requires an absent option."""
    context = click.get_current_context()
    given_flags = {
        option.name: option.opts[0]
        for option in context.command.params
        if context.get_parameter_source(option.name or "") is click.core.ParameterSource.COMMANDLINE
    }
    for name, flag in given_flags.items():
        if mode and name not in _OPTIONS_BY_MODE[mode]:
            raise click.UsageError(f"--{mode} does not take {'a COHORT' if name == 'source' else flag}.")
    for name, required in (("rows", "simulate"), ("holdout_fraction", "holdout")):
        if name in given_flags and required not in given_flags:
            raise click.UsageError(f"{given_flags[name]} goes with --{required}.")


def _check_cohort_output(path: Path | None, force: bool, source: Path | None = None) -> None:
    from gdm.data.cohort import COHORT_SIGNATURE

    if path and path.suffix.lower() != ".csv":
        raise click.UsageError(f"'{path}' is to be a table of women: give a name that ends in .csv.")
    check_output(path, force=force, signature=COHORT_SIGNATURE, inputs=[source])
