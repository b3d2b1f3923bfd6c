"""Batched root finding for increasing functions, and its counterpart for monotone predicates.

`scipy.optimize.elementwise.find_root` is not used: it takes no derivative and no infinite bracket, and its overhead of
about a millisecond for each call is ten times the cost of a small fit.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from wilks.numerics.arrays import Array, Numeric, all_true, ignore_float_errors

ResidualFunction = Callable[[Array, Array], Array | tuple[Array, Array]]
"""(x, flat problem indices) -> the residual, which increases with x; or the residual and its derivative."""

_MAX_ITERATIONS = 400
"""Enough to expand a bracket over the range of floats and then bisect it down to adjacent floats."""
_MAX_INTERPOLATION_ITERATIONS = 60
"""After this many iterations interpolation has evidently stalled, and only bisection is used."""
_MAX_DOUBLING_STEP = 1e6
"""Up to this step a bracket expands by doubling; beyond it faster, to overflow within about 40 iterations."""
_WIDE_BRACKET_RATIO = 1e3
"""A bracket whose endpoints differ in magnitude by more than this is bisected geometrically."""
_MAX_GROWTH_FACTOR = 1e30
"""Leaves several trials between a very long step and overflow."""
_MIN_RELATIVE_STEP = 1e-12
"""A shorter step beyond a bracket's endpoint could be lost to rounding."""
_FIRST_TRIAL_OFFSETS = np.array([-256, -32, -8, -3, -2, -1, 0, 1, 2, 7, 32, 256])[:, None]
"""Simultaneous trials around a start, which is usually within 2 of the threshold."""
_TRIAL_FRACTIONS = np.linspace(0, 1, 33)[1:-1, None]
"""Simultaneous trials within a bracket, which do the work of five bisections."""


@ignore_float_errors
def find_root(
    function: ResidualFunction,
    lower: Numeric = -np.inf,
    upper: Numeric = np.inf,
    start: Numeric | None = None,
    *,
    initial_step: Numeric = 1.0,
    residual_tolerance: Numeric = 0.0,
    relative_tolerance: float = 1e-14,
    absolute_tolerance: Numeric = 0.0,
) -> Array:
    """Return the root of each increasing function in [`lower`, `upper`], in the arguments' broadcast shape.

    Each iteration takes Newton's step (the secant step if `function` returns no derivative), unless that leaves the
    bracket; it then bisects, or expands an infinite side by doubling `initial_step`. The endpoints are not evaluated,
    and the result tends to an endpoint if the residual does not change sign. A problem stops when the residual is
    within `residual_tolerance`, or Newton's step or the bracket within the other two. A NaN residual gives NaN.
    """
    midpoint = _compute_midpoint(*np.broadcast_arrays(lower, upper)) if start is None else start
    arguments = np.broadcast_arrays(lower, upper, midpoint, initial_step, residual_tolerance, absolute_tolerance)
    state = np.full((8, arguments[0].size), np.nan)
    state[:6] = np.reshape(arguments, (6, -1))
    roots, indices = np.full(state.shape[1], np.nan), np.arange(state.shape[1])
    for iteration in range(_MAX_ITERATIONS if len(indices) else 0):
        lower, upper, x, step, residual_tolerance, absolute_tolerance, previous_x, previous_residual = state
        output, tolerance = function(x.copy(), indices), absolute_tolerance + relative_tolerance * np.abs(x)
        if isinstance(output, tuple):
            residual, derivative = output
            change = -residual / derivative
            is_converged = (np.abs(change) <= tolerance) & (derivative < np.inf)
        else:
            # A short secant step proves nothing, so as in Brent's method it is lengthened to close the bracket.
            residual, is_converged = output, np.zeros(len(x), dtype=bool)
            change = residual * (x - previous_x) / (previous_residual - residual)
            change = np.copysign(np.maximum(np.abs(change), 0.5 * tolerance), -residual)
            change[np.abs(residual) > 0.5 * np.abs(previous_residual)] = np.nan
        np.copyto(lower, x, where=residual < 0)
        np.copyto(upper, x, where=residual > 0)
        is_converged |= (np.abs(residual) <= residual_tolerance) | (upper - lower <= tolerance)
        proposal = x + change
        is_accepted = (lower < proposal) & (proposal < upper) & (iteration < _MAX_INTERPOLATION_ITERATIONS)
        if not all_true(is_accepted):
            fallback = np.where(is_converged, x, _expand_or_bisect(lower, upper, step))
            proposal = np.where(is_accepted, proposal, fallback) + 0 * np.sign(residual)
            step[:] = np.where(is_accepted, step, _grow_step(step))
            is_converged |= ~np.isfinite(proposal) | (proposal == x)
        previous_x[:], previous_residual[:] = x, residual
        x[:] = proposal
        if is_converged.any():
            roots[indices[is_converged]] = proposal[is_converged]
            state, indices = state[:, ~is_converged], indices[~is_converged]
            if not len(indices):
                break
    return roots.reshape(arguments[0].shape)


@ignore_float_errors
def find_threshold(
    predicate: Callable[[Array, Array], Array],
    lower: Numeric = -np.inf,
    upper: Numeric = np.inf,
    start: Numeric | None = None,
    *,
    is_integer: bool = False,
    initial_step: float = 1.0,
    absolute_tolerance: float = 0.0,
) -> Array:
    """Return the least x in (`lower`, `upper`] at which `predicate(x, flat problem indices)` holds.

    The predicate must be monotone; it is taken to be false at `lower` and true at `upper`. With `start`, the search
    gallops from there in steps that double from `initial_step`. The result is the exact float or integer, unless
    `absolute_tolerance` stops the bisection earlier. A NaN `start` or predicate value gives NaN.
    """
    arguments = np.broadcast_arrays(lower, upper, 0.0 if start is None else start)
    lower, upper, x = np.array(arguments, dtype=float).reshape(3, -1)
    step = np.float64(initial_step)
    if start is None:
        x = _compute_midpoint(lower, upper)
    if is_integer:
        x = np.clip(np.floor(x), lower + 1, upper - 1)
    else:
        x = np.where((x <= lower) | (x >= upper), _compute_midpoint(lower, upper), x)
    upper[np.isnan(x)] = np.nan
    indices = np.flatnonzero((lower < x) & (x < upper))
    while len(indices):
        trial = x[indices]
        holds = predicate(trial, indices)
        lower[indices] = below = np.where(holds == 0, trial, lower[indices])
        upper[indices] = above = np.where(holds == 0, upper[indices], trial + 0 * holds)
        proposal = _expand_or_bisect(below, above, step)
        if start is not None:
            proposal = np.where(holds == 0, np.minimum(trial + step, proposal), np.maximum(trial - step, proposal))
        x[indices] = proposal = np.clip(np.floor(proposal), below + 1, above) if is_integer else proposal
        is_active = (below < proposal) & (proposal < above) & (above - below > absolute_tolerance)
        # A step can be lost to rounding beside a large x, and must grow before the bracket moves.
        indices = indices[is_active | ((proposal == trial) & (np.abs(trial) + step == np.abs(trial)))]
        step = _grow_step(step)
    return upper.reshape(arguments[0].shape)


@ignore_float_errors
def narrow_integer_brackets(
    predicate: Callable[[Array, Array], Array], lower: Numeric, upper: Numeric, start: Array
) -> tuple[Array, Array]:
    """Return brackets for `find_threshold` on the integers, from few calls of `predicate` with many trials each.

    That is faster where there are so few problems that a call's overhead is its whole cost. A NaN is no information.
    """
    lower, upper = np.array(np.broadcast_arrays(lower, upper, start)[:2], dtype=float)
    indices = np.flatnonzero(np.isfinite(start))
    trials = start[indices] + _FIRST_TRIAL_OFFSETS
    while len(indices):
        below, above = lower[indices], upper[indices]
        trials = np.clip(np.floor(trials), below + 1, above - 1)
        holds = predicate(trials.ravel(), np.tile(indices, len(trials))).reshape(trials.shape)
        upper[indices] = np.minimum(np.where(holds == 1, trials, np.inf).min(0), above)
        lower[indices] = np.maximum(np.where((holds == 0) & (trials < upper[indices]), trials, -np.inf).max(0), below)
        has_shrunk = (lower[indices] > below) | (upper[indices] < above)
        indices = indices[has_shrunk & (upper[indices] - lower[indices] > 1)]
        below, above = np.nan_to_num([lower[indices], upper[indices]])
        first, last = np.arcsinh(below), np.arcsinh(above)
        geometric = np.sinh(first + _TRIAL_FRACTIONS * (last - first))
        trials = np.where(last - first > 1, geometric, below + _TRIAL_FRACTIONS * (above - below))
    return lower, upper


def _grow_step(step: Numeric) -> Numeric:
    return step * np.where(step < _MAX_DOUBLING_STEP, 2.0, np.minimum(step**0.25, _MAX_GROWTH_FACTOR))


def _expand_or_bisect(lower: Array, upper: Array, step: Numeric) -> Array:
    """Return a point `step` beyond the finite endpoint of a half-infinite bracket, or else the bracket's midpoint."""
    step = np.maximum(step, _MIN_RELATIVE_STEP * np.minimum(np.abs(lower), np.abs(upper)))
    return np.where(
        upper == np.inf, lower + step, np.where(lower == -np.inf, upper - step, _compute_midpoint(lower, upper))
    )


def _compute_midpoint(lower: Array, upper: Array) -> Array:
    """Return the midpoint of each bracket: geometric if it spans orders of magnitude, and finite if it is infinite."""
    small, large = np.minimum(np.abs(lower), np.abs(upper)), np.maximum(np.abs(lower), np.abs(upper))
    midpoint = lower / 2 + upper / 2
    if all_true(is_narrow := (large <= _WIDE_BRACKET_RATIO * small) & (large < np.inf)):
        return midpoint
    # An endpoint of 0 stands for the square of the other, so that halving accelerates once that is small.
    geometric = np.sqrt(np.where(small > 0, small, np.clip(large * large, math.ulp(0.0), large / 4))) * np.sqrt(large)
    wide = np.where((lower < 0) & (upper > 0), 0.0, np.copysign(geometric, midpoint))
    wide = np.where(np.isinf(wide), np.copysign(2 * small + 1, wide), wide)
    return np.where(is_narrow, midpoint, wide)
