"""A quasi-Newton alternative to `FiniteDifferences`, with fewer function calls, for use within one search."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import chain
from operator import mul, sub
from typing import NamedTuple

from wilks.models.function.finite_differences import FiniteDifferences, Floats, Stencil

_QUADRATIC_MODEL_TOLERANCE = 1e-7
"""The squared distance, in standard errors, within which an iterate's quadratic model replaces the function."""
_MAX_CURVATURE_RATIO = 10.0
"""Where the curvature has changed by a greater factor, it is measured again."""
_MIN_CUBIC_CURVATURE, _MIN_CUBIC_FACTOR = 1e-3, 0.2
"""Over a shorter step the cubic term is rounding error; the factor keeps the information positive definite."""


class Iterate(NamedTuple):
    """A point with its value, score and information."""

    point: Floats
    value: float
    score: Floats
    information: Sequence[Floats]

    def pack_derivatives(self) -> list[float]:
        return [self.value, *self.score, *chain(*self.information)]


def _compute_dot_product(first: Floats, second: Floats) -> float:
    return sum(map(mul, first, second))


class BfgsEvaluator:
    """The function's value, a forward-difference score, and information by the BFGS update of an earlier iterate.

    Given `maximum`, it is for constrained searches around that point; otherwise for one maximization from 0.
    """

    def __init__(self, function: FiniteDifferences, maximum: Iterate | None = None) -> None:
        self.function, self.is_maximizing = function, maximum is None
        self.base = first = maximum or self._build_iterate(function.reference_stencil)
        self.scales = [abs(row[axis]) ** 0.5 for axis, row in enumerate(first.information)]
        self.iterates, self.scaled_points = [first], [list(map(mul, self.scales, first.point))]

    def __call__(self, point: Floats) -> list[float]:
        """Return the packed value, score and information."""
        scaled_point = list(map(mul, self.scales, point))
        distances = [math.dist(scaled_point, other) for other in self.scaled_points]
        # A maximization continues from its latest iterate, unless it has returned to an earlier one.
        if not self.is_maximizing or min(distances) == 0:
            self.base = self.iterates[distances.index(min(distances))]
        base = self.base
        step = list(map(sub, point, base.point))
        predicted_change = [_compute_dot_product(row, step) for row in base.information]
        if 0 <= (curvature := _compute_dot_product(step, predicted_change)) < _QUADRATIC_MODEL_TOLERANCE:
            value = base.value + _compute_dot_product(base.score, step) - curvature / 2
            score = list(map(sub, base.score, predicted_change))
            return Iterate(point, value, score, base.information).pack_derivatives()
        value = self.function.compute_loglik(point)
        if not math.isfinite(value) or (self.is_maximizing and value < base.value):
            # The solver will backtrack, and needs no derivatives for that.
            return [value, *[math.nan] * (len(point) + len(point) ** 2)]
        updated = self._apply_bfgs_update(base, point, value, step, predicted_change)
        self.base = updated or self._build_iterate(self.function.build_stencil(point, value))
        self.iterates.append(self.base)
        self.scaled_points.append(scaled_point)
        return self.base.pack_derivatives()

    def _build_iterate(self, stencil: Stencil) -> Iterate:
        """Return the iterate whose derivatives are all measured on `stencil`."""
        flat, size = self.function.compute_information(stencil, one_sided=True), len(stencil.point)
        rows = [flat[start : start + size] for start in range(0, len(flat), size)]
        return Iterate(stencil.point, stencil.center_value, stencil.score, rows)

    def _apply_bfgs_update(
        self, base: Iterate, point: Floats, value: float, step: Floats, predicted_change: Floats
    ) -> Iterate | None:
        """Return the updated iterate, or None if the score's decrease along `step` is far from `predicted_change`."""
        predicted_curvature = _compute_dot_product(step, predicted_change)
        curvatures = [row[axis] for axis, row in enumerate(base.information)]
        if not (predicted_curvature > 0 and min(curvatures) > 0):
            return None
        score = self.function.compute_forward_score(point, value, curvatures)
        observed_change = list(map(sub, base.score, score))
        curvature = _compute_dot_product(step, observed_change)
        if not 1 / _MAX_CURVATURE_RATIO < curvature / predicted_curvature < _MAX_CURVATURE_RATIO:
            return None
        # That is the mean curvature along the step. The interpolating cubic gives the curvature at the new point.
        slopes = _compute_dot_product(base.score, step) + _compute_dot_product(score, step)
        cubic = 6 * (value - base.value) - 3 * slopes if curvature > _MIN_CUBIC_CURVATURE else 0.0
        weight = max(1 + cubic / curvature, _MIN_CUBIC_FACTOR) / curvature
        rows = [
            [
                entry - a * b / predicted_curvature + weight * c * d
                for entry, b, d in zip(row, predicted_change, observed_change, strict=True)
            ]
            for row, a, c in zip(base.information, predicted_change, observed_change, strict=True)
        ]
        return Iterate(point, value, score, rows)
