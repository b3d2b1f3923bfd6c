"""`FileReader`: the interface of one table in one file, and the blocks of columns that it yields."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from wilks.data.columns import CensoredColumn
from wilks.data.labels import Factor, concatenate_factors
from wilks.data.table import ColumnRequest, ColumnType
from wilks.numerics.arrays import Array

ColumnBlock: TypeAlias = dict[ColumnRequest, Array | Factor | CensoredColumn]


class FileReader(ABC):
    """The columns of one file, in any format."""

    source: str
    """The name of the file in error messages."""
    names: list[str]

    @abstractmethod
    def estimate_row_count(self) -> int: ...

    @abstractmethod
    def read_blocks(
        self, column_types: dict[ColumnRequest, ColumnType], block_size: int | None
    ) -> Iterator[ColumnBlock]:
        """Yield the requested columns in blocks of about `block_size` rows, or of any size if it is None.

        An inferred type is written back to `column_types`, so that all files of a directory are read alike.
        """

    @abstractmethod
    def read_head(self) -> Sequence[Sequence[Any]]:
        """Return all cells of the first data rows."""

    @abstractmethod
    def format_location(self, index: int) -> str:
        """Describe the data row at `index` for an error message."""

    def validate_last_rows(self) -> None:  # noqa: B027
        """Raise DataError if the file ends in a row that is labelled as a summary."""


def count_rows(block: ColumnBlock) -> int:
    return len(next(iter(block.values())))


def concatenate_blocks(blocks: Sequence[ColumnBlock]) -> ColumnBlock:
    if len(blocks) == 1:
        return blocks[0]
    return {request: _concatenate_columns([block[request] for block in blocks], request.name) for request in blocks[0]}


def _concatenate_columns(columns: Sequence[Any], name: str) -> Array | Factor | CensoredColumn:
    if isinstance(columns[0], Factor):
        return concatenate_factors(columns, f"Column {name!r}")
    if not any(isinstance(column, CensoredColumn) for column in columns):
        return np.concatenate(columns)
    censored = [c if isinstance(c, CensoredColumn) else CensoredColumn(c, np.zeros(len(c), np.int8)) for c in columns]
    return CensoredColumn(np.concatenate([c.values for c in censored]), np.concatenate([c.relations for c in censored]))


def rechunk_blocks(blocks: Iterable[ColumnBlock], max_rows: int) -> Iterator[ColumnBlock]:
    """Yield the same rows in blocks of at most `max_rows`. All but the last are more than half full."""
    pending: list[ColumnBlock] = []
    for block in blocks:
        pending.append(block)
        while (count := sum(map(count_rows, pending))) > max_rows // 2:
            combined = concatenate_blocks(pending)
            pending = [_slice_block(combined, slice(max_rows, None))] if count > max_rows else []
            yield _slice_block(combined, slice(max_rows)) if count > max_rows else combined
    if sum(map(count_rows, pending)):
        yield concatenate_blocks(pending)


def _slice_block(block: ColumnBlock, rows: slice) -> ColumnBlock:
    return {key: c[rows].drop_unused_levels() if isinstance(c, Factor) else c[rows] for key, c in block.items()}
