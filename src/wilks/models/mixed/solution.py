"""`MixedSolution`: the diagnosed maximum of a likelihood with random effects, and its predictions."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wilks.data.designs.specification import EncodedRows
from wilks.data.table import Table
from wilks.errors import DataError
from wilks.models.effects_solution import EffectsSolution, FactorRows, LevelEffects
from wilks.models.mixed import diagnosis, effects
from wilks.models.mixed.covariance import apply_chain_rule
from wilks.models.mixed.integrator import invert_stacked
from wilks.models.mixed.likelihood import MixedLikelihood
from wilks.models.mixed.points import MixedPoints
from wilks.models.mixed.search import SearchObjective
from wilks.models.mixed.shifts import ShiftedLikelihood
from wilks.models.mixed.specification import MixedSpecification
from wilks.models.regression.likelihood import RegressionLikelihood
from wilks.models.solution import ModelSpecification, RowSolution, Solution
from wilks.models.target import Target
from wilks.numerics.arrays import Array, lazy_property
from wilks.numerics.linalg import fill_rows_and_columns, get_diagonal
from wilks.optimize.diagnosis import Status, diagnose_convergence, invert_submatrix, set_status_where
from wilks.optimize.newton import OptimizeResult
from wilks.symbolic.graph import Expr

_MAX_REFIT_ITERATIONS = 25
"""A refit starts near its maximum, so one that needs more is diverging."""


@dataclass(eq=False)
class MixedSolution(EffectsSolution[MixedLikelihood]):
    """A solution in which a correlation may have no effect, because an sd is 0."""

    @lazy_property
    def estimates_and_covariance(self) -> tuple[Array, Array]:
        estimates, covariance = super().estimates_and_covariance
        is_undefined = get_diagonal(covariance) == 0
        return estimates, fill_rows_and_columns(covariance, is_undefined, np.nan)

    def can_profile(self, target: Target) -> Array:
        """A function of several correlations that are all at ±1 or undetermined has no gradient to follow."""
        is_used: Any = np.zeros(len(self.point), dtype=bool)
        if target.matrix is not None and target.forms:
            matrix = target.matrix.reshape(len(target.forms), -1, len(self.point))  # A contrast has many rows.
            is_used = matrix[[form in target.expr.free_names for form in target.forms]].any((0, 1))
        is_correlation = np.pad(~self.model.covariance.is_sd, (self.model.regression_size, 0))
        if is_used.sum() < 2 or not is_correlation[is_used].all():
            return self.is_usable
        return self.is_usable & (get_diagonal(self.covariance)[is_used] > 0).any(0)

    def evaluate_target_limit(self, target: Target) -> tuple[Array, Array]:
        limit, is_undetermined = super().evaluate_target_limit(target)
        vanishes = (limit == 0) & (target.compute_value(self.point, self.group_indices) != 0)
        return limit, is_undetermined | vanishes

    def remove_effects(self) -> RowSolution:
        return self._build_row_solution(self.model.conditional_model)

    def condition_on_effects(self) -> RowSolution:
        return self._shift_rows(is_drawn=True)

    def condition_on_modes(self) -> RowSolution:
        return self._shift_rows(is_drawn=False)

    def _shift_rows(self, is_drawn: bool) -> RowSolution:
        if not self.is_usable.any():
            return self.remove_effects()
        shifts = dict(zip(self.model.shifted_symbols, effects.compute_fitted_shifts(self, is_drawn), strict=True))
        return self._build_row_solution(ShiftedLikelihood.from_shifts(self.model.conditional_model, shifts))

    def _build_row_solution(self, model: RegressionLikelihood) -> RowSolution:
        """Return `model`, without the columns of the factors, at the estimates."""
        dataset, size = model.dataset, self.model.regression_size
        columns = {name: c for name, c in dataset.columns.items() if not name.startswith(("@level ", "@effect "))}
        rows = dataset.replace_columns(columns, dataset.designs)
        rows = rows if dataset.chunks is None else rows.attach_chunks(dataset.chunks)
        return Solution(
            ModelSpecification(model.family, regression=model.regression),
            model.with_dataset(rows, model.reference_values),
            self.point[:size],
            self.loglik,
            self.information[:size, :size],
            self.covariance[:size, :size],
            self.status,
            self.boundary_signs[:size],
        )

    def predict_level_effects(self) -> dict[str, LevelEffects]:
        return effects.predict_level_effects(self)

    def encode_levels(self, table: Table | None) -> list[FactorRows]:
        dataset = self.model.conditional_model.dataset
        return [each.get_rows(dataset) if table is None else each.encode_rows(table) for each in self.model.factors]

    def build_points(
        self, rows: EncodedRows, groups: Array, columns: Mapping[str, Array], levels: Sequence[FactorRows]
    ) -> MixedPoints:
        return MixedPoints(self, rows, groups, columns, levels)

    def predict_at_level(self, expr: Expr, at: Mapping[str, Any]) -> tuple[Array, Array]:
        model, design, repeats = self.model, self.model.conditional_model.design, 0 * self.group_indices
        rows = design.encode_point(model.select_regression_covariates(at), design.encoders, design.has_offset)
        levels = self.encode_levels(Table(dict(at)))
        for factor, (codes, covariates) in zip(model.factors, levels, strict=True):
            if len(codes) > 1 or covariates.shape[1] > 1:
                raise DataError("at takes one value of each covariate. For many rows, use predict().")
            if codes[0] < 0 and factor.name in model.find_named_factors(at):
                label = ":".join(str(at[name]) for name in factor.columns)
                raise DataError(f"{label} is not a fitted level of {factor.name}. For a new level, omit it from at=.")
        points = self.build_points(rows, repeats[:1], {}, levels).select_points(repeats)
        return replace(points, groups=self.group_indices).compute_value_and_se(expr)

    def predict_row_sum(self, expr: Expr, indices: Array, columns: Mapping[str, Array]) -> tuple[Array, Array]:
        # With t times the sum added to the rows' log-likelihood, the integral is the sum's cumulant function in t.
        model, size, groups = self.model, self.model.regression_size, self.group_indices
        positions = np.full(model.conditional_model.dataset.row_count, -1)
        positions[indices] = np.arange(len(indices))
        rows = model.rows.add_tilt(expr, {name: c[positions] for name, c in columns.items()}, 1.0 * (positions >= 0))
        integrator = model.build_integrator(rows, np.insert(model.units, size, 1.0, axis=0))
        fitted, inflated = (
            integrator.evaluate(np.insert(model.convert_to_entries(point, groups), size, 0.0, axis=0), groups)
            for point in (self.point, model.inflate_variances(self.point))
        )
        gradient = np.delete(-fitted.information[size], size, axis=0)
        jacobian = model.covariance.compute_root_entries(model.effect_references, self.point[size:], 1)[:, 1:]
        gradient[size:] = (jacobian * gradient[size:, None]).sum(0)
        variance = (inflated.score[size] - fitted.score[size]) ** 2 - inflated.information[size, size]
        return fitted.score[size], np.sqrt(variance + (gradient * self.apply_covariance(gradient)).sum(0))

    def list_studies(self) -> tuple[Array, Array, Array]:
        (factor,), dataset = self.model.factors, self.model.conditional_model.dataset
        _, scores, precisions = self.model.rows.compute_working_rows(self.point[:1])
        values, errors = self.estimates[0] + scores / precisions, (precisions / dataset.row_weights) ** -0.5
        return factor.level_names[factor.get_codes(dataset)], values, errors

    def refit_with_dispersions(self, dispersions: Array) -> MixedSolution:
        return self.refit_model(replace(self.model, dispersions=dispersions))

    def refit_model(self, model: MixedLikelihood) -> MixedSolution:
        """Return the maximum of a modified `model`, from these estimates. A group that has none keeps its status."""
        objective = SearchObjective(model.integrator, model.effect_scales, False, model.min_level_counts)
        entries = np.where(self.is_usable, self.model.convert_to_entries(self.point, self.group_indices), np.nan)
        result = objective.maximize(objective.convert_from_entries(entries), self.group_indices, _MAX_REFIT_ITERATIONS)
        solution = build_solution(self.specification, model, objective, result)
        solution.status = np.where(self.is_usable, solution.status, self.status)
        solution.failure_message = self.failure_message
        return solution


def build_solution(
    specification: MixedSpecification, model: MixedLikelihood, objective: SearchObjective, result: OptimizeResult
) -> MixedSolution:
    """Diagnose `result`, and convert it to the coordinates of `model`, whose reference values it sets."""
    groups, size, covariance = np.arange(model.group_count), objective.size, model.covariance
    status, signs, _ = diagnose_convergence(objective, result, groups)
    location = covariance.locate_boundaries(objective.convert_to_entries(result.point)[size:], objective.scales)
    model.effect_references, point = location.references, np.vstack([result.point[:size], location.steps])
    # The score is 0, so the information transforms with the Jacobian alone.
    multipliers = np.vstack(
        [np.ones((size, len(groups))), location.entry_signs / (objective.scales * np.cosh(result.point[size:]))]
    )
    result.evaluation.information *= multipliers * multipliers[:, None]
    entries = covariance.compute_root_entries(location.references, location.steps, 1)
    information = apply_chain_rule(result.evaluation, entries).information
    status, message = diagnosis.classify_divergence(model, status, signs)
    signs[size:] = np.where(status <= Status.BOUNDARY, location.signs, np.abs(signs[size:]))
    status = set_status_where(status, (status == Status.OK) & signs.any(0), Status.BOUNDARY)
    is_removed = (signs != 0) | np.vstack([np.zeros((size, len(groups)), dtype=bool), location.is_undetermined])
    inverse = invert_submatrix(information, is_removed)
    solution = MixedSolution(specification, model, point, result.evaluation.value, information, inverse, status, signs)
    solution.failure_message = message
    if objective.is_restricted:
        _apply_restricted_conventions(solution)
    return solution


def _apply_restricted_conventions(solution: MixedSolution) -> None:
    """Give the coefficients their generalized least-squares covariance, and the log-likelihood lme4's constant."""
    model = solution.model
    span = model.rows.spans[model.rows.effect_index]
    jacobian = model.compute_parameters(solution.point)[1][span, span].transpose(2, 0, 1)
    solution.loglik = solution.loglik + np.linalg.slogdet(jacobian)[1] + 0.5 * jacobian.shape[1] * math.log(math.tau)
    solution.covariance[span], solution.covariance[:, span] = 0.0, 0.0
    solution.covariance[span, span] = invert_stacked(solution.information[span, span].T)[0].T
    solution.objective_factory = MixedLikelihood.build_restricted_objective
