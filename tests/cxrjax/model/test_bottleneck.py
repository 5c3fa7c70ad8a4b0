import jax
import numpy as np

from cxrjax.model.backbone import DEFAULT_BACKBONE
from cxrjax.model.bottleneck import ConceptBottleneck, Logits
from cxrjax.model.diagnosis_head import compute_diagnosis_probabilities
from cxrjax.model.efficientnet import EfficientNet
from cxrjax.model.losses import LossWeights, compute_joint_loss


def test_the_diagnosis_follows_from_the_findings_and_the_findings_from_their_maps():
    rng, top_index = np.random.default_rng(0), DEFAULT_BACKBONE.layer_names.index("top")
    network = ConceptBottleneck(
        EfficientNet(DEFAULT_BACKBONE, start=top_index), finding_count=5, class_count=3
    )
    x = rng.standard_normal((4, *DEFAULT_BACKBONE.get_input_shape(top_index)), np.float32)
    shapes = jax.eval_shape(network.init, jax.random.key(0), x)
    variables = jax.tree.map(lambda shape: rng.normal(0, 0.1, shape.shape).astype(np.float32), shapes)

    logits, intermediates = jax.jit(network.apply)(variables, x)
    assert intermediates.features.shape == (4, 1280)
    np.testing.assert_allclose(np.mean(intermediates.finding_maps, (1, 2)), logits.findings, atol=1e-4)
    expected = compute_diagnosis_probabilities(
        variables["params"]["diagnosis"], jax.nn.sigmoid(logits.findings)
    )
    np.testing.assert_allclose(jax.nn.softmax(logits.diagnoses), expected, atol=1e-6)
    assert ConceptBottleneck.from_params(network.encoder, variables["params"]) == network


def test_the_loss_is_equation_1_and_skips_missing_labels():
    logits = Logits(
        np.log(np.float32([[0.8 / 0.2, 0.4 / 0.6]] * 2)), np.log(np.float32([[0.5, 0.3, 0.2]] * 2))
    )
    loss = compute_joint_loss(
        logits, np.array([[1, 0], [-1, 1]]), np.array([1, -1]), LossWeights(2.0, np.ones(3))
    )
    expected = [-2 * (np.log(0.8) + np.log(0.6)) / 2 - np.log(0.3) / 3, -2 * np.log(0.4) / 2]
    np.testing.assert_allclose(loss, expected, rtol=1e-5)
