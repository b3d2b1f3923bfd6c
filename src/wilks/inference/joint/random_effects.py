"""Tests of several constraints with random effects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from wilks.estimation.effect_dispersion import fit_quasi_likelihood
from wilks.inference.random_effects.modified_root import compute_count_adjustment
from wilks.inference.random_effects.quasi import estimate_variance_ratios, find_overdispersed_groups
from wilks.inference.random_effects.satterthwaite import compute_restricted_covariances
from wilks.inference.targets import Quantity
from wilks.models.solution import Solution
from wilks.numerics.arrays import Array
from wilks.numerics.linalg import compute_bordered_determinant, invert_positive_definite, transform_covariance
from wilks.numerics.special import get_scipy_special
from wilks.optimize.constrained import ConstrainedMaximum

_RANK_TOLERANCE = 1e-8
"""A subspace's basis, restricted to the coefficients, has singular values that are either rounding error or near 1."""
_MIN_INFORMATION = 1e-5
"""A log sd with less information is on its boundary."""
_MIN_ADJUSTED_STATISTIC = 0.01
"""Below this the adjustment is 0/0, and the p-value is near 1 without it."""


def _get_orthonormal_basis(vectors: Array) -> Array:
    left, singular_values, _ = np.linalg.svd(vectors, full_matrices=False)
    basis: Array = left[:, singular_values > _RANK_TOLERANCE * singular_values.max(initial=0.0)]
    return basis


def compute_f_pvalues(
    solution: Solution[Any, Any], groups: Array, larger: ConstrainedMaximum, null: ConstrainedMaximum
) -> Array:
    """Return the p-values of the F test for linear constraints on the coefficients of a normal model; otherwise NaN.

    The denominator's degrees of freedom are the harmonic mean of Satterthwaite's for the contrasts.
    """
    span, pvalues = solution.model.coefficient_span, np.full(len(groups), np.nan)
    covariances, derivatives, parameter_covariances = compute_restricted_covariances(solution)
    df = larger.basis.shape[1] - null.basis.shape[1]
    for index, group in enumerate(groups.tolist()):
        if not np.isfinite(
            covariances[..., group].sum() + null.basis[..., index].sum() + larger.basis[..., index].sum()
        ):
            continue
        # For whitened coefficients, the contrasts span the larger model's directions that the null model lacks.
        whitening = np.linalg.inv(np.linalg.cholesky(covariances[..., group]))
        outer, inner = (_get_orthonormal_basis(whitening @ each.basis[span, :, index]) for each in (larger, null))
        if outer.shape[1] - inner.shape[1] != df:
            continue
        contrasts = np.linalg.eigh(outer @ outer.T - inner @ inner.T)[1][:, -df:].T @ whitening
        statistic = np.square(contrasts @ (solution.point[span, group] - null.point[span, index])).mean()
        changes = contrasts @ derivatives[..., group] @ contrasts.T
        variance = np.einsum("aij,ab,bij->", changes, parameter_covariances[..., group], changes)
        pvalues[index] = get_scipy_special().fdtrc(df, np.maximum(2 * df / variance, 1.0), statistic)
    return pvalues


def compute_quasi_pvalues(models: Any, quantities: Sequence[Quantity], groups: Array) -> Array | float:
    """Return, where counts are overdispersed, the p-values of the `NestedModels` in their quasi-likelihood."""
    if (is_overdispersed := find_overdispersed_groups(models.solution)) is False:
        return np.nan
    fit = fit_quasi_likelihood(models.solution)
    refitted = models.apply_dispersions(fit.solution, fit.dispersions)
    ratios, df = estimate_variance_ratios(fit, quantities)
    statistic = refitted.statistic[groups]
    if maxima := refitted.locate_maxima(groups):
        statistic = compute_adjusted_statistics(fit.solution.model, groups, *maxima)
    # The targets' own dispersions are too noisy to lower the pooled one.
    statistic = statistic / np.maximum(ratios.mean(0), 1.0)[groups]
    pvalues = get_scipy_special().fdtrc(models.df, 1 / (1 / df).mean(0)[groups], statistic / models.df)
    pvalues = models.compute_limiting_pvalue(statistic) if models.is_on_boundary else pvalues
    return np.where(is_overdispersed[groups], pvalues, np.nan)


def compute_adjusted_statistics(
    model: Any, groups: Array, larger: ConstrainedMaximum, null: ConstrainedMaximum
) -> Array:
    """Return the square of r* for the linear form that the null model's score defines, or at a boundary the
    likelihood ratio with Cox and Reid's adjustment.

    The null model's maximum is on that form's profile path, so no further search is needed.
    """
    statistic, span, basis = 2 * (larger.value - null.value), model.coefficient_span, larger.basis.swapaxes(0, 1)
    at_larger, at_null = model(larger.point, groups), model(null.point, groups)
    information, score = transform_covariance(basis, at_null.information), (basis * at_null.score).sum(1)
    log_ratio = 0.5 * np.log(compute_bordered_determinant(information, score, score) / statistic)
    log_ratio -= 0.5 * invert_positive_definite(transform_covariance(basis, at_larger.information))[1]
    log_ratio += model.compute_log_prior(larger.point, groups) - model.compute_log_prior(null.point, groups)
    log_ratio -= compute_count_adjustment(model, larger.point, at_larger.information, null.point, at_null.score, groups)
    interior = np.maximum(statistic + log_ratio, 0.0) ** 2 / statistic
    first, second = (invert_positive_definite(each.information[span, span])[1] for each in (at_larger, at_null))
    is_flat = [np.abs(each.information.diagonal().T) < _MIN_INFORMATION for each in (at_larger, at_null)]
    is_on_boundary = (np.logical_or(*is_flat) & (model.max_step < np.inf)).any(0) | np.isnan(interior)
    adjusted = np.where(is_on_boundary, np.maximum(statistic + np.fmin(second - first, 0.0), 0.0), interior)
    return np.where(statistic < _MIN_ADJUSTED_STATISTIC, np.maximum(statistic, 0.0), adjusted)
