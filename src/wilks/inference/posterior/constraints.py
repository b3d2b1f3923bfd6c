"""Inequality constraints that bound the support of a posterior."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from wilks.errors import DataError
from wilks.inference.posterior.parameter_roles import detect_parameter_roles, is_angle
from wilks.inference.posterior.priors import Prior
from wilks.models.base import Model
from wilks.models.capabilities import SupportsRows
from wilks.models.support_endpoints import compute_endpoint_bounds, find_parameter_dependent_endpoints
from wilks.models.target import Target
from wilks.numerics.arrays import Array
from wilks.symbolic.graph import make_symbol


class Constraint(NamedTuple):
    """The posterior is 0 unless `sign` * (`target` - `limit`) > 0. `limit` has one value for each group."""

    target: Target
    limit: Array
    sign: float

    def compute_slack(self, point: Array, groups: Array) -> Array:
        """Return the distance from the limit, which is positive where the constraint holds."""
        return self.sign * (self.target.compute_value(point, groups) - self.limit[groups])

    @property
    def coordinate_indices(self) -> Array:
        """The coordinates on which the constraint depends."""
        target = self.target
        forms = np.eye(len(target.forms)) if target.matrix is None else target.matrix
        return np.flatnonzero(forms[[name in target.expr.free_names for name in target.forms]].any(0))


def generate_constraints(model: Model, prior: Prior) -> Iterator[Constraint]:
    """Yield the constraints from bounded priors, parameter-dependent support endpoints and angular parameters."""
    for name, marginal in prior.marginals.items():
        bounds, (lower, upper) = model.ranges[name], marginal.support
        if lower >= bounds.upper or upper <= bounds.lower:
            raise DataError(f"The prior {marginal.label} gives no weight to the range of {name}, {bounds}.")
        for limit, sign, is_active in ((lower, 1, lower > bounds.lower), (upper, -1, upper < bounds.upper)):
            if is_active:
                yield Constraint(model.compile_target(make_symbol(name)), np.full(model.group_count, limit), sign)
    if not isinstance(model, SupportsRows):
        return
    space, family = model.parametrization, model.parametrization.family
    for endpoint in () if model.covariate_parameters else find_parameter_dependent_endpoints(space):
        limit = compute_endpoint_bounds(model.dataset, model.family)[0][endpoint.side]
        yield Constraint(model.compile_target(endpoint.position), limit, -endpoint.inward_sign)
    location = detect_parameter_roles(family).location
    if location and location in space.names and is_angle(family, location):
        center = model.reference_values[list(family.ranges).index(location)]
        for sign in (1, -1):
            yield Constraint(model.compile_target(make_symbol(location)), center - sign * np.pi, sign)
