"""The restricted likelihood of a `CrossedModel` and its derivatives. The array axes are those of model.py."""

from typing import NamedTuple

import numpy as np

from studystats.inference.mixed.model import SufficientStatistics
from studystats.inference.pvalues import Floats

_PAIR_STEP = 1e-3


class Iterate(NamedTuple):
    """Per outcome, with P the REML projection and V_k each variance's matrix, at residual variance 1."""

    log_determinant: Floats  # log |V| + log |X' V^-1 X|
    residual_sum: Floats  # y' P y
    coefficients: Floats
    covariance: Floats  # of the coefficients
    gradient: Floats  # of that covariance, by each variance component
    traces: Floats  # tr(P V_k)
    squares: Floats  # y' P V_k P y
    information: Floats  # tr(P V_k P V_l)
    products: Floats  # y' P V_k P V_l P y


def evaluate_likelihood(
    statistics: SufficientStatistics, membership: Floats, fixed_count: int, ratios: Floats
) -> Iterate:
    """Return the terms of the likelihood, for all variance components including the residual.

    Args:
        statistics: The data.
        membership: `RandomFactor.membership` of the outer factor.
        fixed_count: The number of fixed effects.
        ratios: Each other variance over the residual's, as (s, k).
    """
    if statistics.pair_sizes.shape[1]:
        iterate = _evaluate_with_pairs(statistics, membership, fixed_count, ratios)
    else:
        gram, cross, own = (array[:, 0] for array in statistics[:3])
        iterate = _evaluate_crossed(
            statistics._replace(gram=gram, cross=cross, own=own), membership, fixed_count, ratios
        )

    # The residual's terms follow from P V P = P, since I = V - sum_k ratio_k V_k.
    def append_residual(terms: Floats, total: Floats) -> Floats:
        return np.concatenate([terms, (total - np.einsum("sk,sk...->s...", ratios, terms))[:, None]], axis=1)

    traces = append_residual(iterate.traces, statistics.residual_df)
    squares = append_residual(iterate.squares, iterate.residual_sum)
    return iterate._replace(
        gradient=append_residual(iterate.gradient, iterate.covariance),
        traces=traces,
        squares=squares,
        information=append_residual(append_residual(iterate.information, iterate.traces).mT, traces),
        products=append_residual(append_residual(iterate.products, iterate.squares).mT, squares),
    )


def _evaluate_with_pairs(
    statistics: SufficientStatistics, membership: Floats, fixed_count: int, ratios: Floats
) -> Iterate:
    """Absorb the pairs' variance, the last of `ratios`, in weights. Its derivatives are numerical."""
    sizes, pair_ratio = statistics.pair_sizes, ratios[:, -1]
    step = _PAIR_STEP * (pair_ratio + 1 / sizes.max(axis=1))
    iterates = []
    for ratio in (pair_ratio - step)[:, None], pair_ratio[:, None], (pair_ratio + step)[:, None]:
        weights = np.hstack([np.ones_like(ratio), -ratio / (1 + sizes * ratio)])
        gram, cross, own = (np.einsum("st,st...->s...", weights, array) for array in statistics[:3])
        iterate = _evaluate_crossed(
            statistics._replace(gram=gram, cross=cross, own=own), membership, fixed_count, ratios[:, :-1]
        )
        log_determinant = iterate.log_determinant + np.vecdot(statistics.pair_counts, np.log1p(sizes * ratio))
        iterates.append(iterate._replace(log_determinant=log_determinant))
    low, middle, high = iterates
    slope = Iterate(*(((above - below).T / (2 * step)).T for below, above in zip(low, high, strict=True)))
    determinant_curvature, residual_curvature = (
        (low[field] - 2 * middle[field] + high[field]) / step**2 for field in (0, 1)
    )

    def append_pair(terms: Floats, term: Floats) -> Floats:
        return np.concatenate([terms, term[:, None]], axis=1)

    def add_border(matrix: Floats, border: Floats, corner: Floats) -> Floats:
        return append_pair(append_pair(matrix, border).mT, append_pair(border, corner))

    return middle._replace(
        gradient=append_pair(middle.gradient, slope.covariance),
        traces=append_pair(middle.traces, slope.log_determinant),
        squares=append_pair(middle.squares, -slope.residual_sum),
        information=add_border(middle.information, -slope.traces, -determinant_curvature),
        products=add_border(middle.products, -slope.squares / 2, residual_curvature / 2),
    )


def _invert_small(matrices: Floats) -> tuple[Floats, Floats]:
    """Return the inverses and log determinants of `matrices`, which are similar to positive definite ones.

    Gauss-Jordan elimination over all of them at once is faster than LAPACK for many matrices of a few rows.
    """
    inverse, log_determinant = np.moveaxis(matrices, (-2, -1), (0, 1)).copy(), np.zeros(matrices.shape[:-2])
    for index in range(len(inverse)):
        column = inverse[:, index].copy()
        inverse[:, index], inverse[index, index] = 0, 1
        row = inverse[index] / column[index]
        inverse -= column[:, None] * row
        inverse[index] = row
        log_determinant += np.log(column[index])
    return np.ascontiguousarray(np.moveaxis(inverse, (0, 1), (-2, -1))), log_determinant


def _join_blocks(outer: Floats, cross: Floats, inner: Floats) -> Floats:
    return np.concatenate([np.concatenate([outer, cross], 2), np.concatenate([cross.mT, inner], 2)], 1)


def _evaluate_crossed(
    statistics: SufficientStatistics, membership: Floats, fixed_count: int, ratios: Floats
) -> Iterate:
    """Return the terms of the outer and the inner variances, from `statistics` without a stratum axis."""
    gram, cross, own, group_counts, inner_columns = statistics[:5]
    outcome_count, _, effect_count, width = cross.shape
    fixed, row_shape = slice(1, 1 + fixed_count), (outcome_count, -1, width)
    outer_ratios = ratios[:, : len(membership)] @ membership

    # With R the inverse covariance under the outer effects alone, a group's Z'R is `shrink` Z'.
    shrink, log_determinants = _invert_small(np.eye(effect_count) + own * outer_ratios[:, None, None, :])
    own, shrunk = shrink @ own, shrink @ cross
    weighted = shrunk * outer_ratios[:, None, :, None]
    reduced = gram - cross.reshape(row_shape).mT @ weighted.reshape(row_shape)  # W'RW
    by_effect = shrunk.swapaxes(1, 2)
    outer_gram = by_effect.mT @ by_effect  # (Z_k'RW)'(Z_k'RW)
    if len(membership) < effect_count:
        outer_gram = np.matmul(membership, outer_gram, axes=[(0, 1), (1, 2), (1, 2)])

    # Henderson's equations, scaled so that they stay regular where a variance is zero. The outcome's column
    # has a root of zero, which leaves it out of the system.
    inner_ratios = ratios[:, len(membership) :]
    root = np.vecmat(np.sqrt(inner_ratios), inner_columns)
    root[:, fixed] = 1
    identity = np.eye(width)
    penalty = identity.copy()
    penalty[fixed] = 0
    scaled = root[:, :, None] * reduced
    system = scaled * root[:, None, :] + penalty
    # Solving, rather than multiplying by the inverse, keeps `projection` exact when a ratio is huge.
    units = np.broadcast_to(identity[:, fixed], (outcome_count, width, fixed_count))
    solved = root[:, :, None] * np.linalg.solve(system, np.concatenate([scaled, units], axis=2))
    projection = identity - solved[:, :, :width]  # PW = RW `projection`
    weights = solved[:, :, width:]
    inverse = projection * (root**2)[:, None, :]
    inverse[:, :, fixed] = weights
    projected = reduced @ projection  # W'PW

    absorbed = inverse[:, None] @ outer_gram
    leverage = (shrunk.reshape(row_shape) @ inverse).reshape(shrunk.shape) @ shrunk.mT
    by_effects = np.einsum("sgab,sgab->sab", own, own * group_counts[:, :, None, None] - 2 * leverage)
    # ||Z_k' P w||^2 for each column w of W.
    norms = np.einsum("skmn,smn->skn", outer_gram @ projection[:, None], projection)
    information = _join_blocks(
        membership @ by_effects @ membership.T + np.einsum("skmn,slnm->skl", absorbed, absorbed),
        norms @ inner_columns.mT,
        inner_columns @ projected**2 @ inner_columns.mT,
    )
    outer_traces = np.einsum("sgaa,sg->sa", own, group_counts) @ membership.T - np.einsum(
        "skmm->sk", absorbed
    )

    # V_k P y is Z_k times these scores.
    outer_scores = np.matvec(shrunk.reshape(row_shape), projection[:, :, 0]).reshape(shrunk.shape[:-1])
    inner_scores = inner_columns * projected[:, None, :, 0]
    loadings = membership @ np.vecmat(outer_scores.mT, by_effect)  # (V_k P y)' R W
    by_scores = np.einsum("sga,sgab,sgb->sab", outer_scores, own, outer_scores)
    products = _join_blocks(
        membership @ by_scores @ membership.T - loadings @ inverse @ loadings.mT,
        loadings @ projection @ inner_scores.mT,
        inner_scores @ projected @ inner_scores.mT,
    )
    inner_weights = inner_columns[..., None] * (reduced @ weights)[:, None]
    outer_products = weights.mT[:, None] @ outer_gram @ weights[:, None]
    inner_traces = np.matvec(inner_columns, np.einsum("smm->sm", projected))
    outer_norms, inner_norms = norms[:, :, 0], np.vecdot(inner_scores, inner_scores)
    return Iterate(
        np.vecdot(log_determinants, group_counts) + np.linalg.slogdet(system)[1],
        projected[:, 0, 0],
        -projection[:, fixed, 0],
        weights[:, fixed],
        np.hstack([outer_products, inner_weights.mT @ inner_weights]),
        np.hstack([outer_traces, inner_traces]),
        np.hstack([outer_norms, inner_norms]),
        information,
        products,
    )
