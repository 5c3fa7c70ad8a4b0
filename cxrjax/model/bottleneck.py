"""The concept bottleneck of Rong et al. (2022), section 3.1: image to findings, and findings to diagnosis."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from cxrjax.model.diagnosis_head import compute_diagnosis_logits, init_diagnosis_head
from cxrjax.model.efficientnet import EfficientNet


class Logits(NamedTuple):
    """`findings` is [batch, findings]. `diagnoses` is [batch, classes], or None without a diagnosis head."""

    findings: Array
    diagnoses: Array | None


class Intermediates(NamedTuple):
    """`features` is [batch, features]. `finding_maps`, [batch, height, width, findings], is each position's
    logit: in inference, their mean is the finding's logit.
    """

    features: Array
    finding_maps: Array


class TrainingInputs(NamedTuple):
    """What the network needs in training, beside its input.

    Attributes:
        branch_scales: [batch, blocks]: the stochastic depth mask, divided by the survival rate.
        feature_scales: [batch, features]: the dropout mask, likewise.
        feature_mean: [features]: subtracted from the features, whose large mean would dominate the gradient.
    """

    branch_scales: Array
    feature_scales: Array
    feature_mean: Array


class ConceptBottleneck(nn.Module):
    """An encoder, one dense layer to the findings, and a head that sees only the findings' probabilities.

    Training departs from the paper in two ways that leave the function class unchanged, and that
    `training.fold.state.extract_network` merges into the dense layer. The features are centred, and the
    column `common` is added to every finding's, so that rare findings learn from the others.

    Attributes:
        encoder: The layers to apply. With `start` above 0, the input is the frozen layers' output.
        class_count: 0 omits the diagnosis head.
    """

    encoder: EfficientNet
    finding_count: int
    class_count: int = 0

    @classmethod
    def from_params(cls, encoder: EfficientNet, params: Mapping[str, Any]) -> Self:
        """Return the module over `encoder` whose finding and class counts are those of `params`."""
        head = params.get("diagnosis")
        return cls(encoder, len(params["findings"]["bias"]), len(head[max(head)]["bias"]) if head else 0)

    @nn.compact
    def __call__(self, x: Array, training: TrainingInputs | None = None) -> tuple[Logits, Intermediates]:
        """Apply the network to `x`. `training` is required if, and only if, `encoder.training` is true."""
        feature_map = self.encoder(x, training.branch_scales if training else None).astype(jnp.float32)
        features = feature_map.mean((1, 2))

        finding_layer = nn.Dense(self.finding_count, name="findings")
        if training:
            centred = (features - training.feature_mean) * training.feature_scales
            common = self.param("common", nn.initializers.zeros, (features.shape[-1], 1))
            finding_logits = finding_layer(centred) + centred @ common
        else:
            finding_logits = finding_layer(features)

        diagnosis_logits = None
        if self.class_count:
            counts = self.finding_count, self.class_count
            head = self.param("diagnosis", lambda _: init_diagnosis_head(*counts, np.random.default_rng(0)))
            diagnosis_logits = compute_diagnosis_logits(head, nn.sigmoid(finding_logits))
        return Logits(finding_logits, diagnosis_logits), Intermediates(features, finding_layer(feature_map))
