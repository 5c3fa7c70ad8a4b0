"""study-run: serve a study, invite participants, and collect their responses."""

import contextlib
import os
import stat
import sys
from pathlib import Path
from typing import Any

import click

import studystats
from studystats.common import console
from studystats.common.errors import format_count

study_argument = click.argument("study", type=console.PATH)


@console.define_command("study-run", group=True)
def main() -> None:
    """Run a clinician study in the browser. STUDY is a directory from study-make, cxr-study or gdm-study.

    \b
    Examples:
      study-run serve my-study
      study-run invite my-study --count 25 > links.txt
      study-run status my-study
      study-run export my-study
    """


@main.command()
@study_argument
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), metavar="N", default=8000, help="0 takes a free one.")
def serve(study: Path, host: str, port: int) -> None:
    """Serve the study and its preview until Ctrl-C.

    The server speaks plain HTTP. To reach participants, put it behind an HTTPS proxy.

    \b
    Example:
      study-run serve my-study --port 8080
    """
    if host not in ("127.0.0.1", "localhost", "::1"):
        console.print_notice("This server does not encrypt. Let only an HTTPS proxy reach it.")
    studystats.serve_study(study, host=host, port=port, announce=console.print_result)


@main.command()
@study_argument
@click.option("--hypothesis", "hypotheses", multiple=True, metavar="TEXT", help="A hypothesis. Repeatable.")
@click.option("--primary", metavar="OUTCOME", help="The primary outcome.  [default: the design's main one]")
@click.option("--margin", multiple=True, metavar="OUTCOME=X", help="An equivalence margin. Repeatable.")
@click.option("--min-seconds", type=click.FloatRange(0), metavar="S", help="Exclude trials faster than this.")
@click.option("--participants", type=int, metavar="N", help="How many participants are to be analysed.")
@console.force_option
def preregister(study: Path, margin: tuple[str, ...], **options: Any) -> None:
    """Record the design and the analysis plan, before anyone takes part.

    study-stats then follows the plan, reports the planned comparisons apart, and lists departures.

    \b
    Example:
      study-run preregister my-study --primary accuracy --participants 40 --hypothesis "Advice helps."
    """
    path = studystats.preregister_study(study, margins=console.parse_numbers(margin, "--margin"), **options)
    console.print_result(f"Wrote {path}. Deposit it in a public registry, which vouches for its date.")
    if options["participants"] is None:
        console.print_notice("It states no planned size. To add one, repeat with --participants N --force.")


@main.command()
@study_argument
@click.option("--count", type=int, metavar="N", default=1, help="How many links to make.")
@click.option("--url", help="What the links begin with.  [default: url in study.toml, or this computer]")
@console.json_option
def invite(study: Path, count: int, url: str | None, as_json: bool) -> None:
    """Print new personal links, one for each participant.

    Save them: they cannot be shown again. For one link that anyone can use, set open_link = true in
    study.toml, and serve prints it.

    \b
    Example:
      study-run invite my-study --count 25 > links.txt
    """
    from studystats.survey import invitations

    links = invitations.invite(study, count, url=url)
    _restrict_stdout()
    if as_json:
        console.print_json({"links": links})
    else:
        console.print_result("\n".join(links))
    if url is None and links[0].startswith(f"{invitations.DEFAULT_URL}/"):
        console.print_notice(
            f"These links work on this computer only, on port {invitations.PORT}. "
            "For another address, set url in study.toml or give --url."
        )


def _restrict_stdout() -> None:
    """If standard output is redirected to a file, make that readable by its owner alone."""
    with contextlib.suppress(OSError):
        mode = os.fstat(sys.stdout.fileno()).st_mode
        if stat.S_ISREG(mode):
            os.fchmod(sys.stdout.fileno(), mode & stat.S_IRWXU)


@main.command()
@study_argument
@console.json_option
def status(study: Path, as_json: bool) -> None:
    """Show the flow of participants, and progress by condition.

    \b
    Example:
      study-run status my-study
    """
    from studystats.survey.status import describe_status, study_status

    result = study_status(study)
    if as_json:
        console.print_json(result)
    else:
        console.print_result(describe_status(result))


@main.command("panel")
@study_argument
@console.json_option
def list_panel(study: Path, as_json: bool) -> None:
    """Print each panel id with its progress, as CSV, for paying participants.

    \b
    Example:
      study-run panel my-study > payments.csv
    """
    from studystats.common.tables import to_csv

    members = studystats.list_panel_members(study)
    _restrict_stdout()
    if as_json:
        console.print_json({"members": members})
    else:
        rows = [(member.panel_id, member.state, member.failed_checks) for member in members]
        console.print_result("\n".join(to_csv(("panel_id", "state", "failed_checks"), rows).splitlines()))


@main.command("texts")
@study_argument
def write_texts(study: Path) -> None:
    """Write STUDY/texts.toml, in which to translate or reword the pages.

    \b
    Example:
      study-run texts my-study
    """
    console.print_result(f"Wrote {studystats.write_texts(study)}. Edit it, then see: study-run serve {study}")


@main.command()
@study_argument
@click.option("--out", type=console.PATH, metavar="FILE", help="The table.  [default: STUDY/responses.csv]")
@console.json_option
@console.force_option
def export(study: Path, out: Path | None, as_json: bool, force: bool) -> None:
    """Write the responses, their design and a codebook.

    \b
    Example:
      study-run export my-study
      study-stats my-study/responses.csv
    """
    result = studystats.export_study(study, out, force=force)
    if as_json:
        console.print_json(result)
    else:
        console.print_result(
            f"Wrote {result.responses}: {format_count(result.rows, 'row')} "
            f"from {format_count(result.participants, 'participant')}\n"
            f"Beside it: {result.spec.name} (the design) and {result.codebook.name}\n"
            f"Next: study-stats {result.responses} --html report.html"
        )


@main.command()
@study_argument
@click.option(
    "--out", type=console.PATH, metavar="DIRECTORY", help="A new directory.  [default: STUDY-backup-TIME]"
)
def backup(study: Path, out: Path | None) -> None:
    """Copy the study with its responses, even while it is served.

    To restore a backup, serve it: participants' links work as before.

    \b
    Example:
      study-run backup my-study --out backups/monday
    """
    console.print_result(f"Wrote {studystats.backup_study(study, out)}")


@main.command()
@study_argument
@click.option("--out", type=console.PATH, metavar="DIRECTORY", required=True, help="The copy to write.")
@click.option("--participants", type=int, metavar="N", default=24, help="How many to simulate.")
@click.option(
    "--reliance",
    type=float,
    metavar="P",
    default=0.4,
    help="Their mean weight of advice, or chance of giving up a diagnosis for the model's.",
)
@click.option(
    "--effect", multiple=True, metavar="LEVEL=X", help="Add X to the reliance under a condition. Repeatable."
)
@click.option(
    "--case-sd", type=float, metavar="X", default=0.1, help="Standard deviation of reliance between cases."
)
@click.option("--seed", type=int, metavar="N", default=0, help="Random seed.")
@console.force_option
def simulate(study: Path, out: Path, participants: int, effect: tuple[str, ...], **options: Any) -> None:
    """Fill a copy of the study with simulated participants.

    This lets you try the analysis first. The study itself is not touched, and no person can join the copy.

    \b
    Example:
      study-run simulate my-study --out rehearsal --effect example=0.15
      study-stats rehearsal --html report.html
    """
    effects = console.parse_numbers(effect, "--effect")
    studystats.simulate_study(study, out, participants=participants, effects=effects, **options)
    console.print_result(
        f"Wrote {out}: a copy of {study} with {participants:,} simulated participants\n"
        f"Next: study-stats {out} --html report.html"
    )
