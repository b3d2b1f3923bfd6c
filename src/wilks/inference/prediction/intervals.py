"""Prediction limits for a new observation, which account for estimation error."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from wilks.data.validation import compute_support_bounds
from wilks.errors import ConvergenceError
from wilks.estimation.generating_model import GeneratingModel
from wilks.estimation.local_refits import can_refit_locally, refit_replicates
from wilks.estimation.refit_cost import count_refit_operations, select_replicate_count
from wilks.families.family import Family, Values
from wilks.inference.distribution_targets import is_nominal, make_nominal_error
from wilks.inference.prediction.overdispersed import compute_dispersed_quantiles, find_dispersion
from wilks.inference.prediction.points import PredictionPoints, compute_t_multiplier
from wilks.inference.request import InferenceOptions
from wilks.inference.wald import LIMIT_SIGNS
from wilks.models.capabilities import SupportsRows
from wilks.models.simulation.replicates import MAX_REPLICATES, derive_seed, mark_simulation, validate_integer
from wilks.models.solution import RowSolution, restore_infinities
from wilks.numerics.arrays import Array, Numeric
from wilks.numerics.quadrature import get_gauss_hermite_rule
from wilks.numerics.roots import find_root, find_threshold
from wilks.numerics.special import get_scipy_special
from wilks.numerics.tolerances import INFINITE_COORDINATE, TINY
from wilks.optimize.diagnosis import Status
from wilks.symbolic.emit import evaluate_expression

_DEFAULT_REPLICATES = 2000
_MIN_ASYMPTOTIC_ROWS_PER_PARAMETER = 150
"""From this sample size the estimates are treated as normal, and no replicate is refitted."""
_MIN_ROWS_IN_TAIL, _MAX_BOOTSTRAP_ROWS = 20, 50_000
"""About 1 / n of the probability lies beyond an estimated endpoint, which must be small relative to the tail."""
_MIN_REPLICATES, _MAX_SIMULATED_ELEMENTS = 200, 2_000_000
"""A larger sample needs less calibration, so its default replicate count is reduced to bound the cost."""
_MIN_FITTED_FRACTION = 0.8
"""With more failed refits, the rest understate the estimation error."""
_ELEMENTS_PER_CHUNK, _MAX_HERMITE_NODES = 2**17, 81
"""Keeps the (nodes, points) arrays in cache."""
_MAX_NORMAL_SCORE = 8.0
"""Beyond this, the normal CDF rounds to 1."""
_SCORE_TOLERANCE, _MAX_SCORE_ERROR = 1e-7, 1e-3
"""On the normal score of the attained probability: where the search stops, and where its result is rejected."""
_MAX_LOG_MULTIPLE, _LOG_MULTIPLE_TOLERANCE = 40.0, 1e-6
"""The range and precision of the logarithm of the extrapolation factor."""


class _Refits(NamedTuple):
    """The estimates from bootstrap replicates, which are on the last axis, in the coordinates of `model`."""

    model: SupportsRows
    point: Array
    reference_values: Array


def compute_prediction_limits(points: PredictionPoints, request: InferenceOptions) -> tuple[Array, str]:
    """Return the prediction limits, (2, points), and the name of the method."""
    if is_nominal(points.solution.model.family):
        raise make_nominal_error("A prediction interval")
    solution, family = points.solution, points.solution.model.parametrization.family
    tail = request.tail_probability
    if (t_multiplier := compute_t_multiplier(points, tail)) is not None:
        values = dict(points.compute_parameters(points.steps))
        half_width = t_multiplier * np.sqrt(points.covariance[0, 0] + values["sigma"] ** 2)
        limits = family.evaluate_formula("quantile", values | {"mu": values["mu"] + LIMIT_SIGNS * half_width}, 0.5)
        return np.where(points.broadcast_to_points(solution.is_usable), limits, np.nan), "exact"
    levels, limits = np.array([tail, 1 - tail]), np.full((2, len(points.groups)), np.nan)
    is_interior = ~solution.boundary_signs[:, points.groups].all(0)
    if points.divergence_signs is not None:
        is_interior &= ~points.divergence_signs.any(0)
    is_valid = solution.is_usable[points.groups] & (is_interior | (not len(solution.point)))
    min_rows = _MIN_ASYMPTOTIC_ROWS_PER_PARAMETER * solution.parameter_count
    if solution.nonregular_parameters:
        min_rows = max(min_rows, math.ceil(min(_MIN_ROWS_IN_TAIL / tail, _MAX_BOOTSTRAP_ROWS)))
    can_calibrate = not family.discrete and not solution.specification.use_sandwich
    is_small = (solution.model.dataset.n < min_rows)[points.groups]
    if solution.specification.use_sandwich:  # Only the bootstrap allows for the error of a non-regular endpoint.
        is_valid &= ~(is_small & (solution.status == Status.NON_REGULAR)[points.groups])
    uses_bootstrap = is_valid & is_small & can_calibrate
    for indices, chunk in _iterate_chunks(points, is_valid & ~uses_bootstrap, _MAX_HERMITE_NODES):
        nodes, weights = _build_gauss_hermite_nodes(chunk)
        if family.discrete:
            limits[:, indices] = _compute_mixture_quantiles(family, nodes, weights, levels)
        else:
            limits[:, indices] = _compute_calibrated_limits(chunk, nodes, weights, levels)
    if dispersion := find_dispersion(solution):
        is_dispersed = is_valid & dispersion.is_significant[points.groups]
        for indices, chunk in _iterate_chunks(points, is_dispersed, _MAX_HERMITE_NODES):
            ratio, df = dispersion.ratio[chunk.groups], dispersion.df[chunk.groups]
            limits[:, indices] = compute_dispersed_quantiles(
                family, *_build_gauss_hermite_nodes(chunk), levels, ratio, df
            )
    for group in np.unique(points.groups[uses_bootstrap]):
        refits = _fit_bootstrap_replicates(solution, int(group), request)
        weights = np.full(refits.point.shape[1], 1 / refits.point.shape[1])
        for indices, chunk in _iterate_chunks(points, uses_bootstrap & (points.groups == group), len(weights)):
            nodes = _compute_replicate_parameters(chunk, refits)
            limits[:, indices] = _compute_calibrated_limits(chunk, nodes, weights, levels)
    limits = np.clip(limits, *compute_support_bounds(solution.specification.family, points.columns))
    return limits, "quasi" if dispersion else "mixture" if family.discrete else "calibrated"


def _iterate_chunks(points: PredictionPoints, mask: Array, node_count: int) -> Iterator[tuple[Array, PredictionPoints]]:
    """Yield the indices and the points selected by `mask`, in chunks of bounded size."""
    indices, size = np.flatnonzero(mask), max(1, _ELEMENTS_PER_CHUNK // node_count)
    for start in range(0, len(indices), size):
        yield indices[start : start + size], points.select_points(indices[start : start + size])


def _build_gauss_hermite_nodes(points: PredictionPoints) -> tuple[Values, Array]:
    """Return parameters, (nodes, points), and weights that integrate over the estimates' normal distribution."""
    size = len(points.steps)
    abscissas, masses = get_gauss_hermite_rule({1: 11, 2: 5}.get(size, 3))
    grid = np.array(list(product(range(len(abscissas)), repeat=size)), dtype=np.intp)
    variances, axes = np.linalg.eigh(np.nan_to_num(points.covariance.transpose(2, 0, 1)))
    displacements = np.einsum("cab,nb->anc", axes * np.sqrt(np.maximum(variances, 0.0))[:, None], abscissas[grid])
    nodes = points.compute_parameters(points.steps[:, None] + displacements)
    # A model whose parameters are all endpoints has no steps, and so one node.
    nodes = {name: np.atleast_2d(value) for name, value in nodes.items()}
    # A link that can leave the parameter's range gives NaN there, which the central node of an interior fit replaces.
    is_interior = points.solution.status[points.groups] == Status.OK
    nodes = {name: np.where(np.isnan(each) & is_interior, each[len(each) // 2], each) for name, each in nodes.items()}
    return nodes, masses[grid].prod(1)


@mark_simulation()
def _fit_bootstrap_replicates(solution: RowSolution, group: int, request: InferenceOptions) -> _Refits:
    """Return the successful fits of replicates simulated from the fit of `group`."""
    solution = solution.select_groups(np.array([group]))
    simulator, is_local = GeneratingModel.from_solution(solution, 0).build_simulator(), can_refit_locally(solution)
    size = simulator.elements_per_replicate
    count = max(_MIN_REPLICATES, min(_DEFAULT_REPLICATES, _MAX_SIMULATED_ELEMENTS // size))
    count = min(count, select_replicate_count(count_refit_operations(solution, is_local)) + 1)
    if request.replicates is not None:
        count = validate_integer("replicates", request.replicates, 2, max(count, MAX_REPLICATES // size))
    rng = np.random.default_rng(derive_seed(request.rng))
    if not solution.has_batched_refits and size > _MAX_SIMULATED_ELEMENTS // _MIN_REPLICATES:
        # Fitted one at a time, the replicates stay sparse, and only their estimates are kept.
        fits = (refit_replicates(solution, simulator.draw_replicates(1, rng)) for _ in range(count))
        arrays = zip(*((f.point, f.model.reference_values, f.status, f.loglik) for f in fits), strict=True)
        point, reference_values, status, loglik = (np.concatenate(each, axis=-1) for each in arrays)
        model = solution.model
    else:
        refits = refit_replicates(solution, simulator.draw_replicates(count, rng))
        point, status, loglik, model = refits.point, refits.status, refits.loglik, refits.model
        reference_values = model.reference_values
    is_fitted = status <= Status.NON_REGULAR
    if is_fitted.mean() < _MIN_FITTED_FRACTION:
        # A replicate with no unique maximum has stopped near a distribution whose quantiles are still defined.
        is_fitted = is_fitted | (
            (status > Status.INVALID_DATA) & (is_local | (status != Status.NOT_CONVERGED)) & np.isfinite(loglik)
        )
    if is_fitted.mean() < _MIN_FITTED_FRACTION:
        raise ConvergenceError(
            f"Only {is_fitted.mean():.0%} of the bootstrap replicates could be fitted, too few to calibrate "
            "the prediction interval. Use a simpler model."
        )
    return _Refits(model, point[:, is_fitted], reference_values[:, is_fitted])


def _compute_replicate_parameters(points: PredictionPoints, refits: _Refits) -> Values:
    """Return each refit's parameters at each point, (refits, points)."""
    parametrization = refits.model.parametrization
    steps = [refits.point[span].T @ form for span, form in points.get_linear_forms(refits.model)]
    names = (*parametrization.reference_symbols, *parametrization.step_symbols)
    bindings = dict(zip(names, (*refits.reference_values[..., None], *steps), strict=True), **points.rows.offsets)
    expressions = parametrization.parameter_expressions | parametrization.working_expressions
    return {name: evaluate_expression(expr, bindings) for name, expr in expressions.items()} | points.columns


def _select_columns(values: Values, indices: Array) -> Values:
    """Return `values` at the points `indices`, on the last axis; values shared by all points are left to broadcast."""
    return {name: value[..., indices] if np.shape(value)[-1:] > (1,) else value for name, value in values.items()}


def _compute_calibrated_limits(points: PredictionPoints, nodes: Values, weights: Array, levels: Array) -> Array:
    """Return fitted quantiles at the levels where the `nodes`' quantiles have mean fitted probabilities `levels`.

    The coverage is exact where the family has a pivot, as a location-scale family does.
    """
    family, special = points.solution.model.parametrization.family, get_scipy_special()
    fitted, count = points.compute_parameters(points.steps), len(points.groups)
    required_scores, errors = special.ndtri(levels).repeat(count), np.empty(2 * count)

    def compute_score_error(z: Array, indices: Array) -> Array:
        quantiles = family.evaluate_formula("quantile", _select_columns(nodes, indices % count), special.ndtr(z))
        probabilities = weights @ family.evaluate_formula("cdf", _select_columns(fitted, indices % count), quantiles)
        errors[indices] = special.ndtri(np.clip(probabilities, TINY, np.nextafter(1.0, 0.0))) - required_scores[indices]
        return errors[indices]

    z = find_root(
        compute_score_error,
        -_MAX_NORMAL_SCORE,
        _MAX_NORMAL_SCORE,
        required_scores,
        residual_tolerance=_SCORE_TOLERANCE,
        absolute_tolerance=_SCORE_TOLERANCE,
    ).reshape(2, count)
    is_solved = np.abs(errors.reshape(2, count)) < _MAX_SCORE_ERROR
    limits = np.where(is_solved, family.evaluate_formula("quantile", fitted, special.ndtr(z)), np.nan)
    if (is_beyond_support := np.isnan(limits) & (np.abs(z) > _MAX_NORMAL_SCORE - 1)).any():
        return np.where(is_beyond_support, _extrapolate_limits(family, nodes, weights, levels, fitted, z > 0), limits)
    return limits


def _extrapolate_limits(
    family: Family, nodes: Values, weights: Array, levels: Array, fitted: Values, is_upper: Array
) -> Array:
    """Return limits beyond an estimated endpoint, at a calibrated multiple of its distance from the median."""

    def extrapolate_endpoint(values: Values, side: Array, log_multiple: Array) -> Array:
        endpoint, median = (family.evaluate_formula("quantile", values, level) for level in (side * 1.0, 0.5))
        limits: Array = endpoint + np.exp(log_multiple) * (endpoint - median)
        return limits

    def is_sufficient(log_multiple: Array, indices: Array) -> Numeric:
        (rows, columns), side = np.divmod(indices, is_upper.shape[1]), is_upper.flat[indices]
        limits = extrapolate_endpoint(_select_columns(nodes, columns), side, log_multiple)
        return (
            weights @ family.evaluate_formula("cdf", _select_columns(fitted, columns), limits) < levels[rows]
        ) != side

    bound = np.full(is_upper.shape, _MAX_LOG_MULTIPLE)
    log_multiple = find_threshold(is_sufficient, -bound, bound, absolute_tolerance=_LOG_MULTIPLE_TOLERANCE)
    limits = extrapolate_endpoint(fitted, is_upper, log_multiple)
    endpoints = family.evaluate_formula("quantile", fitted, is_upper * 1.0)
    # A circular support has no values beyond one period.
    return np.where(np.isnan(limits) | family.is_circular, endpoints, limits)


def _compute_mixture_quantiles(family: Family, nodes: Values, weights: Array, levels: Array) -> Array:
    """Return the quantiles at `levels` of the mixture of the discrete distributions at `nodes`."""
    quantiles = np.minimum(family.evaluate_formula("quantile", nodes, levels[:, None, None]), INFINITE_COORDINATE)

    def reaches_level(x: Array, indices: Array) -> Numeric:
        rows, columns = np.divmod(indices, quantiles.shape[-1])
        return weights @ family.evaluate_formula("cdf", _select_columns(nodes, columns), x) >= levels[rows]

    return restore_infinities(find_threshold(reaches_level, quantiles.min(1) - 1, quantiles.max(1), is_integer=True))
