import numpy as np

from studystats.inference.reliability import compute_cronbach_alpha


def test_alpha_is_shrout_and_fleiss_icc_3_k():
    ratings = np.array(
        [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7.0]]
    )
    result = compute_cronbach_alpha(np.vstack([ratings, [1, np.nan, 1, 1]]))
    assert (result.n, round(result.alpha, 2), np.round(result.ci, 2).tolist()) == (6, 0.91, [0.68, 0.99])
