"""Laplace's approximation for any number of factors, which is exact for normal rows.

The score is analytic, including the movement of the mode. The information is its forward difference, which the first
steps for normal rows replace by the average information (Gilmour, Thompson and Cullis, 1995).
"""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from typing import NamedTuple, cast

import numpy as np

from wilks.data.labels import factorize
from wilks.models.effects_solution import FactorRows
from wilks.models.mixed.connected_rows import ConnectedRows, Mode
from wilks.models.mixed.covariance import EffectCovariance
from wilks.models.mixed.integrator import Integrator, LevelPosterior, invert_stacked
from wilks.models.mixed.partition import partition_rows
from wilks.models.mixed.propagation import PropagatedRows
from wilks.models.mixed.rows import ConditionalRows
from wilks.numerics.arrays import Array
from wilks.numerics.linalg import dot, matvec
from wilks.optimize.objective import ObjectiveEvaluation
from wilks.symbolic.graph import Expr

_SAME_POINT_TOLERANCE = 1e-13
"""In `units`: points that are this close differ by rounding error."""


class _Score(NamedTuple):
    """The log-likelihood and its gradient at one `point`."""

    point: Array
    modes: list[Mode]
    value: float
    score: Array


class LaplaceIntegrator(Integrator):
    """Evaluates one problem at a time, as a sum over the independent components of its group.

    `correction` is a quadratic to add in each group: its center, followed by its packed value and derivatives there.
    """

    def __init__(
        self, rows: ConditionalRows, covariance: EffectCovariance, units: Array, correction: Array | None = None
    ) -> None:
        super().__init__(rows, covariance, units)
        self.correction, self.uses_average_information = correction, False
        self.effect_designs = [factor.get_design(rows.dataset) for factor in covariance.factors]
        self._components: dict[int, list[ConnectedRows]] = {}
        self._last_scores: dict[tuple[int, bool], _Score] = {}
        """The last result of the approximation, which shares this, by its group and whether it is restricted."""

    def build_approximation(self) -> Integrator | None:
        if not self.rows.is_linear_normal:
            return None
        approximation = copy(self)
        approximation.uses_average_information = True
        return approximation

    def get_components(self, group: int) -> list[ConnectedRows]:
        if group not in self._components:
            dataset = self.rows.dataset
            indices = dataset.group_offsets[group] + np.arange(dataset.group_sizes[group])
            factors = sorted(self.covariance.factors, key=lambda factor: -len(factor.labels[0]) * factor.dimension)
            codes = [factorize(factor.get_codes(dataset)[indices], factor.name).codes for factor in factors]
            parts = partition_rows(codes) if len(indices) else []
            rows_class = PropagatedRows if self.rows.has_kinks else ConnectedRows
            self._components[group] = [
                rows_class(self.rows, self.covariance, self.effect_designs, group, indices[part]) for part in parts
            ]
        return self._components[group]

    def find_modes(self, point: Array, groups: Array) -> list[LevelPosterior]:
        parts = [
            list(component.list_posteriors(component.find_mode(point[:, problem]), problem))
            for problem, group in enumerate(groups.tolist())
            for component in self.get_components(group)
        ]
        return [LevelPosterior(*map(np.concatenate, zip(*each, strict=True))) for each in zip(*parts, strict=True)]

    def compute_joint_variances(self, point: Array, group: int, loadings: Sequence[FactorRows]) -> Array:
        variances = np.zeros(len(loadings[0].codes))
        for component in self.get_components(group):
            is_member = [
                np.isin(rows.codes, levels.levels) for rows, levels in zip(loadings, component.levels, strict=True)
            ]
            if len(indices := np.flatnonzero(np.any(is_member, 0))):
                own_rows = [rows.select_rows(indices) for rows in loadings]
                variances[indices] += component.compute_joint_variances(component.find_mode(point), own_rows)
        return variances

    def compute_loglik(self, point: Array, groups: Array) -> Array:
        modes = (
            [c.find_mode(own) for c in self.get_components(g)] for own, g in zip(point.T, groups.tolist(), strict=True)
        )
        loglik: Array = np.array([_sum_logliks(each) for each in modes]) + self.evaluate_correction(point, groups)[0]
        return loglik

    def estimate_logliks(self, point: Array, groups: Array, term: Expr) -> Array:
        """For rows with kinks, return the sums of `PropagatedRows.estimate_loglik`, with shape (2, problems)."""
        results = (
            [cast(PropagatedRows, each).estimate_loglik(own_point, term) for each in self.get_components(group)]
            for own_point, group in zip(point.T, groups.tolist(), strict=True)
        )
        return np.array([np.sum(each, 0) for each in results]).reshape(-1, 2).T

    def compute_coefficient_information(self, point: Array, groups: Array) -> Array:
        matrices = [
            sum(each.compute_coefficient_information(each.find_mode(own_point)) for each in self.get_components(group))
            for own_point, group in zip(point.T, groups.tolist(), strict=True)
        ]
        return np.stack(matrices, axis=-1)

    def evaluate(self, point: Array, groups: Array, is_restricted: bool = False) -> ObjectiveEvaluation:
        size = len(point)
        evaluation = ObjectiveEvaluation.create_filled(point.shape, np.nan)
        for problem, group in enumerate(groups.tolist()):
            if (result := self._compute_score(point[:, problem], group, is_restricted)) is None:
                continue
            evaluation.value[problem], evaluation.score[:, problem] = result.value, result.score
            if self.uses_average_information:
                self._last_scores[group, is_restricted] = result
                pairs = zip(self.get_components(group), result.modes, strict=True)
                information = sum(each.compute_average_information(mode, size) for each, mode in pairs)
            else:
                information = self._difference_score(result, group, is_restricted)
            evaluation.information[..., problem] = information
        evaluation.packed += self.evaluate_correction(point, groups)
        return evaluation

    def _compute_score(self, point: Array, group: int, is_restricted: bool) -> _Score | None:
        """Return None if the log-likelihood is not finite."""
        last, components = self._last_scores.get((group, is_restricted)), self.get_components(group)
        self._last_scores.clear()
        if last and (np.abs(point - last.point) < _SAME_POINT_TOLERANCE * self.units[:, group]).all():
            return last
        if not components or not np.isfinite(point).all():
            return None
        modes = [component.find_mode(point) for component in components]
        if not np.isfinite(_sum_logliks(modes)):
            return None
        return _Score(point, modes, *_compute_value_and_score(components, modes, len(point), is_restricted))

    def evaluate_correction(self, point: Array, groups: Array) -> Array:
        """Return the packed value and derivatives of `correction`."""
        if self.correction is None:
            return np.zeros((1, 1))
        center, packed = np.split(self.correction[:, groups], [len(point)])
        quadratic, change = ObjectiveEvaluation(packed, len(point)), point - center
        curvature_term = matvec(quadratic.information, change)
        quadratic.value += dot(change, quadratic.score - 0.5 * curvature_term)
        quadratic.score -= curvature_term
        return quadratic.packed

    def _difference_score(self, center: _Score, group: int, is_restricted: bool) -> Array:
        """Return the information. For normal rows, the coefficients and a constant sigma need no difference."""
        (point, modes, _, score), components, size = center, self.get_components(group), len(center.point)
        information, is_differenced = np.zeros((size, size)), np.ones(size, dtype=bool)
        if self.rows.is_linear_normal:
            span = self.rows.spans[self.rows.effect_index]
            information[span, span] = sum(map(ConnectedRows.compute_coefficient_information, components, modes))
            is_differenced[span] = False
        if self.rows.has_constant_scale:
            is_differenced[scale_index := self.rows.spans[1 - self.rows.effect_index].start] = False
        steps = self.units[:, group].copy()
        steps[self.regression_size :] = np.hypot(steps, point)[self.regression_size :]
        for index in np.flatnonzero(is_differenced).tolist():
            step, shifted = components[0].difference_step * steps[index], point.copy()
            shifted[index] += step
            moved = [each.find_mode(shifted, mode) for each, mode in zip(components, modes, strict=True)]
            information[:, index] = (score - _compute_value_and_score(components, moved, size, is_restricted)[1]) / step
        transposed = np.where(is_differenced, (information + information.T) / 2, information.T)
        information = np.where(is_differenced[:, None], transposed, information)
        if self.rows.has_constant_scale:
            # Multiplying sigma and every root by one factor only divides the sum of squares by its square.
            index, entries = self.rows.effect_index, slice(self.regression_size, None)
            row = -point[entries] @ information[entries]
            squares = sum(np.sum(mode.scores[index] ** 2 / mode.cross_information[0, index]) for mode in modes)
            information[scale_index, span] = information[span, scale_index] = row[span] + 2 * score[span]
            information[scale_index, scale_index] = row[scale_index] + 2 * squares
        return information


def _sum_logliks(modes: list[Mode]) -> float:
    return sum(mode.value - 0.5 * mode.precision.log_determinant for mode in modes)


def _compute_value_and_score(
    components: list[ConnectedRows], modes: list[Mode], size: int, is_restricted: bool
) -> tuple[float, Array]:
    """Sum over the components of one problem."""
    value, covariance = _sum_logliks(modes), None
    if is_restricted:
        information = np.sum(list(map(ConnectedRows.compute_coefficient_information, components, modes)), 0)
        covariance, log_determinant = invert_stacked(information)
        value -= 0.5 * float(log_determinant)
    scores = [each.compute_score(mode, size, covariance) for each, mode in zip(components, modes, strict=True)]
    return value, np.sum(scores, 0)
