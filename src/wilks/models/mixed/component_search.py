"""The start of a fit whose rows belong to unknown components, and the diagnosis of those components.

Where the levels differ as much as the components do, a fit without effects divides the levels and not each level's
rows. So two more starts are offset by the effects that one component predicts for all rows: a second such fit, and
an equal split of the rows by their residuals.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, cast

import numpy as np

from wilks.data.dataset import OFFSET, Dataset
from wilks.families.combinators.components import ComponentFamily
from wilks.models.components.diagnosis import compute_memberships, diagnose_components
from wilks.models.components.labels import find_component_order, label_classes, permute_components
from wilks.models.components.regression import initialize_component, initialize_components
from wilks.models.components.starting_values import compute_responsibilities, compute_scores
from wilks.models.mixed.chunks import load_first_chunk
from wilks.models.mixed.effects import compute_fitted_shifts
from wilks.models.mixed.factors import GroupingFactor
from wilks.models.mixed.likelihood import MixedLikelihood
from wilks.models.mixed.search import SearchObjective, list_node_counts, search_near_zero, subsample_clusters
from wilks.models.mixed.solution import MixedSolution
from wilks.models.mixed.specification import MixedSpecification
from wilks.models.mixed.starting_values import Initialization, fit_independent_rows, initialize_model
from wilks.models.regression.likelihood import RegressionLikelihood
from wilks.models.search import find_maximum
from wilks.models.solution import Solution
from wilks.numerics.arrays import Array, any_true
from wilks.optimize.diagnosis import Status, set_status_where
from wilks.optimize.newton import OptimizeResult, maximize_objective, update_result

_START_COUNT = 3
_SCREENING_ITERATIONS, _SCREENING_DEFICIT = 8, 2.0
"""After these iterations, a start is dropped if its log-likelihood is this much below a maximum."""
_TOLERANCE, _MAX_ITERATIONS, _MAX_BACKTRACKS = 0.01, 20, 5
"""A start that does not come within a tenth of a standard error of a maximum is approaching a singularity."""
_MAX_STEP = 1.0
"""Far from a maximum, longer steps on a log or logit link usually overshoot."""
_START_CORRELATION = 0.7
"""Between the components' effects, in the start that assumes them to be alike."""
_MAX_OVERLAP = 0.03
"""The mean probability that two draws of a row's component differ. Two normal components then are 4.5 sds apart."""
_OVERLAP_MESSAGE = (
    "With several grouping factors, {} needs Laplace's approximation, which holds only at a maximum where nearly every "
    "row's component is certain. None was found. Keep one grouping factor, which is integrated accurately."
)
_FAILURE_MESSAGES = {
    Status.NO_MAXIMUM: (
        "With random effects, the {} likelihood has no interior maximum for these data: a component collapses onto a "
        "few rows, or a parameter diverges. Use fewer components, or set a component's scale with fixed=."
    ),
    Status.NOT_IDENTIFIABLE: (
        "With random effects, a component of {} is redundant for these data, so its parameters are not identifiable. "
        "Use fewer components, or set that component's parameters with fixed=."
    ),
}


def initialize_from_search(specification: MixedSpecification, data: Dataset) -> Initialization:
    """Approach a maximum from each start, and return the highest with its components in order."""
    regression, dataset, count = specification.regression, load_first_chunk(data), data.group_count
    shifts, residuals, roots = _fit_common_effects(specification, dataset)
    fits = _build_starts(specification, dataset, shifts, residuals)
    model, start, scales, _ = initialize_model(specification, fits.model.dataset, fits)
    if roots and not specification.start:
        entries = np.tile(np.vstack(list(map(_expand_root, model.factors, roots))), _START_COUNT - 1)
        floors = np.where(model.covariance.is_sd[:, None], np.minimum(scales, start[len(fits.point) :]), -np.inf)
        start[len(fits.point) :, count:] = np.fmax(np.nan_to_num(entries), floors[:, count:])
    entries, result = _approach_maxima(model, np.where(fits.is_usable, start, np.nan), fits)
    # Only the components are diagnosed here, so the point is converted without a test of its boundaries.
    location = model.covariance.locate_boundaries(np.nan_to_num(entries[len(fits.point) :]), scales)
    model.effect_references, point = location.references, np.vstack([entries[: len(fits.point)], location.steps])
    status = np.where(result.converged, Status.OK, np.maximum(fits.status, Status.NO_MAXIMUM)).astype(np.int8)
    status = _diagnose_status(MixedSolution.from_solution(fits, model=model, point=point, status=status))
    best = np.where(status == Status.OK, result.evaluation.value, -np.inf).reshape(-1, count).argmax(0)
    best = best * count + np.arange(count)
    rows = RegressionLikelihood(regression, dataset, fits.model.reference_values[:, best])
    point, entries = np.split(entries[:, best], [len(fits.point)])
    order = find_component_order(rows, point)
    reference_values, point = permute_components(rows, point, order)
    fit = replace(
        fits,
        model=rows.with_dataset(data, reference_values),
        point=point,
        loglik=np.full(count, -np.inf),
        information=fits.information[..., best],
        status=status[best],
        boundary_signs=np.zeros(point.shape, np.int8),
    )
    initialization = initialize_model(replace(specification, start=None), data, fit)
    return initialization._replace(start=np.vstack([point, _permute_entries(model, entries, order)]))


def _build_starts(
    specification: MixedSpecification, dataset: Dataset, shifts: Array, residuals: Array
) -> Solution[RegressionLikelihood, Any]:
    """Return a copy of the groups for each start. Only the first has a log-likelihood."""
    regression, count = specification.regression, dataset.group_count
    offset_regression = replace(regression, design=replace(regression.design, has_offset=True))

    def add_offsets(rows: Dataset, offsets: Array) -> Dataset:
        return rows.replace_columns({**rows.columns, OFFSET: rows.columns.get(OFFSET, 0.0) + offsets}, rows.designs)

    rows = add_offsets(dataset.select_groups(np.tile(np.arange(count), 2)), np.concatenate([0 * shifts, shifts]))
    fits = fit_independent_rows(replace(specification, regression=offset_regression), rows)
    responsibilities = compute_responsibilities(dataset, label_classes(fits.model), residuals)[:, :1]
    split, point = initialize_components(fits.model, add_offsets(dataset, shifts), responsibilities)
    copies = dataset.select_groups(np.tile(np.arange(count), _START_COUNT))
    model = RegressionLikelihood(regression, copies, np.hstack([fits.model.reference_values, split.reference_values]))
    loglik = np.pad(np.where(fits.is_usable, fits.loglik, np.nan)[:count], (0, 2 * count), constant_values=np.nan)
    information = np.concatenate([fits.information, split(point, np.arange(count)).information], axis=-1)
    status, signs = np.pad(fits.status, (0, count)), np.pad(fits.boundary_signs, ((0, 0), (0, count)))
    point = np.hstack([fits.point, point])
    return Solution(fits.specification, model, point, loglik, information, np.nan * information, status, signs)


def _fit_common_effects(specification: MixedSpecification, dataset: Dataset) -> tuple[Array, Array, list[Array]]:
    """Fit one component to all rows, and return each row's predicted shift and residual, and each factor's root."""
    family, names = cast(ComponentFamily, specification.family), specification.factors[0].predictor_names
    index = _get_component_index(names[0])
    no_effects: tuple[Array, Array, list[Array]] = np.zeros(dataset.row_count), compute_scores(family, dataset), []
    if family.get_source(index).predictor is not None:  # The effects are on coefficients, which no offset shifts.
        return no_effects
    component = initialize_component(specification.regression, index, dataset, dataset.row_weights)[0]
    columns, factors = dict(component.dataset.columns), []
    for factor in specification.factors:
        factors.append(own := factor.select_first_predictor(component.modeled_parameter))
        columns |= own.name_columns(factor.get_codes(dataset), factor.get_design(dataset)[:: len(names)])
    solution: Any = find_maximum(
        MixedSpecification(component.family, "mle", None, component.regression, tuple(factors)),
        component.dataset.replace_columns(columns, component.dataset.designs),
    )
    if not any_true(solution.is_usable):
        return no_effects
    shifts = np.nan_to_num(compute_fitted_shifts(solution, is_drawn=False)[0])
    scores = solution.model.rows.compute_working_rows(solution.point, 0, shifts)[1]
    return shifts, np.nan_to_num(scores / dataset.row_weights), solution.model.build_roots(solution.point)


def _get_component_index(parameter: str) -> int:
    return int(parameter.rpartition("_")[2]) - 1


def _expand_root(factor: GroupingFactor, roots: Array) -> Array:
    """Return the entries with which every component's effects have the covariance of these `roots`."""
    identity = np.eye(len(factor.predictor_names))
    correlation = identity + _START_CORRELATION * (1 - identity)
    entries: Array = np.kron(roots, np.linalg.cholesky(correlation)).transpose(1, 2, 0)[factor.entry_indices]
    return entries


def _approach_maxima(model: MixedLikelihood, start: Array, fits: Solution) -> tuple[Array, OptimizeResult]:
    """Search from the starts of `fits` with the coarsest rule, and return the entries and the result."""
    is_single = len(model.factors) == 1
    model.node_counts = np.full(model.group_count, list_node_counts(model)[0] if is_single else 1)
    subsample, ratios = subsample_clusters(model) if is_single else (model, 1.0)
    objective = SearchObjective(subsample.integrator, model.effect_scales, False, model.min_level_counts)
    objective.max_step = np.where(objective.max_step < np.inf, _MAX_STEP, np.inf)
    result = maximize_objective(
        objective,
        objective.convert_from_entries(start),
        fits.group_indices,
        _TOLERANCE,
        _SCREENING_ITERATIONS,
        _MAX_BACKTRACKS,
    )
    values, converged = (each.reshape(_START_COUNT, -1) for each in (result.evaluation.value, result.converged))
    is_promising = ~converged & (values > np.where(converged, values, -np.inf).max(0) - _SCREENING_DEFICIT)
    if len(problems := np.flatnonzero(is_promising)):
        limits = _TOLERANCE, _MAX_ITERATIONS, _MAX_BACKTRACKS
        update_result(result, problems, maximize_objective(objective, result.point[:, problems], problems, *limits))
    search_near_zero(objective, result, fits.point, np.where((ratios == 1) & result.converged, fits.loglik, np.nan))
    return objective.convert_to_entries(result.point), result


def _permute_entries(model: MixedLikelihood, entries: Array, order: Array) -> Array:
    """Return the entries of the roots in which component k has the effects of component `order[k]`."""
    permuted, groups = [], np.arange(order.shape[1])[:, None]
    components = np.array([_get_component_index(name) for name in model.predictor_names])
    for factor, roots in zip(model.factors, model.covariance.build_roots(entries), strict=True):
        # Exchangeable components have the same effects, in the same order.
        owners, sources = components[factor.predictor_indices], np.tile(np.arange(factor.dimension), (len(groups), 1))
        for index, other in {(index, other) for index, row in enumerate(order.tolist()) for other in row}:
            sources[np.ix_(order[index] == other, owners == index)] = np.flatnonzero(owners == other)
        upper = np.asarray(np.linalg.qr(np.nan_to_num(roots[groups, sources]).mT, "r"))
        permuted.append(upper.T[factor.entry_indices])
    return np.vstack(permuted)


def _uses_default_laplace(model: MixedLikelihood) -> bool:
    return len(model.factors) > 1 and model.quadrature_points is None


def _diagnose_status(solution: MixedSolution) -> Array:
    """Return the status, which is a failure where a component has vanished, collapsed or overlaps too much."""
    if not any_true(is_usable := solution.is_usable):
        return solution.status
    rows, factors = solution.condition_on_modes(), solution.model.factors
    # A correlation between two components counts for both.
    names = [
        f.predictor_names[i] for f in factors for entry in f.entries for i in set(f.predictor_indices[list(entry)])
    ]
    diagnosis = diagnose_components(rows.model, rows.point, names)
    status = set_status_where(solution.status, is_usable & diagnosis.is_vanished.any(0), Status.NOT_IDENTIFIABLE)
    if _uses_default_laplace(solution.model):
        memberships, dataset = compute_memberships(rows.model, rows.point), rows.model.dataset
        overlap = dataset.sum_by_group((memberships * (1 - memberships)).sum(0)) / dataset.n
        status = set_status_where(status, is_usable & (overlap > _MAX_OVERLAP), Status.NOT_CONVERGED)
    return set_status_where(status, is_usable & diagnosis.is_collapsed.any(0), Status.NO_MAXIMUM)


def reject_unsound_components(solution: MixedSolution, has_own_message: bool) -> MixedSolution:
    """Diagnose the components, and unless the design `has_own_message`, explain any failure in terms of them."""
    solution = replace(solution, status=_diagnose_status(solution))
    message = _OVERLAP_MESSAGE if _uses_default_laplace(solution.model) else _FAILURE_MESSAGES.get(solution.status[0])
    if message and not solution.is_usable[0] and not has_own_message:
        solution.failure_message = message.format(solution.model.name)
    return solution
