"""Scores by sex, age and view."""

import numpy as np
from numpy.typing import NDArray

from cxrjax.data.dataset import Dataset
from cxrjax.evaluation.metrics import compute_scores
from cxrjax.evaluation.results import Scores
from cxrjax.model.decision import Decisions
from studystats.inference.discrimination import RESAMPLE_COUNT

# Each band's lower bound, in years.
_AGE_BANDS = {"under 40": 0, "40 to 59": 40, "60 to 79": 60, "80 and over": 80}
# An attribute with more distinct values than this is free text, and defines no subgroups.
_MAX_SUBGROUPS = 12


def score_subgroups(
    dataset: Dataset, decisions: Decisions, resample_count: int = RESAMPLE_COUNT
) -> dict[str, dict[str, Scores]]:
    """Return `compute_scores` by attribute of `dataset`, and then by the attribute's value."""
    return {
        attribute: {
            name: compute_scores(
                dataset.select(mask), decisions.select_rows(mask), resample_count=resample_count
            )
            for name, mask in masks.items()
        }
        for attribute in ("sex", "age", "view")
        if attribute in dataset.attributes
        and len(masks := _make_subgroup_masks(dataset, attribute)) <= _MAX_SUBGROUPS
    }


def _make_subgroup_masks(dataset: Dataset, attribute: str) -> dict[str, NDArray[np.bool_]]:
    """Return a row mask for each value (or age band) of `attribute` that occurs, with "unknown" last."""
    values = dataset.attributes[attribute]
    names = list(_AGE_BANDS) if attribute == "age" else sorted(set(values.tolist()) - {""})
    if attribute == "age":
        bands = np.array(names)[np.digitize(values, list(_AGE_BANDS.values())) - 1]
        values = np.where(np.isnan(values), "", bands)
    masks = {name or "unknown": values == name for name in [*names, ""]}
    return {name: mask for name, mask in masks.items() if mask.any()}
