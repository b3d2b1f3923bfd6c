"""Splitting of a large file or a Dask collection into tables that fit in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from wilks.data.labels import get_library_name, is_dask
from wilks.data.streams.stores import ChunkStore, DaskStore, TemporaryFileStore
from wilks.data.table import ColumnRequest, Table, TableSlice, get_pandas_index, validate_indexes
from wilks.errors import DataError
from wilks.numerics.progress import track_progress

CHUNK_ELEMENT_COUNT = 2**19
"""The number of values in a chunk of a file: 4 MB of floats."""

_ParsedChunks = dict[tuple[ColumnRequest, ...], TemporaryFileStore]
_chunk_caches: WeakKeyDictionary[Table, _ParsedChunks] = WeakKeyDictionary()


def enable_chunk_cache(table: Table) -> None:
    """Keep the parsed chunks of a streamed file in a temporary file, so that several fits to `table` parse it once."""
    _chunk_caches.setdefault(table, {})


def map_table_chunks(table: Table, requests: Sequence[ColumnRequest], task: Callable[[Table], Any]) -> ChunkStore:
    """Store the result of `task` for each chunk of a file, a Dask data frame or a dict of Dask arrays."""
    if table.path is not None:
        return TemporaryFileStore(map(task, _iter_file_chunks(table, tuple(requests))))
    names, data = list(dict.fromkeys(name for name, _ in requests)), table.native
    if unknown_names := [name for name in names if name not in table]:
        raise table.build_unknown_column_error(unknown_names[0])
    if isinstance(data, Mapping):
        partitions = _align_partitions({name: data[name] for name in names})
    else:
        partitions = data[names].to_delayed()
    return DaskStore(partitions).map_to_store(
        partial(_apply_to_partition, task, table.keep_totals), range(len(partitions))
    )


def _iter_file_chunks(table: Table, requests: tuple[ColumnRequest, ...]) -> Iterator[Table]:
    """Yield the chunks of a file, from its cache if it has one."""
    chunk_size = max(CHUNK_ELEMENT_COUNT // max(len(requests), 2), 1)
    chunks = track_progress(
        table.iter_chunks(requests, chunk_size), "Reading", table.estimated_row_count // chunk_size + 1
    )
    blocks = ({request: chunk.get_column(request) for request in requests} for chunk in chunks)
    if (cache := _chunk_caches.get(table)) is not None:
        if requests not in cache:
            cache[requests] = TemporaryFileStore(blocks)
        blocks = (block for block in cache[requests].map_chunks(dict))
    row_offset = 0
    for block in blocks:
        chunk = TableSlice(block, table.format_location, row_offset)
        chunk.keep_totals = table.keep_totals
        yield chunk
        row_offset += len(block[requests[0]])


def _align_partitions(columns: Mapping[str, Any]) -> list[Any]:
    """Return a delayed dict of columns for each partition of the most finely partitioned column."""
    import dask

    _validate_series_indexes(columns)
    arrays = {name: _as_dask_array(values) for name, values in columns.items()}
    finest = max(arrays.values(), key=lambda values: values.npartitions)
    for name, values in arrays.items():
        if values.shape != finest.shape[:1]:
            raise DataError(f"{name} has shape {values.shape}, but needs one value for each of {len(finest):,} rows.")
    column_partitions = [values.rechunk(finest.chunks).to_delayed() for values in arrays.values()]
    return [dask.delayed(dict)(list(zip(columns, row, strict=True))) for row in zip(*column_partitions, strict=True)]


def _validate_series_indexes(columns: Mapping[str, Any]) -> None:
    """Raise DataError if pandas or Dask Series have different indexes. Dask Series are compared on the workers."""
    validate_indexes({name: get_pandas_index(values) for name, values in columns.items()})
    series = {n: v for n, v in columns.items() if hasattr(v, "to_dask_array") or get_library_name(v) == "pandas"}
    indexes = {name: values.index for name, values in series.items() if hasattr(values, "index")}
    if len(indexes) < 2 or not any(map(is_dask, indexes.values())):
        return
    (first_name, first_index), *others = ((name, _as_dask_array(index)) for name, index in indexes.items())
    for name, index in others:
        if index.shape == first_index.shape and not (index == first_index).all().compute():
            raise DataError(
                f"{first_name} and {name} have different indexes, so their rows could be paired by label or by "
                "position. Put both in one data frame, and pass it as data=."
            )


def _as_dask_array(values: Any) -> Any:
    """Return `values` as a Dask array with known chunk sizes."""
    import dask.array as da

    if not is_dask(values):
        # A list stays an object array, since NumPy would convert a NaN among strings to "nan".
        return da.from_array(np.array(values, object if isinstance(values, list) else None, subok=True), -1, name=False)
    array = values.to_dask_array() if hasattr(values, "to_dask_array") else values.copy()
    return array.compute_chunk_sizes() if np.isnan(array.size) else array


class _Partition(Table):
    def __init__(self, data: Any, keep_totals: bool, partition_index: int) -> None:
        super().__init__(data, keep_totals)
        self.partition_index = partition_index

    def format_location(self, index: int) -> str:
        return f"index {index} of partition {self.partition_index}"


def _apply_to_partition(task: Callable[[Table], Any], keep_totals: bool, data: Any, partition_index: int) -> Any:
    """Return the result of `task`, or None for an empty partition."""
    row_count = len(next(iter(data.values())) if isinstance(data, dict) else data)
    return task(_Partition(data, keep_totals, partition_index)) if row_count else None
