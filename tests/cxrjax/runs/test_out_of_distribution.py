import numpy as np
import pytest
from pydicom.data import get_testdata_file

from cxrjax.data.images import decode_image
from cxrjax.data.load import load_dataset
from cxrjax.data.phantoms import phantoms
from cxrjax.runs import out_of_distribution
from cxrjax.runs.frontal_view import MIN_SCORE, fit_frontal_filter
from cxrjax.runs.out_of_distribution import (
    FAR_WARNING,
    NOT_FRONTAL_REASON,
    OUTLIER_REASON,
    Verdict,
    fit_outlier_detector,
)

RNG = np.random.default_rng(0)
DATASET = phantoms(200)
FEATURES = RNG.normal(size=(200, 5)) @ RNG.normal(size=(5, 40)) + RNG.normal(size=(200, 40))


@pytest.fixture(scope="module")
def images():
    return np.stack([decode_image(DATASET.source[index]) for index in range(200)])


@pytest.fixture(scope="module")
def detector(images):
    return fit_outlier_detector(images.__getitem__, FEATURES.__getitem__, DATASET.patients[:150])


@pytest.fixture(scope="module")
def frontal_detector(detector, images):
    return detector | {"frontal_filter": fit_frontal_filter(images.__getitem__, np.arange(150))[0]}


def list_refusals(*arguments):
    return [
        reason if is_refused else None
        for reason, is_refused in out_of_distribution.detect_outliers(*arguments)
    ]


@pytest.mark.parametrize(
    ("transform", "reason"),
    [
        (lambda images: images, None),
        (lambda images: 255 - images, "it seems to be a negative"),
        (lambda images: np.rot90(images, 1, (1, 2)), "it seems to be sideways"),
        (lambda images: np.rot90(images, 2, (1, 2)), "it seems to be upside down"),
        (lambda images: 255 - np.rot90(images, 3, (1, 2)), "it seems to be a negative and sideways"),
        (lambda images: RNG.integers(0, 256, images.shape, np.uint8), OUTLIER_REASON),
    ],
)
def test_the_reason_is_named(detector, frontal_detector, images, transform, reason):
    arguments = transform(images[150:]), FEATURES[150:]
    assert list_refusals(detector, *arguments).count(reason) >= 48
    assert (
        list_refusals(frontal_detector, *arguments)
        == [NOT_FRONTAL_REASON if reason == OUTLIER_REASON else reason] * 50
    )


def test_outlying_features_give_a_warning_or_without_a_filter_a_refusal(detector, frontal_detector, images):
    arguments = images[150:], 4 * RNG.normal(size=(50, 40))
    assert set(list_refusals(detector, *arguments)) == {OUTLIER_REASON}
    assert set(out_of_distribution.detect_outliers(frontal_detector, *arguments)) == {
        Verdict(FAR_WARNING, False)
    }


def test_an_outlier_among_the_training_images_is_found_and_stays_refused(detector, images):
    mixed = images[:60].copy()
    mixed[7] = decode_image(get_testdata_file("CT_small.dcm", download=False))
    frontal_filter, scores = fit_frontal_filter(mixed.__getitem__, np.arange(60))
    assert np.flatnonzero(scores < MIN_SCORE).tolist() == [7]
    assert list_refusals(detector | {"frontal_filter": frontal_filter}, mixed[7:8], FEATURES[:1])[0]


@pytest.mark.parametrize("row_count", [1, 9, 30])
def test_the_covariance_is_recovered_from_few_or_many_rows(row_count):
    rows = FEATURES[:row_count]
    variances, axes = out_of_distribution._compute_eigendecomposition(rows)
    assert len(variances) == 40 and (np.diff(variances) >= 0).all()
    np.testing.assert_allclose(
        axes * variances[-axes.shape[1] :] @ axes.T, rows.T @ rows / row_count, atol=1e-9
    )


def test_images_without_a_common_layout_give_no_filter():
    noise = RNG.integers(0, 256, (40, 64, 64), np.uint8)
    assert fit_frontal_filter(noise.__getitem__, np.arange(40))[0] is None


def test_fitting_reads_a_bounded_sample_and_accepts_one_patient(images, monkeypatch):
    monkeypatch.setattr("cxrjax.runs.out_of_distribution.MAX_FIT_IMAGES", 30)
    requested_rows = []
    detector = fit_outlier_detector(
        lambda rows: requested_rows.extend(rows) or images[rows], FEATURES.__getitem__, ["one"] * 200
    )
    assert len(requested_rows) == 30
    assert all(np.isfinite(array).all() for array in detector.values())


def test_frontal_films_from_elsewhere_pass_and_others_do_not(real_data):
    dataset = load_dataset(real_data / "nih" / "labels.csv").select(range(0, 3600, 4))
    radiographs, features = np.stack([decode_image(file) for file in dataset.source]), np.zeros((900, 4))
    detector = fit_outlier_detector(radiographs.__getitem__, features.__getitem__, dataset.patients[:600])
    detector["frontal_filter"] = fit_frontal_filter(
        radiographs.__getitem__, np.unique(dataset.patients[:600], return_inverse=True)[1]
    )[0]
    unseen = radiographs[~np.isin(dataset.patients, dataset.patients[:600])]

    def compute_acceptance_rate(images):
        return list_refusals(detector, images, features[: len(images)]).count(None) / len(images)

    assert compute_acceptance_rate(unseen) >= 0.98
    hannover, laterals = (
        np.stack([decode_image(file) for file in (real_data / "outside" / name).glob("*.jpg")])
        for name in ("hannover", "lateral")
    )
    assert compute_acceptance_rate(hannover) >= 0.9
    leg = decode_image(get_testdata_file("RG3_UNCR.dcm", download=False))[None]
    # The sample has a negative of its own, whose negative is a good film.
    unseen = unseen[[not reason for reason in list_refusals(detector, unseen, features[: len(unseen)])]]
    turned = (np.rot90(films, turns, (1, 2)) for films in (unseen, hannover) for turns in (1, 2, 3))
    assert max(map(compute_acceptance_rate, (laterals, leg, 255 - unseen, 255 - hannover, *turned))) == 0
