"""Limits that allow for the discreteness of few events, in any model of counts or censored values."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np

from wilks.data.dataset import RIGHT_CENSORED
from wilks.errors import DataError, WilksError
from wilks.inference.corrected_wald import find_pivots
from wilks.inference.counts.event_model import (
    build_event_free_model,
    compute_target_covariances,
    count_row_events,
    has_counts,
    has_discrete_outcomes,
    has_events,
    project_rows,
    replace_counts,
)
from wilks.inference.method_base import InferenceMethod, extend_to_estimates
from wilks.inference.path_statistic import Statistic
from wilks.inference.profile import PROFILE, ProfilePathMethod
from wilks.inference.request import InferenceOptions
from wilks.inference.rstar import ModifiedLikelihoodRoot
from wilks.inference.targets import Quantity, compute_estimates_and_errors
from wilks.inference.wald import LIMIT_SIGNS
from wilks.models.capabilities import SupportsRows
from wilks.models.outer_products import sum_cross_products
from wilks.models.pointwise import build_score_matrix
from wilks.models.solution import RowSolution, Solution, require_rows
from wilks.models.solution_cache import cache_by_solution
from wilks.numerics.arrays import Array, Numeric, any_true
from wilks.numerics.special import get_scipy_special
from wilks.optimize.diagnosis import Status
from wilks.optimize.profile_path import PathPoint, ProfilePath

_MAX_EFFECTIVE_EVENTS = 20
"""With more events behind a target, discreteness changes a 2.5% tail by well under one point."""
_MIN_LATTICE_WEIGHT = 0.05
"""A continuity correction with less weight than this moves a limit by about 1% of its distance or less."""
_MIN_DEVIATION_FACTOR = 0.2
"""Under heavy censoring r* rests on the few failures and is too short even off a lattice, so the correction fades up
to five times more slowly with their number. Set by the coverage of one-sided bounds in simulated life tests."""
_FEW_FAILURES = 10
"""With fewer, it fades more slowly still: a limit is then far from the estimate, and there the target may be on a
lattice, as a quantile at the censoring time is."""
_CERTAINTY_TOLERANCE = 1e-6
"""At a boundary, the solver takes a row whose probability tends to 1 at least this near to it."""
_MAX_CERTAIN_VARIANCE = 1e-4
"""A maximum on a link's constraint stays just inside it, which leaves such a row's count less variance than this."""
_RANK_TOLERANCE = 1e-9
"""A smaller fraction of an information matrix's largest eigenvalue, or of a squared gradient, is rounding error."""
_PLATEAU_SLOPE = 0.01
"""Keeps the statistic monotone between the two corrected tails, where the two-sided p-value is about 1."""


class _EventScores(NamedTuple):
    """The rows' event variances, and their scores with and without an event: (coordinates, rows)."""

    variances: Array
    event: Array
    no_event: Array


def _compute_event_scores(point: Array, model: SupportsRows) -> _EventScores:
    dataset = model.dataset
    if has_counts(model):
        values = {**model.compute_row_parameters(point), **dataset.columns}
        variances = model.parametrization.family.evaluate_formula("sd", values) ** 2 + np.zeros(dataset.row_count)
        event_model = replace_counts(model, 1.0)
    else:
        variances, event_model = count_row_events(model), model
    variants = event_model, build_event_free_model(model)
    return _EventScores(variances, *(build_score_matrix(variant, point) for variant in variants))


@cache_by_solution
def _get_sparse_event_scores(solution: RowSolution) -> _EventScores:
    """Return the scores of a model that `has_sparse_scores`, which its targets read many times."""
    return _compute_event_scores(solution.point, solution.model)


def _compute_event_effects(scores: _EventScores, directions: Array, model: SupportsRows) -> tuple[Array, Array]:
    """Return each row's change in each target for one more event, and for the observed one."""
    groups = model.dataset.compute_group_indices()
    event, no_event = (project_rows(directions, matrix, groups) for matrix in (scores.event, scores.no_event))
    effects = np.where(scores.variances > 0, np.nan_to_num(event - no_event), 0.0)
    return effects, effects if has_counts(model) else np.nan_to_num(event)


def _sum_effect_moments(point: Array, scores: _EventScores | None, directions: Array, model: SupportsRows) -> Array:
    scores = scores or _compute_event_scores(point, model)
    effects = _compute_event_effects(scores, directions, model)[0]
    squares = scores.variances * effects**2
    return model.dataset.sum_by_group(np.array([squares, squares * np.abs(effects)]))


def _sum_phase_deviations(point: Array, scores: _EventScores | None, directions: Array, model: SupportsRows) -> Array:
    scores = scores or _compute_event_scores(point, model)
    phases = _compute_event_effects(scores, directions, model)[1]
    return model.dataset.sum_by_group(scores.variances * (1 - np.cos(2 * np.pi * phases)))


def _count_events(model: SupportsRows) -> Array:
    return model.dataset.sum_by_group(count_row_events(model))


def _measure_lattice(solution: RowSolution, directions: Array) -> tuple[Array, Array]:
    """Return the span of each target's score in standard deviations, and how nearly it is confined to that lattice.

    `directions` is (targets, coordinates, groups): the covariance of each target with the coordinates. The second
    result is the modulus of the score's characteristic function at the lattice frequency, with events taken as
    Poisson: 1 for a plain count, and near 0 if covariates or failure times vary the events' effects.
    """
    model, point = solution.model, solution.point
    scores = _get_sparse_event_scores(solution) if model.has_sparse_scores else None
    second, third = model.sum_over_chunks(partial(_sum_effect_moments, point, scores, directions))
    span = third / second**1.5
    if not any_true(is_few := span**-2 < _MAX_EFFECTIVE_EVENTS):
        return span, np.zeros(span.shape)
    directions = directions * (second / third)[:, None]
    deviation = model.sum_over_chunks(partial(_sum_phase_deviations, point, scores, directions))
    if not has_counts(model):
        event_count = model.sum_over_chunks(_count_events)
        factor = np.clip(2 * event_count / model.observation_counts, _MIN_DEVIATION_FACTOR, 1.0)
        deviation *= factor ** np.maximum(_FEW_FAILURES / event_count, 1.0)
    return span, np.where(is_few, np.exp(-deviation), 0.0)


def _build_corrected_root(solution: Solution, path: ProfilePath) -> Statistic:
    """Return r* with Daniels's (1987) continuity correction, in proportion to the lattice weight."""
    directions = np.zeros((len(path.targets), len(solution.point), len(solution.status)))
    directions[path.target_indices, :, path.groups] = path.initial_tangent.T
    full_solution, directions = solution.expand_directions(directions)
    lattice = np.array(_measure_lattice(require_rows(full_solution, "sparse"), directions))
    spans, weights = np.nan_to_num(lattice[:, path.target_indices, path.groups])
    compute_rstar = None if any_true(solution.status) else ModifiedLikelihoodRoot(solution, path)

    def compute_statistic(path_point: PathPoint) -> Array:
        root, span, weight = path_point.signed_root, *(a[path_point.profile_indices] for a in (spans, weights))
        rstar = root * np.nan if compute_rstar is None else compute_rstar(path_point)
        u = root * np.exp(root * (rstar - root))
        corrections = np.log(get_scipy_special().exprel(LIMIT_SIGNS * span * u)) / root
        corrections = np.where(np.isfinite(corrections), corrections, LIMIT_SIGNS * span / 2)
        # Where r* is undefined, as at a boundary, its term for the skewness of a count is at most a sixth of the span.
        corrections += np.where(is_undefined := np.isnan(rstar), LIMIT_SIGNS * span / 6, 0.0)
        rstar = np.where(is_undefined, root, rstar)
        statistic: Array = np.clip(_PLATEAU_SLOPE * root, *(rstar + weight * corrections))
        return statistic

    return compute_statistic


def _sum_uncertain_information(point: Array, model: SupportsRows) -> Array:
    """Return the expected information of the rows whose count is not certain: (coordinates, coordinates, groups)."""
    scores, dataset = _compute_event_scores(point, model), model.dataset
    effects = np.where(scores.variances > _MAX_CERTAIN_VARIANCE, scores.event - scores.no_event, 0.0)
    weighted = effects * scores.variances * dataset.row_weights
    return sum_cross_products(effects, weighted, dataset.compute_group_indices(), model.group_count)


def _find_empty_cell_targets(solution: RowSolution, quantities: Sequence[Quantity]) -> Array:
    """Return where a target is a function of rows with a certain count, on which the other rows have no information."""
    information = np.nan_to_num(solution.model.sum_over_chunks(partial(_sum_uncertain_information, solution.point)))
    targets = (quantity.compile_target(solution.model) for quantity in quantities)
    gradients = [target.compute_value_and_gradient(solution.point, solution.group_indices)[1] for target in targets]
    directions = compute_target_covariances(solution, quantities)
    uncertain_variance = np.einsum("qag,abg,qbg->qg", directions, information, directions)
    eigenvalues, axes = np.linalg.eigh(information.T)
    squares = np.einsum("qcg,gca->qga", gradients, axes) ** 2
    uninformed = (squares * (eigenvalues <= _RANK_TOLERANCE * eigenvalues[:, -1:])).sum(-1)
    is_selected: Array = uninformed > _RANK_TOLERANCE * squares.sum(-1)
    return is_selected & (uncertain_variance < (directions * gradients).sum(1) / 2)


def _find_boundary_targets(solution: Solution, quantities: Sequence[Quantity]) -> Array:
    """Return where the estimate of a target rests on rows without events, or without others: (quantities, groups)."""
    is_at_boundary, is_divergent = solution.status == Status.BOUNDARY, solution.boundary_signs.any(0)
    is_selected: Array = np.isnan(compute_estimates_and_errors(solution, quantities)[1]) & is_divergent
    # On the constraint of a log or an identity link, the maximum is finite.
    is_constrained = any_true(is_at_boundary & ~is_divergent)
    if is_constrained and has_events(solution) and has_counts(solution.model) and not solution.model.has_sparse_scores:
        is_selected |= _find_empty_cell_targets(solution, quantities) & ~is_divergent
    return is_selected & is_at_boundary


def _count_certain_rows(point: Array, model: SupportsRows) -> Array:
    """Return the number of rows whose outcome has a fitted probability of 1."""
    dataset, family = model.dataset, model.parametrization.family
    values, x = {**model.compute_row_parameters(point), **dataset.columns}, dataset.columns["x"]
    if has_counts(model):
        is_censored = dataset.censoring_codes == RIGHT_CENSORED if dataset.is_censored else False
        log_probability = family.evaluate_formula("log_density", values, x)
        if any_true(np.asarray(is_censored)):
            log_probability = np.where(is_censored, family.evaluate_formula("log_survival", values, x), log_probability)
        return dataset.sum_by_group(log_probability > -_CERTAINTY_TOLERANCE)
    log_survival, log_cdf = (family.evaluate_formula(kind, values, x) for kind in ("log_survival", "log_cdf"))
    return dataset.sum_by_group(np.where(count_row_events(model), log_cdf, log_survival) > -_CERTAINTY_TOLERANCE)


class _SparseMethod(InferenceMethod):
    name = "sparse"

    def find_obstacle(self, solution: Solution, quantity: Quantity) -> WilksError | None:
        if has_events(solution):
            return super().find_obstacle(solution, quantity)
        return DataError('method="sparse" needs a maximum-likelihood fit to counts or censored values.')


class _BoundaryTailMethod(_SparseMethod):
    """Takes the likelihood ratio as the tail probability of an estimate at a boundary.

    With no events the ratio is the probability of none. With none in one of two Poisson samples it is the exact
    conditional probability, and with a count below a known background it is Chernoff's bound.
    """

    def find_obstacle(self, solution: Solution, quantity: Quantity) -> WilksError | None:
        if has_discrete_outcomes(solution) and any_true(solution.status == Status.BOUNDARY):
            return InferenceMethod.find_obstacle(self, solution, quantity)
        return super().find_obstacle(solution, quantity)

    def find_valid_groups(self, solution: Solution, quantities: Sequence[Quantity]) -> Numeric:
        if not any_true(solution.status == Status.BOUNDARY):
            return False
        model, is_valid = require_rows(solution, self.name).model, _find_boundary_targets(solution, quantities)
        if len(model.parametrization.step_symbols) == 1 or model.family.traits.has_levels:
            return is_valid
        # Otherwise the boundary may be a limit of the family, such as a negative binomial that is a Poisson.
        return is_valid & (model.sum_over_chunks(partial(_count_certain_rows, solution.point)) > 0)

    def compute_limits(self, solution: Solution, quantities: Sequence[Quantity], request: InferenceOptions) -> Array:
        critical_values = -LIMIT_SIGNS * np.sqrt(-2 * np.log(request.tail_probability))
        limits = PROFILE.find_limits(solution, quantities, critical_values)
        # A path toward the boundary can end a rounding error short of the estimate.
        extend_to_estimates(solution, quantities, limits)
        return limits

    def compute_test(self, solution: Solution, quantity: Quantity, value: Numeric, request: InferenceOptions) -> Array:
        root = PROFILE.compute_statistic(solution, quantity, value)
        return np.array([root, request.select_pvalue(*np.exp(-0.5 * np.minimum(LIMIT_SIGNS * root, 0.0) ** 2))])


class _CorrectedRootMethod(_SparseMethod, ProfilePathMethod):
    """The continuity-corrected r*, for the groups with one `status`."""

    def __init__(self, status: Status) -> None:
        super().__init__(_build_corrected_root)
        self.status = status

    def find_valid_groups(self, solution: Solution, quantities: Sequence[Quantity]) -> Numeric:
        if solution.has_kinks or not any_true(is_valid := solution.status == self.status):
            return False
        return is_valid & ~_find_boundary_targets(solution, quantities) if self.status else is_valid


BOUNDARY_TAIL = _BoundaryTailMethod()
CORRECTED_RSTAR, CORRECTED_ROOT = _CorrectedRootMethod(Status.OK), _CorrectedRootMethod(Status.BOUNDARY)


def is_target_sparse(solution: Solution, quantities: Sequence[Quantity], request: InferenceOptions) -> Numeric:
    """Return where a target rests on few events whose effects on it are nearly equal: (quantities, groups)."""
    if not has_events(solution):
        return False
    model = solution.model
    if has_counts(model) and len(model.parametrization.step_symbols) > 1:
        return False
    is_one_sample = not has_counts(model) and not model.covariate_parameters
    if is_one_sample and _count_events(model).min() > _MAX_EFFECTIVE_EVENTS:
        return False
    is_sparse = np.ones((len(quantities), len(solution.status)), dtype=bool)
    # A target that has a pivot rests on many events.
    is_sparse[:, 0] = [pivot is None for pivot in find_pivots(solution, quantities)]
    if candidates := list(compress(quantities, is_sparse[:, 0])):
        weights = _measure_lattice(solution, compute_target_covariances(solution, candidates))[1]
        is_sparse[is_sparse[:, 0].copy()] = weights > _MIN_LATTICE_WEIGHT
    return is_sparse


def has_boundary_estimate(solution: Solution, quantities: Sequence[Quantity], request: InferenceOptions) -> Numeric:
    """Return the groups in which a coordinate diverges, or the maximum is on a link's constraint."""
    return any_true(solution.status) and solution.status == Status.BOUNDARY


def is_boundary_fit_sparse(solution: Solution, quantities: Sequence[Quantity], request: InferenceOptions) -> Numeric:
    """Return `is_target_sparse`, without its pass over the rows unless some group has an estimate at a boundary."""
    is_at_boundary = has_boundary_estimate(solution, quantities, request)
    return any_true(np.asarray(is_at_boundary)) and is_at_boundary & is_target_sparse(solution, quantities, request)
