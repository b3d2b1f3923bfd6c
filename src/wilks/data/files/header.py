"""Detection of the header among the first rows of a file, and lookup of columns in it."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median_high
from typing import TypeAlias

from wilks.data.files.cells import is_data_value
from wilks.data.literals import split_relation
from wilks.errors import DataError, format_list

Record: TypeAlias = tuple[int, Sequence[str]]
"""A row's number, as a spreadsheet shows it, and its cells."""

_MAX_HEADER_SEARCH_ROWS = 100
"""Titles and notes above a header take fewer rows than this."""
_SCORED_ROW_COUNT = 20
"""The number of rows on which interpretations of a file are compared."""


def iter_records(rows: Iterable[Sequence[str]]) -> Iterator[Record]:
    """Yield the non-empty rows with their numbers."""
    return (record for record in enumerate(rows, 1) if "".join(record[1]).strip(" \t"))


def normalize_name(name: str) -> str:
    """Remove differences of letter case, spacing and underscores from a column name."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def find_matching_columns(name: str, names: Sequence[str]) -> list[int]:
    """Return the indices of the exact matches of `name` or, if there are none, of the normalized matches."""
    exact = [column for column, other in enumerate(names) if other == name]
    normalized = normalize_name(name)
    return exact or [column for column, other in enumerate(names) if normalize_name(other) == normalized]


def get_column_index(name: str, names: Sequence[str], source: str) -> int:
    """Return the index of the one column that matches `name`, or raise DataError if several do."""
    first, *others = find_matching_columns(name, names)
    if others:
        numbers = format_list(column + 1 for column in (first, *others))
        raise DataError(f"Columns {numbers} of {source} are all named {name!r}. Rename all but one.")
    return first


@dataclass(frozen=True)
class TableLayout:
    """A header, and the first rows under it."""

    header: Record
    head: Sequence[Record]

    @cached_property
    def names(self) -> list[str]:
        return [cell.strip() for cell in self.header[1]]

    @property
    def score(self) -> tuple[float, float, int]:
        """Higher for a more plausible interpretation: one whose rows contain numbers and fit under the header."""
        rows, width = [cells for _, cells in self.head[:_SCORED_ROW_COUNT]], len(self.names)
        consistent_count = sum(len(cells) > (width > 1) and _compute_row_width(cells) <= width for cells in rows)
        return sum(map(_is_data_row, rows)) / max(len(rows), 1), consistent_count / max(len(rows), 1), width

    def get_column_cells(self, column: int) -> list[str]:
        return [cells[column] for _, cells in self.head if column < len(cells)]


def find_layout(head: Sequence[Record], names: Sequence[str]) -> TableLayout | None:
    """Take as the header the row with all `names` or, without names, the row above the first full row of data."""
    if not head:
        return None
    rows = [cells for _, cells in head[:_MAX_HEADER_SEARCH_ROWS]]
    header_index = default_index = _guess_header_index(rows)
    if names:
        # A data row is never taken as the header, so no data are skipped.
        candidates = (
            index
            for index, cells in enumerate(rows)
            if _may_contain(cells, names[0])
            and all(find_matching_columns(name, [cell.strip() for cell in cells]) for name in names)
            and (index == default_index or not _is_data_row(cells))
        )
        if (first := next(candidates, None)) is None:
            return None
        # A title may repeat the name of a column.
        header_index = default_index if first < default_index and default_index in candidates else first
    return TableLayout(head[header_index], head[header_index + 1 :])


def _may_contain(cells: Sequence[str], name: str) -> bool:
    return normalize_name(name) in normalize_name(" ".join(cells))


def _guess_header_index(rows: Sequence[Sequence[str]]) -> int:
    """Return the index of the row above the first data row that has more than half of the typical width."""
    width = median_high(map(_count_nonempty_cells, rows[len(rows) // 2 :][:_SCORED_ROW_COUNT]))
    is_full_data_row = (2 * _count_nonempty_cells(row) > width + (width > 2) and _is_data_row(row) for row in rows)
    first = next((index for index, is_match in enumerate(is_full_data_row) if is_match), 0)
    return first - 1 if first and _compute_row_width(rows[first - 1]) >= width else first


def _is_data_row(cells: Sequence[str]) -> bool:
    return any(is_data_value(split_relation(cell)[1]) for cell in cells)


def _count_nonempty_cells(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _compute_row_width(cells: Sequence[str]) -> int:
    return max((column for column, cell in enumerate(cells, 1) if cell.strip()), default=0)
