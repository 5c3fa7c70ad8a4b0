import pytest

from studystats.inference.pvalues import adjust_holm


def test_holm_matches_r():
    assert adjust_holm([0.01, None, 0.04, 0.03, 0.5]) == pytest.approx([0.04, None, 0.09, 0.09, 0.5])
    assert adjust_holm([0.02, 0.6, 0.02, 0.7]) == pytest.approx([0.08, 1, 0.08, 1])
