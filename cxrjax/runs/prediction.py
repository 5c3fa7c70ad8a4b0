"""Streaming inference: a run's prediction for each image of a source, or the reason that there is none."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cxrjax.data.dataset import DATA_VERSION, ImageSource
from cxrjax.data.fingerprints import compute_fingerprint
from cxrjax.data.images import ImageError, decode_image, read_content
from cxrjax.data.images.decoder import is_dicom
from cxrjax.data.store import compute_image_digest
from cxrjax.runs.out_of_distribution import detect_outliers
from cxrjax.runs.run import NetworkOutputs, Run
from cxrjax.runtime.threads import limit_blas_threads, map_in_threads, prefetch_results
from studystats.common.progress import SILENT, Progress

OK = "ok"
_BATCH_SIZE = 64
_PREFETCHED_BATCHES = 8

# Each image decoded, or the message of its failure.
type Batch = list[NDArray[np.uint8] | str]


@dataclass(frozen=True)
class ImagePrediction:
    """The network's outputs for one image.

    Attributes:
        status: `OK`, or the reason that `findings` and `maps` are None.
        findings: [networks, findings], probabilities.
        maps: [networks, height, width, findings], the logits at each position of the last feature map.
        warning: The reason that the image is out of distribution, if it has a prediction nonetheless.
        digest: Of the decoded image; empty if decoding failed.
        fingerprint: Likewise.
        spread: The standard deviation of each finding between the folds' networks, if they were run.
        fold_maps: [folds, height, width, findings], if those networks were run.
    """

    status: str
    findings: NDArray[np.floating] | None = None
    maps: NDArray[np.floating] | None = None
    warning: str | None = None
    digest: str = ""
    fingerprint: bytes = b""
    spread: NDArray[np.floating] | None = None
    fold_maps: NDArray[np.floating] | None = None


class _BatchOutputs(NamedTuple):
    """The decoded `pixels`, and the outputs of the run's networks for new images and of its `folds`."""

    pixels: NDArray[np.uint8]
    outputs: NetworkOutputs
    folds: NetworkOutputs | None


def predict_images(
    run: Run,
    source: ImageSource,
    *,
    allow_unfamiliar: bool = False,
    run_folds: bool = False,
    progress: Progress = SILENT,
) -> Iterator[ImagePrediction]:
    """Yield one prediction for each image, in order and in constant memory.

    Args:
        run: The model.
        source: The images.
        allow_unfamiliar: Predict the images that would be refused too, with a `warning`.
        run_folds: Run the folds' networks beside the final one, for `spread` and `fold_maps`.
        progress: Tracks the images done.
    """

    def run_networks(batch: Batch) -> tuple[Batch, _BatchOutputs | None]:
        if not (images := [item for item in batch if not isinstance(item, str)]):
            return batch, None
        outputs = run.predict(pixels := np.stack(images))
        folds = outputs if "final" not in run.weights else run.predict_folds(pixels) if run_folds else None
        return batch, _BatchOutputs(pixels, outputs, folds)

    # Decoding, the networks and the checks overlap.
    with progress.track_task("Reading images", len(source)) as advance:
        batches = prefetch_batches(source, run.backbone.image_size)
        for batch, outputs in prefetch_results(run_networks, batches, depth=1):
            with limit_blas_threads():
                predictions = iter(_check_images(run, outputs, allow_unfamiliar) if outputs else [])
            for item in batch:
                yield ImagePrediction(f"refused: {item}") if isinstance(item, str) else next(predictions)
            advance(len(batch))


def convert_digests(
    digests: Sequence[str], source: ImageSource, image_size: int, data_version: int
) -> NDArray[np.str_]:
    """Return the predictions' `digests` of `source` as a run of `data_version` stored them.

    Only DICOM files decode differently under an earlier version.
    """

    def convert_digest(index: int) -> str:
        with contextlib.suppress(ImageError):
            if isinstance(content := read_content(source[index]), bytes) and is_dicom(content):
                return compute_image_digest(decode_image(content, image_size, version=data_version))
        return digests[index]

    is_current = data_version == DATA_VERSION
    return np.array(digests if is_current else map_in_threads(convert_digest, range(len(digests))), str)


def prefetch_batches(source: ImageSource, image_size: int) -> Iterator[Batch]:
    """Yield `source` in batches, decoded to `image_size` in the background; a message for each failure."""

    def decode_item(index: int) -> NDArray[np.uint8] | str:
        try:
            return decode_image(source[index], image_size)
        except ImageError as error:
            # Not the exception, whose traceback would keep the file's content in memory.
            return error.message

    batches = batched(range(len(source)), _BATCH_SIZE)
    return prefetch_results(functools.partial(map_in_threads, decode_item), batches, _PREFETCHED_BATCHES)


def _check_images(run: Run, batch: _BatchOutputs, allow_unfamiliar: bool) -> list[ImagePrediction]:
    """Return the prediction of each image in `batch`, or its refusal unless `allow_unfamiliar` is true."""
    pixels, outputs, folds = batch
    predictions = []
    for row, (reason, is_refused) in enumerate(detect_outliers(run.familiarity, pixels, outputs.embedding)):
        digest, fingerprint = compute_image_digest(pixels[row]), compute_fingerprint(pixels[row])
        if is_refused and not allow_unfamiliar:
            prediction = ImagePrediction(f"unfamiliar: {reason}", digest=digest, fingerprint=fingerprint)
        else:
            findings, maps = outputs.findings[:, row], outputs.maps[:, row]
            spread = folds.findings[:, row].std(axis=0, ddof=1) if folds and len(run.folds) > 1 else None
            fold_maps = folds.maps[:, row] if folds else None
            prediction = ImagePrediction(OK, findings, maps, reason, digest, fingerprint, spread, fold_maps)
        predictions.append(prediction)
    return predictions
