"""A spec template for a response table, with the layout and roles that its headers suggest."""

import functools
import json
from collections.abc import Sequence

import jinja2

from studystats.common.normalization import normalize_name
from studystats.common.tables import HiddenRows, Table, TableSource, read_table
from studystats.responses.layouts import MAX_QUESTIONS, deduplicate_headers
from studystats.responses.specs.roles import ALL_ROLES, PLAIN_ROLES, find_role
from studystats.study.spec_format import SPEC_FORMAT

_ROLE_ALIASES = {
    "participant": ("responseid", "recordid", "id", "subject", "reader", "rater", "pid"),
    "case": ("idcase", "item", "image", "slide", "stimulus", "vignette", "redcaprepeatinstance"),
    "question": ("question", "variable", "measure"),
    "answer": ("answer", "response", "value"),
}
_FORM_EXPORT_HEADERS = {"timestamp", "responseid", "recordid", "submitdate", "datesubmitted"}
_MAX_LABELS_SHOWN = 7


def starting_spec(
    path: TableSource,
    *,
    encoding: str | None = None,
    sheet: str | None = None,
    hidden_rows: HiddenRows | None = None,
) -> str:
    """Return the TOML text of a spec for the user to complete, with the table's columns listed at its end.

    Args:
        path: The response table, or a DataFrame.
        encoding: The encoding of a text table; by default it is detected.
        sheet: The sheet of a workbook; by default the first visible one.
        hidden_rows: Whether to "include" or "exclude" the rows that the sheet hides.
    """
    read = functools.partial(read_table, path, encoding=encoding, sheet=sheet, hidden_rows=hidden_rows)
    table, header_rows, two_row_table = read(expect=PLAIN_ROLES), 1, read(header_rows=2)
    # LimeSurvey adds a row of questions, each of which spans the columns of its items.
    joined_count = sum(" / " in name for name in two_row_table.columns)
    if not table.descriptions and len(two_row_table) == len(table) and joined_count > len(table.columns) / 2:
        table, header_rows = two_row_table, 2
    return _render_spec(table, header_rows, sheet, hidden_rows)


def _render_spec(table: Table, header_rows: int, sheet: str | None, hidden_rows: HiddenRows | None) -> str:
    headers = deduplicate_headers(table.columns)
    columns = dict(zip(headers, table.cells, strict=True))
    header_by_key = {normalize_name(header): header for header in headers}
    roles = {role: header for header in headers if (role := find_role(header))}
    for role, aliases in _ROLE_ALIASES.items():
        if header := next((header_by_key[key] for key in aliases if key in header_by_key), None):
            roles.setdefault(role, header)
    question, answer = roles.pop("question", None), roles.pop("answer", None)
    participant_ids = columns[roles["participant"]] if "participant" in roles else []
    has_one_row_per_participant = len(set(participant_ids)) == len(participant_ids) and (
        participant_ids or header_rows > 1 or _FORM_EXPORT_HEADERS & header_by_key.keys()
    )
    layout = "wide" if has_one_row_per_participant and "case" not in roles else "long"
    answers_by_question: dict[str, list[str]] = {}
    if question and answer:
        layout = "questions"
        for name, cell in zip(columns[question], columns[answer], strict=True):
            answers_by_question.setdefault(name, []).append(cell)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("studystats.responses"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    return environment.get_template("spec.toml").render(
        version=SPEC_FORMAT,
        layout=layout,
        sheet=sheet,
        hidden_rows=hidden_rows,
        header_rows=header_rows,
        question=question,
        answer=answer,
        all_roles=ALL_ROLES,
        roles=roles,
        has_finished_column=table.descriptions and "finished" in header_by_key,
        columns=columns,
        question_texts=table.descriptions,
        answers_by_question=list(answers_by_question.items())[:MAX_QUESTIONS],
        quote_string=_quote_string,
        summarize_cells=_summarize_cells,
    )


def _quote_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", " ")


def _summarize_cells(cells: Sequence[str]) -> str:
    """List the labels of `cells` if they are few and repeated. Others are counted, as they may be names."""
    labels = sorted(set(cells) - {""})
    if len(labels) <= _MAX_LABELS_SHOWN and 2 * len(labels) <= sum(map(bool, cells)):
        return ", ".join(_quote_string(label[:40]) for label in labels) or "nothing"
    return f"{len(labels):,} different values"
