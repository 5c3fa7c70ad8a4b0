"""Simulated chest radiographs with the paper's 13 findings and 3 diagnoses. They show no real anatomy."""

import functools
from itertools import compress
from pathlib import Path

import numpy as np
from PIL import Image

from cxrjax.data.dataset import Dataset, LazySource
from cxrjax.data.phantom_anatomy import draw_chest
from studystats.common.errors import InputError
from studystats.common.files import StrPath, is_present
from studystats.common.tables import write_table

CLASSES = ("CHF", "normal", "pneumonia")
# For each finding, by class: its prevalence given that latent class, and its weight in the class's score.
_FINDING_PARAMETERS = {
    "Atelectasis": ((0.25, 0.12, 0.25), (0, 0, 0)),
    "Cardiomegaly": ((0.75, 0.05, 0.08), (3.0, 0, 0)),
    "Consolidation": ((0.06, 0.04, 0.60), (0, 0, 2.5)),
    "Edema": ((0.65, 0.04, 0.06), (3.0, 0, 0)),
    "Enlarged Cardiomediastinum": ((0.30, 0.12, 0.12), (0.5, 0, 0)),
    "Fracture": ((0.15, 0.15, 0.15), (0, 0, 0)),
    "Lung Lesion": ((0.15, 0.15, 0.20), (0, 0, 0)),
    "Lung Opacity": ((0.20, 0.08, 0.45), (0, 0, 1.0)),
    "Pleural Effusion": ((0.50, 0.06, 0.20), (1.5, 0, 0.5)),
    "Pleural Other": ((0.15, 0.15, 0.15), (0, 0, 0)),
    "Pneumonia": ((0.05, 0.04, 0.70), (0, 0, 3.5)),
    "Pneumothorax": ((0.15, 0.15, 0.15), (0, 0, 0)),
    "Support Devices": ((0.35, 0.20, 0.25), (0, 0, 0)),
}
FINDINGS = tuple(_FINDING_PARAMETERS)
_CLASS_INTERCEPTS = np.array([0, 2.2, 0])
_GUMBEL_SCALE = 0.7
_SECOND_IMAGE_PROBABILITY = 0.2


def _draw_phantom(seed: int, patients: np.ndarray, findings: np.ndarray, index: int) -> np.ndarray:
    return _draw_findings(seed, patients[index], index, frozenset(compress(FINDINGS, findings[index]))).copy()


# Training reads each image twice, to hash and to decode it. The default data set fits.
@functools.lru_cache(512)
def _draw_findings(seed: int, patient: int, index: int, finding_names: frozenset[str]) -> np.ndarray:
    return draw_chest(
        finding_names,
        patient_rng=np.random.default_rng([seed, 1, patient]),
        image_rng=np.random.default_rng([seed, 2, index]),
    )


def phantoms(count: int = 400, seed: int = 0) -> Dataset:
    """Return a simulated data set, whose images are drawn on access.

    The diagnosis is a noisy function of the findings, so the true findings do not determine it.

    Args:
        count: The number of images. Some patients have two.
        seed: Of the labels and pixels. It is part of each patient id.
    """
    rng = np.random.default_rng([seed, 0])
    has_second_image = rng.random(count) < _SECOND_IMAGE_PROBABILITY
    patients = np.repeat(np.arange(count), 1 + has_second_image)[:count]
    prevalences, weights = np.array(list(_FINDING_PARAMETERS.values())).transpose(1, 0, 2)
    latent_classes = rng.integers(len(CLASSES), size=count)[patients]
    findings = (rng.random((count, len(FINDINGS))) < prevalences.T[latent_classes]).astype(np.int8)
    noise = rng.gumbel(scale=_GUMBEL_SCALE, size=(count, len(CLASSES)))
    return Dataset(
        name="phantoms",
        source=LazySource(range(count), functools.partial(_draw_phantom, seed, patients, findings)),
        images=tuple(f"phantom-{index:04d}.png" for index in range(count)),
        patients=np.array([f"simulated-{seed}-{patient:04d}" for patient in patients]),
        finding_names=FINDINGS,
        findings=findings.copy(),
        class_names=CLASSES,
        diagnoses=np.argmax(findings @ weights + _CLASS_INTERCEPTS + noise, axis=1),
        attributes={
            "age": rng.integers(20, 90, count)[patients].astype(float),
            "sex": rng.choice(["F", "M"], count)[patients],
            "view": rng.choice(["AP", "PA"], count),
        },
        simulated=True,
    )


def write_phantoms(folder: StrPath, *, count: int = 12, seed: int = 1) -> Path:
    """Write phantoms as PNG files with a label table, and return the table's path.

    Args:
        folder: The output directory, which must be absent or empty.
        count: The number of images.
        seed: As in `phantoms`. The default gives other patients than the built-in training set's.
    """
    directory = Path(folder)
    if is_present(directory) and any(directory.iterdir()):
        raise InputError(f"{directory} is not empty. Choose another directory for the phantoms.")
    directory.mkdir(parents=True, exist_ok=True)
    dataset = phantoms(count, seed)
    for index, name in enumerate(dataset.images):
        Image.fromarray(np.asarray(dataset.source[index])).save(directory / name, compress_level=1)
    columns = {
        "image": dataset.images,
        "patient": dataset.patients,
        "diagnosis": [CLASSES[diagnosis] for diagnosis in dataset.diagnoses],
        **dataset.attributes,
        "simulated": ["yes"] * count,
        **dict(zip(FINDINGS, dataset.findings.T, strict=True)),
    }
    write_table(directory / "labels.csv", list(columns), zip(*columns.values(), strict=True))
    return directory / "labels.csv"
