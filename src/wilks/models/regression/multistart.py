"""Further starting points for a regression whose likelihood may have several maxima.

Those of a heavy-tailed one differ in which rows they treat as outliers, so its candidates are least-squares fits to
elemental subsets of the rows, refined by Cauchy IRLS. A small sample also starts from each coordinate's Wald limits.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from wilks.data.batches import ObservationBatch
from wilks.data.dataset import OFFSET
from wilks.models.density_properties import find_scale_parameters, is_log_concave
from wilks.models.independent.likelihood import LikelihoodSolution
from wilks.models.independent.local_maximum import restart_groups
from wilks.models.independent.multistart import compute_max_loglik_deficit, maximize_from_starts, subsample_likelihood
from wilks.models.independent.starting_values import impute_censored_values
from wilks.models.regression.likelihood import RegressionLikelihood
from wilks.models.regression.links import to_link_scale
from wilks.models.regression.starting_values import detect_location_shift
from wilks.models.simulation.replicates import IS_SIMULATING
from wilks.numerics.arrays import Array
from wilks.numerics.linalg import get_diagonal
from wilks.numerics.tolerances import TINY
from wilks.optimize.diagnosis import Status
from wilks.optimize.newton import clip_step

_SUBSET_COUNT, _START_COUNT = 48, 3
"""The number of elemental subsets, and of distinct candidates from which the likelihood is maximized."""
_PROPOSAL_ROW_COUNT, _ROWS_PER_TERM = 256, 20
"""The subsample for the candidates has this many rows, and at least this many for each coefficient."""
_MAX_TERMS = 20
"""With more coefficients, hardly any random subset of the rows is free of outliers."""
_SMALL_ROWS_PER_TERM, _WALD_DISTANCE = 10, 2.0
"""With so few rows for each coefficient, a higher maximum may lie within this many standard errors."""
_MAX_TRUNCATED_DISTANCE = 30.0
"""In standard errors. Further out the distribution has left the truncation interval, and rounding creates maxima."""
_MAX_BLOCK_ELEMENTS = 2**19
"""Array elements for the groups that are processed at once, which bounds the memory."""
_EXCLUDED_ROW_WEIGHT = 1e-9
"""Lets the rows outside a subset determine any coefficients that the subset does not."""
_RELATIVE_RIDGE = 1e-13
"""A ridge penalty, relative to the trace, that keeps a Gram matrix invertible."""


def refine_by_multistart(solution: LikelihoodSolution) -> LikelihoodSolution:
    """Return `solution` with a higher maximum in each group where one is found."""
    model = solution.model
    assert isinstance(model, RegressionLikelihood)
    parametrization, modeled_parameter = model.parametrization, model.regression.modeled_parameter
    is_heavy_tailed = not (parametrization.family.discrete or is_log_concave(parametrization.base_parametrization))
    if not (is_heavy_tailed or model.dataset.is_truncated) or not model.dataset.row_count:
        return solution
    min_rows, starts = _ROWS_PER_TERM * len(model.names), []
    if (
        is_heavy_tailed
        and modeled_parameter in model.encoders
        and (shift := detect_location_shift(parametrization, modeled_parameter))
    ):
        subsample = model.dataset.subsample_rows(max(_PROPOSAL_ROW_COUNT, min_rows))
        starts.append(_generate_starts(model.with_dataset(subsample, model.reference_values), solution, *shift))
    if (starts or model.dataset.is_truncated) and len(solution.point) <= _MAX_TERMS and not IS_SIMULATING.get():
        starts.append(_generate_wald_starts(solution))
    if not any(len(groups) for groups, _ in starts):
        return solution
    groups, points = (np.concatenate(arrays, axis=-1) for arrays in zip(*starts, strict=True))
    groups, points = maximize_from_starts(subsample_likelihood(model, min_rows), solution, groups, points)
    if model.dataset.is_truncated:
        distances = np.abs(points - solution.point[:, groups]) / np.sqrt(get_diagonal(solution.covariance)[:, groups])
        is_near = (solution.status[groups] != Status.OK) | (distances < _MAX_TRUNCATED_DISTANCE).all(0)
        groups, points = groups[is_near], points[:, is_near]
    return restart_groups(solution, groups, model.reference_values[:, groups], points) if len(groups) else solution


def _generate_wald_starts(solution: LikelihoodSolution) -> tuple[Array, Array]:
    """Return (groups, points) starts at the Wald limits of each coordinate, in the small groups."""
    size = len(solution.point)
    groups = np.flatnonzero((solution.status == Status.OK) & (solution.model.dataset.n <= _SMALL_ROWS_PER_TERM * size))
    covariance = solution.covariance[..., groups]
    steps = (_WALD_DISTANCE * covariance / np.sqrt(get_diagonal(covariance))).reshape(size, size * len(groups))
    steps, groups = clip_step(steps, solution.model.max_step), np.tile(groups, 2 * size)
    return groups, solution.point[:, groups] + np.hstack([steps, -steps])


def _generate_starts(
    model: RegressionLikelihood, solution: LikelihoodSolution, is_logarithmic: bool, sign: float
) -> tuple[Array, Array]:
    """Return (groups, points) starts for a model in which the predictor, times `sign`, shifts x or its logarithm."""
    dataset = model.dataset
    parametrization = model.parametrization
    modeled_parameter = model.regression.modeled_parameter
    spans, x = {name: span for name, span, _ in model.coordinate_blocks}, impute_censored_values(dataset)
    y = sign * (np.log(x) if is_logarithmic else x) - dataset.columns.get(OFFSET, 0.0)
    y -= to_link_scale(parametrization.links[modeled_parameter], model.get_reference_value(modeled_parameter))[
        dataset.compute_group_indices()
    ]
    y, current_point = np.where(np.isfinite(y), y, 0.0), np.where(solution.status == Status.OK, solution.point, np.nan)
    fixed_scale = None if is_logarithmic else parametrization.public_family.fixed_parameters.get("scale")
    proposals = [
        proposal
        for batch in dataset.mixed_kind_batches
        for proposal in _generate_proposals(
            batch, dataset.designs[modeled_parameter], y, current_point[spans[modeled_parameter]], fixed_scale
        )
    ]
    groups, coordinates, residual_scales = (
        np.concatenate(components, axis=-1) for components in zip(*proposals, strict=True)
    )
    points = np.zeros((len(current_point), len(groups)))
    for name, span in spans.items():
        # Such a fit needs heavy tails, which small values of any other positive parameter tend to give.
        step = 0.0 if parametrization.links[name].link == "identity" else -1.0
        if name in find_scale_parameters(parametrization.base_parametrization) and not is_logarithmic:
            step = np.log(residual_scales / model.get_reference_value(name)[groups])
        if (encoder := model.encoders.get(name)) is None:
            points[span] = step
        elif encoder.intercept is not None:
            points[span] = step * encoder.to_coordinates(encoder.intercept[:, None])
    points[spans[modeled_parameter]] = coordinates
    return groups, points


def _generate_proposals(
    batch: ObservationBatch, design: Array, y: Array, current_point: Array, fixed_scale: float | None
) -> Iterator[tuple[Array, ...]]:
    """Yield the groups, coordinates and scales of the best fits that differ from `current_point` and each other."""
    count, rows = shape = len(batch.groups), batch.shape[-1]
    design = batch.gather_column(design).reshape(-1, *shape).transpose(1, 2, 0)
    y = batch.gather_column(y).reshape(shape)
    weights = np.ones(shape) if batch.weights is None else batch.weights.reshape(shape)
    order = np.arange(count)[:, None], y.argsort(1)  # The subsets must not depend on the order of the rows.
    design, y, weights = design[order], y[order], weights[order]
    size = max(1, _MAX_BLOCK_ELEMENTS // (rows * (_SUBSET_COUNT + len(current_point) ** 2)))
    for block_slice in (slice(first, first + size) for first in range(0, count, size)):
        groups, columns = batch.groups[block_slice], design[block_slice].swapaxes(1, 2)
        fits, residual_scales, cauchy_loglik = _run_cauchy_irls(
            design[block_slice], y[block_slice, None], weights[block_slice, None], fixed_scale
        )
        fitted = fits @ columns
        last_fitted = current_point[:, groups].T[:, None] @ columns
        group_rows = np.arange(len(groups))
        max_deficit = compute_max_loglik_deficit(weights[block_slice].sum(1))[:, None]
        cauchy_loglik[~(cauchy_loglik > np.fmax.reduce(cauchy_loglik, 1, keepdims=True) - max_deficit)] = -np.inf
        for _ in range(_START_COUNT):
            cauchy_loglik[np.abs(fitted - last_fitted).max(2) < residual_scales] = -np.inf
            best = group_rows, cauchy_loglik.argmax(1)
            last_fitted, is_kept = fitted[best][:, None], cauchy_loglik[best] > -np.inf
            yield groups[is_kept], fits[best][is_kept].T, residual_scales[best][is_kept]


def _run_cauchy_irls(design: Array, y: Array, weights: Array, fixed_scale: float | None) -> tuple[Array, Array, Array]:
    """Return the coordinates, residual scale and Cauchy log-likelihood from each subset of each group's rows."""
    count, rows, size = design.shape
    leverage, subsets = (design * design).sum(2), _draw_elemental_subsets(rows, size)
    is_central = (
        leverage[:, None] <= np.sort(leverage)[:, (np.array([0.5, 0.75, 0.9, 1]) * (rows - 1)).astype(int), None]
    )
    irls_weights = weights * (
        np.hstack([is_central, np.broadcast_to(subsets, (count, *subsets.shape))]) + _EXCLUDED_ROW_WEIGHT
    )
    median_index = min((rows + size) // 2, rows - 1)
    variance = np.full((count, irls_weights.shape[1], 1), (fixed_scale or 0.0) ** 2)
    for step in range(3):
        fits = _solve_weighted_least_squares(design, y, irls_weights)
        squares = (y - fits @ design.swapaxes(1, 2)) ** 2
        if not fixed_scale and step:
            variance = (irls_weights * squares).sum(2, keepdims=True) / irls_weights.sum(2, keepdims=True)
        elif not fixed_scale:
            variance = np.partition(squares, median_index)[..., median_index, None] / 2
        irls_weights = weights / (1 + squares / variance)
    cauchy_loglik = -(weights * (np.log1p(squares / variance) + np.log(variance) / 2)).sum(2)
    return fits, np.sqrt(variance[..., 0]), np.where(np.isfinite(cauchy_loglik), cauchy_loglik, np.nan)


def _solve_weighted_least_squares(design: Array, y: Array, irls_weights: Array) -> Array:
    """Return (groups, subsets, coordinates) solutions for (groups, subsets, rows) `irls_weights`."""
    count, rows, size = design.shape
    if size <= _MAX_TERMS:
        products = (design[..., None] * design[..., None, :]).reshape(count, rows, -1)
        gram = (irls_weights @ products).reshape(count, -1, size, size)
    else:
        gram = np.stack(
            [
                design.swapaxes(1, 2) @ (design * subset_weights[..., None])
                for subset_weights in irls_weights.swapaxes(0, 1)
            ],
            axis=1,
        )
    gram += np.eye(size) * (_RELATIVE_RIDGE * np.trace(gram, axis1=2, axis2=3) + TINY)[..., None, None]
    return np.linalg.solve(gram, (irls_weights @ (design * y.swapaxes(1, 2)))[..., None])[..., 0]


@lru_cache(maxsize=16)
def _draw_elemental_subsets(rows: int, size: int) -> Array:
    """Return (subsets, rows) masks that each select `size` rows, just enough to determine a fit."""
    return np.random.default_rng(0).random((_SUBSET_COUNT if size <= _MAX_TERMS else 0, rows)).argsort(1) < size
