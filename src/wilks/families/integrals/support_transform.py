"""A change of variable from the real line to a family's support, under which its density is integrated."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from wilks.errors import DataError
from wilks.families.density import Density, contains_infinity
from wilks.families.kinks import find_branch_conditions
from wilks.numerics.arrays import Array, Numeric, lazy_property
from wilks.symbolic.calculus import differentiate, substitute_symbols
from wilks.symbolic.emit import ExpressionProgram
from wilks.symbolic.functions import exp, expit, less, log, where
from wilks.symbolic.graph import ZERO, Expr, make_number, make_symbol

ABSCISSA, CENTER = "@abscissa", "@center"
"""The symbols for the integration variable, and for its value at the mode."""

_LINEAR_SEARCH_GRID = 10.0 ** np.arange(-24, 25, 3)
_DISCRETE_SEARCH_GRID = 10.0 ** np.arange(13)
_LOG_SEARCH_GRID = np.array([1.0, 3, 8, 20, 60, 200])
_REFINEMENT_GRID = np.linspace(0, 1, 9)
_MAX_REFINEMENTS = 60
"""Each refinement divides the bracket by 4, so this spans the linear search grid's range of scales."""
_MIN_RELATIVE_SPAN, _JUMP_RELATIVE_WIDTH = 1e-14, 1e-11
"""The bracket of a mode is not refined below the first, and ends below the second only at a discontinuity."""
_MIN_MAGNITUDE = 1e-20
"""Stands for the magnitude of a mode at 0, so that a relative width is defined there."""
_CUTOFF_WIDTHS, _CUTOFF_PROBE_FACTORS = 1e9, 1e4 ** np.arange(5)
"""A sum stops this many widths from its mode if the mass appears to increase at these multiples of that distance."""


class SupportTransform:
    """x as an increasing function of the abscissa: the identity, or an exponential or logistic curve.

    An endpoint that depends on a parameter stays at an infinite abscissa, so derivatives pass under the integral.
    For a discrete family the abscissa is x.
    """

    def __init__(self, family: Density, support: tuple[Expr, Expr] | None = None) -> None:
        self.is_discrete, self.names, self.ranges = family.discrete, family.argument_names, [*family.ranges.values()]
        period = make_number(-math.pi), make_number(math.pi)
        self.support = lower, upper = support or (period if family.is_circular else family.support)
        self.has_conditional_endpoint = support is None and family.has_conditional_endpoint
        has_lower, has_upper = (not (self.is_discrete or contains_infinity(endpoint)) for endpoint in self.support)
        self.is_nonlinear = has_lower or has_upper
        abscissa, x = make_symbol(ABSCISSA), make_symbol("x")
        self.x: Expr = abscissa
        self.abscissa: Expr = x
        log_jacobian: Expr = ZERO
        if has_lower and has_upper:
            self.x, self.abscissa = lower + (upper - lower) * expit(abscissa), log(x - lower) - log(upper - x)
            log_jacobian = log(upper - lower) + log(expit(abscissa)) + log(expit(-abscissa))
        elif has_lower:
            self.x, self.abscissa, log_jacobian = lower + exp(abscissa), log(x - lower), abscissa
        elif has_upper:
            self.x, self.abscissa, log_jacobian = upper - exp(-abscissa), -log(upper - x), -abscissa
        self.log_density = self.transform_expression(family.log_density) + log_jacobian
        """The log-density of the abscissa."""
        has_kink = any(c.free_names > {ABSCISSA} for c in find_branch_conditions(self.log_density))
        self.is_smooth = self.is_discrete or not (self.has_conditional_endpoint or has_kink)
        """Whether derivatives of every order pass under the integral."""
        if self.is_discrete or self.has_conditional_endpoint:
            is_outside = less(self.x, lower) * (not has_lower) + less(upper, self.x) * (not has_upper)
            self.log_density = where(is_outside, -math.inf, self.log_density)
        self.integrand_orders: dict[Expr, int] = {}
        """The order of derivative that each tail integrand serves. Those of one order are evaluated together."""

    @lazy_property
    def log_density_derivative(self) -> Expr:
        return differentiate(self.log_density, ABSCISSA)

    def transform_expression(self, expr: Expr) -> Expr:
        """Return `expr` with x written in terms of the abscissa."""
        return substitute_symbols(expr, {"x": self.x})

    def evaluate_expression(self, expr: Expr, abscissas: Array, values: Array, center: Numeric = 0.0) -> Array:
        """Evaluate `expr` at `abscissas`, for `values` in the order of `names`."""
        return self.evaluate_expressions((expr,), abscissas, values, center)[0]

    def evaluate_expressions(
        self, exprs: tuple[Expr, ...], abscissas: Array, values: Array, center: Numeric = 0.0
    ) -> list[Array]:
        """Like `evaluate_expression`, with common subexpressions evaluated once."""
        results, shape = _compile_kernel(exprs, self.names)((abscissas, center), values), abscissas.shape
        return [result if np.shape(result) == shape else np.broadcast_to(result, shape) for result in results]

    def get_related_integrands(self, integrand: Expr) -> tuple[Expr, ...]:
        """Return `integrand` and the others that the same derivatives of a tail probability need."""
        orders = self.integrand_orders.copy()
        return tuple(expr for expr, order in orders.items() if order == orders.get(integrand)) or (integrand,)

    def compute_log_density(self, abscissas: Array, values: Array) -> Array:
        """Return the log-density of `abscissas`, or -inf where it overflows."""
        log_density = self.evaluate_expression(self.log_density, abscissas, values)
        return np.where(log_density < np.inf, log_density, -np.inf)

    def compute_endpoints(self, values: Array) -> Array:
        """Return (2, problems): the interval (lower, upper] of abscissas that has all the mass."""
        if not self.is_discrete:
            return np.array([[-np.inf], [np.inf]]) + np.zeros(values.shape[1])
        lower, upper = (self.evaluate_expression(endpoint, values[0], values) for endpoint in self.support)
        return np.array([np.ceil(lower) - 1, np.floor(upper)])

    def compute_summation_cutoff(self, values: Array, center: Array, width: Array) -> Array:
        """Return where each sum must stop: in a heavy tail, differences of lgamma become rounding noise."""
        if not self.is_discrete:
            return np.full(len(center), np.inf)
        abscissas = np.rint(np.abs(center) + _CUTOFF_WIDTHS * width)[:, None] * _CUTOFF_PROBE_FACTORS
        log_mass = self.compute_log_density(abscissas, values[..., None]) + np.log(abscissas)
        return np.where((log_mass[:, 1:] > log_mass[:, :-1]).any(1), abscissas[:, 0], np.inf)

    def compute_mode_candidates(self, values: Array) -> Array:
        """Return (problems, candidates): the parameter values as abscissas, where narrow modes usually are."""
        candidates = values.T
        if self.is_nonlinear:
            inverse = substitute_symbols(self.abscissa, {"x": make_symbol(ABSCISSA)})
            candidates = np.hstack([candidates, self.evaluate_expression(inverse, candidates, values[..., None])])
        return np.where(np.isfinite(candidates), np.rint(candidates) if self.is_discrete else candidates, 0.0)

    def find_mode(self, values: Array) -> tuple[Array, Array]:
        """Return the abscissa of the highest density in each problem, and the approximate width of that mode."""
        linear_grid = _DISCRETE_SEARCH_GRID if self.is_discrete else _LINEAR_SEARCH_GRID
        scales = _LOG_SEARCH_GRID if self.is_nonlinear else linear_grid
        candidates, (lower, upper) = self.compute_mode_candidates(values), self.compute_endpoints(values)
        grid = np.hstack([candidates, np.tile([*-scales, 0.0, *scales], (len(candidates), 1))])
        grid = np.sort(np.clip(grid, lower[:, None] + 1, upper[:, None]))
        center, width, active = np.empty(len(grid)), np.empty(len(grid)), np.arange(len(grid))
        for _ in range(_MAX_REFINEMENTS):
            log_densities, rows = self.compute_log_density(grid, values[:, active, None]), np.arange(len(active))
            best = log_densities.argmax(1)
            center[active] = mode = grid[rows, best]
            left = np.maximum((grid < mode[:, None]).sum(1) - 1, 0)
            right = np.minimum((grid <= mode[:, None]).sum(1), grid.shape[1] - 1)
            start, span = grid[rows, left], grid[rows, right] - grid[rows, left]
            drop = log_densities[rows, best] - np.minimum(log_densities[rows, left], log_densities[rows, right])
            width[active] = np.maximum(span / np.sqrt(np.clip(8 * drop, 0.05, 4)), self.is_discrete)
            is_active = (drop > 0.5) & (span > np.maximum(2.0 * self.is_discrete, _MIN_RELATIVE_SPAN * np.abs(mode)))
            if not is_active.any():
                break
            grid = start[is_active, None] + span[is_active, None] * _REFINEMENT_GRID
            # The best abscissa so far replaces its nearest interior neighbor, so that the search retains it.
            nearest = np.clip(np.rint((mode - start) / span * 8)[is_active], 1, 7).astype(int)
            grid[np.arange(len(grid)), nearest] = mode[is_active]
            grid, active = np.rint(grid) if self.is_discrete else grid, active[is_active]
        if (
            not self.is_discrete
            and (is_jump := width < _JUMP_RELATIVE_WIDTH * np.maximum(abs(center), _MIN_MAGNITUDE)).any()
        ):
            width[is_jump] = self._compute_jump_width(values[:, is_jump], center[is_jump], width[is_jump])
        return center, width

    def _compute_jump_width(self, values: Array, center: Array, width: Array) -> Array:
        """Return the width of a mode at a discontinuity: that of the side on which the density decays more slowly."""
        distances = width[:, None] * 4.0 ** np.arange(64)
        below, at, above = (
            self.compute_log_density(center[:, None] + k * distances, values[..., None]) for k in (-1, 0, 1)
        )
        is_near = np.logical_and.accumulate(np.maximum(below, above) > at - 1, axis=1)
        return width * 4.0 ** np.maximum(is_near.sum(1) - 1, 0)


@lru_cache(maxsize=512)
def _compile_kernel(exprs: tuple[Expr, ...], names: tuple[str, ...]) -> Callable[..., tuple[Any, ...]]:
    """Compile `exprs` so that factors without the abscissa are combined first, and temporaries are freed early."""
    program = ExpressionProgram(rows=(ABSCISSA,), steps=names)
    inputs = [[program.declare_input(name) for name in group] for group in ((ABSCISSA, CENTER), names)]
    return program.compile_function(inputs, [program.emit_expression(expr) for expr in exprs])


def get_support_transform(family: Density) -> SupportTransform:
    """Return the cached transform of `family`."""
    if "x" not in family.columns:
        raise DataError(f"The {family.name} family has no distribution function, quantiles or scalar mean.")
    return family.get_cached(SupportTransform, lambda: SupportTransform(family))
