"""Equation 1 of Rong et al. (2022): beta * finding loss + diagnosis loss, for each image.

The paper prints `1 - log(a)` where binary cross-entropy has `log(1 - a)`; this uses the latter.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from cxrjax.model.bottleneck import Logits
from cxrjax.model.parameters import AnyArray


class LossWeights(NamedTuple):
    """`beta` weights the finding loss. `classes` weights each diagnosis's loss, and is all 1 in the paper."""

    beta: AnyArray
    classes: AnyArray


def compute_joint_loss(logits: Logits, findings: Array, diagnoses: Array, weights: LossWeights) -> Array:
    """Return each image's loss for the targets `findings` and `diagnoses`, in which negatives are ignored."""
    loss = weights.beta * compute_finding_loss(logits.findings, findings.astype(logits.findings.dtype))
    if logits.diagnoses is None:
        return loss
    return loss + jnp.asarray(weights.classes)[diagnoses] * compute_diagnosis_loss(
        logits.diagnoses, diagnoses
    )


def compute_finding_loss(logits: Array, targets: Array) -> Array:
    """Return the binary cross-entropy of `logits` times 1/N. `targets` lie in 0..1, or are negative."""
    return jnp.where(targets >= 0, optax.sigmoid_binary_cross_entropy(logits, targets), 0).mean(-1)


def compute_diagnosis_loss(logits: Array, diagnoses: Array) -> Array:
    """Return the cross-entropy of `logits` times 1/M, and 0 where the index in `diagnoses` is negative."""
    class_count = logits.shape[-1]
    return optax.softmax_cross_entropy(logits, jax.nn.one_hot(diagnoses, class_count)) / class_count
