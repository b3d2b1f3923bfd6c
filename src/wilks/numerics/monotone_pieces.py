"""Tabulate a function of one variable so that it is monotone between adjacent points, and read ranges from that."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wilks.numerics.arrays import Array, any_true
from wilks.numerics.roots import find_root, find_threshold

ScalarFunction = Callable[[Array], Array]
"""x -> the value, which is NaN outside the domain, stacked with the derivative."""

POLE_PROBE_FRACTIONS = np.array([1e-2, 1e-4, 1e-6])
"""Distances from a singularity, as fractions of a typical one, at which `find_divergence` needs the values."""
_MIN_RELATIVE_CHANGE = 1e-4
"""A smaller change in a value may be the error of a quadrature."""
_MIN_INCREMENT_RATIO = 0.9
"""The increments of a logarithm between the probes are equal, and those of a bounded function shrink."""


def find_divergence(probes: Array) -> Array:
    """Return 1 or -1 where values at `POLE_PROBE_FRACTIONS` tend to that sign of infinity, and otherwise 0."""
    first, second = np.diff(probes, axis=0)
    is_divergent = (second / first > _MIN_INCREMENT_RATIO) & (np.abs(second) > _MIN_RELATIVE_CHANGE * np.abs(probes[0]))
    return np.where(is_divergent, np.sign(second), 0.0)


def _is_same_piece(first: Array, second: Array) -> Array:
    """Return where two results of a `ScalarFunction`, in increasing order of x, show no breakpoint between them."""
    sign = np.sign(first[1])
    has_reversed = sign * (second[0] - first[0]) < -_MIN_RELATIVE_CHANGE * np.abs(first[0])
    result: Array = (np.isnan(first[0]) == np.isnan(second[0])) & ~(sign * second[1] < 0) & ~has_reversed
    return result


class MonotonePieces(NamedTuple):
    """Nondecreasing `points` and the function's `values` there: (points, problems). Points may repeat."""

    function: ScalarFunction
    points: Array
    values: Array

    @staticmethod
    def from_knots(function: ScalarFunction, knots: Array) -> MonotonePieces:
        """Add the floats on both sides of any extremum, pole or end of the domain between adjacent `knots`."""
        outputs = function(knots)
        rows, problems = np.nonzero(~_is_same_piece(outputs[:, :-1], outputs[:, 1:]))
        if not len(rows):
            return MonotonePieces(function, knots, outputs[0])
        ends, first = np.array([knots[rows, problems], knots[rows + 1, problems]]), outputs[:, rows, problems]
        after = find_threshold(lambda x, indices: ~_is_same_piece(first[:, indices], function(x)), *ends)
        sides = np.array([np.nextafter(after, -np.inf), after])
        signs = find_divergence(function(sides + (ends - sides) * POLE_PROBE_FRACTIONS[:, None, None])[0])
        points, values, added = knots.repeat(3, axis=0), outputs[0].repeat(3, axis=0), 3 * rows + np.array([[1], [2]])
        points[added, problems], values[added, problems] = sides, np.where(signs, signs * np.inf, function(sides)[0])
        return MonotonePieces(function, points, values)

    def restrict_to_branch(self, x: Array) -> MonotonePieces:
        """Return the table with NaN beyond the poles nearest to `x` at which the function changes sign."""
        is_pole = np.isinf(self.values[1:]) & (self.values[1:] == -self.values[:-1])
        if not any_true(is_pole):
            return self
        branches = np.vstack([np.zeros(len(x)), is_pole.cumsum(0)])
        own_branch = (is_pole & (self.points[1:] <= x)).sum(0)
        return self._replace(values=np.where((branches == own_branch) | np.isnan(x), self.values, np.nan))

    def compute_range(self) -> Array:
        """Return the least and the greatest value: (2, problems)."""
        return np.array([np.fmin.reduce(self.values), np.fmax.reduce(self.values)])

    def find_first_crossings(self, start: Array, side: int, levels: Array, signs: Array) -> Array:
        """Return the nearest x on one `side` of `start` with `signs` * (value - `levels`) >= 0, or NaN if none has.

        `start` must be among the points.
        """
        points, excess = self.points[::side], signs * (self.values[::side] - levels)
        excess[self.values[::side] == levels] = 0.0  # Both may be infinite.
        is_reached = (side * points > side * start) & (excess >= 0)
        rows, problems = is_reached.argmax(0), np.arange(len(start))
        has_crossing, previous_excess = is_reached.any(0), excess[rows - 1, problems]
        crossings = np.where(has_crossing, points[rows - (previous_excess == 0), problems], np.nan)
        # A level that the function attains only at the last point needs no search, and is often an exact bound.
        is_at_end = (crossings == points[-1]) & (excess[rows, problems] == 0)
        searched = np.flatnonzero(has_crossing & ~is_at_end & (previous_excess < 0))

        def compute_residual(x: Array, indices: Array) -> Array:
            values, selected = self.function(x)[0], searched[indices]
            residual = np.where(values == levels[selected], 0.0, signs[selected] * (values - levels[selected]))
            # On a plateau at the level, the crossing is its nearer end.
            result: Array = side * np.where(residual == 0, np.finfo(float).tiny, residual)
            return result

        bracket = points[rows - 1, problems][searched], crossings[searched]
        crossings[searched] = find_root(compute_residual, *bracket[::side])
        return crossings
