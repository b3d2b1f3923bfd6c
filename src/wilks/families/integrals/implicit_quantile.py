"""The quantile of a continuous variable whose two tails have closed forms: a root, with implicit derivatives."""

from __future__ import annotations

from typing import Any

import numpy as np

from wilks.families.density import LEVEL
from wilks.numerics.arrays import Array
from wilks.numerics.roots import find_root
from wilks.symbolic.calculus import differentiate, substitute_symbols
from wilks.symbolic.emit import compile_expressions
from wilks.symbolic.functions import exp, log, sinh
from wilks.symbolic.graph import Expr, Function, Operand, make_symbol

_MAX_LOG_QUANTILE = 700.0
"""Beyond this the quantile or its reciprocal overflows."""
_MAX_LOG_ODDS = 1e10
"""Beyond this the slope is lost to cancellation, so the root finder bisects."""
_LOG_ODDS_TOLERANCE = 1e-12
"""Above the rounding error of the tails, and negligible as a relative error in either."""


def build_implicit_quantile(log_density: Expr, log_cdf: Expr, log_survival: Expr, *, is_positive: bool = True) -> Expr:
    """Return the quantile at `LEVEL`, given three expressions in x and the parameters."""
    function = _LogQuantile(log_density, log_cdf, log_survival, is_positive)
    return function.transform(function(make_symbol(LEVEL), *map(make_symbol, function.names[1:])))


class _LogQuantile(Function):
    """The log x at which the log-odds of the distribution function equal those of the level; arsinh x if x is real."""

    def __init__(self, log_density: Expr, log_cdf: Expr, log_survival: Expr, is_positive: bool) -> None:
        self.transform, x = exp if is_positive else sinh, make_symbol("x")
        self.log_odds = log_cdf - log_survival
        self.log_jacobian = log_density + (log(x) if is_positive else log(1 + x**2) / 2)
        self.slope = exp(self.log_jacobian - log_cdf - log_survival)
        self.names = ("x", *sorted(self.slope.free_names - {"x"}))
        self.name, self.arity = f"log_quantile_{self.log_odds.sort_key}", len(self.names)

    def compute_value(self, *values: Any) -> Any:
        arrays = np.broadcast_arrays(*values)
        levels, *parameters = np.array(arrays, dtype=float).reshape(len(values), -1)
        kernel = compile_expressions((self.log_odds, self.slope), self.names)
        required = np.log(levels) - np.log1p(-levels)

        def compute_residual(log_x: Array, indices: Array) -> tuple[Array, Array]:
            # The inverse hyperbolic sine keeps Newton's steps long where a tail falls exponentially.
            log_odds, slope = kernel([self.transform.compute_value(log_x), *(row[indices] for row in parameters)])
            residual, slope = log_odds - required[indices], np.where(np.abs(log_odds) < _MAX_LOG_ODDS, slope, np.nan)
            return np.arcsinh(residual), slope / np.hypot(1, residual)

        start, bound = np.zeros(len(levels)), _MAX_LOG_QUANTILE
        roots = find_root(compute_residual, -np.inf, np.inf, start, residual_tolerance=_LOG_ODDS_TOLERANCE)
        roots = np.where(np.isinf(required), required, np.where(np.abs(roots) > bound, roots * np.inf, roots))
        return roots.reshape(arrays[0].shape)[()]

    def build_partial(self, index: int, *arguments: Expr) -> Operand:
        level, *parameters = arguments
        bindings = dict(zip(self.names, (self.transform(self(*arguments)), *parameters), strict=True))
        reciprocal_density = substitute_symbols(exp(-self.log_jacobian), bindings)
        if index == 0:
            return reciprocal_density
        derivative = substitute_symbols(differentiate(self.log_odds, self.names[index]), bindings)
        return -level * (1 - level) * derivative * reciprocal_density
