"""The information of a likelihood with kinks, where the observed information is uninformative."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

import numpy as np

from wilks.data.dataset import EXACT, UPPER, Dataset
from wilks.models.capabilities import has_row_specific_distributions
from wilks.models.density_properties import find_location_parameters, find_scale_parameters
from wilks.models.expectation import compute_expected_information
from wilks.models.independent.likelihood import Likelihood, LikelihoodSolution
from wilks.models.parametrization import Parametrization
from wilks.models.pointwise import ScoreProducts, build_score_products
from wilks.numerics.arrays import Array, any_true
from wilks.numerics.linalg import invert_positive_definite
from wilks.optimize.diagnosis import invert_submatrix

_CURVATURE_ROW_COUNT = 512
"""Rows enough for a sum of squared scores that only scales the smoothing."""


def apply_expected_information(solution: LikelihoodSolution, empirical: Array | None = None) -> LikelihoodSolution:
    """Replace the observed information, which is uninformative at a kink, by the expected one where it is known.

    The other groups take the `empirical` information, by default the outer products of the rows' scores.
    """
    model, dataset = solution.model, solution.model.dataset
    if not dataset.is_censored and not dataset.is_truncated:
        if (information := _compute_location_scale_information(model, solution.point)) is None:
            information = compute_expected_information(model, solution.point)
        return replace_information(solution, information)
    assert dataset.kinds is not None
    information = build_score_products(model, solution.point).base_products[:, 1:] if empirical is None else empirical
    if len(groups := np.flatnonzero(dataset.reduce_by_group(np.maximum, dataset.kinds) == 0)) and dataset.designs:
        information[..., groups] = compute_expected_information(model.select_groups(groups), solution.point[:, groups])
    elif len(groups := _find_identically_truncated_groups(dataset)):
        # One weighted row represents its group, since an integral for each row would dominate a bootstrap's time.
        rows = (np.cumsum(dataset.group_sizes) - 1)[groups]
        representatives = dataset.select_rows(rows, np.ones(len(groups), dtype=np.intp))
        representatives = replace(representatives, weights=dataset.n[groups].astype(float))
        subset = model.with_dataset(representatives, model.reference_values[:, groups])
        information[..., groups] = compute_expected_information(subset, solution.point[:, groups])
    return replace_information(solution, information, is_empirical=len(groups) < dataset.group_count)


def replace_information(
    solution: LikelihoodSolution, information: Array, is_empirical: bool = False
) -> LikelihoodSolution:
    """Return `solution` marked as having kinks, with `information` and its inverse as the covariance."""
    if any_true(at_boundary := solution.boundary_signs != 0):
        covariance = invert_submatrix(information, at_boundary)
    else:
        covariance = invert_positive_definite(information)[0]
    notes = (*solution.notes, build_kink_note(is_empirical))
    return replace(solution, information=information, covariance=covariance, has_kinks=True, notes=notes)


def build_kink_note(is_empirical: bool = False) -> str:
    """Return the note that names the source of the standard errors."""
    kind = "outer product of the scores" if is_empirical else "expected information"
    return f"The density has a kink, so standard errors come from the {kind}, and r* does not apply."


def estimate_curvature(model: Likelihood, point: Array, axis: int) -> Array:
    """Return the expected information along `axis`, or the sum of squared scores where that needs quadrature."""
    if model.dataset.kinds is None and (information := _compute_location_scale_information(model, point)) is not None:
        return information[axis, axis]
    subsample = model.with_dataset(model.dataset.subsample_rows(_CURVATURE_ROW_COUNT), model.reference_values)
    squares: Array = ScoreProducts(subsample, point).base_products[axis, 1 + axis]
    return squares * model.dataset.group_sizes / subsample.dataset.group_sizes


def _find_identically_truncated_groups(dataset: Dataset) -> Array:
    """Return the groups whose rows are uncensored and identically distributed."""
    is_uncensored = dataset.reduce_by_group(np.add, dataset.censoring_codes != EXACT) == 0
    is_identically_distributed = is_uncensored & (not dataset.designs)
    for name in dataset.columns.keys() - {"x", UPPER}:
        minima, maxima = (dataset.reduce_by_group(each, dataset.columns[name]) for each in (np.minimum, np.maximum))
        is_identically_distributed &= minima == maxima
    return np.flatnonzero(is_identically_distributed)


def _compute_location_scale_information(model: Likelihood, point: Array) -> Array | None:
    """Return the expected information of a location-scale family by rescaling the standardized one, or else None."""
    parametrization, dataset = model.parametrization, model.dataset
    standard = None if has_row_specific_distributions(dataset) else _compute_standardized_information(parametrization)
    if standard is None:
        return None
    scale = 1.0
    if names := find_scale_parameters(parametrization):
        scale = parametrization.compute_parameter_values(model.reference_values, point)[names[0]]
    units = np.where(parametrization.max_step < np.inf, 1.0, scale)
    return standard * dataset.n / (units[:, None] * units)


@lru_cache(maxsize=64)
def _compute_standardized_information(parametrization: Parametrization) -> Array | None:
    """Return the expected information of one row at unit scale, or None unless the family is location-scale."""
    fixed_values = parametrization.public_family.fixed_parameters
    names = {*find_location_parameters(parametrization), *find_scale_parameters(parametrization)}
    if names != parametrization.links.keys() or parametrization.fixed_parameters != fixed_values.keys():
        return None
    values = {name: link.typical_value for name, link in parametrization.links.items()} | dict(fixed_values)
    row = Dataset({"x": np.zeros(1)}, np.ones(1, dtype=np.intp))
    standard = Likelihood(parametrization, row, np.array(parametrization.compute_reference_values(values))[:, None])
    return compute_expected_information(standard, np.zeros((len(parametrization.step_symbols), 1)))
