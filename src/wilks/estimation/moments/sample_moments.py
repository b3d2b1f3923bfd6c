"""Sample moments and their sandwich covariance, from sums over the rows.

For a dataset of one group, per-group values are scalars, whose arithmetic costs a tenth of an array's.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from wilks.data.dataset import Dataset
from wilks.models.outer_products import sum_outer_products
from wilks.numerics.arrays import Array, Numeric


class SampleMoments(NamedTuple):
    """The sample moments of every group."""

    values: Array
    """(orders, groups): the requested ones of the mean, the log sd, the skewness and the kurtosis."""
    scales: Array
    """The sd for the mean, and 1 for the others."""
    covariance: Array
    """(orders, orders, groups), in units of `scales`."""
    independent_unit_count: Array
    """The number of clusters, or else of rows."""


def compute_sample_moments(dataset: Dataset, orders: Sequence[int], fixed_mean: Array | None) -> SampleMoments:
    """Return the moments of these `orders`, taken about `fixed_mean` if the family determines the mean."""
    groups, max_order = 0 if dataset.group_count == 1 else slice(None), max(*orders, 2)
    n = dataset.n.astype(float)[groups]
    if fixed_mean is None:
        center = dataset.sum_over_chunks(partial(_compute_power_sums, 0 * n, 1))[0] / n
    else:
        center = fixed_mean[groups]
    central = dataset.sum_over_chunks(partial(_compute_power_sums, center, max_order))
    sd = np.sqrt(central[1] / n)
    scale, standardized_moments = sd + (sd == 0), {k: central[k - 1] / n / sd**k for k in range(3, max_order + 1)}
    meat, count = sum_outer_products(dataset, partial(_compute_influence, orders, center, scale, standardized_moments))
    # The first central moment corrects the rounding error of the mean.
    values = {1: center + central[0] / n, 2: np.log(sd), **standardized_moments}
    table = np.reshape([(values[order], scale if order == 1 else scale**0) for order in orders], (len(orders), 2, -1))
    return SampleMoments(table[:, 0], table[:, 1], meat / (n * n), count)


def _broadcast_to_rows(values: Numeric, dataset: Dataset) -> Numeric:
    return np.repeat(values, dataset.group_sizes) if isinstance(values, np.ndarray) else values


def _compute_power_sums(center: Numeric, max_order: int, dataset: Dataset) -> Array:
    """Return the weighted sums of powers 1 to `max_order` of the deviations from `center`."""
    centered = dataset.columns["x"] - _broadcast_to_rows(center, dataset)
    sums, power = [], dataset.weights
    for _ in range(max_order):
        power = centered if power is None else power * centered
        sums.append(
            np.add.reduce(power) if len(dataset.group_sizes) == 1 else dataset.reduce_by_group(np.add, power, 0)
        )
    return np.array(sums)


def _compute_influence(
    orders: Sequence[int],
    center: Numeric,
    scale: Numeric,
    standardized_moments: Mapping[int, Numeric],
    dataset: Dataset,
) -> Array:
    """Return (orders, rows) values of each moment's influence function."""
    z = (dataset.columns["x"] - _broadcast_to_rows(center, dataset)) / _broadcast_to_rows(scale, dataset)
    power = z * z
    influence = {1: z, 2: (power - 1) / 2}
    for order, standardized_moment in standardized_moments.items():
        power = power * z
        shift = order * _broadcast_to_rows(standardized_moments.get(order - 1, 1.0), dataset) * z * (1 in orders)
        influence[order] = power - _broadcast_to_rows(standardized_moment, dataset) * (1 + order * influence[2]) - shift
    return np.array([influence[order] for order in orders])
