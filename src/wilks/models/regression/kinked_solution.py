"""`KinkedSolution`: what a sandwich covariance needs from a regression whose log-density has a kink."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wilks.data.dataset import EXACT, OFFSET, Dataset
from wilks.models.regression.chain_rule import compute_row_predictors
from wilks.models.regression.likelihood import RegressionLikelihood
from wilks.models.regression.smoothing import TOLERANCE_PER_WIDTH, SmoothedRegressionLikelihood, smooth_kinks
from wilks.models.regression.starting_values import compute_cross_products
from wilks.models.solution import ModelSpecification, Solution
from wilks.models.tilting import SupportsTilting
from wilks.numerics.arrays import Array, lazy_property
from wilks.numerics.linalg import dot, invert_positive_definite, matvec
from wilks.optimize.damped_objective import DampedObjective
from wilks.optimize.newton import maximize_objective
from wilks.symbolic.calculus import differentiate
from wilks.symbolic.emit import evaluate_expression
from wilks.symbolic.graph import ZERO

KINK_TOLERANCE = 1e-5
"""A row this near its kink, relative to the typical distance, is on it. The fit leaves such rows 500 times nearer."""
_TILT_WIDTHS = 5.0 ** -np.arange(1, 5)
"""The successive smoothing widths of a tilted maximum. The last is near that of a profile."""
_FIXING_CURVATURE = 1e30
"""Added to the information of a coordinate, it makes the Newton steps in that coordinate vanish."""
_SPREAD_ITERATIONS, _SPREAD_OFFSET = 6, 0.2
"""Each iteration fits log(distance + offset * spread), so the rows on a kink have bounded effect."""
_RANK_TOLERANCE = 1e-10
"""The powers of the rank of an index with few distinct values are collinear to within this."""
_MIN_SCALE_INFLUENCE = 1e-8
"""A smaller fraction of a target's variance that is due to the other parameters is rounding error."""


class _RowKinks(NamedTuple):
    """The position of each row's kink in the modeled step, relative to the estimate, and its score on each side."""

    residuals: Array
    mean_distances: Array
    score_before: Array
    score_after: Array
    is_piecewise_linear: bool
    """Whether a row's score has only those two values."""


def _smooth_in_ranks(dataset: Dataset, index: Array, values: Array) -> Array:
    """Return each group's fit of `values` by a quadratic in the rank of `index`, on which no row has leverage."""
    groups = dataset.compute_group_indices()
    # Tied rows share their mean rank, so that counts= equals repeated rows.
    _, ties = np.unique(groups + 1j * index.astype(np.float32), return_inverse=True)
    totals, group_totals = np.bincount(ties, dataset.row_weights), np.bincount(groups, dataset.row_weights)
    ranks = ((totals.cumsum() - totals / 2)[ties] - (group_totals.cumsum() - group_totals)[groups]) / group_totals[
        groups
    ]
    basis = np.array([ranks**0, ranks, ranks**2])
    inverse = np.linalg.pinv(dataset.sum_by_group(basis[:, None] * basis).T, _RANK_TOLERANCE, hermitian=True).T
    return dot(basis, matvec(inverse, dataset.sum_by_group(basis * values))[:, groups])


@dataclass(eq=False, repr=False)
class KinkedSolution(SupportsTilting, Solution[RegressionLikelihood, ModelSpecification]):
    """The data's curvature in a row is the jump in its score over its spread, which is fitted to the residuals."""

    @property
    def modeled_span(self) -> slice:
        return self.model.get_coordinate_spans()[self.model.modeled_parameter]

    @lazy_property
    def score_model(self) -> RegressionLikelihood:
        return SmoothedRegressionLikelihood(self.model, KINK_TOLERANCE)

    def compute_predictors(self, coordinates: Array) -> Array:
        """Return the main design times each group's `coordinates`."""
        dataset = self.model.dataset
        design = dataset.designs[self.model.modeled_parameter]
        return compute_row_predictors(design, coordinates, dataset.compute_group_indices())

    def sum_columns(self, values: Array) -> Array:
        """Return each group's weighted sum of the main design's columns times the rows' `values`."""
        dataset = self.model.dataset
        return dataset.sum_by_group(dataset.designs[self.model.modeled_parameter] * values)

    def solve_gram(self, weights: Array | float, right_sides: Array) -> Array:
        """Solve each group's normal equations of the main design, with further `weights` for the rows."""
        dataset = self.model.dataset
        design = dataset.designs[self.model.modeled_parameter]
        gram = compute_cross_products(dataset, design * weights, design)
        return matvec(invert_positive_definite(gram)[0], right_sides)

    @lazy_property
    def _row_kinks(self) -> _RowKinks:
        model, dataset, space = self.model, self.model.dataset, self.model.parametrization
        groups, step = dataset.compute_group_indices(), f"@step {model.modeled_parameter}"
        inputs = {OFFSET: 0.0, **dataset.columns}
        inputs |= zip(space.reference_symbols, model.reference_values[:, groups], strict=True)
        inputs |= zip(space.step_symbols, model.compute_row_steps(self.point, groups), strict=True)
        term = space.get_loglik_term(EXACT)[0]
        kink, score = smooth_kinks(term)[1][0], differentiate(term, step)
        distances = np.abs(residuals := -evaluate_expression(kink / differentiate(kink, step), inputs))
        means = (dataset.sum_by_group(distances) / dataset.n)[groups]
        before, after = (
            evaluate_expression(score, inputs | {step: inputs[step] + side * (distances + means)}) for side in (-1, 1)
        )
        return _RowKinks(residuals, means, before, after, differentiate(score, step) is ZERO)

    @property
    def mean_kink_distances(self) -> Array:
        """For each row, its group's mean distance from the kink, in the modeled step."""
        return self._row_kinks.mean_distances

    def _estimate_spreads(self) -> Array:
        """Return each row's typical residual, which is log-quadratic in the rank of a linear index of the design.

        The estimate's own error would hide the most precise rows, so the residuals are those of a weighted refit.
        """
        kinks, dataset = self._row_kinks, self.model.dataset
        residuals, spreads = kinks.residuals, kinks.mean_distances
        for _ in range(_SPREAD_ITERATIONS):
            logs = np.log((np.abs(residuals) + _SPREAD_OFFSET * spreads) / kinks.mean_distances)
            index = self.compute_predictors(self.solve_gram(1.0, self.sum_columns(logs)))
            spreads = kinks.mean_distances * np.exp(_smooth_in_ranks(dataset, index, logs))
            weights = 1 / spreads / np.maximum(spreads, np.abs(residuals))
            shift = self.compute_predictors(self.solve_gram(weights, self.sum_columns(weights * residuals)))
            residuals = residuals - np.nan_to_num(shift)
        return spreads

    @lazy_property
    def _row_weights(self) -> tuple[Array, Array]:
        """Each row's curvature under the model, and under the data, with equal means in each group."""
        dataset, spreads = self.model.dataset, self._estimate_spreads()
        jumps = np.abs(self._row_kinks.score_before - self._row_kinks.score_after)
        ratios = dataset.sum_by_group(jumps**2) / dataset.sum_by_group(jumps / spreads)
        return jumps**2, jumps / spreads * ratios.repeat(dataset.group_sizes)

    def compute_sign_error(self, gradient: Array, direction: Array) -> Array:
        kinks, dataset, span = self._row_kinks, self.model.dataset, self.modeled_span
        if not kinks.is_piecewise_linear or dataset.kinds is not None or dataset.clusters is not None:
            return np.full(direction.shape[1], np.nan)
        variances = -kinks.score_before * kinks.score_after * self.compute_predictors(direction[span]) ** 2
        variance = dataset.sum_by_group(variances * dataset.row_weights if dataset.has_sampling_weights else variances)
        terms = np.abs(direction * gradient)
        is_in_span = terms[span].sum(0) >= (1 - _MIN_SCALE_INFLUENCE) * terms.sum(0)
        return np.where(is_in_span, np.sqrt(variance), np.nan)

    def adjust_gradient(self, gradient: Array) -> Array:
        (model_weights, data_weights), adjusted = self._row_weights, gradient.copy()
        direction = self.solve_gram(data_weights, gradient[self.modeled_span])
        adjusted[self.modeled_span] = self.sum_columns(model_weights * self.compute_predictors(direction))
        return adjusted

    def compute_tilted_step(self, tilt: Array, step: Array) -> Array:
        is_searched = np.zeros((len(tilt), 1), dtype=bool)
        is_searched[self.modeled_span] = True
        point, tilt = self.point + step * is_searched, tilt * is_searched
        for width in _TILT_WIDTHS:
            point = self.maximize_tilted(width, tilt, _FIXING_CURVATURE * ~is_searched[:, 0], point)
        return np.where(is_searched, point - self.point, step)

    def maximize_tilted(self, width: float, tilt: Array, added_curvature: Array, start: Array) -> Array:
        """Return the tilted maximum of the likelihood smoothed over `width`, or NaN."""
        damping = np.broadcast_to(added_curvature[:, None], tilt.shape)
        objective = DampedObjective(SmoothedRegressionLikelihood(self.model, width), damping, tilt)
        result = maximize_objective(objective, start, self.group_indices, TOLERANCE_PER_WIDTH * width)
        return np.where(result.converged, result.point, np.nan)
