from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cxrjax import phantoms
from cxrjax.training import splits


def compute_groups(dataset, digests=None):
    return splits.group_patients(dataset.patients, np.array(dataset.images) if digests is None else digests)


@given(st.integers(0, 1000), st.integers(60, 200), st.integers(1, 6))
def test_no_patient_or_identical_image_straddles_a_split(seed, count, fold_count):
    dataset, rng = phantoms(count, seed), np.random.default_rng(seed)
    digests = np.array(dataset.images)
    digests[rng.integers(count, size=5)] = digests[rng.integers(count, size=5)]
    is_seen = rng.random(count) < 0.1
    folds = splits.make_folds(dataset, compute_groups(dataset, digests), is_seen, fold_count, seed)
    assert len(folds) == fold_count
    for fold in folds:
        parts = fold.train, fold.validation, fold.test
        assert all(len(part) for part in parts)
        assert sorted(np.concatenate(parts)) == list(range(count))
        for names in (dataset.patients, digests):
            assert sum(len(set(names[part])) for part in parts) == len(set(names))
        assert set(dataset.patients[is_seen]) <= set(dataset.patients[fold.train])
    test_indices = np.concatenate([fold.test for fold in folds])
    assert len(set(test_indices)) == len(test_indices)


def test_folds_are_stratified_and_follow_the_seed():
    dataset = phantoms(1000)
    rare = np.isin(dataset.patients, np.unique(dataset.patients)[:5])
    dataset = replace(
        dataset, class_names=(*dataset.class_names, "rare"), diagnoses=np.where(rare, 3, dataset.diagnoses)
    )
    one, same, other = (
        splits.make_folds(dataset, compute_groups(dataset), rare & False, 5, seed) for seed in (1, 1, 2)
    )
    counts = np.array([np.bincount(dataset.diagnoses[fold.test], minlength=4) for fold in one])
    assert counts[:, 3].all()
    assert np.ptp(counts, axis=0).max() <= 12
    assert sorted(np.concatenate([fold.test for fold in one])) == list(range(1000))
    assert np.array_equal(one[0].test, same[0].test)
    assert not np.array_equal(one[0].test, other[0].test)


def test_a_given_split_is_used_unless_it_shares_a_patient():
    dataset = phantoms(100)
    groups, is_seen = compute_groups(dataset), np.zeros(100, bool)
    split = np.where(groups % 4 == 0, "test", "train")
    assert splits.find_split_problems(replace(dataset, split=split), groups, is_seen, None) == []
    (fold,) = splits.make_folds(replace(dataset, split=split), groups, is_seen, None, 0)
    assert np.array_equal(fold.test, np.flatnonzero(split == "test"))

    second_visit = np.flatnonzero(np.diff(groups) == 0)[0]
    split[second_visit], split[second_visit + 1] = "train", "test"
    (problem,) = splits.find_split_problems(replace(dataset, split=split), groups, is_seen, None)
    assert problem.startswith(
        f"patient {dataset.patients[second_visit]}, or a copy of an image, is in two parts"
    )
