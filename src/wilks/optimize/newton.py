"""Newton's method with a line search for a batch of problems, each of which stops independently of the others."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wilks.numerics.arrays import Array, Numeric, all_true, any_true
from wilks.numerics.linalg import compose_absolute_inverse, compute_scaled_eigenpairs, dot, matvec
from wilks.numerics.tolerances import LOGLIK_ROUNDING
from wilks.optimize.line_search import expand_steps, shorten_steps
from wilks.optimize.newton_backends import Backend, select_backend
from wilks.optimize.objective import Objective, ObjectiveEvaluation

MAX_ITERATIONS = 150
"""Enough for a coordinate that tends to a boundary, about one unit per iteration, to reach the next constant."""
DIVERGENCE_THRESHOLD = 120.0
"""A coordinate on a log or logit scale has diverged beyond this."""
SAFEGUARD_START_ITERATION = 5
"""A regular problem with a good start converges within this many iterations, so it never pays for the safeguards."""
_SADDLE_DECREMENT, _SADDLE_EIGENVALUE = 1e-4, -1e-6
"""A point with a smaller decrement and a smaller scaled eigenvalue than these is a saddle."""
_SADDLE_STEP = 0.3
"""The step off a saddle, in units of the coordinates' curvature."""
_ZERO_DECREMENT, _MAX_SADDLE_STEP = 1e-13, 1e3
"""At a saddle with no gradient at all, a longer step than this follows rounding error, not curvature."""
_EXPANSION_GAIN = 0.6
"""A quadratic gains half the decrement, so a step that gains this fraction of it was too short."""
_MAX_BACKTRACKS = 30
"""This many reductions leave a step below the rounding error of the point."""
_MAX_STALLED_STEPS = 3
"""After this many shortened steps in a row that promise almost nothing, the iteration is at a kink."""
_BACKTRACK_RECOVERY = 3
"""A line search skips all but this many of the step lengths down to the one that the previous iteration accepted."""
_EMPTY_HISTORY = np.array([[np.inf], [0.0], [0.0]])


class OptimizeResult(NamedTuple):
    """Where each problem stopped. `evaluation` precedes the last, negligible, step."""

    point: Array
    evaluation: ObjectiveEvaluation
    converged: Array
    iteration_counts: Array


class FinalIterate(NamedTuple):
    """The maxima and their values, in a backend's number type. `packed` precedes the last, negligible, step."""

    point: Numeric
    value: Numeric
    packed: Numeric
    iteration: int


def maximize_objective(
    objective: Objective,
    start: Array,
    groups: Array,
    tolerance: Numeric,
    max_iterations: int = MAX_ITERATIONS,
    max_backtracks: int = _MAX_BACKTRACKS,
    stall_gain: float = 0.0,
) -> OptimizeResult:
    """Iterate until the Newton decrement, which is twice the predicted gain and has no units, is below `tolerance`.

    With `stall_gain`, a problem has also converged once several shortened steps in a row promise less, as at a kink.
    """
    backend = select_backend(objective, start)
    safeguards = Safeguards(objective, groups, tolerance, max_iterations, max_backtracks, stall_gain)
    if final := iterate_newton(backend, safeguards, backend.from_array(start)):
        evaluation = ObjectiveEvaluation(backend.to_array(final.packed), len(start))
        evaluation.value[:] = final.value
        converged, iteration_counts = np.ones(len(groups), dtype=bool), np.full(len(groups), final.iteration)
        return OptimizeResult(backend.to_array(final.point), evaluation, converged, iteration_counts)
    assert safeguards.result is not None
    return safeguards.result


def iterate_newton(backend: Backend, safeguards: Safeguards, point: Numeric) -> FinalIterate | None:
    """Iterate from `point`. Return None unless all problems converge at once: `safeguards` then has the result."""
    first_safeguarded = min(SAFEGUARD_START_ITERATION, safeguards.max_iterations)
    packed = backend.evaluate(point, safeguards.groups)
    value = backend.get_value(packed)
    for iteration in range(safeguards.max_iterations + 1):
        decrement, squared_length, step = backend.compute_step(packed)
        is_safeguarded, is_short = iteration >= first_safeguarded, squared_length < 1
        if is_safeguarded or not backend.all_true(is_short & (decrement > safeguards.tolerance)):
            is_converged = is_short & (decrement <= safeguards.tolerance) & (value > -math.inf)
            if safeguards.result is None and backend.all_true(is_converged):
                return FinalIterate(backend.add(point, step), value + 0.5 * decrement, packed, iteration)
            arrays = map(backend.to_array, (point, packed, step, decrement))
            if not (active := safeguards.revise_steps(iteration, *arrays)):
                break
            point, packed, step, decrement = map(backend.from_array, active)
            value = backend.get_value(packed)
        trial = backend.add(point, step)
        candidate = backend.evaluate(trial, safeguards.groups)
        min_value, value = value - LOGLIK_ROUNDING, backend.get_value(candidate)
        is_accepted = backend.all_true(value >= min_value)
        if is_safeguarded or not is_accepted:
            arrays = map(backend.to_array, (point, packed, step, decrement, candidate))
            trial, candidate = map(backend.from_array, safeguards.search_line(iteration, is_accepted, *arrays))
            value = backend.get_value(candidate)
        point, packed = trial, candidate
    return None


@dataclass(slots=True)
class Safeguards:
    """What the iteration needs where full Newton steps do not converge at once. It works on arrays."""

    objective: Objective
    groups: Array
    tolerance: Numeric
    max_iterations: int
    max_backtracks: int = _MAX_BACKTRACKS
    stall_gain: float = 0.0
    result: OptimizeResult | None = None
    """Final for the problems that have stopped; None until one has."""
    indices: Array | None = None
    """The problems of `result` that are still active, to which `groups` and `tolerance` belong."""
    last_search: tuple[int, Array] | None = None
    """The iteration of the last line search, and what `_get_history` returns in the next."""

    def _get_history(self, iteration: int) -> Array:
        """Return the previous iteration's decrements (-1 if it failed), step reductions and stalled steps in a row."""
        if self.last_search and self.last_search[0] == iteration - 1:
            return self.last_search[1]
        return _EMPTY_HISTORY.repeat(len(self.groups), axis=1)

    def revise_steps(
        self, iteration: int, point: Array, packed: Array, step: Array, decrement: Array
    ) -> tuple[Array, Array, Array, Array] | None:
        """Stop the problems that are done. Return the arrays of the others, with clipped ascent steps, or None."""
        evaluation, max_step = ObjectiveEvaluation(packed, len(point)), self.objective.max_step
        if not all_true(np.isfinite(decrement + evaluation.value)):
            _replace_indefinite_steps(evaluation, step, decrement)
        converged, stopped = decrement <= self.tolerance, ~np.isfinite(decrement)
        if iteration >= SAFEGUARD_START_ITERATION:
            previous_decrement, _, stall_counts = self._get_history(iteration)
            if self.stall_gain:
                is_stalled = stall_counts >= _MAX_STALLED_STEPS
                step[:, is_stalled], decrement[is_stalled] = 0.0, 0.0
                converged |= is_stalled
            has_failed = previous_decrement < 0
            converged |= (decrement < LOGLIK_ROUNDING) & (decrement > 0.5 * previous_decrement)
            converged |= has_failed & (decrement < 100 * LOGLIK_ROUNDING)
            stopped |= has_failed | ((np.abs(point) > DIVERGENCE_THRESHOLD) & (max_step < np.inf)).any(0)
        if not any_true(stopped := stopped | converged | (iteration == self.max_iterations)):
            return point, packed, clip_step(step, max_step), decrement
        final_point = np.where(converged & (np.abs(step) < max_step).all(0), point + step, point)
        evaluation.value += np.where(converged, 0.5 * decrement, 0.0)
        self._store_result(OptimizeResult(final_point, evaluation, converged, np.full(len(converged), iteration)))
        if all_true(stopped):
            return None
        self._select_problems(active := np.flatnonzero(~stopped))
        step = clip_step(step.take(active, 1), max_step)
        return point.take(active, 1), packed[:, active], step, decrement[active]

    def _store_result(self, result: OptimizeResult) -> None:
        if self.result is None or self.indices is None:
            self.result = result
        else:
            update_result(self.result, self.indices, result)

    def _select_problems(self, active: Array) -> None:
        self.groups, self.indices = self.groups[active], active if self.indices is None else self.indices[active]
        if np.ndim(self.tolerance):
            self.tolerance = self.tolerance[active]
        if self.last_search:
            self.last_search = self.last_search[0], self.last_search[1][:, active]

    def search_line(
        self,
        iteration: int,
        is_accepted: bool,
        point: Array,
        packed: Array,
        step: Array,
        decrement: Array,
        ahead: Array,
    ) -> tuple[Array, Array]:
        """Return the next points and their packed evaluations, given those `ahead` at the end of the full steps."""
        evaluation, candidate = ObjectiveEvaluation(packed, len(point)), ObjectiveEvaluation(ahead, len(point))
        gain, history = candidate.value - evaluation.value, self._get_history(iteration)
        history[0] = decrement
        if is_accepted:
            trial, history[1:] = point + step, 0
        else:
            # Where the last step was shortened, this one probably needs as many reductions.
            trial_count = 1 + int(min(history[1].max(), _BACKTRACK_RECOVERY))
            history[1] = np.maximum(history[1] - _BACKTRACK_RECOVERY, 0)
            limits = history[1], trial_count, self.max_backtracks
            failed = shorten_steps(self.objective, point, self.groups, evaluation, step, candidate, *limits)
            trial = point + step
            trial[:, failed], candidate[failed], history[0, failed] = point[:, failed], evaluation[failed], -1.0
            if self.stall_gain:
                is_stalled = ~(gain > 0) & (dot(step, evaluation.score) < self.stall_gain)
                history[2] = np.where(is_stalled, history[2] + 1, 0)
        if iteration >= SAFEGUARD_START_ITERATION:
            is_short = gain > _EXPANSION_GAIN * np.maximum(history[0], LOGLIK_ROUNDING)
            expand_steps(self.objective, trial, self.groups, candidate, step, np.flatnonzero(is_short))
        self.last_search = iteration, history
        return trial, candidate.packed


def update_result(result: OptimizeResult, problems: Array, restarted: OptimizeResult) -> None:
    """Overwrite the entries of `result` at the indices `problems` with `restarted`."""
    result.point[:, problems], result.evaluation[problems], result.converged[problems] = restarted[:3]
    result.iteration_counts[problems] = restarted.iteration_counts


def clip_step(step: Array, max_step: Array) -> Array:
    """Return each problem's `step`, shortened if necessary so that no coordinate exceeds `max_step`."""
    length = np.abs(step)
    return step if all_true(length <= max_step) else step / np.fmax((length / max_step).max(0), 1.0)


def _replace_indefinite_steps(evaluation: ObjectiveEvaluation, step: Array, decrement: Array) -> None:
    """Overwrite `step` and `decrement` with those of an ascent direction where the objective is not concave."""
    indices = np.flatnonzero(~np.isfinite(decrement))
    indefinite = evaluation[indices]
    eigenvalues, eigenvectors = compute_scaled_eigenpairs(indefinite.information)
    direction = matvec(compose_absolute_inverse(eigenvalues, eigenvectors), indefinite.score)
    gain = dot(direction, indefinite.score)
    # At a saddle the gradient vanishes, so follow the eigenvector of positive curvature.
    is_saddle = (gain < _SADDLE_DECREMENT) & (eigenvalues[0] < _SADDLE_EIGENVALUE)
    escape = np.copysign(_SADDLE_STEP, dot(eigenvectors[:, 0], indefinite.score)) * eigenvectors[:, 0]
    step[:, indices] = direction = direction + np.where(is_saddle, escape, 0.0)
    must_continue = is_saddle & ((gain > _ZERO_DECREMENT) | (np.abs(direction) < _MAX_SADDLE_STEP).all(0))
    decrement[indices] = np.where(must_continue, np.maximum(gain, LOGLIK_ROUNDING), gain)
    decrement[~np.isfinite(evaluation.value)] = np.nan
