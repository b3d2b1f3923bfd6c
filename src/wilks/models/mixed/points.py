"""A target at rows that are conditional on their fitted levels, and integrated over the effects of any others."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from wilks.data.designs.specification import EncodedRows
from wilks.models.effects_solution import FactorRows
from wilks.models.mixed.effects import DIFFERENCE_STEP, RowShifts, differentiate_predictions
from wilks.models.mixed.population import bind_effect_symbols, integrate_placeholders
from wilks.models.parametrization import format_row_parameter
from wilks.models.regression.chain_rule import compute_row_predictors
from wilks.numerics.arrays import Array, Numeric, lazy_property
from wilks.numerics.linalg import get_diagonal
from wilks.symbolic.calculus import differentiate, substitute_symbols
from wilks.symbolic.emit import evaluate_expression
from wilks.symbolic.graph import Expr, make_symbol


@dataclass(frozen=True)
class MixedPoints:
    """The `EffectPoints` of a `MixedSolution`."""

    solution: Any
    rows: EncodedRows
    groups: Array
    columns: Mapping[str, Array]
    factor_rows: Sequence[FactorRows]

    def select_points(self, indices: Array | slice) -> MixedPoints:
        columns = {name: column[indices] for name, column in self.columns.items()}
        factor_rows = [each.select_rows(indices) for each in self.factor_rows]
        return MixedPoints(self.solution, self.rows.select_rows(indices), self.groups[indices], columns, factor_rows)

    def with_solution(self, solution: Any) -> MixedPoints:
        return replace(self, solution=solution)

    @lazy_property
    def shifts(self) -> RowShifts:
        return RowShifts(self.solution, self.groups, self.factor_rows)

    @property
    def is_fitted(self) -> Array:
        return self.shifts.is_fitted

    @property
    def population_rows(self) -> EncodedRows:
        symbols = [name for factor in self.solution.model.factors for name in factor.covariate_symbols]
        covariates = np.vstack([each.design for each in self.factor_rows])[:, None]
        return replace(self.rows, designs={**self.rows.designs, **dict(zip(symbols, covariates, strict=True))})

    def _compute_bindings(self, point: Array) -> tuple[dict[str, Numeric], Array]:
        """Return the parameters and the shifted steps in each row, and the loadings of its new levels."""
        model, designs, groups = self.solution.model, self.rows.designs, self.groups
        conditional_model, space = model.conditional_model, model.conditional_model.parametrization
        steps = [
            compute_row_predictors(designs[name], point[span], groups) if name in designs else point[span.start, groups]
            for name, span in conditional_model.get_coordinate_spans().items()
        ]
        values = *conditional_model.reference_values[:, groups], *steps, *model.compute_parameters(point)[0][:, groups]
        names = (*space.reference_symbols, *space.step_symbols, *model.names)
        bindings = {**model.fixed_parameters, **dict(zip(names, values, strict=True)), **self.columns}
        shifts, loadings = self.shifts.compute_moments(point)
        bindings |= {name: bindings[name] + shift for name, shift in zip(model.shifted_symbols, shifts, strict=True)}
        return {**bindings, **self.rows.offsets}, loadings

    def _evaluate_target(
        self, expr: Expr, bindings: Mapping[str, Numeric], loadings: Array, symbol: str | None = None
    ) -> Array:
        """Return `expr` in each row, or its derivative in any given `symbol`."""
        model, result = self.solution.model, np.empty(len(self.groups))
        working = model.conditional_model.parametrization.working_expressions
        expr = substitute_symbols(expr, {format_row_parameter(name): value for name, value in working.items()})
        has_effects, bindings = loadings.any((0, 1)), {**bindings, **bind_effect_symbols(list(loadings))}
        for is_integrated in np.unique(has_effects).tolist():
            rows = has_effects == is_integrated
            integrated = integrate_placeholders(expr, model.shifted_symbols, is_integrated)
            integrated = differentiate(integrated, symbol) if symbol else integrated
            values = {name: np.broadcast_to(bindings[name], len(rows))[rows] for name in integrated.free_names}
            result[rows] = evaluate_expression(integrated, values)
        return np.where(self.solution.is_usable[self.groups], result, np.nan)

    def _evaluate_at(self, expr: Expr, point: Array) -> Array:
        return self._evaluate_target(expr, *self._compute_bindings(point))

    def compute_values(
        self,
        expr: Expr,
        values: Mapping[str, Numeric] | None = None,
        variance_factor: Numeric = 1.0,
        added_variance: Numeric = 0.0,
    ) -> Array:
        bindings, loadings = self._compute_bindings(self.solution.point)
        added = np.broadcast_to(np.sqrt(added_variance), loadings[:, :1].shape)
        loadings = np.hstack([loadings * np.sqrt(variance_factor), added])
        return self._evaluate_target(expr, {**bindings, **(values or {})}, loadings)

    def compute_gradients(self, quantity: Any) -> Array:
        return self.differentiate_values(quantity.expr)

    def differentiate_values(self, expr: Expr) -> Array:
        point, errors = self.solution.point, np.nan_to_num(np.sqrt(get_diagonal(self.solution.covariance)))
        steps = DIFFERENCE_STEP * np.minimum(errors, self.solution.model.max_step)
        offsets = (0.0, *(np.eye(len(point))[..., None] * steps))
        value, *moved = (self._evaluate_at(expr, point + offset) for offset in offsets)
        return np.nan_to_num((np.array(moved) - value) / steps[:, self.groups])

    def _linearize_target(self, expr: Expr) -> tuple[Array, RowShifts]:
        """Return a scale for each row, and the shifts whose sum times that scale is `expr` to first order."""
        model, arguments = self.solution.model, self._compute_bindings(self.solution.point)
        derivatives = np.array([self._evaluate_target(expr, *arguments, symbol) for symbol in model.shifted_symbols])
        scales = np.abs(derivatives).max(0)
        directions = np.nan_to_num(derivatives / scales)
        pairs = zip(model.factors, self.factor_rows, strict=True)
        shifts = copy(self.shifts)
        shifts.factor_rows = [FactorRows(codes, z * directions[f.predictor_indices]) for f, (codes, z) in pairs]
        return scales, shifts

    def compute_conditional_variances(self, expr: Expr) -> Array:
        scales, shifts = self._linearize_target(expr)
        return scales**2 * shifts.compute_conditional_variances()

    def compute_value_and_se(self, expr: Expr) -> tuple[Array, Array]:
        value, variance = differentiate_predictions(self.solution, partial(self._evaluate_at, expr), self.groups)
        if self.is_fitted.any():
            scales, shifts = self._linearize_target(expr)
            variance += scales**2 * shifts.compute_squared_errors()
        return value, np.sqrt(variance)

    def compute_predictor_errors(self) -> Array | None:
        model = self.solution.model
        if len(model.predictor_names) > 1 or model.predictor_names[0] not in model.covariate_parameters:
            return None
        return self.compute_value_and_se(make_symbol(*model.shifted_symbols))[1]
