"""The check that the rows of each group are identically distributed, as moments and spacings require."""

from __future__ import annotations

from functools import partial

import numpy as np

from wilks.data.dataset import TRUNCATION_LOWER, TRUNCATION_UPPER, UPPER, Dataset
from wilks.errors import DataError
from wilks.numerics.arrays import Array


def validate_identical_rows(dataset: Dataset, estimator: str) -> None:
    """Raise DataError, naming `estimator`, if a column other than the response varies within a group."""
    for name in dataset.columns.keys() - {"x", UPPER}:
        minima = dataset.reduce_by_group(np.minimum, dataset.columns[name])
        if dataset.sum_over_chunks(partial(_count_differing_rows, name, minima)):
            column = "truncation limits" if name in (TRUNCATION_LOWER, TRUNCATION_UPPER) else name.lstrip("@")
            raise DataError(
                f'estimator="{estimator}" needs identically distributed rows, with the same {column}. '
                'Use estimator="mle".'
            )


def _count_differing_rows(name: str, values: Array, dataset: Dataset) -> int:
    return int(np.count_nonzero(dataset.columns[name] != np.repeat(values, dataset.group_sizes)))
