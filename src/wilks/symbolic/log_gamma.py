"""Prentice's log-gamma distribution, of log(q² G) / q for G gamma with shape 1 / q². It is normal at q = 0.

The generalized gamma and Pearson type III families are transformations of it. Every function here is smooth in q.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from wilks.numerics import incomplete
from wilks.numerics.arrays import Numeric
from wilks.numerics.special import LOG_SQRT_2PI, STIRLING_SERIES, evaluate_polynomial, overwrite_where
from wilks.symbolic.distribution_functions import DistributionPrimitives, stirling
from wilks.symbolic.emit import compile_expressions
from wilks.symbolic.extreme_value import shaped_log
from wilks.symbolic.finite_differences import differentiate_rule
from wilks.symbolic.functions import FUNCTIONS, Primitive, exp, expm1, less, log, log1p, where, zero_derivative
from wilks.symbolic.graph import Expr, Number, make_symbol

_EXP_SERIES_RADIUS, _STIRLING_SERIES_RADIUS = 0.1, 0.25
"""Inside these the truncated series, and outside them the closed forms, keep eleven digits of a second derivative."""


def _define_series_primitive(
    name: str, closed_form: Callable[[Expr], Expr], coefficients: Sequence[float], radius: float
) -> Callable[[Expr], Expr]:
    """Return a function that is `closed_form`, but within `radius` of 0 its Taylor series with these `coefficients`."""

    def build_definition(order: Expr, t: Expr) -> Expr:
        assert isinstance(order, Number)
        return differentiate_rule(closed_form, [0] * int(order.value), [t])

    @cache
    def compile_derivative(order: int) -> tuple[Callable[..., Numeric], Callable[..., Numeric]]:
        kernel = compile_expressions((differentiate_rule(closed_form, [0] * order, [make_symbol("t")]),), ("t",))
        return kernel, partial(evaluate_polynomial, np.polyder(coefficients[::-1], order).tolist())

    def compute_derivative(order: float, t: Numeric) -> Numeric:
        kernel, evaluate_series = compile_derivative(int(order))
        return overwrite_where(kernel((np.asarray(t, dtype=float)[()],))[0], abs(t) < radius, evaluate_series, t)

    partials = (zero_derivative, lambda order, t: derivative(order + 1, t))
    derivative: Primitive = Primitive(name, compute_derivative, partials, definition=build_definition)
    return partial(derivative, 0)


_exp_remainder = _define_series_primitive(
    "_exp_remainder",
    lambda t: (expm1(t) - t) / t**2,
    [1 / math.factorial(power + 2) for power in range(11)],
    _EXP_SERIES_RADIUS,
)
_stirling_remainder = _define_series_primitive(
    "_inverse_square_stirling",
    lambda q: stirling(q**-2),
    [coefficient for term in STIRLING_SERIES for coefficient in (0.0, 0.0, term, 0.0)],
    _STIRLING_SERIES_RADIUS,
)


def _build_log_density(q: Expr, w: Expr) -> Expr:
    return -(w**2) * _exp_remainder(q * w) - _stirling_remainder(q) - LOG_SQRT_2PI


def _build_log_mgf(q: Expr, s: Expr) -> Expr:
    """Return log E[exp(s W)]."""
    ratio, log_ratio = 1 + q * s, log1p(q * s)
    remainders = _stirling_remainder(q / ratio**0.5) - _stirling_remainder(q)
    finite_value = shaped_log(q, s) ** 2 * ratio * _exp_remainder(-log_ratio) - log_ratio / 2 + remainders
    return where(less(0, ratio), finite_value, math.inf)


# The shape argument is exp(q), so that the relative steps of its finite differences are absolute steps in q.
_LOG_GAMMA = DistributionPrimitives(
    "log_gamma",
    1,
    lambda shape, w: incomplete.compute_log_gamma_log_odds(np.log(shape), w),
    lambda shape, level: incomplete.compute_log_gamma_quantile(np.log(shape), level),
    lambda shape, w: _build_log_density(log(shape), w),
)

FUNCTIONS.update(
    log_gamma_log_density=_build_log_density,
    log_gamma_log_mgf=_build_log_mgf,
    log_gamma_log_cdf=lambda q, w: _LOG_GAMMA.build_log_cdf(exp(q), w),
    log_gamma_log_survival=lambda q, w: _LOG_GAMMA.build_log_survival(exp(q), w),
    log_gamma_quantile=lambda q, level: _LOG_GAMMA.quantile(exp(q), level),
)
