"""Whether an image is an upright frontal chest film, by a linear filter over its gradient directions.

The descriptor follows Dalal and Triggs (2005), with signed directions. It ignores contrast and texture, in
which hospitals differ. The filter is a ridge regression to 1 on the training images, and to 0 on their
rotations and negatives. An image that is unrelated to either also scores near 0.

An image is refused if it scores under half of a typical held-out image, or scores better rotated or inverted.
A run with under 20 patients has no filter.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from PIL import Image

type Floats = NDArray[np.floating]
type Images = NDArray[np.uint8]

MAX_FIT_IMAGES, MIN_PATIENTS = 800, 20
# Scores are relative to the median of held-out training images.
MIN_SCORE = 0.5
# Below this median, before scaling, the training images share no layout that the filter could check.
_MIN_MEDIAN = 0.4
# The sign of the intensities, and the number of quarter turns. The identity is first.
TRANSFORMS = [(sign, turns) for sign in (1, -1) for turns in range(4)]
# The fractions cut from each side. The inner crop omits the body's outline, which a lateral film has too.
_MARGINS = (0.0, 0.1)
_MAX_JITTER = 0.15
_THUMBNAIL_SIZE, _CELL_COUNT, _DIRECTION_COUNT = 64, 8, 8
# Few enough images for the intermediate arrays to stay in the CPU cache.
_CHUNK_SIZE = 8


def describe_images(images: Images, rng: np.random.Generator | None = None) -> Floats:
    """Return the descriptors of `images`, [images, crops, rows, columns, directions]; jittered by `rng`."""
    chunks = np.split(images, range(_CHUNK_SIZE, len(images), _CHUNK_SIZE))
    roots = np.sqrt(np.concatenate([_count_directions(_crop_thumbnails(chunk, rng)) for chunk in chunks]))
    roots = roots.reshape(len(images), len(_MARGINS), _CELL_COUNT, _CELL_COUNT, _DIRECTION_COUNT)
    roots -= roots.mean(-1, keepdims=True)
    return roots / (np.sqrt(np.square(roots).sum((2, 3, 4), keepdims=True)) + 1e-6)


def fit_frontal_filter(
    read: Callable[[NDArray[np.intp]], Images], groups: NDArray[np.intp]
) -> tuple[Floats | None, Floats]:
    """Return a filter, and each image's score from a filter that was fitted without its patient.

    Args:
        read: Maps row indices to the decoded images.
        groups: Each row's patient index.

    Returns:
        The filter, fitted without the images that score below `MIN_SCORE`, and the scores. With too few
        patients, or images without a common layout, the filter is None and every score is 1.
    """
    if len(np.unique(groups)) < MIN_PATIENTS:
        return None, np.ones(len(groups))
    rng, chunks = np.random.default_rng(0), np.array_split(np.arange(len(groups)), len(groups) // 64 + 1)
    sample = np.sort(rng.permutation(len(groups))[:MAX_FIT_IMAGES])
    images = read(sample)
    examples = np.stack([describe_images(images), describe_images(images, rng)], 1)
    parts = rng.permutation(groups.max() + 1)[groups] % 2
    is_first_part = parts[sample] == 0
    fitted = [_fit_ridge(examples[mask]) for mask in (~is_first_part, is_first_part)]
    filters = np.array(fitted)
    scores = np.concatenate(
        [_apply_filter(filters[parts[rows]], describe_images(read(rows))) for rows in chunks]
    )
    if (median := np.median(scores)) < _MIN_MEDIAN:
        return None, np.ones(len(groups))
    is_clean = scores[sample] >= MIN_SCORE * median
    halves = [_fit_ridge(examples[is_clean & (parts[sample] != part)]) for part in (0, 1)]
    return np.float32(np.mean(halves, 0) / median), scores / median


def score_transforms(frontal_filter: Floats, images: Images) -> Floats:
    """Return the score of each of `images` after each of `TRANSFORMS`, as [images, transforms]."""
    descriptors = describe_images(images)
    return np.stack(
        [_apply_filter(frontal_filter, _transform_descriptors(descriptors, *x)) for x in TRANSFORMS], 1
    )


def _crop_thumbnails(images: Images, rng: np.random.Generator | None) -> Floats:
    thumbnails = []
    for image in map(Image.fromarray, images):
        cuts = rng.uniform(0, _MAX_JITTER, 4) if rng else np.zeros(4)
        for margin in _MARGINS:
            left, top, right, bottom = image.width * np.abs(
                np.array([0, 0, 1, 1]) - cuts - margin * (1 - 2 * cuts)
            )
            thumbnails.append(
                image.resize((_THUMBNAIL_SIZE,) * 2, Image.Resampling.BILINEAR, (left, top, right, bottom))
            )
    return np.array(thumbnails, np.float32)


def _count_directions(thumbnails: Floats) -> Floats:
    """Return each cell's histogram of gradient directions, flattened. A strong edge counts as 1 at most."""
    dy, dx = np.gradient(thumbnails, axis=(1, 2))
    lengths = np.sqrt(dx * dx + dy * dy)
    weights = lengths / (lengths + np.median(lengths[:, ::3, ::3], (1, 2), keepdims=True) + 1e-3)
    directions = np.rint(np.arctan2(dy, dx) * (_DIRECTION_COUNT / 2 / np.pi)).astype(np.int8)
    lines = np.arange(_THUMBNAIL_SIZE) * _CELL_COUNT // _THUMBNAIL_SIZE
    cells = (np.arange(len(thumbnails))[:, None, None] * _CELL_COUNT + lines[:, None]) * _CELL_COUNT + lines
    bins = cells * _DIRECTION_COUNT + (directions & _DIRECTION_COUNT - 1)
    return np.bincount(bins.ravel(), weights.ravel(), (cells.max() + 1) * _DIRECTION_COUNT).astype(np.float32)


def _transform_descriptors(descriptors: Floats, sign: int, turns: int) -> Floats:
    """Return the descriptors of `sign * np.rot90(image, turns)`."""
    shift = _DIRECTION_COUNT // 4 * (1 - sign - turns)
    return np.roll(np.rot90(descriptors, turns, (-3, -2)), shift, -1)


def _apply_filter(frontal_filter: Floats, descriptors: Floats) -> Floats:
    """Return the mean response of the crops. The worse side weighs more: a lateral fits one at most."""
    columns = (frontal_filter * descriptors).sum((2, 4)).mean(1)
    sides = columns.reshape(len(columns), 2, -1).sum(2)
    return sides.mean(1) + sides.min(1)


def _fit_ridge(examples: Floats) -> Floats:
    """Return a filter for each crop from `examples`, [images, views, crops, rows, columns, directions]."""
    positives = examples.reshape(-1, *examples.shape[2:])
    mirrored = np.roll(positives[..., ::-1, ::-1], _DIRECTION_COUNT // 2 + 1, -1)
    positives = np.concatenate([positives, mirrored])
    negatives = [_transform_descriptors(positives[index::7], *x) for index, x in enumerate(TRANSFORMS[1:])]
    rows = (
        np.concatenate([positives, *negatives]).reshape(2 * len(positives), len(_MARGINS), -1).swapaxes(0, 1)
    )
    moments = rows.swapaxes(1, 2) @ rows
    # Rows have unit length, so this is the mean eigenvalue. Few images need more shrinkage.
    ridge = (rows.shape[1] / rows.shape[2] + 1) * np.eye(rows.shape[2], dtype=np.float32)
    targets = rows[:, : len(positives)].sum(1)[..., None]
    return np.linalg.solve(moments + ridge, targets).reshape(examples.shape[2:])
