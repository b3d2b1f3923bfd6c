"""`WideSolution`: a fit whose covariance is applied through a factorization, and is formed only on request."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np
from scipy import linalg

from wilks.data.designs.sparse_design import require_dense_size
from wilks.errors import NonRegularError
from wilks.models.base import TargetSpecification
from wilks.models.level_limits import resolve_level_limit
from wilks.models.regression.maximum import estimate_regression
from wilks.models.regression.separated_solution import DampedLikelihood
from wilks.models.solution import ModelSpecification, Pivot, Solution, restore_infinities
from wilks.models.target import LinearForms, Target
from wilks.models.wide.concentrated import ConcentratedLikelihood
from wilks.models.wide.concentrated_solution import ConcentratedSolution
from wilks.models.wide.deferred_matrices import DEFERRED_FIELDS, DeferredMatrices
from wilks.models.wide.expansion import MIN_EXPANDED_ROWS, BiasExpansion
from wilks.models.wide.godambe import GodambeInformation
from wilks.models.wide.likelihood import WideLikelihood
from wilks.models.wide.local import LocalLikelihood, find_local_rows
from wilks.models.wide.newton import WideObjective
from wilks.models.wide.row_sum import RowSumLikelihood, SparseRowSumTarget
from wilks.models.wide.sandwich import SparseJackknife, build_sandwich, sum_unit_scores
from wilks.models.wide.score_moments import ScoreMoments
from wilks.models.wide.separation import Separation
from wilks.numerics.arrays import Array, ignore_float_errors, lazy_property
from wilks.numerics.bordered import BorderedMatrix, embed_columns, to_dense
from wilks.numerics.tolerances import INFINITE_COORDINATE
from wilks.optimize.diagnosis import Status
from wilks.optimize.objective import Objective

_MIN_FORM_LIMIT, _MAX_FORM_LIMIT, _MAX_FORM_ELEMENTS = 32, 200, 2**20
"""Each linear form adds a solve to every Newton step, and a vector over the coordinates to each cached maximum."""
_MAX_CACHED_TARGETS = 8
_RANK_TOLERANCE = 1e-10
"""A linear form of unit length this near to the span of a target's other forms adds no coordinate."""


@dataclass(eq=False, repr=False, kw_only=True)
class WideSolution(DeferredMatrices, Solution[WideLikelihood, ModelSpecification]):
    """One group's fit."""

    factorization: BorderedMatrix
    """The information of the limiting model, in which each direction of `separation` is held constant."""
    separation: Separation
    step_unit: float
    axis_boundary_signs: Array
    """`boundary_signs` of the parameters without covariates."""
    sandwich: GodambeInformation | None = None

    @classmethod
    def from_maximum(
        cls,
        specification: ModelSpecification,
        model: WideLikelihood,
        point: Array,
        loglik: float,
        separation: Separation,
        **fields: Any,
    ) -> Self:
        """Return the solution at a vector `point`, with the status that `separation` implies, and further `fields`."""
        signs = np.sign(separation.directions @ np.ones((len(separation.pivots), 1))).astype(np.int8)
        status = np.array([Status.BOUNDARY if len(separation.pivots) else Status.OK], dtype=np.int8)
        fields = {**DEFERRED_FIELDS, "axis_boundary_signs": 0 * signs, **fields}
        arrays = point[:, None], np.array([loglik])
        return cls(specification, model, *arrays, status=status, boundary_signs=signs, separation=separation, **fields)

    def compute_dense_matrix(self, name: str) -> Array:
        if name == "information":
            return self.model(self.point, self.group_indices).information
        is_free = ~np.isin(np.arange(len(self.point)), self.separation.pivots)
        covariance: Array = self.covariance_operator.solve(np.diag(1.0 * is_free)) * is_free[:, None]
        return covariance[..., None]

    def build_objective(self, forms: Array | None = None) -> WideObjective:
        """Return the function to maximize under constraints on the linear `forms`."""
        return self.separation.build_objective(self.model, self.step_unit, forms)

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if name not in ("score_moments", "expansion", "_concentrated", "dense_solution")
        }

    @property
    def covariance_operator(self) -> BorderedMatrix | GodambeInformation:
        return self.sandwich or self.factorization

    @property
    def has_score_sandwich(self) -> bool:
        return self.sandwich is not None

    @property
    def max_concentrated_forms(self) -> float:
        return min(max(_MAX_FORM_ELEMENTS // len(self.point), _MIN_FORM_LIMIT), _MAX_FORM_LIMIT)

    @property
    def information_rank(self) -> Array:
        return np.array([len(self.point) - len(self.separation.pivots)])

    def apply_covariance(self, vectors: Array, is_model_based: bool = False) -> Array:
        return (self.factorization if is_model_based else self.covariance_operator).solve(vectors)

    def transform_covariance(self, gradients: Array, is_model_based: bool = False) -> Array:
        operator = self.factorization if is_model_based else self.covariance_operator
        return (gradients[..., 0] @ operator.solve(gradients[..., 0].T))[..., None]

    def compute_form_covariances(self, first: LinearForms, second: LinearForms, groups: Array) -> Array:
        matrices, offsets = (first.multipliers.T, second.multipliers.T), (first.span.start, second.span.start)
        return self.covariance_operator.compute_inverse_forms(*matrices, *offsets)

    def _sum_unit_scores(self) -> tuple[Any, Array]:
        return sum_unit_scores(self.score_model, self.point, self.separation.find_certain_rows())

    def apply_sandwich_covariance(self) -> WideSolution:
        sandwich, df = build_sandwich(self.factorization, *self._sum_unit_scores())
        return self._replace_df(df, sandwich=sandwich, **DEFERRED_FIELDS)

    def build_jackknife(self) -> SparseJackknife:
        objective = self.separation.build_objective(self.model, self.step_unit)
        return SparseJackknife(objective, self.point, self.factorization, *self._sum_unit_scores())

    @property
    def profile_boundary_signs(self) -> Array:
        return self.axis_boundary_signs

    @lazy_property
    def objective(self) -> Objective:
        if self.objective_factory:
            return self.objective_factory(self.model)
        return DampedLikelihood(self.model) if len(self.separation.pivots) else self.model

    @lazy_property
    def limit_point(self) -> Array:
        return np.where(self.axis_boundary_signs != 0, self.axis_boundary_signs * INFINITE_COORDINATE, self.point)

    @lazy_property
    def jacobian_and_limit_signs(self) -> tuple[Any, Array]:
        """The Jacobian of the reported parameters, and the sign of each one's limit along the separation."""
        jacobian = self.model.compute_sparse_parameters(self.point[:, 0])[1]
        return jacobian, self.separation.compute_limit_signs(jacobian)

    @lazy_property
    def estimates(self) -> Array:
        values = restore_infinities(self.model.compute_sparse_parameters(self.limit_point[:, 0])[0])
        signs = self.jacobian_and_limit_signs[1] if self.status[0] else np.zeros(len(values))
        is_separated = (signs != 0) & (self.axis_boundary_signs[:, 0] == 0)
        values[is_separated] = signs[is_separated] * np.inf
        return values[:, None]

    @lazy_property
    @ignore_float_errors
    def standard_errors(self) -> Array:
        jacobian, signs = self.jacobian_and_limit_signs
        variances = np.maximum(self.covariance_operator.compute_inverse_forms(jacobian, jacobian), 0.0)
        return np.where(signs == 0, np.sqrt(variances), np.nan)[:, None]

    @lazy_property
    def estimates_and_covariance(self) -> tuple[Array, Array]:
        jacobian, signs = self.jacobian_and_limit_signs
        covariance = jacobian @ (jacobian @ self.covariance[..., 0]).T
        return self.estimates, np.where((signs == 0) & (signs == 0)[:, None], covariance, np.nan)[..., None]

    def evaluate_target_limit(self, target: Target) -> tuple[Array, Array]:
        assert target.matrix is not None
        signs = self.separation.compute_limit_signs(target.matrix)[:, None]
        forms = np.where(signs != 0, signs * INFINITE_COORDINATE, target.matrix @ self.point)
        limit = restore_infinities(replace(target, matrix=None).compute_value(forms, self.group_indices))
        if self.model.family.traits.has_levels and signs.any():
            value, gradient = target.compute_value_and_gradient(self.point, self.group_indices)
            drift = np.abs(gradient.T @ self.separation.directions).sum(1)
            limit, is_regular = resolve_level_limit(value, limit, drift, np.abs(gradient).sum(0))
            return limit, ~is_regular
        is_axis = (target.matrix @ self.axis_boundary_signs) != 0
        if isinstance(target, SparseRowSumTarget) and (signs == 0).any():
            return limit, np.isnan(limit)  # The other rows determine its standard error.
        return limit, ((signs != 0) & ~is_axis).any(0)

    def compute_divergence_signs(self, forms: Any, span: slice, groups: Array) -> Array | None:
        if len(self.separation.pivots) == np.count_nonzero(self.axis_boundary_signs):
            return None
        if self.axis_boundary_signs[span].any():
            return np.zeros(len(groups))
        return self.separation.compute_limit_signs(embed_columns(forms.T, span.start, len(self.point)))

    @lazy_property
    def score_moments(self) -> ScoreMoments:
        return ScoreMoments(self.model, self.point[:, 0])

    @property
    def _can_expand(self) -> bool:
        is_regular = not self.objective_factory and not self.model.has_parameter_dependent_support
        return is_regular and self.model.dataset.row_count >= MIN_EXPANDED_ROWS

    @lazy_property
    def expansion(self) -> BiasExpansion:
        return BiasExpansion(self.build_objective(), self.point[:, 0], self.factorization)

    def build_pivots(self, gradients: Array) -> list[Pivot | None]:
        return self.expansion.build_pivots(gradients) if self._can_expand else super().build_pivots(gradients)

    @lazy_property
    def dense_solution(self) -> Solution:
        """The same fit by the dense search, for a target that is a function of many rows."""
        require_dense_size(len(self.point))
        return estimate_regression(self.specification, self.model.dataset)

    @lazy_property
    def _concentrated(self) -> dict[bytes, Solution]:
        """The latest concentrated solutions, so that an interval and a test share their constrained maxima."""
        return {}

    def partition_targets(self, targets: Sequence[TargetSpecification]) -> Iterable[tuple[slice, Solution]]:
        return ((slice(index, index + 1), self.concentrate_on_target(each)) for index, each in enumerate(targets))

    def concentrate_on_target(self, *targets: TargetSpecification) -> Solution:
        compiled = [target.compile_target(self.model) for target in targets]
        matrices: list[Any] = [target.matrix for target in compiled]
        first, cache = compiled[0], self._concentrated
        form_count = sum(matrix.shape[0] for matrix in matrices)
        is_row_sum = isinstance(first, SparseRowSumTarget) and len(first.step_indices) == len(first.forms)
        if is_row_sum and len(targets) == 1 and form_count > _MIN_FORM_LIMIT:
            row_sum = cast(SparseRowSumTarget, first)
            forms = first.compute_value_and_gradient(self.point, self.group_indices)[1].T
        elif form_count <= self.max_concentrated_forms:
            forms, row_sum = _select_independent_forms(np.vstack([*map(to_dense, matrices)])), None
        else:
            return self.dense_solution
        if (solution := cache.get(key := forms.tobytes() + b"sum" * bool(row_sum))) is None:
            solution = self._concentrate_on_forms(forms, row_sum)
            self._concentrated = dict([*cache.items(), (key, solution)][-_MAX_CACHED_TARGETS:])
        return solution

    def _concentrate_on_forms(self, forms: Array, row_sum: SparseRowSumTarget | None) -> Solution:
        """Concentrate on `forms`, or on a `row_sum` whose gradient they are, with its separated rows at their limit."""
        linear_forms = forms * (row_sum is None)
        signs = self.separation.compute_limit_signs(linear_forms)
        objective = self.build_objective(linear_forms)
        if row_sum is None and (rows := self._find_local_rows(forms, signs)) is not None:
            local = LocalLikelihood(self.expansion, objective, forms, rows, self.point[:, 0], self.loglik[0])
            return self.build_concentrated_solution(local, signs)
        maximum, information = objective.evaluate(self.point[:, 0]), self.factorization
        if signs.any():
            if (damped := objective.factorize_information(maximum)[0]) is None:
                raise NonRegularError("The data are separated, and the other rows do not determine this target.")
            information = damped
        arguments = maximum, information, lambda: self.score_moments
        model = (
            ConcentratedLikelihood(objective, forms, *arguments)
            if row_sum is None
            else RowSumLikelihood(objective, row_sum, *arguments)
        )
        return self.build_concentrated_solution(model, signs)

    def _find_local_rows(self, forms: Array, signs: Array) -> Array | None:
        """Return `find_local_rows`, unless the forms would free a separated level on which another depends."""
        has_dependent_levels = signs.any() and self.separation.rounds.any()
        return find_local_rows(self.expansion, forms) if self._can_expand and not has_dependent_levels else None

    def build_concentrated_solution(self, model: ConcentratedLikelihood, signs: Array) -> Solution:
        """Return the fit in the coordinates of `model`, whose limits along the separation have these `signs`."""
        forms, point = model.forms, model.maximum.values[:, None]
        is_finite, evaluation = signs == 0, model(point, self.group_indices)
        covariance = forms @ self.factorization.solve(forms.T) * (is_finite & is_finite[:, None])
        return ConcentratedSolution(
            self.specification,
            model,
            point,
            evaluation.value,
            evaluation.information,
            covariance[..., None],
            np.array([Status.BOUNDARY if signs.any() else Status.OK], dtype=np.int8),
            np.nan_to_num(signs, nan=1.0).astype(np.int8)[:, None],
            has_kinks=self.has_kinks,
            full_solution=self,
            level_signs=np.where((forms @ self.axis_boundary_signs)[:, 0] != 0, 0.0, signs),
        )


def _select_independent_forms(matrix: Array) -> Array:
    """Return linearly independent rows of `matrix` that span all of them."""
    if len(matrix) == 1:
        return matrix
    lengths = np.linalg.norm(matrix, axis=1)
    upper, order = linalg.qr(matrix.T / np.where(lengths > 0, lengths, 1.0), mode="r", pivoting=True)
    independent: Array = matrix[np.sort(order[np.flatnonzero(np.abs(upper.diagonal()) > _RANK_TOLERANCE)])]
    return independent
