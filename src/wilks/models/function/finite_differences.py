"""Finite-difference derivatives of a log-likelihood that gives only its value.

It works on lists of floats: for so few numbers, NumPy's calls would cost more than many users' functions.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import combinations
from typing import NamedTuple

from wilks.numerics.arrays import lazy_property

Floats = Sequence[float]

_TARGET_SECOND_DIFFERENCE = 2e-5
"""The intended second difference: a step of 0.005 standard errors, where truncation and rounding are both small."""
_RELATIVE_SECOND_DIFFERENCE = 1e-9
"""The least second difference relative to the log-likelihood, which leaves seven digits after rounding."""
_MIN_ACCEPTED_FACTOR, _MAX_ACCEPTED_FACTOR, _MAX_CALIBRATION_TRIALS = 0.3, 6, 16
"""A step is kept if the ideal one is within these multiples of it."""
_FORWARD_SECOND_DIFFERENCE, _MIN_RELATIVE_STEP = 1e-14, 1e-13
"""For forward differences, relative to the log-likelihood and to the parameter: some 50 and 500 rounding errors."""
_INITIAL_RELATIVE_STEP, _INITIAL_STEP_AT_ZERO = 1e-4, 1e-3
"""The first trial steps where no curvature is known: about the fourth root of the rounding error."""
_MAX_STEP_FACTOR = 1e3
"""The largest correction in one trial, since a step that is far off says little about the curvature."""
_OUT_OF_DOMAIN_FACTOR = 0.03
"""The correction of a step at which the function is not finite."""
_FIRST_DIFFERENCE_WEIGHT = 1e-5
"""Lets a linear function change by about 2 over a step, since its second difference would set no limit."""


class Stencil(NamedTuple):
    """The values at a point, and one step forward and backward along each coordinate."""

    point: Floats
    center_value: float
    steps: Floats
    forward_values: Floats
    backward_values: Floats

    @property
    def score(self) -> list[float]:
        sides = zip(self.steps, self.forward_values, self.backward_values, strict=True)
        return [(forward - backward) / (2 * step) for step, forward, backward in sides]

    @property
    def curvatures(self) -> list[float]:
        sides = zip(self.steps, self.forward_values, self.backward_values, strict=True)
        return [(2 * self.center_value - forward - backward) / step / step for step, forward, backward in sides]


class FiniteDifferences:
    """Central differences whose steps adapt to the curvature.

    For each coordinate, `magnitudes` gives the size of the number that its steps are added to, and `max_step` their
    limit. `curvatures`, an estimate of the information's diagonal at 0, saves the search for the first steps.
    """

    def __init__(
        self, compute_loglik: Callable[[Floats], float], magnitudes: Floats, max_step: Floats, curvatures: Floats
    ) -> None:
        self.compute_loglik, self._magnitudes = compute_loglik, magnitudes
        self._max_steps, self._curvatures = max_step, curvatures

    def __call__(self, point: Floats) -> list[float]:
        """Return the packed value, score and information."""
        stencil = self.build_stencil(point, self.compute_loglik(point)) if any(point) else self.reference_stencil
        return [stencil.center_value, *stencil.score, *self.compute_information(stencil)]

    @lazy_property
    def reference_stencil(self) -> Stencil:
        """The stencil at 0, whose steps are the initial ones at any other point."""
        zero_point = [0.0] * len(self._magnitudes)
        center_value = self.compute_loglik(zero_point)
        target_difference = _compute_target_difference(center_value)
        steps = [(target_difference / abs(curvature or 1.0)) ** 0.5 for curvature in self._curvatures]
        steps = steps or [_INITIAL_RELATIVE_STEP * size or _INITIAL_STEP_AT_ZERO for size in self._magnitudes]
        return self._calibrate_stencil(zero_point, center_value, steps, 1)

    def build_stencil(self, point: Floats, center_value: float, step_multiplier: int = 1) -> Stencil:
        """Return a stencil whose steps are `step_multiplier` times those that suit the curvature at `point`."""
        steps = [step_multiplier * step for step in self.reference_stencil.steps]
        return self._calibrate_stencil(point, center_value, steps, step_multiplier)

    def _calibrate_stencil(
        self, point: Floats, center_value: float, steps: list[float], step_multiplier: int
    ) -> Stencil:
        """Adjust each of `steps` until its second difference is near the intended one."""
        target_difference = _compute_target_difference(center_value) * step_multiplier**2
        forward, backward = [math.nan] * len(point), [math.nan] * len(point)
        for axis, step in enumerate(steps if math.isfinite(center_value) else ()):
            max_step = self._max_steps[axis] * min(step_multiplier, 2)
            for trial in range(_MAX_CALIBRATION_TRIALS):
                steps[axis] = step = _round_to_power_of_two(min(step, max_step))
                forward[axis] = above = self.compute_loglik(_shift_coordinate(point, axis, step))
                backward[axis] = below = self.compute_loglik(_shift_coordinate(point, axis, -step))
                # Where the function is linear, its first difference limits the step.
                difference = max(abs(above + below - 2 * center_value), _FIRST_DIFFERENCE_WEIGHT * abs(above - below))
                factor = _compute_step_factor(difference / target_difference)
                if factor >= _MIN_ACCEPTED_FACTOR and (factor <= _MAX_ACCEPTED_FACTOR or 2 * step >= max_step):
                    break
                # On a curved ridge, the difference is quartic in the step, and full corrections would cycle.
                step *= factor if trial < 3 else factor**0.5
        return Stencil(point, center_value, steps, forward, backward)

    def compute_information(self, stencil: Stencil, one_sided: bool = False) -> list[float]:
        """Return the information in row-major order. `one_sided` halves the calls, but is only first-order accurate."""
        point, center_value, steps, forward, backward = stencil
        size, sides = len(point), [(1, forward)] if one_sided else [(1, forward), (-1, backward)]
        matrix = [0.0] * size * size
        matrix[:: size + 1] = stencil.curvatures
        for i, j in combinations(range(size), 2) if math.isfinite(center_value) else ():
            for sign, side in sides:
                cross_point = _shift_coordinate(_shift_coordinate(point, i, sign * steps[i]), j, sign * steps[j])
                difference = side[i] - center_value - (self.compute_loglik(cross_point) - side[j])
                matrix[i * size + j] += difference / steps[i] / steps[j] / len(sides)
            matrix[j * size + i] = matrix[i * size + j]
        return matrix

    def compute_forward_score(self, point: Floats, center_value: float, curvatures: Floats) -> list[float]:
        """Return the score by the shortest forward differences that rounding allows, corrected for `curvatures`."""
        second_difference, score = _FORWARD_SECOND_DIFFERENCE * (100 + abs(center_value)), []
        for axis, curvature in enumerate(curvatures):
            min_step = _MIN_RELATIVE_STEP * (self._magnitudes[axis] + abs(point[axis]))
            step = _round_to_power_of_two(max((second_difference / curvature) ** 0.5, min_step))
            difference = self.compute_loglik(_shift_coordinate(point, axis, step)) - center_value
            score.append(difference / step + step * curvature / 2)
        return score


def _compute_target_difference(loglik: float) -> float:
    return max(_TARGET_SECOND_DIFFERENCE, _RELATIVE_SECOND_DIFFERENCE * abs(loglik))


def _compute_step_factor(difference_ratio: float) -> float:
    """Return the correction of a step whose second difference is `difference_ratio` times the intended one."""
    if not math.isfinite(difference_ratio):
        return _OUT_OF_DOMAIN_FACTOR
    return math.pow(min(max(difference_ratio, _MAX_STEP_FACTOR**-2), _MAX_STEP_FACTOR**2), -0.5)


def _round_to_power_of_two(step: float) -> float:
    """Return the nearest power of two, which can be added to a parameter without rounding error."""
    return math.ldexp(0.5, math.frexp(1.41 * step)[1])


def _shift_coordinate(point: Floats, axis: int, step: float) -> list[float]:
    shifted = list(point)
    shifted[axis] += step
    return shifted
