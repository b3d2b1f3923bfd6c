"""Parameter-dependent endpoints of the support, and parametrizations that constrain them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from wilks.data.dataset import Dataset
from wilks.families.family import Family, Values
from wilks.models.parametrization import Parametrization
from wilks.numerics.arrays import Array, Numeric
from wilks.symbolic.calculus import differentiate, substitute_symbols
from wilks.symbolic.emit import evaluate_expression
from wilks.symbolic.functions import expm1
from wilks.symbolic.graph import ZERO, Expr, make_symbol

_PROBE_DISTANCES = np.array([1e-6, 1e-10])
"""Relative distances from an endpoint, at which the density's exponent is measured."""
_MAX_EXPONENT_CHANGE = 0.05
"""An exponent that increases by more between the two distances is taken as infinite."""
_MAX_ITERATIONS, _RELATIVE_TOLERANCE = 60, 1e-9
"""For Newton's method on the endpoint equations, which are usually linear; the error is the square of the last step."""
_MAX_LOG_DISTANCE_STEP = 1.5
"""Half the usual limit, since the likelihood may be unbounded as the distance tends to 0."""
_DISTANCE_REFERENCE, _DISTANCE_STEP = "@origin @distance", "@step @distance"


class Endpoint(NamedTuple):
    """An endpoint of the support, whose `position` is an expression in the parameters."""

    side: int
    """0 for the lower endpoint, 1 for the upper."""
    position: Expr
    endpoint_parameter: str
    """The parameter that is solved for to put the endpoint at a given value."""

    @property
    def inward_sign(self) -> float:
        return 1.0 - 2 * self.side


@lru_cache(maxsize=256)
def find_parameter_dependent_endpoints(parametrization: Parametrization) -> tuple[Endpoint, ...]:
    """Return the endpoints that the parametrization's steps move."""
    constrained = parametrization.constrained_endpoints if isinstance(parametrization, EndpointParametrization) else ()
    constrained_sides = {endpoint.side for endpoint in constrained}
    return tuple(
        build_endpoint(parametrization, side)
        for side, position in enumerate(parametrization.family.support)
        if position.free_names & parametrization.links.keys() and side not in constrained_sides
    )


def build_endpoint(parametrization: Parametrization, side: int, excluded: Collection[str] = ()) -> Endpoint:
    """Return the endpoint on `side`.

    Its parameter is preferably not in `excluded`, linear, absent from the other endpoint, and unbounded.
    """
    position, other = parametrization.family.support[side], parametrization.family.support[1 - side]

    def rank_parameter(name: str) -> tuple[bool, ...]:
        is_nonlinear = name in differentiate(position, name).free_names
        return name in excluded, is_nonlinear, name in other.free_names, parametrization.links[name].link != "identity"

    return Endpoint(
        side, position, min((name for name in parametrization.links if name in position.free_names), key=rank_parameter)
    )


def find_dependent_parameters(
    parametrization: Parametrization, working: frozenset[str], names: tuple[str, ...]
) -> frozenset[str]:
    """Return the `working` parameters and the reported `names` that depend on them: in a regression, all."""
    if not set(names) <= parametrization.public_family.ranges.keys():
        return working | frozenset(names)
    base_expressions = (
        parametrization.public_family.from_base if parametrization.family is not parametrization.public_family else {}
    )
    return working | {
        name for name in names if name in base_expressions and base_expressions[name].free_names & working
    }


def solve_endpoint_parameters(
    family: Family, values: Values, endpoints: Sequence[Endpoint], positions: Sequence[Numeric]
) -> dict[str, Numeric]:
    """Return `values` with each endpoint's parameter solved to put it at its position, or NaN if that fails."""
    result, names = dict(values), [endpoint.endpoint_parameter for endpoint in endpoints]
    equations = [(endpoint.position, position) for endpoint, position in zip(endpoints, positions, strict=True)]
    direct = {name: rhs for name, (lhs, rhs) in zip(names, equations, strict=True) if lhs is make_symbol(name)}
    if len(direct) == len(names) and all(np.all(family.ranges[name].contains(direct[name])) for name in names):
        return result | direct
    jacobian = [[differentiate(lhs, name) for name in names] for lhs, _ in equations]
    for _ in range(_MAX_ITERATIONS):
        residuals = [rhs - evaluate_expression(lhs, result) for lhs, rhs in equations]
        steps = _solve_small_system([[evaluate_expression(e, result) for e in row] for row in jacobian], residuals)
        is_moving = np.zeros(np.shape(residuals[0]), dtype=bool)
        for name, step in zip(names, steps, strict=True):
            bounds, current = family.ranges[name], result[name]
            proposed = direct.get(name, current + step)
            result[name] = np.where(bounds.contains(proposed), proposed, bounds.apply_step(current, 3 * np.sign(step)))
            is_moving |= np.abs(result[name] - current) > _RELATIVE_TOLERANCE * np.abs(current)
        if not is_moving.any():
            break
    return {name: np.where(is_moving, np.nan, value) for name, value in result.items()}


def _solve_small_system(matrix: list[list[Any]], rhs: list[Any]) -> list[Any]:
    """Solve one or two linear equations in arrays or expressions, by Cramer's rule."""
    if len(rhs) == 1:
        return [rhs[0] / matrix[0][0]]
    (a, b), (c, d) = matrix
    return [(d * rhs[0] - b * rhs[1]) / (a * d - b * c), (a * rhs[1] - c * rhs[0]) / (a * d - b * c)]


def estimate_endpoint_exponent(family: Family, endpoint: Endpoint, values: Values, distance: Numeric) -> Array:
    """Return the α for which the density is of order d ** (α - 1) at a distance d far below `distance`.

    It is 1 at a jump, and inf if the density vanishes faster than any power or the endpoint is infinite.
    """
    position = evaluate_expression(endpoint.position, values)
    if not np.isfinite(position).any():
        return np.abs(position + 0 * distance)
    relative_distances = _PROBE_DISTANCES.reshape(2, 1, *[1] * max(np.ndim(position), np.ndim(distance)))
    offsets = endpoint.inward_sign * np.maximum(relative_distances * distance, 4096 * np.spacing(np.abs(position)))
    x = position + np.concatenate([offsets, 16 * offsets], axis=1)
    log_densities, distances = family.evaluate_formula("log_density", values, x) + 0 * x, x - position
    far_exponent, near_exponent = (log_densities[:, 1] - log_densities[:, 0]) / np.log(
        distances[:, 1] / distances[:, 0]
    )
    return np.where(near_exponent - far_exponent < _MAX_EXPONENT_CHANGE, 1 + near_exponent, np.inf)


class EndpointParametrization(Parametrization):
    """A parametrization that keeps `constrained_endpoints` fixed, by solving for their parameters.

    With `has_endpoint_distance`, the last reference value is the one endpoint's distance from the data, and the last
    step changes its logarithm.
    """

    def __init__(
        self,
        unconstrained: Parametrization,
        constrained_endpoints: tuple[Endpoint, ...],
        has_endpoint_distance: bool = False,
    ) -> None:
        super().__init__(
            unconstrained.public_family,
            unconstrained.fixed_parameters | {endpoint.endpoint_parameter for endpoint in constrained_endpoints},
            unconstrained.family,
        )
        self.unconstrained, self.constrained_endpoints = unconstrained, constrained_endpoints
        self.has_endpoint_distance = has_endpoint_distance
        at_reference = {
            name: substitute_symbols(value, dict.fromkeys(self.step_symbols, 0.0))
            for name, value in self.working_expressions.items()
        }
        working = self.working_expressions
        for count, endpoint in enumerate(constrained_endpoints, 1):
            position = endpoint.position
            residual = substitute_symbols(position, at_reference) - substitute_symbols(position, working)
            if has_endpoint_distance:
                residual -= endpoint.inward_sign * make_symbol(_DISTANCE_REFERENCE) * expm1(make_symbol(_DISTANCE_STEP))
            # The second endpoint's parameter may also move the first, whose position must be preserved.
            names = [each.endpoint_parameter for each in constrained_endpoints[:count]]
            jacobian = [
                [substitute_symbols(differentiate(each.position, name), working) for name in names]
                for each in constrained_endpoints[:count]
            ]
            for name, step in zip(names, _solve_small_system(jacobian, [ZERO, residual][-count:]), strict=True):
                working[name] += step
        self._derive_parameter_expressions()
        if has_endpoint_distance:
            self.reference_symbols += (_DISTANCE_REFERENCE,)
            self.step_symbols += (_DISTANCE_STEP,)
            self.max_step = np.vstack([self.max_step, [_MAX_LOG_DISTANCE_STEP]])

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return EndpointParametrization, (self.unconstrained, self.constrained_endpoints, self.has_endpoint_distance)


get_endpoint_parametrization = lru_cache(maxsize=256)(EndpointParametrization)


def get_constraining_bounds(dataset: Dataset, family: Family | None) -> tuple[Array, Array]:
    """Return each row's censoring bounds, or infinite ones if it may be at an atom outside the support of `family`."""
    lower, upper = dataset.censoring_bounds
    if family is None or family.atom is None:
        return lower, upper
    is_at_atom = ((lower < family.atom[0]) | (lower == upper)) & (lower <= family.atom[0]) & (family.atom[0] <= upper)
    return np.where(is_at_atom, -np.inf, lower), np.where(is_at_atom, np.inf, upper)


def compute_endpoint_bounds(dataset: Dataset, family: Family | None = None) -> tuple[Array, Array]:
    """Return the values that the lower and upper endpoints cannot pass, (2, groups), and whether each is exact."""
    if dataset.kinds is None and (family is None or family.atom is None):
        return dataset.extrema, np.ones(dataset.extrema.shape, dtype=bool)
    lower, upper = get_constraining_bounds(dataset, family)
    outward = [-upper, lower]
    exact_extremes, censored_extremes = (
        np.array([dataset.reduce_by_group(np.maximum, np.where(rows, endpoints, -np.inf)) for endpoints in outward])
        for rows in (lower == upper, lower != upper)
    )
    return np.maximum(exact_extremes, censored_extremes) * [[-1], [1]], exact_extremes > censored_extremes
