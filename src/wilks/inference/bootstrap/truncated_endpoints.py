"""Inference for a parameter-dependent endpoint that is estimated inside the truncation interval but may lie outside.

While the endpoint is inside, the outermost truncation limit is inactive and can be removed. The limits are then widened
if the data do not exclude an endpoint beyond it: to those of the profile likelihood there, unless that is constant.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from wilks.data.dataset import LEFT_TRUNCATED, RIGHT_TRUNCATED, TRUNCATION_LOWER, TRUNCATION_UPPER, Dataset
from wilks.inference.profile import PROFILE
from wilks.inference.request import InferenceOptions
from wilks.inference.targets import Quantity, compute_estimate_and_error
from wilks.inference.wald import LIMIT_SIGNS
from wilks.models.independent.bounded_likelihood import BoundedSupportLikelihood
from wilks.models.independent.support.endpoint_profile import get_truncation_limit
from wilks.models.parametrization import get_default_parametrization
from wilks.models.solution import Solution, has_rows
from wilks.models.support_endpoints import Endpoint, find_parameter_dependent_endpoints, solve_endpoint_parameters
from wilks.numerics.arrays import Array, Numeric, lazy_property
from wilks.numerics.linalg import dot
from wilks.symbolic.emit import evaluate_expression

_RELATIVE_DISTANCES = (1e-3, 1.0, 1e3, 1e12)
"""Trial distances beyond the truncation limit, relative to the data range or to the largest feasible distance."""
_ROUNDING_TOLERANCE = 1e-12
"""A smaller relative change in a target is rounding error."""
_ZERO_TOLERANCE = 1e-9
"""A log-model difference per row, or a target relative to its estimate, is 0 below this."""


@dataclass
class TruncatedEndpoint:
    """An endpoint, and the outermost truncation limit on its side in each group."""

    model: BoundedSupportLikelihood
    """Has every parameter free, and reference values at the estimates."""
    endpoint: Endpoint
    truncation_limit: Array
    is_inside: Array
    """Whether each group's estimated endpoint is inside a finite `truncation_limit`."""
    solution: Solution
    """The fit with its truncation, whose likelihood is regular in an endpoint beyond the limit unless `is_flat`."""

    @property
    def endpoint_quantity(self) -> Quantity:
        return Quantity("the endpoint of the support", self.endpoint.position)

    @lazy_property
    def _shifted_models(self) -> list[BoundedSupportLikelihood]:
        """Models whose reference values put the endpoint at each trial distance beyond the truncation limit."""
        model, endpoint, sign = self.model, self.endpoint, self.endpoint.inward_sign
        family, values = model.parametrization.family, model.compute_parameter_values()
        data_range, bounds = np.ptp(model.endpoint_bounds[0], axis=0), family.ranges[endpoint.endpoint_parameter]
        extreme_values = {**values, endpoint.endpoint_parameter: np.array([[bounds.lower], [bounds.upper]])}
        extreme_positions = evaluate_expression(endpoint.position, extreme_values)
        max_distance = np.fmax.reduce(sign * (self.truncation_limit - extreme_positions))
        models = []
        for ratio in _RELATIVE_DISTANCES:
            distance = np.where(max_distance < np.inf, max_distance * ratio / (1 + ratio), data_range * ratio)
            shifted = solve_endpoint_parameters(family, values, [endpoint], [self.truncation_limit - sign * distance])
            models.append(model.with_parametrization(model.parametrization, shifted))
        return models

    @lazy_property
    def _reference_arguments(self) -> tuple[Array, Array]:
        group_count = len(self.truncation_limit)
        return np.zeros((len(self.model.max_step), group_count)), np.arange(group_count)

    @lazy_property
    def is_flat(self) -> Array:
        """Whether the likelihood is constant in an endpoint beyond the limit, as for a uniform or a Pareto."""
        near, far = (model(*self._reference_arguments).value for model in self._shifted_models[:2])
        is_flat: Array = np.abs(near - far) < _ZERO_TOLERANCE * self.model.dataset.n
        return is_flat

    def _compute_attainable_range(self, quantity: Quantity) -> Array:
        """Return the extremes of `quantity` as the endpoint recedes, (2, groups); NaN on a side it does not move to."""
        estimate, *values = (
            quantity.compile_target(model).compute_value(*self._reference_arguments)
            for model in (self.model, *self._shifted_models)
        )
        changes = np.array(values) - estimate
        moves = np.array([(sign * changes > _ROUNDING_TOLERANCE * np.abs(estimate)).any(0) for sign in (-1, 1)])
        tends_to_zero = (np.abs(values[-1]) < _ZERO_TOLERANCE * np.abs(estimate)) & ~moves.all(0) & self.is_flat
        moves = np.where(self.is_flat, moves, ~(LIMIT_SIGNS * self._compute_outward_covariance(quantity) < 0))
        return np.where(moves, np.where(tends_to_zero, 0.0, np.array(quantity.bounds)[:, None]), np.nan)

    def _compute_outward_covariance(self, quantity: Quantity) -> Array:
        """Return the covariance of `quantity` with the endpoint's distance from the data."""
        solution = self.solution
        gradient, endpoint_gradient = (
            each.compile_target(solution.model).compute_value_and_gradient(solution.point, solution.group_indices)[1]
            for each in (quantity, self.endpoint_quantity)
        )
        return -self.endpoint.inward_sign * dot(gradient, solution.apply_covariance(endpoint_gradient))

    def _select_profiled_groups(self, mask: Array) -> Array:
        """Return the groups in `mask` whose profile likelihood can follow the endpoint beyond the limit."""
        return np.flatnonzero(mask & ~self.is_flat & (not self.solution.model.constrained_parameter_count))

    def widen_limits(
        self, limits: Array, quantities: Sequence[Quantity], outer_limit: Array, request: InferenceOptions
    ) -> Array:
        """Widen `limits` where the endpoint's `outer_limit` passes the truncation limit."""
        may_be_outside = self.is_inside & ~(self.endpoint.inward_sign * (outer_limit - self.truncation_limit) > 0)
        if not may_be_outside.any():
            return limits
        attainable = np.array([self._compute_attainable_range(quantity) for quantity in quantities])
        if len(groups := self._select_profiled_groups(may_be_outside)):
            profiled = PROFILE.compute_limits(self.solution.select_groups(groups), quantities, request)
            extremes = attainable[..., groups]
            attainable[..., groups] = np.where(np.isnan(extremes) | np.isnan(profiled), extremes, profiled)
        wider = np.stack([np.fmin(limits[:, 0], attainable[:, 0]), np.fmax(limits[:, 1], attainable[:, 1])], axis=1)
        return np.where(may_be_outside & ~np.isnan(limits), wider, limits)

    def raise_pvalues(
        self, pvalues: Array, quantity: Quantity, value: Numeric, limit_pvalues: Array, request: InferenceOptions
    ) -> Array:
        """Return the p-values that `widen_limits` inverts, given those of an endpoint at the truncation limit."""
        is_above = value > compute_estimate_and_error(self.solution, quantity)[0]
        can_decrease, can_increase = ~np.isnan(self._compute_attainable_range(quantity))
        is_raised = np.where(is_above, can_increase, can_decrease) & self.is_inside & (limit_pvalues > pvalues)
        is_raised &= request.side != np.where(is_above, "lower", "upper")
        raised = limit_pvalues.copy()
        if len(groups := self._select_profiled_groups(is_raised)):
            values = np.broadcast_to(value, len(raised))[groups]
            profiled = PROFILE.compute_test(self.solution.select_groups(groups), quantity, values, request)[1]
            raised[groups] = np.fmin(raised[groups], profiled)
        return np.where(is_raised, np.maximum(pvalues, raised), pvalues)


def remove_inactive_truncation(solution: Solution) -> tuple[Solution, list[TruncatedEndpoint]]:
    """Return `solution` without the truncation limits that lie outside the estimated support, and those limits."""
    if not has_rows(solution):
        return solution, []
    model, family, dataset = solution.model, solution.specification.family, solution.model.dataset
    if not dataset.is_truncated or dataset.designs or not family.support_parameters or solution.has_kinks:
        return solution, []
    parametrization = get_default_parametrization(family)
    estimates = model.parametrization.compute_parameter_values(model.reference_values, solution.point)
    values = parametrization.to_working_values(estimates)
    reference_values = np.array(parametrization.compute_reference_values(values))
    free_model, truncated_endpoints = BoundedSupportLikelihood(parametrization, dataset, reference_values), []
    for endpoint in find_parameter_dependent_endpoints(parametrization):
        if (limit := get_truncation_limit(dataset, endpoint)) is None:
            continue
        distance = endpoint.inward_sign * (evaluate_expression(endpoint.position, values) - limit)
        if (is_inside := np.isfinite(limit) & (distance > 0) & solution.is_usable).any():
            truncated_endpoints.append(TruncatedEndpoint(free_model, endpoint, limit, is_inside, solution))
            dataset = _remove_truncation_limit(dataset, endpoint, np.where(is_inside, limit, np.nan))
    if truncated_endpoints:
        solution = replace(solution, model=model.with_dataset(dataset, model.reference_values))
    return solution, truncated_endpoints


def _remove_truncation_limit(dataset: Dataset, endpoint: Endpoint, limit: Array) -> Dataset:
    """Return `dataset` without truncation on the side of `endpoint` in the rows at their group's `limit`."""
    name, flag = ((TRUNCATION_LOWER, LEFT_TRUNCATED), (TRUNCATION_UPPER, RIGHT_TRUNCATED))[endpoint.side]
    dataset.require_in_memory("An interval for a truncated fit with a parameter-dependent support")
    assert dataset.kinds is not None
    is_untruncated = dataset.columns[name] == np.repeat(limit, dataset.group_sizes)
    kinds = np.where(is_untruncated, dataset.kinds - (dataset.kinds & flag), dataset.kinds)
    columns = dataset.columns | {name: np.where(is_untruncated, -endpoint.inward_sign * np.inf, dataset.columns[name])}
    if not (kinds & flag).any():
        del columns[name]
    return replace(dataset, columns=columns, kinds=kinds if kinds.any() else None)
