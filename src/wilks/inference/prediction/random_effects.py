"""`Fit.predict` with random effects: confidence limits, and the limits of a new observation."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wilks.data.designs.specification import EncodedRows
from wilks.data.files import open_table
from wilks.data.table import Table
from wilks.errors import DataError
from wilks.estimation.dispatch import get_estimator
from wilks.estimation.effect_dispersion import fit_quasi_likelihood
from wilks.families.ranges import Range
from wilks.inference.method_results import METHOD_NAMES
from wilks.inference.population_targets import parse_population_target
from wilks.inference.prediction.point_targets import PointTarget, apply_side, validate_prediction_options
from wilks.inference.prediction.rows import build_new_points, build_training_points
from wilks.inference.random_effects.quasi import find_overdispersed_groups, widen_prediction_errors
from wilks.inference.request import InferenceOptions
from wilks.inference.targets import Quantity
from wilks.inference.wald import LIMIT_SIGNS, build_link_transform
from wilks.models.effects_solution import EffectPoints, EffectsSolution, FactorRows
from wilks.numerics.arrays import Array, lazy_property
from wilks.numerics.special import get_scipy_special


def _describe_factor(name: str, is_fitted: Array) -> str:
    """Return a sentence on which of the rows are conditional on their level of the factor `name`."""
    conditional = f"conditional on the fitted level of {name}"
    integrated = f"integrated over the effects of {name}, as for a new level"
    if is_fitted.all() or not is_fitted.any():
        return f"Predictions are {conditional if is_fitted.all() else integrated}."
    return f"Of {len(is_fitted):,} predictions, {is_fitted.sum():,} {conditional}; the rest {integrated}."


def _parse_quantity(solution: EffectsSolution[Any], text: str, *extra_names: str) -> Quantity:
    expr, bounds, is_integer = parse_population_target(solution.model, text, extra_names)
    return Quantity(text, expr, bounds, None, is_integer)


@dataclass(frozen=True)
class EffectPointTarget(PointTarget):
    """A row with a fitted level has Wald limits, since its target is a prediction and has no profile likelihood."""

    effect_points: EffectPoints

    def select_first(self, count: int) -> EffectPointTarget:
        return replace(
            self,
            points=self.points.select_points(slice(count)),
            effect_points=self.effect_points.select_points(slice(count)),
        )

    @lazy_property
    def estimates(self) -> tuple[Array, Array]:
        return self.effect_points.compute_value_and_se(self.quantity.expr)

    def describe_conditioning(self) -> list[str]:
        points = self.effect_points
        return list(map(_describe_factor, points.solution.model.level_counts, points.is_fitted))

    def compute_confidence_limits(self, method: str, options: InferenceOptions) -> tuple[Array, str | Array]:
        (value, error), quantity, is_fitted = self.estimates, self.quantity, self.effect_points.is_fitted.any(0)
        if method not in ("auto", "wald") and is_fitted.any():
            raise DataError(f'method="{method}" does not apply to a prediction for a fitted level. Use method="auto".')
        scale = build_link_transform(Range(*quantity.bounds))
        center, link_error = scale.forward(value), error * scale.derivative(value)
        used, points = np.full(len(value), "wald", dtype=METHOD_NAMES.dtype), self.effect_points
        is_overdispersed = method == "auto" and is_fitted.any() and find_overdispersed_groups(points.solution)
        if np.any(is_overdispersed):
            quasi = points.with_solution(fit_quasi_likelihood(points.solution).solution)
            other, other_error = quasi.compute_value_and_se(quantity.expr)
            rows = is_fitted & np.asarray(is_overdispersed)[points.groups]
            widened = widen_prediction_errors(center, scale.forward(other), other_error * scale.derivative(other))
            link_error[rows], used[rows] = widened[rows], "quasi"
        limits = scale.inverse(center + LIMIT_SIGNS * options.normal_critical_value * link_error)
        limits = np.where(error == 0, value, limits)
        needs_search = np.asarray(~is_fitted & (method != "wald"))
        return self._replace_wald_limits(points, limits, used, needs_search, method, options)

    def _select_searched_rows(self, indices: Array) -> tuple[EffectsSolution[Any], EncodedRows]:
        return self.effect_points.solution, self.effect_points.select_points(indices).population_rows

    def _count_residual_levels(self) -> Array:
        """Return the fewest levels of a factor in which a row's level is new, less 2 (Higgins and others, 2009)."""
        level_counts = np.array(list(self.effect_points.solution.model.level_counts.values()))[:, self.points.groups]
        return np.maximum(np.where(self.effect_points.is_fitted, np.inf, level_counts).min(0) - 2, 1)

    def compute_observation_limits(self, options: InferenceOptions) -> tuple[Array, Any]:
        """Return quantiles of the mixture over the effects, whose variance is increased for the estimates' error."""
        points, special, tail = self.effect_points, get_scipy_special(), options.tail_probability
        solution, model, groups = points.solution, points.solution.model, self.points.groups
        self._require_all_columns()
        df, predictor_errors = self._count_residual_levels(), points.compute_predictor_errors()
        # The MLE of a variance is biased by the degrees of freedom that the mean takes.
        bias = 1.0 if get_estimator(solution).is_restricted else 1 + 1 / (df + 1)
        level_tail = np.full(len(groups), tail)
        if model.has_nuisance_parameters:
            residual_df = np.maximum(model.observation_counts - model.regression_size - 1, 1)[groups]
            level_tail = special.ndtr(special.stdtrit(residual_df, tail))
        inflation = np.maximum(np.nan_to_num(special.stdtrit(df, tail) / special.ndtri(level_tail), nan=1.0), 1.0)
        variances = bias * inflation**2, 0.0 if predictor_errors is None else (predictor_errors * inflation) ** 2
        quantity = _parse_quantity(solution, "quantile(`@tail`)", "@tail")

        def compute_quantiles(deviates: Array) -> Array:
            tails = special.ndtr(deviates)
            return np.array([points.compute_values(quantity.expr, {"@tail": each}, *variances) for each in tails])

        limits = compute_quantiles(deviates := -LIMIT_SIGNS * special.ndtri(level_tail))
        if predictor_errors is None:
            # The error of a curve is no shift of one coefficient, so it widens the quantiles' levels instead.
            median, error = points.compute_value_and_se(_parse_quantity(solution, "quantile(0.5)").expr)
            ratios = np.nan_to_num(deviates * error * inflation / (limits - median), posinf=0.0, neginf=0.0)
            limits = compute_quantiles(deviates * np.hypot(1, ratios))
        return apply_side(
            quantity.convert_to_reported(limits),
            options.side,
            quantity.convert_to_reported(np.array(quantity.bounds)).tolist(),
        ), "wald"


def build_effect_target(
    solution: Any, labels: Array | None, call: Mapping[str, Any], data: Any, target: str, offset: Any, trials: Any
) -> tuple[PointTarget, tuple[int, ...], Array | None]:
    """Return the target at the requested rows, the shape of its results, and the input indices of fitted rows."""
    conditional = solution.remove_effects()
    validate_prediction_options(conditional, target, offset, trials)
    quantity, model, row_indices = _parse_quantity(solution, target), solution.model.conditional_model, None
    if data is None and offset is None and trials is None:
        points, row_indices = build_training_points(conditional)
        order = slice(None) if model.design.source_indices is None else np.argsort(model.design.source_indices)
        factor_rows = [rows.select_rows(order) for rows in solution.encode_levels(None)]
        shape: tuple[int, ...] = (len(row_indices),)
    else:
        factor_rows = solution.encode_levels(Table({}) if data is None else open_table(data))
        lengths = {size for codes, design in factor_rows for size in (len(codes), design.shape[1])} - {1}
        if lengths and not model.design.has_user_offset:
            offset = np.zeros(max(lengths))  # It gives the row count, if the fixed part uses no column.
        needs_trials = "trials" in quantity.expr.free_names
        points, shape = build_new_points(
            conditional, labels, call, data, offset, trials, needs_trials, quantity.expr.free_names
        )
        if lengths - set(shape[-1:]):
            raise DataError("The columns of the new rows differ in length. Give one value for each row.")
        rows = np.arange(len(points.groups))
        factor_rows = [FactorRows(codes[rows % len(codes)], z[:, rows % z.shape[1]]) for codes, z in factor_rows]
    effect_points = solution.build_points(points.rows, points.groups, points.columns, factor_rows)
    return EffectPointTarget(points, quantity, effect_points), shape, row_indices
