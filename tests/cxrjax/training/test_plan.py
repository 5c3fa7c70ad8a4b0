import io
from dataclasses import replace

import jax
import numpy as np
import pytest
from PIL import Image

import cxrjax
from cxrjax.training.plan import make_training_plan
from cxrjax.training.splits import group_patients, make_folds
from studystats.common.errors import InputError
from studystats.common.progress import SILENT


@pytest.fixture(scope="module")
def dataset():
    """Rows 24 to 47 are JPEG copies of rows 0 to 23, under other patient ids."""
    originals = cxrjax.phantoms(24, seed=1)
    images = [originals.source[row] for row in range(24)]
    for pixels in images[:24]:
        Image.fromarray(pixels).resize((300, 300)).save(stream := io.BytesIO(), "JPEG", quality=50)
        images.append(stream.getvalue())
    doubled = originals.select([*range(24)] * 2)
    return replace(doubled, source=images, patients=np.arange(48).astype(str))


def test_copies_of_an_image_stay_in_one_fold(dataset, imagenet_file):
    settings = cxrjax.Settings(folds=2, weights=imagenet_file)
    for fold in make_training_plan(dataset, settings, SILENT).folds:
        for part in (fold.train, fold.validation, fold.test):
            assert set(part) == set((part + 24) % 48)
    with pytest.raises(InputError, match="a copy of an image, is in two parts"):
        split = np.repeat(["train", "test"], 24)
        make_training_plan(replace(dataset, split=split), replace(settings, folds=None), SILENT)


def test_a_run_of_data_version_1_keeps_its_folds(dataset, imagenet_file):
    settings = cxrjax.Settings(folds=2, weights=imagenet_file)
    plan = make_training_plan(replace(dataset, version=1), settings, SILENT)
    groups = group_patients(dataset.patients, plan.images.digests)
    expected = make_folds(dataset, groups, np.zeros(48, bool), 2, settings.seed)
    assert groups.max() == 47 and plan.folds[0].test.tolist() == expected[0].test.tolist()


def test_training_problems_stop_a_new_run(dataset, imagenet_file):
    settings, dataset = (
        cxrjax.Settings(folds=2, weights=imagenet_file),
        replace(dataset, training_problems=("derived",)),
    )
    with pytest.raises(InputError, match="derived"):
        make_training_plan(dataset, settings, SILENT)
    make_training_plan(replace(dataset, version=1), settings, SILENT)


def test_random_weights_have_the_backbones_shapes(dataset, small_backbone_options):
    plans = [
        make_training_plan(dataset, cxrjax.Settings(folds=2, **small_backbone_options | options), SILENT)
        for options in ({}, {"weights": "random"})
    ]
    imagenet, random = (jax.tree.map(np.shape, plan.initial_weights.variables) for plan in plans)
    assert random == imagenet
    assert plans[0].identity != plans[1].identity


def test_lateral_views_and_outliers_are_in_no_fold(imagenet_file):
    dataset = cxrjax.phantoms(60)
    source = [dataset.source[row] for row in range(60)]
    source[7] = np.rot90(source[7])
    views = np.array(["LATERAL", "LL", *["PA"] * 58])
    dataset = replace(dataset, source=source, attributes={"view": views})
    plan = make_training_plan(dataset, cxrjax.Settings(folds=2, weights=imagenet_file), SILENT)
    for fold in plan.folds:
        assert set(range(60)).difference(fold.train, fold.validation, fold.test) == {0, 1, 7}
    assert plan.dataset.notes == (
        "Left out 2 images whose view is lateral.",
        "Left out 1 image unlike a frontal chest film.",
    )
