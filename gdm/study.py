"""Converts held-out cases, with a model's advice and explanations, to the input of `write_study`.

Values are rounded before the model sees them: to whole numbers from 10 up, and two significant figures below.
The few rows that could equal a training row by chance are excluded.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from gdm.data.cases import Cases, read_cases
from gdm.data.columns import DEFAULT_READING, Reading
from gdm.data.features import BoolArray, Feature
from gdm.data.simulation import simulated_cases
from gdm.explanation.explainer import Explanations, explain_cases
from gdm.explanation.neighbours import iter_examples
from gdm.model.model_file import load_model
from gdm.model.risk_model import Model
from studystats.common.errors import InputError
from studystats.common.files import StrPath
from studystats.common.normalization import normalize_name
from studystats.common.progress import SILENT, Progress
from studystats.common.tables import TableSource, build_table, flag_eligible_rows, format_source
from studystats.study import settings
from studystats.study.cases import HIGH, LOW, Material
from studystats.study.directory import Study
from studystats.study.making.selection import Candidate
from studystats.study.making.settings_file import StudyTexts
from studystats.study.making.writer import DEFAULT_OPTIONS, StudyOptions, check_study_output, write_study

# A false negative is the rarest cell of the confusion matrix: about one row in 25.
SIMULATED_ROWS_PER_CASE = 40
ROLES = ("Obstetrician", "Midwife", "General practitioner", "Dietitian", "Other")


def make_study(
    out: StrPath,
    model: Model | None = None,
    cases: TableSource | None = None,
    *,
    outcome: str = "gdm",
    id_column: str | None = None,
    reading: Reading = DEFAULT_READING,
    options: StudyOptions = DEFAULT_OPTIONS,
    progress: Progress = SILENT,
) -> Study:
    """Write a study directory, with the procedure of Du et al. (2022), section 2.5.

    Values are rounded before they are scored, so the advice is for exactly what participants are shown.

    Args:
        out: The study directory to write.
        model: By default, the built-in demonstration model.
        cases: A table or DataFrame of women with known outcomes that `model` was not trained on. If
            `model` is simulated, the default is newly simulated women.
        outcome: The column of `cases` that says whether each woman had GDM.
        id_column: The column of patient ids, so that no woman is selected twice.
        reading: The options for parsing `cases`, and who is eligible.
        options: The preset, case counts, seed and overwrite policy.
        progress: Receives the counts of excluded rows, and a warning if `model` is no better than chance.

    Raises:
        InputError: `cases` is required and absent, or overlaps the training rows.
    """
    check_study_output(out, options)
    model = model or load_model()
    source = "the simulation" if cases is None else format_source(cases)
    if cases is not None:
        pool = read_cases(
            cases, model, outcome=outcome, id_column=id_column, reading=reading, progress=progress
        )
        model.check_training_overlap(pool.values, source)
    elif model.simulated:
        pool = _simulate_pool(model, options, reading)
    else:
        raise InputError(
            "A model of real women needs cases that it did not train on. "
            "Give --cases, such as the table from gdm-train --holdout."
        )
    assert pool.outcomes is not None

    def format_row_name(row: int) -> str:
        return f"row {pool.get_line(row)}" if reading.where else f"case {row + 1}"

    rounded = replace(pool, values=np.array([list(map(_round_value, row)) for row in pool.values.tolist()]))
    explained = explain_cases(model, rounded, progress=progress)
    threshold = round(100 * model.threshold, 1)
    percent = np.clip(np.round(100 * explained.risk), 1, 99)
    crosses_threshold = (percent >= threshold) != explained.high
    first_unanswered = next(
        (
            f"{format_row_name(int(index))}: {explained.statuses[index]}"
            for index in np.flatnonzero(~explained.answered)
        ),
        "",
    )
    exclusions = {
        "equal a training row in every feature, which can be chance": model.flag_training_rows(pool.values),
        "have no outcome": np.isnan(pool.outcomes),
        f"get no risk from the model (the first is {first_unanswered})": ~explained.answered,
    }
    is_scored = ~np.any(list(exclusions.values()), axis=0)
    is_correct = (explained.high == pool.outcomes)[is_scored]
    advice_accuracy = float(is_correct.mean()) if is_scored.any() else None
    exclusions["have a risk that rounds to the other side of the threshold"] = crosses_threshold
    if cases is not None:
        first_rows = np.unique(pool.group_copies(), return_index=True)[1]
        exclusions["repeat an earlier row"] = ~np.isin(np.arange(len(pool)), first_rows)
    rows = _apply_exclusions(exclusions, len(pool), SILENT if cases is None else progress)
    candidates = [
        Candidate(
            source=f"{format_row_name(row)} of {source}",
            advice=HIGH if high else LOW,
            truth=HIGH if pool.outcomes[row] else LOW,
            patient=(pool.ids[row] or None) if pool.ids else None,
        )
        for row, high in zip(rows, explained.high[rows], strict=True)
    ]

    def build_materials(selected: list[int]) -> Iterator[Material]:
        for row in (rows[index] for index in selected):
            yield _build_material(explained, row, float(percent[row]), is_paper=options.preset == "paper")

    if not model.is_better_than_chance:
        progress.log_message(
            f"{_describe_chance(model)} The study records this, and does not tell participants."
        )

    # The cases' columns are named by the model's labels.
    labels = {normalize_name(feature.name): feature.label for feature in model.features}

    def rename_keys(values: Mapping[str, str]) -> dict[str, str]:
        return {labels.get(normalize_name(name), name): value for name, value in values.items()}

    return write_study(
        out,
        _describe_model(model, threshold, advice_accuracy),
        candidates,
        build_materials,
        simulated=cases is None,
        options=replace(options, labels=rename_keys(options.labels), units=rename_keys(options.units)),
        texts=StudyTexts(roles=ROLES, eligibility=reading.where),
        progress=progress,
    )


def _simulate_pool(model: Model, options: StudyOptions, reading: Reading) -> Cases:
    """Simulate women for `model`, enough for `options`, and return those who meet `reading.where`."""
    pool = simulated_cases(model, SIMULATED_ROWS_PER_CASE * max(options.count or 0, 50), seed=options.seed)
    if not reading.where:
        return pool
    assert pool.outcomes is not None
    columns = {
        feature.name: [feature.to_jsonable(_round_value(value)) for value in values]
        for feature, values in zip(model.features, pool.values.T.tolist(), strict=True)
    }
    mask = flag_eligible_rows(build_table("the simulation", columns), reading.where)
    return Cases(pool.values[mask], [""] * mask.sum(), outcomes=pool.outcomes[mask])


def _round_value(value: float) -> float:
    """Round `value` to an integer from 10 up, else to two significant digits, to be less identifying."""
    return float(round(value) if abs(value) >= 10 else f"{value:.2g}")


def _apply_exclusions(exclusions: Mapping[str, BoolArray], row_count: int, progress: Progress) -> list[int]:
    """Return the indices of the rows in no mask of `exclusions`, and log the count for each reason."""
    is_kept = np.ones(row_count, dtype=bool)
    for reason, mask in exclusions.items():
        if dropped_count := (is_kept & mask).sum():
            progress.log_message(f"Left out {dropped_count:,} of {row_count:,} rows that {reason}.")
        is_kept &= ~mask
    return np.flatnonzero(is_kept).tolist()


def _format_values(features: tuple[Feature, ...], values: Iterable[float]) -> dict[str, str]:
    return {
        feature.label: f"{_round_value(value):g} {feature.unit}".rstrip()
        if feature.kind == "number"
        else feature.format_value(value)
        for feature, value in zip(features, values, strict=True)
    }


def _build_material(explained: Explanations, row: int, percent: float, *, is_paper: bool) -> Material:
    """Return what participants see of `row` of `explained`, whose displayed risk is `percent`.

    Unless `is_paper`, the example is the nearest one that differs from the case as displayed, if any does.
    """
    model, case = explained.model, explained[row]
    assert case.example and case.neighbours
    displayed = _format_values(model.features, case.values.values())
    example = _format_values(model.features, case.example.values.values())
    if example == displayed and not is_paper:
        candidates = iter_examples(model, explained.cases.values[row], case.example.gdm)
        formatted = (_format_values(model.features, values.tolist()) for values in candidates)
        example = next((candidate for candidate in formatted if candidate != displayed), example)
    return Material(
        risk=percent,
        features=displayed,
        contributions={
            feature.label: round(case.contributions[feature.name], 4) for feature in model.features
        },
        example=example,
        similar=(case.neighbours.with_gdm, case.neighbours.count),
    )


def _describe_chance(model: Model) -> str:
    return (
        f"In testing, this model was no better than chance: its AUROC was {model.performance['auroc']:.2f}, "
        "with a 95% interval that reaches 0.5."
    )


def _describe_model(model: Model, threshold: float, advice_accuracy: float | None) -> settings.Model:
    performance = model.performance
    return settings.Model(
        outcome="gestational diabetes",
        threshold=threshold,
        accuracy=(
            f"In testing, the model said high risk for {performance['sensitivity']:.0%} of the women who "
            f"developed diabetes, and low risk for {performance['specificity']:.0%} of those who did not."
        ),
        note="\n".join(model.list_statements()),
        researcher_note="" if model.is_better_than_chance else _describe_chance(model),
        advice_accuracy=advice_accuracy,
        baseline=float(np.clip(100 * model.baseline_risk, 0.001, 99.999)),
    )
