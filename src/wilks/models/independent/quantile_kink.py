"""Log-densities that are linear on both sides of one kink, such as Laplace's, whose location estimate is a quantile."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np

from wilks.data.dataset import Dataset, select_subsample_indices
from wilks.families.density import generate_test_values
from wilks.families.family import Family
from wilks.families.ranges import REAL
from wilks.models.independent.likelihood import Likelihood, LikelihoodSolution
from wilks.models.independent.local_maximum import build_solution
from wilks.models.maximization import maximize_likelihood
from wilks.models.parametrization import Parametrization
from wilks.models.solution import ModelSpecification
from wilks.numerics.arrays import BLOCK_SIZE, Array
from wilks.symbolic.calculus import differentiate
from wilks.symbolic.emit import evaluate_expression

_DISTANCES = np.geomspace(1e-9, 1e6, 31)
"""Distances from the kink at which linearity is checked."""
_TIE_TOLERANCE = 1e-13
"""A cumulative fraction this close to the quantile level equals it, up to rounding error."""
_EQUALITY_TOLERANCE = 1e-12
"""Quantities that are equal in exact arithmetic agree to this after a formula's rounding errors."""
_CONTINUITY_TOLERANCE = 1e-6
"""The largest change in a continuous log-density across the smallest of `_DISTANCES`."""


@lru_cache(maxsize=64)
def find_quantile_kink(parametrization: Parametrization) -> tuple[str, float] | None:
    """Return the free parameter that is the position of the only kink, with its quantile level, or None."""
    family = parametrization.family.fix(**parametrization.public_family.fixed_parameters)
    if (
        family.discrete
        or parametrization.fixed_parameters != family.fixed_parameters.keys()
        or any(endpoint.free_names for endpoint in family.support)
    ):
        return None
    for name, link in parametrization.links.items():
        if (link.lower, link.upper) == REAL:
            levels = [_compute_quantile_level(family, name, values) for values in generate_test_values(family, 4)]
            if 0 < levels[0] < 1 and np.ptp(levels) < _EQUALITY_TOLERANCE:
                return name, levels[0]
    return None


def _compute_quantile_level(family: Family, name: str, values: dict[str, float]) -> float:
    """Return the fraction of rows below parameter `name` at which its score is 0; NaN if more than that matters."""
    sides = {**values, "x": values[name] + np.array([-_DISTANCES, _DISTANCES])}
    log_densities = evaluate_expression(family.log_density, sides)
    scores = evaluate_expression(differentiate(family.log_density, name), sides) + 0 * log_densities
    is_only_kink = all(
        abs(evaluate_expression(kink, {**values, "x": values[name]})) < _EQUALITY_TOLERANCE for kink in family.kinks
    )
    is_continuous = abs(log_densities[0, 0] - log_densities[1, 0]) < _CONTINUITY_TOLERANCE
    is_piecewise_linear = np.allclose(scores, scores[:, :1], _EQUALITY_TOLERANCE, 0)
    if not (is_only_kink and is_continuous and is_piecewise_linear):
        return math.nan
    return float(scores[1, 0] / (scores[1, 0] - scores[0, 0]))


def maximize_at_quantile(
    specification: ModelSpecification, model: Likelihood, name: str, level: float
) -> LikelihoodSolution:
    """Fit uncensored rows with `name` at the `level` quantile. The caller must replace the solution's information."""
    parametrization, dataset, reference_values = model.parametrization, model.dataset, model.reference_values.copy()
    reference_values[list(parametrization.ranges).index(name)] = _compute_group_quantiles(dataset, level)
    constrained_model = Likelihood(_fix_parameter(parametrization, name), dataset, reference_values)
    solution = build_solution(specification, constrained_model, maximize_likelihood(constrained_model))
    point = np.zeros((len(model.max_step), dataset.group_count))
    boundary_signs = np.zeros(point.shape, np.int8)
    other_axes = [axis for axis, other in enumerate(parametrization.links) if other != name]
    point[other_axes], boundary_signs[other_axes] = solution.point, solution.boundary_signs
    return replace(
        solution, model=model.with_dataset(dataset, reference_values), point=point, boundary_signs=boundary_signs
    )


@lru_cache(maxsize=64)
def _fix_parameter(parametrization: Parametrization, name: str) -> Parametrization:
    fixed_names = {*parametrization.fixed_parameters, name}
    return Parametrization(parametrization.public_family, fixed_names, parametrization.family)


def _compute_group_quantiles(dataset: Dataset, level: float) -> Array:
    """Return each group's `level` quantile, which is the midpoint where `level` falls between two rows."""
    result = np.zeros(dataset.group_count)
    for batch in dataset.observation_batches:
        x, size = batch.gather_column(dataset.columns["x"]), batch.shape[-1]
        if batch.weights is None:
            first, last = math.ceil(size * (level - _TIE_TOLERANCE)) - 1, math.floor(size * (level + _TIE_TOLERANCE))
            lower, upper = _select_order_statistics(x, max(first, 0), min(last, size - 1))
        else:
            order = x.argsort()
            cumulative_weights = np.take_along_axis(batch.weights, order, -1).cumsum(-1)
            ranks = (
                (cumulative_weights < (level + offset) * cumulative_weights[..., -1:]).sum(-1, keepdims=True)
                for offset in (-_TIE_TOLERANCE, _TIE_TOLERANCE)
            )
            lower, upper = (np.take_along_axis(x, np.take_along_axis(order, r, -1), -1)[..., 0] for r in ranks)
        result[batch.groups] = lower + (upper - lower) / 2
    return result


def _select_order_statistics(x: Array, first: int, last: int) -> tuple[Array, Array]:
    """Return the order statistics of the equal or adjacent ranks `first` and `last` along the last axis."""
    if x.shape[-1] > 4 * BLOCK_SIZE:
        # Floyd-Rivest selection: a subsample brackets both ranks, so that one pass leaves few rows to sort.
        subsample = np.sort(x[select_subsample_indices(np.array([len(x)]), np.array([BLOCK_SIZE]))])
        margin = 2 * math.sqrt(BLOCK_SIZE) * np.array([-1, 1])
        low, high = subsample.take((BLOCK_SIZE * first / len(x) + margin).astype(np.intp), mode="clip")
        below, between = 0, []
        for block in (x[start : start + 8 * BLOCK_SIZE] for start in range(0, len(x), 8 * BLOCK_SIZE)):
            is_at_least_low = block >= low
            below += len(block) - int(np.count_nonzero(is_at_least_low))
            between.append(block.compress(is_at_least_low & (block <= high)))
        if below <= first and last < below + sum(map(len, between)):
            x, first, last = np.concatenate(between), first - below, last - below
    ordered = np.sort(x)
    return ordered[..., first], ordered[..., last]
