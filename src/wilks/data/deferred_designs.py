"""`DeferredDesigns`: designs that stay sparse until some code reads one as a matrix."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import repeat
from types import MappingProxyType
from typing import Any

import numpy as np

from wilks.numerics.arrays import Array


class DeferredDesigns(Mapping[str, Array]):
    """A read-only mapping to dense designs. Each value of `stored` is an array or a `SparseDesign`."""

    def __init__(self, stored: Mapping[str, Any]) -> None:
        self.stored = MappingProxyType(dict(stored))

    def __getitem__(self, name: str) -> Array:
        design = self.stored[name]
        matrix: Array = design if isinstance(design, np.ndarray) else design.dense_matrix
        return matrix

    def __contains__(self, name: object) -> bool:
        return name in self.stored

    def __iter__(self) -> Iterator[str]:
        return iter(self.stored)

    def __len__(self) -> int:
        return len(self.stored)

    def __reduce__(self) -> tuple[Any, ...]:
        return DeferredDesigns, (dict(self.stored),)


def get_stored_designs(designs: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return `designs` without expanding a sparse one."""
    return designs.stored if type(designs) is DeferredDesigns else designs


def defer_designs(designs: Mapping[str, Any]) -> Mapping[str, Array]:
    """Return `designs` as `DeferredDesigns` if any is sparse, and otherwise unchanged."""
    stored = get_stored_designs(designs)
    return designs if all(map(isinstance, stored.values(), repeat(np.ndarray))) else DeferredDesigns(stored)
