"""Functions without derivative rules, differentiated by central differences."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from typing import Any

import numpy as np

from wilks.numerics.arrays import Numeric
from wilks.symbolic.calculus import differentiate, substitute_symbols
from wilks.symbolic.graph import Expr, Function, Operand, as_expr, make_symbol

RELATIVE_STEP = 2.0**-8
"""Relative to an argument's scale. First derivatives are then good to about 1e-10, and second ones to 1e-9."""
STENCILS = (
    {0: 1.0},
    {-2: 1 / 12, -1: -2 / 3, 1: 2 / 3, 2: -1 / 12},
    {-2: -1 / 12, -1: 4 / 3, 0: -5 / 2, 1: 4 / 3, 2: -1 / 12},
    {-4: -1 / 16, -2: 1 / 8, 2: -1 / 8, 4: 1 / 16},
    {-8: 1 / 256, -4: -1 / 64, 0: 3 / 128, 4: -1 / 64, 8: 1 / 256},
)
"""For each order of derivative, the weight of each offset."""
_MIN_CHANGE_RATIO = 1e-4
"""A scale is too small if it changes the function by less than this fraction of the required change."""
_MAX_SCALE_ITERATIONS, _MAX_SCALE_EXPANSIONS = 40, 8
"""Iteration limits for a function that is discontinuous or constant in an argument."""


def differentiate_rule(rule: Callable[..., Operand], indices: Sequence[int], arguments: Sequence[Expr]) -> Expr:
    """Differentiate the exact partial derivative `rule` in the arguments `indices`; mixed partials commute."""
    names = [f"#{i}" for i in range(len(arguments))]
    result = as_expr(rule(*map(make_symbol, names)))
    for index in indices:
        result = differentiate(result, names[index])
    return substitute_symbols(result, dict(zip(names, arguments, strict=True)))


@dataclass(eq=False)
class BlackBoxFunction(Function):
    """A function that can only be evaluated.

    `scale(index, *values)` is the distance in argument `index` over which the function changes appreciably. `rules`
    holds the exact partial derivatives that are known, by argument index.
    """

    name: str
    arity: int
    implementation: Callable[..., Numeric]
    scale: Callable[..., Numeric]
    rules: Mapping[int, Callable[..., Operand]] = field(default_factory=dict)
    _derivative_cache: dict[tuple[int, ...], Function] = field(default_factory=dict, repr=False)
    _stencil: _StencilValues | None = field(default=None, repr=False)

    def compute_value(self, *values: Any) -> Any:
        return self.implementation(*values)

    def build_partial(self, index: int, *arguments: Expr) -> Operand:
        return (self.rules.get(index) or self.get_finite_difference((index,)))(*arguments)

    def get_finite_difference(self, indices: tuple[int, ...]) -> Function:
        return self._derivative_cache.setdefault(indices, _FiniteDifference(self, indices))

    def get_stencil_values(self, values: Sequence[Numeric]) -> _StencilValues:
        """Return the values around a point. Its derivatives are evaluated consecutively, so one entry is cached."""
        key, stencil = [(np.shape(value), np.asarray(value).tobytes()) for value in values], self._stencil
        if stencil is None or stencil.key != key:
            stencil = self._stencil = _StencilValues(self, key, [np.array(value)[()] for value in values])
        return stencil

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_stencil": None}


class _StencilValues:
    """The steps, and the values of `source` at multiples of them from `point`, which all derivatives share."""

    def __init__(self, source: BlackBoxFunction, key: object, point: list[Numeric]) -> None:
        self.source, self.key, self.point = source, key, point
        self._steps: dict[int, Numeric] = {}
        self._values: dict[tuple[int, ...], Numeric] = {}

    def get_step(self, index: int) -> Numeric:
        if index not in self._steps:
            self._steps[index] = RELATIVE_STEP * self.source.scale(index, *self.point)
        return self._steps[index]

    def get_value(self, offsets: tuple[int, ...]) -> Numeric:
        if offsets not in self._values:
            pairs = enumerate(zip(self.point, offsets, strict=True))
            point = (value + k * self.get_step(index) if k else value for index, (value, k) in pairs)
            self._values[offsets] = self.source.implementation(*point)
        return self._values[offsets]


@cache
def build_stencil(orders: tuple[int, ...]) -> dict[tuple[int, ...], float]:
    """Return the finite-difference weight of each offset of the arguments, for a derivative of the given `orders`."""
    if sum(orders) == 2 and max(orders) == 1:
        # The second difference along the diagonal minus those along the axes needs 4 new points instead of 16.
        axes = [tuple(int(i == axis) for i in range(len(orders))) for axis, order in enumerate(orders) if order]
        return {
            tuple(k * unit for unit in direction): sign * weight / 2
            for k, weight in STENCILS[2].items()
            for direction, sign in ((orders, 1), (axes[0], -1), (axes[1], -1))
        }
    stencils = [STENCILS[order] for order in orders]
    return {point: math.prod(s[k] for s, k in zip(stencils, point, strict=True)) for point in product(*stencils)}


class AdaptiveScale:
    """Finds the distance in one argument over which a black-box function changes appreciably.

    An appreciable change is of order 1 if `is_logarithmic`, as for a log-likelihood, and otherwise a fraction of the
    function's value.
    """

    def __init__(
        self, implementation: Callable[..., Numeric], ranges: Sequence[tuple[float, float]], is_logarithmic: bool
    ):
        self.implementation, self.ranges, self.is_logarithmic = implementation, ranges, is_logarithmic

    def __call__(self, index: int, *values: Numeric) -> Numeric:
        """Shrink or expand the scale of argument `index` at each point until the change is of the required order."""
        arrays = np.broadcast_arrays(*values)
        points = np.array(arrays, dtype=float).reshape(len(arrays), -1)
        (lower, upper), coordinate, center_value = self.ranges[index], points[index], self.implementation(*points)
        max_scale = np.minimum(coordinate - lower, upper - coordinate) / 2
        scale = np.where(max_scale < np.inf, max_scale, np.maximum(np.abs(coordinate), 1.0))
        magnitude = np.abs(center_value)
        required_change = np.maximum(magnitude / 30, 2.0) if self.is_logarithmic else magnitude / 3
        active, was_reduced = np.flatnonzero(np.isfinite(center_value)), np.zeros(len(coordinate), dtype=bool)
        for attempt in range(_MAX_SCALE_ITERATIONS):
            if not len(active):
                break
            perturbed = points[:, None, active].repeat(2, axis=1)
            perturbed[index] += [scale[active], -scale[active]]
            change = np.abs(self.implementation(*perturbed) - center_value[active]).max(0)
            if attempt == 0 and not self.is_logarithmic:
                min_change = _MIN_CHANGE_RATIO * np.where(change < np.inf, change, 0)
                required_change[active] = np.fmax(required_change[active], min_change)
            change_ratio = change / required_change[active]
            was_reduced[active] |= (is_too_large := ~(change_ratio <= 1) & (change != 0))
            can_expand = ~was_reduced[active] & (max_scale[active] == np.inf) & (attempt < _MAX_SCALE_EXPANSIONS)
            is_too_small = (change_ratio < _MIN_CHANGE_RATIO) & can_expand
            divisor = np.clip(np.sqrt(np.nan_to_num(change_ratio, nan=256, posinf=256)), 3, 1e4)
            scale[active] *= np.where(is_too_large, 1 / divisor, np.where(is_too_small, 64, 1))
            active = active[is_too_large | is_too_small]
        # Powers of two make the finite-difference steps exact.
        return np.exp2(np.floor(np.log2(scale))).reshape(arrays[0].shape)[()]


class _FiniteDifference(Function):
    """The numerical partial derivative of `source` with respect to the arguments `indices`."""

    def __init__(self, source: BlackBoxFunction, indices: tuple[int, ...]) -> None:
        self.source, self.indices = source, indices
        self.name, self.arity = f"{source.name}_d{'_'.join(map(str, indices))}", source.arity

    def build_partial(self, index: int, *arguments: Expr) -> Operand:
        if index not in self.source.rules:
            return self.source.get_finite_difference(tuple(sorted((*self.indices, index))))(*arguments)
        return differentiate_rule(self.source.rules[index], self.indices, arguments)

    def compute_value(self, *values: Any) -> Any:
        stencil, orders = self.source.get_stencil_values(values), tuple(map(self.indices.count, range(self.arity)))
        total = sum(weight * stencil.get_value(offsets) for offsets, weight in build_stencil(orders).items())
        return total / math.prod(map(stencil.get_step, self.indices))
