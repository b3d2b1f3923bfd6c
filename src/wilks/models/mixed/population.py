"""Targets of the population: means, probabilities and quantiles that are integrated over the effects.

The effects of a row add up to one normal shift of the modeled parameter's step, so each integral has one dimension.
If several predictors have effects, it has one dimension for each of them.
A target is parsed with placeholders, which `integrate_placeholders` replaces once the rows' steps are substituted.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from wilks.errors import DataError
from wilks.models.population_placeholders import (
    QUANTILE,
    bind_quantile,
    population_mean,
    population_quantile,
    population_variance,
)
from wilks.numerics.arrays import Array, any_true
from wilks.numerics.quadrature import get_gauss_hermite_rule, get_normal_midpoint_rule
from wilks.numerics.roots import find_root
from wilks.symbolic.calculus import differentiate, substitute_symbols, transform_graph
from wilks.symbolic.emit import compile_expressions
from wilks.symbolic.graph import ZERO, Call, Expr, Function, Operand, make_symbol, sum_expressions
from wilks.symbolic.kernels import Names

EFFECT_VARIANCE = "@effect variance"
"""The symbol for the variance of the shift."""
_DEVIATE = "@effect deviate"
_DEVIATE_LIMIT = 14.0
"""A mean under the log link has its mass at a deviate equal to the shift's sd, which may be several units."""
_NODE_COUNTS = (128, 512, 2560, 20480)
"""Tried until a rule agrees with half of its nodes. A step function, as for a tiny sigma, needs the last."""
_PRODUCT_NODE_COUNTS, _MAX_PRODUCT_NODES = (7, 11, 20, 32, 56, 100, 200), 200_000
"""Gauss-Hermite nodes per dimension for several deviates, and the most in all, which allows five deviates."""
_MAX_PRODUCT_RADIUS = 10.0
"""Farther nodes have weights below 1e-21, and are most of a fine rule."""
_RELATIVE_TOLERANCE = 1e-5
"""Between two rules. The error of the finer one is about the square of this for a smooth integrand."""
_PRODUCT_TOLERANCES = (1e-4, 1e-3, 2e-2)
"""The same for several deviates, by the order of the derivative. The finer rule's error is about a thirtieth."""
_MAX_BLOCK_ELEMENTS = 2**17
_PLOT_NODE_COUNT, _PLOT_DEVIATE_LIMIT, _MAX_PLOT_NODES = 201, 5.0, 1000
"""A plotted curve is smooth while the effects' sd is under 20 times that within a level."""
_MIN_VARIANCE = 1e-100
"""Keeps the derivatives of an sd finite in a row whose covariates give it no effect."""
MIN_VALID_DEVIATE = 2.576
"""Up to this deviate, effects must keep a parameter in its range. Beyond it, values that do not are omitted."""
_BRACKET_DEVIATES = (8.0, 6.0, 4.5, 3.5, MIN_VALID_DEVIATE)
"""A population quantile lies between the quantiles of the farthest levels, of these, whose parameters are in range."""


def _format_loading(predictor: int, deviate: int) -> str:
    """Return the symbol for the derivative of one of several predictors in a standard normal deviate."""
    return f"@effect loading {predictor} {deviate}"


def orthogonalize_loadings(loadings: Sequence[Sequence[Any]]) -> list[list[Any]]:
    """Return the rows of the triangular root of the predictors' covariance, by Gram-Schmidt orthogonalization.

    `loadings` are each predictor's derivatives in the standardized effects: all expressions, or all arrays.
    """
    basis: list[list[Any]] = []
    root: list[list[Any]] = []
    for vector in loadings:
        root.append([])
        for axis in basis:
            root[-1].append(projection := sum(a * b for a, b in zip(vector, axis, strict=True)))
            vector = [a - projection * b for a, b in zip(vector, axis, strict=True)]
        root[-1].append(norm := (sum(a**2 for a in vector) + _MIN_VARIANCE) ** 0.5)
        basis.append([a / norm for a in vector])
    return root


def bind_effect_symbols(loadings: Sequence[Sequence[Any]]) -> dict[str, Any]:
    """Return the values of the symbols that `integrate_placeholders` adds, for the predictors' `loadings`."""
    root = orthogonalize_loadings(loadings) if len(loadings) > 1 else []
    values = {_format_loading(row, column): entry for row, each in enumerate(root) for column, entry in enumerate(each)}
    return values | {EFFECT_VARIANCE: sum(a**2 for vector in loadings for a in vector) + _MIN_VARIANCE}


def build_deviate_rule(dimension: int) -> tuple[Array, Array]:
    """Return the nodes, (dimension, nodes), and weights of a rule that is accurate enough for a plot."""
    if dimension == 1:
        return _get_midpoint_rule(_PLOT_NODE_COUNT, _PLOT_DEVIATE_LIMIT)
    return get_product_rule(max(2, int(_MAX_PLOT_NODES ** (1 / dimension))), dimension)


@lru_cache(maxsize=64)
def get_product_rule(node_count: int, dimension: int) -> tuple[Array, Array]:
    """Return the Gauss-Hermite nodes, (dimension, nodes), and weights for standard normal deviates."""
    nodes, weights = get_gauss_hermite_rule(node_count)
    indices = np.indices([node_count] * dimension).reshape(dimension, -1)
    indices = indices[:, (nodes[indices] ** 2).sum(0) < _MAX_PRODUCT_RADIUS**2]
    return nodes[indices], (weights / weights.sum())[indices].prod(0)


@cache
def _get_midpoint_rule(node_count: int, limit: float = _DEVIATE_LIMIT) -> tuple[Array, Array]:
    nodes, weights = get_normal_midpoint_rule(node_count, limit)
    return nodes[None], weights


def _list_deviates(expr: Expr) -> Names:
    return tuple(sorted(name for name in expr.free_names if name.startswith(_DEVIATE)))


def _iterate_rules(deviates: Names) -> Iterator[tuple[Array, Array]]:
    """Yield the nodes, (deviates, nodes), and the weights of successively finer rules for standard normal deviates."""
    if deviates == (_DEVIATE,):
        yield from map(_get_midpoint_rule, _NODE_COUNTS)
        return
    if _PRODUCT_NODE_COUNTS[1] ** len(deviates) > _MAX_PRODUCT_NODES:
        raise DataError(f"A target cannot be integrated over {len(deviates)} predictors. Name a fitted level in at=.")
    for node_count in (count for count in _PRODUCT_NODE_COUNTS if count ** len(deviates) <= _MAX_PRODUCT_NODES):
        yield get_product_rule(node_count, len(deviates))


class _Expectation(Function):
    """The mean of `integrand` over its standard normal deviates, as a function of its other symbols.

    It is a derivative of this `order` of another mean.
    """

    def __init__(self, integrand: Expr, order: int) -> None:
        self.integrand, self.order, self.deviates = integrand, order, _list_deviates(integrand)
        self.tolerance = _RELATIVE_TOLERANCE if self.deviates == (_DEVIATE,) else _PRODUCT_TOLERANCES[min(order, 2)]
        self.symbols = tuple(sorted(integrand.free_names - {*self.deviates} | {EFFECT_VARIANCE}))
        self.name, self.arity = f"_expectation_{abs(integrand.sort_key)}_{order}", len(self.symbols)
        self.kernel = compile_expressions((integrand,), self.symbols, self.deviates)

    def compute_value(self, *values: Any) -> Any:
        arguments = np.array(np.broadcast_arrays(*values), dtype=float)
        result, flat = np.full(arguments[0].size, np.nan), arguments.reshape(self.arity, -1)
        active = np.arange(len(result))
        for nodes, weights in _iterate_rules(self.deviates):
            node_count = len(weights)
            size, is_accurate = max(1, _MAX_BLOCK_ELEMENTS // node_count), np.zeros(len(result), dtype=bool)
            for start in range(0, len(active), size):
                indices = active[start : start + size]
                terms = np.broadcast_to(self.kernel(flat[:, indices, None], nodes)[0], (len(indices), node_count))
                mass: Any = 1.0
                if any_true(is_omitted := np.isnan(terms)):
                    is_omitted &= np.abs(nodes).max(0) > MIN_VALID_DEVIATE
                    terms, mass = np.where(is_omitted, 0.0, terms), 1 - is_omitted @ weights
                mean = terms @ weights / mass
                coarse = 2 * (terms[:, ::2] @ weights[::2]) / mass if self.deviates == (_DEVIATE,) else result[indices]
                is_accurate[indices] = np.abs(mean - coarse) <= self.tolerance * (np.abs(terms) @ weights)
                is_accurate[indices] |= ~np.isfinite(mean)
                result[indices] = mean
            if not len(active := active[~is_accurate[active]]):
                break
        return result.reshape(arguments.shape[1:])[()]

    def build_partial(self, index: int, *arguments: Expr) -> Operand:
        derivative = _build_expectation(differentiate(self.integrand, self.symbols[index]), self.order + 1)
        return substitute_symbols(derivative, dict(zip(self.symbols, arguments, strict=True)))


class _Quantile(Function):
    """The root in `QUANTILE` of the increasing `residual`, which lies within the range of `bounds`."""

    def __init__(self, residual: Expr, bounds: tuple[Expr, ...]) -> None:
        names = residual.free_names.union(*(bound.free_names for bound in bounds))
        self.residual, self.symbols = residual, tuple(sorted(names - {QUANTILE}))
        self.name, self.arity = f"_quantile_{abs(residual.sort_key)}", len(self.symbols)
        self.bounds_kernel = compile_expressions(bounds, self.symbols)
        self.kernel = compile_expressions((residual, differentiate(residual, QUANTILE)), self.symbols, (QUANTILE,))

    def compute_value(self, *values: Any) -> Any:
        arguments = np.array(np.broadcast_arrays(*values), dtype=float)
        flat = arguments.reshape(self.arity, -1)
        bounds = np.broadcast_arrays(*self.bounds_kernel(flat), flat[0])[:-1]
        lower, upper = np.fmin.reduce(bounds), np.fmax.reduce(bounds)

        def compute_residual(x: Array, indices: Array) -> tuple[Array, Array]:
            residual, derivative = self.kernel(flat[:, indices], (x,))
            return residual, derivative

        return find_root(compute_residual, lower, upper).reshape(arguments.shape[1:])[()]

    def build_partial(self, index: int, *arguments: Expr) -> Operand:
        ratio = -differentiate(self.residual, self.symbols[index]) / differentiate(self.residual, QUANTILE)
        return substitute_symbols(ratio, dict(zip(self.symbols, arguments, strict=True)) | {QUANTILE: self(*arguments)})


def _call_with_symbols(function: _Expectation | _Quantile) -> Expr:
    return function(*map(make_symbol, function.symbols))


@lru_cache(maxsize=1024)
def _build_expectation(integrand: Expr, order: int = 0) -> Expr:
    return _call_with_symbols(_Expectation(integrand, order)) if _list_deviates(integrand) else integrand


@lru_cache(maxsize=256)
def integrate_placeholders(expr: Expr, effect_steps: Names, has_effects: bool = True) -> Expr:
    """Replace the placeholders by integrals over the shifts of `effect_steps`.

    A single shift has the variance `EFFECT_VARIANCE`. Several have a triangular matrix of loadings.
    """
    count = len(effect_steps)

    def shift_steps(formula: Expr, deviates: Sequence[Operand]) -> Expr:
        shifts = [
            sum_expressions(make_symbol(_format_loading(row, i)) * deviates[i] for i in range(row + 1))
            for row in range(count)
        ]
        shifts = shifts if count > 1 else [make_symbol(EFFECT_VARIANCE) ** 0.5 * deviates[0]]
        return substitute_symbols(formula, {s: make_symbol(s) + k for s, k in zip(effect_steps, shifts, strict=True)})

    def add_effects(formula: Expr) -> Expr:
        return shift_steps(formula, [make_symbol(_DEVIATE + f" {index}" * (count > 1)) for index in range(count)])

    def integrate_mean(formula: Expr) -> Expr:
        if not has_effects or all(differentiate(formula, s).free_names.isdisjoint(effect_steps) for s in effect_steps):
            return formula
        return _build_expectation(add_effects(formula))

    def integrate_variance(formula: Expr) -> Expr:
        # The value at a shift of 0 is subtracted first, to avoid cancellation.
        change = add_effects(formula) - formula
        return _build_expectation(change**2) - _build_expectation(change) ** 2 if has_effects else ZERO

    def integrate_quantile(quantile: Expr, residual: Expr) -> Expr:
        if not has_effects or all(differentiate(residual, step) is ZERO for step in effect_steps):
            return quantile
        extremes = (
            sign * deviate * axis for deviate in _BRACKET_DEVIATES for sign in (-1, 1) for axis in np.eye(count)
        )
        bounds = tuple(shift_steps(quantile, deviates.tolist()) for deviates in extremes)
        return _call_with_symbols(_Quantile(integrate_mean(residual), bounds))

    rules: dict[Function, Callable[..., Expr]] = {
        population_mean: integrate_mean,
        population_variance: integrate_variance,
        bind_quantile: lambda formula, quantile: substitute_symbols(formula, {QUANTILE: quantile}),
        population_quantile: integrate_quantile,
    }

    def integrate_node(node: Expr, children: list[Expr]) -> Expr:
        rule = rules.get(node.function) if isinstance(node, Call) else None
        return rule(*children) if rule else node.replace_children(children)

    return transform_graph(expr, integrate_node)
