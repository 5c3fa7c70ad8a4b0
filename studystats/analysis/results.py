"""Every analysis that a response table allows, in one result."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from studystats.analysis import descriptives
from studystats.analysis.advice.assistance import adapt_contrasts, select_performance_outcome
from studystats.analysis.advice.published import PublishedTests, run_published_tests
from studystats.analysis.advice.sliders import SliderSummary, summarise_sliders
from studystats.analysis.advice.team import TEAM, TeamPerformance, compare_team
from studystats.analysis.contrasts import build_difference, iter_contrasts
from studystats.analysis.design import DesignSummary, summarise_design
from studystats.analysis.factorial.results import FactorialModel, fit_factorial_models, merge_comparisons
from studystats.analysis.factorial.variables import Variables
from studystats.analysis.outcomes import OUTCOMES, Outcome, compute_outcomes
from studystats.analysis.preregistration import (
    PreregistrationSummary,
    compare_with_record,
    format_comparison_name,
)
from studystats.analysis.readers.readings import (
    MEASURES,
    Readings,
    ReadingsUnavailableError,
    arrange_readings,
)
from studystats.analysis.readers.results import ReaderAnalysis, ReaderComparison, analyse_readers
from studystats.analysis.subgroups import TraitSplit, split_participants
from studystats.analysis.trials import TrialMeasures, keep_where, list_secondary_pairs
from studystats.analysis.verdicts import (
    NOT_JUDGED,
    Comparison,
    Contrast,
    estimate_contrasts,
    get_holm_family,
)
from studystats.common.errors import InputError
from studystats.common.files import StrPath
from studystats.common.html.display import DisplayableResult, Frame, build_frame
from studystats.common.tables import TableSource
from studystats.inference.pvalues import check_choice
from studystats.inference.ranks import Method
from studystats.responses.loader import load_responses
from studystats.responses.reader import Comment, Responses
from studystats.responses.scale import Scale
from studystats.responses.specs.roles import match_name
from studystats.responses.specs.spec import Spec, read_spec


@dataclass(frozen=True)
class DataSummary:
    """The input. `dropped` counts the exclusions by reason, and `missing` the empty cells by role.

    `first_positive` is the fraction of first estimates at or above the scale's threshold, and
    `threshold_error` says why that threshold gives no decisions. With `mixed_advice`, some advice was a
    category and some a number, so comparisons use the weight towards the advised side of the threshold.
    """

    source: str
    rows: int
    trials: int
    participants: int
    cases: int
    scale: Scale
    dropped: dict[str, int]
    missing: dict[str, int]
    ignored: tuple[str, ...]
    first_positive: float | None
    threshold_error: str | None
    mixed_advice: bool


@dataclass(frozen=True, repr=False)
class Results(DisplayableResult):
    """The content of the report. A part is None or empty where `skipped` says why.

    Verdicts are in `comparisons`. `mixed_models` has the conventional models of the clipped weight, for
    comparison with other work, and `published` the papers' own tests. `main` is the `primary` outcome, or
    else the first that the table gives. `models` has the factorial models, `measures` the `measure:` columns,
    and `calibration` the Brier scores. `variables` and `readings` hold the analysed trials, and are not in
    the JSON.

    The field names, here and in the nested results, are the released keys of `study-stats --json`.
    """

    title: str
    simulated: bool
    primary: str | None
    data: DataSummary
    comparisons: list[Comparison]
    weight_of_advice: descriptives.WeightSummary | None
    weight_by_condition: dict[str, descriptives.WeightSummary | None]
    agreement: descriptives.Rate | None
    reliance: descriptives.Reliance | None
    accuracy: list[descriptives.AccuracySummary]
    sliders: SliderSummary | None
    trust: descriptives.TrustSummary | None
    statements: dict[str, str]
    mixed_models: list[Comparison]
    published: PublishedTests
    traits: list[descriptives.TraitSummary]
    preferences: dict[str, dict[str, int]] | None
    first_estimates: list[descriptives.SampleSummary]
    comments: list[Comment]
    skipped: dict[str, str]
    main: str | None
    design: DesignSummary
    models: list[FactorialModel]
    measures: list[descriptives.SampleSummary]
    calibration: list[descriptives.SampleSummary]
    team: list[TeamPerformance]
    variables: Variables = field(compare=False, repr=False, metadata={"json": False})
    readers: ReaderAnalysis | None = None
    preregistration: PreregistrationSummary | None = None
    researcher_note: str = ""
    readings: Readings | None = field(default=None, compare=False, repr=False, metadata={"json": False})

    def to_frame(self) -> Frame:
        """Return a row for each of `comparisons`, after those of `readers`, by its name."""
        readers = self.readers.comparisons if self.readers else []
        named: list[tuple[str, ReaderComparison | Comparison]] = [
            *((f"{item.measure}: {item.levels[1]} - {item.levels[0]}", item) for item in readers),
            *((item.name, item) for item in self.comparisons),
        ]
        numbers = ("estimate", "ci_low", "ci_high", "se", "df", "p", "p_holm", "margin", "p_equivalence")
        rows = [
            {**vars(item), **dict(zip(("ci_low", "ci_high"), item.ci or (), strict=False))}
            for _, item in named
        ]
        frame = build_frame(rows, [name for name, _ in named], [*numbers, "verdict", "reason", "exploratory"])
        return frame.astype(dict.fromkeys(numbers, float) | {"exploratory": "boolean"})

    def _build_display_frame(self) -> Frame:
        return self.to_frame().drop(columns=["se", "df"]).dropna(axis="columns", how="all")

    def _format_headline(self) -> str:
        return (
            f"{self.data.trials:,} {'simulated ' * self.simulated}trials of {self.data.participants:,} "
            f"participants on {self.data.cases:,} cases"
        )


def analyse(
    responses: TableSource | Responses,
    spec: StrPath | Spec | None = None,
    *,
    method: Method = "exact",
    encoding: str | None = None,
) -> Results:
    """Run every analysis that the responses allow, as `study-stats` does.

    Args:
        responses: A response table or DataFrame, a study's export or directory, or responses already read.
        spec: The layout and the analysis plan, or the path of its TOML file. By default it is the TOML file
            named like the table, if there is one. For a study or its export, it adds to the study's design.
        method: How the published rank tests compute p: "exact", "classic" or "normal".
        encoding: The table's text encoding; by default it is detected.
    """
    check_choice("method", method, Method)
    if not isinstance(responses, Responses):
        responses, spec = load_responses(responses, spec, encoding=encoding)
    elif spec is None:
        spec = responses.spec
    else:
        spec = responses.spec.merge_plan(spec if isinstance(spec, Spec) else read_spec(spec))

    trials, splits = TrialMeasures(responses), split_participants(responses, spec.subgroups)
    outcomes = compute_outcomes(trials)
    names = [*outcomes, *["findings"] * bool(responses.findings), *["trust"] * bool(responses.trust)]
    primary = match_name(spec.primary, [*names, *MEASURES, TEAM], "outcome") if spec.primary else None
    margins = {
        match_name(name, [*names, *MEASURES], "outcome"): margin for name, margin in spec.margins.items()
    }
    team = compare_team(trials, by_level=primary == TEAM)
    if primary == TEAM and not team:
        raise InputError(
            "The outcome 'team' needs advice, final and truth, and either initial or trials without advice."
        )
    default_main = select_performance_outcome(trials, outcomes) or next(iter(names), None)
    main = team[0].outcome if primary == TEAM else primary or default_main
    variables = Variables(trials, outcomes)
    models, unanswerable, skipped_models = fit_factorial_models(variables, spec, main, primary, margins)
    contrasts = iter_contrasts(trials, outcomes, main, splits, spec.advice_accuracy)
    contrasts = adapt_contrasts(trials, outcomes, contrasts, spec.advice_accuracy)
    comparisons, models = merge_comparisons(
        [*_estimate_under_plan(trials, contrasts, primary, margins), *unanswerable],
        models,
        has_covariates=bool(spec.covariates),
    )
    sliders = summarise_sliders(trials, comparisons)
    results = Results(
        title=spec.title or responses.title or Path(responses.source).name,
        simulated=spec.simulated or responses.simulated,
        primary=primary,
        data=_summarise_data(trials),
        comparisons=comparisons,
        weight_of_advice=descriptives.summarise_weights(trials),
        weight_by_condition={
            level: descriptives.summarise_weights(trials, mask)
            for level, mask in trials.levels.items()
            if trials.weights
        },
        agreement=descriptives.compute_rate(responses, trials.agreement, "agreed with the advice"),
        reliance=descriptives.summarise_reliance(trials),
        accuracy=descriptives.summarise_accuracy(trials, spec.advice_accuracy),
        sliders=sliders,
        trust=descriptives.summarise_trust(responses),
        statements={
            match_name(name, responses.trust, "trust item"): text for name, text in spec.statements.items()
        },
        mixed_models=_fit_conventional_models(trials),
        published=run_published_tests(trials, splits, sliders, method),
        traits=[descriptives.summarise_trait(name, values) for name, values in responses.traits.items()],
        preferences=descriptives.count_preferences(responses),
        first_estimates=descriptives.summarise_first_estimates(responses),
        comments=responses.comments,
        skipped={},
        main=main,
        design=summarise_design(trials, outcomes[main].values if main in outcomes else None),
        models=models,
        measures=[
            summary
            for name, (outcome, values) in outcomes.items()
            if outcome.label == name and name not in OUTCOMES
            for summary in descriptives.summarise_by_level(trials, name, values)
        ],
        calibration=descriptives.summarise_calibration(trials),
        team=team,
        variables=variables,
        researcher_note=spec.researcher_note,
    )
    results = replace(results, skipped=skipped_models | _list_skipped_analyses(results, trials, splits))
    return _add_preregistration(_add_reader_analysis(results, responses, spec, margins), responses, spec)


def _add_preregistration(results: Results, responses: Responses, spec: Spec) -> Results:
    """Return `results` with their `preregistration`, if any. What that does not list is then exploratory."""
    if (record := responses.preregistration) is None:
        return results
    planned, names = record["comparisons"], set(map(format_comparison_name, results.team))

    def flag_unplanned[Item: (Comparison, ReaderComparison)](items: list[Item]) -> list[Item]:
        names.update(map(format_comparison_name, items))
        return [replace(item, exploratory=format_comparison_name(item) not in planned) for item in items]

    comparisons, readers = flag_unplanned(results.comparisons), results.readers
    if readers:
        readers = replace(
            readers,
            comparisons=flag_unplanned(readers.comparisons),
            model_comparisons=flag_unplanned(readers.model_comparisons),
        )
    summary = compare_with_record(record, spec, results.data.participants, names)
    return replace(results, comparisons=comparisons, readers=readers, preregistration=summary)


def _add_reader_analysis(
    results: Results, responses: Responses, spec: Spec, margins: dict[str, float]
) -> Results:
    """Return `results` with `readers`, or with the reason for its absence if the user expects it."""
    try:
        readings = arrange_readings(TrialMeasures(replace(responses, spec=spec)))
    except ReadingsUnavailableError as error:
        if not {results.primary, *margins}.isdisjoint(MEASURES):
            raise InputError(f"The plan names a measure of the reader analysis, which {error}.") from error
        reasons = {"reader analysis": str(error)} if "rating" in responses.values else {}
        return replace(results, skipped=reasons | results.skipped)
    analysis = analyse_readers(
        responses,
        readings,
        covariance=spec.covariance,
        fixed=spec.fixed,
        margins=margins,
        primary=results.primary,
    )
    if {"initial", "final", "agreed"}.isdisjoint(responses.values):
        # A table of ratings alone has no estimates, and the analyses of advice are not missing from it.
        results = replace(results, data=replace(results.data, scale=Scale()), skipped={})
    return replace(results, readers=analysis, readings=readings)


def _estimate_under_plan(
    trials: TrialMeasures, contrasts: Iterable[Contrast], primary: str | None, margins: dict[str, float]
) -> list[Comparison]:
    """Estimate `contrasts` under the plan's `primary` outcome and its `margins`, by outcome name."""

    def apply_plan(contrast: Contrast) -> Contrast:
        name = contrast.outcome.name
        reason = trials.explain_missing_values(name) if np.isnan(contrast.values).all() else contrast.reason
        return replace(contrast, reason=reason, margin=margins.get(name))

    planned, copies = itertools.tee(map(apply_plan, contrasts))
    return [
        replace(
            result,
            holm_family=get_holm_family(contrast, primary),
            exploratory=contrast.secondary or primary not in (None, result.outcome),
        )
        for result, contrast in zip(estimate_contrasts(trials.responses, planned), copies, strict=True)
    ]


def _summarise_data(trials: TrialMeasures) -> DataSummary:
    responses = trials.responses
    is_missing = {role: np.isnan(values) for role, values in responses.values.items()}
    is_missing |= {name: factor.codes < 0 for name, factor in responses.conditions.items()}
    is_missing |= {name: np.isnan(first + second) for name, (first, second) in responses.measures.items()}
    threshold, initial = responses.scale.threshold, responses.values.get("initial")
    positive = (
        None if threshold is None or initial is None else keep_where(initial >= threshold, ~np.isnan(initial))
    )
    trial_count = len(responses.case)
    return DataSummary(
        source=responses.source,
        rows=responses.rows,
        trials=trial_count,
        participants=len(np.unique(responses.participant)) if trial_count else len(responses.participants),
        cases=len(responses.cases),
        scale=responses.scale,
        dropped=responses.dropped,
        missing={name: int(mask.sum()) for name, mask in is_missing.items() if mask.any()},
        ignored=responses.ignored,
        first_positive=descriptives.compute_mean(positive),
        threshold_error=trials.threshold_error,
        mixed_advice=trials.has_mixed_advice,
    )


def _fit_conventional_models(trials: TrialMeasures) -> list[Comparison]:
    """Compare the clipped weights of `trials` between levels, without and with random slopes."""
    if (weights := trials.comparable_weights) is None:
        return []
    outcome, values = Outcome("clipped_weight", "clipped weight of advice"), weights.clipped
    contrasts = [
        build_difference(outcome, values, "", pair)
        for levels in trials.factors.values()
        for pair in list_secondary_pairs(levels)
    ]
    by_model = (
        estimate_contrasts(trials.responses, contrasts, slopes=slopes, conventional=True)
        for slopes in (False, True)
    )
    fits = itertools.chain.from_iterable(zip(*by_model, strict=True))
    distinct = {(fit.name, fit.model): fit for fit in fits if fit.se is not None}
    return [replace(fit, verdict=NOT_JUDGED, claim=None) for fit in distinct.values()]


def _list_skipped_analyses(
    results: Results, trials: TrialMeasures, splits: list[TraitSplit]
) -> dict[str, str]:
    """Return the reason for each analysis that `results` lacks."""
    responses = trials.responses

    def describe_requirement(*roles: str, needs_decisions: bool = False) -> str:
        missing_roles = [role for role in roles if not trials.has_roles(role)]
        if needs_decisions and not missing_roles and not responses.scale.has_decision_rule:
            return "needs --threshold or --tolerance to say which estimates count as the same"
        return (
            f"needs the column{'s' * (len(missing_roles) > 1)} {', '.join(missing_roles)}"
            if missing_roles
            else ""
        )

    estimates = ("initial", "advice", "final")
    checks = [
        (
            "weight of advice",
            results.weight_of_advice,
            describe_requirement(*estimates) or "needs numeric estimates",
        ),
        (
            "agreement",
            results.agreement,
            describe_requirement("advice", "final", needs_decisions=True).replace(
                "needs", "needs agreed, or", 1
            ),
        ),
        (
            "right and wrong advice",
            trials.correctness,
            describe_requirement("advice", "truth", needs_decisions=True),
        ),
        (
            "RAIR and RSR",
            results.reliance and results.reliance.rair,
            describe_requirement(*estimates, "truth", needs_decisions=True),
        ),
        ("conditions", trials.factors, "needs a condition column with two levels"),
        ("findings", results.sliders, "needs model:NAME and user:NAME columns"),
        ("trust", results.trust, "needs trust:NAME columns"),
        ("subgroups", splits, "needs about:NAME columns"),
        ("preferences by role", results.preferences, "needs the columns about:role and about:preference"),
        *(
            (f"subgroups by {split.name}", len(split.groups) > 1, "needs participants on both sides")
            for split in splits
        ),
        *(
            (
                f"{name} as numbers",
                False,
                f"{location} is no plain number, so all answers were taken as words",
            )
            for name, location in responses.worded.items()
        ),
    ]
    return {analysis: reason for analysis, result, reason in checks if not result}
