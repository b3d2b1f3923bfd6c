"""Targets that jump to infinity where another quantity reaches some value, which their own profile cannot show."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wilks.families.ranges import REAL
from wilks.inference.method_base import InferenceMethod
from wilks.inference.request import InferenceOptions
from wilks.inference.target_composition import (
    INNER,
    build_subexpression_quantity,
    find_denominators,
    rewrite_in_subexpression,
)
from wilks.inference.targets import Quantity, build_quantity, compute_estimate_and_error
from wilks.models.parametrization import format_row_parameter
from wilks.models.solution import RowSolution, Solution, get_threshold, has_rows
from wilks.numerics.arrays import Array, Numeric, any_true
from wilks.numerics.monotone_pieces import POLE_PROBE_FRACTIONS, find_divergence
from wilks.symbolic.calculus import substitute_symbols
from wilks.symbolic.graph import Number

_QUANTILE_PREFIXES = ("return_level(", "quantile(", "median(")
_MAX_ERROR_RATIO = 2.0
"""No lower limit of such a quantity is this many times as far from its estimate as the Wald limit is."""


class _Jump(NamedTuple):
    """The target is each of `signs` times infinity where `quantity` is at most `value`, unless that is NaN."""

    quantity: Quantity
    value: Numeric
    signs: tuple[int, ...]
    direction: Numeric = 1
    """-1 in the groups in which `quantity` must instead be at least `value`."""


def _find_defect(solution: RowSolution, quantity: Quantity) -> _Jump | None:
    """A defective distribution, such as a Gompertz with a negative shape, has an infinite mean."""
    if (name := solution.model.family.traits.defect_parameter) is None or name in solution.model.fixed_parameters:
        return None
    value = substitute_symbols(quantity.expr, dict.fromkeys((name, format_row_parameter(name)), -1.0))
    if not isinstance(value, Number) or value.value < math.inf:
        return None
    return _Jump(build_quantity(solution.model, name, quantity.at), 0.0, (1,))


def _find_unmodeled_level(solution: RowSolution, quantity: Quantity) -> _Jump | None:
    """A quantile is below the threshold, and so unbounded, if its tail probability exceeds that of the threshold."""
    if not (threshold := get_threshold(solution)) or quantity.bounds[0] != threshold.value:
        return None
    if not quantity.label.lstrip("( ").startswith(_QUANTILE_PREFIXES):
        return None
    model, point = solution.model, solution.point
    exceedance, tail = (
        build_quantity(model, f"survival({x})", quantity.user_at or quantity.at)
        for x in (threshold.value, quantity.label)
    )
    is_defined = ~np.isnan(quantity.compute_value(model, point))
    return _Jump(exceedance, np.where(is_defined, tail.compute_value(model, point), np.nan), (-1,))


def _find_poles(solution: Solution, quantity: Quantity) -> Iterator[_Jump]:
    """A ratio takes every large value, of both signs, if its denominator may be 0 (Fieller, 1954)."""
    model = solution.model
    for denominator in find_denominators(quantity.expr):
        divisor = build_subexpression_quantity(model, quantity, denominator)
        if denominator.free_names <= model.fixed_parameters.keys() or not divisor.bounds[0] < 0 < divisor.bounds[1]:
            continue
        rewritten = rewrite_in_subexpression(quantity.expr, denominator)
        probes = (substitute_symbols(rewritten, {INNER.name: denominator * k}) for k in POLE_PROBE_FRACTIONS.tolist())
        values = np.array([replace(quantity, expr=probe).compute_value(model, solution.point) for probe in probes])
        if any_true(is_pole := find_divergence(values) != 0):
            direction = np.where(compute_estimate_and_error(solution, divisor)[0] < 0, -1, 1)
            yield _Jump(divisor, np.where(is_pole, 0.0, np.nan), (-1, 1), direction)


def _find_jumps(solution: Solution, quantity: Quantity, includes_poles: bool) -> list[_Jump]:
    can_have_poles = (
        includes_poles and quantity.bounds == REAL and type(quantity) is Quantity and not quantity.is_prediction
    )
    jumps = list(_find_poles(solution, quantity)) if can_have_poles else []
    if has_rows(solution) and (jump := _find_defect(solution, quantity) or _find_unmodeled_level(solution, quantity)):
        jumps.append(jump)
    return jumps


def _select_signs(jump: _Jump, request: InferenceOptions) -> list[int]:
    """Return the signs of the infinities that affect the requested limits."""
    return [sign for sign in jump.signs if request.side != ("lower" if sign > 0 else "upper")]


def find_infinite_limits(
    method: InferenceMethod, solution: Solution, quantity: Quantity, request: InferenceOptions, includes_poles: bool
) -> Array:
    """Return the limits, (2, groups), that are infinite because the data do not exclude a jump."""
    mask = np.zeros((2, len(solution.status)), dtype=bool)
    for jump in _find_jumps(solution, quantity, includes_poles):
        is_infinite = solution.is_usable & ~np.isnan(jump.value)
        if _select_signs(jump, request):
            estimate, error = compute_estimate_and_error(solution, jump.quantity)
            max_distance = _MAX_ERROR_RATIO * abs(request.normal_critical_value) * error
            is_infinite &= ~(jump.direction * (estimate - jump.value) > max_distance)
            if any_true(is_infinite):
                lower, upper = method.compute_limits(solution, [jump.quantity], request)[0]
                is_infinite &= np.where(jump.direction > 0, lower <= jump.value, upper >= jump.value)
        for sign in jump.signs:
            mask[int(sign > 0)] |= is_infinite
    return mask


def extend_test(
    method: InferenceMethod,
    solution: Solution,
    quantity: Quantity,
    results: Array,
    request: InferenceOptions,
    includes_poles: bool,
) -> None:
    """Raise the p-values in `results`, (2, groups), so that no value inside the extended limits is rejected."""
    for jump in _find_jumps(solution, quantity, includes_poles):
        is_toward_jump = np.isin(-np.sign(results[0]), _select_signs(jump, request)) & ~np.isnan(jump.value)
        for direction, side in ((1, "lower"), (-1, "upper")):
            if any_true(is_selected := is_toward_jump & (jump.direction == direction)):
                options = InferenceOptions(side=side, rng=request.rng, replicates=request.replicates)
                pvalues = method.compute_tests(solution, [jump.quantity], jump.value, options)[0, 1]
                pvalues = np.minimum(pvalues * (1 + (request.side == "both")), 1.0)
                results[1] = np.where(is_selected, np.fmax(results[1], pvalues), results[1])
