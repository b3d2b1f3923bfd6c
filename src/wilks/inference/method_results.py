"""`InferenceResults`: limits or tests, with the method that gave each."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from wilks.errors import make_unknown_name_error
from wilks.inference.method_table import METHODS_BY_NAME
from wilks.numerics.arrays import Array

METHODS = ("auto", *METHODS_BY_NAME)
METHOD_NAMES = np.array(METHODS)


def validate_method_name(method: str) -> None:
    """Raise DataError unless `method` is one of `METHODS`."""
    if method not in METHODS:
        raise make_unknown_name_error("method", method, METHODS)


class InferenceResults(NamedTuple):
    """Confidence limits, or a statistic and its p-value, with the method that gave each."""

    values: Array
    """(quantities, 2, groups), with NaN where no method has a result."""
    method_indices: Array
    """(quantities, groups): indices into `METHODS`."""

    @staticmethod
    def concatenate(results: Iterable[InferenceResults]) -> InferenceResults:
        """Join the results of several batches of quantities."""
        return InferenceResults(*map(np.concatenate, zip(*results, strict=True)))

    @property
    def method_names(self) -> Array:
        """The name of the method of each quantity and group."""
        names: Array = METHOD_NAMES[self.method_indices]
        return names
