"""Nodes and weights that reduce the expectation of a product of scores and log-densities to a short sum."""

from __future__ import annotations

import numpy as np

from wilks.families.core import CoreFamily
from wilks.families.density import LEVEL, Values
from wilks.families.discrete_nodes import compute_discrete_nodes
from wilks.numerics.arrays import Array, Numeric
from wilks.numerics.quadrature import get_gauss_hermite_rule, get_normal_midpoint_rule
from wilks.numerics.roots import find_root
from wilks.numerics.special import get_scipy_special, log1mexp
from wilks.symbolic.calculus import differentiate, substitute_symbols
from wilks.symbolic.emit import evaluate_expression

_EXTREME_LOG_SURVIVAL = -7.0
"""Levels within a smaller upper tail have too few digits, so the survival function is inverted there."""
_LOG_SURVIVAL_TOLERANCE = 1e-9
"""The residual of that inversion before its last Newton step, which squares it."""
_MIN_LEVEL, _MAX_LEVEL = 1e-300, 1 - 2.0**-53
"""Levels at which every quantile is finite."""
_ENDPOINT_MARGIN = 1e-14
"""A relative distance from an endpoint that survives rounding."""


def compute_expectation_nodes(
    family: CoreFamily, values: Values, window: tuple[Numeric, Numeric] | None = None, high_accuracy: bool = False
) -> tuple[Array, Array]:
    """Return values of x and their probabilities on a new last axis, conditional on x in `window`, (lower, upper].

    With `high_accuracy` the rule serves any smooth function of x; otherwise only scores and log-densities.
    """
    if window is None and (threshold := family.traits.threshold):
        x, weights = compute_expectation_nodes(family, values, (threshold.value, np.inf), high_accuracy)
        log_tail = family.evaluate_formula("log_survival", values, threshold.value) + np.zeros(x.shape[:-1])
        tail = np.exp(log_tail)[..., None]
        x = np.fmax(x, threshold.value)  # The first levels may round to below the threshold.
        return np.insert(x, 0, threshold.value, axis=-1), np.concatenate([1 - tail, tail * weights], axis=-1)
    if family.mixture_terms:
        return _compute_mixture_nodes(family, {**family.fixed_parameters, **values}, window, high_accuracy)
    values = {k: np.asarray(v, dtype=float)[..., None] for k, v in {**family.fixed_parameters, **values}.items()}
    if window is not None:
        window = (np.asarray(window[0])[..., None], np.asarray(window[1])[..., None])
    if family.discrete:
        return compute_discrete_nodes(family, values, window, high_accuracy)

    # On the scale of normal quantiles, scores are smooth and their tails decay fast.
    z, weights = get_normal_midpoint_rule(128) if high_accuracy else get_gauss_hermite_rule(20)
    levels = get_scipy_special().ndtr(z)
    if window is None and not family.kinks:
        x = evaluate_expression(family.get_formula("quantile"), {**values, LEVEL: levels})
        return x, weights + np.zeros(x.shape)
    first, last = np.array(0.0), np.array(1.0)
    if window is not None:
        lower, upper = (evaluate_expression(endpoint, values) for endpoint in family.support)
        first = np.where(window[0] > lower, family.evaluate_formula("cdf", values, window[0]), 0.0)
        last = np.where(window[1] < upper, family.evaluate_formula("cdf", values, window[1]), 1.0)
    if family.kinks and (kink := _locate_first_kink(family, values)) is not None:
        # A rule across a kink converges slowly, so each side gets its own.
        split = np.clip(np.nan_to_num((family.evaluate_formula("cdf", values, kink) - first) / (last - first)), 0, 1)
        weights = np.concatenate([split * weights, (1 - split) * weights], axis=-1)
        levels = np.concatenate([split * levels, split + (1 - split) * levels], axis=-1)
    x = family.evaluate_formula("quantile", values, np.clip(first + (last - first) * levels, _MIN_LEVEL, _MAX_LEVEL))
    if window is not None and (is_extreme := np.log1p(-first) < _EXTREME_LOG_SURVIVAL).any():
        start = np.where(is_extreme, window[0], np.nan)
        x = np.where(is_extreme, _compute_tail_quantiles(family, values, start, window[1], levels), x)
    return x, np.broadcast_to(weights, x.shape)


def _compute_mixture_nodes(
    family: CoreFamily, values: Values, window: tuple[Numeric, Numeric] | None, high_accuracy: bool
) -> tuple[Array, Array]:
    """Concatenate a rule for each term and the atom, since the quantile function of a mixture is nearly a step."""
    rules = []
    for log_weight, component in family.mixture_terms:
        own_values = {name: values[name] for name in component.argument_names}
        x, weights = compute_expectation_nodes(component.release_fixed_parameters(), own_values, window, high_accuracy)
        mass = np.exp(evaluate_expression(log_weight, values))
        if window is not None:
            first, last = (component.evaluate_formula("log_survival", own_values, limit) for limit in window)
            mass = mass * np.nan_to_num(np.exp(first) * -np.expm1(last - first))
        rules.append((x, np.asarray(mass)[..., None] * weights))
    if family.atom is not None:
        location, mass = family.atom[0], evaluate_expression(family.atom[1], values)
        is_inside = True if window is None else (window[0] < location) & (location <= window[1])
        rules.append((np.array([location]), np.asarray(mass * is_inside)[..., None]))
    shape = np.broadcast_shapes(*(array.shape[:-1] for rule in rules for array in rule))
    x, weights = (
        np.concatenate([np.broadcast_to(array, (*shape, array.shape[-1])) for array in arrays], axis=-1)
        for arrays in zip(*rules, strict=True)
    )
    # A node without weight may lie outside the window, so it repeats the most probable one.
    weights = np.where(weights > 0, weights, 0.0)
    x = np.where(weights > 0, x, np.take_along_axis(x, weights.argmax(-1, keepdims=True), -1))
    return x, weights / weights.sum(-1, keepdims=True)


def _locate_first_kink(family: CoreFamily, values: Values) -> Numeric:
    """Return the x of the first kink, or None if its branch condition is not linear in x."""
    derivative = differentiate(family.kinks[0], "x")
    if "x" in derivative.free_names:
        return None
    return evaluate_expression(-substitute_symbols(family.kinks[0], {"x": 0.0}) / derivative, values)


def _compute_tail_quantiles(family: CoreFamily, values: Values, lower: Array, upper: Array, levels: Array) -> Array:
    """Return the quantiles conditional on (`lower`, `upper`], a window far in the upper tail."""
    log_lower, log_upper = (family.evaluate_formula("log_survival", values, limit) for limit in (lower, upper))
    endpoint = evaluate_expression(family.support[1], values)
    fraction = np.exp(log1mexp(np.where(upper < endpoint, log_upper, -np.inf) - log_lower))
    required = log_lower + np.log1p(-np.minimum(levels, _MAX_LEVEL) * fraction)
    flat_values = {name: np.broadcast_to(value, required.shape).ravel() for name, value in values.items()}

    def compute_residual(x: Array, indices: Array) -> tuple[Array, Array]:
        selected = {name: value[indices] for name, value in flat_values.items()}
        log_survival = np.fmax(family.evaluate_formula("log_survival", selected, x), -np.inf)
        hazard = np.exp(family.evaluate_formula("log_density", selected, x) - log_survival)
        return required.flat[indices] - log_survival, hazard

    start = np.broadcast_to(lower, required.shape)
    # The score is infinite at an endpoint of the support, so the nodes stay a rounding error inside it.
    endpoint = endpoint * (1 - _ENDPOINT_MARGIN * np.sign(endpoint))
    return find_root(compute_residual, start, endpoint, start, residual_tolerance=_LOG_SURVIVAL_TOLERANCE)
