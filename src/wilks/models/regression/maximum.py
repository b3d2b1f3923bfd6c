"""Maximum likelihood for a regression: choose the start and the search that the family needs."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from wilks.data.dataset import Dataset
from wilks.errors import format_list
from wilks.models.independent.likelihood import LikelihoodSolution
from wilks.models.independent.local_maximum import build_solution
from wilks.models.independent.scalar_fit import maximize_with_scalars
from wilks.models.maximization import maximize_likelihood
from wilks.models.regression.likelihood import RegressionLikelihood
from wilks.models.regression.links import can_leave_range
from wilks.models.regression.multistart import refine_by_multistart
from wilks.models.regression.separation import MAX_UNIT_VARIANCE, resolve_separation
from wilks.models.regression.starting_values import compute_starting_point, predict_multinomial_step
from wilks.models.regression.structure import Regression, select_modeled_parameter
from wilks.models.solution import ModelSpecification
from wilks.numerics.arrays import BLOCK_SIZE, Array, Numeric, any_true
from wilks.numerics.lazy_import import LazyModule
from wilks.numerics.linalg import MAX_VARIANCE_INFLATION, get_identity_matrix, get_lapack
from wilks.optimize.diagnosis import Status, set_status_where

if TYPE_CHECKING:
    from wilks.models.regression import extreme_value, least_absolute_deviations, ordered_cuts, range_constraints
else:
    extreme_value = LazyModule("wilks.models.regression.extreme_value")
    least_absolute_deviations = LazyModule("wilks.models.regression.least_absolute_deviations")
    ordered_cuts = LazyModule("wilks.models.regression.ordered_cuts")
    range_constraints = LazyModule("wilks.models.regression.range_constraints")

_SUBSAMPLING_FACTOR = 32
"""A subsample this much smaller gives a start from which the full fit takes two or three passes."""
_MAX_LOG_PRECISION = 30.0
"""The log of a response over its fitted scale beyond which the residuals are mostly rounding error."""
_EXACT_FIT_MESSAGE = (
    "The covariates fit the response exactly, so the likelihood is unbounded and the MLE does not exist. "
    "Use fewer terms or more rows, or set the dispersion parameter with fixed=."
)


def initialize_regression(specification: ModelSpecification, dataset: Dataset) -> tuple[RegressionLikelihood, Array]:
    """Return the likelihood and a starting point. A specification without a regression gets one with no covariates."""
    family = specification.family
    regression = specification.regression or Regression(family, select_modeled_parameter(family))
    initialize = compute_starting_point if family.has_kinks else _initialize_from_subsample
    return initialize(specification, regression, dataset)


def estimate_regression(specification: ModelSpecification, dataset: Dataset) -> LikelihoodSolution:
    """Fit every group by maximum likelihood."""
    model, start = initialize_regression(specification, dataset)
    family, regression = specification.family, model.regression
    if family.has_kinks:
        solution = least_absolute_deviations.fit_least_absolute_deviations(specification, model, start)
    elif family.support_parameters - family.fixed_parameters.keys():
        solution = extreme_value.fit_extreme_value_regression(specification, model, start)
    elif (link := model.parametrization.links.get(regression.modeled_parameter)) and can_leave_range(link):
        solution = range_constraints.fit_within_range(specification, model, start)
    elif family.traits.has_levels and ordered_cuts.find_empty_levels(model):
        solution = ordered_cuts.fit_with_empty_levels(specification, model, start)
    elif family.discrete and (scalar_solution := _fit_with_scalars(specification, model, start)):
        solution = scalar_solution
    else:
        result = maximize_likelihood(model, start)
        solution = resolve_separation(refine_by_multistart(build_solution(specification, model, result)), result)
    if not family.discrete and model.parametrization.links.keys() - {regression.modeled_parameter}:
        solution = _reject_exact_fits(solution)
    if notes := build_response_notes(regression):
        solution = replace(solution, notes=(*solution.notes, *notes))
    if solution.status.size == 1 and solution.status.item() and not (solution.is_usable[0] or solution.failure_message):
        return replace(solution, failure_message=_explain_failure(solution, regression))
    return solution


def build_response_notes(regression: Regression) -> list[str]:
    """Return a note if the response is a transformed column."""
    if (transformed := regression.design.response_expression) is None:
        return []
    return [f"The response is {transformed}: predictions and the log-likelihood are on that scale."]


def _fit_with_scalars(
    specification: ModelSpecification, model: RegressionLikelihood, start: Array
) -> LikelihoodSolution | None:
    """Return the scalar fit of one small, uncensored group with a single linear predictor, or None."""
    if len(model.coordinate_blocks) > 1 or model.dataset.kinds is not None or model.evaluate_scalar is None:
        return None
    compute_covariance = partial(_invert_unless_separated, model.dataset.n.item())
    return maximize_with_scalars(specification, model, model.evaluate_scalar, start[:, 0].tolist(), compute_covariance)


def _invert_unless_separated(n: float, point: list[float], information: Numeric) -> Array | None:
    """Return the flat covariance, or None if its trace suggests separation or collinearity."""
    size, information = len(point), np.asarray(information)
    _, inverse, failed = get_lapack().dposv(information.reshape(size, size).T, get_identity_matrix(size))
    covariance = inverse.ravel("F")
    variance, curvature = sum(covariance[:: size + 1].tolist()), sum(information[:: size + 1].tolist())
    is_regular = variance * n < MAX_UNIT_VARIANCE and variance * curvature < MAX_VARIANCE_INFLATION
    return covariance if is_regular and not failed else None


def find_exact_fits(solution: LikelihoodSolution) -> Array:
    """Return the groups whose fitted scale is no larger than the rounding error of the response."""
    dataset = solution.model.dataset
    magnitudes, mean_loglik = np.abs(dataset.columns["x"]), solution.loglik / dataset.n
    if not any_true(mean_loglik + np.log(magnitudes.max()) > _MAX_LOG_PRECISION):
        return np.zeros(len(mean_loglik), dtype=bool)
    magnitudes = np.log(np.where((magnitudes > 0) & (magnitudes < np.inf), magnitudes, np.nan))
    finite_count = dataset.reduce_by_group(np.add, np.isfinite(magnitudes))
    typical = dataset.reduce_by_group(np.add, np.nan_to_num(magnitudes)) / finite_count
    is_exact: Array = mean_loglik + typical > _MAX_LOG_PRECISION
    return is_exact


def _reject_exact_fits(solution: LikelihoodSolution) -> LikelihoodSolution:
    """Set the status NO_MAXIMUM where the covariates fit the response exactly."""
    if not any_true(is_exact := find_exact_fits(solution)):
        return solution
    status = set_status_where(solution.status, is_exact, Status.NO_MAXIMUM)
    return replace(
        solution, status=status, failure_message=_EXACT_FIT_MESSAGE if is_exact[0] else solution.failure_message
    )


def _explain_failure(solution: LikelihoodSolution, regression: Regression) -> str | None:
    """Return the cause of a failure where the general message, which is in terms of single coordinates, is unsuited."""
    status, family, name = solution.status[0], regression.family, regression.modeled_parameter
    if status not in (Status.NO_MAXIMUM, Status.NOT_CONVERGED):
        return None
    if regression.link in ("identity", "log", "inverse") and regression.link != family.ranges[name].link:
        return (
            f"No maximum was found with {name} inside {family.ranges[name]} in every row, "
            f'which link="{regression.link}" does not ensure. Use the default link.'
        )
    if status != Status.NO_MAXIMUM:
        return None
    if family.has_conditional_endpoint:
        return (
            f"The {family.name} likelihood has no interior maximum for these data: it increases as an endpoint of the "
            "support approaches an observation. Set the shape with fixed=, or use fewer terms."
        )
    blocks = regression.coordinate_layout.coordinate_blocks
    if diverging := [block.parameter for block in blocks if solution.boundary_signs[block.span, 0].any()]:
        return (
            f"The {family.name} likelihood has no maximum for these data: it increases as {format_list(diverging)} "
            "tends to a boundary of its range in some or all rows. Use fewer terms, or choose another family."
        )
    return None


def _is_least_squares(regression: Regression, dataset: Dataset) -> bool:
    """Return whether the least-squares start is the maximum likelihood estimate."""
    is_simple_sample = (
        dataset.group_count == 1 and dataset.weights is None and dataset.kinds is None and dataset.chunks is None
    )
    is_normal = regression.family.traits.is_normal_theory and not regression.link
    return is_simple_sample and is_normal and list(dataset.designs) == [regression.modeled_parameter]


def _initialize_from_subsample(
    specification: ModelSpecification, regression: Regression, dataset: Dataset
) -> tuple[RegressionLikelihood, Array]:
    """Return the likelihood and a starting point, which for large groups is the fit to a subsample."""
    min_rows = max(BLOCK_SIZE // 4, 100 * len(regression.coordinate_layout.names))
    if (
        dataset.row_count < 8 * min_rows
        or dataset.group_sizes.max() < 8 * min_rows
        or _is_least_squares(regression, dataset)
    ):
        return compute_starting_point(specification, regression, dataset)
    subsample = dataset.subsample_rows(max(min_rows, int(dataset.group_sizes.max()) // _SUBSAMPLING_FACTOR))
    model, start = _initialize_from_subsample(specification, regression, subsample)
    result = maximize_likelihood(model, start)
    solution = build_solution(specification, model, result)
    is_regular = (solution.status == Status.OK) & (result.iteration_counts <= 12)
    start = np.where(is_regular, result.point, start)
    if regression.is_multinomial and dataset.group_count == 1 and dataset.weights is None and is_regular[0]:
        start += predict_multinomial_step(solution, dataset)
    return model.with_dataset(dataset, model.reference_values), start
