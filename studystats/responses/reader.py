"""Parsing a response table into typed arrays, with one entry per trial or per participant."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from studystats.common.errors import InputError, format_names
from studystats.common.html.display import DisplayableResult, Frame, build_frame
from studystats.common.normalization import normalize_id, normalize_name
from studystats.common.tables import Table
from studystats.responses.cells import Cells, CellsByRole, combine_codes, reject_duplicate_keys
from studystats.responses.coding import (
    Categories,
    CellDecoder,
    Floats,
    infer_likert_values,
    is_mostly_numeric,
    recode_labels,
)
from studystats.responses.exclusions import (
    Exclusion,
    drop_excluded_ids,
    drop_undefined_weights,
    find_trial_rows,
)
from studystats.responses.exported import (
    DESIGN_COLUMNS,
    is_export,
    is_rehearsal,
    merge_table_design,
    reject_guessed_threshold,
)
from studystats.responses.layouts import reshape_table
from studystats.responses.ratings import adapt_reader_table, decode_answers
from studystats.responses.scale import (
    Scale,
    find_categorical_advice,
    reject_coded_advice,
    reject_mixed_scales,
)
from studystats.responses.specs.roles import (
    PLAIN_ROLES,
    is_answer_role,
    is_participant_role,
    match_name,
)
from studystats.responses.specs.spec import Limits, Spec
from studystats.study.spec_format import is_comment

if TYPE_CHECKING:
    from studystats.study.preregistration import Preregistration

MAX_LEVELS = 12
PairedValues = dict[str, tuple[Floats, Floats]]


@dataclass(frozen=True)
class Comment:
    """A participant's free text about `case`, or about the whole study if `case` is None."""

    participant: str
    case: str | None
    text: str


@dataclass(frozen=True, repr=False)
class Responses(DisplayableResult):
    """A study's answers. Arrays have one entry per trial unless stated otherwise, and NaN means missing.

    Attributes:
        source: The table or study directory that was read.
        title: The title in the spec that it was read with, or "".
        simulated: Whether that spec or the table declares the answers simulated.
        rehearsal: Whether they come from `study-run simulate`.
        spec: The spec, with the study's design and analysis plan. A later spec is merged into it.
        participants: The participants' ids.
        cases: The cases' ids.
        participant: Indices into `participants`.
        case: Indices into `cases`.
        scale: The scale of initial, advice, final and truth.
        values: Those of initial, advice, final, truth, agreed, order, seconds and the ratings (see
            `decode_answers`) that the table has.
        advice_is_category: Whether the advice was shown as a category, and not as a number. On a numeric
            scale, a category is coded as one of the scale's ends. False where there is no advice.
        conditions: The levels of each condition.
        session: The reading session, if the table has one.
        block: The block of trials, if the table has one.
        findings: The (model, user) values of each finding.
        measures: The (initial, final) values of each further measure.
        single_measures: The values of each `measure:NAME` column.
        trust: Each item's rating per participant, with reverse-scored items already reversed.
        trust_range: The lowest and highest possible ratings, if known.
        traits: Each trait's value per participant.
        worded: For each mostly numeric trait that was read as categories, its first non-numeric cell.
        comments: The free-text answers.
        rows: The number of data rows in the table.
        dropped: The number of excluded rows or trials, by reason.
        lost_participants: The number of participants that each of those reasons left without a trial.
        ignored: The columns that are empty or have no role.
        preregistration: That of the study, if it has one.
    """

    source: str
    title: str
    simulated: bool
    rehearsal: bool
    spec: Spec
    participants: list[str]
    cases: list[str]
    participant: NDArray[np.intp]
    case: NDArray[np.intp]
    scale: Scale
    values: dict[str, Floats]
    advice_is_category: NDArray[np.bool_]
    conditions: dict[str, Categories]
    session: Categories | None
    block: Categories | None
    findings: PairedValues
    measures: PairedValues
    single_measures: dict[str, Floats]
    trust: dict[str, Floats]
    trust_range: Limits | None
    traits: dict[str, Floats | Categories]
    worded: dict[str, str]
    comments: list[Comment]
    rows: int
    dropped: dict[str, int]
    lost_participants: dict[str, int]
    ignored: tuple[str, ...]
    preregistration: Preregistration | None = None

    def to_frame(self) -> Frame:
        """Return a row for each analysed trial, with its ids, conditions and decoded `values`."""
        columns = {
            "participant": np.array(self.participants, object)[self.participant],
            "case": np.array(self.cases, object)[self.case],
            **{
                f"condition:{name}": np.array([*condition.levels, None], object)[condition.codes]
                for name, condition in self.conditions.items()
            },
            **self.values,
            **{f"measure:{name}": values for name, values in self.single_measures.items()},
        }
        return build_frame(columns)

    def _format_headline(self) -> str:
        return (
            f"{len(self.case):,} {'simulated ' * self.simulated}trials of {len(self.participants):,} "
            f"participants on {len(self.cases):,} cases"
        )

    @property
    def pair_keys(self) -> NDArray[np.intp]:
        """A code for each trial's pair of participant and case."""
        return self.participant * len(self.cases) + self.case

    def count_repeated_readings(self) -> int:
        """Return the number of trials that repeat the participant and case of an earlier one."""
        return int((np.diff(np.sort(self.pair_keys)) == 0).sum())


def parse_responses(table: Table, spec: Spec) -> Responses:
    """Decode `table` as `spec` describes it, or raise `InputError` listing the invalid cells."""
    source, has_design = table.source, is_export(table)
    spec = merge_table_design(table, spec) if has_design else spec
    table, spec = adapt_reader_table(table, spec)
    dropped: dict[str, Exclusion] = {}
    roles, unused_columns = reshape_table(table, spec, dropped)
    roles = recode_labels(table, roles, spec, is_export=has_design)
    decoder = CellDecoder(table, has_design)
    _ensure_required_roles(table, roles)
    roles, is_included = drop_excluded_ids(roles, spec, dropped)
    if spec.undefined_woa == "participant":
        roles, is_included = drop_undefined_weights(decoder, roles, is_included, spec, dropped)
    if not is_included.any():
        raise InputError(f"{source} has no rows" + (" that are not excluded." if len(table) else " of data."))

    empty_roles = [
        role for role in PLAIN_ROLES[2:] if role in roles and not roles[role].is_filled[is_included].any()
    ]
    roles = {role: cells for role, cells in roles.items() if role not in empty_roles}
    participants, participant_indices = _index_ids(decoder, roles["participant"])
    per_participant = {
        role: cells.merge_spellings().reduce_groups(participant_indices, source, "participant")
        for role, cells in roles.items()
        if is_participant_role(role)
    }
    is_trial = find_trial_rows(decoder, roles, is_included, spec, dropped)
    trials = {
        role: cells.select_rows(is_trial) for role, cells in roles.items() if role not in per_participant
    }
    cases, case_indices = _index_ids(decoder, trials["case"])
    has_answers = is_trial.any() and any(map(is_answer_role, trials))
    if not has_answers and not any(cells.is_filled.any() for cells in per_participant.values()):
        raise InputError(f"{source} holds no answers.")

    scale, values = decode_answers(decoder, trials, spec)
    for role, limits in (("order", None), ("seconds", (0, math.inf))):
        if role in trials:
            values[role] = decoder.decode_numbers(trials[role], limits=limits)
            decoder.reject_codes([(trials[role], values[role])], kind="number", valid=(1, 99))
    if "agreed" in trials:
        values["agreed"] = decoder.decode_agreement(trials["agreed"])
    trust, trust_range = _decode_trust(decoder, _select_by_prefix(per_participant, "trust"), spec)
    trait_cells = _select_by_prefix(per_participant, "about")
    closing_comments = [trait_cells.pop(name) for name in list(trait_cells) if is_comment(name)]
    conditions = _select_by_prefix(trials, "condition")
    if "condition" in trials:
        condition_name = spec.columns.get("condition", "condition").replace("{case}", "")
        conditions = {condition_name: trials["condition"]} | conditions
    levels, trait_levels = _match_levels(spec, list(conditions), list(trait_cells))
    traits, non_numeric_cells = _decode_traits(decoder, trait_cells, trait_levels, spec)
    factors = {
        name: _decode_condition(decoder, name, cells, levels.get(name, ()))
        for name, cells in conditions.items()
    }
    advice_is_category = find_categorical_advice(trials, scale, values, factors.values())
    rehearsal = has_design and is_rehearsal(table, spec, participants)
    if has_design:
        reject_guessed_threshold(table, spec, scale, values, advice_is_category)
        unused_columns = [name for name in unused_columns if name not in DESIGN_COLUMNS]
    else:
        reject_coded_advice(source, trials, scale, values, factors)
    responses = Responses(
        source=source,
        title=spec.title,
        simulated=spec.simulated or rehearsal,
        rehearsal=rehearsal,
        spec=spec,
        participants=participants,
        cases=cases,
        participant=participant_indices[is_trial],
        case=case_indices,
        scale=scale,
        values=values,
        advice_is_category=advice_is_category,
        conditions=factors,
        session=decoder.decode_categories(trials["session"]) if "session" in trials else None,
        block=decoder.decode_categories(trials["block"]) if "block" in trials else None,
        findings=_decode_pairs(decoder, trials, "model", "user"),
        measures=_decode_pairs(decoder, trials, "initial", "final"),
        single_measures={
            name: decoder.decode_measure(cells)
            for name, cells in _select_by_prefix(trials, "measure").items()
        },
        trust=trust,
        trust_range=trust_range,
        traits=traits,
        worded=non_numeric_cells,
        comments=_collect_comments(trials, closing_comments, participants),
        rows=len(table),
        dropped={reason: count.rows for reason, count in dropped.items() if count.rows},
        lost_participants={
            reason: count.participants for reason, count in dropped.items() if count.participants
        },
        ignored=(*(f"{role} (empty)" for role in empty_roles), *unused_columns),
    )
    decoder.raise_errors()
    _reject_duplicate_readings(responses, trials)
    if responses.findings:
        model_values, user_values = map(np.concatenate, zip(*responses.findings.values(), strict=True))
        reject_mixed_scales(source, {"the model's findings": model_values, "the user's": user_values})
    return responses


def _reject_duplicate_readings(responses: Responses, trials: CellsByRole) -> None:
    """Raise `InputError` if a participant read a case twice in one session and under the same conditions."""
    if not responses.count_repeated_readings():
        return
    keys = responses.pair_keys
    factors = [factor.codes for factor in (*responses.conditions.values(), responses.session) if factor]
    # A reading with neither a condition nor a session might duplicate any other.
    is_ambiguous = np.isin(keys, keys[np.max([np.full_like(keys, -1), *factors], axis=0) < 0])
    reject_duplicate_keys(
        responses.source,
        "participant and case" + " in one condition and session" * bool(factors),
        combine_codes(keys, *(np.where(is_ambiguous, -1, codes) for codes in factors)),
        [trials["participant"], trials["case"]],
    )


def _select_by_prefix(roles: CellsByRole, prefix: str) -> dict[str, Cells]:
    """Return the cells of the roles "`prefix`:NAME", by NAME."""
    return {role.partition(":")[2]: cells for role, cells in roles.items() if role.startswith(f"{prefix}:")}


def _ensure_required_roles(table: Table, roles: CellsByRole) -> None:
    """Raise `InputError` unless `roles` has ids and an answer. Add the ids if it is only a questionnaire."""
    has_trials, has_questionnaire = any(map(is_answer_role, roles)), any(map(is_participant_role, roles))
    if has_questionnaire and not has_trials:
        lines = next(iter(roles.values())).lines
        roles.setdefault("participant", Cells.from_row_numbers(lines))
        roles.setdefault("case", Cells.from_constant("questionnaire", lines))
    missing_roles = [role for role in ("participant", "case") if role not in roles]
    if not (has_trials or has_questionnaire):
        missing_roles.append(
            "any answer (initial, final, agreed, rating, measure:NAME, user:NAME or trust:NAME)"
        )
    if missing_roles:
        raise InputError(
            f"{table.source} has no column for: {', '.join(missing_roles)}. Name each with "
            "--column ROLE=NAME, or describe another layout in a spec (--write-spec starts one). "
            f"It has: {format_names(table.columns)}"
        )


def _index_ids(decoder: CellDecoder, cells: Cells) -> tuple[list[str], NDArray[np.intp]]:
    """Return the distinct ids, sorted by length and then as text, and each row's index into them."""
    source, column = decoder.source, decoder.validate_cells(cells, kind="id")
    if column.errors:
        raise InputError(
            f"{source} has invalid ids. Correct them, or give --missing {cells.role}= if they are right:",
            cells.format_errors(column.errors),
        )
    if (empty_rows := np.flatnonzero(np.isnan(column.values)[cells.codes])).size:
        has_text = cells.is_filled[empty_rows].any()
        hint = f". If one such as NA is an id, give --missing {cells.role}=" if has_text else ""
        raise InputError(f"{source} has rows without an id{hint}:", map(cells.format_location, empty_rows))
    ids = sorted(sorted(cells.labels[1:]), key=len)
    if len(column.categories) < len(ids):
        spellings = {normalize_id(name): name for name in ids}
        causes = {name: f"and '{other}'" for name in ids if (other := spellings[normalize_id(name)]) != name}
        raise InputError(
            f"{source} has ids that differ only in case or form. Spell each one way:",
            cells.format_errors(causes),
        )
    index_by_id = {name: index for index, name in enumerate(ids)}
    return ids, np.array([index_by_id.get(label, -1) for label in cells.labels], np.intp)[cells.codes]


def _match_levels(spec: Spec, conditions: list[str], traits: list[str]) -> list[dict[str, tuple[str, ...]]]:
    """Return `spec.levels` of the `conditions` and of the `traits`. A key's prefix limits it to one kind."""
    names = {"condition": conditions, "about": traits}
    levels: dict[str, dict[str, tuple[str, ...]]] = {prefix: {} for prefix in names}
    for key, labels in spec.levels.items():
        prefix, colon, name = key.partition(":")
        prefixes, name = ([prefix], name) if colon and prefix in names else (list(names), key)
        name = match_name(name, [known for each in prefixes for known in names[each]], "condition or trait")
        for each in prefixes:
            levels[each][name] = labels
    return list(levels.values())


def _decode_condition(decoder: CellDecoder, name: str, cells: Cells, levels: tuple[str, ...]) -> Categories:
    if (level_count := len(cells.merge_spellings().labels) - 1) > MAX_LEVELS:
        raise InputError(f"The condition '{name}' has {level_count:,} levels; the limit is {MAX_LEVELS}.")
    ordered = decoder.table.categories.get(cells.headers[0], ()) if len(cells.headers) else ()
    if not levels and set(cells.labels[1:]) <= set(ordered):
        levels = tuple(level for level in ordered if level in cells.labels)
    return decoder.decode_categories(cells, levels)


def _decode_traits(
    decoder: CellDecoder, columns: Mapping[str, Cells], levels: Mapping[str, tuple[str, ...]], spec: Spec
) -> tuple[dict[str, Floats | Categories], dict[str, str]]:
    """Return `Responses.traits` and `Responses.worded`.

    Text such as "about 10" among numbers is an error only if one of `spec.subgroups` splits that trait.
    """
    split_traits = {normalize_name(subgroup.trait) for subgroup in spec.subgroups if not subgroup.groups}
    traits: dict[str, Floats | Categories] = {}
    non_numeric_cells = {}
    for name, cells in columns.items():
        if name not in levels and is_mostly_numeric([cells], {}):
            column = decoder.validate_cells(cells)
            causes = column.errors
            if not causes or column.undeclared_codes or normalize_name(name) in split_traits:
                traits[name] = decoder.decode_column(cells, column)
                continue
            is_invalid = np.array([label in causes for label in cells.labels])[cells.codes]
            non_numeric_cells[name] = cells.format_location(is_invalid.argmax())
        traits[name] = decoder.decode_categories(cells, levels.get(name, ()))
    return traits, non_numeric_cells


def _decode_pairs(decoder: CellDecoder, trials: CellsByRole, first: str, second: str) -> PairedValues:
    """Decode each pair of roles "`first`:NAME" and "`second`:NAME", by NAME."""
    first_columns, second_columns = _select_by_prefix(trials, first), _select_by_prefix(trials, second)
    first_keys = set(map(normalize_name, first_columns))
    second_by_key = {normalize_name(name): cells for name, cells in second_columns.items()}
    if missing_roles := [
        *(f"{second}:{name}" for name in first_columns if normalize_name(name) not in second_by_key),
        *(f"{first}:{name}" for name in second_columns if normalize_name(name) not in first_keys),
    ]:
        raise InputError(
            f"{decoder.source}: {first}: and {second}: columns come in pairs. It lacks:", missing_roles
        )
    pairs = {}
    for name, first_cells in first_columns.items():
        second_cells = second_by_key[normalize_name(name)]
        hint = f'Give each answer its value in a spec, under [labels."{first}:{name}"] and its partner.'
        likert_values = infer_likert_values(decoder.source, [first_cells, second_cells], None, hint)
        pairs[name] = (
            decoder.decode_numbers(first_cells, likert_values),
            decoder.decode_numbers(second_cells, likert_values),
        )
        decoder.reject_codes(list(zip((first_cells, second_cells), pairs[name], strict=True)))
    return pairs


def _decode_trust(
    decoder: CellDecoder, items: Mapping[str, Cells], spec: Spec
) -> tuple[dict[str, Floats], Limits | None]:
    """Return `Responses.trust` and `Responses.trust_range`."""
    hint = "Give its ends in a spec, as in trust.range = [1, {points}]."
    likert_values = infer_likert_values(decoder.source, list(items.values()), spec.trust_range, hint)
    points = likert_values.values()
    limits = spec.trust_range or ((min(points), max(points)) if points else None)
    scores = {name: decoder.decode_numbers(cells, likert_values, limits) for name, cells in items.items()}
    if limits is None:
        columns = [(items[name], scores[name]) for name in items]
        decoder.reject_codes(columns)
        # Items may differ in scale. A single digit, though, is a code only if no item comes near it.
        for column in columns:
            decoder.reject_codes([column], valid=(1, 9))
    for name in {match_name(name.removeprefix("trust:"), scores, "trust item") for name in spec.reverse}:
        if limits is None:
            raise InputError("Reversing an item needs the scale's ends: add range = [1, 5] under [trust].")
        scores[name] = sum(limits) - scores[name]
    return scores, limits


def _collect_comments(
    trials: CellsByRole, closing_comments: list[Cells], participants: list[str]
) -> list[Comment]:
    commented_rows = np.flatnonzero(trials["comment"].is_filled) if "comment" in trials else ()
    return [
        Comment(*(trials[role].get_text(row) for role in ("participant", "case", "comment")))
        for row in commented_rows
    ] + [
        Comment(participants[row], None, cells.get_text(row))
        for cells in closing_comments
        for row in np.flatnonzero(cells.is_filled)
    ]
