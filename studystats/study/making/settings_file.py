"""The study.toml of a new study."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from studystats.common.errors import InputError, format_names, suggest_name
from studystats.common.html.page import render_page
from studystats.common.normalization import normalize_name
from studystats.study.directory import SETTINGS_FILE
from studystats.study.settings import DIAGNOSIS, EXPLANATIONS, QUANTITY, STUDY_FORMAT

_ABBREVIATION = re.compile(r"bmi|[b-df-hj-np-tv-xz]{3,4}")
# The prefix of the columns that each explanation shows, if it is a default one.
_DEFAULT_EXPLANATIONS = {"findings": "finding", "contribution": "contribution", "example": "example"}


@dataclass(frozen=True)
class StudyTexts:
    """The wording of a new study.toml that depends on the field of medicine.

    Attributes:
        title: The heading of every page; by default it follows from the task.
        image_noun: What a case's image is called.
        roles: The choices of the question on the participant's role.
        eligibility: The conditions that the cases meet, for the researcher's note.
        template: The template of study.toml.
    """

    title: str = ""
    image_noun: str = "image"
    roles: Sequence[str] = ("Consultant", "Doctor in training", "Nurse", "Other")
    eligibility: Sequence[str] = ()
    template: str = SETTINGS_FILE


def infer_label(name: str) -> str:
    """Return a label for the column `name`: "Pleural thickening" for Pleural_Thickening, "BMI" for bmi."""
    words = [
        word.lower() if "_" in name and word.istitle() and word[1:] else word
        for word in re.split("[_ ]", name)
    ]
    words = [word.upper() if _ABBREVIATION.fullmatch(word) else word for word in words if word]
    label = " ".join(words)
    return label[0].upper() + label[1:] if words and words[0].islower() else label


def _match_names(option: str, values: Mapping[str, str], names: Sequence[str]) -> dict[str, str]:
    """Return `values`, which `option` gave, keyed by the spellings in `names`."""
    spellings = {normalize_name(name): name for name in names}
    for name in (name for name in values if normalize_name(name) not in spellings):
        raise InputError(
            f"{option} names '{name}', which the cases do not have.{suggest_name(name, names)} "
            f"They have: {format_names(names) or 'none'}."
        )
    return {spellings[normalize_name(name)]: value for name, value in values.items()}


def render_settings(
    task: str,
    columns: Sequence[str],
    case_count: int,
    texts: StudyTexts | None,
    labels: Mapping[str, str],
    units: Mapping[str, str],
    **variables: object,
) -> str:
    """Return the text of study.toml. It compares the explanations that the cases have.

    Args:
        task: The task's name.
        columns: The headers of the table of cases.
        case_count: The most cases that a participant may get.
        texts: The wording. If it is None, names that are not in `labels` are shown as written.
        labels: The user's label for each feature or finding.
        units: The user's unit for each feature.
        **variables: The template's other variables.
    """

    def list_names(*prefixes: str) -> list[str]:
        parts = (column.partition(":") for column in columns)
        return [*dict.fromkeys(name for prefix, _, name in parts if name and prefix in prefixes)]

    names = list_names("feature", "contribution", "finding")
    inferred_labels = {name: infer_label(name) for name in names if texts}
    if len(set(inferred_labels.values())) < len(names):
        inferred_labels = {}
    labels = {name: label for name, label in inferred_labels.items() if label != name} | _match_names(
        "--label", labels, names
    )
    explanations = [
        level
        for level, prefix in _DEFAULT_EXPLANATIONS.items()
        if level in EXPLANATIONS[task] and list_names(prefix)
    ]
    explanations = [*dict.fromkeys([*explanations, *map(str.casefold, list_names("picture"))])][:case_count]
    texts, explanations = texts or StudyTexts(), explanations or ["none"]
    return render_page(
        "studystats.study",
        texts.template,
        format=STUDY_FORMAT,
        task=task,
        is_diagnosis=task == DIAGNOSIS,
        is_quantity=task == QUANTITY,
        texts=texts,
        columns=columns,
        explanations=explanations,
        per_participant=case_count - case_count % len(explanations),
        labels=labels,
        units=_match_names("--feature-unit", units, list_names("feature")),
        quote_value=lambda value: json.dumps(value, ensure_ascii=False).replace("\x7f", ""),
        **variables,
    )
