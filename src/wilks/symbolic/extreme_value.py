"""Primitives of the extreme-value distributions that are smooth at shape 0."""

from __future__ import annotations

import math
from functools import cache, partial

import numpy as np

from wilks.numerics.arrays import Numeric
from wilks.numerics.special import evaluate_polynomial, overwrite_where
from wilks.numerics.tolerances import NEGLIGIBLE_SHAPE
from wilks.symbolic.functions import (
    FUNCTIONS,
    Primitive,
    absolute,
    exp,
    expm1,
    less,
    lgamma,
    log,
    where,
    zero_derivative,
)
from wilks.symbolic.graph import Expr, Number, as_expr, sum_expressions

_SMALL_SHAPE = 2e-3
"""Above this, the second derivative keeps ten digits despite two divisions by the shape."""
_LOG_SERIES_RADIUS, _EXPREL_SERIES_RADIUS, _LGAMMA_SERIES_RADIUS = 0.05, 0.2, 0.02
"""Within these radii, the truncated Taylor series in this module are accurate to rounding error."""
_ZETA = (
    1.6449340668482264,
    1.2020569031595942,
    1.0823232337111381,
    1.03692775514337,
    1.0173430619844492,
    1.008349277381923,
    1.0040773561979444,
    1.0020083928260821,
    1.000994575127818,
)
"""Riemann's ζ at 2, 3, ..."""


def _get_order(k: Expr) -> int:
    assert isinstance(k, Number)
    return int(k.value)


@cache
def _compute_log_coefficients(order: int) -> tuple[float, ...]:
    """Return the Taylor coefficients of derivative `order` of log(1 + x) / x, highest power first."""
    return tuple((-1) ** n * math.perm(n, order) / (n + 1) for n in range(order + 13, order - 1, -1))


def _apply_small_shape_series(order: int, result: Numeric, shape: Numeric, z: Numeric) -> Numeric:
    """Overwrite `result`, a shape derivative of `shaped_log`, with its Taylor series where it cancels."""
    if not np.count_nonzero(is_small_shape := abs(shape) < _SMALL_SHAPE):
        return result

    def evaluate_series(shape: Numeric, z: Numeric) -> Numeric:
        return evaluate_polynomial(_compute_log_coefficients(order), shape * z) * math.prod([z] * (order + 1))

    return overwrite_where(result, is_small_shape & (abs(shape * z) < _LOG_SERIES_RADIUS), evaluate_series, shape, z)


def _compute_shaped_log(shape: Numeric, z: Numeric) -> Numeric:
    return overwrite_where(np.log1p(shape * z) / shape, abs(shape) < NEGLIGIBLE_SHAPE, lambda z: z, z)


def _compute_shape_derivative(order: float, shape: Numeric, z: Numeric, power: Numeric, previous: Numeric) -> Numeric:
    """Return shape derivative `order` of `shaped_log`, by recurrence from the `previous` one."""
    k = int(order)
    numerator = power - previous if k == 1 else _compute_signed_factorial(k - 1) * power - k * previous
    return _apply_small_shape_series(k, numerator / shape, shape, z)


def _compute_signed_factorial(k: int) -> int:
    return int((-1) ** k * math.factorial(k))


def _build_next_derivative(order: int, shape: Expr, z: Expr, previous: Expr) -> Expr:
    return _shaped_log_derivative(order, shape, z, (z / (1 + shape * z)) ** order, previous)


shaped_log: Primitive = Primitive(
    "shaped_log",
    _compute_shaped_log,
    (lambda shape, z: _build_next_derivative(1, shape, z, shaped_log(shape, z)), lambda shape, z: 1 / (1 + shape * z)),
    definition=lambda shape, z: log(1 + shape * z) / shape,
)
"""log(1 + shape z) / shape, which is z at shape 0."""

_shaped_log_derivative: Primitive = Primitive(
    "_shaped_log_derivative",
    _compute_shape_derivative,
    (
        zero_derivative,
        lambda k, shape, z, *precomputed: _build_next_derivative(
            _get_order(k) + 1, shape, z, _shaped_log_derivative(k, shape, z, *precomputed)
        ),
        lambda k, shape, z, power, _: _compute_signed_factorial(_get_order(k)) * power / (1 + shape * z),
        zero_derivative,
        zero_derivative,
    ),
    definition=lambda k, shape, _, power, previous: (
        (_compute_signed_factorial(_get_order(k) - 1) * power - k * previous) / shape
    ),
)
"""The k-th derivative in the shape, given (z / (1 + shape z))**k and derivative k - 1."""


@cache
def _compute_exp_coefficients(order: int) -> tuple[float, ...]:
    """Return the Taylor coefficients of derivative `order` of (exp(x) - 1) / x, highest power first."""
    return tuple(1 / (math.factorial(n) * (n + order + 1)) for n in range(11, -1, -1))


def _compute_exprel_derivative(order: float, x: Numeric) -> Numeric:
    """Return derivative `order` of (exp(x) - 1) / x, by recurrence or, near 0, by its Taylor series."""
    result = np.expm1(x) / x
    for k in range(1, int(order) + 1):
        result = (np.exp(x) - k * result) / x
    is_small = abs(x) < _EXPREL_SERIES_RADIUS if order else x == 0
    return overwrite_where(result, is_small, partial(evaluate_polynomial, _compute_exp_coefficients(int(order))), x)


_exprel_derivative: Primitive = Primitive(
    "_exprel_derivative",
    _compute_exprel_derivative,
    (zero_derivative, lambda k, x: _exprel_derivative(k + 1, x)),
    definition=lambda k, x: (exp(x) - k * _exprel_derivative(k - 1, x) if _get_order(k) else expm1(x)) / x,
)
"""The k-th derivative of (exp(x) - 1) / x."""


def lgamma1p_remainder(t: Expr) -> Expr:
    """Return (log Γ(1 + t) + γ t) / t², which appears in the moments."""
    series = sum_expressions(as_expr((-1) ** n * zeta / (n + 2)) * t**n for n, zeta in enumerate(_ZETA))
    return where(less(absolute(t), _LGAMMA_SERIES_RADIUS), series, (lgamma(1 + t) + np.euler_gamma * t) / t**2)


FUNCTIONS.update(
    exprel=lambda x: _exprel_derivative(0, x),
    lgamma1p_remainder=lgamma1p_remainder,
    # (log Γ(1 + 2t) - 2 log Γ(1 + t)) / t²
    lgamma_second_difference=lambda t: 4 * lgamma1p_remainder(2 * t) - 2 * lgamma1p_remainder(t),
)
