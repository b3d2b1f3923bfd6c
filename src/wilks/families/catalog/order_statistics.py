"""Order statistics and L-moments, for the starting values of extreme-value and threshold families."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from wilks.families.initialization_data import InitializationData
from wilks.numerics.arrays import Array, Numeric
from wilks.numerics.special import where

_MIN_RELATIVE_DISTANCE = 1e-12
"""Keeps a starting endpoint clear of the smallest value despite rounding."""


class OrderStatistics:
    """The data in ascending order, with their plotting positions, extremes and first L-moments."""

    def __init__(self, data: InitializationData) -> None:
        if data.weights is None:
            self.data = replace(data, x=np.sort(data.x))
            self.size: Numeric = data.x.shape[-1]
            self.plotting_positions = np.arange(0.5, self.size) / self.size
        else:
            order = np.argsort(data.x)
            weights = np.take_along_axis(data.weights, order, -1)
            self.data = replace(data, x=np.take_along_axis(data.x, order, -1), weights=weights)
            self.size = weights.sum(-1, keepdims=weights.ndim > 1)
            self.plotting_positions = (weights.cumsum(-1) - weights / 2) / self.size
        x: Numeric = self.data.x
        self.minimum, self.maximum = (x[0], x[-1]) if x.ndim == 1 else (x[:, :1], x[:, -1:])
        self._l_scale_weights = 2 * self.plotting_positions - 1
        self.mean = self.data.compute_mean()
        self.l_scale = self.compute_l_scale(centered := x - self.mean)
        l_skewness_weights = 1.5 * self._l_scale_weights * self._l_scale_weights - 0.5
        self.l_skewness = self.data.compute_mean(centered * l_skewness_weights) / self.l_scale

    def compute_l_scale(self, values: Array) -> Numeric:
        """Return the second L-moment of `values`, which are ordered like the data."""
        return self.data.compute_mean(values * self._l_scale_weights)

    def estimate_threshold(self, quantile: Callable[[Numeric], Numeric]) -> Numeric:
        """Return the threshold at which `quantile`, that of the excess, fits the minimum and median."""
        (median,) = self.data.compute_quantiles(0.5)
        quantile_ratio = quantile(1 / (np.maximum(self.size, 2) + 1)) / quantile(0.5)
        median_distance = where(median > self.minimum, median - self.minimum, self.l_scale)
        endpoint_distance = median_distance * quantile_ratio / (1 - quantile_ratio)
        return self.minimum - np.maximum(endpoint_distance, _MIN_RELATIVE_DISTANCE * (abs(self.minimum) + self.l_scale))

    def subtract_threshold(self, loc: Numeric) -> InitializationData:
        return replace(self.data, x=self.data.x - loc)


def estimate_gev_shape(skewness: Numeric) -> Numeric:
    """Return the GEV shape with this L-skewness, as approximated by Hosking, Wallis and Wood (1985)."""
    c = 2 / (3 + skewness) - math.log(2) / math.log(3)
    return -c * (7.859 + 2.9554 * c)


def clip_value(value: Numeric, lower: float, upper: float) -> Numeric:
    """Clip `value` to [`lower`, `upper`], with NaN mapped to `lower`."""
    return np.fmin(np.fmax(value, lower), upper)
