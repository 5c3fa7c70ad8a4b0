"""Distillation (Hinton et al., 2015) of an earlier run's findings into this run's.

The target of each shared finding is the mean of the label and the teacher's probability.
"""

import numpy as np
from numpy.typing import NDArray

from cxrjax.data.dataset import Dataset
from cxrjax.data.store import PreparedImages, prepare_images
from cxrjax.model.parameters import digest_tree
from cxrjax.runs.run import Run
from cxrjax.runtime.cache import cache_rows
from cxrjax.runtime.devices import Devices
from studystats.common.progress import Progress

TEACHER_WEIGHT = 0.5


def compute_distillation_targets(
    teacher: Run, dataset: Dataset, images: PreparedImages, progress: Progress
) -> NDArray[np.float32]:
    """Return the labels of `dataset`, blended with the probabilities of `teacher` for `images`.

    Where a label is ignored, the target is the teacher's probability alone.
    """
    if images.rows.row_shape[0] != teacher.backbone.image_size:
        images = prepare_images(dataset, image_size=teacher.backbone.image_size, progress=progress)
    fingerprint = Devices.get_local().fingerprint
    probabilities = cache_rows(
        f"teacher {images.key} {teacher.backbone} {digest_tree(teacher.weights)} {fingerprint}",
        [len(teacher.finding_names)],
        np.float32,
        len(images),
        lambda indices: teacher.predict(images.read(indices)).findings.mean(0),
        progress=progress,
        description="Running the teacher",
    ).read(np.arange(len(images)))
    targets = dataset.findings.astype(np.float32)
    for labels, index in zip(targets.T, teacher.match_findings(dataset.finding_names), strict=True):
        if index is not None:
            labels += np.where(labels >= 0, TEACHER_WEIGHT, 1) * (probabilities[:, index] - labels)
    return targets
