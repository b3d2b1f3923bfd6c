"""The pivots of a Laplace regression with a wide factor, from the exact moments of each level's order statistics."""

from __future__ import annotations

from functools import partial

import numpy as np
from scipy import special

from wilks.models.density_properties import find_scale_parameters
from wilks.models.independent.quantile_kink import find_quantile_kink
from wilks.models.regression.least_absolute_deviations import compute_unit_information, is_location_model
from wilks.models.solution import Pivot
from wilks.models.wide.expansion import invert_skewed_root
from wilks.models.wide.solution import WideSolution
from wilks.numerics.arrays import Array

_DENSITY_LOSS = 0.8
"""The density at a median of m rows is lower than at the mode by about this over sqrt(m)."""
_LIMIT_NOISE = 16
"""At its 95% limit a slope moves the rows off the mode as much as this many coefficients' errors do. By simulation."""
_MAX_BORDER_LOSS, _MAX_BORDER_SHIFT = 0.04, 0.1
"""Other coefficients enter to first order. These bound their effect on a standard error, and on the scale's bias."""
_MAX_KURTOSIS = 0.02
"""A slope that rests on fewer than the reciprocal of this many rows is not normal."""
_MAX_TAIL_QUANTILE = 6.0
"""Beyond this normal quantile, that of a median is extrapolated linearly."""
_STUDENT_INFLATION = 0.6
"""Over the squared reciprocal of the scale's relative error, this takes a normal 95% limit to Student's."""


def _compute_level_moments(size: int) -> tuple[float, float, float, float]:
    """Return, for a level of `size` rows at unit scale, the mean and the variance of its sum of absolute residuals.

    The next two are the curvature of the profile log-likelihood and the variance of its score, for a slope whose
    covariate has a sum of squares of 1 within the level. Given the signs of the errors, the spacings are exponential.
    """
    counts = np.arange(size + 1)
    log_choices = special.gammaln(size + 1) - special.gammaln(counts + 1) - special.gammaln(size - counts + 1)
    mass, majority = np.exp(log_choices - size * np.log(2)), np.maximum(counts, size - counts)
    savings = np.maximum(2 * counts - size, 0) / np.maximum(counts, 1)
    means, variances = size - savings.cumsum()[majority], size - (savings * (2 - savings)).cumsum()[majority]
    mean, variance = mass @ means, mass @ (variances + (means - mass @ means) ** 2)
    if size == 1:
        return mean, variance, 1.0, 1.0
    return mean, variance, 2 * mass @ (size - majority) / (size - 1), (size - size % 2) / (size - 1)


def _compute_scale_error(shift: float, relative_error: float, standard_error: float, z: Array) -> Array:
    """The logarithm of a gamma variable, by the Cornish-Fisher expansion."""
    error = shift + relative_error * (invert_skewed_root(z, relative_error / 6) - relative_error / 3)
    return error / standard_error


def _compute_location_error(factor: float, variance: float, sizes: Array, squares: Array, z: Array) -> Array:
    """Combine a normal error of this `variance` with the medians of levels of these `sizes`, times sqrt(`squares`)."""
    bounded, shapes = np.clip(np.abs(z), 1 / _MAX_TAIL_QUANTILE**2, _MAX_TAIL_QUANTILE), (sizes[:, None] + 1) / 2
    deviations = -np.log(2 * special.betaincinv(shapes, shapes, special.ndtr(-bounded))) / bounded
    error: Array = factor * z * np.sqrt(variance + squares @ deviations**2)
    return error


def build_median_pivots(solution: WideSolution, gradients: Array) -> list[Pivot | None]:
    """Return the pivot of each row of `gradients`, or None unless it is the scale or a form in the coefficients."""
    model, design, dataset = solution.model, solution.model.sparse_design, solution.model.dataset
    space, n, no_pivots = model.parametrization.base_parametrization, dataset.row_count, [None] * len(gradients)
    is_simple = is_location_model(model.regression, dataset) and dataset.weights is None
    is_simple = is_simple and {*model.parametrization.names} <= {*find_scale_parameters(space)}
    if not is_simple or find_quantile_kink(space) != (model.modeled_parameter, 0.5):
        return [*no_pivots]
    codes, level_count, _ = model.widest_factor
    border_count = design.column_count - level_count
    losses = _DENSITY_LOSS * (np.sqrt(design.column_count + np.array([0, _LIMIT_NOISE])) - np.sqrt(level_count))
    loss, loss_at_limit = losses / np.sqrt(n)
    if loss > _MAX_BORDER_LOSS or border_count * loss > _MAX_BORDER_SHIFT * np.sqrt(n):
        return [*no_pivots]
    sizes, size_indices = np.unique(np.bincount(codes), return_inverse=True)
    means, variances, curvatures, score_variances = np.array([*map(_compute_level_moments, sizes)])[size_indices].T
    row_curvatures, row_variances = curvatures[codes] * (1 - loss), score_variances[codes]
    mean = means.sum() - border_count * row_variances.sum() / row_curvatures.sum() / 2
    relative_error, gram = np.sqrt(variances.sum() - border_count / 2) / mean, design.factorize_gram(row_curvatures)
    scale = compute_unit_information(model, solution.point)[model.modeled_index, model.modeled_index, 0] ** -0.5
    if model.parametrization.names:
        scale *= n / mean * (1 + _STUDENT_INFLATION * relative_error**2)

    def build_pivot(gradient: Array) -> Pivot | None:
        form, others = np.split(gradient, [design.column_count])
        standard_error = np.sqrt(gradient @ solution.factorization.solve(gradient[:, None])[:, 0])
        if not form.any():
            return Pivot(
                partial(_compute_scale_error, np.log(mean / n), relative_error, standard_error / others.item())
            )
        direction = gram.solve(form[:, None])[:, 0]
        direction[:level_count] -= form[:level_count] / gram.blocks[0, 0]
        terms = row_variances * (design.compute_predictors(direction) * (1 - loss) / (1 - loss_at_limit)) ** 2
        squares = np.bincount(size_indices, form[:level_count] ** 2)
        if others.any() or terms @ terms > _MAX_KURTOSIS * (terms.sum() + squares @ (1 / sizes)) ** 2:
            return None
        levels = sizes[squares > 0], squares[squares > 0]
        return Pivot(partial(_compute_location_error, scale / standard_error, terms.sum(), *levels))

    return [build_pivot(gradient) for gradient in gradients]
