"""Multistart search: maximize from a batch of starting points, and keep the highest local maximum of each group."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wilks.numerics.arrays import Array
from wilks.numerics.tolerances import LOGLIK_TOLERANCE
from wilks.optimize.diagnosis import Status, diagnose_convergence
from wilks.optimize.newton import OptimizeResult, maximize_objective
from wilks.optimize.objective import Objective, ObjectiveEvaluation

SEARCH_TOLERANCE = 1e-9
"""A Newton decrement that ranks maxima to well within `LOGLIK_TOLERANCE`."""
_MAX_SCREENING_BACKTRACKS = 8
"""A start that needs shorter steps is following a degenerate ridge, and would take most of the batch's evaluations."""


class Screening(NamedTuple):
    """A short first stage, after which only the starts that `is_promising` selects are run to convergence."""

    max_iterations: int
    is_promising: Callable[[OptimizeResult], Array]
    max_link_step: float = np.inf
    """A further limit on steps on a log or logit link. Far from a maximum, short steps need less backtracking."""


class _ShortStepObjective:
    """`objective` with at most `max_link_step` in each coordinate whose steps are limited."""

    def __init__(self, objective: Objective, max_link_step: float) -> None:
        self.objective, max_step = objective, objective.max_step
        self.max_step = np.where(max_step < np.inf, np.minimum(max_step, max_link_step), max_step)

    def __call__(self, point: Array, groups: Array, /) -> ObjectiveEvaluation:
        return self.objective(point, groups)


class BestMaxima(NamedTuple):
    """The highest accepted maximum of each group that has one, in increasing order of group."""

    groups: Array
    start_indices: Array
    result: OptimizeResult
    status: Array


def run_multistart(
    objective: Objective,
    starts: Array,
    groups: Array,
    tolerance: float = SEARCH_TOLERANCE,
    *,
    problems: Array | None = None,
    screening: Screening | None = None,
    accept: Callable[[OptimizeResult, Array, Array], Array] | None = None,
    **limits: int,
) -> BestMaxima:
    """Maximize `objective` from every column of `starts` in one batch, and return the best result of each group.

    `groups` holds the group in which each start competes, and `problems` its problem of `objective` if that differs,
    as when each start has its own reference values. `accept(result, status, start indices)` masks the valid maxima;
    by default these are interior maxima and limits at a parameter boundary. `limits` go to `maximize_objective`.
    """
    problems = groups if problems is None else problems
    indices, screening_iterations = np.arange(len(groups)), np.zeros(len(groups), dtype=int)
    if screening and len(indices):
        screening_limits = screening.max_iterations, _MAX_SCREENING_BACKTRACKS
        limited = _ShortStepObjective(objective, screening.max_link_step)
        screened = maximize_objective(limited, starts, problems, SEARCH_TOLERANCE, *screening_limits)
        indices = np.flatnonzero(screening.is_promising(screened))
        starts, screening_iterations = screened.point[:, indices], screened.iteration_counts[indices]
    if not len(indices):
        return BestMaxima(indices, indices, _make_empty_result(len(starts)), indices)
    result = maximize_objective(objective, starts, problems[indices], tolerance, **limits)
    result = result._replace(iteration_counts=result.iteration_counts + screening_iterations)
    status = diagnose_convergence(objective, result, problems[indices]).status
    is_accepted = accept(result, status, indices) if accept else status <= Status.BOUNDARY
    # An interior maximum wins a tie with a limit at a boundary.
    scores = result.evaluation.value + LOGLIK_TOLERANCE * (status == Status.OK)
    best = select_top_per_group(groups[indices], np.where(is_accepted, scores, np.nan), 1)
    best_result = OptimizeResult(
        result.point[:, best], result.evaluation[best], result.converged[best], result.iteration_counts[best]
    )
    return BestMaxima(groups[indices[best]], indices[best], best_result, status[best])


def _make_empty_result(dimension: int) -> OptimizeResult:
    evaluation = ObjectiveEvaluation.create_filled((dimension, 0))
    return OptimizeResult(np.zeros((dimension, 0)), evaluation, np.zeros(0, dtype=bool), np.zeros(0, dtype=int))


def select_top_per_group(groups: Array, scores: Array, max_count: int) -> Array:
    """Return the indices of each group's `max_count` highest finite `scores`, in increasing order of group."""
    indices = np.flatnonzero(np.isfinite(scores))
    indices = indices[np.lexsort((-scores[indices], groups[indices]))]
    ordered = groups[indices]
    return indices[np.arange(len(indices)) - np.searchsorted(ordered, ordered) < max_count]


def generate_quasirandom_points(dimension: int, count: int) -> Array:
    """Return (dimension, count) points of Roberts's low-discrepancy sequence in the unit cube."""
    golden_ratio = np.roots([1, *[0] * (dimension - 1), -1, -1]).real.max()
    points: Array = (0.5 + np.outer(golden_ratio ** -np.arange(1.0, dimension + 1), np.arange(1, count + 1))) % 1
    return points
