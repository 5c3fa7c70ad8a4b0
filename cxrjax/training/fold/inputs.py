"""The input of the trained layers: images, or the frozen layers' activations, cached once for all folds."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cxrjax.data.store import PreparedImages
from cxrjax.model.augmentation import make_identity_boxes, sample_crop_boxes
from cxrjax.model.bottleneck import Logits
from cxrjax.model.diagnosis_head import compute_diagnosis_logits
from cxrjax.model.parameters import NetworkVariables, digest_tree, select_layers
from cxrjax.runs.forward import ACTIVATION_DTYPE, FrozenPass, TrainedPass
from cxrjax.runs.schema import Recipe
from cxrjax.runtime.cache import RowStore, cache_rows
from cxrjax.runtime.device_pool import DevicePool
from cxrjax.runtime.devices import Devices
from cxrjax.runtime.hosts import map_across_hosts
from cxrjax.runtime.mapping import concatenate_trees
from cxrjax.training.initial_weights import InitialWeights
from cxrjax.training.splits import Indices
from studystats.common.progress import Progress
from studystats.inference.calibration import compute_sigmoid


class NetworkInputs:
    """Reads images of the data set for the trained layers. View 0 of an image, the uncropped one, is scored.

    Attributes:
        first_trained: The index of the first trained layer.
        frozen: The layers before it.
        trained: The initial values of that layer and the later ones.
    """

    def __init__(
        self,
        images: PreparedImages,
        weights: InitialWeights,
        recipe: Recipe,
        device_pool: DevicePool,
        progress: Progress,
    ) -> None:
        backbone, devices = weights.backbone, Devices.get_local()
        self.first_trained = first = backbone.layer_names.index(recipe.train_from)
        self.frozen = select_layers(weights.variables, backbone.layer_names[:first])
        self.trained = select_layers(weights.variables, backbone.layer_names[first:])
        operations = devices.select_operations(bfloat16=recipe.bfloat16)
        self._device_pool, self._trained_pass = device_pool, TrainedPass(backbone, first, operations)
        self._views: list[RowStore | PreparedImages] = [images]
        if not first:
            return
        mapper = FrozenPass(backbone, first, operations).make_mapper(self.frozen, devices)
        key = f"activations {images.key} {digest_tree(self.frozen)} {mapper.cache_key}"

        def cache_view(view: int) -> RowStore:
            boxes = (
                sample_crop_boxes(np.random.default_rng(view), len(images))
                if view
                else make_identity_boxes(len(images))
            )
            return cache_rows(
                f"{key} {view}",
                backbone.get_input_shape(first),
                ACTIVATION_DTYPE,
                len(images),
                lambda indices: mapper(images.read(indices), boxes[indices]),
                progress=progress,
                description=f"Running the frozen layers, view {view + 1} of {recipe.cached_views + 1}",
                chunk_size=mapper.chunk_size,
            )

        self._views = list(map(cache_view, range(recipe.cached_views + 1)))

    def read_batch(self, indices: Indices, epoch: int) -> NDArray[np.generic]:
        """Return the inputs at `indices`. Each image cycles through its cached views as `epoch` advances."""
        return np.concatenate(
            [self._views[(index + epoch) % len(self._views)].read([index]) for index in indices]
        )

    def compute_logits(self, network: NetworkVariables, indices: Indices) -> Logits:
        """Return the logits of `network`, as NumPy arrays, for the images at `indices`."""
        findings = map_across_hosts(functools.partial(self._compute_output, 0, network), indices).findings
        head = network.get("diagnosis")
        return Logits(findings, compute_diagnosis_logits(head, compute_sigmoid(findings)) if head else None)

    def compute_features(self, network: NetworkVariables, indices: Indices) -> NDArray[np.float32]:
        """Return the pooled features of `network` for the images at `indices`."""
        return map_across_hosts(functools.partial(self._compute_output, 1, network), indices)

    def _compute_output(self, output_index: int, network: NetworkVariables, indices: Indices) -> Any:
        def map_chunks(devices: Devices) -> Any:
            mapper = self._trained_pass.make_mapper(network, devices)
            chunks = np.split(indices, range(mapper.chunk_size, len(indices), mapper.chunk_size))
            return concatenate_trees([mapper(self._views[0].read(chunk))[output_index] for chunk in chunks])

        return self._device_pool.run_local_task(map_chunks)
