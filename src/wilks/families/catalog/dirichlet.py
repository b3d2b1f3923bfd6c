"""The Dirichlet distribution of proportions that sum to 1."""

from typing import Any

import numpy as np

from wilks.families.family import Shortcuts, Values
from wilks.families.initialization_data import InitializationData
from wilks.families.ranges import POSITIVE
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
from wilks.numerics.special import polygamma
from wilks.symbolic.functions import log, logmxp1, stirling_derivative
from wilks.symbolic.graph import make_symbol, sum_expressions

_MIN_JENSEN_GAP = 1e-15
"""A smaller gap is rounding error, so all observations are equal."""


def _compute_means_and_jensen_gap(data: InitializationData) -> tuple[Array, Array]:
    """Return the mean proportions and the weighted sum of log(mean) - mean(log), which decreases with the precision."""
    proportions = np.array(get_component_columns(data))
    means = data.compute_mean(proportions)
    ratios = proportions / means
    jensen_gaps = means * data.compute_mean(ratios - 1 - np.log(ratios))
    return (means, jensen_gaps.sum(0)) if data.x.ndim > 1 else (means[:, 0], jensen_gaps.sum())


def _compute_start(data: InitializationData) -> Values:
    means, jensen_gap = _compute_means_and_jensen_gap(data)
    alpha = means * (len(means) - 1) / (2 * jensen_gap)
    return dict(zip(generate_indexed_names("alpha", len(means)), alpha, strict=True))


def _find_degenerate_component(data: InitializationData) -> Array:
    return np.where(_compute_means_and_jensen_gap(data)[1] > _MIN_JENSEN_GAP, -1, 0)


def _build_declaration(size: int) -> VectorDeclaration:
    """Return the family in `size` dimensions."""
    x = [make_symbol(name) for name in get_component_names(size)]
    alpha = [make_symbol(name) for name in generate_indexed_names("alpha", size)]
    precision = sum_expressions(alpha)
    # Each log Γ is split by Stirling's formula, so that the large terms cancel analytically.
    density = stirling_derivative(0, precision) - (log(precision) + (size - 1) * float(np.log(2 * np.pi))) / 2
    for proportion, weight in zip(x, alpha, strict=True):
        ratio = proportion * precision / weight
        density += (
            weight * logmxp1(ratio) - log(ratio) + log(precision) - log(weight) / 2 - stirling_derivative(0, weight)
        )
    # This term is 0 for valid data. It keeps the density linear in log x at the nodes, which do not sum to 1.
    density += precision * (sum_expressions(x) - 1)
    return VectorDeclaration(density, {weight.name: POSITIVE for weight in alpha}, Shortcuts(start=_compute_start))


def _compute_nodes(values: Values, size: int) -> tuple[Array, Array]:
    """Return the mean of log x and points on either side of it along the principal axes of its covariance."""
    alpha = np.moveaxis(stack_values(values, generate_indexed_names("alpha", size)), 0, -1)
    precision = alpha.sum(-1, keepdims=True)
    covariance = polygamma(1, alpha)[..., None] * np.eye(size) - polygamma(1, precision)[..., None]
    variances, axes = np.linalg.eigh(np.nan_to_num(covariance, posinf=0, neginf=0))
    lengths = np.minimum(np.sqrt(size * np.abs(variances)), 1.0)
    offsets = np.concatenate([axes * lengths[..., None, :], -axes * lengths[..., None, :], 0 * axes[..., :1]], axis=-1)
    mass = np.tile(np.nan_to_num(np.abs(variances) / (2 * lengths**2)), 2)
    rows = np.exp((polygamma(0, alpha) - polygamma(0, precision))[..., None] + offsets)
    return np.moveaxis(rows, -2, 0), np.concatenate([mass, 1 - mass.sum(-1, keepdims=True)], axis=-1)


def _draw_variates(values: Values, size: int, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    return rng.dirichlet(stack_values(values, generate_indexed_names("alpha", size)), shape)


def _freeze_distribution(stats: Any, values: Values, size: int) -> Any:
    return stats.dirichlet(stack_values(values, generate_indexed_names("alpha", size)))


FAMILY = build_unsized_family(
    VectorFamilySpec(
        "dirichlet",
        _build_declaration,
        "alpha",
        20,
        _compute_nodes,
        _draw_variates,
        _freeze_distribution,
        _find_degenerate_component,
        "All the rows are equal, so the MLE does not exist. Set a parameter with fixed=, or add rows.",
        has_proportions=True,
    )
)
