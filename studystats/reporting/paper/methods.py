"""The methods paragraph of the report."""

import platform
from collections.abc import Iterator
from importlib import metadata

import numpy as np
import scipy

from studystats.analysis.advice.team import TEAM
from studystats.analysis.changes import AS_SAMPLED
from studystats.analysis.design import DesignSummary
from studystats.analysis.outcomes import get_outcome
from studystats.analysis.results import Results
from studystats.analysis.verdicts import SIGN_TEST, UNANSWERABLE
from studystats.common.errors import format_count
from studystats.inference.crossed import CLUSTERED, PAIR_TERM
from studystats.inference.ranks import MAX_EXACT_DIFFERENCES, MAX_EXACT_PAIRS
from studystats.reporting.readers.text import describe_reader_methods
from studystats.reporting.wording import MIXED_ADVICE_NOTE, collect_rates, format_study_size

_MODEL = (
    "Means and differences came from linear mixed models, fitted by restricted maximum likelihood, with "
    "crossed random intercepts for participants and cases."
)
# A sentence on each part of a formula that a model of the study has.
_MODEL_PARTS = {
    "1 + x ||": "Where the design allowed, they had uncorrelated random slopes.",
    "0 + side": "Separate groups of participants or of cases each had their own variance.",
    PAIR_TERM: "A participant's readings of one case shared a further random intercept.",
}
_TESTS = (
    "Degrees of freedom were Satterthwaite's, lowered where participants and cases, or the groups, differed "
    "in number. Tests were two-sided at 5%, with Holm's correction within each family of comparisons; 95% "
    "intervals were not adjusted."
)
_RANK_METHODS = {
    "exact": f"exact given the ties, up to {MAX_EXACT_DIFFERENCES:,} differences or, for two samples, "
    f"{MAX_EXACT_PAIRS:,} pairs",
    "classic": "with the defaults of R 3.6",
    "normal": "by normal approximation with a continuity correction",
}


def format_methods(results: Results) -> str:
    """Return a methods paragraph for a paper, on the analyses in `results`."""
    return " ".join(
        [*_describe_data(results), *_describe_inference(results), *_describe_published_tests(results)]
    )


def _describe_data(results: Results) -> Iterator[str]:
    data, responses = results.data, "simulated responses" if results.simulated else "responses"
    yield (
        f"We analysed the {responses} ({format_study_size(results)}) "
        f"with cxrjax {metadata.version('cxrjax')} (Python {platform.python_version()}, "
        f"NumPy {np.__version__}, SciPy {scipy.__version__})."
    )
    yield from _describe_design(results.design)
    if record := results.preregistration:
        departures = "; ".join(record.departures) or "none"
        yield f"The plan was recorded on {record.registered_at[:10]}. Departures from it: {departures}."
    if data.dropped:
        yield f"We left out {'; '.join(f'{count:,} {reason}' for reason, count in data.dropped.items())}."
    if weight := results.weight_of_advice:
        yield (
            "The weight of advice was (final - initial) / (advice - initial); inference used this signed "
            "value, bounded to -1 to 1. It was undefined where the first estimate equalled the advice "
            f"({format_count(weight.undefined, 'trial')})."
        )
    if data.mixed_advice:
        yield f"{MIXED_ADVICE_NOTE}."
    if data.scale.threshold is not None:
        yield f"Values of {data.scale.threshold:g} or more counted as positive."
    if data.scale.tolerance is not None:
        yield f"An estimate within {data.scale.tolerance:g} of the truth counted as correct."


def _describe_design(design: DesignSummary) -> Iterator[str]:
    for factor in design.factors:
        participants, cases = (
            "within" if flag else "between" for flag in (factor.within_participants, factor.within_cases)
        )
        yield (
            f"The factor {factor.name} ({', '.join(level.name for level in factor.levels)}) varied "
            f"{participants} participants and {cases} cases."
        )
    if design.repeated_readings:
        sessions = f", over {design.sessions:,} reading sessions" * (design.sessions > 1)
        count = format_count(design.repeated_readings, "trial")
        yield f"In {count}, a participant read a case again{sessions}."


def _describe_factorial_models(results: Results) -> Iterator[str]:
    for model in results.models:
        adjustment = f", adjusted for {', '.join(model.covariates)}" * bool(model.covariates)
        yield (
            f"Marginal means and contrasts of {get_outcome(model.outcome).label} by "
            f"{' x '.join(model.factors)}{adjustment} (n = {model.n:,}) came from "
            + ("least squares with clustered errors." if model.formula == CLUSTERED else f"{model.formula}.")
        )
    if any(model.logistic_formula for model in results.models):
        yield (
            "Odds ratios came from logistic models with the same participant and case effects, fitted by "
            "Laplace's approximation."
        )


def _describe_inference(results: Results) -> Iterator[str]:
    yield from describe_reader_methods(results)
    if formulas := " ".join(
        {result.model for result in results.comparisons if result.model and "~" in result.model}
    ):
        yield _MODEL
        yield from (sentence for part, sentence in _MODEL_PARTS.items() if part in formulas)
    if any(result.is_proportion and result.se for result in results.comparisons):
        yield "Binary outcomes were analysed as risk differences."
    if names := [name for name, (outcome, _) in results.variables.outcomes.items() if outcome.per_block]:
        yield f"Measures taken once per block ({', '.join(names)}) had no case effects."
    yield from _describe_factorial_models(results)
    if any(result.p is not None for result in results.comparisons):
        yield _TESTS
    if results.calibration:
        yield "Calibration was measured by the Brier score."
    if any(team.verdict != UNANSWERABLE for team in results.team):
        yield "The team counted as better than both the reader and the model alone if both tests favoured it."
    if any(result.model == CLUSTERED for result in results.comparisons):
        yield "Designs too large for that model used standard errors clustered by participant and by case."
    if any(result.model == SIGN_TEST for result in results.comparisons):
        yield "An effect with no scatter was tested by its sign, over the fewer of participants and cases."
    if any(result.family == AS_SAMPLED for result in results.comparisons):
        yield "Changes under right and under wrong advice were also weighted by the model's real error rate."
    if results.primary:
        label = "the team's performance" if results.primary == TEAM else get_outcome(results.primary).label
        yield (
            f"The primary outcome was {label}; the other analyses are exploratory. Its comparisons were "
            "corrected apart from theirs, and separately for each condition."
        )
    if margins := {result.outcome: result.margin for result in results.comparisons if result.margin}:
        stated = "; ".join(f"{margin:g} for {get_outcome(name).label}" for name, margin in margins.items())
        yield f"Equivalence was tested by two one-sided tests, with a margin of {stated}."
    if "findings" in margins:
        yield "For a finding, that test was on the size of the move where its slider was moved."
    if collect_rates(results):
        yield "Rates have Wilson intervals at the effective sample size that the crossed model implies."
    if results.trust:
        yield "Overall trust was the median of the factors' means, and reliability was Cronbach's alpha."


def _describe_published_tests(results: Results) -> Iterator[str]:
    published = results.published
    if published.above_zero or published.findings or published.changes:
        yield (
            "For comparison with earlier studies we also report trial-level Wilcoxon tests "
            f"({_RANK_METHODS[published.method]}; zeros dropped), which take trials as independent and were "
            "not corrected for multiplicity."
        )
