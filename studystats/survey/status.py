"""A study's progress: the flow of participants, and the answers by condition."""

import statistics
from collections import Counter
from dataclasses import dataclass

from studystats.common.errors import InputError, format_names
from studystats.common.files import StrPath
from studystats.study.database import Participant
from studystats.study.design.counterbalancing import describe_cell
from studystats.study.protocol import FINAL, INELIGIBLE, WASHOUT
from studystats.study.readings import iter_readings
from studystats.study.sections.factors import select_applicable
from studystats.study.session import StudySession, open_session


@dataclass(frozen=True)
class CellProgress:
    """The participants of one counterbalancing cell. The slots of `idle` ones are offered again."""

    name: str
    completed: int
    in_progress: int
    idle: int


@dataclass(frozen=True)
class StudyStatus:
    """The flow of participants. `consented` includes those who withdrew or were `screened_out`.

    `in_washout` counts those, in progress or idle, who are between a crossover's sessions. `dropouts` counts
    the other idle participants by the page at which they stopped. `case_seconds` are the quartiles of the
    time on a case, over all conditions.

    `answered` counts the cases that were answered, by factor and level. The study cannot be served while it
    has `missing_files`.
    """

    title: str
    simulated: bool
    previews_only: bool
    unused_invitations: int
    consented: int
    completed: int
    in_progress: int
    idle: int
    withdrawn: int
    cells: list[CellProgress]
    answered: dict[str, dict[str, int]]
    missing_files: list[str]
    screened_out: int
    in_washout: int
    dropouts: dict[str, int]
    case_seconds: list[float]


@dataclass(frozen=True)
class PanelMember:
    """What a panel needs for payment. `state` is completed, in_progress, idle or screened_out."""

    panel_id: str
    state: str
    failed_checks: int


def study_status(folder: StrPath) -> StudyStatus:
    """Count a study's participants and answers, even while it is served.

    Args:
        folder: The study directory.
    """
    with open_session(folder) as session:
        return compute_status(session)


def list_panel_members(directory: StrPath) -> list[PanelMember]:
    """Return the panel ids in the study `directory`, sorted to hide the order of enrolment."""
    with open_session(directory) as session:
        if not (panel_ids := session.database.get_panel_ids()) and not session.settings.panel:
            raise InputError(f"{directory} recruits from no panel. Add a [panel] section to its study.toml.")
        members = [
            PanelMember(
                panel_ids[participant.id],
                _get_state(session, participant),
                session.protocol.count_failures(
                    "attention", next(iter_readings(session, participant)).traits
                ),
            )
            for participant in session.database.list_participants()
            if participant.id in panel_ids
        ]
    return sorted(members, key=lambda member: member.panel_id)


def _get_state(session: StudySession, participant: Participant) -> str:
    if participant.next_page == INELIGIBLE:
        return "screened_out"
    is_idle = participant.assignment.is_expired(session.clock(), 60 * session.settings.idle_minutes)
    return "completed" if participant.assignment.finished else "idle" if is_idle else "in_progress"


def compute_status(session: StudySession) -> StudyStatus:
    """Return the status of the open `session`."""
    settings, database = session.settings, session.database
    participants, withdrawn = database.list_participants(), database.get_metadata("withdrawn")
    states = [{"completed": 0, "in_progress": 0, "idle": 0} for _ in session.cells]
    stops, readings = Counter[tuple[int, str]](), []
    for participant in participants:
        if (state := _get_state(session, participant)) != "screened_out":
            states[participant.assignment.cell][state] += 1
            readings += [each for each in iter_readings(session, participant) if not each.trial.is_practice]
        if state == "idle" and participant.next_page != WASHOUT:
            stops[session.locate_participant(participant)[1], participant.next_page] += 1
    dropouts = Counter[str]()
    for (_, page_id), count in sorted(stops.items()):
        dropouts[page_id] += count
    answered = [select_applicable(reading.trial.levels) for reading in readings if FINAL in reading.pages]
    seconds = [reading.seconds for reading in readings if reading.seconds is not None]
    return StudyStatus(
        title=settings.title,
        simulated=session.simulated,
        previews_only=not (session.study.may_be_shared or session.simulated),
        unused_invitations=database.count_invitations(),
        consented=len(participants) + withdrawn,
        **{state: sum(counts[state] for counts in states) for state in states[0]},
        withdrawn=withdrawn,
        cells=[
            CellProgress(describe_cell(settings, cell), **state)
            for cell, state in zip(session.cells, states, strict=True)
        ],
        answered={
            factor: {level: sum(each.get(factor) == level for each in answered) for level in levels}
            for factor, levels in settings.conditions.items()
            if factor in (settings.varied or ["explanation"])
        },
        missing_files=sorted({name for case in session.study.cases.values() for name in case.missing_files}),
        screened_out=sum(participant.next_page == INELIGIBLE for participant in participants),
        in_washout=sum(participant.next_page == WASHOUT for participant in participants),
        dropouts=dict(dropouts),
        case_seconds=[round(each, 1) for each in statistics.quantiles(seconds, method="inclusive")]
        if seconds
        else [],
    )


def count_flow(status: StudyStatus) -> dict[str, int]:
    """Return the flow of participants in `status` by label. The indented labels partition "Consented"."""
    return {
        "Invitations not used": status.unused_invitations,
        "Consented": status.consented,
        "  completed": status.completed,
        "  in progress": status.in_progress,
        "  idle": status.idle,
        **({"  screened out": status.screened_out} if status.screened_out else {}),
        "  withdrew": status.withdrawn,
        **({"Between sessions": status.in_washout} if status.in_washout else {}),
    }


def describe_status(status: StudyStatus) -> str:
    """Return `status` as text for a terminal."""
    lines = [status.title]
    if status.simulated:
        lines.append("Simulated participants: no person gave these answers.")
    if status.previews_only:
        lines.append("Previews only, until study.toml says that sharing these patients' data is approved.")
    if status.missing_files:
        lines.append(
            f"It cannot be served until these files are restored: {format_names(status.missing_files)}"
        )
    width = max(len("Cell"), *(len(cell.name) for cell in status.cells))
    lines += [
        "",
        *(f"{label:<20} {count:>5}" for label, count in count_flow(status).items()),
        "",
        f"{'Cell':<{width}}  Completed  In progress  Idle",
        *(
            f"{cell.name:<{width}}  {cell.completed:>9}  {cell.in_progress:>11}  {cell.idle:>4}"
            for cell in status.cells
        ),
        "",
    ]
    for factor, counts in status.answered.items():
        listing = ", ".join(f"{level} {count}" for level, count in counts.items())
        lines.append(f"Cases answered, by {factor.replace('_', ' ')}: {listing}")
    return "\n".join(lines)
