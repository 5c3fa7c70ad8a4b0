"""The forward passes of inference, as `ImageMapper`s. Flax is imported only if one has to be compiled."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax import Array, lax

from cxrjax.model.augmentation import resample_crops
from cxrjax.model.backbone import Backbone
from cxrjax.model.operations import Operations
from cxrjax.model.parameters import ArrayTree, EncoderVariables, NetworkVariables, fuse_batch_norm
from cxrjax.runtime.devices import Devices
from cxrjax.runtime.mapping import ImageMapper

if TYPE_CHECKING:
    from cxrjax.model.bottleneck import Intermediates, Logits

ACTIVATION_DTYPE = "float16"


@dataclass(frozen=True)
class _SplitNetwork:
    """The network, split into the layers before index `first_trained` and the rest."""

    backbone: Backbone
    first_trained: int
    operations: Operations

    def apply_frozen(self, params: ArrayTree, images: Array) -> Array:
        from cxrjax.model.efficientnet import EfficientNet

        encoder = EfficientNet(self.backbone, self.operations, stop=self.first_trained)
        return encoder.bind({"params": params})(images)

    def apply_trained(self, params: ArrayTree, x: Array) -> "tuple[Logits, Intermediates]":
        from cxrjax.model.bottleneck import ConceptBottleneck
        from cxrjax.model.efficientnet import EfficientNet

        encoder = EfficientNet(self.backbone, self.operations, start=self.first_trained)
        return ConceptBottleneck.from_params(encoder, params).bind({"params": params})(x)

    def fuse_layers(self, variables: EncoderVariables) -> ArrayTree:
        return fuse_batch_norm(
            variables["encoder"], variables["statistics"], self.backbone.batch_norm_epsilon
        )

    @property
    def cpu_microbatch_size(self) -> int:
        """In small feature maps, the kernels outweigh the activations, so several images share them."""
        return 4 if self.backbone.get_input_shape(self.first_trained)[0] < 28 else 1


class FrozenPass(_SplitNetwork):
    """Crops of images to the input of the first trained layer."""

    def __call__(self, params: ArrayTree, images: Array, crop_boxes: Array) -> Array:
        return self.apply_frozen(params, resample_crops(images, crop_boxes)).astype(ACTIVATION_DTYPE)

    def make_mapper(self, frozen: EncoderVariables, devices: Devices) -> ImageMapper:
        """Return a mapper that applies the `frozen` layers on `devices`."""
        return ImageMapper(self, self.fuse_layers(frozen), devices)


class TrainedPass(_SplitNetwork):
    """The input of the first trained layer to the logits and the pooled features."""

    def __call__(self, params: ArrayTree, x: Array) -> "tuple[Logits, Array]":
        logits, intermediates = self.apply_trained(params, x)
        return logits, intermediates.features

    def make_mapper(self, network: NetworkVariables, devices: Devices) -> ImageMapper:
        """Return a mapper that applies `network`, without its diagnosis head, on `devices`."""
        params = {"encoder": self.fuse_layers(network), "findings": network["findings"]}
        return ImageMapper(self, params, devices, self.cpu_microbatch_size)


class EnsemblePass(_SplitNetwork):
    """Images to finding maps, [batch, folds, height, width, findings], and the first fold's features."""

    def __call__(self, params: tuple[ArrayTree, list[ArrayTree]], images: Array) -> tuple[Array, Array]:
        frozen_params, fold_params = params
        x = images
        if self.first_trained and self.operations.prefers_single_images:
            x = lax.map(lambda image: self.apply_frozen(frozen_params, image), images[:, None])[:, 0]
        elif self.first_trained:
            x = self.apply_frozen(frozen_params, images)
        # Under jit, the folds are traced once.
        apply_fold = jax.jit(lambda params: self.apply_trained(params, x)[1])
        folds = list(map(apply_fold, fold_params))
        return jnp.stack([fold.finding_maps for fold in folds], 1), folds[0].features

    def fuse_networks(
        self, frozen: EncoderVariables, networks: Sequence[NetworkVariables]
    ) -> tuple[ArrayTree, list[ArrayTree]]:
        """Return the `params` of a call."""
        folds = [{"encoder": self.fuse_layers(each), "findings": each["findings"]} for each in networks]
        return self.fuse_layers(frozen), folds


def make_ensemble_mapper(
    backbone: Backbone, train_from: str, frozen: EncoderVariables, networks: Sequence[NetworkVariables]
) -> ImageMapper:
    """Return a float32 mapper through the `frozen` layers and then, from `train_from` on, all `networks`."""
    devices = Devices.get_local()
    ensemble = EnsemblePass(backbone, backbone.layer_names.index(train_from), devices.select_operations())
    return ImageMapper(
        ensemble, ensemble.fuse_networks(frozen, networks), devices, ensemble.cpu_microbatch_size
    )
