"""study-power: how many participants and cases a study needs."""

import math
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from studystats.cli.responses import add_reading_options, load_from_options
from studystats.common import console
from studystats.common.errors import InputError
from studystats.common.files import PAGE_SIGNATURE, check_output, write_file
from studystats.common.startup import defer_numpy_tools

if TYPE_CHECKING:
    from studystats.planning.power import AnyAssumptions
    from studystats.planning.study_plan import StudyPlan


def _define_number_option(name: str, help_text: str, default: object) -> Any:
    """Return an option that is None unless given, since a pilot or a study may supply its `default`."""
    is_count = isinstance(default, int)
    return click.option(
        name,
        type=int if is_count else float,
        metavar="N" if is_count else "X",
        help=f"{help_text}  [default: {default}]",
    )


@console.define_command("study-power")
@click.argument("study", type=console.PATH, required=False)
@click.option(
    "--participants", "--readers", type=int, metavar="N", help="Planned participants.  [default: 25]"
)
@_define_number_option("--cases", "Planned cases; 100 in a reader study.", 12)
@click.option("--cases-each", type=int, metavar="N", help="Cases that one participant sees.  [default: all]")
@click.option(
    "--design",
    "allocation",
    type=click.Choice(["within", "between-participants", "between-cases", "crossover"]),
    help="How the conditions are allocated. Right against wrong advice is between-cases.  "
    "[default: within; crossover in a reader study]",
)
@_define_number_option("--conditions", "Conditions allocated, of which two are compared.", 2)
@_define_number_option("--dropout", "Fraction of participants lost or excluded.", 0.0)
@click.option("--factor", metavar="NAME", help="The factor of STUDY to compare.  [default: the first]")
@click.option(
    "--outcome",
    metavar="NAME",
    help="auc, sensitivity or specificity for a reader study, or a pilot's outcome.  [default: the main one]",
)
@_define_number_option("--effect", "True difference; 0.05 in a reader study, and 0 with --margin.", 0.15)
@_define_number_option("--sd", "Standard deviation of a numeric outcome.", 0.35)
@click.option(
    "--baseline",
    type=float,
    metavar="RATE",
    help="Makes the outcome binary, with this first rate; or the first AUC.",
)
@_define_number_option("--participant-share", "Share of variance between participants.", 0.2)
@_define_number_option("--case-share", "Share of variance between cases.", 0.2)
@_define_number_option("--participant-slope-share", "Share from participants reacting differently.", 0.05)
@_define_number_option("--case-slope-share", "Share from the effect differing by case.", 0.05)
@_define_number_option("--pair-share", "Share common to one participant's readings of a case.", 0.0)
@_define_number_option("--prevalence", "Reader study: fraction of positive cases.", 0.5)
@_define_number_option("--reader-sd", "Reader study: SD of readers' ability.", 0.04)
@_define_number_option("--effect-sd", "Reader study: SD of the effect between readers.", 0.02)
@click.option(
    "--correlations",
    type=float,
    nargs=3,
    metavar="R1 R2 R3",
    help="Reader study: of the errors.  [default: 0.43 0.43 0.3]",
)
@_define_number_option("--case-variance", "Reader study: multiplies the error variance.", 1.0)
@click.option(
    "--margin",
    type=float,
    metavar="X",
    help="Aim to show equivalence within X; in a reader study, non-inferiority.",
)
@click.option(
    "--comparisons",
    type=int,
    metavar="N",
    help="Tests in the family, for Holm.  [default: the pairs of conditions]",
)
@click.option("--power", "target", type=float, default=0.8, metavar="X", help="The power to find sizes for.")
@click.option("--sizes/--no-sizes", default=True, help="Search for the participants and cases needed.")
@click.option(
    "--curve",
    is_flag=True,
    help="Find the cases for several numbers of participants, as a reader study and --html do.",
)
@click.option("--simulations", type=int, default=1000, metavar="N", help="Studies simulated for each size.")
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="Random seed.")
@console.json_option
@console.html_option
@console.force_option
@click.option(
    "--pilot", type=console.PATH, metavar="RESPONSES", help="Take the variances from these responses."
)
@add_reading_options
def main(
    study: Path | None,
    factor: str | None,
    outcome: str | None,
    target: float,
    sizes: bool,
    curve: bool,
    simulations: int,
    seed: int,
    as_json: bool,
    html: Path | None,
    force: bool,
    **options: Any,
) -> None:
    """Power of a comparison of two conditions, and the participants and cases that it needs.

    It is the power of the test that study-stats would run. A STUDY directory supplies the design, which
    options override. The options after --pilot say how to read that file, as in study-stats.

    \b
    Examples:
      study-power --participants 25 --cases 4 --effect 0.15
      study-power --outcome auc --readers 10 --cases 200 --baseline 0.85 --effect 0.04
      study-power my-study --pilot responses.csv --effect 0.1
    """
    defer_numpy_tools()
    from studystats.planning.output import format_power_summary, render_power_page
    from studystats.planning.plan import Plan
    from studystats.planning.power import analyse_power
    from studystats.planning.reader_power import ReaderAssumptions

    check_output(html, force=force, signature=PAGE_SIGNATURE, inputs=[options["pilot"], options["spec"]])
    given_plan, study_plan = _pop_fields(options, Plan), None
    if "conditions" in given_plan:
        given_plan.setdefault("comparisons", math.comb(max(given_plan["conditions"], 2), 2))
    if study:
        from studystats.planning.study_plan import read_study_plan

        study_plan = read_study_plan(study, factor, outcome)
        console.print_notice(f"Comparing {study_plan.comparison} in {study}")
        if "dropout" in given_plan:
            given_plan["dropout"] = 1 - (1 - given_plan["dropout"]) * (1 - study_plan.plan.dropout)
    elif factor:
        raise InputError("--factor names a factor of a study directory. Give the directory too.")
    margin = given_plan.get("margin", study_plan and study_plan.plan.margin)
    assumptions, is_repeated = _resolve_assumptions(options, outcome, study_plan, has_margin=bool(margin))
    is_reader_study = isinstance(assumptions, ReaderAssumptions)
    plan = Plan(
        25, 100 if is_reader_study else 12, "crossover" if is_repeated or is_reader_study else "within"
    )
    if study_plan:
        plan = study_plan.plan.replace_size(
            study_plan.plan.participants, given_plan.get("cases", study_plan.plan.cases)
        )
    analysis = analyse_power(
        replace(plan, **given_plan),
        assumptions,
        target,
        sizes=sizes,
        curve=curve or (sizes and (is_reader_study or html is not None)),
        simulations=simulations,
        seed=seed,
    )
    if html:
        write_file(html, render_power_page(analysis))
        console.print_notice(f"Wrote {html}")
    if not as_json:
        console.print_result(format_power_summary(analysis))
        return
    search: dict[str, object] = {"target": target, "curve": analysis.curve} if analysis.curve else {}
    if required := analysis.required_sizes:
        search |= {"target": target, "participants_needed": required[0], "cases_needed": required[1]}
    console.print_json(
        {**vars(analysis.estimate), **search, "plan": analysis.plan, "assumptions": assumptions}
    )


def _pop_fields(options: dict[str, Any], *classes: Any) -> dict[str, Any]:
    """Remove the fields of the dataclasses `classes` from `options`, and return those that were given."""
    names = dict.fromkeys(field.name for cls in classes for field in fields(cls))
    return {name: value for name in names if (value := options.pop(name, None)) is not None}


def _resolve_assumptions(
    options: dict[str, Any], outcome: str | None, study_plan: StudyPlan | None, *, has_margin: bool
) -> tuple[AnyAssumptions, bool]:
    """Return the defaults or a pilot's estimates, overridden by `options`, and if it has repeats."""
    from studystats.planning.reader_power import ReaderAssumptions, parse_measure
    from studystats.planning.simulation import Assumptions

    overrides, pilot = _pop_fields(options, Assumptions, ReaderAssumptions), options.pop("pilot")
    if {"sd", "baseline"} <= overrides.keys():
        raise InputError("--sd is for a numeric outcome and --baseline for a binary one. Give one of them.")
    planned_outcome, is_repeated = outcome or (study_plan.outcome if study_plan else None), False
    measure = parse_measure(planned_outcome)
    base: AnyAssumptions = ReaderAssumptions(0, measure) if measure else Assumptions(0)
    if pilot:
        from studystats.planning.pilot import pilot_assumptions

        responses, _ = load_from_options(pilot, **options)
        base = pilot_assumptions(responses, 0, planned_outcome)
        is_repeated = responses.count_repeated_readings() > 0
        if responses.simulated:
            console.print_notice(f"{pilot} is simulated, so this power is only a demonstration.")
    elif (outcome and not (measure or study_plan)) or any(
        value not in (None, ()) for value in options.values()
    ):
        raise InputError(
            "--outcome and the options after --pilot describe a pilot. Name its file with --pilot, or give "
            "--outcome auc, sensitivity or specificity."
        )
    is_reader_study = isinstance(base, ReaderAssumptions)
    if unused_names := sorted(overrides.keys() - vars(base).keys()):
        raise InputError(
            f"--{unused_names[0].replace('_', '-')} is {'not' if is_reader_study else 'only'} for a reader "
            "study, whose --outcome is auc, sensitivity or specificity."
        )
    if is_reader_study and study_plan and "prevalence" not in overrides:
        if study_plan.prevalence is None:
            raise InputError("The study does not say which diagnosis is positive. Give --prevalence.")
        overrides["prevalence"] = study_plan.prevalence
    overrides.setdefault("effect", 0.0 if has_margin else 0.05 if is_reader_study else 0.15)
    if "sd" in overrides:
        overrides["baseline"] = None
    return replace(base, **overrides), is_repeated
