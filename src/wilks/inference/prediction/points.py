"""A target at many prediction points at once, with its standard error and Wald limits."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import combinations_with_replacement

import numpy as np

from wilks.data.designs.specification import EncodedRows
from wilks.estimation.dispatch import is_model_based_mle
from wilks.families.family import Values
from wilks.families.pivots import evaluate_deduplicated
from wilks.families.ranges import Range
from wilks.inference.exact.method import is_normal_linear_model
from wilks.inference.request import InferenceOptions
from wilks.inference.targets import Quantity
from wilks.inference.wald import LIMIT_SIGNS, build_link_transform
from wilks.models.capabilities import SupportsCovariates, SupportsRows
from wilks.models.level_limits import resolve_level_limit
from wilks.models.parametrization import Parametrization, format_row_parameter
from wilks.models.solution import RowSolution, restore_infinities
from wilks.models.target import LinearForms
from wilks.numerics.arrays import Array, Numeric, any_true, lazy_property
from wilks.numerics.special import get_scipy_special
from wilks.numerics.tolerances import INFINITE_COORDINATE
from wilks.optimize.diagnosis import Status
from wilks.optimize.objective import stack_outputs
from wilks.symbolic.calculus import build_derivatives, substitute_symbols
from wilks.symbolic.emit import compile_expressions, evaluate_expression
from wilks.symbolic.graph import Expr


@dataclass(frozen=True)
class PredictionPoints:
    """Rows at which to predict, each with the index of the group whose fit it uses."""

    solution: RowSolution
    rows: EncodedRows
    groups: Array
    columns: dict[str, Array]
    """The family's auxiliary columns, such as `trials`."""

    def select_points(self, indices: Array | slice) -> PredictionPoints:
        columns = {name: column[indices] for name, column in self.columns.items()}
        return PredictionPoints(self.solution, self.rows.select_rows(indices), self.groups[indices], columns)

    @lazy_property
    def linear_forms(self) -> list[LinearForms]:
        """For each step of the parametrization: its slice of coordinates, and their multipliers at each point."""
        return self.get_linear_forms(self.solution.model)

    def get_linear_forms(self, model: SupportsRows) -> list[LinearForms]:
        """Return `linear_forms` in the coordinates of `model`, which has the same design."""
        ones = np.ones((1, len(self.groups)))
        if isinstance(model, SupportsCovariates):
            forms = self.solution.build_linear_forms(self.rows.designs)
            return [LinearForms(span, forms.get(name, ones)) for name, span in model.get_coordinate_spans().items()]
        return [LinearForms(slice(index, index + 1), ones) for index in range(len(model.parametrization.step_symbols))]

    def broadcast_to_points(self, values: Array) -> Array:
        """Map the last axis of `values` from groups to points. A single group is left to broadcast."""
        return values if values.shape[-1] == 1 else values[..., self.groups]

    def _join_groups(self, compute: Callable[[PredictionPoints], Numeric], *shape: int) -> Array:
        """Return `compute` of each group's points by themselves, with NaN for a group that has no fit."""
        result = np.full((*shape, len(self.groups)), np.nan)
        for indices, points in self._group_points:
            result[..., indices] = compute(points)
        return result

    @lazy_property
    def _group_points(self) -> list[tuple[Array, PredictionPoints]]:
        """The indices of each fitted group's points, and those points with the solution of that group."""
        solution, result = self.solution, []
        for group in np.intersect1d(self.groups, np.flatnonzero(solution.is_usable))[:, None]:
            points = self.select_points(indices := np.flatnonzero(self.groups == group))
            result.append((indices, replace(points, solution=solution.select_groups(group), groups=0 * indices)))
        return result

    @lazy_property
    def steps(self) -> Array:
        if self.solution.has_separate_groups:
            return self._join_groups(lambda points: points.steps, len(self.linear_forms))
        return self._compute_steps(self.solution.point)

    def _compute_steps(self, point: Array) -> Array:
        point = self.broadcast_to_points(point)
        if point.shape[1] == 1:
            return stack_outputs([point[span, 0] @ form for span, form in self.linear_forms], len(self.groups))
        return stack_outputs(
            [np.einsum("ic,ic->c", form, point[span]) for span, form in self.linear_forms], len(self.groups)
        )

    @lazy_property
    def covariance(self) -> Array:
        """The covariance of `steps`: (steps, steps, points)."""
        size = len(self.linear_forms)
        if self.solution.has_separate_groups:
            return self._join_groups(lambda points: points.covariance, size, size)
        result = np.empty((size, size, len(self.groups)))
        for a, b in combinations_with_replacement(range(size), 2):
            forms = self.linear_forms[a], self.linear_forms[b]
            result[a, b] = result[b, a] = self.solution.compute_form_covariances(*forms, self.groups)
        return result

    @lazy_property
    def divergence_signs(self) -> Array | None:
        """Under separation, 1 or -1 for a step that diverges at a point, and NaN for one that is undetermined."""
        signs = [self.solution.compute_divergence_signs(form, span, self.groups) for span, form in self.linear_forms]
        return np.array(signs) if signs and signs[0] is not None else None

    def build_bindings(self, steps: Numeric) -> dict[str, Numeric]:
        """Return the value at each point of every symbol of the parametrization."""
        model = self.solution.model
        names = (*model.parametrization.reference_symbols, *model.parametrization.step_symbols)
        values = (*self.broadcast_to_points(model.reference_values), *steps)
        return dict(zip(names, values, strict=True), **self.rows.offsets) | self.columns

    def compute_parameters(self, steps: Numeric) -> Values:
        """Return the family's parameters and auxiliary columns at each point."""
        bindings, expressions = self.build_bindings(steps), self.solution.model.parametrization.working_expressions
        return {name: evaluate_expression(expr, bindings) for name, expr in expressions.items()} | self.columns

    def _evaluate_quantity(self, quantity: Quantity) -> Array:
        """Return the value at each point, followed by its derivative in each step."""
        expressions = _expand_in_steps(self.solution.model.parametrization, quantity.expr)
        bindings = self.build_bindings(self.steps)
        return stack_outputs(compile_expressions(expressions, tuple(bindings))(bindings.values()), len(self.groups))

    def compute_gradients(self, quantity: Quantity) -> Array:
        """Return the gradient in the coordinates at each point."""
        derivatives = self._evaluate_quantity(quantity)[1:]
        return np.vstack([form * row for (_, form), row in zip(self.linear_forms, derivatives, strict=True)])

    def compute_value_and_se(self, quantity: Quantity) -> tuple[Array, Array]:
        """Return the estimate at each point, and its delta-method standard error, which is NaN on a boundary."""
        if self.solution.has_separate_groups:
            value, error = self._join_groups(lambda points: points.compute_value_and_se(quantity), 2)
            return value, error
        solution, parametrization = self.solution, self.solution.model.parametrization
        expressions, outputs = _expand_in_steps(parametrization, quantity.expr), self._evaluate_quantity(quantity)
        value, error = outputs[0], np.sqrt(np.einsum("ac,abc,bc->c", outputs[1:], self.covariance, outputs[1:]))
        if not any_true(solution.status):
            return value, error

        def evaluate_limit(steps: Array) -> Array:
            return restore_infinities(evaluate_expression(expressions[0], self.build_bindings(steps)))

        if self.divergence_signs is not None:
            is_used = [name in expressions[0].free_names for name in parametrization.step_symbols]
            is_on_boundary = self.divergence_signs[is_used].any(0)
            limit = evaluate_limit(self.steps + INFINITE_COORDINATE * self.divergence_signs)
            if parametrization.family.traits.has_levels:
                signs, sizes = self.divergence_signs, np.abs(outputs[1:])
                drift = np.abs(np.nansum(outputs[1:] * signs, 0)) + (sizes * np.isnan(signs)).sum(0)
                limit, is_interior = resolve_level_limit(value, limit, drift, sizes.sum(0))
                is_on_boundary &= ~is_interior
        else:
            limit = evaluate_limit(self._compute_steps(solution.limit_point))
            signs = self.broadcast_to_points(solution.boundary_signs)
            is_extreme = np.isinf(limit) | np.isin(limit, quantity.bounds)
            is_on_boundary = signs.any(0) & (is_extreme | (signs.all(0) & ~np.isnan(limit)))
        is_usable = solution.is_usable[self.groups]
        is_regular = not solution.nonregular_parameters or solution.status[self.groups] == Status.OK
        value = np.where(is_usable, np.where(is_on_boundary, limit, value), np.nan)
        return value, np.where(is_usable & is_regular & ~is_on_boundary, error, np.nan)


@lru_cache(maxsize=128)
def _expand_in_steps(parametrization: Parametrization, expr: Expr) -> tuple[Expr, ...]:
    """Return `expr`, given in a row's parameters, in terms of the steps, followed by its derivative in each."""
    working = parametrization.working_expressions
    row_parameters = {format_row_parameter(name): value for name, value in working.items()}
    expanded = substitute_symbols(expr, parametrization.parameter_expressions | working | row_parameters)
    return tuple(build_derivatives(expanded, parametrization.step_symbols, 1))


def compute_t_multiplier(points: PredictionPoints, tail: float) -> Array | None:
    """In a normal linear model, return the exact multiplier of a standard error based on the MLE of sigma."""
    solution = points.solution
    parametrization, dataset, special = solution.model.parametrization, solution.model.dataset, get_scipy_special()
    is_ordinary_mle = dataset.kinds is None and is_model_based_mle(solution.specification)
    if not is_ordinary_mle or not is_normal_linear_model(parametrization) or "sigma" in dataset.designs:
        return None
    if "sigma" not in parametrization.links:
        return -special.ndtri([tail])
    df = dataset.n - (len(solution.point) - 1)
    return points.broadcast_to_points(-evaluate_deduplicated(special.stdtrit, df, tail) * np.sqrt(dataset.n / df))


def compute_wald_limits(
    points: PredictionPoints, quantity: Quantity, value: Array, error: Array, request: InferenceOptions
) -> tuple[Array, bool]:
    """Return the limits, (2, points), and whether they are exact.

    A monotone function of one linear predictor gets the transformed limits of that predictor.
    """
    solution, parametrization = points.solution, points.solution.model.parametrization
    expr, *derivatives = _expand_in_steps(parametrization, quantity.expr)
    dependent_indices = [index for index, name in enumerate(parametrization.step_symbols) if name in expr.free_names]
    t_multiplier = compute_t_multiplier(points, request.tail_probability) if dependent_indices == [0] else None
    critical_value: Numeric = request.normal_critical_value if t_multiplier is None else t_multiplier
    if solution.df is not None:
        critical_value = points.broadcast_to_points(-get_scipy_special().stdtrit(solution.df, request.tail_probability))
    signed_critical_values, is_monotone = LIMIT_SIGNS * critical_value, np.zeros(1, dtype=bool)
    limits = np.full(1, np.nan)
    if len(dependent_indices) == 1:
        steps, (step,) = list(points.steps), dependent_indices
        steps[step] = steps[step] + signed_critical_values * np.sqrt(points.covariance[step, step])
        bindings = points.build_bindings(steps)
        (first, second), derivative = compile_expressions((expr, derivatives[step]), tuple(bindings))(bindings.values())
        limits = np.array([np.minimum(first, second), np.maximum(first, second)])
        is_monotone = (limits[0] <= value) & (value <= limits[1]) & ~np.isnan(error)
        if np.ndim(derivative) == 2:
            is_monotone &= ~(derivative[0] * derivative[1] < 0)
        if is_monotone.all():
            return limits, t_multiplier is not None
    scale = build_link_transform(Range(*quantity.bounds))
    link_limits = scale.inverse(scale.forward(value) + signed_critical_values * error * scale.derivative(value))
    is_exact = t_multiplier is not None and bool((is_monotone | np.isnan(error)).all())
    return np.where(is_monotone, limits, link_limits), (is_exact)
