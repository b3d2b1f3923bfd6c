"""`ConcentratedLikelihood`: a wide likelihood, maximized over everything but the linear forms of one target."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NoReturn, Self

import numpy as np

from wilks.errors import DataError
from wilks.families.ranges import Range
from wilks.models.capabilities import ScoreProducts, SupportsScores
from wilks.models.target import Target
from wilks.models.wide.newton import Evaluation, WideObjective
from wilks.models.wide.score_moments import ScoreMoments
from wilks.numerics.arrays import Array, lazy_property
from wilks.numerics.bordered import BorderedMatrix
from wilks.numerics.linalg import solve_or_nan
from wilks.optimize.objective import ObjectiveEvaluation
from wilks.symbolic.graph import Expr

_MAX_CACHED_POINTS = 12
"""Enough for the latest points of both confidence limits and of the interpolation of r*."""
_INFORMATION_WEIGHT = 1e-7
"""This multiple of a level's information is added to its score variance, which is 0 if the level fits exactly."""


@dataclass
class ConditionalMaximum:
    """The maximum with the forms at `values`, and the concentrated likelihood's derivatives there."""

    values: Array
    point: Array
    forms: Array
    """The gradients of the constraints at `point`."""
    packed: Array
    tangents: Array
    """The derivative of `point` in `values`."""
    level_information: Array
    log_determinant: float
    """That of the information in the eliminated directions."""
    score_products: tuple[Array, float] | None = None


def _reduce_matrix(matrix: BorderedMatrix, forms: Array) -> tuple[Array, Array, float]:
    """Return the Schur complement of `matrix` on `forms`, the tangents, and the remaining log-determinant."""
    solved = matrix.solve(forms.T)
    reduced = solve_or_nan(forms @ solved, np.eye(len(forms)))
    return reduced, solved @ reduced, matrix.log_determinant - np.linalg.slogdet(reduced)[1]


class ConcentratedLikelihood(SupportsScores):
    """A model of one group whose coordinates are the linear `forms`, (forms, coordinates), of a wide likelihood.

    Its profile paths are those of the full model. A constraint changes the bordered system only by low rank.
    """

    def __init__(
        self, objective: WideObjective, forms: Array, maximum: Evaluation, information: BorderedMatrix, get_moments: Any
    ) -> None:
        self.objective, self.forms, self.get_moments, model = objective, forms, get_moments, objective.model
        self.full_model = model
        self.names, self.covariate_parameters = tuple(f"@form {index}" for index in range(len(forms))), ()
        self.max_step = np.where(forms != 0, np.abs(forms) * model.max_step.T, 0.0).sum(1, keepdims=True)
        self.eliminated_count = forms.shape[1] - len(forms)
        self.maximum = self.summarize_maximum(maximum, information, forms, is_damped=False)
        self.recent_maxima: list[ConditionalMaximum] = []
        self._rebased_models: dict[bytes, ConcentratedLikelihood] = {}

    @property
    def name(self) -> str:
        return self.objective.model.name

    @property
    def ranges(self) -> Mapping[str, Range]:
        return dict.fromkeys(self.names, Range(-np.inf, np.inf))

    @property
    def fixed_parameters(self) -> Mapping[str, float]:
        return self.objective.model.fixed_parameters

    @property
    def observation_counts(self) -> Array:
        return self.full_model.observation_counts

    def count_informative_units(self) -> Array:
        return self.full_model.count_informative_units()

    def select_groups(self, groups: Array) -> Self:
        return self

    def compute_parameters(self, point: Array) -> tuple[Array, Array]:
        return point, np.eye(len(point))[..., None] + np.zeros(point.shape[1])

    def compute_coordinates(self, values: Mapping[str, float]) -> Array:
        return np.array([[values[name]] for name in self.names])

    def compile_target(self, expr: Expr, at: Mapping[str, Any] | None = None) -> Target:
        target = self.full_model.compile_target(expr, at)
        assert target.matrix is not None
        if np.array_equal(target.matrix, self.forms):
            return replace(target, matrix=np.eye(len(self.forms)))
        return replace(target, matrix=np.linalg.lstsq(self.forms.T, target.matrix.T)[0].T)

    def summarize_maximum(
        self, maximum: Evaluation, matrix: BorderedMatrix, forms: Array, is_damped: bool
    ) -> ConditionalMaximum:
        """Return a constrained `maximum`, given the Lagrangian's negative Hessian and the constraints' gradients."""
        information, tangents, log_determinant = _reduce_matrix(matrix, forms)
        packed = np.concatenate([[maximum.value], maximum.score @ tangents, information.ravel()])
        log_determinant = np.nan if is_damped else log_determinant
        point, diagonal = maximum.point, np.einsum("aal->al", matrix.blocks)
        return ConditionalMaximum(forms @ point, point, forms, packed, tangents, diagonal, log_determinant)

    def solve_constrained(self, nearest: ConditionalMaximum, values: Array) -> ConditionalMaximum | None:
        """Return the maximum at `values`, starting along the tangents of `nearest`; or None on failure."""
        result = self.objective.maximize(nearest.point + nearest.tangents @ (values - nearest.values), self.forms)
        return result and self.summarize_maximum(result.evaluation, result.information, self.forms, result.is_damped)

    def _maximize_at(self, values: Array) -> ConditionalMaximum | None:
        """Return the maximum with the forms at `values`, from the nearest one known."""
        if not np.isfinite(values).all():
            return None
        scale = np.sqrt(np.abs(self.maximum.packed[1 + len(values) :: len(values) + 1]))
        nearest = min([self.maximum, *self.recent_maxima], key=lambda m: np.abs(m.values - values) @ scale)
        if np.array_equal(nearest.values, values):
            return nearest
        if (maximum := self.solve_constrained(nearest, values)) is None:
            return None
        maximum.values = values.copy()
        self.recent_maxima = [maximum, *self.recent_maxima[: _MAX_CACHED_POINTS - 1]]
        return maximum

    def __call__(self, point: Array, groups: Array, /) -> ObjectiveEvaluation:
        packed = np.full((len(self.maximum.packed), point.shape[1]), np.nan)
        for index, values in enumerate(point.T):
            if (maximum := self._maximize_at(values)) is not None:
                packed[:, index] = maximum.packed
        return ObjectiveEvaluation(packed, len(point))

    def expand_point(self, point: Array) -> Array:
        """Return the wide likelihood's maximum with the forms at `point`, (forms, 1), or NaN if none is found."""
        maximum = self._maximize_at(point[:, 0])
        changes = np.full(self.forms.shape[1], np.nan) if maximum is None else maximum.point - self.maximum.point
        return self.maximum.point[:, None] + self.complete_changes(changes[:, None])

    def complete_changes(self, changes: Array) -> Array:
        """Return columns of `changes` in the wide coordinates, with those that this model holds constant filled in."""
        return changes

    def _rebase_moments(self, point: Array | None) -> ConcentratedLikelihood:
        """Return the same model, with the covariances of its scores taken under `point` and not the maximum."""
        if point is None or (maximum := self._maximize_at(point[:, 0])) is None or maximum is self.maximum:
            return self
        if (model := self._rebased_models.get(key := point.tobytes())) is None:
            model = copy(self)
            self._rebased_models = dict([*self._rebased_models.items(), (key, model)][-2:])
            vars(model).pop("_base_moments", None)
            model.maximum, model._rebased_models = replace(maximum, score_products=None), {}
            model.recent_maxima = [replace(each, score_products=None) for each in self.recent_maxima]
            model.get_moments = cache(partial(ScoreMoments, self.objective.model, maximum.point))
        return model

    def sum_moments(self, moments: ScoreMoments, maximum: ConditionalMaximum) -> tuple[Array, BorderedMatrix]:
        """Return the covariance of the score with the log-likelihood at `maximum`, and with the score there."""
        objective, row_moments = self.objective, moments(maximum.point)
        row_moments[..., objective.omitted_rows] = 0.0
        added = objective.added_curvature.copy()
        added[objective.model.level_indices] += _INFORMATION_WEIGHT * maximum.level_information
        matrix = objective.assemble_matrix(row_moments[:, 1:], added, is_symmetric=False)
        return objective.model.sum_scores(row_moments[:, 0]), matrix

    @lazy_property
    def _base_moments(self) -> tuple[Array, Array, float]:
        """At the maximum: the score's covariance with the log-likelihood, and `_reduce_matrix` of its variance."""
        covariance, matrix = self.sum_moments(self.get_moments(), self.maximum)
        variance, _, log_determinant = _reduce_matrix(matrix, self.maximum.forms)
        return covariance, variance, log_determinant

    def _compute_score_products(self, values: Array) -> tuple[Array, float]:
        """Return the score products reduced to the forms, and the logarithm of the factor of u that they omit."""
        if (maximum := self._maximize_at(values)) is None:
            return np.full((len(values), 1 + len(values)), np.nan), np.nan
        if maximum.score_products is None:
            base_covariance, _, base_log_determinant = self._base_moments
            covariance, matrix = self.sum_moments(self.get_moments(), maximum)
            reduced, _, log_determinant = _reduce_matrix(matrix, maximum.forms)
            change = reduced @ (maximum.forms @ matrix.solve((covariance - base_covariance)[:, None]))
            log_information_ratio = self.maximum.log_determinant - maximum.log_determinant
            log_factor = log_determinant - base_log_determinant + log_information_ratio / 2
            maximum.score_products = np.hstack([change, reduced]), log_factor
        return maximum.score_products

    def build_score_products(self, point: Array, observed: bool = False) -> ScoreProducts:
        return _ConcentratedScoreProducts(self._rebase_moments(point))

    def compute_eliminated_log_factor(self, point: Array, base_point: Array | None = None) -> Array:
        return np.array([self._rebase_moments(base_point)._compute_score_products(values)[1] for values in point.T])

    def compute_score_variance(self, point: Array, groups: Array) -> Array:
        variances = np.full((len(point), len(point), point.shape[1]), np.nan)
        for index, values in enumerate(point.T):
            if (maximum := self._maximize_at(values)) is not None:
                matrix = self.sum_moments(ScoreMoments(self.objective.model, maximum.point), maximum)[1]
                variances[..., index] = _reduce_matrix(matrix, maximum.forms)[0]
        return variances

    def compute_expected_information(self, point: Array) -> Array:
        return self.compute_score_variance(point, np.zeros(1, dtype=np.intp))

    def sum_score_outer_products(self, point: Array) -> NoReturn:
        raise DataError("A concentrated likelihood has no sandwich covariance.")


class _ConcentratedScoreProducts:
    """`ScoreProducts` whose covariance with the log-likelihood is measured from its value at the maximum."""

    def __init__(self, model: ConcentratedLikelihood) -> None:
        self.model, variance = model, model._base_moments[1]
        self.base_products = np.hstack([np.zeros((len(variance), 1)), variance])[..., None]

    def __call__(self, point: Array, groups: Array) -> Array:
        return np.stack([self.model._compute_score_products(values)[0] for values in point.T], axis=-1)
