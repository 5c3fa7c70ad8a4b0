"""cxr-explain: explain chest radiographs, or score a run on labelled ones."""

import sys
from pathlib import Path
from typing import Any

import click

import cxrjax
from cxrjax.cli.options import (
    add_decision_options,
    add_layout_options,
    parse_probabilities,
    pop_decision_options,
)
from studystats.common import console
from studystats.common.errors import InputError, replace_control_characters

# The parameters that apply only without --labels (with their flags), and only with it.
_EXPLAIN_OPTIONS = {"assignments": "--set", "detail": "--detail", "maps": "--maps", "csv": "--csv"}
_SCORE_OPTIONS = (
    *("other_patients", "findings", "uncertain", "blank", "proxy_diagnosis"),
    *("encoding", "sheet", "hidden_rows", "missing"),
    *("columns", "image_directory", "image_is_patient", "merge"),
)


@console.define_command("cxr-explain")
@click.argument("run", type=console.PATH)
@click.argument("images", nargs=-1, type=console.PATH, metavar="[IMAGE_OR_DIRECTORY]...")
@click.option(
    "--set", "assignments", multiple=True, metavar="FINDING=P", help="Correct a finding. Repeatable."
)
@click.option(
    "--detail/--no-detail",
    default=None,
    help="Give contributions and the smallest correction.  [default: for up to 20 images, and on a page]",
)
@add_decision_options
@click.option("--maps", is_flag=True, help="With --json: add each finding's class activation map.")
@click.option("--allow-unfamiliar", is_flag=True, help="Answer for images that would be refused too.")
@click.option("--labels", metavar="DATA", help="Score the run on this label table or data set instead.")
@click.option(
    "--boxes", type=console.PATH, help="Measure instead how often maps point at this table's boxes."
)
@click.option("--other-patients", is_flag=True, help="With --labels: ids seen in training mean other people.")
@click.option("--findings", metavar="A,B", help="With --labels: the findings to read.  [default: all]")
@click.option(
    "--uncertain",
    type=click.Choice(["zero", "one", "ignore"]),
    help="With --labels: -1 counts as.  [default: zero]",
)
@click.option("--blank", type=click.Choice(["zero", "ignore"]), help="With --labels: a blank counts as.")
@click.option("--proxy-diagnosis", is_flag=True, help="With --labels: make diagnoses from the findings.")
@add_layout_options
@console.missing_option
@console.add_table_options
@console.json_option
@console.html_option
@click.option("--show-names", is_flag=True, help="With --html: show paths, which may name patients.")
@console.csv_option
@click.option(
    "--export",
    type=console.PATH,
    metavar="PATH",
    help="Write the network for jax.export instead; with --labels, a directory of the report's tables and "
    "figures.",
)
@console.force_option
def main(labels: str | None, export: Path | None, boxes: Path | None, **options: Any) -> None:
    """Explain chest radiographs with the model in RUN: its findings, and the diagnosis made from them.

    An image that is unreadable or no frontal chest film gets no answer, and the exit status is 3.

    \b
    Examples:
      cxr-explain runs/nih chest.dcm --html chest.html
      cxr-explain runs/nih chest.dcm --set Edema=0.9
      cxr-explain runs/nih films/ --csv films.csv
      cxr-explain runs/nih --labels outside/labels.csv
    """
    if boxes:
        _print_localization(
            boxes, options.pop("run"), options.pop("as_json"), [labels, export, *options.values()]
        )
        return
    if export and not labels:
        if any(options[name] for name in ("images", "html", "csv", "as_json")):
            raise InputError("--export writes only the network. Leave out the images and the other outputs.")
        cxrjax.export_network(options["run"], export, force=options["force"])
        console.print_notice(f"Wrote {export}")
        return
    options["decision"] = pop_decision_options(options)
    explain_options = {name: options.pop(name) for name in _EXPLAIN_OPTIONS}
    score_options = {name: value for name in _SCORE_OPTIONS if (value := options.pop(name))}
    if options["show_names"] and not options["html"]:
        raise InputError("--show-names applies only with --html.")
    if labels is None:
        if score_options:
            option = next(iter(score_options)).replace("_", "-").replace("columns", "column")
            raise InputError(f"--{option} applies only with --labels.")
        unanswered_count = _print_explanations(**explain_options, **options)
    else:
        if flags := [_EXPLAIN_OPTIONS[name] for name, value in explain_options.items() if value]:
            raise InputError(f"--labels gives scores, not explanations. Leave out {' and '.join(flags)}.")
        unanswered_count = _print_scores(labels, export=export, **score_options, **options)
    if unanswered_count:
        sys.exit(console.EXIT_SOME_UNANSWERED)


def _print_localization(boxes: Path, run: Path, as_json: bool, other_values: list[object]) -> None:
    from cxrjax.evaluation.localization import format_localization, score_maps
    from studystats.common.progress import TerminalProgress

    if any(other_values):
        raise InputError("--boxes takes no images, and no other option but --json.")
    results = score_maps(run, boxes, progress=TerminalProgress())
    if as_json:
        console.print_json(results)
    else:
        console.print_result(replace_control_characters(format_localization(results)))


def _print_explanations(
    *,
    run: Path,
    decision: "cxrjax.DecisionOptions",
    images: tuple[Path, ...],
    assignments: tuple[str, ...],
    detail: bool | None,
    maps: bool,
    allow_unfamiliar: bool,
    as_json: bool,
    html: Path | None,
    show_names: bool,
    csv: Path | None,
    force: bool,
) -> int:
    """Explain `images`, write the outputs, and return the number of images without a prediction."""
    from cxrjax.data.images.search import find_images
    from cxrjax.evaluation.chance import read_chance_warning
    from cxrjax.explain import output, text
    from studystats.common.files import PAGE_SIGNATURE, check_output
    from studystats.common.progress import TerminalProgress

    corrections = parse_probabilities(assignments, "--set")
    console.check_distinct(html, csv)
    if maps and not (as_json and detail is not False):
        raise InputError("--maps needs --json, and the detail. A page from --html always has the maps.")
    check_output(html, force=force, signature=PAGE_SIGNATURE)
    check_output(csv, force=force, signature=output.CSV_SIGNATURE)
    model, progress = cxrjax.load_run(run, decision), TerminalProgress()
    files = find_images(images, progress=progress)
    if html:
        output.check_page_size(len(files))
    if model.simulated:
        console.print_notice(output.SIMULATED_NOTICE)
    if warning := read_chance_warning(model.path):
        console.print_notice(f"Warning: {warning}")
    cases = cxrjax.explain_images(
        model,
        files,
        corrections=corrections,
        detail=True if detail is None and (html or maps) else detail,
        allow_unfamiliar=allow_unfamiliar,
        progress=progress,
    )
    if csv:
        output.write_explanation_table(model, cases, csv)
        console.print_notice(f"Wrote {csv}")
    if html:
        output.write_explanation_page(model, cases, html, show_names=show_names)
        console.print_notice(f"Wrote {html}")
    if as_json:
        console.print_json(output.to_json_document(model, cases, maps=maps))
    else:
        console.print_result(replace_control_characters(text.format_explanations(cases)))
    if unanswered_count := sum(case.findings is None for case in cases):
        console.print_notice(f"{unanswered_count:,} of {len(cases):,} images got no answer.")
    return unanswered_count


def _print_scores(
    labels: str,
    *,
    run: Path,
    decision: "cxrjax.DecisionOptions",
    images: tuple[Path, ...],
    allow_unfamiliar: bool,
    as_json: bool,
    html: Path | None,
    show_names: bool,
    force: bool,
    export: Path | None,
    other_patients: bool = False,
    findings: str | None = None,
    **load_options: Any,
) -> int:
    """Score `run` on `labels`, write the outputs, and return the number of images without a prediction."""
    from cxrjax.evaluation import report
    from studystats.common.files import PAGE_SIGNATURE, check_output
    from studystats.common.progress import TerminalProgress

    check_output(html, force=force, signature=PAGE_SIGNATURE)
    console.check_distinct(html, export)
    if export:
        report.EXPORT_FORMAT.list_replaceable_files(export, force=force)
    results = cxrjax.score_run(
        cxrjax.load_run(run, decision),
        cxrjax.load_dataset(labels, findings=console.parse_comma_list(findings), **load_options),
        images=images,
        other_patients=other_patients,
        allow_unfamiliar=allow_unfamiliar,
        progress=TerminalProgress(),
    )
    if export:
        console.print_notice(
            f"Wrote {len(report.export_report(results, export, force=force))} files to {export}"
        )
    if html:
        report.write_score_page(results, html, show_names=show_names)
        console.print_notice(f"Wrote {html}")
    if as_json:
        console.print_json(results)
    else:
        console.print_result(replace_control_characters(report.format_scoring_result(results)))
    return len(results["unanswered"])
