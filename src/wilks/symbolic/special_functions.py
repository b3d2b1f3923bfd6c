"""Special functions that only SciPy's distributions need. Derivatives in a Bessel function's order are numerical."""

from __future__ import annotations

import numpy as np

from wilks.numerics.arrays import Numeric
from wilks.numerics.special import LOG_SQRT_2PI, get_scipy_special, overwrite_where, stirling_derivative
from wilks.numerics.tolerances import NEGLIGIBLE_SHAPE
from wilks.symbolic.finite_differences import BlackBoxFunction, differentiate_rule
from wilks.symbolic.functions import FUNCTIONS, exp, softplus
from wilks.symbolic.graph import Expr

_ASYMPTOTIC_ARGUMENT = 1e8
"""Above this, two terms of Hankel's expansion are accurate; SciPy's functions return NaN from about 1e9."""
_CHI_STEP = 0.3
_CHI_GRID = _CHI_STEP * np.arange(-22, 25)
"""A trapezoidal rule, in standard deviations from the mode. It is stretched on the left, where the tail is longer."""
_CHI_NODES, _CHI_WEIGHTS = _CHI_GRID - np.exp(-_CHI_GRID - 2.5), _CHI_STEP * (1 + np.exp(-_CHI_GRID - 2.5))
_ASYMPTOTIC_DF_RATIO = 1e4
"""With this many degrees of freedom for each unit of the argument, three cumulants of a chi variable are accurate."""
_MIN_TUKEY_TAIL = 1e-4
"""SciPy bisects to an absolute 1e-14, so a smaller tail probability has fewer than ten digits."""
_TUKEY_ENDPOINT_TAIL = 1e-12
"""For a shape above 1 the density is positive at the endpoints, where this tail keeps its derivatives finite."""


def _compute_log_kve(order: Numeric, z: Numeric) -> Numeric:
    asymptote = np.log(np.pi / (2 * z)) / 2 + (4 * order * order - 1) / (8 * z)
    return np.where(z > _ASYMPTOTIC_ARGUMENT, asymptote, np.log(get_scipy_special().kve(order, z)))[()]


def _compute_log_ive(order: Numeric, z: Numeric) -> Numeric:
    asymptote = -np.log(2 * np.pi * z) / 2 - (4 * order * order - 1) / (8 * z)
    return np.where(z > _ASYMPTOTIC_ARGUMENT, asymptote, np.log(get_scipy_special().ive(order, z)))[()]


def _compute_order_scale(_: int, order: Numeric, z: Numeric) -> Numeric:
    return np.maximum(np.abs(order), 1.0)


def _differentiate_log_kve(order: Expr, z: Expr) -> Expr:
    return 1 - order / z - exp(log_kve(order - 1, z) - log_kve(order, z))


def _differentiate_log_ive(order: Expr, z: Expr) -> Expr:
    return order / z - 1 + exp(log_ive(order + 1, z) - log_ive(order, z))


def _compute_log_hyp2f1(c: Numeric, a: Numeric, b: Numeric, z: Numeric) -> Numeric:
    return np.log(get_scipy_special().hyp2f1(c, a, a + b, -z))


def _compute_hyp2f1_scale(index: int, c: Numeric, a: Numeric, b: Numeric, z: Numeric) -> Numeric:
    return (np.maximum(np.abs(c), 1.0), a, b, 1 + z)[index] / 2


def _compute_log_hyp1f1(a: Numeric, b: Numeric, z: Numeric) -> Numeric:
    def apply_kummer_transformation(a: Numeric, b: Numeric, z: Numeric) -> Numeric:
        return z + np.log(get_scipy_special().hyp1f1(b - a, b, -z))

    result = np.log(get_scipy_special().hyp1f1(a, b, z))
    return overwrite_where(result, result == np.inf, apply_kummer_transformation, a, b, z)


def _compute_hyp1f1_scale(index: int, *values: Numeric) -> Numeric:
    return values[index] / 2


def _differentiate_log_hyp1f1(a: Expr, b: Expr, z: Expr) -> Expr:
    return a / b * exp(log_hyp1f1(a + 1, b + 1, z) - log_hyp1f1(a, b, z))


def _compute_chi_cgf(df: Numeric, t: Numeric) -> Numeric:
    """Integrate over the logarithm of the variable, about the mode of the tilted density."""
    log_mode = np.arcsinh(t / (2 * df))
    sd = (df * (1 + np.exp(2 * log_mode))) ** -0.5

    def compute_log_integrand(log_value: Numeric, df: Numeric, t: Numeric) -> Numeric:
        deviation = np.expm1(log_value)
        return df * (log_value - deviation) + deviation * (t - df / 2 * deviation)

    log_maximum = compute_log_integrand(log_mode, df, t)
    center, width, *arguments, offset = (np.asarray(each)[..., None] for each in (log_mode, sd, df, t, log_maximum))
    total = np.exp(compute_log_integrand(center + width * _CHI_NODES, *arguments) - offset) @ _CHI_WEIGHTS
    integral = log_maximum + np.log(total * sd * np.sqrt(2 * df)) - LOG_SQRT_2PI - stirling_derivative(0, df / 2)
    expansion = t * (t - 1) / (4 * df) + t * (1 / 32 - t / 16 + t * t / 24) / df**2
    return np.where(df > _ASYMPTOTIC_DF_RATIO * (1 + np.abs(t)), expansion, integral)[()]


def _compute_chi_scale(index: int, df: Numeric, t: Numeric) -> Numeric:
    return np.sqrt(df) if index else df / 2


def _compute_tukey_log_odds(x: Numeric, shape: Numeric) -> Numeric:
    """Return SciPy's value, refined in the tails by a fixed-point step on (p**shape - (1 - p)**shape) / shape = x."""
    tail, shape = get_scipy_special().tklmbda(-np.abs(x), shape), shape + NEGLIGIBLE_SHAPE
    tail = np.maximum(tail, _TUKEY_ENDPOINT_TAIL * (shape > 1))
    refined = np.log1p(np.expm1(shape * np.log1p(-tail)) - shape * np.abs(x)) / shape
    log_tail = np.where((tail < _MIN_TUKEY_TAIL) & (shape < 1), refined, np.log(tail))
    return np.sign(x) * (np.log1p(-tail) - log_tail)


def _differentiate_tukey_in_x(x: Expr, shape: Expr) -> Expr:
    log_cdf, log_survival = (-softplus(sign * tukey_log_odds(x, shape)) for sign in (-1, 1))
    return 1 / (exp(shape * log_cdf + log_survival) + exp(shape * log_survival + log_cdf))


def _differentiate_tukey_in_shape(x: Expr, shape: Expr) -> Expr:
    """Differentiate the quantile function implicitly."""
    log_tails = (-softplus(sign * tukey_log_odds(x, shape)) for sign in (-1, 1))
    lower, upper = (tail**2 * differentiate_rule(FUNCTIONS["exprel"], [0], [shape * tail]) for tail in log_tails)
    return (upper - lower) * _differentiate_tukey_in_x(x, shape)


_TUKEY_RULES = {0: _differentiate_tukey_in_x, 1: _differentiate_tukey_in_shape}
tukey_log_odds = BlackBoxFunction("tukey_log_odds", 2, _compute_tukey_log_odds, _compute_order_scale, _TUKEY_RULES)
"""The log-odds of the distribution function of Tukey's lambda distribution."""
log_kve = BlackBoxFunction("log_kve", 2, _compute_log_kve, _compute_order_scale, {1: _differentiate_log_kve})
"""log(K_order(z) exp(z))."""
log_ive = BlackBoxFunction("log_ive", 2, _compute_log_ive, _compute_order_scale, {1: _differentiate_log_ive})
"""log(I_order(z) exp(-z))."""
log_hyp2f1 = BlackBoxFunction("log_hyp2f1", 4, _compute_log_hyp2f1, _compute_hyp2f1_scale)
"""Of (c, a, b, z): log 2F1(c, a; a + b; -z), the log-mean of (1 + z x)**-c under the beta(a, b) distribution."""
log_hyp1f1 = BlackBoxFunction(
    "log_hyp1f1", 3, _compute_log_hyp1f1, _compute_hyp1f1_scale, {2: _differentiate_log_hyp1f1}
)
"""log 1F1(a; b; z), for positive arguments."""
chi_cgf = BlackBoxFunction("chi_cgf", 2, _compute_chi_cgf, _compute_chi_scale)
"""Of (df, t): log E[exp(t (R - 1))], where df R**2 is chi-square with df degrees of freedom."""

SPECIAL_FUNCTIONS = {
    function.name: function for function in (log_kve, log_ive, log_hyp1f1, log_hyp2f1, chi_cgf, tukey_log_odds)
}
