"""The independent parts of a design with several factors, and the limit on the size of one part."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from wilks.data.dataset import Dataset
from wilks.errors import DataError, format_list
from wilks.models.mixed.factors import GroupingFactor, find_clusters
from wilks.numerics.arrays import Array

MAX_CROSSED_EFFECTS = 6000
"""Outside the largest factor. Their dense matrix takes 290 MB, and several seconds to invert."""
_PART_SIZE = 128
"""Independent parts of a design, such as the outer levels of a nested one, are packed up to this many dense effects."""


def _label_components(codes: Sequence[Array]) -> list[Array]:
    """Return the connected component of each level of each factor, given the rows' level `codes` from 0."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    starts = np.cumsum([0, *(each.max() + 1 for each in codes)])
    neighbors = np.concatenate([start + each for start, each in zip(starts[1:], codes[1:], strict=False)])
    edges = np.ones(len(neighbors)), (np.tile(codes[0], len(codes) - 1), neighbors)
    labels = connected_components(coo_array(edges, (starts[-1], starts[-1])), directed=False)[1]
    return np.split(labels, starts[1:-1])


def validate_crossed_size(factors: Sequence[GroupingFactor], dataset: Dataset) -> None:
    """Raise DataError if rows that are connected by their levels have too many effects outside the largest factor."""
    if sum(sorted(len(factor.labels[0]) * factor.dimension for factor in factors)[:-1]) <= MAX_CROSSED_EFFECTS:
        return
    labels = _label_components([find_clusters(factor, dataset)[0] for factor in factors])
    count = labels[0].max() + 1
    sizes = np.array(
        [np.bincount(each, minlength=count) * f.dimension for each, f in zip(labels, factors, strict=True)]
    )
    if (dense_size := (sizes.sum(0) - sizes.max(0)).max()) > MAX_CROSSED_EFFECTS:
        raise DataError(
            f"The factors {format_list(factor.name for factor in factors)} are crossed, with {dense_size:,} effects "
            f"outside the largest factor; the limit is {MAX_CROSSED_EFFECTS:,}."
        )


def partition_rows(codes: Sequence[Array]) -> list[Array]:
    """Return sets of rows that share no level. `codes` are each factor's levels from 0, with the largest first."""
    if sum(each.max() + 1 for each in codes[1:]) <= _PART_SIZE:
        return [np.arange(len(codes[0]))]
    first, *others = _label_components(codes)
    sizes = np.bincount(np.concatenate(others))
    parts = ((np.cumsum(sizes) - sizes) // _PART_SIZE)[first[codes[0]]]
    order = np.argsort(parts, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(parts[order])) + 1)
