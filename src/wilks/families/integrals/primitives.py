"""Expression primitives that integrate a density, for the formulas that a family has no shortcut for.

Each takes one argument of its own and then the family's arguments. Derivatives are taken under the integral.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from wilks.families.density import LEVEL, Density
from wilks.families.integrals.distribution_functions import (
    LOWER_TAIL,
    UPPER_TAIL,
    compute_quantile_abscissas,
    evaluate_in_batches,
    get_tail_integral,
    sum_short_tails,
)
from wilks.families.integrals.support_transform import ABSCISSA, CENTER, SupportTransform, get_support_transform
from wilks.families.integrals.table import QuadratureTable
from wilks.numerics.arrays import Array, Numeric
from wilks.numerics.roots import find_threshold, narrow_integer_brackets
from wilks.numerics.special import get_scipy_special
from wilks.symbolic.calculus import differentiate, substitute_symbols
from wilks.symbolic.emit import evaluate_expression
from wilks.symbolic.finite_differences import BlackBoxFunction
from wilks.symbolic.functions import absolute, exp, floor, less, log, softplus, where
from wilks.symbolic.graph import ONE, ZERO, Expr, Function, Operand, as_expr, make_symbol

_LEVEL_ROUNDING = 1e-12
"""The slack that keeps a level equal to a count's cumulative probability from being rounded past that count."""
_UPPER_TAIL_LEVEL = 0.999
"""Above this level the survival function has more digits than the distribution function."""
_MIN_LOOKUP_SIZE, _MAX_LOOKUP_LEVEL = 200, 1 - 1e-9
"""Tabulating a distribution function pays for more levels than the first, and is accurate below the second."""
_MAX_SIMULTANEOUS_SEARCHES = 8
"""For this few quantiles, dozens of trial counts each cost little more than one."""


def build_numerical_formula(family: Density, kind: str) -> Expr:
    """Return `log_cdf`, `log_survival`, `mean`, `sd` or a continuous `quantile` as an expression in integrals."""
    transform = get_support_transform(family)
    parameters, x = tuple(map(make_symbol, transform.names)), make_symbol("x")
    if kind == "quantile":
        abscissa = _Quantile(transform, LOWER_TAIL)(make_symbol(LEVEL), *parameters)
        return substitute_symbols(transform.x, {ABSCISSA: abscissa})
    if kind in ("mean", "sd"):
        # Moments about the mode do not cancel. The result is the same about any point, so the mode needs no derivative.
        center = _Mode(transform, None)(ZERO, *parameters)
        deviation = transform.x - substitute_symbols(transform.x, {ABSCISSA: make_symbol(CENTER)})
        tilt = log(absolute(deviation) + family.discrete)
        first, second = (_Expectation(transform, None, deviation**k, k * tilt)(center, *parameters) for k in (1, 2))
        if kind == "sd":
            return where(less(second, math.inf), second - first**2, second) ** 0.5
        return substitute_symbols(transform.x, {ABSCISSA: center}) + first
    (lower, upper), abscissa = family.support, floor(x) if family.discrete else transform.abscissa
    # Log-odds from both tails keep either probability accurate when it is small.
    below, above = (_LogMass(transform, side)(abscissa, *parameters) for side in (LOWER_TAIL, UPPER_TAIL))
    log_odds, is_below = below - above, less(x, lower) if family.discrete else 1 - less(lower, x)
    if kind == "log_cdf":
        return where(is_below, -math.inf, where(1 - less(x, upper), 0, -softplus(-log_odds)))
    return where(is_below, 0, where(1 - less(x, upper), -math.inf, -softplus(log_odds)))


def build_discrete_quantile(family: Density, formulas: Mapping[str, Expr]) -> Expr:
    """Return the quantile function from `formulas`: `log_cdf`, `log_survival`, and optionally `mean` and `sd`."""
    transform = get_support_transform(family)
    return _DiscreteQuantile(transform, formulas)(make_symbol(LEVEL), *map(make_symbol, transform.names))


@lru_cache(maxsize=1024)
def _differentiate_integrand(transform: SupportTransform, integrand: Expr, index: int) -> Expr:
    """Return the derivative of `integrand` times the density in argument `index`, divided by the density."""
    name = transform.names[index - 1]
    if integrand is ONE:
        return differentiate(transform.log_density, name)
    return differentiate(integrand, name) + integrand * _differentiate_integrand(transform, ONE, index)


class _Integral(Function):
    """An integral over one `side` of its first argument, or over the support. Equal integrals are one graph node."""

    def __init__(
        self, transform: SupportTransform, side: int | None, integrand: Expr = ZERO, tilt: Expr | None = None
    ) -> None:
        self.transform, self.side, self.integrand, self.tilt = transform, side, integrand, tilt
        self.name, self.arity = f"{type(self).__name__}_{side}_{integrand.sort_key}", 1 + len(transform.names)
        self._key = type(self), transform, side, integrand, tilt

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Integral) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def evaluate_on_table(self, table: QuadratureTable, problems: Array, at: Array) -> Array:
        raise NotImplementedError

    def compute_value(self, *values: Any) -> Any:
        return evaluate_in_batches(self.transform, self.evaluate_on_table, values[0], values[1:], self.tilt)

    def bind_arguments(self, expr: Expr, arguments: tuple[Expr, ...]) -> Expr:
        return substitute_symbols(expr, dict(zip((ABSCISSA, *self.transform.names), arguments, strict=True)))

    def build_score(self, index: int) -> Expr:
        return _differentiate_integrand(self.transform, ONE, index)

    def build_expectation(self, integrand: Expr, arguments: tuple[Expr, ...]) -> Expr:
        if ABSCISSA not in integrand.free_names and CENTER not in integrand.free_names:
            return self.bind_arguments(integrand, arguments)
        if self.side is not None:
            orders = self.transform.integrand_orders
            orders.setdefault(integrand, orders.get(self.integrand, 0) + 1)
        return _Expectation(self.transform, self.side, integrand, self.tilt)(*arguments)

    def build_hazard(self, arguments: tuple[Expr, ...]) -> Expr:
        """Return the derivative of this side's log-mass with respect to the limit of integration."""
        if self.side is None or self.transform.is_discrete:
            return ZERO
        log_mass = _LogMass(self.transform, self.side)(*arguments)
        return (1 - 2 * self.side) * exp(self.bind_arguments(self.transform.log_density, arguments) - log_mass)


class _LogMass(_Integral):
    """The log-probability of a tail."""

    def compute_value(self, *values: Any) -> Any:
        assert self.side is not None
        log_mass = sum_short_tails(self.transform, values[0], values[1:], self.side)
        return super().compute_value(*values) if log_mass is None else log_mass

    def evaluate_on_table(self, table: QuadratureTable, problems: Array, at: Array) -> Array:
        assert self.side is not None
        return get_tail_integral(table, problems, at).log_mass[self.side]

    def build_partial(self, index: int, *arguments: Expr) -> Operand:
        if index == 0:
            return self.build_hazard(arguments)
        if self.transform.is_smooth:
            return self.build_expectation(self.build_score(index), arguments)
        return _build_finite_difference_function(self).build_partial(index, *arguments)


class _Expectation(_Integral):
    """The expectation of `integrand` conditional on a tail; or over the support, where the argument is `CENTER`."""

    def evaluate_on_table(self, table: QuadratureTable, problems: Array, at: Array) -> Array:
        if self.side is not None:
            return get_tail_integral(table, problems, at).compute_expectation(self.integrand)[self.side]
        centers = table.center.copy()
        centers[problems] = at
        return table.compute_expectation(self.integrand, centers)[problems]

    def build_partial(self, index: int, *arguments: Expr) -> Operand:
        if index == 0 and self.side is None:
            return ZERO
        if index == 0:
            return self.build_hazard(arguments) * (self.bind_arguments(self.integrand, arguments) - self(*arguments))
        if not self.transform.is_smooth:
            return _build_finite_difference_function(self).build_partial(index, *arguments)
        derivative = self.build_expectation(_differentiate_integrand(self.transform, self.integrand, index), arguments)
        if self.side is None:
            return derivative
        return derivative - self(*arguments) * self.build_expectation(self.build_score(index), arguments)


class _Mode(_Integral):
    """The abscissa of the mode, treated as a constant."""

    def evaluate_on_table(self, table: QuadratureTable, problems: Array, at: Array) -> Array:
        return table.center[problems]

    def build_partial(self, index: int, *arguments: Expr) -> Operand:
        return ZERO


class _Quantile(_Integral):
    """The abscissa of a continuous quantile."""

    def evaluate_on_table(self, table: QuadratureTable, problems: Array, at: Array) -> Array:
        return compute_quantile_abscissas(table, problems, at)

    def build_partial(self, index: int, *arguments: Expr) -> Operand:
        level, at = arguments[0], (self(*arguments), *arguments[1:])
        density = exp(self.bind_arguments(self.transform.log_density, at))
        if index == 0:
            return 1 / density
        below, above = (_LogMass(self.transform, side).build_partial(index, *at) for side in (LOWER_TAIL, UPPER_TAIL))
        return level * (1 - level) * (as_expr(above) - below) / density


@lru_cache(maxsize=256)
def _build_finite_difference_function(integral: _Integral) -> BlackBoxFunction:
    """Differentiate numerically: at a kink, a second derivative under the integral would miss a point mass."""
    transform = integral.transform

    def compute_step_scale(index: int, *values: Numeric) -> Numeric:
        information = _Expectation(transform, None, integral.build_score(index) ** 2).compute_value(0.0, *values[1:])
        return np.fmin(information**-0.5, transform.ranges[index - 1].compute_boundary_distance(values[index])) / 2

    rules = {0: lambda *arguments: integral.build_partial(0, *arguments)}
    return BlackBoxFunction(integral.name, integral.arity, integral.compute_value, compute_step_scale, rules)


class _DiscreteQuantile(Function):
    """The least integer at which the distribution function reaches the level. Its derivatives are 0."""

    def __init__(self, transform: SupportTransform, formulas: Mapping[str, Expr]) -> None:
        self.transform, self.formulas = transform, formulas
        self.name, self.arity = "discrete_quantile", 1 + len(transform.names)

    def build_partial(self, index: int, *arguments: Expr) -> Operand:
        return ZERO

    def compute_value(self, *values: Any) -> Any:
        levels, parameters = np.asarray(values[0]), values[1:]
        if levels.size > _MIN_LOOKUP_SIZE and all(np.ptp(value) == 0 for value in parameters):
            scalars = {name: np.ravel(value)[0] for name, value in zip(self.transform.names, parameters, strict=True)}
            first, last = self._search_quantiles(np.array([levels.min(), levels.max()]), *scalars.values())
            if last - first < levels.size and levels.max() < _MAX_LOOKUP_LEVEL:
                cdf = np.exp(evaluate_expression(self.formulas["log_cdf"], {**scalars, "x": np.arange(first, last)}))
                return first + np.searchsorted(cdf, levels * (1 - _LEVEL_ROUNDING / 10)) + 0 * sum(parameters)
        return self._search_quantiles(*values)

    def _search_quantiles(self, *arguments: Numeric) -> Numeric:
        """Return the quantile for each set of broadcast arguments, by integer search from an approximation."""
        arrays = np.broadcast_arrays(*arguments)
        stacked = np.array(arrays, dtype=float).reshape(len(arguments), -1)
        levels, values = stacked[0], dict(zip(self.transform.names, stacked[1:], strict=True))
        lower, upper = self.transform.compute_endpoints(stacked[1:])

        def reaches_level(x: Array, indices: Array) -> Array:
            inputs, level = {"x": x, **{name: value[indices] for name, value in values.items()}}, levels[indices]
            margin = evaluate_expression(self.formulas["log_cdf"], inputs) - np.log(level) * (1 + _LEVEL_ROUNDING)
            if (is_upper := level > _UPPER_TAIL_LEVEL).any():
                inputs = {name: value[is_upper] for name, value in inputs.items()}
                log_survival = evaluate_expression(self.formulas["log_survival"], inputs)
                margin[is_upper] = np.log1p(-level[is_upper]) + _LEVEL_ROUNDING - log_survival
            return np.where(np.isnan(margin), np.nan, margin >= 0)

        start = np.where((levels > 0) & (levels < 1), self._approximate_quantiles(levels, values), np.nan)
        is_few = len(levels) <= _MAX_SIMULTANEOUS_SEARCHES
        below, above = narrow_integer_brackets(reaches_level, lower, upper, start) if is_few else (lower, upper)
        quantiles = find_threshold(reaches_level, below, above, start, is_integer=True)
        return np.select([levels == 0, levels == 1], [lower + 1, upper], quantiles).reshape(arrays[0].shape)[()]

    def _approximate_quantiles(self, levels: Array, values: dict[str, Array]) -> Array:
        """Return the Cornish-Fisher approximation with the Poisson's skewness, or else the mode."""
        if "mean" not in self.formulas:
            return _Mode(self.transform, None).compute_value(levels, *values.values())
        mean, sd = (evaluate_expression(self.formulas[kind], values) for kind in ("mean", "sd"))
        z = get_scipy_special().ndtri(levels)
        return np.nan_to_num(mean + sd * z + (z * z - 1) / 6 * (sd > 1), posinf=0, neginf=0)
