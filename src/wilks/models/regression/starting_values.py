"""Starting values for a regression."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import numpy as np

from wilks.data.dataset import OFFSET, UPPER, Dataset, format_offset_column, is_offset_column
from wilks.families.initialization_data import InitializationData
from wilks.families.ranges import Range
from wilks.models.independent.starting_values import compute_initial_reference_values, impute_censored_values
from wilks.models.regression.chain_rule import compute_row_predictors, compute_weighted_cross_product
from wilks.models.regression.likelihood import RegressionLikelihood
from wilks.models.regression.links import from_link_scale, to_link_scale
from wilks.models.regression.structure import Regression, RegressionParametrization
from wilks.models.solution import ModelSpecification, Solution
from wilks.numerics.arrays import Array, all_true, any_true
from wilks.numerics.linalg import get_lapack, invert_absolute_eigenvalues, invert_positive_definite, matvec
from wilks.symbolic.graph import make_symbol

_PROBIT_SCALE = 0.6
"""The approximate ratio of a probit coefficient to the logistic one."""
_MAX_LINEAR_VARIANCE_RATIO = 1.5
"""A linear fit that raises the variance of the score by more leaves over half of a subsample's squared error."""
_SHIFT_TOLERANCE = 1e-9
"""Log-densities that are equal in exact arithmetic agree to this."""


def compute_starting_point(
    specification: ModelSpecification, regression: Regression, dataset: Dataset
) -> tuple[RegressionLikelihood, Array]:
    """Return the likelihood and a starting point: least squares for the trend, and the family's start for the rest."""
    parametrization, modeled_parameter = regression.parametrization, regression.modeled_parameter
    point = np.zeros((len(regression.coordinate_layout.names), dataset.group_count))
    spans = {name: span for name, span, _ in regression.coordinate_layout.coordinate_blocks}
    offset = dataset.columns.get(OFFSET)
    columns = dataset.columns
    if parametrization.zero_offsets:
        columns = {name: column for name, column in columns.items() if not is_offset_column(name)}
    location_shift = detect_location_shift(parametrization, modeled_parameter)
    if location_shift is not None and (modeled_parameter in dataset.designs or offset is not None):
        point[spans[modeled_parameter]], trend = _estimate_trend(regression, dataset, *location_shift)
        columns = columns | {
            name: columns[name] * np.exp(-trend) if location_shift[0] else columns[name] - trend
            for name in columns.keys() & {"x", UPPER}
        }
    detrended = dataset.replace_columns(columns, {}) if dataset.designs or offset is not None else dataset
    reference_values = compute_initial_reference_values(
        ModelSpecification(specification.family), parametrization.base_parametrization, detrended
    )

    for name, link in parametrization.links.items():
        row = parametrization.reference_symbols.index(f"@origin {name}")
        if link is not (default_link := parametrization.base_parametrization.links[name]):
            steps = np.zeros(len(parametrization.step_symbols))
            values = parametrization.base_parametrization.compute_parameter_values(reference_values, steps)
            reference_value = link.compute_reference_value(values[name])
            reference_values[row] = np.where(
                np.isfinite(reference_value), reference_value, link.compute_reference_value(link.typical_value)
            )
        if name == modeled_parameter and offset is not None and location_shift is None:
            shift = np.log(_compute_group_means(dataset, np.exp(offset))) if default_link.link == "log" else np.nan
            shift = np.where(np.isfinite(shift) & (link.link == "log"), shift, _compute_group_means(dataset, offset))
            reference_values[row] = from_link_scale(link, to_link_scale(link, reference_values[row]) - shift)
        if name != modeled_parameter or location_shift is None:
            absorb_reference_value(regression, dataset, name, reference_values, point)
        elif (encoder := regression.design.encoders.get(name)) and encoder.intercept is None:
            reference_values[row] = from_link_scale(link, 0.0)  # The trend already includes the constant.
    if parametrization.family.discrete and len(point) > 1 and offset is None:
        _match_moments(regression, dataset, reference_values, point)
    for name in dataset.designs if regression.design.reduced_layouts else ():
        compensate_fixed_terms(dataset, name, point[spans[name]])
    model = RegressionLikelihood(regression, dataset, reference_values)
    if specification.start:
        point = model.compute_coordinates(
            dict(zip(model.names, model.compute_parameters(point)[0], strict=True)) | dict(specification.start)
        )
    return model, point


def compensate_fixed_terms(dataset: Dataset, name: str, coordinates: Array) -> None:
    """Update the `coordinates` of `name` in place, to cancel its own offset in the least-squares sense."""
    if (offset := dataset.columns.get(format_offset_column(name))) is not None:
        coordinates -= solve_least_squares(dataset, dataset.designs[name], offset)


def absorb_reference_value(
    regression: Regression, dataset: Dataset, name: str, reference_values: Array, point: Array
) -> None:
    """If the design of `name` has no intercept, move its reference value, which must be 0 on the link, into `point`."""
    if (encoder := regression.design.encoders.get(name)) and encoder.intercept is None:
        link, row = regression.parametrization.links[name], list(regression.family.ranges).index(name)
        span = next(block.span for block in regression.coordinate_layout.coordinate_blocks if block.parameter == name)
        constant = np.repeat(to_link_scale(link, reference_values[row]), dataset.group_sizes)
        point[span] = solve_least_squares(dataset, dataset.designs[name], constant)
        reference_values[row] = from_link_scale(link, 0.0)


@lru_cache(maxsize=256)
def _find_mean_link(parametrization: RegressionParametrization, name: str) -> str | None:
    """Return the link of `name` if it is the first parameter and the mean of binary data or counts, else None."""
    family, link = parametrization.family, parametrization.links.get(name)
    if link is None or name != next(iter(family.ranges)) or family.get_formula("mean") is not make_symbol(name):
        return None
    return link.link if link.link in (("logit", "probit") if family.is_binary else ("log",)) else None


def _match_moments(regression: Regression, dataset: Dataset, reference_values: Array, point: Array) -> None:
    """Set the start of one binary or log-linear fit to the estimate under normal covariates, which saves two steps."""
    name = regression.modeled_parameter
    link, encoder = _find_mean_link(regression.parametrization, name), regression.design.encoders.get(name)
    is_plain = dataset.group_count == 1 and dataset.weights is None and dataset.kinds is None
    if not is_plain or link is None or not encoder or encoder.intercept is None:
        return
    x, link_scale = dataset.columns["x"], _PROBIT_SCALE if link == "probit" else 1.0
    mean = float(InitializationData(x, None, {}).compute_mean())
    products = dataset.designs[regression.modeled_parameter].dot(x - mean)
    explained = float(products.dot(products)) / len(x) ** 2
    scale = mean * (1 - mean) - explained if link != "log" else mean
    # The approximation is poor if the covariates explain much of the variance, since their distribution then matters.
    if explained < 3 * scale**2 and scale > 0:
        point[: len(products), 0] = products * (link_scale / scale / len(x))
        explained_ratio = explained / scale**2
        if link != "log":
            reference_values[0, 0] += link_scale * explained_ratio * scale / (scale + explained) * (mean - 0.5)
        else:
            reference_values[0, 0] *= math.exp(-explained_ratio / 2)


def predict_multinomial_step(subsample: Solution[Any, Any], dataset: Dataset) -> Array | float:
    """Return the step from the multinomial logit fit of a `subsample` toward that of `dataset`, which saves a pass.

    It is Newton's, with the probabilities in the full data's score replaced by their linear fit in the subsample.
    """
    model, rows = subsample.model, subsample.model.dataset
    codes = np.array(model.family.structure.codes[1:])[:, None]
    design, full_design = (each.designs[model.modeled_parameter] for each in (rows, dataset))
    outcomes, full_outcomes = (1.0 * (each.columns["x"] == codes) for each in (rows, dataset))
    coefficients = np.linalg.solve(design @ design.T, design @ outcomes.T).T
    linear_variance = np.square(outcomes - coefficients @ design).sum(0) @ np.square(design).sum(0)
    if linear_variance > _MAX_LINEAR_VARIANCE_RATIO * np.trace(subsample.information[..., 0]):
        return 0.0
    score = (full_outcomes - coefficients @ full_design) @ full_design.T * (rows.row_count / dataset.row_count)
    return subsample.apply_covariance(score.reshape(-1, 1))


def _compute_group_means(dataset: Dataset, values: Array) -> Array:
    """Return the weighted mean of `values` in each group."""
    if dataset.weights is None and dataset.group_count == 1:
        return np.add.reduce(values, keepdims=True) / len(values)
    total_weights = dataset.group_sizes if dataset.weights is None else dataset.reduce_by_group(np.add, dataset.weights)
    return dataset.sum_by_group(values) / total_weights


def _estimate_trend(regression: Regression, dataset: Dataset, is_logarithmic: bool, sign: float) -> tuple[Array, Array]:
    """Return the least-squares coordinates for x or its logarithm, and each row's fitted trend with its offset."""
    x, offset = impute_censored_values(dataset), dataset.columns.get(OFFSET, 0.0)
    encoder = regression.design.encoders.get(regression.modeled_parameter)
    if encoder is None:
        return np.zeros((1, 1)), sign * np.asarray(offset)
    y, design = sign * (np.log(x) if is_logarithmic else x) - offset, dataset.designs[regression.modeled_parameter]
    if not all_true(finite := np.isfinite(y)):
        y = np.where(finite, y, np.repeat(_compute_group_means(dataset, np.where(finite, y, 0.0)), dataset.group_sizes))
    if encoder.intercept is not None:
        y = y - _compute_group_means(dataset, y).repeat(dataset.group_sizes)
    point = solve_least_squares(dataset, design, y)
    return point, sign * (offset + compute_row_predictors(design, point, dataset.compute_group_indices()))


def compute_cross_products(dataset: Dataset, first: Array, second: Array) -> Array:
    """Return (first's columns, second's columns, groups) weighted cross products of two designs."""
    result = np.zeros((len(first), len(second), dataset.group_count))
    for batch in dataset.mixed_kind_batches:
        left, right = (batch.gather_column(design).swapaxes(0, -2) for design in (first, second))
        sums = compute_weighted_cross_product(left, 1.0 if batch.weights is None else batch.weights, right)
        result[..., batch.groups] = sums[..., None] if sums.ndim == 2 else sums.transpose(1, 2, 0)
    return result


def solve_least_squares(dataset: Dataset, design: Array, y: Array) -> Array:
    """Return (coefficients, groups) weighted least-squares solutions; a singular group gets an approximate one."""
    if dataset.group_count == 1 and dataset.weights is None:
        _, single_solution, failed = get_lapack().dposv(design.dot(design.T), design.dot(y))
        if not failed and math.isfinite(single_solution.sum()):
            return np.reshape(single_solution, (-1, 1))
    gram = compute_cross_products(dataset, design, design)
    moment = compute_cross_products(dataset, design, y[None])[:, 0]
    inverse, log_determinant = invert_positive_definite(gram)
    if any_true(singular := np.isnan(log_determinant)):
        inverse[..., singular] = invert_absolute_eigenvalues(gram[..., singular])
    solved = matvec(inverse, moment)
    return np.where(np.isfinite(solved), solved, 0.0)


@lru_cache(maxsize=256)
def detect_location_shift(
    parametrization: RegressionParametrization, modeled_parameter: str
) -> tuple[bool, float] | None:
    """Return (is_logarithmic, sign) if a step in `modeled_parameter` only shifts x or its logarithm, else None."""
    family, link = parametrization.family, parametrization.links.get(modeled_parameter)
    if link is None or family.discrete or link.link not in ("identity", "log"):
        return None
    values = {name: bounds.typical_value + 0.1 for name, bounds in family.ranges.items()}
    values |= family.get_typical_columns(1.0)
    if link is not parametrization.base_parametrization.links[modeled_parameter]:
        return None
    x, step = np.array([0.31, 0.57, 0.83]), 0.4
    shifted_values = values | {modeled_parameter: Range.apply_step(link, values[modeled_parameter], step)}
    before = family.evaluate_formula("log_density", values, x)
    for is_logarithmic in (False, True):
        for sign in (1.0, -1.0):
            shifted = x * np.exp(sign * step) if is_logarithmic else x + sign * step
            after = family.evaluate_formula("log_density", shifted_values, shifted) + is_logarithmic * sign * step
            if np.allclose(after, before, 0, _SHIFT_TOLERANCE):
                return is_logarithmic, sign
    return None
