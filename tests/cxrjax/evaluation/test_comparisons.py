from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from cxrjax import phantoms
from cxrjax.evaluation.comparisons import ModelPredictions, compare_models

DATASET = phantoms(150)
UNIFORM = np.full((150, 3), 1 / 3)


def simulate_model(rng, signal):
    return ModelPredictions(softmax(signal * np.eye(3)[DATASET.diagnoses] + rng.standard_normal((150, 3)), 1))


def test_differences_match_scikit_learn_and_only_a_planted_one_is_significant():
    rng, prevalences = np.random.default_rng(0), np.tile([0.2, 0.5, 0.3], (150, 1))
    models = {name: simulate_model(rng, signal) for name, signal in (("run", 1), ("equal", 1), ("better", 3))}
    result = compare_models(DATASET, models, prevalences)
    for name, (classes, _, _) in models.items():
        expected = roc_auc_score(DATASET.diagnoses, classes, multi_class="ovr")
        assert result["diagnosis_auroc"][name]["estimate"] == pytest.approx(expected)
        expected = balanced_accuracy_score(DATASET.diagnoses, (classes / prevalences).argmax(1))
        assert result["balanced_accuracy"][name]["estimate"] == pytest.approx(expected)
    for run, equal, better in (scores.values() for scores in result.values()):
        assert better["difference"]["estimate"] == pytest.approx(better["estimate"] - run["estimate"])
        assert better["difference"]["ci"][0] > 0 and better["p"] == pytest.approx(2 * 2 / 1001)
        assert equal["difference"]["ci"][0] < 0 < equal["difference"]["ci"][1] and equal["p"] > 0.05


def test_pairing_finds_a_gain_that_the_separate_intervals_hide():
    run = simulate_model(np.random.default_rng(0), 1)
    models = {"run": run, "better": simulate_model(np.random.default_rng(0), 1.1), "same": run}
    run, better, same = compare_models(DATASET, models, UNIFORM)["diagnosis_auroc"].values()
    assert run["ci"][1] > better["estimate"] and better["p"] < 0.01
    assert (same["difference"], same["p"]) == ({"estimate": 0, "ci": [0, 0]}, 1)


def test_copies_of_each_patients_images_do_not_change_a_test():
    rng, rows = np.random.default_rng(1), np.arange(150).repeat(3)
    models = {name: simulate_model(rng, 1) for name in ("run", "other")}
    copies = {name: ModelPredictions(model.classes[rows]) for name, model in models.items()}
    expected = compare_models(DATASET, models, UNIFORM)["diagnosis_auroc"]["other"]["p"]
    assert (
        compare_models(DATASET.select(rows), copies, UNIFORM[rows])["diagnosis_auroc"]["other"]["p"]
        == expected
    )


def test_a_metric_without_labels_has_no_test():
    dataset = replace(DATASET, findings=np.full_like(DATASET.findings, -1))
    classes = simulate_model(np.random.default_rng(0), 1).classes
    model = ModelPredictions(classes, DATASET.findings * 1.0, classes)
    other = compare_models(dataset, {"run": model, "other": model}, UNIFORM)["finding_auroc"]["other"]
    assert (other["estimate"], other["p"]) == (None, None)
