"""Parquet files and Hive partitions, read by PyArrow, which keeps names, category order and durations."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from wilks.data.columns import CensoredColumn, convert_column
from wilks.data.files.cells import infer_label_types
from wilks.data.files.header import find_matching_columns, get_column_index
from wilks.data.files.reader import ColumnBlock, FileReader
from wilks.data.labels import Factor, factorize
from wilks.data.table import HEAD_ROW_COUNT, ColumnRequest, ColumnType, LocationFormatter
from wilks.errors import DataError
from wilks.numerics.arrays import Array

_BATCH_SIZE = 2**20
"""The rows that are converted at once, unless the caller streams smaller blocks."""
_BUFFER_SIZE = 2**20
"""With a read buffer, memory does not grow with the size of a row group."""


def parse_partition_keys(relative_paths: Sequence[Path]) -> list[dict[str, Any]]:
    """Return each file's Hive partition keys, such as {"dose": 0.5} for dose=0.5/part.parquet.

    Values are typed like the labels of a text file, since PyArrow's inference leaves 0.5 as text and turns 007 into 7.
    """
    directories = [directory for path in relative_paths for directory in path.parent.parts]
    if not (names := list(dict.fromkeys(name.partition("=")[0] for name in directories if "=" in name))):
        return [{} for _ in relative_paths]
    import pyarrow as pa
    import pyarrow.dataset as ds

    partitioning = ds.partitioning(pa.schema([(name, pa.string()) for name in map(unquote, names)]), flavor="hive")
    keys = [ds.get_partition_keys(partitioning.parse(path.as_posix())) for path in relative_paths]
    columns = {
        name: np.asarray(infer_label_types(factorize([file_keys.get(name) for file_keys in keys], name)))
        for name in partitioning.schema.names
    }
    arrays = {name: pa.array(values.tolist()) for name, values in columns.items()}
    return [{name: array[index] for name, array in arrays.items()} for index in range(len(keys))]


class ParquetReader(FileReader):
    """One Parquet file. Each of its `partition_keys` is a constant column, unless the file has one of that name."""

    def __init__(self, path: Path, source: str, partition_keys: Mapping[str, Any]) -> None:
        self._path, self.source = path, source
        with self._open_file() as file:
            self._schema, self._row_count = file.schema_arrow, file.metadata.num_rows
        self._partition_keys = {name: key for name, key in partition_keys.items() if name not in self._schema.names}
        self.names = [*self._schema.names, *self._partition_keys]

    @contextmanager
    def _open_file(self) -> Iterator[Any]:
        import pyarrow as pa
        import pyarrow.parquet as pq

        try:
            # An open file is never interpreted as a URL.
            with pa.OSFile(str(self._path)) as stream:
                yield pq.ParquetFile(stream, buffer_size=_BUFFER_SIZE, pre_buffer=False)
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"{self.source} cannot be read as Parquet. {error}") from None

    def find_reader(self, names: Sequence[str]) -> ParquetReader | None:
        """Return this reader if it has all columns `names`."""
        return self if all(find_matching_columns(name, self.names) for name in names) else None

    def estimate_row_count(self) -> int:
        return self._row_count

    def format_location(self, index: int, row_offset: int = 0) -> str:
        return f"row {row_offset + index + 1} of {self.source}"

    def read_head(self) -> Sequence[Sequence[Any]]:
        with self._open_file() as file:
            batch = next(file.iter_batches(HEAD_ROW_COUNT), None)
        return [tuple(row.values()) for row in batch.to_pylist()] if batch else []

    def read_blocks(
        self, column_types: dict[ColumnRequest, ColumnType], block_size: int | None
    ) -> Iterator[ColumnBlock]:
        import pyarrow as pa

        names = {r: self.names[get_column_index(r.name, self.names, self.source)] for r in column_types}
        pandas_columns = (self._schema.pandas_metadata or {}).get("columns", ())
        # Arrow restores only categoricals of strings. The pandas metadata names the others.
        categorical_names = {c.get("field_name") for c in pandas_columns if c.get("pandas_type") == "categorical"}
        fields = {}
        for request, name in names.items():
            key = self._partition_keys.get(name)
            fields[request] = field = self._schema.field(name) if key is None else pa.field(name, key.type)
            self._validate_field(field, request)
            if column_types[request] is ColumnType.INFERRED:
                is_numeric = _is_numeric_type(field.type) and (key is not None or name not in categorical_names)
                column_types[request] = ColumnType.NUMERIC if is_numeric else ColumnType.CATEGORICAL
        stored_names, row_offset = list({*names.values()} - self._partition_keys.keys()), 0
        with self._open_file() as file:
            for batch in file.iter_batches(block_size or _BATCH_SIZE, columns=stored_names or self._schema.names[:1]):
                format_location, block = partial(self.format_location, row_offset=row_offset), ColumnBlock()
                for request, name in names.items():
                    key = self._partition_keys.get(name)
                    array = batch.column(name) if key is None else pa.repeat(key, len(batch))
                    column = _convert_array(array, fields[request], column_types[request], format_location)
                    if isinstance(column, Factor) and column.categories is None and name in categorical_names:
                        column = replace(column, categories=column.levels)
                    block[request] = column
                row_offset += len(batch)
                yield block

    def _validate_field(self, field: Any, request: ColumnRequest) -> None:
        """Reject nested types, and pandas periods, which are stored as counts."""
        import pyarrow as pa

        display_name = f"Column {request.name!r} of {self.source}"
        if pa.types.is_nested(getattr(field.type, "storage_type", field.type)):
            raise DataError(f"{display_name} contains {field.type}, not one value in each row.")
        if "pandas.period" in f"{field.type} {field.metadata}" and request.column_type is not ColumnType.CATEGORICAL:
            raise DataError(f"{display_name} contains dates (pandas periods). Convert them to numbers or labels.")


def _is_numeric_type(arrow_type: Any) -> bool:
    from pyarrow import types

    return any(test(arrow_type) for test in (types.is_integer, types.is_floating, types.is_decimal, types.is_boolean))


def _convert_array(
    array: Any, field: Any, column_type: ColumnType, format_location: LocationFormatter
) -> Array | Factor | CensoredColumn:
    """Convert an Arrow array to labels or to floats."""
    display_name = f"Column {field.name!r}"
    if column_type is not ColumnType.CATEGORICAL and _is_numeric_type(array.type):
        return np.asarray(array.to_numpy(zero_copy_only=False), dtype=float)
    factor = factorize(getattr(array, "storage", array), display_name)
    if column_type is not ColumnType.CATEGORICAL:
        return convert_column(factor, display_name, format_location, column_type)
    if any(key.startswith(b"_PL_CATEGORICAL") for key in field.metadata or ()):  # Polars declares no order for these.
        factor = factor.sort_levels(display_name)
        return replace(factor, categories=factor.levels)
    return factor
