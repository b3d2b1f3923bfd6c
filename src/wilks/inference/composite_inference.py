"""Limits and tests for a function of one inner quantity, from those of that quantity by any method.

The interval is the range of the function over the inner interval. So a value is rejected only if each of its preimages
is, and the nearest one on each side of the estimate decides that. Both read one table of monotone pieces.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from wilks.families.ranges import Range
from wilks.inference.method_results import InferenceResults
from wilks.inference.request import InferenceOptions
from wilks.inference.target_composition import Composition, find_composition
from wilks.inference.targets import Quantity, compute_estimate_and_error
from wilks.inference.wald import build_link_transform
from wilks.models.solution import Solution
from wilks.numerics.arrays import Array, Numeric
from wilks.numerics.monotone_pieces import MonotonePieces

_LimitFunction = Callable[[Solution, Sequence[Quantity], str, InferenceOptions], InferenceResults]
_TestFunction = Callable[[Solution, Sequence[Quantity], Numeric, str, InferenceOptions], InferenceResults]

_DENSE_DISTANCES = np.r_[np.sinh(np.linspace(0, 3, 65)), 10 * 2.0 ** np.arange(1, 8), 1e4, 1e6, 1e9, 1e15]
_SPARSE_DISTANCES = np.array([0.0, 3.0, 10.0, 100.0])
"""In standard errors on the link scale: the knots on each side of the estimate, for an expression and for a
distribution function. Up to a 95% limit, the first resolve an oscillation with a period of 0.2."""
_POLE_SPANNING_METHODS = ("auto", "exact")
"""These promise coverage. The others give the connected part of the confidence set that contains the estimate."""
_OPPOSITE_SIDES = {"both": "both", "lower": "upper", "upper": "lower"}
_MAX_CHUNK_GROUPS = 2048
"""Bounds the memory of a table, which has a few hundred values for each group."""


def compute_limits(
    solution: Solution, quantities: Sequence[Quantity], method: str, request: InferenceOptions, run: _LimitFunction
) -> InferenceResults | None:
    """Return the limits of `quantities`, given `run` for their inner quantities, or None if none has one."""
    compositions = {i: each for i, q in enumerate(quantities) if (each := find_composition(solution.model, q))}
    if not compositions:
        return None
    inner = [compositions[i].inner if i in compositions else quantity for i, quantity in enumerate(quantities)]
    results, unused = run(solution, inner, method, request), int(request.side == "lower")
    if request.side != "both":
        opposite = replace(request, side=_OPPOSITE_SIDES[request.side])
        other_results = run(solution, [inner[index] for index in compositions], method, opposite)
        results.values[list(compositions), unused] = other_results.values[:, unused]
    for index, composition in compositions.items():
        estimates, spans_poles = (
            compute_estimate_and_error(solution, composition.inner),
            method in _POLE_SPANNING_METHODS,
        )
        results.values[index] = map_limits(composition, estimates, results.values[index], spans_poles)
        if request.side != "both":
            results.values[index, unused] = np.where(solution.is_usable, quantities[index].bounds[unused], np.nan)
    return results


def compute_tests(
    solution: Solution,
    quantities: Sequence[Quantity],
    value: Numeric,
    method: str,
    request: InferenceOptions,
    run: _TestFunction,
) -> InferenceResults | None:
    """Return the tests that `compute_limits` inverts, or None if no quantity has an inner one."""
    if not any(compositions := [find_composition(solution.model, quantity) for quantity in quantities]):
        return None
    return InferenceResults.concatenate(
        _map_test(solution, each, value + np.zeros(len(solution.status)), method, request, run)
        if each
        else run(solution, [quantity], value, method, request)
        for quantity, each in zip(quantities, compositions, strict=True)
    )


def _iterate_tables(
    composition: Composition, estimates: tuple[Array, Array], ends: Array, spans_poles: bool
) -> Iterator[tuple[slice, Array, MonotonePieces]]:
    """Yield chunks of groups, their inner estimates, and the outer function between their `ends`, (2, groups)."""
    bounds = Range(*composition.inner.bounds)
    link, (estimate, error) = build_link_transform(bounds), estimates
    center, scale = link.forward(estimate), error * link.derivative(estimate)
    # An estimate on a boundary has no standard error, and an undetermined one no value.
    center, scale = np.where(np.isfinite(center), center, 0.0), np.where((scale > 0) & (scale < np.inf), scale, 1.0)
    distances = _SPARSE_DISTANCES if composition.is_distribution_function else _DENSE_DISTANCES
    distances = np.concatenate([-distances[:0:-1], distances])[:, None]
    for start in range(0, len(estimate), _MAX_CHUNK_GROUPS):
        chunk = slice(start, start + _MAX_CHUNK_GROUPS)
        (lower, upper), knots = ends[:, chunk], link.inverse(center[chunk] + scale[chunk] * distances)
        knots[len(knots) // 2] = np.where(bounds.contains(estimate[chunk]), estimate[chunk], knots[len(knots) // 2])
        knots = np.clip(knots[((lower < knots) & (knots < upper)).any(1)], lower, upper)
        table = MonotonePieces.from_knots(composition.evaluate_outer, np.vstack([lower, knots, upper]))
        yield chunk, estimate[chunk], table if spans_poles else table.restrict_to_branch(estimate[chunk])


def map_limits(
    composition: Composition, estimates: tuple[Array, Array], inner_limits: Array, spans_poles: bool
) -> Array:
    """Return the range of the outer function between `inner_limits`, (2, groups), given the inner estimate and error.

    Unless `spans_poles`, it omits the values beyond a pole at which the function changes sign.
    """
    limits, ends = np.empty(inner_limits.shape), np.sort(inner_limits, axis=0)
    for chunk, estimate, table in _iterate_tables(composition, estimates, ends, spans_poles):
        is_undefined = np.isnan(composition.evaluate_outer(estimate)[0]) & ~np.isnan(estimate)
        limits[:, chunk] = np.where(is_undefined | np.isnan(ends[1, chunk]), np.nan, table.compute_range())
    # One-sided bounds cross at a level below one half.
    return np.where(inner_limits[0] > inner_limits[1], limits[::-1], limits)


def _find_preimages(
    solution: Solution, composition: Composition, values: Array, spans_poles: bool
) -> tuple[Array, Array, Array]:
    """Return the inner estimate, the sign of `values` less the target there, and the nearest preimage on each side."""
    starts, signs, *preimages = np.empty((4, len(values)))
    ends = np.array(composition.inner.bounds)[:, None].repeat(len(values), axis=1)
    estimates = compute_estimate_and_error(solution, composition.inner)
    for chunk, estimate, table in _iterate_tables(composition, estimates, ends, spans_poles):
        starts[chunk] = start = np.where(np.isnan(estimate), table.points[len(table.points) // 2], estimate)
        target, levels = composition.evaluate_outer(start)[0], values[chunk]
        is_above = np.where(levels == target, table.compute_range()[1] > target, levels > target)
        signs[chunk] = np.where(np.isnan(target + 0 * np.sign(levels)), np.nan, np.where(is_above, 1.0, -1.0))
        for side, own_preimages in zip((-1, 1), preimages, strict=True):
            own_preimages[chunk] = table.find_first_crossings(start, side, levels, signs[chunk])
    return starts, np.where(solution.is_usable, signs, np.nan), np.array(preimages)


def _map_test(
    solution: Solution,
    composition: Composition,
    values: Array,
    method: str,
    request: InferenceOptions,
    run: _TestFunction,
) -> InferenceResults:
    """Return the test of the target against `values`, which is that of the inner quantity at one of their preimages."""
    starts, signs, preimages = _find_preimages(solution, composition, values, method in _POLE_SPANNING_METHODS)

    def test_inner(groups: Array, inner_values: Array, side: str) -> InferenceResults:
        subset = solution.select_groups(groups)
        return run(subset, [composition.inner], inner_values[groups], method, replace(request, side=side))

    # If a one-sided alternative points away from the estimate, the nearest preimage has the smallest p-value.
    weights = {"both": np.ones(len(values)), "upper": signs, "lower": -signs}[request.side]
    (statistic, pvalue), method_indices = (results := np.full((2, len(values)), np.nan)), np.zeros(len(values), np.intp)
    for side, own_preimages in zip((-1, 1), preimages, strict=True):
        for slope, inner_side in ((1, request.side), (-1, _OPPOSITE_SIDES[request.side])):
            if len(groups := np.flatnonzero(~np.isnan(own_preimages) & (side * signs == slope))):
                own = test_inner(groups, own_preimages, inner_side)
                # The statistic of an exact test is a count or a pivot, which has no direction.
                own.values[0, 0] *= np.where(own.method_names[0] == "exact", 1, slope)
                is_decisive = np.isnan(pvalue[groups]) | (weights[groups] * (own.values[0, 1] - pvalue[groups]) > 0)
                results[:, groups[is_decisive]] = own.values[0][:, is_decisive]
                method_indices[groups[is_decisive]] = own.method_indices[0, is_decisive]
    if len(groups := np.flatnonzero(np.isnan(preimages).all(0))):  # No parameters give the target these values.
        method_indices[groups] = test_inner(groups, starts, request.side).method_indices[0]
        statistic[groups] = -signs[groups] * np.inf
        pvalue[groups] = np.where(np.isnan(signs), np.nan, weights < 0)[groups]
    return InferenceResults(results[None], method_indices[None])
