"""Further starting points for a heavy-tailed family, in which each level's likelihood can have several maxima."""

from __future__ import annotations

import numpy as np

from wilks.data.dataset import OFFSET
from wilks.models.density_properties import is_log_concave
from wilks.models.independent.starting_values import impute_censored_values
from wilks.models.regression.links import to_link_scale
from wilks.models.regression.starting_values import detect_location_shift
from wilks.models.wide.newton import NewtonResult, WideObjective
from wilks.numerics.arrays import Array
from wilks.numerics.tolerances import LOGLIK_TOLERANCE

_CANDIDATE_QUANTILES = np.linspace(0, 1, 9)
"""Each candidate centers a level on this quantile of its residuals, which for up to nine rows is every row."""
_MAX_ROUNDS = 10


def refine_levels(objective: WideObjective, result: NewtonResult) -> NewtonResult:
    """Return `result`, or a higher maximum reached by moving levels of the widest factor to other modes."""
    model = objective.model
    space, name = model.parametrization, model.modeled_parameter
    shift = detect_location_shift(space, name) if model.sparse_design.factors else None
    if shift is None or is_log_concave(space.base_parametrization):
        return result
    x = impute_censored_values(model.dataset)
    y = shift[1] * (np.log(x) if shift[0] else x) - model.dataset.columns.get(OFFSET, 0.0)
    y -= to_link_scale(space.links[name], model.get_reference_value(name))
    for _ in range(_MAX_ROUNDS):
        start = result.evaluation.point.copy()
        if not (changes := _find_better_levels(objective, start, y)).any():
            break
        start[: len(changes)] += changes
        if (refit := objective.maximize(start)) is None:
            break
        result = refit
    return result


def _find_better_levels(objective: WideObjective, point: Array, y: Array) -> Array:
    """Return the change in each level that raises its likelihood most, where `y` is on the scale of the step."""
    model = objective.model
    codes, level_count, _ = model.sparse_design.factors[0]
    steps, index = model.compute_steps(point), model.modeled_index
    residuals, sizes = y - steps[index], np.bincount(codes)
    positions = np.cumsum(sizes) - sizes + np.rint(_CANDIDATE_QUANTILES[:, None] * (sizes - 1)).astype(np.intp)
    candidates = np.vstack([np.zeros(level_count), residuals[np.lexsort((residuals, codes))][positions]])
    logliks = np.empty(candidates.shape)
    for candidate_index, changes in enumerate(candidates):
        values = model.evaluate_rows([*steps[:index], steps[index] + changes[codes], *steps[index + 1 :]])[0]
        logliks[candidate_index] = np.bincount(codes, objective.apply_weights(values))
    logliks[0] += LOGLIK_TOLERANCE
    best: Array = candidates[np.nan_to_num(logliks, nan=-np.inf).argmax(0), np.arange(level_count)]
    return best
