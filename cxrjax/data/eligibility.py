"""`--where` on a data set's attributes and labels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from cxrjax.data.dataset import NO_DIAGNOSIS, Dataset
from studystats.common.tables import (
    build_table,
    describe_ineligible_rows,
    flag_eligible_rows,
    format_ineligibility,
)


def flag_eligible_images(dataset: Dataset, where: Sequence[str]) -> NDArray[np.bool_]:
    """Return the mask of the images in `dataset` that meet the conditions `where`.

    A condition names `age`, `sex`, `view`, `diagnosis` or a finding.
    """
    if not where:
        return np.ones(len(dataset), bool)
    columns: dict[str, np.ndarray] = dict(dataset.attributes)
    if dataset.class_names:
        columns["diagnosis"] = np.array([*dataset.class_names, ""])[dataset.diagnoses]
    findings = np.where(dataset.findings >= 0, dataset.findings, np.nan)
    columns |= zip(dataset.finding_names, findings.T, strict=True)
    table = build_table(f"the data set '{dataset.name}'", columns)
    # The readers have already resolved the missing-value codes.
    return flag_eligible_rows(table, where, missing=[f"{name}=" for name in table.columns])


def select_eligible_images(dataset: Dataset, where: Sequence[str]) -> Dataset:
    """Return the images of `dataset` that meet `where`, without the diagnoses that none of them has."""
    if not where:
        return dataset
    is_eligible = flag_eligible_images(dataset, where)
    dataset = dataset.exclude_rows(~is_eligible, format_ineligibility(where))
    dataset = dataset.add_notes(describe_ineligible_rows(is_eligible, where))
    is_diagnosed = dataset.diagnoses != NO_DIAGNOSIS
    used = np.unique(dataset.diagnoses[is_diagnosed])
    return replace(
        dataset,
        class_names=tuple(dataset.class_names[index] for index in used),
        diagnoses=np.where(is_diagnosed, np.searchsorted(used, dataset.diagnoses), NO_DIAGNOSIS),
    )
