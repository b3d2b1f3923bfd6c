"""The error of Laplace's approximation for several factors: that of each factor alone, and of their interaction."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import numpy as np

from wilks.models.mixed.covariance import EffectCovariance
from wilks.models.mixed.factors import find_clusters
from wilks.models.mixed.integrator import sum_by_index
from wilks.models.mixed.laplace import LaplaceIntegrator
from wilks.models.mixed.population import get_product_rule
from wilks.models.mixed.quadrature import QuadratureIntegrator
from wilks.models.mixed.rows import ConditionalRows
from wilks.models.mixed.shifts import ShiftedLikelihood
from wilks.models.mixed.solution import MixedSolution
from wilks.numerics.arrays import Array
from wilks.optimize.objective import ObjectiveEvaluation

_NODE_COUNTS, _LATTICE_COUNTS = (11, 9, 7, 5, 5), (41, 21, 15, 11, 7)
"""By the number of effects in a level: enough for the rule's error to be a small part of Laplace's."""
_ROW_NODE_COUNT = 7
"""For the integral over one row's predictor."""
_DIFFERENCE_STEP = 5e-3
"""In the model's `units`. A gradient of the error is then right to 1%, and its curvature is above the modes' noise."""


def differentiate_laplace_errors(solution: MixedSolution, entries: Array) -> list[Array]:
    """Return the packed value and derivatives of each error of `_measure_errors`, including the modes' movement.

    `entries` is the estimate in the integrator's coordinates. The curvature is measured only along each entry of the
    roots, since in the coefficients it is a small part of the likelihood's.
    """
    steps, size = _DIFFERENCE_STEP * solution.model.units, len(entries)
    values = _measure_errors(solution, entries)
    gradients, information = np.empty((len(values), *entries.shape)), np.zeros((len(values), size, *entries.shape))
    for index, offset in enumerate(np.eye(size)[..., None] * steps):
        forward = _measure_errors(solution, entries + offset) - values
        backward = (
            -forward if index < solution.model.regression_size else _measure_errors(solution, entries - offset) - values
        )
        gradients[:, index] = (forward - backward) / (2 * steps[index])
        information[:, index, index] = -(forward + backward) / steps[index] ** 2
    return [
        ObjectiveEvaluation.from_components(*each).packed for each in zip(values, gradients, information, strict=True)
    ]


def _measure_errors(solution: MixedSolution, entries: Array) -> Array:
    """Return quadrature minus Laplace's approximation for each factor, with the others at their modes, and then the
    error from the factors' interaction: (factors + 1, groups). Expectation propagation has only the last.
    """
    model, groups, size = solution.model, solution.group_indices, solution.model.regression_size
    base, dataset, usable = model.conditional_model, model.conditional_model.dataset, np.flatnonzero(solution.is_usable)
    errors = np.zeros((len(model.factors) + 1, len(groups)))
    if model.rows.has_kinks:
        laplace = cast(LaplaceIntegrator, model.integrator)
        errors[-1, usable] = laplace.estimate_logliks(entries[:, usable], usable, model.rows.term)[1]
        return errors
    row_groups, loadings, shifts, clusters = dataset.compute_group_indices(), [], [], []
    posteriors = model.integrator.find_modes(entries[:, usable], usable)
    for factor, roots, posterior in zip(
        model.factors, model.covariance.build_roots(entries[size:]), posteriors, strict=True
    ):
        codes, cluster_groups, _ = find_clusters(factor, dataset)
        modes = np.zeros((len(cluster_groups), factor.dimension))
        modes[solution.is_usable[cluster_groups]] = posterior.modes[np.lexsort((posterior.levels, posterior.problems))]
        loadings.append(factor.compute_row_loadings(roots, row_groups, factor.get_design(dataset)))
        shifts.append((loadings[-1] * modes[codes].T).sum(1))
        clusters.append(codes)

    def build_rows(row_shifts: Array) -> ConditionalRows:
        by_symbol = dict(zip(model.shifted_symbols, row_shifts, strict=True))
        return ConditionalRows(ShiftedLikelihood.from_shifts(base, by_symbol), model.factors)

    total, accurate_counts = np.sum(shifts, 0), _LATTICE_COUNTS if model.rows.is_multimodal else _NODE_COUNTS
    for index, (factor, span) in enumerate(zip(model.factors, model.covariance.spans, strict=True)):
        own, node_counts = np.r_[:size, size + span.start : size + span.stop], np.zeros(len(groups), dtype=np.intp)
        arguments = build_rows(total - shifts[index]), EffectCovariance([factor]), model.units[own], node_counts
        integrator = QuadratureIntegrator(*arguments, is_accurate=False)
        for sign, node_counts[:] in ((-1, 1), (1, accurate_counts[factor.dimension - 1])):
            integrator.stores_modes, integrator.maps_nodes = True, sign > 0
            errors[index] += sign * integrator.compute_loglik(entries[own], groups)
    if len(total) == 1:
        terms = _compute_interaction(build_rows(total), entries[:size], [each[0] for each in loadings], clusters)
        errors[-1] = dataset.reduce_by_group(np.add, terms)
    return errors


def _compute_interaction(
    rows: ConditionalRows, point: Array, loadings: Sequence[Array], clusters: Sequence[Array]
) -> Array:
    """Return each row's part of the error that arises because its predictor is uncertain from all factors at once.

    To second order, the error is a sum over rows and over pairs of rows in one level. Both are evaluated with the
    predictor's total variance, less their values with each factor's own variance, which quadrature has counted.
    """
    value, score, curvature = rows.compute_working_rows(point)
    (nodes,), weights = get_product_rule(_ROW_NODE_COUNT, 1)

    def integrate_rows(variances: Array) -> tuple[Array, Array]:
        """Return the log mean of the exponential of the non-quadratic remainder, and the mean that it induces."""
        shifts = nodes[:, None] * np.sqrt(variances)
        logliks = np.array([rows.compute_working_rows(point, 0, each)[0] for each in shifts])
        ratios = np.nan_to_num(np.exp(logliks - value - shifts * (score - 0.5 * curvature * shifts)))
        total = weights @ ratios
        return np.log(total), np.nan_to_num(weights @ (ratios * shifts) / (total * variances))

    covariances, variances = [], []
    for loading, codes in zip(loadings, clusters, strict=True):
        information = sum_by_index(codes, loading[:, None] * loading * np.abs(curvature), codes.max() + 1)
        covariances.append(np.linalg.inv(np.nan_to_num(information.T) + np.eye(len(loading)))[codes])
        variances.append(np.einsum("ir,rij,jr->r", loading, covariances[-1], loading))
    # Without the row's own information, the factors' effects are nearly independent.
    cavity = sum(each / (1 - each * np.abs(curvature)) for each in variances)
    terms, total_forces = integrate_rows(cavity / (1 + cavity * np.abs(curvature)))
    for loading, codes, covariance, variance in zip(loadings, clusters, covariances, variances, strict=True):
        own_terms, own_forces = integrate_rows(variance)
        terms -= own_terms
        for sign, forces in ((0.5, total_forces * loading), (-0.5, own_forces * loading)):
            others = sum_by_index(codes, forces, codes.max() + 1)[:, codes] - forces
            terms += sign * np.einsum("ir,rij,jr->r", forces, covariance, others)
    return terms
