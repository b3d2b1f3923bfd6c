"""`ChunkedDataset`: the rows of a dataset that is too large for memory."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, Protocol

from wilks.numerics.arrays import Array


class SupportsMapChunks(Protocol):
    def map_chunks(self, task: Callable[..., Any]) -> Iterator[Any]:
        """Yield the result of `task` for each chunk, in order."""


@dataclass(frozen=True)
class ChunkedDataset:
    """A sequence of datasets over the same groups. A chunk without usable rows is None."""

    store: SupportsMapChunks
    group_sizes: Array
    n: Array
    groups: Array | None = None
    """Indices of the selected groups among the stored ones, or None for all."""

    def select_groups(self, groups: Array) -> ChunkedDataset:
        """Return a view of the groups at these indices."""
        stored_groups = groups if self.groups is None else self.groups[groups]
        return replace(self, group_sizes=self.group_sizes[groups], n=self.n[groups], groups=stored_groups)

    def sum_over_chunks(self, summand: Callable[[Any], Any]) -> Any:
        """Sum `summand(chunk)` in one pass, in chunk order so that the result does not depend on scheduling."""
        terms = self.store.map_chunks(partial(_apply_to_groups, summand, self.groups))
        return reduce(operator.add, (term for term in terms if term is not None))


def _apply_to_groups(summand: Callable[[Any], Any], groups: Array | None, chunk: Any) -> Any:
    return None if chunk is None else summand(chunk if groups is None else chunk.select_groups(groups))
