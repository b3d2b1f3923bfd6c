"""Quasi-likelihood limits for counts that are overdispersed within the levels of their random effects.

The likelihood cannot simply be rescaled, since the sds absorb the excess variance between levels. It is maximized again
with each row's term divided by the dispersion, and r* is applied to that. See docs/methods.md.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from wilks.errors import WilksError
from wilks.estimation.count_residuals import compute_count_residuals
from wilks.estimation.dispersion import has_counts_with_effects
from wilks.inference.counts.event_model import compute_target_covariances, project_rows
from wilks.inference.counts.quasi import build_quasi_obstacle, sum_influence_terms, summarize_influence_terms
from wilks.inference.method_base import InferenceMethod, extend_to_estimates
from wilks.inference.profile import PROFILE
from wilks.inference.random_effects.modified_root import RSTAR_BY_PRIOR, is_level_prediction
from wilks.inference.request import InferenceOptions
from wilks.inference.targets import Quantity, compute_estimate_and_error, compute_estimates_and_errors
from wilks.inference.wald import LIMIT_SIGNS, StudentizedEstimate, WaldMethod
from wilks.models.solution import Solution
from wilks.numerics.arrays import Array, Numeric, any_true
from wilks.numerics.lazy_import import LazyModule
from wilks.numerics.special import get_scipy_special

if TYPE_CHECKING:
    from wilks.estimation import effect_dispersion
else:
    effect_dispersion = LazyModule("wilks.estimation.effect_dispersion")

_MAX_DF = 1e6
"""Stands for the degrees of freedom of a target that the dispersion does not affect."""


def find_overdispersed_groups(solution: Any) -> Numeric:
    """Return the groups whose counts vary significantly more than their family and their effects allow, or False."""
    if not has_counts_with_effects(solution):
        return False
    is_significant = effect_dispersion.estimate_conditional_dispersion(solution).is_significant
    return bool(is_significant.any()) and is_significant


def is_overdispersed_within_levels(
    solution: Solution, quantities: Sequence[Quantity], request: InferenceOptions
) -> Numeric:
    return find_overdispersed_groups(solution)


def is_overdispersed_prediction(
    solution: Solution, quantities: Sequence[Quantity], request: InferenceOptions
) -> Numeric:
    if (
        not has_counts_with_effects(solution)
        or (is_prediction := is_level_prediction(solution, quantities, request)) is False
    ):
        return False
    return is_prediction & find_overdispersed_groups(solution)


def estimate_variance_ratios(fit: effect_dispersion.QuasiFit, quantities: Sequence[Quantity]) -> tuple[Array, Array]:
    """Return each target's variance over that in `fit`, and the degrees of freedom of that: (quantities, groups).

    The dispersion often grows with the mean, so the part of the variance that is due to the rows is replaced by its
    HC3 estimate, as it is without random effects.
    """
    solution, dispersions, (rows, gradients, (level_norms, norms), pooled) = fit
    dataset, groups = rows.model.dataset, rows.model.dataset.compute_group_indices()
    projections = project_rows(compute_target_covariances(solution, quantities), gradients, groups)
    residuals = compute_count_residuals(rows.model, rows.point)
    # The leverage through the effects is corrected only for bias, as in HC2, since it is large in small clusters.
    residuals = residuals._replace(residual=residuals.residual * np.sqrt(1 - level_norms * residuals.information))
    sums = sum_influence_terms(dataset, residuals, norms, projections, pooled.ratio)
    errors = compute_estimates_and_errors(solution, quantities)[1]
    row_variances, own_dispersions, df = summarize_influence_terms(sums, pooled, np.isnan(errors))
    row_variances *= solution.model.observation_counts / dataset.n / dispersions
    fractions = np.clip(np.nan_to_num(row_variances / errors**2), 0.0, 1.0)
    row_parts = fractions * own_dispersions / dispersions
    ratios = 1 - fractions + row_parts
    return ratios, np.fmin(df * (ratios / row_parts) ** 2, _MAX_DF)


def widen_prediction_errors(values: Array, quasi_values: Array, quasi_errors: Array) -> Array:
    """Return the error of predictions `values`, given those of the quasi-likelihood fit, which shrinks more."""
    errors: Array = np.hypot(quasi_errors, quasi_values - values)
    return errors


def _find_obstacle(solution: Solution, is_applicable: bool) -> WilksError | None:
    return None if is_applicable and has_counts_with_effects(solution) else build_quasi_obstacle(solution)


class _QuasiRootMethod(InferenceMethod):
    """Refers r* of the quasi-likelihood to Student's t. A two-sided interval is extended to contain the estimate."""

    name = "quasi"

    def find_obstacle(self, solution: Solution, quantity: Quantity) -> WilksError | None:
        return _find_obstacle(solution, not quantity.is_prediction)

    def compute_limits(self, solution: Any, quantities: Sequence[Quantity], request: InferenceOptions) -> Array:
        ratios, df = estimate_variance_ratios(fit := effect_dispersion.fit_quasi_likelihood(solution), quantities)
        critical = LIMIT_SIGNS * (get_scipy_special().stdtrit(df, request.tail_probability) * np.sqrt(ratios))[:, None]
        limits = RSTAR_BY_PRIOR.find_limits(fit.solution, quantities, critical)
        if any_true(np.isnan(limits) & fit.solution.is_usable):
            limits = np.where(np.isnan(limits), PROFILE.find_limits(fit.solution, quantities, critical), limits)
        if request.side == "both":
            extend_to_estimates(solution, quantities, limits)
        return limits

    def compute_test(self, solution: Any, quantity: Quantity, value: Numeric, request: InferenceOptions) -> Array:
        (ratio,), (df,) = estimate_variance_ratios(fit := effect_dispersion.fit_quasi_likelihood(solution), [quantity])
        root = RSTAR_BY_PRIOR.compute_statistic(fit.solution, quantity, value)
        if any_true(np.isnan(root) & fit.solution.is_usable):
            root = np.where(np.isnan(root), PROFILE.compute_statistic(fit.solution, quantity, value), root)
        statistic, distance = root / np.sqrt(ratio), compute_estimate_and_error(solution, quantity)[0] - value
        pvalue = request.select_pvalue(*get_scipy_special().stdtr(df, LIMIT_SIGNS * statistic))
        is_extended = (request.side == "both") & (np.sign(statistic) * distance <= 0)
        return np.array([statistic, np.where(is_extended, 1.0, pvalue)])


class _QuasiPredictionMethod(WaldMethod):
    """The Wald limits of a prediction for a fitted level, with its error in the quasi-likelihood fit."""

    name = "quasi"

    def find_obstacle(self, solution: Solution, quantity: Quantity) -> WilksError | None:
        return _find_obstacle(solution, quantity.is_prediction)

    def studentize_estimate(self, solution: Any, quantity: Quantity, request: InferenceOptions) -> StudentizedEstimate:
        own = super().studentize_estimate(solution, quantity, request)
        refit = effect_dispersion.fit_quasi_likelihood(solution)
        value, error = compute_estimate_and_error(refit.solution, quantity)
        quasi = own.transform.forward(value), error * own.transform.derivative(value)
        return own._replace(error=widen_prediction_errors(own.center, *quasi))


QUASI_WITH_EFFECTS, QUASI_PREDICTION = _QuasiRootMethod(), _QuasiPredictionMethod("range")
