"""Determine from densities and designs whether one model is nested in another.

A family is nested in another if the latter, fitted to one of its distributions, has zero Kullback-Leibler divergence.
"""

from __future__ import annotations

from itertools import compress
from typing import NamedTuple

import numpy as np

from wilks.data.dataset import Dataset
from wilks.data.deferred_designs import get_stored_designs
from wilks.errors import DataError
from wilks.families.expectation_nodes import compute_expectation_nodes
from wilks.families.family import Family, Values
from wilks.models.capabilities import SupportsRows
from wilks.models.independent.likelihood import Likelihood
from wilks.models.independent.starting_values import compute_initial_reference_values
from wilks.models.maximization import maximize_likelihood
from wilks.models.parametrization import Parametrization
from wilks.models.regression.links import to_link_scale
from wilks.models.solution import ModelSpecification, RowSolution
from wilks.numerics.arrays import Array, Numeric
from wilks.numerics.linalg import get_diagonal, invert_absolute_eigenvalues

_LINEARITY_CHECK_STEPS = np.array([0.0, 0.3, 0.7])
"""Three values of a modeled parameter show whether its map to the other family is affine on the link scale."""
_PSEUDO_SAMPLE_SIZE = 1e4
"""The total weight of the quadrature nodes that represent a distribution as a dataset."""
_GENERIC_TRIALS = 12.0
"""The value of an auxiliary column, such as `trials`, at which families are compared."""
_MIN_NODE_WEIGHT, _MAX_DIVERGENCE = 1e-13, 1e-6
"""Lighter nodes are dropped; a smaller Kullback-Leibler divergence is quadrature error."""
_MAX_UNIT_VARIANCE = 1e4
"""A link-scale parameter with a larger variance per observation no longer affects the density: it is on a boundary."""
_SLOPE_TOLERANCE, _COEFFICIENT_DIGITS = 2e-3, 2
"""The precision of the fitted map between link scales, whose true coefficients are simple numbers such as -1."""
_CONSTANT_COLUMN_RANGE, _SPAN_TOLERANCE = 1e-9, 1e-6
"""The rounding error in a design column, and in its projection by the normal equations."""


class Embedding(NamedTuple):
    """The larger family's link-scale parameters as `intercepts` plus `slopes` times the smaller's modeled parameters.

    Parameters that must be at a bound of their range are in `boundary_parameters` instead.
    """

    intercepts: dict[str, float]
    slopes: dict[str, dict[str, float]]
    boundary_parameters: dict[str, float]


def find_nesting_boundary(smaller: RowSolution, larger: RowSolution) -> dict[str, float]:
    """Return the parameters that `smaller` puts on a boundary. Raise DataError unless it is nested in `larger`."""
    inner, outer = smaller.model, larger.model
    modeled = _list_modeled_parameters(inner)
    embedding = _embed_within_family(inner, outer, modeled) or _embed_across_families(inner, outer, modeled)
    if embedding is None:
        links = " with these links" if modeled else ""
        raise DataError(
            f"{smaller.specification.family!r} is not a special case of "
            f"{larger.specification.family!r}{links}, so the likelihood "
            "ratio has no chi-square distribution. Rank them with wilks.compare."
        )
    for name, constant in embedding.intercepts.items():
        if not _is_in_design_span(inner, outer, name, constant, embedding.slopes[name]):
            raise DataError(
                f"The models are not nested: the larger model's design for {name} does not span the smaller one's. "
                "Keep all of the smaller model's terms and its offset, or compare their aic."
            )
    return embedding.boundary_parameters


def sum_offsets(model: SupportsRows, name: str) -> Numeric:
    """Return the offset in the predictor of the parameter `name`, or 0."""
    symbols = model.parametrization.working_expressions[name].free_names
    return sum(offset for column, offset in model.dataset.offset_columns.items() if column in symbols)


def _list_modeled_parameters(model: SupportsRows) -> list[str]:
    """Return the parameters that vary between rows, through covariates or an offset."""
    designs = get_stored_designs(model.dataset.designs).items()
    varying = {
        n for n, d in designs if not isinstance(d, np.ndarray) or len(d) > 1 or np.ptp(d) > _CONSTANT_COLUMN_RANGE
    }
    return [name for name in model.parametrization.links if name in varying or np.ndim(sum_offsets(model, name))]


def _apply_link(parametrization: Parametrization, name: str, value: Numeric) -> Numeric:
    link = parametrization.links.get(name, parametrization.family.ranges[name])
    return to_link_scale(link, link.compute_reference_value(value))


def _embed_within_family(inner: SupportsRows, outer: SupportsRows, modeled: list[str]) -> Embedding | None:
    """Return the identity embedding, if the models share their family and links and `outer` fixes nothing more."""
    small, large = inner.parametrization, outer.parametrization
    has_same_links = all(small.links[name] == large.links.get(name) for name in modeled)
    if not small.public_family.has_same_density(large.public_family) or not has_same_links:
        return None
    fixed = small.public_family.fixed_parameters
    if any(fixed.get(name) != value for name, value in large.public_family.fixed_parameters.items()):
        return None
    names = _list_modeled_parameters(outer)
    intercepts = {name: _apply_link(large, name, fixed[name]) if name in fixed else 1.0 for name in names}
    slopes = {name: {name: 1.0} if name in modeled else {} for name in (*names, *modeled)}
    return Embedding(intercepts | dict.fromkeys(modeled, 0.0), slopes, {})


def _get_working_family(model: SupportsRows) -> Family:
    """Return the family in the parameters that the solver and the covariates act on."""
    parametrization = model.parametrization
    return parametrization.family.fix(**parametrization.public_family.fixed_parameters)


def _generate_generic_values(family: Family, modeled: list[str]) -> dict[str, Array]:
    """Return parameter values that are no special case of any family, varying each of `modeled` over three entries."""
    count, values = len(_LINEARITY_CHECK_STEPS) * max(1, len(modeled)), {}
    for name, bounds in family.ranges.items():
        is_unbounded = bounds.upper == np.inf and bounds.link == "log"
        shift = 2.3 if is_unbounded else 0.1 * min(1, bounds.upper - bounds.typical_value)
        values[name] = np.full(count, bounds.typical_value + shift)
    for index, name in enumerate(modeled):
        values[name].reshape(-1, 3)[index] = family.ranges[name].apply_step(values[name][0], _LINEARITY_CHECK_STEPS)
    constants = {**family.fixed_parameters, **dict.fromkeys(family.columns[1:], _GENERIC_TRIALS)}
    return values | {name: np.full(count, value) for name, value in constants.items()}


def _fit_distributions(
    small: Family, large: Family, values: dict[str, Array]
) -> tuple[Values, dict[str, float]] | None:
    """Return the parameters at which `large` equals `small` at `values`, and those on a boundary; or None."""
    x, mass = compute_expectation_nodes(small, values, high_accuracy=True)
    log_density = small.evaluate_formula("log_density", {name: value[:, None] for name, value in values.items()}, x)
    is_kept = np.isfinite(log_density) & (mass > _MIN_NODE_WEIGHT)
    columns = {"x": x[is_kept]} | dict.fromkeys(small.columns[1:], np.full(is_kept.sum(), _GENERIC_TRIALS))
    dataset = Dataset(columns, is_kept.sum(1), _PSEUDO_SAMPLE_SIZE * mass[is_kept])
    parametrization = Parametrization(large, large.fixed_parameters, large)
    reference_values = compute_initial_reference_values(ModelSpecification(large), parametrization, dataset)
    result = maximize_likelihood(Likelihood(parametrization, dataset, reference_values))
    divergence = np.where(is_kept, log_density * mass, 0.0).sum(1) - result.evaluation.value / _PSEUDO_SAMPLE_SIZE
    if not (np.abs(divergence) < _MAX_DIVERGENCE).all():
        return None
    estimates = parametrization.compute_parameter_values(reference_values, result.point)
    variances = get_diagonal(invert_absolute_eigenvalues(result.evaluation.information)) * _PSEUDO_SAMPLE_SIZE
    is_inactive: Numeric = ((variances > _MAX_UNIT_VARIANCE) & (parametrization.max_step < np.inf)).all(1)
    return {name: estimates[name] for name in parametrization.links}, {
        name: bounds.upper if estimates[name][0] > bounds.typical_value else bounds.lower
        for name, bounds in compress(parametrization.links.items(), is_inactive)
    }


def _embed_across_families(inner: SupportsRows, outer: SupportsRows, modeled: list[str]) -> Embedding | None:
    """Return the embedding found by fitting the larger family to distributions of the smaller, or None."""
    small, large = _get_working_family(inner), _get_working_family(outer)
    if small.is_vector or large.is_vector or small.discrete != large.discrete or small.columns != large.columns:
        return None
    values = _generate_generic_values(small, modeled)
    if (fit := _fit_distributions(small, large, values)) is None:
        return None
    estimates, embedding = fit[0], Embedding({}, {}, fit[1])
    inner_values = {name: _apply_link(inner.parametrization, name, values[name]).reshape(-1, 3) for name in modeled}
    for name in (name for name in estimates if name not in embedding.boundary_parameters):
        outer_values = _apply_link(outer.parametrization, name, estimates[name]).reshape(-1, 3)
        slopes = embedding.slopes[name] = {}
        for index, source in enumerate(modeled):
            first, second = np.diff(outer_values[index]) / np.diff(inner_values[source][index])
            if abs(first - second) > _SLOPE_TOLERANCE:
                return None
            slopes[source] = round(float(second), _COEFFICIENT_DIGITS)
        intercept = outer_values[0, 0] - sum(slope * inner_values[source][0, 0] for source, slope in slopes.items())
        # A constant that may depend on a free parameter requires an intercept, as any nonzero constant does.
        is_determined = any(slopes.values()) or small.parameters.keys() <= set(modeled)
        embedding.intercepts[name] = round(float(intercept), _COEFFICIENT_DIGITS) if is_determined else 1.0
    return embedding


def _is_in_design_span(
    inner: SupportsRows, outer: SupportsRows, name: str, constant: float, slopes: dict[str, float]
) -> bool:
    """Return whether the design of `name` in `outer` spans every predictor that `inner` implies for it."""
    slopes = {source: slope for source, slope in slopes.items() if slope}
    if not slopes and name not in _list_modeled_parameters(outer):
        return True
    ones = np.ones((1, outer.dataset.row_count))
    offset = sum(slope * sum_offsets(inner, source) for source, slope in slopes.items()) - sum_offsets(outer, name)
    inner_designs, rng = get_stored_designs(inner.dataset.designs), np.random.default_rng(0)
    # A random combination of a sparse design's columns is in the span only if all of them are.
    columns = [
        d if isinstance(d, np.ndarray) else d.compute_predictors(rng.normal(size=d.column_count))[None]
        for d in (inner_designs.get(key, ones) for key in slopes)
    ]
    required = np.concatenate([(constant + offset) * ones, *columns])
    if isinstance(design := get_stored_designs(outer.dataset.designs).get(name, ones), np.ndarray):
        residuals = required - np.linalg.lstsq(design @ design.T, design @ required.T)[0].T @ design
    else:
        matrix = design.to_csr()
        residuals = required - (matrix @ design.factorize_gram(ones[0]).solve(matrix.T @ required.T)).T
    return bool((np.linalg.norm(residuals, axis=1) <= _SPAN_TOLERANCE * np.linalg.norm(required, axis=1)).all())
