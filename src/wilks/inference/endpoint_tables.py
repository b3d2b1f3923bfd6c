"""Intervals and tests where a density jumps at an estimated point inside the support, as at a Pareto tail's start.

Such a point is estimated at the rate n, and its log-likelihood is a two-sided random walk. Ville's inequality bounds
the chance that one side exceeds its value at the truth by d with exp(-d). The span of the positions within d of the
maximum then misses the truth with a probability near exp(-d), whatever the size of the jump, so twice the deficit is
referred to chi-square with 2 degrees of freedom for each endpoint on which the target depends. The other parameters
are regular given the endpoints, so each knot of an endpoint's profile is a rival maximum, calibrated alike.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from wilks.inference import rival_maxima
from wilks.inference.profile import PROFILE
from wilks.inference.request import InferenceOptions
from wilks.inference.rstar import RSTAR
from wilks.inference.targets import Quantity, compute_estimate_and_error
from wilks.models.solution import RivalMaxima, Solution
from wilks.numerics.arrays import Array, Numeric
from wilks.numerics.linalg import dot
from wilks.numerics.special import get_scipy_special
from wilks.optimize.diagnosis import Status
from wilks.optimize.multistart import select_top_per_group

_MAX_RIVAL_DEFICIT = 8.0
"""A test ignores modes that are lower than this, which affect only p-values below 4e-4."""
_SELECTION_ROOTS = (0.1, 1.0, 2.0, 3.0)
"""The knots with the outermost Wald limits at these critical values get profile paths, whatever the level."""


class _Calibration(NamedTuple):
    """The conversion between a deficit of log-likelihood and the size of a standard normal statistic."""

    df: int
    tail_fraction: float
    """The part of the chi-square tail on one side. All of it may be, so a one-sided limit allows for that."""

    @staticmethod
    def from_target(solution: Solution, quantity: Quantity, request: InferenceOptions) -> _Calibration:
        df = 2 * len(_list_moved_parameters(solution, quantity) & solution.nonregular_parameters)
        return _Calibration(max(df, 2), 1.0 if df and request.side != "both" else 0.5)

    def compute_root(self, deficits: Array) -> Array:
        special = get_scipy_special()
        return np.maximum(-special.ndtri(self.tail_fraction * special.chdtrc(self.df, 2 * deficits)), 0.0)

    def compute_deficit(self, root: Numeric) -> Numeric:
        special = get_scipy_special()
        return special.chdtri(self.df, special.ndtr(-np.abs(root)) / self.tail_fraction) / 2


class _Table(NamedTuple):
    """A target at the knots of the endpoint profiles about one mode of each of several groups."""

    mode: Solution
    groups: Array
    """The group of the fit that each knot belongs to."""
    deficits: Array
    values: Array

    def interpolate_crossings(self, crossed: Array, other: Array, levels: Numeric) -> tuple[Array, Array]:
        """Return the groups of the segments on which `crossed` passes its knot's `levels`, and `other` there."""
        residuals = crossed - levels
        is_crossing = self.mode.endpoint_profiles.is_continuous[:-1] & ((residuals[:-1] > 0) != (residuals[1:] > 0))
        first = np.flatnonzero(is_crossing)
        # An infinite deficit must be at the second knot, so that its fraction is 0.
        near, far = np.where(self.deficits[first] <= self.deficits[first + 1], [first, first + 1], [first + 1, first])
        fractions = residuals[near] / (residuals[near] - residuals[far])
        return self.groups[near], other[near] + np.where(fractions > 0, fractions * (other[far] - other[near]), 0.0)


def _list_moved_parameters(solution: Solution, quantity: Quantity) -> set[str]:
    """Return the working parameters, or the linear forms, on which `quantity` depends."""
    target = quantity.compile_target(solution.model)
    return {form.removeprefix("@step ") for form in target.forms if form in target.expr.free_names}


def _get_own_mode(solution: Solution) -> RivalMaxima:
    return RivalMaxima(solution.group_indices, np.zeros(len(solution.status)), solution)


def _list_rival_modes(solution: Solution, max_deficits: Numeric) -> list[RivalMaxima]:
    """Return the rival maxima, in subsets that are all non-regular or all regular."""
    modes = []
    if rivals := solution.find_rival_maxima(max_deficits):
        is_nonregular = rivals.solution.status == Status.NON_REGULAR
        for indices in filter(len, map(np.flatnonzero, (is_nonregular, ~is_nonregular))):
            modes.append(
                RivalMaxima(rivals.groups[indices], rivals.deficits[indices], rivals.solution.select_groups(indices))
            )
    return modes


def _iterate_candidates(
    modes: Iterable[RivalMaxima], quantity: Quantity, calibration: _Calibration
) -> Iterator[_Table | RivalMaxima]:
    """Yield the table of each non-regular mode, and the regular maxima from which profile paths start."""
    for groups, deficits, mode in modes:
        if mode.status[0] != Status.NON_REGULAR:
            yield RivalMaxima(groups, calibration.compute_root(deficits) ** 2 / 2, mode)
            continue
        knots, target = mode.endpoint_profiles, quantity.compile_target(mode.model)
        values = target.compute_value(knots.points, knots.groups)
        is_own = knots.names == quantity.parameter_name
        values[is_own & ~np.roll(knots.is_linked, 1)], values[is_own & ~knots.is_linked] = quantity.bounds
        knot_deficits = np.maximum((deficits + mode.loglik)[knots.groups] - knots.logliks, 0.0)
        yield _Table(mode, groups[knots.groups], knot_deficits, values)
        if _list_moved_parameters(mode, quantity) <= mode.nonregular_parameters:
            continue
        gradient = target.compute_value_and_gradient(mode.point, mode.group_indices)[1]
        errors = np.nan_to_num(np.sqrt(dot(gradient, mode.apply_covariance(gradient))))[knots.groups]
        roots = calibration.compute_root(knot_deficits)
        scores = (s * values + errors * np.sqrt(z**2 - roots**2) for z in _SELECTION_ROOTS for s in (-1, 1))
        if len(best := np.unique(np.concatenate([select_top_per_group(knots.groups, each, 1) for each in scores]))):
            fits = mode.fix_endpoints(knots.groups[best], knots.points[:, best])
            yield RivalMaxima(groups[knots.groups[best]], roots[best] ** 2 / 2, fits)


def _select_methods(rivals: RivalMaxima) -> tuple[rival_maxima.LocalMethod, ...]:
    return (PROFILE,) if rivals.solution.objective_factory else (RSTAR, PROFILE)


def compute_limits(solution: Solution, quantities: Sequence[Quantity], request: InferenceOptions) -> Array:
    """Return the outermost values that any knot accepts: (quantities, 2, groups)."""
    calibrations = [_Calibration.from_target(solution, quantity, request) for quantity in quantities]
    max_deficits = [calibration.compute_deficit(request.normal_critical_value) for calibration in calibrations]
    modes = [_get_own_mode(solution), *_list_rival_modes(solution, max(max_deficits))]
    limits = np.empty((len(quantities), 2, len(solution.status)))
    critical_values = request.normal_critical_value * np.array([[1.0], [-1.0]]) + np.zeros(limits.shape[1:])
    for quantity, calibration, max_deficit, own_limits in zip(
        quantities, calibrations, max_deficits, limits, strict=True
    ):
        own_limits[:] = compute_estimate_and_error(solution, quantity)[0]
        for each in _iterate_candidates(modes, quantity, calibration):
            if isinstance(each, RivalMaxima):
                methods = _select_methods(each)
                own_limits[:] = rival_maxima.widen_limits(
                    methods, each, [quantity], critical_values[None], own_limits[None]
                )[0]
                continue
            is_accepted = each.deficits <= max_deficit
            accepted = each.groups[is_accepted], each.values[is_accepted]
            for groups, values in (accepted, each.interpolate_crossings(each.deficits, each.values, max_deficit)):
                for limit, critical_value in zip(own_limits, critical_values[:, 0], strict=True):
                    (np.fmin if critical_value > 0 else np.fmax).at(limit, groups, values)
    return limits


def compute_test(solution: Solution, quantity: Quantity, value: Numeric, request: InferenceOptions) -> Array:
    """Return the statistic and the p-value, (2, groups), of the test that `compute_limits` inverts."""
    calibration, value = _Calibration.from_target(solution, quantity, request), value + np.zeros(len(solution.status))
    signs = np.sign(compute_estimate_and_error(solution, quantity)[0] - value)
    sizes = np.where(signs == 0, 0.0, np.inf)

    def iterate_modes() -> Iterator[RivalMaxima]:
        yield _get_own_mode(solution)  # Its statistic then bounds the rivals that can matter.
        yield from _list_rival_modes(solution, np.fmin(calibration.compute_deficit(sizes), _MAX_RIVAL_DEFICIT))

    for each in _iterate_candidates(iterate_modes(), quantity, calibration):
        if isinstance(each, RivalMaxima):
            statistics = np.where(sizes > 0, signs * sizes, 0.0)[None]
            sizes = np.abs(
                rival_maxima.shrink_statistics(_select_methods(each), each, [quantity], value, statistics)[0]
            )
            continue
        is_beyond = signs[each.groups] * (each.values - value[each.groups]) <= 0
        beyond = each.groups[is_beyond], each.deficits[is_beyond]
        for groups, deficits in (beyond, each.interpolate_crossings(each.values, each.deficits, value[each.groups])):
            np.fmin.at(sizes, groups, calibration.compute_root(deficits))
    return request.compute_normal_test(signs * sizes)
