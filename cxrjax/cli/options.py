"""The options that select a run's operating point, and those that say how to read labels."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from studystats.common import console
from studystats.common.errors import InputError

if TYPE_CHECKING:
    from cxrjax.runs.operating_points import DecisionOptions


def add_layout_options(function: Callable[..., Any]) -> Callable[..., Any]:
    """Add `columns`, `image_directory`, `image_is_patient` and `merge` of `load_dataset` to a command."""
    options = [
        click.option(
            "--column",
            "columns",
            multiple=True,
            metavar="ROLE=NAME",
            callback=lambda _context, _option, values: console.parse_pairs(values, "--column"),
            help="The table's column for image, patient, diagnosis, findings, reader... Repeatable.",
        ),
        click.option(
            "--image-directory", type=console.PATH, help="Where the table's images are.  [default: beside it]"
        ),
        click.option(
            "--image-is-patient", is_flag=True, help="There are no patient ids: each image is its own."
        ),
        click.option(
            "--merge",
            type=click.Choice(["any", "majority", "all"]),
            help="How many of an image's readers or rows must mark a finding.",
        ),
    ]
    return console.add_options(function, options)


def add_decision_options(function: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options that `pop_decision_options` reads to the command `function`."""
    options = [
        click.option(
            "--likeliest", is_flag=True, help="Decide for the likeliest diagnosis, as the paper does."
        ),
        click.option(
            "--sensitivity",
            multiple=True,
            metavar="[NAME=]P",
            help="Reach this for all findings and abnormal images, or for those named. Repeatable.",
        ),
        click.option(
            "--prevalence",
            multiple=True,
            metavar="DIAGNOSIS=P",
            help="Decide for the likeliest diagnosis at this prevalence. Repeatable.",
        ),
    ]
    return console.add_options(function, options)


def pop_decision_options(options: dict[str, Any]) -> "DecisionOptions":
    """Remove the values of `add_decision_options` from a command's `options`, and parse them."""
    from cxrjax.runs.operating_points import DecisionOptions

    values = options.pop("sensitivity")
    is_general = len(values) == 1 and "=" not in values[0]
    return DecisionOptions(
        likeliest=options.pop("likeliest"),
        sensitivity=_parse_probability(values[0], "--sensitivity")
        if is_general
        else parse_probabilities(values, "--sensitivity"),
        prevalence=parse_probabilities(options.pop("prevalence"), "--prevalence"),
    )


def parse_probabilities(values: tuple[str, ...], option: str) -> dict[str, float]:
    """Parse the NAME=PROBABILITY `values` of the repeated `option`."""
    pairs = console.parse_pairs(values, option)
    return {name: _parse_probability(text, f"{option} {name}") for name, text in pairs.items()}


def _parse_probability(text: str, option: str) -> float:
    from studystats.common.normalization import parse_fraction

    if (value := parse_fraction(text)) is None:
        raise InputError(f"{option} takes a probability such as 0.9 or 90%, not '{text}'.")
    return value
