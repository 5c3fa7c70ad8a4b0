"""Responses arranged as [levels, readers, cases], with a binary truth.

The levels are the combinations of the conditions. Without conditions they are the first and the final answer,
or else the sessions. Within a level, only a reader's first reading of a case is used. Where the ratings are
the only answers, `advice` is the model's score on any scale, or its decision as 0 or 1.
"""

from dataclasses import dataclass

import numpy as np

from studystats.analysis.descriptives import compute_mean
from studystats.analysis.trials import TrialMeasures, keep_where
from studystats.common.errors import InputError, format_count, format_names
from studystats.common.normalization import match_labels, normalize_label, normalize_name, parse_number
from studystats.inference.discrimination import compute_auroc
from studystats.inference.pvalues import Codes, Floats, Mask
from studystats.inference.readers.performance import (
    Covariance,
    Performance,
    compute_auc,
    compute_success_rate,
)
from studystats.responses.cells import combine_codes
from studystats.responses.coding import BINARY_LABELS
from studystats.responses.reader import MAX_LEVELS, Responses
from studystats.responses.specs.spec import Spec

MEASURES = ("auc", "sensitivity", "specificity")
MAX_ARRAY_SIZE = 10_000_000
# The largest difference between the model's accuracy on the cases and its real one that permits a verdict.
MAX_ACCURACY_BIAS = 0.02
_SEVERAL_MODELS = "A comparison with the model alone is omitted, since the advice on a case varies"


class ReadingsUnavailableError(InputError):
    """The responses allow no reader analysis. The message says what it needs."""


@dataclass(frozen=True)
class Answers:
    """The `ratings` and binary `decisions` of readers or a model; NaN if missing, None if not available."""

    ratings: Floats | None
    decisions: Floats | None

    def compute_performance(
        self, measure: str, is_positive: Mask, covariance: Covariance
    ) -> Performance | None:
        """Return one of `MEASURES` against the truth `is_positive`, or None if the answers cannot give it."""
        if measure == "auc":
            return None if self.ratings is None else compute_auc(self.ratings, is_positive, covariance)
        if self.decisions is None:
            return None
        if measure == "sensitivity":
            return compute_success_rate(self.decisions, is_positive)
        return compute_success_rate(1 - self.decisions, ~is_positive)


@dataclass(frozen=True)
class Readings:
    """A reader study.

    Attributes:
        factor: The name of what differs between the `levels`.
        levels: The labels of the first axis.
        positive: The label of the positive truth.
        is_positive: [cases], the truth.
        readers: [levels, readers, cases], the readers' answers.
        model: [cases], the model's answers.
        threshold: The lowest positive rating, if decisions come from one.
        decision_error: Why there are no decisions, if there are none.
        model_error: Why the cases are unfair to the model or the readers, if they are.
        notes: What was inferred or omitted.
    """

    factor: str
    levels: tuple[str, ...]
    positive: str
    is_positive: Mask
    readers: Answers
    model: Answers
    threshold: float | None
    decision_error: str
    model_error: str
    notes: list[str]


def arrange_readings(trials: TrialMeasures) -> Readings:
    """Return the readings in `trials`.

    The ratings are the column `rating`, or else numeric final estimates. The levels are the combinations of
    the conditions; without conditions, the answers before and after the advice, or else the sessions.

    Raises:
        ReadingsUnavailableError: There is no binary truth, or no answer that can be compared with it.
    """
    responses, notes = trials.responses, list[str]()
    values, scale = responses.values, responses.scale
    if "truth" not in values or not {"rating", "final"} & values.keys():
        raise ReadingsUnavailableError("needs the column truth, and rating or final")
    truth = _reduce_by_case(responses, values["truth"])
    if truth is None:
        raise ReadingsUnavailableError("needs one truth for each case")
    positive, label = _find_positive_truth(responses, truth, notes)
    has_truth = ~np.isnan(truth)
    has_estimates = "final" in values and not scale.categories
    threshold, decision_error = _find_threshold(trials)

    def get_answers(rating: Floats | None, estimate: Floats | None) -> Answers:
        basis = estimate if "final" in values else rating
        if basis is None or decision_error:
            return Answers(rating, None)
        is_called = basis == positive if threshold is None else basis >= threshold
        return Answers(rating, keep_where(is_called, ~np.isnan(basis)))

    rating_roles = ("initial_rating", "rating") if "rating" in values else ("initial", "final")
    initial, final = (
        get_answers(values.get(role) if "rating" in values or has_estimates else None, values.get(stage))
        for role, stage in zip(rating_roles, ("initial", "final"), strict=True)
    )
    factor, levels, codes = _find_levels(responses)
    notes += _describe_level_order(responses.spec, levels)
    stages = [final]
    if not factor and rating_roles[0] in values:
        factor, levels, stages = "answer", ("initial", "final"), [initial, final]
    elif not factor and responses.session:
        factor, levels, codes = "session", responses.session.levels, responses.session.codes
    shape = (len(levels), len(responses.participants), len(responses.cases))
    if len(levels) > MAX_LEVELS or np.prod(shape) > MAX_ARRAY_SIZE:
        raise ReadingsUnavailableError(
            f"is limited to {MAX_LEVELS} levels, and {MAX_ARRAY_SIZE:,} levels x readers x cases"
        )
    rows = np.flatnonzero(codes >= 0)
    if responses.session:
        rows = rows[np.argsort(responses.session.codes[rows], kind="stable")]
    keys = np.ravel_multi_index((codes[rows], responses.participant[rows], responses.case[rows]), shape)
    keys, first_indices = np.unique(keys, return_index=True)
    if repeat_count := len(rows) - len(keys):
        notes.append(f"Only the first reading of a case in a level is used; {repeat_count:,} later are not")
    if not has_truth.all():
        notes.append(f"Not used, for lack of a truth: {format_count(int((~has_truth).sum()), 'case')}")

    def arrange_values(columns: list[Floats | None]) -> Floats | None:
        table = np.full(shape, np.nan)
        for index, column in enumerate(columns):
            if column is not None:
                table.flat[keys + index * table[0].size] = column[rows[first_indices]]
        return None if columns[-1] is None else table[..., has_truth]

    def select_cases(column: Floats | None) -> Floats | None:
        by_case = None if column is None else _reduce_by_case(responses, column)
        if column is not None and by_case is None and _SEVERAL_MODELS not in notes:
            notes.append(_SEVERAL_MODELS)
        return None if by_case is None or np.isnan(by_case).all() else by_case[has_truth]

    model = _get_model_answers(responses, get_answers(None, values.get("advice")).decisions)
    readers = Answers(
        arrange_values([stage.ratings for stage in stages]),
        arrange_values([stage.decisions for stage in stages]),
    )
    if readers.ratings is None and readers.decisions is None:
        raise ReadingsUnavailableError(decision_error)
    return Readings(
        factor=factor,
        levels=levels,
        positive=label,
        is_positive=truth[has_truth] == positive,
        readers=readers,
        model=Answers(select_cases(model.ratings), select_cases(model.decisions)),
        threshold=threshold,
        decision_error=decision_error,
        model_error=_check_case_selection(trials),
        notes=notes,
    )


def _describe_level_order(spec: Spec, levels: tuple[str, ...]) -> list[str]:
    """Return a note if `spec` tests non-inferiority, and only the alphabet has ordered the `levels`."""
    has_margin = not set(map(normalize_name, spec.margins)).isdisjoint(MEASURES)
    if not has_margin or spec.levels or len(levels) < 2 or None not in map(parse_number, levels):
        return []
    return [
        f"The test is whether '{levels[1]}' is non-inferior to '{levels[0]}', which is first in alphabetical "
        "order; [analysis] levels in a spec sets the order"
    ]


def _check_case_selection(trials: TrialMeasures) -> str:
    """Return a message if the model's accuracy in `trials` is not the real one that their spec states."""
    real_accuracy, accuracy = trials.responses.spec.advice_accuracy, compute_mean(trials.advice_correct)
    if real_accuracy is None or accuracy is None or abs(accuracy - real_accuracy) <= MAX_ACCURACY_BIAS:
        return ""
    return f"no verdict: the model is right on {accuracy:.0%} of these cases and {real_accuracy:.0%} of all"


def _reduce_by_case(responses: Responses, values: Floats) -> Floats | None:
    """Return the one value of `values` in each case's trials, ignoring NaN; None if a case has two."""
    by_case, has_value = np.full(len(responses.cases), np.nan), ~np.isnan(values)
    by_case[responses.case[has_value]] = values[has_value]
    return by_case if (by_case[responses.case] == values)[has_value].all() else None


def _find_positive_truth(responses: Responses, truth: Floats, notes: list[str]) -> tuple[float, str]:
    """Return the value in `truth` that is positive, and its label. An inference is appended to `notes`."""
    scale, ratings = responses.scale, responses.values.get("rating")
    classes = np.unique(truth[~np.isnan(truth)]).tolist()
    is_categorical = scale.categories or scale.binary_truth or "final" not in responses.values
    if len(classes) < 2 or not is_categorical:
        raise ReadingsUnavailableError("needs a binary truth, with positive and negative cases")
    labels = [scale.categories[int(value)] if scale.categories else f"{value:g}" for value in classes]
    if "final" in responses.values and not scale.categories:
        return classes[-1], "positive"
    if (declared := responses.spec.positive) is not None:
        if not (matches := match_labels(labels, [declared])):
            raise InputError(f"--positive is '{declared}', but the truth has only: {format_names(labels)}.")
        index = labels.index(next(iter(matches)))
    elif [BINARY_LABELS.get(normalize_label(label)) for label in labels] in ([0, 1], [1, 0]):
        index = int(BINARY_LABELS[normalize_label(labels[1])])
    elif len(classes) == 2 and ratings is not None:
        is_rated = ~np.isnan(ratings + truth[responses.case])
        index = int(compute_auroc(truth[responses.case][is_rated] == classes[1], ratings[is_rated]) > 0.5)
        notes.append(
            f"'{labels[index]}' is taken as positive, since its ratings are higher; --positive sets it"
        )
    else:
        raise ReadingsUnavailableError(f"needs --positive to name one of {format_names(labels)}")
    return classes[index], labels[index]


def _find_threshold(trials: TrialMeasures) -> tuple[float | None, str]:
    """Return the lowest positive answer, or None for categories, and the reason if there are no decisions."""
    responses = trials.responses
    if "final" in responses.values:
        if responses.scale.categories:
            return None, ""
        threshold, error = responses.scale.threshold, trials.threshold_error
    else:
        ratings = responses.values["rating"]
        ratings, threshold, error = ratings[~np.isnan(ratings)], responses.spec.threshold, None
        if threshold is None and np.isin(ratings, (0, 1)).all():
            threshold = 1.0
        elif threshold is not None and ratings.size and not ratings.min() < threshold <= ratings.max():
            raise InputError(
                f"The ratings run from {ratings.min():g} to {ratings.max():g}, all on one side of the "
                f"threshold {threshold:g}. Give --threshold the lowest positive rating."
            )
    return threshold, "needs --threshold, the lowest positive rating" if threshold is None else error or ""


def _find_levels(responses: Responses) -> tuple[str, tuple[str, ...], Codes]:
    """Return the names of the conditions, the labels of their combinations, and each trial's combination."""
    factors = {name: factor for name, factor in responses.conditions.items() if len(factor.levels) > 1}
    if not factors:
        return "", ("all",), np.zeros(len(responses.case), np.intp)
    table = np.array([factor.codes for factor in factors.values()])
    _, first_rows, codes = np.unique(combine_codes(*table), return_index=True, return_inverse=True)
    combinations = table[:, first_rows].T[: 100 * MAX_LEVELS]
    labels = {}
    for index, combination in enumerate(combinations):
        # An empty cell is missing data if other trials have a level there. Otherwise the factor does not
        # apply, like the explanation in an arm without advice.
        if ((combinations == combination) | (combination < 0)).all(axis=1).sum() == 1:
            pairs = zip(factors.values(), combination, strict=True)
            labels[index] = ", ".join(factor.levels[code] for factor, code in pairs if code >= 0)
    indices = np.full(len(first_rows), -1)
    indices[list(labels)] = range(len(labels))
    return ", ".join(factors), tuple(labels.values()), indices[codes]


def _get_model_answers(responses: Responses, advised_decisions: Floats | None) -> Answers:
    """Return the model's answer in each trial, given the `advised_decisions` on the estimates' scale."""
    if (scores := responses.values.get("model_rating")) is not None:
        is_binary = np.isin(scores[~np.isnan(scores)], (0, 1)).all()
        return Answers(None, scores) if is_binary else Answers(scores, None)
    advice = responses.values.get("advice")
    return Answers(
        None if advice is None else keep_where(advice, ~responses.advice_is_category), advised_decisions
    )
