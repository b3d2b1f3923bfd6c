"""The multivariate normal distribution, in means, standard deviations and correlations.

The solver uses the regression of each component on the earlier ones, in which any values give a valid covariance.
"""

from collections.abc import Callable
from itertools import combinations, product
from typing import Any

import numpy as np

from wilks.families.correlation import CorrelationPivot
from wilks.families.family import Shortcuts, Values
from wilks.families.initialization_data import InitializationData
from wilks.families.normal_pivots import NORMAL_PIVOTS
from wilks.families.pivots import Pivot, PivotContext
from wilks.families.ranges import POSITIVE, REAL
from wilks.families.vector import (
    VectorDeclaration,
    VectorFamilySpec,
    build_unsized_family,
    generate_indexed_names,
    get_component_columns,
    get_component_names,
    stack_values,
)
from wilks.numerics.arrays import Array
from wilks.symbolic.functions import log
from wilks.symbolic.graph import Expr, make_symbol, sum_expressions

_COLLINEARITY_TOLERANCE = 1e-7
"""A component whose residual sd, given the earlier ones, is less than this fraction of its sd is collinear."""
_ROUNDING = 1e-15
"""A few rounding errors, relative to a mean or to the unit diagonal of a correlation matrix."""


def _generate_pair_names(prefix: str, size: int) -> dict[tuple[int, int], str]:
    return {(i, j): f"{prefix}{i + 1}_{j + 1}" for i, j in combinations(range(size), 2)}


def _compute_start(data: InitializationData) -> Values:
    """Orthogonalize by Gram-Schmidt. `weights[j]` gives the residual of component j from the centered components."""
    values: dict[str, Any] = {}
    residuals: list[Array] = []
    weights: list[dict[int, Any]] = []
    for j, x in enumerate(get_component_columns(data)):
        values[f"mu{j + 1}"] = mean = data.fixed_parameters.get(f"mu{j + 1}", data.compute_mean(x))
        residual, coefficients = x - mean, {j: 1.0}
        for i, previous_residual in enumerate(residuals):
            slope = data.compute_mean(residual * previous_residual) / values[f"residual_sd{i + 1}"] ** 2
            residual = residual - slope * previous_residual
            coefficients |= {k: coefficients.get(k, 0.0) - slope * weight for k, weight in weights[i].items()}
        values[f"residual_sd{j + 1}"] = np.sqrt(data.compute_mean(residual * residual))
        values |= {f"slope{i + 1}_{j + 1}": -coefficients[i] for i in range(j)}
        residuals.append(residual)
        weights.append(coefficients)
    return values


def _find_degenerate_component(data: InitializationData) -> Array:
    """Return the index of the first constant or collinear component, or -1."""
    values, rows = _compute_start(data), get_component_columns(data)
    min_sd = [
        _COLLINEARITY_TOLERANCE * data.compute_mean_and_sd(x)[1] + _ROUNDING * np.abs(data.compute_mean(x))
        for x in rows
    ]
    is_degenerate = ~(stack_values(values, generate_indexed_names("residual_sd", len(rows))) > min_sd)
    return np.where(is_degenerate.any(0), is_degenerate.argmax(0), -1)


def _derive_reported_parameters(size: int) -> dict[str, Expr]:
    """Return the standard deviations and correlations in terms of the solver's parameters."""
    covariance: dict[tuple[int, int], Expr] = {}
    slope = {pair: make_symbol(name) for pair, name in _generate_pair_names("slope", size).items()}
    for j in range(size):
        for i in range(j):
            covariance[i, j] = covariance[j, i] = sum_expressions(slope[k, j] * covariance[k, i] for k in range(j))
        explained_variance = sum_expressions(slope[k, j] * covariance[k, j] for k in range(j))
        covariance[j, j] = make_symbol(f"residual_sd{j + 1}") ** 2 + explained_variance
    sigma = [make_symbol("residual_sd1"), *(covariance[j, j] ** 0.5 for j in range(1, size))]
    rho = {name: covariance[i, j] / sigma[i] / sigma[j] for (i, j), name in _generate_pair_names("rho", size).items()}
    return dict(zip(generate_indexed_names("sigma", size), sigma, strict=True)) | rho


def _derive_solver_parameters(size: int) -> dict[str, Expr]:
    """Return the solver's parameters in terms of the reported ones, by sweeping the correlation matrix."""
    sigma, solver_parameters = [make_symbol(name) for name in generate_indexed_names("sigma", size)], {}
    swept: dict[tuple[int, int], Any] = {
        pair: make_symbol(name) for pair, name in _generate_pair_names("rho", size).items()
    }
    swept |= {(j, j): 1.0 for j in range(size)}
    for k in range(size):
        solver_parameters[f"residual_sd{k + 1}"] = sigma[k] * swept[k, k] ** 0.5
        solver_parameters |= {f"slope{i + 1}_{k + 1}": swept[i, k] * sigma[k] / sigma[i] for i in range(k)}
        column = [swept[min(i, k), max(i, k)] for i in range(size)]
        for j in range(k + 1, size):
            ratio = column[j] / column[k]
            swept |= {(i, j): swept[i, j] - ratio * column[i] for i in range(j + 1)}
            swept[k, j] = ratio
    return solver_parameters


def _make_marginal_pivot(kind: str, index: int) -> Callable[[PivotContext], Pivot | None]:
    def build_pivot(context: PivotContext) -> Pivot | None:
        values = {name: context.values[f"{name}{index}"] for name in ("mu", "sigma")}
        return None if context.fixed_parameters else NORMAL_PIVOTS[kind](PivotContext(values, (), context.n, context.n))

    return build_pivot


def _make_correlation_pivot(name: str) -> Callable[[PivotContext], Pivot | None]:
    return lambda context: None if context.fixed_parameters else CorrelationPivot(context.values[name], context.n)


def _build_declaration(size: int) -> VectorDeclaration:
    """Return the family in `size` dimensions."""
    means, slopes = generate_indexed_names("mu", size), _generate_pair_names("slope", size)
    centered = [make_symbol(x) - make_symbol(mu) for x, mu in zip(get_component_names(size), means, strict=True)]
    terms = []
    for j, residual_sd in enumerate(map(make_symbol, generate_indexed_names("residual_sd", size))):
        residual = centered[j] - sum_expressions(make_symbol(slopes[i, j]) * centered[i] for i in range(j))
        terms.append(-((residual / residual_sd) ** 2) / 2 - log(residual_sd) - float(np.log(2 * np.pi)) / 2)
    correlations, marginals = _generate_pair_names("rho", size).values(), product(("mu", "sigma"), range(1, size + 1))
    pivots = {f"{kind}{index}": _make_marginal_pivot(kind, index) for kind, index in marginals}
    pivots |= {name: _make_correlation_pivot(name) for name in correlations}
    ranges = dict.fromkeys(means, REAL)
    return VectorDeclaration(
        sum_expressions(terms),
        ranges
        | dict.fromkeys(generate_indexed_names("sigma", size), POSITIVE)
        | dict.fromkeys(correlations, (-1.0, 1.0)),
        Shortcuts(start=_compute_start, pivots=pivots),
        ranges
        | dict.fromkeys(generate_indexed_names("residual_sd", size), POSITIVE)
        | dict.fromkeys(slopes.values(), REAL),
        _derive_solver_parameters(size),
        _derive_reported_parameters(size),
    )


def _compute_mean_and_cholesky(values: Values, size: int) -> tuple[Array, Array]:
    """Return the mean, and the lower Cholesky factor of the covariance, with any groups first."""
    mean, sigma = (
        np.moveaxis(stack_values(values, generate_indexed_names(prefix, size)), 0, -1) for prefix in ("mu", "sigma")
    )
    correlation = np.zeros((*sigma.shape, size)) + np.eye(size)
    for (i, j), name in _generate_pair_names("rho", size).items():
        correlation[..., i, j] = correlation[..., j, i] = values[name]
    correlation[~(np.linalg.eigvalsh(np.nan_to_num(correlation))[..., 0] > _ROUNDING)] = np.nan
    return mean, sigma[..., None] * np.linalg.cholesky(correlation)


def _compute_nodes(values: Values, size: int) -> tuple[Array, Array]:
    """Return a rule of degree five: the center, and points at ±√3 along each axis and each pair of axes."""
    eye, (first, second) = np.eye(size), np.triu_indices(size, 1)
    half = np.concatenate([eye, eye[:, first] + eye[:, second], eye[:, first] - eye[:, second]], axis=1) * 3**0.5
    mass = np.tile(np.where(np.arange(half.shape[1]) < size, (4 - size) / 18, 1 / 36), 2)
    mean, factor = _compute_mean_and_cholesky(values, size)
    rows = mean[..., None] + factor @ np.concatenate([half, -half, 0 * eye[:, :1]], axis=1)
    return np.moveaxis(rows, -2, 0), np.append(mass, 1 - mass.sum()) + 0 * mean[..., :1]


def _draw_variates(values: Values, size: int, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    mean, factor = _compute_mean_and_cholesky(values, size)
    return mean + rng.standard_normal((*shape, size)) @ factor.T


def _freeze_distribution(stats: Any, values: Values, size: int) -> Any:
    mean, factor = _compute_mean_and_cholesky(values, size)
    return stats.multivariate_normal(mean, stats.Covariance.from_cholesky(factor))


FAMILY = build_unsized_family(
    VectorFamilySpec(
        "multivariate_normal",
        _build_declaration,
        "mu",
        10,
        _compute_nodes,
        _draw_variates,
        _freeze_distribution,
        _find_degenerate_component,
        "The covariance is singular: {column} is constant, or a linear function of the columns before it. Leave it "
        "out, and check that there are more rows than columns.",
        has_location=True,
    )
)
