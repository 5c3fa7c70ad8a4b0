"""Opening a table, an export or a study directory as responses."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from studystats.common.documents import MAX_DOCUMENT_BYTES
from studystats.common.files import StrPath, is_directory, is_file, read_text
from studystats.common.tables import Table, TableSource, is_path, read_table
from studystats.responses.ratings import read_imrmc_file
from studystats.responses.reader import Responses, parse_responses
from studystats.responses.specs.roles import PLAIN_ROLES
from studystats.responses.specs.spec import Spec, parse_spec, read_spec
from studystats.study.spec_format import DESIGN_SIGNATURE, PLAN_FILE, get_preregistration_path, read_plan

if TYPE_CHECKING:
    from studystats.study.preregistration import Preregistration


def load_responses(
    source: TableSource, spec: StrPath | Spec | None = None, *, encoding: str | None = None, **overrides: Any
) -> tuple[Responses, Spec]:
    """Read responses as `study-stats` does, and return them with the spec that applies to them.

    Args:
        source: A response table or DataFrame, a study's export or a study directory.
        spec: A spec or its file. For a study directory or an export, it is merged into the study's design
            and plan. For another table it defaults to the .toml file that is named like the table.
        encoding: The encoding of a text table; by default it is detected.
        **overrides: Fields of `Spec` that take precedence over the spec, as the command's options do.

    Raises:
        InputError: The spec or the responses are invalid, or the study has no answers yet.
    """
    plan = spec if spec is None or isinstance(spec, Spec) else read_spec(spec)
    record = None
    if not is_path(source):
        table, spec = read_table(source), (plan or Spec()).with_overrides(**overrides)
    elif is_directory(source):
        table, spec, record = _collect_study(source, plan)
        spec = _add_registered_plan(spec, record).with_overrides(**overrides)
    elif str(source).lower().endswith(".imrmc"):
        table, spec = (
            read_imrmc_file(source, encoding),
            _resolve_spec(source, plan).with_overrides(**overrides),
        )
    else:
        record = _read_adjacent_record(source)
        spec = _add_registered_plan(_resolve_spec(source, plan), record).with_overrides(**overrides)
        names = [*PLAIN_ROLES, *spec.columns.values(), spec.question, spec.answer]
        table = read_table(
            source,
            expect=names,
            encoding=encoding,
            sheet=spec.sheet,
            hidden_rows=spec.hidden_rows,
            header_rows=spec.header_rows,
        )
    responses = replace(parse_responses(table, spec), preregistration=record)
    return responses, responses.spec


def read_responses(path: TableSource, spec: Spec | None = None, *, encoding: str | None = None) -> Responses:
    """Read a response table or a study directory, as `study-stats` does.

    Args:
        path: The table, a DataFrame, or the study directory.
        spec: How to read the table. For a study directory or an export, it is merged into the study's design
            and plan. For another table it defaults to the .toml file that is named like the table.
        encoding: The encoding of a text table; by default it is detected.

    Raises:
        InputError: The responses are invalid, or the study has no answers yet.
    """
    return load_responses(path, spec, encoding=encoding)[0]


def _collect_study(study_directory: StrPath, plan: Spec | None) -> tuple[Table, Spec, Preregistration | None]:
    """Return the responses, the spec and the preregistration of `study_directory`.

    The spec is its design, merged with its own plan and then with `plan`.
    """
    from studystats.study.export import collect_responses

    collected = collect_responses(study_directory)
    cells, lines = tuple(zip(*collected.rows, strict=True)), range(2, len(collected.rows) + 2)
    spec, plan_path = parse_spec(collected.spec), Path(study_directory, PLAN_FILE)
    if document := read_plan(plan_path, collected.spec):
        spec = spec.merge_plan(parse_spec(document, str(plan_path)))
    table = Table(str(study_directory), tuple(collected.columns), cells, lines)
    return table, spec.merge_plan(plan or Spec()), collected.preregistration


def _read_adjacent_record(table_path: StrPath) -> Preregistration | None:
    """Return the preregistration that was exported with the table `table_path`, if there is one."""
    if not is_file(path := get_preregistration_path(Path(table_path))):
        return None
    from studystats.study.preregistration import read_preregistration

    return read_preregistration(path)


def _add_registered_plan(spec: Spec, record: Preregistration | None) -> Spec:
    """Return the plan in `record`, overridden by `spec`."""
    return parse_spec(record["plan"], "The preregistration").merge_plan(spec) if record else spec


def find_adjacent_spec(table_path: StrPath) -> Path | None:
    """Return the .toml file that is named like `table_path`, or None if there is none."""
    path = Path(str(table_path).removesuffix(".gz").removesuffix(".zip"))
    return path.with_suffix(".toml") if path.name and is_file(path.with_suffix(".toml")) else None


def _resolve_spec(table_path: StrPath, plan: Spec | None) -> Spec:
    """Return `plan`, or else the spec adjacent to `table_path`. An exported design is merged with `plan`."""
    path = find_adjacent_spec(table_path)
    if path and (plan is None or read_text(path, limit=MAX_DOCUMENT_BYTES).startswith(DESIGN_SIGNATURE)):
        return read_spec(path).merge_plan(plan or Spec())
    return plan or Spec()
