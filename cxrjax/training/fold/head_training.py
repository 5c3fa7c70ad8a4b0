"""Fitting the diagnosis head on its real inputs: calibrated probabilities, some corrected by a reader.

Joint training provides neither, so the head is refitted with the rest of the network frozen.

A random fraction of the probabilities is moved towards the truth. Three examples in ten are real images with
their labels. In the rest, findings are sampled from an image's probabilities, and a diagnosis from a logistic
regression on the true findings. Those findings are independent, and real ones occur together, so too few
examples are normal. The monotone head's bias is therefore refitted to the real images' class frequencies.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from numpy.typing import NDArray

from cxrjax.model.diagnosis_head import (
    CURVE_KNOTS,
    build_monotone_head,
    compute_diagnosis_logits,
    compute_diagnosis_probabilities,
    init_diagnosis_head,
)
from cxrjax.model.losses import compute_diagnosis_loss
from cxrjax.model.parameters import ArrayTree, HeadParams
from cxrjax.runs.run import Floats
from cxrjax.runtime.devices import Devices
from cxrjax.runtime.executables import call_compiled
from cxrjax.training.fold.calibration import compute_prevalence, fit_class_offsets
from studystats.inference.calibration import compute_sigmoid

STEP_COUNT, BATCH_SIZE = 600, 256
EXAMPLE_COUNT = STEP_COUNT * BATCH_SIZE
LEARNING_RATE, LOGISTIC_LEARNING_RATE, WEIGHT_DECAY = 5e-3, 0.1, 0.1
MONOTONE_LEARNING_RATE = 0.1
# The fractions of examples with no finding corrected, and with all corrected. The rest have some corrected.
UNCORRECTED_FRACTION, CORRECTED_FRACTION = 0.4, 0.15
# The fraction of examples that keep their image's labels; the noise on their logits, and on the others'.
REAL_FRACTION, REAL_NOISE, SAMPLED_NOISE = 0.3, 0.7, 0.3
# With fewer images, the refitted bias is shrunk. It would mostly offset the noise in the findings'
# calibration, and so distort the diagnosis of corrected findings, which have none of that noise.
FULL_OFFSET_IMAGE_COUNT = 2_000


def remove_optimism(logits: Floats, labels: NDArray[np.int8], is_training: NDArray[np.bool_]) -> Floats:
    """Shrink the `logits` where `is_training`, until they separate `labels` no better than the other rows."""
    design = np.column_stack([np.ones(len(labels)), labels == 1])
    explained = design @ np.linalg.lstsq(design[is_training], logits[is_training])[0]
    explained -= explained[is_training].mean(0)
    predicted, observed = (
        values[~is_training] - values[~is_training].mean(0) for values in (explained, logits)
    )
    slope = np.clip((predicted * observed).sum() / ((predicted**2).sum() + 1e-9), 0, 1)
    return logits - (1 - slope) * explained * is_training[:, None]


def pretrain_diagnosis_head(
    labels: NDArray[np.int8],
    diagnoses: NDArray[np.integer],
    class_count: int,
    rng: np.random.Generator,
    devices: Devices,
) -> HeadParams:
    """Return a head to start joint training from, fitted on noisy logits simulated from `labels`.

    With a random head, the network would use the findings as extra channels for the diagnosis.
    """
    prevalence = compute_prevalence(labels)
    logits = np.log(prevalence / (1 - prevalence)) + (labels == 1) - 0.5 + rng.standard_normal(labels.shape)
    return fit_diagnosis_head(logits, labels, diagnoses, class_count, rng, devices)


def fit_diagnosis_head(
    logits: Floats,
    labels: NDArray[np.int8],
    diagnoses: NDArray[np.integer],
    class_count: int,
    rng: np.random.Generator,
    devices: Devices,
    *,
    monotone: bool = False,
    has_none_output: bool = False,
) -> HeadParams:
    """Return a head for the calibrated `logits`: a `monotone` one, or the paper's four layers.

    Negative `diagnoses` show which findings lead to no class. If `has_none_output`, a last output is theirs.

    A few thousand images are too few to learn the effect of a correction of a rare finding. So most
    examples are synthetic: findings are sampled from the probabilities, and a diagnosis from a logistic
    regression on the true `labels`.
    """
    device = Devices(devices.members[:1])

    def fit_layers(
        head: ArrayTree, inputs: Floats, targets: NDArray[np.integer], rate: float, decay: float
    ) -> Any:
        batches = (
            inputs.astype(np.float32).reshape(STEP_COUNT, BATCH_SIZE, -1),
            targets.astype(np.int32).reshape(STEP_COUNT, BATCH_SIZE),
        )
        arguments = device.replicate_tree((head, *batches, np.float32(rate), np.float32(decay)))
        return jax.tree.map(np.array, call_compiled("head", lambda: _train_layers, device, *arguments))

    image_count, finding_count = labels.shape
    true_findings = np.where(labels >= 0, labels, compute_sigmoid(logits))
    outcomes = np.where(diagnoses >= 0, diagnoses, class_count)
    indices = rng.integers(image_count, size=EXAMPLE_COUNT)
    kernel = np.zeros((finding_count, class_count + 1), np.float32)
    logistic: HeadParams = {"dense": {"kernel": kernel, "bias": kernel[0]}}
    logistic = fit_layers(logistic, true_findings[indices], outcomes[indices], LOGISTIC_LEARNING_RATE, 0)

    # The monotone head has few parameters, so it may repeat examples in place of those without an output.
    sample_count = 1 if monotone else 2
    examples = [_sample_examples(logits, true_findings, outcomes, logistic, rng) for _ in range(sample_count)]
    inputs, targets = (np.concatenate(arrays) for arrays in zip(*examples, strict=True))
    output_count = class_count + has_none_output
    indices = np.resize(np.flatnonzero(targets < output_count), EXAMPLE_COUNT)
    if monotone:
        kernel = np.zeros((finding_count, output_count), np.float32)
        curves = np.tile(np.log(np.diff(CURVE_KNOTS**0.5), dtype=np.float32), (finding_count, 1))
        params = {"curves": curves, "kernel": kernel, "bias": kernel[0]}
        params = fit_layers(params, inputs[indices], targets[indices], MONOTONE_LEARNING_RATE, 0)
        increments = np.exp(params["curves"], dtype=float)
        head = build_monotone_head(increments / increments.sum(1)[:, None], params["kernel"], params["bias"])
        has_output = outcomes < output_count
        probabilities = compute_diagnosis_probabilities(head, compute_sigmoid(logits[has_output]))
        weight = min(1, len(probabilities) / FULL_OFFSET_IMAGE_COUNT)
        head[max(head)]["bias"] += weight * fit_class_offsets(probabilities, outcomes[has_output])
        return head
    # A rare finding's probability stays near zero, so each is scaled up, and the first layer absorbs that.
    scales = (1 / np.maximum(compute_prevalence(labels), 0.02)).astype(np.float32)
    head = init_diagnosis_head(finding_count, output_count, rng)
    head = fit_layers(head, inputs[indices] * scales, targets[indices], LEARNING_RATE, WEIGHT_DECAY)
    head["dense_0"]["kernel"] *= scales[:, None]
    return head


def _sample_examples(
    logits: Floats,
    true_findings: Floats,
    outcomes: NDArray[np.integer],
    logistic: HeadParams,
    rng: np.random.Generator,
) -> tuple[Floats, NDArray[np.integer]]:
    """Return `EXAMPLE_COUNT` probability vectors, some moved towards `true_findings`, and their outcomes."""
    indices = rng.integers(len(logits), size=EXAMPLE_COUNT)
    is_real = rng.random((EXAMPLE_COUNT, 1)) < REAL_FRACTION
    noise = rng.standard_normal(logits[indices].shape) * np.where(is_real, REAL_NOISE, SAMPLED_NOISE)
    findings = compute_sigmoid(logits[indices] + noise)
    correction_rate = (rng.random(is_real.shape) - UNCORRECTED_FRACTION) / (
        1 - UNCORRECTED_FRACTION - CORRECTED_FRACTION
    )
    # A reader does not always move a slider to its end.
    certainty = np.minimum(rng.uniform(0.6, 1.6, findings.shape), 1)
    findings += (
        (rng.random(findings.shape) < correction_rate) * certainty * (true_findings[indices] - findings)
    )

    # Sampled after the correction, so that a probability means the same whether model or reader set it.
    class_logits = compute_diagnosis_logits(logistic, rng.random(findings.shape) < findings)
    sampled_outcomes = np.argmax(class_logits + rng.gumbel(size=class_logits.shape), axis=1)
    real_outcomes = outcomes[indices]
    return findings, np.where(is_real.ravel(), real_outcomes, sampled_outcomes)


def _apply_curves(params: ArrayTree, findings: Array) -> Array:
    """Return the logits of `build_monotone_head` for the increments `softmax(params["curves"])`."""
    ramps = jnp.clip((findings[..., None] - CURVE_KNOTS[:-1]) / np.diff(CURVE_KNOTS), 0, 1)
    return (ramps * jax.nn.softmax(params["curves"])).sum(-1) @ params["kernel"] + params["bias"]


def _train_layers(head: ArrayTree, inputs: Array, targets: Array, rate: Array, decay: Array) -> ArrayTree:
    apply_head = _apply_curves if "curves" in head else compute_diagnosis_logits
    optimizer = optax.adamw(lambda step: rate * (1 - step / STEP_COUNT), weight_decay=decay)

    def compute_loss(head: HeadParams, findings: Array, diagnoses: Array) -> Array:
        return compute_diagnosis_loss(apply_head(head, findings), diagnoses).mean()

    def take_step(carry: tuple[Any, optax.OptState], batch: tuple[Array, Array]) -> tuple[Any, None]:
        head, state = carry
        updates, state = optimizer.update(jax.grad(compute_loss)(head, *batch), state, head)
        return (optax.apply_updates(head, updates), state), None

    return lax.scan(take_step, (head, optimizer.init(head)), (inputs, targets))[0][0]
