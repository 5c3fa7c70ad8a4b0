"""What every command shares: exit statuses, errors without tracebacks, and common options."""

import atexit
import gc
import io
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, override

import click

from studystats.common.errors import InputError, replace_control_characters

EXIT_BAD_INPUT = 2
EXIT_SOME_UNANSWERED = 3
EXIT_INTERRUPTED = 130
GC_THRESHOLD = 100_000
PATH = click.Path(path_type=Path)


class _ErrorHandlingCommand(click.Command):
    @override
    def invoke(self, ctx: click.Context) -> Any:
        # On Windows, redirected output is in a code page that lacks most characters.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")
        # Imports and tables create many objects that stay alive, and the exit frees all memory anyway.
        gc.set_threshold(GC_THRESHOLD)
        atexit.register(gc.freeze)
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except InputError as error:
            print_notice(f"Error: {error}")
        except OSError as error:
            print_notice(
                f"Error: {error.strerror or error}" + (f": {error.filename}" if error.filename else "")
            )
        except MemoryError:
            print_notice("Error: there is not enough memory for this input. Make it smaller, or allow more.")
        except KeyboardInterrupt:
            print_notice("Interrupted.")
            sys.exit(EXIT_INTERRUPTED)
        sys.exit(EXIT_BAD_INPUT)


class _ErrorHandlingGroup(_ErrorHandlingCommand, click.Group):
    """A group that handles the errors of all its subcommands."""


def define_command(name: str, *, group: bool = False) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator for the click command (or `group`) `name`, which prints errors as one message."""

    def build_command(function: Callable[..., Any]) -> click.Command:
        function = click.version_option(package_name="cxrjax", prog_name=name)(function)
        settings = {"help_option_names": ["-h", "--help"], "max_content_width": 100, "show_default": True}
        command_class = _ErrorHandlingGroup if group else _ErrorHandlingCommand
        return click.command(name, cls=command_class, context_settings=settings)(function)

    return build_command


json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object and nothing else.")
html_option = click.option("--html", type=PATH, metavar="FILE", help="Write a self-contained page.")
export_option = click.option(
    "--export", type=PATH, metavar="DIRECTORY", help="Write CSV and LaTeX tables, and SVG figures."
)
csv_option = click.option("--csv", type=PATH, metavar="FILE", help="Write the results as a table.")
force_option = click.option("--force", is_flag=True, help="Replace outputs that exist.")
missing_option = click.option(
    "--missing",
    multiple=True,
    metavar="[COLUMN=]CODE",
    help="A code that means no value, such as 999; COLUMN= alone says that it has none. Repeatable.",
)

where_option = click.option(
    "--where",
    multiple=True,
    metavar="CONDITION",
    help="Use only the rows that meet this, such as 'age>=18' or 'sex=F'. Repeatable.",
)


def add_options(function: Callable[..., Any], options: Sequence[Callable[..., Any]]) -> Callable[..., Any]:
    """Add `options` to the command `function`, in order."""
    for option in reversed(options):
        function = option(function)
    return function


def add_table_options(function: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options of every command that reads a table: `sheet`, `hidden_rows` and `encoding`."""
    options = [
        click.option("--sheet", metavar="NAME", help="A workbook's sheet, if not the first."),
        click.option(
            "--hidden-rows",
            type=click.Choice(["include", "exclude"]),
            help="Whether to read the rows that a sheet hides or filters out.",
        ),
        click.option("--encoding", metavar="NAME", help="Encoding of text input.  [default: detected]"),
    ]
    return add_options(function, options)


def _define_pairs_option(flag: str, name: str, metavar: str, help_text: str) -> Callable[..., Any]:
    """Return the repeatable option `flag`, whose `metavar` pairs the command receives as the dict `name`."""

    def convert_values(context: click.Context, _: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
        try:
            return parse_pairs(values, flag)
        except InputError as error:
            raise click.UsageError(str(error), context) from error

    return click.option(flag, name, multiple=True, metavar=metavar, callback=convert_values, help=help_text)


def add_label_options(function: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options that say how to display a column to `function`: `labels` and `units`."""
    options = [
        _define_pairs_option("--label", "labels", "NAME=TEXT", "Show a feature or finding under this label."),
        _define_pairs_option("--feature-unit", "units", "NAME=UNIT", "Show this after a feature's numbers."),
    ]
    return add_options(function, options)


def add_study_options(function: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options of a study maker to `function`: `out`, `as_json`, `where` and StudyOptions' fields."""
    by_preset = "[default: the preset's]"
    options: list[Callable[..., Any]] = [
        click.option("--out", type=PATH, metavar="STUDY", required=True, help="The directory to write."),
        click.option(
            "--preset",
            type=click.Choice(["default", "paper"]),
            default="default",
            help="The paper's procedure on enough cases to generalise, or its exact design.",
        ),
        click.option("--count", type=int, metavar="N", help=f"Cases in the study.  {by_preset}"),
        click.option("--incorrect", type=int, metavar="N", help=f"How many are mispredicted.  {by_preset}"),
        click.option(
            "--seed", type=click.IntRange(0, 2**32 - 1), metavar="N", default=0, help="Random seed."
        ),
        click.option(
            "--key", type=PATH, metavar="FILE", help="Write which source each pseudonym stands for."
        ),
        where_option,
        click.option("--include", type=PATH, metavar="FILE", help="Use these cases or patients, one a line."),
        click.option("--exclude", type=PATH, metavar="FILE", help="Never use these, or those in this key."),
        add_label_options,
        json_option,
        force_option,
    ]
    return add_options(function, options)


def print_result(text: str = "") -> None:
    """Print `text` on standard output. Colours are dropped when that is not a terminal."""
    click.echo(text)


def print_json(value: Any) -> None:
    """Print `value` as strict JSON on standard output."""
    from studystats.common.documents import to_json

    click.echo(to_json(value))


def print_notice(text: str) -> None:
    """Print `text` on standard error, which keeps standard output for results."""
    click.echo(replace_control_characters(text), err=True)


def parse_pairs(values: tuple[str, ...], option: str) -> dict[str, str]:
    """Parse the NAME=VALUE `values` of the repeated `option`."""
    pairs: dict[str, str] = {}
    for value in values:
        name, equals, setting = (part.strip() for part in value.partition("="))
        if not (name and equals and setting):
            raise InputError(f"{option} takes NAME=VALUE, not '{value}'.")
        if name in pairs:
            raise InputError(f"{option} names '{name}' twice.")
        pairs[name] = setting
    return pairs


def parse_numbers(values: tuple[str, ...], option: str) -> dict[str, float]:
    """Parse the NAME=NUMBER `values` of the repeated `option`."""
    from studystats.common.normalization import parse_number

    numbers = {}
    for name, text in parse_pairs(values, option).items():
        if (number := parse_number(text)) is None:
            raise InputError(f"{option} takes a number, as in {name}=0.1, not '{text}'.")
        numbers[name] = number
    return numbers


def check_distinct(*outputs: Path | None) -> None:
    """Raise `InputError` if two of `outputs` resolve to the same path."""
    paths = [path.resolve() for path in outputs if path]
    if len(set(paths)) < len(paths):
        raise InputError("Two outputs have the same name. Give each its own.")


def parse_comma_list(value: str | None) -> tuple[str, ...] | None:
    """Split an option's `value` such as "a,b,c" into names; return None for None."""
    return None if value is None else tuple(name.strip() for name in value.split(",") if name.strip())
