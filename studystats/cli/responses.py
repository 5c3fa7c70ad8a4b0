"""The options with which study-stats and study-power describe a response table."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from studystats.common import console
from studystats.common.errors import InputError
from studystats.common.files import is_directory

if TYPE_CHECKING:
    from studystats.responses.reader import Responses
    from studystats.responses.specs.spec import Spec


def add_reading_options(function: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options of `load_from_options` to the command `function`."""
    options: list[Callable[..., Any]] = [
        click.option(
            "--column", multiple=True, metavar="ROLE=NAME", help="Give a column a role. Repeatable."
        ),
        click.option("--spec", type=console.PATH, metavar="FILE", help="Layout and plan, in TOML."),
        console.add_table_options,
        console.missing_option,
        click.option("--range", "limits", type=float, nargs=2, metavar="LOW HIGH", help="The scale's ends."),
        click.option("--categories", metavar="A,B,C", help="All answers, if estimates are categories."),
        click.option("--threshold", type=float, metavar="X", help="A value of X or more is positive."),
        click.option("--tolerance", type=float, metavar="X", help="Within X of the truth is correct."),
        click.option("--positive", metavar="LABEL", help="The truth that a high rating stands for."),
    ]
    return console.add_options(function, options)


def load_from_options(
    source: Path,
    *,
    column: tuple[str, ...],
    spec: Path | None,
    encoding: str | None,
    limits: tuple[float, float] | None,
    categories: str | None,
    missing: tuple[str, ...] = (),
    **overrides: Any,
) -> tuple[Responses, Spec]:
    """Call `load_responses` with a command's options.

    Args:
        source: A response table or a study directory.
        column: The ROLE=NAME values of --column.
        spec: The file of --spec.
        encoding: The value of --encoding.
        limits: The values of --range.
        categories: The comma-separated value of --categories.
        missing: The values of --missing.
        **overrides: The options that are named like fields of `Spec`; None if not given.
    """
    from studystats.responses.loader import find_adjacent_spec, load_responses
    from studystats.responses.specs.roles import parse_role
    from studystats.study.spec_format import PLAN_FILE

    table_path = source / PLAN_FILE if is_directory(source) else source
    if spec is None and (spec_path := find_adjacent_spec(table_path)):
        console.print_notice(f"Using the spec {spec_path}")
    if limits and not limits[0] < limits[1]:
        raise InputError("--range takes the lower end first.")
    overrides |= {
        "range": limits,
        "missing": missing or None,
        "categories": console.parse_comma_list(categories),
        "columns": {parse_role(role): name for role, name in console.parse_pairs(column, "--column").items()},
    }
    overrides = {name: value for name, value in overrides.items() if value is not None}
    return load_responses(source, spec, encoding=encoding, **overrides)
