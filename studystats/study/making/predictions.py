"""Reading a table of predictions: the role of each column, the task, and the advice and truth of each row."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from studystats.common.errors import InputError, format_names, suggest_name
from studystats.common.normalization import normalize_label, normalize_name, parse_number
from studystats.common.progress import Progress
from studystats.common.tables import Column, ColumnSchema, Table, get_missing_codes, validate_column
from studystats.study.cases import HIGH, LOW, PREFIXES
from studystats.study.settings import Model

ROLES = (
    "case", "advice", "truth", "risk", "model_confidence", "image", "head", "similar", "similar_with_outcome",
    "patient",
)  # fmt: skip
DEFAULT_THRESHOLD = 50.0
MAX_DIAGNOSES = 30
# The texts of a risk category, beside those of yes and no.
_RISK_LABELS = {"high": 1.0, "high risk": 1.0, "100.0": 1.0, "low": 0.0, "low risk": 0.0}
_BINARY_CODE = re.compile(r"[01](\.0)?|true|false", re.IGNORECASE)

type RiskScale = Literal["percent", "fraction"]


def resolve_roles(table: Table, columns: Mapping[str, str], features: Sequence[str]) -> dict[str, str]:
    """Return the header in `table` of each role, such as "truth" or "feature:Age".

    `columns` maps roles to other headers than their own, and `features` are headers to show as features.
    """
    roles = {}
    for text, name in [*columns.items(), *((f"feature:{name}", name) for name in features)]:
        if (canonical_role := _parse_role(text)) is None:
            known = [*ROLES, *(f"{prefix}:NAME" for prefix in PREFIXES)]
            raise InputError(
                f"--column names '{text}', which is not one of: {', '.join(known)}."
                f"{suggest_name(text, known)}"
            )
        roles[canonical_role] = table.require_columns(name)[0]
    mapped_roles = {header: role for role, header in roles.items()}
    for header in table.columns:
        # A column such as `patient` that is mapped to a feature keeps its own role, so that this is refused.
        role, mapped_role = _parse_role(header), mapped_roles.get(header)
        if role and (not mapped_role or (":" in mapped_role and ":" not in role)):
            roles.setdefault(role, table.require_columns(header)[0])
        elif not role and ":" in header and (hint := suggest_name(header.partition(":")[0], PREFIXES)):
            raise InputError(f"{table.source}: the column '{header}' has an unknown prefix.{hint}")
    for role, header in roles.items():
        for hidden in ("truth", "advice", "risk", "case", "patient"):
            if roles.get(hidden) == header and role != hidden and (":" in role or hidden == "truth"):
                raise InputError(f"The column '{header}' is the {hidden}, so it cannot be {role} too.")
    if "truth" not in roles or not roles.keys() & {"advice", "risk"}:
        raise InputError(
            f"{table.source} needs the column truth, and advice or risk. Name them with --column, as in "
            f"--column truth=outcome. It has: {format_names(table.columns)}."
        )
    return roles


def _parse_role(text: str) -> str | None:
    prefix, colon, name = map(str.strip, text.partition(":"))
    if colon:
        return f"{normalize_name(prefix)}:{name}" if name and normalize_name(prefix) in PREFIXES else None
    return next((role for role in ROLES if normalize_name(role) == normalize_name(text)), None)


@dataclass(frozen=True)
class Predictions:
    """The validated predictions of a table.

    Attributes:
        model: The task's settings.
        advice: Each row's advice as a study's table has it, or "" if it is missing.
        truth: Each row's truth, likewise.
        scores: Each row's risk in percent, or its estimate of the quantity, if the table has these.
    """

    model: Model
    advice: Sequence[str]
    truth: Sequence[str]
    scores: NDArray[np.float64] | None = None


@dataclass(frozen=True)
class PredictionReader:
    """Validates the columns `roles` of `table`, in which the codes of `--missing` are `missing`."""

    table: Table
    roles: Mapping[str, str]
    missing: Sequence[str]
    progress: Progress

    def read_column(self, role: str, schema: ColumnSchema, hint: str = "") -> Column:
        """Validate the column of `role` against `schema`, or raise `InputError` that ends with `hint`."""
        header = self.roles.get(role, role)
        schema = replace(schema, missing=get_missing_codes(self.missing, header, role))
        column = validate_column(self.table.get_cells(header), schema, self.table)
        if column.errors:
            raise InputError(
                f"{self.table.source} cannot be used. Correct these cells{hint}:",
                self.table.format_errors(header, column.errors),
            )
        return column

    def reject_missing_codes(self, role: str, shown_cells: Sequence[str]) -> None:
        """Raise `InputError` if one of the `shown_cells` of the feature `role` is a code such as 999."""
        numbers = map(parse_number, shown_cells)
        if not any(number is not None and number.is_integer() for number in numbers):
            return
        header = self.roles[role]
        schema = ColumnSchema(header, missing=get_missing_codes(self.missing, header, role))
        column = validate_column(self.table.get_cells(header), schema, self.table)
        if errors := {cell: column.errors[cell] for cell in shown_cells if cell in column.undeclared_codes}:
            raise InputError(
                f"{self.table.source}: participants would read these cells as measurements:",
                self.table.format_errors(header, errors),
            )

    def read_labels(self, role: str, kind: Literal["id", "category"]) -> list[str]:
        """Return the id or category, as `kind` says, in each cell of the column of `role`; "" if missing."""
        column = self.read_column(role, ColumnSchema(role, kind))
        return _decode_labels(column.values, column.categories)

    def has_risk_categories(self) -> bool:
        """Return whether the advice is only high and low, and so cannot be a diagnosis."""
        cells = {normalize_label(cell) for cell in set(self.table.get_cells(self.roles["advice"]))} - {""}
        return cells <= _RISK_LABELS.keys() - {"100.0"}

    def read_risks(self, model: Model, threshold: float | None, scale: RiskScale | None) -> Predictions:
        """Read the risks of `model`, which are on `scale` and are high from `threshold` percent."""

        def read_categories(role: str) -> NDArray[np.float64]:
            schema = ColumnSchema(role, "yes_no", labels=_RISK_LABELS)
            hint = ", which must be yes or no, 1 or 0, or high or low"
            hint += "" if "risk" in self.roles else " (for a diagnosis, leave out --outcome)"
            return self.read_column(role, schema, hint).values

        truth = read_categories("truth")
        advice = read_categories("advice") if "advice" in self.roles else None
        risks = self._read_percentages(scale) if "risk" in self.roles else None
        if threshold is not None and not (1 if scale == "fraction" else 0.1) <= threshold <= 99.9:
            raise InputError(
                f"--threshold is in percent, up to 99.9: give 20 for a risk of 0.2, not {threshold:g}. "
                "A threshold from 0.1 to 1 needs risks in percent."
            )
        if risks is not None:
            if threshold is None:
                threshold = DEFAULT_THRESHOLD if advice is None else _infer_threshold(risks, advice)
                if advice is None and not (risks >= threshold).any() and (truth == 1).any():
                    raise InputError(
                        f"{self.table.source}: no risk reaches the default threshold of {threshold:g}%, so "
                        "the advice would always be low. Give the model's --threshold, in percent; the "
                        f"outcome's rate is {100 * np.nanmean(truth):.2g}%."
                    )
                self.progress.log_message(f"A risk is high from {threshold:g}%; --threshold changes that.")
            is_high = np.where(np.isnan(risks), np.nan, risks >= threshold)
            if advice is not None and len(rows := np.flatnonzero(np.abs(is_high - advice) == 1)):
                raise InputError(
                    f"{self.table.source}: the advice and the risk disagree at a threshold of "
                    f"{threshold:g}%. Give the model's --threshold, or correct:",
                    (
                        f"{self.table.format_location(row)}: a risk of {risks[row]:g}%"
                        for row in rows.tolist()
                    ),
                )
            advice = is_high
        assert advice is not None
        model = replace(
            model, outcome=model.outcome or "the outcome", threshold=threshold or DEFAULT_THRESHOLD
        )
        return Predictions(
            model, _decode_labels(advice, (LOW, HIGH)), _decode_labels(truth, (LOW, HIGH)), risks
        )

    def _read_percentages(self, scale: RiskScale | None) -> NDArray[np.float64]:
        has_signs = any(cell.endswith("%") for cell in self.table.get_cells(self.roles["risk"]))
        factor = 100 if scale == "fraction" and not has_signs else 1
        schema = ColumnSchema("risk", range=(0, 100 / factor), detect_codes=False)
        risks = self.read_column("risk", schema).values
        if np.isnan(risks).all():
            raise InputError(f"{self.table.source}: the column '{self.roles['risk']}' has no value.")
        if scale is None and not has_signs and not (risks > 1).any():
            highest = np.nanmax(risks, initial=0)
            raise InputError(
                f"{self.table.source}: the highest risk is {highest:.2g}, which may mean {highest:.0%} or "
                f"{highest:.2g}%. Give --risk-scale fraction for the first, or --risk-scale percent."
            )
        return np.round(risks * factor, 10)

    def read_quantities(self, model: Model) -> Predictions:
        """Read estimates of the quantity of `model`, rounded to a hundredth of its range or finer."""
        assert model.range
        (low, high), hint = model.range, ", or widen --range"
        schema = ColumnSchema("advice", range=model.range, detect_codes=False)
        scores, truth = (self.read_column(role, schema, hint).values for role in ("advice", "truth"))
        decimals = max(2 - math.floor(math.log10(high - low)), 0)
        # Estimates that the user has rounded are shown as written.
        is_rounded = np.array_equal(scores.round(decimals + 1), scores, equal_nan=True)
        advice = scores if is_rounded else scores.round(decimals).clip(low, high)
        cells = ([f"{x:z.12g}" if x == x else "" for x in values.tolist()] for values in (advice, truth))
        return Predictions(model, next(cells), next(cells), scores)

    def read_diagnoses(self, model: Model) -> Predictions:
        """Read the diagnoses of `model`. If it lists none, they are all that occur."""
        schema = ColumnSchema("advice", "category", categories=model.diagnoses)
        names = [self.read_column(role, schema).categories for role in ("truth", "advice")]
        spellings = {normalize_label(name): name for name in reversed([*itertools.chain(*names)])}
        diagnoses = model.diagnoses or tuple(sorted(spellings.values(), key=str.casefold))
        if not 2 <= len(diagnoses) <= MAX_DIAGNOSES:
            raise InputError(
                f"{self.table.source}: the advice and the truth take {len(diagnoses):,} values, and a "
                f"diagnosis needs 2 to {MAX_DIAGNOSES}. For a quantity give --range and --tolerance, and for "
                f"a risk --column risk={self.roles['advice']}."
            )
        if not model.diagnoses and all(_BINARY_CODE.fullmatch(name) for name in diagnoses):
            raise InputError(
                f"{self.table.source}: the advice and the truth are {' and '.join(diagnoses)}, which may be "
                "a risk or a diagnosis. For a low or high risk, give --outcome. For a diagnosis, replace "
                f"them with names for participants to read, or give --diagnoses {','.join(diagnoses)}."
            )
        if len(diagnoses) == sum(map(len, names)):
            raise InputError(
                f"{self.table.source}: the advice ({format_names(names[1])}) and the truth "
                f"({format_names(names[0])}) share no label. Spell them alike; for a quantity, give --range."
            )
        advice, truth = (
            _decode_labels(self.read_column(role, replace(schema, categories=diagnoses)).values, diagnoses)
            for role in ("advice", "truth")
        )
        return Predictions(replace(model, diagnoses=diagnoses), advice, truth)


def _decode_labels(indices: NDArray[np.float64], labels: Sequence[str]) -> list[str]:
    return [labels[int(index)] if index == index else "" for index in indices.tolist()]


def _infer_threshold(risks: NDArray[np.float64], advice: NDArray[np.float64]) -> float:
    """Return the roundest percentage that separates the `risks` whose `advice` is 1 from the others."""
    highest_low = np.nanmax(risks[advice == 0], initial=0)
    lowest_high = float(np.nanmin(risks[advice == 1], initial=99.9))
    steps = (DEFAULT_THRESHOLD, 10, 5, 1, 0.1, 0.01, 0.001)
    thresholds = (round(math.floor(lowest_high / step + 1e-9) * step, 3) for step in steps)
    return max(next((value for value in thresholds if value > highest_low), lowest_high), 0.1)
