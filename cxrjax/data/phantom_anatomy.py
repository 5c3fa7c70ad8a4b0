"""The anatomy and lesions of a phantom. Coordinates are fractions of the image, from its top left corner."""

from collections.abc import Collection

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

from cxrjax.model.backbone import DEFAULT_BACKBONE

type Layer = NDArray[np.float32]
_SIZE = DEFAULT_BACKBONE.image_size
_AXIS = np.linspace(0, 1, _SIZE, dtype=np.float32)


class _ChestGeometry:
    """The coordinate grid of one image: scaled for the patient, and shifted for the image."""

    def __init__(self, patient_rng: Generator, image_rng: Generator) -> None:
        self.rng = image_rng
        width, height = patient_rng.uniform(0.94, 1.06, 2).tolist()
        self.x = (_AXIS[None, :] - 0.5 + image_rng.uniform(-0.02, 0.02)) / width + 0.5
        self.y = (_AXIS[:, None] - 0.5 + image_rng.uniform(-0.02, 0.02)) / height + 0.5

    def draw_ellipse(self, x: float, y: float, width: float, height: float, sharpness: float = 6) -> Layer:
        """Return a mask centered on `x`, `y`, with semi-axes `width`, `height` and edge `sharpness`."""
        distance = ((self.x - x) / width) ** 2 + ((self.y - y) / height) ** 2
        return np.clip((1 - distance) * sharpness, 0, 1)

    def sample_texture(self, columns: int, rows: int) -> Layer:
        """Return standard normal noise on a grid of `columns` x `rows`, interpolated to the image."""
        noise = Image.fromarray(self.rng.standard_normal((rows, columns), np.float32))
        return np.asarray(noise.resize((_SIZE, _SIZE), Image.Resampling.BILINEAR))

    def sample_side(self) -> int:
        """Return -1 for the image's left or 1 for its right."""
        return 2 * int(self.rng.integers(2)) - 1

    def sample_near(self, value: float, spread: float = 0.02) -> float:
        return value + self.rng.uniform(-spread, spread)


def draw_chest(
    findings: Collection[str], *, patient_rng: Generator, image_rng: Generator
) -> NDArray[np.uint8]:
    """Draw one phantom.

    Args:
        findings: The names of the findings that are present.
        patient_rng: Determines the body's proportions and ribs.
        image_rng: Determines the positioning, the lesions, the exposure and the noise.
    """
    chest = _ChestGeometry(patient_rng, image_rng)
    ellipse = chest.draw_ellipse
    trunk = np.maximum(ellipse(0.5, 0.72, 0.45, 0.78), ellipse(0.5, 0.2, 0.56, 0.13))
    lungs = np.maximum(ellipse(0.31, 0.56, 0.17, 0.44), ellipse(0.69, 0.56, 0.17, 0.44))
    lungs *= (1 - ellipse(0.3, 0.98, 0.27, 0.23, 14)) * (1 - ellipse(0.71, 1.0, 0.27, 0.22, 14))
    heart_width = chest.sample_near(0.25 if "Cardiomegaly" in findings else 0.135, 0.015)
    mediastinum_width = chest.sample_near(0.16 if "Enlarged Cardiomediastinum" in findings else 0.06, 0.01)
    heart = np.maximum(
        ellipse(0.55, 0.65, heart_width, 0.08 + heart_width * 0.45),
        ellipse(0.5, 0.33, mediastinum_width, 0.3),
    )
    midline_distance = np.abs(chest.x - 0.5)
    ribs = np.clip(
        np.sin(72 * chest.y - 150 * (midline_distance - 0.12) ** 2 + patient_rng.uniform(0, 6)), 0, 1
    )
    spine = np.clip((0.035 - midline_distance) * 90, 0, 1) * (0.8 + 0.2 * np.sin(130 * chest.y))
    tissue = 0.52 + 0.16 * chest.y
    aerated = _draw_lung_density(chest, findings) + 0.07 * ribs
    image = 0.04 + trunk * tissue + lungs * (aerated - tissue)
    image += heart * (0.74 - image) * 0.92 + 0.1 * spine
    image += _draw_clavicles_and_devices(chest, findings)
    image = image * image_rng.uniform(0.9, 1.05) + 0.008 * image_rng.standard_normal(
        (_SIZE, _SIZE), np.float32
    )
    return (np.clip(image, 0, 1) * 255).astype(np.uint8)


def _draw_lung_density(chest: _ChestGeometry, findings: Collection[str]) -> Layer:
    ellipse, jitter = chest.draw_ellipse, chest.sample_near
    density = 0.16 + 0.018 * chest.sample_texture(40, 28)
    if "Edema" in findings:
        density += ellipse(0.5, 0.48, 0.36, 0.27, 1.5) * (0.16 + 0.1 * chest.sample_texture(26, 90))
    if "Lung Opacity" in findings:
        density += 0.3 * ellipse(0.5 + 0.2 * chest.sample_side(), jitter(0.32), 0.2, 0.2, 1.2)
    if "Pneumonia" in findings:
        patch = ellipse(0.5 + 0.22 * chest.sample_side(), jitter(0.5), 0.15, 0.19, 3)
        density += patch * 0.55 * (chest.sample_texture(56, 56) > 0.15)
    if "Pneumothorax" in findings:
        x = 0.5 + 0.27 * chest.sample_side()
        rim, air = ellipse(x, 0.2, 0.17, 0.22, 20), ellipse(x, 0.2, 0.158, 0.206, 20)
        density += 0.4 * rim
        density -= air * (density + 0.08)
    if "Consolidation" in findings:
        patch = ellipse(jitter(0.27), jitter(0.62), 0.12, 0.1)
        bronchi = np.sin(170 * (chest.x + 0.6 * chest.y)) > 0.75
        density += patch * (0.78 - density) * (1 - 0.7 * bronchi.astype(np.float32))
    if "Atelectasis" in findings:
        x, y = 0.5 + 0.21 * chest.sample_side(), jitter(0.43)
        for offset in (0, 0.05):
            density += (0.85 - density) * ellipse(x, y + offset, 0.14, 0.014, 3)
    if "Lung Lesion" in findings:
        radius = jitter(0.05, 0.008)
        density += (0.95 - density) * ellipse(
            0.5 + 0.21 * chest.sample_side(), jitter(0.31, 0.04), radius, radius
        )
    if "Pleural Effusion" in findings:
        level = jitter(0.69) - 1.1 * (chest.x - 0.5) ** 2
        density += (0.72 - density) * np.clip((chest.y - level) * 40, 0, 1)
    if "Pleural Other" in findings:
        x = 0.5 + 0.325 * chest.sample_side()
        for y in (0.4, 0.5, 0.6):
            density += (1 - density) * ellipse(x, jitter(y, 0.01), 0.03, 0.045)
    return density


def _draw_clavicles_and_devices(chest: _ChestGeometry, findings: Collection[str]) -> Layer:
    layer = Image.new("L", (_SIZE, _SIZE))
    canvas = ImageDraw.Draw(layer)

    def draw_line(points: list[tuple[float, float]], intensity: int, width: int) -> None:
        canvas.line([(x * _SIZE, y * _SIZE) for x, y in points], intensity, width, joint="curve")

    fractured_side = chest.sample_side() if "Fracture" in findings else 0
    for side in (-1, 1):
        inner, middle, outer = (0.5 + side * offset for offset in (0.05, 0.22, 0.4))
        if side == fractured_side:
            draw_line([(inner, 0.19), (middle, chest.sample_near(0.07))], 120, 8)
            draw_line([(middle - side * 0.02, chest.sample_near(0.19)), (outer, 0.11)], 120, 8)
        else:
            draw_line([(inner, 0.19), (middle, 0.15), (outer, 0.11)], 35, 6)
    if "Support Devices" in findings:
        x, y = chest.sample_near(0.78), chest.sample_near(0.27)
        draw_line(
            [(x, y), (0.6, y - 0.06), (0.47, y + 0.03), (0.45, 0.62), (chest.sample_near(0.6), 0.76)], 130, 2
        )
        canvas.rounded_rectangle(
            [x * _SIZE - 12, y * _SIZE - 10, x * _SIZE + 12, y * _SIZE + 10], 4, 60, 220, 3
        )
    return np.asarray(layer.filter(ImageFilter.BoxBlur(0.5)), np.float32) / np.float32(255)
