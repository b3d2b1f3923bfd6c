"""Quasi-likelihood limits for overdispersed counts: the likelihood root over the root of the target's dispersion."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from wilks.data.dataset import Dataset
from wilks.errors import DataError, WilksError
from wilks.estimation.count_residuals import CountResiduals, compute_count_residuals
from wilks.estimation.dispersion import Dispersion, can_estimate_dispersion, estimate_dispersion
from wilks.inference.counts.event_model import compute_target_covariances, project_rows, replace_counts
from wilks.inference.method_base import InferenceMethod, extend_to_estimates
from wilks.inference.profile import PROFILE
from wilks.inference.profile_asymmetry import MAX_ASYMMETRY
from wilks.inference.request import InferenceOptions
from wilks.inference.targets import Quantity, compute_estimates_and_errors
from wilks.inference.wald import LIMIT_SIGNS, apply_asymmetry, remove_asymmetry
from wilks.models.capabilities import SupportsRows
from wilks.models.pointwise import build_score_matrix
from wilks.models.solution import Solution
from wilks.numerics.arrays import Array, Numeric
from wilks.numerics.special import get_scipy_special

_MIN_RESIDUAL_FRACTION = 0.01
"""A row whose leverage is nearer than this to 1 has almost no residual, and takes the pooled dispersion."""
_INWARD_FRACTION = 0.5
"""The limit on the short tail moves inward by this much of the asymmetry, since extra zeros would add less skewness."""


class TargetDispersion(NamedTuple):
    """The ratio of a target's variance to the model's, with its degrees of freedom: (quantities, groups)."""

    ratio: Array
    df: Array
    is_at_boundary: Array
    asymmetry: Array
    """As in `StudentizedEstimate`: a low count shows too little dispersion, so the limit above it moves outward."""


def _sum_dispersion_terms(
    point: Array, covariance: Any, directions: Array, pooled_ratio: Array, model: SupportsRows
) -> Array:
    """Return `sum_influence_terms` for independent rows, and then each target's third cumulant under the model."""
    groups = model.dataset.compute_group_indices()
    one_event, no_event = (build_score_matrix(replace_counts(model, count), point) for count in (1.0, 0.0))
    effects = one_event - no_event
    if isinstance(covariance, np.ndarray):
        norms = (project_rows(covariance, effects, groups) * effects).sum(0)
    else:
        norms = covariance.compute_inverse_forms(effects.T, effects.T)
    residuals, projections = compute_count_residuals(model, point), project_rows(directions, effects, groups)
    third = np.where(residuals.information > 0, residuals.square_slope * residuals.variance**2 * projections**3, 0.0)
    sums = sum_influence_terms(model.dataset, residuals, norms, projections, pooled_ratio)
    return np.concatenate([sums, model.dataset.sum_by_group(third)[None]])


def _sum_multinomial_terms(
    point: Array, variances: Array, directions: Array, totals: Array, pooled_ratio: Array, model: SupportsRows
) -> Array:
    """Return the same for multinomial rows, whose leverages are their fractions of the `totals` of trials."""
    groups = model.dataset.compute_group_indices()
    leverages = model.dataset.columns["trials"] / totals[groups]
    influences, row_variances = (
        project_rows(directions, build_score_matrix(model, point), groups),
        variances[:, groups] * leverages,
    )
    residuals = CountResiduals(influences, row_variances, row_variances, *np.zeros((2, 1)))
    sums = sum_influence_terms(model.dataset, residuals, leverages / row_variances, np.ones(1), pooled_ratio)
    return np.concatenate([sums, 0 * sums[:1]])


def sum_influence_terms(
    dataset: Dataset, residuals: CountResiduals, norms: Array, projections: Array, pooled_ratio: Array
) -> Array:
    """Return sums over rows of powers of c, the contribution to a target's variance, and of d, the dispersion.

    A row's natural parameter has the variance `norms`, and the covariances `projections` with the targets.
    """
    (residual, variance), groups = residuals[:2], dataset.compute_group_indices()
    residual_fraction = 1 - np.where(variance > 0, variance * norms, 0.0)
    has_residual = (residual_fraction > _MIN_RESIDUAL_FRACTION) & (variance > 0)
    deleted_residual = residual / residual_fraction
    c = np.where(variance > 0, variance * projections**2, 0.0)
    d = np.where(has_residual, deleted_residual**2 / variance, pooled_ratio[groups])
    normal_variance = np.where(has_residual, 2 * c**2 / residual_fraction, 0.0)
    return np.array([dataset.sum_by_group(term) for term in (c, c * d, c**2, c**2 * d, (c * d) ** 2, normal_variance)])


def _compute_variances(solution: Solution, directions: Array) -> Array:
    """Return a data set's part of each target's variance under the model."""
    variances: Array = np.einsum("qag,abg,qbg->qg", directions, solution.information, directions)
    return variances


def _estimate_component_dispersion(solution: Solution, directions: Array, is_at_boundary: Array) -> Array:
    """Return `summarize_influence_terms` for one data set, and then each target's third cumulant."""
    if not can_estimate_dispersion(solution):
        return np.array(np.broadcast_arrays(_compute_variances(solution, directions), 1.0, np.inf, 0.0))
    model, pooled = solution.model, estimate_dispersion(solution)
    if model.family.is_vector:
        totals = model.dataset.sum_over_chunks(lambda rows: rows.sum_by_group(rows.columns["trials"]))
        variances = _compute_variances(solution, directions)
        summand = partial(_sum_multinomial_terms, solution.point, variances, directions, totals, pooled.ratio)
    else:
        summand = partial(_sum_dispersion_terms, solution.point, solution.covariance_operator, directions, pooled.ratio)
    sums = solution.model.sum_over_chunks(summand)
    return np.concatenate([summarize_influence_terms(sums[:-1], pooled, is_at_boundary), sums[-1:]])


def summarize_influence_terms(sums: Array, pooled: Dispersion, is_at_boundary: Array) -> Array:
    """Return the rows' part of each target's model variance, its dispersion, and the degrees of freedom of that.

    The dispersion is the ratio of the HC3 variance to the model's, so it assumes no variance function. The degrees of
    freedom are Satterthwaite's, from the larger of its variance under normal residuals and its empirical variance.
    """
    c, c_d, c2, c2_d, c2_d2, normal_variance = sums
    dispersion = c_d / c
    empirical_variance = c2_d2 / dispersion**2 - 2 * c2_d / dispersion + c2
    df = np.minimum(2 * c**2 / np.fmax(normal_variance, empirical_variance), pooled.df)
    is_pooled = is_at_boundary | ~(c > 0)
    dispersion, df = np.where(is_pooled, pooled.ratio, dispersion), np.where(is_pooled, pooled.df, np.maximum(df, 1.0))
    return np.array([c, np.maximum(dispersion, 1.0), np.where(pooled.df > 0, df, np.nan)])


def _find_overdispersed_components(solution: Solution, directions: Array) -> Array:
    """Return where a data set is overdispersed and affects the target: (components, quantities, groups)."""
    is_degenerate = ~directions.any(1)
    components = zip(solution.list_components(), solution.split_directions(directions), strict=True)
    return np.array([_is_significant(each) & (own.any(1) | is_degenerate) for each, own in components])


def _is_significant(solution: Solution) -> Numeric:
    return can_estimate_dispersion(solution) and estimate_dispersion(solution).is_significant


def estimate_target_dispersion(solution: Solution, quantities: Sequence[Quantity]) -> TargetDispersion:
    """Return the dispersion of each target.

    In a joint fit it is the mean over the data sets, weighted by their parts of the target's variance. If some are
    significantly overdispersed, the others have a dispersion of 1.
    """
    directions = compute_target_covariances(solution, quantities)
    is_at_boundary = np.isnan(compute_estimates_and_errors(solution, quantities)[1])
    components = zip(solution.list_components(), solution.split_directions(directions), strict=True)
    variances, dispersions, dfs, third_cumulants = np.stack(
        [_estimate_component_dispersion(*each, is_at_boundary) for each in components], 1
    )
    is_estimated = _find_overdispersed_components(solution, directions)
    is_estimated |= ~is_estimated.any(0)
    weights = np.where(is_at_boundary | ~(variances > 0).any(0), is_estimated, np.fmax(variances, 0.0))
    is_estimated &= weights > 0
    terms = weights * np.where(is_estimated, dispersions, 1.0)
    df = terms.sum(0) ** 2 / np.where(is_estimated, terms**2 / dfs, 0.0).sum(0)
    # A gamma mixture multiplies the third cumulant by 2 φ² - φ, of which the scaled likelihood root allows for φ².
    excess = np.where(is_estimated, dispersions * (dispersions - 1) * third_cumulants, 0.0).sum(0)
    asymmetry = np.clip(np.nan_to_num(excess / terms.sum(0) ** 1.5 / 2), -MAX_ASYMMETRY, MAX_ASYMMETRY)
    return TargetDispersion(terms.sum(0) / weights.sum(0), df, is_at_boundary, np.where(is_at_boundary, 0.0, asymmetry))


class _QuasiMethod(InferenceMethod):
    """Refers the scaled root to Student's t. At a boundary, its tail is that of `sparse.BOUNDARY_TAIL` instead."""

    name = "quasi"

    def find_obstacle(self, solution: Solution, quantity: Quantity) -> WilksError | None:
        if any(map(can_estimate_dispersion, solution.list_components())):
            return None
        return build_quasi_obstacle(solution)

    def compute_limits(self, solution: Solution, quantities: Sequence[Quantity], request: InferenceOptions) -> Array:
        dispersion, df, is_at_boundary, asymmetry = estimate_target_dispersion(solution, quantities)
        tail = request.tail_probability
        critical = np.where(
            is_at_boundary, np.sqrt(df * (tail ** (-2 / df) - 1)), -get_scipy_special().stdtrit(df, tail)
        )
        distances = apply_asymmetry(LIMIT_SIGNS * critical[:, None], asymmetry[:, None])
        distances = remove_asymmetry(distances, -_INWARD_FRACTION * asymmetry[:, None])
        limits = PROFILE.find_limits(solution, quantities, -distances * np.sqrt(dispersion)[:, None])
        if request.side == "both":  # A path toward a boundary can end a rounding error short of the estimate.
            extend_to_estimates(solution, quantities, limits)
        return limits

    def compute_test(self, solution: Solution, quantity: Quantity, value: Numeric, request: InferenceOptions) -> Array:
        dispersion, df, is_at_boundary, asymmetry = estimate_target_dispersion(solution, [quantity])
        root = PROFILE.compute_statistic(solution, quantity, value) / np.sqrt(dispersion[0])
        statistic = -remove_asymmetry(apply_asymmetry(-root, -_INWARD_FRACTION * asymmetry[0]), asymmetry[0])
        boundary_tails = (1 + np.minimum(LIMIT_SIGNS * statistic, 0.0) ** 2 / df) ** (-df / 2)
        tails = np.where(is_at_boundary, boundary_tails, get_scipy_special().stdtr(df, LIMIT_SIGNS * statistic))
        return np.array([statistic, request.select_pvalue(*tails)])


QUASI = _QuasiMethod()


def build_quasi_obstacle(solution: Solution) -> WilksError:
    """Return the error for a fit to which no variant of `method="quasi"` applies."""
    message = (
        'method="quasi" needs a likelihood fit to Poisson or binomial counts, or multinomial ones. Use method="auto".'
    )
    return QUASI.find_sandwich_obstacle(solution) or DataError(message)


def has_overdispersed_counts(solution: Solution) -> bool:
    """Return whether any group of any data set has counts that vary significantly more than their family allows."""
    return any(
        can_estimate_dispersion(component) and estimate_dispersion(component).is_significant.any()
        for component in solution.list_components()
    )


def is_overdispersed(solution: Solution, quantities: Sequence[Quantity], request: InferenceOptions) -> Numeric:
    """Return the targets and groups that depend on such counts."""
    if not has_overdispersed_counts(solution):
        return False
    return _find_overdispersed_components(solution, compute_target_covariances(solution, quantities)).any(0)
