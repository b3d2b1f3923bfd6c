"""`DeferredMatrices`: what the solutions of one group and of several share, if they have wide factors."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from wilks.data.deferred_designs import get_stored_designs
from wilks.data.designs.sparse_design import require_dense_size
from wilks.numerics.arrays import Array

DEFERRED_FIELDS: Mapping[str, Any] = dict.fromkeys(("information", "covariance"))
_TARGET_BATCH_SIZE = 8
"""The choice of an interval method takes one value for each target and row."""


class DeferredMatrices(ABC):
    """A `Solution` whose `information` and `covariance` are given as None, and computed if they are read."""

    point: Array
    has_batched_refits: ClassVar[bool] = False
    excludes_plateaus: ClassVar[bool] = True

    def __post_init__(self) -> None:
        for name in DEFERRED_FIELDS:
            if vars(self)[name] is None:
                del vars(self)[name]

    def __getattr__(self, name: str) -> Array:
        if name not in DEFERRED_FIELDS:
            raise AttributeError(name)
        require_dense_size(len(self.point))
        setattr(self, name, matrix := self.compute_dense_matrix(name))
        return matrix

    @abstractmethod
    def compute_dense_matrix(self, name: str) -> Array:
        """Return the field with this `name`: (coordinates, coordinates, groups)."""

    @property
    def incidental_count(self) -> int:
        return len(self.point)

    @property
    def target_batch_size(self) -> int:
        return _TARGET_BATCH_SIZE

    def build_linear_forms(self, designs: Mapping[str, Array]) -> Mapping[str, Any]:
        stored = get_stored_designs(designs).items()
        return {name: design if isinstance(design, np.ndarray) else design.to_csr().T for name, design in stored}
