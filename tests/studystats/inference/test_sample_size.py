"""The expected values are the printed outputs of Riley et al.'s R packages for their papers' examples."""

import numpy as np
import pytest
import scipy.stats

from studystats.inference import sample_size
from studystats.inference.discrimination import Ranking, bootstrap_clusters, estimate_clustered_auroc


def test_development_sizes_match_pmsampsize():
    assert list(sample_size.compute_development_sizes(0.174, 0.288, 24).values()) == [623, 662, 221]
    assert round(sample_size.compute_max_r_squared(0.174), 3) == 0.603
    # pmsampsize simulates the R-squared of this AUROC, and then asks for 661.
    r_squared = sample_size.estimate_r_squared(0.174, 0.89)
    assert sample_size.compute_development_sizes(0.174, r_squared, 24)["Optimism"] == pytest.approx(
        661, abs=3
    )


def test_validation_sizes_match_pmvalsampsize():
    sizes = sample_size.compute_validation_sizes(0.018, 0.8)
    assert (sizes["Observed/expected"], sizes["AUROC"]) == (20_975, 4252)
    log_odds = scipy.stats.norm(-5, 2.5).ppf((np.arange(10_000) + 0.5) / 10_000)
    assert sample_size.compute_slope_size(log_odds, np.full(10_000, 1e-4)) == pytest.approx(4563, rel=0.01)


@pytest.mark.parametrize("auroc", [0, 0.4, 0.5, 1])
def test_no_size_suffices_at_chance(auroc):
    development = sample_size.compute_development_sizes(0.1, sample_size.estimate_r_squared(0.1, auroc), 5)
    validation = sample_size.compute_validation_sizes(0.1, auroc)
    assert (development["Shrinkage"] is None) == (validation["Calibration slope"] is None) == (auroc <= 0.5)


def test_the_clustered_auroc_interval_matches_a_bootstrap_of_clusters():
    rng = np.random.default_rng(0)
    outcomes = rng.random(400) < 0.3
    outcomes, scores, clusters = (
        array.repeat(3) for array in (outcomes, (outcomes + rng.normal(size=400)).round(1), np.arange(400))
    )
    ranking = Ranking(outcomes, scores)
    estimates, intervals = bootstrap_clusters(
        lambda weights: {0: ranking.compute_areas(weights)[0]}, clusters
    )
    auroc, interval = estimate_clustered_auroc(outcomes, scores, clusters)
    assert auroc == estimates[0] and interval == pytest.approx(intervals[0], abs=0.008)
    assert np.isnan(estimate_clustered_auroc(outcomes[:3], scores[:3], clusters[:3])[0])
