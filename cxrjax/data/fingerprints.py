"""Perceptual fingerprints, which identify a radiograph that was saved again at another quality or size.

A fingerprint has the signs of the lowest DCT coefficients, as pHash does, and a thumbnail. The signs follow
the texture and the thumbnail follows the outline: films of one patient can be close in either, but not in
both. It is a stored format.

The signs are those of 768 coefficients, and the thumbnail is 16 x 16. A cropped, rotated or mirrored copy is
not recognised. The search sorts the fingerprints instead of comparing all pairs. docs/validation.md has
its error rates and its time.
"""

import functools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

type Fingerprints = NDArray[np.uint8]
type Indices = NDArray[np.intp]

_FREQUENCY_COUNT, _SIGN_COUNT, _THUMBNAIL_SIDE = 32, 768, 16
_SIGN_BYTES = _SIGN_COUNT // 8
FINGERPRINT_BYTES = _SIGN_BYTES + _THUMBNAIL_SIDE**2
# Flat indices into the DCT by ascending frequency, without the mean.
_COEFFICIENTS = np.argsort(np.square(np.indices((_FREQUENCY_COUNT,) * 2)).sum(0), axis=None, kind="stable")[
    1:
]
# The limits of a copy: the fraction of signs that differ, and its product with the thumbnails' angle in
# degrees. docs/cxr-data.md has the measured error rates.
_MAX_SIGN_DISTANCE, _MAX_DISTANCE = 0.2, 0.4
# The search sorts by `_SORT_COUNT` random orders of the first `_KEY_SIGN_COUNT` signs, which compression
# changes least, and compares each image with its next `_NEIGHBOR_COUNT` (Charikar, 2002).
_SORT_COUNT, _KEY_SIGN_COUNT, _NEIGHBOR_COUNT = 64, 320, 4
# The direct comparisons that take as long as that search does for one image.
_SORTING_COST = 2_000


def compute_fingerprint(pixels: NDArray[np.uint8]) -> bytes:
    """Return the fingerprint of the decoded square image `pixels`."""
    basis = _make_cosine_basis(len(pixels))
    # Rounded, so that the sign of a coefficient of 0 does not depend on the machine.
    signs = (basis @ pixels.astype(float) @ basis.T).flat[_COEFFICIENTS[:_SIGN_COUNT]].round(3) > 0
    thumbnail = Image.fromarray(pixels).resize((_THUMBNAIL_SIDE,) * 2, Image.Resampling.BOX)
    return np.packbits(signs).tobytes() + thumbnail.tobytes()


@functools.cache
def _make_cosine_basis(side: int) -> NDArray[np.float64]:
    return np.cos(np.pi * np.outer(np.arange(_FREQUENCY_COUNT), (np.arange(side) + 0.5) / side))


def stack_fingerprints(fingerprints: Sequence[bytes]) -> Fingerprints:
    """Return `fingerprints` as rows. An empty one becomes zeros, which match no image."""
    content = b"".join(fingerprint.ljust(FINGERPRINT_BYTES, b"\0") for fingerprint in fingerprints)
    return np.frombuffer(content, np.uint8).reshape(-1, FINGERPRINT_BYTES)


def group_copies(fingerprints: Fingerprints) -> Indices:
    """Return a group index for each of `fingerprints`, equal for copies of one image, in O(n log n) time."""
    from scipy.sparse import coo_array, csgraph

    count, rng = len(fingerprints), np.random.default_rng(0)
    words = _get_sign_words(fingerprints)
    key_signs = np.unpackbits(np.ascontiguousarray(fingerprints[:, : _KEY_SIGN_COUNT // 8].T), axis=0)
    groups = np.arange(count)
    for _ in range(_SORT_COUNT if count > 1 else 0):
        keys = np.zeros(count, np.uint64)
        for index in rng.permutation(_KEY_SIGN_COUNT)[:48]:
            keys <<= 1
            keys |= key_signs[index]
        order = np.argsort(keys, kind="stable")
        sorted_words, candidates = words[order], []
        for offset in range(1, _NEIGHBOR_COUNT + 1):
            close = np.flatnonzero(
                _compare_signs(sorted_words[offset:], sorted_words[:-offset]) < _MAX_SIGN_DISTANCE
            )
            candidates.append(order[[close, close + offset]])
        pairs = np.hstack(candidates)
        first, second = groups[pairs]
        pairs = pairs[:, first != second]
        is_copy = compute_distances(*fingerprints[pairs]) < _MAX_DISTANCE
        pairs = pairs[:, is_copy]
        first, second = groups[pairs]
        if len(first):
            links = coo_array((np.ones(len(first)), (first, second)), (count, count))
            groups = csgraph.connected_components(links, directed=False)[1][groups]
    return groups


def find_copies(fingerprints: Fingerprints, references: Fingerprints) -> NDArray[np.bool_]:
    """Return whether each of `fingerprints` is of a copy of an image in `references`."""
    count, reference_count = len(fingerprints), len(references)
    if count * reference_count > _SORTING_COST * (count + reference_count):
        groups = group_copies(np.concatenate([references, fingerprints]))
        return np.isin(groups[len(references) :], groups[: len(references)])
    # For so few images, one pass over `references` for each costs less than sorting.
    words, is_copy = np.asfortranarray(_get_sign_words(references)), np.zeros(count, bool)
    for row, fingerprint in enumerate(fingerprints[:, None]):
        candidates = references[_compare_signs(words, _get_sign_words(fingerprint)) < _MAX_SIGN_DISTANCE]
        is_copy[row] = len(candidates) and (compute_distances(candidates, fingerprint) < _MAX_DISTANCE).any()
    return is_copy


def compute_distances(first: Fingerprints, second: Fingerprints) -> NDArray[np.float64]:
    """Return the distance between the rows of `first` and `second`, which broadcast; NaN for a flat image."""
    one, other = first[:, _SIGN_BYTES:], second[:, _SIGN_BYTES:]
    with np.errstate(invalid="ignore"):
        cosines = _compute_covariance(one, other) / np.sqrt(
            _compute_covariance(one, one) * _compute_covariance(other, other)
        )
    # The offset keeps images with equal signs and different outlines apart.
    sign_distances = _compare_signs(_get_sign_words(first), _get_sign_words(second)) + 0.01
    return sign_distances * np.degrees(np.arccos(cosines.clip(-1, 1)))


def _compute_covariance(first: NDArray[np.uint8], second: NDArray[np.uint8]) -> NDArray[np.float64]:
    """Return the covariance of each pair of rows, summed in integers so that every machine agrees."""
    products = np.einsum("...i,...i", first, second, dtype=np.int32)
    return products / first.shape[1] - first.mean(axis=1) * second.mean(axis=1)


def _get_sign_words(fingerprints: Fingerprints) -> NDArray[np.uint64]:
    return np.ascontiguousarray(fingerprints[:, :_SIGN_BYTES]).view(np.uint64)


def _compare_signs(first: NDArray[np.uint64], second: NDArray[np.uint64]) -> NDArray[np.float64]:
    """Return the fraction of bits that differ between the rows of `first` and `second`."""
    return np.bitwise_count(first ^ second).sum(axis=1, dtype=np.uint16) / _SIGN_COUNT
