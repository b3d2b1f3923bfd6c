"""The per-row covariances of scores and log-likelihoods from which r* is computed."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from wilks.data.dataset import OFFSET, Dataset
from wilks.models.expectation import are_expectations_reliable, build_expected_likelihood
from wilks.models.regression.likelihood import RegressionLikelihood
from wilks.models.wide.expansion import MIN_EXPANDED_ROWS
from wilks.models.wide.likelihood import RowEvaluator, WideLikelihood
from wilks.numerics.arrays import BLOCK_SIZE, Array, Numeric, lazy_property

_MIN_EMPIRICAL_LEVEL_SIZE = 30
"""Sums over a level's observed rows are biased by about 1 / rows, which from this many is negligible."""
_REPLICATE_COUNT = 24
"""Simulated values for each row, which divide that bias by as much."""
_ROWS_PER_BLOCK = BLOCK_SIZE // 4
_GRID_SIZE = 256
"""Linear interpolation between this many predictors has a relative error near 1e-4, which cancels from r*."""
_CHANGE_NODES, _MAX_TABULATED_CHANGE = np.array([-0.95, -0.59, 0.0, 0.59, 0.95]), 1.0
"""Chebyshev's points, whose polynomial is as accurate over this change in standard deviations of one row."""


class ScoreMoments:
    """For each row, the mean of (score at `point`) * (log-likelihood, score at another point), all in the steps.

    The mean is over quadrature nodes, over simulated values if the rows are censored, or of the observed value alone.
    """

    def __init__(self, model: WideLikelihood, point: Array) -> None:
        self.model, self.point, dataset = model, point, model.dataset
        sizes = (np.bincount(factor.codes) for design in model.step_designs for factor in design.factors)
        min_level_size = min(counts[counts > 0].min() for counts in sizes)
        self.has_small_level = min_level_size < _MIN_EMPIRICAL_LEVEL_SIZE and not model.has_parameter_dependent_support
        self.is_integrated = not dataset.is_censored and (self.has_small_level or are_expectations_reliable(model))
        has_other_columns = not dataset.columns.keys() <= {"x", OFFSET}
        has_one_predictor = list(dataset.designs) == [model.modeled_parameter] and not has_other_columns
        is_tabulated = self.is_integrated and has_one_predictor and dataset.row_count >= MIN_EXPANDED_ROWS
        self.table = _MomentTable(model, point) if is_tabulated and not model.has_fixed_curvature else None

    @lazy_property
    def _blocks(self) -> list[tuple[slice, RowEvaluator, Array]]:
        """Consecutive rows, with the evaluator of their nodes and the weighted scores there."""
        model, dataset, steps, blocks = self.model, self.model.dataset, self.model.compute_steps(self.point), []
        if dataset.is_censored and self.has_small_level and dataset.weights is None:
            dataset = _simulate_rows(model, self.point)
        copy_count = dataset.row_count // model.dataset.row_count
        size = _ROWS_PER_BLOCK if self.is_integrated or copy_count > 1 else BLOCK_SIZE
        for start in range(0, model.dataset.row_count, size):
            rows = slice(start, stop := min(start + size, model.dataset.row_count))
            subset = dataset.select_rows(slice(copy_count * start, copy_count * stop))
            nodes = model.with_dataset(subset, model.reference_values)
            if self.is_integrated:
                expected = build_expected_likelihood(nodes, self.point[:, None])
                assert isinstance(expected, RegressionLikelihood)
                nodes = expected
            evaluator = RowEvaluator(nodes, order=1)
            scores = _evaluate_nodes(evaluator, steps, rows)[1:] / copy_count
            if nodes.dataset.weights is not None:
                scores *= nodes.dataset.weights.reshape(scores.shape[1:])
            blocks.append((rows, evaluator, scores))
        return blocks

    def evaluate_steps(self, steps: list[Numeric]) -> Array:
        """Return the weighted moments at the rows' `steps`: (steps, 1 + steps, rows)."""
        moments = [
            np.einsum("arn,brn->abr", scores, _evaluate_nodes(evaluator, steps, rows))
            for rows, evaluator, scores in self._blocks
        ]
        return np.concatenate(moments, axis=-1)

    def __call__(self, point: Array) -> Array:
        """Return `evaluate_steps` at `point`."""
        steps = self.model.compute_steps(point)
        moments = None if self.table is None else self.table.interpolate_moments(steps)
        return self.evaluate_steps(steps) if moments is None else moments


class _MomentTable:
    """Moments that depend on a row only through its fitted predictor and the change in it, from a grid of rows."""

    def __init__(self, model: WideLikelihood, point: Array) -> None:
        dataset, self.index = model.dataset, model.modeled_index
        self.fitted_steps, self.weights = model.compute_steps(point)[self.index], dataset.row_weights
        predictors = self.fitted_steps + dataset.columns.get(OFFSET, 0.0)
        values, first_rows = np.unique(predictors, return_index=True)
        above = values.searchsorted(np.linspace(values[0], values[-1], _GRID_SIZE))
        positions = np.unique(np.r_[above, above - 1].clip(0, len(values) - 1))
        self.rows, indices = first_rows[positions], np.interp(predictors, values[positions], np.arange(len(positions)))
        self.lower_indices, self.fractions = indices.astype(np.intp), indices % 1
        grid = replace(dataset.select_rows(self.rows), weights=None)
        self.moments = ScoreMoments(WideLikelihood(model.regression, grid, model.reference_values), point)
        self.moments.is_integrated = True
        information = self.moments(point)[self.index, 1 + self.index]
        self.max_change = _MAX_TABULATED_CHANGE * min(
            1.0 if model.can_saturate else np.inf, np.median(information) ** -0.5
        )

    def interpolate_moments(self, steps: list[Numeric]) -> Array | None:
        """Return the moments, linear in the predictor and polynomial in its change; or None if that is too large."""
        changes = steps[self.index] - self.fitted_steps
        if not (radius := np.abs(changes).max()) < self.max_change:
            return None
        samples = [
            self.moments.evaluate_steps(
                [*steps[: self.index], self.fitted_steps[self.rows] + change, *steps[self.index + 1 :]]
            )
            for change in radius * _CHANGE_NODES
        ]
        coefficients = np.tensordot(np.linalg.inv(np.vander(_CHANGE_NODES)), samples, 1)
        slopes, moments = np.diff(coefficients, append=0.0), np.zeros((*coefficients.shape[1:3], len(changes)))
        for values, own_slopes in zip(coefficients, slopes, strict=True):
            moments *= changes / (radius or 1.0)
            moments += values.take(self.lower_indices, -1) + own_slopes.take(self.lower_indices, -1) * self.fractions
        return moments * self.weights


def compute_expected_row_information(model: WideLikelihood, point: Array) -> Array:
    """Return the weighted variance of each uncensored row's score in the steps: (steps, steps, rows)."""
    blocks, indices = [], np.arange(model.dataset.row_count)
    for rows in np.split(indices, indices[_ROWS_PER_BLOCK::_ROWS_PER_BLOCK]):
        nodes = build_expected_likelihood(model.select_rows(rows), point[:, None])
        assert isinstance(nodes, WideLikelihood)
        weights = nodes.dataset.row_weights.reshape(len(rows), -1)
        scores = RowEvaluator(nodes, order=1)(nodes.compute_steps(point))[1:].reshape(-1, *weights.shape)
        blocks.append(np.einsum("arn,brn->abr", scores * weights, scores))
    return np.concatenate(blocks, axis=-1)


def _simulate_rows(model: WideLikelihood, point: Array) -> Dataset:
    """Return `_REPLICATE_COUNT` consecutive draws of each row, censored as the data are, without designs."""
    simulator = model.build_simulator(point[:, None], allow_frequency_table=False)
    replicates: Dataset = simulator.draw_replicates(_REPLICATE_COUNT, np.random.default_rng(0))
    order = np.arange(replicates.row_count).reshape(_REPLICATE_COUNT, -1).T.ravel()
    return replicates.replace_columns(replicates.columns, {}).select_rows(order)


def _evaluate_nodes(evaluator: RowEvaluator, steps: list[Numeric], rows: slice) -> Array:
    """Return the evaluator's outputs with shape (outputs, rows, nodes)."""
    node_count = evaluator.shape[1] // (rows.stop - rows.start)
    outputs = evaluator([step[rows].repeat(node_count) if np.ndim(step) else step for step in steps])
    return outputs.reshape(len(outputs), -1, node_count)
