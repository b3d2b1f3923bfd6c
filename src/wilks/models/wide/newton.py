"""Newton's method on a bordered information matrix, with or without linear constraints."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from wilks.data.designs.sparse_design import ColumnBlock, compute_cross_products, compute_level_blocks
from wilks.models.wide.likelihood import WideLikelihood
from wilks.numerics.arrays import Array
from wilks.numerics.bordered import BorderedMatrix, invert_blocks, to_dense
from wilks.numerics.linalg import solve_or_nan
from wilks.optimize.structured_newton import NewtonSettings, NewtonStep, maximize_structured_objective

TOLERANCE = 1e-11
"""The final Newton decrement. r* needs the log-determinant, whose error is of the order of its square root."""
_DAMPING_FACTORS = (0.0, 0.01, 0.1, 1.0, 10.0, 1e3)
"""Multiples of the rows' absolute curvature, added in turn until the information is positive definite."""
_MAX_LEVEL_STEP = 3.0
"""In units of `compute_step_unit`. A level's poor start is too small a part of the total for the line search."""


class Evaluation(NamedTuple):
    """The log-likelihood and score at `point`, and the rows' information in the steps: (steps, steps, rows)."""

    point: Array
    value: float
    score: Array
    curvature: Array


NewtonResult: TypeAlias = NewtonStep[Evaluation, BorderedMatrix]


class StepLimits(NamedTuple):
    """The `scores` of the widest factor's levels, (steps, levels), and the longest change in each step, (steps, 1)."""

    scores: Array
    max_steps: Array

    def enlarge_blocks(self, blocks: Array) -> Array:
        """Return the levels' information, scaled to shorten a long step, or made diagonal if it is indefinite."""
        inverse, pivots = invert_blocks(blocks)
        lengths = (np.abs(np.einsum("abl,bl->al", inverse, self.scores)) / self.max_steps).max(0)
        diagonal = np.maximum(np.einsum("aal->al", blocks), np.abs(self.scores) / self.max_steps)
        is_definite = (pivots > 0).all(0) & np.isfinite(lengths)
        return np.where(is_definite, blocks * np.maximum(lengths, 1.0), np.eye(len(blocks))[..., None] * diagonal)


@dataclass(frozen=True)
class WideObjective:
    """The likelihood without its `omitted_rows`, with `added_curvature` on the diagonal where that leaves it flat."""

    model: WideLikelihood
    omitted_rows: Array
    added_curvature: Array
    limit_shift: Array | float = 0.0
    """Added to each point, to take the probabilities of separated outcomes to 0 in the rows that remain."""
    tilt: Array | None = None
    """A linear form that is added to the log-likelihood."""
    added_corner: Any = 0.0
    """A matrix that is added to the information of the coordinates other than the widest factor's levels."""

    @classmethod
    def from_model(cls, model: WideLikelihood) -> Self:
        """Return the objective of all rows."""
        return cls(model, np.zeros(0, dtype=np.intp), np.zeros(len(model.names)))

    def apply_weights(self, values: Array) -> Array:
        """Multiply `values`, which has the rows on its last axis, by their weights in place."""
        values[..., self.omitted_rows] = 0.0
        if self.model.dataset.weights is not None:
            values *= self.model.dataset.weights
        return values

    def evaluate(self, point: Array) -> Evaluation:
        model, count = self.model, len(self.model.coordinate_blocks)
        outputs = self.apply_weights(model.evaluate_rows(model.compute_steps(point + self.limit_shift)))
        curvature = outputs[1 + count :].reshape(count, count, -1)
        value, score = outputs[0].sum(), model.sum_scores(outputs[1 : 1 + count])
        if self.tilt is None:
            return Evaluation(point, value, score, curvature)
        return Evaluation(point, value + self.tilt @ point, score + self.tilt, curvature)

    def compute_step_unit(self, curvature: Array, index: int) -> float:
        """Return a change in the step with this `index` that alters one row's distribution appreciably."""
        model = self.model
        if model.coordinate_blocks[index].can_saturate or model.family.traits.has_levels:
            return 1.0
        return float(np.sqrt(model.dataset.n[0] / np.abs(curvature[index, index]).sum()))

    def assemble_matrix(
        self,
        weights: Array,
        added: Array,
        step_limits: StepLimits | None = None,
        is_symmetric: bool = True,
        blocks: Sequence[tuple[int, ColumnBlock]] = (),
    ) -> BorderedMatrix:
        """Return the cross products of the design, or of `blocks`, for the rows' `weights`, plus diag(`added`).

        With `step_limits`, each level's block is enlarged until its own Newton step is within them.
        """
        model, blocks = self.model, blocks or self.model.column_blocks
        count, order = len(model.level_steps), model.elimination_order
        levels, border = blocks[:count], blocks[count:]
        level_blocks = compute_level_blocks(levels, weights) + np.eye(count)[..., None] * added[model.level_indices]
        corner = to_dense(compute_cross_products(border, border, weights)) + self.added_corner
        corner[np.diag_indices(len(corner))] += added[order[model.level_indices.size :]]
        if step_limits is not None:
            level_blocks = step_limits.enlarge_blocks(level_blocks)
        lower = upper = compute_cross_products(border, levels, weights)
        if not is_symmetric and len(weights) > 1:
            upper = compute_cross_products(border, levels, weights.swapaxes(0, 1))
        return BorderedMatrix(level_blocks, lower, corner, None if is_symmetric else upper, order)

    def factorize_information(
        self, evaluation: Evaluation, step_limits: StepLimits | None = None
    ) -> tuple[BorderedMatrix | None, bool]:
        """Return the information, made positive definite if possible, and whether that took damping."""
        for factor in _DAMPING_FACTORS:
            weights = evaluation.curvature
            if factor:
                magnitudes = np.abs(np.einsum("aar->ar", weights))
                damping = factor * (magnitudes + magnitudes.mean(1, keepdims=True))
                weights = weights + np.eye(len(weights))[..., None] * damping
            if (matrix := self.assemble_matrix(weights, self.added_curvature, step_limits)).is_positive_definite:
                return matrix, factor > 0
        return None, True

    def maximize(self, start: Array, forms: Array | None = None, tolerance: float = TOLERANCE) -> NewtonResult | None:
        """Maximize from `start` with the linear `forms`, (constraints, coordinates), constant. None on failure."""
        compute_step = partial(self._compute_step, np.zeros((0, len(start))) if forms is None else forms)
        return maximize_structured_objective(
            self._evaluate_trial,
            compute_step,
            self._evaluate_trial(start),
            NewtonSettings(tolerance),
            self.model.max_step,
        )

    def _evaluate_trial(self, point: Array) -> Evaluation:
        """Return `evaluate`, with a value of NaN unless it and the score are finite."""
        evaluation = self.evaluate(point)
        is_finite = np.isfinite(evaluation.value + evaluation.score.sum())
        return evaluation if is_finite else evaluation._replace(value=np.nan)

    def _compute_step(self, forms: Array, evaluation: Evaluation) -> NewtonResult | None:
        """Return the Newton step that keeps `forms` constant, or None if there is none."""
        if np.isnan(evaluation.value):
            return None
        score, level_indices = evaluation.score, self.model.level_indices
        is_free = ~forms[:, level_indices].any((0, 1))
        units = np.array([[self.compute_step_unit(evaluation.curvature, index)] for index in self.model.level_steps])
        step_limits = StepLimits(score[level_indices] * is_free, _MAX_LEVEL_STEP * units)
        information, is_damped = self.factorize_information(evaluation, step_limits)
        if information is None:
            return None
        solved = information.solve(np.column_stack([score, forms.T]))
        multipliers = solve_or_nan(forms @ solved[:, 1:], forms @ solved[:, 0])
        step = solved[:, 0] - solved[:, 1:] @ multipliers
        return NewtonStep(evaluation, information, step, step @ (score - multipliers @ forms), is_damped)
