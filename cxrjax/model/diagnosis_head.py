"""The diagnosis head of Rong et al. (2022), section 3.1, for NumPy and JAX arrays alike.

Explanations evaluate it many times without JAX. The paper gives neither its widths nor its activation.

The monotone head is stored as dense layers too. It passes each finding through an increasing, piecewise
linear curve, and the curves through one dense layer. So a finding moves the odds between any two classes in
one direction only, and never lowers the class for which its weight is largest.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cxrjax.model.parameters import AnyArray, HeadParams

HIDDEN_WIDTHS = (64, 64, 64)
# Where each curve may bend. Most calibrated probabilities are small.
CURVE_KNOTS = np.array([0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.7, 1])


def init_diagnosis_head(finding_count: int, class_count: int, rng: np.random.Generator) -> HeadParams:
    """Return He-initialised layers. The last is zero, so an untrained head gives the findings no gradient."""
    widths = (finding_count, *HIDDEN_WIDTHS, class_count)
    return {
        f"dense_{index}": {
            "kernel": np.float32(rng.normal(0, (index < len(HIDDEN_WIDTHS)) * (2 / shape[0]) ** 0.5, shape)),
            "bias": np.zeros(shape[1], np.float32),
        }
        for index, shape in enumerate(pairwise(widths))
    }


def build_monotone_head(increments: AnyArray, kernel: AnyArray, bias: AnyArray) -> HeadParams:
    """Return the monotone head as dense layers, in float64 so that rounding cannot bend a curve back.

    Args:
        increments: [findings, segments], not negative: each curve's rise between consecutive `CURVE_KNOTS`.
        kernel: [findings, outputs], applied to the curves.
        bias: [outputs].
    """
    count, segment_count = increments.shape
    selection = np.repeat(np.eye(count), segment_count, axis=1)
    slope_changes = np.diff(increments / np.diff(CURVE_KNOTS), prepend=0)
    return {
        "monotone_0": {"kernel": selection, "bias": -np.tile(CURVE_KNOTS[:-1], count)},
        "monotone_1": {"kernel": selection.T * slope_changes.reshape(-1, 1), "bias": np.zeros(count)},
        "monotone_2": {"kernel": np.asarray(kernel, float), "bias": np.asarray(bias, float)},
    }


def combine_heads(heads: Sequence[HeadParams]) -> list[HeadParams]:
    """Return the heads whose mean probability is the ensemble of `heads`.

    Monotone heads become one, with their mean parameters: a mean of their probabilities is not monotone.
    """
    if "monotone_0" not in heads[0]:
        return list(heads)
    return [
        {
            name: {
                "kernel": np.mean([head[name]["kernel"] for head in heads], 0),
                "bias": np.mean([head[name]["bias"] for head in heads], 0),
            }
            for name in heads[0]
        }
    ]


def compute_diagnosis_logits(head: HeadParams, findings: AnyArray) -> AnyArray:
    """Apply the dense layers of `head`, with ReLU between them, to the probabilities `findings`."""
    x = findings
    for index, name in enumerate(sorted(head)):
        x = (x * (x > 0) if index else x) @ head[name]["kernel"] + head[name]["bias"]
    return x


def compute_diagnosis_probabilities(head: HeadParams, findings: ArrayLike) -> NDArray[np.float64]:
    """Return the softmax of `compute_diagnosis_logits`, computed by NumPy in float64."""
    logits = compute_diagnosis_logits(head, np.asarray(findings, np.float64))
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)
