"""A logistic model with two crossed sets of independent random effects, by Laplace's approximation.

The objective is that of lme4's `glmer` (Bates et al. 2015, nAGQ = 1), with its gradient in closed form. The
parameters are the random effects' standard deviations, then the fixed effects.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from studystats.inference.mixed.model import CrossedModel, sum_products
from studystats.inference.pvalues import Floats

_MAX_ITERATIONS = 150
_HESSIAN_STEP = 1e-4


class LogisticFit(NamedTuple):
    """The `coefficients` on the logit scale, their `covariance`, and the random effects' `variances`."""

    coefficients: Floats
    covariance: Floats
    variances: dict[str, float]


class _LaplaceDeviance:
    """The deviance of the binary `outcome` under `model`. It keeps the last mode as the next start."""

    def __init__(self, model: CrossedModel, outcome: Floats) -> None:
        self.factors, self.fixed, self.outcome = (model.outer, model.inner), model.fixed, outcome
        self.modes = [np.zeros((factor.level_count, len(factor.names))) for factor in self.factors]
        self.sd_count = sum(len(factor.components) for factor in self.factors)

    def _expand_effects(self, effects: list[Floats], scaled: list[Floats]) -> Floats:
        """Return Z `effects`, where Z has the covariates `scaled`."""
        terms = zip(self.factors, effects, scaled, strict=True)
        return np.add(*(np.einsum("ia,ai->i", values[factor.codes], z) for factor, values, z in terms))

    def _sum_by_group(self, values: Floats, scaled: list[Floats]) -> list[Floats]:
        """Return Z' `values` for each factor, where Z has the covariates `scaled`."""
        return [
            sum_products(factor.codes, factor.level_count, z, values[None])[..., 0]
            for factor, z in zip(self.factors, scaled, strict=True)
        ]

    def _compute_factorisation(self, weights: Floats, scaled: list[Floats]) -> tuple[Floats, Floats, Floats]:
        """Return the outer blocks' inverses, their multipliers and the Schur complement of Z'WZ + I."""
        outer, inner = self.factors
        outer_blocks, inner_blocks = (
            sum_products(factor.codes, factor.level_count, z * weights, z) + np.eye(len(z))
            for factor, z in zip(self.factors, scaled, strict=True)
        )
        cells, size = outer.codes * inner.level_count + inner.codes, self.modes[1].size
        cross = sum_products(cells, outer.level_count * inner.level_count, scaled[0] * weights, scaled[1])
        cross = cross.reshape(outer.level_count, inner.level_count, *cross.shape[1:]).swapaxes(1, 2)
        cross = cross.reshape(*self.modes[0].shape, size)
        inverses = np.linalg.inv(outer_blocks)
        multipliers = inverses @ cross
        diagonal = np.einsum("jk,jab->jakb", np.eye(inner.level_count), inner_blocks).reshape(size, size)
        return inverses, multipliers, diagonal - np.tensordot(cross, multipliers, ([0, 1], [0, 1]))

    def _solve_system(self, factorisation: tuple[Floats, Floats, Floats], sums: list[Floats]) -> list[Floats]:
        inverses, multipliers, complement = factorisation
        inner = np.linalg.solve(complement, sums[1].ravel() - np.tensordot(sums[0], multipliers))
        return [np.matvec(inverses, sums[0]) - multipliers @ inner, inner.reshape(sums[1].shape)]

    def evaluate_parameters(self, parameters: Floats) -> tuple[float, Floats]:
        """Return the deviance at `parameters`, and its gradient."""
        outer, inner = self.factors
        sds = np.split(parameters[: self.sd_count], [len(outer.components)])
        raw = [factor.covariates for factor in self.factors]
        scaled = [
            (sd @ f.membership)[:, None] * f.covariates for sd, f in zip(sds, self.factors, strict=True)
        ]
        offset = parameters[self.sd_count :] @ self.fixed

        def compute_deviance(modes: list[Floats]) -> tuple[float, Floats]:
            logits = offset + self._expand_effects(modes, scaled)
            penalty = sum((mode**2).sum() for mode in modes)
            return 2 * np.logaddexp(0, (1 - 2 * self.outcome) * logits).sum() + penalty, expit(logits)

        deviance, mean = compute_deviance(self.modes)
        for _ in range(_MAX_ITERATIONS):
            weights = mean * (1 - mean)
            factorisation = self._compute_factorisation(weights, scaled)
            scores = self._sum_by_group(self.outcome - mean, scaled)
            steps = self._solve_system(
                factorisation, [s - u for s, u in zip(scores, self.modes, strict=True)]
            )
            if max(np.abs(step).max(initial=0) for step in steps) < 1e-8:
                break
            for length in 0.5 ** np.arange(30):
                modes = [mode + length * step for mode, step in zip(self.modes, steps, strict=True)]
                if (trial := compute_deviance(modes))[0] < deviance * (1 + 1e-12):
                    break
            self.modes, (deviance, mean) = modes, trial

        # (Z'WZ + I)^-1 z for each trial's row z, in the trial's own groups.
        inverses, multipliers, complement = factorisation
        inner_inverse = np.linalg.inv(complement)
        mixed = -multipliers @ inner_inverse
        outer_blocks = (inverses - mixed @ multipliers.mT)[outer.codes]
        mixed = mixed.reshape(*self.modes[0].shape, *self.modes[1].shape)[outer.codes, :, inner.codes]
        inner_blocks = inner_inverse.reshape(self.modes[1].shape * 2)[inner.codes, :, inner.codes]
        solved = [
            np.einsum("iab,bi->ai", outer_blocks, scaled[0]) + np.einsum("iab,bi->ai", mixed, scaled[1]),
            np.einsum("iba,bi->ai", mixed, scaled[0]) + np.einsum("iab,bi->ai", inner_blocks, scaled[1]),
        ]
        # The log determinant depends on the logits through the weights, and so on the modes too.
        by_logit = weights * (1 - 2 * mean) * (np.vstack(solved) * np.vstack(scaled)).sum(axis=0)
        adjoints = self._solve_system(factorisation, self._sum_by_group(by_logit, scaled))
        by_logit -= 2 * (self.outcome - mean) + weights * self._expand_effects(adjoints, scaled)
        totals, scores = self._sum_by_group(by_logit, raw), self._sum_by_group(self.outcome - mean, raw)
        by_sd = [
            factor.membership
            @ (
                (self.modes[k] * totals[k] + adjoints[k] * scores[k]).sum(0)
                + 2 * (solved[k] * raw[k]) @ weights
            )
            for k, factor in enumerate(self.factors)
        ]
        log_determinant = np.linalg.slogdet(complement)[1] - np.linalg.slogdet(inverses)[1].sum()
        return deviance + log_determinant, np.concatenate([*by_sd, self.fixed @ by_logit])


def _minimise_bfgs(
    evaluate: Callable[[Floats], tuple[float, Floats]], point: Floats, inverse: Floats
) -> Floats | None:
    """Minimise `evaluate` from `point`, with the initial `inverse` Hessian; None if it does not converge.

    Importing `scipy.optimize` would take longer than most fits.
    """
    value, gradient = evaluate(point)
    for _ in range(_MAX_ITERATIONS):
        step = -inverse @ gradient
        if -(step @ gradient) < 1e-9:
            return point
        step /= max(1, np.abs(step).max())
        while (trial := evaluate(point + step))[0] > value + 1e-4 * (step @ gradient):
            if np.abs(step := step / 3).max() < 1e-9:
                return point if gradient @ inverse @ gradient < 1e-4 else None
        if (curvature := step @ (change := trial[1] - gradient)) > 0:
            update = np.eye(len(step)) - np.outer(step, change) / curvature
            inverse = update @ inverse @ update.T + np.outer(step, step) / curvature
        point, (value, gradient) = point + step, trial
    return None


def fit_logistic(model: CrossedModel, outcome: Floats) -> LogisticFit | None:
    """Fit the 0 or 1 `outcome` with the fixed effects and both factors of `model`, without its pairs.

    Returns:
        The fit, or None if it does not converge. As in `glmer`, the covariance allows for the variances
        being estimates.
    """
    deviance, rate = _LaplaceDeviance(model, outcome), outcome.mean()
    count = deviance.sd_count
    start = np.concatenate([np.full(count, 0.7), [np.log(rate / (1 - rate))], np.zeros(len(model.fixed) - 1)])
    inverse = np.eye(len(start)) * 10 / len(outcome)
    inverse[count:, count:] = np.linalg.inv(model.fixed @ model.fixed.T * rate * (1 - rate))
    if (point := _minimise_bfgs(deviance.evaluate_parameters, start, inverse)) is None:
        return None
    points = point + _HESSIAN_STEP * np.eye(len(point) + 1, len(point), -1)
    gradients = np.array([deviance.evaluate_parameters(shifted)[1] for shifted in points])
    hessian = (gradients[1:] - gradients[0]) / _HESSIAN_STEP
    covariance = 4 * np.linalg.pinv(hessian + hessian.T, rtol=1e-10, hermitian=True)[count:, count:]
    if np.linalg.eigvalsh(covariance)[0] <= 0:
        return None
    return LogisticFit(
        point[count:], covariance, dict(zip(model.components, (point[:count] ** 2).tolist(), strict=False))
    )
