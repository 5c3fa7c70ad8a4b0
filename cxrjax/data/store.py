"""The image store: a data set's images, decoded once into the cache, and the digests that runs store."""

import contextlib
import hashlib
from dataclasses import dataclass
from itertools import batched

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cxrjax.data import images
from cxrjax.data.dataset import Dataset
from cxrjax.data.fingerprints import Fingerprints, compute_fingerprint, stack_fingerprints
from cxrjax.model.backbone import DEFAULT_BACKBONE
from cxrjax.runtime.cache import RowStore, cache_rows
from cxrjax.runtime.threads import map_in_threads
from studystats.common.errors import InputError
from studystats.common.progress import SILENT, Progress

_CHUNK_SIZE = 256


@dataclass(frozen=True, eq=False)
class PreparedImages:
    """A data set's decoded images.

    Attributes:
        rows: [images, image_size, image_size]. A missing or unreadable image is all zeros.
        digests: `compute_image_digest` of each row. A run stores them in provenance.json.
        fingerprints: `compute_fingerprint` of each row.
        problems: One message for each missing or unreadable image.
    """

    rows: RowStore
    digests: NDArray[np.str_]
    fingerprints: Fingerprints
    problems: tuple[str, ...]

    @property
    def key(self) -> str:
        """The digest of all images: a stored format, as `images_digest` in a run's manifest."""
        return hashlib.sha256(" ".join(self.digests.tolist()).encode()).hexdigest()[:32]

    def __len__(self) -> int:
        return len(self.rows)

    def read(self, indices: ArrayLike) -> NDArray[np.uint8]:
        """Return the rows at `indices`. Thread-safe."""
        return self.rows.read(indices)


def compute_image_digest(pixels: NDArray[np.uint8]) -> str:
    """Return the digest of the decoded image `pixels`, or "" if they are all zeros. A stored format."""
    return hashlib.sha256(np.ascontiguousarray(pixels).data).hexdigest()[:32] if pixels.any() else ""


def prepare_images(
    dataset: Dataset, *, image_size: int = DEFAULT_BACKBONE.image_size, progress: Progress = SILENT
) -> PreparedImages:
    """Decode every image into the cache, unless it has an entry for files of the same content.

    Args:
        dataset: The images. Those that cannot be decoded are listed in the result's `problems`.
        image_size: The side of each decoded image, in pixels.
        progress: Tracks the hashing and the decoding.
    """
    chunks, shape = list(batched(range(len(dataset)), _CHUNK_SIZE)), (image_size, image_size)
    content_hashes: list[bytes] = []
    with progress.track_task("Checking images", len(dataset)) as advance:
        for chunk in chunks:
            content_hashes += map_in_threads(lambda index: _read_and_hash(dataset, index)[1], chunk)
            advance(len(chunk))

    def decode_row(index: int) -> NDArray[np.uint8]:
        content, content_hash = _read_and_hash(dataset, index)
        if content_hash != content_hashes[index]:
            raise InputError(f"{dataset.images[index]} changed while it was in use. Run the command again.")
        with contextlib.suppress(images.ImageError):
            return images.decode_image(content, image_size, version=dataset.version)
        return np.zeros(shape, np.uint8)

    # `cache_rows` adds the shape, the source code and the libraries' versions to the key.
    rows = cache_rows(
        f"images {dataset.version} {hashlib.sha256(b' '.join(content_hashes)).hexdigest()}",
        shape,
        np.uint8,
        len(dataset),
        lambda indices: np.stack(map_in_threads(decode_row, indices.tolist())),
        progress=progress,
        description="Decoding images",
    )
    digests: list[str] = []
    fingerprints: list[bytes] = []
    with (SILENT if rows.stored else progress).track_task("Decoding images", len(dataset)) as advance:
        for chunk in chunks:
            pixels = rows.read(chunk)
            digests += map(compute_image_digest, pixels)
            fingerprints += map(compute_fingerprint, pixels)
            advance(len(chunk))
    problems = [_describe_error(dataset, row, image_size) for row, digest in enumerate(digests) if not digest]
    return PreparedImages(rows, np.array(digests), stack_fingerprints(fingerprints), tuple(problems))


def _read_and_hash(dataset: Dataset, index: int) -> tuple[bytes | np.ndarray, bytes]:
    """Return an image's content and its hash; both are empty if it cannot be read.

    The content is hashed because copy tools can preserve a replaced file's size and modification time.
    """
    try:
        content = images.read_content(dataset.source[index])
    except images.ImageError:
        return b"", b""
    if isinstance(content, bytes):
        return content, hashlib.sha256(content).digest()
    return content, hashlib.sha256(f"{content.shape} {content.dtype}".encode() + content.tobytes()).digest()


def _describe_error(dataset: Dataset, index: int, image_size: int) -> str:
    try:
        images.decode_image(dataset.source[index], image_size, version=dataset.version)
    except images.ImageError as error:
        return f"{dataset.images[index]}: {error}"
    return f"{dataset.images[index]}: could not be read a moment ago. Run the command again"
