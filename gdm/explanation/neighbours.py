"""Explanation by training rows: the nearest example (Du et al. 2022, section 2.4), and the k nearest.

Distance is Euclidean on standardised features, where two values of a category are sqrt(2) apart. The rows are
real and complete: never synthetic or imputed. A cohort of under 500 gives its nearest fifth as the group, and
ties join the group.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gdm.data.features import BoolArray, FloatArray, IndexArray
from gdm.model.risk_model import Model
from studystats.common.errors import InputError
from studystats.inference.proportions import compute_wilson_interval

# Squared distances closer than this are tied, and differ only by rounding error.
_TIE_TOLERANCE = 1e-9
# The most cases that are searched together.
_BLOCK_SIZE = 48
DEFAULT_NEIGHBOUR_COUNT = 100


@dataclass(frozen=True)
class Example:
    """The nearest training row whose outcome `gdm` equals the prediction. None of `values` is imputed."""

    values: dict[str, float]
    gdm: bool
    distance: float


@dataclass(frozen=True)
class Neighbours:
    """Of the `count` most similar training cases, whatever their outcome, `with_gdm` developed GDM."""

    count: int
    with_gdm: int

    @property
    def share(self) -> float:
        """The fraction of the neighbours with GDM."""
        return self.with_gdm / self.count

    @property
    def ci(self) -> tuple[float, float]:
        """Wilson's 95% interval of `share`."""
        return compute_wilson_interval(self.share, self.count)


class NeighbourArrays(NamedTuple):
    """For each case: its example's index in `Model.values` and distance, and its `Neighbours` counts."""

    rows: IndexArray
    distances: FloatArray
    counts: IndexArray
    with_gdm: IndexArray


def iter_examples(model: Model, case: FloatArray, high: bool) -> Iterator[FloatArray]:
    """Yield the training rows of `model` whose outcome equals `high`, the nearest to `case` first."""
    rows = np.flatnonzero(model.outcomes == high)
    differences = model.coordinates[rows] - model.scorer.encoder.encode_values(case[None])
    order = np.argsort(np.vecdot(differences, differences), kind="stable")
    rows = rows[order]
    return iter(model.values[rows])


def find_neighbours(
    model: Model, values: FloatArray, high: BoolArray, *, neighbour_count: int, scaled: bool
) -> NeighbourArrays:
    """Search the training rows by Euclidean distance.

    Args:
        model: Supplies the training rows and their standardisation.
        values: The cases, as [cases, features].
        high: Each case's predicted category, which its example's outcome must equal.
        neighbour_count: The number of neighbours. Rows that tie with the last one are added.
        scaled: Whether distance is in standard deviations, or in clinical units.
    """
    encoder = model.scorer.encoder
    cohort = model.coordinates if scaled else encoder.encode_values(model.values, scaled=False)
    cases = encoder.encode_values(values, scaled=scaled)
    return search_rows(cohort, model.outcomes, cases, high, neighbour_count)


def resolve_neighbour_count(neighbours: int | None, row_count: int) -> int:
    """Return `neighbours`, or the default for `row_count` training rows. Raise `InputError` if invalid."""
    if neighbours is None:
        # At most a fifth of a small cohort, since neighbours that are most of it are not similar.
        return min(DEFAULT_NEIGHBOUR_COUNT, max(1, row_count // 5))
    if not 1 <= neighbours <= row_count:
        raise InputError(f"--neighbours must be from 1 to {row_count:,}, the model's complete rows.")
    return neighbours


def search_rows(
    cohort: FloatArray, outcomes: BoolArray, cases: FloatArray, high: BoolArray, neighbour_count: int
) -> NeighbourArrays:
    """As `find_neighbours`, for the coordinates `cases`, and those of a `cohort` with both `outcomes`.

    The search is exact. Nearby cases are searched together, among the rows that the triangle inequality
    leaves. Of tied examples the first is taken, so a case's result does not depend on the other cases.
    """
    # A case's squared norm is omitted from the squared distance, since it does not affect the order.
    distance_terms = np.vstack([-2 * cohort.T, np.vecdot(cohort, cohort)])
    padded, norms = np.column_stack([cases, np.ones(len(cases))]), np.vecdot(cases, cases)
    class_rows = np.flatnonzero(~outcomes), np.flatnonzero(outcomes)
    rows, counts, with_gdm = np.empty((3, len(cases)), dtype=np.intp)

    def measure_rows(block: IndexArray, candidates: IndexArray) -> tuple[FloatArray, FloatArray]:
        """Return the distances from `block` to `candidates`, and each case's to its last neighbour."""
        distances = padded[block] @ distance_terms[:, candidates]
        radii = np.partition(distances, neighbour_count - 1, axis=1)[:, neighbour_count - 1]
        return distances, radii + _TIE_TOLERANCE

    for outcome in (False, True):
        for block in _split_cases(cases, np.flatnonzero(high == outcome)):
            centre = padded[block].mean(axis=0)
            from_centre, centre_norm = centre @ distance_terms, centre[:-1] @ centre[:-1]
            # Any rows give upper bounds of a case's two distances. Those nearest the centre give close ones.
            seed_count = min(3 * neighbour_count, len(cohort))
            seeds = np.flatnonzero(from_centre <= np.partition(from_centre, seed_count - 1)[seed_count - 1])
            seed_example = class_rows[outcome][from_centre[class_rows[outcome]].argmin()]
            _, seed_radii = measure_rows(block, seeds)
            example_terms: FloatArray = distance_terms[:, seed_example]
            example_distances: FloatArray = padded[block] @ example_terms
            bounds = np.maximum(seed_radii, example_distances)
            offsets = np.linalg.norm(padded[block] - centre, axis=1)
            reach = (np.sqrt(np.abs(bounds + norms[block])) + offsets).max()
            candidates = np.flatnonzero(from_centre + centre_norm <= 1.001 * reach**2 + 1e-6)

            distances, radii = measure_rows(block, candidates)
            is_neighbour, is_positive = distances <= radii[:, None], outcomes[candidates]
            counts[block] = is_neighbour.sum(axis=1)
            with_gdm[block] = is_neighbour[:, is_positive].sum(axis=1)
            to_examples = distances[:, is_positive == outcome]
            is_nearest = to_examples <= to_examples.min(axis=1, keepdims=True) + _TIE_TOLERANCE
            rows[block] = candidates[is_positive == outcome][is_nearest.argmax(axis=1)]
    return NeighbourArrays(rows, np.linalg.norm(cases - cohort[rows], axis=1), counts, with_gdm)


def _split_cases(cases: FloatArray, rows: IndexArray) -> Iterator[IndexArray]:
    """Yield `rows` of `cases` in compact blocks, which are the leaves of a k-d tree."""
    if len(rows) > _BLOCK_SIZE:
        points = cases[rows]
        column = points[:, points.var(axis=0).argmax()]
        # A split at the mean separates a two-valued coordinate. The clip keeps the tree shallow.
        count = np.clip(np.count_nonzero(column < column.mean()), len(rows) // 20 + 1, len(rows) * 19 // 20)
        for part in np.split(rows[np.argpartition(column, count)], [count]):
            yield from _split_cases(cases, part)
    elif len(rows):
        yield rows
