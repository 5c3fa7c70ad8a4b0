"""Out-of-distribution detection: which images to refuse, and which to mark as far from the training data.

`frontal_view` refuses what is no frontal chest film. Distance is Mahalanobis's (Lee et al., 2018), from two
Gaussians: `layout`, of thumbnails, and `features`, of the network's pooled features. An image is far if
either distance exceeds a limit set on held-out patients. A detector without a frontal filter, as in format 1,
refuses far images instead, and those much closer to `layout` after rotation or inversion.

A detector is the arrays `<gaussian>_mean`, `_axes`, `_rest` and `_limit`, and `frontal_filter`.
The model file stores these names.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cxrjax.runs.frontal_view import MIN_SCORE, TRANSFORMS, score_transforms

type Floats = NDArray[np.floating]

MAX_FIT_IMAGES = 3_000
OUTLIER_REASON = "it is unlike the images that the model was trained on"
NOT_FRONTAL_REASON = "it does not look like a frontal chest film"
FAR_WARNING = "it is far from the images that the model was trained on"
# Every image has a best transform, so one is named only from this frontal score on.
_MIN_TRANSFORM_SCORE = 0.6
_THUMBNAIL_SIZE = 16
_MAX_COMPONENTS = 96
_SHRINKAGE = 0.1
# A limit is this quantile of the held-out distances, and at least this multiple of their median,
# since a small sample underestimates the tail.
_LIMIT_QUANTILE, _MIN_LIMIT_RATIO = 0.997, 3.0
# A transformed thumbnail is preferred if its distance is below this fraction of the original's.
_TRANSFORM_RATIO = 0.85
_ROTATION_NAMES = ("", "sideways", "upside down", "sideways")


class Verdict(NamedTuple):
    """Why an image is out of distribution, or None if it is not; and whether it gets no prediction."""

    reason: str | None
    is_refused: bool


def fit_outlier_detector(
    read: Callable[[NDArray[np.intp]], NDArray[np.uint8]],
    embed: Callable[[NDArray[np.intp]], ArrayLike],
    patients: ArrayLike,
) -> dict[str, NDArray[np.float32]]:
    """Fit a detector to a sample of at most `MAX_FIT_IMAGES` images.

    Args:
        read: Maps row indices to the decoded images.
        embed: Maps row indices to the images' pooled features.
        patients: Each row's patient id. A third of the patients are held out to set the limits.
    """
    rng = np.random.default_rng(0)
    sample = np.sort(rng.permutation(np.size(patients))[:MAX_FIT_IMAGES])
    chunks = np.split(sample, range(64, len(sample), 64))
    inputs = {
        "layout": np.concatenate([_make_thumbnails(read(rows)).reshape(len(rows), -1) for rows in chunks]),
        "features": np.concatenate([np.asarray(embed(rows), np.float32) for rows in chunks]),
    }
    groups = np.unique(np.asarray(patients)[sample], return_inverse=True)[1]
    held_out = rng.permutation(groups.max() + 1)[groups] % 3 == 1
    detector: dict[str, Floats] = {}
    for name, rows in inputs.items():
        detector |= _fit_gaussian(name, rows[~held_out])
        distances = _compute_distances(detector, name, rows[held_out] if held_out.any() else rows)
        limit = max(np.quantile(distances, _LIMIT_QUANTILE), _MIN_LIMIT_RATIO * np.median(distances))
        detector[f"{name}_limit"] = np.array([limit])
    return {key: np.ascontiguousarray(array, np.float32) for key, array in detector.items()}


def detect_outliers(
    detector: Mapping[str, Floats], images: NDArray[np.uint8], embedding: Floats
) -> list[Verdict]:
    """Return a verdict on each image.

    Args:
        detector: The result of `fit_outlier_detector`, with any `frontal_filter` added.
        images: [images, image_size, image_size], decoded.
        embedding: [images, features], their pooled features.
    """
    thumbnails = _make_thumbnails(images)
    is_far = _compute_distances(detector, "features", embedding) > detector["features_limit"]
    is_far |= (
        _compute_distances(detector, "layout", thumbnails.reshape(len(images), -1)) > detector["layout_limit"]
    )
    if "frontal_filter" in detector:
        return list(map(_classify_view, score_transforms(detector["frontal_filter"], images), is_far))
    variants = np.stack([sign * np.rot90(thumbnails, turns, (1, 2)) for sign, turns in TRANSFORMS], axis=1)
    variants = variants.reshape(len(images), len(TRANSFORMS), -1)
    layout_ratios = _compute_distances(detector, "layout", variants) / detector["layout_limit"]
    return [Verdict(reason, bool(reason)) for reason in map(_describe_outlier, layout_ratios, is_far)]


def _classify_view(scores: Floats, is_far: bool) -> Verdict:
    """`scores` is one row of `score_transforms`."""
    best = int(scores.argmax())
    if not best and scores[0] >= MIN_SCORE:
        return Verdict(FAR_WARNING if is_far else None, False)
    return Verdict(
        _describe_transform(best) if scores[best] >= _MIN_TRANSFORM_SCORE else NOT_FRONTAL_REASON, True
    )


def _describe_outlier(layout_ratios: Floats, exceeds_limit: bool) -> str | None:
    """`layout_ratios` is the distance divided by its limit, for each of `TRANSFORMS`."""
    best = int(layout_ratios.argmin())
    if layout_ratios[best] >= _TRANSFORM_RATIO * layout_ratios[0]:
        return OUTLIER_REASON if exceeds_limit else None
    # Every image has a best transform, so name it only if it brings the image within the limit.
    return OUTLIER_REASON if layout_ratios[best] > 1 else _describe_transform(best)


def _describe_transform(index: int) -> str:
    sign, turns = TRANSFORMS[index]
    return "it seems to be " + " and ".join(filter(None, ["a negative" * (sign < 0), _ROTATION_NAMES[turns]]))


def _make_thumbnails(images: NDArray[np.uint8]) -> Floats:
    """Return block sums, standardized per image. Pixels beyond the last whole block are dropped."""
    count, side = len(images), images.shape[1] // _THUMBNAIL_SIZE * _THUMBNAIL_SIZE
    rows = images[:, :side, :side].reshape(count, _THUMBNAIL_SIZE, -1, side).sum(axis=2, dtype=np.uint16)
    sums = rows.reshape(count, _THUMBNAIL_SIZE, _THUMBNAIL_SIZE, -1).sum(axis=3, dtype=np.float32)
    sums -= sums.mean(axis=(1, 2), keepdims=True)
    return sums / (sums.std(axis=(1, 2), keepdims=True) + 1e-6)


def _fit_gaussian(name: str, rows: Floats) -> dict[str, Floats]:
    """Fit probabilistic PCA with shrinkage. The precision matrix is `I / rest - axes @ axes.T`."""
    mean = rows.mean(axis=0)
    centered = (rows - mean).astype(np.float64)
    variances, axes = _compute_eigendecomposition(centered)
    rank = min(_MAX_COMPONENTS, max(1, min(rows.shape) // 2))
    ridge = _SHRINKAGE * variances.mean() + 1e-12
    residual_variance = variances[:-rank].mean() + ridge
    gains = 1 / residual_variance - 1 / (variances[-rank:] + ridge)
    return {
        f"{name}_mean": mean,
        f"{name}_axes": axes[:, -rank:] * np.sqrt(gains.clip(0)),
        f"{name}_rest": np.array([residual_variance]),
    }


def _compute_eigendecomposition(centered: Floats) -> tuple[Floats, Floats]:
    """Return all eigenvalues of the covariance of `centered`, ascending, and the last ones' eigenvectors."""
    row_count, width = centered.shape
    if 2 * row_count > width:
        variances, axes = np.linalg.eigh(centered.T @ centered / row_count)
        return variances, axes
    # Few rows span few dimensions, in which the decomposition is much cheaper.
    _, singular_values, axes = np.linalg.svd(centered, full_matrices=False)
    return np.pad(singular_values[::-1] ** 2 / row_count, (width - row_count, 0)), axes[::-1].T


def _compute_distances(detector: Mapping[str, Floats], name: str, rows: Floats) -> Floats:
    """Return the squared Mahalanobis distances of `rows` [..., dimensions] from the Gaussian `name`."""
    centered = rows - detector[f"{name}_mean"]
    projected = centered @ detector[f"{name}_axes"]
    return np.square(centered).sum(axis=-1) / detector[f"{name}_rest"] - np.square(projected).sum(axis=-1)
