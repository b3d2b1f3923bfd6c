"""Expectations under a model of rows, by quadrature: the expected information and the variance of the score."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache, partial
from itertools import product

import numpy as np

from wilks.data.dataset import (
    EXACT,
    INTERVAL_CENSORED,
    LEFT_TRUNCATED,
    RIGHT_TRUNCATED,
    Dataset,
)
from wilks.families.expectation_nodes import compute_expectation_nodes
from wilks.families.family import Family, Values
from wilks.families.vector import VectorFamily
from wilks.models.capabilities import SupportsRows, has_row_specific_distributions
from wilks.models.parametrization import Parametrization
from wilks.models.pointwise import ScoreProducts, build_score_products, sum_products
from wilks.models.unit_information import derive_unit_information
from wilks.numerics.arrays import Array, Numeric, all_true, compute_min_max
from wilks.optimize.objective import stack_outputs
from wilks.symbolic.emit import compile_expressions
from wilks.symbolic.graph import Number
from wilks.symbolic.separate import separate_variables

_MAX_INTEGRATED_ROWS = 3000
"""With more rows that each need a quadrature, empirical sums are as accurate and far cheaper."""
_MAX_FINE_BATCH_ROWS, _MAX_COARSE_BATCH_ROWS = 500, 5000
"""The rows whose nodes are held at once, for each rule. More would leave the processor's cache."""
_LIMIT_STEPS, _LIMIT_TOLERANCE = np.array([[27.0], [30.0]]), 1e-3
"""A log-density that changes by less between these two steps along a link has a limit there."""
_MIN_PROBE_MASS = 0.01
"""That change is measured at the nodes with more mass than this."""


def has_iid_rows(model: SupportsRows) -> bool:
    """Return whether the rows are identically distributed scalars, and the coordinates are the family's steps."""
    return model.has_iid_rows and len(model.parametrization.step_symbols) > 0


def _compute_quadrature_nodes(
    family: Family, values: Values, window: tuple[Numeric, Numeric] | None, fine: bool
) -> tuple[Array, Array]:
    """Return nodes strictly inside the support, and their weights, for expectations at `values`."""
    x, mass = compute_expectation_nodes(family, values, window, fine)
    (lower, upper), (min_node, max_node) = family.support, compute_min_max(x.ravel())
    if isinstance(lower, Number) and isinstance(upper, Number) and lower.value < min_node and max_node < upper.value:
        return x, mass
    # A far node may round onto the endpoint of the support. It has negligible weight.
    usable = np.isfinite(
        family.evaluate_formula("log_density", {name: value[:, None] for name, value in values.items()}, x)
    )
    return np.where(usable, x, x[:, x.shape[1] // 2, None]), np.where(usable, mass, 0.0)


def build_expected_likelihood(model: SupportsRows, point: Array, fine: bool = False) -> SupportsRows:
    """Return the model with weighted nodes in place of each row, so that its sums are expectations under `point`.

    The expectations are conditional on the covariates and the truncation, and ignore censoring.
    """
    dataset, parametrization = model.dataset, model.parametrization
    if parametrization.family.is_vector:
        return _build_vector_expected_likelihood(model, point)
    if not has_row_specific_distributions(dataset):
        values = parametrization.compute_parameter_values(model.reference_values, point)
        n, is_nonempty = dataset.n, dataset.group_sizes > 0
        if not all_true(is_nonempty):
            values, n = {name: value[is_nonempty] for name, value in values.items()}, n[is_nonempty]
        x, mass = _compute_quadrature_nodes(parametrization.family, values, None, fine)
        nodes = Dataset({"x": x.ravel()}, x.shape[-1] * is_nonempty, (mass * n[:, None]).ravel())
        return model.with_dataset(nodes, model.reference_values)
    values = model.compute_row_arguments(point)
    window = dataset.truncation_limits if dataset.is_truncated else None
    x, mass = _compute_quadrature_nodes(parametrization.family, values, window, fine)
    nodes = dataset.select_rows(np.repeat(np.arange(dataset.row_count), x.shape[-1]), dataset.group_sizes * x.shape[-1])
    weights = mass.ravel() if nodes.weights is None else mass.ravel() * nodes.weights
    kinds = nodes.kinds & (LEFT_TRUNCATED | RIGHT_TRUNCATED) if window and nodes.kinds is not None else None
    nodes = replace(nodes, columns={**nodes.columns, "x": x.ravel()}, weights=weights, kinds=kinds)
    return model.with_dataset(nodes, model.reference_values)


def _build_vector_expected_likelihood(model: SupportsRows, point: Array) -> SupportsRows:
    """Return the model of nodes that match two moments of the sufficient statistic, and so give scores exactly."""
    dataset, family, is_nonempty = model.dataset, model.family, model.dataset.group_sizes > 0
    assert isinstance(family, VectorFamily)
    values = model.parametrization.compute_parameter_values(
        model.reference_values[:, is_nonempty], point[:, is_nonempty]
    )
    rows, mass = family.spec.compute_nodes(values, family.dimension)
    columns, total_weight = dict(zip(family.columns, rows.reshape(family.dimension, -1), strict=False)), dataset.n
    if family.spec.has_counts:
        columns["trials"], total_weight = np.ones(mass.size), dataset.sum_by_group(dataset.columns["trials"])
    nodes = Dataset(columns, is_nonempty * mass.shape[-1], (mass * total_weight[is_nonempty, None]).ravel())
    return model.with_dataset(nodes, model.reference_values)


def compute_expected_information(model: SupportsRows, point: Array, fine: bool = True) -> Array:
    """Return the variance of the score under a point in each group: (coordinates, coordinates, groups)."""
    dataset = model.dataset
    if has_iid_rows(model) and all_true(dataset.group_sizes):
        return compute_unit_information(model.parametrization, model.reference_values, point, fine) * dataset.n
    if has_row_specific_distributions(dataset):
        if dataset.chunks is not None:
            return model.sum_over_chunks(partial(compute_expected_information, point=point, fine=fine))
        max_rows = _MAX_FINE_BATCH_ROWS if fine else _MAX_COARSE_BATCH_ROWS
        batch_size = max(1, max_rows // int(dataset.group_sizes.max(initial=1)))
        if len(nonempty := np.flatnonzero(dataset.group_sizes)) > batch_size:
            information = np.zeros((len(point), *point.shape))
            for groups in np.split(nonempty, range(batch_size, len(nonempty), batch_size)):
                subset = model.select_groups(groups)
                information[..., groups] = compute_expected_information(subset, point[:, groups], fine)
            return information
    return ScoreProducts(build_expected_likelihood(model, point, fine), point).base_products[:, 1:]


def compute_unit_information(
    parametrization: Parametrization, reference_values: Array, point: Array, fine: bool = True
) -> Array:
    """Return the expected information of one row, for each column of `reference_values` and `point`."""
    size, count = point.shape
    if (entries := derive_unit_information(parametrization)) is not None:
        formula = compile_expressions(entries, parametrization.reference_symbols, parametrization.step_symbols)
        return stack_outputs(formula(reference_values, point), count).reshape(size, size, count)
    x, mass = _compute_quadrature_nodes(
        parametrization.family, parametrization.compute_parameter_values(reference_values, point), None, fine
    )
    kernel, reference_values = parametrization.build_rows_kernel(EXACT, order=1), reference_values[..., None]
    precomputed = kernel.prepare([x] * len(parametrization.get_loglik_term(EXACT)[1]), reference_values)
    scores = np.array([score + 0 * x for score in kernel.evaluate(precomputed, reference_values, point[..., None])[1:]])
    return sum_products((scores * mass).swapaxes(0, 1), scores)


@lru_cache(maxsize=256)
def _are_expectations_unreliable(parametrization: Parametrization) -> bool:
    """Return whether the support depends on the parameters, or the family has a limiting case, as the t has.

    Distributions on a profile path may then have very different tails from the fitted one, which the integrals use.
    """
    family = parametrization.family
    if family.is_vector:
        return False
    if family.predictor is not None and family.base is not None:
        # The formula may be undefined at the typical values used below, and does not change the tails.
        fixed = [name for name in family.fixed_parameters if name not in family.predictor.start]
        return _are_expectations_unreliable(Parametrization(family.base, fixed, family.base))
    if any(
        not parametrization.reparametrize(endpoint).free_names.isdisjoint(parametrization.step_symbols)
        for endpoint in family.support
    ):
        return True
    if separate_variables(*parametrization.get_loglik_term(EXACT), parametrization.step_symbols) is not None:
        return False  # In an exponential family the integrals are exact.
    typical = family.typical_values
    typical |= family.get_typical_columns(5.0)
    x, mass = compute_expectation_nodes(family, typical)
    if not (mass > _MIN_PROBE_MASS).any():
        return True  # The typical values define no distribution, as when a parameter must be an integer.
    for name, sign in product(parametrization.links, (1, -1)):
        if (link := family.ranges[name]).link != "identity":
            values = typical | {name: link.apply_step(link.typical_value, sign * _LIMIT_STEPS)}
            near, far = family.evaluate_formula("log_density", values, x[mass > _MIN_PROBE_MASS]) + np.zeros((2, 1))
            if np.abs(far - near).max() < _LIMIT_TOLERANCE:
                return True
    return False


def count_informative_rows(dataset: Dataset, family: Family) -> Array:
    """Return the number of exact or interval-censored rows above any threshold in each group, and at least 1."""
    if not (dataset.is_censored or family.traits.threshold):
        return dataset.n
    weights = dataset.row_weights
    is_informative = dataset.kinds is None or np.isin(dataset.censoring_codes, (EXACT, INTERVAL_CENSORED))
    if family.traits.threshold:
        is_informative = is_informative & (dataset.columns["x"] > family.traits.threshold.value)
    informative_weight = dataset.reduce_by_group(np.add, weights * is_informative)
    return np.maximum(dataset.n * informative_weight / dataset.reduce_by_group(np.add, weights), 1.0)


def has_too_many_integrals(dataset: Dataset) -> Array:
    """Return the groups with too many rows that each need a quadrature, or more than are held in memory."""
    is_large = dataset.full_group_sizes > np.minimum(dataset.group_sizes, _MAX_INTEGRATED_ROWS)
    result: Array = is_large & has_row_specific_distributions(dataset)
    return result


def are_expectations_reliable(model: SupportsRows) -> bool:
    """Return whether score products should be integrals under the fit, rather than sums over the observed rows."""
    dataset = model.dataset
    has_many_rows = has_row_specific_distributions(dataset) and has_too_many_integrals(dataset).any()
    return not (has_many_rows or dataset.is_censored or _are_expectations_unreliable(model.parametrization))


def compute_score_variance(model: SupportsRows, point: Array, groups: Array) -> Array:
    """Return the variance of the score at each column of `point`."""
    dataset = model.dataset
    if has_iid_rows(model) and not dataset.is_censored:
        reference_values = model.reference_values.take(groups, axis=1)
        return compute_unit_information(model.parametrization, reference_values, point) * dataset.n[groups]
    if dataset.is_censored:
        # The censoring scheme is unknown, so the variance is taken over the observed rows.
        return build_score_products(model.select_groups(groups), point).base_products[:, 1:]
    return compute_expected_information(model.select_groups(groups), point)
