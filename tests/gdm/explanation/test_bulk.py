"""The algorithms for many cases, against their definitions."""

import numpy as np
import pytest

from gdm.explanation.neighbours import search_rows
from gdm.model import scorers


@pytest.mark.parametrize(("gamma", "uses_series"), [(0.003, True), (0.1, True), (3.0, False)])
def test_the_contributions_of_many_cases_equal_those_of_each_alone(gamma, uses_series):
    rng = np.random.default_rng(0)

    def draw_values(count):
        numbers = rng.normal([30, 70], [5, 15], (count, 2))
        return np.column_stack([rng.integers(2, size=count), numbers, rng.integers(3, size=count)])

    encoder = scorers.FeatureEncoder(
        np.array([0.5, 30, 70, 0]), np.array([0.5, 5, 15, 1]), np.r_[0, 0, 0, 3.0]
    )
    vectors, cases = draw_values(600), draw_values(600)
    weights = scorers.compute_coalition_weights(encoder, gamma, vectors, rng.normal(size=600), cases[:20])
    linear = scorers.LinearScorer(encoder, rng.normal(size=6), np.zeros(6), 0.0)
    scorer = scorers.KernelScorer(encoder, weights, vectors, gamma, linear)
    assert (scorer._expand_factors(cases) is not None) == uses_series
    expected = np.vstack([scorer.compute_contributions(case[None]) for case in cases[::20]])
    np.testing.assert_allclose(scorer.compute_contributions(cases)[::20], expected, rtol=0, atol=1e-11)


@pytest.mark.parametrize("neighbour_count", [1, 25, 1500])
@pytest.mark.parametrize("decimals", [0, 6])
def test_the_neighbour_search_equals_an_exhaustive_one(neighbour_count, decimals):
    rng = np.random.default_rng(1)
    cohort, cases = (rng.standard_t(3, (count, 3)).round(decimals) for count in (1500, 700))
    outcomes, high = rng.random(1500) < 0.02, rng.random(700) < 0.3
    actual = search_rows(cohort, outcomes, cases, high, neighbour_count)
    distances = ((cases[:, None] - cohort) ** 2).sum(axis=2)
    is_neighbour = distances <= np.sort(distances)[:, [neighbour_count - 1]]
    np.testing.assert_equal(actual.counts, is_neighbour.sum(axis=1))
    np.testing.assert_equal(actual.with_gdm, is_neighbour[:, outcomes].sum(axis=1))
    np.testing.assert_equal(
        actual.rows, np.where(outcomes == high[:, None], distances, np.inf).argmin(axis=1)
    )
