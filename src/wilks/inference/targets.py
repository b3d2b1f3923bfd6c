"""Targets: the quantities that estimates, intervals and tests are about."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NoReturn, cast

import numpy as np

from wilks.data.known_columns import read_known_point
from wilks.errors import DataError, make_unknown_name_error
from wilks.families.family import Bounds, Family
from wilks.families.ranges import REAL, Range
from wilks.inference.distribution_targets import FUNCTION_NAMES, DistributionFunctions
from wilks.models.base import Model
from wilks.models.capabilities import SupportsComponents, SupportsCovariates, SupportsRandomEffects, SupportsRows
from wilks.models.parametrization import Parametrization, format_row_parameter
from wilks.models.partitioned_solution import concatenate_in_group_order, get_group_subsets
from wilks.models.solution import Solution
from wilks.models.target import Target
from wilks.numerics.arrays import Array, any_true, lazy_property
from wilks.numerics.lazy_import import LazyModule
from wilks.numerics.linalg import dot, matvec
from wilks.optimize.diagnosis import Status
from wilks.symbolic.calculus import substitute_symbols
from wilks.symbolic.graph import Expr, Symbol, make_symbol
from wilks.symbolic.parse import parse_expression

if TYPE_CHECKING:
    from wilks.inference import component_targets, function_targets
    from wilks.inference import population_targets as effect_targets
    from wilks.models.effects_solution import EffectsSolution
else:
    component_targets = LazyModule("wilks.inference.component_targets")
    function_targets = LazyModule("wilks.inference.function_targets")
    effect_targets = LazyModule("wilks.inference.population_targets")

_INTEGER_ROUNDING = 1e-9
"""A continuous quantile this little above an integer equals it, up to rounding error."""


@dataclass(frozen=True)
class Quantity:
    """A target as the user specified it. `expr` is in reported names and `format_row_parameter` symbols."""

    label: str
    expr: Expr
    bounds: Bounds = REAL
    at: Mapping[str, Any] | None = None
    is_integer: bool = False
    """Whether the target is a discrete quantile, which is reported as the ceiling of `expr`."""
    is_prediction: bool = False
    """Whether the target depends on a fitted level's random effects, and so is not a function of the parameters."""
    user_at: Mapping[str, Any] | None = field(default=None, kw_only=True)
    """`at` together with the family's known columns, whose values are already in `expr`."""

    def convert_to_reported(self, values: Array) -> Array:
        """Return the target's values, given those of `expr`."""
        return np.maximum(np.ceil(values - _INTEGER_ROUNDING), self.bounds[0] + 1) + 0.0 if self.is_integer else values

    @lazy_property
    def parameter_name(self) -> str | None:
        """The name of the parameter or coefficient, if the target is exactly one."""
        return self.expr.name if isinstance(self.expr, Symbol) and not self.expr.name.startswith("@") else None

    def is_constant(self, model: Model) -> bool:
        """Return whether the target depends on no parameter, or only on fixed ones."""
        fixed_names = {*model.fixed_parameters, *map(format_row_parameter, model.fixed_parameters)}
        return not self.is_prediction and self.expr.free_names <= fixed_names

    def require_continuous(self, verb: str) -> None:
        """Raise DataError for a discrete quantile, with the advice to apply `verb` to a probability."""
        if self.is_integer:
            raise DataError(f"{self.label} of a discrete family is a step function. {verb} cdf(k) instead.")

    def compile_target(self, model: Model) -> Target:
        """Return the target as a function of the model's coordinates."""
        return model.compile_target(self.expr, self.at)

    def compute_value(self, model: Model, point: Array) -> Array:
        """Return `expr` at a point in each group."""
        return self.compile_target(model).compute_value(point, np.arange(point.shape[1]))

    def compute_prediction(self, solution: EffectsSolution[Any]) -> tuple[Array, Array]:
        """Return the value and its error in each group, if the target `is_prediction`."""
        return solution.predict_at_level(self.expr, self.at or {})


def build_quantity(model: Model, target: str | Callable[..., Any], at: Mapping[str, Any] | None = None) -> Quantity:
    """Return the quantity for a parameter's name, an expression or a Python function, at the covariates `at`."""
    if isinstance(model, SupportsRandomEffects) and isinstance(target, str) and target not in model.names:
        expr, target_bounds, is_integer = parse_row_target(model, target)
        is_prediction = bool(model.find_named_factors(at)) and not expr.free_names <= set(model.names)
        expr = _substitute_row_constants(model.conditional_model, expr, target, at)
        at = _remove_known_columns(model.conditional_model, at)
        return Quantity(target, expr, target_bounds, at, is_integer, is_prediction)
    if callable(target):
        return Quantity(*function_targets.trace_function_target(model, target), REAL, at)
    if not isinstance(target, str):
        raise DataError(f"A target is a name, an expression or a function of the parameters, not {target!r}.")
    if not isinstance(model, SupportsRows):
        if (bounds := model.ranges.get(target)) is not None:
            return Quantity(target, make_symbol(target), (bounds.lower, bounds.upper), at)
        if isinstance(model, SupportsComponents):
            return Quantity(target, *component_targets.parse_component_target(model, target), at)
        functions = dict.fromkeys(FUNCTION_NAMES, _reject_distribution_function)
        return Quantity(target, parse_expression(target, (*model.names, *model.fixed_parameters), functions), REAL, at)
    expr, target_bounds, is_integer = parse_row_target(model, target)
    expr = _substitute_row_constants(model, expr, target, at)
    return Quantity(target, expr, target_bounds, _remove_known_columns(model, at), is_integer, user_at=at)


def parse_row_target(model: Model, target: str) -> tuple[Expr, Bounds, bool]:
    """Return the results of `parse_target` for a model that has rows, integrated over any random effects."""
    if isinstance(model, SupportsRandomEffects):
        return effect_targets.parse_population_target(model, target)
    return parse_target(cast(SupportsRows, model).parametrization, model.names, target)


def _remove_known_columns(model: SupportsRows, at: Mapping[str, Any] | None) -> Mapping[str, Any] | None:
    """Return `at` without the family's known columns, or None if the model has no covariates of its own."""
    family = model.family
    if at is None or not (family.known_columns or family.predictor):
        return at
    names = {name for column in family.known_columns.values() for name in (column.name, column.column_name)}
    if isinstance(model, SupportsCovariates):
        names.difference_update(model.design.covariates)
        return {name: at[name] for name in dict(at) if name not in names}
    if unknown_names := [name for name in dict(at) if name not in (*names, "trials")]:
        raise make_unknown_name_error("covariate", unknown_names[0], sorted(names))
    return None


def _substitute_row_constants(model: SupportsRows, expr: Expr, target: str, at: Mapping[str, Any] | None) -> Expr:
    """Replace the family's auxiliary columns, such as `trials`, by their value in `at` or in every row."""
    family = model.parametrization.family
    for name in family.columns[1:]:
        if name in expr.free_names and name in family.known_columns:
            value = read_known_point(family.known_columns[name], at, model.dataset.columns[name])
            expr = substitute_symbols(expr, {name: value})
        elif name in expr.free_names and name not in model.names:
            column = np.atleast_1d(at[name]) if at and name in at else model.dataset.columns[name]
            if column.min() != column.max():
                raise DataError(
                    f"{target} depends on {name}, which varies between rows. Use a parameter as the target."
                )
            expr = substitute_symbols(expr, {name: float(column[0])})
    return expr


def _reject_distribution_function(*arguments: Expr) -> NoReturn:
    raise DataError(f"A mean, a quantile or a probability {SupportsRows.requirement}")


@lru_cache(maxsize=512)
def parse_target(parametrization: Parametrization, names: tuple[str, ...], text: str) -> tuple[Expr, Bounds, bool]:
    """Return the expression of a target of a family's rows, its range, and whether it is a discrete quantile."""
    family = parametrization.public_family
    if text in names:
        bounds = family.ranges.get(text) if text in parametrization.names else None
        return make_symbol(text), (bounds.lower, bounds.upper) if bounds else REAL, False
    functions, known_names = DistributionFunctions(parametrization.family), (*names, *family.fixed_parameters)
    # A parameter that depends on covariates is not among `names`, and stands for its value at `at`.
    modeled = {name: bounds for name, bounds in family.ranges.items() if name not in known_names}
    replaced = _find_replaced_parameters(family, known_names)
    modeled |= {name: bounds for name, (_, bounds) in replaced.items()}
    expr, is_integer = functions.parse_target(text, (*known_names, *modeled))
    functions.bounds |= {make_symbol(name): (bounds.lower, bounds.upper) for name, bounds in modeled.items()}
    target_bounds = functions.bounds.get(expr, REAL)
    if replaced:
        expr = substitute_symbols(expr, {name: value for name, (value, _) in replaced.items()})
    return expr, target_bounds, is_integer


def _find_replaced_parameters(family: Family, known_names: tuple[str, ...]) -> dict[str, tuple[Expr, Range]]:
    """Return the expression and range of the parameter that a nonlinear formula replaces, unless its name is taken."""
    if family.predictor is None or family.base is None or (name := family.predictor.parameter) in known_names:
        return {}
    return {name: (family.to_base[name], family.base.ranges[name])}


def compute_estimate_and_error(
    solution: Solution, quantity: Quantity, covariance: Array | None = None
) -> tuple[Array, Array]:
    """Return the estimate in each group and its delta-method standard error, with NaN where they are undefined."""
    if quantity.is_prediction:
        return quantity.compute_prediction(cast("EffectsSolution[Any]", solution))
    if covariance is None:
        if subsets := get_group_subsets(solution):
            results = [np.array(compute_estimate_and_error(subset, quantity)) for _, subset in subsets]
            value, error = concatenate_in_group_order(subsets, results)
            return value, error
        names = solution.model.names
        if quantity.at is None and quantity.parameter_name in names and not any_true(solution.status):
            index = names.index(quantity.parameter_name)
            return solution.estimates[index], solution.standard_errors[index]
    target = quantity.compile_target(solution.model)
    value, gradient = target.compute_value_and_gradient(solution.point, solution.group_indices)
    direction = solution.apply_covariance(gradient) if covariance is None else matvec(covariance, gradient)
    error = np.sqrt(dot(gradient, direction))
    if any_true(solution.status):
        limit, is_undetermined = solution.evaluate_target_limit(target)
        is_extreme = np.isinf(limit) | (limit == quantity.bounds[0]) | (limit == quantity.bounds[1])
        is_at_boundary = (solution.boundary_signs.any(0) & is_extreme) | is_undetermined
        is_nonregular = (solution.status == Status.NON_REGULAR) & depends_on_nonregular_parameter(solution, quantity)
        value = np.where(solution.is_usable, np.where(is_at_boundary, limit, value), np.nan)
        error = np.where(solution.is_usable & ~is_at_boundary & ~is_nonregular, error, np.nan)
    return value, error


def compute_estimates_and_errors(solution: Solution, quantities: Iterable[Quantity]) -> Array:
    """Return `compute_estimate_and_error` of each quantity: (2, quantities, groups)."""
    return np.array([compute_estimate_and_error(solution, quantity) for quantity in quantities]).swapaxes(0, 1)


def depends_on_nonregular_parameter(solution: Solution, quantity: Quantity) -> bool:
    """Return whether `quantity` depends on a parameter for which asymptotic theory fails in non-regular groups."""
    return any(
        name in quantity.expr.free_names or format_row_parameter(name) in quantity.expr.free_names
        for name in solution.nonregular_parameters
    )
