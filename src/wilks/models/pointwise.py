"""The log-likelihood and score of each row, and the sums of their products that r* is made of."""

from __future__ import annotations

from functools import partial, reduce, singledispatch
from typing import Any

import numpy as np

from wilks.data.batches import ObservationBatch
from wilks.models.capabilities import SupportsRows
from wilks.numerics.arrays import BLOCK_SIZE, Array, Numeric, take_indices
from wilks.numerics.threads import map_parallel

_MAX_CACHED_SCORES = 2**21
"""Beyond 16 MB, scores are recomputed in blocks instead of being stored."""


class PointwiseEvaluator:
    """The unweighted log-likelihood and score of each observation in a batch."""

    def __init__(self, model: SupportsRows, batch: ObservationBatch) -> None:
        self.model, self.batch, self.is_single_group = model, batch, len(batch.shape) == 1
        self.kernel, names = model.build_score_kernel(batch.kind)
        values = model.reference_values
        # Unpacking an array costs a kernel as much as three of its operations.
        self.reference_values: Numeric = (
            tuple(values[:, batch.groups[0]].flat) if self.is_single_group else values[:, batch.groups, None]
        )
        columns = [batch.gather_column(model.dataset.columns[name]) for name in names]
        self.precomputed: Numeric = self.kernel.prepare(columns, self.reference_values)
        self.batch_size = max(1, 2 * BLOCK_SIZE // batch.shape[-1])

    def __call__(self, point: Array, group_rows: Array) -> Array:
        """Return the values and scores: (1 + coordinates, problems, observations)."""
        model, batch, precomputed, reference_values = self.model, self.batch, self.precomputed, self.reference_values
        if not self.is_single_group:
            precomputed = [take_indices(array, group_rows, 0) for array in precomputed]
            reference_values = reference_values.take(group_rows, axis=1)
        steps = model.compute_observation_steps(batch, point, group_rows)
        value, *step_scores = self.kernel.evaluate(precomputed, reference_values, steps)
        result = np.empty((1 + len(point), len(group_rows), batch.shape[-1]))
        for row, output in enumerate([value, *model.compute_observation_scores(batch, group_rows, step_scores)]):
            result[row] = output
        return result


def compute_row_scores(model: SupportsRows, point: Array) -> Array:
    """Return the unweighted score of each row, (coordinates, rows), for a point in each group."""
    scores = np.zeros((len(point), model.dataset.row_count))
    for batch in model.dataset.observation_batches:
        pointwise = PointwiseEvaluator(model, batch)(point[:, batch.groups], np.arange(len(batch.groups)))
        scores[:, batch.rows] = pointwise[1:].reshape(len(point), pointwise[0].size)
    return scores


@singledispatch
def build_score_matrix(model: SupportsRows, point: Array) -> Any:
    """Return `compute_row_scores`, or for a model that registers one, the same as a SciPy sparse array."""
    return compute_row_scores(model, point)


class ScoreProducts:
    """For a base point in each group, the weighted sum over rows of (score there) * (value, score elsewhere)."""

    def __init__(self, model: SupportsRows, point: Array) -> None:
        self.model = model
        self.evaluators = [PointwiseEvaluator(model, batch) for batch in model.dataset.observation_batches]
        self.scores = []
        self.base_products = np.zeros((len(point), 1 + len(point), point.shape[1]))
        """The products with the fixed point itself: (coordinates, 1 + coordinates, groups)."""
        for evaluator in self.evaluators:
            batch = evaluator.batch
            groups = slice(None) if len(batch.groups) == point.shape[1] else batch.groups
            base_values = evaluator(point[:, groups], np.arange(len(batch.groups)))
            scores = base_values[1:] if batch.weights is None else base_values[1:] * batch.weights
            self.scores.append(np.ascontiguousarray(scores.swapaxes(0, 1)))
            self.base_products[..., groups] += sum_products(self.scores[-1], base_values)

    def __call__(self, point: Array, groups: Array) -> Array:
        if len(self.evaluators) == self.base_products.shape[-1] == 1 and len(groups) <= self.evaluators[0].batch_size:
            return sum_products(self.scores[0], self.evaluators[0](point, groups))
        result = np.zeros((len(point), 1 + len(point), len(groups)))
        for index, problems, group_rows in self.model.locate_groups(groups):
            pointwise, scores, problem_points = self.evaluators[index], self.scores[index], point[:, problems]
            block_products = []
            for start in range(0, len(group_rows), pointwise.batch_size):
                span = slice(start, start + pointwise.batch_size)
                fixed = scores if pointwise.is_single_group else take_indices(scores, group_rows[span], 0)
                block_products.append(sum_products(fixed, pointwise(problem_points[:, span], group_rows[span])))
            result[..., problems] += (
                block_products[0] if len(block_products) == 1 else np.concatenate(block_products, axis=-1)
            )
        return result


class ChunkedScoreProducts:
    """`ScoreProducts` for a chunked or long dataset, which recomputes the base scores on each call."""

    def __init__(self, model: SupportsRows, point: Array) -> None:
        self.model, self.point = model, point
        self.base_products = self(point, np.arange(point.shape[1]))

    def __call__(self, point: Array, groups: Array) -> Array:
        return self.model.sum_over_chunks(partial(_compute_chunk_products, self.point, point, groups))


def _compute_chunk_products(base_point: Array, point: Array, groups: Array, model: SupportsRows) -> Array:
    """Return the score products of one chunk, in parallel blocks if it is a single group."""
    dataset = model.dataset
    if dataset.group_count > 1:
        return ScoreProducts(model, base_point)(point, groups)

    def compute_block_products(start: int) -> Array:
        block = dataset.select_rows(slice(start, start + BLOCK_SIZE))
        return ScoreProducts(model.with_dataset(block, model.reference_values), base_point)(point, groups)

    return reduce(np.add, map_parallel(compute_block_products, range(0, dataset.row_count, BLOCK_SIZE)))


def build_score_products(model: SupportsRows, point: Array) -> ScoreProducts | ChunkedScoreProducts:
    """Return the score products about `point`, with the base scores stored if they are small enough."""
    dataset = model.dataset
    is_large = dataset.group_count == 1 and dataset.row_count * len(point) > _MAX_CACHED_SCORES
    return (ChunkedScoreProducts if is_large or dataset.chunks is not None else ScoreProducts)(model, point)


def sum_products(scores: Array, pointwise_values: Array) -> Array:
    """Contract (problems, coordinates, rows) with (outputs, problems, rows) to (coordinates, outputs, problems)."""
    products: Array = np.matmul(scores, pointwise_values.transpose(1, 2, 0)).transpose(1, 2, 0)
    return products
