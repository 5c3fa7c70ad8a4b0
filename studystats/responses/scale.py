"""Inferring the common scale of the initial estimate, the advice, the final estimate and the truth.

If the truth, or without one the advice, takes only the two ends of the scale, the threshold is its middle.
Among numeric estimates, "high risk" and "low risk" (or yes and no) are the ends. So is a truth of 1 or 0,
which needs a range or threshold unless the estimates are fractions or percentages. Estimates that are only 0
and 1, or yes and no, are two categories. Other categories are those of the advice and the truth.
"""

import itertools
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from studystats.common.errors import InputError
from studystats.common.normalization import normalize_label
from studystats.common.tables.numbers import parse_numeric_label, sort_distinct_labels
from studystats.responses.cells import Cells, CellsByRole
from studystats.responses.coding import (
    BINARY_LABELS,
    Categories,
    CellDecoder,
    Floats,
    LabelValues,
    has_mixed_vocabularies,
    infer_likert_values,
    is_missing_number,
    is_mostly_numeric,
)
from studystats.responses.specs.roles import ESTIMATE_ROLES
from studystats.responses.specs.spec import Limits, Spec

PERCENT_LIMITS = (0.0, 100.0)
MAX_CATEGORIES = 200
# On fewer cases, a level's advice may be constant, or look like codes, by chance.
_MIN_CODED_CASES = 4
_ANSWER_ROLES, _REFERENCE_ROLES = ("initial", "final"), ("advice", "truth")


@dataclass(frozen=True)
class Scale:
    """The scale of the estimates.

    Attributes:
        categories: If not empty, values are indices into these names; otherwise they are numbers.
        range: The lowest and highest possible values, if known.
        threshold: A value >= `threshold` is a positive decision.
        tolerance: Two values that differ by at most `tolerance` are the same decision.
        binary_truth: Whether the truth takes only the scale's lowest and highest values.
    """

    categories: tuple[str, ...] = ()
    range: Limits | None = None
    threshold: float | None = None
    tolerance: float | None = None
    binary_truth: bool = False

    @property
    def has_decision_rule(self) -> bool:
        """Whether `compare_decisions` is defined on this scale."""
        return bool(self.categories) or self.threshold is not None or self.tolerance is not None

    def compare_decisions(self, first: Floats, second: Floats) -> Floats:
        """Return 1 where `first` and `second` are the same decision, else 0; NaN if one is missing."""
        if self.threshold is not None:
            is_same = (first >= self.threshold) == (second >= self.threshold)
        else:
            is_same = np.abs(first - second) <= (self.tolerance or 0) * (1 + 1e-9)
        return np.where(np.isnan(first + second), np.nan, is_same)

    def format_description(self) -> str:
        """Return the scale as a phrase for reports."""
        if self.categories:
            return f"categories ({', '.join(self.categories)})"
        text = f"numbers from {self.range[0]:g} to {self.range[1]:g}" if self.range else "numbers"
        if self.threshold is not None:
            return f"{text}, positive at {self.threshold:g} or more"
        return text if self.tolerance is None else f"{text}, correct within {self.tolerance:g}"


def decode_estimates(decoder: CellDecoder, roles: CellsByRole, spec: Spec) -> tuple[Scale, dict[str, Floats]]:
    """Infer the scale of the estimates, and decode them.

    Args:
        decoder: Validates the cells.
        roles: The cells of each role. Only `ESTIMATE_ROLES` are read.
        spec: What it states of the scale takes precedence over inference.

    Returns:
        The scale, and the values of each estimate role in `roles`, with NaN where missing.
    """
    columns = {role: roles[role] for role in ESTIMATE_ROLES if role in roles}
    if not columns:
        return Scale(), {}
    if spec.categories:
        return _decode_categorical(decoder, columns, spec.categories)
    answers = [columns[role] for role in _ANSWER_ROLES if role in columns] or list(columns.values())
    hint = "Give its ends, as in --range 1 {points}, or list the answers with --categories."
    likert_values = infer_likert_values(decoder.source, answers, spec.range, hint)
    is_declared_numeric = spec.range or spec.threshold is not None or spec.tolerance is not None
    if not is_declared_numeric and (names := _find_binary_categories(columns.values())):
        return Scale(names), {
            role: np.array([BINARY_LABELS.get(normalize_label(label), np.nan) for label in cells.labels])[
                cells.codes
            ]
            for role, cells in columns.items()
        }
    if is_declared_numeric or is_mostly_numeric(answers, likert_values):
        return _decode_numeric(decoder, columns, spec, likert_values)

    references = [columns[role] for role in _REFERENCE_ROLES if role in columns] or answers
    labels = {label for cells in references for label in decoder.decode_categories(cells).levels}
    # A dash is a class only beside a plus sign. Elsewhere it may be a missing value, so it must be listed.
    labels -= set() if any("+" in label for label in labels) else {"-", "?"}
    scale, values = _decode_categorical(decoder, columns, tuple(sort_distinct_labels(labels)))
    advice_codes, truth_codes = (
        set(np.unique(codes[~np.isnan(codes)]))
        for codes in (values.get(role, np.empty(0)) for role in _REFERENCE_ROLES)
    )
    if advice_codes and truth_codes and advice_codes.isdisjoint(truth_codes):
        raise InputError(
            f"{decoder.source}: the advice and the truth share no label ({', '.join(scale.categories)}). "
            "Spell them alike, or confirm these with --categories."
        )
    return scale, values


def find_categorical_advice(
    trials: CellsByRole, scale: Scale, values: Mapping[str, Floats], conditions: Iterable[Categories]
) -> NDArray[np.bool_]:
    """Return the mask of the `trials` whose advice was a category.

    On a numeric `scale` that is a label such as "high risk", or advice whose `values` take only the scale's
    ends, in the whole table or throughout one level of `conditions`.
    """
    advice = values.get("advice", np.full(len(trials["case"].codes), np.nan))
    has_advice = ~np.isnan(advice)
    if scale.categories or not has_advice.any():
        return has_advice
    cells = trials["advice"]
    is_word = [label[:1].isalpha() and normalize_label(label) in BINARY_LABELS for label in cells.labels]
    is_category = np.array(is_word)[cells.codes]
    if endpoints := scale.range or _infer_limits(values[role] for role in _ANSWER_ROLES if role in values):
        levels = (factor.codes == code for factor in conditions for code in range(len(factor.levels)))
        for mask in (has_advice, *levels):
            is_category |= mask & _contains_only(advice[mask], endpoints)
    return is_category & has_advice


def reject_coded_advice(
    source: str,
    trials: CellsByRole,
    scale: Scale,
    values: Mapping[str, Floats],
    conditions: Mapping[str, Categories],
) -> None:
    """Raise `InputError` if one level's advice is a placeholder for no advice, or holds codes of classes.

    Args:
        source: The file's name, for the error message.
        trials: The cells of each role.
        scale: The inferred scale.
        values: The decoded values of each role.
        conditions: The levels of each condition, by name.
    """
    if "advice" not in values or "" in trials["advice"].missing:
        return
    advice, case = values["advice"], trials["case"].codes
    has_advice = ~np.isnan(advice)
    others = np.concatenate([*(values[role] for role in ("initial", "final", "truth") if role in values), []])
    is_wide = not scale.categories and np.nanmax(others, initial=0) > 11
    for name, factor in conditions.items():
        for code, level in enumerate(factor.levels):
            in_level = has_advice & (factor.codes == code)
            # The advice that the other levels gave on the same cases.
            elsewhere = set(advice[has_advice & ~in_level & np.isin(case, case[in_level])].tolist())
            distinct = set(advice[in_level].tolist())
            if len(np.unique(case[in_level])) < _MIN_CODED_CASES or len(elsewhere) < 2:
                continue
            label = trials["advice"].labels[trials["advice"].codes[in_level][0]]
            is_unused_category = bool(scale.categories) and not np.isin(others, list(distinct)).any()
            if len(distinct) == 1 and (is_unused_category or parse_numeric_label(label) == 0):
                cause = f"is always '{label}'. If there was no advice, empty those cells"
            elif is_wide and distinct in ({0, 1}, {1, 2}, {-1, 1}) and max(elsewhere) > 4:
                low, high = sorted(distinct)
                cause = f"is only {low:g} or {high:g}. If those are classes, write low and high instead"
            else:
                continue
            raise InputError(
                f"{source}: where {name} is '{level}', the advice {cause}. "
                "If it is the advice that was shown, give --missing advice= (the column has no codes)."
            )


def _find_binary_categories(columns: Collection[Cells]) -> tuple[str, str] | None:
    """Return the negative and the positive label if `columns` hold only `BINARY_LABELS`, or else None."""
    names: dict[float, str] = {}
    for label in (label for cells in columns for label in cells.labels[1:]):
        if normalize_label(label) in BINARY_LABELS:
            names.setdefault(BINARY_LABELS[normalize_label(label)], label)
        elif not is_missing_number(label) or label.casefold() == "none":
            return None
    if any(has_mixed_vocabularies(cells.labels) for cells in columns):
        return None
    return names.get(0.0, "no"), names.get(1.0, "yes")


def _decode_categorical(
    decoder: CellDecoder, columns: CellsByRole, categories: tuple[str, ...]
) -> tuple[Scale, dict[str, Floats]]:
    if len(categories) > MAX_CATEGORIES:
        raise InputError(
            f"{decoder.source}: the estimates have over {MAX_CATEGORIES} categories. Check the columns."
        )
    codes_by_role = {
        role: decoder.decode_categories(cells, categories).codes for role, cells in columns.items()
    }
    decoder.raise_errors(
        "Correct them, list every category with --categories (in a spec, under [scale]), or declare labels "
        "that stand for an empty cell with --missing:"
    )
    return Scale(categories), {
        role: np.where(codes < 0, np.nan, codes) for role, codes in codes_by_role.items()
    }


def _decode_numeric(
    decoder: CellDecoder, columns: CellsByRole, spec: Spec, likert_values: LabelValues
) -> tuple[Scale, dict[str, Floats]]:
    """Decode `columns` as numbers or keys of `likert_values`, and infer what `spec` leaves unstated."""
    # `limits` are stated or implied by the labels, and are enforced; `endpoints` may also be inferred.
    limits = spec.range or (
        (min(likert_values.values()), max(likert_values.values())) if likert_values else None
    )
    if limits is None and any(label.endswith("%") for cells in columns.values() for label in cells.labels):
        limits = PERCENT_LIMITS
    values = {
        role: decoder.decode_numbers(columns[role], likert_values, limits)
        for role in _ANSWER_ROLES
        if role in columns
    }
    if limits is None:
        # The study accepted only percentages, so 99 in its export is an answer.
        valid = PERCENT_LIMITS if decoder.is_export else (0.5, 0.5)
        decoder.reject_codes([(columns[role], values[role]) for role in values], valid=valid)
    decoder.raise_errors()
    answers = list(values.values())
    endpoints = limits or _infer_limits(answers)
    reference_roles = [role for role in _REFERENCE_ROLES if role in columns]
    for role in reference_roles:
        values[role] = _decode_reference(decoder, columns[role], likert_values, limits, endpoints)
    # A study has validated each value against its own range, however few or small the values are.
    is_validated = decoder.is_export and spec.range is not None
    if not (decoder.errors or is_validated):
        _reject_class_codes(decoder, columns, values)
    if limits is None:
        references = [(columns[role], values[role]) for role in reference_roles]
        decoder.reject_codes(references, others=answers, valid=(0, max(10, *endpoints or (0,))))
    decoder.raise_errors()

    truth = values.get("truth", np.empty(0))
    if _contains_only(truth, (0, 1)) and (truth.size if endpoints else (truth == 1).any()):
        # Advice is not rescaled, since 1 may mean 1%.
        others = [values[role] for role in values if role != "truth"]
        endpoints = endpoints or _infer_class_values(decoder.source, others, spec.threshold)
        values["truth"] = np.where(truth == 1, endpoints[1], np.where(truth == 0, endpoints[0], np.nan))
    if not is_validated and (spec.range is None or spec.range[1] > 10):
        reject_mixed_scales(decoder.source, values, check_ratio=limits is None)
    is_binary = {
        role: bool(endpoints and _contains_only(values[role], endpoints)) for role in reference_roles
    }
    if is_binary.get("advice"):
        limits = endpoints
    threshold = spec.threshold
    if (
        threshold is None
        and spec.tolerance is None
        and endpoints
        and is_binary.get("truth", is_binary.get("advice"))
    ):
        threshold = sum(endpoints) / 2
    all_values = np.concatenate(list(values.values()))
    if threshold is not None and limits and not limits[0] < threshold <= limits[1]:
        raise InputError(f"The threshold {threshold:g} is outside the scale, {limits[0]:g} to {limits[1]:g}.")
    if threshold is not None and not limits and len(set(all_values[~np.isnan(all_values)] >= threshold)) == 1:
        raise InputError(f"Every value lies on one side of the threshold {threshold:g}. Check its unit.")
    return Scale((), limits, threshold, spec.tolerance, is_binary.get("truth", False)), values


def _decode_reference(
    decoder: CellDecoder,
    cells: Cells,
    likert_values: LabelValues,
    limits: Limits | None,
    endpoints: Limits | None,
) -> Floats:
    """Decode the advice or the truth within `limits`. Words such as "high risk" are the `endpoints`."""
    words = [
        label for label in cells.labels if label[:1].isalpha() and normalize_label(label) in BINARY_LABELS
    ]
    label_values = dict(likert_values)
    if endpoints and not has_mixed_vocabularies(words):
        label_values |= {label: endpoints[int(side)] for label, side in BINARY_LABELS.items()}
    is_binary_truth = cells.role == "truth" and all(
        parse_numeric_label(label) in (0, 1) or is_missing_number(label) for label in cells.labels
    )
    values = decoder.decode_numbers(cells, label_values, None if is_binary_truth else limits)
    if words and endpoints is None:
        decoder.raise_errors("Words such as 'high risk' stand for the scale's ends, so give --range:")
    return values


def _reject_class_codes(decoder: CellDecoder, columns: CellsByRole, values: Mapping[str, Floats]) -> None:
    """Raise `InputError` if the advice or the truth in `values` holds class codes beside wider estimates."""
    answers = np.concatenate([*(values[role] for role in _ANSWER_ROLES if role in values), [0]])
    maximum = np.nanmax(answers)
    for role in (role for role in _REFERENCE_ROLES if role in values):
        cells = columns[role]
        if len(cells.labels) > 8 or "" in cells.missing or any(label.endswith("%") for label in cells.labels):
            continue
        codes = set(np.unique(values[role][~np.isnan(values[role])]).tolist())
        if role == "truth" and codes - {8, 9, 88, 98, 99} == {0, 1} != codes:
            cause = f"give --missing truth={max(codes):g} if that is a missing-value code"
        elif (codes in ({1, 2}, {-1, 1}) and maximum > 4) or (
            codes in ({0, 1, 2}, {1, 2, 3}) and maximum > 11
        ):
            cause = f'give each its value on that scale in a spec, as in [labels.{role}] "{min(codes):g}" = 0'
        elif role == "advice" and codes == {0, 1} and 4 < maximum <= 10:
            cause = f'give each its value on that scale in a spec, as in [labels.advice] "1" = {maximum:g}'
        else:
            continue
        raise InputError(
            f"{decoder.source}: '{cells.headers[0]}' has only the values "
            f"{', '.join(f'{code:g}' for code in sorted(codes))}, which appear to be codes of classes beside "
            f"estimates up to {maximum:g}. Either {cause}, or --missing {role}= if the column has no codes."
        )


def _infer_class_values(source: str, estimates: list[Floats], threshold: float | None) -> Limits:
    """Return the values of a truth of 0 and of 1: the extremes of `estimates`, around `threshold`."""
    values = np.concatenate([*estimates, []])
    if np.isnan(values).all():
        return 0.0, 1.0
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    if threshold is None or not low < threshold <= high:
        raise InputError(
            f"{source}: the truth is 0 or 1, and the estimates run from {low:g} to {high:g}. Give their "
            "scale with --range LOW HIGH or --categories, or the lowest positive estimate with --threshold."
        )
    return low, high


def _infer_limits(answers: Iterable[Floats]) -> Limits | None:
    """Return (0, 1) or (0, 100) if `answers` lie in it; None if their maximum suggests a rating scale."""
    values = np.concatenate([*answers, []])
    values = values[~np.isnan(values)]
    if not values.size or values.min() < 0:
        return None
    return (0.0, 1.0) if values.max() <= 1 else PERCENT_LIMITS if 11 < values.max() <= 100 else None


def _contains_only(values: Floats, allowed: Limits) -> bool:
    return bool((np.isin(values, allowed) | np.isnan(values)).all())


def reject_mixed_scales(source: str, columns: Mapping[str, Floats], *, check_ratio: bool = False) -> None:
    """Raise `InputError` if the largest magnitude is at most 1 in one column and above 2 in another.

    Args:
        source: The file's name, for the error message.
        columns: The values that should have one scale, by name.
        check_ratio: Also raise if the largest magnitudes of two columns differ by a factor of 10 or more.
    """
    ranges = {
        name: (np.nanmin(values), np.nanmax(values))
        for name, values in columns.items()
        if not np.isnan(values).all()
    }
    magnitudes = [magnitude for bounds in ranges.values() if (magnitude := np.abs(bounds).max()) > 0]
    has_fractions = any(small <= 1 < 2 < large for small, large in itertools.permutations(magnitudes, 2))
    if has_fractions or (check_ratio and magnitudes and 10 * min(magnitudes) <= max(magnitudes)):
        # Beside percentages, 0 and 1 are rejected whatever the range.
        can_confirm = check_ratio and not (has_fractions and max(magnitudes) > 10)
        hint = ". If the values are right, confirm them with --range" if can_confirm else ""
        raise InputError(
            f"{source} has columns that should share a scale and do not. Rescale one, or recode it in a "
            f'spec, as in [labels.advice] "1" = 100{hint}:',
            (f"{name} runs from {low:g} to {high:g}" for name, (low, high) in ranges.items()),
        )
