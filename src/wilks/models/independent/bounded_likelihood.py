"""The likelihood of independent rows whose support depends on the parameters."""

from __future__ import annotations

from functools import cached_property, lru_cache
from itertools import product

import numpy as np

from wilks.data.dataset import Dataset
from wilks.families.density import generate_test_values
from wilks.families.family import Values
from wilks.models.independent.likelihood import Likelihood, LikelihoodSolution
from wilks.models.parametrization import Parametrization
from wilks.models.support_endpoints import (
    Endpoint,
    EndpointParametrization,
    compute_endpoint_bounds,
    find_parameter_dependent_endpoints,
)
from wilks.models.target import Target
from wilks.numerics.arrays import Array, Numeric
from wilks.optimize.objective import ObjectiveEvaluation, ScalarObjective
from wilks.symbolic.emit import evaluate_expression

_PROBE_DISTANCES = np.array([1e-3, 0.3, 30])
"""Distances beyond an endpoint, from well below to well above the scale of the test values."""


@lru_cache(maxsize=256)
def _density_enforces_support(parametrization: Parametrization) -> bool:
    """Return whether the density's formula is NaN or 0 beyond each parameter-dependent endpoint."""
    family = parametrization.family
    endpoints = find_parameter_dependent_endpoints(parametrization)
    for endpoint, values in product(endpoints, generate_test_values(family, 6)):
        x = evaluate_expression(endpoint.position, values) - endpoint.inward_sign * _PROBE_DISTANCES
        if (np.isfinite(x) & (family.evaluate_formula("log_density", values, x) > -np.inf)).any():
            return False
    return not family.discrete


class BoundedSupportLikelihood(Likelihood):
    """A likelihood that is NaN where a row is outside the support, whatever the density's formula gives there."""

    def with_dataset(self, dataset: Dataset, reference_values: Array) -> BoundedSupportLikelihood:
        clone = BoundedSupportLikelihood(self.parametrization, dataset, reference_values)
        if dataset is self.dataset:
            clone.endpoint_bounds = self.endpoint_bounds
        return clone

    def with_parametrization(self, parametrization: Parametrization, values: Values) -> BoundedSupportLikelihood:
        """Return the same rows in another parametrization of the family, with reference values at `values`."""
        reference_values = np.array(np.broadcast_arrays(*parametrization.compute_reference_values(values)))
        clone = BoundedSupportLikelihood(parametrization, self.dataset, reference_values)
        clone.endpoint_bounds = self.endpoint_bounds
        return clone

    def release_constraints(self) -> Likelihood:
        if not isinstance(self.parametrization, EndpointParametrization):
            return self
        return self.with_parametrization(self.parametrization.unconstrained, self.compute_parameter_values())

    def compute_parameter_values(self, point: Array | None = None) -> dict[str, Numeric]:
        """Return every parameter in every group, by default at the reference values."""
        point = np.zeros((len(self.max_step), 1)) if point is None else point
        return self.parametrization.compute_parameter_values(self.reference_values, point)

    @cached_property
    def endpoint_bounds(self) -> tuple[Array, Array]:
        return compute_endpoint_bounds(self.dataset, self.family)

    @cached_property
    def _endpoint_targets(self) -> list[tuple[Endpoint, Target]]:
        endpoints = find_parameter_dependent_endpoints(self.parametrization)
        return [(endpoint, self.compile_target(endpoint.position)) for endpoint in endpoints]

    def compute_endpoint_distance(self, endpoint: Endpoint, values: Values) -> Array:
        """Return the endpoint's distance from the data in each group: negative if a row is outside the support."""
        position = evaluate_expression(endpoint.position, values)
        distance: Array = endpoint.inward_sign * (self.endpoint_bounds[0][endpoint.side] - position)
        return distance

    def compute_min_endpoint_distance(self, point: Array, groups: Array) -> Numeric:
        """Return the least distance of a parameter-dependent endpoint from the data, at each column of `point`."""
        min_distance, bounds = np.inf, self.endpoint_bounds[0]
        for endpoint, position in self._endpoint_targets:
            distance = endpoint.inward_sign * (bounds[endpoint.side, groups] - position.compute_value(point, groups))
            min_distance = np.minimum(min_distance, distance)
        return min_distance

    def __call__(self, point: Array, groups: Array, /) -> ObjectiveEvaluation:
        evaluation = super().__call__(point, groups)
        self._mask_infeasible_points(evaluation.packed, point, groups)
        return evaluation

    def compute_loglik(self, point: Array, groups: Array) -> Array:
        loglik = super().compute_loglik(point, groups)
        self._mask_infeasible_points(loglik, point, groups)
        return loglik

    def _mask_infeasible_points(self, outputs: Array, point: Array, groups: Array) -> None:
        """Set `outputs` to NaN at each column of `point` that leaves a row outside the support."""
        if not _density_enforces_support(self.parametrization):
            is_outside = self.compute_min_endpoint_distance(point, groups) < 0
            outputs[..., np.broadcast_to(is_outside, len(groups))] = np.nan

    @property
    def evaluate_scalar(self) -> ScalarObjective | None:
        return super().evaluate_scalar if _density_enforces_support(self.parametrization) else None

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in super().__getstate__().items() if name != "_endpoint_targets"}


def build_likelihood(parametrization: Parametrization, dataset: Dataset, reference_values: Array) -> Likelihood:
    """Return the likelihood of `dataset`, which enforces the support if that depends on a free parameter."""
    model_class = BoundedSupportLikelihood if parametrization.public_family.support_parameters else Likelihood
    return model_class(parametrization, dataset, reference_values)


def get_bounded_likelihood(solution: LikelihoodSolution) -> BoundedSupportLikelihood:
    """Return the model of a fit whose support depends on its parameters."""
    assert isinstance(solution.model, BoundedSupportLikelihood)
    return solution.model
