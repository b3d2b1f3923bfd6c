"""Local maxima of a family of components whose likelihood has a kink or a jump at each row.

A parameter that positions one is scanned over the rows, and held while Newton's method fits the others. With
covariates each row has its own kink, so the kinks are smoothed over ever shorter distances instead.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import numpy as np

from wilks.models.components.breakpoints import (
    Breakpoint,
    compute_positions,
    compute_steps,
    find_breakpoints,
    fix_parameters,
    get_axis,
    select_nearby_rows,
)
from wilks.models.components.diagnosis import find_sound_points
from wilks.models.independent.kink_scan import predict_maxima
from wilks.models.independent.likelihood import Likelihood
from wilks.models.independent.smoothed_likelihood import SmoothedLikelihood
from wilks.models.regression.likelihood import RegressionLikelihood
from wilks.models.regression.smoothing import TOLERANCE_PER_WIDTH, SmoothedRegressionLikelihood
from wilks.numerics.arrays import Array
from wilks.numerics.tolerances import LOGLIK_TOLERANCE
from wilks.optimize.multistart import SEARCH_TOLERANCE, run_multistart, select_top_per_group
from wilks.optimize.newton import OptimizeResult, maximize_objective
from wilks.optimize.objective import Objective

_STALLED_GAIN = 1e-2
"""Shortened steps that promise less are closing in on a kink, which a scan of the rows finds more cheaply."""
_MAX_ITERATIONS, _MAX_BACKTRACKS = 30, 12
"""A start that needs more is approaching a singularity."""
_SMOOTHED_LIMITS = 12, 6, _STALLED_GAIN
"""The iterations, backtracks and stalled gain that bring the kinks near enough to a maximum for the scans."""
_MAX_CYCLES = 20
"""Limit on the passes over the breakpoints, each of which is moved in turn."""
_SCAN_STAGES = ((np.inf, 6), (10.0, 32))
"""For each stage: how far below its group's best a start may be, and the consecutive rows to try on each side."""
_KINK_SCAN_STAGES = ((15.0, 2), (5.0, 32))
"""The same without jumps, where Newton's method has already brought every start near its maximum."""
_REFIT_COUNT, _MAX_PREDICTION_ERROR = 4, 0.3
"""A scan fits at most this many rows, whose predicted log-likelihood must be within this of the current one."""
SMOOTHING_WIDTHS = 0.05 * 5.0 ** -np.arange(10)
"""Relative to the spread of all rows. A wider first stage would flatten a narrow component."""
SEARCH_STAGE_COUNT = 3
"""The last of these first widths is the smallest whose curvature is stable enough for diagnosis and profiles."""


def list_kinks(model: Likelihood) -> list[str]:
    """Return the parameters that position a kink."""
    return [each.name for each in find_breakpoints(model.parametrization) if not each.is_endpoint]


def list_jumps(model: Likelihood) -> list[str]:
    """Return the parameters that position a jump."""
    return [each.name for each in find_breakpoints(model.parametrization) if each.is_jump]


def has_smoothed_kinks(model: Likelihood) -> bool:
    """Return whether the model has kinks that are smoothed, and not scanned."""
    return isinstance(model, RegressionLikelihood) and bool(list_kinks(model))


def list_scanned_breakpoints(model: Likelihood) -> list[Breakpoint]:
    """Return the breakpoints that are scanned over the rows."""
    breakpoints = find_breakpoints(model.parametrization)
    return [each for each in breakpoints if each.is_jump or not (each.is_endpoint or has_smoothed_kinks(model))]


def build_smooth_objective(model: Likelihood, released: str | None = None) -> Objective:
    """Return the likelihood with each kink smoothed or held, and each jump held, apart from the one `released`."""
    constrained_names = [each.name for each in list_scanned_breakpoints(model) if each.name != released]
    return fix_parameters(_smooth_kinks(model) if has_smoothed_kinks(model) else model, model, constrained_names)


def build_profile_objective(model: Likelihood) -> Objective:
    """Return the likelihood with each kink smoothed and each jump held."""
    return fix_parameters(_smooth_kinks(model), model, list_jumps(model))


def _smooth_kinks(model: Likelihood, width: float = SMOOTHING_WIDTHS[SEARCH_STAGE_COUNT - 1]) -> Objective:
    if has_smoothed_kinks(model):
        return SmoothedRegressionLikelihood(cast(RegressionLikelihood, model), width)
    axes = [get_axis(model, name) for name in list_kinks(model)]
    return SmoothedLikelihood(model, *axes) if axes else model


def reduce_smoothing(model: Likelihood, point: Array, widths: Sequence[float] | Array) -> Array:
    """Return the maximum that is reached from `point` as the kinks of a regression are smoothed over `widths`."""
    groups = np.arange(model.group_count)
    for width in widths:
        objective = fix_parameters(_smooth_kinks(model, width), model, list_jumps(model))
        point = maximize_objective(objective, point, groups, TOLERANCE_PER_WIDTH * width, _MAX_ITERATIONS).point
    return point


def locate_breakpoints(model: Likelihood, start: Array, groups: Array) -> Array:
    """Return the point near each `start` that no move of one breakpoint improves.

    Starts with the same entry of `groups` share their data. Of those that meet, all but the first become NaN.
    """
    point, problems = start.copy(), np.arange(model.group_count)
    if has_smoothed_kinks(model):
        point = reduce_smoothing(model, point, SMOOTHING_WIDTHS[:SEARCH_STAGE_COUNT])
    elif list_kinks(model):
        smoothed = build_profile_objective(model)
        point = maximize_objective(smoothed, point, problems, _STALLED_GAIN, *_SMOOTHED_LIMITS).point
    if not (breakpoints := list_scanned_breakpoints(model)):
        return point
    objective, loglik = build_smooth_objective(model), np.full(len(problems), -np.inf)

    def keep_improvements(candidates: Array, owners: Array) -> None:
        def is_sound(result: OptimizeResult, status: Array, indices: Array) -> Array:
            return find_sound_points(model, result.point, owners[indices], status)

        best = run_multistart(
            objective,
            candidates,
            owners,
            accept=is_sound,
            max_iterations=_MAX_ITERATIONS,
            max_backtracks=_MAX_BACKTRACKS,
        )
        is_higher = best.result.evaluation.value > loglik[best.groups]
        improved = best.groups[is_higher]
        point[:, improved], loglik[improved] = best.result.point[:, is_higher], best.result.evaluation.value[is_higher]

    keep_improvements(point.copy(), problems)
    for max_deficit, near_count in _SCAN_STAGES if list_jumps(model) else _KINK_SCAN_STAGES:
        best_logliks = np.full(groups.max() + 1, -np.inf)
        np.fmax.at(best_logliks, groups, loglik)
        active = np.flatnonzero(best_logliks[groups] - loglik < max_deficit)
        for _ in range(_MAX_CYCLES):
            previous_loglik = loglik.copy()
            for each in breakpoints:
                is_duplicate = _find_duplicates(groups, loglik, compute_positions(model, each.name, point))
                point[:, is_duplicate], loglik[is_duplicate] = np.nan, np.nan
                if len(active := active[~is_duplicate[active]]):
                    keep_improvements(*_scan_rows(model, each, point, active, loglik, near_count))
                    keep_improvements(*_search_between_rows(model, each, point, active, loglik))
            if not len(active := active[loglik[active] > previous_loglik[active] + LOGLIK_TOLERANCE]):
                break
    return point


def _find_duplicates(groups: Array, loglik: Array, positions: Array) -> Array:
    """Return the starts that have met an earlier one. Maxima with exchanged components differ only in `positions`."""
    keys = np.array([groups, np.round(loglik / LOGLIK_TOLERANCE), positions.astype(np.float32)])
    is_duplicate: Array = np.isfinite(loglik)
    is_duplicate[np.unique(keys, axis=1, return_index=True)[1]] = False
    return is_duplicate


def _scan_rows(
    model: Likelihood, moved: Breakpoint, point: Array, problems: Array, loglik: Array, near_count: int
) -> tuple[Array, Array]:
    """Return the points with `moved` at the other rows that promise the highest maxima, and their problems."""
    positions, axis = compute_positions(model, moved.name, point)[problems], get_axis(model, moved.name)
    indices, rows = select_nearby_rows(model.dataset.select_groups(problems), moved, positions, near_count)
    candidates = point[:, owners := problems[indices]]
    candidates[axis] = compute_steps(model, moved, owners, rows, moved.side)
    maxima = predict_maxima(build_smooth_objective(model), candidates, owners)
    is_promising = (maxima > loglik[owners] - _MAX_PREDICTION_ERROR) & (candidates[axis] != point[axis, owners])
    best = select_top_per_group(owners, np.where(is_promising, maxima, np.nan), _REFIT_COUNT)
    return candidates[:, best], owners[best]


def _search_between_rows(
    model: Likelihood, moved: Breakpoint, point: Array, problems: Array, loglik: Array
) -> tuple[Array, Array]:
    """Return the maxima with `moved` beside its row, where the likelihood rises on one side, and their problems."""
    owners, sides, axis = np.tile(problems, 2), np.repeat([-2, 2], len(problems)), get_axis(model, moved.name)
    objective, starts = build_smooth_objective(model, moved.name), point[:, owners]
    starts[axis] = compute_steps(model, moved, owners, compute_positions(model, moved.name, point)[owners], sides)
    evaluation = objective(starts, owners)
    is_rising = (evaluation.score[axis] * sides > 0) & (evaluation.value > loglik[owners] - LOGLIK_TOLERANCE)
    starts, owners = starts[:, is_rising], owners[is_rising]
    if len(owners):
        limits = _MAX_ITERATIONS, _MAX_BACKTRACKS, _STALLED_GAIN
        starts = maximize_objective(objective, starts, owners, SEARCH_TOLERANCE, *limits).point
    return starts, owners
