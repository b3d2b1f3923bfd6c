"""Truncation limits that all rows of a group share, whose probability need be evaluated only once."""

from __future__ import annotations

from wilks.data.batches import ObservationBatch
from wilks.data.dataset import LEFT_TRUNCATED, RIGHT_TRUNCATED, TRUNCATION_LOWER, TRUNCATION_UPPER, Dataset
from wilks.numerics.arrays import Array


def find_shared_limits(dataset: Dataset, batch: ObservationBatch) -> dict[str, Array]:
    """Return each group's value of the truncation limits that are constant within every group of `batch`."""
    limits = {}
    for flag, name in ((LEFT_TRUNCATED, TRUNCATION_LOWER), (RIGHT_TRUNCATED, TRUNCATION_UPPER)):
        if batch.kind & flag:
            column = batch.gather_column(dataset.columns[name]).reshape(len(batch.groups), -1)
            if (column == column[:, :1]).all():
                limits[name] = column[:, 0]
    return limits
