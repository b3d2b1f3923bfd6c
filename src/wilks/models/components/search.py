"""The multistart search of a family of components: all starts of all groups are one batch."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from wilks.data.dataset import Dataset
from wilks.families.combinators.components import ComponentFamily
from wilks.models.components.breakpoints import Breakpoint, compute_positions, compute_steps, find_breakpoints, get_axis
from wilks.models.components.certificate import can_certify, certify_maxima
from wilks.models.components.diagnosis import classify_results, diagnose_components
from wilks.models.components.extended import ExtendedLikelihood
from wilks.models.components.labels import (
    find_component_order,
    find_exchangeable_classes,
    label_classes,
    list_component_coordinates,
    permute_components,
)
from wilks.models.components.nonsmooth import build_smooth_objective, list_scanned_breakpoints, locate_breakpoints
from wilks.models.components.regression import initialize_components, partition_rows
from wilks.models.components.relocation import build_relocated_starts, count_relocation_rounds
from wilks.models.components.starting_values import (
    convert_to_reference_values,
    generate_windows,
    initialize_starts,
    split_rows_equally,
)
from wilks.models.independent.likelihood import Likelihood
from wilks.models.maximization import maximize_likelihood
from wilks.models.multimodal import MAX_RIVAL_COUNT, MAX_RIVAL_DEFICIT, stack_rival_starts
from wilks.models.regression.likelihood import RegressionLikelihood
from wilks.models.solution import ModelSpecification
from wilks.numerics.arrays import Array
from wilks.numerics.linalg import compute_newton_step, get_diagonal, invert_positive_definite, transform_covariance
from wilks.numerics.tolerances import LOGLIK_TOLERANCE
from wilks.optimize.diagnosis import Status
from wilks.optimize.multistart import Screening, run_multistart, select_top_per_group
from wilks.optimize.newton import OptimizeResult

_DECISIVE_COUNT, _DECISIVE_LOGLIK_MARGIN = 50, 10.0
"""A maximum is decisive if each component has this many rows, and every other start is this much lower."""
_SAME_MAXIMUM_LOGLIK = 1e-3
"""Two starts that are this close to convergence and to each other are approaching the same maximum."""
_SAME_MAXIMUM_DISTANCE = 0.3
"""In standard errors: maxima whose parameters are all this close are the same."""
_SCREENING_ITERATIONS = 12
"""Most starts are then near a maximum or a boundary, so that duplicates can be dropped."""
_SCREENING_STEP = 0.6
"""Longer steps in the log of a scale or the logit of a weight usually overshoot."""
_MAX_ITERATIONS = 60
"""A start that needs more is approaching a singularity."""
_POLE_DISTANCE = 0.02
"""As a fraction of the mean gap between rows: no nearer than the first row often is to a steep threshold."""
_FURTHER_ROUND_COUNT = 2
"""A search rarely gains in three consecutive rounds of relocation."""
_REGRESSION_START_FACTOR = 2
"""With covariates there are about this many times as many starts."""


class SearchResult(NamedTuple):
    """The start of each group's final maximization, and the status that the search found."""

    starts: Array
    """The reference values, and then the point."""
    rival_starts: Array
    status: Array
    is_decisive: Array


class _StartResults(NamedTuple):
    """The outcome of each start, along the last axis. Start i belongs to group i modulo the number of groups."""

    reference_values: Array
    points: Array
    maxima: Array
    informations: Array
    statuses: Array
    logliks: Array
    """NaN unless the result is sound."""
    min_counts: Array
    suprema: Array
    """The log-likelihood of a start that diverged without a collapse, away from any pole at a threshold."""


def count_start_elements(model: Likelihood) -> int:
    """Return about how many array elements the starts hold for each row of the data."""
    start_count = generate_windows(label_classes(model))[0].shape[1]
    return int(start_count * max(1, _REGRESSION_START_FACTOR * sum(map(len, model.dataset.designs.values()))))


def search_from_first_start(model: Likelihood, row_count: int) -> tuple[Array, Array]:
    """Return `SearchResult.starts` at the maximum from one start, and the groups in which no other start is needed."""
    family, dataset = cast(ComponentFamily, model.family), model.dataset.subsample_rows(row_count)
    start = initialize_starts(model, dataset, split_rows_equally(dataset, len(family.sources))[:, None])
    point, _, converged, _ = maximize_likelihood(start, max_iterations=_SCREENING_ITERATIONS)
    is_certified = converged & certify_maxima(start, point, _DECISIVE_COUNT)
    return _convert_to_full_starts(start, model.dataset.n, point, point), is_certified


def find_certifiable_groups(specification: ModelSpecification, model: Likelihood) -> Array:
    """Return the groups for which `search_from_first_start` may suffice."""
    is_large = model.dataset.group_sizes >= _DECISIVE_COUNT * len(cast(ComponentFamily, model.family).sources)
    return np.flatnonzero(is_large & (not specification.start and can_certify(model)))


def search_groups(specification: ModelSpecification, model: Likelihood, row_count: int) -> SearchResult:
    """Maximize from every start on at most `row_count` rows of each group, and keep the highest sound result."""
    dataset, count = model.dataset.subsample_rows(row_count), model.group_count
    results = _maximize_starts(*_build_starts(specification, model, dataset), count)
    results = _add_relocated_results(model, dataset, results)
    _, points, maxima, informations, statuses, logliks, min_counts, suprema = results
    problems, selected = np.arange(len(logliks)), _select_best_starts(results, count)
    starts = model.with_dataset(dataset.select_groups(problems % count), results.reference_values)
    status = np.where(np.isfinite(logliks), statuses, Status.NO_MAXIMUM)[selected].astype(np.int8)
    # If the data need a pole at a threshold, or a limit of its family, then a far lower maximum is not an estimate.
    status[(suprema.reshape(-1, count) > logliks[selected] + _DECISIVE_LOGLIK_MARGIN).any(0)] = Status.NO_MAXIMUM
    deficits = logliks[selected[problems % count]] - logliks
    ranks = np.argsort(np.lexsort((deficits, ~np.isin(problems, selected))))
    deficits[_find_repeated_maxima(starts, count, maxima, informations, logliks, ranks)] = deficits[selected] = np.nan
    is_decisive = (status == Status.OK) & (min_counts[selected] >= _DECISIVE_COUNT)
    is_decisive &= ~(deficits < _DECISIVE_LOGLIK_MARGIN).reshape(-1, count).any(0)
    is_rival = (statuses <= Status.BOUNDARY) & (deficits < MAX_RIVAL_DEFICIT)
    rivals = select_top_per_group(problems % count, np.where(is_rival, -deficits, np.nan), MAX_RIVAL_COUNT)
    kept = np.append(selected, rivals)
    # A boundary is diagnosed from the path toward it, so such a fit is repeated from its start.
    start = np.where((statuses == Status.OK) & np.isfinite(logliks), maxima, points)[:, kept]
    maximum = np.where(np.isfinite(logliks), maxima, points)[:, kept]
    full_starts = _convert_to_full_starts(starts.select_groups(kept), model.dataset.n[kept % count], maximum, start)
    own_starts, rival_starts = np.split(full_starts, [count], axis=1)
    rival_starts = stack_rival_starts(rivals % count, deficits[rivals], rival_starts, count)
    return SearchResult(own_starts, rival_starts, status, is_decisive)


def _maximize_starts(starts: Likelihood, points: Array, group_count: int, is_relocation: bool = False) -> _StartResults:
    """Maximize from each of `points`, and classify the results."""
    problems = np.arange(starts.group_count)
    points = locate_breakpoints(starts, points, problems % group_count)
    statuses, logliks, min_counts, suprema = np.full((4, len(problems)), np.nan)
    thresholds = [each for each in find_breakpoints(starts.parametrization) if each.is_endpoint and not each.is_jump]
    maxima, informations = points.copy(), np.full((len(points), *points.shape), np.nan)

    def accept_sound_results(result: OptimizeResult, status: Array, indices: Array) -> Array:
        subset = starts.select_groups(indices)
        statuses[indices], is_accepted, min_counts[indices] = classify_results(subset, result.point, status)
        logliks[indices], maxima[:, indices] = np.where(is_accepted, result.evaluation.value, np.nan), result.point
        informations[..., indices] = result.evaluation.information
        if thresholds:
            has_diverged = ~is_accepted & ~diagnose_components(subset, result.point).is_collapsed.any(0)
            suprema[indices] = np.where(
                has_diverged, _compute_loglik_off_poles(subset, result.point, thresholds), np.nan
            )
        return is_accepted

    def is_promising(result: OptimizeResult) -> Array:
        is_kept = _is_distinct(starts, group_count, result)
        if is_relocation:  # Many of these starts collapse, and would then run for all of `_MAX_ITERATIONS`.
            is_kept &= ~diagnose_components(starts, result.point).is_collapsed.any(0)
        return is_kept

    run_multistart(
        build_smooth_objective(starts),
        points,
        problems % group_count,
        problems=problems,
        screening=Screening(_SCREENING_ITERATIONS, is_promising, _SCREENING_STEP),
        accept=accept_sound_results,
        max_iterations=_MAX_ITERATIONS,
    )
    return _StartResults(starts.reference_values, points, maxima, informations, statuses, logliks, min_counts, suprema)


def _add_relocated_results(model: Likelihood, dataset: Dataset, results: _StartResults) -> _StartResults:
    """Append the results of moving components, in each round from the highest maximum that has not yet been used.

    Further rounds are only for the groups that have just found a higher maximum, or still have no sound one.
    """
    count, round_count = model.group_count, count_relocation_rounds(model)
    used_logliks = np.full((round_count + _FURTHER_ROUND_COUNT, 1, count), np.nan)
    for round_index in range(len(used_logliks) if round_count else 0):
        is_used = (np.abs(results.logliks.reshape(-1, count) - used_logliks) < _SAME_MAXIMUM_LOGLIK).any(0).ravel()
        logliks, highest = np.where(is_used, np.nan, results.logliks), _select_best_starts(results, count)
        if not len(groups := np.flatnonzero(~is_used[highest] | (round_index < round_count))):
            break
        best = _select_best_starts(results._replace(logliks=logliks), count)[groups]
        used_logliks[round_index, 0, groups], is_sound = logliks[best], np.isfinite(logliks[best])
        # A group with no such maximum uses a different starting point in each round.
        best = np.where(is_sound, best, best + round_index * count)
        point = np.where(is_sound, results.maxima[:, best], results.points[:, best])
        subset = model.with_dataset(dataset.select_groups(groups), results.reference_values[:, best])
        relocated = _maximize_starts(*build_relocated_starts(subset, point), len(groups), is_relocation=True)
        results = _StartResults(*map(partial(_append_starts, groups, count), results, relocated))
    return results


def _append_starts(groups: Array, group_count: int, values: Array, new_values: Array) -> Array:
    """Return `values` followed by `new_values`, which are for the starts of `groups`. The other groups get NaN."""
    padded = np.full((*new_values.shape[:-1], new_values.shape[-1] // len(groups), group_count), np.nan)
    padded[..., groups] = new_values.reshape(*padded.shape[:-1], len(groups))
    return np.concatenate([values, padded.reshape(*values.shape[:-1], -1)], axis=-1)


def _select_best_starts(results: _StartResults, group_count: int) -> Array:
    """Return the index of each group's highest sound result, or of its first start. An interior maximum wins a tie."""
    scores = results.logliks + LOGLIK_TOLERANCE * (results.statuses == Status.OK)
    start_indices = np.where(np.isfinite(scores), scores, -np.inf).reshape(-1, group_count).argmax(0)
    indices: Array = start_indices * group_count + np.arange(group_count)
    return indices


def _compute_loglik_off_poles(model: Likelihood, point: Array, thresholds: Sequence[Breakpoint]) -> Array:
    """Return the log-likelihood with each threshold moved outward, so that no row gains from a pole at it."""
    dataset, groups, moved = model.dataset, np.arange(model.group_count), point.copy()
    for each in thresholds:
        distances = _POLE_DISTANCE * np.ptp(each.compute_crossings(dataset.extrema), axis=0) / dataset.n
        positions = compute_positions(model, each.name, point) + each.side * distances
        moved[get_axis(model, each.name)] = compute_steps(model, each, groups, positions, 0)
    return model.compute_loglik(moved, groups)


def _build_starts(specification: ModelSpecification, model: Likelihood, dataset: Dataset) -> tuple[Likelihood, Array]:
    """Return a model with a copy of each group for each start, and the points. The user's `start` is one more."""
    family, count = cast(ComponentFamily, model.family), dataset.group_count
    starts, points = initialize_components(model, dataset, partition_rows(model, dataset, label_classes(model)))
    if not specification.start:
        return starts, points
    first = starts.select_groups(np.arange(count))
    values = dict(zip(first.names, first.compute_parameters(points[:, :count])[0], strict=True))
    if isinstance(first, RegressionLikelihood):
        reference_values, point = first.reference_values, first.compute_coordinates(values | dict(specification.start))
    else:
        known = {**values, **family.fix(**specification.start).fixed_parameters, **family.fixed_parameters}
        reference_values = convert_to_reference_values(model, {k: np.full(count, v) for k, v in known.items()})
        point = points[:, :count]
    copies = dataset.select_groups(np.arange(starts.group_count + count) % count)
    return model.with_dataset(copies, np.hstack([reference_values, starts.reference_values])), np.hstack(
        [point, points]
    )


def _is_distinct(starts: Likelihood, group_count: int, result: OptimizeResult) -> Array:
    """Return False for each start that is approaching the same maximum as a quicker one.

    A start that is merely low is kept: it often goes on to the highest maximum.
    """
    evaluation, counts = result.evaluation, result.iteration_counts
    is_near = compute_newton_step(evaluation.information, evaluation.score)[1] < _SAME_MAXIMUM_LOGLIK
    logliks, ranks = np.where(is_near, evaluation.value, np.nan), counts * len(counts) + np.arange(len(counts))
    return ~_find_repeated_maxima(starts, group_count, result.point, evaluation.information, logliks, ranks)


def _find_repeated_maxima(
    starts: Likelihood, group_count: int, points: Array, informations: Array, logliks: Array, ranks: Array
) -> Array:
    """Return whether each start with a finite log-likelihood is at the same maximum as one of a lower rank.

    Equal log-likelihoods show that, in any order of the labels, if all components are exchangeable. Otherwise two
    assignments can be equally high, and at a kink or a jump one maximum can be found at slightly different heights.
    """
    logliks, ranks = logliks.reshape(-1, group_count), ranks.reshape(-1, group_count)
    differences, is_exchangeable = (
        np.abs(logliks - logliks[:, None]),
        not any(label_classes(starts)),
    )
    is_same = (differences < _SAME_MAXIMUM_LOGLIK) & is_exchangeable
    if not is_exchangeable or find_breakpoints(starts.parametrization):
        estimates, jacobian = starts.compute_parameters(points)
        errors = np.sqrt(get_diagonal(transform_covariance(jacobian, invert_positive_definite(informations)[0])))
        scanned_axes = [get_axis(starts, each.name) for each in list_scanned_breakpoints(starts)]
        errors[(jacobian[:, scanned_axes] != 0).any(1)] = np.inf
        is_close, coordinates = differences < _SAME_MAXIMUM_DISTANCE, list_component_coordinates(starts)
        for indices in find_exchangeable_classes(starts):
            # Sorting each parameter within a class removes the labels. The components determine their weights.
            rows = np.array([coordinates[index] for index in indices], dtype=np.intp)
            order = np.argsort(estimates[rows], axis=0)
            own = (np.take_along_axis(each[rows], order, 0).reshape(-1, *logliks.shape) for each in (estimates, errors))
            for values, error in zip(*own, strict=True):
                is_close &= np.abs(values - values[:, None]) < _SAME_MAXIMUM_DISTANCE * error
        is_same |= is_close
    is_repeated: Array = (is_same & (ranks < ranks[:, None])).any(1).ravel()
    return is_repeated


def _convert_to_full_starts(model: Likelihood, sizes: Array, maximum: Array, point: Array) -> Array:
    """Return `SearchResult.starts` at `point` for groups of `sizes` rows, of which `model` has a subsample."""
    reference_values, point = permute_components(model, point, find_component_order(model, maximum))
    if isinstance(model, ExtendedLikelihood):
        yield_names = set(cast(ComponentFamily, model.family).weight_names).intersection(model.names)
        is_yield = [name in yield_names for name in model.parametrization.ranges]
        reference_values[is_yield] *= sizes / model.dataset.n
    return np.vstack([reference_values, point])
