"""`GridReader`: rows of text cells under a header, as in delimited text and in workbooks."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import dropwhile, islice
from typing import TypeAlias

import numpy as np

from wilks.data.files.cells import LabelParser, NumberParser, infer_column_type, interpret_na_label, is_data_value
from wilks.data.files.header import Record, TableLayout, get_column_index
from wilks.data.files.reader import ColumnBlock, FileReader
from wilks.data.table import ColumnRequest, ColumnType
from wilks.errors import DataError

TAIL_ROW_COUNT = 5
"""The number of trailing rows that are searched for a summary label."""
_BATCH_SIZE = 2**13
"""The rows that are held as Python strings at once."""
_SUMMARY_LABEL_PATTERN = re.compile(r"\s*(grand |sub)?(totals?|sum|mean|average)\s*:?\s*", re.IGNORECASE)

ColumnParsers: TypeAlias = dict[ColumnRequest, tuple[int, NumberParser | LabelParser]]
"""The column index and the parser of each request."""


class GridReader(FileReader):
    """One interpretation of a file: with one separator, or of one sheet."""

    def __init__(self, source: str, layout: TableLayout, decimal: str | None) -> None:
        self.source, self.layout, self._decimal = source, layout, decimal
        self.names = [name for name in layout.names if name]
        self._cursor: tuple[int, Iterator[Record]] | None = None
        self._last_records: Sequence[Record] = ()

    @abstractmethod
    def read_records(self) -> Iterator[Record]:
        """Yield every non-empty row, from the top of the file."""

    def infer_default_mark(self, head: Sequence[str]) -> str | None:
        """Return the decimal mark of a column whose first cells `head` do not determine it, if one is known."""
        return "."

    def is_quoted(self, text: str) -> bool:
        """Return whether `text` occurs as a quoted cell in the first rows."""
        return False

    def _read_data_records(self, skipped_count: int = 0) -> Iterator[Record]:
        records = dropwhile(lambda record: record[0] <= self.layout.header[0], self.read_records())
        return islice(records, skipped_count, None)

    def read_head(self) -> Sequence[Sequence[str]]:
        return self._pad_rows(self.layout.head)

    def format_location(self, index: int) -> str:
        # Only error messages need row numbers, so the file is read again. They list rows in order, hence the cursor.
        if self._cursor is None or self._cursor[0] > index:
            self._cursor = 0, self._read_data_records()
        position, records = self._cursor
        self._cursor = index + 1, records
        return self._format_row_number(next(islice(records, index - position, None))[0])

    def _format_row_number(self, number: int) -> str:
        return f"row {number} of {self.source}"

    def read_blocks(
        self, column_types: dict[ColumnRequest, ColumnType], block_size: int | None
    ) -> Iterator[ColumnBlock]:
        parsers: ColumnParsers = {}
        for request in column_types:
            column = get_column_index(request.name, self.layout.names, self.source)
            head = self.layout.get_column_cells(column)
            if column_types[request] is ColumnType.INFERRED and head:
                column_types[request] = infer_column_type(head)
            if column_types[request] in (ColumnType.CATEGORICAL, ColumnType.INFERRED):
                parsers[request] = column, LabelParser(request.name, partial(self._interpret_na_label, column))
            else:
                parsers[request] = column, NumberParser(request, head, self.infer_default_mark(head), self._decimal)
        return self._parse_blocks(parsers, block_size)

    def _interpret_na_label(self, column: int) -> bool | None:
        """Return whether NA is a label in this column, or None if that is ambiguous."""
        labels = {cell.strip() for cell in self.layout.get_column_cells(column)}
        if not self.is_quoted("NA") and any(map(self.is_quoted, labels - {""})):
            return False  # R quotes every label, and no missing value.
        other_columns = map(self.layout.get_column_cells, set(range(len(self.layout.names))) - {column})
        marks_missing = any("NA" in cells and infer_column_type(cells) is ColumnType.NUMERIC for cells in other_columns)
        return interpret_na_label(self.layout.names[column], labels, marks_missing)

    def _parse_blocks(
        self, parsers: ColumnParsers, block_size: int | None, skipped_count: int = 0
    ) -> Iterator[ColumnBlock]:
        """Parse the data rows after the first `skipped_count`."""
        records = self._read_data_records(skipped_count)
        while batch := list(islice(records, min(block_size or _BATCH_SIZE, _BATCH_SIZE))):
            self._last_records = [*self._last_records, *batch[-TAIL_ROW_COUNT:]][-TAIL_ROW_COUNT:]
            rows, format_location = self._pad_rows(batch), partial(self._format_batch_location, batch)
            yield {
                request: parser.parse_cells([row[column] for row in rows], format_location)
                for request, (column, parser) in parsers.items()
            }

    def _format_batch_location(self, batch: Sequence[Record], index: int) -> str:
        return self._format_row_number(batch[index][0])

    def _pad_rows(self, batch: Sequence[Record]) -> list[Sequence[str]]:
        """Return rows of the header's width, since programs omit or add trailing empty cells."""
        width, rows = len(self.layout.names), [cells for _, cells in batch]
        for index in np.flatnonzero(np.fromiter(map(len, rows), dtype=np.intp) != width).tolist():
            cells = rows[index]
            if "".join(cells[width:]).strip():
                raise DataError(
                    f"There are {len(cells)} cells at {self._format_batch_location(batch, index)}, but {width} in the "
                    f"header: {' | '.join(cells)[:80]!r}. A cell that contains the separator, such as a number with a "
                    "comma, needs double quotes, and a column of row names needs a heading."
                )
            rows[index] = [*cells[:width], *[""] * (width - len(cells))]
        return rows

    def validate_last_rows(self) -> None:
        if summary_row := self.find_summary_row(self._last_records):
            raise DataError(
                f"The cell {summary_row[1]!r} at {self._format_row_number(summary_row[0])} suggests a summary of the "
                "rows above it, which would be fitted as an observation. Remove that row or, if it is an observation, "
                "pass keep_totals=True (--keep-totals)."
            )

    def find_summary_row(self, tail: Sequence[Record]) -> tuple[int, str] | None:
        """Return the number and label of a row in `tail` that is labelled as a summary, unlike all other rows."""
        for number, cells in tail:
            for column, cell in enumerate(cells):
                if _SUMMARY_LABEL_PATTERN.fullmatch(cell) and any(map(is_data_value, cells)):
                    other_rows = (row for _, row in (*self.layout.head, *tail) if row != cells)
                    if not any(cell in row[column : column + 1] for row in other_rows):
                        return number, cell.strip()
        return None
