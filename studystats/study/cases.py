"""A study's cases: what each one shows, the table that holds them, and their diagnosis heads."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import NotRequired, TypedDict

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from studystats.common.documents import read_json
from studystats.common.errors import InputError, OptionError, check_format_version, suggest_name
from studystats.common.files import DOCUMENT_ENCODINGS, is_file
from studystats.common.html.pictures import Picture
from studystats.common.normalization import normalize_name
from studystats.common.tables import ColumnSchema, Table, read_table, unescape_formula, validate_column
from studystats.study.settings import Model

HEAD_FORMAT = 2
MAX_CASES = 500
# Logits this close are a tie, which the model's own precision may have broken either way.
LOGIT_TOLERANCE = 1e-3
HIGH, LOW = "high", "low"
_RISK_CATEGORIES = {
    **dict.fromkeys(("high", "highrisk", "yes", "true", "1", "100"), HIGH),
    **dict.fromkeys(("low", "lowrisk", "no", "false", "0"), LOW),
}
PREFIXES = ("finding", "map", "feature", "contribution", "example", "picture")

# Dense layers as (kernel [in][out], bias), with ReLU between them and softmax after the last.
Head = Sequence[tuple[ArrayLike, ArrayLike]]


class HeadDocument(TypedDict):
    """The schema of a head's JSON file. `findings` names its inputs, and `diagnoses` its outputs.

    `decision_weights`, since format 2, is that of `Material`.
    """

    format: int
    findings: list[str | int]
    diagnoses: list[str | int]
    layers: list[tuple[list[list[float]], list[float]]]
    decision_weights: NotRequired[list[float] | None]


@dataclass(frozen=True)
class Material:
    """What a participant may be shown of one case. Each task and explanation uses a part of it.

    Attributes:
        image: The case's image.
        findings: The model's probability of each finding.
        maps: A saliency map for each finding.
        head: The layers that turn `findings` into a diagnosis.
        decision_weights: The head's decision is the output whose probability times its weight is largest;
            by default all are 1. One more output and weight than there are diagnoses means "none of these".
        risk: The model's risk, in percent.
        model_confidence: The model's confidence in its advice, in percent.
        features: Each feature's value as it is shown, with its unit.
        contributions: Each feature's contribution to the risk.
        example: The features of the most similar earlier case, as they are shown.
        similar: How many of the similar cases had the outcome, and how many there are.
        pictures: Ready-made explanations, by the name of the condition that shows them.
    """

    image: Picture | None = None
    findings: Mapping[str, float] = field(default_factory=dict)
    maps: Mapping[str, Picture] = field(default_factory=dict)
    head: Head | None = None
    risk: float | None = None
    features: Mapping[str, str] = field(default_factory=dict)
    contributions: Mapping[str, float] = field(default_factory=dict)
    example: Mapping[str, str] = field(default_factory=dict)
    similar: tuple[int, int] | None = None
    pictures: Mapping[str, Picture] = field(default_factory=dict)
    decision_weights: Sequence[float] | None = None
    model_confidence: float | None = None

    def find_picture(self, explanation: str) -> Picture | None:
        """Return the ready-made picture whose case-folded name is `explanation`, if there is one."""
        return next(
            (picture for name, picture in self.pictures.items() if name.casefold() == explanation), None
        )


@dataclass(frozen=True)
class Case:
    """`advice` and `truth` are diagnoses, or HIGH and LOW; a `truth` of HIGH means the outcome occurred.

    With a `tolerance` they are numbers, and the advice is correct if it is within that of the truth.
    `missing_files` are the pictures and the head that its row names and its directory lacks.
    """

    name: str
    advice: str
    truth: str
    material: Material
    missing_files: tuple[str, ...] = ()
    tolerance: float | None = None

    @property
    def correct(self) -> bool:
        if self.tolerance is None:
            return self.advice == self.truth
        return is_within_tolerance(float(self.advice) - float(self.truth), self.tolerance)


def is_within_tolerance(error: float, tolerance: float) -> bool:
    """Return whether `error` is at most `tolerance` in size, allowing for rounding as the analysis does."""
    return abs(error) <= tolerance * (1 + 1e-9)


def check_heads(cases: Iterable[Case], diagnoses: Sequence[str], source: object) -> None:
    """Raise `InputError` if the head of one of `cases`, from `source`, prefers another of `diagnoses`."""
    errors = []
    for case in (case for case in cases if case.material.head):
        inputs = logits = np.array(list(case.material.findings.values()))
        for kernel, bias in case.material.head or ():
            logits = inputs @ np.asarray(kernel) + np.asarray(bias)
            inputs = np.maximum(logits, 0)
        with np.errstate(divide="ignore"):
            logits = logits + np.log(case.material.decision_weights or 1)
        if logits.max() - logits[diagnoses.index(case.advice)] > LOGIT_TOLERANCE:
            decision = [*diagnoses, "none of these"][int(logits.argmax())]
            errors.append(
                f"case {case.name}: the head gives {decision} for its findings, "
                f"but the advice is {case.advice}"
            )
    if errors:
        raise InputError(
            f"{source} would show two different diagnoses on one page. Correct the advice, or the names "
            "and the order of 'findings' and 'diagnoses' in the head:",
            errors,
        )


def compute_log_odds(percent: float) -> float:
    """Return the log-odds of the risk `percent`."""
    return math.log(percent / (100 - percent))


def build_case_row(
    case: Case, store_picture: Callable[[Picture], str], store_head: Callable[[Material], str]
) -> dict[str, object]:
    """Return the cells of `case` by column. `store_picture` and `store_head` return a new file's name."""
    material = case.material
    positive_count, similar_count = material.similar or (None, None)
    cells = {
        "case": case.name,
        "advice": case.advice,
        "truth": case.truth,
        "image": None if material.image is None else store_picture(material.image),
        "head": None if material.head is None else store_head(material),
        "risk": material.risk,
        "model_confidence": material.model_confidence,
        "similar_with_outcome": positive_count,
        "similar": similar_count,
    }
    groups: dict[str, Mapping[str, object]] = {
        "finding": {name: float(value) for name, value in material.findings.items()},
        "feature": material.features,
        "contribution": {name: float(value) for name, value in material.contributions.items()},
        "example": material.example,
        "map": {name: store_picture(picture) for name, picture in material.maps.items()},
        "picture": {name: store_picture(picture) for name, picture in material.pictures.items()},
    }
    return {column: cell for column, cell in cells.items() if cell is not None} | {
        f"{prefix}:{name}": cell for prefix, group in groups.items() for name, cell in group.items()
    }


def read_cases(path: Path, model: Model, *, require_files: bool = True) -> tuple[list[Case], set[Path]]:
    """Return the cases in the table `path`, and the files that it names.

    The advice and the truth are among the diagnoses of `model`, or in its range, or else are risk categories.
    A missing file is an error if `require_files`.
    """
    try:
        table = read_table(
            path, expect=("case", "advice", "truth"), encoding=DOCUMENT_ENCODINGS, hidden_rows="include"
        )
    except OptionError as error:
        # No option of study-run applies to this table.
        raise InputError(f"{error.cause}.") from error
    table.require_columns("case", "advice", "truth")
    if not 0 < len(table) <= MAX_CASES:
        raise InputError(f"{path} has {len(table):,} cases; a study takes 1 to {MAX_CASES:,}.")
    return parse_cases(table, path.parent, model, require_files=require_files)


def parse_cases(
    table: Table, directory: Path, model: Model, *, require_files: bool = True, is_confined: bool = True
) -> tuple[list[Case], set[Path]]:
    """As `read_cases`, for `table`. Its files are named from `directory`, and lie in it if `is_confined`."""
    reader = _CaseReader(table, directory, model, require_files, is_confined)
    cases = [] if reader.errors else list(map(reader.read_case, range(len(table))))
    if reader.errors:
        raise InputError(f"{table.source} cannot be used. Correct these cells:", reader.errors)
    return cases, reader.files


class _CaseReader:
    """Converts the rows of `table` to cases, and collects a message for each invalid cell in `errors`."""

    def __init__(
        self, table: Table, directory: Path, model: Model, require_files: bool, is_confined: bool
    ) -> None:
        self.table, self.directory, self.model, diagnoses = table, directory, model, model.diagnoses
        self.classes = {normalize_name(name): name for name in diagnoses} or _RISK_CATEGORIES
        self.errors: list[str] = []
        self.names: set[str] = set()
        self.files: set[Path] = set()
        self.require_files, self.is_confined = require_files, is_confined
        self.missing_files: dict[int, list[str]] = {}
        self.columns: dict[str, dict[str, str]] = {prefix: {} for prefix in PREFIXES}
        for column in (column for column in table.columns if ":" in column):
            prefix, name = (part.strip() for part in column.split(":", 1))
            if (group := self.columns.get(normalize_name(prefix))) is None:
                self.errors.append(f"column '{column}': unknown prefix.{suggest_name(prefix, PREFIXES)}")
            elif not name or normalize_name(name) in map(normalize_name, group):
                self.errors.append(f"column '{column}': needs a unique name after the colon")
            else:
                group[name] = column
        numeric = [*self.columns["finding"].values(), *self.columns["contribution"].values()]
        optional_columns = "risk", "similar", "similar_with_outcome", "model_confidence"
        numeric += [name for name in optional_columns if table.find_column(name)]
        numeric += ["advice", "truth"] if model.range else []
        self.numbers = {column: self._validate_numbers(column) for column in numeric}
        self.read_head = functools.cache(
            lambda path: _read_head(path, list(self.columns["finding"]), diagnoses)
        )

    def read_case(self, row: int) -> Case:
        name = self.table.get_cells("case")[row]
        if not name or name in self.names:
            self._add_error(row, "case", "each case needs a unique name")
        self.names.add(name)
        head_path = self._read_path(row, "head")
        head, weights = self.read_head(head_path) if head_path in self.files else (None, None)
        material = Material(
            image=self._read_path(row, "image"),
            findings=self._read_numbers(row, "finding", 0, 1),
            maps=self._read_paths(row, "map"),
            head=head,
            decision_weights=weights,
            risk=self._read_number(row, "risk", 0, 100) if "risk" in self.numbers else None,
            model_confidence=self._read_number(row, "model_confidence", 0, 100)
            if "model_confidence" in self.numbers
            else None,
            features=self._read_texts(row, "feature"),
            contributions=self._read_numbers(row, "contribution", -math.inf, math.inf),
            example=self._read_texts(row, "example"),
            similar=self._read_similar(row),
            pictures=self._read_paths(row, "picture"),
        )
        advice, truth = self._read_class(row, "advice"), self._read_class(row, "truth")
        return Case(
            name, advice, truth, material, tuple(self.missing_files.get(row, ())), self.model.tolerance
        )

    def _validate_numbers(self, name: str) -> NDArray[np.float64]:
        # The cases are selected and few, so an isolated value is no sign of a missing-value code.
        cells = self.table.get_cells(name)
        column = validate_column(cells, ColumnSchema(name, detect_codes=False), self.table)
        self.errors += self.table.format_errors(name, column.errors)
        # The risk and a quantity are in percent. Rounding gives the very fraction that a workbook stores.
        is_percentage = [
            name not in ("risk", "model_confidence", "advice", "truth") and cell.endswith("%")
            for cell in cells
        ]
        column.values[is_percentage] = [
            float(f"{value / 100:.15g}") for value in column.values[is_percentage]
        ]
        return column.values

    def _add_error(self, row: int, column: str, message: str) -> None:
        self.errors.append(f"{self.table.format_location(row, column)}: {message}")

    def _read_class(self, row: int, column: str) -> str:
        if self.model.range:
            return f"{self._read_number(row, column, *self.model.range):z.12g}"
        cell = self.table.get_cells(column)[row]
        if normalize_name(cell) not in self.classes:
            known = ", ".join(self.model.diagnoses) or "high, low, yes, no, 1, 0"
            self._add_error(row, column, f"'{cell}' is not one of: {known}")
        return self.classes.get(normalize_name(cell), cell)

    def _read_number(self, row: int, column: str, low: float, high: float) -> float:
        if low <= (value := float(self.numbers[column][row])) <= high:
            return value
        self._add_error(row, column, "needs a number" + (f" from {low} to {high}" if low > -math.inf else ""))
        return 0.0

    def _read_numbers(self, row: int, prefix: str, low: float, high: float) -> dict[str, float]:
        return {
            name: self._read_number(row, column, low, high) for name, column in self.columns[prefix].items()
        }

    def _read_texts(self, row: int, prefix: str) -> dict[str, str]:
        return {
            name: unescape_formula(self.table.get_cells(column)[row])
            for name, column in self.columns[prefix].items()
        }

    def _read_similar(self, row: int) -> tuple[int, int] | None:
        if not {"similar", "similar_with_outcome"} <= self.numbers.keys():
            return None
        count = round(self._read_number(row, "similar", 1, 10**9))
        positive_count = self._read_number(row, "similar_with_outcome", 0, count)
        if not positive_count.is_integer():
            self._add_error(row, "similar_with_outcome", "needs a count, not a fraction")
        return round(positive_count), count

    def _read_path(self, row: int, column: str) -> Path | None:
        if not (cell := self.table.find_column(column) and self.table.get_cells(column)[row]):
            return None
        # A Windows path takes both kinds of slash.
        relative_path = PureWindowsPath(cell)
        path = self.directory / relative_path.as_posix()
        if self.is_confined and (relative_path.anchor or ".." in relative_path.parts):
            self._add_error(row, column, f"'{cell}' must be a relative path within the study directory")
        elif is_file(path):
            self.files.add(path)
            return path
        elif self.require_files:
            location = "the study directory" if self.is_confined else f"{self.directory}; see --images"
            self._add_error(row, column, f"there is no file '{cell}' in {location}")
        else:
            self.missing_files.setdefault(row, []).append(relative_path.as_posix())
            return path
        return None

    def _read_paths(self, row: int, prefix: str) -> dict[str, Picture]:
        columns = self.columns[prefix].items()
        return {name: path for name, column in columns if (path := self._read_path(row, column))}


def read_versioned_json(path: Path, max_version: int) -> object:
    """Read the JSON object in `path`; raise `InputError` unless its "format" is from 1 to `max_version`."""
    document = read_json(path)
    check_format_version(path, document.get("format") if isinstance(document, dict) else None, max_version)
    return document


def _read_head(
    path: Path, findings: Sequence[str], diagnoses: Sequence[str]
) -> tuple[Head, list[float] | None]:
    """Read a head's layers and weights, with inputs in the order of `findings` and outputs of `diagnoses`."""
    layers_rule = (
        "'layers' must be a list of [kernel, bias] pairs of numbers, each kernel with a row for each input, "
        f"that lead from {len(findings)} findings to {len(diagnoses)} diagnoses."
    )
    try:
        document = msgspec.convert(read_versioned_json(path, HEAD_FORMAT), HeadDocument, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(
            f"{path}: {error}. 'findings' and 'diagnoses' must list names; {layers_rule}"
        ) from error
    inputs = _match_names(path, "findings", document["findings"], findings)
    outputs = _match_names(path, "diagnoses", document["diagnoses"], diagnoses)
    layers, weights = document["layers"], document.get("decision_weights")
    if weights is not None:
        outputs += [len(diagnoses)] * (len(weights) > len(diagnoses))
        if len(weights) != len(outputs) or not any(weights) or not all(0 <= x < math.inf for x in weights):
            raise InputError(f"{path}: 'decision_weights' needs a number from 0 for each output, not all 0.")
        weights = [weights[index] for index in outputs]
    widths = [len(findings), *(len(bias) for _, bias in layers)]
    is_valid = all(
        [len(row) for row in kernel] == [len(bias)] * width and np.isfinite([*kernel, bias]).all()
        for (kernel, bias), width in zip(layers, widths, strict=False)
    )
    if not (layers and is_valid and widths[-1] == len(outputs)):
        raise InputError(f"{path}: {layers_rule}")
    layers[0] = ([layers[0][0][index] for index in inputs], layers[0][1])
    layers[-1] = (np.take(layers[-1][0], outputs, -1).tolist(), np.take(layers[-1][1], outputs).tolist())
    return layers, weights


def _match_names(path: Path, key: str, actual: Sequence[object], expected: Sequence[str]) -> list[int]:
    """Return the index in `actual`, the list `key` of the file `path`, of each of the `expected` names."""
    normalized = [normalize_name(str(name)) for name in actual]
    if sorted(normalized) != sorted(map(normalize_name, expected)):
        raise InputError(f"{path}: '{key}' must list those of the study: {', '.join(expected)}")
    return [normalized.index(normalize_name(name)) for name in expected]
