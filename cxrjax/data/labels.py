"""Label policies: which findings are kept, what uncertain and blank labels count as, and proxy diagnoses.

Readers mark findings as `UNCERTAIN` or `BLANK`, and `resolve_labels` then applies the user's policies
in the same way to every kind of data set.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from cxrjax.data.dataset import IGNORED, NO_DIAGNOSIS, Dataset
from cxrjax.model.decision import find_normal_index
from studystats.common.errors import InputError, suggest_name
from studystats.common.normalization import normalize_name

Uncertain = Literal["zero", "one", "ignore"]
Blank = Literal["zero", "ignore"]
Merge = Literal["any", "majority", "all"]

CHEXPERT_FINDINGS = (
    "Atelectasis", "Cardiomegaly", "Consolidation", "Edema", "Enlarged Cardiomediastinum", "Fracture",
    "Lung Lesion", "Lung Opacity", "Pleural Effusion", "Pleural Other", "Pneumonia", "Pneumothorax",
    "Support Devices",
)  # fmt: skip
NIH_FINDINGS = (
    "Atelectasis", "Cardiomegaly", "Consolidation", "Edema", "Effusion", "Emphysema", "Fibrosis", "Hernia",
    "Infiltration", "Mass", "Nodule", "Pleural_Thickening", "Pneumonia", "Pneumothorax",
)  # fmt: skip
UNCERTAIN, BLANK = -2, -3
_POLICIES = {"zero": (0, "count as 0"), "one": (1, "count as 1"), "ignore": (IGNORED, "are ignored")}


def get_finding_indices(
    requested_names: Sequence[str], available_names: Sequence[str], owner: str
) -> list[int]:
    """Return the index in `available_names` of each of `requested_names`, ignoring case and spacing.

    Raise `InputError`, naming `owner`, if a requested name is unknown or repeated.
    """
    indices = {normalize_name(name): index for index, name in enumerate(available_names)}
    keys = [normalize_name(name) for name in requested_names]
    problems = [
        f"'{name}' is named twice."
        if key in indices
        else f"no finding '{name}'.{suggest_name(name, available_names)}"
        for index, (name, key) in enumerate(zip(requested_names, keys, strict=True))
        if key not in indices or key in keys[:index]
    ]
    if problems:
        raise InputError(f"The findings of {owner} are: {', '.join(available_names)}", problems)
    return [indices[key] for key in keys]


def resolve_labels(
    dataset: Dataset, *, findings: Sequence[str] | None, uncertain: Uncertain, blank: Blank | None
) -> Dataset:
    """Select finding columns, and replace each `UNCERTAIN` and `BLANK` with 0, 1 or `IGNORED`.

    Args:
        dataset: A reader's result.
        findings: The names to keep, in this order; None keeps all.
        uncertain: The policy for `UNCERTAIN`. Rong et al. (2022) use "zero".
        blank: The policy for `BLANK`. With None, any blank label is reported in `problems`.
    """
    kept = get_finding_indices(findings or dataset.finding_names, dataset.finding_names, f"'{dataset.name}'")
    names, labels = tuple(dataset.finding_names[index] for index in kept), dataset.findings[:, kept]
    notes, problems = [f"Findings ({len(names)}): {', '.join(names)}"], []
    if omitted := [name for name in dataset.finding_names if name not in names]:
        notes.append(f"Findings not chosen: {', '.join(omitted)}")
    for marker, option, policy in ((UNCERTAIN, "uncertain", uncertain), (BLANK, "blank", blank)):
        mask = labels == marker
        value, effect = _POLICIES[policy or "ignore"]
        labels[mask] = value
        if mask.any() and policy:
            notes.append(f"{mask.sum():,} {option} labels {effect} (--{option} {policy}).")
        elif mask.any():
            row, column = np.argwhere(mask)[0]
            problems.append(
                f"Blank labels: {mask.sum():,}, the first for '{names[column]}' of {dataset.images[row]}. "
                "Give --blank zero if a blank means absent, or --blank ignore if it means unknown."
            )
    return replace(
        dataset,
        finding_names=names,
        findings=labels,
        notes=(*notes, *dataset.notes),
        problems=(*problems, *dataset.problems),
    )


def replace_findings_with_diagnoses(dataset: Dataset) -> Dataset:
    """Return `dataset` with one finding for each abnormal diagnosis, on which a black box trains."""
    normal_index = find_normal_index(dataset.class_names)
    names = tuple(name for index, name in enumerate(dataset.class_names) if index != normal_index)
    return replace(dataset, finding_names=names, findings=dataset.encode_diagnoses(names))


def add_proxy_diagnoses(dataset: Dataset, *, blank: Blank | None) -> Dataset:
    """Derive diagnoses from the findings by rule.

    Normal: no finding but a support device. CHF: cardiomegaly or edema, without pneumonia. Pneumonia:
    pneumonia with neither. Other, from data version 2 on: any other findings. An image gets no diagnosis if
    its rule depends on an uncertain label.

    Args:
        dataset: A reader's result, without diagnoses.
        blank: A `BLANK` label counts as absent only if this is "zero".
    """
    if dataset.class_names:
        raise InputError(f"'{dataset.name}' has diagnoses of its own. Leave out --proxy-diagnosis.")
    owner = f"'{dataset.name}', which --proxy-diagnosis needs three of,"
    *heart, lung = get_finding_indices(("Cardiomegaly", "Edema", "Pneumonia"), dataset.finding_names, owner)
    is_disease = [normalize_name(name) != "supportdevices" for name in dataset.finding_names]
    present = dataset.findings == 1
    absent = (dataset.findings == 0) | ((dataset.findings == BLANK) & (blank == "zero"))
    rules = {
        "CHF": present[:, heart].any(axis=1) & absent[:, lung],
        "normal": absent[:, is_disease].all(axis=1),
        "other": present[:, lung] & present[:, heart].any(axis=1)
        | absent[:, [*heart, lung]].all(axis=1) & present[:, is_disease].any(axis=1),
        "pneumonia": present[:, lung] & absent[:, heart].all(axis=1),
    }
    if dataset.version == 1 or not rules["other"].any():
        del rules["other"]
    diagnoses = np.select(list(rules.values()), list(range(len(rules))), NO_DIAGNOSIS)
    return replace(dataset, class_names=tuple(rules), diagnoses=diagnoses).add_notes(
        "Diagnoses are a proxy made by rule from the findings: results are not comparable with real ones."
    )
