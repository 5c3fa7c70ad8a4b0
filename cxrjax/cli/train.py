"""cxr-train"""

from pathlib import Path
from typing import Any

import click

from cxrjax.cli.options import add_layout_options
from cxrjax.model.backbone import DEFAULT_WEIGHTS
from studystats.common import console
from studystats.common.errors import InputError

USER_DATA_HINT = """
To train on your own radiographs, list them in a table and run: cxr-train labels.csv
  image,patient,diagnosis,Cardiomegaly,Edema
  images/a.png,17,CHF,1,1
CXR-Eye, MIMIC-CXR-JPG, CheXpert, NIH, RSNA, SIIM and VinDr work as downloaded: cxr-train DIRECTORY"""


@console.define_command("cxr-train")
@click.argument("data", required=False)
@click.option(
    "--out", type=console.PATH, metavar="RUN", help="The run directory.  [default: runs/<data name>]"
)
@click.option("--folds", type=int, help="1 is a single split.  [default: 5, or your table's split column]")
@click.option("--official-split", is_flag=True, help="Use the split that a public data set comes with.")
@click.option("--recipe", type=click.Choice(["fast", "paper"]), default="fast", help="How to train.")
@click.option("--epochs", type=int, help="Passes over the data.  [default: the recipe's]")
@click.option(
    "--beta", default="1", metavar="B[,B...]", help="Weight of the findings' loss. Several make a sweep."
)
@click.option("--seed", type=int, default=0, help="Of the folds and of training.")
@click.option("--findings", metavar="A,B", help="The findings to train.  [default: all]")
@click.option(
    "--uncertain", type=click.Choice(["zero", "one", "ignore"]), default="zero", help="What -1 counts as."
)
@click.option("--blank", type=click.Choice(["zero", "ignore"]), help="What an empty label counts as.")
@click.option("--proxy-diagnosis", is_flag=True, help="Make diagnoses from the findings by rule.")
@click.option(
    "--weights",
    default=DEFAULT_WEIGHTS,
    help="A safetensors file, a timm name, hf:OWNER/NAME, or random.",
)
@click.option(
    "--backbone", metavar="NAME", help="Such as tf_efficientnet_b2.  [default: that of the weights]"
)
@click.option(
    "--image-size", type=int, metavar="PIXELS", help="The input's side.  [default: that of the weights]"
)
@click.option("--init", type=console.PATH, metavar="RUN", help="Start from this run's network.")
@click.option("--teacher", type=console.PATH, metavar="RUN", help="Distil this run's findings.")
@click.option(
    "--compare", is_flag=True, help="Also train and test a black box, and sequential and independent models."
)
@click.option("--train-from", metavar="LAYER", help="The first trained layer: stem, blocks_5_0, top...")
@click.option("--batch-size", type=int, help="Images in a step, over all devices.")
@click.option("--learning-rate", type=float, help="The encoder's highest rate.")
@click.option("--float32", is_flag=True, help="Do not use bfloat16.")
@click.option(
    "--checkpoint-every", "checkpoint_seconds", type=click.FloatRange(0), default=60, metavar="SECONDS"
)
@click.option("--coordinator", metavar="HOST:PORT", help="With several hosts: where the first listens.")
@click.option("--hosts", type=int, default=1, help="The number of hosts.")
@click.option("--host-index", type=int, default=0, help="This host's number, from 0.")
@add_layout_options
@console.where_option
@console.missing_option
@console.add_table_options
@console.json_option
@console.export_option
@console.force_option
def main(
    data: str | None,
    out: Path | None,
    beta: str,
    coordinator: str | None,
    hosts: int,
    host_index: int,
    as_json: bool,
    export: Path | None,
    **options: Any,
) -> None:
    """Train the chest X-ray model: radiograph to findings, and findings to diagnosis.

    DATA is a label table, a data set's directory, or tfds:NAME; without it, simulated phantoms. Repeat a
    command to resume a run that was interrupted.

    \b
    Examples:
      cxr-train
      cxr-train labels.csv --out runs/ours
      cxr-train cxr-eye/ --recipe paper
      cxr-train labels.csv --folds 1 --beta 0.1,1,10
    """
    import dataclasses

    from cxrjax.evaluation import report
    from cxrjax.runtime.hosts import Hosts
    from cxrjax.training import sweep
    from cxrjax.training.settings import Settings
    from cxrjax.training.train import train
    from studystats.common.progress import TerminalProgress

    try:
        betas = [float(value) for value in beta.split(",")]
    except ValueError as error:
        raise InputError(f"--beta takes numbers such as 1 or 0.1,1,10, not '{beta}'.") from error
    if not coordinator and (hosts, host_index) != (1, 0):
        raise InputError("Several hosts need --coordinator HOST:PORT.")
    if export and len(betas) > 1:
        raise InputError("--export takes one run, and several --beta make a sweep. Give one --beta.")
    if host_index:
        export = None  # Only the first host has the run directory.
    if export:
        console.check_distinct(out, export)
        report.EXPORT_FORMAT.list_replaceable_files(export, force=options["force"])
    setting_values = {
        field.name: options.pop(field.name) for field in dataclasses.fields(Settings) if field.name in options
    }
    settings = Settings(beta=betas[0], **setting_values)
    options |= {
        "findings": console.parse_comma_list(options["findings"]),
        "cluster": Hosts(coordinator, hosts, host_index) if coordinator else None,
        "progress": TerminalProgress(),
    }
    results: object
    if len(betas) > 1:
        results = sweep_result = sweep.sweep_beta(betas, data, out, settings, **options)
        text = sweep.format_sweep(sweep_result)
    else:
        results = metrics = train(data, out, settings, **options)
        run = Path(metrics["run"])
        text = f"{report.format_training_result(metrics)}\nReport: {run / 'report.html'}"
        text += f"\nNext: cxr-explain {run} {'IMAGE' if data else run / 'examples'}"
        if export:
            console.print_notice(
                f"Wrote {len(report.export_report(run, export, force=options['force']))} files to {export}"
            )
    if as_json:
        console.print_json(results)
    else:
        console.print_result(text)
    if data is None:
        console.print_notice(USER_DATA_HINT)
