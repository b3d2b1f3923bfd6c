"""The dispersion of Poisson, binomial or multinomial counts about their fit, and the test that it exceeds 1."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple, TypeGuard

import numpy as np

from wilks.estimation.count_residuals import MIN_VARIANCE, compute_count_residuals, get_variance_slope
from wilks.models.capabilities import SupportsRandomEffects, SupportsRows
from wilks.models.solution import RowSolution, Solution, has_rows
from wilks.models.solution_cache import cache_by_solution
from wilks.numerics.arrays import Array, Numeric
from wilks.numerics.incomplete import compute_gamma_log_odds
from wilks.numerics.special import expit

_MIN_SIGNIFICANCE_LEVEL, _MAX_SIGNIFICANCE_LEVEL, _LEVEL_TIMES_DF = 0.05, 0.15, 2.5
"""The level is the fraction of equidispersed samples whose intervals widen. With few degrees of freedom the test misses
a larger dispersion, so its level is the third over their number, clipped to the first two. From 9 degrees of freedom,
that keeps the coverage of a 95% interval above 93.5% at every dispersion."""
SMALL_VARIANCE = 0.5
"""Below this, one count of 2 has a squared residual far outside the chi-square distribution."""


class Dispersion(NamedTuple):
    """Pearson's statistic over its degrees of freedom, and whether it exceeds 1 significantly, in each group."""

    ratio: Array
    df: Array
    is_significant: Array


def has_fixed_dispersion(model: SupportsRows) -> bool:
    """Return whether the rows are Poisson, binomial or multinomial counts, in any parametrization."""
    family = model.parametrization.family
    if not family.discrete or family.is_binary:
        return False
    return family.is_vector or family.traits.has_canonical_link or get_variance_slope(family) is not None


def can_estimate_dispersion(solution: Solution) -> TypeGuard[RowSolution]:
    """Return whether the rows have a fixed dispersion, and the covariance is the inverse of their information."""
    if solution.df is not None or not has_rows(solution) or solution.model.has_parameter_dependent_support:
        return False
    return has_fixed_dispersion(solution.model)


def has_counts_with_effects(solution: Solution) -> bool:
    """Return whether the rows have a fixed dispersion given their random effects."""
    return isinstance(model := solution.model, SupportsRandomEffects) and has_fixed_dispersion(model.conditional_model)


def _sum_pearson_terms(point: Array, sizes: Array, norms: Numeric, model: SupportsRows) -> Array:
    """Return sums over informative rows, each of which counts as its fraction of an uncensored row's information.

    They are of 1, the information about the dispersion, Pearson's term, its excess, the residual, its variance, and
    the leverage, which is that variance times `norms`.
    The excess is Farrington's (1996): it omits the part of each squared residual that is linear in the count, which
    would dominate where means are small, and which is all of it for a single trial.
    """
    dataset, rows = model.dataset, compute_count_residuals(model, point)
    fraction, squares = rows.information / rows.variance, rows.residual**2 / rows.variance
    excess = squares - rows.residual * rows.square_slope - fraction
    # A rare count may add one standard deviation at most, so that it cannot be significant alone.
    max_excess = np.sqrt(2 * sizes).repeat(dataset.group_sizes)
    excess = np.where(rows.variance < SMALL_VARIANCE, np.minimum(excess, max_excess), excess)
    terms = [
        fraction,
        rows.dispersion_information,
        squares,
        excess,
        rows.residual,
        rows.information,
        rows.information * norms,
    ]
    return dataset.sum_by_group(np.where(rows.information > 0, terms, 0.0))


def _sum_multinomial_terms(point: Array, sizes: Array, _: Numeric, model: SupportsRows) -> Array:
    """Return `_sum_pearson_terms` for multinomial rows, each of which counts as one fewer than its categories."""
    dataset, trials = model.dataset, model.dataset.columns["trials"]
    counts = np.array([dataset.columns[name] for name in model.family.columns if name != "trials"])
    means = model.compute_parameters(point)[0][:, dataset.compute_group_indices()] * trials
    is_possible = means > MIN_VARIANCE
    ratios, df = np.where(is_possible, counts / means - 1, 0.0), is_possible.sum(0) - 1.0
    squares = means * ratios**2
    excess = squares - ratios - is_possible
    excess = np.where(
        means < SMALL_VARIANCE, np.minimum(excess, np.sqrt(2 * sizes).repeat(dataset.group_sizes)), excess
    )
    terms = [df, df * (1 - 1 / trials), squares.sum(0), excess.sum(0) + 1, 0 * df, trials, 0 * df]
    return dataset.sum_by_group(np.where(df > 0, terms, 0.0))


@cache_by_solution
def estimate_dispersion(solution: RowSolution) -> Dispersion:
    """Return the dispersion of each group of a model that `has_fixed_dispersion`."""
    # Separated rows take with them the coefficients that only they determine.
    return compute_dispersion(solution.model, solution.point, np.fmax(solution.information_rank, 1))


def compute_dispersion(model: SupportsRows, point: Array, rank: Numeric, norms: Numeric = 0.0) -> Dispersion:
    """Return the dispersion at `point`. The fit took `rank` degrees of freedom, and the leverages that `norms` give."""
    sum_terms = _sum_multinomial_terms if model.family.is_vector else _sum_pearson_terms
    summand = partial(sum_terms, point, model.observation_counts, norms)
    row_count, information, pearson, excess, residual, variance, leverage = model.sum_over_chunks(summand)
    if not model.covariate_parameters:
        # At a boundary, such as a count below a known background, the residuals have a mean, which is no dispersion.
        pearson, excess = pearson - residual**2 / variance, excess - residual**2 / variance
    df = row_count - rank - leverage
    test_df = df * information / row_count
    is_significant = (test_df > 0) & (pearson > df)
    if is_significant.any():
        log_odds = compute_gamma_log_odds(test_df / 2, np.maximum(information + excess, 0.0) / test_df)
        level = np.clip(_LEVEL_TIMES_DF / df, _MIN_SIGNIFICANCE_LEVEL, _MAX_SIGNIFICANCE_LEVEL)
        is_significant &= expit(-log_odds) < level
    return Dispersion(pearson / df, df, is_significant)
