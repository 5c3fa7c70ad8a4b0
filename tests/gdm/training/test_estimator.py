import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import check_estimator

import gdm
from studystats.common.errors import InputError


@pytest.mark.parametrize("algorithm", ["svm", "logistic"])
def test_scikit_learns_checks_pass(algorithm):
    check_estimator(gdm.GDMClassifier(algorithm), on_skip=None)


def test_a_fit_to_a_frame_gives_the_model_of_train(training, mixed_cohort):
    frame = mixed_cohort.to_frame()
    X = frame.drop(columns="gdm")
    estimator = gdm.GDMClassifier(training.model.algorithm, threshold=None)
    fitted = clone(estimator).fit(X, frame.gdm.map({True: "yes", False: "no"}), groups=mixed_cohort.ids)
    expected = training.pipeline.predict_proba(mixed_cohort.values)
    np.testing.assert_allclose(fitted.predict_proba(X), expected, atol=1e-3)
    assert (fitted.best_params_, fitted.threshold_) == (training.search.best, training.model.threshold)
    np.testing.assert_equal(fitted.predict(X) == "yes", fitted.predict_proba(X)[:, 1] >= fitted.threshold_)
    with pytest.raises(InputError, match="'clinic' has the value 'West'"):
        fitted.predict(X.assign(clinic="West"))


def test_cross_validation_refits_in_each_fold(mixed_cohort):
    X, y = mixed_cohort.to_frame().drop(columns="gdm"), mixed_cohort.outcomes
    shuffled = np.random.default_rng(0).permutation(y)
    real, null = (
        cross_val_score(gdm.GDMClassifier(), X, labels, cv=3, scoring="roc_auc").mean()
        for labels in (y, shuffled)
    )
    assert null < 0.6 < real
