"""Splits that keep each patient, and all copies of an image, on one side.

Patients are stratified by their rarest diagnosis and rarest finding. A tenth of each training fold's patients
(a fifteenth from 3,000 images on, and 5,000 images at most) is the validation set, for early stopping and
calibration. A single split holds out a fifth of the patients.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cxrjax.data.dataset import Dataset
from cxrjax.data.fingerprints import Fingerprints, group_copies
from studystats.common.errors import format_count

type Indices = NDArray[np.intp]
type Mask = NDArray[np.bool_]

SINGLE_SPLIT_PARTS = 5
# Validation takes a tenth of the training fold, down to a fifteenth once it has enough images.
VALIDATION_PARTS = 10, 15
ENOUGH_VALIDATION_IMAGES, MAX_VALIDATION_IMAGES = 200, 5_000
MIN_PATIENTS_PER_FOLD = 2


@dataclass(frozen=True)
class Fold:
    """Indices into the data set. `validation` serves early stopping and calibration."""

    index: int
    train: Indices
    validation: Indices
    test: Indices

    @property
    def fitted(self) -> Indices:
        """The images that shape the fold's model: `train` and `validation`."""
        return np.concatenate([self.train, self.validation])


def group_patients(
    patients: NDArray[np.str_], digests: NDArray[np.str_], fingerprints: Fingerprints | None = None
) -> Indices:
    """Return a group index for each image. `patients` who share an image are one group.

    Images are equal by their `fingerprints` or, without any, by their `digests`. An empty digest equals none.
    """
    from scipy.sparse import coo_array, csgraph

    patient, image = (np.unique(values, return_inverse=True)[1] for values in (patients, digests))
    if fingerprints is not None:
        image = group_copies(fingerprints[np.unique(image, return_index=True)[1]])[image]
    readable, size = digests != "", 2 * len(patients)
    links = coo_array(
        (np.ones(readable.sum()), (patient[readable], len(patients) + image[readable])), (size, size)
    )
    return np.unique(csgraph.connected_components(links, directed=False)[1][patient], return_inverse=True)[1]


def find_split_problems(
    dataset: Dataset, groups: Indices, is_seen: Mask, fold_count: int | None
) -> list[str]:
    """Return the reasons that `dataset` cannot be split into `fold_count` folds; None is its own split.

    `is_seen` marks the images that a source run was trained on, whose patients cannot be held out.
    """
    is_unseen = ~np.isin(groups, groups[is_seen])
    problems = []
    if len(dataset.class_names) == 1:
        problems.append(f"every diagnosis is '{dataset.class_names[0]}': give at least two, or none")
    if not (dataset.findings >= 0).any():
        problems.append("no finding has a label")
    qualifier = " that the source run has not seen" if is_seen.any() else ""
    if fold_count is None:
        return problems + _find_given_split_problems(dataset, groups, is_unseen, qualifier)
    part_count = SINGLE_SPLIT_PARTS if fold_count == 1 else fold_count
    if (count := len(np.unique(groups[is_unseen]))) < MIN_PATIENTS_PER_FOLD * part_count:
        hint = ". If equal ids are other people, give them a prefix" if qualifier else ""
        problems.append(
            f"{count} patients{qualifier} are too few: it takes {MIN_PATIENTS_PER_FOLD * part_count}{hint}"
        )
    min_patients = max(fold_count, 3)
    for index, name in enumerate(dataset.class_names):
        if (count := len(np.unique(groups[is_unseen & (dataset.diagnoses == index)]))) < min_patients:
            problems.append(
                f"diagnosis '{name}' has {format_count(count, 'patient')}{qualifier}, "
                f"and needs {min_patients}: {'lower --folds, ' * (fold_count > 3)}add patients, "
                "or empty those cells"
            )
    return problems


def _find_given_split_problems(
    dataset: Dataset, groups: Indices, is_unseen: Mask, qualifier: str
) -> list[str]:
    if dataset.split is None:
        return ["it comes with no split: drop --official-split"]
    train, validation, test = _get_split_masks(dataset)
    split_counts = sum(np.isin(groups, groups[part]).astype(int) for part in (train, validation, test))
    problems = [
        f"patient {patient}, or a copy of an image, is in two parts of the split: "
        "keep it in one, or give --folds 5"
        for patient in np.unique(dataset.patients[np.asarray(split_counts) > 1])
    ]
    if not (test & is_unseen).any():
        problems.append(f"the split has no test images{qualifier}: mark some, or give --folds 5")
    if len(np.unique(groups[(train | validation) & is_unseen])) < 2 or not train.any():
        problems.append(f"the split has too few training patients{qualifier}")
    return problems + [
        f"diagnosis '{name}' has no training image"
        for index, name in enumerate(dataset.class_names)
        if not (train & (dataset.diagnoses == index)).any()
    ]


def make_folds(
    dataset: Dataset, groups: Indices, is_seen: Mask, fold_count: int | None, seed: int
) -> list[Fold]:
    """Split a `dataset` without split problems by `groups`. Patients in `is_seen` are never held out."""
    rng = np.random.default_rng(seed)
    is_unseen = ~np.isin(groups, groups[is_seen])

    def make_fold(index: int, pool: Mask, test: Mask, validation: Mask) -> Fold:
        if not validation.any():
            part_count = np.clip(pool.sum() // ENOUGH_VALIDATION_IMAGES, *VALIDATION_PARTS)
            part_count = max(part_count, pool.sum() // MAX_VALIDATION_IMAGES)
            # Part 0 starts with the most frequent labels, so rare labels enter validation last.
            validation = (
                _assign_stratified_folds(dataset, groups, pool & is_unseen, int(part_count), rng) == 0
            )
        return Fold(index, *(np.flatnonzero(mask) for mask in (pool & ~validation, validation, test)))

    if fold_count is None:
        train, validation, test = _get_split_masks(dataset)
        return [make_fold(0, train | validation, test & is_unseen, validation & is_unseen)]
    part = _assign_stratified_folds(
        dataset, groups, is_unseen, SINGLE_SPLIT_PARTS if fold_count == 1 else fold_count, rng
    )
    return [
        make_fold(index, part != index, part == index, np.zeros_like(is_seen)) for index in range(fold_count)
    ]


def _get_split_masks(dataset: Dataset) -> list[Mask]:
    return [np.asarray(dataset.split == part) for part in ("train", "validation", "test")]


def _assign_stratified_folds(
    dataset: Dataset, groups: Indices, mask: Mask, part_count: int, rng: np.random.Generator
) -> Indices:
    """Sort the groups in `mask` by rarest diagnosis, rarest finding and size; assign them round-robin."""
    members, member = np.unique(groups[mask], return_inverse=True)

    def rank_rarity(labels: Mask) -> Indices:
        rank = np.argsort(np.argsort(-labels.sum(0), kind="stable")) + 1
        rarest = np.zeros(len(members), np.intp)
        np.maximum.at(rarest, member, (labels * rank).max(1, initial=0))
        return rarest

    classes = dataset.diagnoses[mask, None] == np.arange(len(dataset.class_names))
    keys = (
        rng.random(len(members)),
        np.bincount(member),
        rank_rarity(dataset.findings[mask] == 1),
        rank_rarity(classes),
    )
    part = np.full(len(dataset), -1)
    part[mask] = (np.argsort(np.lexsort(keys)) % part_count)[member]
    return part
