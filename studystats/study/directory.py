"""The study directory: its files, its manifest and its lock."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict

from studystats.common.directories import DirectoryFormat
from studystats.common.documents import to_json
from studystats.common.errors import InputError, suggest_name
from studystats.common.files import StrPath, is_file, is_present, write_file
from studystats.common.html.display import DisplayableResult, Frame, build_frame
from studystats.common.schema import convert_document
from studystats.study.cases import HIGH, Case, compute_log_odds, read_cases, read_versioned_json
from studystats.study.forms.translation import TEXTS_FILE, format_catalogue, read_translation
from studystats.study.labels import find_label_errors, label_case
from studystats.study.settings import DIAGNOSIS, EXPLANATIONS, STUDY_FORMAT, Model, Settings, read_settings
from studystats.study.spec_format import PREREGISTRATION_DOCUMENT, PREREGISTRATION_FILE

SETTINGS_FILE = "study.toml"
CASE_FILES = ("cases.csv", "cases.xlsx")
DATABASE_FILE = "responses.sqlite"
MANIFEST_FILE = "manifest.json"
LOCK_FILE = ".in-use"
# In percentage points: a risk may be rounded to a whole number from 1 to 99, and a threshold to a tenth.
RISK_TOLERANCE, THRESHOLD_TOLERANCE = 1, 0.1
# The columns that each built-in explanation requires, and the attribute of `Material` that they fill.
_REQUIRED_COLUMNS = {
    "findings": {"finding:<name>": "findings"},
    "maps": {"finding:<name>": "findings", "map:<finding>": "maps"},
    "contribution": {"contribution:<feature>": "contributions"},
    "example": {"example:<feature>": "example"},
    "both": {"contribution:<feature>": "contributions", "example:<feature>": "example"},
    "group": {"similar and similar_with_outcome": "similar"},
}


class StudyManifest(TypedDict):
    """The schema of manifest.json. `files` are those that a command wrote, and so may replace."""

    format: int
    files: list[str]


@dataclass(frozen=True, repr=False)
class Study(DisplayableResult):
    """A study directory, read and validated.

    Attributes:
        folder: The directory's path.
        settings: The content of study.toml.
        cases: The cases, by name.
        files: The relative paths of study.toml, texts.toml, the table of cases and the files that it names.
        texts: The entries of texts.toml that differ from the catalogue's.
    """

    folder: Path
    settings: Settings
    cases: dict[str, Case]
    files: list[str]
    texts: Mapping[str, str] = field(default_factory=dict)

    @property
    def may_be_shared(self) -> bool:
        """Whether participants may see the cases. If false, only previews are served."""
        return self.settings.sharing_approved or not self.settings.real_patients

    def to_frame(self) -> Frame:
        """Return each case's advice, truth, risk and features as they are shown, by its name."""
        rows = [
            {"advice": case.advice, "truth": case.truth}
            | ({} if case.material.risk is None else {"risk": case.material.risk})
            | {f"feature:{name}": value for name, value in case.material.features.items()}
            for case in self.cases.values()
        ]
        return build_frame(rows, list(self.cases)).rename_axis("case")

    def _format_headline(self) -> str:
        return f"{self.settings.title}, {len(self.cases):,} cases in {self.folder}"


def require_study_directory(directory: StrPath) -> Path:
    """Return `directory` as a path; raise `InputError` unless it contains a study.toml."""
    path = Path(directory)
    if not is_file(path / SETTINGS_FILE):
        raise InputError(
            f"{path} is not a study directory: it has no {SETTINGS_FILE}. "
            "Make one with study-make, cxr-study or gdm-study."
        )
    return path


def read_study(folder: StrPath, *, require_files: bool = True) -> Study:
    """Read a study, and check that its cases have everything that its conditions show.

    Args:
        folder: The study directory.
        require_files: Whether a missing picture or head is an error, or is listed in its case.

    Raises:
        InputError: The settings or the cases are invalid, or do not match.
    """
    path = require_study_directory(folder)
    settings = read_settings(path / SETTINGS_FILE)
    tables = [path / name for name in CASE_FILES if is_file(path / name)]
    if len(tables) != 1:
        raise InputError(f"{path} must hold one table of cases, either {' or '.join(CASE_FILES)}.")
    cases, case_files = read_cases(tables[0], settings.model, require_files=require_files)
    if errors := dict.fromkeys(_find_mismatches(settings, cases)):
        raise InputError(f"{path / SETTINGS_FILE} does not fit {tables[0]}:", errors)
    cases = [label_case(case, settings) for case in cases]
    paths, texts = {path / SETTINGS_FILE, *tables, *case_files}, {}
    if is_file(path / TEXTS_FILE):
        paths.add(path / TEXTS_FILE)
        texts = read_translation(path / TEXTS_FILE)
    paths |= {
        path / name for name in (PREREGISTRATION_FILE, PREREGISTRATION_DOCUMENT) if is_file(path / name)
    }
    files = sorted(file.relative_to(path).as_posix() for file in paths)
    return Study(
        path, settings, {case.name: case for case in sorted(cases, key=lambda case: case.name)}, files, texts
    )


def write_texts(directory: StrPath) -> Path:
    """Write a texts.toml to translate into the study `directory`, which has none; return its path."""
    path = require_study_directory(directory) / TEXTS_FILE
    if is_present(path):
        raise InputError(f"{path} exists, and may hold a translation. Rename it to get a new one.")
    write_file(path, format_catalogue())
    return path


def _find_mismatches(settings: Settings, cases: list[Case]) -> Iterator[str]:
    names = [case.name for case in cases]
    for name in settings.practice_cases:
        if name not in names:
            yield f"practice_cases names '{name}', which is not a case.{suggest_name(name, names)}"
    if settings.cases_per_participant > (case_count := len({*names} - {*settings.practice_cases})):
        yield (
            f"cases_per_participant is {settings.cases_per_participant}, but there are {case_count} cases"
            f"{' besides practice_cases' * bool(settings.practice_cases)}: "
            f"set it to {case_count - case_count % settings.block_count} or fewer"
        )
    confidences = [case.material.model_confidence for case in cases]
    if "shown" in settings.conditions.get("model_confidence", ()) and all(
        each is not None and each <= 1 for each in confidences
    ):
        yield "the column model_confidence is in percent, but no value exceeds 1: multiply fractions by 100"
    yield from find_label_errors(settings, cases[0].material)
    has_images = any(case.material.image is not None for case in cases)
    built_in = EXPLANATIONS[settings.task]
    known = [*built_in, *dict.fromkeys(name.casefold() for case in cases for name in case.material.pictures)]
    for case in cases:
        material = case.material
        needs_image = settings.task == DIAGNOSIS and (has_images or material.maps)
        if material.image is None and (needs_image or not material.features):
            alternative = "" if needs_image else ", or feature:<name> columns"
            yield f"case {case.name} needs an image{alternative}"
        for level in settings.conditions["explanation"]:
            if level not in known:
                yield f"explanation '{level}' is not one of: {', '.join(known)}.{suggest_name(level, known)}"
            elif material.find_picture(level) is None:
                if level not in built_in:
                    yield f"case {case.name} has no picture:{level}"
                for columns, attribute in _REQUIRED_COLUMNS.get(level, {}).items():
                    if not getattr(material, attribute):
                        yield f"explanation '{level}' needs the columns {columns} for every case"
        for name in sorted(material.example.keys() - material.features.keys()):
            yield f"column 'example:{name}' has no 'feature:{name}'.{suggest_name(name, material.features)}"
        if material.risk is None and "risk" in settings.conditions.get("advice", ()):
            yield "advice 'risk' needs the column risk"
        if material.model_confidence is None and "shown" in settings.conditions.get("model_confidence", ()):
            yield "model_confidence 'shown' needs the column model_confidence, in percent"
        if error := _find_risk_mismatch(case, settings.model, shows_threshold=settings.shows_threshold):
            yield f"case {case.name}: {error}"


def _find_risk_mismatch(case: Case, model: Model, *, shows_threshold: bool) -> str | None:
    """Return how the advice, the risk and the contributions of `case` contradict each other, if they do."""
    risk, is_high = case.material.risk, case.advice == HIGH
    wrong_side = f"is not '{case.advice}' at the threshold of {model.threshold:g}%"
    if shows_threshold and risk is not None and (risk >= model.threshold) != is_high:
        return f"a risk of {risk:g}% {wrong_side}"
    if model.baseline is None or not case.material.contributions:
        return None
    log_odds = compute_log_odds(model.baseline) + sum(case.material.contributions.values())
    total = 50 * (1 + math.tanh(log_odds / 2))
    result = f"its contributions, in log-odds, lead from the baseline of {model.baseline:g}% to {total:.1f}%"
    if risk is not None and abs(total - risk) > RISK_TOLERANCE:
        return f"{result}, but its risk is {risk:g}%"
    if (total >= model.threshold) != is_high and abs(total - model.threshold) > THRESHOLD_TOLERANCE:
        return f"{result}, which {wrong_side}"
    return None


@contextlib.contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Lock `directory`, so that it is neither served twice nor replaced while it is served."""
    import filelock

    try:
        lock = filelock.FileLock(directory / LOCK_FILE).acquire(blocking=False)
    except filelock.Timeout as error:
        raise InputError(f"{directory} is being served or written. Stop that command first.") from error
    with lock:
        yield


STUDY_DIRECTORY = DirectoryFormat(
    manifest_name=MANIFEST_FILE,
    read_manifest=lambda path: convert_document(read_versioned_json(path, STUDY_FORMAT), StudyManifest, path)[
        "files"
    ],
    format_manifest=lambda names: to_json(StudyManifest(format=STUDY_FORMAT, files=names)),
    ignored_names=(LOCK_FILE,),
    lock_directory=lock_directory,
    mode=0o700,
)
