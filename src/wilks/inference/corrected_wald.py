"""Wald limits corrected for the bias and the shape that a wide factor gives to an estimate's distribution."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from wilks.errors import DataError, WilksError
from wilks.inference.normal_statistic import NormalStatisticMethod
from wilks.inference.profile import build_maximum
from wilks.inference.request import InferenceOptions
from wilks.inference.rstar import ModifiedLikelihoodRoot
from wilks.inference.targets import Quantity, compute_estimate_and_error
from wilks.inference.wald import WALD_ON_LINK
from wilks.models.solution import Pivot, Solution
from wilks.models.solution_cache import cache_by_solution
from wilks.numerics.arrays import Array, Numeric
from wilks.numerics.roots import find_root
from wilks.optimize.profile_path import ProfilePath

_NODES, _NODE_TOLERANCE, _MAX_REFINEMENTS = np.array([-2.0, 2.0]), 1.0, 4
"""The values of r* to interpolate, how near to them the points must be, and the most pairs of points to try."""
_ROOT_TOLERANCE = 1e-10
"""For the normal quantile that a pivot maps to a given error."""


@cache_by_solution
def _get_parameter_pivots(solution: Solution) -> dict[str | None, Pivot | None]:
    """Return the cache from which a table's tests take the pivots of its intervals."""
    return {}


def find_pivots(solution: Solution, quantities: Sequence[Quantity]) -> list[Pivot | None]:
    """Return the pivot of each quantity that is a parameter or a linear form, if the solution can approximate it."""
    if not solution.incidental_count:
        return [None] * len(quantities)
    cache, gradients = _get_parameter_pivots(solution), {}
    names = [each.parameter_name if each.parameter_name in solution.model.names else None for each in quantities]
    for index, (quantity, name) in enumerate(zip(quantities, names, strict=True)):
        if name not in cache and compute_estimate_and_error(solution, quantity)[1][0] > 0:
            target = quantity.compile_target(solution.model)
            if name or (target.is_affine and np.isinf(quantity.bounds[:2]).all()):
                gradients[index] = target.compute_value_and_gradient(solution.point, solution.group_indices)[1][:, 0]
    pivots, built = solution.build_pivots(np.array([*gradients.values()])) if gradients else [], {}
    for index, pivot in zip(gradients, pivots, strict=True):
        built[index] = pivot if not pivot or pivot.is_accurate else _refine_pivot(solution, quantities[index], pivot)
    cache |= {names[index]: pivot for index, pivot in built.items() if names[index]}
    return [built.get(index, cache.get(name)) for index, name in enumerate(names)]


def _refine_pivot(solution: Solution, quantity: Quantity, start: Pivot) -> Pivot | None:
    """Return the linear pivot that reproduces r* at two points near the 95% limits, or None if it is not found."""
    concentrated = solution.concentrate_on_target(quantity)
    target, zeros = quantity.compile_target(concentrated.model), np.zeros(2, dtype=np.intp)
    form = target.compute_value_and_gradient(concentrated.point, zeros[:1])[1][:, 0]
    path = ProfilePath(build_maximum(concentrated), [form], zeros, zeros)
    statistic, errors = ModifiedLikelihoodRoot(concentrated, path), start.compute_errors(_NODES)
    for _ in range(_MAX_REFINEMENTS):
        point = path.argmax - path.initial_tangent * path.standard_error * errors
        roots = statistic(path.evaluate_point(point, np.arange(2), path.initial_tangent))
        if not 0 < (slope := (errors[1] - errors[0]) / (roots[1] - roots[0])) < np.inf:
            break
        line = np.polynomial.Polynomial([errors[0] - slope * roots[0], slope])
        if np.abs(roots - _NODES).max() < _NODE_TOLERANCE:
            return Pivot(line)
        errors = line(_NODES)
    return None


def _invert_pivot(pivot: Pivot, error: Array) -> Array:
    """Return the normal quantile at which the pivot is `error`."""
    if not np.isfinite(error).all():
        return error
    return find_root(
        lambda z, _: pivot.compute_errors(z) - error, -np.inf, np.inf, error, absolute_tolerance=_ROOT_TOLERANCE
    )


class _CorrectedWaldMethod(NormalStatisticMethod):
    """Refers the Wald statistic on the link scale to its `Pivot`. A quantity without one gets NaN."""

    name = "corrected_wald"

    def find_obstacle(self, solution: Solution, quantity: Quantity) -> WilksError | None:
        if obstacle := super().find_obstacle(solution, quantity):
            return obstacle
        if solution.has_separate_groups or find_pivots(solution, [quantity])[0]:
            return None
        return DataError(
            f'method="{self.name}" needs a coefficient or parameter that many rows determine, in a large regression '
            'with a wide factor. Use method="auto".'
        )

    def find_limits(self, solution: Solution, quantities: Sequence[Quantity], critical_values: Array) -> Array:
        limits = np.full((len(quantities), 2, 1), np.nan)
        critical_values = np.broadcast_to(critical_values, limits.shape)
        for index, pivot in enumerate(find_pivots(solution, quantities)):
            if pivot is not None:
                estimate = WALD_ON_LINK.studentize_estimate(solution, quantities[index], InferenceOptions())
                errors = pivot.compute_errors(critical_values[index, :, 0])
                limits[index] = estimate.transform.inverse(estimate.center - errors[:, None] * estimate.error)
        return limits

    def compute_statistics(self, solution: Solution, quantities: Sequence[Quantity], value: Numeric) -> Array:
        statistics = np.full((len(quantities), 1), np.nan)
        for index, pivot in enumerate(find_pivots(solution, quantities)):
            if pivot is not None:
                error = WALD_ON_LINK.compute_test(solution, quantities[index], value, InferenceOptions())[0]
                statistics[index] = _invert_pivot(pivot, error)
        return statistics


CORRECTED_WALD = _CorrectedWaldMethod()
