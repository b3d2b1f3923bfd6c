"""The moments of a family as functions of the solver's coordinates, and which of them identify its parameters."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from weakref import WeakKeyDictionary

import numpy as np

from wilks.errors import DataError
from wilks.families.expectation_nodes import compute_expectation_nodes
from wilks.models.density_properties import find_location_parameters, find_scale_parameters
from wilks.models.independent.likelihood import Likelihood
from wilks.models.parametrization import Parametrization
from wilks.numerics.arrays import Array, Numeric
from wilks.numerics.linalg import compute_scaled_eigenpairs
from wilks.optimize.objective import stack_outputs
from wilks.symbolic.calculus import build_derivatives
from wilks.symbolic.emit import compile_expressions
from wilks.symbolic.functions import log
from wilks.symbolic.kernels import Kernel

Orders = tuple[int, ...]
MOMENT_NAMES = {1: "mean", 2: "variance", 3: "skewness", 4: "kurtosis"}

_QUADRATURE_LOGITS = np.arange(-22, 22.1, 0.5)
"""Nodes of the trapezoidal rule in the logit of the quantile level; the tails beyond are extrapolated."""
_DIFFERENCE_STEP = 1e-4
"""The central-difference step for the skewness and kurtosis, well above their quadrature error."""
_ORDERS_CACHE: WeakKeyDictionary[Parametrization, Orders] = WeakKeyDictionary()
_MAX_TAIL_RATIO, _NEGLIGIBLE_TERM = 0.999, 1e-10
"""A tail whose terms decay more slowly diverges, unless they are this small relative to the largest term."""
_MIN_RELATIVE_DERIVATIVE, _MIN_EIGENVALUE = 1e-3, 1e-9
"""Below these, a finite-difference derivative and an eigenvalue of the scaled Gram matrix are numerical error."""
_TRIAL_OFFSET, _MAX_TRIAL_GROUPS = 0.01, 8
"""The rank is tested off the reference values of several groups, so that no special case, as symmetry, decides it."""


@lru_cache(maxsize=256)
def _compile_moment_kernel(parametrization: Parametrization, orders: Orders, is_scalar: bool) -> Kernel:
    """Compile (reference values and columns, steps) -> the mean and log sd in `orders`, each with its gradient."""
    family = parametrization.family
    moments = [
        parametrization.reparametrize(family.get_formula("mean") if order == 1 else log(family.get_formula("sd")))
        for order in orders
    ]
    constants, steps = (*parametrization.reference_symbols, *family.columns[1:]), parametrization.step_symbols
    outputs = tuple(term for moment in moments for term in build_derivatives(moment, steps, order=1))
    return compile_expressions(outputs, constants, steps, is_scalar=is_scalar)


class FamilyMoments:
    """A family's moments of orders 1 to 4: the mean, log sd, skewness and kurtosis."""

    def __init__(self, model: Likelihood) -> None:
        self.parametrization, self.reference_values = model.parametrization, model.reference_values
        dataset, names = model.dataset, model.parametrization.family.columns[1:]
        self.columns = {name: dataset.reduce_by_group(np.minimum, dataset.columns[name]) for name in names}
        self.constants, self.sizes = np.array([*self.reference_values, *self.columns.values()]), dataset.group_sizes

    def __call__(self, orders: Orders, point: Array, groups: Array) -> Array:
        """Return (orders, 1 + coordinates, problems): each moment, followed by its gradient."""
        if evaluate := self.evaluate_scalar(orders):
            with suppress(ArithmeticError, ValueError):  # Floats raise where arrays give NaN.
                return np.array(list(map(evaluate, point.T.tolist()))).T.reshape(len(orders), 1 + len(point), -1)
        kernel = _compile_moment_kernel(self.parametrization, tuple(order for order in orders if order <= 2), False)
        result = stack_outputs(kernel(self.constants.take(groups, axis=1), point), len(groups))
        result = result.reshape(-1, 1 + len(point), len(groups))
        if orders[-1] <= 2:
            return result
        standardized_moments = np.zeros((2, 1 + len(point), len(groups)))
        standardized_moments[:, 0] = self._compute_standardized_moments(point, groups)
        invariant_names = (
            *find_location_parameters(self.parametrization),
            *find_scale_parameters(self.parametrization),
        )
        for axis, name in enumerate(self.parametrization.links):
            if name not in invariant_names:
                step = _DIFFERENCE_STEP * np.eye(len(point))[axis][:, None]
                above, below = (self._compute_standardized_moments(point + sign * step, groups) for sign in (1, -1))
                standardized_moments[:, 1 + axis] = (above - below) / (2 * _DIFFERENCE_STEP)
        return np.concatenate([result, standardized_moments[[order - 3 for order in orders if order > 2]]])

    def evaluate_scalar(self, orders: Orders) -> Callable[[list[float]], Numeric] | None:
        """Return `__call__` on floats, or None unless there is one group and every moment has a formula."""
        if len(self.sizes) > 1 or orders[-1] > 2:
            return None
        return partial(_compile_moment_kernel(self.parametrization, orders, True), self.constants[:, 0].tolist())

    def _compute_standardized_moments(self, point: Array, groups: Array) -> Array:
        """Return the skewness and kurtosis by quadrature; NaN for one that is infinite."""
        family = self.parametrization.family
        values = self.parametrization.compute_parameter_values(self.reference_values[:, groups], point)
        values |= {name: column[groups] for name, column in self.columns.items()}
        if len(location_parameters := find_location_parameters(self.parametrization)) == 1:
            values[location_parameters[0]] = np.zeros(len(groups))
        if family.discrete:
            x, mass = compute_expectation_nodes(family, values, high_accuracy=True)
        else:
            levels = 1 / (1 + np.exp(-_QUADRATURE_LOGITS))
            x = family.evaluate_formula("quantile", {name: value[:, None] for name, value in values.items()}, levels)
            mass = levels * (1 - levels) / 2

        def compute_expectation(terms: Array) -> Numeric:
            return (terms * mass).sum(-1) if family.discrete else _sum_with_geometric_tails(terms * mass)

        centered = x - compute_expectation(x)[:, None]
        square = centered * centered
        variance = compute_expectation(square)
        return np.array(
            [compute_expectation(square * centered) / variance**1.5, compute_expectation(square * square) / variance**2]
        )


def _sum_with_geometric_tails(terms: Array) -> Array:
    """Sum over the last axis, extrapolating both ends as the geometric series that a power-law tail gives."""
    outer, ratio = terms[:, [0, -1]], terms[:, [0, -1]] / terms[:, [1, -2]]
    tail_sum = np.where(ratio < _MAX_TAIL_RATIO, outer * ratio / (1 - ratio), np.nan)
    is_negligible = np.abs(outer) <= _NEGLIGIBLE_TERM * np.abs(terms).max(-1, keepdims=True)
    total: Array = terms.sum(-1) + np.where(is_negligible, 0, tail_sum).sum(-1)
    return total


def _generate_perturbations(size: int) -> list[Array]:
    """Return 0, and steps of ±1 and ±3 along each of `size` coordinates."""
    return [np.zeros(size), *(sign * step * axis for step in (1, 3) for axis in np.eye(size) for sign in (1, -1))]


def get_identifying_orders(moments: FamilyMoments) -> Orders:
    """Return the lowest orders whose moments have a Jacobian of full rank."""
    if (orders := _ORDERS_CACHE.get(moments.parametrization)) is None:
        orders = _ORDERS_CACHE[moments.parametrization] = _find_identifying_orders(moments)
    return orders


def _find_identifying_orders(moments: FamilyMoments) -> Orders:
    """Add each order that increases the rank of the Jacobian; raise DataError if four are not enough."""
    parametrization, size = moments.parametrization, len(moments.parametrization.step_symbols)
    perturbations = _generate_perturbations(size)
    offsets = _TRIAL_OFFSET * np.sqrt(np.arange(2.0, size + 2))[:, None] * (parametrization.max_step < np.inf)
    trial_points = np.array(perturbations).T + offsets
    trial_groups = np.flatnonzero(moments.sizes)[:_MAX_TRIAL_GROUPS]
    points, groups = np.tile(trial_points, len(trial_groups)), np.repeat(trial_groups, len(perturbations))
    orders: Orders = ()
    for order in MOMENT_NAMES:
        result = moments((*orders, order), points, groups)
        result = result[..., np.isfinite(result).all((0, 1))]
        if not result.size:
            break
        values, gradients = result[:, 0], result[:, 1:]
        if order > 2:
            noise = _MIN_RELATIVE_DERIVATIVE * (_MIN_RELATIVE_DERIVATIVE + np.abs(values[-1]))
            gradients[-1] *= np.abs(gradients[-1]) > noise
        lengths = np.sqrt((gradients**2).sum(0))
        scaled = gradients / np.where(lengths > 0, lengths, 1.0)
        if (compute_scaled_eigenpairs(np.einsum("kib,lib->klb", scaled, scaled))[0][0] > _MIN_EIGENVALUE).any():
            orders = (*orders, order)
        if len(orders) == size:
            return orders
    raise DataError(
        f"The method of moments cannot fit the {parametrization.public_family.name} family: its first "
        'four moments are infinite or do not identify its parameters. Use estimator="mle".'
    )


def find_finite_start(moments: FamilyMoments, orders: Orders, groups: Array) -> Array:
    """Return a point near 0 in every group at which the moments are finite, if there is one."""
    start = np.zeros((len(orders), len(groups)))
    for perturbation in _generate_perturbations(len(orders)):
        start[:, groups] = perturbation[:, None]
        if not len(groups := groups[~np.isfinite(moments(orders, start[:, groups], groups)[:, 0]).all(0)]):
            break
    return start
