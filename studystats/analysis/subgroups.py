"""Splitting the participants by their traits."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from studystats.analysis.descriptives import MAX_TRAIT_LEVELS
from studystats.analysis.trials import Groups
from studystats.common.errors import InputError
from studystats.common.normalization import normalize_label, normalize_name
from studystats.inference.pvalues import Codes, Mask
from studystats.responses.coding import Categories
from studystats.responses.reader import Responses
from studystats.responses.specs.roles import match_name
from studystats.responses.specs.spec import Subgroup


@dataclass(frozen=True)
class TraitSplit:
    """Disjoint, non-empty `groups` of participants."""

    name: str
    groups: Groups

    def list_trial_pairs(self, participant: Codes) -> list[Groups]:
        """Return the pairs to compare, as masks over the trials whose participants are `participant`.

        Two `groups` are compared with each other; each of more than two with the union of the others.
        """
        groups = {label: members[participant] for label, members in self.groups.items()}
        if len(groups) <= 2:
            return [groups] if len(groups) == 2 else []
        eligible = np.any(list(groups.values()), axis=0)
        return [{label: mask, f"not {label}": eligible & ~mask} for label, mask in groups.items()]


def split_participants(responses: Responses, planned: Sequence[Subgroup]) -> list[TraitSplit]:
    """Split the participants of `responses` as `planned`, or else by each trait that is not free text."""
    defaults = [
        Subgroup(name)
        for name, values in responses.traits.items()
        if not isinstance(values, Categories) or len(values.levels) <= MAX_TRAIT_LEVELS
    ]
    return [_split_by_trait(responses, subgroup) for subgroup in planned or defaults]


def split_as_published(responses: Responses) -> list[TraitSplit]:
    """Split `responses` as the GDM paper's tables do: obstetricians or not, and years at their median.

    A split is omitted if `responses` lacks its trait, or all participants are on one side.
    """
    subgroups = []
    for name, values in responses.traits.items():
        if normalize_name(name) == "role" and isinstance(values, Categories):
            labels = [level for level in values.levels if normalize_label(level).startswith("obstetrician")]
            subgroups += [Subgroup(name, groups={labels[0]: tuple(labels)})] if labels else []
        elif normalize_name(name) == "years" and not isinstance(values, Categories):
            subgroups.append(Subgroup(name))
    splits = (_split_by_trait(responses, subgroup) for subgroup in subgroups)
    return [split for split in splits if len(split.groups) == 2]


def _split_by_trait(responses: Responses, subgroup: Subgroup) -> TraitSplit:
    trait = name = match_name(subgroup.trait, responses.traits, "trait")
    values, eligible = responses.traits[trait], np.ones(len(responses.participants), bool)
    for other, labels in subgroup.within.items():
        eligible &= _select_members(responses, other, labels)
        name += f" ({other}: {' or '.join(labels)})"
    answered = values.codes >= 0 if isinstance(values, Categories) else ~np.isnan(values)
    if subgroup.groups:
        groups = {
            label: _select_members(responses, trait, labels) for label, labels in subgroup.groups.items()
        }
        memberships = np.sum(list(groups.values()), axis=0)
        if memberships.max() > 1 or subgroup.cut is not None:
            raise InputError(
                f"The subgroups of '{trait}' must not overlap, nor have both groups and a split."
            )
        groups["others" if "others" not in groups else "the rest"] = answered & (memberships == 0)
    elif isinstance(values, Categories):
        if subgroup.cut is not None or len(values.levels) > MAX_TRAIT_LEVELS:
            raise InputError(f"The trait '{trait}' holds words. Split it with groups = {{ name = [...] }}.")
        groups = {level: values.codes == code for code, level in enumerate(values.levels)}
    elif (observed := values[eligible & answered]).size == 0:
        groups = {}
    elif subgroup.cut is None and (median := np.median(observed)) < observed.max():
        groups = {f"> {median:g}": values > median, f"<= {median:g}": values <= median}
    else:
        cut = observed.max() if subgroup.cut is None else subgroup.cut
        groups = {f">= {cut:g}": values >= cut, f"< {cut:g}": values < cut}
    return TraitSplit(
        name, {label: members & eligible for label, members in groups.items() if members[eligible].any()}
    )


def _select_members(responses: Responses, trait: str, labels: Sequence[str]) -> Mask:
    """Return the mask of the participants whose `trait` is one of `labels`."""
    values = responses.traits[match_name(trait, responses.traits, "trait")]
    if isinstance(values, Categories):
        codes = [values.levels.index(match_name(label, values.levels, trait)) for label in labels]
        return np.isin(values.codes, codes)
    requested = set(map(normalize_label, labels))
    return np.isin(
        values, [value for value in np.unique(values).tolist() if normalize_label(str(value)) in requested]
    )
