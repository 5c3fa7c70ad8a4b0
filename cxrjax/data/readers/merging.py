"""Merging the rows of one image: each reader's boxes, and then the readers.

Each row is a reader, unless a reader column joins one reader's boxes. The default rule is `majority` with a
reader column, and otherwise `any` with a list of findings. A tie is uncertain. The diagnosis is the
majority's.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cxrjax.data.dataset import NO_DIAGNOSIS, Dataset
from cxrjax.data.labels import BLANK, UNCERTAIN, Merge

# In this order, the greatest of a reader's rows is that reader's label.
_LABELS = (BLANK, 0, UNCERTAIN, 1)
_RULES = {
    "any": "if any reader marks it",
    "all": "if all readers mark it",
    "majority": "if most readers mark it, and uncertain in a tie",
}


def merge_rows(dataset: Dataset, readers: Sequence[str] | None, rule: Merge) -> Dataset:
    """Return `dataset` with one row for each image. The diagnosis is that of most readers, or none.

    Args:
        dataset: With unresolved labels.
        readers: Each row's reader. By default, every row has its own.
        rule: How many readers must mark a finding.
    """
    names, first_rows, images = np.unique(dataset.images, return_index=True, return_inverse=True)
    if len(names) == len(dataset):
        return dataset
    reader_indices = (
        np.arange(len(dataset)) if readers is None else np.unique(readers, return_inverse=True)[1]
    )
    _, reading_rows, readings = np.unique(
        images * len(dataset) + reader_indices, return_index=True, return_inverse=True
    )
    ranks = np.zeros((len(reading_rows), len(dataset.finding_names)), np.int8)
    np.maximum.at(ranks, readings, sum((dataset.findings == x) * np.int8(i) for i, x in enumerate(_LABELS)))

    def count_votes(votes: np.ndarray) -> np.ndarray:
        counts = np.zeros((len(names), votes.shape[1]), np.int32)
        np.add.at(counts, images[reading_rows], votes)
        return counts

    absent, present, total = count_votes(ranks == 1), count_votes(ranks == 3), count_votes(ranks > 0)
    is_present, is_absent = {
        "any": (present > 0, absent == total),
        "all": (present == total, absent > 0),
        "majority": (2 * present > total, 2 * absent > total),
    }[rule]
    findings = np.select([total == 0, is_present, is_absent], [BLANK, 1, 0], UNCERTAIN).astype(np.int8)
    votes = count_votes(dataset.diagnoses[reading_rows, None] == np.arange(len(dataset.class_names)))
    diagnoses = np.full(len(names), NO_DIAGNOSIS)
    diagnosed_images, classes = np.nonzero(2 * votes > votes.sum(1, keepdims=True))
    diagnoses[diagnosed_images] = classes
    is_conflict = dataset.patients != dataset.patients[first_rows[images]]
    if dataset.split is not None:
        is_conflict |= dataset.split != dataset.split[first_rows[images]]
    problems = [
        f"{name} has rows with different patients or splits."
        for name in names[np.unique(images[is_conflict])]
    ]
    order = np.argsort(first_rows)
    return replace(
        dataset.select(first_rows[order]),
        findings=findings[order],
        diagnoses=diagnoses[order],
        problems=(*dataset.problems, *problems),
    ).add_notes(
        f"Merged {len(dataset):,} rows into {len(names):,} images: "
        f"a finding is present {_RULES[rule]} (--merge {rule})."
    )
