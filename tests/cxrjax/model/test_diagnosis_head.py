import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cxrjax.model import diagnosis_head


@given(st.integers(0, 10_000), st.integers(1, 5))
def test_an_ensemble_of_monotone_heads_moves_all_odds_one_way(seed, fold_count):
    rng, segment_count = np.random.default_rng(seed), len(diagnosis_head.CURVE_KNOTS) - 1
    heads = [
        diagnosis_head.build_monotone_head(
            rng.dirichlet([0.3] * segment_count, 6), rng.normal(0, 3, (6, 4)), rng.normal(size=4)
        )
        for _ in range(fold_count)
    ]
    (head,) = diagnosis_head.combine_heads(heads)
    # [swept finding, image, step, finding]
    is_swept = np.eye(6, dtype=bool)[:, None, None]
    findings = np.where(is_swept, np.linspace(0, 1, 101)[:, None], rng.random((8, 1, 6)) ** 3)
    probabilities = diagnosis_head.compute_diagnosis_probabilities(head, findings)
    steps = np.diff(np.log(probabilities / probabilities[..., :1]), axis=2)
    assert ((steps.min((1, 2)) > -1e-9) | (steps.max((1, 2)) < 1e-9)).all()
    favoured = head["monotone_2"]["kernel"].argmax(1)
    assert np.diff(probabilities[range(6), :, :, favoured]).min() > -1e-12
