"""Model-averaged tail-area limits (Turek and Fletcher, 2012), from each model's own one-sided p-values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from wilks.errors import DataError
from wilks.inference import methods
from wilks.inference.ranking import compute_akaike_weights
from wilks.inference.request import InferenceOptions
from wilks.inference.targets import Quantity, build_quantity, compute_estimate_and_error
from wilks.models.solution import Solution
from wilks.numerics.arrays import Array
from wilks.numerics.roots import find_root
from wilks.numerics.special import get_scipy_special

_MIN_WEIGHT = 1e-3
"""A family with a smaller Akaike weight cannot change an averaged p-value by more than this."""
_NORMAL_SCORE_TOLERANCE = 1e-5
"""The error of a limit, in standard errors."""
_MAX_NORMAL_SCORE = 40.0
"""Replaces the infinite normal score of a p-value of 0 or 1."""


class WeightedModel(NamedTuple):
    solution: Solution
    quantity: Quantity
    weight: float


def weight_models(
    solutions: Mapping[str, Solution], aicc: Mapping[str, float], target: Any, at: Mapping[str, Any] | None
) -> list[WeightedModel]:
    """Return the solutions whose Akaike weights are not negligible, each with its own form of `target`."""
    weights = {name: weight for name, (_, weight) in compute_akaike_weights(aicc).items() if weight >= _MIN_WEIGHT}
    models = []
    for name, weight in weights.items():
        solution = solutions[name]
        quantity = build_quantity(solution.model, target, at)
        quantity.require_continuous("Average")
        if not np.isfinite(compute_estimate_and_error(solution, quantity)[0][solution.is_usable]).all():
            raise DataError(f"{quantity.label} is not finite in the {name} fit. Leave that out of families=.")
        models.append(WeightedModel(solution, quantity, weight / sum(weights.values())))
    return models


def compute_model_average(
    models: Sequence[WeightedModel], method: str, request: InferenceOptions
) -> tuple[Array, Array]:
    """Return the weighted mean of the estimates in each group, and its limits: (2, groups)."""
    estimates = [compute_estimate_and_error(solution, quantity)[0] for solution, quantity, _ in models]
    estimate = np.average(estimates, axis=0, weights=[model.weight for model in models])
    limits = _compute_tail_area_limits(models, method, request)
    if request.side == "both":  # One family with a small weight can move the mean of the estimates past a limit.
        limits = np.array([np.minimum(limits[0], estimate), np.maximum(limits[1], estimate)])
    return estimate, limits


def _compute_tail_area_limits(models: Sequence[WeightedModel], method: str, request: InferenceOptions) -> Array:
    """Return the values, (2, groups), at which the weighted mean of the one-sided p-values is the tail probability."""
    own_limits = np.array([methods.compute_limits(m.solution, [m.quantity], method, request).values[0] for m in models])
    # The averaged limit lies between the models' own.
    lowest, highest = own_limits.min(0), own_limits.max(0)
    limits = np.where(lowest == highest, lowest, np.nan)
    for side_index, side in enumerate(("lower", "upper")):
        if len(groups := np.flatnonzero(lowest[side_index] < highest[side_index])):
            one_sided = replace(request, level=1 - request.tail_probability, side=side)
            limits[side_index, groups] = _solve_limit(
                models, method, one_sided, groups, own_limits[:, side_index, groups]
            )
    return limits


def _solve_limit(
    models: Sequence[WeightedModel], method: str, request: InferenceOptions, groups: Array, own_limits: Array
) -> Array:
    """Return the limit on `request.side` in `groups`, given each model's: (models, groups)."""
    sign, ndtri = 1 if request.side == "lower" else -1, get_scipy_special().ndtri

    def compute_residual(values: Array, indices: Array) -> Array:
        pvalue = np.zeros(len(indices))
        for solution, quantity, weight in models:
            # A value outside one model's range for the target is tested at the end of that range.
            selected, clipped = solution.select_groups(groups[indices]), np.clip(values, *quantity.bounds)
            pvalue += weight * methods.compute_test(selected, quantity, clipped, method, request).values[0, 1]
        score = np.clip(ndtri(np.minimum(pvalue, 1.0)), -_MAX_NORMAL_SCORE, _MAX_NORMAL_SCORE)
        return sign * (score + request.normal_critical_value)

    is_finite, weights = np.isfinite(own_limits), np.array([[model.weight] for model in models])
    start = (weights * np.where(is_finite, own_limits, 0.0)).sum(0) / (weights * is_finite).sum(0)
    bracket = own_limits.min(0), own_limits.max(0)
    return find_root(
        compute_residual, *bracket, start, initial_step=np.abs(start), residual_tolerance=_NORMAL_SCORE_TOLERANCE
    )
