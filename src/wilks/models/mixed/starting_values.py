"""The model and the starting point of a fit with random effects, from the fit without them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from wilks.data.dataset import Dataset
from wilks.families.ranges import REAL, Range
from wilks.models.mixed.chunks import load_first_chunk
from wilks.models.mixed.covariance import EffectCovariance
from wilks.models.mixed.factors import find_clusters
from wilks.models.mixed.integrator import sum_by_index
from wilks.models.mixed.likelihood import MixedLikelihood
from wilks.models.mixed.rows import ConditionalRows
from wilks.models.mixed.specification import MixedSpecification
from wilks.models.regression.likelihood import RegressionLikelihood
from wilks.models.search import find_maximum
from wilks.models.solution import ModelSpecification, Solution
from wilks.numerics.arrays import Array
from wilks.numerics.linalg import get_diagonal

_MIN_START = 0.5
"""In sampling errors of one level. An sd of 0 is a stationary point, which Newton's method would not leave quickly."""
_MAX_START_CORRELATION = 0.9
"""A correlation of ±1 is a stationary point too."""
_MIN_RESIDUAL_FRACTION = 1e-12
"""Of the variance without effects: below this the residuals are rounding error."""
_MAX_LINK_START = 2.0
"""A parameter that is at a boundary without effects starts this far toward it, on its log or logit link."""


class Initialization(NamedTuple):
    model: MixedLikelihood
    start: Array
    """In the coordinates of the model's integrator."""
    scales: Array
    """For each entry of the roots, the sampling error of an effect in a typical level."""
    independent_fit: Solution[RegressionLikelihood, Any]


class _LevelMoments(NamedTuple):
    """Of each level's least-squares effects. The first two have a row for each entry of the roots."""

    products: Array
    """The weighted mean of the product of the entry's two effects."""
    errors: Array
    """The mean sampling variance of the effect in the entry's row, for a dispersion of 1."""
    level_counts: dict[str, Array]
    dispersion: Array
    """That of the rows about these effects."""


def _compute_level_moments(
    covariance: EffectCovariance, dataset: Dataset, scores: Array, curvatures: Array
) -> _LevelMoments:
    """Regress the working residuals on each effect in turn, starting with the factor that has the fewest levels.

    `scores` and `curvatures` have the shape (predictors, rows).
    """
    residuals, residual_df, count = scores / curvatures, dataset.n.astype(float), dataset.group_count
    products, errors = np.zeros((2, len(covariance.names), count))
    level_counts: dict[str, Array] = {factor.name: np.zeros(count) for factor in covariance.factors}
    for factor, span in sorted(
        zip(covariance.factors, covariance.spans, strict=True), key=lambda p: len(p[0].labels[0])
    ):
        codes, cluster_groups, _ = find_clusters(factor, dataset)
        level_counts[factor.name] = level_count = np.bincount(cluster_groups, minlength=count)
        standardized, totals = np.empty((factor.dimension, len(cluster_groups))), np.empty((factor.dimension, count))
        for index, (z, predictor) in enumerate(zip(factor.get_design(dataset), factor.predictor_indices, strict=True)):
            residual, curvature = residuals[predictor], curvatures[predictor]
            information, sums = (np.bincount(codes, curvature * z * values) for values in (z, residual))
            effects = np.where(information > 0, sums / information, 0.0)
            residual -= z * effects[codes]
            residual_df -= level_count
            standardized[index] = effects * np.sqrt(information)
            totals[index] = np.bincount(cluster_groups, information, count)
        rows, columns = factor.entry_indices
        sums = sum_by_index(cluster_groups, standardized[rows] * standardized[columns], count)
        products[span], errors[span] = sums / np.sqrt(totals[rows] * totals[columns]), level_count / totals[rows]
    fraction = np.clip(
        dataset.reduce_by_group(np.add, curvatures[0] * residuals[0] ** 2) / residual_df, _MIN_RESIDUAL_FRACTION, 1.0
    )
    return _LevelMoments(products, errors, level_counts, np.where(residual_df > 0, fraction, 0.5))


def _build_start_entries(covariance: EffectCovariance, sds: Array, products: Array) -> Array:
    """Return roots with these `sds`, in which each effect has its covariance in `products` with its block's first."""
    entries = sds * covariance.is_sd[:, None]
    for factor, span in zip(covariance.factors, covariance.spans, strict=True):
        for index, (row, column) in enumerate(factor.entries, span.start):
            if row != column and any(column == block.start for block in factor.blocks):
                sd, first_sd = sds[span.start + row], sds[span.start + column]
                correlation = np.clip(products[index] / sd / first_sd, -_MAX_START_CORRELATION, _MAX_START_CORRELATION)
                entries[index], entries[span.start + row] = sd * correlation, sd * np.sqrt(1 - correlation**2)
    return entries


def fit_independent_rows(specification: MixedSpecification, data: Dataset) -> Solution[RegressionLikelihood, Any]:
    """Return the fit without effects."""
    names = {name for factor in specification.factors for name in factor.parameter_names}
    start = {name: value for name, value in (specification.start or {}).items() if name not in names}
    regression = specification.regression
    own_regression = regression if regression.design.encoders else None
    fit: Any = find_maximum(ModelSpecification(specification.family, start=start, regression=own_regression), data)
    if not isinstance(fit.model, RegressionLikelihood) or fit.model.regression is not regression:
        # Without a design, the coordinates are the same.
        fit = replace(fit, model=RegressionLikelihood(regression, data, fit.model.reference_values))
    return cast(Solution[RegressionLikelihood, Any], fit)


def initialize_model(
    specification: MixedSpecification, data: Dataset, fit: Solution[RegressionLikelihood, Any]
) -> Initialization:
    """Estimate each variance by moments from the working residuals of `fit`, which treats the rows as independent."""
    covariance, user_start = EffectCovariance(specification.factors), specification.start
    dataset = load_first_chunk(data)
    in_memory = fit.model if dataset is data else fit.model.with_dataset(dataset, fit.model.reference_values)
    rows = ConditionalRows(in_memory, covariance.factors)
    groups, count = dataset.compute_group_indices(), dataset.group_count
    origin = np.where(fit.boundary_signs != 0, np.clip(fit.point, -_MAX_LINK_START, _MAX_LINK_START), fit.point)
    _, scores, curvatures = np.stack([rows.compute_working_rows(origin, i) for i in range(len(rows.effect_indices))], 1)
    unit_information = np.array([dataset.reduce_by_group(np.add, np.abs(each)) / dataset.n for each in curvatures])
    if not rows.is_quadratic or not curvatures.all():
        # The mean curvature stands in for each row's, which may be 0 or negative.
        curvatures = unit_information[:, groups] * (1.0 if dataset.weights is None else dataset.weights)
    products, errors, level_counts, dispersion = _compute_level_moments(covariance, dataset, scores, curvatures)
    start = origin.copy()
    if specification.family.traits.is_normal_theory and rows.is_quadratic and "sigma" in fit.model.names:
        start[fit.model.names.index("sigma")] += 0.5 * np.log(dispersion)
    else:
        dispersion = np.ones(count)
    variances, scales = np.maximum(products - dispersion * errors, 0.0), np.sqrt(dispersion * errors)
    if (
        fit.model.parametrization.links.get(fit.model.modeled_parameter, Range(*REAL)).link == "log"
        and not rows.is_quadratic
    ):
        variances = np.log1p(variances)
    entries = _build_start_entries(covariance, np.maximum(np.sqrt(variances), _MIN_START * scales), products)
    units = np.minimum(np.sqrt(data.n / np.abs(get_diagonal(fit.information))), fit.model.max_step)
    predictor_units = np.sqrt(dispersion / unit_information)
    for index, unit in zip(rows.effect_indices, predictor_units, strict=True):
        units[rows.spans[index]] = unit
    effect_unit = np.vstack([predictor_units[f.predictor_indices[f.entry_indices[0]]] for f in covariance.factors])
    units = np.vstack([np.where(np.isfinite(units), units, 1.0), np.minimum(scales, effect_unit)])
    points = specification.quadrature_points
    node_counts = np.full(count, 3 if rows.is_quadratic and points != 1 else points or 0)
    options = points, specification.estimator == "reml", origin, units, node_counts, scales
    model = MixedLikelihood(fit.model, covariance, scales, level_counts, *options)
    if dataset is data:
        model.rows = rows
    else:
        (factor,) = covariance.factors
        level_counts[factor.name] = np.array([data.sum_over_chunks(lambda chunk: len(find_clusters(factor, chunk)[1]))])
    start = np.vstack([start, entries])
    if user_start:
        steps = covariance.compute_steps(scales, np.linalg.solve(covariance.whitening, entries))
        values = model.compute_parameters(np.vstack([start[: len(origin)], steps]))[0]
        point = model.compute_coordinates(dict(zip(model.names, values, strict=True)) | dict(user_start))
        start = model.convert_to_entries(point, fit.group_indices)
    return Initialization(model, start, scales, fit)
