"""Special functions of arrays and scalars, in forms that avoid cancellation and overflow."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from wilks.numerics.arrays import BLOCK_SIZE, Numeric, all_true

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
STIRLING_SERIES = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156, -3617 / 122400)
_STIRLING_THRESHOLD = 10
"""From this argument on, the truncated Stirling series is accurate to rounding error."""
_MIN_VECTORIZED_SIZE = 400
"""From this size on, the series for trigamma is faster than SciPy's Hurwitz zeta function."""
_FACTORIAL_TABLE_SIZE = 4096
_SCALAR_CONDITION_TYPES = (float, np.bool_)
_TINY = np.finfo(float).tiny
_SOFTPLUS_THRESHOLD = 40.0
"""Above this, softplus(x) rounds to x."""
_MIN_EXPONENT, _MAX_EXPONENT = -700.0, 7.0
"""exp(x) is a normal float above the first, and exp(-exp(x)) underflows above the second."""
_MILLS_FRACTION_THRESHOLD = -20
"""Below this, ten terms of the continued fraction for the Mills ratio are accurate to rounding error."""
_LOG_PRODUCT_LENGTH, _MIN_LOG_FACTOR = 16, 1e-19
"""`sum_logs` multiplies this many values before taking a logarithm; no product of such factors underflows."""
_MIN_LOG_PRODUCT = 0.01
"""If the logarithms of the products are smaller, the products' rounding error is not negligible beside them."""
_MAX_TRIGAMMA_ARGUMENT = 1e100
"""Beyond this, the products in the recurrence for trigamma are near overflow."""
_MIN_FLOAT_ARGUMENT = 1e-9
"""From this argument on, no derivative of the Stirling remainder overflows."""


@cache
def get_scipy_special() -> Any:
    """Return `scipy.special`, which is slow to import."""
    from scipy import special

    return special


def less(a: Numeric, b: Numeric) -> Numeric:
    """Return the indicator of a < b as a float."""
    return np.less(a, b) * 1.0


def where(condition: Numeric, if_true: Numeric, if_false: Numeric) -> Numeric:
    """Return `np.where(condition, if_true, if_false)`, as a scalar if all arguments are scalars."""
    if isinstance(condition, _SCALAR_CONDITION_TYPES) and isinstance(if_true, float) and isinstance(if_false, float):
        return np.float64(if_true if condition else if_false)
    result: Numeric = np.where(condition, if_true, if_false)
    return result[()]


def overwrite_where(result: Numeric, mask: Numeric, function: Callable[..., Numeric], *arguments: Numeric) -> Numeric:
    """Return `result`, overwritten with `function(*arguments)` evaluated only where `mask` holds."""
    if mask is False or not np.count_nonzero(mask):
        return result
    if not np.ndim(result):
        return function(*arguments)

    def broadcast_to_result(values: Numeric) -> Numeric:
        return values if values.shape == result.shape else np.broadcast_to(values, result.shape)

    mask = broadcast_to_result(np.asarray(mask))
    result[mask] = function(*(broadcast_to_result(a)[mask] if np.ndim(a) else a for a in arguments))
    return result


def evaluate_polynomial(coefficients: Sequence[float], x: Numeric) -> Numeric:
    """Evaluate a polynomial of degree at least 1 by Horner's rule, highest power first."""
    result = coefficients[0] * x + coefficients[1]
    for coefficient in coefficients[2:]:
        result *= x
        result += coefficient
    return result


def as_table_indices(x: Numeric, limit: float) -> Numeric:
    """Return `x` as indices if it is an array of integers in [0, `limit`), and otherwise None."""
    if not isinstance(x, np.ndarray) or not x.ndim or not x.size:
        return None
    integers = x.astype(np.intp)
    unsigned = integers.view(np.uintp)  # Negative values wrap around and exceed `limit`.
    return integers if unsigned.item(unsigned.argmax()) < limit and all_true(integers == x) else None


def expit(x: Numeric) -> Numeric:
    return 1 / (1 + np.exp(-x))


def softplus(x: Numeric) -> Numeric:
    """Return log(1 + exp(x))."""
    if isinstance(x, float) or not x.ndim:
        return x if x > _SOFTPLUS_THRESHOLD else np.log1p(np.exp(x))
    result = np.minimum(x, _SOFTPLUS_THRESHOLD)
    return np.maximum(np.log1p(np.exp(result, result), result), x, out=result)


def logaddexp(a: Numeric, b: Numeric) -> Numeric:
    """Return log(exp(a) + exp(b)). On an array, NumPy's own function is not vectorized, and is three times slower."""
    if not np.ndim(larger := np.maximum(a, b)):
        return np.logaddexp(a, b)
    result = np.minimum(a, b)
    np.subtract(result, larger, out=result, where=np.isfinite(larger))
    return np.add(np.log1p(np.exp(result, result), result), larger, result)


def log1mexp(x: Numeric) -> Numeric:
    """Return log(1 - exp(x)) for x <= 0."""
    complement = -np.expm1(x)
    # The second term corrects the rounding error of a `complement` near 1.
    return np.log(complement) + ((1 - complement) - np.exp(x))


def clipped_exp(x: Numeric) -> Numeric:
    """Return exp(x), with x clipped so that the result is positive and finite and exp(-result) is unchanged."""
    return np.exp(np.minimum(np.maximum(x, _MIN_EXPONENT), _MAX_EXPONENT))


def log1mexp_exp(x: Numeric, inner: Numeric) -> Numeric:
    """Return log(1 - exp(-exp(x))), given `inner` = clipped_exp(x)."""
    return log1mexp(-inner) + np.minimum(x - _MIN_EXPONENT, 0.0)


def inverse_mills_ratio(x: Numeric) -> Numeric:
    """Return φ(x) / Φ(x), the standard normal density divided by its distribution function."""
    return math.sqrt(2 / math.pi) / get_scipy_special().erfcx(-x * math.sqrt(0.5))


def inverse_mills_remainder(x: Numeric, ratio: Numeric) -> Numeric:
    """Return x + `ratio`, the inverse Mills ratio at x, by Laplace's continued fraction where the sum cancels."""

    def evaluate_continued_fraction(x: Numeric) -> Numeric:
        result = 0.0
        for k in range(10, 0, -1):
            result = k / (result - x)
        return result

    return overwrite_where(x + ratio, x < _MILLS_FRACTION_THRESHOLD, evaluate_continued_fraction, x)


def logmxp1(x: Numeric) -> Numeric:
    """Return log(x) - x + 1."""
    return np.log(x) - (x - 1)


def sum_logs(x: Numeric, ones: Numeric) -> Numeric:
    """Return the sum of log(x) over the last axis; a long axis is first reduced by partial products."""
    if len(ones) >= BLOCK_SIZE // 2 and len(ones) % _LOG_PRODUCT_LENGTH == 0 and x.min() > _MIN_LOG_FACTOR:
        logs = np.log(np.multiply.reduce(x.reshape(*x.shape[:-1], _LOG_PRODUCT_LENGTH, -1), -2))
        total = logs.dot(ones[: logs.shape[-1]])
        if np.isfinite(total).all() and np.abs(logs[..., :8]).max(-1).min() > _MIN_LOG_PRODUCT:
            return total
    return np.log(x).dot(ones)


def deviance(x: Numeric, mean: Numeric) -> Numeric:
    """Return x log(x / mean) + mean - x, which is half the Poisson unit deviance."""
    # Both terms use the same rounded ratio, so its rounding error cancels.
    ratio = mean / x
    return where(x > 0, x * ((ratio - 1) - np.log(np.maximum(ratio, (mean > 0) * _TINY))), mean)


def log_factorial_remainder(x: Numeric) -> Numeric:
    """Return log(x!) - (x log x - x), from a table for small counts."""
    indices = as_table_indices(x, _FACTORIAL_TABLE_SIZE)
    return _compute_factorial_remainder(x) if indices is None else _get_factorial_table().take(indices)


def _compute_factorial_remainder(x: Numeric) -> Numeric:
    return where(x > 0, stirling_derivative(0, x) + 0.5 * np.log(x) + LOG_SQRT_2PI, 0.0)


@cache
def _get_factorial_table() -> Numeric:
    return np.append(0.0, _compute_factorial_remainder(np.arange(1.0, _FACTORIAL_TABLE_SIZE)))


def polygamma(order: float, x: Numeric) -> Numeric:
    """Return the derivative of the digamma function of the given `order`."""
    if order == 0:
        return get_scipy_special().psi(x)
    if order == 1 and (
        0 < x < _MAX_TRIGAMMA_ARGUMENT
        if isinstance(x, float)
        else x.size > _MIN_VECTORIZED_SIZE and 0 < x.min() <= x.max() < _MAX_TRIGAMMA_ARGUMENT
    ):
        return _trigamma(x)
    return (-1) ** (order + 1) * math.factorial(int(order)) * get_scipy_special().zeta(order + 1, x)


def _trigamma(x: Numeric) -> Numeric:
    """Evaluate Stirling's series at x + 8, and add the eight terms of the recurrence in pairs."""
    inverse = 1 / (x + 8)
    series = evaluate_polynomial(_compute_stirling_coefficients(2), inverse * inverse)
    result = (series * inverse + 0.5) * inverse * inverse + inverse
    product, square = x * (x + 7), (2 * x + 7) ** 2
    for j in range(4):
        inverse = 1 / (product + j * (7 - j))
        result += (square * inverse - 2) * inverse
    return result


@cache
def _compute_stirling_coefficients(order: int) -> tuple[float, ...]:
    """Return the coefficients of the `order`-th derivative of Stirling's series, highest power first."""
    terms = enumerate(STIRLING_SERIES)
    return tuple(c * (-1) ** order * math.perm(2 * k + order, order) for k, c in terms)[::-1]


def _evaluate_stirling_series(order: int, x: Numeric) -> Numeric:
    inverse = 1 / x
    result = evaluate_polynomial(_compute_stirling_coefficients(order), inverse * inverse)
    for _ in range(order + 1):
        result *= inverse
    return result


def _compute_stirling_difference(order: int, x: Numeric, log: Callable[..., Numeric] = np.log) -> Numeric:
    """Return `stirling_derivative` by direct subtraction, which cancels for large x."""
    if order == 0:
        return get_scipy_special().gammaln(x) - ((x - 0.5) * log(x) - x + LOG_SQRT_2PI)
    if order == 1:
        return get_scipy_special().psi(x) - (log(x) - 0.5 / x)
    leading = (math.factorial(order - 2) + 0.5 * math.factorial(order - 1) / x) / x ** (order - 1)
    return polygamma(order - 1, x) - (-1) ** order * leading


def stirling_derivative(order: float, x: Numeric) -> Numeric:
    """Return the `order`-th derivative of log Γ(x) - ((x - 1/2) log x - x + log(2π)/2)."""
    if isinstance(x, float):
        # Python floats are faster, but raise on overflow, which the derivatives risk near 0.
        if x >= _STIRLING_THRESHOLD:
            return np.float64(_evaluate_stirling_series(int(order), float(x)))
        if x > _MIN_FLOAT_ARGUMENT:
            return np.float64(_compute_stirling_difference(int(order), float(x), math.log))
        return _compute_stirling_difference(int(order), np.float64(x))
    if x.size == 1:
        return np.full(x.shape, stirling_derivative(order, float(x.item())))
    is_small = x < _STIRLING_THRESHOLD
    if is_small.all():
        return _compute_stirling_difference(int(order), x)
    return overwrite_where(
        _evaluate_stirling_series(int(order), x), is_small, lambda x: _compute_stirling_difference(int(order), x), x
    )
