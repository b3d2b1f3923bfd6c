"""The jackknife method: Wald's on the link scale, with the leave-one-unit-out variance and its degrees of freedom."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from wilks.errors import DataError, WilksError
from wilks.inference.method_base import InferenceMethod
from wilks.inference.profile import PROFILE
from wilks.inference.profile_asymmetry import estimate_asymmetry
from wilks.inference.request import InferenceOptions
from wilks.inference.rstar import find_regular_limits
from wilks.inference.score_inversion import adjust_gradient, compute_inverted_errors
from wilks.inference.targets import Quantity, compute_estimate_and_error, compute_estimates_and_errors
from wilks.inference.wald import LIMIT_SIGNS, StudentizedEstimate, WaldMethod, select_transform
from wilks.models.capabilities import SupportsRows
from wilks.models.solution import Solution
from wilks.models.solution_cache import cache_by_solution
from wilks.models.tilting import SupportsTilting
from wilks.numerics.arrays import Array, Numeric
from wilks.numerics.lazy_import import LazyModule
from wilks.numerics.special import get_scipy_special
from wilks.optimize.diagnosis import Status

if TYPE_CHECKING:
    from wilks.inference import region_range
    from wilks.models.jackknife import Jackknife
else:
    region_range = LazyModule("wilks.inference.region_range")

_REFERENCE_PROBABILITY = 0.975
"""Errors from a profile reproduce its limits at this one-sided level. Other levels scale them."""


@cache_by_solution
def get_jackknife(solution: Solution) -> Jackknife:
    """Return the deletion diagnostics of a fit with a sandwich covariance, which are computed on first use."""
    return solution.build_jackknife()


def compute_jackknife_errors(solution: Solution, gradient: Array) -> tuple[Array, Array]:
    """Return a target's standard errors below and above its estimate, (2, groups), and their degrees of freedom."""
    if not solution.has_kinks:
        error, df = get_jackknife(solution).compute_error_and_df(gradient)
        return np.array([error, error]), df
    error, df = get_jackknife(solution).compute_error_and_df(gradient, adjusted := adjust_gradient(solution, gradient))
    if isinstance(solution, SupportsTilting):
        # The variance of a sign is known. The jackknife would estimate it, on few degrees of freedom under leverage.
        sign_error = solution.compute_sign_error(adjusted, solution.apply_covariance(adjusted, is_model_based=True))
        assert solution.df is not None
        is_known = np.isfinite(sign_error + error)
        error, df = np.where(is_known, sign_error, error), np.where(is_known, solution.df, df)
    return compute_inverted_errors(solution, gradient, error, df), df


def _remove_sandwich(solution: Solution) -> Solution:
    assert solution.inverse_information is not None
    return replace(solution, covariance=solution.inverse_information, df=None, inverse_information=None)


def _compute_profile_errors(
    solution: Solution, quantity: Quantity, estimate: StudentizedEstimate, groups: Array
) -> Array:
    """Return the errors, (2, all groups), that give the limits of the scaled profile likelihood in `groups`.

    Deleting a unit does not move a nuisance parameter off its boundary, so the jackknife takes it as known, while the
    profile lets it vary. The likelihood root is scaled by the ratio of the jackknife's error to the model's.
    """
    model_based = _remove_sandwich(solution)
    value, model_error = compute_estimate_and_error(model_based, quantity)
    multiplier = get_scipy_special().stdtrit(estimate.df, _REFERENCE_PROBABILITY)
    roots = -LIMIT_SIGNS * multiplier * estimate.error / (model_error * estimate.transform.derivative(value))
    limits = np.full(roots.shape, np.nan)
    limits[:, groups] = PROFILE.find_limits(model_based.select_groups(groups), [quantity], roots[:, groups])[0]
    errors: Array = np.abs([estimate.transform.forward(limit) - estimate.center for limit in limits]) / multiplier
    return errors


class _JackknifeMethod(WaldMethod):
    """Student's t with the leave-one-unit-out standard error."""

    name = "jackknife"

    def find_obstacle(self, solution: Solution, quantity: Quantity) -> WilksError | None:
        if not solution.has_score_sandwich:
            return DataError(
                'method="jackknife" needs a likelihood fit with weights=, cluster= or covariance="sandwich". '
                'Use method="auto".'
            )
        return self.find_capability_obstacle(solution, SupportsRows) or self.find_regularity_obstacle(
            solution, quantity
        )

    def find_valid_groups(self, solution: Solution, quantities: Sequence[Quantity]) -> Numeric:
        return InferenceMethod.find_valid_groups(self, solution, quantities)

    def studentize_estimate(
        self, solution: Solution, quantity: Quantity, request: InferenceOptions
    ) -> StudentizedEstimate:
        value, plain_error = compute_estimate_and_error(solution, quantity)
        transform = select_transform(solution, quantity, request.link or self.default_link, value, plain_error)
        target = quantity.compile_target(solution.model)
        gradient = target.compute_value_and_gradient(solution.point, solution.group_indices)[1]
        error, df = compute_jackknife_errors(solution, gradient)
        asymmetry = estimate_asymmetry(solution, target, transform, error[0], df)
        error = np.where(np.isnan(plain_error), np.nan, error * transform.derivative(value))
        # At a boundary the scores are 0, and say nothing about the dependence or the variance of the units.
        is_at_boundary = np.isnan(plain_error) & (solution.status == Status.BOUNDARY)
        center = np.where(is_at_boundary, 0.0, transform.forward(value))
        estimate = StudentizedEstimate(transform, center, np.where(is_at_boundary, np.inf, error), df, asymmetry)
        is_at_limit = solution.inverse_information is not None and find_regular_limits(solution, [quantity])
        if len(groups := np.flatnonzero(is_at_limit & np.isfinite(error).all(0))):
            profile_errors = _compute_profile_errors(solution, quantity, estimate, groups)
            estimate = estimate._replace(error=np.fmax(estimate.error, profile_errors))
        return estimate


class _ScaledProfileMethod(InferenceMethod):
    """For a target that is far from linear: the likelihood root, scaled for the parameter that the model fits worst."""

    name = "jackknife"

    def find_obstacle(self, solution: Solution, quantity: Quantity) -> WilksError | None:
        return JACKKNIFE.find_obstacle(solution, quantity)

    def find_valid_groups(self, solution: Solution, quantities: Sequence[Quantity]) -> Numeric:
        """Return where a target is irregular, or locally constant as a probability beyond an endpoint is."""
        if solution.inverse_information is None or all(quantity.parameter_name for quantity in quantities):
            return False
        is_valid = np.array([region_range.find_irregular_groups(solution, quantity) for quantity in quantities])
        if solution.model.has_parameter_dependent_support:
            estimates, errors = compute_estimates_and_errors(solution, quantities)
            is_valid |= ~(errors > 0) & ~np.isnan(estimates) & (solution.status == Status.OK)
        return is_valid

    def _compute_scale_and_df(self, solution: Solution, quantity: Quantity) -> tuple[Array, Array]:
        """Return the largest ratio of jackknife to model-based error in its parameters, and the least df."""
        names, used = solution.model.names, quantity.expr.free_names
        indices = [index for index, name in enumerate(names) if name in used or not used.issubset(names)]
        gradients = solution.model.compute_parameters(solution.point)[1][indices]
        errors, dfs = zip(*(compute_jackknife_errors(solution, gradient) for gradient in gradients), strict=True)
        ratios = np.max(errors, axis=1) / _remove_sandwich(solution).standard_errors[indices]
        return np.fmax.reduce(ratios), np.min(dfs, axis=0)

    def compute_limits(self, solution: Solution, quantities: Sequence[Quantity], request: InferenceOptions) -> Array:
        scale, df = np.stack([self._compute_scale_and_df(solution, quantity) for quantity in quantities], axis=1)
        roots = LIMIT_SIGNS * (scale * get_scipy_special().stdtrit(df, request.tail_probability))[:, None]
        return PROFILE.find_limits(_remove_sandwich(solution), quantities, roots)

    def compute_test(self, solution: Solution, quantity: Quantity, value: Numeric, request: InferenceOptions) -> Array:
        scale, df = self._compute_scale_and_df(solution, quantity)
        statistic = PROFILE.compute_statistic(_remove_sandwich(solution), quantity, value) / scale
        return np.array([statistic, request.select_pvalue(*get_scipy_special().stdtr(df, LIMIT_SIGNS * statistic))])


JACKKNIFE, SCALED_PROFILE = _JackknifeMethod("range"), _ScaledProfileMethod()
