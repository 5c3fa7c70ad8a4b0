"""A study's responses as the table, spec and codebook that study-stats reads."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from studystats.common.documents import to_json
from studystats.common.errors import InputError
from studystats.common.files import StrPath, check_output, is_file, write_file
from studystats.common.html.display import DisplayableResult, Frame, build_frame
from studystats.common.normalization import normalize_name
from studystats.common.tables import write_table
from studystats.study.database import open_database
from studystats.study.design.counterbalancing import Trial, describe_cell
from studystats.study.forms.fields import Column, Field
from studystats.study.preregistration import Preregistration, read_study_preregistration
from studystats.study.protocol import (
    ADVICE_OPENED,
    BLOCK,
    CONSENT,
    FINAL,
    FIRST,
    INELIGIBLE,
    INSTRUCTIONS,
    QUESTIONS,
    SCREENING,
    TIMED_OUT,
)
from studystats.study.readings import iter_readings
from studystats.study.sections.factors import UNLIMITED, get_timing, select_applicable
from studystats.study.sections.levels import AFTER_ANSWER, ON_REQUEST
from studystats.study.session import StudySession, open_session
from studystats.study.spec_format import (
    ATTENTION_COLUMN,
    DESIGN_SIGNATURE,
    LIST_SEPARATOR,
    PLAN_FILE,
    PRACTICE_COLUMN,
    SCREENED_COLUMN,
    SPEC_FORMAT,
    format_design,
    get_preregistration_path,
    is_comment,
    read_plan_text,
    refresh_note,
)
from studystats.study.storage.outputs import CODEBOOK_COLUMNS, get_companion_paths, purge_export

_FACTOR_DESCRIPTIONS = {
    "explanation": "The explanation shown with the advice",
    "advice": "Whether the advice was a category alone, or had the risk in percent",
    "accuracy": "Whether the participant was told the model's accuracy",
    "first_diagnosis": "Whether a diagnosis was asked for before the advice",
    "assistance": "Whether the case had advice. If not, the factors that concern the advice are empty",
    "timing": "Whether the advice came after a first page, with the case, or on request",
    "model_confidence": "Whether the model's confidence was shown with the advice",
    "time_limit": "The time allowed for the case",
}
# The columns, or their prefixes, that are filled for a participant who was screened out.
_SCREENING_COLUMNS = (
    *("participant", SCREENING, SCREENED_COLUMN, "finished", "consent_version", "consented_at", "simulated"),
)
# The order of a case's columns: these, then the others without a prefix, then those with one.
_LEADING_COLUMNS = ("initial", "advice", "final", "truth", "agreed")


@dataclass(frozen=True, repr=False)
class CollectedResponses(DisplayableResult):
    """A study's responses.

    Attributes:
        codebook: The columns.
        rows: One for each participant and case, as text, with "" for what was not answered.
        spec: The study's design, as the parsed TOML of a spec.
        preregistration: The study's preregistration, if it has one.
    """

    codebook: list[Column]
    rows: list[list[str]]
    spec: dict[str, Any]
    preregistration: Preregistration | None = None

    @property
    def columns(self) -> list[str]:
        return [column.name for column in self.codebook]

    def to_frame(self) -> Frame:
        """Return `rows` as text, with NaN for what was not answered. `analyse` reads the result."""
        return build_frame([[cell or None for cell in row] for row in self.rows], columns=self.columns)

    def _format_headline(self) -> str:
        return f"{len(self.rows):,} rows of {len(self.codebook):,} columns"


@dataclass(frozen=True)
class ExportResult:
    """The three files of an export, and its numbers of `participants` and `rows`."""

    responses: Path
    spec: Path
    codebook: Path
    participants: int
    rows: int


type _Columns = dict[Column, Callable[..., object]]


def collect_responses(folder: StrPath) -> CollectedResponses:
    """Return every case on which a participant gave a judgement, even if they stopped early.

    Args:
        folder: The study directory.

    Raises:
        InputError: The study is invalid, or has no answers.
    """
    with open_session(folder) as session:
        spec, settings = build_spec(session), session.settings
        fixed = [factor for factor in settings.conditions if factor not in settings.varied]
        columns = (
            _build_columns(session) | _build_design_columns(spec) | _build_factor_columns(session, fixed)
        )
        rows = list(_iter_rows(session, columns))
    if not rows:
        raise InputError(f"{folder} has no answers yet. To try the analysis, see: study-run simulate --help")
    return CollectedResponses(list(columns), rows, spec, read_study_preregistration(session.study))


def export_study(folder: StrPath, out: StrPath | None = None, *, force: bool = False) -> ExportResult:
    """Write a study's responses, with their spec and codebook beside them.

    Args:
        folder: The study directory.
        out: The CSV file to write; by default responses.csv in `folder`.
        force: Whether to replace an earlier export. A spec that has been edited is never replaced.
    """
    table_path = Path(folder) / "responses.csv" if out is None else Path(out)
    if table_path.suffix.lower() != ".csv":
        raise InputError(f"The export is a CSV file. Give --out a name that ends in .csv, not {table_path}.")
    spec_path, codebook_path = get_companion_paths(table_path)
    check_output(table_path, force=force, signature=b"participant,case,order,")
    check_output(spec_path, force=force, signature=DESIGN_SIGNATURE.encode())
    check_output(codebook_path, force=force, signature=b"column,meaning,values")
    record_path = get_preregistration_path(table_path)
    check_output(record_path, force=force, signature=b'"record_hash"')
    try:
        responses = collect_responses(folder)
        spec_text = edited_text = read_plan_text(spec_path, responses.spec)
        if not spec_text:
            plan_text = read_plan_text(Path(folder, PLAN_FILE), responses.spec) or ""
            spec_text = plan_text if plan_text.startswith(DESIGN_SIGNATURE) else format_design(responses.spec)
        if (spec_text := refresh_note(spec_text, responses.spec)) != edited_text:
            write_file(spec_path, spec_text, private=True)
        if responses.preregistration:
            write_file(record_path, to_json(responses.preregistration), private=True)
        else:
            record_path.unlink(missing_ok=True)
        codebook = [(column.name, column.description, column.values) for column in responses.codebook]
        write_table(codebook_path, CODEBOOK_COLUMNS, codebook, private=True)
        write_table(table_path, responses.columns, responses.rows, private=True)
    except OSError as error:
        raise InputError(
            f"Cannot write {table_path}: {error.strerror or error}. Give --out a file on a writable disk."
        ) from error
    finally:
        # Someone may have withdrawn meanwhile; and after a failure, the earlier export is still there.
        if is_file(table_path):
            with open_database(Path(folder), create=False) as database:
                purge_export(table_path, database.select_withdrawn)
    participant_count = len({row[0] for row in responses.rows})
    return ExportResult(table_path, spec_path, codebook_path, participant_count, len(responses.rows))


def _format_cell(value: object) -> str:
    return "" if value is None else "yes" if value is True else "no" if value is False else str(value)


def _iter_rows(session: StudySession, columns: _Columns) -> Iterator[list[str]]:
    """Yield the cells of each answered trial, and one row without a case for each ineligible participant."""
    for participant in session.database.list_participants():
        readings = iter_readings(session, participant)
        if participant.next_page == INELIGIBLE:
            reading = next(readings)
            yield [
                _format_cell(get_cell(reading)) if column.name.partition(":")[0] in _SCREENING_COLUMNS else ""
                for column, get_cell in columns.items()
            ]
        for reading in readings:
            if reading.has_response:
                yield [_format_cell(get_cell(reading)) for get_cell in columns.values()]


def _build_field_columns(fields: Iterable[Field], kind: str | None = None) -> _Columns:
    """Return the columns of `fields`, which are on the page of `kind`, or else are asked once."""
    return {
        column: lambda row, get_cell=get_cell: get_cell(row.get_answer(kind) if kind else row.traits)
        for field in fields
        for column, get_cell in field.get_columns().items()
    }


def _build_case_columns(session: StudySession) -> _Columns:
    """Return the columns of the task and of its fields, under every combination of conditions."""
    protocol, case = session.protocol, next(iter(session.study.cases.values()))
    columns: _Columns = {}
    for levels in session.settings.combine_levels(session.settings.conditions):
        columns |= {
            column: lambda row, get_cell=get_cell, is_truth=column.name == "truth": (
                get_cell(row.case, row.trial.levels, row.get_answer(FINAL))
                if row.has_advice or is_truth
                else None
            )
            for column, get_cell in protocol.task.get_columns(case, levels).items()
        }
        for kind, fields in protocol.get_case_fields(Trial(case.name, levels)).items():
            if kind == FINAL or get_timing(levels) == AFTER_ANSWER:
                columns |= _build_field_columns(fields, kind)
    names = {column.name for column in columns}
    for column in [column for column in columns if column.name.startswith("final:")]:
        # study-stats compares the change of a pair, and the value of a measure.
        name = column.name.removeprefix("final:")
        get_cell = columns[column] if f"initial:{name}" in names else columns.pop(column)
        columns[replace(column, name=f"measure:final {name}")] = get_cell
    ranks = {name: index - len(_LEADING_COLUMNS) for index, name in enumerate(_LEADING_COLUMNS)}
    return dict(sorted(columns.items(), key=lambda item: ranks.get(item[0].name, ":" in item[0].name)))


def _build_question_columns(session: StudySession) -> _Columns:
    columns: _Columns = {}
    for name, question in session.protocol.questions.items():
        if question.when != "answer":
            columns |= _build_field_columns(
                [question.build_field(name)], BLOCK if question.is_repeated else None
            )
    return columns


def _build_factor_columns(session: StudySession, factors: Iterable[str]) -> _Columns:
    levels = session.settings.conditions
    return {
        Column(f"condition:{factor}", _FACTOR_DESCRIPTIONS[factor], "; ".join(levels[factor])): (
            lambda row, factor=factor: (
                select_applicable(row.trial.levels).get(factor)
                if len(levels[factor]) > 1
                else levels[factor][0]
            )
        )
        for factor in factors
    }


def _build_flag_columns(session: StudySession) -> _Columns:
    """Return the columns of the designs that the study uses."""
    settings, protocol = session.settings, session.protocol
    prefixes = {question.prefix for question in settings.questions}
    columns: _Columns = {}
    if settings.is_crossover:
        columns[Column("session", "The reading session", "1; 2")] = lambda row: row.trial.session
    if any(question.when == "block" for question in settings.questions):
        description = "The block's position. Answers about a block are repeated on each of its rows"
        columns[Column("block", description)] = lambda row: row.block
    if settings.practice_cases:
        description = "Whether this was a practice case, which study-stats excludes"
        columns[Column(PRACTICE_COLUMN, description, "yes; no")] = lambda row: row.trial.is_practice
    if "attention" in prefixes:
        description = "Whether the participant failed any attention check; study-stats then excludes them"
        columns[Column(ATTENTION_COLUMN, description, "yes; no")] = lambda row: (
            protocol.count_failures("attention", row.traits) > 0
        )
        columns[Column("failed_checks", "The number of attention checks that the participant failed")] = (
            lambda row: protocol.count_failures("attention", row.traits)
        )
    if SCREENING in prefixes:
        description = "Whether screening ended the study for this participant, whom study-stats excludes"
        columns[Column(SCREENED_COLUMN, description, "yes; no")] = lambda row: (
            row.participant.next_page == INELIGIBLE
        )
    if set(settings.conditions.get("time_limit", ())) - {UNLIMITED}:
        description = "Whether the time limit passed before the final answer, which is then empty"
        columns[Column(f"measure:{TIMED_OUT}", description, "yes; no")] = lambda row: (
            None if row.seconds is None else row.has_flag(TIMED_OUT)
        )
    if ON_REQUEST in settings.conditions.get("timing", ()):
        description = "Whether advice on request was opened; if not, the advice is empty"
        columns[Column(f"measure:{ADVICE_OPENED}", description, "yes; no")] = lambda row: (
            row.has_flag(ADVICE_OPENED) if get_timing(row.trial.levels) == ON_REQUEST else None
        )
        columns[Column("seconds_to_open", "Time from showing the case to the request for advice")] = (
            lambda row: row.get_seconds(FIRST) if row.has_flag(ADVICE_OPENED) else None
        )
    return columns


def _build_columns(session: StudySession) -> _Columns:
    """Return the export's columns in order, each with the function that takes its cell from a `Reading`."""
    settings, database = session.settings, session.database
    case_count = settings.cases_per_participant
    cell_names = "; ".join(
        f"{number} = {describe_cell(settings, cell)}" for number, cell in enumerate(session.cells, 1)
    )
    versions = dict.fromkeys(participant.consent_version for participant in database.list_participants())
    consent_texts = "\n\n".join(f"{version} = {database.get_consent_text(version)}" for version in versions)
    interval = "sending each to receiving" if session.protocol.task.legacy else "first showing each to saving"
    timings = {
        "seconds_first": ("Time on the page before the advice", FIRST),
        "seconds_final": ("Time on the page with the advice", FINAL),
        "seconds_consent": ("Time on the consent page", CONSENT),
        "seconds_instructions": ("Time on the instructions", INSTRUCTIONS),
        "seconds_questions": ("Time on the closing questions", QUESTIONS),
    }
    return {
        Column("participant", "A random code, not linked to an invitation"): lambda row: row.participant.id,
        Column("case", "The case's name in the table of cases"): lambda row: row.case.name,
        Column("order", "The case's position for this participant", f"1 to {case_count}"): (
            lambda row: None if row.trial.is_practice else (row.order - 1) % case_count + 1
        ),
        **_build_factor_columns(session, settings.varied),
        **_build_case_columns(session),
        Column("advice_correct", "Whether the model's prediction was the truth", "yes; no"): (
            lambda row: row.case.correct
        ),
        **_build_flag_columns(session),
        **_build_question_columns(session),
        Column("seconds", f"Time on both pages of the case, from {interval} its answer"): lambda row: (
            row.seconds
        ),
        **{
            Column(name, description): lambda row, kind=kind: row.get_seconds(kind)
            for name, (description, kind) in timings.items()
        },
        Column("finished", "Whether the participant reached the end", "yes; no"): (
            lambda row: bool(row.participant.assignment.finished)
        ),
        Column("cell", "Counterbalancing cell", cell_names): lambda row: row.participant.assignment.cell + 1,
        Column("consent_version", "The version of the consent text that was accepted", consent_texts): (
            lambda row: row.participant.consent_version
        ),
        Column("consented_at", "When it was accepted", "ISO 8601, UTC"): (
            lambda row: datetime.fromtimestamp(row.participant.consented_at, UTC).isoformat(
                timespec="seconds"
            )
        ),
    }


def _build_design_columns(spec: Mapping[str, Any]) -> _Columns:
    """Return the constant columns with which the table can be analysed without its `spec`."""
    threshold, accuracy = spec["scale"].get("threshold"), spec["analysis"].get("advice_accuracy")
    reversed_items = LIST_SEPARATOR.join(spec.get("trust", {}).get("reverse", ())) or None
    constants = {
        Column("threshold", "The lowest estimate that counts as high", "0 to 100"): threshold,
        Column("advice_accuracy", "How often the model is right outside the study", "0 to 1"): accuracy,
        Column("reverse_scored", "The trust items to reverse before averaging"): reversed_items,
        Column("simulated", "Whether the participants were simulated", "yes; no"): spec["simulated"],
    }
    return {column: lambda _, value=value: value for column, value in constants.items() if value is not None}


def build_spec(session: StudySession) -> dict[str, Any]:
    """Return the design of the study of `session`, as the parsed TOML of a spec."""
    settings = session.settings
    questions = [question for question in session.protocol.questions.values() if question.prefix == "about"]
    traits = {normalize_name(question.name.removeprefix("about:")) for question in questions}
    ambiguous_names = traits & set(map(normalize_name, settings.conditions))

    def get_level_key(column: str) -> str:
        name = column.partition(":")[2]
        return column if normalize_name(name) in ambiguous_names else name

    levels = {
        get_level_key(f"condition:{factor}"): list(settings.conditions[factor]) for factor in settings.varied
    }
    # Otherwise the choices "1", "2" and "3 or more" would be read as numbers, and the last as an error.
    levels |= {
        get_level_key(question.name): list(question.choices)
        for question in questions
        if question.type == "choice" and not is_comment(question.name.removeprefix("about:"))
    }
    accuracy = settings.model.advice_accuracy
    spec = {
        "format": SPEC_FORMAT,
        "title": f"Simulated participants: {settings.title}" if session.simulated else settings.title,
        "simulated": session.simulated,
        "scale": session.protocol.task.get_scale(),
        "analysis": {"levels": levels} | ({} if accuracy is None else {"advice_accuracy": accuracy}),
    }
    if settings.model.researcher_note:
        spec["researcher_note"] = settings.model.researcher_note
    if settings.positive:
        spec["readers"] = {"positive": settings.positive}
    if trust := [question for question in settings.questions if question.name.startswith("trust:")]:
        statements = {question.name.removeprefix("trust:"): question.text for question in trust}
        reverse = [name for name, question in zip(statements, trust, strict=True) if question.reverse]
        spec["trust"] = {"range": list(trust[0].range), "statements": statements, "reverse": reverse}
    return spec
