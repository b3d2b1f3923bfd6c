"""The result records of `Fit.estimate`, `Fit.interval` and `Fit.test`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from wilks.numerics.arrays import Numeric
from wilks.output.formatting import (
    escape_control_characters,
    format_estimate_with_limits,
    format_exact,
    format_number,
    format_percent,
    format_pvalue,
)

_EDGE_ROW_COUNT = 5
"""A long array-valued record prints this many rows from each end."""
_ALTERNATIVE_SYMBOLS = {"two-sided": "!=", "less": "<", "greater": ">"}


@dataclass(frozen=True, repr=False)
class Estimate:
    """The value of a target at the fitted parameters.

    Attributes
    ----------
    target : str
        The label of the target.
    value, se : float or ndarray
        The estimate and its delta-method standard error; with groups, arrays in the order of `fit.groups`.

    Examples
    --------
    >>> import wilks
    >>> wilks.fit([2, 4, 3, 7], "poisson").estimate("rate")
    rate: 4.000, std. error 1.000
    """

    target: str
    value: Numeric
    se: Numeric

    def __repr__(self) -> str:
        def format_row(value: float, se: float) -> str:
            value_text, se_text, *_ = format_estimate_with_limits(value, se, np.nan, np.nan)
            return f"{value_text}, std. error {se_text}"

        return _format_record(self.target, format_row, self.value, self.se)


@dataclass(frozen=True, repr=False)
class Interval:
    """An interval for a target. It unpacks as ``lower, upper``.

    Attributes
    ----------
    target : str
        The label of the target.
    estimate, lower, upper : float or ndarray
        The point estimate and the limits; with groups, arrays in the order of `fit.groups`.
    level : float
        The confidence level, or the posterior probability of a credible interval.
    method : str or ndarray
        The method that gave the limits.
    notes : tuple of str
        For a contrast, which covariate values are outside the data.

    Examples
    --------
    >>> import wilks
    >>> wilks.fit(10, "binomial", trials=100).interval("p", method="exact")
    p: 0.1000, 95% interval [0.04900, 0.1762] (exact)
    """

    target: str
    estimate: Numeric
    lower: Numeric
    upper: Numeric
    level: float
    method: Any
    notes: tuple[str, ...] = ()

    def __iter__(self) -> Iterator[Numeric]:
        return iter((self.lower, self.upper))

    def __repr__(self) -> str:
        def format_row(estimate: float, lower: float, upper: float, method: str) -> str:
            estimate_text, _, *limits = format_estimate_with_limits(estimate, np.nan, lower, upper)
            if np.isnan(lower) and np.isnan(upper):
                return f"{estimate_text}, no interval"
            return f"{estimate_text}, {format_percent(self.level)} interval [{', '.join(limits)}] ({method})"

        text = _format_record(self.target, format_row, self.estimate, self.lower, self.upper, self.method)
        return "\n".join([text, *(f"Note: {escape_control_characters(note)}" for note in self.notes)])


@dataclass(frozen=True, repr=False)
class HypothesisTest:
    """A test of the null hypothesis that a target equals `value`.

    Attributes
    ----------
    target : str
        The label of the target.
    value : float
        The value of the target under the null hypothesis.
    statistic, pvalue : float or ndarray
        The test statistic and its p-value; with groups, arrays in the order of `fit.groups`.
    method : str or ndarray
        The method that gave the p-value.
    alternative : {"two-sided", "less", "greater"}
        The alternative hypothesis.

    Examples
    --------
    >>> import wilks
    >>> wilks.fit([2, 4, 3, 7], "poisson").test("rate", 2, method="wald")
    rate = 2 against rate != 2: statistic 2.000, p-value 0.04550 (wald)
    """

    target: str
    value: float
    statistic: Numeric
    pvalue: Numeric
    method: Any
    alternative: str

    def __repr__(self) -> str:
        def format_row(statistic: float, pvalue: float, method: str) -> str:
            if np.isnan(pvalue):
                return "no test"
            return f"statistic {format_number(statistic)}, p-value {format_pvalue(pvalue)} ({method})"

        value, symbol = format_exact(self.value), _ALTERNATIVE_SYMBOLS[self.alternative]
        hypotheses = f"{self.target} = {value} against {self.target} {symbol} {value}"
        return _format_record(hypotheses, format_row, self.statistic, self.pvalue, self.method)


def _format_record(heading: str, format_row: Callable[..., str], *fields: Any) -> str:
    """Format scalar `fields` on the line of `heading`, or arrays on one indexed line per element."""
    columns = np.broadcast_arrays(*fields)
    heading, count = escape_control_characters(heading), columns[0].size

    def format_element(index: int) -> str:
        return format_row(*(column.flat[index] for column in columns))

    if columns[0].ndim == 0:
        return f"{heading}: {format_element(0)}"
    is_abridged = count > 4 * _EDGE_ROW_COUNT
    indices = [*range(_EDGE_ROW_COUNT), *range(count - _EDGE_ROW_COUNT, count)] if is_abridged else range(count)
    lines = [f"  [{index}] {format_element(index)}" for index in indices]
    if is_abridged:
        lines.insert(_EDGE_ROW_COUNT, "  ...")
    return "\n".join([f"{heading}:", *lines])
