"""`SmoothedLikelihood`: a differentiable approximation of a likelihood with kinks, for Newton's method."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from wilks.models.independent.kink_information import apply_expected_information, estimate_curvature
from wilks.models.independent.likelihood import Likelihood, LikelihoodSolution
from wilks.models.independent.local_maximum import recenter_groups
from wilks.numerics.arrays import Array
from wilks.optimize.objective import ObjectiveEvaluation

_SMOOTHING_HALF_WIDTH = 1e-5
"""The distance over which a kink is smoothed on either side, in standard errors."""
_MIN_RELATIVE_JUMP = 1e-4
"""A smaller change in the score across the smoothing interval, relative to the curvature's, is rounding error."""


class SmoothedLikelihood:
    """The likelihood averaged over a short interval of each coordinate that moves the kinks.

    Between kinks such a coordinate has little or no curvature, so the expected information is added.
    """

    def __init__(self, model: Likelihood, *axes: int) -> None:
        self.model, self.axes, self.max_step = model, axes, model.max_step
        origin = np.zeros((len(self.max_step), model.dataset.group_count))
        self.curvatures = np.array([estimate_curvature(model, origin, axis) for axis in axes])
        self.half_widths = _SMOOTHING_HALF_WIDTH / np.sqrt(self.curvatures)
        self.axis, self.curvature, self.half_width = axes[0], self.curvatures[0], self.half_widths[0]

    def __call__(self, point: Array, groups: Array, /) -> ObjectiveEvaluation:
        # The corners of the box of intervals are visited along one path, which crosses each coordinate's in turn.
        count, corner_count, widths = len(groups), len(self.axes) + 1, self.half_widths[:, groups]
        corners = np.repeat(point[:, None], corner_count, axis=1)
        for index, axis in enumerate(self.axes):
            corners[axis] += np.where(np.arange(corner_count) > index, 1, -1)[:, None] * widths[index]
        joined = self.model(corners.reshape(len(point), -1), np.tile(groups, corner_count))
        evaluations = [joined[index * count : (index + 1) * count] for index in range(corner_count)]
        evaluation = ObjectiveEvaluation((evaluations[0].packed + evaluations[-1].packed) / 2, len(point))
        for index, axis in enumerate(self.axes):
            _add_kink_terms(evaluation, evaluations[index], evaluations[index + 1], axis, widths[index])
        for axis, curvature in zip(self.axes, self.curvatures[:, groups], strict=True):
            evaluation.information[axis, axis] += (evaluation.information[axis, axis] < curvature / 2) * curvature
        return evaluation


def _add_kink_terms(
    evaluation: ObjectiveEvaluation, before: ObjectiveEvaluation, after: ObjectiveEvaluation, axis: int, width: Array
) -> None:
    """Update `evaluation` for any kink between `before` and `after`, which are 2 * `width` apart along `axis`."""
    jump = before.score - after.score - width * (before.information[axis] + after.information[axis])
    if (kink := jump[axis] * width > _MIN_RELATIVE_JUMP * _SMOOTHING_HALF_WIDTH**2).any():
        # The secant slope gives the fraction of the interval that lies before the kink.
        secant_slope, mean_slope = (after.value - before.value) / (2 * width), (before.score + after.score)[axis] / 2
        fraction = np.clip(0.5 + (secant_slope - mean_slope) / jump[axis], 0, 1)
        evaluation.value += np.where(kink, width * jump[axis] * fraction * (1 - fraction), 0.0)
        evaluation.score += np.where(kink, jump * (fraction - 0.5), 0.0)
        evaluation.information += np.where(kink, jump[:, None] * jump / (2 * width * jump[axis]), 0.0)


def make_smoothing_factory(axes: Sequence[int]) -> Callable[[Likelihood], SmoothedLikelihood]:
    """Return a picklable function that smooths a likelihood along `axes`."""
    return partial(_smooth_likelihood, tuple(axes))


def _smooth_likelihood(axes: tuple[int, ...], model: Likelihood) -> SmoothedLikelihood:
    return SmoothedLikelihood(model, *axes)


def smooth_solution(solution: LikelihoodSolution, is_regular: Array, axes: Sequence[int]) -> LikelihoodSolution:
    """Return `solution` with an objective smoothed along `axes` about the regular estimates, and their information."""
    model, point = recenter_groups(solution.model, solution.point, is_regular)
    smoothed = replace(solution, model=model, point=point, objective_factory=make_smoothing_factory(axes))
    return apply_expected_information(smoothed)
