from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import cxrjax
from cxrjax.data.store import prepare_images
from cxrjax.runs.provenance import load_provenance, read_held_out_findings
from cxrjax.training.distillation import compute_distillation_targets
from studystats.common.progress import SILENT


def make_student_dataset():
    """Cardiomegaly has no label, Edema has all, and the teacher does not know Other."""
    phantoms = cxrjax.phantoms(96, seed=5)
    truth = phantoms.findings[
        :, [phantoms.finding_names.index(name) for name in ("Cardiomegaly", "Edema", "Edema")]
    ]
    dataset = replace(
        phantoms,
        finding_names=("Cardiomegaly", "Edema", "Other"),
        findings=np.where([True, False, False], -1, truth).astype(np.int8),
        class_names=(),
        diagnoses=np.full(96, -1),
    )
    return dataset, truth


def test_a_target_is_the_mean_of_the_label_and_the_teachers_probability(phantom_run):
    teacher, (dataset, truth) = cxrjax.load_run(phantom_run), make_student_dataset()
    images = prepare_images(dataset)
    probabilities = teacher.predict(images.read(np.arange(96))).findings.mean(0)
    cardiomegaly, edema = probabilities[:, teacher.match_findings(["Cardiomegaly", "Edema"])].T
    expected = np.column_stack([cardiomegaly, (truth[:, 1] + edema) / 2, truth[:, 2]])
    np.testing.assert_allclose(
        compute_distillation_targets(teacher, dataset, images, SILENT), expected, atol=1e-6
    )


@pytest.mark.usefixtures("skip_training_report")
def test_a_finding_without_labels_is_learnt_from_the_teacher(phantom_run, small_backbone_options, tmp_path):
    phantoms, aurocs = cxrjax.phantoms(96, seed=5), {}
    truth = phantoms.findings[:, phantoms.finding_names.index("Support Devices")]
    dataset, _ = make_student_dataset()
    # The other findings' labels are shuffled, so that the first learns nothing from them.
    dataset = replace(dataset, findings=np.random.default_rng(0).permutation(dataset.findings))
    dataset = replace(dataset, finding_names=("Support Devices", "Unknown", "Other"))
    settings = cxrjax.Settings(
        folds=2, epochs=8, batch_size=4, train_from="top", float32=True, **small_backbone_options
    )
    for name, teacher in (("alone", None), ("distilled", phantom_run)):
        cxrjax.train(dataset, tmp_path / name, replace(settings, teacher=teacher))
        findings = read_held_out_findings(cxrjax.load_run(tmp_path / name), load_provenance(tmp_path / name))
        aurocs[name] = roc_auc_score(truth, findings[:, 0])
    assert aurocs["distilled"] > max(0.75, aurocs["alone"] + 0.1)
