"""Primitives of the von Mises distribution that are accurate at any concentration."""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from wilks.numerics.arrays import Array, Numeric
from wilks.numerics.quadrature import get_gauss_legendre_rule
from wilks.numerics.roots import find_root
from wilks.numerics.special import evaluate_polynomial, get_scipy_special, log1mexp, overwrite_where, where
from wilks.symbolic.distribution_functions import DistributionPrimitives, ShapeIntegrals
from wilks.symbolic.functions import FUNCTIONS, Primitive, log, sin, zero_derivative
from wilks.symbolic.graph import Expr

_SERIES_THRESHOLD = 40
"""Above this concentration, the asymptotic series is accurate to rounding error and the recurrence cancels."""
_NODE_COUNT = 28
"""Enough Gauss-Legendre nodes for rounding-level accuracy on the truncated integrals."""
_TAIL_LOG_RANGE, _MOMENT_LOG_RANGE = 38, 46
"""The integrals are truncated where the log-density has decreased by this much, beyond which the rest is negligible."""
_QUANTILE_TOLERANCE = 1e-8
"""In the log tail probability. Convergence is quadratic, so one further Newton step reaches rounding error."""


@cache
def _compute_asymptotic_coefficients(order: int) -> tuple[float, ...]:
    """Return the series in 1 / κ of derivative `order` of log(sqrt(2π κ) exp(-κ) I0(κ)), times κ ** `order`."""
    coefficients, log_coefficients = [1.0], [0.0]
    for n in range(1, 15):
        coefficients.append(coefficients[-1] * (2 * n - 1) ** 2 / (8 * n))
        log_coefficients.append(
            coefficients[n] - sum(k * log_coefficients[k] * coefficients[n - k] for k in range(1, n)) / n
        )
    return tuple((-1) ** order * math.prod(range(n, n + order)) * c for n, c in enumerate(log_coefficients))[::-1]


def _compute_log_i0e_derivative(order: float, kappa: Numeric) -> Numeric:
    """Return derivative `order` of log I0(κ) - κ."""
    special, k = get_scipy_special(), int(order)
    scaled = special.i0e(kappa)
    if k == 0:
        return np.log(scaled)

    def evaluate_series(kappa: Numeric) -> Numeric:
        series = evaluate_polynomial(_compute_asymptotic_coefficients(k), 1 / kappa)
        return (series + (-1) ** k * math.factorial(k - 1) / 2) / kappa**k

    # A = I1 / I0 has the derivative 1 - A (A + 1 / κ), and Leibniz's rule gives the higher ones.
    derivatives = [special.i1e(kappa) / scaled]
    for n in range(k - 1):
        derivatives.append(float(n == 0))
        for j in range(n + 1):
            factor = derivatives[j] + (-1) ** j * math.factorial(j) / kappa ** (j + 1)
            derivatives[-1] -= math.comb(n, j) * derivatives[n - j] * factor
    return overwrite_where(derivatives[-1] - (k == 1), kappa > _SERIES_THRESHOLD, evaluate_series, kappa)


log_i0e_derivative: Primitive = Primitive(
    "_log_i0e_derivative", _compute_log_i0e_derivative, (zero_derivative, lambda k, x: log_i0e_derivative(k + 1, x))
)
"""The k-th derivative of log I0(κ) - κ."""


def _build_tail_nodes(kappa: Numeric, angle: Numeric) -> tuple[Numeric, Numeric, Array]:
    """Return the haversine of `angle` in [0, π], half the width of its tail, and the cosine's decrease at each node."""
    haversine = np.sin(angle / 2) ** 2
    upper_haversine = np.minimum(haversine + _TAIL_LOG_RANGE / 2 / kappa, 1.0)
    half_width = np.maximum(np.arcsin(np.sqrt(upper_haversine)) - angle / 2, 0.0)
    # The decrease is 2 sin(h) sin(h + angle) at each half-offset h. One tangent costs a fraction of the two sines.
    tangent = np.tan(np.asarray(half_width)[..., None] * get_gauss_legendre_rule(_NODE_COUNT)[0])
    cosine, sine = (np.asarray(2 * function(angle))[..., None] for function in (np.cos, np.sin))
    return haversine, half_width, tangent * (tangent * cosine + sine) / (1 + tangent * tangent)


def _integrate_tail(kappa: Numeric, angle: Numeric) -> tuple[Numeric, Numeric]:
    """Return the log-density at `angle` in [0, π], and the upper tail probability divided by the density."""
    haversine, half_width, decrease = _build_tail_nodes(kappa, angle)
    log_density = -2 * kappa * haversine - np.log(2 * math.pi * get_scipy_special().i0e(kappa))
    integrand = np.exp(np.asarray(-kappa)[..., None] * decrease)
    return log_density, 2 * half_width * (integrand @ get_gauss_legendre_rule(_NODE_COUNT)[1])


def _reduce_angle(angle: Numeric) -> Numeric:
    return angle - 2 * math.pi * np.rint(angle / (2 * math.pi))


def _compute_log_odds(kappa: Numeric, angle: Numeric) -> Numeric:
    """Return the log odds of the distribution function on (-π, π]. An infinite angle is an absent limit."""
    reduced = _reduce_angle(angle)
    log_density, ratio = _integrate_tail(kappa, abs(reduced))
    log_tail = log_density + np.log(ratio)
    return where(np.isinf(angle), angle, np.copysign(log1mexp(log_tail) - log_tail, reduced))


def _compute_shape_derivatives(kappa: Numeric, angle: Numeric, log_odds: Numeric) -> Array:
    """Return two derivatives of `log_odds` in `kappa`, from the mean and variance of the cosine in the smaller tail."""
    haversine, _, decrease = _build_tail_nodes(kappa, abs(_reduce_angle(angle)))
    integrand, weights = np.exp(np.asarray(-kappa)[..., None] * decrease), get_gauss_legendre_rule(_NODE_COUNT)[1]
    total, weighted = integrand @ weights, integrand * decrease
    mean, mean_square = weighted @ weights / total, (weighted * decrease) @ weights / total
    first = -2 * haversine - mean - _compute_log_i0e_derivative(1, kappa)
    second, tail_odds = mean_square - mean * mean - _compute_log_i0e_derivative(2, kappa), np.exp(-abs(log_odds))
    return np.array([first, second + tail_odds * first * first]) * np.copysign(1 + tail_odds, -log_odds)


def _compute_quantile(kappa: Numeric, q: Numeric) -> Numeric:
    """Return the `q` quantile, by solving for the logarithm of the smaller tail probability."""
    kappa, tail = np.broadcast_arrays(kappa, np.minimum(q, 1 - q))

    def compute_residual(angle: Array, indices: Array) -> tuple[Array, Array]:
        required = tail.flat[indices]
        log_density, ratio = _integrate_tail(kappa.flat[indices], angle)
        return np.where(required == 0, 0.0, np.log(required / ratio) - log_density), 1 / ratio

    # The uniform quantile is an upper bound, and for large κ, 2 sqrt(κ) sin(angle / 2) is nearly standard normal.
    upper, half_sine = math.pi * (1 - 2 * tail), -get_scipy_special().ndtri(tail) / (2 * np.sqrt(kappa))
    start = np.minimum(2 * np.arcsin(np.minimum(half_sine, 1.0)), upper)
    return np.copysign(find_root(compute_residual, 0.0, upper, start, residual_tolerance=_QUANTILE_TOLERANCE), q - 0.5)


def _compute_moment(order: float, kappa: Numeric) -> Numeric:
    """Return the expectation of angle² (cos(angle) - 1) ** `order`."""
    nodes, weights = get_gauss_legendre_rule(_NODE_COUNT)
    width = 2 * np.arcsin(np.sqrt(np.minimum(_MOMENT_LOG_RANGE / 2 / kappa, 1.0)))
    angle = np.asarray(width)[..., None] * nodes
    cosm1 = -2 * np.sin(angle / 2) ** 2
    integral = (angle**2 * cosm1 ** int(order) * np.exp(np.asarray(kappa)[..., None] * cosm1)) @ weights
    return width * integral / (math.pi * get_scipy_special().i0e(kappa))


_square_moment: Primitive = Primitive(
    "_von_mises_moment",
    _compute_moment,
    (
        zero_derivative,
        lambda k, kappa: _square_moment(k + 1, kappa) - _square_moment(k, kappa) * log_i0e_derivative(1, kappa),
    ),
)
"""The expectation of angle² (cos(angle) - 1)**k."""


def _build_log_density(kappa: Expr, angle: Expr) -> Expr:
    return -2 * kappa * sin(angle / 2) ** 2 - log_i0e_derivative(0, kappa) - log(2 * math.pi)


VON_MISES = DistributionPrimitives(
    "von_mises",
    1,
    _compute_log_odds,
    _compute_quantile,
    _build_log_density,
    cost=700,
    integrals=ShapeIntegrals(_compute_shape_derivatives, ((1,), (2,)), cost=900),
)

FUNCTIONS.update(
    log_i0e=lambda kappa: log_i0e_derivative(0, kappa),
    von_mises_sd=lambda kappa: _square_moment(0, kappa) ** 0.5,
    von_mises_log_odds=lambda kappa, angle: VON_MISES.log_odds(kappa, angle),
    von_mises_quantile=lambda kappa, q: VON_MISES.quantile(kappa, q),
)
