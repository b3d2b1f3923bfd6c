"""Numbers, lists and labels as text."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

MISSING_TEXT = "-"
MIN_SIGNIFICANT_DIGITS = 4
"""Keeps the relative rounding error of a printed estimate or limit below 5e-4."""
_MAX_SIGNIFICANT_DIGITS = 16
"""A float64 has no more."""
_FIXED_POINT_EXPONENTS = range(-4, 9)
"""Outside these decimal exponents, scientific notation is easier to read than a run of zeros or digits."""
_MIN_PRINTED_PVALUE = 1e-4
# Control characters, line separators, bidirectional overrides and lone surrogates.
_UNSAFE_CHARACTER_PATTERN = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def format_number(value: float, error: float = math.nan, digits: int = MIN_SIGNIFICANT_DIGITS) -> str:
    """Format `value` with `digits` significant digits, or more if needed to resolve two digits of `error`.

    Fixed-point notation never replaces integer digits by zeros.
    """
    if not math.isfinite(value):
        return MISSING_TEXT if math.isnan(value) else "inf" if value > 0 else "-inf"
    if value == 0:
        return "0"
    if 0 < error < math.inf:
        resolving_digits = _get_decimal_exponent(value, digits) - _get_decimal_exponent(error, 2) + 2
        digits = min(max(digits, resolving_digits), _MAX_SIGNIFICANT_DIGITS)
    exponent = _get_decimal_exponent(value, digits)
    if exponent in _FIXED_POINT_EXPONENTS or 0 < exponent < digits:
        return f"{value:.{max(digits - 1 - exponent, 0)}f}"
    return f"{value:.{digits - 1}e}"


def format_estimate_with_limits(value: float, error: float, lower: float, upper: float) -> list[str]:
    """Format an estimate, its standard error and its limits, with enough digits to distinguish unequal ones."""
    value, lower, upper = float(value), float(lower), float(upper)
    distances = (error, abs(value - lower), abs(upper - value))
    resolution = min((distance for distance in distances if distance > 4 * math.ulp(value)), default=math.nan)
    # A distant limit needs no digits at the resolution of the estimate.
    limits = [format_number(limit, max(resolution, abs(limit - value) / 10)) for limit in (lower, upper)]
    return [format_number(value, resolution), format_number(error), *limits]


def format_exact(value: Any) -> str:
    """Format a value that the user supplied, without rounding it and without a trailing ".0"."""
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def format_assignments(values: Mapping[str, Any]) -> str:
    """Format user-supplied values as "a = 1, b = 2.5"."""
    return ", ".join(f"{name} = {format_exact(value)}" for name, value in values.items())


def format_loglik(value: float) -> str:
    """Format a log-likelihood or information criterion, whose differences matter, with two decimals."""
    return f"{value:z.2f}" if math.isfinite(value) else format_number(value)


def format_percent(fraction: float) -> str:
    """Format 0.975 as "97.5%"."""
    return f"{100 * fraction:.10g}%"


def format_pvalue(pvalue: float) -> str:
    """Format a p-value with four significant digits, so that 0.04996 does not read as 0.05."""
    return f"<{_MIN_PRINTED_PVALUE}" if pvalue < _MIN_PRINTED_PVALUE else format_number(pvalue)


def format_count(count: float, noun: str) -> str:
    """Format a count with its noun, as "1 row" or "1,200 rows"."""
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def join_words(words: Iterable[str]) -> str:
    """Join `words` as "a, b and c"."""
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last


def escape_control_characters(text: object) -> str:
    """Return `text` on one line, with control characters as escape sequences so that no terminal interprets them."""
    return _UNSAFE_CHARACTER_PATTERN.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def _get_decimal_exponent(value: float, digits: int) -> int:
    """Return the power of ten of the leading digit of `value`, after rounding to `digits` significant digits."""
    return int(f"{value:.{digits - 1}e}".partition("e")[2])
