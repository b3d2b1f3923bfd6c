"""Workbooks: xlsx, and the other formats that calamine reads."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineWorkbook, CellError, MergedCellsNotSupported, SheetVisibleEnum

from wilks.data.files.grid import GridReader
from wilks.data.files.header import Record, TableLayout, find_layout, find_matching_columns, iter_records
from wilks.data.files.reader import ColumnBlock
from wilks.data.table import HEAD_ROW_COUNT, ColumnRequest, ColumnType
from wilks.errors import DataError, format_list, make_unknown_name_error
from wilks.numerics.progress import show_progress

_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_CellRange: TypeAlias = tuple[tuple[int, int], tuple[int, int]]
"""The row and column indices of the first and the last cell."""


class Workbook:
    """The cells of the named `sheet` or, by default, of all visible sheets."""

    @show_progress("Reading")
    def __init__(self, path: Path, source: str, sheet: str | None, decimal: str | None) -> None:
        self.source, self.decimal = source, decimal
        self._sheets: dict[str, list[list[Any]]] = {}
        self.filled_cells: dict[str, list[tuple[int, int]]] = {}
        """By sheet, the row number and column index of each cell that got its value from a merged range."""
        try:
            with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
                visible_names = [s.name for s in workbook.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
                for name in visible_names if sheet is None else [_resolve_sheet_name(sheet, workbook.sheet_names)]:
                    try:
                        worksheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
                        merged_ranges = worksheet.merged_cell_ranges
                    except MergedCellsNotSupported:
                        worksheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
                        merged_ranges = _read_ods_merged_ranges(path, name)
                    self._sheets[name] = worksheet.to_python(skip_empty_area=False, preserve_errors=True)
                    self.filled_cells[name] = _fill_merged_cells(self._sheets[name], merged_ranges)
        except (CalamineError, OSError) as error:
            message = f"{source} cannot be read as a workbook: {error}. If it is an archive, unpack it."
            raise DataError(message) from None

    def read_records(self, sheet: str) -> Iterator[Record]:
        return iter_records(list(map(self._format_cell, row)) for row in self._sheets[sheet])

    def _format_cell(self, value: Any) -> str:
        """Convert a cell to text, since any cell may be text. `repr` round-trips a float exactly."""
        if isinstance(value, float):
            return repr(value).removesuffix(".0").replace(".", self.decimal or ".")
        return value.value if isinstance(value, CellError) else str(value)

    def find_reader(self, names: Sequence[str]) -> SheetReader | None:
        """Return the reader of the one sheet that has all columns `names`, or None."""
        layouts = {
            sheet: find_layout(list(islice(self.read_records(sheet), HEAD_ROW_COUNT)), names) for sheet in self._sheets
        }
        candidates = {sheet: layout for sheet, layout in layouts.items() if layout}
        candidates = {sheet: layout for sheet, layout in candidates.items() if layout.score[0]} or candidates
        if names and len(candidates) > 1:
            raise DataError(
                f"Several sheets of {self.source} have {format_list(map(repr, names))}: "
                f"{format_list(map(repr, candidates), 20)}. Choose one with --sheet (sheet= in Python)."
            )
        if not candidates:
            return None
        sheet = max(candidates, key=lambda sheet: candidates[sheet].score)
        source = self.source if len(self._sheets) == 1 else f"sheet {sheet!r} of {self.source}"
        return SheetReader(self, sheet, source, candidates[sheet], len(self._sheets[sheet]))


def _read_ods_merged_ranges(path: Path, sheet: str) -> list[_CellRange]:
    """Return the ranges that span rows in an OpenDocument sheet, which calamine does not report."""
    with zipfile.ZipFile(path) as archive:
        content = archive.read("content.xml")
    if not re.search(rb"number-rows-spanned=.(?!1\D)", content):
        return []
    tables = ElementTree.fromstring(content).iter(f"{_ODS_TABLE}table")
    table = next(table for table in tables if table.get(f"{_ODS_TABLE}name") == sheet)
    ranges, top = [], 0
    for row in table.iter(f"{_ODS_TABLE}table-row"):
        column = 0
        for cell in row:
            if (height := int(cell.get(f"{_ODS_TABLE}number-rows-spanned", 1))) > 1:
                ranges.append(((top, column), (top + height - 1, column)))
            column += int(cell.get(f"{_ODS_TABLE}number-columns-repeated", 1))
        top += int(row.get(f"{_ODS_TABLE}number-rows-repeated", 1))
    return ranges


def _fill_merged_cells(rows: list[list[Any]], ranges: Sequence[Any]) -> list[tuple[int, int]]:
    """Copy each merged value down its first column, into rows that are not otherwise empty. Return those cells."""
    filled_cells = []
    for (top, column), (bottom, _) in ranges:
        for index in range(top + 1, min(bottom + 1, len(rows))):
            if column < len(rows[index]) and any(cell != "" for cell in rows[index]) and rows[top][column] != "":
                rows[index][column] = rows[top][column]
                filled_cells.append((index + 1, column))
    return sorted(filled_cells)


def _resolve_sheet_name(sheet: str, names: list[str]) -> str:
    if candidates := find_matching_columns(str(sheet), names):
        return names[candidates[0]]
    raise make_unknown_name_error("sheet", sheet, names)


class SheetReader(GridReader):
    """Reads one sheet of a workbook."""

    def __init__(self, workbook: Workbook, name: str, source: str, layout: TableLayout, row_count: int) -> None:
        super().__init__(source, layout, workbook.decimal)
        self._workbook, self._name, self._row_count = workbook, name, row_count

    def read_records(self) -> Iterator[Record]:
        return self._workbook.read_records(self._name)

    def read_blocks(
        self, column_types: dict[ColumnRequest, ColumnType], block_size: int | None
    ) -> Iterator[ColumnBlock]:
        for name in (request.name for request in column_types if request.column_type is ColumnType.RESPONSE):
            columns = find_matching_columns(name, self.layout.names)
            for number, column in self._workbook.filled_cells[self._name]:
                if column in columns and number > self.layout.header[0]:
                    raise DataError(
                        f"Column {name!r} has a merged cell at {self._format_row_number(number)}, which may be one "
                        "observation or one per row. Unmerge it, and enter each observation."
                    )
        return super().read_blocks(column_types, block_size)

    def estimate_row_count(self) -> int:
        return self._row_count - self.layout.header[0]
