"""Fitting crossed models by REML, many outcomes and many designs at once.

The optimiser is Fisher scoring, which needs one step on a balanced design, and then Newton's method, both
under the constraint that no variance is negative.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from studystats.inference.mixed.likelihood import Iterate, evaluate_likelihood
from studystats.inference.mixed.model import JITTER_FRACTION, CrossedModel, SufficientStatistics
from studystats.inference.pvalues import Floats, Mask

# Larger batches leave the processor's cache.
_BATCH_CELLS = 250_000
_MAX_ITERATIONS = 200
_SCORING_ITERATIONS = 2
_DEVIANCE_TOLERANCE = 1e-8
type _Task = tuple[int, CrossedModel, Floats]


class RemlFit(NamedTuple):
    """The fits of one model, with a leading axis of outcomes.

    Attributes:
        coefficients: The fixed effects.
        covariance: Their covariance matrix.
        variances: The variance components, in the order of `CrossedModel.components`.
        gradient: The derivative of `covariance` by each of `variances`.
        expected: The asymptotic covariance of `variances` from the expected information. As in lmerTest, a
            variance of zero counts as known.
        observed: The same from the observed information, which is lmerTest's.
    """

    coefficients: Floats
    covariance: Floats
    variances: Floats
    gradient: Floats
    expected: Floats
    observed: Floats

    def estimate_contrasts(self, weights: Floats, *, observed: bool = False) -> tuple[Floats, Floats, Floats]:
        """Return the estimate, standard error and Satterthwaite's df, each as (outcomes, contrasts).

        Args:
            weights: Each contrast's weights on the coefficients, as (contrasts, coefficients).
            observed: Whether the df come from the observed information, and not the expected.
        """
        variance = np.vecdot(weights @ self.covariance, weights)
        gradient = np.vecdot(weights @ self.gradient, weights).mT
        spread = np.vecdot(gradient @ (self.observed if observed else self.expected), gradient)
        return self.coefficients @ weights.T, np.sqrt(variance), np.maximum(2 * variance**2 / spread, 1)


def fit_models(problems: Sequence[tuple[CrossedModel, Floats]]) -> list[RemlFit]:
    """Fit each model of `problems` to each row of its outcomes, none of which may be constant."""
    parts: dict[int, list[RemlFit]] = defaultdict(list)
    for batch in _iter_batches(problems):
        means, sds = [y.mean(axis=1) for _, _, y in batch], [y.std(axis=1) for _, _, y in batch]
        centre, sd = np.concatenate(means), np.concatenate(sds)
        ends = np.cumsum([len(y) for _, _, y in batch])
        spans = [slice(end - len(y), end) for end, (_, _, y) in zip(ends, batch, strict=True)]
        statistics = [
            model.compute_statistics((y - centre[span, None]) / sd[span, None])
            for span, (_, model, y) in zip(spans, batch, strict=True)
        ]
        stacked = SufficientStatistics(*map(_stack_padded, zip(*statistics, strict=True)))
        fit = _fit_statistics(stacked, batch[0][1], sd)
        fit.coefficients[:, 0] += centre
        for span, (index, _, _) in zip(spans, batch, strict=True):
            parts[index].append(RemlFit(*(field[span] for field in fit)))
    return [RemlFit(*map(np.concatenate, zip(*parts[index], strict=True))) for index in range(len(problems))]


def _iter_batches(problems: Sequence[tuple[CrossedModel, Floats]]) -> Iterator[list[_Task]]:
    """Yield parts of `problems`, with their indices, whose models differ only in their dimensions."""
    by_structure: dict[object, list[_Task]] = defaultdict(list)
    for index, (model, outcomes) in enumerate(problems):
        structure = (model.outer.names, len(model.inner.components), len(model.components), len(model.fixed))
        size = max(1, _BATCH_CELLS // model.cell_count)
        by_structure[structure] += [
            (index, model, outcomes[start : start + size]) for start in range(0, len(outcomes), size)
        ]
    for tasks in by_structure.values():
        batch: list[_Task] = []
        for task in sorted(tasks, key=lambda task: task[1].cell_count):
            if batch and sum(len(y) for _, _, y in (*batch, task)) * task[1].cell_count > _BATCH_CELLS:
                yield batch
                batch = []
            batch.append(task)
        yield batch


def _stack_padded(arrays: Sequence[Floats]) -> Floats:
    """Concatenate `arrays`, padding their other axes with zeros."""
    if len(arrays) == 1:
        return arrays[0]
    stacked = np.zeros((sum(map(len, arrays)), *np.max([array.shape for array in arrays], axis=0)[1:]))
    start = 0
    for array in arrays:
        stacked[start:][tuple(map(slice, array.shape))] = array
        start += len(array)
    return stacked


def _fit_statistics(statistics: SufficientStatistics, model: CrossedModel, sd: Floats) -> RemlFit:
    """Fit `statistics`, of outcomes that were divided by `sd`, with the structure of `model`."""
    residual_df = statistics.residual_df

    def evaluate_ratios(ratios: Floats) -> tuple[Iterate, Floats]:
        iterate = evaluate_likelihood(statistics, model.outer.membership, len(model.fixed), ratios[:, :-1])
        return iterate, iterate.log_determinant + statistics.residual_df * np.log(iterate.residual_sum)

    ratios = np.ones((len(sd), len(model.components)))
    best, deviance = evaluate_ratios(ratios)
    candidate = _propose_ratios(best, ratios, residual_df, use_newton=False)[0]
    active = np.arange(len(sd))
    for iteration in range(1, _MAX_ITERATIONS):
        iterate, new_deviance = evaluate_ratios(candidate)
        gain = deviance[active] - new_deviance
        is_better = gain >= 0
        better = active[is_better]
        for field, new_field in zip(
            (*best, deviance, ratios), (*iterate, new_deviance, candidate), strict=True
        ):
            field[better] = new_field[is_better]
        proposal, predicted_gain = _propose_ratios(
            iterate, candidate, statistics.residual_df, use_newton=iteration >= _SCORING_ITERATIONS
        )
        # The halved step is in fractions of the total variance, which are bounded.
        halfway = np.add(*(row / row.sum(axis=1, keepdims=True) for row in (candidate, ratios[active])))
        candidate = np.where(is_better[:, None], proposal, halfway / halfway[:, -1:])
        change = np.abs(candidate - ratios[active]) / (ratios[active] + 1)
        is_active = (np.abs(gain) > _DEVIANCE_TOLERANCE) & (change.max(axis=1) > 1e-5)
        is_active &= ~is_better | (np.abs(predicted_gain) > _DEVIANCE_TOLERANCE)
        if not is_active.any():
            break
        if not is_active.all():
            active, candidate = active[is_active], candidate[is_active]
            statistics = SufficientStatistics(*(field[is_active] for field in statistics))

    scale = (best.residual_sum / residual_df * sd**2)[:, None, None]
    is_free = ratios > 1e-5
    expected, observed = (
        2 * scale**2 * _invert_free_block(information, is_free)
        for information in (best.information, _compute_observed_information(best, is_free, residual_df))
    )
    return RemlFit(
        best.coefficients * sd[:, None],
        best.covariance * scale,
        ratios * scale[:, 0],
        best.gradient,
        expected,
        observed,
    )


def _compute_observed_information(iterate: Iterate, is_free: Mask, residual_df: Floats) -> Floats:
    """Return the observed information of the variances `is_free`, or where it is indefinite the expected."""
    observed = (
        2 * iterate.products * (residual_df / iterate.residual_sum)[:, None, None] - iterate.information
    )
    is_both_free = is_free[:, :, None] & is_free[:, None, :]
    observed = np.where(is_both_free, observed, iterate.information * np.eye(is_free.shape[1]))
    scaling = _compute_scaling(iterate.information)
    is_definite = np.linalg.eigvalsh(observed / scaling[:, :, None] / scaling[:, None, :])[:, 0] > 1e-6
    return np.where(is_definite[:, None, None], observed, iterate.information)


def _compute_scaling(information: Floats) -> Floats:
    diagonal: Floats = np.einsum("skk->sk", information)
    diagonal = np.maximum(diagonal, 1e-20)
    return np.sqrt(diagonal)


def _invert_free_block(information: Floats, is_free: Mask) -> Floats:
    """Invert `information` among the variances `is_free`, with zeros elsewhere and a small ridge."""
    scaling = is_free / _compute_scaling(information)
    scaling = scaling[:, :, None] * scaling[:, None, :]
    diagonal = np.eye(is_free.shape[1]) * np.where(is_free, 1e-9, 1)[:, None]
    return np.asarray(np.linalg.inv(information * scaling + diagonal) * scaling)


def _propose_ratios(
    iterate: Iterate, ratios: Floats, residual_df: Floats, *, use_newton: bool
) -> tuple[Floats, Floats]:
    """Return the non-negative minimum of the deviance's quadratic model at `ratios`, and its decrease."""
    is_free = ratios > 0
    curvature = (
        _compute_observed_information(iterate, is_free, residual_df) if use_newton else iterate.information
    )
    score = iterate.squares * (residual_df / iterate.residual_sum)[:, None] - iterate.traces
    target = np.matvec(curvature, ratios) + score
    tolerance = 1e-7 * _compute_scaling(curvature)
    # Block principal pivoting, then Murty's rule. Only rounding makes it cycle, and the step is then clipped.
    for exchange_count in range(3 + ratios.shape[1]):
        variances = np.matvec(_invert_free_block(curvature, is_free), target)
        is_infeasible = np.where(is_free, variances < 0, target - np.matvec(curvature, variances) > tolerance)
        if not is_infeasible.any():
            break
        is_free = is_free ^ (is_infeasible & ((is_infeasible.cumsum(axis=1) == 1) | (exchange_count < 3)))
    variances = np.maximum(variances, 0)
    residual, min_residual = variances[:, -1], JITTER_FRACTION / 100 * variances.sum(axis=1)
    variances[:, -1] = np.maximum(residual, min_residual)
    step = variances - ratios
    return variances / variances[:, -1:], np.vecdot(step, score - np.matvec(curvature, step) / 2)
