"""The residuals of Poisson or binomial counts, which may be censored or truncated."""

from __future__ import annotations

from math import comb
from typing import NamedTuple

import numpy as np

from wilks.families.density import Values, generate_test_values
from wilks.families.discrete_nodes import compute_window_log_probability
from wilks.families.family import Family
from wilks.families.memoization import cache_per_family
from wilks.models.capabilities import SupportsRows
from wilks.numerics.arrays import Array, Numeric
from wilks.symbolic.emit import evaluate_expression

MIN_VARIANCE = 1e-7
"""A row with a smaller fitted variance is separated, and says nothing about the dispersion."""
_MIN_DISPERSION_INFORMATION = 1e-6
"""Less is the rounding error of a count that is truncated to two values, whose mean determines its variance."""
_SLOPE_TOLERANCE = 1e-9
"""Slopes that are equal in exact arithmetic agree to this."""


class CountResiduals(NamedTuple):
    """Each row's score and information in the natural parameter, and the moments of its uncensored count."""

    residual: Array
    """The count, or if it is censored its conditional mean, minus its mean."""
    information: Array
    """The part of `variance` that censoring does not hide. It is 0 in a separated row."""
    variance: Array
    square_slope: Array
    """The regression coefficient of residual² / `variance` on the residual."""
    dispersion_information: Array
    """Half the variance about that regression: 1 for a Poisson count, and 0 for a single trial."""


@cache_per_family
def get_variance_slope(family: Family) -> float | None:
    """Return 0 for a Poisson, 1 / m for a binomial of m trials, and None for any other family.

    In these families alone, (x + 1) f(x + 1) / f(x) is proportional to 1 - slope * x with a non-negative slope.
    """
    x, slopes = np.arange(5.0), []
    for values in generate_test_values(family):
        ratios = x[1:] * np.exp(np.diff(family.evaluate_formula("log_density", values, x) + 0 * x))
        slopes += list((1 - ratios[1:] / ratios[0]) / x[1:-1])
    return round(float(slopes[0]), 12) if np.ptp(slopes) < _SLOPE_TOLERANCE and slopes[0] > -_SLOPE_TOLERANCE else None


def compute_count_residuals(model: SupportsRows, point: Array) -> CountResiduals:
    """Return the residuals at a point in each group."""
    dataset, family = model.dataset, model.parametrization.family
    columns, values = dataset.columns, model.compute_row_arguments(point)
    mean, sd = (family.evaluate_formula(kind, values) + np.zeros(dataset.row_count) for kind in ("mean", "sd"))
    residual, variance = columns["x"] - mean, sd**2
    square_slope = 2 / mean - 1 / variance
    dispersion_information = 1 - (1 / columns["trials"] if "trials" in columns else get_variance_slope(family) or 0.0)
    shift, hidden_variance = np.zeros((2, 1))
    if dataset.is_truncated:
        shift, variance, third, fourth = _compute_window_moments(family, values, mean, sd**2, dataset.truncation_limits)
        square_slope = third / variance**2
        dispersion_information = (fourth / variance**2 - 1 - square_slope**2 * variance) / 2
        dispersion_information *= dispersion_information > _MIN_DISPERSION_INFORMATION
    if dataset.is_censored:
        lower, upper = window = dataset.censoring_bounds
        censored_shift, censored_variance = _compute_window_moments(family, values, mean, sd**2, window)[:2]
        residual = np.where(lower < upper, censored_shift, residual)
        hidden_variance = np.where(lower < upper, np.clip(censored_variance, 0, variance), 0.0)
        # Given the mean, a one-sided row adds almost nothing. A bin keeps the square of its fraction for the mean.
        dispersion_information *= np.isfinite(upper - lower) * (1 - hidden_variance / variance) ** 2
    information = variance - hidden_variance
    information = np.where(information > MIN_VARIANCE, information, 0.0)
    return CountResiduals(residual - shift, information, variance, square_slope, dispersion_information + 0 * mean)


def _compute_window_moments(
    family: Family, values: Values, mean: Array, variance: Array, window: tuple[Numeric, Numeric]
) -> list[Array]:
    """Return the mean of X - `mean` given that X is in `window`, (lower, upper], and its central moments 2 to 4.

    With B(k) = (k + 1) f(k + 1) variance / mean, (x - mean) f(x) = B(x - 1) - B(x). Summation by parts then gives
    each moment from the lower ones and the values of B at the two limits.
    """
    first, last = (evaluate_expression(endpoint, {**family.fixed_parameters, **values}) for endpoint in family.support)
    lower, upper = np.maximum(window[0], first - 1) + 0 * mean, np.minimum(window[1], last) + 0 * mean
    log_probability = compute_window_log_probability(family, values, (lower, upper), first, last)
    limits, ratio = np.array([lower, upper]), variance / mean
    limits = np.where(limits < last, limits, first - 1)  # B is 0 at both ends of the support.
    log_density = family.evaluate_formula("log_density", values, limits + 1)
    edges = np.where(limits < first, 0.0, (limits + 1) * ratio * np.exp(log_density - log_probability))
    moments = [np.ones(len(mean))]
    for order in range(4):
        terms = (comb(order, k) * (-1) ** (order - k + 1) * (moments[k + 1] + mean * moments[k]) for k in range(order))
        moments.append(ratio * sum(terms) + np.subtract(*(edges * (limits - mean) ** order)))
    shift = moments[1]
    central = (np.sum([comb(n, k) * moments[k] * (-shift) ** (n - k) for k in range(n + 1)], 0) for n in (2, 3, 4))
    return [shift, *central]
