"""The line search of Newton's method: shorten the steps that lose, and lengthen those that are far too short."""

from __future__ import annotations

import numpy as np

from wilks.numerics.arrays import Array
from wilks.numerics.tolerances import LOGLIK_RELATIVE_ROUNDING, LOGLIK_ROUNDING
from wilks.optimize.objective import Objective, ObjectiveEvaluation

BACKTRACK_FACTOR = 0.3
"""The fraction of a rejected step that is tried next."""
_MAX_BACKTRACK_BATCH = 64
"""Up to this many points cost little more than one, so a few problems try several shorter steps in one evaluation."""
_MAX_EXPANSIONS = 10
"""A step grows by up to a factor of 1,000 in one iteration."""


def shorten_steps(
    objective: Objective,
    point: Array,
    groups: Array,
    evaluation: ObjectiveEvaluation,
    step: Array,
    candidate: ObjectiveEvaluation,
    depths: Array,
    trial_count: int,
    max_backtracks: int,
) -> Array:
    """Shorten `step` and update `candidate` in place until the objective does not fall; return where it still does.

    `depths` holds the number of reductions of each step to skip, and is overwritten with the number applied. The first
    evaluation tries up to `trial_count` lengths, which affects only the cost.
    """
    min_value = evaluation.value - LOGLIK_ROUNDING - LOGLIK_RELATIVE_ROUNDING * np.abs(evaluation.value)
    depths *= (is_pending := ~(np.isfinite(candidate.packed).all(0) & (candidate.value > min_value)))
    step *= BACKTRACK_FACTOR**depths
    count = trial_count
    while len(rejected := np.flatnonzero(is_pending & (depths < max_backtracks))):
        count = min(count, max(1, _MAX_BACKTRACK_BATCH // len(rejected)))
        trial_steps = step[:, None, rejected] * BACKTRACK_FACTOR ** np.arange(1, count + 1)[:, None]
        trials = (point[:, None, rejected] + trial_steps).reshape(len(point), -1)
        shorter = objective(trials, np.tile(groups[rejected], count))
        is_finite = np.isfinite(shorter.packed).all(0).reshape(count, -1)
        is_accepted = is_finite & (shorter.value.reshape(count, -1) > min_value[rejected])
        is_accepted &= depths[rejected] + np.arange(count)[:, None] < max_backtracks
        first, columns = is_accepted.argmax(0), np.arange(len(rejected))
        is_pending[rejected] = is_rejected = ~is_accepted[first, columns]
        first[is_rejected] = count - 1
        step[:, rejected] = trial_steps[:, first, columns]
        candidate[rejected] = shorter[first * len(rejected) + columns]
        depths[rejected] += first + 1
        count = min(3 * count, max_backtracks)
    return np.flatnonzero(is_pending)


def expand_steps(
    objective: Objective, point: Array, groups: Array, evaluation: ObjectiveEvaluation, step: Array, indices: Array
) -> None:
    """Keep doubling the steps of `indices` in place while they gain: on an exponential, Newton's are far too short."""
    for _ in range(_MAX_EXPANSIONS):
        indices = indices[(np.abs(step[:, indices]) <= objective.max_step).all(0)]
        if not len(indices):
            return
        trial = point[:, indices] + step[:, indices]
        candidate = objective(trial, groups[indices])
        is_better = np.isfinite(candidate.packed).all(0) & (
            candidate.value > evaluation.value[indices] + LOGLIK_ROUNDING
        )
        indices = indices[is_better]
        point[:, indices], evaluation[indices] = trial[:, is_better], candidate[is_better]
        step[:, indices] *= 2
