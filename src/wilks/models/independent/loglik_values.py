"""The log-likelihood of rows without its derivatives, which on a grid of points costs a fraction as much."""

from __future__ import annotations

import numpy as np

from wilks.models.capabilities import SupportsRows
from wilks.models.shared_limits import find_shared_limits
from wilks.numerics.arrays import BLOCK_SIZE, Array


def sum_row_logliks(model: SupportsRows, point: Array, groups: Array) -> Array:
    """Return the weighted sum of the rows' log-likelihoods at each column of `point`, for a dataset in memory."""
    parametrization, dataset, totals = model.parametrization, model.dataset, np.zeros(len(groups))
    for index, problems, group_rows in model.locate_groups(groups):
        batch, problem_indices = dataset.observation_batches[index], np.arange(len(groups))[problems]
        kernel, row_count = parametrization.build_rows_kernel(batch.kind, order=0), batch.shape[-1]
        shared, reference_values = find_shared_limits(dataset, batch), model.reference_values[:, batch.groups]
        names = parametrization.get_loglik_term(batch.kind)[1]
        columns = [shared[name] if name in shared else batch.gather_column(dataset.columns[name]) for name in names]
        columns = [column.reshape(len(batch.groups), -1) for column in columns]
        precomputed = kernel.prepare(columns, reference_values[..., None])
        weights = np.ones((len(batch.groups), row_count)) if batch.weights is None else np.atleast_2d(batch.weights)
        block_size = max(1, 2 * BLOCK_SIZE // row_count)
        for start in range(0, len(group_rows), block_size):
            indices, rows = problem_indices[start : start + block_size], group_rows[start : start + block_size]
            steps = model.compute_observation_steps(batch, point[:, indices], rows)
            rows = rows if len(batch.groups) > 1 else rows[:1]  # One group's arrays broadcast over the problems.
            (values,) = kernel.evaluate([array[rows] for array in precomputed], reference_values[:, rows, None], steps)
            totals[indices] += (values * weights[rows]).sum(-1)
    return totals
