"""Further starts: one component of the best maximum moves to a window of the rows.

Fixed windows cannot cover every combination of several narrow components, but each move needs to find only one.
"""

from __future__ import annotations

from typing import cast

import numpy as np

from wilks.data.dataset import Dataset
from wilks.families.combinators.components import ComponentFamily
from wilks.models.components.diagnosis import compute_memberships, diagnose_components
from wilks.models.components.regression import compute_residuals, initialize_components
from wilks.models.components.starting_values import (
    MIN_PEAK_RESPONSIBILITY,
    compute_ranks,
    compute_scores,
    compute_window_shares,
    has_anchored_components,
)
from wilks.models.independent.likelihood import Likelihood
from wilks.models.regression.likelihood import RegressionLikelihood
from wilks.numerics.arrays import Array
from wilks.optimize.multistart import generate_quasirandom_points

_MAX_ROUND_COUNT = 3
"""Each round can place one more narrow component. This bounds the cost of many components."""
_MIN_WINDOW_ROWS, _MIN_WINDOW_WIDTH, _MAX_WINDOW_WIDTH = 9, 0.02, 0.35
"""The narrowest window has about the fewest rows of a sound narrow component. Widths are in quantile levels."""
_WIDTH_COUNT, _POSITION_COUNT = 3, 24
"""The grid of candidate windows, each of which costs one evaluation of the log-likelihood."""
_STARTS_PER_WIDTH = 2
"""The best window of a width is often a chance cluster, or the one that the component already has."""
_WINDOW_RESPONSIBILITY = 0.7
"""The moved component's share of the rows in a window. The rest is the background under its peak."""
_TAIL_ROW_COUNTS = (3, 6)
"""A few outlying rows can be a sound component, because it is not narrow."""
_TREND_COUNT, _MAX_TREND_COLUMNS = 128, 6
"""The trends through a few rows about which clusters are sought. With more columns, too few pass through a cluster."""
_CLUSTER_ROWS_PER_PARAMETER = (2, 5, 10)
"""The sizes of the clusters that are sought."""
_CLUSTER_COUNT, _CLUSTER_START_COUNT = 10, 2
"""The clusters of each size that are candidates, and those of them that become starts."""


def count_relocation_rounds(model: Likelihood) -> int:
    """Return the fewest rounds of `build_relocated_starts`. The fixed windows suffice for two without covariates."""
    count = len(cast(ComponentFamily, model.family).sources)
    is_exempt = has_anchored_components(model.dataset, count) or (
        count < 3 and not isinstance(model, RegressionLikelihood)
    )
    return 0 if is_exempt else min(max(count - 2, 1), _MAX_ROUND_COUNT)


def build_relocated_starts(model: Likelihood, point: Array) -> tuple[Likelihood, Array]:
    """Return a model with a copy of each group for each start that moves one component from `point`, and the starts."""
    dataset, count, family = model.dataset, model.group_count, cast(ComponentFamily, model.family)
    design, scores = np.ones((1, dataset.row_count)), compute_scores(family, dataset)
    if isinstance(model, RegressionLikelihood):
        design, scores = compute_residuals(family, dataset, scores)
    batches = _list_cluster_batches(dataset, design, scores) + _list_window_batches(dataset, scores)
    shares, offsets = np.vstack([each for each, _ in batches]), np.cumsum([0, *(len(each) for each, _ in batches)])
    memberships = compute_memberships(model, point) + MIN_PEAK_RESPONSIBILITY
    reference_values, points = [], []
    for index in range(len(memberships)):
        candidates, starts = _move_component(model, memberships, index, shares)
        logliks = candidates.compute_loglik(starts, np.arange(candidates.group_count))
        logliks[~np.isfinite(logliks)] = -np.inf
        # The tightest of the smallest clusters have collapsed. A larger one may become sound as it gains rows.
        smallest = np.arange(offsets[1] * count)
        diagnosis = diagnose_components(candidates.select_groups(smallest), starts[:, smallest])
        logliks[smallest[diagnosis.is_collapsed[index]]] = -np.inf
        for offset, (own_shares, start_count) in zip(offsets, batches, strict=False):
            best = offset + _select_local_maxima(
                logliks.reshape(-1, count)[offset : offset + len(own_shares)], start_count
            )
            problems = (best * count + np.arange(count)).ravel()
            reference_values.append(candidates.reference_values[:, problems])
            points.append(starts[:, problems])
    stacked = np.hstack(reference_values)
    return model.with_dataset(dataset.select_groups(np.arange(stacked.shape[1]) % count), stacked), np.hstack(points)


def _list_window_batches(dataset: Dataset, scores: Array) -> list[tuple[Array, int]]:
    """Return the (windows, rows) shares of the tails and of each width, with the number of them to start from."""
    ranks, row_widths, _ = compute_ranks(dataset, scores)
    sizes = dataset.n[dataset.compute_group_indices()]
    tails = np.minimum(np.array(_TAIL_ROW_COUNTS)[:, None] / sizes, _MAX_WINDOW_WIDTH)
    shares = compute_window_shares(ranks, row_widths, np.vstack([-tails, 1 - tails]), np.vstack([tails, 1 + tails]))
    batches = [(shares, len(shares))]
    min_widths = np.clip(_MIN_WINDOW_ROWS / sizes, _MIN_WINDOW_WIDTH, _MAX_WINDOW_WIDTH)
    for width in np.geomspace(min_widths, _MAX_WINDOW_WIDTH, _WIDTH_COUNT):
        lower = np.linspace(0, 1 - width, _POSITION_COUNT)
        shares = _WINDOW_RESPONSIBILITY * compute_window_shares(ranks, row_widths, lower, lower + width)
        batches.append((shares, _STARTS_PER_WIDTH))
    return batches


def _list_cluster_batches(dataset: Dataset, design: Array, scores: Array) -> list[tuple[Array, int]]:
    """Return the same for clusters: the rows nearest to a trend, where the next nearest are the farthest beyond them.

    As in RANSAC, each trend passes through as many rows as `design` has columns.
    """
    if len(design) > _MAX_TREND_COLUMNS:
        return []
    levels = generate_quasirandom_points(len(design), _TREND_COUNT).T
    shares = np.zeros((len(_CLUSTER_ROWS_PER_PARAMETER), _CLUSTER_COUNT, dataset.row_count))
    for offset, size in zip(dataset.group_offsets.tolist(), dataset.group_sizes.tolist(), strict=False):
        x, y = design[:, offset : offset + size], scores[offset : offset + size]
        subsets = np.argsort(y)[(levels * size).astype(np.intp)]
        distances = np.abs(y - (np.linalg.pinv(x.T[subsets]) @ y[subsets, None])[..., 0] @ x)
        radii = np.sort(distances)
        for own_shares, rows_per_parameter in zip(shares, _CLUSTER_ROWS_PER_PARAMETER, strict=True):
            row_count = min(rows_per_parameter * (len(design) + 1), size // 2)
            inner, outer = radii[:, [row_count - 1]], radii[:, min(2 * row_count, size - 1)]
            members, first = np.unique(distances <= inner, return_index=True, axis=0)
            best = members[np.resize(np.argsort(inner[first, 0] / outer[first]), _CLUSTER_COUNT)]
            own_shares[:, offset : offset + size] = _WINDOW_RESPONSIBILITY * best
    return [(each, _CLUSTER_START_COUNT) for each in shares]


def _move_component(model: Likelihood, memberships: Array, index: int, shares: Array) -> tuple[Likelihood, Array]:
    """Return the starts in which component `index` has the (starts, rows) `shares`, and the others divide the rest."""
    others = memberships / np.delete(memberships, index, axis=0).sum(0)
    responsibilities = others[:, None] * (1 - shares)
    responsibilities[index] = shares
    weights = np.maximum(responsibilities, MIN_PEAK_RESPONSIBILITY) * model.dataset.row_weights
    return initialize_components(model, model.dataset, weights)


def _select_local_maxima(logliks: Array, count: int) -> Array:
    """Return the indices of `count` of `logliks` along its first axis: the local maxima first, from the highest."""
    padded = np.pad(logliks, ((1, 1), (0, 0)), constant_values=-np.inf)
    is_maximum = (logliks > padded[:-2]) & (logliks >= padded[2:])
    return np.lexsort((-logliks, ~is_maximum), axis=0)[:count]
