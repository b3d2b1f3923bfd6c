"""The data from which a family computes its starting values."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from wilks.numerics.arrays import BLOCK_SIZE, ONES, Array, Numeric

_VALUES_PER_BATCH = 4 * BLOCK_SIZE
"""Enough to outweigh a rule's call overhead, and few enough to stay in the processor's cache."""


@dataclass
class InitializationData:
    """One sample, or one in each row of `x`, with censored values treated as exact.

    Summaries of several samples keep their last axis, so they broadcast with `x`.
    """

    x: Array
    weights: Array | None
    columns: dict[str, Array]
    fixed_parameters: Mapping[str, float] = field(default_factory=dict)

    def split_samples(self) -> list[InitializationData]:
        """Return consecutive batches of samples, with about `_VALUES_PER_BATCH` values in each."""
        if self.x.ndim == 1:
            return [self]
        count = max(1, _VALUES_PER_BATCH // self.x.shape[-1])
        return [
            InitializationData(
                self.x[span],
                None if self.weights is None else self.weights[span],
                {name: column[span] for name, column in self.columns.items()},
                self.fixed_parameters,
            )
            for span in (slice(start, start + count) for start in range(0, len(self.x), count))
        ]

    def compute_mean(self, values: Array | None = None) -> Numeric:
        """Return the weighted mean of `values`, or of `x`."""
        values = self.x if values is None else values
        if self.weights is not None:
            mean = np.vecdot(values, self.weights) / self.weights.sum(-1)
        elif (size := values.shape[-1]) <= len(ONES):
            mean = (values.dot(ONES[:size]) if values.ndim == 1 else np.vecdot(values, ONES[:size])) / size
        else:
            mean = values.mean(-1)
        return mean[..., None] if values.ndim > 1 else mean

    def compute_mean_and_sd(self, values: Array | None = None) -> tuple[Numeric, Numeric]:
        """Return the weighted mean and maximum-likelihood standard deviation of `values`, or of `x`."""
        values = self.x if values is None else values
        mean = self.compute_mean(values)
        centered = values - mean
        return mean, self.compute_mean_product(centered, centered) ** 0.5

    def compute_mean_product(self, first: Array, second: Array) -> Numeric:
        """Return the weighted mean of `first` * `second`."""
        if self.weights is not None:
            return self.compute_mean(first * second)
        return (first.dot(second) if first.ndim == 1 else np.vecdot(first, second)[..., None]) / first.shape[-1]

    def compute_min_max(self) -> tuple[Numeric, Numeric]:
        is_batched: Any = self.x.ndim > 1
        return self.x.min(-1, keepdims=is_batched), self.x.max(-1, keepdims=is_batched)

    def compute_quantiles(self, *levels: float) -> list[Numeric]:
        """Return observed values near the quantiles at `levels`; 0 and 1 give the extremes."""
        size = self.x.shape[-1]
        if self.weights is None:
            ordered = np.sort(self.x)
            selected = [ordered[..., min(int(level * size), size - 1)] for level in levels]
            return selected if self.x.ndim == 1 else [values[:, None] for values in selected]
        order = np.argsort(self.x)
        totals = np.take_along_axis(self.weights, order, -1).cumsum(-1)
        ordered = np.take_along_axis(self.x, order, -1)
        ranks = [np.minimum((totals <= level * totals[..., -1:]).sum(-1, keepdims=True), size - 1) for level in levels]
        selected = [np.take_along_axis(ordered, rank, -1) for rank in ranks]
        return selected if self.x.ndim > 1 else [values[0] for values in selected]
