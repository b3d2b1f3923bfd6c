"""Express a target as a monotone function of the parameter of a pivot that its family declares."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from wilks.families.pivots import LINEAR_COMBINATION, STANDARDIZED, ConditionalPivot, Pivot, PivotContext
from wilks.families.ranges import POSITIVE, UNIT
from wilks.models.parametrization import Parametrization, format_row_parameter
from wilks.numerics.arrays import Array, Numeric
from wilks.numerics.roots import find_threshold
from wilks.numerics.special import expit
from wilks.symbolic.calculus import differentiate, replace_subexpression, substitute_symbols
from wilks.symbolic.emit import evaluate_expression
from wilks.symbolic.graph import Expr, Number, make_symbol, traverse_graph

_PIVOT_PARAMETER = make_symbol("@pivot")
_MONOTONICITY_GRID = np.linspace(-30, 30, 481)
"""On a log, logit or asinh scale: dense near the estimate, and extending beyond any confidence limit."""
_MONOTONICITY_TOLERANCE = 1e-12
"""A relative change below this between grid points is rounding error."""


@dataclass(frozen=True)
class PivotMapping:
    """A pivot, and the monotone `transform` from its parameter to the target."""

    pivot: Pivot
    transform: Expr
    is_increasing: bool

    def evaluate_target(self, pivot_parameter: Numeric) -> Numeric:
        """Return the target's value at `pivot_parameter`."""
        if self.transform is _PIVOT_PARAMETER:
            return pivot_parameter
        return evaluate_expression(self.transform, {_PIVOT_PARAMETER.name: pivot_parameter})

    def invert_target(self, value: Numeric, group_count: int) -> tuple[Numeric, Numeric]:
        """Return the least pivot parameter at which the target has reached `value`, and the greatest not past it.

        They differ for a step function, such as a discrete quantile.
        """
        if self.transform is _PIVOT_PARAMETER:
            return value, value
        # The target may be undefined far from the median, which then tells on which side the solution lies.
        values, medians = (
            np.broadcast_to(array, group_count) for array in (value, self.pivot.compute_limit(0.5, True))
        )

        def is_past(parameter: Array, indices: Array) -> Array:
            is_strict, groups = np.divmod(indices, group_count)
            residual = (self.evaluate_target(parameter) - values[groups]) * (1 if self.is_increasing else -1)
            has_passed = np.where(is_strict, residual > 0, residual >= 0)
            return np.where(np.isnan(residual), ~(parameter < medians[groups]), has_passed)

        lower, upper = self.pivot.bounds
        reached, passed = find_threshold(is_past, np.full((2, group_count), float(lower)), upper)
        return reached, np.nextafter(passed, -np.inf)


def find_pivot_mapping(
    parametrization: Parametrization,
    expr: Expr,
    fixed_parameters: Mapping[str, float],
    build_context: Callable[[], PivotContext],
) -> PivotMapping | None:
    """Return the mapping for the target `expr`, or None. `build_context` is called only if there is a candidate."""
    for key, arguments, transform in _list_pivot_candidates(parametrization, expr, tuple(fixed_parameters.items())):
        pivot = parametrization.family.shortcuts.pivots[key](build_context(), *arguments)
        if pivot is not None and (direction := _compute_monotonicity_sign(pivot, transform)):
            return PivotMapping(pivot, transform, direction > 0)
    return None


@lru_cache(maxsize=512)
def _list_pivot_candidates(
    parametrization: Parametrization, expr: Expr, fixed_parameters: tuple[tuple[str, float], ...]
) -> list[tuple[str, tuple[float, ...], Expr]]:
    """Return the key, arguments and transform of each declared pivot that `expr` is a function of."""
    family, fixed_names = parametrization.family, dict(fixed_parameters)
    pivots = {
        key
        for key, builder in family.shortcuts.pivots.items()
        if not isinstance(builder, ConditionalPivot) or builder.fixed_parameter in fixed_names
    }
    # A vector family declares its pivots by the reported names.
    if not family.is_vector:
        public = {} if family is parametrization.public_family else parametrization.public_family.from_base
        expr = substitute_symbols(
            expr, {**public, **{format_row_parameter(name): make_symbol(name) for name in family.ranges}}
        )
        expr = substitute_symbols(expr, dict(fixed_parameters))
    if len(expr.free_names) == 1:
        return [
            (name, (), substitute_symbols(expr, {name: _PIVOT_PARAMETER})) for name in expr.free_names if name in pivots
        ]
    if LINEAR_COMBINATION not in pivots or expr.free_names != family.ranges.keys():
        return []
    return [
        candidate
        for candidate in _iterate_joint_candidates(expr, *family.ranges)
        if candidate[0] in pivots and candidate[2].free_names == _PIVOT_PARAMETER.free_names
    ]


def _iterate_joint_candidates(expr: Expr, first: str, second: str) -> Iterator[tuple[str, tuple[float, ...], Expr]]:
    """Yield a candidate for each subexpression that is linear in both parameters, or is a standardized value."""
    for node in traverse_graph(expr):
        if len(node.free_names) < 2:
            continue
        if coefficients := extract_linear_coefficients(node, (first, second)):
            a, b, constant = coefficients
            sign = 1 if b > 0 else -1
            yield (
                LINEAR_COMBINATION,
                (sign * a, sign * b),
                replace_subexpression(expr, node, sign * _PIVOT_PARAMETER + constant),
            )
        elif coefficients := extract_linear_coefficients(node * make_symbol(second), (first,)):
            a, constant = coefficients
            yield STANDARDIZED, (-constant / a,), replace_subexpression(expr, node, -a * _PIVOT_PARAMETER)


def extract_linear_coefficients(expr: Expr, names: Collection[str]) -> tuple[float, ...] | None:
    """Return the coefficient of each of `names` and then the constant, or None unless `expr` is affine in them."""
    if not expr.free_names or not expr.free_names <= set(names):
        return None
    coefficients = [*(differentiate(expr, name) for name in names), substitute_symbols(expr, dict.fromkeys(names, 0.0))]
    numbers = tuple(coefficient.value for coefficient in coefficients if isinstance(coefficient, Number))
    if len(numbers) < len(coefficients):
        return None
    # A step function also has a constant derivative, so verify by rebuilding the expression.
    rebuilt = sum((number * make_symbol(name) for number, name in zip(numbers, names, strict=False)), coefficients[-1])
    return numbers if rebuilt is expr else None


def _compute_monotonicity_sign(pivot: Pivot, transform: Expr) -> int:
    """Return 1 if `transform` is increasing on the grid, -1 if it is decreasing, and otherwise 0."""
    if transform is _PIVOT_PARAMETER:
        return 1
    if pivot.bounds == UNIT:
        grid = expit(_MONOTONICITY_GRID)
    else:
        low, high = (np.ravel(pivot.compute_limit(0.2, upper)) for upper in (False, True))
        if not len(usable := np.flatnonzero(np.isfinite(low + high) & (high > low))):
            return 0
        low, high = low[usable[0]], high[usable[0]]
        on_real_line = (low + high + (high - low) * np.sinh(_MONOTONICITY_GRID)) / 2
        grid = high * np.exp(_MONOTONICITY_GRID) if pivot.bounds == POSITIVE else on_real_line
    values = evaluate_expression(transform, {_PIVOT_PARAMETER.name: grid})
    values = values[~np.isnan(values)]
    changes, tolerance = np.diff(values), _MONOTONICITY_TOLERANCE * np.minimum(abs(values[1:]), abs(values[:-1]))
    return int((changes > tolerance).any()) - int((changes < -tolerance).any())
