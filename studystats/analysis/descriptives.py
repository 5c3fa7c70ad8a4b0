"""Descriptive statistics: weights of advice, rates of agreement and reliance, trust, and traits."""

from dataclasses import dataclass

import numpy as np

from studystats.analysis.trials import (
    WITH_RIGHT_ADVICE,
    WITH_WRONG_ADVICE,
    AdviceWeights,
    TrialMeasures,
    compute_row_means,
    format_real_rate,
    keep_where,
)
from studystats.inference.crossed import CrossedDesign
from studystats.inference.pvalues import Floats, Mask
from studystats.inference.reliability import Reliability, compute_cronbach_alpha
from studystats.responses.coding import Categories
from studystats.responses.reader import Responses

MAX_TRAIT_LEVELS = 12


@dataclass(frozen=True)
class SampleSummary:
    """The distribution of the `n` values that are not missing. `sd` is the sample standard deviation."""

    name: str
    n: int
    mean: float | None = None
    sd: float | None = None
    minimum: float | None = None
    lower_quartile: float | None = None
    median: float | None = None
    upper_quartile: float | None = None
    maximum: float | None = None

    @classmethod
    def from_values(cls, name: str, values: Floats) -> SampleSummary:
        """Summarise `values`, ignoring NaN, under the label `name`."""
        observed = np.sort(values[~np.isnan(values)])
        if not (n := len(observed)):
            return cls(name, 0)
        quartiles = np.interp(np.arange(5) / 4 * (n - 1), np.arange(n), observed).tolist()
        return cls(
            name, n, float(observed.mean()), float(observed.std(ddof=1)) if n > 1 else None, *quartiles
        )


@dataclass(frozen=True)
class Rate:
    """`count` of `n` trials, with a 95% interval `ci` that treats participants and cases as sampled."""

    count: int
    n: int
    rate: float | None
    ci: tuple[float, float] | None
    definition: str


@dataclass(frozen=True)
class WeightSummary:
    """`n` trials have a weight; in `undefined` the first estimate is the advice; `missing` lack a value."""

    n: int
    undefined: int
    missing: int
    mean_absolute: float | None
    mean_signed: float | None
    mean_clipped: float | None
    mean_bounded: float | None
    median_absolute: float | None
    unmoved: int
    moved_away: int
    overshot: int


@dataclass(frozen=True)
class Reliance:
    """Each rate carries its definition, and is None where the table lacks its columns. Trials without advice
    do not count.
    """

    switch_fraction: Rate | None
    accuracy_before: Rate | None
    accuracy_after: Rate | None
    advice_accuracy: Rate | None
    rair: Rate | None
    rsr: Rate | None
    over_reliance: Rate | None
    self_reliance: Rate | None
    spoiled: Rate | None
    agreed_with_right_advice: Rate | None
    agreed_with_wrong_advice: Rate | None
    error_before: float | None
    error_after: float | None


@dataclass(frozen=True)
class AccuracySummary:
    """The fraction of `n` trials that were correct `before` and `after`, in the subset `name`."""

    name: str
    n: int
    before: float | None
    after: float | None


@dataclass(frozen=True)
class TraitSummary:
    """A numeric trait's `summary`, or the `counts` of a categorical one. Free text has neither."""

    name: str
    answered: int
    summary: SampleSummary | None = None
    counts: dict[str, int] | None = None


@dataclass(frozen=True)
class TrustSummary:
    """`overall` is the median of the factors' means. `reliability` is over all `questions`, in their order.

    A factor has one question, or several named "factor/question", whose mean is a participant's score.
    """

    overall: float
    range: tuple[float, float] | None
    factors: list[SampleSummary]
    questions: list[SampleSummary]
    participants: list[SampleSummary]
    reliability: Reliability


def compute_mean(values: Floats | None) -> float | None:
    """Return the mean of `values`, ignoring NaN; None if there are none."""
    return None if values is None or np.isnan(values).all() else float(np.nanmean(values))


def compute_rate(responses: Responses, events: Floats | None, definition: str) -> Rate | None:
    """Return the mean of the indicators `events` over the trials of `responses`, with its `definition`."""
    if events is None:
        return None
    included = ~np.isnan(events)
    indicators = events[included] == 1
    design = CrossedDesign(responses.participant[included], responses.case[included])
    interval = None if design.check_estimability() else design.compute_rate_interval(indicators)
    return Rate(int(indicators.sum()), len(indicators), compute_mean(events), interval, definition)


def summarise_weights(trials: TrialMeasures, level: Mask | None = None) -> WeightSummary | None:
    """Summarise the weights of advice of `trials`, or the comparable weights of the trials of one `level`."""
    if (source := trials.weights if level is None else trials.comparable_weights) is None:
        return None
    mask = ~trials.is_unadvised & (True if level is None else level)
    weights, values = AdviceWeights(source.signed[mask]), trials.responses.values
    missing = int(np.isnan(values["initial"] + values["advice"] + values["final"])[mask].sum())
    absolute = SampleSummary.from_values("", weights.absolute)
    return WeightSummary(
        n=absolute.n,
        undefined=len(weights.signed) - absolute.n - missing,
        missing=missing,
        mean_absolute=absolute.mean,
        mean_signed=compute_mean(weights.signed),
        mean_clipped=compute_mean(weights.clipped),
        mean_bounded=compute_mean(weights.bounded),
        median_absolute=absolute.median,
        unmoved=int((weights.signed == 0).sum()),
        moved_away=int((weights.signed < 0).sum()),
        overshot=int((weights.signed > 1).sum()),
    )


def summarise_reliance(trials: TrialMeasures) -> Reliance | None:
    """Return the reliance measures of `trials`, if it has any. RAIR and RSR are Schemmer et al.'s (2023)."""
    rair, rsr = (trials.select_conflict_accuracy(advice_correct=correct) for correct in (True, False))
    only_advice = "where the first estimate was wrong and the advice right"
    only_initial = "where the first estimate was right and the advice wrong"
    over, under, spoiled = "agreed, where the advice was wrong", "disagreed, where the advice was right", None
    if rsr is not None and trials.initial_correct is not None and trials.final_correct is not None:
        over, under = f"ended with the advice and wrong, {only_initial}", f"ended wrong, {only_advice}"
        spoiled = keep_where(rsr == 0, ~np.isnan(trials.initial_correct + trials.final_correct))

    rates: dict[bytes, Rate | None] = {}

    def to_rate(events: Floats | None, definition: str) -> Rate | None:
        """Return the rate of `events`, without a new model if their complement had one."""
        if (events := trials.keep_advised(events)) is None:
            return None
        key, complement_key = (
            np.nan_to_num(values, nan=2).astype(np.int8).tobytes() for values in (events, 1 - events)
        )
        if (other := rates.get(complement_key)) and other.ci:
            interval = 1 - other.ci[1], 1 - other.ci[0]
            return Rate(other.n - other.count, other.n, compute_mean(events), interval, definition)
        rates[key] = compute_rate(trials.responses, events, definition)
        return rates[key]

    reliance = Reliance(
        switch_fraction=to_rate(
            trials.switch, "ended with the advice, where the first estimate disagreed with it"
        ),
        accuracy_before=to_rate(trials.initial_correct, "the first estimate was right"),
        accuracy_after=to_rate(trials.final_correct, "the final estimate was right"),
        advice_accuracy=to_rate(trials.advice_correct, "the advice was right"),
        rair=to_rate(rair, f"ended right, {only_advice}"),
        rsr=to_rate(rsr, f"ended right, {only_initial}"),
        over_reliance=to_rate(trials.over_reliance, over),
        self_reliance=to_rate(trials.self_reliance, under),
        spoiled=to_rate(spoiled, "a right first estimate ended wrong after wrong advice, of all trials"),
        agreed_with_right_advice=to_rate(
            trials.select_agreement(advice_correct=True), "agreed, where the advice was right"
        ),
        agreed_with_wrong_advice=to_rate(
            trials.select_agreement(advice_correct=False), "agreed, where the advice was wrong"
        ),
        error_before=compute_mean(trials.keep_advised(trials.compute_error("initial"))),
        error_after=compute_mean(trials.keep_advised(trials.compute_error("final"))),
    )
    return reliance if any(measure is not None for measure in vars(reliance).values()) else None


def summarise_accuracy(trials: TrialMeasures, advice_accuracy: float | None) -> list[AccuracySummary]:
    """Return the accuracy in each of `trials.advice_subsets`, and with advice of `advice_accuracy`."""
    if (final := trials.final_correct) is None:
        return []
    initial = np.full_like(final, np.nan) if trials.initial_correct is None else trials.initial_correct
    summaries = {
        name: AccuracySummary(name, n, compute_mean(initial[mask]), compute_mean(final[mask]))
        for name, mask in trials.advice_subsets.items()
        if (n := int((~np.isnan(final[mask])).sum()))
    }
    right, wrong = summaries.get(WITH_RIGHT_ADVICE), summaries.get(WITH_WRONG_ADVICE)
    if advice_accuracy is None or right is None or wrong is None:
        return list(summaries.values())
    before, after = (
        None if first is None or second is None else advice_accuracy * first + (1 - advice_accuracy) * second
        for first, second in ((right.before, wrong.before), (right.after, wrong.after))
    )
    return [
        *summaries.values(),
        AccuracySummary(format_real_rate(advice_accuracy), right.n + wrong.n, before, after),
    ]


def summarise_trust(responses: Responses) -> TrustSummary | None:
    """Summarise the trust ratings of `responses` (X-ray paper, Figure 3); None if there are none."""
    if all(np.isnan(scores).all() for scores in responses.trust.values()):
        return None
    items: dict[str, list[Floats]] = {}
    for name, scores in responses.trust.items():
        items.setdefault(name.partition("/")[0].strip(), []).append(scores)
    factors = [SampleSummary.from_values(name, compute_row_means(scores)) for name, scores in items.items()]
    table = np.column_stack(list(responses.trust.values()))
    return TrustSummary(
        overall=float(np.median([factor.mean for factor in factors if factor.mean is not None])),
        range=responses.trust_range,
        factors=factors,
        questions=[SampleSummary.from_values(name, scores) for name, scores in responses.trust.items()],
        participants=list(map(SampleSummary.from_values, responses.participants, table, strict=True)),
        reliability=compute_cronbach_alpha(table),
    )


def summarise_trait(name: str, values: Floats | Categories) -> TraitSummary:
    """Summarise the participants' `values` of the trait `name`."""
    if not isinstance(values, Categories):
        summary = SampleSummary.from_values(name, values)
        return TraitSummary(name, summary.n, summary)
    counts = np.bincount(values.codes + 1, minlength=len(values.levels) + 1)[1:].tolist()
    by_level = dict(zip(values.levels, counts, strict=True)) if len(counts) <= MAX_TRAIT_LEVELS else None
    return TraitSummary(name, sum(counts), counts=by_level)


def count_preferences(responses: Responses) -> dict[str, dict[str, int]] | None:
    """For each role in `responses`, count the participants who prefer each explanation."""
    by_name = {name.casefold(): values for name, values in responses.traits.items()}
    role, choice = by_name.get("role"), by_name.get("preference")
    if not (isinstance(role, Categories) and isinstance(choice, Categories)):
        return None
    if max(len(role.levels), len(choice.levels)) > 10 * MAX_TRAIT_LEVELS:
        return None
    counts = np.zeros((len(role.levels) + 1, len(choice.levels) + 1), int)
    np.add.at(counts, (role.codes, choice.codes), 1)
    return {
        name: dict(zip(choice.levels, row[:-1].tolist(), strict=True))
        for name, row in zip([*role.levels, "role not given"], counts, strict=True)
        if row[:-1].any()
    }


def summarise_first_estimates(responses: Responses) -> list[SampleSummary]:
    """Summarise the numeric first estimates of `responses` for each case."""
    if "initial" not in responses.values or responses.scale.categories:
        return []
    by_case = responses.values["initial"][np.argsort(responses.case, kind="stable")]
    parts = np.split(by_case, np.bincount(responses.case).cumsum()[:-1])
    return [SampleSummary.from_values(case, part) for case, part in zip(responses.cases, parts, strict=True)]


def summarise_by_level(trials: TrialMeasures, name: str, values: Floats) -> list[SampleSummary]:
    """Summarise the `values` of the measure `name` in all `trials`, and in each level."""
    by_level = {f"{name}, {level}": values[mask] for level, mask in trials.levels.items()}
    return [SampleSummary.from_values(*item) for item in ({name: values} | by_level).items()]


def summarise_calibration(trials: TrialMeasures) -> list[SampleSummary]:
    """Summarise the Brier scores of the estimates in `trials`, and of the advice if it is a probability."""
    summaries = []
    for role in ["advice"] * (not trials.responses.advice_is_category.any()) + ["initial", "final"]:
        if (scores := trials.compute_brier_score(role)) is not None:
            summaries += summarise_by_level(trials, role, scores)[: None if role == "final" else 1]
    return summaries
