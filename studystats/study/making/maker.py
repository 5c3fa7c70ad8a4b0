"""`make_study`: a study from any model's table of predictions.

Computed numbers are rounded for display: a risk or a confidence to a tenth, and a feature of more than six
digits to three. Only the selected pictures are opened.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from studystats.common.errors import InputError
from studystats.common.files import StrPath
from studystats.common.normalization import EMPTY_CELLS, normalize_name, parse_number
from studystats.common.progress import SILENT, Progress
from studystats.common.tables import (
    HiddenRows,
    Table,
    TableSource,
    build_table,
    check_missing_columns,
    describe_ineligible_rows,
    flag_eligible_rows,
    get_missing_codes,
    is_path,
    make_code_matcher,
    read_table,
)
from studystats.study.cases import Material, parse_cases
from studystats.study.directory import Study
from studystats.study.making.diagnostics import iter_warnings
from studystats.study.making.predictions import ROLES, PredictionReader, Predictions, RiskScale, resolve_roles
from studystats.study.making.selection import Candidate
from studystats.study.making.settings_file import StudyTexts
from studystats.study.making.shap_values import Contributions, ShapExplanation, read_explanation
from studystats.study.making.writer import (
    DEFAULT_OPTIONS,
    StudyOptions,
    check_study_output,
    write_study,
)
from studystats.study.settings import Model

# A feature's number with more digits was computed, not measured, and is rounded for display.
MAX_SHOWN_DIGITS = 6
MAX_STRATUM_LEVELS = 20
_WHOLE_FLOAT = re.compile(r"-?\d+(\.0)?")


def make_study(
    predictions: TableSource,
    out: StrPath,
    *,
    outcome: str = "",
    columns: Mapping[str, str] | None = None,
    features: Sequence[str] = (),
    explanation: ShapExplanation | None = None,
    threshold: float | None = None,
    risk_scale: RiskScale | None = None,
    diagnoses: Sequence[str] = (),
    range: tuple[float, float] | None = None,
    unit: str = "",
    tolerance: float | None = None,
    where: Sequence[str] = (),
    balance: Sequence[str] = (),
    images: StrPath | None = None,
    simulated: bool = False,
    missing: Sequence[str] = (),
    encoding: str | None = None,
    sheet: str | None = None,
    hidden_rows: HiddenRows | None = None,
    options: StudyOptions = DEFAULT_OPTIONS,
    texts: StudyTexts | None = None,
    progress: Progress = SILENT,
) -> Study:
    """Select cases from a model's predictions, give them pseudonyms, and write a study directory.

    The task is a quantity if `range` is given. It is a risk if there is a column `risk`, an `outcome`, or
    advice of high and low. Otherwise it is a diagnosis.

    Args:
        predictions: A table or DataFrame of cases that the model did not train on, with the columns of a
            study's cases.csv and optionally `patient`. Other columns never enter the study.
        out: The study directory to write.
        outcome: What a risk is of, or the name of the quantity.
        columns: The header of each role that has another name, as in {"truth": "died"}.
        features: The headers of further columns to show as features.
        explanation: A `shap.Explanation` with a row for each of `predictions`. It gives the contributions,
            and the values of the features that `predictions` has no column for.
        threshold: The percentage from which a risk is high; by default that of the advice, or else 50.
        risk_scale: Whether risks are a "percent" or a "fraction". It is required if none is above 1.
        diagnoses: The diagnoses in the order in which they are offered; by default all that occur.
        range: The lowest and highest values of a quantity.
        unit: The quantity's unit.
        tolerance: The largest error of a correct estimate of the quantity.
        where: The conditions of eligibility, such as "age>=18".
        balance: The columns that must not reveal whether the advice is correct; by default any `view`.
        images: The directory that file names start from; by default the table's, or the working directory.
        simulated: Whether no case is a real patient's, so that sharing needs no approval.
        missing: The codes of a missing value: "999" in every column, or "age=999" in one.
        encoding: The encoding of a text table; by default it is detected.
        sheet: The sheet of a workbook; by default the first.
        hidden_rows: Whether to "include" or "exclude" the rows that the sheet hides.
        options: The numbers of cases, the seed, the lists of cases, and the labels and units.
        texts: The wording of study.toml, if not the neutral one.
        progress: Receives what was inferred, the counts of excluded rows, and warnings.

    Raises:
        InputError: An option or a cell is invalid, or there are too few cases.
    """
    check_study_output(out, options)
    names = [*ROLES, *(columns or {}).values(), *features]
    table = read_table(predictions, expect=names, encoding=encoding, sheet=sheet, hidden_rows=hidden_rows)
    directory = Path(predictions).parent if is_path(predictions) else Path()
    roles = resolve_roles(table, columns or {}, features)
    if images and not any(role.partition(":")[0] in ("image", "picture", "map", "head") for role in roles):
        raise InputError(
            f"--images needs a column of file names in {table.source}: give --column image=NAME."
        )
    check_missing_columns(missing, table, roles)
    reader = PredictionReader(table, roles, missing, progress)
    model = Model(tuple(diagnoses), outcome, range=range, unit=unit, tolerance=tolerance)
    parsed = _read_predictions(reader, model, threshold, risk_scale)
    contributions = None if explanation is None else read_explanation(explanation, parsed)
    if contributions:
        # The table's own column is preferred, since the explanation's data may be scaled or encoded.
        shown_names = [name for name in contributions.names if f"feature:{name}" not in roles]
        shown_names = [name for name in shown_names if table.find_column(name)]
        reader = replace(reader, roles=resolve_roles(table, columns or {}, [*features, *shown_names]))
    elif not any(role == "image" or role.startswith("feature:") for role in roles):
        raise InputError(
            f"{table.source} has nothing to show of a case. Give --features A,B or --column image=NAME."
        )
    aliases = {role.removeprefix("feature:"): header for role, header in reader.roles.items()}
    is_eligible = flag_eligible_rows(table, where, aliases=aliases, missing=missing)
    is_complete = (np.array(parsed.advice) != "") & (np.array(parsed.truth) != "")
    if where:
        progress.log_message(describe_ineligible_rows(is_eligible, where))
    if incomplete_count := (is_eligible & ~is_complete).sum():
        progress.log_message(f"Left out {incomplete_count:,} rows without a prediction or a truth.")
    rows = np.flatnonzero(is_eligible & is_complete).tolist()
    if not rows:
        raise InputError(f"{table.source} has no row with both a prediction and a truth.")
    candidates = _list_candidates(reader, parsed, rows, [aliases.get(name, name) for name in balance])

    def build_materials(indices: list[int]) -> Iterator[Material]:
        selected = _build_case_table(reader, parsed, contributions, [rows[index] for index in indices])
        cases = parse_cases(selected, Path(images or directory), parsed.model, is_confined=False)[0]
        return (case.material for case in cases)

    accuracy = float(np.mean([candidate.is_correct(tolerance) for candidate in candidates]))
    verdict = "right" if tolerance is None else f"within {f'{tolerance:g} {unit}'.strip()} of the truth"
    warnings = list(iter_warnings(reader, parsed, rows))
    for warning in warnings:
        progress.log_message(warning)
    model = replace(
        parsed.model,
        researcher_note=" ".join(warnings),
        accuracy=f"In testing, the model's advice was {verdict} in {accuracy:.0%} of cases.",
        advice_accuracy=accuracy,
        baseline=contributions.baseline if contributions else None,
    )
    return write_study(
        out,
        model,
        candidates,
        build_materials,
        simulated=simulated,
        options=options,
        texts=replace(texts or StudyTexts(), eligibility=where),
        progress=progress,
    )


def _read_predictions(
    reader: PredictionReader, model: Model, threshold: float | None, risk_scale: RiskScale | None
) -> Predictions:
    """Read the task that the columns of `reader` and the stated parts of `model` imply."""
    is_risk = "risk" in reader.roles or threshold is not None or risk_scale is not None
    is_quantity = bool(model.range or model.unit) or model.tolerance is not None
    if is_risk + is_quantity + bool(model.diagnoses) > 1:
        raise InputError(
            "A study has one task: a risk (the column risk, --threshold, --risk-scale), a quantity (--range, "
            "--tolerance, --unit) or a diagnosis (--diagnoses). Give the options of only one."
        )
    if model.diagnoses and model.outcome:
        raise InputError("--outcome names a risk or a quantity, and --diagnoses a diagnosis. Give only one.")
    if risk_scale not in (None, "percent", "fraction"):
        raise InputError(f"--risk-scale takes percent or fraction, not '{risk_scale}'.")
    if is_quantity:
        if not (
            model.outcome and model.range and 0 < (model.tolerance or 0) < np.diff(model.range)[0] < np.inf
        ):
            raise InputError(
                "A quantity needs its name (--outcome), its limits (--range LOW HIGH), and the largest error "
                "that counts as correct (--tolerance), which is above 0 and below the range's width."
            )
        return reader.read_quantities(model)
    if not model.diagnoses and (is_risk or model.outcome or reader.has_risk_categories()):
        if not model.outcome:
            reader.progress.log_message("The pages say 'the risk of the outcome'; --outcome names it.")
        return reader.read_risks(model, threshold, risk_scale)
    return reader.read_diagnoses(model)


def _list_candidates(
    reader: PredictionReader, parsed: Predictions, rows: Sequence[int], balance: Sequence[str]
) -> list[Candidate]:
    """Return the candidates in `rows`, whose strata are the columns `balance`."""
    table, roles = reader.table, reader.roles
    names = next(
        (table.get_cells(roles[role]) for role in ("case", "image") if role in roles), [""] * len(table)
    )
    # Without patient ids, the rows of one name are one case, and must not be shown twice.
    patients = reader.read_labels("patient", "id") if "patient" in roles else names
    headers = table.require_columns(*balance) or filter(None, [table.find_column("view")])
    strata = {header: reader.read_labels(header, "category") for header in headers}
    if header := next((name for name, levels in strata.items() if len(set(levels)) > MAX_STRATUM_LEVELS), ""):
        raise InputError(f"--balance: '{header}' has over {MAX_STRATUM_LEVELS} values. Group them.")
    return [
        Candidate(
            names[row] or table.format_location(row),
            parsed.advice[row],
            parsed.truth[row],
            patients[row] or None,
            {header: levels[row] for header, levels in strata.items()},
        )
        for row in rows
    ]


def _build_case_table(
    reader: PredictionReader, parsed: Predictions, contributions: Contributions | None, rows: Sequence[int]
) -> Table:
    """Return `rows` of the table of `reader` as a study's table of cases, with no other column."""
    table = reader.table.select_rows(rows)
    cells: dict[str, Sequence[object]] = {}
    for role, header in reader.roles.items():
        codes = get_missing_codes(reader.missing, header, role)
        is_code, empty_cells = make_code_matcher(codes), {""} if "" in codes else EMPTY_CELLS
        cells[role] = [
            "" if cell.casefold() in empty_cells or is_code(cell) else cell
            for cell in table.get_cells(header)
        ]
        if role.startswith("feature:"):
            reader.reject_missing_codes(role, table.get_cells(header))
    if contributions:
        shown_names = set(map(normalize_name, cells))
        for index, name in enumerate(contributions.names):
            cells[f"contribution:{name}"] = contributions.values[rows, index].tolist()
            if contributions.data is not None and normalize_name(f"feature:{name}") not in shown_names:
                cells[f"feature:{name}"] = contributions.data[rows, index].tolist()
    cells |= {"case": rows, "advice": [parsed.advice[row] for row in rows]}
    cells["truth"] = [parsed.truth[row] for row in rows]
    if parsed.scores is not None and "risk" in cells:
        cells["risk"] = [_round_risk(parsed.scores[row], parsed.model.threshold) for row in rows]
    cases = build_table(table.source, cells)
    rounded = (_round_column(role, column) for role, column in zip(cases.columns, cases.cells, strict=True))
    return replace(
        cases, cells=tuple(rounded), lines=table.lines, index=table.index, separator=table.separator
    )


def _round_column(role: str, cells: Sequence[str]) -> Sequence[str]:
    """Return the `cells` of `role` as participants are to read them."""
    if role == "model_confidence":
        # Fractions are left for `read_study` to report.
        pairs = ((cell, parse_number(cell) or 0) for cell in cells)
        return [f"{_round_risk(number, 0):g}" if 1 < number <= 100 else cell for cell, number in pairs]
    if not role.startswith(("feature:", "example:")):
        return cells
    # pandas writes 37 as 37.0 if the column has a missing value.
    if all(_WHOLE_FLOAT.fullmatch(cell) for cell in cells if cell):
        return [cell.removesuffix(".0") for cell in cells]
    return list(map(_round_number, cells))


def _round_risk(risk: float, threshold: float) -> float:
    """Round `risk` to a tenth, or finer where that would cross `threshold` or reach 0 or 100."""

    def classify_risk(value: float) -> tuple[bool, ...]:
        return value >= threshold, 0 < value < 100

    candidates = (round(risk, decimals) for decimals in (1, 2, 3))
    fallback = min(max(risk, 0.001), 99.999)
    is_rounded = round(risk, 2) == risk
    return (
        risk
        if is_rounded
        else next((x for x in candidates if classify_risk(x) == classify_risk(risk)), fallback)
    )


def _round_number(cell: str) -> str:
    number = parse_number(cell)
    if number is None or number.is_integer() or float(f"{number:.{MAX_SHOWN_DIGITS}g}") == number:
        return cell
    return f"{number:.0f}" if abs(number) >= 100 else f"{number:.3g}"
