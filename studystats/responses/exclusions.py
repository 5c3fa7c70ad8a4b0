"""The rules that exclude rows of a response table.

Each takes the cells by role (`roles`) and the `spec`, and adds its `Exclusion` to `dropped` under its reason.
`source` is the file's name, for error messages, and `decoder` validates the cells.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from studystats.common.errors import InputError, format_names
from studystats.common.normalization import parse_number, parse_yes_no
from studystats.responses.cells import Cells, CellsByRole
from studystats.responses.coding import CellDecoder, is_missing_number
from studystats.responses.scale import decode_estimates
from studystats.responses.specs.roles import get_role_prefix, is_answer_role, is_participant_role
from studystats.responses.specs.spec import Spec


class Exclusion(NamedTuple):
    """The number of `rows` that a rule excluded, and of `participants` that it left without a row."""

    rows: int
    participants: int


def count_exclusion(ids: Cells, is_included: NDArray[np.bool_], is_excluded: NDArray[np.bool_]) -> Exclusion:
    """Count the rows `is_included` that are `is_excluded`, whose participants are `ids`."""
    before, after = (
        np.count_nonzero(np.bincount(ids.codes[mask])[1:])
        for mask in (is_included, is_included & ~is_excluded)
    )
    return Exclusion(int((is_included & is_excluded).sum()), int(before - after))


def match_rule(source: str, name: str, cells: Cells, labels: Sequence[str]) -> NDArray[np.bool_]:
    """Return the mask of the `cells` that the rule `where = { name = labels }` matches.

    In a column of yes and no, a label also matches its synonyms: "False" matches 0.

    Raises:
        InputError: No label matches, or one does not although the column has labels of its type. A rule may
            thus list both the word and the numeric code of an answer.
    """
    answers = [label for label in cells.labels if not is_missing_number(label)]
    is_boolean = None not in map(parse_yes_no, answers)
    answer_types = {parse_number(answer) is None for answer in answers}
    is_match, unmatched_labels = np.zeros(len(cells.codes), bool), []
    for label in labels:
        synonyms = [
            answer for answer in answers if is_boolean and parse_yes_no(answer) == parse_yes_no(label)
        ]
        is_match |= (mask := cells.match_labels([label, *synonyms]))
        if not mask.any() and (parse_number(label) is None) in answer_types:
            unmatched_labels.append(label)
    if unmatched_labels or (labels and not is_match.any()):
        raise InputError(
            f"The spec excludes rows where {name} is {' or '.join(map(repr, unmatched_labels or labels))}, "
            f"but {source} has none. Correct or delete that under [exclude] where. The column has: "
            f"{format_names(sorted(cells.labels[1:])) or 'only empty cells'}"
        )
    return is_match


def format_rule(name: str, spec: Spec) -> str:
    """Return the reason for the exclusions by the rule `name` of `spec.exclude_where`."""
    return f"rows where {name} is {' or '.join(spec.exclude_where[name])}"


def drop_matching_rows(
    source: str,
    roles: CellsByRole,
    rule_cells: Mapping[str, Cells],
    spec: Spec,
    dropped: dict[str, Exclusion],
) -> CellsByRole:
    """Return `roles` without the rows that `spec.exclude_where` matches in the columns `rule_cells`.

    A rule on a trait removes all of a participant's rows. Another rule keeps their ratings and traits.
    """
    if not (rule_cells and roles):
        return roles
    lines = next(iter(roles.values())).lines
    ids = roles["participant"] if "participant" in roles else Cells.from_row_numbers(lines)
    # Each row without an id is a group of its own.
    groups = np.where(ids.is_filled, ids.codes, len(ids.labels) + np.arange(len(lines)))
    is_excluded = np.zeros(len(lines), bool)
    for name, cells in rule_cells.items():
        is_match = match_rule(source, name, cells, spec.exclude_where[name])
        if _is_trait(cells, is_match, groups, roles):
            is_stated = np.isin(groups, groups[cells.is_filled])
            is_match = np.isin(groups, groups[is_match & (cells.is_filled | ~is_stated)])
        dropped[format_rule(name, spec)] = count_exclusion(ids, ~is_excluded, is_match)
        is_excluded |= is_match
    return {
        role: cells.select_rows(
            _find_value_rows(cells, groups, is_excluded) if is_participant_role(role) else ~is_excluded
        )
        for role, cells in roles.items()
    }


def _is_trait(
    cells: Cells, is_match: NDArray[np.bool_], groups: NDArray[np.intp], roles: CellsByRole
) -> bool:
    """Return whether the column `cells` describes the participants in `groups`, and not their trials.

    Without a role, it does if most participants have it on one row, none on several, and not every value is
    in `is_match`, as those of a flag would be.
    """
    own_roles = [
        role for role, other in roles.items() if np.array_equal(other.headers[:1], cells.headers[:1])
    ]
    if own_roles:
        return any(map(is_participant_role, own_roles))
    cell_counts = np.bincount(groups, cells.is_filled)[np.unique(groups)]
    return bool(
        cell_counts.max(initial=0) == 1 and cell_counts.mean() > 0.5 and (cells.is_filled & ~is_match).any()
    )


def _find_value_rows(
    cells: Cells, groups: NDArray[np.intp], is_excluded: NDArray[np.bool_]
) -> NDArray[np.intp]:
    """Return the retained rows, or for a group whose `cells` are empty in all of them, an excluded one."""
    value_rows = np.full(groups.max(initial=0) + 1, -1)
    value_rows[groups[cells.is_filled]] = np.flatnonzero(cells.is_filled)
    value_rows[groups[cells.is_filled & ~is_excluded]] = -1
    rows = np.flatnonzero(~is_excluded)
    row_groups = groups[rows]
    substitute_rows = value_rows[row_groups]
    return np.where(substitute_rows < 0, rows, substitute_rows)


def _match_ids(cells: Cells, role: str, ids: Sequence[str]) -> NDArray[np.bool_]:
    if unknown_ids := [name for name in ids if name not in cells.labels]:
        raise InputError(f"The spec excludes a {role} that is not in the table:", unknown_ids)
    return np.isin(cells.codes, [cells.labels.index(name) for name in ids])


def drop_excluded_ids(
    roles: CellsByRole, spec: Spec, dropped: dict[str, Exclusion]
) -> tuple[CellsByRole, NDArray[np.bool_]]:
    """Return `roles` without `spec.exclude_participants`, and the mask of its rows of included cases.

    The rows of an excluded case remain, since they may hold a participant's ratings and traits.
    """
    ids = roles["participant"]
    is_excluded = _match_ids(ids, "participant", spec.exclude_participants)
    has_excluded_case = _match_ids(roles["case"], "case", spec.exclude_cases)
    dropped["trials of an excluded participant"] = count_exclusion(
        ids, np.ones_like(is_excluded), is_excluded
    )
    dropped["trials of an excluded case"] = count_exclusion(ids, ~is_excluded, has_excluded_case)
    return {role: cells.select_rows(~is_excluded) for role, cells in roles.items()}, ~has_excluded_case[
        ~is_excluded
    ]


def drop_undefined_weights(
    decoder: CellDecoder,
    roles: CellsByRole,
    is_included: NDArray[np.bool_],
    spec: Spec,
    dropped: dict[str, Exclusion],
) -> tuple[CellsByRole, NDArray[np.bool_]]:
    """Return `roles` and `is_included` without every participant whose initial estimate equals the advice.

    The weight of advice is then undefined. This is the GDM paper's rule.
    """
    scale, values = decode_estimates(
        decoder, {role: cells.select_rows(is_included) for role, cells in roles.items()}, spec
    )
    if scale.categories or not {"initial", "advice"} <= values.keys():
        return roles, is_included
    participant_codes = roles["participant"].codes
    excluded_codes = np.unique(participant_codes[is_included][values["initial"] == values["advice"]])
    is_excluded = np.isin(participant_codes, excluded_codes)
    reason = f"trials of the {len(excluded_codes):,} participant(s) with an undefined weight"
    dropped[reason] = count_exclusion(roles["participant"], is_included, is_excluded)
    return {role: cells.select_rows(~is_excluded) for role, cells in roles.items()}, is_included[~is_excluded]


def find_trial_rows(
    decoder: CellDecoder,
    roles: CellsByRole,
    is_included: NDArray[np.bool_],
    spec: Spec,
    dropped: dict[str, Exclusion],
) -> NDArray[np.bool_]:
    """Return the mask of the rows in `is_included` that have an answer and took at least `spec.min_seconds`.

    The other rows may still hold a participant's ratings and traits.
    """
    if is_answered := [cells.is_filled for role, cells in roles.items() if is_answer_role(role)]:
        is_trial = is_included & np.any(is_answered, axis=0)
        dropped["trials with no answer"] = count_exclusion(roles["participant"], is_included, ~is_trial)
    else:
        # The rows of a questionnaire without trials may still assign participants to conditions.
        is_trial = is_included & ("condition" in map(get_role_prefix, roles))
    if spec.min_seconds is not None:
        if "seconds" not in roles:
            raise InputError("The spec excludes by min_seconds, but no column has the role 'seconds'.")
        is_too_fast = decoder.decode_numbers(roles["seconds"].select_rows(is_trial)) < spec.min_seconds
        decoder.raise_errors()
        is_included = is_trial.copy()
        is_trial[is_trial] = ~is_too_fast
        reason = f"trials faster than {spec.min_seconds:g} s"
        dropped[reason] = count_exclusion(roles["participant"], is_included, ~is_trial)
    return is_trial
