"""Three example studies of simulated cases: a risk, a diagnosis and a quantity."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

from studystats.common.errors import InputError
from studystats.common.files import StrPath
from studystats.inference.calibration import compute_sigmoid
from studystats.study.cases import HIGH, LOW, Material, compute_log_odds
from studystats.study.directory import Study
from studystats.study.making.selection import Candidate
from studystats.study.making.settings_file import StudyTexts
from studystats.study.making.writer import DEFAULT_OPTIONS, MIN_READABLE_SIDE, StudyOptions, write_study
from studystats.study.settings import Model

POOL_SIZE = 4_000
SIDE = MIN_READABLE_SIDE
# Each feature's mean, standard deviation, decimals, and made-up log-odds for one standard deviation.
_SEPSIS_FEATURES = {
    "age": (62, 12, 0, 0.3),
    "heart_rate": (95, 15, 0, 0.6),
    "systolic_pressure": (118, 16, 0, -0.5),
    "temperature": (37.9, 0.7, 1, 0.4),
    "lactate": (2.2, 0.7, 1, 0.8),
}


class _Pool(NamedTuple):
    """A simulated `model`, the `advice` and `truth` of its cases, and their material by index."""

    model: Model
    advice: NDArray[np.str_]
    truth: NDArray[np.str_]
    build_material: Callable[[int], Material]


def _simulate_sepsis(rng: np.random.Generator) -> _Pool:
    means, deviations, _, weights = np.array(list(_SEPSIS_FEATURES.values())).T
    scores = rng.standard_normal((POOL_SIZE, len(means))).clip(-2.5, 2.5)
    model = Model(outcome="sepsis", threshold=25, baseline=20)
    risks = 100 * compute_sigmoid(compute_log_odds(20) + scores @ weights)

    def build_material(index: int) -> Material:
        values = zip(_SEPSIS_FEATURES.items(), means + deviations * scores[index], strict=True)
        return Material(
            risk=float(np.floor(risks[index] * 10) / 10),
            features={name: f"{value:.{feature[2]}f}" for (name, feature), value in values},
            contributions=dict(zip(_SEPSIS_FEATURES, (weights * scores[index]).round(4), strict=True)),
        )

    has_sepsis = rng.uniform(0, 100, POOL_SIZE) < risks
    advice = np.where(risks >= model.threshold, HIGH, LOW)
    return _Pool(model, advice, np.where(has_sepsis, HIGH, LOW), build_material)


def _simulate_skin(rng: np.random.Generator) -> _Pool:
    is_malignant = rng.random(POOL_SIZE) < 0.4
    irregularity = (rng.normal(0.3, 0.15, POOL_SIZE) + 0.35 * is_malignant).clip(0, 1)
    probabilities = compute_sigmoid(10 * (irregularity + rng.normal(0, 0.12, POOL_SIZE) - 0.5))

    def build_material(index: int) -> Material:
        confidence = max(probabilities[index], 1 - probabilities[index])
        return Material(
            image=_draw_lesion(rng, irregularity[index]), model_confidence=round(100 * confidence)
        )

    model = Model(diagnoses=("benign", "malignant"))
    advice, truth = (np.where(mask, "malignant", "benign") for mask in (probabilities >= 0.5, is_malignant))
    return _Pool(model, advice, truth, build_material)


def _draw_lesion(rng: np.random.Generator, irregularity: float) -> NDArray[np.uint8]:
    """Draw a mole whose border and colour are more uneven with `irregularity`, which is from 0 to 1."""
    y, x = np.ogrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j]  # type: ignore[misc]
    angles = np.arctan2(y, x)
    waves = sum(np.sin(order * angles + rng.uniform(0, 7)) / order for order in (2, 3, 5, 8))
    mask = (20 * (0.5 + 0.22 * irregularity * waves - np.hypot(x, y))).clip(0, 1)[..., None]
    blotches = Image.fromarray(rng.standard_normal((9, 9), np.float32)).resize(
        (SIDE, SIDE), Image.Resampling.BICUBIC
    )
    pigment = np.array([120, 78, 56]) * (1 + 0.4 * irregularity * np.asarray(blotches))[..., None]
    return (mask * pigment + (1 - mask) * [228, 188, 165]).clip(0, 255).astype(np.uint8)


def _simulate_tumour(rng: np.random.Generator) -> _Pool:
    truth = rng.integers(5, 96, POOL_SIZE)
    advice = (truth + rng.normal(0, 9, POOL_SIZE)).round().clip(0, 100).astype(int)
    model = Model(outcome="tumour cell percentage", range=(0, 100), unit="%", tolerance=10)
    return _Pool(
        model,
        advice.astype(str),
        truth.astype(str),
        lambda index: Material(image=_draw_cells(rng, int(truth[index]))),
    )


def _draw_cells(rng: np.random.Generator, percent: int) -> NDArray[np.uint8]:
    """Draw 200 nuclei, of which `percent` in a hundred are large and dark."""
    image = Image.new("RGB", (SIDE, SIDE), (240, 205, 220))
    draw = ImageDraw.Draw(image)
    for index, position in enumerate(rng.permutation(16 * 16)[:200].tolist()):
        centre = (np.array(divmod(position, 16)) + 0.5) * SIDE / 16 + rng.uniform(-5, 5, 2)
        radius, colour = (11, (88, 44, 122)) if index < 2 * percent else (7, (150, 118, 186))
        radii = radius * rng.uniform(0.8, 1.2, 2)
        draw.ellipse([*(centre - radii), *(centre + radii)], colour)
    return np.asarray(image.filter(ImageFilter.GaussianBlur(1)))


EXAMPLES = {"sepsis": _simulate_sepsis, "skin": _simulate_skin, "tumour": _simulate_tumour}


def make_example_study(name: str, out: StrPath, options: StudyOptions = DEFAULT_OPTIONS) -> Study:
    """Write an example study. Its cases and its model are simulated.

    Args:
        name: "sepsis", a risk with a no-advice arm; "skin", a diagnosis crossover with confidence ratings; or
            "tumour", a quantity under a time limit.
        out: The study directory to write.
        options: The numbers of cases, the seed and the overwrite policy.
    """
    if name not in EXAMPLES:
        raise InputError(f"There is no example '{name}'. Choose one of: {', '.join(EXAMPLES)}.")
    if options.labels or options.units:
        raise InputError("An example has its own labels and units. Edit them in its study.toml.")
    pool = EXAMPLES[name](np.random.default_rng(options.seed))
    predictions = enumerate(zip(pool.advice.tolist(), pool.truth.tolist(), strict=True), 1)
    return write_study(
        out,
        pool.model,
        [Candidate(f"simulated case {number}", advice, truth) for number, (advice, truth) in predictions],
        lambda indices: map(pool.build_material, indices),
        simulated=True,
        options=options,
        texts=StudyTexts(template=f"example-{name}.toml"),
    )
