"""Reshaping long, wide and one-row-per-question tables to one row per participant and case."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from studystats.common.errors import InputError, format_names, suggest_name
from studystats.common.normalization import normalize_name
from studystats.common.tables import Table, blank_unopened_checkboxes
from studystats.responses.cells import Cells, CellsByRole, combine_codes, reject_duplicate_keys
from studystats.responses.exclusions import (
    Exclusion,
    count_exclusion,
    drop_matching_rows,
    format_rule,
    match_rule,
)
from studystats.responses.specs.roles import find_role, is_participant_role, is_reading_role
from studystats.responses.specs.spec import Spec, TrialColumns

MAX_QUESTIONS = 500
MAX_TRIALS = 5_000_000


def reshape_table(table: Table, spec: Spec, dropped: dict[str, Exclusion]) -> tuple[CellsByRole, list[str]]:
    """Assign the columns of `table` to roles.

    Args:
        table: The response table.
        spec: Its layout and column mapping.
        dropped: Receives what each entry of `spec.exclude_where` excludes.

    Returns:
        The cells of each role, and the names of the columns or questions that have no role.
    """
    columns = _ColumnResolver(table)
    # A rule names a column, or else a role.
    rule_columns = {
        name: name if columns.find_header(name) else spec.columns.get(find_role(name) or "", name)
        for name in spec.exclude_where
    }
    if rule_columns and spec.layout != "long":
        rule_columns = _drop_source_rows(columns, rule_columns, spec, dropped)
    if spec.layout == "questions":
        _pivot_questions(columns, spec)
    if spec.layout == "wide":
        roles = _stack_trials(columns, spec)
    else:
        (roles,) = columns.select_trials([TrialColumns(columns.map_roles(spec), spec.values)])
    rule_cells = {name: columns.get_cells(column) for name, column in rule_columns.items()}
    roles = drop_matching_rows(table.source, roles, rule_cells, spec, dropped)
    if "case" in roles:
        _add_case_values(roles, spec.cases)
    return roles, [name for name in columns.headers if name not in columns.used_headers]


def deduplicate_headers(headers: Iterable[str]) -> list[str]:
    """Append " #2", " #3"... to repeated `headers`, since a form repeats its questions for each case."""
    counts: Counter[str] = Counter()
    names = []
    for header in headers:
        key = normalize_name(header)
        counts[key] += 1
        names.append(header if counts[key] == 1 else f"{header} #{counts[key]}")
    return names


class _ColumnResolver:
    """Resolves the column names of a spec, and records which columns were used.

    `rows` holds the indices of the selected rows. `raw_columns` are indices into the table, and
    `pivoted_columns` have only the selected ones.
    """

    def __init__(self, table: Table) -> None:
        self.source = table.source
        self.table = table
        self.raw_columns = {header: index for index, header in enumerate(deduplicate_headers(table.columns))}
        self.pivoted_columns: dict[str, Cells] = {}
        self.all_lines = np.asarray(table.lines, np.intp)
        self.rows = np.arange(len(table))
        self.used_headers: set[str] = set()

    @property
    def headers(self) -> list[str]:
        return [*self.raw_columns, *self.pivoted_columns]

    @property
    def lines(self) -> NDArray[np.intp]:
        return self.all_lines[self.rows]

    def find_header(self, name: str) -> str | None:
        """Return the header that `name` matches, with or without "#1", in full or else in its last part."""
        key, headers = normalize_name(re.sub(r"\s*#1$", "", name)), self.headers
        matches = [header for header in headers if normalize_name(header) == key] or [
            header for header in headers if normalize_name(header.rpartition(" / ")[2]) == key
        ]
        is_repeated = not name.endswith("#1") and f"{key}#2" in map(normalize_name, headers)
        if len(matches) > 1 or is_repeated:
            choices = [f"{name} #1", f"{name} #2"] if is_repeated else matches
            raise InputError(f"{self.source} has several columns named '{name}'. Name one of these:", choices)
        return matches[0] if matches else None

    def require_columns(self, names: Iterable[str]) -> None:
        if missing_names := [name for name in dict.fromkeys(names) if self.find_header(name) is None]:
            raise InputError(
                f"{self.source} lacks a column that was named. It has: {format_names(self.headers)}",
                (f"no column '{name}'.{suggest_name(name, self.headers)}" for name in missing_names),
            )

    def get_cells(self, name: str) -> Cells:
        self.require_columns([name])
        header = str(self.find_header(name))
        self.used_headers.add(header)
        if header in self.pivoted_columns:
            return self.pivoted_columns[header]
        texts = blank_unopened_checkboxes(self.table, self.raw_columns[header])
        cells = Cells.from_texts(texts, self.all_lines, header)
        has_all_rows = len(self.rows) == len(self.all_lines) and not self.pivoted_columns
        return cells if has_all_rows else cells.select_rows(self.rows)

    def select_trials(self, trials: list[TrialColumns]) -> list[CellsByRole]:
        """Return the cells of each of `trials`, or raise `InputError` listing all missing columns."""
        self.require_columns(name for trial in trials for name in trial.columns.values())
        return [
            {role: Cells.from_constant(text, self.lines) for role, text in trial.values.items()}
            | {role: self.get_cells(name) for role, name in trial.columns.items()}
            for trial in trials
        ]

    def map_roles(self, spec: Spec) -> dict[str, str]:
        """Return `spec.columns`, plus each header that is named like a role that `spec` does not assign."""
        case_roles = (role for values in spec.cases.values() for role in values)
        assigned_roles = set(map(normalize_name, [*spec.columns, *spec.values, *case_roles]))
        assigned_headers = set(map(normalize_name, spec.columns.values()))
        header_by_role: dict[str, str] = {}
        for header in self.headers:
            role = find_role(re.sub(r" #\d+$", "", header))
            if (
                role
                and normalize_name(role) not in assigned_roles
                and normalize_name(header) not in assigned_headers
            ):
                if role in header_by_role:
                    raise InputError(
                        f"{self.source} has two columns for the role {role}: '{header_by_role[role]}' and "
                        f"'{header}'. Choose one with --column {role}=NAME."
                    )
                header_by_role[role] = header
        return header_by_role | dict(spec.columns)


def _drop_source_rows(
    columns: _ColumnResolver, rule_columns: dict[str, str], spec: Spec, dropped: dict[str, Exclusion]
) -> dict[str, str]:
    """Apply the rules in `rule_columns` that precede reshaping, and return the others.

    In the layout "questions", a rule on a question or a trait applies only after the pivot.
    """
    trait_columns = (name for role, name in columns.map_roles(spec).items() if is_participant_role(role))
    deferred_headers = {None, *map(columns.find_header, trait_columns)} if spec.layout == "questions" else ()
    id_column = columns.map_roles(spec).get("participant", "participant")
    ids = (
        columns.get_cells(id_column)
        if columns.find_header(id_column)
        else Cells.from_row_numbers(columns.lines)
    )
    deferred_rules, is_excluded = {}, np.zeros(len(columns.rows), bool)
    for name, column in rule_columns.items():
        if columns.find_header(column) in deferred_headers:
            deferred_rules[name] = column
        else:
            is_match = match_rule(columns.source, name, columns.get_cells(column), spec.exclude_where[name])
            dropped[format_rule(name, spec)] = count_exclusion(ids, ~is_excluded, is_match)
            is_excluded |= is_match
    columns.rows = columns.rows[~is_excluded]
    return deferred_rules


def _stack_trials(columns: _ColumnResolver, spec: Spec) -> CellsByRole:
    """Convert a wide table to a long one, by concatenating the columns of each trial."""
    common_columns = columns.map_roles(spec)
    trials = (
        spec.trials or [TrialColumns({}, {"case": case}) for case in spec.cases] or [TrialColumns({}, {})]
    )
    if len(trials) * len(columns.rows) > MAX_TRIALS:
        raise InputError(f"{columns.source} holds more trials than the limit of {MAX_TRIALS:,}.")
    layouts = []
    for trial in trials:
        inherited = {role: name for role, name in common_columns.items() if role not in trial.values}
        case = trial.values.get("case", "{case}")
        names = {role: name.replace("{case}", case) for role, name in {**inherited, **trial.columns}.items()}
        layouts.append(TrialColumns(names, {**spec.values, **trial.values}))
    row_ids, empty = Cells.from_row_numbers(columns.lines), Cells.from_constant("", columns.lines)
    blocks = [{"participant": row_ids} | block for block in columns.select_trials(layouts)]
    roles = dict.fromkeys(role for block in blocks for role in block)
    return {role: Cells.from_parts([block.get(role, empty) for block in blocks]) for role in roles}


def _pivot_questions(columns: _ColumnResolver, spec: Spec) -> None:
    """Give each question a column in `columns`, and select one row per participant and case."""
    question, answer = columns.get_cells(spec.question).merge_spellings(), columns.get_cells(spec.answer)
    if len(question.labels) > MAX_QUESTIONS:
        raise InputError(f"{columns.source} has more distinct questions than the limit of {MAX_QUESTIONS}.")
    if (orphan_rows := np.flatnonzero(answer.is_filled & ~question.is_filled)).size:
        locations = map(question.format_location, orphan_rows)
        raise InputError(f"{columns.source} has answers to no question:", locations)
    for name in question.labels[1:]:
        columns.raw_columns.pop(name, None)
    mapping = columns.map_roles(spec)
    participant = columns.get_cells(mapping.get("participant", "participant"))
    case = columns.get_cells(mapping["case"]) if "case" in mapping else Cells.from_constant("", columns.lines)
    trial_keys = combine_codes(participant.codes, case.codes)
    answer_keys = combine_codes(trial_keys, question.codes)[question.is_filled]
    # Without repeated readings, a trial's condition may be stated on only one of its rows.
    if np.bincount(answer_keys).max(initial=0) > 1:
        for role, name in mapping.items():
            if is_reading_role(role) and columns.find_header(name):
                trial_keys = combine_codes(trial_keys, columns.get_cells(name).merge_spellings().codes)
    _, first_rows, trial_indices = np.unique(trial_keys, return_index=True, return_inverse=True)
    reject_duplicate_keys(
        columns.source,
        "participant, case and question" + " (no column has the role case)" * ("case" not in mapping),
        (trial_indices * len(question.labels) + question.codes)[question.is_filled],
        [cells.select_rows(question.is_filled) for cells in (participant, case, question)],
    )
    for name in {header for name in mapping.values() if (header := columns.find_header(name))}:
        if normalize_name(name) in (normalize_name(spec.question), normalize_name(spec.answer)):
            raise InputError(f"In this layout a role takes the name of a question, not the column '{name}'.")
        columns.pivoted_columns[name] = columns.get_cells(name).reduce_groups(
            trial_indices, columns.source, "participant and case"
        )
        del columns.raw_columns[name]
    for code, name in enumerate(question.labels[1:], 1):
        rows = np.flatnonzero(question.codes == code)
        answers = answer.select_rows(rows)
        codes, lines = np.zeros(len(first_rows), np.intp), answer.lines[first_rows]
        codes[trial_indices[rows]], lines[trial_indices[rows]] = answers.codes, answers.lines
        headers = np.full(len(first_rows), name, dtype=object)
        columns.pivoted_columns[name] = Cells(answers.labels, codes, lines, headers)
    columns.rows = columns.rows[first_rows]


def _add_case_values(roles: CellsByRole, cases: Mapping[str, Mapping[str, str]]) -> None:
    """Add a column to `roles` for each role that the spec's `cases` give a value."""
    for role in dict.fromkeys(role for values in cases.values() for role in values):
        if role in roles:
            raise InputError(f"The spec gives '{role}' both under [cases] and elsewhere. Keep one.")
        value_by_case = {name: values[role] for name, values in cases.items() if role in values}
        if missing_cases := [name for name in roles["case"].labels[1:] if name not in value_by_case]:
            raise InputError(f"The spec's [cases] give no '{role}' for these cases:", missing_cases)
        headers = np.full(len(roles["case"].codes), f"{role} in the spec's [cases]", dtype=object)
        roles[role] = replace(roles["case"].map_labels(value_by_case.__getitem__), headers=headers)
