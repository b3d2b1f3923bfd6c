"""The gamma, beta and t distribution functions as log odds, log(P / (1 - P)), which are accurate in both tails.

The gamma and beta arguments are relative to the distribution's center, so that the log odds vary slowly with the
shapes. SciPy computes the body; a tail that would underflow is computed by Gauss-Laguerre quadrature.
"""

from __future__ import annotations

import math

import numpy as np

from wilks.numerics.arrays import Array, Numeric
from wilks.numerics.quadrature import get_gauss_laguerre_rule
from wilks.numerics.roots import find_root
from wilks.numerics.special import (
    LOG_SQRT_2PI,
    evaluate_polynomial,
    get_scipy_special,
    inverse_mills_ratio,
    log1mexp,
    logmxp1,
    overwrite_where,
    softplus,
    stirling_derivative,
    where,
)

_UNDERFLOW_LOG_ODDS = 500.0
"""Beyond these log odds a tail probability is near underflow, and its logarithm is computed by quadrature."""
_UPPER_TAIL_LOG_ODDS = 3.0
"""Above these log odds 1 - P loses digits, and the complementary function is called."""
_MIN_REFLECTED_VALUE = 0.02
"""From this x on, the rounding of 1 - x costs a beta tail under two digits."""
_LARGE_GAMMA_SHAPE, _LARGE_SHAPE_LOG_ODDS = 1e4, 11.0
"""For larger shapes, SciPy truncates its series too early beyond these log odds (4.5 standard deviations)."""
_CORNISH_FISHER_SHAPE = 1e5
"""Above this gamma shape, the Cornish-Fisher expansion is more accurate than SciPy's quantile."""
_LARGE_BETA_SHAPES = 50, 500
"""If the smaller and larger shape exceed these, SciPy's beta quantile can be inaccurate."""
_NEWTON_TOLERANCE = 1e-7
"""In standard deviations. Convergence is quadratic, so the error after a step this short is rounding error."""
_TEMME_MAX_Q, _TEMME_MAX_LOG_RATIO = 0.02, 0.2
"""Within these, the truncated expansions below are accurate to rounding error."""
_TEMME_COEFFICIENTS = (
    (1 / 1296, -139 / 51840, 25 / 6048),
    (1 / 4860, -77 / 77760, 1 / 378, -1 / 288, -1 / 540),
    (-571 / 261273600, 1 / 25515, -139 / 777600, 1 / 2835, 1 / 864, -2 / 135, 1 / 12, -1 / 3),
)
"""The Taylor coefficients of c₂(η), c₁(η) and c₀(η), highest power first."""
_DEVIANCE_SERIES = tuple(2 / math.factorial(power + 2) for power in range(10, -1, -1))
"""The Taylor coefficients of 2 (exp(t) - 1 - t) / t², highest power first."""
_UNDERFLOW_LOG_RATIO = -600.0
"""Below this, a gamma variate over its mean is near underflow, and its distribution function is a power of it."""
_LAGUERRE_NODE_COUNT = 24
"""Enough for rounding-level accuracy on a tail that is nearly exponential."""


def _get_half_line_rule() -> tuple[Array, Array]:
    """Return the Gauss-Laguerre nodes, with weights for an unweighted integral over [0, inf)."""
    nodes, weights = get_gauss_laguerre_rule(_LAGUERRE_NODE_COUNT)
    return nodes, weights * np.exp(nodes)


def _convert_log_to_log_odds(log_tail: Numeric) -> Numeric:
    return log_tail - log1mexp(log_tail)


def _logit(p: Numeric) -> Numeric:
    return np.log(p / (1 - p))


def _append_axis(values: Numeric) -> Array:
    return np.asarray(values)[..., None]


def compute_gamma_log_odds(a: Numeric, ratio: Numeric) -> Numeric:
    """Return the log odds of the gamma distribution with shape `a`, at `ratio` times its mean."""
    special, x = get_scipy_special(), a * ratio
    result = _logit(special.gammainc(a, x))
    result = overwrite_where(
        result, ~(result < _UPPER_TAIL_LOG_ODDS), lambda a, x: -_logit(special.gammaincc(a, x)), a, x
    )
    threshold = where(a > _LARGE_GAMMA_SHAPE, _LARGE_SHAPE_LOG_ODDS, _UNDERFLOW_LOG_ODDS)
    is_far_tail = (abs(result) > threshold) & (ratio > 0) & (x < math.inf)
    return overwrite_where(result, is_far_tail, _integrate_gamma_tail, a, ratio)


def _integrate_gamma_tail(a: Numeric, ratio: Numeric) -> Numeric:
    """Return `compute_gamma_log_odds` in a far tail."""
    nodes, weights = _get_half_line_rule()
    decay_rate = a * (ratio - 1)
    offsets = nodes / _append_axis(decay_rate)
    integrand = np.exp(_append_axis(a) * offsets - _append_axis(a * ratio) * np.expm1(offsets))
    integral = integrand @ weights / abs(decay_rate)
    log_density = a * logmxp1(ratio) + np.log(a) / 2 - LOG_SQRT_2PI - stirling_derivative(0, a)
    return -np.sign(decay_rate) * _convert_log_to_log_odds(log_density + np.log(integral))


def compute_gamma_quantile(a: Numeric, q: Numeric) -> Numeric:
    """Return the `q` quantile of the gamma distribution with shape `a`, divided by its mean."""
    special = get_scipy_special()

    def evaluate_cornish_fisher(a: Numeric, q: Numeric) -> Numeric:
        return 1 + _expand_standard_gamma_quantile(1 / np.sqrt(a), q) / np.sqrt(a)

    is_large = (a > _CORNISH_FISHER_SHAPE) & (q > 0) & (q < 1)
    return overwrite_where(special.gammaincinv(a, q) / a, is_large, evaluate_cornish_fisher, a, q)


def _expand_standard_gamma_quantile(step: Numeric, level: Numeric) -> Numeric:
    """Return the Cornish-Fisher quantile of the standardized gamma distribution whose skewness is 2 * `step`."""
    z = get_scipy_special().ndtri(level)
    last = (16 - 7 * z**2 - 3 * z**4) / 810 + step * (9 * z**5 + 256 * z**3 - 433 * z) / 38880
    return z + step * ((z**2 - 1) / 3 + step * ((z**3 - 7 * z) / 36 + step * last))


def compute_log_gamma_log_odds(q: Numeric, w: Numeric) -> Numeric:
    """Return the log odds at `w` of log(q² G) / q, where G is gamma with shape 1 / q²."""

    def compute_lower_tail(q: Numeric, w: Numeric) -> Numeric:
        a = q**-2.0
        return np.sign(q) * _convert_log_to_log_odds(a * (np.log(a) + q * w) - get_scipy_special().gammaln(a + 1))

    is_nearly_normal = (abs(q) < _TEMME_MAX_Q) & (abs(q * w) < _TEMME_MAX_LOG_RATIO)
    shape = where(is_nearly_normal, 1.0, 1 / (q * q))
    result = np.sign(q) * compute_gamma_log_odds(shape, np.exp(q * w))
    result = overwrite_where(result, q * w < _UNDERFLOW_LOG_RATIO, compute_lower_tail, q, w)
    return overwrite_where(result, is_nearly_normal, _expand_log_gamma_log_odds, q, w)


def _expand_log_gamma_log_odds(q: Numeric, w: Numeric) -> Numeric:
    """Return `compute_log_gamma_log_odds` by Temme's uniform expansion (DLMF 8.12)."""
    root = w * np.sqrt(evaluate_polynomial(_DEVIANCE_SERIES, q * w))
    correction = q * evaluate_polynomial([evaluate_polynomial(row, q * root) for row in _TEMME_COEFFICIENTS], q * q)
    lower, upper = (
        get_scipy_special().log_ndtr(sign * root) + np.log1p(-sign * inverse_mills_ratio(sign * root) * correction)
        for sign in (1, -1)
    )
    return lower - upper


def compute_log_gamma_quantile(q: Numeric, level: Numeric) -> Numeric:
    """Return the quantile of the distribution of `compute_log_gamma_log_odds`."""
    special, is_nearly_normal = get_scipy_special(), q * q < 1 / _CORNISH_FISHER_SHAPE

    def invert_lower_tail(q: Numeric, level: Numeric) -> Numeric:
        a, log_tail = q**-2.0, where(q > 0, np.log(level), np.log1p(-level))
        return ((log_tail + special.gammaln(a + 1)) / a - np.log(a)) / q

    def evaluate_cornish_fisher(q: Numeric, level: Numeric) -> Numeric:
        z = _expand_standard_gamma_quantile(q, level)
        return where(abs(q * z) > 0, np.log1p(q * z) / q, z)

    shape, gamma_quantile = where(is_nearly_normal, 1.0, 1 / (q * q)), q + level + np.nan
    for mask, invert in ((q > 0, special.gammaincinv), (q < 0, special.gammainccinv)):
        gamma_quantile = overwrite_where(gamma_quantile, mask, invert, shape, level)
    log_ratio = np.log(gamma_quantile / shape)
    result = overwrite_where(log_ratio / q, log_ratio < _UNDERFLOW_LOG_RATIO, invert_lower_tail, q, level)
    return overwrite_where(result, is_nearly_normal, evaluate_cornish_fisher, q, level)


def compute_beta_log_odds(a: Numeric, b: Numeric, ratio: Numeric) -> Numeric:
    """Return the log odds of the beta distribution at the x for which x / (1 - x) = `ratio` * a / b."""
    special, odds = get_scipy_special(), ratio * a / b
    # Only the smaller of x and 1 - x has full relative precision.
    is_swapped = odds > 1
    first, second, x = where(is_swapped, b, a), where(is_swapped, a, b), 1 / (1 + np.maximum(odds, 1 / odds))
    result = _logit(special.betainc(first, second, x))
    result = overwrite_where(result, ~(result < _UPPER_TAIL_LOG_ODDS), _compute_upper_beta_log_odds, first, second, x)
    is_far_tail = (abs(result) > _UNDERFLOW_LOG_ODDS) & (ratio > 0) & (ratio < math.inf)
    return overwrite_where(where(is_swapped, -result, result), is_far_tail, _integrate_beta_tail, a, b, ratio)


def _compute_upper_beta_log_odds(a: Numeric, b: Numeric, x: Numeric) -> Numeric:
    """Return the log odds at `x` from the upper tail: by reflection, which is 8 times faster, unless 1 - x rounds."""
    special = get_scipy_special()
    return -_logit(overwrite_where(special.betainc(b, a, 1 - x), x < _MIN_REFLECTED_VALUE, special.betaincc, a, b, x))


def _integrate_beta_tail(a: Numeric, b: Numeric, ratio: Numeric) -> Numeric:
    """Return `compute_beta_log_odds` in a far tail."""
    is_upper = ratio > 1
    a, b, ratio = where(is_upper, b, a), where(is_upper, a, b), np.minimum(ratio, 1 / ratio)
    nodes, weights = _get_half_line_rule()
    shape_sum, scaled = a + b, ratio * a + b
    x, complement = ratio * a / scaled, b / scaled
    decay_rate = a * complement * (1 - ratio)
    offsets = nodes / _append_axis(decay_rate)
    # Of two equal forms, that in the smaller of x and its complement does not cancel.
    sign, shape, smaller = (_append_axis(where(x < 0.5, *pair)) for pair in ((-1.0, 1.0), (a, -b), (x, complement)))
    log_density_decrease = shape * offsets + _append_axis(shape_sum) * np.log1p(smaller * np.expm1(sign * offsets))
    log_tail = _compute_beta_log_density(a, b, ratio) + np.log(np.exp(-log_density_decrease) @ weights / decay_rate)
    return where(is_upper, -1.0, 1.0) * _convert_log_to_log_odds(log_tail)


def compute_beta_quantile(a: Numeric, b: Numeric, q: Numeric) -> Numeric:
    """Return the `q` quantile of the beta distribution, as the `ratio` of `compute_beta_log_odds`."""
    special = get_scipy_special()
    x = special.betaincinv(a, b, q)
    ratio = x / overwrite_where(1 - x, x > 0.99, special.betainccinv, b, a, q) * b / a
    is_large = (np.minimum(a, b) > _LARGE_BETA_SHAPES[0]) & (np.maximum(a, b) > _LARGE_BETA_SHAPES[1])
    return overwrite_where(ratio, is_large & (q > 0) & (q < 1), _solve_beta_quantile, a, b, q)


def _solve_beta_quantile(a: Numeric, b: Numeric, q: Numeric) -> Numeric:
    """Solve for the logarithm of the quantile's ratio, starting from its normal approximation."""
    parameters, sd = np.reshape(np.broadcast_arrays(a, b, _logit(q)), (3, -1)), np.sqrt(1 / a + 1 / b)

    def compute_residual(log_ratio: Array, indices: Array) -> tuple[Array, Array]:
        (a, b, required), ratio = parameters[:, indices], np.exp(log_ratio)
        log_odds = compute_beta_log_odds(a, b, ratio)
        log_derivative = softplus(log_odds) + softplus(-log_odds) + _compute_beta_log_density(a, b, ratio)
        return log_odds - required, np.exp(log_derivative)

    start, tolerance = get_scipy_special().ndtri(q) * sd, _NEWTON_TOLERANCE * sd + 4 * np.finfo(float).eps
    return np.exp(find_root(compute_residual, start=start, initial_step=sd, absolute_tolerance=tolerance))


def _compute_beta_log_density(a: Numeric, b: Numeric, ratio: Numeric) -> Numeric:
    """Return the log-density of log(`ratio`)."""
    shape_sum, complement_ratio = a + b, (a + b) / (ratio * a + b)
    constant = stirling_derivative(0, shape_sum) - stirling_derivative(0, a) - stirling_derivative(0, b) - LOG_SQRT_2PI
    return (
        a * logmxp1(ratio * complement_ratio) + b * logmxp1(complement_ratio) + np.log(a * b / shape_sum) / 2 + constant
    )


def compute_t_log_odds(df: Numeric, z: Numeric) -> Numeric:
    """Return the log odds of Student's t distribution at `z`."""

    def integrate_tail(df: Numeric, z: Numeric) -> Numeric:
        return math.log(2) - _integrate_beta_tail(df / 2, np.float64(0.5), 1 / (z * z))

    result = -_logit(get_scipy_special().stdtr(df, -abs(z)))
    return np.copysign(
        overwrite_where(result, (result > _UNDERFLOW_LOG_ODDS) & (z * z < math.inf), integrate_tail, df, z), z
    )
