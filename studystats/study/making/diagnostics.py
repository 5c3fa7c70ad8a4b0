"""Warnings about a table of predictions that is valid, but probably not what its author intended.

In a table of 50 or more rows, they report a constant truth, a feature that repeats the truth, risks with an
AUROC under 0.55, and a threshold that leaves fewer than 6 rows on one side.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from studystats.common.normalization import parse_number
from studystats.inference.discrimination import compute_auroc
from studystats.study.cases import HIGH, LOW
from studystats.study.making.predictions import PredictionReader, Predictions

# Smaller tables are often selected by hand, and so say nothing about the model.
MIN_ROWS = 50
MIN_AUROC = 0.55
# A default study has this many cases of each category of advice with each truth.
MIN_CATEGORY_ROWS = 6
MAX_SAMPLED_ROWS = 2_000


def iter_warnings(reader: PredictionReader, parsed: Predictions, rows: Sequence[int]) -> Iterator[str]:
    """Yield the warnings about the eligible `rows` of `parsed`, which `reader` has read."""
    if len(rows) < MIN_ROWS:
        return
    if len(truths := {parsed.truth[row] for row in rows}) == 1:
        yield f"The truth is {truths.pop()} in all {len(rows):,} eligible rows. Check its column."
        return
    if parsed.scores is not None and not parsed.model.range:
        is_positive = np.array([parsed.truth[row] == HIGH for row in rows])
        if (auroc := compute_auroc(is_positive, parsed.scores[rows])) < MIN_AUROC:
            yield (
                f"The risks do not rise with the truth (AUROC {auroc:.2f}). Check that they are of the "
                "outcome and not of its absence, and that both columns are in the same row order."
            )
        for category in (HIGH, LOW):
            if (count := sum(parsed.advice[row] == category for row in rows)) < MIN_CATEGORY_ROWS:
                yield (
                    f"At a threshold of {parsed.model.threshold:g}%, the advice is {category} in only "
                    f"{count} of {len(rows):,} rows. Give another --threshold, in percent; the outcome's "
                    f"rate is {100 * is_positive.mean():.2g}%."
                )
    sample = rows[:: len(rows) // MAX_SAMPLED_ROWS + 1]
    for role, header in reader.roles.items():
        if role.startswith("feature:"):
            cells = reader.table.get_cells(header)
            if _reveals_truth([cells[row] for row in sample], [parsed.truth[row] for row in sample]):
                yield f"The feature '{header}' reveals the truth to participants. Leave it out."


def _reveals_truth(cells: Sequence[str], truths: Sequence[str]) -> bool:
    """Return whether `cells` are the numbers `truths`, or have one label for each of their classes."""
    class_count = len(set(truths))
    if class_count <= len(truths) // 5:
        return 1 < class_count == len(set(cells)) == len(set(zip(cells, truths, strict=True)))
    numbers = np.array([list(map(parse_number, column)) for column in (cells, truths)], float)
    return bool(np.allclose(numbers[0], numbers[1]))
