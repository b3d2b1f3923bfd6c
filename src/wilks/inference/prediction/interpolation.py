"""Confidence limits at many points of one group, by interpolating their difference from the Wald limits.

In standard errors on the link scale, that difference is a smooth function of the direction of the target's gradient.
It is computed at anchor points, whose number doubles until the earlier ones predict the later ones.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from wilks.data.dataset import select_subsample_indices
from wilks.families.ranges import Range
from wilks.inference.targets import Quantity
from wilks.inference.wald import build_link_transform
from wilks.models.solution import Solution
from wilks.numerics.arrays import Array
from wilks.numerics.linalg import get_diagonal

MAX_SEARCH_ROWS = 200
"""Up to this many rows of a group, a search for each costs about as much as the anchors would."""
_MIN_ANCHORS, _MAX_ANCHORS, _MAX_CANDIDATES = 16, 1024, 4096
"""The last two bound the cost of the searches and of choosing where to make them."""
_TOLERANCE = 0.01
"""In standard errors, for the fewest anchors. It grows as the root of their number: bootstrap limits are noisy."""
_KERNEL_DECAYS, _RIDGE = (0.1, 0.5, 2.5, 12.5), 1e-7
"""The Gaussian kernels to choose from, for features of length about 1, and a ridge that keeps their matrix definite."""
_ERROR_FEATURE_WEIGHT = 0.25
"""The log standard error separates points whose gradients are parallel, and otherwise matters little."""
_DUPLICATE_DISTANCE = 1e-12
"""Features at a smaller squared distance are equal up to rounding error."""
_BLOCK_ELEMENTS = 2**17
"""The size of a block of the kernel matrix that stays in cache."""

LimitSearch = Callable[[Array], tuple[Array, Array]]
"""Point indices -> their limits, (2, points), and the method of each."""


class _Points(Protocol):
    """Rows at which a target is predicted."""

    @property
    def solution(self) -> Solution[Any, Any]: ...

    @property
    def groups(self) -> Array: ...

    def select_points(self, indices: Array, /) -> Self: ...

    def compute_gradients(self, quantity: Quantity, /) -> Array: ...


def _compute_squared_distances(first: Array, second: Array) -> Array:
    distances: Array = (-2 * first.T) @ second
    distances += (first * first).sum(0)[:, None]
    distances += (second * second).sum(0)
    return distances


class _KernelInterpolant(NamedTuple):
    """Kernel ridge regression about the mean of the values at `anchors`, which are (features, anchors)."""

    anchors: Array
    decay: float
    mean: Array
    coefficients: Array

    @staticmethod
    def fit_values(anchors: Array, values: Array, decay: float) -> _KernelInterpolant:
        """Return the interpolant of `values`, (outputs, anchors)."""
        matrix = np.exp(-decay * _compute_squared_distances(anchors, anchors)) + _RIDGE * np.eye(anchors.shape[1])
        mean = values.mean(1, keepdims=True)
        return _KernelInterpolant(anchors, decay, mean, np.linalg.solve(matrix, (values - mean).T))

    def predict_values(self, features: Array) -> tuple[Array, Array, Array]:
        """Return the values at `features`, the nearest anchor of each, and its squared distance."""
        distances = _compute_squared_distances(features, self.anchors)
        nearest = distances.argmin(1)
        values = self.mean + (np.exp(-self.decay * distances) @ self.coefficients).T
        return values, nearest, distances[np.arange(len(nearest)), nearest]


class _LimitInterpolator:
    """Turns Wald `limits` into those that `search` would give, in place. `sides` selects the limits in use."""

    def __init__(
        self, points: _Points, quantity: Quantity, estimates: tuple[Array, Array], limits: Array, sides: slice
    ) -> None:
        self.points, self.quantity, self.limits, self.sides = points, quantity, limits, sides
        self.link = build_link_transform(Range(*quantity.bounds))
        self.errors = estimates[1] * self.link.derivative(estimates[0])
        self.wald_limits = self.link.forward(limits[sides]).copy()

    def interpolate_group(self, indices: Array, search: LimitSearch, methods: Array) -> Array:
        """Set the limits and `methods` at the points `indices` of one group. Return those that need a search."""
        # A constant has no error to correct. A Wald limit that rounds to a bound of the range is infinite on the link.
        indices = indices[self.errors[indices] != 0]
        is_finite = np.isfinite(self.wald_limits[:, indices] / self.errors[indices]).all(0)
        pending, undefined = indices[is_finite], indices[~is_finite]
        while len(pending) > MAX_SEARCH_ROWS and (fitted := self._fit_corrections(pending, search)):
            interpolant, anchor_methods, radius = fitted
            block_size, distant = _BLOCK_ELEMENTS // max(interpolant.anchors.shape), []
            for block in np.split(pending, range(block_size, len(pending), block_size)):
                corrections, nearest, distances = interpolant.predict_values(self._compute_features(block))
                link_limits = self.wald_limits[:, block] + corrections * self.errors[block]
                self.limits[self.sides, block], methods[block] = self.link.inverse(link_limits), anchor_methods[nearest]
                distant.append(block[~(distances <= radius)])
            pending = np.concatenate(distant)
        return np.concatenate([undefined, pending])

    def _compute_features(self, indices: Array) -> Array:
        """Return the unit gradient in the metric of the covariance, and the log standard error."""
        points = self.points.select_points(indices)
        covariance = points.solution.covariance[..., points.groups[0]]
        scale = np.sqrt(get_diagonal(covariance[..., None]))
        values, axes = np.linalg.eigh(np.nan_to_num(covariance / (scale * scale.T)))
        whitened = (axes * np.sqrt(np.abs(values))).T @ (scale * points.compute_gradients(self.quantity))
        directions = whitened / np.sqrt((whitened * whitened).sum(0))
        return np.vstack([directions, _ERROR_FEATURE_WEIGHT * np.log(np.abs(self.errors[indices]))])

    def _fit_corrections(self, indices: Array, search: LimitSearch) -> tuple[_KernelInterpolant, Array, float] | None:
        """Return the interpolant, its anchors' methods, and the squared distance within which it was validated.

        Return None if a limit is infinite or undefined, so that the correction is not smooth.
        """
        sizes = np.array([[len(indices)], [min(len(indices), _MAX_CANDIDATES)]])
        candidates = indices[select_subsample_indices(*sizes)]
        features = self._compute_features(candidates)
        distances, order = np.full(len(candidates), np.inf), [int(np.argmax(self.errors[candidates]))]
        corrections, decay = np.empty((len(self.wald_limits), 0)), _KERNEL_DECAYS[-1]
        methods: list[int] = []
        while True:
            known_count, radius = corrections.shape[1], distances.max()
            for _ in range(max(known_count, _MIN_ANCHORS)):  # Each anchor is the farthest from the earlier ones.
                if np.isfinite(distances[0]):
                    if not distances.max() > _DUPLICATE_DISTANCE:
                        break
                    order.append(int(distances.argmax()))
                distances = np.minimum(distances, np.square(features - features[:, order[-1:]]).sum(0))
            anchors, added = features[:, order], candidates[order[known_count:]]
            limits, added_methods = search(added)
            actual = (self.link.forward(limits[self.sides]) - self.wald_limits[:, added]) / self.errors[added]
            if not (np.isfinite(actual).all() and np.isfinite(features).all()):
                return None
            error = np.inf
            if known_count:
                error, decay = _select_decay(anchors[:, :known_count], corrections, anchors[:, known_count:], actual)
            corrections, methods = np.hstack([corrections, actual]), [*methods, *added_methods]
            is_exhausted = distances.max() <= _DUPLICATE_DISTANCE
            if is_exhausted or len(order) >= _MAX_ANCHORS or error < _TOLERANCE * np.sqrt(known_count / _MIN_ANCHORS):
                radius = (radius if known_count else 0.0) + _MAX_CANDIDATES * _DUPLICATE_DISTANCE
                return _KernelInterpolant.fit_values(anchors, corrections, decay), np.array(methods), radius


def interpolate_large_groups(
    points: _Points,
    quantity: Quantity,
    estimates: tuple[Array, Array],
    limits: Array,
    methods: Array,
    needs_search: Array,
    search: LimitSearch,
    side: str,
) -> None:
    """In groups with many points that need a search, set their Wald `limits` and `methods`, and clear that flag."""
    if not len(large_groups := np.flatnonzero(np.bincount(points.groups[needs_search]) > MAX_SEARCH_ROWS)):
        return
    sides = slice(int(side == "upper"), 2 - (side == "lower"))
    interpolator = _LimitInterpolator(points, quantity, estimates, limits, sides)
    for group in large_groups:
        needs_search[indices := np.flatnonzero((points.groups == group) & needs_search)] = False
        if points.solution.is_usable[group]:
            needs_search[interpolator.interpolate_group(indices, search, methods)] = True


def _select_decay(anchors: Array, values: Array, test_features: Array, test_values: Array) -> tuple[float, float]:
    """Return the least maximum error at `test_features`, and the kernel's decay that has it."""
    interpolants = (_KernelInterpolant.fit_values(anchors, values, decay) for decay in _KERNEL_DECAYS)
    return min((np.abs(fit.predict_values(test_features)[0] - test_values).max(), fit.decay) for fit in interpolants)
