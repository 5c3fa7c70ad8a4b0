from dataclasses import replace

import numpy as np
import pytest

import gdm
from gdm.data.groups import merge_groups


def make_oversampled_cohort():
    """Return 300 women whose outcome is noise, with 8 copies of each positive row, and each row's woman."""
    cohort = replace(gdm.simulate_cohort(300), outcomes=np.arange(300) % 10 == 0)
    women = np.repeat(np.arange(300), np.where(cohort.outcomes, 8, 1))
    return replace(cohort.select_rows(women), ids=[f"P{row}" for row in range(len(women))]), women


def test_copies_of_a_row_stay_in_one_fold():
    cohort, women = make_oversampled_cohort()
    assert cohort.groups.tolist() == women.tolist()
    training = gdm.train(cohort, folds=2)
    # With the copies in different folds it is over 0.8.
    assert training.performance["svm"].auroc < 0.62
    assert any("(210 of 510)" in note for note in training.notes)
    training_cohort, held_out = gdm.hold_out(cohort)
    assert not set(map(tuple, training_cohort.values)) & set(map(tuple, held_out.values))


def test_unused_columns_identify_copies_when_the_features_cannot(tmp_path):
    cohort, women = make_oversampled_cohort()
    gdm.write_cohort(cohort, tmp_path / "cohort.csv")
    assert gdm.read_cohort(tmp_path / "cohort.csv", features=["age"]).groups.tolist() == women.tolist()


def test_a_single_copy_is_grouped():
    rows = [*range(500), 7]
    assert replace(gdm.simulate_cohort(500).select_rows(np.array(rows)), ids=None).groups.tolist() == rows


@pytest.mark.parametrize("row_count", [60, 300, 3000])
@pytest.mark.parametrize("feature_count", [1, 2, 3])
def test_women_who_are_equal_by_chance_are_not_grouped(row_count, feature_count):
    cohort = gdm.simulate_cohort(row_count)
    cohort = replace(cohort, values=cohort.values[:, :feature_count].round())
    assert cohort.groups.max() + 1 == row_count


def test_correlated_features_do_not_look_like_copies():
    rng = np.random.default_rng(0)
    values = (6 * rng.normal(size=(5000, 1)) + 3 * rng.normal(size=(5000, 4))).round()
    assert gdm.Cohort((), values, rng.random(5000) < 0.1).groups.max() + 1 == 5000


def test_groups_are_merged_transitively():
    assert merge_groups(np.array([3, 3, 1, 1, 0, 2]), np.array([0, 1, 1, 2, 2, 3])).tolist() == [0] * 5 + [1]
