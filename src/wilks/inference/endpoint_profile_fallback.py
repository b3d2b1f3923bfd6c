"""Recover profile paths that failed near a parameter-dependent endpoint, using its distance from the data.

A path can run close to where that distance is 0, as for a very heavy-tailed GEV; in the log-distance it is nearly
straight. Or it can diverge along the ridge where the distance tends to infinity, as when a three-parameter Weibull
tends to a Gumbel. A mean or quantile stays finite there, and its limit is the outermost over a grid of distances.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol

import numpy as np

from wilks.data.dataset import OFFSET
from wilks.inference.profiled_target import IS_RETRYING, PathEnds
from wilks.inference.targets import Quantity
from wilks.inference.wald import LIMIT_SIGNS
from wilks.models import endpoint_grid
from wilks.models.endpoint_grid import EndpointGridFits
from wilks.models.solution import Solution, has_rows
from wilks.models.support_endpoints import compute_endpoint_bounds
from wilks.numerics.arrays import Array, Numeric


class _PathMethod(Protocol):
    approximates_likelihood_root: bool

    def find_limits(self, solution: Solution, quantities: Sequence[Quantity], critical_values: Array) -> Array: ...

    def compute_statistic(self, solution: Solution, quantity: Quantity, value: Numeric) -> Array: ...


class EndpointFallback(NamedTuple):
    """Fills in the missing results of `method`. On the ridge, as on any boundary, `root_method` replaces it."""

    solution: Solution
    method: _PathMethod
    root_method: _PathMethod

    def fill_limits(self, quantity: Quantity, critical_values: Array, ends: PathEnds, limits: Array) -> None:
        """Replace the `limits`, (2, groups), that are NaN or open. The new ones are no nearer than `ends`."""

        def fill_groups(groups: Array, is_missing: Array, values: Array) -> None:
            is_inside = LIMIT_SIGNS * (ends.values[:, groups] - values) > 0
            _fill_missing(limits, ends, groups, is_missing, np.where(is_inside, ends.values[:, groups], values))

        with _mark_retry():
            is_missing = np.isnan(limits) | ~np.isnan(ends.values)
            for groups, fits in self._iterate_grid_fits(quantity, is_missing.any(0)):
                fill_groups(groups, is_missing, self._find_outermost_limits(fits, quantity, critical_values[:, groups]))
            is_missing = np.isnan(limits) | ends.is_abandoned
            for groups, solution in self._iterate_reparametrized(is_missing.any(0)):
                (retried,) = self.method.find_limits(solution, [quantity], critical_values[:, groups])
                fill_groups(groups, is_missing, retried)
        if (feasible := self._find_feasible_range(quantity)) is not None:
            np.clip(limits, *feasible, out=limits)

    def fill_statistic(self, quantity: Quantity, value: Array, ends: PathEnds, statistic: Array) -> None:
        """Replace `statistic` where it is NaN or its path ended before `value`. It is at least as extreme as there."""

        def fill_groups(groups: Array, is_missing: Array, values: Array) -> None:
            end_size = np.abs(ends.statistics[:, groups])
            values = np.where(end_size > np.abs(values), np.copysign(end_size, values), values)
            _fill_missing(statistic[None], ends, groups, is_missing, values)

        with _mark_retry():
            is_missing = np.isnan(statistic) | ~np.isnan(ends.values)
            for groups, fits in self._iterate_grid_fits(quantity, is_missing[0]):
                roots = self.root_method.compute_statistic(fits.solution, quantity, value[groups][fits.groups])
                sizes = np.sqrt(np.maximum(roots**2 + 2 * fits.loglik_deficit, 0))
                error = (quantity.compute_value(self.solution.model, self.solution.point) - value)[groups]
                fill_groups(groups, is_missing, np.copysign(fits.interpolate_maxima(-sizes, len(groups)), error))
            is_missing = np.isnan(statistic) | ends.is_abandoned
            for groups, solution in self._iterate_reparametrized(is_missing[0]):
                fill_groups(groups, is_missing, self.method.compute_statistic(solution, quantity, value[groups]))
        if (feasible := self._find_feasible_range(quantity)) is not None:
            statistic[value < feasible[0]], statistic[value > feasible[1]] = np.inf, -np.inf

    def _find_feasible_range(self, quantity: Quantity) -> Array | None:
        """Return the values that the data allow, (2, groups), if `quantity` is an endpoint of the support."""
        if not has_rows(solution := self.solution) or OFFSET in solution.model.dataset.columns:
            return None
        is_endpoint = np.array([[position is quantity.expr] for position in solution.model.family.support[::-1]])
        if not is_endpoint.any():
            return None
        return np.where(is_endpoint, compute_endpoint_bounds(solution.model.dataset)[0][::-1], LIMIT_SIGNS * np.inf)

    def _iterate_reparametrized(self, mask: Numeric) -> Iterator[tuple[Array, Solution]]:
        """Yield groups and their solution in the log-distance, unless their paths were already traced in it."""
        mask = mask & ~endpoint_grid.find_threshold_groups(self.solution)
        for endpoint, groups, subset in endpoint_grid.split_by_endpoint(self.solution, mask):
            yield groups, endpoint_grid.reparametrize_by_log_distance(subset, endpoint)

    def _iterate_grid_fits(self, quantity: Quantity, mask: Numeric) -> Iterator[tuple[Array, EndpointGridFits]]:
        """Yield groups and their grid fits, if `quantity` is a functional that can stay constant along the ridge."""
        model = self.solution.model
        is_functional = (
            quantity.expr.free_names.isdisjoint(model.names) and quantity.compile_target(model).direction is None
        )
        if (
            is_functional
            and self.method.approximates_likelihood_root
            and endpoint_grid.can_endpoint_diverge(self.solution)
        ):
            for endpoint, groups, subset in endpoint_grid.split_by_endpoint(self.solution, mask):
                if fits := endpoint_grid.fit_endpoint_grid(subset, endpoint):
                    yield groups, fits

    def _find_outermost_limits(self, fits: EndpointGridFits, quantity: Quantity, critical_values: Array) -> Array:
        """Return the extreme limits of the likelihood root over the grid, (2, groups)."""
        grid_values = critical_values[:, fits.groups]
        remaining_deviance = grid_values**2 - 2 * fits.loglik_deficit
        is_feasible = (remaining_deviance > 0) & (grid_values * LIMIT_SIGNS < 0)
        remaining_roots = -LIMIT_SIGNS * np.sqrt(np.where(is_feasible, remaining_deviance, 1.0))
        (limits,) = self.root_method.find_limits(fits.solution, [quantity], remaining_roots)
        outward_limits = np.where(is_feasible, LIMIT_SIGNS * limits, np.nan)
        return LIMIT_SIGNS * [fits.interpolate_maxima(row, critical_values.shape[1]) for row in outward_limits]


@contextmanager
def _mark_retry() -> Iterator[None]:
    token = IS_RETRYING.set(True)
    try:
        yield
    finally:
        IS_RETRYING.reset(token)


def _fill_missing(results: Array, ends: PathEnds, groups: Array, is_missing: Array, values: Array) -> None:
    """Write the finite `values` of `groups` into the missing `results`, whose paths are then no longer abandoned."""
    is_filled = is_missing[:, groups] & np.isfinite(values)
    results[:, groups] = np.where(is_filled, values, results[:, groups])
    ends.is_abandoned[:, groups] &= ~is_filled
