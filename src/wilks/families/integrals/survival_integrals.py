"""Integrals of a survival function, as expressions whose derivatives are taken under the integral.

Unlike an integral of the density, these hold for a distribution with mass at infinity.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from wilks.families.integrals.support_transform import ABSCISSA
from wilks.numerics.arrays import Array
from wilks.numerics.quadrature import AdaptiveQuadrature
from wilks.symbolic.calculus import differentiate, substitute_symbols
from wilks.symbolic.emit import compile_expressions
from wilks.symbolic.functions import exp, expit, floor, log
from wilks.symbolic.graph import ONE, ZERO, Expr, Function, Operand, as_expr, make_symbol

_MODE_SEARCH_GRID = np.arange(-72.0, 73.0, 3.0)
"""Logarithms of distances, which cover units of measurement from 1e-31 to 1e31."""
_PROBLEM_BATCH_SIZE = 256
"""Integrals in one quadrature, which bounds the memory in use."""
_CACHED_RULE_COUNT = 16
"""Batches whose quadrature rules are kept, at a few megabytes each."""
_CACHED_RESULT_COUNT = 8
"""Sets of arguments whose integrals are kept. Each derivative of a mean over random effects repeats several."""
_NEGLIGIBLE_WEIGHT = 1e-12
"""A non-finite term at a node with less weight than this is at an endpoint or has overflowed, and is dropped."""


def build_survival_integral(
    log_survival: Expr, lower: Operand, upper: Operand | None = None, is_discrete: bool = False
) -> Expr:
    """Return the integral of exp(`log_survival`), an expression in x, from `lower` to `upper` or to infinity.

    If `is_discrete`, the integrand is constant between integers, and `lower` must be an integer.
    """
    abscissa, start, length = make_symbol(ABSCISSA), make_symbol("@start"), make_symbol("@length")
    distance: Expr
    if is_discrete:
        distance, log_jacobian = abscissa, as_expr(0)
    elif upper is None:
        distance, log_jacobian = exp(abscissa), abscissa
    else:
        distance, log_jacobian = length * expit(abscissa), log(expit(abscissa)) + log(expit(-abscissa))
    log_integrand = substitute_symbols(log_survival, {"x": start + distance}) + log_jacobian
    names = tuple(sorted(log_integrand.free_names - {ABSCISSA}))
    last_abscissa = floor(length) - 1 if is_discrete and upper is not None else math.inf
    integral = _Integral(log_integrand, names, is_discrete)(last_abscissa, *map(make_symbol, names))
    if upper is None:
        return substitute_symbols(integral, {"@start": lower})
    if is_discrete:
        integral += (length - floor(length)) * exp(substitute_symbols(log_survival, {"x": start + floor(length)}))
    integral = integral if is_discrete else length * integral
    return substitute_symbols(integral, {"@start": lower, "@length": as_expr(upper) - lower})


@dataclass(frozen=True)
class _Integral(Function):
    """The integral of `factor` * exp(`log_integrand`) over the real abscissa, or its sum from an abscissa of 0.

    The arguments are the last abscissa, and then the values of `names`.
    """

    log_integrand: Expr
    names: tuple[str, ...]
    is_discrete: bool
    factor: Expr = ONE
    order: int = field(default=0, compare=False)
    """The number of derivatives that gave `factor`."""

    def __post_init__(self) -> None:
        name = f"integral_{self.log_integrand.sort_key}_{self.factor.sort_key}"
        vars(self).update(name=name, arity=1 + len(self.names))

    def build_partial(self, index: int, *arguments: Expr) -> Operand:
        if index == 0:
            return ZERO
        name = self.names[index - 1]
        factor = differentiate(self.factor, name) + self.factor * differentiate(self.log_integrand, name)
        return _Integral(self.log_integrand, self.names, self.is_discrete, factor, self.order + 1)(*arguments)

    def compute_value(self, *values: Any) -> Any:
        arrays = np.broadcast_arrays(*values)
        stacked = np.array(arrays, dtype=float).reshape(len(values), -1)
        results = _get_result_cache(self.log_integrand, stacked.tobytes())
        if self not in results:
            # The derivatives of one order share most operations, and past the rule cache each would rebuild every rule.
            # So those that were used before are computed now.
            related = _get_related_integrals(self.log_integrand)
            related[self] = None
            exceeds_cache = stacked.shape[1] > _CACHED_RULE_COUNT * _PROBLEM_BATCH_SIZE
            missing = [each for each in list(related) if each not in results]
            selected = [each for each in missing if exceeds_cache or each.order == self.order or each == self]
            factors, totals = tuple(each.factor for each in selected), np.empty((len(selected), stacked.shape[1]))
            for start in range(0, stacked.shape[1], _PROBLEM_BATCH_SIZE):
                batch = slice(start, start + _PROBLEM_BATCH_SIZE)
                totals[:, batch] = self._integrate_batch(factors, stacked[:, batch])
            results |= zip(selected, totals, strict=True)
        return results[self].reshape(arrays[0].shape).copy()[()]

    def _integrate_batch(self, factors: tuple[Expr, ...], arguments: Array) -> Array:
        """Return the integral with each of `factors`, for each column of `arguments`."""
        rule = _build_quadrature(self.log_integrand, self.names, self.is_discrete, arguments.tobytes())
        totals, is_significant = np.empty((len(factors), rule.problem_count)), rule.weights > _NEGLIGIBLE_WEIGHT
        for row, values in enumerate(
            _evaluate_at_nodes(factors, self.names, arguments, rule.problem_indices, rule.abscissas)
        ):
            terms = rule.weights * values
            terms = np.where(np.isfinite(terms) | is_significant, terms, 0.0)
            totals[row] = np.bincount(rule.problem_indices, terms.sum(1), rule.problem_count)
        is_empty = (rule.right[:, 0] == np.inf) & ~rule.has_failed & ~np.isnan(arguments).any(0)
        return np.where(is_empty, 0.0, totals * np.exp(rule.log_scale))


@lru_cache(maxsize=_CACHED_RULE_COUNT)
def _get_related_integrals(log_integrand: Expr) -> dict[_Integral, None]:
    """Return the mutable set of the integrals with this integrand that have been evaluated."""
    return {}


@lru_cache(maxsize=_CACHED_RESULT_COUNT)
def _get_result_cache(log_integrand: Expr, key: bytes) -> dict[_Integral, Array]:
    """Return the mutable results of the integrals with this integrand, at the arguments in `key`."""
    return {}


def _evaluate_at_nodes(
    exprs: tuple[Expr, ...], names: tuple[str, ...], arguments: Array, problems: Array, abscissas: Array
) -> tuple[Array, ...]:
    """Evaluate `exprs` at `abscissas`, which have a row for each of `problems`."""
    values = arguments[1:, 0] if arguments.shape[1] == 1 else arguments[1:, problems, None]
    return compile_expressions(exprs, (ABSCISSA,), names)((abscissas,), values)


@lru_cache(maxsize=_CACHED_RULE_COUNT)
def _build_quadrature(log_integrand: Expr, names: tuple[str, ...], is_discrete: bool, key: bytes) -> AdaptiveQuadrature:
    """Return the rule that an integral and all its derivatives share. `key` holds the arguments."""
    arguments = np.frombuffer(key).reshape(1 + len(names), -1)
    count = arguments.shape[1]

    def compute_log_integrand(problems: Array, abscissas: Array) -> Array:
        (log_values,) = _evaluate_at_nodes((log_integrand,), names, arguments, problems, abscissas)
        return np.where(log_values < np.inf, log_values, -np.inf)

    center = np.zeros(count)
    if not is_discrete:
        log_values = compute_log_integrand(np.arange(count), center[:, None] + _MODE_SEARCH_GRID)
        center = _MODE_SEARCH_GRID[log_values.argmax(1)]
    endpoints = np.array([np.full(count, -1.0 if is_discrete else -np.inf), arguments[0]])
    mode = center, np.ones(count)
    return AdaptiveQuadrature(compute_log_integrand, mode, endpoints, np.empty((count, 0)), is_discrete=is_discrete)
