"""What a profile path constrains for a quantity, and the quantity's limits from the points that a search finds."""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wilks.families.ranges import UNIT
from wilks.inference.path_tracer import PathSearchResult
from wilks.inference.targets import Quantity
from wilks.models.solution import Solution, restore_infinities
from wilks.models.target import Target
from wilks.numerics.arrays import Array, all_true, any_true
from wilks.numerics.linalg import dot, matvec
from wilks.numerics.roots import find_root
from wilks.numerics.tolerances import INFINITE_COORDINATE
from wilks.optimize.objective import ObjectiveEvaluation
from wilks.optimize.profile_path import ProfilePath
from wilks.symbolic.functions import log
from wilks.symbolic.graph import Symbol

_ASYMPTOTE_TOLERANCE = 1e-4
"""An open profile that has covered all but this fraction of the distance to 0 or to a bound tends to it."""
_FORM_TOLERANCE, _MAX_FORM_ERROR = 1e-13, 1e-8
"""The last Newton step in a linear form, and the relative one beyond which the target does not attain a value."""
_MAX_EXTREMUM_DISTANCE = 2e-3
"""In standard errors. A path ends this near to an extremum of its target, whose gradient vanishes there."""


IS_RETRYING: ContextVar[bool] = ContextVar("retrying", default=False)
"""Whether the paths being traced only replace others that have ended."""


class PathEnds(NamedTuple):
    """Where a quantity's open paths ended, (sides, groups): two sides for limits, and one for a test."""

    values: Array
    """The quantity at the last knot, or NaN if the path is not open."""
    statistics: Array
    is_abandoned: Array


class ProfiledTarget(NamedTuple):
    """A monotone function of one linear form is profiled through that form, which is cheaper and more reliable."""

    quantity: Quantity
    target: Target
    path_target: Target | Array
    """The target, its linear form, or the logarithm of a probability, which neither underflows nor rounds to 1."""
    is_decreasing: Array | None
    """The groups in which the target decreases with its linear form, or None if it is known not to."""

    @staticmethod
    def from_quantity(solution: Solution, quantity: Quantity) -> ProfiledTarget:
        """Compile `quantity` for the model of `solution`."""
        target = quantity.compile_target(solution.model)
        is_monotone = isinstance(quantity.expr, Symbol) or quantity.is_integer or target.is_affine
        if not is_monotone or (form := target.direction) is None:
            return ProfiledTarget._from_nonlinear_target(quantity, target)
        if target.is_increasing:
            return ProfiledTarget(quantity, target, form, None)
        gradient = target.compute_value_and_gradient(solution.point, solution.group_indices)[1]
        return ProfiledTarget(quantity, target, form, form @ gradient < 0)

    @staticmethod
    def _from_nonlinear_target(quantity: Quantity, target: Target) -> ProfiledTarget:
        is_probability = quantity.bounds == UNIT and not quantity.parameter_name
        path_target = replace(target, expr=log(target.expr)) if is_probability else target
        return ProfiledTarget(quantity, target, path_target, None)

    def convert_to_path(self, solution: Solution, values: Array) -> tuple[ProfiledTarget, Array]:
        """Return the target to trace to the quantity's `values`, and the values of its `path_target` there.

        It is this one, so that a test reads the same path as the limits, unless its linear form does not attain them.
        """
        profiled = self
        if isinstance(form := self.path_target, np.ndarray):
            if (form_values := self._solve_for_form(solution, form, values)) is not None:
                return self, form_values
            profiled = self._from_nonlinear_target(self.quantity, self.target)
        return profiled, values if profiled.path_target is self.target else np.log(values)

    def _solve_for_form(self, solution: Solution, form: Array, values: Array) -> Array | None:
        """Return the values of `form` at which the target has `values`, or None if some group has none."""
        step, signs = form / (form @ form), self._get_signs(len(values))

        def compute_residual(form_values: Array, groups: Array) -> tuple[Array, Array]:
            value, gradient = self.target.compute_value_and_gradient(np.outer(step, form_values), groups)
            return signs[groups] * (value - values[groups]), signs[groups] * (step @ gradient)

        if self.target.is_affine:
            residual, derivative = compute_residual(np.zeros(len(values)), solution.group_indices)
            return -residual / derivative
        if any_true((values <= self.quantity.bounds[0]) | (values >= self.quantity.bounds[1])):
            return None
        start = np.where(form @ np.abs(solution.boundary_signs) == 0, form @ solution.point, 0.0)
        form_values = find_root(compute_residual, start=start, absolute_tolerance=_FORM_TOLERANCE)
        residual, derivative = compute_residual(form_values, solution.group_indices)
        is_solved = np.abs(residual) < _MAX_FORM_ERROR * derivative * (1 + np.abs(form_values))
        return form_values if all_true(is_solved | np.isnan(values)) else None

    def _get_signs(self, group_count: int) -> Array:
        """Return -1 for the groups in which the quantity decreases with `path_target`, and otherwise 1."""
        return np.ones(group_count) if self.is_decreasing is None else np.where(self.is_decreasing, -1.0, 1.0)

    def extract_limits(self, path: ProfilePath, search: PathSearchResult, profiles: slice) -> Array:
        """Return the quantity's lower and upper limits, (2, groups), from its `profiles` in the batch."""
        limits = self._compute_end_values(path, search, profiles).reshape(2, -1)
        return limits if self.is_decreasing is None else np.where(self.is_decreasing, limits[::-1], limits)

    def extract_statistic(self, path: ProfilePath, search: PathSearchResult, values: Array, profiles: slice) -> Array:
        """Return the statistic at `values`, which is infinite beyond the asymptote of an open path."""
        if isinstance(self.path_target, np.ndarray):
            return self._get_signs(len(values)) * search.statistic[profiles]
        if not any_true(direction := search.open_direction[profiles]):
            return search.statistic[profiles]
        is_beyond = direction * (values - self._compute_end_values(path, search, profiles)) > 0
        return np.where(is_beyond, -direction * np.inf, search.statistic[profiles])

    def extract_ends(self, path: ProfilePath, search: PathSearchResult, profiles: slice) -> PathEnds:
        """Return the ends of those of `profiles` that are open."""
        is_open, group_count = search.open_direction[profiles] != 0, len(path.maximum.value)
        values = self.target.compute_value(search.point[:, profiles], path.groups[profiles])
        fields = (
            np.where(is_open, values, np.nan),
            np.where(is_open, search.statistic[profiles], np.nan),
            is_open & search.is_abandoned[profiles],
        )
        by_side, is_decreasing = [each.reshape(-1, group_count) for each in fields], self._get_signs(group_count) < 0
        return PathEnds(*(np.where(is_decreasing, each[::-1], each) for each in by_side))

    def _compute_end_values(self, path: ProfilePath, search: PathSearchResult, profiles: slice) -> Array:
        """Return the quantity at the points of `search`, or its limit along a path that is open."""
        (quantity, target, form, is_decreasing), groups = self, path.groups[profiles]
        point, open_direction = search.point[:, profiles], search.open_direction[profiles]
        values = target.compute_value(point, groups)
        if not any_true(open_direction):
            return values
        is_upper = (open_direction > 0) != (is_decreasing is not None and np.tile(is_decreasing, 2))
        bound = np.where(is_upper, quantity.bounds[1], quantity.bounds[0])
        if isinstance(form, np.ndarray):
            far_point = np.where(form[:, None] != 0, INFINITE_COORDINATE * open_direction * form[:, None], point)
            asymptote = restore_infinities(target.compute_value(far_point, groups))
            has_asymptote = ~np.isnan(asymptote)
        else:
            estimate = target.compute_value(path.argmax[:, profiles], groups)
            is_at_extremum = _is_at_extremum(target(point, groups), path.coordinate_scale[:, profiles], open_direction)
            scale = np.where(np.isfinite(estimate), estimate, values)
            asymptote = np.where(np.abs(values) < _ASYMPTOTE_TOLERANCE * np.abs(scale), 0.0, values)
            is_at_bound = np.abs(values - bound) <= _ASYMPTOTE_TOLERANCE * np.abs(scale - bound)
            has_asymptote = (search.has_asymptote[profiles] | is_at_extremum) & ~(
                is_at_bound & np.isfinite(bound - values)
            )
        return np.where(open_direction == 0, values, np.where(has_asymptote, asymptote, bound))


def _is_at_extremum(evaluation: ObjectiveEvaluation, scale: Array, direction: Array) -> Array:
    """Return where a target has an extremum in `direction` nearby, in units of `scale`, as a square does at 0."""
    scaled_gradient = evaluation.score * scale**2
    slope = dot(scaled_gradient, evaluation.score)
    curvature = dot(scaled_gradient, matvec(evaluation.information, scaled_gradient))
    result: Array = slope**1.5 < _MAX_EXTREMUM_DISTANCE * direction * curvature
    return result
