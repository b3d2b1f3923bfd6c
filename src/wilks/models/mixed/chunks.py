"""One grouping factor on data that are too large for memory: chunks of whole clusters, whose likelihoods add up."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from wilks.data.dataset import Dataset
from wilks.data.streams.stores import ChunkStore, TemporaryFileStore
from wilks.models.mixed.covariance import EffectCovariance
from wilks.models.mixed.factors import GroupingFactor
from wilks.models.mixed.integrator import Integrator, LevelPosterior
from wilks.models.mixed.rows import ConditionalRows
from wilks.numerics.arrays import Array
from wilks.optimize.objective import ObjectiveEvaluation

CHUNK_ROW_COUNT = 2**19
"""The mean size of a chunk of whole clusters. Its padded copies then take about 100 MB."""


def regroup_chunks(dataset: Dataset, factor: GroupingFactor) -> Dataset:
    """Return a chunked dataset of one group, with each level's rows in a single chunk of a temporary file."""
    assert dataset.chunks is not None
    chunk_count, pieces = -(-int(dataset.chunks.group_sizes[0]) // CHUNK_ROW_COUNT), []

    def split_chunks() -> Iterator[Dataset]:
        for chunk in cast(ChunkStore, dataset.chunks.store).iterate_chunks():  # type: ignore[union-attr]
            if chunk is not None:
                targets = factor.get_codes(chunk) % chunk_count
                order, sizes = np.argsort(targets, kind="stable"), np.bincount(targets)
                for target, rows in enumerate(np.split(order, np.cumsum(sizes)[:-1])):
                    if len(rows):
                        pieces.append(target)
                        yield chunk.select_rows(rows)

    store, targets = TemporaryFileStore(split_chunks()), np.array(pieces)
    parts = (store.filter_chunks((targets == target).tolist()).iterate_chunks() for target in np.unique(targets))
    return dataset.attach_chunks(
        replace(dataset.chunks, store=TemporaryFileStore(_concatenate_datasets([*each]) for each in parts))
    )


def _concatenate_datasets(parts: Sequence[Dataset]) -> Dataset:
    """Return the rows of `parts` as one group. A part lacks the columns that none of its kinds of rows use."""

    def join(arrays: list[Array | None], fill_value: Any) -> Array | None:
        pairs = zip(arrays, parts, strict=True)
        filled = (np.full(part.row_count, fill_value) if array is None else array for array, part in pairs)
        return None if all(array is None for array in arrays) else np.concatenate(list(filled), axis=-1)

    names = dict.fromkeys(name for part in parts for name in part.columns)
    return Dataset(
        {name: cast(Array, join([part.columns.get(name) for part in parts], np.nan)) for name in names},
        np.array([sum(part.row_count for part in parts)]),
        join([part.weights for part in parts], 1.0),
        join([part.kinds for part in parts], np.uint8(0)),
        {name: np.hstack([part.designs[name] for part in parts]) for name in parts[0].designs},
    )


def load_first_chunk(dataset: Dataset) -> Dataset:
    """Return whole clusters in memory: all of `dataset`, or its first chunk."""
    return dataset if dataset.chunks is None else next(cast(ChunkStore, dataset.chunks.store).iterate_chunks())


class ChunkedIntegrator(Integrator):
    """Adds the results of the integrator that `build_integrator` returns for each chunk."""

    def __init__(
        self,
        rows: ConditionalRows,
        covariance: EffectCovariance,
        units: Array,
        build_integrator: Callable[[Dataset], Integrator],
    ) -> None:
        super().__init__(rows, covariance, units)
        self.build_integrator = build_integrator

    def _sum_over_chunks(self, summand: Callable[[Integrator], Any]) -> Any:
        return self.rows.dataset.sum_over_chunks(lambda chunk: summand(self.build_integrator(chunk)))

    def evaluate(self, point: Array, groups: Array, is_restricted: bool = False) -> ObjectiveEvaluation:
        assert not is_restricted
        return ObjectiveEvaluation(self._sum_over_chunks(lambda each: each.evaluate(point, groups).packed), len(point))

    def compute_loglik(self, point: Array, groups: Array) -> Array:
        loglik: Array = self._sum_over_chunks(lambda each: each.compute_loglik(point, groups))
        return loglik

    def find_modes(self, point: Array, groups: Array) -> list[LevelPosterior]:
        parts = self._sum_over_chunks(lambda each: each.find_modes(point, groups))
        return [LevelPosterior(*map(np.concatenate, zip(*parts, strict=True)))]
