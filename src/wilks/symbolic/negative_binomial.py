"""Primitives of the negative binomial log-density that do not cancel for large counts or in the Poisson limit."""

from __future__ import annotations

import math

import numpy as np

from wilks.numerics import special
from wilks.numerics.arrays import Array, Numeric
from wilks.symbolic.finite_differences import differentiate_rule
from wilks.symbolic.functions import FUNCTIONS, Primitive, lgamma, log, zero_derivative
from wilks.symbolic.graph import Expr, Number

_MIN_TABLE_BUDGET = 300
"""A table of twice this many entries costs no more than the call overhead of direct evaluation."""


def _compute_log_ratio(x: Numeric, mean: Numeric, size: Numeric) -> Numeric:
    """Return log((x + size) / (mean + size))."""
    difference = x - mean
    return np.copysign(np.log1p(abs(difference) / (np.minimum(x, mean) + size)), difference)


_shifted_log_ratio = Primitive(
    "_shifted_log_ratio",
    _compute_log_ratio,
    (
        lambda x, mean, size: 1 / (x + size),
        lambda x, mean, size: -1 / (mean + size),
        lambda x, mean, size: -(x - mean) / ((x + size) * (mean + size)),
    ),
    definition=lambda x, mean, size: log(x + size) - log(mean + size),
)


def _compute_deviance(x: Numeric, mean: Numeric, size: Numeric, log_ratio: Numeric) -> Numeric:
    """Return half the negative binomial unit deviance, given `log_ratio` from `_compute_log_ratio`."""
    excess = (x - mean) * size / ((x + size) * mean)
    return x * np.log1p(np.maximum(excess, 2.0**-53 - 1)) - size * log_ratio


_mixed_deviance = Primitive(
    "_mixed_deviance",
    _compute_deviance,
    (
        lambda x, mean, size, log_ratio: log(x / mean) - log_ratio,
        lambda x, mean, size, _: -(x - mean) * size / (mean * (mean + size)),
        lambda x, mean, size, log_ratio: (x - mean) / (mean + size) - log_ratio,
        zero_derivative,
    ),
    definition=lambda x, mean, size, log_ratio: x * log(x) - x * log(mean) - (x + size) * log_ratio,
)


def _compute_rising_remainder(order: float, x: Numeric, size: Numeric) -> Numeric:
    """Return derivative `order` of `log_rising_remainder` with respect to `size`."""
    k = int(order)
    size = np.asarray(size)
    has_shared_size = isinstance(x, np.ndarray) and (not size.ndim or (size.shape[-1] == 1 and size.ndim <= x.ndim))
    max_table_length = 2 * max(np.size(x), _MIN_TABLE_BUDGET) / max(size.size, 1)
    if k <= 2 and has_shared_size and (indices := special.as_table_indices(x, max_table_length)) is not None:
        return _compute_by_recurrence(k, indices, size)

    def compute_remainder(t: Numeric) -> Numeric:
        half_log = (-1) ** (k - 1) * math.factorial(k - 1) / 2 / t**k if k else np.log(t) / 2
        return special.stirling_derivative(k, t) - half_log

    return compute_remainder(x + size) - compute_remainder(size[()])


def _compute_by_recurrence(order: int, indices: Array, size: Numeric) -> Array:
    """Tabulate `_compute_rising_remainder` by cumulative sums, for small counts that share a size."""
    t = size + np.arange(float(indices.item(indices.argmax()) + 1))
    inverse, next_values = np.reciprocal(t[..., :-1]), t[..., 1:]
    if order == 2:
        increments = -inverse * inverse / next_values
    else:
        increments = inverse - np.log1p(inverse) if order else 1 - next_values * np.log1p(inverse)
    table = np.zeros(t.shape)
    np.add.accumulate(increments, -1, None, table[..., 1:])
    if table.ndim > 1:
        indices = indices + np.arange(0, table.size, table.shape[-1]).reshape(size.shape)
    return table.take(indices)


def _build_lgamma_remainder(order: Expr, argument: Expr) -> Expr:
    """Return derivative `order` of log Γ(t) - t log t + t at `argument`."""
    assert isinstance(order, Number)
    return differentiate_rule(lambda t: lgamma(t) - t * log(t) + t, [0] * int(order.value), [argument])


_rising_remainder_derivative: Primitive = Primitive(
    "_log_rising_remainder_derivative",
    _compute_rising_remainder,
    (
        zero_derivative,
        lambda k, x, size: _build_lgamma_remainder(k + 1, x + size),
        lambda k, x, size: _rising_remainder_derivative(k + 1, x, size),
    ),
    definition=lambda k, x, size: _build_lgamma_remainder(k, x + size) - _build_lgamma_remainder(k, size),
)

FUNCTIONS.update(
    # x log(x / mean) - (x + size) log((x + size) / (mean + size)), which tends to deviance(x, mean)
    mixed_deviance=lambda x, mean, size: _mixed_deviance(x, mean, size, _shifted_log_ratio(x, mean, size)),
    # log Γ(t) - t log t + t at t = x + size, minus its value at t = size
    log_rising_remainder=lambda x, size: _rising_remainder_derivative(0, x, size),
)
