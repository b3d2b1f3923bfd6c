"""The profile of a target that concerns a few levels, in which all other rows are reduced to a quadratic."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from wilks.models.wide.concentrated import ConcentratedLikelihood, ConditionalMaximum
from wilks.models.wide.expansion import BiasExpansion
from wilks.models.wide.newton import Evaluation, WideObjective
from wilks.models.wide.score_moments import ScoreMoments
from wilks.numerics.arrays import Array
from wilks.numerics.bordered import BorderedMatrix

_MAX_ROW_FRACTION = 1 / 8
"""With more of the rows in the target's levels, little would be saved."""
_MAX_OTHER_EFFECT = 0.02
"""In step units for each standard error of the target. Rows that move less have negligible third derivatives."""


def find_local_rows(expansion: BiasExpansion, forms: Array) -> Array | None:
    """Return the rows of the levels in `forms`, or None unless they are few and the forms hardly move the others."""
    model = expansion.model
    codes, _, first_level = model.widest_factor
    is_local = np.pad(forms[:, model.level_indices].any((0, 1)), (first_level, 0))[codes]
    if not 0 < is_local.mean() < _MAX_ROW_FRACTION:
        return None
    for form, direction in zip(forms, expansion.information.solve(forms.T).T, strict=True):
        effects = np.abs(expansion.compute_effects(direction / np.sqrt(form @ direction))) * ~is_local
        if not (effects.max(1) < _MAX_OTHER_EFFECT * np.array(expansion.step_units)).all():
            return None
    return np.flatnonzero(is_local)


@dataclass(frozen=True, kw_only=True)
class _LocalObjective(WideObjective):
    """The local rows, plus the other rows' profile in the border coordinates, whose information is `added_corner`."""

    center: Array
    added_value: float
    added_score: Array

    def compute_border_change(self, point: Array) -> tuple[Array, Array]:
        """Return the change from `center` in the border coordinates, and `added_corner` times that change."""
        border = self.model.elimination_order[self.model.level_indices.size :]
        change, product = np.zeros((2, len(point)))
        change[border] = point[border] - self.center[border]
        product[border] = self.added_corner @ change[border]
        return change, product

    def evaluate(self, point: Array) -> Evaluation:
        evaluation, (change, product) = super().evaluate(point), self.compute_border_change(point)
        value = evaluation.value + self.added_value + float(change @ (self.added_score - product / 2))
        return evaluation._replace(value=value, score=evaluation.score + self.added_score - product)


class LocalLikelihood(ConcentratedLikelihood):
    """The wide likelihood concentrated on `forms`, in which an evaluation reads only `rows`.

    The other levels are held constant. Their response to the border coordinates is in the quadratic.
    """

    objective: _LocalObjective

    def __init__(
        self, expansion: BiasExpansion, objective: WideObjective, forms: Array, rows: Array, point: Array, loglik: float
    ) -> None:
        model, self.information = objective.model, expansion.information
        subset = model.select_rows(rows)
        codes, level_count, first_level = subset.widest_factor
        self.other_levels = model.level_indices[:, np.bincount(codes, minlength=level_count)[first_level:] == 0].ravel()
        added_curvature = objective.added_curvature.copy()
        added_curvature[self.other_levels], added_curvature[self.information.border_indices] = 1.0, 0.0
        omitted_rows, complement = np.flatnonzero(np.isin(rows, objective.omitted_rows)), self.information.complement
        local = WideObjective(subset, omitted_rows, added_curvature, objective.limit_shift, added_corner=complement)
        maximum = local.evaluate(point)
        # The local rows alone may not determine the border, so their information is found in a sum with the total.
        local_complement = local.assemble_matrix(maximum.curvature, added_curvature).complement - complement
        added_score = np.zeros(len(point))
        added_score[self.information.border_indices] = -maximum.score[self.information.border_indices]
        fields = vars(local) | {"added_corner": complement - local_complement}
        local = _LocalObjective(**fields, center=point, added_value=loglik - maximum.value, added_score=added_score)
        other_biases = expansion.row_biases.copy()
        other_biases[:, rows] = 0.0
        self.bias_score = np.zeros(len(point))
        self.bias_score[self.information.border_indices] = model.sum_scores(other_biases) @ self.information.elimination
        information = local.assemble_matrix(maximum.curvature, added_curvature)
        self.objective = local
        super().__init__(local, forms, local.evaluate(point), information, cache(partial(ScoreMoments, subset, point)))
        self.full_model = model

    def summarize_maximum(
        self, maximum: Evaluation, matrix: BorderedMatrix, forms: Array, is_damped: bool
    ) -> ConditionalMaximum:
        """The other rows change the log-determinants in r* linearly, by their bias score."""
        summary = super().summarize_maximum(maximum, matrix, forms, is_damped)
        change = self.objective.compute_border_change(maximum.point)[0]
        return replace(summary, log_determinant=summary.log_determinant - 2 * float(self.bias_score @ change))

    def sum_moments(self, moments: ScoreMoments, maximum: ConditionalMaximum) -> tuple[Array, BorderedMatrix]:
        covariance, matrix = super().sum_moments(moments, maximum)
        return covariance + self.objective.compute_border_change(maximum.point)[1], matrix

    def complete_changes(self, changes: Array) -> Array:
        completed, information = changes.copy(), self.information
        completed[self.other_levels] = information.elimination[self.other_levels] @ changes[information.border_indices]
        return completed
