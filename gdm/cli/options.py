"""Options that the gdm commands share."""

import functools
from collections.abc import Callable
from typing import Any, override

import click

import gdm
from studystats.common import console

_READING_OPTIONS = (
    click.option("--column", multiple=True, metavar="FEATURE=NAME", help="Take a feature from this column."),
    click.option("--unit", multiple=True, metavar="FEATURE=UNIT", help="Unit of bare numbers: weight=lb."),
    console.missing_option,
    click.option("--recode", multiple=True, metavar="CELL=MEANING", help="Read a cell as another: ja=yes."),
    click.option(
        "--gestation-comma",
        type=click.Choice(["days", "decimal"]),
        help="Whether 12,1 weeks is 12 weeks and 1 day, or 12.1 weeks.",
    ),
    console.add_table_options,
)


def add_reading_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the table-parsing options to `command`, which receives them as one `Reading`, `reading`."""

    @functools.wraps(command)
    def call_with_reading(
        column: tuple[str, ...], unit: tuple[str, ...], recode: tuple[str, ...], **options: Any
    ) -> Any:
        unparsed = {
            name: options.pop(name, None)
            for name in ("missing", "gestation_comma", "positive", "encoding", "sheet", "hidden_rows")
        }
        reading = gdm.Reading(
            console.parse_pairs(column, "--column"),
            console.parse_pairs(unit, "--unit"),
            recode=console.parse_pairs(recode, "--recode"),
            where=options.pop("where", ()),
            **unparsed,
        )
        return command(reading=reading, **options)

    return console.add_options(call_with_reading, _READING_OPTIONS)


class FractionType(click.ParamType):
    """A number between 0 and 1, or a percentage."""

    name = "fraction"

    @override
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        from studystats.common.normalization import parse_fraction

        fraction = parse_fraction(str(value).strip()) or 0
        if not 0 < fraction < 1:
            self.fail(f"'{value}' is not between 0 and 1. Write it as 0.15 or 15%.", param, ctx)
        return fraction
