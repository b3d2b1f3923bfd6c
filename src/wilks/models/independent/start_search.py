"""Starting values for a family without a rule: a grid search, then a coordinate search from the best candidates."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping

import numpy as np

from wilks.data.dataset import Dataset
from wilks.families.family import Family, Values
from wilks.families.initialization_data import InitializationData
from wilks.families.starting_values import SummaryStatistics, generate_start_candidates
from wilks.models.independent.bounded_likelihood import BoundedSupportLikelihood, build_likelihood
from wilks.models.independent.matched_starts import generate_matched_candidates
from wilks.models.maximization import compute_reference_values
from wilks.models.parametrization import Parametrization
from wilks.numerics.arrays import Array
from wilks.numerics.tolerances import TINY
from wilks.optimize.diagnosis import Status
from wilks.optimize.multistart import run_multistart
from wilks.optimize.newton import OptimizeResult
from wilks.symbolic.emit import evaluate_expression

_QUANTILE_COUNT = 16
"""Rows that stand for a group in the grid search; three times as many for three or more parameters."""
_MAX_GRID_SIZE = 2048
"""A larger grid is sampled at random."""
_SUBSAMPLE_ROW_COUNT = 1000
"""Rows on which the best candidates are compared by Newton's method."""
_MAX_BLOCK_ELEMENTS = 2**17
"""Log-densities evaluated at once, which bounds the memory."""
_MATCHED_BLOCK_SIZE = 128
"""Groups whose matched candidates are held at once."""
_COLLAPSED_DISTANCE = 0.01
"""An unconverged endpoint within this fraction of the mean spacing is approaching the sample extreme."""
_PROBE_STEP, _MAX_NOISE = 1e-11, 1e-3
"""A log-likelihood that changes by more than the second over this relative step is mostly rounding error."""
_MAX_LINK_DISTANCE = 8.0
"""The longest move from a candidate on a log or logit scale. Much further out, formulas return rounding error."""
_STEP_MULTIPLIERS = np.array([1.0, -1.0, 0.25, -0.25, 4.0, -4.0])
"""The moves that are tried along a coordinate, in units of its step size."""
_MAX_SWEEPS, _STEP_REDUCTION, _STEP_EXPANSION = 12, 0.2, 3.0
"""A step without a gain shrinks, unless the point is infeasible, in which case it grows to find the support."""
_MIN_MOVE_GAIN, _MIN_SWEEP_GAIN = 1e-3, 0.01
"""Gains in mean log-density that accept a move and continue the coordinate search; Newton's method does the rest."""


def search_starting_values(
    parametrization: Parametrization, data: InitializationData, fixed_values: Values, hint: Values
) -> dict[str, Array]:
    """Return (groups, candidates) values of each working parameter, best first, with `hint` as one more candidate."""
    names = [name for name in parametrization.links if name not in fixed_values]
    weights = None if data.weights is None else np.atleast_2d(data.weights)
    data = InitializationData(np.atleast_2d(data.x), weights, data.columns)
    count, summaries = len(data.x), SummaryStatistics(data)
    x, columns = _select_quantile_rows(data, _QUANTILE_COUNT * (1 if len(names) < 3 else 3))
    constrained_values = {name: value + np.zeros((count, 1)) for name, value in fixed_values.items()}
    is_unrestricted = not hint and len(names) == len(parametrization.links)
    best = _search_matched_candidates(parametrization, x, constrained_values) if is_unrestricted else None
    if best is None:
        options = [_list_candidates(parametrization.family, name, summaries, hint) for name in names]
        best = _search_grid(parametrization, x, columns | constrained_values, dict(zip(names, options, strict=True)))
    constants = {name: value + 0 * best[0] for name, value in constrained_values.items()}
    return constants | dict(zip(names, best, strict=True))


def _list_candidates(family: Family, name: str, summaries: SummaryStatistics, hint: Values) -> Array:
    """Return (groups, candidates) values within the range of parameter `name`. The first is from `hint`."""
    bounds, zeros = family.ranges[name], np.zeros((len(summaries.initial_data.x), 1))
    values = [hint.get(name, bounds.typical_value), *generate_start_candidates(family, name, summaries)]
    table = np.hstack([value + zeros for value in values])
    is_valid = bounds.contains(table)
    return np.where(is_valid, table, bounds.typical_value)[:, is_valid.any(0) | (np.arange(len(values)) == 0)]


def _search_grid(parametrization: Parametrization, x: Array, other_values: Values, options: dict[str, Array]) -> Array:
    """Return the best points, (parameters, groups, candidates), from combinations of each parameter's `options`."""
    choices = _build_index_grid([option.shape[1] for option in options.values()])
    blocks, size = [], max(1, _MAX_BLOCK_ELEMENTS // (choices.shape[1] * 2))
    for rows in (slice(first, first + size) for first in range(0, len(x), size)):
        search = _StartSearch(parametrization, x[rows], {name: v[rows] for name, v in other_values.items()}, [*options])
        grid = [option[rows][:, choice] for option, choice in zip(options.values(), choices, strict=True)]
        blocks.append(search.select_best_candidates(np.array(grid)))
    return np.concatenate(blocks, axis=1)


def _search_matched_candidates(parametrization: Parametrization, x: Array, fixed_values: Values) -> Array | None:
    """Like `_search_grid`, for a family with a free location and scale. Return None for any other."""
    names, blocks = list(parametrization.links), []
    for rows in np.array_split(np.arange(len(x)), 1 + len(x) // _MATCHED_BLOCK_SIZE):
        if (points := generate_matched_candidates(parametrization, x[rows])) is None:
            return None
        search = _StartSearch(parametrization, x[rows], {name: v[rows] for name, v in fixed_values.items()}, names)
        logliks = search.compute_mean_log_density(points.reshape(*points.shape[:2], -1)).reshape(points.shape[1:])
        points = np.take_along_axis(points, logliks.argmax(2)[None, ..., None], 3)[..., 0]
        blocks.append(_select_by_rank(points, logliks.max(2), 2 * len(names) - 3))
    return np.concatenate(blocks, axis=1)


def _select_by_rank(points: Array, logliks: Array, count: int) -> Array:
    """Return each group's `points` of ranks 0, 1, 4, 9 and so on, since the best ones tend to be similar."""
    ranks = np.minimum(np.arange(min(count, points.shape[2])) ** 2, points.shape[2] - 1)
    return np.take_along_axis(points, np.argsort(-logliks, axis=1, kind="stable")[None, :, ranks], 2)


def select_best_reference_values(parametrization: Parametrization, dataset: Dataset, candidates: Array) -> Array:
    """Return the reference values at each group's highest maximum from (parameters, groups, count) `candidates`.

    A group without one keeps its first candidate, and one whose supremum is at a boundary keeps the candidate that
    leads there, so that the fit itself makes the diagnosis.
    """
    groups = np.repeat(np.arange(candidates.shape[1]), candidates.shape[2])
    subsample = dataset.subsample_rows(_SUBSAMPLE_ROW_COUNT).select_groups(groups)
    model = build_likelihood(parametrization, subsample, candidates.reshape(len(candidates), -1))
    points, problems = np.zeros((len(model.max_step), len(groups))), np.arange(len(groups))

    def is_accepted(result: OptimizeResult, status: Array, _: Array) -> Array:
        if not isinstance(model, BoundedSupportLikelihood):
            return np.less_equal(status, Status.BOUNDARY)
        # The likelihood may be unbounded as an endpoint approaches the data. Any other divergence competes.
        mean_spacing = np.ptp(model.endpoint_bounds[0], axis=0) / subsample.n
        distance = model.compute_min_endpoint_distance(result.point, problems)
        noise = np.abs(model(result.point * (1 + _PROBE_STEP), problems).value - result.evaluation.value)
        return np.logical_or(status == Status.OK, distance > _COLLAPSED_DISTANCE * mean_spacing) & (noise < _MAX_NOISE)

    best = run_multistart(
        model, points, groups, problems=problems, accept=is_accepted, max_iterations=30, max_backtracks=8
    )
    points[:, best.start_indices] = np.where(best.status == Status.OK, best.result.point, 0.0)
    reference_values = candidates[..., 0].copy()
    reference_values[:, best.groups] = compute_reference_values(model, points)[:, best.start_indices]
    return reference_values


def _select_quantile_rows(data: InitializationData, count: int) -> tuple[Array, dict[str, Array]]:
    """Return the minimum, the maximum and `count` evenly spaced quantiles (or all rows), with their other columns."""
    size, order = data.x.shape[1], np.argsort(data.x)
    levels = np.concatenate([[0, 1], (np.arange(count) + 0.5) / count])
    if data.weights is not None:
        cumulative_weights = np.take_along_axis(data.weights, order, 1).cumsum(1)
        ranks = np.stack([(cumulative_weights < level * cumulative_weights[:, -1:]).sum(1) for level in levels], axis=1)
    else:
        ranks = (np.array([0, size, *range(size)]) if size <= count else (levels * size).astype(np.intp))[None]
    rows = np.take_along_axis(order, np.minimum(ranks, size - 1), 1)

    def select_rows(column: Array) -> Array:
        return np.take_along_axis(np.atleast_2d(column), rows, 1)

    return select_rows(data.x), {name: select_rows(column) for name, column in data.columns.items()}


def _build_index_grid(sizes: Collection[int]) -> Array:
    """Return (parameters, candidates) indices of every combination of options, or a seeded sample of a large grid."""
    if math.prod(sizes) <= _MAX_GRID_SIZE:
        return np.indices(tuple(sizes)).reshape(len(sizes), -1)
    choices = np.random.default_rng(0).integers(np.array(list(sizes))[:, None], size=(len(sizes), 2 * _MAX_GRID_SIZE))
    choices[:, 0] = 0
    return choices


class _StartSearch:
    """A derivative-free search, with `x` as (groups, rows) and points as (parameters, groups, candidates)."""

    def __init__(
        self, parametrization: Parametrization, x: Array, other_values: Mapping[str, Array], names: list[str]
    ) -> None:
        self.family, self.x, self.other_values, self.names = parametrization.family, x, other_values, names
        self.ranges = [self.family.ranges[name] for name in names]

    def compute_mean_log_density(self, points: Array) -> Array:
        """Return the mean log-density of the quantile rows, or -inf if any row has zero density."""
        batch, block_results = max(1, _MAX_BLOCK_ELEMENTS // self.x.size), []
        for first in range(0, points.shape[2], batch):
            block, x = points[:, :, first : first + batch, None], self.x[:, None]
            values = {"x": x, **{name: value[:, None] for name, value in self.other_values.items()}}
            values |= dict(zip(self.names, block, strict=True))
            logliks = evaluate_expression(self.family.log_density, values) + 0 * (x + block[0])
            lowest, highest = (evaluate_expression(endpoint, values) for endpoint in self.family.support)
            is_feasible = ((x >= lowest) & (x <= highest) & np.isfinite(logliks)).all(2)
            block_results.append(np.where(is_feasible, logliks[..., 2:].mean(2), -np.inf))
        return np.hstack(block_results)

    def select_best_candidates(self, points: Array) -> Array:
        """Return a few of the best `points`, improved by coordinate search, best first."""
        count = 2 if len(self.names) == 1 else 3 * len(self.names) - 2
        points = _select_by_rank(points, self.compute_mean_log_density(points), count)
        points, logliks = self._run_coordinate_search(points)
        return np.take_along_axis(points, np.argsort(-logliks, axis=1, kind="stable")[None], 2)

    def _run_coordinate_search(self, points: Array) -> tuple[Array, Array]:
        """Improve `points` one parameter at a time with adaptive steps, and return them with their log-densities."""
        logliks, initial_points = self.compute_mean_log_density(points), points.copy()
        data_scale = np.ptp(self.x[:, 2:], axis=1, keepdims=True) / 8
        step_sizes = np.ones(points.shape)
        for index, bounds in enumerate(self.ranges):
            if bounds.link == "identity":
                magnitudes = np.abs(points[index])
                is_location = (np.abs(points[index] - self.x[:, :1]) < 40 * data_scale) & (magnitudes > 2)
                step_sizes[index] = np.where(is_location, data_scale, magnitudes / 2 + TINY)
        for _ in range(_MAX_SWEEPS):
            previous_logliks = logliks
            for index, bounds in enumerate(self.ranges):
                neighbors = np.repeat(points[..., None], len(_STEP_MULTIPLIERS), axis=3)
                neighbors[index] = bounds.apply_step(neighbors[index], step_sizes[index, ..., None] * _STEP_MULTIPLIERS)
                new_values = self.compute_mean_log_density(neighbors.reshape(*points.shape[:2], -1))
                new_values = new_values.reshape(neighbors.shape[1:])
                origin = bounds.compute_reference_value(initial_points[index, ..., None])
                is_near = np.abs(bounds.compute_step(origin, neighbors[index])) < _MAX_LINK_DISTANCE
                new_values[~(bounds.contains(neighbors[index]) & (is_near | (bounds.link == "identity")))] = -np.inf
                choice, is_better = new_values.argmax(2), new_values.max(2) > logliks + _MIN_MOVE_GAIN
                best_neighbors = np.take_along_axis(neighbors[index], choice[..., None], 2)[..., 0]
                points[index] = np.where(is_better, best_neighbors, points[index])
                failure_factors = np.where(logliks > -np.inf, _STEP_REDUCTION, _STEP_EXPANSION)
                step_sizes[index] *= np.where(is_better, np.abs(_STEP_MULTIPLIERS[choice]), failure_factors)
                logliks = np.where(is_better, new_values.max(2), logliks)
            if (logliks - previous_logliks < _MIN_SWEEP_GAIN).all():
                break
        return points, logliks
