"""Why a fit with random effects has no estimates: too few levels, divergence, or an inaccurate integral."""

from __future__ import annotations

from itertools import combinations_with_replacement, compress

import numpy as np

from wilks.data.labels import factorize
from wilks.errors import format_list
from wilks.models.mixed.chunks import load_first_chunk
from wilks.models.mixed.factors import find_clusters
from wilks.models.mixed.integrator import sum_by_index
from wilks.models.mixed.likelihood import MixedLikelihood
from wilks.models.mixed.population import MIN_VALID_DEVIATE
from wilks.models.regression.links import can_leave_range
from wilks.models.solution import Solution
from wilks.numerics.arrays import Array, any_true
from wilks.numerics.linalg import compute_scaled_eigenpairs, get_diagonal
from wilks.optimize.diagnosis import Status, set_status_where
from wilks.symbolic.emit import evaluate_expression
from wilks.symbolic.graph import Expr, make_symbol

_SINGULAR_EIGENVALUE, _MIN_LOADING = 1e-11, 1e-4
"""A smaller eigenvalue of a scaled Gram matrix is rounding error, as is a smaller entry of its eigenvector."""


def check_identifiability(model: MixedLikelihood, independent_fit: Solution) -> tuple[Array, str | None]:
    """Return the status of each group whose failure needs no search, otherwise OK, and the first group's message."""
    family = model.conditional_model.family
    status = np.where(independent_fit.is_usable, np.int8(Status.OK), independent_fit.status)
    message = independent_fit.failure_message
    if any_true(
        is_separated := independent_fit.is_usable & independent_fit.boundary_signs[model.coefficient_span].any(0)
    ):
        status = set_status_where(status, is_separated, Status.NO_MAXIMUM)
        message = (
            "The MLE does not exist: a coefficient is infinite even without the random effects, because the covariates "
            "separate the responses (for example, a category has no events). Merge or remove that category."
        )
    has_free_scale = model.rows.has_normal_errors and model.has_nuisance_parameters
    is_confounded = _find_confounded_variances(model, has_free_scale and len(model.covariate_parameters) == 1)
    status = set_status_where(status, is_confounded.any(0) & (model.min_level_counts > 0), Status.NOT_IDENTIFIABLE)
    if names := list(compress((*model.covariance.names, "sigma"), is_confounded[:, 0])):
        message = (
            f"These data cannot identify {format_list(names)}: other values give the rows the same covariances. Two "
            "factors must divide the rows differently, a random slope needs a covariate that varies within the levels, "
            "and a level needs more rows than effects. Remove a random term."
        )
    for factor in model.factors:
        level_count = model.level_counts[factor.name]
        reasons = [(level_count == 1, "has only one level, so its variance cannot be estimated. Remove its term")]
        if (has_free_scale or family.is_binary or family.traits.has_levels) and factor.has_intercept:
            residual = (
                "sigma. Remove its term, or give each row's known sigma with fixed="
                if has_free_scale
                else f"the variation of a {'binary' if family.is_binary else family.name} response. Remove its term"
            )
            reasons.append(
                (
                    level_count == model.observation_counts,
                    f"has one row for each level, so its variance cannot be distinguished from {residual}",
                )
            )
        for is_unidentified, reason in reversed(reasons):
            status = set_status_where(status, is_unidentified & (level_count > 0), Status.NOT_IDENTIFIABLE)
            message = f"The grouping factor {factor.name} {reason}." if is_unidentified[0] else message
    return status, message if status[0] else None


def _find_confounded_variances(model: MixedLikelihood, has_residual: bool) -> Array:
    """Return the parameters of the effects, and then any residual variance, that others can replace in each group.

    The covariance matrix of the rows' predictors is linear in the variances and covariances, which are therefore
    identified unless the Gram matrix of their coefficients is singular.
    """
    factors, spans, size = model.factors, model.covariance.spans, len(model.covariance.names)
    if size == 1:
        return np.zeros((1, model.group_count), dtype=bool)
    dataset, gram = load_first_chunk(model.conditional_model.dataset), np.zeros((size + 1, size + 1, model.group_count))
    groups, designs = dataset.compute_group_indices(), [factor.get_design(dataset) for factor in factors]
    clusters = [find_clusters(factor, dataset)[0] for factor in factors]
    for a, b in combinations_with_replacement(range(len(factors)), 2):
        cells = clusters[a] if a == b else factorize(clusters[a] * len(groups) + clusters[b], factors[a].name).codes
        cell_groups = np.zeros(cells.max() + 1, dtype=np.intp)
        cell_groups[cells] = groups
        sums = sum_by_index(cells, designs[a][:, None] * (designs[b] * dataset.row_weights), len(cell_groups))
        sums *= (factors[a].predictor_indices[:, None] == factors[b].predictor_indices)[..., None]
        (i, j), (k, m) = (each[:, None] for each in factors[a].entry_indices), factors[b].entry_indices
        block = sum_by_index(cell_groups, sums[i, k] * sums[j, m] + sums[i, m] * sums[j, k], model.group_count) / 2
        gram[spans[a], spans[b]], gram[spans[b], spans[a]] = block, block.swapaxes(0, 1)
        if a == b:
            gram[spans[a], -1] = gram[-1, spans[a]] = sum_by_index(cell_groups, sums[k, m], model.group_count)
    gram[-1, -1], count = dataset.n, size + (has_residual and len(model.predictor_names) == 1)
    eigenvalues, eigenvectors = compute_scaled_eigenpairs(gram[:count, :count])
    loadings = np.abs(eigenvectors[:, 0]) * np.sqrt(get_diagonal(gram)[:count])
    is_confounded: Array = (eigenvalues[0] < _SINGULAR_EIGENVALUE) & (loadings > _MIN_LOADING)
    return is_confounded


def classify_divergence(model: MixedLikelihood, status: Array, signs: Array) -> tuple[Array, str | None]:
    """Return `status` with NO_MAXIMUM where a coefficient or an sd diverges, and a message for the first group."""
    size, span = model.regression_size, model.coefficient_span
    is_diverging = (signs[size:].any(0) | signs[span].any(0)) & (status != Status.NOT_IDENTIFIABLE)
    status = set_status_where(status, is_diverging, Status.NO_MAXIMUM)
    names = format_list(f.name for f in model.factors)
    if status[0] == Status.NO_MAXIMUM:
        return status, (
            f"The MLE does not exist: the likelihood increases without a maximum, as it does when the effects of "
            f"{names} fit the response exactly, so that it does not vary within a level. Use fewer random terms."
        )
    if status[0] == Status.NOT_IDENTIFIABLE:
        parameters = [
            name for name, sign in zip(model.names, signs[:, 0], strict=True) if sign
        ] or model.covariance.names
        return status, (
            f"These data cannot identify {format_list(parameters)}: other values fit equally well. A random slope "
            f"needs a covariate that varies within the levels of {names}, and a level needs more rows than effects."
        )
    if status[0] == Status.NOT_CONVERGED and model.conditional_model.has_parameter_dependent_support:
        return status, (
            f"No regular maximum of the {model.name} likelihood was found. With random effects there is none if the "
            "density does not vanish at the endpoint of its support, as for a shape near -1. Set the shape with fixed=."
        )
    return status, None


def find_range_violations(model: MixedLikelihood, point: Array) -> tuple[Array, str]:
    """Return the groups in which the effects often move a row's parameter out of its range, and a message."""
    rows, is_violated = model.conditional_model, np.zeros(model.group_count, dtype=bool)
    family, name = rows.family, rows.modeled_parameter
    exprs: list[Expr] = [make_symbol(each) for each in model.predictor_names]
    bounds = family.ranges[name]
    if family.predictor is not None and family.base is not None:
        exprs, bounds = [family.to_base[name := family.predictor.parameter]], family.base.ranges[name]
    elif not can_leave_range(rows.parametrization.links.get(name, bounds)):
        return is_violated, ""
    axes = MIN_VALID_DEVIATE * np.eye(len(model.predictor_names))
    values = model.compute_deviate_parameters(point, np.hstack([axes, -axes]), rows)
    for expr in exprs:
        is_outside = ~bounds.contains(evaluate_expression(expr, values)).all(0)
        is_violated |= np.bincount(rows.dataset.compute_group_indices(), is_outside, len(is_violated)) > 0
    return is_violated & np.isfinite(point).all(0), (
        f"Normal effects of the fitted size would put {name} outside its range, {bounds}, in over 0.5% of levels. "
        "Use a link that keeps it in range, or in a nonlinear formula write the random coefficient a as exp(log_a)."
    )


def describe_quadrature_failure(model: MixedLikelihood, error: float) -> str:
    return (
        f"The integral over the effects of {model.factors[0].name} has an error of {error:.2g} in the log-likelihood "
        f"with {model.node_counts.max()} nodes per dimension. Use fewer random effects, or set quadrature_points=."
    )


def describe_laplace_failure(model: MixedLikelihood) -> str:
    names = format_list(factor.name for factor in model.factors)
    method = "Expectation propagation" if model.rows.has_kinks else "Laplace's approximation"
    return (
        f"{method} would bias this fit, because the levels of {names} "
        "each have too little information, and it could not be corrected. Keep one grouping factor, which is "
        "integrated accurately, or accept the approximation with quadrature_points=1."
    )
