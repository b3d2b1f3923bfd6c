"""`ObservationBatch`: the rows of several groups, padded to a rectangle so that one kernel call serves them all."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from wilks.numerics.arrays import BLOCK_SIZE, Array

_MAX_PADDING_RATIO = 1.25
"""Groups share one batch if padding multiplies their row count by at most this."""
FIRST_GROUP, _ALL_ROWS = np.zeros(1, dtype=np.intp), slice(None)


class ObservationBatch(NamedTuple):
    """Observations of one kind, with shape (groups, rows), or (rows,) for a single group.

    Shorter groups are padded by repeating their last row with weight 0.
    """

    kind: int
    groups: Array
    rows: Array | slice
    """The dataset's row index of each observation."""
    shape: tuple[int, ...]
    weights: Array | None

    def gather_column(self, column: Array) -> Array:
        """Return this batch's entries of a dataset column, or of a design with rows on its last axis."""
        if self.rows is _ALL_ROWS:
            return column
        return take_rows(column, self.rows).reshape(column.shape[:-1] + self.shape)


def build_batches(kind: int, rows: Array | None, sizes: Array, row_weights: Array | None) -> Iterator[ObservationBatch]:
    """Yield padded batches of `rows` (None for all), which form consecutive groups of these `sizes`."""
    if len(sizes) == 1 and (size := int(sizes[0])):
        weights = row_weights if rows is None or row_weights is None else row_weights.take(rows)
        yield ObservationBatch(kind, FIRST_GROUP, _ALL_ROWS if rows is None else rows, (size,), weights)
        return
    starts = np.cumsum(sizes) - sizes
    for groups in _partition_by_size(sizes):
        lengths, start = sizes[groups], int(starts[groups[0]])
        width = int(lengths.max())
        is_padded = bool(lengths.min() < width)
        indices: Array | slice = slice(start, start + width * len(groups))
        if is_padded or starts[groups[-1]] - start != width * (len(groups) - 1):
            indices = (starts[groups, None] + np.minimum(np.arange(width), lengths[:, None] - 1)).ravel()
        shape = (len(groups), width) if len(groups) > 1 else (width,)
        batch = ObservationBatch(kind, groups, indices if rows is None else rows[indices], shape, None)
        weights = None if row_weights is None else batch.gather_column(row_weights)
        if is_padded:
            weights = (np.arange(width) < lengths[:, None]) * (1.0 if weights is None else weights)
        yield batch._replace(weights=weights)


def _partition_by_size(sizes: Array) -> Iterator[Array]:
    """Yield sets of groups similar enough in size to share a batch. A group larger than a block has its own."""
    yield from np.flatnonzero(sizes > BLOCK_SIZE)[:, None]
    groups = np.flatnonzero((sizes > 0) & (sizes <= BLOCK_SIZE))
    if not len(groups):
        return
    if len(groups) * sizes[groups].max() <= max(BLOCK_SIZE, _MAX_PADDING_RATIO * sizes[groups].sum()):
        yield groups
    else:
        size_classes = np.ceil(2 * np.log2(sizes[groups])).astype(np.intp)
        yield from (groups[size_classes == size_class] for size_class in np.flatnonzero(np.bincount(size_classes)))


def take_rows(values: Array, rows: Array | slice) -> Array:
    """Index the last axis. `take` is faster than fancy indexing, and keeps a design C-contiguous."""
    return values[..., rows] if isinstance(rows, slice) or rows.dtype == bool else values.take(rows, axis=-1)
