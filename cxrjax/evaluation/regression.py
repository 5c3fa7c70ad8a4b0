"""Ridge softmax regression of the diagnosis on the findings."""

import numpy as np

from cxrjax.evaluation.metrics import Floats

# The precision of the Gaussian prior on a label's coefficient, and on that of any other column.
_LABEL_PENALTY, _PENALTY = 0.1, 20.0


def build_label_design(labels: Floats) -> Floats:
    """Return an intercept and `labels` [images, findings], scaled so that one penalty serves all columns."""
    return np.column_stack([np.ones(len(labels)), labels]) * (_PENALTY / _LABEL_PENALTY) ** 0.5


def compute_log_softmax(logits: Floats) -> Floats:
    """Return the log-probabilities of each row of `logits`."""
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def fit_softmax_regression(design: Floats, targets: Floats) -> Floats:
    """Return the coefficients [columns, classes] of `design` for the one-hot `targets`."""
    from scipy.optimize import minimize

    # In these units every column has a similar curvature, which L-BFGS needs.
    scales = np.sqrt(np.square(design).sum(0) / 10 + _PENALTY)[:, None]

    def compute_loss(scaled: Floats) -> tuple[float, Floats]:
        coefficients = scaled.reshape(len(scales), -1) / scales
        logs = compute_log_softmax(design @ coefficients)
        gradient = design.T @ (np.exp(logs) - targets) + _PENALTY * coefficients
        penalty = _PENALTY * np.square(coefficients).sum() / 2
        return float(penalty - (logs * targets).sum()), (gradient / scales).ravel()

    start = np.zeros(design.shape[1] * targets.shape[1])
    result = minimize(compute_loss, start, jac=True, method="L-BFGS-B", tol=1e-5)
    return result.x.reshape(len(scales), -1) / scales
