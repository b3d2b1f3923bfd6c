"""A smooth barrier objective for a likelihood whose support depends on its parameters.

Such a likelihood is maximized with an endpoint at the extreme observation, or is unbounded. Adding approximately the
logarithm of the endpoint's distance from that observation gives an interior maximum, and so a profile path and a
likelihood root. The barrier is invariant to the data's location and scale, and the bootstrap calibrates its effect.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, singledispatch
from typing import Any

import numpy as np

from wilks.data.dataset import CENSORING_MASK, EXACT
from wilks.models.base import Model
from wilks.models.independent.likelihood import Likelihood
from wilks.models.parametrization import Parametrization, get_default_parametrization
from wilks.models.regression.likelihood import RegressionLikelihood
from wilks.models.solution import Solution, compute_newton_tolerance, has_rows
from wilks.models.support_endpoints import get_constraining_bounds
from wilks.models.target import Target
from wilks.numerics.arrays import Array, Numeric
from wilks.optimize.diagnosis import Status, diagnose_convergence, set_status_where
from wilks.optimize.newton import maximize_objective
from wilks.optimize.objective import ObjectiveEvaluation
from wilks.symbolic.calculus import substitute_symbols
from wilks.symbolic.functions import less, log1p, softplus, where
from wilks.symbolic.graph import Expr, Number, make_symbol

_EXTREME, _TIE_COUNT, _DATA_RANGE, _LOG_FRACTION = "@extreme", "@ties", "@range", "@log fraction"
_ACTIVE_DISTANCE = 1e-12
"""An endpoint within this fraction of the data range of the extreme observation is at it."""
_SPAN_TOLERANCE = 1e-9
"""The relative rounding error in the projection of a target's gradient."""
_MIN_DISTANT_DEFICIT = 0.05
"""From this loss of log-likelihood, the root's distribution differs between the barrier's maximum and the estimate."""


def needs_barrier(solution: Solution) -> bool:
    """Return whether the support depends on the parameters, and the barrier objective is defined for the model."""
    if (components := solution.list_components()) != [solution]:
        return any(map(needs_barrier, components))
    model = solution.model
    if solution.has_kinks or not model.has_parameter_dependent_support or not isinstance(model, Likelihood):
        return False
    if solution.df is not None:
        return False  # The estimate has a sandwich covariance, and its inference does not use the likelihood.
    return not (model.covariate_parameters and model.family.discrete)


@lru_cache(maxsize=64)
def _build_barrier_expressions(parametrization: Parametrization, side: int) -> tuple[Expr, Expr] | None:
    """Return the distance of the lower (0) or upper (1) endpoint and its penalty, or None if it is constant."""
    endpoint = parametrization.reparametrize(parametrization.family.support[side])
    if endpoint.free_names.isdisjoint(parametrization.step_symbols):
        return None
    distance = (endpoint - make_symbol(_EXTREME)) * (2 * side - 1)
    slack = distance + 0.5 * parametrization.family.discrete  # A discrete observation can equal the endpoint.
    penalty = -0.5 * make_symbol(_TIE_COUNT) * log1p((make_symbol(_DATA_RANGE) / slack) ** 2)
    return distance, where(less(0, slack), penalty, math.nan)


class BarrierObjective:
    """The log-likelihood plus a penalty for each parameter-dependent endpoint, times that side's entry of `weights`."""

    def __init__(self, model: Likelihood, weights: Sequence[Numeric] = (1.0, 1.0)) -> None:
        self.model, self.max_step = model, model.max_step
        parametrization, dataset = model.parametrization, model.dataset
        lower, upper = get_constraining_bounds(dataset, model.family)
        self.extremes = extremes = (
            dataset.reduce_by_group(np.minimum, upper),
            dataset.reduce_by_group(np.maximum, lower),
        )
        first, last = (
            endpoint.value + 0 * extreme if isinstance(endpoint, Number) and math.isfinite(endpoint.value) else extreme
            for endpoint, extreme in zip(parametrization.family.support, extremes, strict=True)
        )
        self.data_range = np.where(last > first, last - first, 1.0)
        self.endpoint_distances: list[Target] = []
        self.penalties: list[Target] = []
        for side, (extreme, column) in enumerate(zip(extremes, (upper, lower), strict=True)):
            if expressions := _build_barrier_expressions(parametrization, side):
                is_tied = column == np.repeat(extreme, dataset.group_sizes)
                tie_count = dataset.sum_by_group(is_tied)
                # A censored row's probability already tends to 0 as the endpoint approaches it.
                tie_count *= dataset.reduce_by_group(np.add, is_tied & (lower != upper)) == 0
                names = (*parametrization.reference_symbols, _EXTREME, _TIE_COUNT, _DATA_RANGE)
                values = np.vstack([model.reference_values, extreme, weights[side] * tie_count, self.data_range])
                self.endpoint_distances.append(Target(expressions[0], names, values, parametrization.step_symbols))
                self.penalties.append(Target(expressions[1], names, values, parametrization.step_symbols))

    def __call__(self, point: Array, groups: Array, /) -> ObjectiveEvaluation:
        packed = self.model(point, groups).packed
        return ObjectiveEvaluation(
            packed + sum(penalty(point, groups).packed for penalty in self.penalties), len(point)
        )

    def find_active_constraints(self) -> tuple[Array, Array]:
        """Return which endpoints are at the data at the reference values, (groups, endpoints), and their gradients."""
        groups = np.arange(len(self.data_range))
        point = np.zeros((len(self.max_step), len(groups)))
        distances = [distance.compute_value_and_gradient(point, groups) for distance in self.endpoint_distances]
        is_active = np.array([value <= _ACTIVE_DISTANCE * self.data_range for value, _ in distances]).T
        gradients = np.array([gradient for _, gradient in distances]).transpose(2, 0, 1)
        return is_active, np.where(is_active[..., None], gradients, 0.0)


class RegressionBarrierObjective(RegressionLikelihood):
    """With covariates each row has its own endpoints, several of which can be active.

    Each row's density is multiplied by u / (u + 1 / 2n), where u is the probability between the row and an endpoint.
    """

    def __init__(self, model: RegressionLikelihood) -> None:
        dataset = model.dataset
        dataset.require_in_memory("An interval for a regression with a parameter-dependent support")
        columns = dataset.columns | {_LOG_FRACTION: np.repeat(-np.log(2.0 * dataset.n), dataset.group_sizes)}
        super().__init__(model.regression, replace(dataset, columns=columns), model.reference_values)

    def get_loglik_term(self, kind: int) -> Expr:
        parametrization, term = self.parametrization, self.parametrization.get_loglik_term(kind)[0]
        for endpoint, tail in zip(parametrization.family.support, ("log_cdf", "log_survival"), strict=True):
            if kind & CENSORING_MASK == EXACT and endpoint.free_names & parametrization.links.keys():
                log_tail = substitute_symbols(
                    parametrization.family.get_formula(tail), parametrization.working_expressions
                )
                term -= softplus(make_symbol(_LOG_FRACTION) - log_tail)
        return term


def _build_barrier_at_estimates(solution: Solution[Any, Any]) -> BarrierObjective:
    """Return the barrier objective with every parameter free, and reference values at the estimates."""
    model, parametrization = solution.model, get_default_parametrization(solution.model.family)
    estimates = model.parametrization.compute_parameter_values(model.reference_values, solution.point)
    reference_values = parametrization.compute_reference_values(parametrization.to_working_values(estimates))
    return BarrierObjective(Likelihood(parametrization, model.dataset, np.array(reference_values)))


def _build_interior_start(solution: Solution) -> tuple[Likelihood, Array]:
    """Return a model, and a start in it with each active endpoint moved to about its expected distance."""
    barrier = _build_barrier_at_estimates(solution)
    is_active, gradients = barrier.find_active_constraints()
    n = solution.model.observation_counts
    required_distances = is_active * (barrier.data_range / n)[:, None]
    start = np.einsum("gce,ge->cg", np.linalg.pinv(np.nan_to_num(gradients)), np.nan_to_num(required_distances))
    return barrier.model, start / np.fmax((np.abs(start) / barrier.max_step).max(0) * n, 1.0)


def _build_barrier_objective(model: Likelihood) -> BarrierObjective | RegressionBarrierObjective:
    return RegressionBarrierObjective(model) if isinstance(model, RegressionLikelihood) else BarrierObjective(model)


@singledispatch
def maximize_barrier_objective(solution: Solution[Any, Any]) -> Solution:
    """Return the maximum of the barrier objective in each group."""
    model, start = solution.model, solution.point
    if not isinstance(model, RegressionLikelihood):
        model, start = _build_interior_start(solution)
    objective, groups = _build_barrier_objective(model), solution.group_indices
    result = maximize_objective(objective, start, groups, compute_newton_tolerance(model.dataset))
    status, boundary_signs, covariance = diagnose_convergence(objective, result, groups)
    status, maximum = set_status_where(status, ~solution.is_usable, Status.INVALID_DATA), result.evaluation
    fields = (result.point, maximum.value, maximum.information, covariance, status, boundary_signs)
    return Solution(solution.specification, model, *fields, objective_factory=_build_barrier_objective)


def find_distant_estimates(solution: Solution, barrier_solution: Solution) -> Array:
    """Return the groups whose estimate is an interior maximum, appreciably higher than at the barrier's maximum."""
    if isinstance(solution.model, RegressionLikelihood) or not has_rows(solution) or solution.objective_factory:
        return np.zeros(len(solution.status), dtype=bool)
    is_active = _build_barrier_at_estimates(solution).find_active_constraints()[0].any(1)
    loglik = barrier_solution.model(barrier_solution.point, barrier_solution.group_indices).value
    result: Array = ~is_active & ~solution.boundary_signs.any(0) & (loglik < solution.loglik - _MIN_DISTANT_DEFICIT)
    return result


@singledispatch
def find_active_gradients(solution: Solution[Any, Any]) -> tuple[Model, Array, Array]:
    """Return a model with every parameter free, its point at the estimates, and the active endpoints' gradients."""
    barrier = _build_barrier_at_estimates(solution)
    return barrier.model, np.zeros((len(barrier.max_step), len(solution.status))), barrier.find_active_constraints()[1]


def find_bounded_side(solution: Solution, expr: Expr) -> Array:
    """Return 1 in each group where the target `expr` cannot be below its estimate, -1 if not above, and otherwise 0.

    That holds if its gradient is a combination, with coefficients of one sign, of those of the active endpoints.
    """
    if isinstance(solution.model, RegressionLikelihood):
        return np.zeros(len(solution.status), dtype=np.intp)
    model, point, gradients = find_active_gradients(solution)
    gradients = np.nan_to_num(gradients)
    target_gradient = model.compile_target(expr).compute_value_and_gradient(point, solution.group_indices)[1].T
    weights = np.einsum("gce,gc->ge", np.linalg.pinv(gradients), target_gradient)
    residual = target_gradient - np.einsum("gec,ge->gc", gradients, weights)
    is_in_span = (np.abs(residual) <= _SPAN_TOLERANCE * np.abs(target_gradient)).all(1)
    weights = np.where(np.abs(weights) > _SPAN_TOLERANCE * np.abs(weights).max(1, keepdims=True), weights, 0.0)
    side: Array = is_in_span * ((weights >= 0).all(1) * 1 - (weights <= 0).all(1))
    return side
