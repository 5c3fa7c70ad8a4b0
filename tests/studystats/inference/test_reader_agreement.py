import numpy as np
import pytest

from studystats.inference.readers.agreement import compute_fleiss_kappa, compute_intraclass_correlation


def test_the_icc_matches_the_example_of_shrout_and_fleiss():
    ratings = np.array(
        [[9, 6, 8, 7, 10, 6], [2, 1, 4, 1, 5, 2], [5, 3, 6, 2, 6, 4], [8, 2, 8, 6, 9, 7]], float
    )
    actual = compute_intraclass_correlation(ratings)
    assert (actual.estimate, *actual.ci) == pytest.approx((0.29, 0.019, 0.76), abs=0.002)


def test_kappa_of_two_readers_is_scotts_pi():
    decisions = np.repeat([[1.0, 1, 0, 0], [1, 0, 1, 0]], [20, 5, 10, 15], axis=1)
    chance = 0.55**2 + 0.45**2
    assert compute_fleiss_kappa(decisions).estimate == pytest.approx((0.7 - chance) / (1 - chance))


def test_intervals_cover_the_population_values_when_readings_are_missing():
    rng, covered = np.random.default_rng(0), []
    for _ in range(400):
        ratings = (
            rng.normal(0, 0.6**0.5, 80) + rng.normal(0, 0.05**0.5, (8, 1)) + rng.normal(0, 0.35**0.5, (8, 80))
        )
        ratings[rng.random(ratings.shape) < 0.3] = np.nan
        icc, kappa = (
            compute_intraclass_correlation(ratings).ci,
            compute_fleiss_kappa(np.heaviside(ratings, 0)).ci,
        )
        covered.append([icc[0] < 0.6 < icc[1], kappa[0] < 2 / np.pi * np.arcsin(0.6) < kappa[1]])
    assert np.mean(covered, axis=0).min() > 0.92


@pytest.mark.parametrize("compute_agreement", [compute_fleiss_kappa, compute_intraclass_correlation])
def test_degenerate_tables_give_a_reason_or_perfect_agreement(compute_agreement):
    assert "do not vary" in compute_agreement(np.ones((3, 5))).reason
    assert "two readers" in compute_agreement(np.where(np.eye(4), 1, np.nan)).reason
    assert compute_agreement(np.tile([0.0, 1, 0, 1], (3, 1))).estimate == 1
