"""`FileTable`: a file, a directory of files or standard input, whose columns are read on demand."""

from __future__ import annotations

import re
import shutil
import sys
import tempfile
import weakref
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from wilks.data.files.cells import find_similar_labels, infer_label_types, is_data_value
from wilks.data.files.delimited import TextFile
from wilks.data.files.header import find_matching_columns
from wilks.data.files.parquet import ParquetReader, parse_partition_keys
from wilks.data.files.reader import ColumnBlock, FileReader, concatenate_blocks, count_rows, rechunk_blocks
from wilks.data.files.workbook import Workbook
from wilks.data.labels import Factor
from wilks.data.table import ColumnRequest, ColumnType, Table, TableSlice, as_column_requests
from wilks.errors import DataError, make_unknown_name_error, warn_caller
from wilks.numerics.arrays import Array

_PARQUET_SIGNATURE, _GZIP_SIGNATURE, _WORKBOOK_SIGNATURES = b"PAR1", b"\x1f\x8b", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_PARQUET_SUFFIXES, _TEXT_SUFFIXES = (".parquet", ".pq"), (".csv", ".tsv", ".csv.gz", ".tsv.gz")
_TRANSACTION_LOGS = {
    "_delta_log": ("Delta", "polars.scan_delta"),
    "metadata/*.metadata.json": ("Iceberg", "polars.scan_iceberg"),
    ".hoodie": ("Hudi", "a Hudi reader"),
}
"""The marker of each table format whose directory retains deleted rows, with its name and a reader."""


class FileTable(Table):
    """A table whose columns are read from files on request."""

    path: str

    def __init__(
        self, path: str, encoding: str | None, sheet: str | None, decimal: str | None, keep_totals: bool
    ) -> None:
        if decimal not in (None, ".", ","):
            raise DataError(f'The decimal mark must be "." or ",", not {decimal!r}.')
        if not path:
            raise DataError("The file name is empty.")
        if re.match(r"\w{2,}://", path):
            raise DataError(f"{path} is a URL, and wilks reads only local files. Download it first.")
        self.path, self._encoding, self._sheet, self._decimal = path, encoding, sheet, decimal
        self.keep_totals = keep_totals
        self._source = "standard input" if path == "-" else path
        self._root = Path(path).expanduser()
        self._cached_selection: TableSlice | None = None
        self._locator = _RowLocator()
        self._read_errors: dict[tuple[ColumnRequest, ...], DataError] = {}
        self._reported_labels: set[tuple[str, str]] = set()
        try:
            self._files = self._find_files()
        except OSError as error:
            raise _build_read_error(self._source, error) from None
        self._first_file = self._open_file(self._files[0])
        self.files = ["/dev/stdin"] if path == "-" else list(map(str, self._files))

    def _find_files(self) -> list[Path]:
        if self.path == "-":
            return [self._spool_stream(sys.stdin.buffer)]
        if self._root.is_dir():
            return _list_data_files(self._root)
        if self._root.is_file():
            return [self._root]
        with self._root.open("rb") as pipe:
            return [self._spool_stream(pipe)]

    def _spool_stream(self, stream: BinaryIO) -> Path:
        """Copy a pipe, which can be read only once, to a temporary file with the lifetime of this table."""
        directory = tempfile.mkdtemp(prefix="wilks-")
        weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)
        self._root = Path(directory, "input")
        with self._root.open("wb") as copy:
            shutil.copyfileobj(stream, copy)
        return self._root

    @cached_property
    def _partition_keys(self) -> dict[Path, dict[str, Any]]:
        keys = parse_partition_keys([file.relative_to(self._root) for file in self._files])
        return dict(zip(self._files, keys, strict=True))

    def _open_file(self, file: Path) -> TextFile | Workbook | ParquetReader:
        """Identify the format by its signature, since a pipe has no name and a suffix can be wrong."""
        source = self._source if file == self._root else str(Path(self.path, file.relative_to(self._root)))
        try:
            with file.open("rb") as stream:
                signature = stream.read(4)
        except OSError as error:
            raise _build_read_error(source, error) from None
        if signature in _WORKBOOK_SIGNATURES:
            return Workbook(file, source, self._sheet, self._decimal)
        if self._sheet is not None:
            raise DataError(f"{source} is not a workbook, so it has no sheet {self._sheet!r}.")
        if signature == _PARQUET_SIGNATURE:
            return ParquetReader(file, source, self._partition_keys[file])
        return TextFile(file, source, self._encoding, self._decimal, signature.startswith(_GZIP_SIGNATURE))

    @cached_property
    def _default_reader(self) -> FileReader:
        return _require_reader(self._first_file, ())

    @property
    def names(self) -> list[str]:
        return self._default_reader.names

    @cached_property
    def estimated_row_count(self) -> int:
        """The row count of the largest file, extrapolated to the total size."""
        sizes = {file: file.stat().st_size for file in self._files}
        largest = max(sizes, key=sizes.__getitem__)
        reader = self._default_reader if largest == self._files[0] else _require_reader(self._open_file(largest), ())
        return reader.estimate_row_count() * sum(sizes.values()) // sizes[largest]

    def __contains__(self, name: str) -> bool:
        return name in self.names or self._first_file.find_reader([name]) is not None

    def build_unknown_column_error(self, name: str) -> DataError:
        return _build_missing_column_error(self._default_reader, name)

    def select_columns(self, names: Iterable[str | ColumnRequest]) -> Table:
        """Read these columns. The last selection is cached, so several fits to one table parse it once."""
        if not (requests := as_column_requests(names)):
            raise DataError(f"No column of {self._source} is named. Give a column name as the response.")
        if self._cached_selection is None or not self._cached_selection.columns.keys() >= set(requests):
            block = concatenate_blocks(list(self._read_blocks(requests, None)))
            block = {key: self.infer_label_types(c) if isinstance(c, Factor) else c for key, c in block.items()}
            self._cached_selection = TableSlice(_cast_integer_columns(block), self._locator)
        return self._cached_selection

    def infer_label_types(self, labels: Factor) -> Factor:
        if not isinstance(self._first_file, ParquetReader):
            labels = infer_label_types(labels)
        pair = find_similar_labels(labels.levels) if labels.categories is None else None
        if pair and pair not in self._reported_labels:  # North and north may be a typo, but Aa and aa are genotypes.
            self._reported_labels.add(pair)
            message = f"The labels {pair[0]!r} and {pair[1]!r} are kept apart. If they mean the same, spell them alike."
            warn_caller(message)
        return labels

    def iter_chunks(self, names: Iterable[str | ColumnRequest], chunk_size: int) -> Iterator[Table]:
        """Yield chunks in which labels from text stay text, until `infer_label_types` has seen all of them."""
        row_offset = 0
        for block in rechunk_blocks(self._read_blocks(as_column_requests(names), chunk_size), chunk_size):
            yield TableSlice(_cast_integer_columns(block), self._locator, row_offset)
            row_offset += count_rows(block)

    def read_head(self) -> Sequence[Sequence[Any]]:
        return self._locator.readers[0].read_head()

    def format_location(self, index: int) -> str:
        return self._locator(index)

    def _read_blocks(self, requests: Sequence[ColumnRequest], block_size: int | None) -> Iterator[ColumnBlock]:
        """Yield the blocks of all files. An error is cached, so that several fits do not each parse up to it."""
        if (key := tuple(requests)) in self._read_errors:
            raise self._read_errors[key]
        try:
            yield from self._parse_files(requests, block_size)
        except DataError as error:
            self._read_errors[key] = error
            raise

    def _parse_files(self, requests: Sequence[ColumnRequest], block_size: int | None) -> Iterator[ColumnBlock]:
        """Yield the blocks of all files, and record in a new locator where each file starts."""
        column_types, row_count = {request: request.column_type for request in requests}, 0
        self._locator = locator = _RowLocator()
        for path in self._files:
            file = self._first_file if path == self._files[0] else self._open_file(path)
            reader = _require_reader(file, [name for name, _ in requests])
            locator.row_offsets.append(row_count)
            locator.readers.append(reader)
            for block in reader.read_blocks(column_types, block_size):
                row_count += count_rows(block)
                yield block
            if not self.keep_totals:
                reader.validate_last_rows()
        if not row_count:
            raise DataError(f"{self._source} has a header but no rows of data.")


class _RowLocator:
    """A `LocationFormatter` for the concatenated rows of several files."""

    def __init__(self) -> None:
        self.row_offsets: list[int] = []
        self.readers: list[FileReader] = []

    def __call__(self, index: int) -> str:
        file_index = bisect_right(self.row_offsets, index) - 1
        return self.readers[file_index].format_location(index - self.row_offsets[file_index])


def _build_read_error(source: str, error: OSError) -> DataError:
    if not isinstance(error, FileNotFoundError):
        return DataError(f"{source!r} cannot be read: {error.strerror}.")
    hint = "For several files, name their directory" if "*" in source else "Check its name and the working directory"
    return DataError(f"There is no file {source!r}. {hint}.")


def _list_data_files(directory: Path) -> list[Path]:
    """Return the data files under `directory`, without hidden files and markers such as _SUCCESS."""
    paths = sorted(
        path
        for path in directory.rglob("*")
        if not any(name.startswith((".", "_")) for name in path.relative_to(directory).parts) and path.is_file()
    )
    parquet_files = [path for path in paths if path.name.lower().endswith(_PARQUET_SUFFIXES)]
    text_files = [path for path in paths if path.name.lower().endswith(_TEXT_SUFFIXES)]
    if parquet_files and text_files:
        raise DataError(
            f"The directory {directory} contains both Parquet and CSV files. Keep one format, or name one file."
        )
    if not parquet_files and not text_files:
        raise DataError(f"The directory {directory} contains no CSV, TSV or Parquet files.")
    # A table's root may be below `directory` or, if that is one of its partitions, above it.
    partitions = {path.parent.absolute() for path in parquet_files}
    for root in partitions.union(*(partition.parents for partition in partitions)):
        for marker, (format_name, reader) in _TRANSACTION_LOGS.items():
            if any(root.glob(marker)):
                raise DataError(
                    f"{root} is a table in {format_name} format, whose Parquet files include deleted and superseded "
                    f"rows. Open it with {reader} and pass the result as data=, or export it to plain Parquet."
                )
    return parquet_files or text_files


def _require_reader(file: TextFile | Workbook | ParquetReader, names: Sequence[str]) -> FileReader:
    """Return the reader of the table that has the columns `names`, or raise DataError."""
    if reader := file.find_reader(names):
        return reader
    if not (reader := file.find_reader(())):
        raise DataError(f"{file.source} is empty.")
    unknown_name = next((name for name in names if not find_matching_columns(name, reader.names)), names[0])
    raise _build_missing_column_error(reader, unknown_name)


def _build_missing_column_error(reader: FileReader, name: str) -> DataError:
    hint = ""
    if 2 * sum(map(is_data_value, reader.names)) >= len(reader.names):
        hint = " The first row must name the columns."
    elif len(reader.names) == 1 and name in reader.names[0].split():
        hint = " Columns must be separated by commas, semicolons, tabs or vertical bars, not by spaces."
    return DataError(f"In {reader.source}: {make_unknown_name_error('column', name, reader.names)}{hint}")


def _cast_integer_columns(block: ColumnBlock) -> ColumnBlock:
    """Cast integer-valued covariates, so that as levels of C() they are named 2 and not 2.0."""

    def is_integer_valued(column: Array) -> bool:
        return all(((values == np.floor(values)) & (np.abs(values) < 2**53)).all() for values in (column[:100], column))

    return block | {
        request: column.astype(np.int64)
        for request, column in block.items()
        if request.column_type is ColumnType.INFERRED and isinstance(column, np.ndarray) and is_integer_valued(column)
    }
