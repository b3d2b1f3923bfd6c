"""The method of moments: match the lowest moments that identify the parameters to the sample's."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from wilks.data.dataset import Dataset
from wilks.errors import DataError
from wilks.estimation.identical_rows import validate_identical_rows
from wilks.estimation.moments.family_moments import (
    MOMENT_NAMES,
    FamilyMoments,
    Orders,
    find_finite_start,
    get_identifying_orders,
)
from wilks.estimation.moments.sample_moments import SampleMoments, compute_sample_moments
from wilks.families.family import LEVEL
from wilks.models.independent.initial_likelihood import initialize_likelihood
from wilks.models.independent.likelihood import Likelihood
from wilks.models.solution import ModelSpecification, Solution
from wilks.numerics.arrays import Array, Numeric, all_true, any_true
from wilks.numerics.linalg import dot, invert_with_log_determinant, matmul, matvec
from wilks.numerics.scalarize import compile_scalar_kernel, scalarize_small_batches
from wilks.optimize.diagnosis import Status, diagnose_convergence
from wilks.optimize.newton import maximize_objective, update_result
from wilks.optimize.objective import ObjectiveEvaluation
from wilks.symbolic.emit import compile_expressions

_TAIL_QUANTILE_LEVELS = np.array([0.5, 1e-7, 1e-9, 1 - 1e-7, 1 - 1e-9])
"""The median, and two levels a factor of 100 apart in each tail."""
_NEWTON_TOLERANCE = 1e-15
"""The squared standardized residual at which to stop; the last step then reaches rounding error."""
_QUADRATURE_LIMITS = 30, 8
"""The iterations and backtracks where each takes a quadrature. A search that needs more has no solution to reach."""
_MATCH_TOLERANCE, _RELATIVE_ROUNDING = 1e-6, 2e-15
"""A larger standardized residual, beyond the rounding error of the moment itself, shows that there is no solution."""


def _compute_residuals(moments: Array, observed: Array, scales: Array) -> tuple[Array, Array]:
    """Return the standardized differences between the family's and the `observed` moments, and their Jacobian."""
    return (moments[:, 0] - observed) / scales, moments[:, 1:] / scales[:, None]


@scalarize_small_batches
def _compute_gauss_newton_terms(moments: Array, observed: Array, scales: Array) -> tuple[Array, Array, Array]:
    """Return the value, gradient and Gauss-Newton information of minus half the sum of squared residuals."""
    residuals, jacobian = _compute_residuals(moments, observed, scales)
    jacobian_transpose = jacobian.swapaxes(0, 1)
    return -dot(residuals, residuals) / 2, -matvec(jacobian_transpose, residuals), matmul(jacobian_transpose, jacobian)


@scalarize_small_batches
def _compute_sandwich_covariance(
    moments: Array, observed: Array, scales: Array, meat: Array
) -> tuple[Array, Array, Array]:
    """Return each residual in excess of rounding error, the covariance of the coordinates, and its inverse."""
    residuals, jacobian = _compute_residuals(moments, observed, scales)
    jacobian_transpose = jacobian.swapaxes(0, 1)
    inverse = matmul(invert_with_log_determinant(matmul(jacobian_transpose, jacobian))[0], jacobian_transpose)
    covariance = matmul(matmul(inverse, meat), inverse.swapaxes(0, 1))
    excess_residuals = abs(residuals) - _RELATIVE_ROUNDING * abs(observed) / scales
    return excess_residuals, covariance, invert_with_log_determinant(covariance)[0]


class _MomentObjective:
    """Minus half the sum of squared moment residuals, with the Gauss-Newton information."""

    def __init__(self, moments: FamilyMoments, orders: Orders, sample_moments: SampleMoments) -> None:
        self.moments, self.orders, self.sample_moments = moments, orders, sample_moments
        self.max_step = moments.parametrization.max_step

    def __call__(self, point: Array, groups: Array, /) -> ObjectiveEvaluation:
        observed = self.sample_moments.values.take(groups, axis=1)
        scales = self.sample_moments.scales.take(groups, axis=1)
        return ObjectiveEvaluation.from_components(
            *_compute_gauss_newton_terms(self.moments(self.orders, point, groups), observed, scales)
        )

    @property
    def evaluate_scalar(self) -> Callable[[list[float]], Numeric] | None:
        if (moments := self.moments.evaluate_scalar(self.orders)) is None:
            return None
        size = len(self.orders)
        observed = self.sample_moments.values[:, 0].tolist()
        scales = self.sample_moments.scales[:, 0].tolist()
        scalar_kernel = compile_scalar_kernel(_compute_gauss_newton_terms, (size, 1 + size, 1), (size, 1), (size, 1))
        return lambda point: scalar_kernel(moments(point), observed, scales)


def estimate_by_moments(specification: ModelSpecification, dataset: Dataset) -> Solution:
    """Fit every group by the method of moments, with the sandwich covariance of the sample moments."""
    if dataset.kinds is not None:
        raise DataError('estimator="moments" does not support censored or truncated rows. Use estimator="mle".')
    validate_identical_rows(dataset, "moments")
    model, groups = initialize_likelihood(specification, dataset), np.arange(dataset.group_count)
    moments = FamilyMoments(model)
    orders = get_identifying_orders(moments)
    fixed_mean = None if 1 in orders else moments((1,), find_finite_start(moments, orders, groups), groups)[0, 0]
    observed_moments = compute_sample_moments(dataset, orders, fixed_mean)
    objective = _MomentObjective(moments, orders, observed_moments)
    limits = _QUADRATURE_LIMITS if orders[-1] > 2 else ()
    result = maximize_objective(objective, np.zeros((len(orders), len(groups))), groups, _NEWTON_TOLERANCE, *limits)
    if not all_true(result.converged):
        start = find_finite_start(moments, orders, groups)
        if len(retried := np.flatnonzero(~result.converged & start.any(0))):
            restarted = maximize_objective(objective, start[:, retried], retried, _NEWTON_TOLERANCE, *limits)
            update_result(result, retried, restarted)
    point, (status, boundary_signs, _) = result.point, diagnose_convergence(objective, result, groups)

    df = observed_moments.independent_unit_count - 1.0 if specification.use_sandwich else np.full(len(groups), np.inf)
    meat = observed_moments.covariance * (1 + 1 / df)
    residuals, covariance, information = _compute_sandwich_covariance(
        moments(orders, point, groups), observed_moments.values, observed_moments.scales, meat
    )
    if not all_true(matched := residuals < _MATCH_TOLERANCE) or any_true(status):
        status[~matched.all(0)] = Status.NO_MAXIMUM
        status[dataset.group_sizes == 0] = Status.INVALID_DATA
        covariance = covariance * ~boundary_signs.any(0)
    loglik = np.fmax(model(point, groups).value, -np.inf)

    note, failure_message = _build_messages(specification.family.name, orders)
    notes = [note]
    if len(groups) == 1 and not status[0] and _estimate_tail_index(model, point) * 2 * orders[-1] >= 1:
        notes.append(
            f"The fitted tail is so heavy that the sample's {MOMENT_NAMES[orders[-1]]} has no usable standard error: "
            'these estimates are biased and their standard errors too small. Use estimator="mle".'
        )
    if any_true(outside := loglik == -np.inf) and any_true(outside & (status == Status.OK)):
        notes.append("Some values lie outside the fitted support, which the method of moments does not prevent.")
    solution = Solution(specification, model, point, loglik, information, covariance, status, boundary_signs)
    solution.notes, solution.failure_message, solution.df = tuple(notes), failure_message, df
    return solution


@lru_cache(maxsize=64)
def _build_messages(family: str, orders: Orders) -> tuple[str, str]:
    """Return the note for a successful fit, and the message for a failed one."""
    matched = " and ".join(", ".join(MOMENT_NAMES[order] for order in orders).rsplit(", ", 1))
    return (
        f"The estimates match the sample's {matched}, and have sandwich standard errors.",
        f"No {family} distribution has this sample's {matched}, so the method of moments has no solution. "
        'Use estimator="mle", or choose another family.',
    )


def _estimate_tail_index(model: Likelihood, point: Array) -> float:
    """Return the reciprocal of the order at which the fitted moments become infinite, from the extreme quantiles."""
    parametrization = model.parametrization
    if parametrization.family.discrete:
        return 0.0
    quantile = parametrization.reparametrize(parametrization.family.get_formula("quantile"))
    kernel = compile_expressions((quantile,), (LEVEL,), parametrization.reference_symbols, parametrization.step_symbols)
    quantiles = kernel([_TAIL_QUANTILE_LEVELS], model.reference_values.flat, point.flat)[0]
    median, low, lower, high, higher = quantiles.flat
    return math.log(max((lower - median) / (low - median), (higher - median) / (high - median), 1.0), 100)
